"""`JointTarget`: setpoints for joints, and their conversion to actuator controls."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.scene.actuator_types import ForceLaw
from mjxroll.scene.transmissions import actuator_for, actuators_of, is_disabled
from mjxroll.support.errors import InputError, suggest
from mjxroll.task.patch import Patch, Write, patch_of
from mjxroll.view.selections import Joints
from mjxroll.view.view import View

Quantity = Literal["position", "velocity", "effort"]

_ACTUATORS = {"position": "position servo", "velocity": "velocity servo", "effort": "motor"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class JointTarget:
    """Position, velocity or effort setpoints for some joints.

    An action term may return one, and a motor model such as `pd` takes one. Positions are as the
    encoders read them, so they include any encoder bias.

    Attributes:
        value: `[joint]`, in rad, rad/s or N m for a hinge, and m, m/s or N for a slide.
        ids: MuJoCo's id of each joint.
        quantity: "position", "velocity" or "effort".
    """

    value: jax.Array
    ids: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    quantity: Quantity = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, joints: Joints, quantity: Quantity, value: jax.Array) -> "JointTarget":
        """Returns a target for a selection of joints.

        Args:
            joints: A selection of hinges and slides, from `s.joints(...)`.
            quantity: "position", "velocity" or "effort".
            value: The `[joint]` setpoints.
        """
        if quantity not in _ACTUATORS:
            raise InputError(f"There is no {quantity!r} target. {suggest(quantity, _ACTUATORS)}")
        return cls(value, tuple(joints.scalar().ids.tolist()), quantity)

    def joints(self, s: View) -> Joints:
        """Returns the selection of this target's joints."""
        return s.select("joint", np.array(self.ids))

    def to_patch(self, s: View) -> Patch:
        """Returns the `ctrl` patch for this target, to combine with a patch of other fields."""
        joints, model = self.joints(s), s.mj_model
        ids = self._actuators(s)
        actuators, laws = s.select("actuator", ids), [ForceLaw.of(model, i) for i in ids]
        gear, gain = actuators.nominal("gear")[:, 0], actuators.nominal("gainprm")[:, 0]
        if self.quantity == "effort":
            has_gain = np.array([law.gaintype == mujoco.mjtGain.mjGAIN_FIXED for law in laws])
            ctrl = self.value / (gear * jnp.where(has_gain, gain, 1))
        else:
            ctrl = (self.value - (joints.encoder_bias if self.quantity == "position" else 0)) * gear
        if (has_own_units := np.array([law.has_own_units for law in laws])).any():
            bias = actuators.nominal("biasprm")
            converted = -(bias[:, 0] + bias[:, 1] * ctrl) / jnp.where(has_own_units, gain, 1)
            ctrl = jnp.where(has_own_units, converted, ctrl)
        rows = model.actuator_ctrladr[ids] + [law.control_index for law in laws]
        return patch_of(Write("ctrl", tuple(rows.tolist()), jnp.asarray(ctrl, float)))

    def _actuators(self, s: View) -> np.ndarray:
        pairs = zip(self.ids, self.joints(s).names, strict=True)
        return np.array([self._actuator(s, joint, name) for joint, name in pairs])

    def _actuator(self, s: View, joint: int, name: str) -> int:
        model = s.mj_model
        actuator = actuator_for(model, joint, self.quantity)
        if actuator is None:
            raise InputError(_why_no_actuator_fits(model, joint, name, self.quantity))
        if self.quantity == "effort" and not _gear(model, actuator):
            raise InputError(
                f"The motor of the joint {name!r} has a gear of 0. Leave the joint out."
            )
        for problem in _tracking_problems(s, joint, actuator, self.quantity):
            warn_once(
                s, f"the joint {name!r} will not follow its {self.quantity} target. {problem}"
            )
        return actuator


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ToolPose:
    """A target in the world frame for the site or body `id`. Without `quat`, it may turn freely."""

    pos: jax.Array
    quat: jax.Array | None
    kind: str = dataclasses.field(metadata={"static": True})
    id: int = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ToolTarget(JointTarget):
    """Joint positions for a `pose` of the tool, with the `[joint]` efforts that hold the arm up."""

    load: jax.Array
    pose: ToolPose | None

    def to_patch(self, s: View) -> Patch:
        """Moves each servo's setpoint just far enough for it to supply the `load`."""
        model, ids = s.mj_model, self._actuators(s)
        servos = s.select("actuator", ids)
        stiffness = -servos.nominal("biasprm")[:, 1] * servos.nominal("gear")[:, 0] ** 2
        is_spring = np.array([ForceLaw.of(model, i).type in ("position", "pid") for i in ids])
        is_spring = is_spring & (stiffness > 0)
        offset = jnp.where(is_spring, self.load / jnp.where(is_spring, stiffness, 1), 0)
        return JointTarget(self.value + offset, self.ids, self.quantity).to_patch(s)


