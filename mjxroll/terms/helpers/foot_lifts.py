"""Inverse kinematics on the host: the joint offsets that raise one foot from the start pose."""

import mujoco
import numpy as np

from mjxroll.support.errors import InputError
from mjxroll.view.frames import Frames
from mjxroll.view.selections import Joints

LEVELS = 4
"""The number of heights at which a leg is solved. Between them, its offsets are interpolated."""
_LEVEL_WEIGHT = 0.01
"""Small, so that a leg with too few joints to keep its foot level still places it."""
_STAY_WEIGHT = 1e-3
_ALLOWED_MISS = 0.2
"""As a fraction of the height."""


def foot_poses(
    model: mujoco.MjModel, data: mujoco.MjData, feet: Frames
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the feet's positions and flat rotation matrices at `data.qpos`."""
    mujoco.mj_kinematics(model, data)
    prefix = "" if feet.kind == "body" else f"{feet.kind}_"
    return getattr(data, f"{prefix}xpos")[feet.ids], getattr(data, f"{prefix}xmat")[feet.ids]


def foot_lifts(
    model: mujoco.MjModel, start: np.ndarray, feet: Frames, joints: Joints, height: float
) -> np.ndarray:
    """Returns `[foot, LEVELS, joint]` offsets from the `start` qpos, in even steps up to `height`.

    Each raises its foot straight up within the joints' ranges, and leaves the other feet in place.
    """
    from scipy import optimize  # slow to import

    data, rows = mujoco.MjData(model), model.jnt_qposadr[joints.ids]
    data.qpos[:] = start
    start_pos, start_mat = foot_poses(model, data, feet)
    limited = model.jnt_limited[joints.ids, None]
    room = np.where(limited, model.jnt_range[joints.ids] - start[rows, None], [-np.inf, np.inf])
    low, high = np.minimum(room[:, 0], 0), np.maximum(room[:, 1], 0)

    def residual(offsets: np.ndarray, rise: np.ndarray) -> np.ndarray:
        data.qpos[rows] = start[rows] + offsets
        pos, mat = foot_poses(model, data, feet)
        parts = pos - start_pos - rise, _LEVEL_WEIGHT * (mat - start_mat), _STAY_WEIGHT * offsets
        return np.concatenate(parts, axis=None)

    lifts = np.zeros((len(feet), LEVELS, len(rows)))
    for foot, name in enumerate(feet.names):
        # A straight leg is singular, so the search starts a little toward each joint's freer side.
        offsets = np.clip(np.where(high >= -low, 0.05, -0.05), low, high)
        for level in range(LEVELS):
            rise = np.zeros_like(start_pos)
            rise[foot, 2] = height * (level + 1) / LEVELS
            found = optimize.least_squares(residual, offsets, bounds=(low, high), args=(rise,))
            offsets = lifts[foot, level] = found.x
        if (miss := np.linalg.norm(found.fun[: rise.size])) > _ALLOWED_MISS * height:
            raise InputError(
                f"The joints cannot raise {name!r} straight up by {height:g} m from the start "
                f"pose: they miss by {miss:.2g} m. Name its leg's joints, or lower the height."
            )
    return lifts
