"""Samples the start of each window: uniformly or by priority, from all windows or full ones."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.data.buffer import sum_tree
from mjxroll.data.buffer.ring import Ring, slot_of, starts_full_window

# Enough to fill a batch of thousands while a third of the starts give a full window.
_RETRIES = 32


class Starts(NamedTuple):
    """`[batch]` positions in a ring. `found` is false where there was nothing to sample."""

    env: jax.Array
    slot: jax.Array
    found: jax.Array


def sample(ring: Ring, tree: sum_tree.Tree | None, key: jax.Array, size: int) -> Starts:
    """Samples stored transitions in proportion to `tree`, or uniformly if it is None."""
    if tree is not None:
        return Starts(*sum_tree.sample(tree, key, size))
    upto = jnp.cumsum(ring.count)
    pick = uniform_integers(key, upto[-1], size)
    # Searching all but the last keeps an empty buffer's index in bounds.
    env = _search(upto[:-1], pick)
    rank = pick - (upto[env] - ring.count[env])
    return Starts(env, slot_of(ring, env, rank), pick < upto[-1])


def sample_windows(
    ring: Ring, tree: sum_tree.Tree | None, key: jax.Array, size: int, length: int
) -> Starts:
    """Samples from the transitions that start a full window of `length` steps.

    Uses rejection sampling, whose cost does not depend on the capacity. If full windows are too
    rare for that, one pass over all the slots finds them. Both ways give the same distribution.
    """
    if length == 1:
        return sample(ring, tree, key, size)
    num_envs, capacity = ring.marks.shape

    def attempt(number: jax.Array | int) -> Starts:
        env, slot, found = sample(ring, tree, jax.random.fold_in(key, number), size)
        return Starts(env, slot, found & starts_full_window(ring, env, slot, length))

    def search() -> Starts:
        env, slot = jnp.arange(num_envs)[:, None], jnp.arange(capacity)
        weights = jnp.float32(1) if tree is None else sum_tree.get(tree, env, slot)
        full = sum_tree.build(jnp.where(starts_full_window(ring, env, slot, length), weights, 0))
        return sample(ring, full, jax.random.fold_in(key, _RETRIES + 1), size)

    def fill(old: Starts, new: Starts) -> Starts:
        return jax.tree.map(lambda kept, other: jnp.where(old.found, kept, other), old, new)

    nothing = jnp.zeros_like(ring.count, shape=size)
    _, starts = jax.lax.while_loop(
        lambda loop: (loop[0] <= _RETRIES) & ~loop[1].found.all(),
        lambda loop: (loop[0] + 1, fill(loop[1], attempt(loop[0]))),
        (0, Starts(nothing, nothing, nothing != 0)),
    )
    return jax.lax.cond(starts.found.all(), lambda: starts, lambda: fill(starts, search()))


def uniform_integers(key: jax.Array, n: jax.Array, size: int) -> jax.Array:
    """Samples `size` integers in `[0, n)`, as a 64-bit fraction times `n`, rounded down.

    `jax.random.randint` takes 32 bits modulo a large `n`, which favours the low end.
    """
    high, low = jax.random.bits(key, (2, size), jnp.uint32)
    n = n.astype(jnp.uint32)
    middle = high * n
    carry = middle + _high_word(low, n) < middle
    return (_high_word(high, n) + carry).astype(jnp.int32)


def _search(ends: jax.Array, picks: jax.Array) -> jax.Array:
    # Unrolling suits accelerators, but a CPU would repeat the search inside each fused kernel.
    search = functools.partial(jnp.searchsorted, ends, picks, side="right")
    return jax.lax.platform_dependent(
        cpu=lambda: search(method="scan"), default=lambda: search(method="scan_unrolled")
    )


def _high_word(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a * b >> 32`, in 32-bit arithmetic."""
    a0, a1, b0, b1 = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    cross = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (cross >> 16) + (a0 * b1 + (cross & 0xFFFF) >> 16)
