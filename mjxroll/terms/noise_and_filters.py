"""These terms add noise to another term's value, delay it, filter it or stack its history.

They nest, as in `history(delay(noise(x, 0.01), 2), 3)`. Their memory restarts with each episode.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng
from mjxroll.support.errors import InputError
from mjxroll.support.settings import count
from mjxroll.task.term import Term, term
from mjxroll.terms.helpers.argument_types import Floats
from mjxroll.terms.motor_models import dc_motor, operational_space, pd
from mjxroll.view.targets import ToolTarget, warn_once
from mjxroll.view.view import View

MAX_STORED_VALUES = 1_000_000
"""The most numbers that one `history` or `delay` may store per env."""


@term
def noise(
    s: View,
    x: jax.Array,
    std: Floats | None = None,
    *,
    uniform: Floats | None = None,
    bias: Floats | None = None,
) -> jax.Array:
    """Adds noise to `x`, and returns the result in the same shape and units.

    Give at least one of `std`, `uniform` and `bias`, each as one number or one per entry of `x`.
    Their sum is multiplied by the task's `noise` setting, so 0 there turns all noise off.

    Args:
        x: A term that gives one array, or an action term that gives joint targets.
        std: The standard deviation of Gaussian noise, sampled at every step.
        uniform: The bound of uniform noise in `[-uniform, uniform]`, sampled at every step.
        bias: The bound of a uniform offset in `[-bias, bias]`, sampled once per episode.
    """
    if std is None and uniform is None and bias is None:
        raise InputError("The term has no noise to add. Give std, uniform or bias.")
    if isinstance(x, ToolTarget):
        noisy = noise.function(s, x.value, std, uniform=uniform, bias=bias)
        return dataclasses.replace(x, value=noisy, pose=None)
    leaves = jax.tree.leaves(x)
    if len(leaves) != 1:
        raise InputError("x is not one array. Put noise around each of its parts.")
    shape, error = jnp.shape(leaves[0]), jnp.zeros(())
    keys = rng.split_own_key(s.key)
    if std is not None:
        error += std * rng.normal(keys[0], shape)
    if uniform is not None:
        error += uniform * (2 * rng.uniform(keys[1], shape) - 1)
    if bias is not None:
        error += bias * (2 * rng.uniform(s.episode_key, shape) - 1)
    return jax.tree.map(lambda value: value + s.noise * error, x)


def _warn_of_delayed_feedback(s: View, x: Any, **arguments: Any) -> None:
    """Warns of a delay around a motor model. `arguments` holds only the length of the delay."""
    ((_, amount),) = arguments.items()
    motor = _innermost_motor_model(x)
    if motor is not None and np.any(np.asarray(amount) != 0):
        warn_once(
            s,
            f"a delay around {motor}(...) delays its feedback too, which can make the joints "
            "unstable. To delay only the setpoint, write "
            f"{motor}(delay_substeps(..., {amount}), ...).",
        )


def _innermost_motor_model(x: Any) -> str | None:
    """Returns the name of the innermost motor model in the term `x`, if it has one."""
    if not isinstance(x, Term):
        return None
    inner = next(filter(None, map(_innermost_motor_model, x.arguments.values())), None)
    return inner or (x.factory.__name__ if x.factory in (pd, operational_space, dc_motor) else None)


def _reject_inner_delay_substeps(s: View, x: Any, **_: Any) -> None:
    if isinstance(x, Term) and x.factory is delay_substeps:
        raise InputError(
            "A term around delay_substeps runs on every substep, so this one would count substeps "
            "as steps. Swap the two, so that delay_substeps is the outer term."
        )


def _check_delay(s: View, x: Any, steps: Any) -> None:
    _reject_inner_delay_substeps(s, x)
    _warn_of_delayed_feedback(s, x, steps=steps)


@term(check=_check_delay)
def delay(s: View, carry: Any, x: Any, steps: int | tuple[int, int]) -> tuple[Any, Any]:
    """Returns the value that `x` had a number of control steps ago, to model latency.

    Until that many steps have passed, it returns the value from the start of the episode. Around a
    motor model it counts substeps and delays the feedback too, so it warns: put `delay_substeps`
    inside the motor model instead.

    Args:
        x: Any term, including an action term.
        steps: The delay in control steps, or an inclusive range `[shortest, longest]` from which it
            is sampled once per episode.
    """
    return _delayed(s, carry, x, "steps", steps)


@term(per_substep=True, check=_warn_of_delayed_feedback)
def delay_substeps(s: View, carry: Any, x: Any, substeps: int | tuple[int, int]) -> tuple[Any, Any]:
    """Delays an action term's setpoint by a number of physics substeps.

    Put it directly around the action term, either for a servo in the model or inside `pd`. The
    feedback is not delayed. Until the first action of an episode arrives, the setpoint is that of
    the neutral action.

    Args:
        x: An action term, such as `position_action`.
        substeps: The delay in substeps, or an inclusive range `[shortest, longest]` from which it
            is sampled once per episode.
    """
    return _delayed(s, carry, x, "substeps", substeps)


@term
def history(s: View, carry: Any, x: Any, length: int) -> tuple[Any, Any]:
    """Stacks the latest values of `x` (frame stacking).

    Args:
        x: Any term.
        length: The number of values to keep, including the current one.

    Returns:
        `[length, ...]`, oldest first. At the start of an episode, every row is the first value.
    """
    frames = _append_frame(carry, x, count("length", length, 1))
    return frames, frames


@term(check=_reject_inner_delay_substeps)
def smooth(s: View, carry: Any, x: Any, share: float = 0.5) -> tuple[Any, Any]:
    """Low-pass filters `x` with an exponential moving average: `y += share * (x - y)` every step.

    The result has the shape and units of `x`, and equals `x` at the start of an episode.

    Args:
        x: Any term, including an action term.
        share: The weight of the newest value, from 0 to 1. With 1, nothing is filtered.
    """
    x = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), x)
    last = x if carry is None else carry
    value = jax.tree.map(lambda old, new: old + share * (new - old), last, x)
    return value, value


@term
def rate(s: View, carry: jax.Array | None, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the time derivative of `x` by finite differences: `(x - previous x) / dt`.

    Args:
        x: A term that gives one array.

    Returns:
        The shape of `x`, in its units per second. It is zero at the start of an episode.
    """
    x = jnp.asarray(x, float)
    return (x - (x if carry is None else carry)) / s.interval, x


