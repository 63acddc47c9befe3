"""Quantities that observations, rewards and terminations have in common."""

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.terms.helpers.selectors import select_frames
from mjxroll.view.frames import Contacts
from mjxroll.view.view import View


def contact_forces(
    s: View, geoms: Pattern | None, bodies: Pattern | None, against: Pattern | None
) -> Contacts:
    """Returns the forces on `geoms` or `bodies`, from the geoms `against` or else from all."""
    others = None if against is None else s.geoms(against)
    return select_frames(s, geoms=geoms, bodies=bodies).contacts(others)


def in_contact(forces: Contacts, threshold: float) -> jax.Array:
    """Returns `[element]`: whether the load was over `threshold` newtons in any substep."""
    return forces.load.max(axis=0) > threshold


def steps_since(steps: jax.Array | None, happened: jax.Array) -> jax.Array:
    """Advances a count of the steps since `happened` was last true. None starts it at 0."""
    if steps is None:
        return jnp.zeros(jnp.shape(happened), jnp.int32)
    return jnp.where(happened, 0, steps + 1)


def above_ground(s: View, points: jax.Array) -> jax.Array:
    """Returns `[...]`: how far each of `[..., 3]` world positions is above the ground under it."""
    return points[..., 2] - s.ground_height(points[..., :2])


def world_up_in_body(s: View, body: str) -> jax.Array:
    """Returns the world's z axis in the body's frame."""
    return rotations.to_local(s.bodies(body).one().xquat[0], jnp.array([0.0, 0.0, 1.0]))


def command_vector(s: View, command: str, meaning: str) -> jax.Array:
    """Returns the first three numbers of a command. `meaning` names them in the error."""
    value = jnp.ravel(s.commands[command])
    if len(value) < 3:
        raise InputError(
            f"The command {command!r} has {len(value)} numbers, but {meaning} needs 3. Name "
            "another command."
        )
    return value[:3]
