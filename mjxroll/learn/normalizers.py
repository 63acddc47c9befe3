"""Running normalisation of observations and of returns.

Both are frozen pytrees: only `update` returns new statistics, so evaluation cannot change them.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mjxroll.support.errors import InputError, check_count
from mjxroll.trajectory import Trajectory, masked

EPSILON = 1e-4
"""Added to the variance, so that an entry that barely moves is not blown up."""
CLIP = 10.0
"""The limit on a normalised value, in standard deviations."""


def masked_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """Returns the mean of the valid entries over the axes of `valid`, or 0 if there are none."""
    return masked(valid, values).sum(tuple(range(valid.ndim))) / jnp.maximum(valid.sum(), 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Normalizer:
    """The running mean and variance of all valid samples so far. Make one with `create`.

    Attributes:
        count: The number of samples so far, as a float.
        mean, variance: Each has the shape of one sample.
    """

    count: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def create(cls, shape: int | tuple[int, ...] = ()) -> "Normalizer":
        """Returns a normaliser for samples of `shape`, with mean 0 and variance 1 at first."""
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def update(self, samples: ArrayLike, valid: ArrayLike = True) -> "Normalizer":
        """Returns a normaliser that includes a batch of new samples.

        Args:
            samples: `[..., *shape]`.
            valid: `[...]` booleans. The other samples are ignored, and may hold NaN.
        """
        samples = jnp.asarray(samples, self.mean.dtype)
        batch = samples.shape[: samples.ndim - self.mean.ndim]
        if samples.shape[len(batch) :] != self.mean.shape or jnp.shape(valid) not in ((), batch):
            raise InputError(
                f"Normalizer.update: samples has shape {samples.shape}, and valid "
                f"{jnp.shape(valid)}. Give samples ending in {self.mean.shape}, with a flag each."
            )
        valid = jnp.broadcast_to(jnp.asarray(valid, bool), batch)
        mean = masked_mean(samples, valid)
        variance = masked_mean((samples - mean) ** 2, valid)
        count = self.count + valid.sum()
        fraction, shift = valid.sum() / jnp.maximum(count, 1), mean - self.mean
        merged = (1 - fraction) * (self.variance + fraction * shift**2) + fraction * variance
        # A huge but finite sample can overflow the square, which would last for ever.
        fits = jnp.isfinite(merged)
        return Normalizer(
            count,
            jnp.where(fits, self.mean + fraction * shift, self.mean),
            jnp.where(fits, merged, self.variance),
        )

    def __call__(self, values: ArrayLike) -> jax.Array:
        """Returns `(values - mean) / std` for `[..., *shape]` values, clipped to -10 to 10."""
        return jnp.clip((values - self.mean) * jax.lax.rsqrt(self.variance + EPSILON), -CLIP, CLIP)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ReturnNormalizer:
    """Divides rewards by the standard deviation of the discounted return.

    This keeps values of order 1. It never shifts rewards, which would change the optimal policy in
    a task whose episodes can end.

    Attributes:
        running: `[env]`, the discounted sum of each env's rewards so far in its episode.
        spread: The `Normalizer` that holds the mean and variance of those sums.
    """

    running: jax.Array = dataclasses.field(metadata={"per_env": True})
    spread: Normalizer

    @classmethod
    def create(cls, num_envs: int) -> "ReturnNormalizer":
        """Returns a normaliser for `num_envs` envs. It scales by 1 until the first `update`."""
        return cls(jnp.zeros(check_count("num_envs", num_envs)), Normalizer.create())

    def update(self, traj: Trajectory, discount: ArrayLike) -> "ReturnNormalizer":
        """Returns a normaliser that includes the valid steps of a trajectory.

        Args:
            traj: The envs' next `[env, time]` steps.
            discount: The discount factor per step.
        """
        if traj.reward.shape[:-1] != self.running.shape:
            raise InputError(
                f"ReturnNormalizer.update: reward has shape {traj.reward.shape}. "
                f"Give [{len(self.running)}, time], or create one for that many envs."
            )

        def one(running: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            reward, valid, first, done = step
            now = jnp.where(valid, discount * masked(~first, running) + reward, running)
            return masked(~done, now), now

        steps = traj.reward.T, traj.valid.T, traj.first.T, traj.done.T
        running, returns = jax.lax.scan(one, self.running, steps)
        return ReturnNormalizer(running, self.spread.update(returns, traj.valid.T))

    def __call__(self, reward: ArrayLike) -> jax.Array:
        """Returns rewards of any shape divided by the returns' std, clipped to -10 to 10."""
        # The floor is relative too: returns that hardly vary must not scale rewards without bound.
        variance = self.spread.variance + EPSILON * self.spread.mean**2 + 1e-8
        return jnp.clip(reward * jax.lax.rsqrt(variance), -CLIP, CLIP)
