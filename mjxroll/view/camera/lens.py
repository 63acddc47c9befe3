"""`Lens`: the ray through each pixel of a camera, as the `Renderer`'s `Calibration` has it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from mjxroll.view.camera.vectors import Matrix, Vector, dot


class Frame(NamedTuple):
    """A shape's pose relative to the camera, whose x points right, y down and z forward.

    Attributes:
        axes: The rotation from the shape's frame to the camera's.
        eye: The camera's position in the shape's frame.
    """

    axes: Matrix
    eye: Vector


@dataclasses.dataclass(frozen=True)
class Lens:
    """A pinhole or an orthographic camera.

    Attributes:
        focal, centre: The diagonal and the last column of the camera matrix, as (x, y) in pixels.
        near, far: The depths of the clipping planes, in m.
    """

    width: int
    height: int
    focal: Vector
    centre: Vector
    near: float
    far: float
    orthographic: bool

    @classmethod
    def of(
        cls, model: mujoco.MjModel, fields: Mapping[str, Any], camera: int, width: int, height: int
    ) -> "Lens":
        fovy, middle = fields["cam_fovy"][camera], ((width - 1) / 2, (height - 1) / 2)
        orthographic = model.cam_projection[camera] == int(mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC)
        if orthographic:
            focal, centre = (height / fovy,) * 2, middle
        elif model.cam_sensorsize[camera, 1]:
            intrinsic = fields["cam_intrinsic"][camera]
            per_metre = jnp.array([width, height]) / fields["cam_sensorsize"][camera]
            focal = tuple(intrinsic[:2] * per_metre)
            centre = tuple(jnp.array(middle) - intrinsic[2:] * per_metre)
        else:
            focal, centre = (height / 2 / jnp.tan(jnp.radians(fovy) / 2),) * 2, middle
        near, far = (
            float(z * model.stat.extent) for z in (model.vis.map.znear, model.vis.map.zfar)
        )
        return cls(width, height, focal, centre, near, far, bool(orthographic))

    def at(self, column: Any, row: Any) -> Vector:
        """Returns the (x, y) of pixels at a depth of 1."""
        return (column - self.centre[0]) / self.focal[0], (row - self.centre[1]) / self.focal[1]

    @property
    def grid(self) -> Vector:
        """The (x, y) of every pixel, which broadcast to `[height, width]`."""
        return self.at(jnp.arange(self.width)[None], jnp.arange(self.height)[:, None])

    def rays(self, frame: Frame, pixels: Vector) -> tuple[Vector, Vector]:
        """Returns origins and directions in a shape's frame. A distance along them is a depth."""
        right, down, forward = frame.axes
        across = [dot(axes, pixels) for axes in zip(right, down, strict=True)]
        if self.orthographic:
            return tuple(map(jnp.add, frame.eye, across)), forward
        return frame.eye, tuple(map(jnp.add, forward, across))

    def point(self, depth: jax.Array) -> Vector:
        """Returns the points that the pixels see, in the camera's frame."""
        x, y = self.grid
        return (x, y, depth) if self.orthographic else (x * depth, y * depth, depth)

    def pixel_width(self, depth: Any) -> Any:
        """Returns the width of a pixel at a depth, in m."""
        return (1 if self.orthographic else depth) / self.focal[1]
