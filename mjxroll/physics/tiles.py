"""Runs MJX on a CPU a tile of envs at a time, and only on tiles with an active env.

A tile stays in the cache, and a reset costs only the envs that ended. An accelerator is faster on
the whole batch at once, so there this does nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap


def tiled(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """From `function(*arguments)` of one env to `(active, *arguments)`.

    Under `vmap` over two tiles or more, the results of an inactive env mean nothing.
    """
    function = jax.jit(function)

    def plain(active: jax.Array, *arguments: Any) -> Any:
        return function(*arguments)

    if jax.default_backend() != "cpu":
        return plain
    in_tiles = custom_vmap(plain)

    @in_tiles.def_vmap
    def of_batch(envs: int, batched: Any, *given: Any) -> tuple[Any, Any]:
        def spread(has_axis: bool, leaf: jax.Array) -> jax.Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (envs, *leaf.shape))

        if envs < 2 * size:
            axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(batched))
            results = jax.vmap(plain, axes, axis_size=envs)(*given)
        else:
            active, *arguments = jax.tree.map(spread, tuple(batched), given)
            results = _tile_by_tile(jax.vmap(function), size, active, arguments)
        return results, jax.tree.map(lambda _: True, results)

    # Reverse mode can go through neither `custom_vmap` nor a loop of unknown length.
    differentiable = jax.custom_jvp(lambda *given: in_tiles(*given))
    differentiable.defjvp(lambda values, changes: jax.jvp(plain, values, changes))
    return differentiable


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