def _delayed(
    s: View, carry: Any, x: Any, name: str, amount: int | tuple[int, int]
) -> tuple[Any, Any]:
    shortest, longest = (amount, amount) if isinstance(amount, int) else amount
    count(name, longest, count(name, shortest, 0))
    frames = _append_frame(None if carry is None else carry[0], x, longest + 1)
    if shortest == longest:
        return jax.tree.map(lambda past: past[0], frames), (frames,)
    lag = shortest + rng.below(s.episode_key, longest + 1 - shortest) if carry is None else carry[1]
    return jax.tree.map(lambda past: past[longest - lag], frames), (frames, lag)


def _append_frame(frames: Any, x: Any, length: int) -> Any:
    if frames is None:
        size = max(1, sum(map(jnp.size, jax.tree.leaves(x))))
        if length * size > MAX_STORED_VALUES:
            raise InputError(
                f"The term would store {length:,} values of size {size:,} for each env, but the "
                f"limit is {MAX_STORED_VALUES:,} numbers. Keep fewer steps."
            )
        return jax.tree.map(lambda now: jnp.broadcast_to(now, (length, *jnp.shape(now))), x)
    return jax.tree.map(
        lambda past, now: jnp.concatenate([past[1:], jnp.asarray(now)[None]]), frames, x
    )
