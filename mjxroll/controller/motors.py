"""The robot's motors: what each takes, its gains and limits, and its target in a step."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll import terms
from mjxroll.ops.masks import put, take
from mjxroll.physics.body_tree import in_subtrees
from mjxroll.scene.actuator_types import ForceLaw
from mjxroll.scene.transmissions import ON_A_JOINT, actuator_for, actuators_of, is_disabled
from mjxroll.support.errors import InputError
from mjxroll.task.binding import Node
from mjxroll.terms.helpers.argument_types import per_name
from mjxroll.training.deployment import action_formulas
from mjxroll.view.targets import ToolTarget
from mjxroll.view.term_calls import run_term
from mjxroll.view.view import View
from mjxroll.view.world import World

_UNLIMITED = (-math.inf, math.inf)
_GAINS = (
    "actuator_gainprm", "actuator_biasprm", "actuator_gear", "actuator_ctrlrange",
    "actuator_forcerange", "jnt_actfrcrange",
)  # fmt: skip
_INNER = {
    terms.pd: "target", terms.dc_motor: "effort", terms.delay_substeps: "x", terms.delay: "x",
    terms.noise: "x",
}  # fmt: skip
"""The terms that the real motor stands for -> the argument that they wrap."""


@dataclasses.dataclass
class Motor:
    """One entry of a controller's `targets`. `docs/controllers.md` describes the public fields."""

    name: str
    quantity: str
    driven: bool
    held: float | None = None
    default_position: float | None = None
    kp: float | None = None
    kd: float | None = None
    effort_limits: tuple[float, float] = _UNLIMITED
    target_limits: tuple[float, float] = _UNLIMITED
    passive_damping: float | None = None
    gravity_compensation: bool = False
    time_constant: float = 0.0
    stall_effort: float = math.inf
    no_load_speed: float = math.inf
    braking_limits: tuple[float, float] = _UNLIMITED


