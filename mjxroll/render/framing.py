"""Chooses the attributes that a `Camera` leaves out, so that the motion stays in view."""

import dataclasses
from collections.abc import Sequence

import mujoco
import numpy as np

from mjxroll.render.cameras import Camera, body_id
from mjxroll.render.posed_model import Pose, PosedModel

_MARGIN = 1.2
_TRACKING_MARGIN = 1.5  # room for the ground, and for what the body is about to meet


def is_complete(camera: Camera) -> bool:
    """Whether there is nothing left for `fit` to choose."""
    return None not in (camera.lookat, camera.distance, camera.azimuth, camera.elevation)


def fit(posed: PosedModel, camera: Camera, poses: Sequence[Pose] | None, aspect: float) -> Camera:
    """Fills in what `camera` leaves open, so that `poses` stay in view; None is any pose."""
    if is_complete(camera):
        return camera
    m, d = posed.model, posed.data
    chosen = camera.track is not None or camera.lookat is not None
    body = (
        body_id(m, camera.track)
        if camera.track is not None
        else None
        if chosen
        else _mobile_base(m)
    )
    # Each geom, then each vertex of a flex, counts as a sphere.
    owners = np.append(m.geom_bodyid, m.flex_vertbodyid.clip(0))
    flex_radii = np.repeat(m.flex_radius, m.flex_vertnum)
    spheres, shown, path = [], [], []
    for qpos, scene in poses or _likely_poses(m, vary=body is None):
        posed.pose(qpos, scene)
        geoms = np.column_stack([d.geom_xpos, m.geom_rbound])
        spheres.append(np.vstack([geoms, np.column_stack([d.flexvert_xpos, flex_radii])]))
        shown.append(np.append(posed.visible_geoms(), np.ones(m.nflexvert, bool)))
        path.append(d.subtree_com[body or 0].copy())
    bounds, is_visible, centres = np.array(spheres), np.array(shown), np.array(path)

    if body is not None:
        own = is_visible & (m.body_rootid[owners] == m.body_rootid[body])
        around = (bounds - np.pad(centres, ((0, 0), (0, 1)))[:, None])[own]
        if not chosen and poses and np.ptp(centres, axis=0).max() <= _reach(around, np.zeros(3)):
            body = None
    if body is None:
        around = _subject(m, bounds, is_visible)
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


def _subject(model: mujoco.MjModel, bounds: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """What moves, and the fixed things of its own scale beside it, such as a robot's base."""
    bodies = model.geom_bodyid
    moves = (model.body_weldid[bodies] > 0) | (model.body_mocapid[model.body_rootid[bodies]] >= 0)
    moving = bounds[is_visible & np.append(moves, np.ones(model.nflexvert, bool))]
    if not len(moving):
        return bounds[is_visible]
    centre = moving[:, :3].mean(axis=0)
    reach = np.linalg.norm(bounds[..., :3] - centre, axis=-1) + bounds[..., 3]
    return bounds[is_visible & (reach <= 2 * _reach(moving, centre))]


def _reach(bounds: np.ndarray, centre: np.ndarray) -> float:
    return float((np.linalg.norm(bounds[:, :3] - centre, axis=1) + bounds[:, 3]).max(initial=0))


def _mobile_base(model: mujoco.MjModel) -> int | None:
    """The base of the heaviest mechanism, if nothing keeps it from leaving."""
    bases = (model.body_jntnum > 0) & (model.body_weldid[model.body_parentid] == 0)
    bases &= ~np.isin(np.arange(model.nbody), [*model.flex_vertbodyid, *model.flex_nodebodyid])
    if not bases.any():
        return None
    base = int(np.where(bases, model.body_subtreemass, -1).argmax())
    free = model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
    endless = (model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)) & (model.jnt_limited == 0)
    return base if ((free | endless) & (model.jnt_bodyid == base)).any() else None


def _likely_poses(model: mujoco.MjModel, vary: bool) -> list[Pose]:
    """Returns the initial pose and, with `vary`, samples over the joints' ranges."""
    start = model.key_qpos[0] if model.nkey else model.qpos0
    poses = np.tile(start, (32 if vary else 1, 1))
    random = np.random.default_rng(0)
    for joint, kind in enumerate(model.jnt_type):
        hinge, limited = kind == int(mujoco.mjtJoint.mjJNT_HINGE), model.jnt_limited[joint]
        if hinge or (limited and kind == int(mujoco.mjtJoint.mjJNT_SLIDE)):
            low, high = model.jnt_range[joint] if limited else (-np.pi, np.pi)
            poses[1:, model.jnt_qposadr[joint]] = random.uniform(low, high, len(poses) - 1)
    return [Pose(qpos, {}) for qpos in poses]
