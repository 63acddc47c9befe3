"""Matches a clip's columns to a model's joints, and refuses a clip that does not fit."""

import warnings
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from mjxroll.physics.data_fields import start_state
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.task.clips.clip import Clip
from mjxroll.task.clips.columns import ROOT_WIDTH, UNIT_TOLERANCE, joint_widths

_Columns = Mapping[int, int]
"""A joint's id -> its first column in the clip."""

_CHECKED_FRAMES = 16
_BODY_TOLERANCE = 0.015
"""In m, from a file's bodies to the model's on average. A robot's models differ a little."""
_SAME_GAP = 1e-4
_PAST_LIMIT = 1.0
"""Retargeted motions pass a hinge's limits a little. This many radians mean a wrong column."""
_FAR_ABOVE = 10.0
"""In m. A base that is always this far above the model's own is probably in cm or mm."""


def poses(clip: Clip, model: mujoco.MjModel, joints: Sequence[int]) -> np.ndarray:
    """Returns `[frame, nq]`: the clip for `joints`, and the model's start for all the others."""
    if clip._has_base and model.jnt_type[min(joints)] != mujoco.mjtJoint.mjJNT_FREE:
        raise InputError(
            f"The clip's first {ROOT_WIDTH} columns look like a floating base, and the robot has "
            "none. Give the file a header that names its columns."
        )
    if clip.joints is not None:
        qpos = _placed(clip, model, _by_name(clip.joints, model, joints))
    elif clip.body_pos is not None:
        qpos = _in_verified_order(clip, model, joints)
    else:
        qpos = _placed(clip, model, _by_position(clip.qpos.shape[1], model, joints))
    _check_hinges(qpos, model, joints)
    _check_height(qpos, model, joints)
    return qpos


def _placed(clip: Clip, model: mujoco.MjModel, columns: _Columns) -> np.ndarray:
    qpos = np.tile(start_state(model)["qpos"], (len(clip), 1)).astype(float)
    widths = list(joint_widths(model).items())
    for joint, first in columns.items():
        (name, width), address = widths[joint], model.jnt_qposadr[joint]
        values = clip.qpos[:, first : first + width].copy()
        if width > 1:
            norms = np.linalg.norm(values[:, -4:], axis=1)
            if (wrong := np.flatnonzero(np.abs(norms - 1) > UNIT_TOLERANCE)).size:
                raise InputError(
                    f"The quaternion of {name!r} has length {norms[wrong[0]]:.3g} in frame "
                    f"{wrong[0]}. Columns {first + width - 3} to {first + width} must hold a unit "
                    "quaternion; check their order, and remove any column of times."
                )
            values[:, -4:] /= norms[:, None]
        qpos[:, address : address + width] = values
    return qpos


def _by_name(named: Mapping[str, int], model: mujoco.MjModel, joints: Sequence[int]) -> _Columns:
    own = joint_widths(model)
    names = list(own)
    firsts = dict(zip(named, np.cumsum([0, *named.values()]).tolist(), strict=False))
    spare = [name for name in named if name not in own]
    bases = [name for name in spare if named[name] == ROOT_WIDTH]
    lacking = [names[i] for i in joints if names[i] not in named]
    floating = [name for name in lacking if own[name] == ROOT_WIDTH]
    if len(bases) == len(floating) == 1:  # files and models seldom agree on the base's name
        firsts[floating[0]] = firsts[bases[0]]
        lacking.remove(floating[0])
    elif floating:
        raise InputError(
            f"The model has the free joint {floating[0]!r}, and the clip has "
            f"{len(bases) or 'no'} floating bases that could be it. Begin each frame with the "
            "base's position and quaternion. In a header, name them x, y, z, qx, qy, qz and qw."
        )
    spare = [name for name in spare if named[name] != ROOT_WIDTH]
    if lacking:
        near = f" For {lacking[0]!r}: {suggest(lacking[0], spare)}" if spare else ""
        raise InputError(
            f"The clip lacks the joints {listing(lacking)}. Rename or add their columns, or list "
            f"the joints that it does drive in the command's `joints`.{near}"
        )
    for name in (names[i] for i in joints):
        if named.get(name, own[name]) != own[name]:
            raise InputError(
                f"The joint {name!r} has {named[name]} columns in the clip, and {own[name]} in the "
                "model. Use a clip of this robot."
            )
    if spare:
        warnings.warn(
            f"The model has no joints {listing(spare)}, so those columns of a clip are not used.",
            stacklevel=2,
        )
    return {joint: firsts[names[joint]] for joint in joints}


