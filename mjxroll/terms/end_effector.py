"""These action terms move an arm by its end effector, and open and close its gripper.

As for all action terms, `a` stands for a term's entries, which are nominally between -1 and 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.physics.data_fields import start_state
from mjxroll.scene.names import Pattern, by_pattern
from mjxroll.support.errors import InputError, listing
from mjxroll.task.patch import Patch
from mjxroll.task.term import Static, Term, term
from mjxroll.terms.actions import Bins, scale_entries, take_entries
from mjxroll.terms.helpers import arms
from mjxroll.terms.helpers.argument_types import Floats, PerName, per_name
from mjxroll.terms.helpers.selectors import select_joints, select_sites_or_bodies
from mjxroll.view.frames import Frames
from mjxroll.view.targets import JointTarget, ToolPose, ToolTarget, warn_once
from mjxroll.view.view import View
from mjxroll.view.world import Moment

_SCALE, _POSTURE, _MAX_LEAD = 0.05, 0.1, (0.15, 0.6)


def _check_task_space(s: View, site: str, joints: Any, about: str, **given: Any) -> None:
    for name in ("max_lead", "max_rotation_lead", "posture"):
        value = given[name]
        if isinstance(value, float) and not (0 <= value <= 1 if name == "posture" else value > 0):
            fix = "a fraction from 0 to 1" if name == "posture" else "a value above 0"
            raise InputError(f"{name} is {value:g}. Give {fix}.")
    scale, orientation = given["scale"], given["orientation"]
    if orientation is not None and not isinstance(orientation, Term) and not np.any(orientation):
        raise InputError("orientation is all zeros. Give a quaternion [w, x, y, z].")
    # The default is known by its identity, as in `Term`, so that a written 0.05 is refused too.
    is_scaled = scale is not _SCALE and (isinstance(scale, Term) or np.any(np.not_equal(scale, 1)))
    if about == "world" and is_scaled:
        raise InputError(
            'With about="world" the entries are positions, and scale does not apply. Leave it out, '
            "or set it to 1. To map -1 to 1 onto a box, give a workspace."
        )
    if about == "current" and (sagging := arms.loaded_joints(select_joints(s, joints))):
        warn_once(
            s,
            f"gravity loads the joints {listing(sagging)}, and each target starts from where they "
            f'are, so {site!r} will sink under a zero action. Use about="target", or give the '
            "arm's bodies `gravcomp: 1`.",
        )


@term(check=_check_task_space)
def task_space(
    s: View,
    site: str,
    joints: Pattern | None = None,
    *,
    scale: Floats = _SCALE,
    rotation_scale: Floats | None = None,
    orientation: Floats | None = None,
    damping: float = 0.05,
    clip_action: bool = False,
    bins: Bins = None,
    about: Literal["current", "target", "world"] = "current",
    frame: Literal["world", "tool"] = "world",
    workspace: Static[Sequence[Sequence[float]] | None] = None,
    max_lead: float | None = None,
    max_rotation_lead: float | None = None,
    posture: float | None = None,
    _carry: Any = None,
) -> Any:
    """Converts the action to an end-effector pose, and that to joint targets.

    The term takes 3 entries for the position, and with `rotation_scale` 3 more, for a rotation
    vector. With `J` the site's Jacobian and `e` the error to the pose, each control step takes one
    damped least-squares step of inverse kinematics: `qpos + Jᵀ (J Jᵀ + damping² I)⁻¹ e`.

    Unless `about` is "current", the targets also carry the torques that hold the arm's nominal
    weight, for its position servos, `pd` or `operational_space` to apply.

    Args:
        site: The end effector: a site, or a body if no site matches.
        joints: The joints to move. By default, all that have an actuator.
        scale: The translation for an entry of 1, in m: one number, or `[3]`. It does not apply
            with `about="world"`.
        rotation_scale: The rotation for an entry of 1, in rad: one number, or `[3]`.
        orientation: A world-frame quaternion `[w, x, y, z]` at which to hold the site, instead of
            `rotation_scale`. With neither, the orientation is not controlled. With both and
            `about="world"`, rotations start from it.
        damping: The damping of the least squares. Larger values give smaller steps near
            singularities.
        clip_action: Whether to clip `a` to -1 to 1 first.
        bins: Makes the entries discrete, with this many values: one count, or one per entry. The
            policy then gives indices, which are mapped evenly onto -1 to 1.
        about: "target" moves a remembered target, which starts each episode at the site. "world"
            takes absolute poses, in m. "current" moves from where the site is, so whatever the arm
            has not done by the next step is lost.
        frame: The axes of the translation and the rotation: the "world"'s, or the "tool"'s.
        workspace: `[low, high]`, the corners of a box in the world that the target stays in, in m.
            With `about="world"`, -1 to 1 is mapped onto it.
        max_lead, max_rotation_lead: How far the target may be from the site, in m and rad, as when
            the arm is blocked. The defaults are 0.15 and 0.6; with `about="current"`, no limit.
        posture: The fraction of the way to the default pose that is added to the targets, in the
            directions that leave the site still. The default is 0.1; with `about="current"`, 0.

    Returns:
        A `JointTarget` with `[joint]` positions, in rad or m, clipped to the joints' ranges.
    """
    if rotation_scale is not None and orientation is not None and about != "world":
        raise InputError(
            "Give rotation_scale to steer the site, or orientation to hold it; not both."
        )
    tip, chosen = select_sites_or_bodies(s, site).one(), select_joints(s, joints)
    axes = ["x", "y", "z", *([] if rotation_scale is None else ["rx", "ry", "rz"])]
    names, box = [f"{site}.{axis}" for axis in axes], _box(workspace)
    pos, quat = tip.xpos[0], None if orientation is None else rotations.normalize(orientation)
    if about == "world":
        if frame != "world":
            raise InputError('With about="world" the poses are absolute. Leave frame out.')
        entries = _take_pose(s, tip, names, box, clip_action, bins, rotation_scale, orientation)
        move, turn = scale_entries(entries[:3], 1, 0, span=box) - pos, None
        if rotation_scale is not None:
            turned = rotations.from_rotation_vector(entries[3:] * rotation_scale)
            quat = turned if quat is None else rotations.multiply(turned, quat)
    else:
        entries = take_entries(s, names, clip_action, bins)
        if about == "target" and s._world.moment is Moment.PLACED:
            entries = 0 * entries  # after `set_state`, the last action must not count again
        if _carry is not None and rotation_scale is not None:
            quat = _carry[1]
        move = entries[:3] * scale
        turn = None if rotation_scale is None else entries[3:] * rotation_scale
        if frame == "tool":
            tool = tip.xquat[0] if quat is None else quat
            move, turn = jax.tree.map(lambda x: rotations.to_world(tool, x), (move, turn))
        if _carry is not None:
            move += _carry[0] - pos
        if quat is not None and turn is not None:
            quat = rotations.multiply(rotations.from_rotation_vector(turn), quat)
    if quat is not None:
        rotation = rotations.multiply(quat, rotations.inverse(tip.xquat[0]))
        turn = rotations.to_rotation_vector(rotation)
    if box is not None:
        move = jnp.clip(pos + move, *box.T) - pos

    if about != "current":
        posture = _POSTURE if posture is None else posture
        max_lead = _MAX_LEAD[0] if max_lead is None else max_lead
        max_rotation_lead = _MAX_LEAD[1] if max_rotation_lead is None else max_rotation_lead
    move = _shortened(move, max_lead)
    error = move if turn is None else jnp.append(move, _shortened(turn, max_rotation_lead))
    change = arms.inverse_kinematics(tip, chosen, error, damping, posture)
    value = jnp.clip(chosen.qpos + change, *chosen.limits) + chosen.encoder_bias
    target = JointTarget.of(chosen, "position", value)
    if about == "current":
        return target
    if turn is not None:
        quat = rotations.multiply(rotations.from_rotation_vector(error[3:]), tip.xquat[0])
        quat = rotations.normalize(quat)
    pose = ToolPose(pos + move, quat, tip.kind, int(tip.ids[0]))
    target = ToolTarget(value, target.ids, "position", arms.gravity_load(s, chosen), pose)
    return target if about == "world" else (target, (pose.pos, pose.quat))


def _shortened(vector: jax.Array, length: float | None) -> jax.Array:
    if length is None:
        return vector
    return vector / jnp.maximum(rotations.norm(vector) / length, 1)


def _box(workspace: Sequence[Sequence[float]] | None) -> np.ndarray | None:
    """Returns `[axis, 2]` limits."""
    if workspace is None:
        return None
    if list(map(len, workspace)) != [3, 3] or not (np.diff(workspace, axis=0) > 0).all():
        raise InputError(
            f"workspace is {workspace}. Give [[x, y, z], [x, y, z]], with the lower corner first."
        )
    return np.transpose(workspace)


def _take_pose(
    s: View,
    tip: Frames,
    names: list[str],
    box: np.ndarray | None,
    clip_action: bool,
    bins: Bins,
    *rotation: Any,
) -> jax.Array:
    """Claims the entries of an absolute pose. Their neutral value is the model's start."""
    if box is None and (clip_action or bins is not None):
        raise InputError(
            'With about="world", clip_action and bins need a workspace for -1 to 1 to span.'
        )
    neutral, quat = arms.start_pose(tip)
    if box is not None:
        neutral = 2 * (neutral - box[:, 0]) / (box[:, 1] - box[:, 0]) - 1
    if len(names) > 3:
        node = s._world.node
        if node is not None and node.term.factory is task_space:  # its floats arrive traced
            rotation = node.written["rotation_scale"], node.written["orientation"]
        if any(isinstance(value, Term | jax.core.Tracer) for value in rotation):
            raise InputError('With about="world", give rotation_scale and orientation as numbers.')
        scales = np.where(np.equal(rotation[0], 0), np.inf, rotation[0])
        neutral = np.append(neutral, arms.rotation_from(rotation[1], quat) / scales)
    if box is None:
        return s.take_action(names, -np.inf, np.inf, neutral=neutral)
    return take_entries(s, names, clip_action, bins, neutral)


