"""Masked updates of an env's arrays, and indexing that XLA compiles well."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

_Tree = TypeVar("_Tree")
_MAX_SLICES = 12


def tree_where(condition: Any, new: _Tree, old: _Tree) -> _Tree:
    """Returns the leaves of `new` if the scalar `condition` is true, and else those of `old`."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def all_finite(tree: Any) -> jax.Array:
    """Returns whether no leaf holds a NaN or an infinity."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.all(jnp.isfinite(leaf)) for leaf in floats], bool))


def differs(a: _Tree, b: _Tree) -> jax.Array:
    """Returns whether two trees of one structure differ in any entry."""
    unequal = jax.tree.map(lambda x, y: jnp.any(x != y), a, b)
    return jnp.any(jnp.array(jax.tree.leaves(unequal), bool))


def finite_or_zero(tree: _Tree) -> _Tree:
    """Replaces NaNs and infinities with zeros."""

    def clean(leaf: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.where(jnp.isfinite(leaf), leaf, 0) if is_float else leaf

    return jax.tree.map(clean, tree)


def take(array: Any, rows: np.ndarray) -> Any:
    """Returns `array[rows]`, as a slice if possible, since XLA fuses slices but not gathers."""
    flat = rows.ravel()
    strides = set(np.diff(flat).tolist()) or {1}
    if not flat.size or len(strides) > 1 or min(strides) < 0 or flat[0] < 0:
        return array[rows]
    (stride,), shape = strides, rows.shape + array.shape[1:]
    first, stop = int(flat[0]), int(flat[-1]) + 1
    if not isinstance(array, jax.Array):
        return array[first:stop:stride].reshape(shape) if stride else array[rows]
    part = jax.lax.slice_in_dim(array, first, stop, stride or 1)
    return part.reshape(shape) if stride else jnp.broadcast_to(part, shape)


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
