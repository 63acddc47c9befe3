"""Thins out dense meshes. Under software OpenGL, triangles smaller than a pixel take the time."""

import mujoco
import numpy as np

_COARSEST = 8  # cells along a mesh's longest side
_SMALL = 200  # triangles in a mesh that is not worth thinning


def simplify(model: mujoco.MjModel, budget: int) -> None:
    """Merges nearby vertices, in place, until about `budget` triangles are drawn.

    Ray casting and collision read trees built from the old faces, so the model is then good for
    OpenGL only.
    """
    drawn = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)) & (model.geom_group < 3)
    uses = np.bincount(model.geom_dataid[drawn], minlength=model.nmesh)
    total = int(uses @ model.mesh_facenum)
    if total <= budget:
        return
    for mesh in np.flatnonzero((uses > 0) & (model.mesh_facenum > _SMALL)).tolist():
        _thin(model, mesh, max(_SMALL, int(model.mesh_facenum[mesh]) * budget // total))


def _thin(model: mujoco.MjModel, mesh: int, target: int) -> None:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    start = model.mesh_faceadr[mesh]
    faces = model.mesh_face[start : start + model.mesh_facenum[mesh]]
    unit = (vertices - vertices.min(axis=0)) / np.ptp(vertices, axis=0).max()
    cells = 256.0
    while True:
        cluster = np.unique(
            np.ravel_multi_index((unit * cells).astype(int).T, (257,) * 3), return_inverse=True
        )[1]
        merged = cluster[faces]
        kept = np.flatnonzero((merged != np.roll(merged, 1, axis=1)).all(axis=1))
        if len(kept) <= target or cells <= _COARSEST:
            break
        # A surface's triangles go with the square of the resolution.
        cells = max(_COARSEST, cells * min(0.9, np.sqrt(target / len(kept))))
    sums = np.stack([np.bincount(cluster, column) for column in vertices.T], axis=1)
    vertices[:] = (sums / np.bincount(cluster)[:, None])[cluster]
    for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
        table[start : start + len(kept)] = table[start + kept]
    model.mesh_facenum[mesh] = len(kept)
