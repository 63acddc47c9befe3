"""Motor models: they turn another action term's targets into efforts, on every substep."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from mjxroll.errors import InputError
from mjxroll.task.targets import JointTarget
from mjxroll.task.term import term
from mjxroll.task.view import View
from mjxroll.terms.kinds import PerName, per_name


@term(per_substep=True)
def pd(
    s: View, target: JointTarget, kp: PerName, kv: PerName, *, effort_limit: PerName = np.inf
) -> JointTarget:
    """`kp (target - position) - kv velocity` for positions; else `kv (target - velocity)`.

    For a hinge, `kp` is in N m/rad, `kv` in N m s/rad and `effort_limit` in N m.
    """
    joints = _checked(target, "position", "velocity").joints(s)
    stiffness, damping = per_name(kp, joints.names, 0.0), per_name(kv, joints.names, 0.0)
    if target.quantity == "position":
        error = target.value - (joints.qpos + joints.encoder_bias)
        effort = stiffness * error - damping * joints.qvel
    else:
        effort = damping * (target.value - joints.qvel)
    limit = per_name(effort_limit, joints.names, np.inf)
    return JointTarget.of(joints, "effort", jnp.clip(effort, -limit, limit))


@term(per_substep=True)
def dc_motor(
    s: View,
    effort: JointTarget,
    stall_effort: PerName,
    no_load_speed: PerName,
    *,
    effort_limit: PerName = np.inf,
) -> JointTarget:
    """Limits `effort`: `stall_effort` (N m) at rest, falling to 0 at `no_load_speed` (rad/s)."""
    joints = _checked(effort, "effort").joints(s)
    stall, top_speed, limit = (
        per_name(value, joints.names, np.inf)
        for value in (stall_effort, no_load_speed, effort_limit)
    )
    speed = joints.qvel / top_speed
    low, high = (jnp.clip(stall * (side - speed), -limit, limit) for side in (-1, 1))
    return JointTarget.of(joints, "effort", jnp.clip(effort.value, low, high))


def _checked(target: Any, *quantities: str) -> JointTarget:
    if not isinstance(target, JointTarget) or target.quantity not in quantities:
        terms = " or ".join(f"joint_{quantity}(...)" for quantity in quantities)
        also = ", or pd(...)" if "effort" in quantities else ""
        raise InputError(f"It needs {' or '.join(quantities)} targets. Give it {terms}{also}.")
    return target
