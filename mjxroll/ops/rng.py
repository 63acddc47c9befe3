"""A fast random number generator for the library's own sampling, which takes ordinary JAX keys.

On a CPU, each `jax.random` call is a separate loop, which takes longer to compile and to run than
the term around it. These functions hash a counter with the key, in one small kernel.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN = np.uint32(0x9E3779B9)
_FRACTION_BITS = 23


def as_key(words: jax.Array) -> jax.Array:
    """Wraps two uint32 words as a JAX key. A `State` stores words, which any checkpoint holds."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@jax.jit
def fold_words(words: jax.Array, data: Any) -> jax.Array:
    """Folds the integer `data` into key words. As a Feistel network, it has no collisions."""

    def one_round(_: int, pair: jax.Array) -> jax.Array:
        return jnp.stack([pair[1], pair[0] ^ mix(pair[1] + _GOLDEN)])

    offset = jnp.asarray(data).astype(jnp.uint32) * np.array([0, _GOLDEN], np.uint32)
    # As a loop it runs once. Unrolled, XLA would copy it into every sample that uses the key.
    return jax.lax.fori_loop(0, 4, one_round, words + offset)


def fold(key: jax.Array, data: Any) -> jax.Array:
    """Returns a new key for each integer `data`, like `jax.random.fold_in`."""
    return as_key(fold_words(jax.random.key_data(key), data))


def split(key: jax.Array, count: int = 2) -> list[jax.Array]:
    """Returns independent keys, each of which can be split again."""
    return [fold(key, index) for index in range(count)]


def split_own_key(key: jax.Array, count: int = 2) -> list[jax.Array]:
    """Splits a term's `s.key` without hashing. Splitting a result again would repeat keys.

    The random streams of the built-in terms depend on this function, so it must not change.
    """
    words = jax.random.key_data(key)
    tweaks = mix(np.arange(1, 2 * count + 1, dtype=np.uint32)).reshape(count, 2)
    return [as_key(words ^ tweak) for tweak in tweaks]


@functools.partial(jax.jit, static_argnums=1)
def bits(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Samples uniform uint32 values."""
    words = jax.random.key_data(key)
    counter = np.arange(math.prod(shape), dtype=np.uint32) * _GOLDEN
    return mix(mix(counter.reshape(shape) + words[0]) ^ words[1])


@functools.partial(jax.jit, static_argnums=1)
def uniform(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Samples uniformly from the open interval (0, 1)."""
    whole = (bits(key, shape) >> (32 - _FRACTION_BITS)).astype(jnp.int32)
    return (whole.astype(float) + 0.5) / 2**_FRACTION_BITS


@functools.partial(jax.jit, static_argnums=1)
def normal(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Samples from the standard normal distribution."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - 1)


def below(key: jax.Array, count: int) -> jax.Array:
    """Samples an integer from 0 to `count - 1`, with a bias of at most `count / 2**32`."""
    return (bits(key) % np.uint32(count)).astype(jnp.int32)


def mix(word: Any) -> Any:
    """Hashes 32 bits, one to one. The constants are those of Chris Wellons's "lowbias32"."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)
