"""A limit on the contacts that MJX's solver sees, for models that it could not compile without.

MJX keeps a contact for every pair of geoms that could ever touch. With elliptic cones, its Newton
solver then fills a dense matrix over all their rows, one contact at a time: for a hand made of
boxes, that is gigabytes for each env. Keeping only the deepest is exact while the rest are apart.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics.mjx.library import collision_driver, mjx

_NUMERIC = "max_contact_points"  # MJX's own setting
_MOST_UNLIMITED = 2048
_LEAST_CONTACTS, _CONTACTS_PER_DOF = 128, 4


def choose(model: mujoco.MjModel) -> int | None:
    """How many contacts of each `condim` to keep; None to leave the model as it is."""
    option = model.opt
    if option.cone != mjx.ConeType.ELLIPTIC or option.solver != mjx.SolverType.NEWTON:
        return None
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, _NUMERIC) >= 0:
        return None
    if collision_driver.make_condim(model).size <= _MOST_UNLIMITED:
        return None
    return max(_LEAST_CONTACTS, _CONTACTS_PER_DOF * model.nv)


def limited(m: Any, limit: int) -> Any:
    """An `mjx.Model` with the numeric that sets the limit. A compiled `MjModel` can take none."""
    return m.replace(
        nnumeric=m.nnumeric + 1,
        names=m.names + _NUMERIC.encode() + b"\0",
        name_numericadr=np.append(m.name_numericadr, [len(m.names)]),
        numeric_adr=np.append(m.numeric_adr, [m.nnumeric]),
        numeric_data=np.insert(m.numeric_data, m.nnumeric, limit),  # MJX reads it by the id
    )


def overflowed(m: Any, d: Any, limit: int) -> jax.Array:
    """Whether a contact that was left out might have carried a force, after `mjx.forward`."""
    contact = d._impl.contact
    reach = jnp.maximum(2 * m.geom_margin.max(), m.pair_margin.max(initial=0))
    kept = [contact.dist[contact.dim == dim] for dim in np.unique(contact.dim)]
    return jnp.array([dist.max() < reach for dist in kept if len(dist) == limit], bool).any()
