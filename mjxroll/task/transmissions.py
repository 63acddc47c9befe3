"""What the actuators of a compiled model drive, and what their controls stand for."""

import mujoco
import numpy as np

from mjxroll.errors import InputError

ON_A_JOINT = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]


def actuated_joints(model: mujoco.MjModel) -> np.ndarray:
    """The hinges and slides that have an actuator, in model order."""
    ids = np.unique(model.actuator_trnid[np.isin(model.actuator_trntype, ON_A_JOINT), 0])
    ids = ids[model.jnt_type[ids] >= int(mujoco.mjtJoint.mjJNT_SLIDE)]
    if not ids.size:
        raise InputError(
            "No joint of the model has an actuator. Add some with a scene's `add_actuators`."
        )
    return ids


def control_bounds(model: mujoco.MjModel) -> np.ndarray:
    """`[2, nu]`: the low and high end of each control's range; -1 and 1 where it has none."""
    return np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1.0, 1.0]).T


def control_quantity(model: mujoco.MjModel, actuator: int) -> str:
    """Whether the control is a "position", a "velocity" or an "effort"; "" if it is none."""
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
