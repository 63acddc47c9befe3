"""Contact terms report contact forces, and how long contacts have lasted.

A contact in any substep counts for the whole control step, so times are multiples of `dt`. A
`threshold` is compared with the contact load: the magnitude of the net force, plus half of the
normal force that cancels out. So a pinched object is in contact, although its net force is zero.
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
    against_subtree: Pattern | None = None,
    threshold: float = 0.1,
) -> jax.Array:
    """Returns whether each geom or body was in contact in any substep of the last control step.

    Args:
        geoms, bodies: The elements whose contacts count. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        against_subtree: Instead, counts only contacts with these bodies and their descendants.
        threshold: The contact load above which an element is in contact, in N.

    Returns:
        `[element]` booleans.
    """
    return in_contact(contact_forces(s, geoms, bodies, against, against_subtree), threshold)


@term
def contact_force_world(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    against_subtree: Pattern | None = None,
) -> jax.Array:
    """Returns the net contact force on each geom or body, averaged over the last control step.

    Args:
        geoms, bodies: The elements whose contacts count. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        against_subtree: Instead, counts only contacts with these bodies and their descendants.

    Returns:
        `[element, 3]`, in N, in the world frame.
    """
    return contact_forces(s, geoms, bodies, against, against_subtree).mean_force


@term
def air_time(s: View, carry: jax.Array | None, contact: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the time since each element was last in contact, or since the episode began.

    Args:
        contact: A term that gives contact flags, such as `touching`.

    Returns:
        Seconds, in the shape of `contact`; 0 for an element that is in contact.
    """
    steps = steps_since(carry, contact)
    return steps * s.interval, steps


@term
def contact_time(
    s: View, carry: jax.Array | None, contact: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns how long each element has been in contact without a break.

    Args:
        contact: A term that gives contact flags, such as `touching`.

    Returns:
        Seconds, in the shape of `contact`; 0 for an element that is not in contact.
    """
    steps = steps_since(carry, jnp.logical_not(contact))
    return steps * s.interval, steps
