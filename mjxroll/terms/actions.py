"""Action terms: each takes its entries of the action vector, and says what the actuators do.

An entry is first binned or clipped, then scaled and offset, then limited by `clip`. That arithmetic
is in `bin_to_entry` and `scale_entries` alone. An export finds its formula by running those two on
a symbolic action (training/deployment/action_formulas.py), so they may use only `+`, `-`, `*`, `/`
and the method `clip`.
"""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.physics.data_fields import start_state
from mjxroll.scene.names import Pattern
from mjxroll.scene.transmissions import control_bounds
from mjxroll.support.errors import InputError, listing
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Floats, PerName, RangePerName, per_name
from mjxroll.terms.helpers.selectors import select_joints, select_sites_or_bodies
from mjxroll.view.selections import Joints
from mjxroll.view.targets import JointTarget, Quantity
from mjxroll.view.view import View
from mjxroll.view.world import spans

Bins = int | Sequence[int] | None
MAX_BINS = 1_000_000


def bin_to_entry(index: Any, bins: np.ndarray) -> Any:
    """Spaces the indices of an entry's bins evenly from -1 to 1."""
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


def _take_entries(s: View, names: Sequence[str], clip_action: bool, bins: Bins) -> jax.Array:
    """This term's entries, each nominally from -1 to 1."""
    if bins is None:
        entries = s.take_action(names)
        return jnp.clip(entries, -1, 1) if clip_action else entries
    counts = np.asarray(bins)
    if counts.shape not in ((), (len(names),)) or counts.min() < 2 or counts.max() > MAX_BINS:
        raise InputError(f"bins is {bins}. Give 2 to {MAX_BINS:,}: one count, or {len(names)}.")
    index = s.take_action(names, 0, counts - 1, neutral=(counts - 1) / 2, bins=counts)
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
    """Position targets in rad or m, `about` the "default" pose, "zero" or the "current" pose."""
    chosen = select_joints(s, joints)
    entries, origin = _take_entries(s, chosen.names, clip_action, bins), None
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
    """Velocity targets, in rad/s or m/s."""
    chosen = select_joints(s, joints)
    entries = _take_entries(s, chosen.names, clip_action, bins)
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
    """Torques or forces at the joints, in N m or N, whatever the motors' gears are."""
    chosen = select_joints(s, joints)
    entries = _take_entries(s, chosen.names, clip_action, bins)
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
    """MuJoCo's own controls. With `normalized`, -1 to 1 spans each actuator's `ctrlrange`.

    With no option, the action's bounds are that range, and its neutral value the start's `ctrl`.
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
    entries = _take_entries(s, names, clip_action, bins)
    scale = 1.0 if scale is None else per_name(scale, names, 1.0, "actuator")
    offset = 0.0 if offset is None else per_name(offset, names, 0.0, "actuator")
    if normalized and not chosen.ctrllimited.all():
        name = names[int(np.argmin(chosen.ctrllimited))]
        raise InputError(f"The actuator {name!r} has no ctrlrange to span. Use scale instead.")
    span = chosen.ctrlrange if normalized else None
    return chosen.set(ctrl=scale_entries(entries, scale, offset, span=span))


@term
def task_space(
    s: View,
    site: str,
    joints: Pattern | None = None,
    *,
    scale: Floats = 0.05,
    rotation_scale: Floats | None = None,
    orientation: Floats | None = None,
    damping: float = 0.05,
    clip_action: bool = False,
    bins: Bins = None,
) -> JointTarget:
    """Moves a site by damped least squares: 3 entries of `scale` metres, along the world's axes.

    With `rotation_scale`, 3 more turn it about those axes. With `orientation`, a quaternion, it is
    held at that instead. The result is a position target for each joint, within its range.
    """
    if rotation_scale is not None and orientation is not None:
        raise InputError(
            "Give rotation_scale to steer the site, or orientation to hold it; not both."
        )
    tip, chosen = select_sites_or_bodies(s, site).one(), select_joints(s, joints)
    axes = ["x", "y", "z", *([] if rotation_scale is None else ["rx", "ry", "rz"])]
    entries = _take_entries(s, [f"{site}.{axis}" for axis in axes], clip_action, bins)
    error = entries[:3] * scale
    if rotation_scale is not None:
        error = jnp.concatenate([error, entries[3:] * rotation_scale])
    elif orientation is not None:
        rotation = rotations.multiply(
            rotations.normalize(orientation), rotations.inverse(tip.xquat[0])
        )
        error = jnp.concatenate([error, rotations.to_rotation_vector(rotation)])
    jacobian = tip.jacobian(chosen)[0, : len(error)]
    with jax.default_matmul_precision("highest"):
        change = jacobian.T @ _solve(
            jacobian @ jacobian.T + damping**2 * jnp.eye(len(error)), error
        )
    target = jnp.clip(chosen.qpos + change, *chosen.limits)
    return JointTarget.of(chosen, "position", target + chosen.encoder_bias)


def _solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves a small positive definite system; a batch of these is far slower through LAPACK."""
    rows = jnp.column_stack([matrix, vector])
    for i, unit in enumerate(np.eye(len(vector), dtype=np.float32)):
        rows -= jnp.outer(rows[:, i] - unit, rows[i] / rows[i, i])
    return rows[:, -1]
