"""These terms read the state of the robot and of the episode.

A suffix names the frame: `_world` is the world frame, and `_local` is each element's own frame.
Quaternions are `[w, x, y, z]`. A term that takes `bodies` and `sites` needs exactly one of them,
and returns a row for each matching element.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.scene.overlaps import joints_between
from mjxroll.support.errors import InputError
from mjxroll.task.term import term
from mjxroll.terms.helpers.quantities import above_ground
from mjxroll.terms.helpers.selectors import select_frames, select_joints
from mjxroll.view.frames import Frames
from mjxroll.view.view import View


@term
def joint_pos(
    s: View, joints: Pattern = ".*", *, relative: bool = False, encoder: bool = True
) -> jax.Array:
    """Returns the joint positions.

    Args:
        joints: The joints to read. A free or ball joint needs its exact name.
        relative: Whether to subtract the default pose (the model's first keyframe, else `qpos0`).
        encoder: Whether to add the offset from `randomize_encoder_bias`. It is added only if all
            the joints are hinges or slides.

    Returns:
        `[joint]`, in rad or m. A free joint has 7 numbers and a ball joint 4, as in `qpos`.
    """
    chosen = s.joints(joints)
    value = chosen.qpos - chosen.default_qpos if relative else chosen.qpos
    return value + chosen.encoder_bias if encoder and value.size == len(chosen) else value


@term
def joint_vel(s: View, joints: Pattern = ".*") -> jax.Array:
    """Returns the joint velocities.

    Args:
        joints: The joints to read. A free or ball joint needs its exact name.

    Returns:
        `[joint]`, in rad/s or m/s. A free joint has 6 numbers and a ball joint 3, as in `qvel`.
    """
    return s.joints(joints).qvel


@term
def joint_torque(s: View, joints: Pattern | None = None) -> jax.Array:
    """Returns the torques or forces that the actuators applied in the last substep.

    Args:
        joints: The hinges and slides. By default, all that have an actuator.

    Returns:
        `[joint]`, MuJoCo's `qfrc_actuator`, in N m or N.
    """
    return select_joints(s, joints).qfrc_actuator


@term
def pos_world(s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None) -> jax.Array:
    """Returns the positions of bodies or sites.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]`, in m, in the world frame.
    """
    return _bodies_or_sites(s, bodies, sites).xpos


@term
def pos_before_substep(s: View, body: str) -> jax.Array:
    """Returns where a body was before the last substep, which is the `xpos` that `mj_step` leaves.

    Gymnasium observes that, while other terms see the current position. It is exact for the Euler
    and implicit integrators, which move the joints by their new velocities.

    Args:
        body: A body that only hinges and slides move.

    Returns:
        `[3]`, in m, in the world frame. At a reset, it is the current position.
    """
    model, chosen = s.mj_model, s.bodies(body).one()
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        raise InputError("With Runge-Kutta, `xpos` is almost current. Use pos_world.")
    joints = joints_between(model, 0, int(chosen.ids[0]))
    if (model.jnt_type[joints] < int(mujoco.mjtJoint.mjJNT_SLIDE)).any():
        raise InputError(f"A free or ball joint moves {body!r}. Use pos_world.")
    pos, moves = chosen.xpos[0], jnp.where(s.steps > 0, s.qvel * model.opt.timestep, 0)
    # Undone from the body inwards, so that each axis is still where the current pose has it.
    for joint in joints[::-1]:
        back, anchor = -moves[model.jnt_dofadr[joint]] * s.data.xaxis[joint], s.data.xanchor[joint]
        if model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE):
            pos = pos + back
        else:
            pos = anchor + rotations.to_world(rotations.from_rotation_vector(back), pos - anchor)
    return pos


@term
def quat_world(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the orientations of bodies or sites.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 4]` quaternions in the world frame, with `w >= 0`.
    """
    return rotations.positive(_bodies_or_sites(s, bodies, sites).xquat)


@term
def rotation_6d(s: View, x: jax.Array) -> jax.Array:
    """Converts quaternions to the continuous 6D representation, which has no sign flips.

    Args:
        x: A term that gives `[..., 4]` quaternions, such as `quat_world` or `quat_in_frame`.

    Returns:
        `[..., 6]`: the rotated x axis, then the rotated y axis. These are the first two columns of
        the rotation matrix.
    """
    _check_quaternions(x)
    return rotations.to_6d(rotations.normalize(x))


@term
def modulo_cube(s: View, x: jax.Array) -> jax.Array:
    """Reduces orientations by the 24 symmetries of a cube, so that equivalent ones look alike.

    Args:
        x: A term that gives `[..., 4]` quaternions, such as `quat_world`.

    Returns:
        `[..., 4]`: of those 24, the quaternion of the smallest rotation, with `w >= 0`.
    """
    from scipy.spatial.transform import Rotation  # slow to import

    _check_quaternions(x)
    turns = jnp.asarray(Rotation.create_group("O").as_quat(scalar_first=True), float)
    nearest = turns[jnp.abs(jnp.sum(x[..., None, :] * turns, axis=-1)).argmax(axis=-1)]
    return rotations.positive(rotations.multiply(x, rotations.inverse(nearest)))


@term
def linvel_world(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the linear velocities of the origins of bodies or sites, in the world frame.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]`, in m/s, along the world's axes.
    """
    return _bodies_or_sites(s, bodies, sites).linvel_world


