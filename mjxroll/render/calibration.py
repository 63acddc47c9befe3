"""`Calibration`: a camera's intrinsics and extrinsics, in OpenCV's conventions."""

import dataclasses

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from mjxroll.support.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Calibration:
    """A pinhole camera in OpenCV's conventions.

    In the camera's frame, x points right, y down and z forward. The centre of the top left pixel is
    (0, 0).

    Attributes:
        intrinsics: `[..., 3, 3]`, the camera matrix K, in pixels. The leading axes are those of the
            poses.
        camera_to_world: `[..., 4, 4]`, the camera's pose as a homogeneous transform, in metres.
        near, far: The distances of the clipping planes along z, in metres.
        width, height: The image size, in pixels.
        orthographic: Whether the projection is orthographic. If so, there is no division by z, and
            K's focal lengths are in pixels per metre.
    """

    intrinsics: np.ndarray
    camera_to_world: np.ndarray
    near: float
    far: float
    width: int
    height: int
    orthographic: bool = False

    def project(self, points: ArrayLike) -> np.ndarray:
        """Projects `[..., 3]` world points to `[..., 3]` of (column, row, depth in metres).

        The leading axes broadcast against those of the poses.
        """
        pose, k = self.camera_to_world, self.intrinsics
        offset = _ending_in("project", "points", points, (3,)) - pose[..., :3, 3]
        local = np.einsum("...ji,...j->...i", pose[..., :3, :3], offset)
        depth = local[..., 2:]
        plane = local[..., :2] if self.orthographic else local[..., :2] / depth
        return np.concatenate([plane * k[..., (0, 1), (0, 1)] + k[..., :2, 2], depth], axis=-1)

    def unproject(self, depth: ArrayLike) -> np.ndarray:
        """Converts a `[..., height, width]` depth image to a point cloud in the world frame.

        Returns:
            `[..., height, width, 3]` points, in metres.
        """
        pose = self.camera_to_world[..., None, None, :, :]
        k = self.intrinsics[..., None, None, :, :]
        pixels = np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1)
        z = _ending_in("unproject", "depth", depth, (self.height, self.width))[..., None]
        plane = (pixels - k[..., :2, 2]) / k[..., (0, 1), (0, 1)]
        plane = plane * (np.ones_like(z) if self.orthographic else z)
        local = np.concatenate([plane, np.broadcast_to(z, plane[..., :1].shape)], axis=-1)
        return np.einsum("...ij,...j->...i", pose[..., :3, :3], local) + pose[..., :3, 3]


def calibrate(eye: mujoco.MjvGLCamera, width: int, height: int) -> Calibration:
    """Returns the calibration of the same frustum that OpenGL is given."""
    forward, up = np.array(eye.forward, np.float64), np.array(eye.up, np.float64)
    pose = np.eye(4)
    pose[:3] = np.stack([np.cross(forward, up), -up, forward, eye.pos], axis=1)
    tall = eye.frustum_top - eye.frustum_bottom
    wide = 2 * eye.frustum_width or tall * width / height
    distance = 1.0 if eye.orthographic else eye.frustum_near
    intrinsics = np.array(
        [
            [width * distance / wide, 0, width * (0.5 - eye.frustum_center / wide) - 0.5],
            [0, height * distance / tall, height * eye.frustum_top / tall - 0.5],
            [0, 0, 1],
        ]
    )
    return Calibration(
        intrinsics=intrinsics,
        camera_to_world=pose,
        near=eye.frustum_near,
        far=eye.frustum_far,
        width=width,
        height=height,
        orthographic=bool(eye.orthographic),
    )


def _ending_in(method: str, name: str, value: ArrayLike, axes: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value)
    if array.shape[-len(axes) :] != axes:
        raise InputError(
            f"Calibration.{method}: {name} has shape {array.shape}. "
            f"Give [..., {', '.join(map(str, axes))}]."
        )
    return array
