"""Masked updates of an env's arrays, and indexing that XLA compiles well."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

_Tree = TypeVar("_Tree")
_MAX_SLICES = 12


def tree_where(condition: Any, new: _Tree, old: _Tree) -> _Tree:
    """Returns the leaves of `new` if the scalar `condition` is true, and else those of `old`."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def update_where(condition: Any, update: Callable[[], _Tree], old: _Tree, skip: bool) -> _Tree:
    """Returns `update()` where `condition` is true, and `old` elsewhere.

    With `skip`, the update does not run at all if the condition is false for every env of a batch.
    """
    if condition is True:
        return update()
    if not skip:
        return tree_where(condition, update(), old)
    return jax.lax.cond(
        _anywhere(condition), lambda: tree_where(condition, update(), old), lambda: old
    )


def all_finite(tree: Any) -> jax.Array:
    """Returns whether no leaf holds a NaN or an infinity."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.all(jnp.isfinite(leaf)) for leaf in floats], bool))


def finite_or_zero(tree: _Tree) -> _Tree:
    """Replaces NaNs and infinities with zeros."""

    def clean(leaf: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.where(jnp.isfinite(leaf), leaf, 0) if is_float else leaf

    return jax.tree.map(clean, tree)


def take(array: Any, rows: np.ndarray) -> Any:
    """Returns `array[rows]`, as a slice if possible, since XLA fuses slices but not gathers."""
    flat = rows.ravel()
    if flat.size and np.array_equal(flat, np.arange(flat[0], flat[0] + flat.size)):
        return array[flat[0] : flat[0] + flat.size].reshape(rows.shape + array.shape[1:])
    return array[rows]


def put(array: jax.Array, rows: np.ndarray, values: jax.Array) -> jax.Array:
    """Returns `array.at[rows].set(values)` without a scatter, which is slow batched on a CPU."""
    sources = np.arange(len(array))
    sources[rows] = len(array) + np.arange(len(rows))
    breaks = (np.diff(sources) != 1) | (sources[1:] == len(array))
    runs = np.split(sources, 1 + np.flatnonzero(breaks))
    if len(runs) > _MAX_SLICES:
        return jnp.concatenate([array, values])[sources]
    return jnp.concatenate(
        [
            take(array, run) if run[0] < len(array) else take(values, run - len(array))
            for run in runs
        ]
    )


@custom_vmap
def _anywhere(flag: jax.Array) -> jax.Array:
    """Reduces a flag over the batch, so that a `cond` on it stays a `cond` under `vmap`."""
    return flag


@_anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: list[bool], flag: jax.Array) -> tuple[jax.Array, bool]:
    return _anywhere(jnp.any(flag, axis=0)), False
