"""The formula `target = offset + scale * action`, for the action terms that are that simple.

A controller on a real robot applies the formula, so it is stated only for terms that are known to
follow it. A wrapper or an argument that is not listed here leaves an action without a formula. The
coefficients come from running the terms' own arithmetic on a symbolic action.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll import terms
from mjxroll.env import episodes
from mjxroll.scene.names import by_pattern, matching_ids
from mjxroll.scene.transmissions import actuated_joints
from mjxroll.task.binding import Node
from mjxroll.task.program import raw_ctrl
from mjxroll.task.setup import Claim, Setup
from mjxroll.terms.actions import bin_to_entry, scale_entries
from mjxroll.training.provenance.facts import written
from mjxroll.view.targets import JointTarget
from mjxroll.view.view import View
from mjxroll.view.world import World, spans

NO_FORMULA = dict.fromkeys(("target", "scale", "offset", "clip_action", "clip", "limits"))

_TARGETS: dict[Any, Any] = {
    terms.position_action: "position",
    terms.velocity_action: "velocity",
    terms.effort_action: "effort",
    terms.ctrl: "ctrl",
    raw_ctrl: "ctrl",
}
_KNOWN_ARGUMENTS = {
    "term", "joints", "actuators", "scale", "offset", "about", "normalized", "clip", "clip_action",
    "bins",
}  # fmt: skip
_MOTOR_MODELS = {
    "dc_motor": {"term", "effort", "stall_effort", "no_load_speed", "effort_limit"},
    "pd": {"term", "target", "kp", "kv", "effort_limit"},
}
_UNLIMITED = (-np.inf, np.inf)


@dataclasses.dataclass(frozen=True)
class _Formula:
    """`offset + scale * action` for an unknown action, limited to the `[name, 2]` `ranges`."""

    scale: Any = 1.0
    offset: Any = 0.0
    ranges: np.ndarray | None = None


class _Line(_Formula):
    """A formula that is not clipped yet. It supports the arithmetic that keeps it a formula."""

    __array_ufunc__ = None  # so that `array + line` calls `__radd__`

    def __add__(self, other: Any) -> "_Line":
        return _Line(self.scale, self.offset + other)

    def __sub__(self, other: Any) -> "_Line":
        return self + -other

    def __mul__(self, other: Any) -> "_Line":
        return _Line(self.scale * other, self.offset * other)

    def __truediv__(self, other: Any) -> "_Line":
        return _Line(self.scale / other, self.offset / other)

    __radd__, __rmul__ = __add__, __mul__

    def clip(self, low: np.ndarray, high: np.ndarray) -> _Formula:
        return _Formula(self.scale, self.offset, np.column_stack([low, high]))


def setpoint_path(path: str, term: Mapping[str, Any]) -> str:
    """Returns the path of the term whose value reaches the motors unchanged.

    That is `term` itself, at `path`, unless it is a `pd` loop, which stands for the motors.
    """

    def is_model(value: Any, name: str) -> bool:
        is_named = isinstance(value, Mapping) and value.get("term") == name
        return is_named and value.keys() <= _MOTOR_MODELS[name]

    if is_model(term, "dc_motor") and is_model(term["effort"], "pd"):
        return f"{path}.effort.target"
    return f"{path}.target" if is_model(term, "pd") else path


def formula(setup: Setup, root: Node, node: Node, claim: Claim) -> dict[str, Any]:
    """The formula of `node`, which is the action term `root` or the setpoint of its motor model."""
    target, given, model = _TARGETS.get(node.term.factory), node.written, setup.compiled.model
    if target is None or node.children or not written(node.term).keys() <= _KNOWN_ARGUMENTS:
        return NO_FORMULA
    if _shares_a_control(setup, root):
        return NO_FORMULA
    names, origin, span = claim.names, None, None
    if target == "ctrl":
        rows = _control_rows(model, given.get("actuators"))
        limits = _control_limits(setup, rows)
        if given.get("normalized"):
            if "actuator_ctrlrange" in setup.model_fields:
                return NO_FORMULA
            span = model.actuator_ctrlrange[rows]
    else:
        pattern = given["joints"]
        joints = (
            actuated_joints(model) if pattern is None else matching_ids(model, "joint", pattern)
        )
        is_direct = node is root
        limits = (
            _target_limits(setup, joints, target) if is_direct else _each(None, names, _UNLIMITED)
        )
        if given.get("about") == "default":
            defaults = setup.compiled.start["qpos"][:, model.jnt_qposadr[joints]]
            if (defaults != defaults[0]).any():
                return NO_FORMULA
            origin = defaults[0]
        elif given.get("about") == "current":
            if given["clip"] is not None:  # it limits the position, and not the change
                return NO_FORMULA
            target = "position_change"
    scale, offset = _each(given.get("scale"), names, 1.0), _each(given.get("offset"), names, 0.0)
    clip = None if given.get("clip") is None else _each(given["clip"], names, _UNLIMITED)
    found = scale_entries(_Line(), scale, offset, origin=origin, span=span, clip=clip)
    if claim.bins.any():
        # Substitutes the entry's line for the action. Slopes multiply, in either order.
        entry = bin_to_entry(_Line(found.scale), claim.bins)
        found = _Formula(entry.scale, found.offset + found.scale * entry.offset, found.ranges)
    return {
        "target": target,
        "scale": found.scale.tolist(),
        "offset": found.offset.tolist(),
        "clip_action": bool(given.get("clip_action")) and not claim.bins.any(),
        "clip": None if found.ranges is None else _ranges(found.ranges),
        "limits": None if limits is None else _ranges(limits),
    }


def _shares_a_control(setup: Setup, root: Node) -> bool:
    """Whether another action term sets one of `root`'s controls, so that only one has an effect."""
    rows = {
        node: setup.writers.get(("ctrl", node.path), frozenset())
        for node in setup.program.actions.values()
    }
    return any(rows[root] & others for node, others in rows.items() if node is not root)


