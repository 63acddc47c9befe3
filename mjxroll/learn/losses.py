"""The learners' losses on one batch. Entries that are not `valid` contribute to none of them."""

import jax
import jax.numpy as jnp

from mjxroll.learn.normalizers import masked_mean
from mjxroll.trajectory import masked

_MAX_LOG_RATIO = 20.0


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


def squared_error(
    value: jax.Array, target: jax.Array, valid: jax.Array, weight: jax.Array | float = 1.0
) -> jax.Array:
    """Returns half the mean squared error, with an importance `weight` for each entry."""
    return 0.5 * masked_mean(weight * masked(valid, value - target) ** 2, valid)


def soft_value(twins: jax.Array, log_prob: jax.Array, temperature: jax.Array) -> jax.Array:
    """Returns the smaller of `[..., 2]` Q values plus the entropy bonus (Haarnoja et al., 2018)."""
    return twins.min(-1) - temperature * log_prob


def temperature_loss(log_temperature: jax.Array, entropy: jax.Array, target: float) -> jax.Array:
    """Returns the loss that raises the temperature while the entropy is below its target."""
    return log_temperature * (entropy - target)
