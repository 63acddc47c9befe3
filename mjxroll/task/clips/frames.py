"""Resamples clips to a task's time step, and computes their velocities and bodies with MuJoCo."""

import dataclasses
import weakref
from collections.abc import Sequence

import mujoco
import numpy as np

from mjxroll.support import memory
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located
from mjxroll.task.clips import matching
from mjxroll.task.clips.clip import Clip

MAX_STEPS = 1_000_000
BODY_WIDTH = 13
_ROUNDING = 1e-3
"""In steps. A last frame that a rounded frame rate puts just short of a step still counts."""


@dataclasses.dataclass(frozen=True)
class Frames:
    """Clips one after another, with a frame for each control step.

    Attributes:
        qpos, qvel: `[frame, nq]` and `[frame, nv]`.
        bodies: `[frame, body, 13]`: the position, the quaternion, and the linear and angular
            velocity of each body's frame, in the world frame.
        lengths: `[clip]`, the number of frames of each.
    """

    qpos: np.ndarray
    qvel: np.ndarray
    bodies: np.ndarray
    lengths: np.ndarray


# A term is traced many times while an env is built. An entry lasts as long as the env's model.
_fitted: weakref.WeakKeyDictionary[mujoco.MjModel, dict[tuple, Frames]] = (
    weakref.WeakKeyDictionary()
)


def fit(
    clips: Sequence[Clip],
    model: mujoco.MjModel,
    dt: float,
    joints: Sequence[int],
    bodies: Sequence[int],
) -> Frames:
    """Returns the frames of `clips`, which drive `joints`, with the motion of `bodies`."""
    known, key = _fitted.setdefault(model, {}), (tuple(clips), dt, tuple(joints), tuple(bodies))
    if key not in known:
        parts = []
        for index, clip in enumerate(clips):
            with located(clip._source or f"Clip {index}"):
                parts.append(_fit_one(clip, model, dt, joints, bodies))
        qpos, qvel, moved = map(np.concatenate, zip(*parts, strict=True))
        known[key] = Frames(qpos, qvel, moved, np.array([len(part[0]) for part in parts]))
    return known[key]


def _fit_one(
    clip: Clip, model: mujoco.MjModel, dt: float, joints: Sequence[int], bodies: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if clip.seconds > MAX_STEPS * dt:
        raise InputError(
            f"The clip lasts {clip.seconds:,.0f} s at {clip.fps:g} fps, and the limit is "
            f"{MAX_STEPS:,} steps of {dt:g} s. Check its frame rate, or split it."
        )
    steps = int(clip.seconds / dt + _ROUNDING)
    if not steps:
        raise InputError(
            f"The clip lasts {clip.seconds:.3g} s at {clip.fps:g} fps, which is less than one step "
            f"of {dt:g} s. Check its frame rate."
        )
    size = 8 * steps * (model.nq + model.nv + BODY_WIDTH * len(bodies))
    memory.check_host(f"A clip of {clip.seconds:,.0f} s", size, "Check its frame rate.")
    places = np.arange(steps + 1) * dt * clip.fps
    qpos = _interpolated(model, matching.poses(clip, model, joints), places)
    qvel = _velocities(model, qpos, dt)
    return qpos, qvel, _body_motion(model, qpos, qvel, list(bodies))


def _interpolated(model: mujoco.MjModel, qpos: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the poses at fractional frames. MuJoCo's own integration makes this a slerp."""
    before = np.minimum(places.astype(int), len(qpos) - 2)
    result, change = qpos[before], np.zeros(model.nv)
    for pose, frame, fraction in zip(result, before, np.minimum(places - before, 1), strict=True):
        mujoco.mj_differentiatePos(model, change, 1, qpos[frame], qpos[frame + 1])
        mujoco.mj_integratePos(model, pose, change, fraction)
    return result


def _velocities(model: mujoco.MjModel, qpos: np.ndarray, dt: float) -> np.ndarray:
    """Returns central differences, and one-sided ones at the two ends."""
    between = np.zeros((len(qpos) - 1, model.nv))
    for frame, velocity in enumerate(between):
        mujoco.mj_differentiatePos(model, velocity, dt, qpos[frame], qpos[frame + 1])
    padded = np.concatenate([between[:1], between, between[-1:]])
    return (padded[:-1] + padded[1:]) / 2


def _body_motion(
    model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray, bodies: list[int]
) -> np.ndarray:
    data, roots = mujoco.MjData(model), model.body_rootid[bodies]
    rows = np.zeros((len(qpos), len(bodies), BODY_WIDTH + 3))
    for row, data.qpos, data.qvel in zip(rows, qpos, qvel, strict=True):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        row[:] = np.hstack(
            [data.xpos[bodies], data.xquat[bodies], data.cvel[bodies], data.subtree_com[roots]]
        )
    # `cvel` has the angular part first, and is given at the tree's centre of mass.
    pos, quat, angvel, linvel, centre = np.split(rows, [3, 7, 10, 13], axis=-1)
    return np.concatenate([pos, quat, linvel + np.cross(angvel, pos - centre), angvel], axis=-1)
