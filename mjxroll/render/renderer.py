"""`Renderer`: images of a live `State`, of an episode, or of plain `qpos`."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import mujoco
import numpy as np

from mjxroll.data.recording.episode import Episode, as_model, as_qpos
from mjxroll.render import cameras, framing, limits
from mjxroll.render.calibration import Calibration, calibrate
from mjxroll.render.cameras import Camera, CameraLike
from mjxroll.render.opengl import gl_context
from mjxroll.render.opengl.rasterizer import Rasterizer
from mjxroll.render.posed_model import Pose, PosedModel
from mjxroll.render.quality import QUALITIES, Quality
from mjxroll.render.raycast.ray_caster import RayCaster
from mjxroll.support import memory
from mjxroll.support.errors import InputError, suggest
from mjxroll.view.camera.pictures import Mode as Mode

MODES = {"rgb": ((3,), np.uint8), "depth": ((), np.float32), "segmentation": ((), np.int32)}
"""Each mode's axes after height and width, and its dtype."""

RENDERERS = ("auto", "opengl", "rays")
_POSES_FITTED = 200

_SURELY_FITS = 2**28  # bytes; asking the system would slow down a camera in a control loop


class Renderer:
    """Renders RGB, depth and segmentation images of one model at one size, on the host.

    Use it only from the thread that created it.

    Args:
        model: An `Env`, a `Recording`, an `Episode`, an `MjModel`, a path or XML text.
        width, height: The image size in pixels. The model's own offscreen size does not limit it.
        quality: "draft", "default" or "high".
        renderer: "opengl", which fails if OpenGL is unavailable; "rays", a ray caster that needs no
            OpenGL; or "auto", which uses OpenGL if it works, and otherwise says once that it is
            casting rays.
        overlays: Whether to show the task's markers. It is off by default, so that a policy cannot
            read its goal from them.

    Attributes:
        name: The renderer in use: "opengl" or "rays".
        width, height: The image size, in pixels.
    """

    def __init__(
        self,
        model: Any,
        *,
        width: int = 640,
        height: int = 480,
        quality: str = "default",
        renderer: str = "auto",
        overlays: bool = False,
    ) -> None:
        check_options(width, height, quality, renderer)
        self.width, self.height, self._overlays = int(width), int(height), overlays
        self._posed = PosedModel(as_model(model))
        self._far = self._posed.model.vis.map.zfar
        self._fitted: dict[Camera, Camera] = {}
        self._painter: Rasterizer | RayCaster | None = self._open(QUALITIES[quality], renderer)
        self.name = self._painter.name

    def render(
        self,
        source: Any,
        camera: CameraLike | Sequence[CameraLike] = None,
        *,
        mode: Mode = "rgb",
        envs: Any = None,
    ) -> Any:
        """Renders an image of each pose in `source`.

        Args:
            source: A `State`, an `Episode`, or `[..., nq]` values of `qpos`.
            camera: A name, an id, "auto" or a `Camera`, or a list of these. By default, the model's
                first camera that sees the robot from outside, or else "auto".
            mode: "rgb", "depth" or "segmentation".
            envs: An index, a list, a slice or a mask that selects along the first axis, which for
                an episode is time. By default, everything is rendered.

        Returns:
            A NumPy array, or for a list of cameras a dict of arrays by name. "rgb" is uint8 `[...,
            height, width, 3]`. "depth" is `[..., height, width]` metres along the optical axis, and
            the far plane's distance for the background. "segmentation" is `[..., height, width]`
            geom ids, and -1 for the background; a flex has `ngeom` plus its id, and skins follow
            the flexes.
        """
        choose("mode", mode, MODES)
        chosen = [self.fit(each, source) for each in cameras.as_list(camera)]
        qpos, scene = self._arrays(source, envs)
        channels, dtype = MODES[mode]
        shape = (*qpos.shape[:-1], self.height, self.width, *channels)
        if (size := len(chosen) * memory.nbytes(jax.ShapeDtypeStruct(shape, dtype))) > _SURELY_FITS:
            fix = "Choose fewer with envs=, or a smaller size; Film renders one frame at a time."
            memory.check_host(f"An array of pictures of shape {shape}", size, fix)
        images = [np.empty(shape, dtype) for _ in chosen]
        for index in self._visit(qpos, scene):
            for image, each in zip(images, chosen, strict=True):
                image[index] = self._draw(each, mode)
        if not isinstance(camera, list | tuple):
            return images[0]
        return dict(zip(cameras.labels(self._posed.model, camera), images, strict=True))

    def calibration(
        self, source: Any, camera: CameraLike = None, *, envs: Any = None
    ) -> Calibration:
        """Returns the `Calibration` of the images that `render` gives for the same arguments."""
        fitted = self.fit(camera, source)
        qpos, scene = self._arrays(source, envs)
        leading = qpos.shape[:-1]
        intrinsics, poses = np.empty((*leading, 3, 3)), np.empty((*leading, 4, 4))
        for index in self._visit(qpos, scene):
            view = self._look(fitted)[1]
            intrinsics[index], poses[index] = view.intrinsics, view.camera_to_world
        return dataclasses.replace(
            self._look(fitted)[1], intrinsics=intrinsics, camera_to_world=poses
        )

    def fit(self, camera: CameraLike, episodes: Any = None) -> int | Camera:
        """Returns `camera` with every attribute chosen, so that it no longer adapts to the poses.

        Args:
            camera: As for `render`. One of the model's own cameras is returned as its id.
            episodes: An episode, or a list of them, to keep in view. Without any, the camera frames
                the model, so that it holds still from one live step to the next.
        """
        found = cameras.resolve(self._posed.model, camera)
        if isinstance(found, int):
            return found
        episodes = episodes if isinstance(episodes, list | tuple) else [episodes]
        aspect = self.width / self.height
        if episodes and all(isinstance(episode, Episode) for episode in episodes):
            poses = sample_poses(self._posed.model, episodes)
            return framing.fit(self._posed, found, poses, aspect)
        if framing.is_complete(found):
            return found
        if found not in self._fitted:
            self._fitted[found] = framing.fit(self._posed, found, None, aspect)
        return self._fitted[found]

    def close(self) -> None:
        """Frees the OpenGL resources now, instead of at garbage collection."""
        if self._painter is not None:
            self._painter.close()
        self._painter = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, quality: Quality, renderer: str) -> Rasterizer | RayCaster:
        arguments = self._posed, self.width, self.height, quality
        if renderer == "rays" or (renderer == "auto" and gl_context.switched_off()):
            return RayCaster(*arguments)
        try:
            return Rasterizer(*arguments)
        except gl_context.NoOpenGL as error:
            if renderer == "opengl":
                raise InputError(
                    f"The renderer 'opengl' was asked for, but no OpenGL works here ({error}). "
                    f"{gl_context.advice()} The renderer 'rays' needs none."
                ) from None
        _say_once(f"No OpenGL works here, so pictures are ray cast. {gl_context.advice()}")
        return RayCaster(*arguments)

    def _arrays(self, source: Any, envs: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        qpos = as_qpos("Renderer", self._posed.model, getattr(source, "qpos", source))
        scene = {name: np.asarray(value) for name, value in getattr(source, "scene", {}).items()}
        if envs is None:
            return qpos, scene
        count = len(qpos) if qpos.ndim > 1 else 0
        try:
            rows = np.arange(count)[envs if isinstance(envs, slice | list) else np.asarray(envs)]
        except (IndexError, TypeError, ValueError):
            has = (
                f"there are {count} envs" if qpos.ndim > 1 else "this is one env, with no env axis"
            )
            raise InputError(
                f"Renderer: envs is {envs!r}, but {has}. Give indices within that, or None for all."
            ) from None
        return qpos[rows], {name: value[rows] for name, value in scene.items()}

    def _visit(self, qpos: np.ndarray, scene: Mapping[str, np.ndarray]) -> Iterator[tuple]:
        for index in np.ndindex(qpos.shape[:-1]):
            self._posed.pose(qpos[index], {name: value[index] for name, value in scene.items()})
            yield index

    def _look(self, camera: int | Camera) -> tuple[mujoco.MjvCamera, Calibration]:
        model = self._posed.model
        model.vis.map.zfar = self._far
        if isinstance(camera, Camera):
            model.vis.global_.fovy = camera.fovy
            model.vis.map.zfar = max(self._far, 3 * (camera.distance or 0) / model.stat.extent)
        aimed = cameras.aim(self._posed, camera)
        eye = mujoco.mjv_camera2GLCamera(model, self._posed.data, aimed)
        return aimed, calibrate(eye, self.width, self.height)

    def _draw(self, camera: int | Camera, mode: Mode) -> np.ndarray:
        if self._painter is None:
            raise InputError("This Renderer was closed. Make another.")
        aimed, view = self._look(camera)
        if mode == "rgb":
            return self._painter.rgb(aimed, view, self._overlays)
        return getattr(self._painter, mode)(aimed, view)


def pose_at(episode: Episode, step: int) -> Pose:
    """One pose of an episode."""
    return Pose(episode.qpos[step], {name: value[step] for name, value in episode.scene.items()})


def sample_poses(model: mujoco.MjModel, episodes: Sequence[Episode]) -> list[Pose]:
    """Returns evenly spaced poses of the episodes, to fit a camera to."""
    for episode in episodes:
        as_qpos("Renderer", model, episode.qpos)
    ends = np.cumsum([len(episode.qpos) for episode in episodes])
    picks = np.unique(np.linspace(0, ends[-1] - 1, _POSES_FITTED).astype(int))
    owners = np.searchsorted(ends, picks, side="right")
    return [pose_at(episodes[i], pick - ends[i]) for i, pick in zip(owners, picks, strict=True)]


def check_options(width: Any, height: Any, quality: Any, renderer: Any) -> None:
    """Raises if `Renderer` would reject these options, without creating one."""
    sides = limits.check_side("width", width), limits.check_side("height", height)
    limits.check_frame(*sides, "Choose a smaller width or height.")
    choose("quality", quality, QUALITIES)
    choose("renderer", renderer, RENDERERS)


def choose(name: str, value: Any, choices: Sequence[str] | Mapping[str, Any]) -> None:
    """Raises unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"There is no {name} {value!r}. {suggest(value, choices)}")


@functools.cache
def _say_once(message: str) -> None:
    warnings.warn(message, stacklevel=4)
