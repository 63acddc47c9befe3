"""Schedules, which can stand for any number, and levels, which move with an env's results.

Schedules count each env's own steps: for 1,000 envs, `steps=5000` is 5 million in all.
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
    """Goes in a line from `start` to `end` over `steps`, beginning `after` that many."""
    passed = s.total_steps.astype(float) - count("after", after, 0)
    return start + jnp.clip(passed / count("steps", steps), 0, 1) * (end - start)


@term
def stages(s: View, values: Sequence[Floats], steps: Sequence[int]) -> jax.Array:
    """The first of `values`, and then the next from each of `steps` on."""
    if len(values) != len(steps) + 1 or list(steps) != sorted(steps):
        raise InputError(
            f"It has {len(values)} values, and steps {list(steps)}. Give rising steps, one fewer."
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
    """A curriculum: rises by `step` after an episode for which `up` holds, else falls if `down`."""
    if carry is None:
        return start, start
    falls = False if down is None else jnp.all(down)
    moved = jnp.clip(carry + jnp.where(jnp.all(up), step, jnp.where(falls, -step, 0)), low, high)
    return moved, moved


@term
def curriculum(s: View, name: str, start: Floats = 0.0, end: Floats = 1.0) -> jax.Array:
    """A curriculum's value, mapped so that 0 gives `start` and 1 gives `end`."""
    return start + s.curricula[name] * (end - start)


@term
def episode_return(s: View, reward: str | None = None) -> jax.Array:
    """The raw return so far, or one `reward`'s part of it."""
    return s.episode_return if reward is None else s.reward_sums[reward]


@term
def metric(s: View, name: str) -> jax.Array:
    """A metric's value so far."""
    return s.metrics[name]


@term
def ended_by(s: View, name: str) -> jax.Array:
    """Whether that termination fired in the latest step; "time_out" is the time limit."""
    return s.ended_by[name]
