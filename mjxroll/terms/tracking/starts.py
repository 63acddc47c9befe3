"""Chooses the frame at which an episode starts, more often before the frames where it has failed.

Envs do not communicate, so each keeps its own record: the fraction of its recent episodes that
failed in each of a bounded number of bins.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng

MAX_BINS = 64
_BIN_SECONDS = 0.5
_LEAD_SECONDS = 0.5
"""How long before a failure to start, so that the policy can still avoid it."""
_FORGETTING = 0.1
"""The weight of the newest episode, so that the record covers about the last ten."""


@dataclasses.dataclass(frozen=True)
class Starts:
    """The frames that can begin an episode, numbered through all clips: all but each one's last.

    Attributes:
        lengths: `[clip]`, the number of frames of each.
    """

    lengths: np.ndarray
    dt: float

    @property
    def count(self) -> int:
        return int(np.sum(self.lengths - 1))

    @property
    def bins(self) -> int:
        return int(
            np.clip(round(self.count * self.dt / _BIN_SECONDS), 1, min(MAX_BINS, self.count))
        )

    def sample(
        self, key: jax.Array, failures: jax.Array, random_share: float, uniform_share: float
    ) -> tuple[jax.Array, jax.Array]:
        """Returns a clip, and a frame in it."""
        is_random, which_bin, within_bin, which_clip = rng.uniform(key, (4,))
        weights = (1 - uniform_share) * failures
        # What failures do not claim is spread evenly, so old ones fade as the policy improves.
        weights += (1 - weights.sum()) / self.bins
        chosen = jnp.sum(jnp.cumsum(weights)[:-1] < which_bin)
        start = _below((chosen + within_bin) / self.bins, self.count)
        clip = jnp.sum(self._firsts[1:] <= start)
        inside = is_random < random_share
        return (
            jnp.where(inside, clip, _below(which_clip, len(self.lengths))),
            jnp.where(inside, start - jnp.asarray(self._firsts)[clip], 0),
        )

    def updated_failures(
        self, failures: jax.Array, failed: jax.Array, clip: jax.Array, frame: jax.Array
    ) -> jax.Array:
        """Returns the failure rate of each bin, after an episode that ended at `frame`."""
        earlier = frame - round(_LEAD_SECONDS / self.dt)
        last = jnp.asarray(self.lengths)[clip] - 2
        start = jnp.asarray(self._firsts)[clip] + jnp.clip(earlier, 0, last)
        here = np.arange(self.bins) == _below((start + 0.5) / self.count, self.bins)
        return failures + _FORGETTING * ((here & failed) - failures)

    @property
    def _firsts(self) -> np.ndarray:
        return np.cumsum(self.lengths - 1) - (self.lengths - 1)


def _below(fraction: jax.Array, count: int) -> jax.Array:
    return jnp.minimum((fraction * count).astype(jnp.int32), count - 1)
