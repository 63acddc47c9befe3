"""What touches what. Each term takes `geoms` or `bodies`, and perhaps the geoms `against`.

A contact in any substep counts for the whole control step, and times are whole steps. Something
that is pinched counts as pressed, although the net force on it is zero.
"""

import jax
import jax.numpy as jnp

from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.kinds import contacts
from mjxroll.view.frames import Contacts
from mjxroll.view.view import View


@term
def touching(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    threshold: float = 0.1,
) -> jax.Array:
    """`[element]`: whether it was pressed with over `threshold` newtons in any substep."""
    return pressed(contacts(s, geoms, bodies, against), threshold)


@term
def contact_force_world(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
) -> jax.Array:
    """`[element, 3]`: the net force on each, in newtons, averaged over the control step."""
    return contacts(s, geoms, bodies, against).mean_force


@term
def air_time(s: View, carry: jax.Array | None, contact: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Seconds since each of the flags `contact` was last true, or since the episode began."""
    steps = steps_since(carry, contact)
    return steps * s.interval, steps


@term
def contact_time(
    s: View, carry: jax.Array | None, contact: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Seconds for which each of the flags `contact` has been true."""
    steps = steps_since(carry, jnp.logical_not(contact))
    return steps * s.interval, steps


def pressed(forces: Contacts, threshold: float) -> jax.Array:
    """`[element]`: whether the load was over `threshold` newtons in any substep."""
    return forces.load.max(axis=0) > threshold


def steps_since(steps: jax.Array | None, happened: jax.Array) -> jax.Array:
    if steps is None:
        return jnp.zeros(jnp.shape(happened), jnp.int32)
    return jnp.where(happened, 0, steps + 1)
