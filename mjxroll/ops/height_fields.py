"""Reads a height field between its nodes, along the triangles that MuJoCo collides with."""

from typing import Any

import jax.numpy as jnp
import numpy as np


class HeightField:
    """`[y, x]` heights in metres, on a grid about the origin whose cells are `[2]` metres wide."""

    def __init__(self, heights: np.ndarray, cell: Any) -> None:
        self.cell, self._last = np.broadcast_to(cell, 2), np.array(heights.shape[::-1]) - 1
        # One object for every lookup, so that a compiled program holds the heights once.
        self._table = heights.astype(np.float32).ravel()

    def at(self, xy: Any, xp: Any = jnp) -> Any:
        """Returns the `[...]` heights at `[..., 2]` positions. Beyond the grid, its edge's."""
        last, columns = self._last, int(self._last[0]) + 1
        at = xp.clip(xy / self.cell + last / 2, 0, last)
        corner = xp.minimum(xp.floor(at), last - 1)
        u, v = (at - corner)[..., 0], (at - corner)[..., 1]
        first = corner[..., 1].astype(int) * columns + corner[..., 0].astype(int)
        # MuJoCo splits each cell along the diagonal on which both x and y rise.
        nodes = xp.stack([first, first + xp.where(u > v, 1, columns), first + columns + 1])
        low, side, high = xp.take(self._table, nodes, mode="clip")
        return low + xp.maximum(u, v) * (side - low) + xp.minimum(u, v) * (high - side)
