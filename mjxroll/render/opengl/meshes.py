"""Simplifies dense meshes. Under software OpenGL, triangles smaller than a pixel take the time."""

import functools
import hashlib
from typing import NamedTuple

import mujoco
import numpy as np

from mjxroll.env.runtime.lifetime import Cache

_SMALL = 200  # triangles in a mesh that is not worth simplifying
# The tolerance is a fraction of a mesh's size. A curved surface's error is inversely proportional
# to its number of triangles, so the tolerance is this number divided by the budget, up to a limit.
_TOLERANCE_TIMES_BUDGET, _MAX_TOLERANCE = 900, 0.03

# For 100 rounds, the library collapses the edges whose squared quadric error is below
# 1e-9 * (round + 3) ** aggressiveness. So scaling a mesh makes the last limit a chosen tolerance.
_AGGRESSIVENESS = 3
_LAST_LIMIT = np.sqrt(1e-9 * 102**_AGGRESSIVENESS)

_CREASE_COSINE, _MAX_NEIGHBOURS = 0.8, 12

# Its lock matters too: the library keeps its mesh in globals, and a film uses several threads.
_cache = Cache(512)


class _Mesh(NamedTuple):
    """`[n, 3]` vertices and faces, and the index of the original normal for each face's corners."""

    vertices: np.ndarray
    faces: np.ndarray
    face_normals: np.ndarray


def simplify(model: mujoco.MjModel, budget: int) -> None:
    """Collapses edges, in place, until about `budget` triangles are drawn or a shape would suffer.

    Ray casting and collision read trees built from the old faces, so the model is then good for
    OpenGL only.
    """
    drawn = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)) & (model.geom_group < 3)
    uses = np.bincount(model.geom_dataid[drawn], minlength=model.nmesh)
    total = int(uses @ model.mesh_facenum)
    if total <= budget:
        return
    chosen = (uses > 0) & (model.mesh_facenum > _SMALL) & ~_has_mapped_texture(model, drawn)
    for mesh in np.flatnonzero(chosen).tolist():
        target = max(_SMALL, int(model.mesh_facenum[mesh]) * budget // total)
        _simplify_mesh(model, mesh, target, min(_TOLERANCE_TIMES_BUDGET / budget, _MAX_TOLERANCE))


def _has_mapped_texture(model: mujoco.MjModel, drawn: np.ndarray) -> np.ndarray:
    """Returns `[nmesh]`, true where moving the vertices would distort a texture."""
    textured = np.flatnonzero((model.mat_texid >= 0).any(axis=1))
    meshes = model.geom_dataid[drawn & np.isin(model.geom_matid, textured)]
    return np.isin(np.arange(model.nmesh), meshes) & (model.mesh_texcoordadr >= 0)


def _simplify_mesh(model: mujoco.MjModel, mesh: int, target: int, tolerance: float) -> None:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    normals = model.mesh_normal[model.mesh_normaladr[mesh] :][: model.mesh_normalnum[mesh]]
    start = model.mesh_faceadr[mesh]
    arrays = vertices, model.mesh_face[start:][: model.mesh_facenum[mesh]], normals
    key = *(hashlib.sha256(array.tobytes()).digest() for array in arrays), target, tolerance
    new = _cache.get(key, functools.partial(_collapse_edges, *arrays, target, tolerance))
    if new is not None:
        vertices[: len(new.vertices)] = new.vertices
        model.mesh_face[start:][: len(new.faces)] = new.faces
        model.mesh_facenormal[start:][: len(new.faces)] = new.face_normals
        model.mesh_facenum[mesh] = len(new.faces)


def _collapse_edges(
    vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, target: int, tolerance: float
) -> _Mesh | None:
    """Returns the simplified mesh, or None if it is better left whole."""
    import fast_simplification
    from scipy import spatial  # slow to import

    # Files repeat a vertex for each of its normals, and the copies must move together.
    vertices, welded = np.unique(vertices, axis=0, return_inverse=True)
    faces = welded.ravel()[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    if len(faces) <= target:
        return None
    scale = _LAST_LIMIT / (tolerance * float(np.ptp(vertices, axis=0).max()))
    vertices, faces = fast_simplification.simplify(
        vertices.astype(float) * scale,
        faces,
        target_count=target,
        agg=_AGGRESSIVENESS,
        preserve_border=True,  # where one colour's mesh meets another's
    )
    if not len(faces):
        return None
    vertices = vertices / scale
    # The model has no room for more normals, so each corner takes the nearest of the old ones.
    nearest = spatial.KDTree(normals).query(_corner_normals(vertices, faces))[1]
    return _Mesh(vertices.astype(np.float32), faces, np.reshape(nearest, (-1, 3)).astype(np.int32))


def _corner_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Returns `[face * 3, 3]`: the mean normal of the faces around a corner, up to any crease."""
    a, b, c = vertices[faces].transpose(1, 0, 2)
    order = np.argsort(faces.ravel(), kind="stable")
    vertex, weighted = faces.ravel()[order], np.cross(b - a, c - a)[order // 3]
    unit, sums = _normalized(weighted), weighted.copy()
    for shift in range(1, _MAX_NEIGHBOURS + 1):
        i = np.flatnonzero(vertex[shift:] == vertex[:-shift])
        i = i[(unit[i] * unit[i + shift]).sum(axis=1) > _CREASE_COSINE]
        sums[i] += weighted[i + shift]
        sums[i + shift] += weighted[i]
    return _normalized(sums)[np.argsort(order)]


def _normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
