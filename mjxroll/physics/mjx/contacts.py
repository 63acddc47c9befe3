"""Answers contact queries from MJX's fixed list of candidate contacts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.physics.body_tree import geoms_of
from mjxroll.physics.interface import ContactQuery
from mjxroll.physics.mjx.library import mjx


def contact_forces(m: Any, d: Any, queries: tuple[ContactQuery, ...], ids: np.ndarray) -> jax.Array:
    """`[query, 3]`: the answers, after `mjx.forward`. Queries know `m`'s geoms by `ids`."""
    contact = d._impl.contact
    total = jnp.zeros((len(queries), 3), d.qpos.dtype)
    if not queries or not d._impl.ncon:
        return total
    on = jnp.asarray(np.stack([_geoms(m, ids, (query.on,)) for query in queries]))
    against = jnp.asarray(np.stack([_geoms(m, ids, query.against) for query in queries]))
    wants_normal = np.array([query.normal for query in queries])[:, None]
    for dim in sorted(set(contact.dim)):
        local, rows = mjx._src.support.contact_force_dim(m, d, dim)
        on_second = jnp.einsum("ci,cij->cj", local[:, :3], contact.frame[rows])
        first, second = contact.geom[rows].T
        pushed, pushing = on[:, second] & against[:, first], on[:, first] & against[:, second]
        force = (pushed.astype(total.dtype) - pushing.astype(total.dtype)) @ on_second
        if wants_normal.any():
            normal = (pushed | pushing).astype(total.dtype) @ local[:, :3]
            force = jnp.where(wants_normal, -normal, force)
        total += force
    return total


def _geoms(m: Any, ids: np.ndarray, elements: tuple[tuple[str, int], ...] | None) -> np.ndarray:
    """`[ngeom]`: which geoms are, or belong to, `elements`; all of them for None."""
    if elements is None:
        return np.ones(m.ngeom, bool)
    return np.any([geoms_of(m, ids, element) for element in elements], axis=0)
