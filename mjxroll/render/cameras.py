"""`Camera`, the names of a model's own cameras, and framing for a model that has none."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import mujoco
import numpy as np

from mjxroll.errors import InputError, listing, suggest
from mjxroll.render.stage import Pose, Stage

AUTO = "auto"
_MARGIN = 1.2
_TRACKING_MARGIN = 1.5  # room for the ground, and for what the body is about to meet


@dataclasses.dataclass(frozen=True)
class Camera:
    """A camera that is not in the model. What is left out is chosen to frame the motion.

    `Camera()` also decides by itself whether to follow the robot.

    Attributes:
        track: The name of a body, whose centre of mass (with its children) stays in view.
        lookat: The point in the middle of the picture; with `track`, an offset from the body.
        distance: From that point, in metres.
        azimuth: The direction of view about z, in degrees: 0 looks along x, 90 along y.
        elevation: Degrees above the horizon, so -90 looks straight down.
        fovy: The vertical field of view, in degrees.
        name: Its label in captions, file names and datasets.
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
        if self.lookat is not None:
            object.__setattr__(self, "lookat", tuple(_point("lookat", self.lookat).tolist()))

    @classmethod
    def at(cls, position: Sequence[float], lookat: Sequence[float], **others: Any) -> "Camera":
        """A camera at `position` that faces `lookat`, with z up."""
        x, y, z = _point("lookat", lookat) - _point("position", position)
        return cls(
            lookat=lookat,
            distance=math.hypot(x, y, z),
            azimuth=math.degrees(math.atan2(y, x)),
            elevation=math.degrees(math.atan2(z, math.hypot(x, y))),
            **others,
        )


CameraLike: TypeAlias = str | int | Camera | None
"""A model's camera by name or id, "auto", a `Camera`, or None for the model's best outside view."""


def listed(cameras: CameraLike | Sequence[CameraLike]) -> list[CameraLike]:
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
            _body(model, camera.track)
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
    if isinstance(camera, numbers.Integral) and 0 <= int(camera) < model.ncam:
        return int(camera)
    known = [name for name in names if name]
    has = f"Its cameras are {listing(known)}" if known else "It has no named camera"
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
    return distinct(names)


def distinct(names: Iterable[str]) -> list[str]:
    """Numbers the repeats. Case is ignored, as some file systems ignore it."""
    result: list[str] = []
    for name in names:
        candidate, count = name, 1
        while candidate.lower() in map(str.lower, result):
            count += 1
            candidate = f"{name}_{count}"
        result.append(candidate)
    return result


def aim(stage: Stage, camera: int | Camera) -> mujoco.MjvCamera:
    """MuJoCo's camera for the stage's present pose. A `Camera` must have been through `fit`."""
    aimed = mujoco.MjvCamera()
    if isinstance(camera, int):
        aimed.type, aimed.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
        return aimed
    # Always a free camera: MuJoCo's tracking one takes no offset.
    aimed.lookat[:] = camera.lookat
    if camera.track is not None:
        aimed.lookat += stage.data.subtree_com[_body(stage.model, camera.track)]
    aimed.distance, aimed.azimuth = camera.distance, camera.azimuth
    aimed.elevation, aimed.orthographic = camera.elevation, 0
    return aimed


def is_complete(camera: Camera) -> bool:
    """Whether there is nothing left for `fit` to choose."""
    return None not in (camera.lookat, camera.distance, camera.azimuth, camera.elevation)


