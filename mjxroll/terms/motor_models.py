"""Motor models: they turn another action term's targets into efforts, on every substep."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.scene.names import by_pattern
from mjxroll.scene.transmissions import actuator_for
from mjxroll.support.errors import InputError, listing
from mjxroll.task.term import Term, term
from mjxroll.terms.helpers.argument_types import PerName, per_name
from mjxroll.view.selections import Joints
from mjxroll.view.targets import JointTarget, warn_once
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
    """`kp (target - position) - kv velocity` for positions; else `kv (target - velocity)`.

    For a hinge, `kp` is in N m/rad, `kv` in N m s/rad and `effort_limit` in N m. `randomize_gains`
    scales `kp` and `kv`, and not the limit.
    """
    joints = _register_motor_model(s, target, "position", "velocity")
    kp_factor, kv_factor = joints.gain_scale.T
    stiffness = per_name(kp, joints.names, 0.0) * kp_factor
    damping = per_name(kv, joints.names, 0.0) * kv_factor
    if target.quantity == "position":
        _warn_of_missing_gains(s, "kp", kp, joints)
        error = target.value - (joints.qpos + joints.encoder_bias)
        effort = stiffness * error - damping * joints.qvel
    else:
        _warn_of_missing_gains(s, "kv", kv, joints)
        effort = damping * (target.value - joints.qvel)
    _warn_of_delayed_motors(s, joints)
    limit = per_name(effort_limit, joints.names, np.inf)
    return JointTarget.of(joints, "effort", jnp.clip(effort, -limit, limit))


@term(per_substep=True, check=_check_limits)
def dc_motor(
    s: View,
    effort: JointTarget,
    stall_effort: PerName,
    no_load_speed: PerName,
    *,
    effort_limit: PerName = np.inf,
) -> JointTarget:
    """Limits `effort`: `stall_effort` (N m) at rest, falling to 0 at `no_load_speed` (rad/s).

    A joint that a `stall_effort` mapping leaves out has no curve, and one that `no_load_speed`
    leaves out has a flat one. `randomize_gains` changes neither the curve nor `effort_limit`.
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
    """Joint id -> the quantity that its innermost motor model takes.

    Motor models fill it in when they are first traced, which is before any event is.
    """
    return s._world.motor_models


def _register_motor_model(s: View, target: Any, *quantities: str) -> Joints:
    """Checks a motor model's input, and notes that its joints' gains are that model's."""
    if not isinstance(target, JointTarget) or target.quantity not in quantities:
        terms = " or ".join(f"{quantity}_action(...)" for quantity in quantities)
        also = "pd(...)" if "effort" in quantities else "task_space(...)"
        raise InputError(f"It needs {' or '.join(quantities)} targets. Give it {terms}, or {also}.")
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


def _warn_of_delayed_motors(s: View, joints: Joints) -> None:
    model = s.mj_model
    motors = [actuator_for(model, joint, "effort") for joint in joints.ids]
    is_delayed = [motor is not None and model.actuator_delay[motor] > 0 for motor in motors]
    if any(is_delayed):
        warn_once(
            s,
            f"the motors of {listing(np.array(joints.names)[is_delayed].tolist())} have a `delay`, "
            "which makes pd's feedback late too and can make the joints unstable. To delay only "
            "the setpoint, set that to 0 and write pd(delay_substeps(...), ...).",
        )
