"""Quantities that observations, rewards and terminations have in common."""

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern, flex_names, names_of
from mjxroll.support.errors import InputError
from mjxroll.terms.helpers.selectors import select_frames
from mjxroll.view.frames import Bodies, Contacts, Frames
from mjxroll.view.view import View


def contact_forces(
    s: View,
    geoms: Pattern | None,
    bodies: Pattern | None,
    against: Pattern | None,
    subtree: Pattern | None,
) -> Contacts:
    """Returns the forces on `geoms` or `bodies`, from `against` or `subtree`, else from all."""
    if against is not None and subtree is not None:
        raise InputError("Give at most one of against, against_subtree.")
    elements = select_frames(s, geoms=geoms, bodies=bodies)
    if subtree is not None:
        return elements.contacts(s.bodies(subtree).subtree)
    return contacts_against(s, elements, against)


def contacts_against(s: View, elements: Frames, against: Pattern | None) -> Contacts:
    """Returns the contacts with the geoms that match and the flexes named exactly, or with all."""
    if against is None:
        return elements.contacts()
    names = [against] if isinstance(against, str) else list(against)
    only_flexes = set(flex_names(s.mj_model)) - {"", *names_of(s.mj_model, "geom")}
    if not (flexes := [name for name in names if name in only_flexes]):
        return elements.contacts(s.geoms(against))
    soft = elements.contacts(s.flexes(flexes))
    if not (geoms := [name for name in names if name not in flexes]):
        return soft
    return elements.contacts(s.geoms(geoms))._plus(soft)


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


def following_the_ground(s: View, bodies: Bodies, xpos: jax.Array, xquat: jax.Array) -> jax.Array:
    """Returns the new `xpos` of free bodies, raised by as much as the terrain under them rises."""
    ground = s._world.setup.compiled.ground
    if ground is None or not bodies._free:
        return xpos
    before, after = (
        jnp.stack([ground._support(*pose) for pose in zip(bodies.ids, *poses, strict=True)])
        for poses in ((bodies.xpos, bodies.xquat), (xpos, xquat))
    )
    return xpos.at[:, 2].add(after - before)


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
