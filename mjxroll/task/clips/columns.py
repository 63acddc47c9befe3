"""The columns of a clip: the widths of joints, and the frame rate of time stamps."""

import mujoco
import numpy as np

from mjxroll.scene.names import names_of
from mjxroll.support.errors import InputError

ROOT, ROOT_WIDTH = "", 7
"""The name and the number of columns of a floating base that a file does not name."""

UNIT_TOLERANCE = 0.02
"""How far from 1 the length of a quaternion may be, since files round it."""

_JITTER = 0.25
"""How far a time stamp may be from its place, in frames. Files round them."""


def joint_widths(model: mujoco.MjModel) -> dict[str, int]:
    """Returns name -> number of `qpos` columns. An unnamed joint is named by its id."""
    names = [name or f"joint{i}" for i, name in enumerate(names_of(model, "joint"))]
    return dict(zip(names, np.diff([*model.jnt_qposadr, model.nq]).tolist(), strict=True))


def frame_rate(times: np.ndarray) -> float:
    """Returns the frames per second of evenly spaced time stamps in seconds."""
    if times.ndim != 1 or len(times) < 2 or not times[-1] > times[0]:
        raise InputError("The times do not increase. Give one for each of 2 or more frames.")
    period = (times[-1] - times[0]) / (len(times) - 1)
    if not np.allclose(times, np.linspace(times[0], times[-1], len(times)), 0, _JITTER * period):
        frame = int(np.argmax(np.abs(np.diff(times) - period))) + 1
        raise InputError(
            f"The times are uneven: {times[frame - 1]:g} is followed by {times[frame]:g}, and the "
            f"mean step is {period:g}. Resample the motion to a fixed frame rate."
        )
    if period >= 1:
        raise InputError(
            f"The times are {period:g} apart, which in seconds is 1 fps or less. Convert them to "
            "seconds, or remove them and give the option fps."
        )
    return float(1 / period)
