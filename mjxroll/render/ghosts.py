"""Ghosts: the copies of a model, in other poses, that overlay rows describe."""

from typing import NamedTuple

import mujoco
import numpy as np

from mjxroll import overlay
from mjxroll.physics.body_tree import in_subtrees
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.support.errors import InputError


class Ghost(NamedTuple):
    """The ids of some geoms, the data that poses them, and their one colour."""

    geoms: np.ndarray
    data: mujoco.MjData
    rgba: np.ndarray


def ghosts_in(
    rows: np.ndarray,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    visible: np.ndarray,
    spare: list[mujoco.MjData],
) -> list[Ghost]:
    """Returns the visible ghosts among overlay rows.

    Args:
        data: The model's own pose, whose mocap bodies the ghosts share.
        visible: `[ngeom]`, the geoms that are drawn.
        spare: Data to pose the ghosts in, which is kept from frame to frame. It grows as needed.
    """
    ghosts: list[Ghost] = []
    for index in np.flatnonzero(rows[:, overlay.KIND] == overlay.GHOST):
        first, rest = rows[index], rows[index + 1 :][: -(-model.nq // (overlay.WIDTH - 1))]
        if not (
            np.isfinite(first).all() and np.isfinite(rest).all() and first[overlay.RGBA][3] > 0
        ):
            continue
        qpos = rest[rest[:, overlay.KIND] == overlay.GHOST_QPOS, 1:].ravel()[: model.nq]
        body, nq = first[overlay.GHOST_BODY], first[overlay.GHOST_NQ]
        if nq != model.nq or len(qpos) != nq or not 0 <= body < model.nbody:
            raise InputError(
                f"A ghost overlay has {nq:g} positions and the body {body:g}, and the model has "
                f"{model.nq} positions and {model.nbody} bodies. Give overlay.ghost the model's "
                "whole qpos and one of its body ids, and return all its rows."
            )
        geoms = np.flatnonzero(visible & _moves_with(model, int(body))[model.geom_bodyid])
        if not len(geoms):
            continue
        if len(spare) == len(ghosts):
            spare.append(mujoco.MjData(model))
        own = spare[len(ghosts)]
        own.qpos, own.mocap_pos, own.mocap_quat = qpos, data.mocap_pos, data.mocap_quat
        with quiet:
            mujoco.mj_kinematics(model, own)
        ghosts.append(Ghost(geoms, own, first[overlay.RGBA]))
    return ghosts


def _moves_with(model: mujoco.MjModel, root: int) -> np.ndarray:
    """Returns `[nbody]`: the subtree's bodies that a joint moves. Others would hide their twins."""
    return in_subtrees(model, root) & in_subtrees(model, np.flatnonzero(model.body_jntnum))
