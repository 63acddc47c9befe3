"""The convolutional encoder, which turns a group's images into features for any network."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from mjxroll.learn.inputs import ObservationGroup
from mjxroll.trajectory import PyTree

FEATURES = 128
"""The number of features of each image."""

_PATCH = 4
_MOST_CHANNELS = 4


class Encoder(nn.Module):
    """Replaces each image in a flat input by its features, and keeps the other entries.

    The first convolution is 4 x 4 with a stride of 4, and each other 4 x 4 with a stride of 2. They
    are written as products of matrices: on a CPU, XLA takes thirty times as long over the gradient
    of a convolution inside a loop.
    """

    group: ObservationGroup
    channels: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        own, rest = jnp.split(x, [self.group.size], axis=-1)
        batch, parts = x.shape[:-1], []
        for index, part in enumerate(self.group.unflat(own)):
            shape = self.group.shapes[index]
            if index in dict(self.group.images):
                part = self._features(part.reshape(-1, *_frames(shape)), f"image_{index}")
                shape = (FEATURES,)
            parts.append(part.reshape(*batch, math.prod(shape)))
        return jnp.concatenate([*parts, rest], axis=-1)

    def _features(self, x: jax.Array, name: str) -> jax.Array:
        init = nn.initializers.he_uniform()
        for layer, width in enumerate(self.channels):
            x = _windows(x) if layer else _blocks(x, _PATCH, 0)
            x = nn.relu(nn.Dense(width, kernel_init=init, name=f"{name}_conv_{layer}")(x))
        x = nn.Dense(FEATURES, name=f"{name}_dense")(x.reshape(-1, math.prod(x.shape[1:])))
        return jnp.tanh(nn.LayerNorm(name=f"{name}_norm")(x))


class Encoded(nn.Module):
    """A feed-forward network behind an encoder."""

    encoder: Encoder
    network: nn.Module

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.network(self.encoder(x))


class EncodedRecurrent(nn.Module):
    """A recurrent network behind an encoder."""

    encoder: Encoder
    network: nn.Module

    @nn.nowrap
    def initial_carry(self) -> PyTree:
        return self.network.initial_carry()

    def __call__(self, carry: PyTree, x: jax.Array) -> tuple[PyTree, jax.Array]:
        return self.network(carry, self.encoder(x))


def encoded_size(group: ObservationGroup) -> int:
    """Returns the size of the encoder's result."""
    return group.size + sum(FEATURES - math.prod(group.shapes[i]) for i, _ in group.images)


def has_channels(shape: tuple[int, ...]) -> bool:
    """Returns whether an image's last axis is its channels, and not its width."""
    return len(shape) > 2 and shape[-1] <= _MOST_CHANNELS


def _frames(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns an image's (frames, height, width, channels). Its leading axes are a history's."""
    if not has_channels(shape):
        shape = (*shape, 1)
    return math.prod(shape[:-3]), *shape[-3:]


def _blocks(x: jax.Array, side: int, margin: int) -> jax.Array:
    """Cuts `[batch, frames, height, width, channels]` into `[batch, rows, columns, values]`."""
    pads = [(margin, margin + -length % side) for length in x.shape[2:4]]
    if any(map(any, pads)):
        x = jnp.pad(x, [(0, 0), (0, 0), *pads, (0, 0)])
    _, frames, height, width, channels = x.shape
    x = x.reshape(-1, frames, height // side, side, width // side, side * channels)
    values = frames * side * side * channels
    return x.transpose(0, 2, 4, 1, 3, 5).reshape(-1, height // side, width // side, values)


def _windows(x: jax.Array) -> jax.Array:
    """Returns the values of the 4 x 4 windows of `[batch, height, width, channels]`, 2 apart."""
    x = _blocks(x.reshape(-1, 1, *x.shape[1:]), 2, 1)
    for axis in (1, 2):
        ends = (0, x.shape[axis] - 1), (1, x.shape[axis])
        x = jnp.concatenate([jax.lax.slice_in_dim(x, *each, axis=axis) for each in ends], axis=-1)
    return x
