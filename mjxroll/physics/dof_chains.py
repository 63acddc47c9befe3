"""Which degrees of freedom a force couples. That decides what `implicitfast` takes implicitly."""

import mujoco
import numpy as np

from mjxroll.physics.body_tree import ancestry, free_bodies

_TENDON, _SITE = int(mujoco.mjtTrn.mjTRN_TENDON), int(mujoco.mjtTrn.mjTRN_SITE)


def lone_free_bodies(model: mujoco.MjModel) -> np.ndarray:
    """The free bodies that have no joint below them."""
    bodies = free_bodies(model)
    return bodies[model.tree_dofnum[model.body_treeid[bodies]] == 6]


def is_one_chain(model: mujoco.MjModel, dofs: np.ndarray) -> np.ndarray:
    """Whether all the degrees of freedom that each row marks lie on one path to the world."""
    last = (dofs * np.arange(model.nv)).max(axis=1)
    return ~(dofs & ~ancestry(model.dof_parentid)[last]).any(axis=1)


def tendon_dofs(model: mujoco.MjModel) -> np.ndarray:
    """`[tendon, dof]`: what can change each tendon's length."""
    dofs = np.zeros((model.ntendon, model.nv), bool)
    for row, start, count in zip(dofs, model.ten_J_rowadr, model.ten_J_rownnz, strict=True):
        row[model.ten_J_colind[start : start + count]] = True
    return dofs


def actuator_dofs(model: mujoco.MjModel) -> np.ndarray:
    """`[actuator, dof]`: what each drives, for those that can reach more than one branch."""
    dofs = np.zeros((model.nactuator, model.nv), bool)
    tendons, chains = tendon_dofs(model), ancestry(model.dof_parentid)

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
