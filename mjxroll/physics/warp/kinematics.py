"""Poses and velocities from Warp's cheap stages, without a pass through its whole pipeline."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.physics.mjx.library import mjx, mjx_math

_OF_POSES = {
    "xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "geom_xpos", "geom_xmat",
    "site_xpos", "site_xmat",
}  # fmt: skip
_OF_VELOCITIES = {"cvel", "cdof_dot"}
FIELDS = frozenset({*_OF_POSES, *_OF_VELOCITIES, "subtree_com", "cdof", "cinert", "ten_length"})
"""What `update` can compute. MJX has no call for the stages of the other kinematic fields."""


def update(m: Any, d: Any, fields: Collection[str]) -> Any:
    """Returns one env's `Data` with `fields` up to date."""
    d = mjx.kinematics(m, d)
    if not _OF_POSES.issuperset(fields):
        d = mjx.com_pos(m, d)
    if "ten_length" in fields:
        d = mjx.tendon(m, d)
    if not _OF_VELOCITIES.isdisjoint(fields):
        cvel, cdof_dot = _velocities(m, d.cdof, d.qvel)
        d = d.replace(cvel=cvel, cdof_dot=cdof_dot)
    return d


def _velocities(m: Any, cdof: jax.Array, qvel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`cvel` and `cdof_dot`, as `mj_comVel` gives them."""
    # Row i sums the motions from the world down to degree of freedom i. Row -1 is the world.
    sums = jnp.concatenate([cdof * qvel[:, None], jnp.zeros((1, 6), cdof.dtype)])
    parent = np.append(m.dof_parentid, [-1])
    while (parent >= 0).any():  # each round doubles how far up the tree a sum reaches
        sums, parent = sums + sums[parent], parent[parent]

    last_dof = np.full(m.nbody, -1)
    for body in range(1, m.nbody):
        own = m.body_dofadr[body] + m.body_dofnum[body] - 1
        last_dof[body] = own if m.body_dofnum[body] else last_dof[m.body_parentid[body]]
    # The three rotations of a ball or free joint do not turn one another's axes.
    dofs = np.arange(m.nv)
    first_of_three = dofs - (dofs - m.jnt_dofadr[m.dof_jntid]) % 3
    above = sums[m.dof_parentid[first_of_three]]
    return sums[last_dof], jax.vmap(mjx_math.motion_cross)(above, cdof)
