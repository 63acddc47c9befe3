"""The actors: each turns a network's outputs into a distribution of actions."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.learn.distributions import IMPOSSIBLE, Independent, Squashed, entries
from mjxroll.learn.networks import Child
from mjxroll.learn.recurrence import step
from mjxroll.symmetry.permutation import SignedPermutation

_LOG_STD_RANGE = -5.0, 2.0
OUTPUT_GAIN = 0.01
"""The initial gain of an actor's last layer. It is small, so that a new policy's mean is near 0."""


class Actor(nn.Module):
    """The PPO actor: its network outputs Gaussian means, then categorical logits.

    The standard deviation is a learned parameter that does not depend on the input. With a `chunk`
    above 1, the network has those outputs for each of that many steps, and the carry is a queue.
    """

    network: Child
    bins: tuple[int, ...]
    initial_std: float
    mirror: SignedPermutation | None
    chunk: int = 1

    @nn.compact
    def __call__(
        self, inputs: jax.Array, carry: jax.Array, whole_chunk: bool = False
    ) -> tuple[Independent, jax.Array]:
        continuous, binned = entries(self.bins)
        size, has_bin = len(continuous), bin_mask(self.bins)
        mirror = self.mirror and _of_means_and_logits(self.mirror, self.bins)
        out, carry = _outputs(self.network(), mirror, inputs, carry)
        if whole_chunk:
            out = out.reshape(*out.shape[:-1], self.chunk, out.shape[-1] // self.chunk)
        elif self.chunk > 1:
            out, carry = _next_in_queue(out, carry, out.shape[-1] // self.chunk)
        log_std = self.param("log_std", nn.initializers.constant(math.log(self.initial_std)), size)
        if mirror is not None:
            log_std = (log_std + log_std[np.array(mirror.source[:size], int)]) / 2
        logits = out[..., size:].reshape(*out.shape[:-1], len(binned), max(self.bins))
        logits = jnp.where(has_bin, logits, IMPOSSIBLE)
        log_std = jnp.broadcast_to(log_std, (*out.shape[:-1], size))
        return Independent(out[..., :size], log_std, logits, self.bins), carry


class SquashedActor(nn.Module):
    """The SAC actor: its network outputs Gaussian means, then log standard deviations."""

    network: Child
    open_below: tuple[int, ...]
    open_above: tuple[int, ...]
    max_std: float | None
    mirror: SignedPermutation | None

    @nn.compact
    def __call__(self, inputs: jax.Array, carry: jax.Array) -> tuple[Squashed, jax.Array]:
        mirror = self.mirror and _of_means_and_stds(self.mirror)
        out, carry = _outputs(self.network(), mirror, inputs, carry)
        size, (low, high) = out.shape[-1] // 2, _LOG_STD_RANGE
        # The shift starts the standard deviation near 0.8, which tanh makes nearly uniform.
        shift = 0.75
        if self.max_std is not None:
            high, shift = math.log(self.max_std), 2.0
        log_std = low + (high - low) * nn.sigmoid(out[..., size:] + shift)
        return Squashed(out[..., :size], log_std, self.open_below, self.open_above), carry


def bin_mask(bins: tuple[int, ...]) -> np.ndarray:
    """Returns a `[binned entry, max bins]` mask of the logits that correspond to a bin."""
    return np.arange(max(bins)) < np.array(bins)[entries(bins)[1], None]


def _outputs(
    network: nn.Module, mirror: SignedPermutation | None, inputs: jax.Array, carry: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Calls the network. With a `mirror`, the second half of the inputs is the mirror image's."""
    if mirror is None:
        return step(network, inputs, carry)
    halves = zip(jnp.split(inputs, 2, axis=-1), jnp.split(carry, 2, axis=-1), strict=True)
    (own, image), carries = zip(*(step(network, *half) for half in halves), strict=True)
    return (own + mirror(image)) / 2, jnp.concatenate(carries, axis=-1)


def queue_size(steps: int, outputs: int) -> int:
    """Returns the size of the carry that holds `steps` later steps: a flag and outputs for each."""
    return steps * (1 + outputs)


def _next_in_queue(chunk: jax.Array, queue: jax.Array, outputs: int) -> tuple[jax.Array, jax.Array]:
    """Returns one step's outputs and the rest of the queue, which `chunk` refills if it is empty.

    Each env has its own queue, so an episode may begin at any step of the batch.
    """
    steps = queue.shape[-1] // (1 + outputs)
    now, later, _ = jnp.split(chunk, [outputs, (1 + steps) * outputs], axis=-1)
    if not steps:
        return now, queue
    is_waiting, flags, first, rest = jnp.split(queue, [1, steps, steps + outputs], axis=-1)
    shifted = [flags, jnp.zeros_like(is_waiting), rest, jnp.zeros_like(first)]
    refilled = [jnp.ones((*queue.shape[:-1], steps)), later]
    shifted_queue, new_queue = (jnp.concatenate(parts, axis=-1) for parts in (shifted, refilled))
    is_waiting = is_waiting.astype(bool)
    return jnp.where(is_waiting, first, now), jnp.where(is_waiting, shifted_queue, new_queue)


def _of_means_and_logits(action: SignedPermutation, bins: tuple[int, ...]) -> SignedPermutation:
    """Returns how an `Actor`'s outputs mirror. A change of sign reverses an entry's bins."""
    (continuous, binned), most = (each.tolist() for each in entries(bins)), max(bins)
    source = [continuous.index(action.source[entry]) for entry in continuous]
    for entry in binned:
        order = [*range(bins[entry])[:: action.sign[entry]], *range(bins[entry], most)]
        start = len(continuous) + most * binned.index(action.source[entry])
        source += [start + index for index in order]
    signs = [action.sign[entry] for entry in continuous] + [1] * (most * len(binned))
    return SignedPermutation.of(source, signs)


def _of_means_and_stds(action: SignedPermutation) -> SignedPermutation:
    size = len(action.source)
    source = [*action.source, *(size + index for index in action.source)]
    return SignedPermutation.of(source, [*action.sign, *[1] * size])
