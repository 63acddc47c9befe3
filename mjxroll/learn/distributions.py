"""What an actor gives. Samples are `[..., action]`; log-probabilities and entropies `[...]`."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
IMPOSSIBLE = -1e9
"""The logit of a bin that an entry does not have. Finite, so that 0 times it is 0."""


@dataclasses.dataclass(frozen=True)
class Independent:
    """A Gaussian for each continuous entry, and a categorical for each binned one.

    Attributes:
        mean, log_std: `[..., continuous]`.
        logits: `[..., binned, most bins]`.
        bins: For each entry of the action, its number of bins, or 0.
    """

    mean: jax.Array
    log_std: jax.Array
    logits: jax.Array
    bins: tuple[int, ...]

    def mode(self) -> jax.Array:
        return self._joined(self.mean, self.logits)

    def sample(self, key: jax.Array) -> jax.Array:
        one, other = jax.random.split(key)
        drawn = self.mean + jnp.exp(self.log_std) * jax.random.normal(one, self.mean.shape)
        return self._joined(drawn, self.logits + jax.random.gumbel(other, self.logits.shape))

    def log_prob(self, sample: jax.Array) -> jax.Array:
        if not any(self.bins):
            return _gaussian_log_prob((sample - self.mean) * jnp.exp(-self.log_std), self.log_std)
        continuous, binned = entries(self.bins)
        noise = (sample[..., continuous] - self.mean) * jnp.exp(-self.log_std)
        chosen = sample[..., binned, None] == jnp.arange(self.logits.shape[-1])
        picked = jnp.where(chosen, jax.nn.log_softmax(self.logits), 0)
        return _gaussian_log_prob(noise, self.log_std) + picked.sum((-2, -1))

    def entropy(self) -> jax.Array:
        spread = jnp.broadcast_to(self.log_std, self.mean.shape)
        entropy = jnp.sum(spread + _LOG_ROOT_TWO_PI + 0.5, axis=-1)
        if not any(self.bins):
            return entropy
        log_p = jax.nn.log_softmax(self.logits)
        return entropy - jnp.sum(jnp.exp(log_p) * log_p, axis=(-2, -1))

    def _joined(self, continuous: jax.Array, scores: jax.Array) -> jax.Array:
        if not any(self.bins):
            return continuous
        both = jnp.concatenate([continuous, scores.argmax(-1).astype(continuous.dtype)], axis=-1)
        return both[..., np.argsort(np.concatenate(entries(self.bins)))]


@dataclasses.dataclass(frozen=True)
class Squashed:
    """`tanh` of a Gaussian, so from -1 to 1.

    Attributes:
        mean, log_std: `[..., action]`.
        open_below, open_above: The entries that lack a bound on that side only. They take a
            softplus in place of `tanh`.
    """

    mean: jax.Array
    log_std: jax.Array
    open_below: tuple[int, ...] = ()
    open_above: tuple[int, ...] = ()

    def mode(self) -> jax.Array:
        return self._squashed(self.mean)[0]

    def sample(self, key: jax.Array) -> jax.Array:
        return self.sample_and_log_prob(key)[0]

    def sample_and_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Gradients pass through both."""
        noise = jax.random.normal(key, self.mean.shape)
        wide = self.mean + jnp.exp(self.log_std) * noise
        sample, log_slope = self._squashed(wide)
        return sample, _gaussian_log_prob(noise, self.log_std) - log_slope.sum(-1)

    def _squashed(self, wide: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The sample, and the logarithm of its derivative by `wide`."""
        log_slope = 2 * (math.log(2) - wide - jax.nn.softplus(-2 * wide))  # exact where tanh is 1
        if not (self.open_below or self.open_above):
            return jnp.tanh(wide), log_slope
        side = open_sides(wide.shape[-1], self.open_below, self.open_above)
        one_sided = side * (jax.nn.softplus(side * wide) / math.log(2) - 1)
        one_sided_slope = jax.nn.log_sigmoid(side * wide) - math.log(math.log(2))
        return (
            jnp.where(side != 0, one_sided, jnp.tanh(wide)),
            jnp.where(side != 0, one_sided_slope, log_slope),
        )


def open_sides(size: int, below: tuple[int, ...], above: tuple[int, ...]) -> np.ndarray:
    """For each entry: 1 if it is open above, -1 if it is open below, and otherwise 0."""
    is_below, is_above = (np.isin(np.arange(size), side) for side in (below, above))
    return is_above.astype(float) - is_below


def entries(bins: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The places of the continuous entries, and of the binned ones."""
    return np.flatnonzero(np.equal(bins, 0)), np.flatnonzero(bins)


def _gaussian_log_prob(noise: jax.Array, log_std: jax.Array) -> jax.Array:
    return -jnp.sum(0.5 * noise**2 + log_std + _LOG_ROOT_TWO_PI, axis=-1)