@term
def linvel_local(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the linear velocities of the origins of bodies or sites, in their own frames.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]`, in m/s, along each element's own axes.
    """
    return _bodies_or_sites(s, bodies, sites).linvel_local


@term
def linvel_heading(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the linear velocities of the origins of bodies or sites, in their heading frames.

    A heading frame turns with its element's yaw, and neither pitches nor rolls.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]`, in m/s: forward and left along the ground plane, and straight up.
    """
    return _bodies_or_sites(s, bodies, sites).linvel_heading


@term
def angvel_world(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the angular velocities of bodies or sites, in the world frame.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]`, in rad/s, about the world's axes.
    """
    return _bodies_or_sites(s, bodies, sites).angvel_world


@term
def angvel_local(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the angular velocities of bodies or sites in their own frames, as a gyroscope does.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]`, in rad/s, about each element's own axes.
    """
    return _bodies_or_sites(s, bodies, sites).angvel_local


@term
def projected_gravity(
    s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None
) -> jax.Array:
    """Returns the direction of this env's gravity in the frames of bodies or sites.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element, 3]` unit vectors: `[0, 0, -1]` for an upright element under normal gravity.
    """
    down = rotations.normalize(s.model.opt.gravity)
    return rotations.to_local(_bodies_or_sites(s, bodies, sites).xquat, down)


@term
def height(s: View, bodies: Pattern | None = None, *, sites: Pattern | None = None) -> jax.Array:
    """Returns the heights of the origins of bodies or sites above the ground under them.

    Args:
        bodies, sites: The elements to read. Give exactly one of the two.

    Returns:
        `[element]`, in m. Without a terrain, it is the world's z coordinate.
    """
    return above_ground(s, _bodies_or_sites(s, bodies, sites).xpos)


@term
def com_world(s: View, body: str) -> jax.Array:
    """Returns the centre of mass of a body together with all its descendants.

    Args:
        body: The root of the subtree, such as the robot's base.

    Returns:
        `[3]`, in m, in the world frame.
    """
    return s.bodies(body).one().subtree_com[0]


@term
def pos_in_frame(
    s: View, x: jax.Array, body: str | None = None, *, site: str | None = None
) -> jax.Array:
    """Transforms positions from the world frame to the frame of a body or a site.

    Args:
        x: A term that gives `[..., 3]` positions in the world frame, in m.
        body, site: The frame to transform to. Give exactly one of the two.

    Returns:
        `[..., 3]`, in m, from that frame's origin and along its axes.
    """
    frame = _body_or_site(s, body, site)
    return rotations.to_local(frame.xquat[0], x - frame.xpos[0])


@term
def quat_in_frame(
    s: View, x: jax.Array, body: str | None = None, *, site: str | None = None
) -> jax.Array:
    """Transforms orientations from the world frame to the frame of a body or a site.

    Args:
        x: A term that gives `[..., 4]` quaternions in the world frame.
        body, site: The frame to transform to. Give exactly one of the two.

    Returns:
        `[..., 4]` quaternions relative to that frame, with `w >= 0`.
    """
    frame = _body_or_site(s, body, site)
    return rotations.positive(rotations.multiply(rotations.inverse(frame.xquat[0]), x))


@term
def last_action(s: View) -> jax.Array:
    """Returns the latest action as the policy gave it, before any clipping or scaling.

    Returns:
        `[action_size]`. It is zero at the start of an episode.
    """
    return s.action


@term
def command(s: View, name: str) -> Any:
    """Returns the current value of a command, in that command's shape and units.

    Args:
        name: A name in the task's `commands`.
    """
    return s.commands[name]


@term
def episode_progress(s: View) -> jax.Array:
    """Returns the fraction of the episode's time limit that has passed, a scalar from 0 to 1.

    The task needs `episode_seconds`. With `finite_horizon`, the policy should observe this term.
    """
    if s.max_steps is None:
        raise InputError("The task has no time limit. Set episode_seconds.")
    return s.steps / s.max_steps


@term
def data_field(s: View, field: str, start: int = 0, stop: int | None = None) -> jax.Array:
    """Returns the rows `[start:stop]` of an `MjData` field, in MuJoCo's units and frames.

    Args:
        field: The field's name, such as "qpos" or "cfrc_ext".
        start, stop: The rows to take, as in a Python slice. By default, all of them.
    """
    return _slice_rows(getattr(s.data, field), field, start, stop)


@term
def model_field(s: View, field: str, start: int = 0, stop: int | None = None) -> jax.Array:
    """Returns the rows `[start:stop]` of an `MjModel` field, with this env's randomised values.

    Use it to give a critic privileged observations. The units are MuJoCo's.

    Args:
        field: The field's name, such as "body_mass" or "opt.gravity".
        start, stop: The rows to take, as in a Python slice. By default, all of them.
    """
    holder = s.model.opt if field.startswith("opt.") else s.model
    return _slice_rows(getattr(holder, field.removeprefix("opt.")), field, start, stop)


def _check_quaternions(x: jax.Array) -> None:
    if jnp.shape(x)[-1:] != (4,):
        raise InputError(f"x has shape {jnp.shape(x)}. Give quaternions, of 4 numbers each.")


def _slice_rows(value: Any, field: str, start: int, stop: int | None) -> jax.Array:
    value = jnp.atleast_1d(value)
    if not len(value[start:stop]) or (stop or 0) > len(value):
        raise InputError(
            f"{field} has {len(value)} rows, so [{start}:{stop}] is empty or out of range. Change "
            "start or stop."
        )
    return value[start:stop]


def _bodies_or_sites(s: View, bodies: Pattern | None, sites: Pattern | None) -> Frames:
    return select_frames(s, bodies=bodies, sites=sites)


def _body_or_site(s: View, body: str | None, site: str | None) -> Frames:
    if (body is None) == (site is None):
        raise InputError("Give exactly one of body, site.")
    return _bodies_or_sites(s, body, site).one()
