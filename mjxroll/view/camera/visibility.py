"""Finds the nearest surface along each pixel's ray."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.view.camera import primitives
from mjxroll.view.camera.lens import Frame, Lens
from mjxroll.view.camera.scenery import Scenery
from mjxroll.view.camera.vectors import Vector, select

_UNROLLED = 8  # shapes of one type, in one pass over the pixels


class Shapes(NamedTuple):
    """One env's shapes as its camera has them. Every array is `[shape]`."""

    frames: Frame
    sizes: Vector
    shown: jax.Array


class Hits(NamedTuple):
    """What each pixel sees, as `[height, width]` arrays.

    Attributes:
        depth: In m; that of the far plane for the background.
        shape: An index among the scenery's shapes; their number for the background.
        triangle: Of a mesh, or else -1. It is None if there are no meshes.
        slope: The normal of a height field, in its frame. It is None if there are none.
    """

    depth: jax.Array
    shape: jax.Array
    triangle: jax.Array | None = None
    slope: Vector | None = None


def nearest(scenery: Scenery, lens: Lens, shapes: Shapes, near: Any) -> Hits:
    """Returns the first surface that faces each ray, beyond the depth `near`."""
    size, count = (lens.height, lens.width), len(scenery.ids)
    depth, shape = jnp.full(size, lens.far), jnp.full(size, count, jnp.int32)
    triangle, slope = None, None

    def draw(entry: Any, carry: Any, each: tuple[jax.Array, Shapes]) -> tuple[Any, None]:
        index, (frame, half, shown) = each
        t = entry(*lens.rays(frame, lens.grid), half)
        return select(shown & (t > near) & (t < carry[0]), (t, index), carry), None

    for kind, entry in primitives.ENTRY.items():
        if (ids := np.flatnonzero(scenery.kinds == kind).astype(np.int32)).size:
            chosen = jax.tree.map(lambda x, ids=ids: x[ids], shapes)
            (depth, shape), _ = jax.lax.scan(
                functools.partial(draw, entry), (depth, shape), (ids, chosen), unroll=_UNROLLED
            )
    for index, field in scenery.height_fields.items():
        frame, _, shown = jax.tree.map(lambda x, index=index: x[index], shapes)
        t, normal = field.enter(*lens.rays(frame, lens.grid), near, jnp.where(shown, depth, 0))
        is_nearer = t < depth
        depth, shape = select(is_nearer, (t, jnp.int32(index)), (depth, shape))
        slope = normal if slope is None else select(is_nearer, normal, slope)
    if scenery.meshes is not None:
        depth, mesh, triangle = scenery.meshes.nearest(
            lens, shapes.frames, shapes.shown, near, depth
        )
        shape = jnp.where(triangle < 0, shape, mesh)
    return Hits(depth, shape, triangle, slope)