class Motors:
    """The motors of an env: those on hinges and slides, in the joints' order, then other controls.

    Attributes:
        motors: One for each target.
        setpoints: Each action term's path -> the term that the controller runs for it. That is the
            one inside its motor models, whose feedback is the motor's job.
        units: `[target]`, the size of one unit of each target in rad, m, N m or N, where known.
    """

    def __init__(self, example: World) -> None:
        setup = example.setup
        model, roots = setup.compiled.model, setup.program.actions.values()
        written = set().union(*(setup.writers.get(("ctrl", root.path), ()) for root in roots))
        _check(example, written)
        on_joints = _joint_actuators(model)
        others = [
            i for i in range(model.nactuator) if i not in on_joints and not is_disabled(model, i)
        ]
        self.motors: list[Motor] = []
        lines = []  # for each motor: its row of ctrl, the control for a target of 0, and the slope
        controls = _controls(example, on_joints)
        for actuator in on_joints:
            motor, line = _joint_motor(example, actuator, written, *controls[actuator])
            self.motors.append(motor)
            lines.append(line)
        units, limits = [1.0] * len(lines), action_formulas.control_limits(model)
        names = View(example, "").select("actuator", np.arange(model.nactuator)).names
        for actuator in others:
            law, first = ForceLaw.of(model, actuator), model.actuator_ctrladr[actuator]
            for row in range(first, first + model.actuator_ctrlnum[actuator]):
                span = tuple(limits[row].tolist())
                self.motors.append(
                    Motor(names[actuator], "ctrl", row in written, target_limits=span)
                )
                lines.append((row, 0.0, 1.0))
                units.append(abs(law.gain[0] / law.bias[1]) if law.has_own_units else 1.0)
        rows, self._zeros, self._slopes = np.array(lines).T
        self._rows, self.units = rows.astype(int), np.array(units)
        self._of_joint = {
            int(model.actuator_trnid[actuator, 0]): index
            for index, actuator in enumerate(on_joints)
            if self.motors[index].quantity == "effort"
        }
        self.setpoints: dict[str, Node] = {}
        self.with_motor_model: dict[str, list[int]] = {}
        """The path of each action term that has a motor model -> the indices of its motors."""
        for root in roots:
            self._take_motor_models(example, root)
        damped = set()
        for motor in (x for x in self.motors if x.quantity in ("position", "velocity")):
            # Many models, such as Menagerie's Go1, state a drive's damping as the joint's.
            motor.passive_damping = 0.0 if motor.name in damped else motor.passive_damping
            motor.kd = (motor.kd or 0.0) + (motor.passive_damping or 0.0)
            damped.add(motor.name)
        start = self._from_controls(setup.compiled.start["ctrl"][0])
        for motor, target in zip(self.motors, start, strict=True):
            motor.held = None if motor.driven else float(np.clip(target, *motor.target_limits))

    def targets(self, ctrl: jax.Array, setpoints: Mapping[str, Any]) -> jax.Array:
        """Returns the targets, from `ctrl` and the `setpoints` that motor models take."""
        targets = self._from_controls(ctrl)
        for path, indices in self.with_motor_model.items():
            value = setpoints[path].value
            if isinstance(setpoints[path], ToolTarget):  # as a servo supplies the load
                kp = np.array([self.motors[index].kp or math.inf for index in indices])
                value += setpoints[path].load / kp
            targets = put(targets, np.array(indices), value)
        return targets

    def clipped(self, targets: jax.Array) -> jax.Array:
        """Clips targets to the ranges that the simulated actuators followed."""
        low, high = np.array([motor.target_limits for motor in self.motors]).T
        return jnp.minimum(jnp.maximum(targets, low), high)

    def _from_controls(self, ctrl: Any) -> Any:
        return (take(ctrl, self._rows) - self._zeros) / self._slopes

    def _take_motor_models(self, example: World, root: Node) -> None:
        """Gives the motors the gains and limits of the `pd` and `dc_motor` around a term."""
        node, models = root, []
        while node.per_substep:
            factory = node.term.factory
            if factory not in _INNER:
                raise InputError(
                    f"{node.where}: {factory.__name__} runs on every physics substep, and a "
                    "controller runs once in each control step. Run that term on the robot's own "
                    "drives, and export the policy alone; or train with pd or position servos."
                )
            models += [node] * (factory in (terms.pd, terms.dc_motor))
            node = node.arguments[_INNER[factory]]
        self.setpoints[root.path] = node
        if not models:
            return
        target = jax.eval_shape(lambda: run_term(example.fork(), node))
        names = target.joints(View(example, "")).names
        if missing := [
            x for i, x in zip(target.ids, names, strict=True) if i not in self._of_joint
        ]:
            raise InputError(
                f"{root.where}: the actuator of {missing[0]!r} is not a plain motor, so its gains "
                "cannot be stated. Give it `type: motor` in the scene's `actuators`."
            )
        self.with_motor_model[root.path] = [self._of_joint[joint] for joint in target.ids]
        motors = [self.motors[index] for index in self.with_motor_model[root.path]]
        for outer in models:
            if len(outer.children) > 1:
                raise InputError(
                    f"{outer.where}: a term computes its gains or limits, and a controller states "
                    "them as numbers. Give numbers, with --set."
                )
            for name in outer.arguments.keys() - {_INNER[outer.term.factory]}:
                default = 0.0 if name in ("kp", "kv") else math.inf
                values = per_name(run_term(example, outer.arguments[name]), names, default)
                for motor, value in zip(motors, values.tolist(), strict=True):
                    if name == "effort_limit":
                        motor.effort_limits = _within(motor.effort_limits, (-value, value))
                        # The curve comes after pd's limit, and may brake harder than that.
                        if outer.term.factory is terms.dc_motor:
                            motor.braking_limits = _within(motor.braking_limits, (-value, value))
                    else:
                        setattr(motor, "kd" if name == "kv" else name, value)
        for motor in motors:
            motor.quantity = target.quantity
            motor.kp = motor.kp if target.quantity == "position" else 0.0
            motor.target_limits = motor.effort_limits if target.quantity == "effort" else _UNLIMITED


