"""Geoms whose type or mesh differs between envs."""

from collections.abc import Mapping

import mujoco
import numpy as np

FIELDS = ("geom_type", "geom_dataid", "geom_matid")
"""The integer fields in which variants may differ. A geom's values in them are its *form*."""

SPECK = 1e-4
"""The size, in m, of a geom that an env does not use. It lies inside one that the env does use."""

MESH = int(mujoco.mjtGeom.mjGEOM_MESH)


def forms(model: mujoco.MjModel, variants: Mapping[str, np.ndarray], fields: int = 3) -> np.ndarray:
    """Returns `[form, 1 + fields]`: a geom's id, and the first `FIELDS` as some variant has them.

    The rows are in order, and each geom has at least one.
    """
    columns = [variants.get(name, getattr(model, name)) for name in FIELDS[:fields]]
    table = np.stack(np.broadcast_arrays(np.arange(model.ngeom), *columns), axis=-1)
    return np.unique(table.reshape(-1, 1 + fields), axis=0)


def mesh_bounds(model: mujoco.MjModel) -> np.ndarray:
    """Returns `[mesh, 6]`: the centre and the half-extents of each mesh's box, as `geom_aabb`."""
    if not model.nmesh:
        return np.zeros((0, 6))
    low, high = (f.reduceat(model.mesh_vert, model.mesh_vertadr) for f in (np.minimum, np.maximum))
    return np.hstack([high + low, high - low]).astype(float) / 2


def alphas(model: mujoco.MjModel) -> np.ndarray:
    """Returns each geom's opacity as MuJoCo's rays read it: its material's, or else its own."""
    of_materials = np.append(model.mat_rgba[:, 3], [0])[model.geom_matid]
    return np.where(model.geom_matid < 0, model.geom_rgba[:, 3], of_materials)
