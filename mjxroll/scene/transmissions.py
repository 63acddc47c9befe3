"""Finds which joints a compiled model's actuators drive, and their control ranges."""

import mujoco
import numpy as np

from mjxroll.scene.actuator_types import ForceLaw
from mjxroll.support.errors import InputError

ON_A_JOINT = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)


def actuated_joints(model: mujoco.MjModel) -> np.ndarray:
    """Returns the ids of the hinge and slide joints that have an actuator, in model order."""
    ids = np.unique(model.actuator_trnid[np.isin(model.actuator_trntype, ON_A_JOINT), 0])
    ids = ids[model.jnt_type[ids] >= _SLIDE]
    if not ids.size:
        others = " Use ctrl(...) for those on tendons, sites, bodies and ball or free joints."
        raise InputError(
            "No hinge or slide has an actuator. Add some with a scene's `add_actuators`."
            + (others if model.nactuator else "")
        )
    return ids


def control_bounds(model: mujoco.MjModel) -> np.ndarray:
    """Returns the lower and upper bound of each control, `[2, nu]`; -1 and 1 if unlimited."""
    return np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1.0, 1.0]).T


def actuators_of(model: mujoco.MjModel, joint: int) -> list[int]:
    """Returns the actuators that drive a joint directly, in model order, disabled ones last."""
    drives = np.isin(model.actuator_trntype, ON_A_JOINT) & (model.actuator_trnid[:, 0] == joint)
    return sorted(np.flatnonzero(drives).tolist(), key=lambda i: is_disabled(model, i))


def actuator_for(model: mujoco.MjModel, joint: int, quantity: str) -> int | None:
    """Returns the actuator for a joint's "position", "velocity" or "effort" target, if any."""
    fitting = (i for i in actuators_of(model, joint) if ForceLaw.of(model, i).quantity == quantity)
    return next(fitting, None)


def is_disabled(model: mujoco.MjModel, actuator: int) -> bool:
    """Returns whether the option `actuatorgroupdisable` turns the actuator off."""
    group = int(model.actuator_group[actuator])
    return 0 <= group <= 30 and bool(model.opt.disableactuator >> group & 1)


def hold_pose(model: mujoco.MjModel, data: mujoco.MjData, actuator: int) -> None:
    """Sets a position servo on a hinge or slide to the control at which it exerts no force."""
    law, joint = ForceLaw.of(model, actuator), model.actuator_trnid[actuator, 0]
    if model.actuator_trntype[actuator] not in ON_A_JOINT or model.jnt_type[joint] < _SLIDE:
        return
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    position = data.qpos[model.jnt_qposadr[joint]]
    if law.type in ("position", "intvelocity", "cylinder") and law.gain[0] * law.bias[1] < 0:
        setpoint = -(law.bias[0] + law.bias[1] * gear * position) / law.gain[0]
    elif law.type in ("pid", "dcmotor") and law.quantity == "position":
        setpoint = gear * position
    else:
        return
    data.ctrl[model.actuator_ctrladr[actuator]] = 0.0 if law.type == "intvelocity" else setpoint
    if law.stores_setpoint:
        data.act[model.actuator_actadr[actuator]] = setpoint