def warn_once(s: View, message: str) -> None:
    """Warns under a term's path, the first time that the term is traced."""
    s._world.warn_once(f"{s.path}: {message}")


def _why_no_actuator_fits(model: mujoco.MjModel, joint: int, name: str, quantity: str) -> str:
    laws = [ForceLaw.of(model, i) for i in actuators_of(model, joint)]
    quantities = [law.quantity for law in laws if law.quantity]
    convert = f"give it `type: {_ACTUATORS[quantity].split()[0]}` in a scene's `actuators`"
    if "effort" in quantities:
        fix = "Wrap the term in pd(...), which turns its targets into efforts."
    elif quantities:
        fix = f"Use {quantities[0]}_action(...), or {convert}."
    elif laws:
        fix = f"Use ctrl(...) for raw controls, or {convert}."
    else:
        fix = (
            "Leave the joint out, or give it an actuator with a scene's `add_actuators`. An "
            "actuator on a tendon or a site takes ctrl(...)."
        )
    has = " and ".join(dict.fromkeys(map(_describe_actuator, laws))) or "no actuator"
    needs = f"{_with_article(quantity)} target needs a {_ACTUATORS[quantity]}"
    return f"The joint {name!r} has {has}, and {needs}. {fix}"


def _describe_actuator(law: ForceLaw) -> str:
    if law.type in ("motor", "position", "velocity"):
        return _with_article(_ACTUATORS.get(law.quantity, "general actuator"))
    return _with_article(f"{law.type} actuator")


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _tracking_problems(s: View, joint: int, actuator: int, quantity: str) -> Iterator[str]:
    """Yields each reason why an actuator of the right type would not track its target."""
    model = s.mj_model
    law, gear = ForceLaw.of(model, actuator), _gear(model, actuator)
    if is_disabled(model, actuator):
        yield "Its actuator's group is disabled. Change the option `actuatorgroupdisable`."
    if law.constant_force:
        yield (
            f"Its servo adds a constant force of {law.constant_force:g}. Unless that balances a "
            "load, set the first entry of `biasprm` to 0."
        )
    if law.type == "intvelocity" and _starts_off_its_setpoint(s, joint, actuator):
        yield (
            "Its intvelocity servo will first pull it to the position in `act`, which is not where "
            "the joint starts. Set `act` along with `qpos`, or use a velocity servo."
        )
    others = [i for i in actuators_of(model, joint) if i != actuator and not is_disabled(model, i)]
    if quantity != "effort" and any(ForceLaw.of(model, i).quantity == quantity for i in others):
        yield f"Only the first of its {quantity} servos gets the target. Drive them with ctrl(...)."
    # MJCF's `inheritrange` copies the joint's range and ignores the gear.
    ctrlrange = model.actuator_ctrlrange[model.actuator_ctrladr[actuator]]
    is_copied = model.jnt_limited[joint] and np.allclose(ctrlrange, model.jnt_range[joint])
    if quantity == "position" and is_copied and not law.has_own_units:
        low, high = np.sort(ctrlrange * gear)
        if low < ctrlrange[0] or high > ctrlrange[1]:
            yield (
                f"Its servo has a gear of {gear:g} and the joint's own range as `ctrlrange`, which "
                f"cuts targets short. Set `ctrlrange` to [{low:.6g}, {high:.6g}]."
            )


def _starts_off_its_setpoint(s: View, joint: int, actuator: int) -> bool:
    model, setup = s.mj_model, s._world.setup
    rows = {"qpos": model.jnt_qposadr[joint], "act": model.actuator_actadr[actuator]}
    writers = s._world.writers.items()
    moved = {field for (field, _), written in writers if rows.get(field) in written}
    if moved:
        return "act" not in moved
    qpos, act = (setup.compiled.start[field][:, row] for field, row in rows.items())
    return not np.allclose(act, qpos * _gear(model, actuator), atol=1e-3)


def _gear(model: mujoco.MjModel, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])
