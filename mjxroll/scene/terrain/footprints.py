"""The underside of each free body's tree at the start, to stand it on uneven ground."""

import mujoco
import numpy as np

from mjxroll.physics.body_tree import free_bodies

_REACH, _SLACK = 0.04, 0.02
"""In metres: how far reset noise may move a geom sideways, and downwards."""
_MAX_POINTS_ALONG = 48


def footprints(model: mujoco.MjModel, qpos: np.ndarray, spacing: float) -> dict[int, np.ndarray]:
    """Returns free body's id -> `[point, 3]` under the geoms that it and its descendants have.

    x and y are in the body's heading frame, and z is the clearance over the lowest of the points.
    """
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    collides = (model.geom_contype | model.geom_conaffinity) > 0
    collides[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    roots = model.body_rootid[model.geom_bodyid]
    return {
        int(body): _footprint(model, data, body, collides & (roots == body), spacing)
        for body in free_bodies(model)
    }


def _footprint(
    model: mujoco.MjModel, data: mujoco.MjData, body: int, geoms: np.ndarray, spacing: float
) -> np.ndarray:
    if not geoms.any():
        return np.zeros((1, 3))
    yaw = np.arctan2(data.xmat[body, 3], data.xmat[body, 0])
    cos, sin = np.cos(yaw), np.sin(yaw)
    to_heading = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    axes, boxes = to_heading @ data.geom_xmat[geoms].reshape(-1, 3, 3), model.geom_aabb[geoms]
    centres = (data.geom_xpos[geoms] - data.xpos[body]) @ to_heading.T
    centres += np.einsum("gij,gj->gi", axes, boxes[:, :3])
    halves = np.einsum("gij,gj->gi", np.abs(axes), boxes[:, 3:])
    bottoms = centres[:, 2] - halves[:, 2]
    clearances = np.maximum(bottoms - bottoms.min() - _SLACK, 0)
    low, high = centres[:, :2] - halves[:, :2] - _REACH, centres[:, :2] + halves[:, :2] + _REACH
    lines = (
        np.linspace(a, b, min(int(2 * (b - a) / spacing) + 2, _MAX_POINTS_ALONG))
        for a, b in zip(low.min(axis=0), high.max(axis=0), strict=True)
    )
    grid = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, 2)
    points = np.concatenate([grid, centres[:, :2]])
    is_under = ((points[:, None] >= low) & (points[:, None] <= high)).all(axis=-1)
    lowest = np.where(is_under, clearances, np.inf).min(axis=1)
    return np.column_stack([points, lowest])[is_under.any(axis=1)]
