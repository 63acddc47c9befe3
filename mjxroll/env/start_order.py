"""Which stored start and variant an episode gets. No env needs to know another's draws."""

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng
from mjxroll.task.binding import salt
from mjxroll.task.setup import Setup
from mjxroll.view.tally import Clock

_SHUFFLE_ROUNDS = 48


def next_start(setup: Setup, clock: Clock, count: int) -> tuple[jax.Array, jax.Array]:
    """The bank's row for the clock's episode, and whether the order has run out."""
    task, never = setup.task, jnp.zeros((), bool)
    if task.start_order == "random":
        key = rng.as_key(clock.episode_key ^ salt("starts"))
        return rng.below(key, count), never
    turn = _turn(setup, clock)
    if task.start_order == "once":
        return jnp.minimum(turn, count - 1).astype(jnp.int32), turn >= count
    key = rng.as_key(rng.fold_words(clock.root_key ^ salt("starts"), turn // count))
    return _shuffled(key, turn % count, count).astype(jnp.int32), never


def episode_variant(setup: Setup, clock: Clock) -> jax.Array | None:
    """The variant of the clock's episode; None if each env keeps one for life."""
    if setup.start_variants is not None:
        return jnp.asarray(setup.start_variants)[clock.start_row]
    if setup.task._variants_take_turns:
        return (_turn(setup, clock) % setup.compiled.variants).astype(jnp.int32)
    return None


def _turn(setup: Setup, clock: Clock) -> jax.Array:
    """The episode's number among those of all envs, counted round by round."""
    episode = jnp.uint32(0) if setup.task.fixed_seed else clock.episode
    return episode * clock.groups + (clock.env_index // setup.task.group_size).astype(jnp.uint32)


def _shuffled(key: jax.Array, position: jax.Array, count: int) -> jax.Array:
    """One entry of a random permutation, by swap-or-not, so that no env builds the whole."""
    size = np.uint32(count)

    def swap_or_not(x: jax.Array, words: jax.Array) -> tuple[jax.Array, None]:
        partner = (words[0] % size + size - x) % size
        coin = rng.mix(jnp.maximum(x, partner) ^ words[1])
        return jnp.where(coin >> 31, partner, x), None

    rounds = rng.bits(key, (_SHUFFLE_ROUNDS, 2))
    return jax.lax.scan(swap_or_not, position, rounds)[0]
