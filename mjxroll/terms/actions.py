"""Action terms convert the policy's action to joint targets or actuator controls.

Each term takes the next entries of the action vector, in the order in which the terms are written.
Below, `a` stands for a term's entries, which are nominally between -1 and 1.
"""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.physics.data_fields import start_state
from mjxroll.scene.names import Pattern
from mjxroll.scene.transmissions import control_bounds
from mjxroll.support.errors import InputError, listing
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import PerName, RangePerName, per_name
from mjxroll.terms.helpers.selectors import select_joints
from mjxroll.view.selections import Joints
from mjxroll.view.targets import JointTarget, Quantity
from mjxroll.view.view import View
from mjxroll.view.world import spans

Bins = int | Sequence[int] | None
MAX_BINS = 1_000_000


# An export derives its formulas by running the next two functions on a symbolic action
# (training/deployment/action_formulas.py). So all the scaling of actions must be in them, and they
# may use only `+`, `-`, `*`, `/` and the method `clip`.
def bin_to_entry(index: Any, bins: np.ndarray) -> Any:
    """Maps bin indices, 0 to `bins - 1`, evenly onto -1 to 1."""
    return 2 * index / (bins - 1) - 1


def scale_entries(
    entries: Any, scale: Any, offset: Any, *, origin: Any = None, span: Any = None, clip: Any = None
) -> Any:
    """Converts action entries to joint targets or controls.

    Args:
        entries: `[name]`, nominally from -1 to 1.
        scale, offset: `[name]` or scalars, applied first.
        origin: `[name]`, the joint positions that the result is relative to.
        span: `[name, 2]`, the ranges onto which -1 to 1 is mapped.
        clip: `[name, 2]`, the limits of the result.
    """
    value = entries * scale + offset
    if origin is not None:
        value = value + origin
    if span is not None:
        low, high = span.T
        value = low + (value + 1) / 2 * (high - low)
    return value if clip is None else value.clip(*clip.T)


def take_entries(
    s: View, names: Sequence[str], clip_action: bool, bins: Bins, neutral: Any = 0.0
) -> jax.Array:
    """Claims this term's entries of the action, and returns them clipped or converted from bins."""
    if bins is None:
        entries = s.take_action(names, neutral=neutral)
        return jnp.clip(entries, -1, 1) if clip_action else entries
    counts = np.asarray(bins)
    if counts.shape not in ((), (len(names),)) or counts.min() < 2 or counts.max() > MAX_BINS:
        raise InputError(
            f"bins is {bins}. Give one count, or a list of {len(names)}, each from 2 to "
            f"{MAX_BINS:,}."
        )
    neutral = (neutral + 1) * (counts - 1) / 2
    index = s.take_action(names, 0, counts - 1, neutral=neutral, bins=counts)
    return bin_to_entry(jnp.clip(index, 0, counts - 1), counts)


def _joint_target(
    joints: Joints,
    quantity: Quantity,
    entries: jax.Array,
    scale: PerName,
    offset: PerName,
    clip: RangePerName | None,
    origin: jax.Array | None = None,
) -> JointTarget:
    names = joints.names
    scale, offset = per_name(scale, names, 1.0), per_name(offset, names, 0.0)
    clip = None if clip is None else per_name(clip, names, (-np.inf, np.inf))
    value = scale_entries(entries, scale, offset, origin=origin, clip=clip)
    return JointTarget.of(joints, quantity, value)


@term
def position_action(
    s: View,
    joints: Pattern | None = None,
    *,
    scale: PerName = 1.0,
    offset: PerName = 0.0,
    about: Literal["default", "zero", "current"] = "default",
    clip: RangePerName | None = None,
    clip_action: bool = False,
    bins: Bins = None,
) -> JointTarget:
    """Converts the action to joint position targets: `origin + scale * a + offset`.

    The joints need position servos, unless the term is inside `pd`.

    Args:
        joints: The joints to drive, with one action entry each. By default, all that have an
            actuator.
        scale, offset: In rad or m, for all joints or per joint.
        about: The origin: the "default" pose (the model's first keyframe, else `qpos0`), "zero", or
            the "current" pose as the encoders read it.
        clip: `[low, high]` limits on the targets, in rad or m, for all joints or per joint.
        clip_action: Whether to clip `a` to -1 to 1 first.
        bins: Makes the entries discrete, with this many values: one count, or one per entry. The
            policy then gives indices, which are mapped evenly onto -1 to 1.

    Returns:
        A `JointTarget` with `[joint]` positions, in rad or m.
    """
    chosen = select_joints(s, joints)
    entries, origin = take_entries(s, chosen.names, clip_action, bins), None
    if about == "default":
        origin = chosen.default_qpos
    elif about == "current":
        origin = chosen.qpos + chosen.encoder_bias
    return _joint_target(chosen, "position", entries, scale, offset, clip, origin)


