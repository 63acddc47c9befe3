"""Schedules change a number over time. Curricula change it with each env's results.

A schedule or a curriculum can replace any float argument or weight of another term. Schedules count
each env's own control steps, across episodes: with 1,000 envs, `steps=5000` is 5 million steps in
total.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.support.errors import InputError
from mjxroll.support.settings import count
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Floats
from mjxroll.view.view import View


@term
def ramp(s: View, start: Floats, end: Floats, steps: int, *, after: int = 0) -> jax.Array:
    """Returns a value that goes linearly from `start` to `end`, and then stays there.

    Args:
        start, end: The first and the last value, as numbers or lists.
        steps: The length of the ramp, in control steps.
        after: The number of control steps before the ramp begins.
    """
    passed = s.total_steps.astype(float) - count("after", after, 0)
    return start + jnp.clip(passed / count("steps", steps), 0, 1) * (end - start)


@term
def stages(s: View, values: Sequence[Floats], steps: Sequence[int]) -> jax.Array:
    """Returns a piecewise constant value, which switches at given steps.

    Args:
        values: The value in each stage, as numbers or lists.
        steps: The control steps at which the second and later stages begin, in increasing order.
    """
    if len(values) != len(steps) + 1 or list(steps) != sorted(steps):
        raise InputError(
            f"There are {len(values)} values, and steps is {list(steps)}. Give the steps in "
            "increasing order, one for each value after the first."
        )
    starts = np.array([count("steps", step, 0) for step in steps], np.uint32)
    return jnp.asarray(values)[jnp.sum(s.total_steps >= starts)]


@term(persistent=True)
def level(
    s: View,
    carry: Any,
    up: jax.Array,
    down: jax.Array | None = None,
    *,
    start: float = 0.0,
    step: float = 0.1,
    low: float = 0.0,
    high: float = 1.0,
) -> tuple[Any, Any]:
    """Returns a scalar difficulty level, which moves after each episode. Put it in `curricula`.

    Args:
        up: A term that gives booleans. If all are true when an episode ends, the level rises.
        down: Another such term. If all are true and the level does not rise, it falls.
        start: The level in an env's first episode.
        step: How much the level rises or falls.
        low, high: The limits of the level.
    """
    if carry is None:
        return start, start
    falls = False if down is None else jnp.all(down)
    moved = jnp.clip(carry + jnp.where(jnp.all(up), step, jnp.where(falls, -step, 0)), low, high)
    return moved, moved


@term(persistent=True)
def speed_level(
    s: View,
    carry: Any,
    metric: str = "linvel_error",
    *,
    error: float = 0.25,
    start: float = 0.3,
    step: float = 0.1,
) -> tuple[Any, Any]:
    """Returns a factor, from `start` to 1, for the `scale` of a `velocity`. Put it in `curricula`.

    It rises after an episode that did not terminate and whose metric is below `error`, and falls
    after one that terminated. An evaluation keeps it at `start`: tune that to 1 for full speed.

    Args:
        metric: The name of a metric that measures the tracking error.
        error: The value of that metric below which an episode is a success.
        start: The factor in an env's first episode, and the lowest.
        step: How much the factor rises or falls.
    """
    down = s.terminated_early
    up = ~down & (s.metrics[metric] < error)
    return level.function(s, carry, up, down, start=start, step=step, low=start)


@term
def curriculum(s: View, name: str, start: Floats = 0.0, end: Floats = 1.0) -> jax.Array:
    """Maps the value of a curriculum onto a range: `start + value * (end - start)`.

    Args:
        name: A name in the task's `curricula`.
        start, end: The results for the values 0 and 1, as numbers or lists.
    """
    return start + s.curricula[name] * (end - start)


@term
def episode_return(s: View, reward: str | None = None) -> jax.Array:
    """Returns the sum of the weighted rewards in this episode so far, ignoring `total_reward`.

    Args:
        reward: A name in the task's `rewards`, to sum that term alone.
    """
    return s.episode_return if reward is None else s.reward_sums[reward]


@term
def metric(s: View, name: str) -> jax.Array:
    """Returns the latest value of a metric, a scalar.

    Args:
        name: A name in the task's `metrics`.
    """
    return s.metrics[name]


@term
def ended_by(s: View, name: str) -> jax.Array:
    """Returns whether a termination was true in the latest step.

    Args:
        name: A name in the task's `terminations`, or "time_out" for `episode_seconds`.
    """
    return s.ended_by[name]