def _check(example: World, driven: set[int]) -> None:
    setup = example.setup
    for node in (*setup.program.events_at("step"), *setup.program.events_at("observation")):
        if setup.writers.get(("ctrl", node.path), frozenset()) - driven:
            raise InputError(
                f"{node.where} drives an actuator, and a controller has no events. Make it an "
                f"action term that takes no action, or leave it out with --set {node.path}=null."
            )
    for field, path in setup.writers:
        if path.startswith("actions.") and field != "ctrl":
            raise InputError(
                f"{path} sets {field}, and a controller only gives targets to actuators. Export "
                "the policy alone, without --controller."
            )
    if varying := [name for name in setup.compiled.variant_fields if name in _GAINS]:
        raise InputError(
            f"The scene's variants differ in {varying[0]}, and a controller states one set of "
            "gains and limits. Keep only the robot's variant, with --set."
        )


def _joint_actuators(model: mujoco.MjModel) -> list[int]:
    """Returns the actuators that `kp` and `kd` describe, in the order of their joints."""

    def fits(actuator: int) -> bool:
        law, joint = ForceLaw.of(model, actuator), model.actuator_trnid[actuator, 0]
        return (
            model.actuator_trntype[actuator] in ON_A_JOINT
            and model.jnt_type[joint] >= int(mujoco.mjtJoint.mjJNT_SLIDE)
            and law.type in ("motor", "position", "velocity")
            and law.dyntype != mujoco.mjtDyn.mjDYN_MUSCLE
            and not (law.constant_force or is_disabled(model, actuator))
            and bool(model.actuator_gear[model.actuator_outadr[actuator], 0] and law.quantity)
            and actuator_for(model, joint, law.quantity) == actuator
        )

    return sorted(filter(fits, range(model.nactuator)), key=lambda i: model.actuator_trnid[i, 0])


def _controls(example: World, actuators: list[int]) -> dict[int, tuple[float, float]]:
    """Returns each of the joints' actuators -> its controls for targets of 0 and of 1."""
    model, found = example.setup.compiled.model, {}
    quantities = {actuator: ForceLaw.of(model, actuator).quantity for actuator in actuators}
    for quantity in dict.fromkeys(quantities.values()):  # together, as each selection compiles
        alike = [actuator for actuator in actuators if quantities[actuator] == quantity]
        with warnings.catch_warnings():  # about following targets, which training has given already
            warnings.simplefilter("ignore")
            joints = model.actuator_trnid[alike, 0]
            at_zero, *at_one = action_formulas.joint_controls(example.setup, joints, quantity)
        for actuator, one in zip(alike, at_one, strict=True):
            row = model.actuator_ctrladr[actuator]
            found[actuator] = at_zero[row], one[row]
    return found


def _joint_motor(
    example: World, actuator: int, written: set[int], zero: float, one: float
) -> tuple[Motor, Any]:
    setup = example.setup
    model = setup.compiled.model
    law, joint = ForceLaw.of(model, actuator), model.actuator_trnid[actuator, :1]
    row, gear = (
        model.actuator_ctrladr[actuator],
        model.actuator_gear[model.actuator_outadr[actuator], 0],
    )
    span = tuple(
        np.sort((action_formulas.control_limits(model)[row] - zero) / (one - zero)).tolist()
    )
    efforts = tuple(action_formulas.effort_limits(model, actuator).tolist())
    if law.quantity == "effort":
        span = efforts = _within(span, efforts)
    kp, kd = (0.0 - law.bias[1:3] * gear**2).tolist() if law.quantity != "effort" else (0.0, 0.0)
    joints = View(example, "").select("joint", joint)
    others = actuators_of(model, joint[0])
    gears = model.actuator_gear[model.actuator_outadr[others], 0]
    damping = model.dof_damping[joints.dofadr[0]] + model.actuator_damping[others] @ gears**2
    motor = Motor(
        joints.names[0],
        law.quantity,
        driven=row in written,
        default_position=float(setup.compiled.start["qpos"][0, joints.qposadr[0]]),
        kp=kp,
        kd=kd,
        effort_limits=efforts,
        braking_limits=efforts,
        target_limits=span,
        passive_damping=float(damping),
        gravity_compensation=bool(model.body_gravcomp[in_subtrees(model, joints.bodyid[0])].any()),
        time_constant=0.0 if law.dyntype == mujoco.mjtDyn.mjDYN_NONE else float(law.dynamics[0]),
    )
    return motor, (row, zero, one - zero)


def _within(span: Any, other: Any) -> tuple[float, float]:
    low, high = np.clip(span, *other).tolist()
    return low, high