def fit(stage: Stage, camera: Camera, poses: Sequence[Pose] | None, aspect: float) -> Camera:
    """Fills in what `camera` leaves open, so that `poses` stay in view; None is any pose."""
    if is_complete(camera):
        return camera
    m, d = stage.model, stage.data
    chosen = camera.track is not None or camera.lookat is not None
    body = _body(m, camera.track) if camera.track is not None else None if chosen else _roamer(m)
    spheres, shown, path = [], [], []
    for qpos, scene in poses or _likely_poses(m, vary=body is None):
        stage.pose(qpos, scene)
        spheres.append(np.column_stack([d.geom_xpos, m.geom_rbound]))
        shown.append(stage.solids())
        path.append(d.subtree_com[body or 0].copy())
    balls, solid, centres = np.array(spheres), np.array(shown), np.array(path)

    if body is not None:
        own = solid & (m.body_rootid[m.geom_bodyid] == m.body_rootid[body])
        around = (balls - np.pad(centres, ((0, 0), (0, 1)))[:, None])[own]
        if not chosen and poses and np.ptp(centres, axis=0).max() <= _reach(around, np.zeros(3)):
            body = None
    if body is None:
        around = _subject(m, balls, solid)
    if not len(around):
        around = np.array([[*(m.stat.center if body is None else np.zeros(3)), m.stat.extent / 2]])

    low = (around[:, :3] - around[:, 3:]).min(axis=0)
    high = (around[:, :3] + around[:, 3:]).max(axis=0)
    lookat = (low + high) / 2 if body is None else np.zeros(3)
    lookat = lookat if camera.lookat is None else np.array(camera.lookat)
    flat = np.ptp(around[:, 2]) < 0.05 * (high - low).max()
    azimuth, elevation = m.vis.global_.azimuth, m.vis.global_.elevation
    if (azimuth, elevation) == (90, -45):  # MuJoCo's defaults, so the model has no opinion
        objects = body is None and m.ntree > 1  # which a robot would hide from a low view
        azimuth, elevation = (90, -50) if flat else (110, -40 if objects else -20)
    camera = dataclasses.replace(
        camera,
        track=body if camera.track is None else camera.track,
        lookat=lookat.tolist(),
        azimuth=azimuth if camera.azimuth is None else camera.azimuth,
        elevation=elevation if camera.elevation is None else camera.elevation,
    )
    if camera.distance is not None:
        return camera
    margin = _MARGIN if body is None else _TRACKING_MARGIN
    distance = _distance(camera, around[:, :3] - lookat, around[:, 3], aspect, margin)
    return dataclasses.replace(camera, distance=distance)


def _distance(
    camera: Camera, centres: np.ndarray, radii: np.ndarray, aspect: float, margin: float
) -> float:
    """The least distance at which every sphere is inside the frustum, with a margin."""
    a, e = np.radians(np.array([camera.azimuth, camera.elevation], float))
    forward = np.array([np.cos(e) * np.cos(a), np.cos(e) * np.sin(a), np.sin(e)])
    right = np.array([np.sin(a), -np.cos(a), 0])
    tangents = np.tan(np.radians(camera.fovy) / 2) * np.array([aspect, 1]) / margin
    across = np.abs(centres @ np.stack([right, np.cross(right, forward)], axis=1))
    needed = (across + radii[:, None] * np.hypot(1, tangents)) / tangents
    return float((needed.max(axis=1) - centres @ forward).max())


def _subject(model: mujoco.MjModel, balls: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """What moves, and the fixed things of its own scale beside it, such as a robot's base."""
    bodies = model.geom_bodyid
    moves = (model.body_weldid[bodies] > 0) | (model.body_mocapid[model.body_rootid[bodies]] >= 0)
    moving = balls[solid & moves]
    if not len(moving):
        return balls[solid]
    centre = moving[:, :3].mean(axis=0)
    reach = np.linalg.norm(balls[..., :3] - centre, axis=-1) + balls[..., 3]
    return balls[solid & (reach <= 2 * _reach(moving, centre))]


def _reach(balls: np.ndarray, centre: np.ndarray) -> float:
    return float((np.linalg.norm(balls[:, :3] - centre, axis=1) + balls[:, 3]).max(initial=0))


def _roamer(model: mujoco.MjModel) -> int | None:
    """The base of the heaviest mechanism, if nothing keeps it from leaving."""
    bases = (model.body_jntnum > 0) & (model.body_weldid[model.body_parentid] == 0)
    if not bases.any():
        return None
    base = int(np.where(bases, model.body_subtreemass, -1).argmax())
    free = model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
    endless = (model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)) & (model.jnt_limited == 0)
    return base if ((free | endless) & (model.jnt_bodyid == base)).any() else None


def _likely_poses(model: mujoco.MjModel, vary: bool) -> list[Pose]:
    """The start, and with `vary` a spread over the joints' ranges."""
    start = model.key_qpos[0] if model.nkey else model.qpos0
    poses = np.tile(start, (32 if vary else 1, 1))
    random = np.random.default_rng(0)
    for joint, kind in enumerate(model.jnt_type):
        hinge, limited = kind == int(mujoco.mjtJoint.mjJNT_HINGE), model.jnt_limited[joint]
        if hinge or (limited and kind == int(mujoco.mjtJoint.mjJNT_SLIDE)):
            low, high = model.jnt_range[joint] if limited else (-np.pi, np.pi)
            poses[1:, model.jnt_qposadr[joint]] = random.uniform(low, high, len(poses) - 1)
    return [Pose(qpos, {}) for qpos in poses]


def _body(model: mujoco.MjModel, body: str | int) -> int:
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
