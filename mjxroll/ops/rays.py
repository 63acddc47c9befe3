"""Where rays meet meshes and height fields, as MuJoCo's `mj_ray` finds it, for every back end.

Rays are given in the shape's own frame, as `[..., 3]` origins and unit directions. Each function
returns the `[...]` distances to the first surface ahead, or infinity where there is none.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops.height_fields import HeightField

Array = jax.Array

_TINY = 1e-12
_CELLS_PER_LEG = 16


def triangles(origin: Array, direction: Array, corners: np.ndarray) -> Array:
    """`corners` is `[triangle, 3, 3]`. Both sides of a triangle are seen."""
    first, second = (corners[:, 1] - corners[:, 0]), (corners[:, 2] - corners[:, 0])
    offset, direction = origin[..., None, :] - corners[:, 0], direction[..., None, :]
    p, q = jnp.cross(direction, second), jnp.cross(offset, first)
    factors = (offset, p), (direction, q), (second, q)
    u, v, t = (_divide(_dot(a, b), _dot(first, p)) for a, b in factors)
    slack = 1e-6  # so that rounding opens no crack along a shared edge
    is_real = (u >= -slack) & (v >= -slack) & (u + v <= 1 + slack) & (_dot(first, p) != 0)
    return _first((t, is_real)).min(axis=-1)


def height_field(origin: Array, direction: Array, size: np.ndarray, field: HeightField) -> Array:
    """Follows one ray over a height field of MuJoCo's `size`.

    The ray's height over the surface is linear between the edges of triangles, so the hit is exact.
    """
    low, high = -size[[0, 1, 3]], size[:3] + np.array([0, 0, 1e-3])
    near, far = _slabs(origin, direction, low, high)
    # The search only chooses a triangle, and so needs no gradient.
    span = jax.lax.stop_gradient((origin, direction, jnp.maximum(near, 0), far))
    starts_above, ends = _bracket(*span, size, field)
    is_found = jnp.isfinite(ends[1])
    ends = jnp.where(is_found, ends, 0)
    gaps = _gap(origin, direction, ends, field)
    surface = ends[0] + (ends[1] - ends[0]) * jnp.clip(_divide(gaps[0], gaps[0] - gaps[1]), 0, 1)
    # A ray that begins under the surface meets the sides or the base, coming in or going out.
    is_under = (near <= far) & ~starts_above
    enters, leaves = _slabs(origin, direction, low, high * np.array([1, 1, 0]))
    meets_base = is_under & (enters <= leaves)
    walls = (near, is_under), (far, is_under), (enters, meets_base), (leaves, meets_base)
    return _first((surface, is_found), *walls)


def _bracket(
    origin: Array, direction: Array, start: Array, stop: Array, size: np.ndarray, field: HeightField
) -> tuple[Array, Array]:
    """Returns whether a ray starts above a field, and where it crosses the edges around its hit."""
    (u, v), (du, dv) = (origin[:2] + size[:2]) / field.cell, direction[:2] / field.cell
    lines, rates = jnp.stack([u, v, u - v]), jnp.stack([du, dv, du - dv])
    leg = _CELLS_PER_LEG / jnp.maximum(jnp.abs(rates).max(), 1e-6)
    starts_above = _gap(origin, direction, start, field) > 0

    def search(ends: Array) -> Array:
        begin, end = ends[0], jnp.minimum(ends[0] + leg, stop)
        counts = np.arange(_CELLS_PER_LEG + 2)[:, None]
        ahead = jnp.floor(lines + rates * begin) + jnp.sign(rates) * counts
        t = jnp.append(jnp.clip(_divide(ahead - lines, rates), begin, end), end)
        has_crossed = (_gap(origin, direction, t, field) > 0) != starts_above
        after = jnp.where((t > begin) & has_crossed, t, jnp.inf).min()
        return jnp.stack([jnp.where((t < after) & ~has_crossed, t, begin).max(), after])

    def goes_on(ends: Array) -> Array:
        # The last test fails only for a diverged ray, whose leg would be lost in rounding.
        return (ends[0] < stop) & jnp.isinf(ends[1]) & (ends[0] + leg > ends[0])

    return starts_above, jax.lax.while_loop(goes_on, search, jnp.stack([start, jnp.inf]))


def _gap(origin: Array, direction: Array, t: Array, field: HeightField) -> Array:
    point = origin + t[..., None] * direction
    return point[..., 2] - field.at(point[..., :2])


def _slabs(origin: Array, direction: Array, low: Any, high: Any) -> tuple[Array, Array]:
    """Returns where the ray's line enters and leaves a box."""
    a, b = _divide(low - origin, direction), _divide(high - origin, direction)
    return jnp.minimum(a, b).max(axis=-1), jnp.maximum(a, b).min(axis=-1)


def _first(*hits: tuple[Array, Array]) -> Array:
    return jnp.stack([jnp.where(is_real & (t >= 0), t, jnp.inf) for t, is_real in hits]).min(axis=0)


def _divide(a: Any, b: Any) -> Array:
    return a / jnp.where(jnp.abs(b) < _TINY, _TINY, b)


def _dot(a: Any, b: Any) -> Array:
    return jnp.sum(a * b, axis=-1)
