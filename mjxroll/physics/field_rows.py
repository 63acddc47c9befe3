"""Which parts of a model some rows of a field belong to, and which others they reach."""

from collections.abc import Collection

import mujoco
import numpy as np

_WRAP = mujoco.mjtWrap
_SITE, _JOINT, _SPOOL = int(_WRAP.mjWRAP_SITE), int(_WRAP.mjWRAP_JOINT), int(_WRAP.mjWRAP_SPOOL)
_WRAPPED = (int(_WRAP.mjWRAP_SPHERE), int(_WRAP.mjWRAP_CYLINDER), _SPOOL)


def bodies(model: mujoco.MjModel, field: str, rows: Collection[int]) -> np.ndarray:
    """The bodies that these rows describe; for a tendon, all that it touches."""
    ids, kind = np.array(sorted(rows), int), field.partition("_")[0]
    if field.startswith("qpos"):
        return model.jnt_bodyid[np.searchsorted(model.jnt_qposadr, ids, side="right") - 1]
    if kind == "tendon":
        path = tendon_path(model, ids)
        return np.concatenate([bodies(model, f"{k}_", found) for k, found in path.items()])
    if kind in ("jnt", "dof", "geom", "site"):
        return getattr(model, f"{kind}_bodyid")[ids]
    return ids if kind == "body" else ids[:0]


def tendon_path(model: mujoco.MjModel, tendons: Collection[int]) -> dict[str, np.ndarray]:
    """The ids of what the tendons run through or around, under "site", "geom" and "jnt"."""
    owners = np.repeat(np.arange(model.ntendon), model.tendon_num)
    return _path(model, np.flatnonzero(np.isin(owners, list(tendons))))


def wrapped_geoms(model: mujoco.MjModel) -> np.ndarray:
    """The geoms that a tendon wraps around."""
    return model.wrap_objid[np.isin(model.wrap_type, _WRAPPED)]


def lengthens(model: mujoco.MjModel, field: str, rows: Collection[int], tendon: int) -> bool:
    """Whether these rows of a position, an orientation or a size can change a tendon's length."""
    return _reshapes(model, field, rows, tendon_path(model, [tendon]))


def rewinds_a_spool(model: mujoco.MjModel, field: str, rows: Collection[int]) -> bool:
    """Whether the rows can change the angle through which a tendon is wound at `qpos0`."""
    return any(
        _reshapes(model, field, rows, _path(model, spool + np.arange(-1, 2)))
        for spool in np.flatnonzero(model.wrap_type == _SPOOL)
    )


def flex_bodies(model: mujoco.MjModel, flex: int) -> np.ndarray:
    """The bodies that carry a flex's vertices or nodes."""
    vertices = model.flex_vertbodyid[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]
    nodes = model.flex_nodebodyid[model.flex_nodeadr[flex] :][: model.flex_nodenum[flex]]
    return np.union1d(vertices[vertices >= 0], nodes)


def separates(model: mujoco.MjModel, moved: Collection[int], group: np.ndarray) -> bool:
    """Whether moving one of the bodies `moved` takes along some, but not all, bodies of `group`."""
    carried, body = np.zeros(model.nbody, int), np.unique(group)
    count = len(body)
    while (body := body[body > 0]).size:
        np.add.at(carried, body, 1)
        body = model.body_parentid[body]
    return bool(((carried > 0) & (carried < count))[list(moved)].any())


def shares_a_tree(model: mujoco.MjModel, some: np.ndarray, others: np.ndarray) -> bool:
    """Whether two sets of bodies have a kinematic tree, and so a block of inertia, in common."""
    return bool((np.intersect1d(model.body_treeid[some], model.body_treeid[others]) >= 0).any())


def _path(model: mujoco.MjModel, wraps: np.ndarray) -> dict[str, np.ndarray]:
    kinds, ids = model.wrap_type[wraps], model.wrap_objid[wraps]
    return {
        "site": ids[kinds == _SITE],
        "geom": ids[np.isin(kinds, _WRAPPED)],
        "jnt": ids[kinds == _JOINT],
    }


def _reshapes(
    model: mujoco.MjModel, field: str, rows: Collection[int], path: dict[str, np.ndarray]
) -> bool:
    if field in ("body_pos", "body_quat"):
        on_path = [model.site_bodyid[path["site"]], model.geom_bodyid[path["geom"]]]
        return separates(model, rows, np.concatenate(on_path))
    if field in ("site_pos", "geom_pos", "geom_quat", "geom_size"):
        return bool(np.isin(path[field[:4]], list(rows)).any())
    return False
