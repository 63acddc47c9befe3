"""The actors and critics: plain multilayer perceptrons on flat, normalised observations."""

import math
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.learn.distributions import IMPOSSIBLE, Independent, Squashed, entries

Activation = Literal["tanh", "relu", "elu", "silu"]

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "elu": nn.elu,
    "silu": nn.silu,
}
_LOG_STD_RANGE = -5.0, 2.0
_ACTOR_OUTPUT_GAIN = 0.01
"""The initial gain of an actor's last layer. It is small, so that a new policy's mean is near 0."""


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: Activation
    last_gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gain = 1.0 if self.activation == "tanh" else math.sqrt(2)
        for index, width in enumerate(self.hidden):
            x = _ACTIVATIONS[self.activation](_dense(width, gain, index)(x))
        return _dense(self.outputs, self.last_gain, len(self.hidden))(x)


class Actor(nn.Module):
    """The PPO actor: outputs Gaussian means, then categorical logits.

    The standard deviation is a learned parameter that does not depend on the input.
    """

    hidden: tuple[int, ...]
    activation: Activation
    bins: tuple[int, ...]
    initial_std: float = 1.0

    @nn.compact
    def __call__(self, obs: jax.Array) -> Independent:
        continuous, binned = entries(self.bins)
        size, has_bin = len(continuous), bin_mask(self.bins)
        out = MLP(
            self.hidden, size + has_bin.size, self.activation, _ACTOR_OUTPUT_GAIN, name="mlp"
        )(obs)
        log_std = self.param("log_std", nn.initializers.constant(math.log(self.initial_std)), size)
        logits = out[..., size:].reshape(*obs.shape[:-1], len(binned), max(self.bins))
        return Independent(
            out[..., :size], log_std, jnp.where(has_bin, logits, IMPOSSIBLE), self.bins
        )


class SquashedActor(nn.Module):
    """The SAC actor: outputs Gaussian means, then log standard deviations."""

    hidden: tuple[int, ...]
    activation: Activation
    size: int
    open_below: tuple[int, ...] = ()
    open_above: tuple[int, ...] = ()

    @nn.compact
    def __call__(self, obs: jax.Array) -> Squashed:
        out = MLP(self.hidden, 2 * self.size, self.activation, _ACTOR_OUTPUT_GAIN, name="mlp")(obs)
        low, high = _LOG_STD_RANGE
        # The shift starts the standard deviation near 0.8, which tanh makes nearly uniform.
        log_std = low + (high - low) * nn.sigmoid(out[..., self.size :] + 0.75)
        return Squashed(out[..., : self.size], log_std, self.open_below, self.open_above)


class Critic(nn.Module):
    """The state-value function V: maps observations to `[...]` values."""

    hidden: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        return MLP(self.hidden, 1, self.activation, name="mlp")(obs)[..., 0]


class TwinCritic(nn.Module):
    """Two independent Q functions: maps observations and actions to `[..., 2]` values."""

    hidden: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, obs: jax.Array, action: jax.Array) -> jax.Array:
        both = jnp.concatenate([obs, action], axis=-1)
        twins = (MLP(self.hidden, 1, self.activation, name=f"mlp_{i}") for i in range(2))
        return jnp.concatenate([twin(both) for twin in twins], axis=-1)


def bin_mask(bins: tuple[int, ...]) -> np.ndarray:
    """Returns a `[binned entry, max bins]` mask of the logits that correspond to a bin."""
    return np.arange(max(bins)) < np.array(bins)[entries(bins)[1], None]


def _dense(width: int, gain: float, index: int) -> nn.Dense:
    init = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    return nn.Dense(width, kernel_init=init, name=f"layer_{index}")