def _control_rows(model: mujoco.MjModel, actuators: Any) -> np.ndarray:
    if actuators is None:
        return np.arange(model.nu)
    ids = matching_ids(model, "actuator", actuators)
    return spans(model.actuator_ctrladr[ids], model.actuator_ctrlnum[ids])


def _control_limits(setup: Setup, rows: np.ndarray) -> np.ndarray | None:
    """`[row, 2]`: the range to which MuJoCo clamps each control; None if envs differ in it."""
    if "actuator_ctrlrange" in setup.model_fields:
        return None
    return control_limits(setup.compiled.model)[rows]


def control_limits(model: mujoco.MjModel) -> np.ndarray:
    """`[nu, 2]`: the range to which MuJoCo clamps each control."""
    clamps = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL)
    return _where_limited(clamps & model.actuator_ctrllimited, model.actuator_ctrlrange)


def effort_limits(model: mujoco.MjModel, actuator: int) -> np.ndarray:
    """`[2]`: the lowest and the highest effort that an actuator can apply at its joint."""
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    forces = _where_limited(model.actuator_forcelimited, model.actuator_forcerange)
    totals = _where_limited(model.jnt_actfrclimited, model.jnt_actfrcrange)
    return np.sort(forces[actuator] * gear).clip(*totals[model.actuator_trnid[actuator, 0]])


def _target_limits(setup: Setup, joints: np.ndarray, quantity: Any) -> np.ndarray | None:
    """`[joint, 2]`: the targets that the actuators can follow; None if envs differ in them."""
    model, is_effort = setup.compiled.model, quantity == "effort"
    force_fields = {"actuator_forcerange", "actuator_gear", "actuator_gainprm", "jnt_actfrcrange"}
    if {"actuator_gear", "actuator_gainprm", "actuator_biasprm"} & {*setup.compiled.variant_fields}:
        return None
    if is_effort and force_fields & set(setup.model_fields):
        return None
    if (controls := _control_limits(setup, np.arange(model.nu))) is None:
        return None
    limits, (at_zero, *at_one) = [], joint_controls(setup, joints, quantity)
    for slopes in at_one - at_zero:
        if len(rows := np.flatnonzero(slopes)) != 1:
            return None
        span = np.sort((controls[rows[0]] - at_zero[rows[0]]) / slopes[rows[0]])
        if is_effort:
            actuator = np.searchsorted(model.actuator_ctrladr, rows[0], "right") - 1
            span = span.clip(*effort_limits(model, int(actuator)))
        limits.append(span)
    return np.array(limits)


def joint_controls(setup: Setup, joints: np.ndarray, quantity: Any) -> np.ndarray:
    """`[1 + joint, nu]`: the env's own controls for targets of 0, then for 1 at each joint."""
    view = View(World(setup, episodes.example_fields(setup)), "actions")
    controls = np.zeros((1 + len(joints), setup.compiled.model.nu))
    for row, unit in zip(controls, np.eye(1 + len(joints), len(joints), -1), strict=True):
        target = JointTarget(jnp.asarray(unit, float), tuple(joints.tolist()), quantity)
        for write in target.to_patch(view)._writes:
            if write.field == "ctrl":
                row[np.array(write.rows)] = write.value
    return controls


def _where_limited(limited: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return np.where(limited[:, None], ranges, _UNLIMITED)


def _ranges(table: np.ndarray) -> list[list[float | None]]:
    """Converts `[name, 2]` ranges for JSON, which has no infinity."""
    return [[x if math.isfinite(x) else None for x in pair] for pair in table.tolist()]


def _each(value: Any, names: tuple[str, ...], default: Any) -> np.ndarray:
    """`[name, ...]` from an argument that is one value, a list, or a mapping from patterns."""
    if isinstance(value, Mapping):
        value = by_pattern(value, names, "joint or actuator", default)
    shape = (len(names), *np.shape(default))
    return np.broadcast_to(np.asarray(default if value is None else value, float), shape)
