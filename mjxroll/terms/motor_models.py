"""Motor models convert another action term's targets to joint efforts, on every substep.

The joints need actuators that take efforts, such as MuJoCo's `motor`.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.scene.names import by_pattern
from mjxroll.scene.transmissions import actuator_for
from mjxroll.support.errors import InputError, listing
from mjxroll.task.term import Term, term
from mjxroll.terms.helpers import arms
from mjxroll.terms.helpers.argument_types import Floats, PerName, per_name
from mjxroll.view.selections import Joints
from mjxroll.view.targets import JointTarget, ToolTarget, warn_once
from mjxroll.view.view import View


def _check_limits(s: View, **arguments: Any) -> None:
    for name in ("effort_limit", "stall_effort", "no_load_speed"):
        for value in jax.tree.leaves(arguments.get(name)):
            if isinstance(value, Term):
                continue
            if value < 0 or (name == "no_load_speed" and not value):
                raise InputError(f"{name} is {value:g}. Give a magnitude above 0.")


@term(per_substep=True, check=_check_limits)
def pd(
    s: View, target: JointTarget, kp: PerName, kv: PerName, *, effort_limit: PerName = np.inf
) -> JointTarget:
    """Computes joint efforts with a PD controller.

    For position targets the effort is `kp * (target - position) - kv * velocity`, where the
    position is the encoder's reading. For velocity targets it is `kv * (target - velocity)`.
    `randomize_gains` scales `kp` and `kv`, but not `effort_limit`.

    Args:
        target: A term that gives position or velocity targets, such as `position_action`.
        kp: The stiffness, in N m/rad or N/m, for all joints or per joint.
        kv: The damping, in N m s/rad or N s/m, for all joints or per joint.
        effort_limit: The largest magnitude of the effort, in N m or N, for all joints or per joint.

    Returns:
        A `JointTarget` with `[joint]` efforts, in N m or N.
    """
    joints = _register_motor_model(s, target, "position", "velocity")
    kp_factor, kv_factor = joints.gain_scale.T
    stiffness = per_name(kp, joints.names, 0.0) * kp_factor
    damping = per_name(kv, joints.names, 0.0) * kv_factor
    if target.quantity == "position":
        _warn_of_missing_gains(s, "kp", kp, joints)
        error = target.value - (joints.qpos + joints.encoder_bias)
        effort = stiffness * error - damping * joints.qvel
        if isinstance(target, ToolTarget):
            effort += target.load
    else:
        _warn_of_missing_gains(s, "kv", kv, joints)
        effort = damping * (target.value - joints.qvel)
    return _feedback_efforts(s, joints, effort, effort_limit)


def _check_springs(s: View, **arguments: Any) -> None:
    _check_limits(s, **arguments)
    for name in ("kp", "rotation_kp", "posture_kp", "damping_ratio"):
        for value in jax.tree.leaves(arguments[name]):
            if not isinstance(value, Term) and value < 0:
                raise InputError(f"{name} is {value:g}. Give 0 or more.")


@term(per_substep=True, check=_check_springs)
def operational_space(
    s: View,
    target: JointTarget,
    kp: Floats = 300.0,
    *,
    rotation_kp: Floats = 300.0,
    posture_kp: PerName = 10.0,
    damping_ratio: float = 1.0,
    effort_limit: PerName = np.inf,
) -> JointTarget:
    """Computes joint efforts that pull an end effector to a pose (operational-space control).

    The tool accelerates by `kp * error - 2 * damping_ratio * sqrt(kp) * velocity` along each of the
    world's axes, whatever the arm's pose. The controller cancels the arm's inertia, weight,
    Coriolis forces and joint damping, as this env's model has them. `randomize_gains` scales
    the motors' strength, and not these gains.

    Args:
        target: `task_space` with `about="target"` or `"world"`, which also names the joints.
        kp, rotation_kp: The stiffness for a unit of inertia, in 1/s²: one number, or `[3]`.
        posture_kp: The same for the pull to the default pose, in the directions that leave the tool
            still, for all joints or per joint.
        damping_ratio: The damping ratio. 1 is critical damping, which does not overshoot.
        effort_limit: The largest magnitude of the effort, in N m or N, for all joints or per joint.

    Returns:
        A `JointTarget` with `[joint]` efforts, in N m or N.
    """
    if not isinstance(target, ToolTarget) or (pose := target.pose) is None:
        raise InputError(
            'The target has no pose. Give task_space(...) with about="target" or about="world", '
            "and put no noise around it."
        )
    joints, tip = target.joints(s), s.select(pose.kind, np.array([pose.id]))
    error, gains = pose.pos - tip.xpos[0], jnp.broadcast_to(kp, 3)
    if pose.quat is not None:
        turn = rotations.multiply(rotations.normalize(pose.quat), rotations.inverse(tip.xquat[0]))
        error = jnp.append(error, rotations.to_rotation_vector(turn))
        gains = jnp.append(gains, jnp.broadcast_to(rotation_kp, 3))

    def spring(gain: jax.Array, error: jax.Array, velocity: jax.Array) -> jax.Array:
        return gain * error - 2 * damping_ratio * jnp.sqrt(gain) * velocity

    velocity = jnp.append(tip.linvel_world, tip.angvel_world)[: len(error)]
    posture_kp = per_name(posture_kp, joints.names, 0.0)
    posture = spring(posture_kp, joints.default_qpos - joints.qpos, joints.qvel)
    effort = arms.inverse_dynamics(s, tip, joints, spring(gains, error, velocity), posture)
    return _feedback_efforts(s, joints, effort, effort_limit)


@term(per_substep=True, check=_check_limits)
def dc_motor(
    s: View,
    effort: JointTarget,
    stall_effort: PerName,
    no_load_speed: PerName,
    *,
    effort_limit: PerName = np.inf,
) -> JointTarget:
    """Clips joint efforts to a DC motor's linear torque-speed curve.

    With `r = velocity / no_load_speed`, the effort is kept between `stall_effort * (-1 - r)` and
    `stall_effort * (1 - r)`, and within ±`effort_limit`. `randomize_gains` changes neither the
    curve nor the limit.

    Args:
        effort: A term that gives efforts, such as `effort_action` or `pd`.
        stall_effort: The largest effort at rest, in N m or N, for all joints or per joint. A joint
            that a mapping leaves out has no curve.
        no_load_speed: The speed at which the motor's effort falls to 0, in rad/s or m/s, for all
            joints or per joint. A joint that a mapping leaves out gets `stall_effort` at every
            speed.
        effort_limit: The largest magnitude of the effort, in N m or N, for all joints or per joint.

    Returns:
        A `JointTarget` with `[joint]` efforts, in N m or N.
    """
    joints = _register_motor_model(s, effort, "effort")
    stall, top_speed, limit = (
        per_name(value, joints.names, np.inf)
        for value in (stall_effort, no_load_speed, effort_limit)
    )
    has_curve = jnp.isfinite(stall)
    stall, speed = jnp.where(has_curve, stall, 0), joints.qvel / top_speed
    low, high = (
        jnp.clip(jnp.where(has_curve, stall * (side - speed), side * np.inf), -limit, limit)
        for side in (-1, 1)
    )
    # Around a `pd`, the factor on `kp` has been applied already.
    is_innermost = np.array([motor_models(s)[joint] == "effort" for joint in effort.ids])
    wanted = effort.value * jnp.where(is_innermost, joints.gain_scale[:, 0], 1)
    return JointTarget.of(joints, "effort", jnp.clip(wanted, low, high))


def motor_models(s: View) -> Mapping[int, str]:
    """Maps each joint id to the quantity that its innermost motor model takes.

    Motor models register themselves when first traced, which is before any event is traced.
    """
    return s._world.motor_models


def _register_motor_model(s: View, target: Any, *quantities: str) -> Joints:
    """Validates a motor model's input, and records that this model holds its joints' gains."""
    if not isinstance(target, JointTarget) or target.quantity not in quantities:
        terms = " or ".join(f"{quantity}_action(...)" for quantity in quantities)
        also = "pd(...)" if "effort" in quantities else "task_space(...)"
        raise InputError(
            f"The motor model needs {' or '.join(quantities)} targets. Give it {terms}, or {also}."
        )
    for joint in target.ids:
        s._world.note_motor_model(joint, target.quantity)
    return target.joints(s)


def _warn_of_missing_gains(s: View, name: str, gain: PerName, joints: Joints) -> None:
    if isinstance(gain, Mapping):
        is_given = by_pattern(dict.fromkeys(gain, True), joints.names, "joint", False)
        if missing := [j for j, given in zip(joints.names, is_given, strict=True) if not given]:
            warn_once(
                s,
                f"{name} leaves out {listing(missing)}, whose targets will have no effect. Start "
                "the mapping with a value for '.*', which may be 0.",
            )


def _feedback_efforts(s: View, joints: Joints, effort: jax.Array, limit: PerName) -> JointTarget:
    """Clips a feedback controller's efforts, and warns if its motors would delay them."""
    model = s.mj_model
    motors = [actuator_for(model, joint, "effort") for joint in joints.ids]
    is_delayed = [motor is not None and model.actuator_delay[motor] > 0 for motor in motors]
    if any(is_delayed):
        warn_once(
            s,
            f"the motors of {listing(np.array(joints.names)[is_delayed].tolist())} have a `delay`, "
            "which delays pd's feedback too and can make the joints unstable. To delay only "
            "the setpoint, set that to 0 and write pd(delay_substeps(...), ...).",
        )
    limit = per_name(limit, joints.names, np.inf)
    return JointTarget.of(joints, "effort", jnp.clip(effort, -limit, limit))
