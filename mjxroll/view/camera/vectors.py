"""Vectors as tuples of three arrays, with which XLA vectorises over pixels and not over x, y, z."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

_Tree = TypeVar("_Tree")

Vector = tuple[Any, ...]
"""Components that broadcast against each other."""
Matrix = tuple[Vector, ...]
"""Rows."""

TINY = 1e-12
_FEW_ROWS = 48  # up to which a product with one-hot vectors beats gathers, except on a GPU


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


def look_up_all(tables: Any, index: jax.Array) -> Any:
    """Like `look_up`, for each array in a tree of short `[row]` tables."""
    columns, structure = jax.tree.flatten(tables)
    found = [x[0] if isinstance(x, np.ndarray) and (x == x[0]).all() else None for x in columns]
    varying = [i for i, value in enumerate(found) if value is None]
    table = stored(jnp.array([columns[i] for i in varying], float))
    if table.shape[1] <= _FEW_ROWS and jax.default_backend() != "gpu":
        chosen = index.ravel() == jnp.arange(table.shape[1])[:, None]
        values = list(product(table, chosen.astype(float)).reshape(-1, *index.shape))
    else:
        values = stored([look_up(column, index) for column in table])
    for i, value in zip(varying, values, strict=True):
        found[i] = value.astype(jnp.result_type(columns[i]))
    return jax.tree.unflatten(structure, found)


def stored(tree: _Tree) -> _Tree:
    """Returns `tree`. On a CPU, XLA is made to store its arrays, and cannot fuse through them.

    It would otherwise copy their computation into each reader, and not vectorise the copies that
    end in a gather. It fuses through an optimisation barrier, but not through a loop.
    """
    if jax.default_backend() != "cpu":
        return tree
    tree, never = jax.tree.map(jnp.asarray, tree), jax.lax.optimization_barrier(0)
    return jax.lax.fori_loop(0, never, lambda _, x: jax.tree.map(jnp.zeros_like, x), tree)


def product(a: Any, b: Any) -> jax.Array:
    """Multiplies matrices in full precision, which an accelerator otherwise gives up for speed."""
    return jnp.matmul(a, b, precision="highest")
