"""Questions about a compiled model's tree of bodies."""

from typing import Any

import mujoco
import numpy as np


def ancestry(parents: np.ndarray) -> np.ndarray:
    """`[i, j]`: whether j is i or above it, in a tree whose parents come first."""
    above = np.eye(len(parents), dtype=bool)
    for child, parent in enumerate(parents):
        if parent >= 0:
            above[child] |= above[parent]
    return above


def free_bodies(model: mujoco.MjModel) -> np.ndarray:
    """The ids of the bodies that have a free joint."""
    return model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]


def in_subtrees(model: Any, roots: Any) -> np.ndarray:
    """`[nbody]`: which bodies are among `roots`, or descend from one."""
    found = np.isin(np.arange(model.nbody), roots)
    for body in range(1, model.nbody):  # a parent comes before its children
        found[body] |= found[model.body_parentid[body]]
    return found


def geoms_of(model: Any, ids: np.ndarray, element: tuple[str, int]) -> np.ndarray:
    """`[ngeom]`: which geoms are, or belong to, an element. Queries know the geoms by `ids`."""
    kind, index = element
    if kind == "subtree":
        return in_subtrees(model, index)[model.geom_bodyid]
    return (ids if kind == "geom" else model.geom_bodyid) == index
