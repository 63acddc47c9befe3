"""What touches what. Each term takes `geoms` or `bodies`, and perhaps the geoms `against`.

A contact in any substep counts for the whole control step, and times are whole steps. Something
that is pinched counts as pressed, although the net force on it is zero.
"""

import jax
import jax.numpy as jnp

from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.helpers.quantities import contact_forces, in_contact, steps_since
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
    return in_contact(contact_forces(s, geoms, bodies, against), threshold)


@term
def contact_force_world(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
) -> jax.Array:
    """`[element, 3]`: the net force on each, in newtons, averaged over the control step."""
    return contact_forces(s, geoms, bodies, against).mean_force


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
