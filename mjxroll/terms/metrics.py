"""Metrics: one number for an episode. A plain term as a metric reports its last value.

With `per_substep`, `x` is read after every substep, which splits the physics call.
"""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.task.term import term
from mjxroll.view.view import View

_metric = term(survives_set_state=True, per_substep=lambda arguments: arguments["per_substep"])


@_metric
def episode_mean(
    s: View, carry: Any, x: jax.Array, *, per_substep: bool = False
) -> tuple[Any, Any]:
    """The mean of `x`, over its entries and the episode."""
    if carry is None:
        return 0.0, jnp.zeros(2)
    carry += jnp.array([jnp.mean(x), 1])
    return carry[0] / carry[1], carry


@_metric
def episode_sum(s: View, carry: Any, x: jax.Array, *, per_substep: bool = False) -> tuple[Any, Any]:
    """The sum of `x`, over its entries and the episode."""
    total = 0.0 if carry is None else carry + jnp.sum(x)
    return total, total


@_metric
def episode_max(s: View, carry: Any, x: jax.Array, *, per_substep: bool = False) -> tuple[Any, Any]:
    """The largest entry of `x` in the episode."""
    maximum = -jnp.inf if carry is None else jnp.maximum(carry, jnp.max(x))
    return maximum, maximum


@term
def episode_last(s: View, x: jax.Array) -> jax.Array:
    """The mean of the entries of `x` in the episode's last step."""
    return jnp.mean(x)
