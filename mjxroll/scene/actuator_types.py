"""Identifies an actuator's type, what its controls command, and where its gains are stored.

MuJoCo compiles every actuator to a gain, a bias and dynamics, whose parameters mean something
different for each type. This is the only module that knows those layouts.
"""

import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

_Gain, _Bias, _Dyn, _Input = mujoco.mjtGain, mujoco.mjtBias, mujoco.mjtDyn, mujoco.mjtCtrlInput
_INPUTS = {
    "position": int(_Input.mjINPUT_POS),
    "velocity": int(_Input.mjINPUT_VEL),
    "effort": int(_Input.mjINPUT_FF),
}
# With these dynamics the activation settles at the control, so the control keeps its meaning.
_SETTLES_AT_CONTROL = (
    _Dyn.mjDYN_NONE,
    _Dyn.mjDYN_FILTER,
    _Dyn.mjDYN_FILTEREXACT,
    _Dyn.mjDYN_MUSCLE,
)
_MUSCLE_STRENGTH = (2, 3)  # MJCF's `force`, and the `scale` that is used if that is negative
_DCMOTOR_KP, _DCMOTOR_KI, _DCMOTOR_KV = 4, 5, 6


class Columns(NamedTuple):
    """The entries of `gainprm` and of `biasprm` that are proportional to one gain."""

    gain: tuple[int, ...] = ()
    bias: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class ForceLaw:
    """How one actuator turns its controls into a force, before its gear and transmission."""

    gaintype: mujoco.mjtGain
    biastype: mujoco.mjtBias
    dyntype: mujoco.mjtDyn
    gain: np.ndarray
    bias: np.ndarray
    dynamics: np.ndarray
    inputs: int
    """MuJoCo's `ctrlspec`: bits that say what the controls are."""
    is_plugin: bool

    @classmethod
    def of(cls, model: mujoco.MjModel, actuator: int) -> "ForceLaw":
        """Returns the force law of an actuator in a compiled model."""
        return cls(
            _Gain(model.actuator_gaintype[actuator]),
            _Bias(model.actuator_biastype[actuator]),
            _Dyn(model.actuator_dyntype[actuator]),
            model.actuator_gainprm[actuator],
            model.actuator_biasprm[actuator],
            model.actuator_dynprm[actuator],
            int(model.actuator_ctrlspec[actuator]),
            bool(model.actuator_plugin[actuator] >= 0),
        )

    @classmethod
    def of_spec(cls, actuator: mujoco.MjsActuator) -> "ForceLaw":
        """Returns a snapshot of the force law of an actuator in a spec."""
        is_pid = actuator.gaintype == _Gain.mjGAIN_PID
        return cls(
            actuator.gaintype,
            actuator.biastype,
            actuator.dyntype,
            actuator.gainprm.copy(),
            actuator.biasprm.copy(),
            actuator.dynprm.copy(),
            actuator.ctrlspec or (_INPUTS["position"] | _INPUTS["velocity"] if is_pid else 0),
            bool(actuator.plugin.active),
        )

    @property
    def type(self) -> str:
        """The MJCF element that it behaves as, such as "position"; "general" if there is none."""
        if self.is_plugin:
            return "plugin"
        if self.gaintype == _Gain.mjGAIN_FIXED:
            return self._type_with_a_fixed_gain()
        if self.gaintype == _Gain.mjGAIN_AFFINE and not self.gain[:2].any():
            return "damper"
        return {
            _Gain.mjGAIN_MUSCLE: "muscle",
            _Gain.mjGAIN_DCMOTOR: "dcmotor",
            _Gain.mjGAIN_SO3: "orientation",
            _Gain.mjGAIN_PID: "pid",
        }.get(self.gaintype, "general")

    @property
    def has_own_units(self) -> bool:
        """Whether it is a position servo whose control is not a position, such as 0 to 255."""
        return self.type == "position" and not self._gain_cancels(1)

    @property
    def quantity(self) -> str:
        """What can be commanded with a single control: "position", "velocity", "effort" or ""."""
        kind = self.type
        if kind in ("pid", "dcmotor"):
            return self._quantity_of_a_controller()
        if kind == "position":
            return "position" if self.gain[0] or not self.has_own_units else ""
        if kind in ("velocity", "intvelocity"):
            return "velocity" if self._gain_cancels(2 if kind == "velocity" else 1) else ""
        is_unbiased = self.biastype == _Bias.mjBIAS_NONE or (
            self.biastype == _Bias.mjBIAS_AFFINE and not self.bias[:3].any()
        )
        is_direct = self.gaintype == _Gain.mjGAIN_FIXED and self.dyntype in _SETTLES_AT_CONTROL
        return "effort" if is_unbiased and is_direct and self.gain[0] and kind != "plugin" else ""

    @property
    def control_index(self) -> int:
        """Which of the actuator's controls commands its `quantity`."""
        if self.type not in ("pid", "dcmotor"):
            return 0
        return (self.inputs & (_INPUTS[self.quantity] - 1)).bit_count()

    @property
    def constant_force(self) -> float:
        """The force that a servo exerts when it is exactly at its setpoint."""
        is_servo = self.type in ("position", "velocity") and not self.has_own_units
        return float(self.bias[0]) if is_servo else 0.0

    @property
    def stores_setpoint(self) -> bool:
        """Whether a servo's first activation is its position setpoint, as filtered or limited."""
        if self.type == "pid":
            return bool(self.dyntype == _Dyn.mjDYN_PID and self.dynamics[1] > 0)
        if self.type == "dcmotor":
            return bool(self.dynamics[7] > 0)
        return self.dyntype != _Dyn.mjDYN_NONE

    def gain_columns(self) -> tuple[Columns, Columns]:
        """Returns where `kp` and `kv` are stored. With no feedback, `kp` is the strength."""
        kind, is_affine = self.type, self.biastype == _Bias.mjBIAS_AFFINE
        spring, damping = ((1,), (2,)) if is_affine else ((), ())
        if kind == "plugin":
            return Columns(), Columns()
        if kind == "position" and self.has_own_units:
            return Columns((0,), (0, 1)), Columns((), (2,))
        if kind == "velocity" and (self._gain_cancels(2) or self.inputs == _INPUTS["velocity"]):
            return Columns(), Columns((0,), (2,))
        if kind == "orientation":
            return Columns((0,), (1,)), Columns((), (2,))
        if kind == "pid":
            return Columns((), spring), Columns((), damping)
        if kind == "dcmotor":
            return Columns((_DCMOTOR_KP,)), Columns((_DCMOTOR_KV,))
        if kind == "damper":
            return Columns((), spring), Columns((2,), damping)
        strength = {
            _Gain.mjGAIN_FIXED: (0,),
            _Gain.mjGAIN_AFFINE: (0, 1, 2),
            _Gain.mjGAIN_MUSCLE: _MUSCLE_STRENGTH,
        }.get(self.gaintype)
        if strength is None or self.biastype == _Bias.mjBIAS_USER:
            return Columns(), Columns()
        passive = _MUSCLE_STRENGTH if self.biastype == _Bias.mjBIAS_MUSCLE else spring
        return Columns(strength, passive), Columns((), damping)

    def has_gain(self, columns: Columns) -> bool:
        """Returns whether any entry in `columns` is non-zero, so that scaling has an effect."""
        return bool(self.gain[list(columns.gain)].any() or self.bias[list(columns.bias)].any())

    def _type_with_a_fixed_gain(self) -> str:
        is_affine = self.biastype == _Bias.mjBIAS_AFFINE
        if self.dyntype == _Dyn.mjDYN_INTEGRATOR:
            return "intvelocity" if is_affine and self.bias[1] else "general"
        if self.dyntype not in _SETTLES_AT_CONTROL:
            return "general"
        if not is_affine:
            return "motor" if self.biastype == _Bias.mjBIAS_NONE else "general"
        if not self.gain[0] and not self.bias[1]:  # only the declaration tells these two apart
            return "velocity" if self.inputs == _INPUTS["velocity"] else "position"
        if self.inputs == int(_Input.mjINPUT_PRESSURE) and not self._gain_cancels(1):
            return "cylinder"
        return "position" if self.bias[1] else "velocity" if self.bias[2] else "general"

    def _gain_cancels(self, column: int) -> bool:
        return bool(np.isclose(self.bias[column], -self.gain[0], atol=0))

    def _quantity_of_a_controller(self) -> str:
        """Position feedback overrides a velocity setpoint, and any feedback overrides effort."""
        if self.type == "pid":
            kp, ki, kv = self.bias[1], self.gain[0], self.bias[2]
        else:
            kp, ki, kv = self.gain[[_DCMOTOR_KP, _DCMOTOR_KI, _DCMOTOR_KV]]
        quantity = "position" if kp or ki else "velocity" if kv else "effort"
        return quantity if self.inputs & _INPUTS[quantity] else ""
