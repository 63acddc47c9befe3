"""The learners' losses on one batch. Entries that are not `valid` contribute to none of them."""

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.learn.normalizers import masked_mean
from mjxroll.trajectory import masked

_MAX_LOG_RATIO = 20.0
_RATES = 1e-5, 1e-2


def standardized(values: jax.Array, valid: jax.Array) -> jax.Array:
    """Returns `values` with mean 0 and variance 1 over the valid entries, and 0 elsewhere."""
    centred = masked(valid, values - masked_mean(values, valid))
    return centred * jax.lax.rsqrt(masked_mean(centred**2, valid) + 1e-12)


def clipped_surrogate(
    log_ratio: jax.Array, advantage: jax.Array, valid: jax.Array, clip: float
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Returns PPO's policy loss (Schulman et al., 2017), the approximate KL and clip fraction."""
    log_ratio = jnp.minimum(masked(valid, log_ratio), _MAX_LOG_RATIO)
    ratio, advantage = jnp.exp(log_ratio), masked(valid, advantage)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
    return -masked_mean(gain, valid), {
        "kl": masked_mean(ratio - 1 - log_ratio, valid),
        "clipped": masked_mean(jnp.abs(ratio - 1) > clip, valid),
    }


def adapted_rate(rate: jax.Array, kl: jax.Array, target: float, initial: float) -> jax.Array:
    """Returns the learning rate, lowered above twice the target KL and raised below half of it."""
    changed = jnp.where(kl > 2 * target, rate / 1.5, jnp.where(kl < target / 2, rate * 1.5, rate))
    return jnp.clip(changed, min(initial, _RATES[0]), max(initial, _RATES[1]))


def squared_error(
    value: jax.Array, target: jax.Array, valid: jax.Array, weight: jax.Array | float = 1.0
) -> jax.Array:
    """Returns half the mean squared error, with an importance `weight` for each entry."""
    return 0.5 * masked_mean(weight * masked(valid, value - target) ** 2, valid)


def explained_variance(value: jax.Array, target: jax.Array, valid: jax.Array) -> jax.Array:
    """Returns `1 - var(target - value) / var(target)`: 1 for a perfect critic, 0 for a constant."""

    def variance(x: jax.Array) -> jax.Array:
        return masked_mean((x - masked_mean(x, valid)) ** 2, valid)

    total = variance(target)
    return jnp.where(total > 0, 1 - variance(target - value) / jnp.maximum(total, 1e-30), 0)


def projected(values: jax.Array, probabilities: jax.Array, atoms: np.ndarray) -> jax.Array:
    """Returns distributions over `[batch, n]` values as ones over evenly spaced `atoms`.

    Each probability is split between the two nearest atoms (Bellemare et al., 2017).
    """
    last = len(atoms) - 1
    place = jnp.clip((values - atoms[0]) / (atoms[1] - atoms[0]), 0, last)
    below = jnp.minimum(place.astype(jnp.int32), last - 1)
    upper = probabilities * (place - below)

    def one(below: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
        return jnp.zeros(len(atoms), lower.dtype).at[below].add(lower).at[below + 1].add(upper)

    return jax.vmap(one)(below, probabilities - upper, upper)


def temperature_loss(log_temperature: jax.Array, entropy: jax.Array, target: float) -> jax.Array:
    """Returns the loss that raises the temperature while the entropy is below its target."""
    return log_temperature * (entropy - target)
