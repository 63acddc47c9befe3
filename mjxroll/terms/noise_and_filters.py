"""Terms that degrade or remember another term's value: `history(delay(noise(x)))`."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng
from mjxroll.support.errors import InputError
from mjxroll.support.settings import count
from mjxroll.task.term import Term, term
from mjxroll.terms.helpers.argument_types import Floats
from mjxroll.terms.motor_models import dc_motor, pd
from mjxroll.view.view import View

MAX_STORED_VALUES = 1_000_000
"""The numbers that one `history` or `delay` may keep for each env."""


@term
def noise(
    s: View,
    x: jax.Array,
    std: Floats | None = None,
    *,
    uniform: Floats | None = None,
    bias: Floats | None = None,
) -> jax.Array:
    """Adds noise: Gaussian of `std`, within ±`uniform`, and a `bias` within ± that, per episode.

    All of it is scaled by the task's `noise`, which 0 turns off. It takes joint targets too.
    """
    if std is None and uniform is None and bias is None:
        raise InputError("It has no noise to add. Give std, uniform or bias.")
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
    """`x` is the term as it was written, and the one other argument is how late it is."""
    ((_, amount),) = arguments.items()
    motor = _innermost_motor_model(x)
    if motor is not None and np.any(np.asarray(amount) != 0):
        warnings.warn(
            f"{s.path}: a delay around {motor}(...) makes its feedback late too, which can make "
            f"the joints unstable. To delay only the setpoint, write "
            f"{motor}(delay_substeps(..., {amount}), ...).",
            stacklevel=2,
        )


def _innermost_motor_model(x: Any) -> str | None:
    """The name of the innermost motor model that a term's value comes from."""
    if not isinstance(x, Term):
        return None
    inner = next(filter(None, map(_innermost_motor_model, x.arguments.values())), None)
    return inner or (x.factory.__name__ if x.factory in (pd, dc_motor) else None)


def _reject_inner_delay_substeps(s: View, x: Any, **_: Any) -> None:
    if isinstance(x, Term) and x.factory is delay_substeps:
        raise InputError(
            "Around delay_substeps it would run on every substep, and so count substeps as steps. "
            "Swap the two, so that delay_substeps is the outer term."
        )


def _check_delay(s: View, x: Any, steps: Any) -> None:
    _reject_inner_delay_substeps(s, x)
    _warn_of_delayed_feedback(s, x, steps=steps)


@term(check=_check_delay)
def delay(s: View, carry: Any, x: Any, steps: int | tuple[int, int]) -> tuple[Any, Any]:
    """`x` as it was `steps` ago, or at the start; a range is drawn from once an episode.

    It delays an action term too. Around a motor model, `steps` are substeps and the feedback is
    late as well, so it warns: put `delay_substeps` inside the motor model instead.
    """
    return _delayed(s, carry, x, "steps", steps)


@term(per_substep=True, check=_warn_of_delayed_feedback)
def delay_substeps(s: View, carry: Any, x: Any, substeps: int | tuple[int, int]) -> tuple[Any, Any]:
    """Delays an action term's setpoint by physics `substeps`; a range is drawn once an episode.

    Put it around the action term, for a servo in the model or inside `pd`. The feedback stays
    current. Until an episode's first action arrives, the setpoint is the neutral action's.
    """
    return _delayed(s, carry, x, "substeps", substeps)


@term
def history(s: View, carry: Any, x: Any, length: int) -> tuple[Any, Any]:
    """`[length, ...]`: the latest values of `x`, oldest first, filled with the first."""
    frames = _append_frame(carry, x, count("length", length, 1))
    return frames, frames


@term(check=_reject_inner_delay_substeps)
def smooth(s: View, carry: Any, x: Any, share: float = 0.5) -> tuple[Any, Any]:
    """A low-pass filter, of an action term too: each step moves a `share` of the way to `x`."""
    x = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), x)
    last = x if carry is None else carry
    value = jax.tree.map(lambda old, new: old + share * (new - old), last, x)
    return value, value


@term
def rate(s: View, carry: jax.Array | None, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The change in `x` over the last step, per second; zero at the start."""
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
                f"It would keep {length:,} values of size {size:,} for each env, and the limit is "
                f"{MAX_STORED_VALUES:,} numbers. Keep fewer steps."
            )
        return jax.tree.map(lambda now: jnp.broadcast_to(now, (length, *jnp.shape(now))), x)
    return jax.tree.map(
        lambda past, now: jnp.concatenate([past[1:], jnp.asarray(now)[None]]), frames, x
    )
