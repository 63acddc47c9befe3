"""The `motion` command plays clips, and starts each episode in one."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops.masks import take, tree_where
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.task.clips import frames
from mjxroll.task.clips.clip import Clip
from mjxroll.task.patch import Command, Patch
from mjxroll.task.term import Asset, term
from mjxroll.terms.tracking.reference import Reference
from mjxroll.terms.tracking.starts import Starts
from mjxroll.view.view import View
from mjxroll.view.world import spans


def _check(s: View, **arguments: Any) -> None:
    if s._world.setup.compiled.ground is not None:
        raise InputError("A clip's feet do not follow a terrain. Give the scene a flat floor.")
    if s._world.setup.starts is not None:
        raise InputError("A clip sets each episode's start. Leave the task's `starts` out.")
    for name in ("random_start_share", "uniform_share"):
        if isinstance(share := arguments[name], float) and not 0 <= share <= 1:
            raise InputError(f"{name} is {share:g}. Give a probability, from 0 to 1.")


def _refuse_mirror(*_: Any, **__: Any) -> None:
    raise InputError("A motion clip has no mirror image in the task. Train it without symmetry.")


@term(persistent=True, before_events=True, check=_check, mirror=_refuse_mirror)
def motion(
    s: View,
    carry: Any,
    clip: Asset[Sequence[Clip]],
    anchor: str,
    bodies: Pattern,
    *,
    joints: Pattern | None = None,
    random_start_share: float = 1.0,
    uniform_share: float = 0.3,
) -> tuple[Command, Any]:
    """Plays a motion clip, one frame in each step, and starts each episode at one of its frames.

    The start is placed before the reset events, which add their noise to it. After a clip's last
    frame, the command stays there; `motion_end` ends the episode.

    Args:
        clip: A `Clip` or its file, or a list of them. Each episode plays one.
        anchor: The body that other bodies' targets follow in xy and yaw, such as the torso.
        bodies: The bodies to track.
        joints: The joints that the clip drives, beside a floating base. By default, all of the
            robot's. The others stay in their default pose.
        random_start_share: The probability that an episode starts at a random frame. Otherwise it
            starts at the first frame of a random clip, so 0 always plays a whole clip.
        uniform_share: The least fraction of the random starts that is uniform over all frames. The
            rest begin half a second before the frames at which this env's recent episodes
            terminated. 1 turns that off.

    Returns:
        The frame to reach by the end of the coming step: its `clip`, `frame`, `qpos` and `qvel`,
        and the bodies' `xpos`, `xquat`, `linvel` and `angvel` in the world frame.
    """
    anchor_id, tracked = int(s.bodies(anchor).one().ids[0]), s.bodies(bodies).ids.tolist()
    body_ids = tuple(dict.fromkeys([*tracked, anchor_id]))
    driven = _driven_joints(s, body_ids, joints)
    table = frames.fit(clip, s.mj_model, s.dt, driven.tolist(), body_ids)
    starts = Starts(table.lengths, s.dt)

    # The carry outlasts the episode for the sake of the failures, so a start shows in `s.steps`.
    failures = jnp.zeros(starts.bins) if carry is None else carry["failures"]
    start = starts.sample(s.episode_key, failures, random_start_share, uniform_share)
    index, first = start if carry is None else tree_where(s.steps == 0, start, carry["start"])
    last = jnp.asarray(table.lengths - 1)[index]
    now = jnp.minimum(first + s.steps, last)
    after = starts.updated_failures(failures, s.terminated_early, index, now)
    failures = jnp.where(s.terminated | s.truncated, after, failures)

    offset = jnp.asarray(np.cumsum(table.lengths) - table.lengths)[index]
    coming = jnp.minimum(now + 1, last)
    qpos, qvel, moving = (jnp.asarray(x, float) for x in (table.qpos, table.qvel, table.bodies))
    xpos, xquat, linvel, angvel = jnp.split(moving[offset + coming], [3, 7, 10], axis=1)
    value = Reference(
        clip=index,
        frame=coming,
        last_frame=last,
        qpos=qpos[offset + coming],
        qvel=qvel[offset + coming],
        previous_qpos=qpos[offset + now],
        xpos=xpos,
        xquat=xquat,
        linvel=linvel,
        angvel=angvel,
        body_ids=body_ids,
        anchor_id=anchor_id,
        tracked=len(tracked),
    )
    placed = _placed(s, driven, value.previous_qpos, qvel[offset + now])
    return Command(value, placed), {"start": (index, first), "failures": failures}


def _driven_joints(s: View, bodies: Sequence[int], joints: Pattern | None) -> np.ndarray:
    """The robot is every kinematic tree that has one of `bodies`."""
    model = s.mj_model
    chosen = np.isin(model.body_rootid[model.jnt_bodyid], model.body_rootid[list(bodies)])
    if joints is not None:
        chosen &= model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
        chosen[s.joints(joints).ids] = True
    if not chosen.any():
        raise InputError("No joint moves the anchor or the bodies. Name bodies of the robot.")
    return np.flatnonzero(chosen)


def _placed(s: View, joints: np.ndarray, qpos: jax.Array, qvel: jax.Array) -> Patch:
    model, chosen = s.mj_model, s.select("joint", joints)

    def part(values: jax.Array, addresses: np.ndarray) -> jax.Array:
        return take(values, spans(addresses[joints], np.diff([*addresses, len(values)])[joints]))

    return chosen.set(
        qpos=part(qpos, model.jnt_qposadr).reshape(chosen.qpos.shape),
        qvel=part(qvel, model.jnt_dofadr).reshape(chosen.qvel.shape),
    )
