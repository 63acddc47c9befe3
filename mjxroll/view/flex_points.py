"""The points that carry a flex: its vertices, or the nodes that they are interpolated from."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from mjxroll.view.world import spans


class Points(NamedTuple):
    """`[point]` ids of the bodies that they are fixed in, and `[point, 3]` offsets in those."""

    bodies: np.ndarray
    offsets: np.ndarray


def points_of(model: mujoco.MjModel, flex: int) -> Points:
    kind = "node" if model.flex_interp[flex] else "vert"
    rows = _rows(model, flex, kind)
    offsets = getattr(model, f"flex_{kind}")[rows] * (not model.flex_centered[flex])
    return Points(getattr(model, f"flex_{kind}bodyid")[rows], offsets)


def vertex_weights(model: mujoco.MjModel, flex: int) -> np.ndarray:
    """Returns the `[vertex, node]` weights of an interpolated flex.

    They are measured from MuJoCo, by moving three nodes at a time, so they follow all its schemes.
    """
    model = copy.copy(model)
    data = mujoco.MjData(model)
    mujoco.mj_fwdKinematics(model, data)
    nodes, vertices = _rows(model, flex, "node"), _rows(model, flex, "vert")
    model.flex_centered[flex] = False
    data.xpos, data.xquat, data.xmat = 0, (1, 0, 0, 0), np.eye(3).ravel()
    columns = []
    for first in range(0, len(nodes), 3):
        model.flex_node[nodes] = np.eye(len(nodes), 3, -first)
        mujoco.mj_flex(model, data)
        columns.append(data.flexvert_xpos[vertices])
    return np.hstack(columns)[:, : len(nodes)]


def _rows(model: mujoco.MjModel, flex: int, kind: str) -> np.ndarray:
    return spans(*(getattr(model, f"flex_{kind}{part}")[[flex]] for part in ("adr", "num")))
