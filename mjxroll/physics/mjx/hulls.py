"""Gives each env its own mesh in MJX, whose geoms each have one convex hull of a fixed size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.physics.geom_forms import SPECK
from mjxroll.physics.interface import Plan
from mjxroll.physics.mjx.library import mjx_mesh


class Hulls:
    """For each geom whose mesh differs between envs, all its hulls, padded to one size."""

    def __init__(self, plan: Plan) -> None:
        model, self._tables = plan.model, {}
        forms = plan.forms[model.mesh_graphadr[plan.forms[:, 2]] >= 0]
        for geom in np.unique(forms[:, 0]).tolist():
            meshes = forms[forms[:, 0] == geom, 2]
            with jax.ensure_compile_time_eval():
                hulls = [mjx_mesh.convex(model, mesh) for mesh in meshes]
            self._tables[geom] = meshes, jax.tree.map(_stack_padded, *hulls)

    def give(self, m: Any, dataid: jax.Array) -> Any:
        """Returns one env's `mjx.Model` with its own hulls. For an id of -1, that is a speck."""
        ids, hulls = m.geom_dataid.copy(), list(m._impl.mesh_convex)
        for geom, (meshes, table) in self._tables.items():
            row = jnp.argmax(meshes == dataid[geom])
            hull = jax.tree.map(lambda x, row=row: jnp.asarray(x)[row], table)
            scale = jnp.where(dataid[geom] < 0, SPECK / jnp.abs(hull.vert).max(), 1)
            ids[geom] = len(hulls)
            hulls.append(hull.replace(vert=scale * hull.vert, face=scale * hull.face))
        return m.tree_replace({"geom_dataid": ids, "_impl.mesh_convex": tuple(hulls)})


def _stack_padded(*arrays: jax.Array) -> np.ndarray:
    """Repeats the last vertex, face or edge, which changes no hull."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return np.stack([np.pad(x, [(0, n) for n in shape - x.shape], "edge") for x in arrays])