def _by_position(width: int, model: mujoco.MjModel, joints: Sequence[int]) -> _Columns:
    """Unnamed columns are the model's whole `qpos`, or else just `joints` in its order."""
    if width == model.nq:
        return {joint: int(model.jnt_qposadr[joint]) for joint in joints}
    return _packed(width, model, sorted(joints))


def _packed(width: int, model: mujoco.MjModel, order: Sequence[int], skip: int = 0) -> _Columns:
    widths = np.array(list(joint_widths(model).values()))[list(order)]
    if skip + widths.sum() != width:
        base = f", the first {ROOT_WIDTH} for its base" if skip or widths[0] == ROOT_WIDTH else ""
        raise InputError(
            f"The clip has {width} columns and no names, but the robot needs "
            f"{skip + widths.sum()}{base}. Use a clip of this robot, or name the columns with a "
            "header or the option joints."
        )
    return dict(zip(order, (skip + np.cumsum(widths) - widths).tolist(), strict=True))


def _in_verified_order(clip: Clip, model: mujoco.MjModel, joints: Sequence[int]) -> np.ndarray:
    """MuJoCo lists joints depth first, and Isaac Lab breadth first. The bodies tell which."""
    depth = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        depth[body] = depth[model.body_parentid[body]] + model.body_jntnum[body]
    depth_first = sorted(joints)
    breadth_first = sorted(depth_first, key=lambda joint: depth[model.jnt_bodyid[joint]])
    is_fixed = model.jnt_type[depth_first[0]] != mujoco.mjtJoint.mjJNT_FREE
    width = clip.qpos.shape[1]
    skip = ROOT_WIDTH if is_fixed and width == len(joints) + ROOT_WIDTH else 0
    candidates = [
        _placed(clip, model, _packed(width, model, order, skip))
        for order in (depth_first, breadth_first)
    ]
    roots = model.body_rootid[model.jnt_bodyid[depth_first]]
    bodies = np.flatnonzero(np.isin(model.body_rootid, roots))
    gaps = [_gap(clip, model, qpos, bodies) for qpos in candidates]
    fix = "list the joints in the file's order with the option joints."
    if min(gaps) > _BODY_TOLERANCE:
        raise InputError(
            "The clip's joints have no names, and in the model's order or Isaac Lab's they put the "
            f"bodies {100 * min(gaps):.1f} cm on average from where the clip says. Use a clip of "
            f"this robot, or {fix}"
        )
    if max(gaps) < 2 * min(gaps) + _SAME_GAP and not np.allclose(candidates[0], candidates[1]):
        raise InputError(
            "The clip's joints have no names, and its bodies fit the model's order as well as "
            f"Isaac Lab's. To say which it is, {fix}"
        )
    return candidates[int(np.argmin(gaps))]


def _gap(clip: Clip, model: mujoco.MjModel, qpos: np.ndarray, bodies: np.ndarray) -> float:
    """Returns the mean distance between nearest bodies. Either side may have more of them."""
    assert clip.body_pos is not None
    data, distances = mujoco.MjData(model), []
    for frame in np.linspace(0, len(clip) - 1, _CHECKED_FRAMES).astype(int):
        data.qpos = qpos[frame]
        mujoco.mj_kinematics(model, data)
        distances.append(np.linalg.norm(data.xpos[bodies, None] - clip.body_pos[frame], axis=-1))
    pairs = np.mean(distances, axis=0)
    return float(pairs.min(axis=int(len(bodies) <= pairs.shape[1])).mean())


def _check_hinges(qpos: np.ndarray, model: mujoco.MjModel, joints: Sequence[int]) -> None:
    for joint in joints:
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE and model.jnt_limited[joint]:
            angles, (low, high) = qpos[:, model.jnt_qposadr[joint]], model.jnt_range[joint]
            excess = np.maximum(low - angles, angles - high)
            if excess[frame := int(np.argmax(excess))] > _PAST_LIMIT:
                raise InputError(
                    f"The joint {list(joint_widths(model))[joint]!r} is at {angles[frame]:.3g} in "
                    f"frame {frame}, far outside its range of {low:.3g} to {high:.3g} rad. Convert "
                    "degrees to radians, and check the order of the columns."
                )


def _check_height(qpos: np.ndarray, model: mujoco.MjModel, joints: Sequence[int]) -> None:
    for joint in joints:
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            z = model.jnt_qposadr[joint] + 2
            if (lowest := qpos[:, z].min()) > model.qpos0[z] + _FAR_ABOVE:
                warnings.warn(
                    f"A clip's base is never below {lowest:.4g} m, and the model's is at "
                    f"{model.qpos0[z]:.3g} m. If its positions are in cm or mm, convert them to m.",
                    stacklevel=2,
                )
