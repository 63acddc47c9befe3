"""Random numbers for the library's own draws, from ordinary JAX keys.

On a CPU each `jax.random` call is a loop of its own, which takes longer to compile and to run than
the term around it. These are a keyed integer hash of a counter, which fuses into its reader.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN = np.uint32(0x9E3779B9)
_FRACTION_BITS = 23


def as_key(words: jax.Array) -> jax.Array:
    """A JAX key from two words. A `State` stores the words, which any checkpoint can hold."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def fold_words(words: jax.Array, data: Any) -> jax.Array:
    """New words for each whole number `data`. A Feistel network, so no two are the same."""

    def one_round(_: int, pair: jax.Array) -> jax.Array:
        return jnp.stack([pair[1], pair[0] ^ mix(pair[1] + _GOLDEN)])

    offset = jnp.asarray(data).astype(jnp.uint32) * np.array([0, _GOLDEN], np.uint32)
    # As a loop it runs once; written out, XLA would copy it into every draw that follows.
    return jax.lax.fori_loop(0, 4, one_round, words + offset)


def fold(key: jax.Array, data: Any) -> jax.Array:
    return as_key(fold_words(jax.random.key_data(key), data))


def split(key: jax.Array, count: int = 2) -> list[jax.Array]:
    """Independent keys, each of which can be split again."""
    return [fold(key, index) for index in range(count)]


def split_own_key(key: jax.Array, count: int = 2) -> list[jax.Array]:
    """`split` for `s.key` alone, with no hashing. Applied to its own results, it repeats keys.

    The numbers of the terms that use it depend on it, so it must not change.
    """
    words = jax.random.key_data(key)
    tweaks = mix(np.arange(1, 2 * count + 1, dtype=np.uint32)).reshape(count, 2)
    return [as_key(words ^ tweak) for tweak in tweaks]


def bits(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    words = jax.random.key_data(key)
    counter = np.arange(math.prod(shape), dtype=np.uint32) * _GOLDEN
    return mix(mix(counter.reshape(shape) + words[0]) ^ words[1])


def uniform(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Between 0 and 1, and never either."""
    whole = (bits(key, shape) >> (32 - _FRACTION_BITS)).astype(jnp.int32)
    return (whole.astype(float) + 0.5) / 2**_FRACTION_BITS


def normal(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - 1)


def below(key: jax.Array, count: int) -> jax.Array:
    """A whole number from 0 to `count - 1`; biased by at most `count / 2**32`."""
    return (bits(key) % np.uint32(count)).astype(jnp.int32)


def mix(word: Any) -> Any:
    """Scrambles 32 bits, one to one. The constants are those of Chris Wellons's "lowbias32"."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)
