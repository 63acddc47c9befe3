"""MuJoCo's collision filters as `[shape, shape]` tables, where the shapes are geoms, then flexes.

They are read from a spec, since compiling it may fuse bodies and drop geoms.
"""

from typing import Any

import mujoco
import numpy as np

from mjxroll.support.errors import InputError

MASK_BITS = 31


def shapes_of(spec: mujoco.MjSpec) -> list[Any]:
    return [*spec.geoms, *spec.flexes]


def visual_shapes(spec: mujoco.MjSpec) -> set[int]:
    """Returns the shapes that have no `contype`, no `conaffinity` and no `<pair>`."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    shapes = enumerate(shapes_of(spec))
    return {i for i, x in shapes if not (x.contype or x.conaffinity or x.name in paired)}


def masks_match(spec: mujoco.MjSpec) -> np.ndarray:
    """Returns the pairs that `contype` and `conaffinity` let collide."""
    masks = np.array([(x.contype, x.conaffinity) for x in shapes_of(spec)], int).reshape(-1, 2)
    matches = (masks[:, :1] & masks[:, 1]) != 0
    return matches | matches.T


def set_masks(spec: mujoco.MjSpec, wanted: np.ndarray) -> None:
    """Rewrites `contype` and `conaffinity`, so that they match for the `wanted` pairs only."""
    wanted, geoms = wanted | wanted.T, np.arange(len(spec.geoms))
    allowed, missing = wanted.copy(), wanted.copy()
    allowed[geoms, geoms], missing[geoms, geoms] = True, False  # only a flex can touch itself
    masks = np.zeros((2, len(wanted)), int)
    # A bit joins two sets of shapes. Each takes the shape that lacks most, and grows both sets.
    for bit in range(MASK_BITS):
        if missing.any():
            rows = allowed[:, missing[missing.sum(axis=1).argmax()]].all(axis=1)
            columns = allowed[rows].all(axis=0)
            masks |= np.stack([rows, columns]) << bit
            missing[np.ix_(rows, columns)] = missing[np.ix_(columns, rows)] = False
    if missing.any():
        raise InputError(
            f"These pairs do not fit the {MASK_BITS} bits of MuJoCo's contype and conaffinity. "
            "Give more geoms the same partners, or exclude bodies in place of geoms."
        )
    for shape, (contype, conaffinity) in zip(shapes_of(spec), masks.T.tolist(), strict=True):
        shape.contype, shape.conaffinity = contype, conaffinity
    spec.compiler.discardvisual = False  # or a URDF would lose geoms that no longer collide


def explicit_pairs(spec: mujoco.MjSpec) -> np.ndarray:
    """Returns the pairs that have a `<pair>`, which no filter applies to."""
    index = {geom.name: i for i, geom in enumerate(spec.geoms)}
    found = np.zeros((len(shapes_of(spec)),) * 2, bool)
    for pair in spec.pairs:
        found[index[pair.geomname1], index[pair.geomname2]] = True
    return found | found.T


def body_filters(spec: mujoco.MjSpec) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pairs that no joint moves apart, and those of a parent or an `<exclude>`."""
    # Bodies with no joint between them count as one, whose index is that of the topmost.
    weld, above = {spec.worldbody: 0}, [0]
    for body in spec.bodies[1:]:
        weld[body] = len(above) if body.joints else weld[body.parent]
        above.append(weld[body.parent])
    bodies = np.array([geom.parent.name for geom in spec.geoms], str)
    welds = np.array([weld[geom.parent] for geom in spec.geoms], int)
    filtered = (np.take(above, welds)[:, None] == welds) & (welds > 0)
    if spec.option.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT:
        filtered[:] = False
    for exclude in spec.excludes:
        filtered |= np.outer(bodies == exclude.bodyname1, bodies == exclude.bodyname2)
    flexes = (0, len(spec.flexes))
    return np.pad(welds[:, None] == welds, flexes), np.pad(filtered | filtered.T, flexes)
