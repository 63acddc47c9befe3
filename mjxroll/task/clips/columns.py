"""The columns of a clip: the widths of joints, the base's quaternion, and the time stamps."""

import warnings

import mujoco
import numpy as np

from mjxroll.scene.names import labels_of
from mjxroll.support.errors import InputError

ROOT, ROOT_WIDTH = "", 7
"""The name and the number of columns of a floating base that a file does not name."""

UNIT_TOLERANCE = 0.02
"""How far from 1 the length of a quaternion may be, since files round it."""

_JITTER = 0.25
"""How far a time stamp may be from its place, in frames. Files round them."""
_UPRIGHT, _CLEARLY = 0.8, 0.2
"""A mean cosine of the base's tilt, and a difference between two that is not by chance."""


def joint_widths(model: mujoco.MjModel) -> dict[str, int]:
    """Returns name -> number of `qpos` columns. An unnamed joint is named by its id."""
    widths = np.diff([*model.jnt_qposadr, model.nq]).tolist()
    return dict(zip(labels_of(model, "joint"), widths, strict=True))


def has_base(table: np.ndarray) -> bool:
    """Returns whether `[frame, column]` positions have a quaternion where a floating base does."""
    if table.ndim != 2 or not len(table) or table.shape[1] < ROOT_WIDTH:
        return False
    lengths = np.linalg.norm(table[:, 3:ROOT_WIDTH], axis=1)
    return bool(np.median(np.abs(lengths - 1)) < UNIT_TOLERANCE)


def scalar_first(table: np.ndarray, stated: str | None, usual: str) -> np.ndarray:
    """Returns `table` with its base's quaternion as (w, x, y, z).

    Args:
        stated: The order in `table`, "xyzw" or "wxyz", if the user has given it.
        usual: The order to assume otherwise, unless the motion suggests the other one.
    """
    if table.ndim != 2 or table.shape[1] < ROOT_WIDTH:
        raise InputError(f"Its shape is {table.shape}, which holds no base. Leave quat out.")
    quats = {order: table[:, [3 + order.index(x) for x in "wxyz"]] for order in ("xyzw", "wxyz")}
    quat = quats.pop(stated or usual)
    ((other, instead),) = quats.items()
    if stated is None and _uprightness(instead) > _UPRIGHT:
        fix = f"Say which is meant, with the option quat: {usual} or {other}."
        if _uprightness(instead) > _uprightness(quat) + _CLEARLY:
            raise InputError(
                f"Read as {usual}, the base's quaternion tips it over, and as {other} it keeps it "
                f"upright. {fix}"
            )
        # The identity, (0, 0, 0, 1), is also upright when it is misread: a half turn about z.
        if np.abs(instead[:, 0]).mean() > _UPRIGHT > np.abs(quat[:, 0]).mean():
            warnings.warn(
                f"Read as {usual}, a clip's base mostly faces backwards, and as {other} it "
                f"faces forwards. It is read as {usual}. {fix}",
                stacklevel=2,
            )
    return np.hstack([table[:, :3], quat, table[:, ROOT_WIDTH:]])


def _uprightness(quat: np.ndarray) -> float:
    """Returns the mean cosine of the tilt."""
    return float(np.mean(1 - 2 * (quat[:, 1] ** 2 + quat[:, 2] ** 2)))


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
