"""Chooses each episode's stored start and variant, with no communication between envs."""

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng
from mjxroll.task.binding import salt
from mjxroll.task.setup import Setup
from mjxroll.view.tally import Clock

_SHUFFLE_ROUNDS = 48


def next_start(setup: Setup, clock: Clock, count: int) -> tuple[jax.Array, jax.Array]:
    """Returns the start bank's row for this episode, and whether the starts have run out."""
    task, never = setup.task, jnp.zeros((), bool)
    if task.start_order == "random":
        key = rng.as_key(clock.episode_key ^ salt("starts"))
        return rng.below(key, count), never
    number = turn(setup, clock)
    if task.start_order == "once":
        return jnp.minimum(number, count - 1).astype(jnp.int32), number >= count
    key = rng.as_key(rng.fold_words(clock.root_key ^ salt("starts"), number // count))
    return _shuffled(key, number % count, count).astype(jnp.int32), never


def episode_variant(setup: Setup, clock: Clock) -> jax.Array | None:
    """Returns this episode's variant, or None if each env always keeps the same one."""
    if setup.start_variants is not None:
        return jnp.asarray(setup.start_variants)[clock.start_row]
    if setup.task._variants_take_turns:
        return (turn(setup, clock) % setup.compiled.variants).astype(jnp.int32)
    if setup.task.variant_order == "random":
        key = rng.as_key(clock.episode_key ^ salt("variants"))
        return rng.below(key, setup.compiled.variants).astype(jnp.int32)
    return None


def turn(setup: Setup, clock: Clock) -> jax.Array:
    """Returns the episode's index among those of all envs, counted round-robin."""
    episode = jnp.uint32(0) if setup.task.fixed_seed else clock.episode
    return episode * clock.groups + (clock.env_index // setup.task.group_size).astype(jnp.uint32)


def _shuffled(key: jax.Array, position: jax.Array, count: int) -> jax.Array:
    """Returns one entry of a random permutation in O(1) memory, by the swap-or-not shuffle."""
    size = np.uint32(count)

    def swap_or_not(x: jax.Array, words: jax.Array) -> tuple[jax.Array, None]:
        partner = (words[0] % size + size - x) % size
        coin = rng.mix(jnp.maximum(x, partner) ^ words[1])
        return jnp.where(coin >> 31, partner, x), None

    rounds = rng.bits(key, (_SHUFFLE_ROUNDS, 2))
    return jax.lax.scan(swap_or_not, position, rounds)[0]
