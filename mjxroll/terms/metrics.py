"""A metric summarises an episode in one scalar.

Any term that gives a scalar can be a metric: its value in the last step is the episode's result.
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
    """Returns the mean of `x` over all its entries and over the episode so far.

    Args:
        x: A term that gives one array.
        per_substep: Whether to read `x` after every physics substep, and not once per control step.
            This is slower, as physics is then called once per substep.
    """
    if carry is None:
        return 0.0, jnp.zeros(2)
    carry += jnp.array([jnp.mean(x), 1])
    return carry[0] / carry[1], carry


@_metric
def episode_sum(s: View, carry: Any, x: jax.Array, *, per_substep: bool = False) -> tuple[Any, Any]:
    """Returns the sum of `x` over all its entries and over the episode so far.

    Args:
        x: A term that gives one array.
        per_substep: Whether to read `x` after every physics substep, and not once per control step.
            This is slower, as physics is then called once per substep.
    """
    total = 0.0 if carry is None else carry + jnp.sum(x)
    return total, total


@_metric
def episode_max(s: View, carry: Any, x: jax.Array, *, per_substep: bool = False) -> tuple[Any, Any]:
    """Returns the largest entry of `x` in the episode so far.

    Args:
        x: A term that gives one array.
        per_substep: Whether to read `x` after every physics substep, and not once per control step.
            This is slower, as physics is then called once per substep.
    """
    maximum = -jnp.inf if carry is None else jnp.maximum(carry, jnp.max(x))
    return maximum, maximum


@term
def episode_last(s: View, x: jax.Array) -> jax.Array:
    """Returns the mean of the entries of `x`. As a metric, it reports that of the last step.

    Args:
        x: A term that gives one array.
    """
    return jnp.mean(x)
