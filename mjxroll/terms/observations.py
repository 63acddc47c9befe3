"""What the robot does. A name ends in its frame: `_world`, or `_local` for the element's own."""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.task.term import term
from mjxroll.terms.helpers.selectors import select_frames, select_joints
from mjxroll.view.frames import Frames
from mjxroll.view.view import View


@term
def joint_pos(
    s: View, joints: Pattern = ".*", *, relative: bool = False, encoder: bool = True
) -> jax.Array:
    """`[joint]`, in rad or m; `relative` to the default pose; with the `encoder`'s bias."""
    chosen = s.joints(joints)
    value = chosen.qpos - chosen.default_qpos if relative else chosen.qpos
    return value + chosen.encoder_bias if encoder and value.size == len(chosen) else value


@term
def joint_vel(s: View, joints: Pattern = ".*") -> jax.Array:
    """`[joint]` velocities, in rad/s or m/s."""
    return s.joints(joints).qvel


@term
def joint_torque(s: View, joints: Pattern | None = None) -> jax.Array:
    """`[joint]`: what the actuators applied in the last substep, in N m or N."""
    return select_joints(s, joints).qfrc_actuator


@term
def pos_world(s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None) -> jax.Array:
    """`[element, 3]` positions, in metres."""
    return _bodies_or_sites(s, bodies, sites).xpos


@term
def quat_world(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """`[element, 4]` orientations, scalar first and not negative."""
    return rotations.positive(_bodies_or_sites(s, bodies, sites).xquat)


@term
def linvel_world(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """`[element, 3]` velocities of the frames' origins, in m/s."""
    return _bodies_or_sites(s, bodies, sites).linvel_world


@term
def linvel_local(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """`[element, 3]` velocities along each element's own axes, in m/s."""
    return _bodies_or_sites(s, bodies, sites).linvel_local


@term
def angvel_world(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """`[element, 3]` angular velocities, in rad/s."""
    return _bodies_or_sites(s, bodies, sites).angvel_world


@term
def angvel_local(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """`[element, 3]` in rad/s about each element's own axes: what a gyroscope reads."""
    return _bodies_or_sites(s, bodies, sites).angvel_local


@term
def projected_gravity(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """`[element, 3]`: the unit vector of this env's gravity, along each element's own axes."""
    down = rotations.normalize(s.model.opt.gravity)
    return rotations.to_local(_bodies_or_sites(s, bodies, sites).xquat, down)


@term
def height(s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None) -> jax.Array:
    """`[element]`: the world's z, in metres."""
    return _bodies_or_sites(s, bodies, sites).xpos[:, 2]


@term
def com_world(s: View, body: str) -> jax.Array:
    """`[3]`: the centre of mass of a body and all below it, in metres."""
    return s.bodies(body).one().subtree_com[0]


@term
def pos_in_frame(
    s: View, x: jax.Array, body: str | None = None, *, site: str | None = None
) -> jax.Array:
    """World positions `x`, `[..., 3]` in metres, as seen from a body's or a site's frame."""
    frame = _body_or_site(s, body, site)
    return rotations.to_local(frame.xquat[0], x - frame.xpos[0])


@term
def quat_in_frame(
    s: View, x: jax.Array, body: str | None = None, *, site: str | None = None
) -> jax.Array:
    """World orientations `x`, `[..., 4]`, as seen from a body's or a site's frame."""
    frame = _body_or_site(s, body, site)
    return rotations.positive(rotations.multiply(rotations.inverse(frame.xquat[0]), x))


@term
def last_action(s: View) -> jax.Array:
    """`[action_size]`: the latest raw action; zero at an episode's start."""
    return s.action


@term
def command(s: View, name: str) -> Any:
    """A command's value."""
    return s.commands[name]


@term
def episode_progress(s: View) -> jax.Array:
    """The share of the time limit that has passed; a task with a finite horizon should see it."""
    if s.max_steps is None:
        raise InputError("The task has no time limit. Set episode_seconds.")
    return s.steps / s.max_steps


@term
def data_field(s: View, field: str, start: int = 0, stop: int | None = None) -> jax.Array:
    """Rows `start` to `stop` of an `MjData` field, such as "qpos" or "cfrc_ext"."""
    return _slice_rows(getattr(s.data, field), field, start, stop)


@term
def model_field(s: View, field: str, start: int = 0, stop: int | None = None) -> jax.Array:
    """Rows `start` to `stop` of this env's `MjModel` field: a critic can see what was drawn."""
    holder = s.model.opt if field.startswith("opt.") else s.model
    return _slice_rows(getattr(holder, field.removeprefix("opt.")), field, start, stop)


def _slice_rows(value: Any, field: str, start: int, stop: int | None) -> jax.Array:
    value = jnp.atleast_1d(value)
    if not len(value[start:stop]) or (stop or 0) > len(value):
        raise InputError(f"{field} has {len(value)} rows, so [{start}:{stop}] does not fit in it.")
    return value[start:stop]


def _bodies_or_sites(s: View, bodies: Pattern | None, sites: Pattern | None) -> Frames:
    return select_frames(s, bodies=bodies, sites=sites)


def _body_or_site(s: View, body: str | None, site: str | None) -> Frames:
    if (body is None) == (site is None):
        raise InputError("Give exactly one of body, site.")
    return _bodies_or_sites(s, body, site).one()
