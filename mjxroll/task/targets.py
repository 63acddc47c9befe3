"""`JointTarget`: what joints should do, and the controls that make their actuators do it."""

import dataclasses
from typing import Literal

import jax
import mujoco
import numpy as np

from mjxroll.errors import InputError
from mjxroll.task.patch import Patch
from mjxroll.task.selections import Joints
from mjxroll.task.view import View

Quantity = Literal["position", "velocity", "effort"]

_ON_A_JOINT = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
_ACTUATORS = {"position": "position servo", "velocity": "velocity servo", "effort": "motor"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class JointTarget:
    """A position (as the encoders read it), velocity or effort for each of some joints.

    An action term may return one, and so may the term that a motor model takes.
    """

    value: jax.Array
    ids: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    quantity: Quantity = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, joints: Joints, quantity: Quantity, value: jax.Array) -> "JointTarget":
        return cls(value, tuple(joints.scalar().ids.tolist()), quantity)

    def joints(self, s: View) -> Joints:
        return s.select("joint", np.array(self.ids))

    def to_patch(self, s: View) -> Patch:
        joints, model = self.joints(s), s.mj_model
        pairs = zip(self.ids, joints.names, strict=True)
        actuators = s.select("actuator", np.array([self._actuator(model, *one) for one in pairs]))
        gear = actuators.nominal("gear")[:, 0]
        if self.quantity == "effort":
            return actuators.set(ctrl=self.value / (gear * actuators.nominal("gainprm")[:, 0]))
        bias = joints.encoder_bias if self.quantity == "position" else 0
        return actuators.set(ctrl=(self.value - bias) * gear)

    def _actuator(self, model: mujoco.MjModel, joint: int, name: str) -> int:
        drives = np.isin(model.actuator_trntype, _ON_A_JOINT) & (
            model.actuator_trnid[:, 0] == joint
        )
        found = {_quantity(model, i): int(i) for i in np.flatnonzero(drives)[::-1]}
        if self.quantity in found:
            return found[self.quantity]
        if "effort" in found:
            fix = "Wrap the term in pd(...), which turns its targets into efforts."
        elif found:
            fix = "Use the action term that fits it, or ctrl(...) for raw controls."
        else:
            fix = "Leave the joint out, or add actuators with a Scene."
        has = " and a ".join(_ACTUATORS.get(kind, "general actuator") for kind in found)
        raise InputError(
            f"The joint {name!r} has {f'a {has}' if has else 'no actuator'}, and a "
            f"{self.quantity} target needs a {_ACTUATORS[self.quantity]}. {fix}"
        )


def actuated_joints(model: mujoco.MjModel) -> np.ndarray:
    """The hinges and slides that have an actuator, in model order."""
    ids = np.unique(model.actuator_trnid[np.isin(model.actuator_trntype, _ON_A_JOINT), 0])
    ids = ids[model.jnt_type[ids] >= int(mujoco.mjtJoint.mjJNT_SLIDE)]
    if not ids.size:
        raise InputError("No joint of the model has an actuator. Add some with a Scene.")
    return ids


def control_bounds(model: mujoco.MjModel) -> np.ndarray:
    """`[2, nu]`: the low and high end of each control's range; -1 and 1 where it has none."""
    return np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1.0, 1.0]).T


def _quantity(model: mujoco.MjModel, actuator: int) -> str:
    """What an actuator's control stands for; "" if it is none of the three."""
    gain, (_, stiffness, damping) = (
        model.actuator_gainprm[actuator, 0],
        model.actuator_biasprm[actuator, :3],
    )
    integrates = model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    if integrates or model.actuator_gaintype[actuator] != int(mujoco.mjtGain.mjGAIN_FIXED):
        return ""
    if model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_NONE):
        return "effort"
    if np.isclose(stiffness, -gain):
        return "position"
    return "velocity" if not stiffness and np.isclose(damping, -gain) else ""
