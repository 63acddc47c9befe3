"""Shapes drawn over a replay, as rows of numbers that a trajectory can carry."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

SPHERE = 1
ARROW = 2

# The columns of a row. Recordings store rows, so this layout is part of their format.
KIND = 0
POS = slice(1, 4)
VECTOR = slice(4, 7)
RADIUS = 7
RGBA = slice(8, 12)
WIDTH = 12


def sphere(pos: ArrayLike, radius: ArrayLike, rgba: ArrayLike) -> jax.Array:
    """A `[12]` row for a sphere at `pos` (world frame, metres)."""
    return _row(SPHERE, pos, jnp.zeros(3), radius, rgba)


def arrow(pos: ArrayLike, vector: ArrayLike, radius: ArrayLike, rgba: ArrayLike) -> jax.Array:
    """A `[12]` row for an arrow from `pos` to `pos + vector` (world frame, metres)."""
    return _row(ARROW, pos, vector, radius, rgba)


def _row(kind: int, *parts: ArrayLike) -> jax.Array:
    return jnp.concatenate([jnp.ravel(jnp.asarray(part, float)) for part in (kind, *parts)])
