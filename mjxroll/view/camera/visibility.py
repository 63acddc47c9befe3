"""Finds the nearest surface along each pixel's ray."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.view.camera import primitives
from mjxroll.view.camera.lens import Frame, Lens
from mjxroll.view.camera.scenery import Scenery
from mjxroll.view.camera.vectors import Vector, select, stored

_AT_ONCE = 8  # shapes of one type, in one pass over the pixels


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
        ids, (frame, half, shown) = each[0], jax.tree.map(lambda x: x[:, None, None], each[1])
        t = entry(*lens.rays(frame, lens.grid), half)
        for index, own in zip(ids, stored(jnp.where(shown & (t > near), t, jnp.inf)), strict=True):
            carry = select(own < carry[0], (own, index), carry)
        return stored(carry), None

    for kind, entry in primitives.ENTRY.items():
        if (ids := np.flatnonzero(scenery.kinds == kind).astype(np.int32)).size:
            passes = -(-len(ids) // _AT_ONCE)
            ids = np.resize(ids, (passes, -(-len(ids) // passes)))
            chosen = stored(jax.tree.map(lambda x, ids=ids: x[ids], shapes))
            each = functools.partial(draw, entry)
            (depth, shape), _ = jax.lax.scan(each, (depth, shape), (ids, chosen))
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
    return stored(Hits(depth, shape, triangle, slope))
