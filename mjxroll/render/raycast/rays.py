"""The rays of a picture, and what they hit."""

import dataclasses
from collections.abc import Iterator

import mujoco
import numpy as np

from mjxroll.render.calibration import Calibration

DISTANT = 1e4
"""`mj_multiRay` starts all rays at one point. This many scene sizes away, they are parallel."""

_BAND = 1 << 20  # rays that are held at once, at about 100 bytes each


@dataclasses.dataclass(frozen=True)
class Hits:
    """For each ray: a geom or -1, the multiple of its direction that reaches it, and the normal."""

    geom: np.ndarray
    reach: np.ndarray
    normal: np.ndarray


@dataclasses.dataclass(frozen=True)
class Bundle:
    """Rays from one point, row by row, scaled so that a hit's depth is its reach less `setback`.

    Attributes:
        origin, axes: The point, and the camera's axes as columns.
        directions: `[n, 3]`, in the world.
        x, y: The slope of each column's rays, and of each row's.
        pixel_angle: The angle between neighbouring rays.
        near, far: The clipping planes, as reaches.
        setback: How far `origin` is behind an orthographic camera.
    """

    origin: np.ndarray
    axes: np.ndarray
    directions: np.ndarray
    x: np.ndarray
    y: np.ndarray
    pixel_angle: float
    near: float
    far: float
    setback: float

    @classmethod
    def bands(cls, view: Calibration, width: int, height: int, extent: float) -> Iterator["Bundle"]:
        """`width` by `height` rays, spread evenly over the view, some rows at a time."""
        k, axes = view.intrinsics, view.camera_to_world[:3, :3]
        x = ((np.arange(width) + 0.5) * view.width / width - 0.5 - k[0, 2]) / k[0, 0]
        y = ((np.arange(height) + 0.5) * view.height / height - 0.5 - k[1, 2]) / k[1, 1]
        setback = DISTANT * max(extent, view.height / k[1, 1]) if view.orthographic else 0.0
        x, y = x / (setback or 1), y / (setback or 1)
        across = (x[:, None] * axes[:, 0] + axes[:, 2]).ravel()
        origin = view.camera_to_world[:3, 3] - setback * axes[:, 2]
        near, far = view.near + setback, view.far + setback
        pixel_angle, rows = float(y[1] - y[0]) if height > 1 else 1.0, max(1, _BAND // width)
        for band in np.split(y, range(rows, height, rows)):
            directions = (np.tile(band[:, None] * axes[:, 1], width) + across).reshape(-1, 3)
            yield cls(origin, axes, directions, x, band, pixel_angle, near, far, setback)

    def take(self, rays: np.ndarray | slice) -> "Bundle":
        """Some of the rays."""
        return dataclasses.replace(self, directions=self.directions[rays])

    def around(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The indices of the rays that may touch a sphere."""
        local = (centre - self.origin) @ self.axes
        if local[2] + radius < self.near:
            return np.zeros(0, int)
        depths = np.maximum(local[2] + np.array([-radius, radius]), self.near)
        spans = []
        for slopes, middle in ((self.x, local[0]), (self.y, local[1])):
            bounds = ((middle - radius) / depths).min(), ((middle + radius) / depths).max()
            spans.append(np.arange(*np.searchsorted(slopes, bounds)))
        return (spans[1][:, None] * len(self.x) + spans[0]).ravel()


def intersect(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    origin: np.ndarray,
    directions: np.ndarray,
    groups: np.ndarray,
) -> Hits:
    """Casts `[n, 3]` directions from `origin` at the geoms of `groups`."""
    count = len(directions)
    hits = Hits(np.empty(count, np.int32), np.empty(count), np.zeros((count, 3)))
    outputs = hits.geom, hits.reach, hits.normal.ravel()
    rays = directions.ravel()
    mujoco.mj_multiRay(
        model, data, origin, rays, groups, True, -1, *outputs, count, mujoco.mjMAXVAL
    )
    return hits
