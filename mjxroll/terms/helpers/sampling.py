"""Samples values and durations from the bounds that a term is given."""

import jax
import jax.numpy as jnp

from mjxroll.ops import rng
from mjxroll.support.errors import InputError
from mjxroll.terms.helpers.argument_types import Bounds, Distribution, Floats
from mjxroll.view.view import View


def sample(
    key: jax.Array, bounds: Bounds, shape: tuple[int, ...], distribution: Distribution = "uniform"
) -> jax.Array:
    """Samples within `bounds`. For "gaussian", they are the mean and the standard deviation."""
    if distribution == "uniform":
        return interpolate(bounds, rng.uniform(key, shape))
    first, second = _broadcast_bounds(bounds, shape)
    if distribution == "gaussian":
        return first + second * rng.normal(key, shape)
    return first * (second / first) ** rng.uniform(key, shape)


def interpolate(bounds: Bounds, fraction: jax.Array) -> jax.Array:
    """Returns the point that is `fraction` of the way from the low bound to the high bound."""
    low, high = _broadcast_bounds(bounds, fraction.shape)
    return low + fraction * (high - low)


def sample_steps(s: View, key: jax.Array, seconds: Floats) -> jax.Array:
    """Converts `seconds`, or a sample from a range of them, to whole steps, at least 1."""
    if jnp.shape(seconds) not in ((), (2,)):
        raise InputError("Give seconds as one number, or as [shortest, longest].")
    duration = sample(key, seconds, ()) if jnp.ndim(seconds) else seconds
    return jnp.clip(jnp.round(duration / s.dt), 1, 2**30).astype(jnp.int32)


def _broadcast_bounds(bounds: Bounds, shape: tuple[int, ...]) -> list[jax.Array]:
    try:
        return [jnp.broadcast_to(bound, shape) for bound in bounds]
    except ValueError:
        raise InputError(
            f"The bounds have shapes {[jnp.shape(bound) for bound in bounds]}, for values of shape "
            f"{shape}. Give [low, high], each a number or a list of {shape[-1] if shape else 1}."
        ) from None
