"""Runs a function of one env only for the envs of a batch that need it, a tile of them at a time.

Under `vmap`, a branch runs for every env. But in a step few envs end or are pushed, so they are
gathered into a small tile of fixed size, and the branch runs on as many tiles as they fill.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from mjxroll.ops.masks import tree_where

_Tree = TypeVar("_Tree")
_Leaves = list[jax.Array]

_MIN_TILE, _TILES_PER_BATCH, _MIN_TILES = 16, 16, 4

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


def promised_envs() -> int:
    """The number of envs that `batch_of` has promised, or 0."""
    return _envs.get()


def update_where(condition: Any, update: Callable[[], _Tree], old: _Tree) -> _Tree:
    """Returns `update()` if `condition` is true for this env, and otherwise `old`.

    The update does not run at all if the condition is false for the whole batch. In a large batch
    it runs only on tiles of the envs for which it is true.
    """
    if condition is True:
        return update()
    size = max(_MIN_TILE, _envs.get() // _TILES_PER_BATCH)
    if _envs.get() < _MIN_TILES * size:
        return jax.lax.cond(
            _anywhere(condition), lambda: tree_where(condition, update(), old), lambda: old
        )

    leaves, structure = jax.tree.flatten(old)
    changed: list[int] = []

    def changed_leaves() -> _Leaves:
        new = jax.tree.leaves(jax.tree.map(lambda _, leaf: leaf, old, update()))
        changed.extend(i for i, leaf in enumerate(new) if leaf is not leaves[i])
        return [jnp.asarray(new[i], jnp.result_type(leaves[i])) for i in changed]

    with batch_of(0):  # a tile is not split again
        traced = jax.make_jaxpr(changed_leaves)()
    # What the update closes over becomes its arguments, unless it is one of the updated leaves.
    places = {id(leaves[i]): place for place, i in enumerate(changed)}
    sources: list[int | None] = []
    inputs: _Leaves = []
    for value in traced.consts:
        if isinstance(value, jax.core.Tracer) and id(value) not in places:
            places[id(value)] = len(changed) + len(inputs)
            inputs.append(value)
        sources.append(places.get(id(value)))
    jaxpr = traced.jaxpr
    constants = [
        x if place is None else None for x, place in zip(traced.consts, sources, strict=True)
    ]

    def function(results: _Leaves, inputs: _Leaves) -> _Leaves:
        given = [*results, *inputs]
        pairs = zip(constants, sources, strict=True)
        return jax.core.eval_jaxpr(jaxpr, [x if at is None else given[at] for x, at in pairs])

    results = _in_tiles(function, size)(condition, [leaves[i] for i in changed], inputs)
    for index, result in zip(changed, results, strict=True):
        leaves[index] = result
    return jax.tree.unflatten(structure, leaves)


def tiled(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Wraps `function(*arguments)` of one env as a function of `(active, *arguments)`.

    On a CPU, a batch of two tiles or more runs tile by tile, and the results of an inactive env are
    undefined. An accelerator is faster on the whole batch at once.
    """
    function = jax.jit(function)
    in_tiles = always_tiled(function, size)

    def call(active: jax.Array, *arguments: Any) -> Any:
        if _envs.get() < 2 * size or jax.default_backend() != "cpu":
            return function(*arguments)
        return in_tiles(active, *arguments)

    return call


def always_tiled(jitted: Any, size: int) -> Callable[..., Any]:
    """Like `tiled`, on any device and batch, for a jitted function that is costly for one env."""
    in_tiles = _in_tiles(lambda _, arguments: jitted(*arguments), size)

    def call(active: jax.Array, *arguments: Any) -> Any:
        empty = jax.tree.map(jnp.zeros_like, jitted.eval_shape(*arguments))
        return in_tiles(active, empty, arguments)

    return call


def _in_tiles(function: Callable[[Any, Any], Any], size: int) -> Callable[..., Any]:
    """Returns `f(active, old, inputs)`, which is `function(old, inputs)` if active, else `old`."""

    def masked(active: jax.Array, old: Any, inputs: Any) -> Any:
        return tree_where(active, function(old, inputs), old)

    @jax.custom_jvp
    def of_batch(active: jax.Array, old: Any, inputs: Any) -> Any:
        return _tile_by_tile(jax.vmap(function), size, active, old, inputs)

    @of_batch.defjvp
    def _(values: Any, changes: Any) -> Any:
        # A loop of unknown length has no reverse mode, so derivatives take the whole batch.
        return jax.jvp(lambda *rest: jax.vmap(masked)(values[0], *rest), values[1:], changes[1:])

    of_one_env = custom_vmap(masked)

    @of_one_env.def_vmap
    def _(envs: int, batched: Any, *given: Any) -> tuple[Any, Any]:
        def with_axis(has_axis: bool, leaf: jax.Array) -> jax.Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (envs, *leaf.shape))

        results = of_batch(*jax.tree.map(with_axis, tuple(batched), given))
        return results, jax.tree.map(lambda _: True, results)

    return of_one_env


def _tile_by_tile(
    function: Callable[[Any, Any], Any], size: int, active: jax.Array, old: Any, inputs: Any
) -> Any:
    envs = len(active)
    size = min(size, envs)
    # The active envs, and then an index past the end, whose results are dropped.
    (order,) = jnp.nonzero(active, size=envs + -envs % size, fill_value=envs)
    tiles = order.reshape(-1, size)

    def run(index: jax.Array, results: Any) -> Any:
        rows = tiles[index]
        tile = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), (results, inputs))
        return jax.tree.map(
            lambda whole, part: whole.at[rows].set(part, mode="drop"), results, function(*tile)
        )

    return jax.lax.fori_loop(0, -(-active.sum() // size), run, old)


@custom_vmap
def _anywhere(flag: jax.Array) -> jax.Array:
    """Reduces a flag over the batch, so that a `cond` on it stays a `cond` under `vmap`."""
    return flag


@_anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: list[bool], flag: jax.Array) -> tuple[jax.Array, bool]:
    return _anywhere(jnp.any(flag, axis=0)), False