@term
def velocity_action(
    s: View,
    joints: Pattern | None = None,
    *,
    scale: PerName = 1.0,
    offset: PerName = 0.0,
    clip: RangePerName | None = None,
    clip_action: bool = False,
    bins: Bins = None,
) -> JointTarget:
    """Converts the action to joint velocity targets: `scale * a + offset`.

    The joints need velocity servos, unless the term is inside `pd`.

    Args:
        joints: The joints to drive, with one action entry each. By default, all that have an
            actuator.
        scale, offset: In rad/s or m/s, for all joints or per joint.
        clip: `[low, high]` limits on the targets, in rad/s or m/s, for all joints or per joint.
        clip_action: Whether to clip `a` to -1 to 1 first.
        bins: Makes the entries discrete, with this many values: one count, or one per entry. The
            policy then gives indices, which are mapped evenly onto -1 to 1.

    Returns:
        A `JointTarget` with `[joint]` velocities, in rad/s or m/s.
    """
    chosen = select_joints(s, joints)
    entries = take_entries(s, chosen.names, clip_action, bins)
    return _joint_target(chosen, "velocity", entries, scale, offset, clip)


@term
def effort_action(
    s: View,
    joints: Pattern | None = None,
    *,
    scale: PerName = 1.0,
    offset: PerName = 0.0,
    clip: RangePerName | None = None,
    clip_action: bool = False,
    bins: Bins = None,
) -> JointTarget:
    """Converts the action to joint torques or forces: `scale * a + offset`.

    The result is the effort at the joint, whatever the motor's gear ratio is.

    Args:
        joints: The joints to drive, with one action entry each. By default, all that have an
            actuator.
        scale, offset: In N m or N, for all joints or per joint.
        clip: `[low, high]` limits on the efforts, in N m or N, for all joints or per joint.
        clip_action: Whether to clip `a` to -1 to 1 first.
        bins: Makes the entries discrete, with this many values: one count, or one per entry. The
            policy then gives indices, which are mapped evenly onto -1 to 1.

    Returns:
        A `JointTarget` with `[joint]` efforts, in N m or N.
    """
    chosen = select_joints(s, joints)
    entries = take_entries(s, chosen.names, clip_action, bins)
    return _joint_target(chosen, "effort", entries, scale, offset, clip)


@term
def ctrl(
    s: View,
    actuators: Pattern = ".*",
    *,
    scale: PerName | None = None,
    offset: PerName | None = None,
    normalized: bool = False,
    clip_action: bool = False,
    bins: Bins = None,
) -> Patch:
    """Writes the action to MuJoCo's actuator controls: `ctrl = scale * a + offset`.

    It works for every type of actuator. If no option is given, the action is the control itself:
    its bounds are the `ctrlrange`, and its neutral value is the `ctrl` of the model's start state.

    Args:
        actuators: The actuators to drive. Each of their controls takes one action entry.
        scale, offset: For all actuators or per actuator. They default to 1 and 0.
        normalized: Whether -1 to 1, after `scale` and `offset`, is mapped onto each `ctrlrange`.
        clip_action: Whether to clip `a` to -1 to 1 first.
        bins: Makes the entries discrete, with this many values: one count, or one per entry. The
            policy then gives indices, which are mapped evenly onto -1 to 1.

    Returns:
        A `Patch` of `ctrl`, in each actuator's own units.
    """
    chosen, model = s.actuators(actuators), s.mj_model
    names = np.repeat(chosen.names, chosen.ctrlnum).tolist()
    if not names:
        raise InputError(f"{listing(chosen.names)} takes no control. Select other actuators.")
    if scale is None and offset is None and bins is None and not (normalized or clip_action):
        rows = spans(chosen.ctrladr, chosen.ctrlnum)
        neutral = start_state(model)["ctrl"][rows]
        low, high = control_bounds(model)[:, rows]
        return chosen.set(ctrl=s.take_action(names, low, high, neutral=neutral))
    entries = take_entries(s, names, clip_action, bins)
    scale = 1.0 if scale is None else per_name(scale, names, 1.0, "actuator")
    offset = 0.0 if offset is None else per_name(offset, names, 0.0, "actuator")
    if normalized and not chosen.ctrllimited.all():
        name = names[int(np.argmin(chosen.ctrllimited))]
        raise InputError(
            f"The actuator {name!r} has no ctrlrange, which normalized needs. Use scale instead."
        )
    span = chosen.ctrlrange if normalized else None
    return chosen.set(ctrl=scale_entries(entries, scale, offset, span=span))
