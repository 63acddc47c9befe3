"""Rescales a position servo's range and initial setpoint when a scene changes its gear.

MuJoCo puts a servo's setpoint on the motor's side of the gear: it is the position times the gear.
Rescaling keeps both at the same joint positions.
"""

from collections.abc import Sequence

import mujoco
import numpy as np

from mjxroll.scene.actuator_types import ForceLaw
from mjxroll.scene.fields.start import Keyframe
from mjxroll.scene.transmissions import ON_A_JOINT


def is_enforced(limited: mujoco.mjtLimited, bounds: np.ndarray) -> bool:
    """Returns whether MuJoCo will enforce a range, given its `limited` flag and its bounds."""
    return bool(limited != mujoco.mjtLimited.mjLIMITED_FALSE and bounds[0] < bounds[1])


def driven_range(spec: mujoco.MjSpec, actuator: mujoco.MjsActuator) -> np.ndarray | None:
    """Returns the range of the actuator's joint or tendon, in rad or m; None if unlimited."""
    if actuator.trntype == mujoco.mjtTrn.mjTRN_TENDON:
        tendon = spec.tendon(actuator.target)
        return tendon.range.copy() if is_enforced(tendon.limited, tendon.range) else None
    joint = spec.joint(actuator.target) if int(actuator.trntype) in ON_A_JOINT else None
    if joint is None or not is_enforced(joint.limited, joint.range):
        return None
    in_degrees = joint.type != mujoco.mjtJoint.mjJNT_SLIDE and joint.compiler.degree
    return np.radians(joint.range) if in_degrees else joint.range.copy()


def rescale_setpoints(
    spec: mujoco.MjSpec,
    actuator: mujoco.MjsActuator,
    old_gear: float,
    keyframes: Sequence[Keyframe],
    keep_ctrlrange: bool,
) -> None:
    """Rescales a servo's setpoints from `old_gear` to its new gear. Ignores other actuators."""
    law, gear = ForceLaw.of_spec(actuator), float(actuator.gear[0])
    integrates = law.type == "intvelocity"
    is_servo = integrates or law.quantity == "position"
    is_ratio = gear * old_gear != 0 and not actuator.gear[1:].any()  # a site's gear is an axis
    if not is_servo or not is_ratio or gear == old_gear:
        return
    origin = -law.bias[0] / law.gain[0] if law.has_own_units else 0.0

    def converted(setpoint: np.ndarray) -> np.ndarray:
        return origin + (setpoint - origin) * (gear / old_gear)

    for keyframe in keyframes:
        if actuator.name in keyframe.actuators:
            ctrl, act = (part.copy() for part in keyframe.actuators[actuator.name])
            ctrl[:1] = converted(ctrl[:1])
            if law.stores_setpoint:
                act[:1] = converted(act[:1])
            keyframe.actuators[actuator.name] = ctrl, act

    if keep_ctrlrange and not integrates:
        return
    field = "actrange" if integrates else "ctrlrange"
    bounds = getattr(actuator, field)
    travel = None if law.has_own_units else driven_range(spec, actuator)
    if travel is None:
        bounds = converted(bounds) if bounds[0] < bounds[1] else bounds
    elif actuator.inheritrange > 0:  # which MuJoCo applies without the gear
        bounds = gear * (travel.mean() + (travel - travel.mean()) * actuator.inheritrange)
        actuator.inheritrange = 0
    elif np.allclose(bounds, travel):
        bounds = gear * travel
    elif bounds[0] < bounds[1] and (np.clip(gear * travel, *bounds) != gear * travel).any():
        bounds = converted(bounds)  # a range that still spans the whole travel can stay
    setattr(actuator, field, np.sort(bounds))
