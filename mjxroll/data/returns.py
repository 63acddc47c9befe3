"""n-step returns and generalised advantage estimation (GAE) over masked trajectories.

Both sums stop where a buffer's window does: at the end of an episode, before a `first` step, at an
invalid step and at the end of the data. There they bootstrap from `next_obs`, unless `terminated`.
Invalid steps may hold any value, even NaN.
"""

import functools
import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.support.errors import InputError
from mjxroll.trajectory import PyTree, Trajectory, check_experience, masked


class NStep(NamedTuple):
    """A batch of n-step transitions, whose value target is `reward + discount * V(next_obs)`.

    Attributes:
        obs, action, extras: `[batch, ...]`, from each window's first step.
        reward: `[batch]`, the discounted sum of the rewards of the steps used.
        discount: `[batch]`, the discount to the power of `steps`, or 0 if the episode terminated.
        next_obs: `[batch, ...]`, the observation after the last step used.
        steps: `[batch]`, the number of steps used: the window's length, or fewer if it ended early.
        valid: `[batch]`, true if the first step was valid. Where it is false, every field is zero.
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
    """Computes the n-step return of each window of consecutive transitions.

    Args:
        windows: A trajectory of `[batch, n, ...]` leaves, as `Buffer.sample` returns.
        discount: The discount factor per step, from 0 to 1.

    Returns:
        One transition per window, with `[batch, ...]` leaves.
    """
    windows = check_experience("n_step", windows, "[batch, n]")
    check_fraction("n_step", "discount", discount)
    if windows.reward.shape[1] == 0:
        raise InputError("n_step: the windows have no steps. Give windows of length 1 or more.")
    return _n_step(windows, discount)


@functools.partial(jax.jit, inline=True)
def _n_step(windows: Trajectory, discount: jax.Array | float) -> NStep:
    batch, n = windows.reward.shape
    valid = windows.valid[:, 0]
    last = jnp.argmin(windows.continues, axis=1)  # the first False; the final step always is
    taken = valid[:, None] & (jnp.arange(n) <= last[:, None])
    reward = masked(taken, _at_least_float32(windows.reward))
    powers = jnp.asarray(discount, reward.dtype) ** jnp.arange(n + 1)

    def at(time: jax.Array | int, tree: PyTree) -> PyTree:
        return masked(valid, jax.tree.map(lambda x: x[jnp.arange(batch), time], tree))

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
    """Computes advantages by generalised advantage estimation (GAE; Schulman et al., 2016).

    Args:
        traj: The trajectory, whose `[env, time]` rewards and flags are used.
        value: `[env, time]`, the critic's values of `traj.obs`.
        next_value: `[env, time]`, the critic's values of `traj.next_obs`. Do not pass `value`
            shifted by one step: at a time limit, that is the value of the next episode's start.
        discount: The discount factor per step, from 0 to 1.
        gae_lambda: From 0 (one-step TD errors) to 1 (Monte Carlo returns).

    Returns:
        The advantages and the critic's value targets, each `[env, time]` and 0 where not `valid`.
        Gradients flow through both, so apply `stop_gradient` if you call this inside a loss.
    """
    where = "advantages"
    traj = check_experience(where, traj)
    check_fraction(where, "discount", discount)
    check_fraction(where, "gae_lambda", gae_lambda)
    for name, array in (("value", value), ("next_value", next_value)):
        if jnp.shape(array) != traj.reward.shape:
            raise InputError(
                f"{where}: {name} has shape {jnp.shape(array)}, but [env, time] is "
                f"{traj.reward.shape}. Give one value per step, with no trailing axis."
            )
    steps = traj.replace(obs={}, action={}, next_obs={}, extras={})
    value, next_value = jnp.asarray(value), jnp.asarray(next_value)
    return _advantages(steps, value, next_value, discount, discount * gae_lambda)


@functools.partial(jax.jit, inline=True)
def _advantages(
    traj: Trajectory,
    value: jax.Array,
    next_value: jax.Array,
    discount: jax.Array | float,
    decay: jax.Array | float,
) -> tuple[jax.Array, jax.Array]:
    value = masked(traj.valid, _at_least_float32(value))
    future = masked(traj.valid & ~traj.terminated, _at_least_float32(next_value))
    error = masked(traj.valid, _at_least_float32(traj.reward)) + discount * future - value

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, continues = step
        advantage = error + decay * masked(continues, later)
        return advantage, advantage

    start = jnp.zeros_like(error, shape=error.shape[:1])
    _, advantage = jax.lax.scan(back, start, (error.T, traj.continues.T), reverse=True)
    return advantage.T, advantage.T + value


def _at_least_float32(array: jax.Array) -> jax.Array:
    """Promotes to float32 or wider: bfloat16 would round a discount of 0.999 to 1."""
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def check_fraction(where: str, name: str, value: jax.Array | float) -> None:
    """Rejects a number outside 0 to 1. An array may be traced, so only its shape is checked."""
    fits = 0 <= value <= 1 if isinstance(value, numbers.Real) else getattr(value, "shape", 0) == ()
    if not fits:
        raise InputError(f"{where}: {name} is {value!r}. Give one number from 0 to 1.")
