"""The actors' action distributions.

Samples are `[..., action]`. Log-probabilities and entropies are `[...]`.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_NEAR_BOUND = 1e-6
IMPOSSIBLE = -1e9
"""The logit of a bin that an entry does not have. Finite, so that 0 times it is 0."""


@jax.tree_util.register_dataclass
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
    bins: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def std(self) -> jax.Array:
        return jnp.exp(self.log_std)

    def mode(self) -> jax.Array:
        return self._joined(self.mean, self.logits)

    def sample(self, key: jax.Array) -> jax.Array:
        one, other = jax.random.split(key)
        gaussian = self.mean + self.std * jax.random.normal(one, self.mean.shape)
        return self._joined(gaussian, self.logits + jax.random.gumbel(other, self.logits.shape))

    def sample_and_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        sample = self.sample(key)
        return sample, self.log_prob(sample)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        if not any(self.bins):
            return _gaussian_log_prob((sample - self.mean) * jnp.exp(-self.log_std), self.log_std)
        continuous, binned = entries(self.bins)
        noise = (sample[..., continuous] - self.mean) * jnp.exp(-self.log_std)
        chosen = sample[..., binned, None] == jnp.arange(self.logits.shape[-1])
        picked = jnp.where(chosen, jax.nn.log_softmax(self.logits), 0)
        return _gaussian_log_prob(noise, self.log_std) + picked.sum((-2, -1))

    def entropy(self) -> jax.Array:
        log_std = jnp.broadcast_to(self.log_std, self.mean.shape)
        entropy = jnp.sum(log_std + _LOG_ROOT_TWO_PI + 0.5, axis=-1)
        if not any(self.bins):
            return entropy
        log_p = jax.nn.log_softmax(self.logits)
        return entropy - jnp.sum(jnp.exp(log_p) * log_p, axis=(-2, -1))

    def _joined(self, continuous: jax.Array, scores: jax.Array) -> jax.Array:
        if not any(self.bins):
            return continuous
        both = jnp.concatenate([continuous, scores.argmax(-1).astype(continuous.dtype)], axis=-1)
        return both[..., np.argsort(np.concatenate(entries(self.bins)))]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Squashed:
    """The `tanh` of a Gaussian, so that samples lie from -1 to 1.

    Attributes:
        mean, log_std: `[..., action]`.
        open_below, open_above: The entries that are unbounded on that side only. They use a
            softplus in place of `tanh`.
    """

    mean: jax.Array
    log_std: jax.Array
    open_below: tuple[int, ...] = dataclasses.field(default=(), metadata={"static": True})
    open_above: tuple[int, ...] = dataclasses.field(default=(), metadata={"static": True})

    @property
    def std(self) -> jax.Array:
        return jnp.exp(self.log_std)

    def mode(self) -> jax.Array:
        return self._squashed(self.mean)[0]

    def sample(self, key: jax.Array) -> jax.Array:
        return self.sample_and_log_prob(key)[0]

    def sample_and_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns a reparameterised sample and its log-probability, both differentiable."""
        noise = jax.random.normal(key, self.mean.shape)
        unsquashed = self.mean + self.std * noise
        sample, log_derivative = self._squashed(unsquashed)
        return sample, _gaussian_log_prob(noise, self.log_std) - log_derivative.sum(-1)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        """Returns the log-probability of a sample. One at a bound is taken to be just inside."""
        side = open_sides(sample.shape[-1], self.open_below, self.open_above)
        softplus = jnp.maximum(side * sample + 1, _NEAR_BOUND) * math.log(2)
        one_sided = side * (softplus + jnp.log(-jnp.expm1(-softplus)))
        two_sided = jnp.arctanh(jnp.clip(sample, _NEAR_BOUND - 1, 1 - _NEAR_BOUND))
        unsquashed = jnp.where(side != 0, one_sided, two_sided)
        gaussian = _gaussian_log_prob((unsquashed - self.mean) / self.std, self.log_std)
        return gaussian - self._squashed(unsquashed)[1].sum(-1)

    def _squashed(self, unsquashed: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the squashed sample, and the logarithm of the squashing's derivative."""
        log_derivative = 2 * (
            math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed)
        )  # exact where tanh is 1
        if not (self.open_below or self.open_above):
            return jnp.tanh(unsquashed), log_derivative
        side = open_sides(unsquashed.shape[-1], self.open_below, self.open_above)
        one_sided = side * (jax.nn.softplus(side * unsquashed) / math.log(2) - 1)
        one_sided_log_derivative = jax.nn.log_sigmoid(side * unsquashed) - math.log(math.log(2))
        return (
            jnp.where(side != 0, one_sided, jnp.tanh(unsquashed)),
            jnp.where(side != 0, one_sided_log_derivative, log_derivative),
        )


def open_sides(size: int, below: tuple[int, ...], above: tuple[int, ...]) -> np.ndarray:
    """Returns 1 for each entry that is unbounded above, -1 for below, and otherwise 0."""
    is_below, is_above = (np.isin(np.arange(size), side) for side in (below, above))
    return is_above.astype(float) - is_below


def entries(bins: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the continuous entries, and those of the binned ones."""
    return np.flatnonzero(np.equal(bins, 0)), np.flatnonzero(bins)


def _gaussian_log_prob(noise: jax.Array, log_std: jax.Array) -> jax.Array:
    return -jnp.sum(0.5 * noise**2 + log_std + _LOG_ROOT_TWO_PI, axis=-1)