@term
def gripper(
    s: View,
    actuators: Pattern,
    *,
    open: Static[float | Sequence[float] | Mapping[str, float] | None] = None,
    closed: Static[float | Sequence[float] | Mapping[str, float] | None] = None,
    binary: bool = False,
    bins: Bins = None,
) -> Patch:
    """Drives all of a gripper's actuators with one action entry: -1 is closed, and 1 is open.

    The entry is clipped to that range. Its neutral value gives the `ctrl` of the model's start.

    Args:
        actuators: The gripper's actuators, of any type.
        open, closed: The controls at the two ends, for all actuators or per actuator. By default,
            the upper and the lower end of the `ctrlrange` that the actuators share. Swap them for
            a gripper that closes as its control rises.
        binary: Whether an entry below 0 closes the gripper fully, and any other opens it.
        bins: Makes the entry discrete, with this many values.

    Returns:
        A `Patch` of `ctrl`, in each actuator's own units.
    """
    chosen, model = s.actuators(actuators), s.mj_model
    if (chosen.ctrlnum != 1).any():
        raise InputError(f"Each of {listing(chosen.names)} must take one control. Use ctrl(...).")
    rows = chosen.ctrladr
    if open is None and closed is None:
        ranges = model.actuator_ctrlrange[rows]
        if not chosen.ctrllimited.all() or (ranges != ranges[0]).any():
            raise InputError(
                f"The actuators {listing(chosen.names)} do not share one ctrlrange, so their ends "
                "are not known. Give `open` and `closed`."
            )
        closed, open = ranges[0]
    low, high = (_per_actuator(end, chosen.names) for end in (closed, open))
    if np.isnan([low, high]).any() or (low == high).all():
        raise InputError(
            f"Give both `open` and `closed`, with different values, for {listing(chosen.names)}."
        )
    travel = high - low
    opening = (start_state(model)["ctrl"][rows] - low) @ travel / (travel @ travel)
    entry = take_entries(s, ["gripper"], True, bins, np.clip(2 * opening - 1, -1, 1))
    entry = jnp.where(entry < 0, -1, 1) if binary else entry
    return chosen.set(ctrl=scale_entries(entry, 1, 0, span=np.column_stack([low, high])))


def _per_actuator(value: PerName | None, names: list[str]) -> np.ndarray:
    if isinstance(value, Mapping):
        return np.array(by_pattern(value, names, "actuator", np.nan), float)
    with jax.ensure_compile_time_eval():
        value = np.asarray(np.nan if value is None else value, float)
        return np.asarray(per_name(value, names, 0.0, "actuator"), float)
