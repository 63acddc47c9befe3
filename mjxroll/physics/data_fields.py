"""The `MjData` fields that every back end can give, and when each is computed."""

import mujoco
import numpy as np

STATE = (
    "time", "qpos", "qvel", "act", "history", "qacc_warmstart", "ctrl", "qfrc_applied",
    "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata", "plugin_state", "plastic",
)  # fmt: skip
"""MuJoCo's integration state."""

STATE_IF_PATCHED = ("qfrc_applied", "xfrc_applied", "eq_active")
"""Inputs that MuJoCo never changes: they are kept per env only if a term writes them."""

KINEMATIC = (
    "xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "geom_xpos", "geom_xmat",
    "site_xpos", "site_xmat", "cam_xpos", "cam_xmat", "subtree_com", "cdof", "cinert", "cvel",
    "cdof_dot", "ten_length", "ten_velocity", "actuator_length", "actuator_velocity", "qfrc_bias",
    "qfrc_passive", "subtree_linvel", "subtree_angmom", "kinematic_sensors",
)  # fmt: skip
"""Functions of positions and velocities, which terms always see up to date."""

FORCES = (
    "qacc", "actuator_force", "qfrc_actuator", "qfrc_constraint", "cacc", "cfrc_int", "cfrc_ext",
    "force_sensors", "contact_force",
)  # fmt: skip
"""Results of the last substep; `contact_force` is `[substep, contact query, 3]`."""

SENSORS = ("kinematic_sensors", "force_sensors")
"""The two parts of `sensordata`. Each has its shape, with zeros for the other's entries."""


def force_sensor_mask(model: mujoco.MjModel) -> np.ndarray:
    """`[nsensordata]`: true for the entries that need the acceleration stage."""
    needs_forces = model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)
    return np.repeat(needs_forces, model.sensor_dim)


def data_shapes(model: mujoco.MjModel) -> dict[str, tuple[int, ...]]:
    """The shape of every field above but `contact_force`; rotation matrices are 3 x 3."""
    data = mujoco.MjData(model)
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(SENSORS, (model.nsensordata,))
    for name in (*STATE, *KINEMATIC, *FORCES):
        if hasattr(data, name):
            shape = np.shape(getattr(data, name))
            shapes[name] = (shape[0], 3, 3) if name.endswith("mat") else shape
    return shapes


def start_state(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """The integration state at the model's first keyframe, else at `qpos0`."""
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    return {name: np.array(getattr(data, name), float) for name in STATE}
