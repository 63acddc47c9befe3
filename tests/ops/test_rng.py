"""The library's own random numbers, against SciPy's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from mjxroll.ops import rng
from mjxroll.task.binding import salt


@pytest.fixture(scope="module", params=[rng.split, rng.split_own_key])
def noise(request):
    """`[env, tick, path, entry]`, keyed as an env keys its terms, from the plainest root."""

    def draw(env, tick):
        words = rng.fold_words(rng.fold_words(jnp.zeros(2, jnp.uint32), env), tick)
        keys = [key for path in ("a", "b") for key in request.param(rng.as_key(words ^ salt(path)))]
        return jnp.stack([rng.uniform(key, (8,)) for key in keys])

    return np.asarray(jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(*[jnp.arange(128)] * 2), float)


def test_draws_are_uniform(noise):
    assert noise.min() > 0 and noise.max() < 1
    assert stats.kstest(noise.ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("axis", range(4))
def test_neighbouring_envs_ticks_paths_and_entries_are_independent(noise, axis):
    lined_up = np.moveaxis(noise, axis, 0)
    counts, _, _ = np.histogram2d(lined_up[::2].ravel(), lined_up[1::2].ravel(), 32, [[0, 1]] * 2)
    assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_normal_and_whole_draws_have_their_distributions():
    key = jax.random.key(3)
    assert stats.kstest(np.asarray(rng.normal(key, (100_000,))), "norm").pvalue > 1e-3
    whole = jax.vmap(lambda i: rng.below(rng.fold(key, i), 7))(jnp.arange(20_000))
    assert stats.chisquare(np.bincount(whole)).pvalue > 1e-3 and whole.max() == 6


@pytest.mark.parametrize("first", [rng.split, rng.split_own_key])
def test_keys_that_are_split_again_never_repeat(first):
    levels = [[jax.random.key(0)], first(jax.random.key(0), 3)]
    for _ in range(2):
        levels.append([part for key in levels[-1] for part in rng.split(key, 3)])
    words = [tuple(jax.random.key_data(key).tolist()) for keys in levels for key in keys]
    assert len(set(words)) == len(words) == 40
