"""The scene fields `keyframe`, `pose` and `ctrl`, which set the initial state.

Editing a model changes its indices, so keyframes are stored by element name and written back last.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.scene import couplings
from mjxroll.scene.loading.model_source import compile_copy
from mjxroll.scene.names import matching_ids, names_of
from mjxroll.scene.transmissions import hold_pose
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import located, mapping, numbers, quaternion, scalar

START = "start"
"""The name of the keyframe that a scene puts first when it changes the start."""

_FREE, _BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
_SIZES = {_FREE: (7, 6), _BALL: (4, 3)}
_Pair = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Keyframe:
    """A keyframe, stored by element name.

    The pose of a free or mocap body is relative to its pose at `qpos0`, so it moves with its part.
    """

    time: float = 0.0
    joints: dict[str, _Pair] = dataclasses.field(default_factory=dict)
    """Name -> its qpos and qvel."""
    actuators: dict[str, _Pair] = dataclasses.field(default_factory=dict)
    """Name -> its ctrl and act."""
    mocaps: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


def take_keyframes(spec: mujoco.MjSpec, prefix: str = "") -> dict[str, Keyframe]:
    """Removes the keyframes from `spec` and returns them, with `prefix` on their elements."""
    if not spec.keys:
        return {}
    model = compile_copy(spec)
    names = [model.key(i).name for i in range(model.nkey)]
    keyframes = {name or f"key{i}": _read(model, i, prefix) for i, name in enumerate(names)}
    for key in list(spec.keys):
        spec.delete(key)
    spec.nkey = 0
    return keyframes


def choose_keyframe(keyframes: dict[str, Keyframe], name: str | None) -> Keyframe:
    """Returns the keyframe `name`. By default: the first, or an empty one that keeps `qpos0`."""
    if name is None:
        return next(iter(keyframes.values()), Keyframe())
    if (name := scalar(str, name)) not in keyframes:
        raise InputError(f"The model has no keyframe {name!r}. {suggest(name, keyframes)}")
    return keyframes[name]


def data_at(
    model: mujoco.MjModel, keyframes: Iterable[Keyframe], new_actuators: Collection[str]
) -> mujoco.MjData:
    """Returns an `MjData` at `qpos0`, with `keyframes` applied in order.

    The position servos among `new_actuators` are set to hold the resulting pose.
    """
    data = mujoco.MjData(model)
    data.qpos[:] = couplings.rest_position(model)
    joints = {name: i for i, name in enumerate(names_of(model, "joint"))}
    actuators = {name: i for i, name in enumerate(names_of(model, "actuator"))}
    for keyframe in keyframes:
        data.time = keyframe.time
        for name in keyframe.joints.keys() & joints.keys():
            (qpos, qvel), (at, dofs) = keyframe.joints[name], _joint_slices(model, joints[name])
            if model.jnt_type[joints[name]] == _FREE:
                rest = model.qpos0[at]
                qpos, qvel = _compose(rest, qpos), np.r_[_rotate(rest[3:], qvel[:3]), qvel[3:]]
            data.qpos[at], data.qvel[dofs] = qpos, qvel
        for name in keyframe.actuators.keys() & actuators.keys() - set(new_actuators):
            controls, states = _actuator_slices(model, actuators[name])
            data.ctrl[controls], data.act[states] = keyframe.actuators[name]
        for name, offset in keyframe.mocaps.items():
            body = model.body(name)
            pose = _compose(np.r_[body.pos, body.quat], offset)
            data.mocap_pos[body.mocapid], data.mocap_quat[body.mocapid] = pose[:3], pose[3:]
    for name in new_actuators:
        hold_pose(model, data, actuators[name])
    return data


def set_pose(model: mujoco.MjModel, data: mujoco.MjData, pose: Mapping[str, Any]) -> None:
    """Places joints and free and mocap bodies. Updates coupled joints and servos to match."""
    with located("pose"):
        pose = mapping(pose)
    placed: dict[int, int] = {}
    for pattern, value in pose.items():
        with located(f"pose.{pattern}"):
            for joint in _place(model, data, pattern, value):
                by_name = model.joint(joint).name == pattern
                placed[joint] = couplings.PINNED if by_name else couplings.MOVED
    moved = [*placed, *couplings.follow_in(model, data, placed)]
    for actuator in np.flatnonzero(np.isin(model.actuator_trnid[:, 0], moved)):
        hold_pose(model, data, int(actuator))


def set_ctrl(model: mujoco.MjModel, data: mujoco.MjData, ctrl: Mapping[str, Any]) -> None:
    """Sets controls by actuator pattern."""
    with located("ctrl"):
        ctrl = mapping(ctrl)
    for pattern, value in ctrl.items():
        with located(f"ctrl.{pattern}"):
            for actuator in matching_ids(model, "actuator", pattern):
                data.ctrl[_actuator_slices(model, actuator)[0]] = scalar(float, value)


def add_keyframe(spec: mujoco.MjSpec, name: str, data: mujoco.MjData) -> None:
    """Appends the state in `data` to the keyframes of `spec`."""
    spec.add_key(
        name=name, time=data.time, qpos=data.qpos, qvel=data.qvel, act=data.act, ctrl=data.ctrl,
        mpos=data.mocap_pos.ravel(), mquat=data.mocap_quat.ravel(),
    )  # fmt: skip


def _read(model: mujoco.MjModel, key: int, prefix: str) -> Keyframe:
    keyframe = Keyframe(time=float(model.key_time[key]))
    for joint, name in enumerate(names_of(model, "joint")):
        at, dofs = _joint_slices(model, joint)
        qpos, qvel = model.key_qpos[key, at], model.key_qvel[key, dofs]
        if model.jnt_type[joint] == _FREE:
            back = _invert(model.qpos0[at])
            qpos, qvel = _compose(back, qpos), np.r_[_rotate(back[3:], qvel[:3]), qvel[3:]]
        keyframe.joints[prefix + name] = qpos, qvel
    for actuator, name in enumerate(names_of(model, "actuator")):
        controls, states = _actuator_slices(model, actuator)
        keyframe.actuators[prefix + name] = (
            model.key_ctrl[key, controls],
            model.key_act[key, states],
        )
    poses = np.c_[model.key_mpos[key].reshape(-1, 3), model.key_mquat[key].reshape(-1, 4)]
    for body in map(model.body, np.flatnonzero(model.body_mocapid >= 0)):
        back = _invert(np.r_[body.pos, body.quat])
        keyframe.mocaps[prefix + body.name] = _compose(back, poses[body.mocapid[0]])
    return keyframe


def _place(model: mujoco.MjModel, data: mujoco.MjData, pattern: str, value: Any) -> list[int]:
    """Applies one entry of a pose, and returns the joints that it moved."""
    joints = None
    if pattern in names_of(model, "body") and pattern not in names_of(model, "joint"):
        body = model.body(pattern)
        if (mocap := body.mocapid[0]) >= 0:
            pose = _world_pose(value, data.mocap_quat[mocap])
            data.mocap_pos[mocap], data.mocap_quat[mocap] = pose[:3], pose[3:]
            return []
        if body.jntnum[0] and model.jnt_type[body.jntadr[0]] == _FREE:
            joints = body.jntadr.tolist()
    joints = joints or matching_ids(model, "joint", pattern).tolist()
    for joint in joints:
        qpos = data.qpos[_joint_slices(model, joint)[0]]
        if model.jnt_type[joint] == _FREE:
            qpos[:] = _world_pose(value, qpos[3:])
        elif model.jnt_type[joint] == _BALL:
            qpos[:] = quaternion(numbers(value, [4]))
        else:
            qpos[:] = numbers(value, [1])
            low, high = model.jnt_range[joint]
            if model.jnt_limited[joint] and not low - 1e-3 <= qpos[0] <= high + 1e-3:
                raise InputError(
                    f"{value!r} is outside the range of the joint {model.joint(joint).name!r}. "
                    f"Give a position from {low:.4g} to {high:.4g}; angles are in radians."
                )
    return joints


def _world_pose(value: Any, quat: np.ndarray) -> np.ndarray:
    pose = numbers(value, [3, 7])
    return np.r_[pose[:3], quaternion(pose[3:]) if pose[3:] else quat]


def _joint_slices(model: mujoco.MjModel, joint: int) -> tuple[slice, slice]:
    positions, dofs = _SIZES.get(int(model.jnt_type[joint]), (1, 1))
    return _slice(model.jnt_qposadr[joint], positions), _slice(model.jnt_dofadr[joint], dofs)


def _actuator_slices(model: mujoco.MjModel, i: int) -> tuple[slice, slice]:
    controls = _slice(model.actuator_ctrladr[i], model.actuator_ctrlnum[i])
    return controls, _slice(model.actuator_actadr[i], model.actuator_actnum[i])


def _slice(start: int, count: int) -> slice:
    return slice(start, start + count)


def _compose(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pose = np.empty(7)
    mujoco.mju_mulPose(pose[:3], pose[3:], first[:3], first[3:], second[:3], second[3:])
    return pose


def _invert(pose: np.ndarray) -> np.ndarray:
    inverse = np.empty(7)
    mujoco.mju_negPose(inverse[:3], inverse[3:], pose[:3], pose[3:])
    return inverse


def _rotate(quat: np.ndarray, vector: np.ndarray) -> np.ndarray:
    rotated = np.empty(3)
    mujoco.mju_rotVecQuat(rotated, vector, quat)
    return rotated
