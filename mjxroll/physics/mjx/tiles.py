"""Runs MJX on a CPU a tile of envs at a time, and only on tiles with an active env.

A tile stays in the cache, and a reset costs only the envs that ended. An accelerator is faster on
the whole batch at once, so there this does nothing.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

_envs = contextvars.ContextVar("envs", default=0)


@contextlib.contextmanager
def batch_of(envs: int) -> Iterator[None]:
    """Promises that what is traced in the block is under a `vmap` over so many envs.

    Reverse mode cannot go through a `custom_vmap` that no `vmap` has resolved.
    """
    token = _envs.set(envs)
    try:
        yield
    finally:
        _envs.reset(token)


def tiled(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Wraps `function(*arguments)` of one env as a function of `(active, *arguments)`.

    In a batch of two tiles or more, the results of an inactive env are undefined.
    """
    function = jax.jit(function)
    whole = jax.vmap(function)
    in_tiles = custom_vmap(lambda active, *arguments: function(*arguments))

    @jax.custom_jvp
    def of_batch(active: jax.Array, *arguments: Any) -> Any:
        return _tile_by_tile(whole, size, active, arguments)

    of_batch.defjvp(lambda values, changes: jax.jvp(whole, values[1:], changes[1:]))

    @in_tiles.def_vmap
    def _(envs: int, batched: Any, *given: Any) -> tuple[Any, Any]:
        def spread(has_axis: bool, leaf: jax.Array) -> jax.Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (envs, *leaf.shape))

        results = of_batch(*jax.tree.map(spread, tuple(batched), given))
        return results, jax.tree.map(lambda _: True, results)

    def call(active: jax.Array, *arguments: Any) -> Any:
        pays = _envs.get() >= 2 * size and jax.default_backend() == "cpu"
        return in_tiles(active, *arguments) if pays else function(*arguments)

    return call


def _tile_by_tile(function: Callable[..., Any], size: int, active: jax.Array, inputs: Any) -> Any:
    envs = len(active)
    # The active envs, and then an index past the end, whose results are dropped.
    (order,) = jnp.nonzero(active, size=envs + -envs % size, fill_value=envs)
    tiles = order.reshape(-1, size)

    def tile(index: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.at[tiles[index]].get(mode="clip"), inputs)

    def run(index: jax.Array, results: Any) -> Any:
        def store(whole: jax.Array, part: jax.Array) -> jax.Array:
            return whole.at[tiles[index]].set(part, mode="drop")

        return jax.tree.map(store, results, function(*tile(index)))

    shapes = jax.eval_shape(lambda: function(*tile(0)))
    empty = jax.tree.map(lambda part: jnp.zeros((envs, *part.shape[1:]), part.dtype), shapes)
    return jax.lax.fori_loop(0, -(-active.sum() // size), run, empty)
