"""Follows rays over a height field, skipping the blocks of cells that they pass above."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.view.camera import primitives
from mjxroll.view.camera.vectors import Vector, along, look_up, reciprocal, select, stored

_NUDGE = 1e-2  # of a cell: how far ahead a ray looks, to tell which cell it is entering


class HeightPyramid:
    """A height field, with the highest point of each block of 1, 2, 4, ... cells a side."""

    def __init__(self, model: mujoco.MjModel, hfield: int) -> None:
        field = model.hfield(hfield)
        self._size, nodes = field.size.copy(), (field.data * field.size[2]).astype(np.float32)
        self._cells = np.array(nodes.shape[::-1]) - 1
        levels = [np.max([nodes[:-1, :-1], nodes[1:, :-1], nodes[:-1, 1:], nodes[1:, 1:]], axis=0)]
        while levels[-1].size > 1:
            even = np.pad(levels[-1], [(0, n % 2) for n in levels[-1].shape], mode="edge")
            levels.append(even.reshape(len(even) // 2, 2, -1, 2).max(axis=(1, 3)))
        self._nodes, self._peaks = nodes.ravel(), np.concatenate([x.ravel() for x in levels])
        self._starts = np.cumsum([0, *(x.size for x in levels[:-1])], dtype=np.int32)

    def enter(self, origin: Vector, direction: Vector, near: Any, far: Any) -> tuple[Any, Vector]:
        """Returns the depth at which each ray enters the field, or infinity, and the normal."""
        x, y, top, base = self._size
        half, per_metre = (x, y, 1.001 * (top + base) / 2), self._cells / (2 * self._size[:2])
        boxed = (*origin[:2], origin[2] - (top - base) / 2)
        first, last = primitives.through_box(boxed, direction, half)
        last = jnp.minimum(last, far)
        start = ((origin[0] + x) * per_metre[0], (origin[1] + y) * per_metre[1], origin[2])
        way = (direction[0] * per_metre[0], direction[1] * per_metre[1], direction[2])

        # The sides and the base are walls, up to the surface.
        entry = along(start, way, first)
        is_wall = (first > near) & (first <= last) & (entry[2] < self._surface(entry)[0])
        wall = primitives.normal(
            primitives.BOX, [primitives.BOX], along(boxed, direction, first), half
        )
        depth = self._march(start, way, jnp.where(is_wall, jnp.inf, jnp.maximum(first, near)), last)
        slopes = self._surface(along(start, way, jnp.where(jnp.isinf(depth), 0, depth)))[1]
        surface = (-slopes[0] * per_metre[0], -slopes[1] * per_metre[1], 1.0)
        return jnp.where(is_wall, first, depth), select(is_wall, wall, surface)

    def _march(self, start: Vector, way: Vector, first: jax.Array, last: jax.Array) -> jax.Array:
        """Returns where rays, in units of cells, first go from above the surface to below it."""
        start, way, rates, last = stored((start, way, tuple(map(reciprocal, way)), last))
        top = len(self._starts) - 1
        nudge = _NUDGE * jnp.minimum(abs(rates[0]), abs(rates[1]))

        def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            t, level, depth = carry
            ahead = along(start, way, jnp.minimum(t + nudge, (t + last) / 2))
            i, j = stored([self._cell(ahead, axis) >> level for axis in range(2)])
            exits = [
                (((index + (rates[axis] > 0)) << level) - start[axis]) * rates[axis]
                for axis, index in enumerate((i, j))
            ]
            # The lower bound keeps a ray moving, where rounding would hold it on an edge.
            end = jnp.clip(jnp.minimum(*exits), jnp.maximum(t + nudge, t * (1 + 1e-6)), last)
            columns = ((self._cells[0] - 1) >> level) + 1
            peak = stored(look_up(self._peaks, look_up(self._starts, level) + j * columns + i))
            end = stored(end)
            is_above = start[2] + jnp.minimum(t * way[2], end * way[2]) > peak
            hit = stored(self._in_cell(start, way, (i, j), t, end, level == 0))
            goes_on, is_done = t < last, jnp.isfinite(hit) & ~is_above & (level == 0)
            descends = ~is_above & (level > 0)
            # A falling ray is clear until it is down to the block's peak.
            clear = jnp.where(way[2] < 0, (peak - start[2]) * rates[2] - nudge, t)
            after = jnp.where(descends, jnp.maximum(t, clear), jnp.where(is_done, jnp.inf, end))
            level = jnp.where(descends, level - 1, jnp.minimum(level + is_above, top))
            return jnp.where(goes_on, after, t), level, jnp.where(goes_on & is_done, hit, depth)

        carry = first, jnp.full(first.shape, top // 2, jnp.int32), jnp.full_like(first, jnp.inf)
        return jax.lax.while_loop(lambda carry: (carry[0] < last).any(), advance, carry)[2]

    def _in_cell(
        self, start: Vector, way: Vector, cell: Vector, t: Any, end: Any, is_cell: Any
    ) -> jax.Array:
        """The height over a cell is linear along a ray, on each side of the cell's diagonal."""
        cell = tuple(jnp.where(is_cell, index, 0) for index in cell)
        offset = (start[0] - cell[0]) - (start[1] - cell[1])
        times = t, jnp.clip(offset * reciprocal(way[1] - way[0]), t, end), end
        corners = self._corners(cell)
        points = [along(start, way, each) for each in times]
        gaps = [point[2] - _on_triangle(point, cell, corners)[0] for point in points]
        # Rounding can put the crossing on the edge between two cells, and in neither.
        gaps[0] = jnp.where(gaps[0] > -1e-3 * self._size[2], jnp.maximum(gaps[0], 1e-9), gaps[0])
        hit = jnp.full_like(t, jnp.inf)
        for k in (1, 0):
            crossing = times[k] + (times[k + 1] - times[k]) * gaps[k] / (gaps[k] - gaps[k + 1])
            hit = jnp.where((gaps[k] > 0) & (gaps[k + 1] <= 0), crossing, hit)
        return hit

    def _cell(self, point: Vector, axis: int) -> jax.Array:
        return jnp.clip(point[axis].astype(jnp.int32), 0, self._cells[axis] - 1)

    def _corners(self, cell: Vector) -> list[jax.Array]:
        stride = self._cells[0] + 1
        first = stored(cell[1] * stride + cell[0])
        return stored([look_up(self._nodes, first + k) for k in (0, 1, stride, stride + 1)])

    def _surface(self, point: Vector) -> tuple[jax.Array, Vector]:
        cell = self._cell(point, 0), self._cell(point, 1)
        return _on_triangle(point, cell, self._corners(cell))


def _on_triangle(point: Vector, cell: Vector, corners: list[jax.Array]) -> tuple[jax.Array, Vector]:
    """Returns the surface's height under a point, and its slopes per cell."""
    (a, b, c, d), u, v = corners, point[0] - cell[0], point[1] - cell[1]
    # MuJoCo splits each cell along the diagonal on which both x and y rise.
    slopes = select(u > v, (b - a, d - b), (d - c, c - a))
    return a + u * slopes[0] + v * slopes[1], slopes
