"""Finds the triangle that each pixel sees, at a cost that follows the pixels that meshes cover.

Triangles are stored in clusters of neighbours. Each cluster's box is projected to a rectangle of
pixels, and only those pixels' rays are tested against its triangles.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.scene.compiled_assets import mesh_triangles
from mjxroll.view.camera.lens import Frame, Lens
from mjxroll.view.camera.vectors import Vector, along, dot, look_up, rotate, split, stored

_CLUSTER = 16
_PAIRS_AT_ONCE = 1024
_OVERLAP = 1e-5  # of the scene's extent: triangles grow by it, so that rounding opens no crack


class Meshes:
    """The triangles of a scene's meshes.

    Args:
        meshes: Shape's index -> its mesh's id.
        textured: Whether to keep the texture coordinates.
    """

    def __init__(self, model: mujoco.MjModel, meshes: Mapping[int, int], textured: bool) -> None:
        ids = sorted({*meshes.values()})
        faces = [model.mesh_faceadr[mesh] + _clusters(mesh_triangles(model, mesh)) for mesh in ids]
        starts = np.cumsum([0, *map(len, faces)])
        own = [np.arange(*starts[ids.index(mesh) :][:2]) for mesh in meshes.values()]
        # Shapes with one mesh share its clusters.
        self._cluster = np.concatenate(own).astype(np.int32)
        self._shape = np.repeat(list(meshes), list(map(len, own))).astype(np.int32)

        face, owner = np.concatenate(faces), np.repeat(ids, np.diff(starts))[:, None, None]
        corners = model.mesh_vert[model.mesh_vertadr[owner] + model.mesh_face[face]].astype(float)
        overlap = _OVERLAP * model.stat.extent
        low, high = corners.min(axis=(1, 2)) - overlap, corners.max(axis=(1, 2)) + overlap
        boxes = np.stack([high + low, high - low])[:, self._cluster] / 2
        self._centre, self._half = (tuple(each.T.astype(np.float32, "C")) for each in boxes)
        planes = _planes(corners, overlap)
        self._planes = np.float32(planes.reshape(*face.shape, 12).swapaxes(1, 2).copy())
        self._maps = None
        if textured:
            starts = model.mesh_texcoordadr[owner]
            uv = model.mesh_texcoord[
                np.where(starts < 0, 0, starts + model.mesh_facetexcoord[face])
            ]
            maps = (uv[:, :, 1:] - uv[:, :, :1]).swapaxes(2, 3) @ planes[:, :, 1:]
            maps[..., 3] += uv[:, :, 0]
            self._maps = np.float32(maps.reshape(-1, 8))

    def nearest(
        self, lens: Lens, frames: Frame, shown: jax.Array, near: Any, depth: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns each pixel's depth, shape and triangle. The triangle is -1 if none is nearer.

        Args:
            frames, shown: For each shape, its pose and whether it is drawn.
            near, depth: For each pixel, the depths between which a triangle counts.
        """
        shape, size = depth.shape, depth.size
        (left, columns), (top, lines) = stored(self._rectangles(lens, frames))
        counts = jnp.where(shown[self._shape], columns * lines, 0)
        ends, near = jnp.cumsum(counts), jnp.broadcast_to(near, shape).ravel()

        def test(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            done, depth, found = carry
            pair = done + jnp.arange(_PAIRS_AT_ONCE, dtype=ends.dtype)
            item = stored(jnp.minimum(jnp.searchsorted(ends, pair, side="right"), len(ends) - 1))
            end, width, first_row, first_column, owner, cluster = stored(
                [look_up(x, item) for x in (ends, columns, top, left, self._shape, self._cluster)]
            )
            row, column = jnp.divmod(end - 1 - pair, jnp.maximum(width, 1))
            row, column = stored((row + first_row, column + first_column))
            pixel = stored(jnp.where(pair < ends[-1], row * lens.width + column, size))
            frame = stored(jax.tree.map(lambda x: look_up(x, owner), frames))
            rays = stored(
                (*lens.rays(frame, lens.at(column, row)), near.at[pixel].get(mode="clip"))
            )
            planes = stored(look_up(self._planes, cluster))
            origin, direction, beyond = jax.tree.map(lambda x: x[:, None], rays)
            depths = stored(_enter(origin, direction, beyond, planes))
            t, place = stored((depths.min(axis=1), depths.argmin(axis=1)))
            nearer = depth.at[pixel].min(t, mode="drop")
            wins = jnp.isfinite(t) & (t == nearer.at[pixel].get(mode="clip"))
            triangle = jnp.where(wins, item * _CLUSTER + place, -1).astype(jnp.int32)
            found = jnp.where(nearer < depth, -1, found).at[pixel].max(triangle, mode="drop")
            return done + _PAIRS_AT_ONCE, nearer, found

        start = jnp.zeros((), ends.dtype), depth.ravel(), jnp.full(size, -1, jnp.int32)
        _, depth, found = jax.lax.while_loop(lambda carry: carry[0] < ends[-1], test, start)
        item, place = jnp.divmod(jnp.maximum(found, 0).reshape(shape), _CLUSTER)
        triangle = look_up(self._cluster, item) * _CLUSTER + place
        triangle = jnp.where(found.reshape(shape) < 0, -1, triangle)
        return depth.reshape(shape), look_up(self._shape, item), triangle

    def normal(self, triangle: jax.Array) -> Vector:
        cluster, place = jnp.divmod(jnp.maximum(triangle, 0), _CLUSTER)
        return stored(tuple(jnp.asarray(self._planes)[cluster, axis, place] for axis in range(3)))

    def texture_coordinates(self, triangle: jax.Array, point: Vector) -> Vector:
        maps = stored(split(look_up(self._maps, jnp.maximum(triangle, 0))))
        return dot(maps[:3], point) + maps[3], dot(maps[4:7], point) + maps[7]

    def _rectangles(self, lens: Lens, frames: Frame) -> list[tuple[jax.Array, jax.Array]]:
        """Returns the first pixel that each cluster may cover, and how many, along x and y."""
        axes, eye = stored(jax.tree.map(lambda x: look_up(x, jnp.asarray(self._shape)), frames))
        *across, z = rotate(axes, tuple(map(jnp.subtract, self._centre, eye)))
        reach = dot(map(abs, axes[2]), self._half)
        nearest, farthest = jnp.maximum(z - reach, lens.near), z + reach
        is_in_range, spans = (farthest > lens.near) & (nearest < lens.far), []
        for axis, count in enumerate((lens.width, lens.height)):
            if lens.orthographic:
                half = dot(map(abs, axes[axis]), self._half)
                low, high = across[axis] - half, across[axis] + half
            else:
                # Bounds are tightest about the ray, among the image's, that is nearest the box.
                first, last = (lens.at(edge, edge)[axis] for edge in (-1, count))
                slope = jnp.clip(across[axis] / jnp.maximum(z, lens.near), first, last)
                half = dot(map(abs, along(axes[axis], axes[2], -slope)), self._half)
                low, high = (across[axis] - slope * z + side * half for side in (-1, 1))
                low = slope + low / jnp.where(low < 0, nearest, farthest)
                high = slope + high / jnp.where(high > 0, nearest, farthest)
            first, last = (x * lens.focal[axis] + lens.centre[axis] for x in (low, high))
            first, last = jnp.maximum(jnp.ceil(first), 0), jnp.minimum(jnp.floor(last), count - 1)
            covers = is_in_range & (first <= last)  # false for NaN too
            first, length = (jnp.where(covers, x, 0) for x in (first, last - first + 1))
            spans.append((first.astype(jnp.int32), length.astype(jnp.int32)))
        return spans


def _enter(origin: Vector, direction: Vector, near: jax.Array, planes: jax.Array) -> jax.Array:
    """Returns the `[ray, triangle]` depths at which rays meet the fronts of their triangles."""
    face, first, second = ([planes[:, 4 * i + j] for j in range(4)] for i in range(3))
    rate = dot(face[:3], direction)
    t = -(dot(face[:3], origin) + face[3]) / rate
    point = along(origin, direction, t)
    u, v = (dot(edge[:3], point) + edge[3] for edge in (first, second))
    return jnp.where((rate < 0) & (t > near) & (u >= 0) & (v >= 0) & (u + v <= 1), t, jnp.inf)


def _clusters(corners: np.ndarray) -> np.ndarray:
    """Returns `[cluster, _CLUSTER]` indices of triangles whose boxes are alike. Some repeat."""
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    pending, found = [np.resize(np.arange(len(boxes)), len(boxes) + -len(boxes) % _CLUSTER)], []
    while pending:
        if len(group := pending.pop()) == _CLUSTER:
            found.append(group)
            continue
        own = boxes[group]
        group = group[own[:, np.ptp(own, axis=0).argmax()].argsort()]
        pending += np.split(group, [len(group) // (2 * _CLUSTER) * _CLUSTER])
    return np.stack(found)


def _planes(corners: np.ndarray, overlap: float) -> np.ndarray:
    """Returns `[..., 3, 4]` affine maps to a point's height over a triangle, and its (u, v)."""
    a, b, c = np.moveaxis(corners, -2, 0)
    normal = np.cross(b - a, c - a)
    area = np.linalg.norm(normal, axis=-1, keepdims=True)
    is_flat = area < overlap**2
    normal = np.where(is_flat, 0, normal) / (area := np.where(is_flat, 1, area))
    u, v = np.cross(c - a, normal) / area, np.cross(normal, b - a) / area
    slack = [overlap * np.linalg.norm(x, axis=-1, keepdims=True) for x in (u, v, u + v)]
    slack = [np.minimum(each, 0.05) for each in slack]  # or a sliver would grow into a needle
    axes = np.stack([normal, u, v], axis=-2)
    planes = np.concatenate([axes, -axes @ a[..., None]], axis=-1)
    planes[..., 1:, 3] += np.concatenate(slack[:2], axis=-1)
    planes[..., 1:, :] /= 1 + np.sum(slack, axis=0)[..., None]
    return planes
