"""`rollout`: a policy and an env in one compiled loop."""

import dataclasses
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data.other_simulators import Foreign, Simulator, check_state
from mjxroll.data.rollout_loop import Fixed, Loop, Options
from mjxroll.data.rollout_loop import PolicyFunction as PolicyFunction
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.support.errors import MAX_COUNT, InputError, check_count, check_key
from mjxroll.trajectory import PyTree


def rollout(
    env: Env | Simulator,
    state: Any,
    policy: PolicyFunction,
    key: jax.Array,
    steps: int,
    *,
    carry: PyTree = None,
    initial_carry: PyTree = None,
    remat: bool = False,
) -> Any:
    """Runs `steps` control steps in a compiled loop; returns `(State, Trajectory)`.

    The trajectory's leaves are `[env, steps, ...]`, or `[steps, ...]` for a state of one env.

    Args:
        env: An `Env`, or another `Simulator`.
        state: From the env's `reset`, or from an earlier rollout.
        policy: `policy(obs, key)` sees the whole batch, and returns the action or
            `(action, extras)`. If it returns chunks, `[env, chunk, action]`, it is called once a
            chunk, and its extras are repeated for each step. A policy that is a pytree, such as a
            `jax.tree_util.Partial`, has its leaves traced, so new weights compile nothing. What a
            plain function closes over is compiled in, as under `jit`.
        key: For the policy's draws. The env's come from its state.
        carry: For a recurrent policy, with a leading env axis. The policy is then
            `policy(obs, key, carry) -> (action, extras, carry)`, and the carry is returned too.
        initial_carry: What the carry is at each episode's start, the first included, and after
            `set_state`; for one env, or with `carry` given, for each. Default: zeros.
        remat: Under `jax.grad`, recompute each step rather than store its intermediates.
    """
    # Under an outer jit, what is not used of the trajectory is never stored.
    stored = not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state, key, policy)))
    if (steps := check_count("steps", steps)) > MAX_COUNT:
        raise InputError(f"rollout: steps is {steps:,}. The limit is {MAX_COUNT:,} at a time.")
    options = Options(remat=remat, must_fit=stored)
    state, traj, new_carry = run(
        steppable(env), options, steps, state, policy, key, carry, initial_carry
    )
    return (state, traj) if carry is None and initial_carry is None else (state, traj, new_carry)


def random_policy(env: Env) -> PolicyFunction:
    """A policy that samples `[env, action_size]` uniformly, within the bounds or from the bins.

    An entry with one bound is sampled within 2 of it, and one with none from -1 to 1.
    """
    if not isinstance(env, Env):
        raise InputError(f"random_policy takes an Env, not {type(env).__name__}. Use mjxroll.make.")
    low, high = env.action_low, env.action_high
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
    high = np.where(np.isfinite(high), high, low + 2)
    axes = jax.tree.leaves(env.observation_spec)[0].ndim
    return _RandomPolicy(axes, *(tuple(x.tolist()) for x in (low, high, env.action_bins)))


@dataclasses.dataclass(frozen=True)
class _RandomPolicy:
    """Two of these for one env are equal, so they share their compiled rollouts."""

    observation_axes: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    bins: tuple[int, ...]

    def __call__(self, obs: PyTree, key: jax.Array) -> jax.Array:
        low, high, bins = np.array(self.low), np.array(self.high), np.array(self.bins, int)
        shape = jax.tree.leaves(obs)[0].shape
        fraction = jax.random.uniform(key, (*shape[: len(shape) - self.observation_axes], len(low)))
        return jnp.where(bins > 0, jnp.floor(fraction * bins), low + fraction * (high - low))


def steppable(env: Env | Simulator) -> Env | Foreign:
    return env if isinstance(env, Env) else Foreign(env)


def run(
    env: Env | Foreign,
    options: Options,
    steps: int,
    state: State,
    policy: PolicyFunction,
    key: jax.Array,
    carry: PyTree,
    initial_carry: PyTree,
) -> tuple[State, Any, PyTree]:
    """`rollout`, with more say over what is run and kept."""
    if not callable(policy):
        raise InputError(f"The policy is {policy!r}. Give a function: policy(obs, key) -> action.")
    if isinstance(env, Foreign):
        check_state(state)
    elif not isinstance(state, State):
        raise InputError(f"rollout takes a State, not {type(state).__name__}. Get one from reset.")
    leaves, structure = jax.tree.flatten(policy)
    is_traced = [isinstance(leaf, jax.Array | np.ndarray | numbers.Number) for leaf in leaves]
    pairs = list(zip(leaves, is_traced, strict=True))
    fixed = tuple(None if traced else Fixed(leaf) for leaf, traced in pairs)
    weights = [leaf if traced else None for leaf, traced in pairs]
    key = check_key("rollout", key)
    with env._running():
        loop = env._program(Loop, options, structure, fixed)
        return loop.run(steps, weights, state, key, carry, initial_carry)
