"""`SignedPermutation`, and how to find the one that turns samples into their mirror images."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads its subpackages, which are slow to import, when they are first used

_TIE = 1e-6
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class SignedPermutation:
    """Maps the last axis of `x` to `sign * x[source] + offset`."""

    source: tuple[int, ...]
    sign: tuple[int, ...]
    offset: tuple[float, ...]

    @classmethod
    def of(cls, source: Any, sign: Any, offset: Any = 0.0) -> "SignedPermutation":
        parts = np.asarray(source, int), np.asarray(sign, int), np.asarray(offset, float)
        return cls(*(tuple(part.tolist()) for part in np.broadcast_arrays(*parts)))

    def __call__(self, x: Any) -> jax.Array:
        return self._apply(jnp.asarray(x, float))

    @functools.partial(jax.jit, static_argnums=0)  # one program to compile, not one for each step
    def _apply(self, x: jax.Array) -> jax.Array:
        mirrored = x[..., np.array(self.source, int)] * np.array(self.sign)
        return mirrored + np.array(self.offset) if any(self.offset) else mirrored


def is_constant(samples: np.ndarray) -> np.ndarray:
    """Returns `[entry]`: whether an entry of `[sample, entry]` values varies only by rounding."""
    return np.ptp(samples, axis=0) <= _ROUNDING * np.maximum(np.abs(samples).max(axis=0), 1)


def fit(own: np.ndarray, image: np.ndarray) -> tuple[SignedPermutation, np.ndarray]:
    """Finds the map that best turns `own` into `image`, which are both `[sample, entry]`.

    Returns:
        The map, and each entry's mean error as a fraction of its mean deviation. The error is
        infinite where mirroring twice would not give the entry back.
    """
    size, everyone = own.shape[1], np.arange(own.shape[1])
    centres = own.mean(axis=0), image.mean(axis=0)
    centred = [
        np.where(is_constant(samples), 0, samples - centre).T
        for samples, centre in zip((own, image), centres, strict=True)
    ]
    deviation = np.maximum(np.abs(centred[1]).mean(axis=1), _ROUNDING)
    costs = np.stack(
        [scipy.spatial.distance.cdist(centred[1], s * centred[0], "cityblock") for s in (1, -1)]
    )
    costs = np.minimum(costs / len(own) / deviation[:, None], 2)
    # Of entries that fit equally well, take one that needs no offset, and then the nearest.
    shifts = np.abs(centres[1][:, None] - np.array([1, -1])[:, None, None] * centres[0])
    is_shifted = shifts > 0.05 * deviation[:, None]
    apart = np.square(everyone[:, None] - everyone) / size**2
    ranked = costs + 0.01 * is_shifted + _TIE * apart
    source = scipy.optimize.linear_sum_assignment(ranked.min(axis=0))[1]
    flips = ranked.argmin(axis=0)[everyone, source]
    sign = 1 - 2 * flips
    offset = np.where(
        is_shifted[flips, everyone, source], centres[1] - sign * centres[0][source], 0
    )
    # Mirroring twice must give the value back exactly, whatever the samples' noise.
    exact = (offset - sign * offset[source]) / 2
    error = costs[flips, everyone, source] + np.abs(offset - exact) / deviation
    returns = (source[source] == everyone) & (sign[source] == sign)
    return SignedPermutation.of(source, sign, exact), np.where(returns, error, np.inf)
