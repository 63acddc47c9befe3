"""`Camera`, and the names of a model's own cameras."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import mujoco
import numpy as np

from mjxroll.render.posed_model import PosedModel
from mjxroll.support.errors import InputError, listing, suggest

AUTO = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Camera:
    """A free camera that is not part of the model.

    Any attribute that is left out is chosen so that the motion stays in view. `Camera()` also
    decides whether to follow the robot.

    Attributes:
        track: The name or id of a body to follow. The camera follows its subtree's centre of mass.
        lookat: `[3]`, the point at the centre of the image, in metres. With `track`, it is an
            offset from the body.
        distance: The camera's distance from that point, in metres.
        azimuth: The direction of view about z, in degrees: 0 looks along x, and 90 along y.
        elevation: The direction of view above the horizon, in degrees: -90 looks straight down.
        fovy: The vertical field of view, in degrees.
        name: The camera's label in captions, file names and datasets.
    """

    track: str | int | None = None
    lookat: Sequence[float] | None = None
    distance: float | None = None
    azimuth: float | None = None
    elevation: float | None = None
    fovy: float = 45.0
    name: str | None = None

    def __post_init__(self) -> None:
        limits = {"distance": (0, math.inf), "fovy": (0, 180)}
        for field in ("distance", "azimuth", "elevation", "fovy"):
            value, (low, high) = getattr(self, field), limits.get(field, (-math.inf, math.inf))
            if value is None and field != "fovy":
                continue
            if not isinstance(value, numbers.Real) or not low < float(value) < high:
                raise InputError(
                    f"Camera: {field} is {value!r}. Give a number between {low} and {high}."
                )
        if not isinstance(self.name, str | None):
            raise InputError(f"Camera: name is {self.name!r}. Give text.")
        if self.lookat is not None:
            object.__setattr__(self, "lookat", tuple(_point("lookat", self.lookat).tolist()))

    @classmethod
    def at(
        cls,
        position: Sequence[float],
        lookat: Sequence[float],
        *,
        track: str | int | None = None,
        fovy: float = 45.0,
        name: str | None = None,
    ) -> "Camera":
        """Returns a camera at `position` that looks at `lookat`, with z up.

        Args:
            position, lookat: `[3]` points in metres. With `track`, they are offsets from the body.
            track, fovy, name: As for `Camera`.
        """
        x, y, z = _point("lookat", lookat) - _point("position", position)
        if x == y == z == 0:
            raise InputError("Camera.at: position and lookat are the same point. Move one of them.")
        return cls(
            lookat=lookat,
            distance=math.hypot(x, y, z),
            azimuth=math.degrees(math.atan2(y, x)),
            elevation=math.degrees(math.atan2(z, math.hypot(x, y))),
            track=track,
            fovy=fovy,
            name=name,
        )


CameraLike: TypeAlias = str | int | Camera | None
"""A model's camera by name or id, "auto", a `Camera`, or None for the model's best outside view."""


def as_list(cameras: CameraLike | Sequence[CameraLike]) -> list[CameraLike]:
    """One camera or several, as a list."""
    if not isinstance(cameras, list | tuple):
        return [cameras]  # type: ignore[list-item]
    if not cameras:
        raise InputError("The list of cameras is empty. Name one, or give None for the default.")
    return list(cameras)


def resolve(model: mujoco.MjModel, camera: CameraLike) -> int | Camera:
    """The id of one of the model's cameras, or a `Camera` whose body exists."""
    if isinstance(camera, Camera):
        if camera.track is not None:
            body_id(model, camera.track)
        return camera
    if camera is None:
        if model.vis.global_.cameraid >= 0:
            return int(model.vis.global_.cameraid)
        # A camera that is bolted to a moving body, as on a wrist, does not show the robot.
        outside = (model.cam_mode != 0) | (model.body_weldid[model.cam_bodyid] == 0)
        return int(outside.argmax()) if outside.any() else Camera()
    names = [model.camera(i).name for i in range(model.ncam)]
    if isinstance(camera, str) and camera and camera in names:
        return names.index(camera)
    if isinstance(camera, str) and camera == AUTO:
        return Camera()
    # A command line has only text, and a camera may have no name.
    if isinstance(camera, str | numbers.Integral) and str(camera) in map(str, range(model.ncam)):
        return int(camera)
    known = [name or str(i) for i, name in enumerate(names)]
    has = f"Its cameras are {listing(known)}" if known else "It has none"
    raise InputError(
        f"The model has no camera {camera!r}. {has}; {AUTO!r} frames the scene by itself."
    )


def labels(model: mujoco.MjModel, cameras: Sequence[CameraLike]) -> list[str]:
    """A different name for each camera."""
    names = []
    for camera in (resolve(model, camera) for camera in cameras):
        if isinstance(camera, int):
            names.append(model.camera(camera).name or f"camera{camera}")
        elif camera.track is not None:
            names.append(camera.name or f"track_{camera.track}")
        else:
            names.append(camera.name or (AUTO if camera == Camera() else "free"))
    return unique_names(names)


def unique_names(names: Iterable[str]) -> list[str]:
    """Numbers the repeats. Case is ignored, as some file systems ignore it."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, count = name, 1
        while candidate.lower() in taken:
            count += 1
            candidate = f"{name}_{count}"
        taken[candidate.lower()] = candidate
    return list(taken.values())


def aim(posed: PosedModel, camera: int | Camera) -> mujoco.MjvCamera:
    """Returns MuJoCo's camera for the current pose. A `Camera` must already have been fitted."""
    aimed = mujoco.MjvCamera()
    if isinstance(camera, int):
        aimed.type, aimed.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
        return aimed
    # Always a free camera: MuJoCo's tracking one takes no offset.
    aimed.lookat[:] = camera.lookat
    if camera.track is not None:
        aimed.lookat += posed.data.subtree_com[body_id(posed.model, camera.track)]
    aimed.distance, aimed.azimuth = camera.distance, camera.azimuth
    aimed.elevation, aimed.orthographic = camera.elevation, 0
    return aimed


def body_id(model: mujoco.MjModel, body: str | int) -> int:
    """The id of the body that a `Camera` tracks."""
    if isinstance(body, str):
        found = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, body) if body else -1
    else:
        found = int(body) if isinstance(body, numbers.Integral) else -1
    if not 0 <= found < model.nbody:
        names = [model.body(i).name for i in range(model.nbody)]
        raise InputError(f"Camera: the model has no body {body!r} to track. {suggest(body, names)}")
    return found


def _point(name: str, value: Any) -> np.ndarray:
    try:
        point = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        point = np.zeros(0)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise InputError(f"Camera: {name} is {value!r}. Give three numbers, x, y and z.")
    return point
