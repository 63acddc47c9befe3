"""n-step returns and advantages over masked trajectories.

Both stop where a buffer's window would: at an episode's end, before a `first` step, at an invalid
step and at the end of the data. There they bootstrap from `next_obs`, unless `terminated`. Invalid
steps may hold anything, NaN included.
"""

import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.support.errors import InputError
from mjxroll.trajectory import PyTree, Trajectory, check_experience, masked


class NStep(NamedTuple):
    """Windows as `[batch, ...]` transitions, whose target is `reward + discount * V(next_obs)`.

    Attributes:
        obs, action, extras: Those of the first step.
        reward: The discounted sum over the steps taken.
        discount: The discount to the power of `steps`, or 0 if the episode terminated.
        next_obs: That of the last step taken.
        steps: How many were taken: the window's length, or fewer if it stopped.
        valid: The first step was valid. Elsewhere every field is zero.
    """

    obs: PyTree
    action: PyTree
    reward: jax.Array
    discount: jax.Array
    next_obs: PyTree
    steps: jax.Array
    valid: jax.Array
    extras: PyTree


def n_step(windows: Trajectory, discount: jax.Array | float) -> NStep:
    """Folds `[batch, n, ...]` windows, as `Buffer.sample` gives them, into n-step returns."""
    windows = check_experience("n_step", windows, "[batch, n]")
    check_fraction("n_step", "discount", discount)
    batch, n = windows.reward.shape
    if n == 0:
        raise InputError("n_step: the windows have no steps. Give windows of length 1 or more.")
    valid = jnp.asarray(windows.valid)[:, 0]
    last = jnp.argmin(windows.continues, axis=1)  # the first False; the final step always is
    taken = valid[:, None] & (jnp.arange(n) <= last[:, None])
    reward = masked(taken, _wide(windows.reward))
    powers = jnp.asarray(discount, reward.dtype) ** jnp.arange(n + 1)

    def at(time: jax.Array | int, tree: PyTree) -> PyTree:
        return masked(valid, jax.tree.map(lambda x: jnp.asarray(x)[jnp.arange(batch), time], tree))

    return NStep(
        obs=at(0, windows.obs),
        action=at(0, windows.action),
        reward=jnp.sum(reward * powers[:-1], axis=1),
        discount=masked(valid & ~at(last, windows.terminated), powers[last + 1]),
        next_obs=at(last, windows.next_obs),
        steps=masked(valid, last + 1),
        valid=valid,
        extras=at(0, windows.extras),
    )


def advantages(
    traj: Trajectory,
    value: jax.Array,
    next_value: jax.Array,
    *,
    discount: jax.Array | float = 0.99,
    gae_lambda: jax.Array | float = 0.95,
) -> tuple[jax.Array, jax.Array]:
    """Generalised advantage estimation (Schulman et al., 2016).

    Args:
        traj: Gives the rewards and flags, `[env, time]`.
        value: `[env, time]`, the critic on `traj.obs`.
        next_value: `[env, time]`, the critic on `traj.next_obs`. Not `value` shifted by a step,
            which at a time limit would be the value of the next episode's start.
        discount: From 0 to 1.
        gae_lambda: From 0 (one-step errors) to 1 (whole returns).

    Returns:
        The advantages and the critic's targets, `[env, time]` each and 0 where not `valid`.
        Gradients pass through both: stop them if this runs inside a loss.
    """
    where = "advantages"
    traj = check_experience(where, traj)
    check_fraction(where, "discount", discount)
    check_fraction(where, "gae_lambda", gae_lambda)
    for name, array in (("value", value), ("next_value", next_value)):
        if jnp.shape(array) != traj.reward.shape:
            raise InputError(
                f"{where}: {name} has shape {jnp.shape(array)}, but [env, time] is "
                f"{traj.reward.shape}. Give one value a step, with no trailing axis."
            )
    value = masked(traj.valid, _wide(value))
    future = masked(traj.valid & ~traj.terminated, _wide(next_value))
    error = masked(traj.valid, _wide(traj.reward)) + discount * future - value

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, continues = step
        advantage = error + discount * gae_lambda * masked(continues, later)
        return advantage, advantage

    start = jnp.zeros_like(error, shape=error.shape[:1])
    _, advantage = jax.lax.scan(back, start, (error.T, traj.continues.T), reverse=True)
    return advantage.T, advantage.T + value


def _wide(array: jax.Array) -> jax.Array:
    """At least float32: bfloat16 would round a discount of 0.999 to 1."""
    array = jnp.asarray(array)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def check_fraction(where: str, name: str, value: jax.Array | float) -> None:
    """Refuses a number outside 0 to 1. An array, which may be traced, need only be a scalar."""
    fits = 0 <= value <= 1 if isinstance(value, numbers.Real) else getattr(value, "shape", 0) == ()
    if not fits:
        raise InputError(f"{where}: {name} is {value!r}. Give one number from 0 to 1.")
