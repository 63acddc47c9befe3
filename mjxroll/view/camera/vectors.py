"""Vectors as tuples of three arrays, with which XLA vectorises over pixels and not over x, y, z."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

Vector = tuple[Any, ...]
"""Components that broadcast against each other."""
Matrix = tuple[Vector, ...]
"""Rows."""

TINY = 1e-12


def split(array: Any) -> Vector:
    """Returns the components of a `[..., n]` array."""
    return tuple(array[..., i] for i in range(array.shape[-1]))


def rows(array: Any) -> Matrix:
    """Returns the rows of a `[..., 3, 3]` array."""
    return tuple(split(array[..., i, :]) for i in range(3))


def dot(a: Iterable[Any], b: Iterable[Any]) -> Any:
    first, *others = (x * y for x, y in zip(a, b, strict=True))
    return sum(others, first)


def along(origin: Vector, direction: Vector, distance: Any) -> Vector:
    return tuple(o + distance * d for o, d in zip(origin, direction, strict=True))


def unit(vector: Vector) -> Vector:
    scale = jax.lax.rsqrt(dot(vector, vector) + TINY**2)
    return tuple(x * scale for x in vector)


def rotate(matrix: Matrix, vector: Vector) -> Vector:
    return tuple(dot(row, vector) for row in matrix)


def select(condition: Any, a: Vector, b: Vector) -> Vector:
    return tuple(jnp.where(condition, x, y) for x, y in zip(a, b, strict=True))


def reciprocal(x: Any) -> Any:
    """Returns `1 / x`, which is large and finite where `x` is zero."""
    return 1 / jnp.where(jnp.abs(x) < TINY, TINY, x)


def look_up(table: Any, index: jax.Array) -> jax.Array:
    """Returns `table[index]` for indices that are known to be valid."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def product(a: Any, b: Any) -> jax.Array:
    """Multiplies matrices in full precision, which an accelerator otherwise gives up for speed."""
    return jnp.matmul(a, b, precision="highest")
