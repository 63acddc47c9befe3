"""Which degrees of freedom a force couples. That decides what `implicitfast` takes implicitly."""

import mujoco
import numpy as np

_FREE = int(mujoco.mjtJoint.mjJNT_FREE)
_TENDON, _SITE = int(mujoco.mjtTrn.mjTRN_TENDON), int(mujoco.mjtTrn.mjTRN_SITE)


def lone_free_bodies(model: mujoco.MjModel) -> np.ndarray:
    """The free bodies that have no joint below them."""
    bodies = model.jnt_bodyid[model.jnt_type == _FREE]
    return bodies[model.tree_dofnum[model.body_treeid[bodies]] == 6]


def is_one_chain(model: mujoco.MjModel, dofs: np.ndarray) -> np.ndarray:
    """Whether all the degrees of freedom that each row marks lie on one path to the world."""
    last = (dofs * np.arange(model.nv)).max(axis=1)
    return ~(dofs & ~_chains(model)[last]).any(axis=1)


def tendon_dofs(model: mujoco.MjModel) -> np.ndarray:
    """`[tendon, dof]`: what can change each tendon's length."""
    dofs = np.zeros((model.ntendon, model.nv), bool)
    for row, start, count in zip(dofs, model.ten_J_rowadr, model.ten_J_rownnz, strict=True):
        row[model.ten_J_colind[start : start + count]] = True
    return dofs


def actuator_dofs(model: mujoco.MjModel) -> np.ndarray:
    """`[actuator, dof]`: what each drives, for those that can reach more than one branch."""
    dofs, tendons, chains = (
        np.zeros((model.nactuator, model.nv), bool),
        tendon_dofs(model),
        _chains(model),
    )

    def moving(site: int) -> np.ndarray:
        body = model.body_weldid[model.site_bodyid[site]]
        count = model.body_dofnum[body]
        return chains[model.body_dofadr[body] + count - 1] & (count > 0)

    for row, kind, (target, reference) in zip(
        dofs, model.actuator_trntype, model.actuator_trnid, strict=True
    ):
        if kind == _TENDON:
            row[:] = tendons[target]
        elif kind == _SITE and reference >= 0:
            row[:] = moving(target) ^ moving(reference)
    return dofs


def _chains(model: mujoco.MjModel) -> np.ndarray:
    """`[dof, dof]`: whether the second is the first, or lies between it and the world."""
    chains = np.eye(model.nv, dtype=bool)
    for dof, parent in enumerate(model.dof_parentid):
        if parent >= 0:
            chains[dof] |= chains[parent]
    return chains
