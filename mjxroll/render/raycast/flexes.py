"""Flexes and skins for the ray caster, which `mj_multiRay` does not see.

They are the triangles that OpenGL would draw, each tested against the rays in its bounding box.
"""

import dataclasses

import mujoco
import numpy as np

from mjxroll.render.raycast.rays import Bundle, Hits
from mjxroll.render.segmentation import segment_id

_FLEX, _SKIN = int(mujoco.mjtObj.mjOBJ_FLEX), int(mujoco.mjtObj.mjOBJ_SKIN)
_SIDES = 8  # of the tube around a rope's edge
_TESTS_AT_ONCE = 1 << 18
_SEAM = 1e-9  # so that no ray slips between two triangles


@dataclasses.dataclass(frozen=True)
class Triangles:
    """The flexes and skins of one pose.

    Attributes:
        corners: `[triangle, 3, 3]`, in the world.
        ids: `[triangle]`, as a segmentation gives them.
        colours: `[id, 3]`.
    """

    corners: np.ndarray
    ids: np.ndarray
    colours: np.ndarray

    @classmethod
    def of(cls, model: mujoco.MjModel, scene: mujoco.MjvScene) -> "Triangles":
        """The triangles of the flexes and skins that `scene` shows."""
        colours = np.zeros((model.ngeom + model.nflex + model.nskin, 3), np.float32)
        surfaces = {-1: np.zeros((0, 3, 3))}
        for shape in scene.geoms[: scene.ngeom]:
            if shape.objtype in (_FLEX, _SKIN) and shape.rgba[3] > 0:
                surface = _flex if shape.objtype == _FLEX else _skin
                surfaces[segment_id(model, shape)] = surface(model, scene, shape.objid)
                colours[segment_id(model, shape)] = shape.rgba[:3]
        ids = np.repeat(list(surfaces), [len(corners) for corners in surfaces.values()])
        return cls(np.concatenate(list(surfaces.values())), ids, colours)

    def in_front(self, bundle: Bundle, reach: np.ndarray) -> tuple[np.ndarray, Hits]:
        """The rays of a whole band that hit a triangle sooner than at `reach`, and their hits."""
        corners = self.corners - bundle.origin
        edges = np.roll(corners, -1, axis=1) - corners
        normals = np.cross(edges[:, 0], edges[:, 1])
        # A ray is inside a triangle if it is on one side of all three planes through an edge.
        walls = np.cross(corners, edges)
        (left, right), (top, bottom) = _boxes(bundle, corners @ bundle.axes)
        counts = (right - left) * (bottom - top)
        nearest, winners = reach.copy(), np.full(len(reach), -1)
        chunks = np.flatnonzero(np.diff(np.cumsum(counts) // _TESTS_AT_ONCE)) + 1
        for chunk in np.split(np.arange(len(counts)), chunks):
            faces = np.repeat(chunk, counts[chunk])
            within = np.arange(len(faces)) - np.searchsorted(faces, faces)
            rows, columns = np.divmod(within, (right - left)[faces])
            rays = (top[faces] + rows) * len(bundle.x) + left[faces] + columns
            sides = np.einsum("nij,nj->ni", walls[faces], bundle.directions[rays])
            slope = sides.sum(axis=1)
            inside = (sides * slope[:, None] > -_SEAM * slope[:, None] ** 2).all(axis=1)
            faces, rays = faces[inside], rays[inside]
            depth = np.einsum("ij,ij->i", normals[faces], corners[faces, 0]) / slope[inside]
            depth[depth < bundle.near] = np.inf
            np.minimum.at(nearest, rays, depth)
            won = depth == nearest[rays]
            winners[rays[won]] = faces[won]
        rays = np.flatnonzero(winners >= 0)
        normal = normals[winners[rays]]
        normal *= -np.sign(np.einsum("ij,ij->i", normal, bundle.directions[rays]))[:, None]
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
        return rays, Hits(self.ids[winners[rays]], nearest[rays], normal)


def _boxes(bundle: Bundle, local: np.ndarray) -> list[np.ndarray]:
    """The range of columns and the range of rows that each triangle may cover."""
    depths = local[..., 2]
    is_visible, is_whole = (depths > bundle.near).any(axis=1), (depths > 0).all(axis=1)
    boxes = []
    for axis, slopes in enumerate((bundle.x, bundle.y)):
        projected = local[..., axis] / np.where(depths > 0, depths, 1)
        low = np.where(is_whole, projected.min(axis=1), -np.inf)
        high = np.where(is_whole, projected.max(axis=1), np.inf)
        boxes.append(np.searchsorted(slopes, [low, high]) * is_visible)
    return boxes


def _flex(model: mujoco.MjModel, scene: mujoco.MjvScene, flex: int) -> np.ndarray:
    if scene.flexfaceused[flex]:
        faces = scene.flexface.reshape(-1, 3, 3)
        return faces[scene.flexfaceadr[flex] :][: scene.flexfaceused[flex]]
    edges = model.flex_edge[model.flex_edgeadr[flex] :][: model.flex_edgenum[flex]]
    ends = scene.flexvert.reshape(-1, 3)[model.flex_vertadr[flex] + edges]
    return _tubes(ends.astype(float), model.flex_radius[flex])


def _skin(model: mujoco.MjModel, scene: mujoco.MjvScene, skin: int) -> np.ndarray:
    faces = model.skin_face[model.skin_faceadr[skin] :][: model.skin_facenum[skin]]
    return scene.skinvert.reshape(-1, 3)[model.skin_vertadr[skin] + faces]


def _tubes(ends: np.ndarray, radius: float) -> np.ndarray:
    """Triangles around each of `[edge, 2, 3]` segments, with a cone on both ends."""
    along = ends[:, 1] - ends[:, 0]
    along /= np.linalg.norm(along, axis=1, keepdims=True).clip(1e-12)
    across = np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True).clip(1e-12)
    angles = np.linspace(0, 2 * np.pi, _SIDES + 1)[:, None, None]
    ring = radius * (np.cos(angles) * across + np.sin(angles) * np.cross(along, across))
    first, last = ends[:, 0] + ring, ends[:, 1] + ring
    triangles = (
        (first[:-1], first[1:], last[:-1]),
        (last[:-1], first[1:], last[1:]),
        (first[1:], first[:-1], ends[:, 0] - radius * along),
        (last[:-1], last[1:], ends[:, 1] + radius * along),
    )
    return np.stack([np.stack(np.broadcast_arrays(*x), axis=2) for x in triangles]).reshape(
        -1, 3, 3
    )
