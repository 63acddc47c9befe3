"""`JointTarget`: what joints should do, and the controls that make their actuators do it."""

import dataclasses
from typing import Literal

import jax
import mujoco
import numpy as np

from mjxroll.errors import InputError, suggest
from mjxroll.task.patch import Patch
from mjxroll.task.selections import Joints
from mjxroll.task.transmissions import ON_A_JOINT, control_quantity
from mjxroll.task.view import View

Quantity = Literal["position", "velocity", "effort"]

_ACTUATORS = {"position": "position servo", "velocity": "velocity servo", "effort": "motor"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class JointTarget:
    """A position (as the encoders read it), velocity or effort for each of some joints.

    An action term may return one, and so may the term that a motor model takes.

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
        """The target `value`, `[joint]`, for a selection of hinges and slides: `s.joints(...)`."""
        if quantity not in _ACTUATORS:
            raise InputError(f"There is no {quantity!r} target. {suggest(quantity, _ACTUATORS)}")
        return cls(value, tuple(joints.scalar().ids.tolist()), quantity)

    def joints(self, s: View) -> Joints:
        """The selection of its joints."""
        return s.select("joint", np.array(self.ids))

    def to_patch(self, s: View) -> Patch:
        """The controls that carry it out, for an action term that patches other fields too."""
        joints, model = self.joints(s), s.mj_model
        pairs = zip(self.ids, joints.names, strict=True)
        actuators = s.select("actuator", np.array([self._actuator(model, *one) for one in pairs]))
        gear = actuators.nominal("gear")[:, 0]
        if self.quantity == "effort":
            return actuators.set(ctrl=self.value / (gear * actuators.nominal("gainprm")[:, 0]))
        bias = joints.encoder_bias if self.quantity == "position" else 0
        return actuators.set(ctrl=(self.value - bias) * gear)

    def _actuator(self, model: mujoco.MjModel, joint: int, name: str) -> int:
        drives = np.isin(model.actuator_trntype, ON_A_JOINT) & (model.actuator_trnid[:, 0] == joint)
        found = {control_quantity(model, i): int(i) for i in np.flatnonzero(drives)[::-1]}
        if self.quantity in found:
            return found[self.quantity]
        if "effort" in found:
            fix = "Wrap the term in pd(...), which turns its targets into efforts."
        elif found:
            fix = "Use the action term that fits it, or ctrl(...) for raw controls."
        else:
            fix = "Leave the joint out, or give it an actuator with a scene's `add_actuators`."
        has = " and a ".join(_ACTUATORS.get(kind, "general actuator") for kind in found)
        raise InputError(
            f"The joint {name!r} has {f'a {has}' if has else 'no actuator'}, and a "
            f"{self.quantity} target needs a {_ACTUATORS[self.quantity]}. {fix}"
        )
