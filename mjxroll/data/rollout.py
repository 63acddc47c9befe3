"""`rollout`: runs a policy on an env, in one compiled loop unless it is a host policy."""

import contextlib
import dataclasses
import functools
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data import host_loop
from mjxroll.data.host_policy import HostPolicy, RenderImages, refuse_tracing
from mjxroll.data.other_simulators import Simulator, SimulatorAdapter, check_state, is_fresh
from mjxroll.data.rollout_loop import Loop, LoopOptions, StaticLeaf
from mjxroll.data.rollout_loop import PolicyFunction as PolicyFunction
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.support.errors import MAX_COUNT, InputError, check_count, check_key
from mjxroll.trajectory import PyTree

Run = Callable[[int, State, jax.Array, PyTree, PyTree], tuple[State, Any, PyTree]]
"""`run(steps, state, key, carry, initial_carry) -> (state, trajectory, carry)`."""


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
    """Runs a policy for `steps` control steps, in a compiled loop if JAX can trace it.

    Args:
        env: An `Env`, or any object that follows the `Simulator` protocol.
        state: The state to start from, as returned by the env's `reset` or an earlier rollout.
        policy: A function `policy(obs, key)` of the whole batch, which returns `[env, action]` or
            `(action, extras)`. If it returns action chunks, `[env, chunk, action]`, it is called
            once per chunk, and its extras are repeated for each step. If the policy is a pytree,
            such as a `jax.tree_util.Partial`, its leaves are traced, so new weights cause no
            recompilation. Values that a plain function closes over are constants, as under `jit`.
            For code that JAX cannot trace, such as NumPy or PyTorch, give a `host_policy`.
        key: The random key for the policy. The env's own randomness comes from `state`.
        steps: The number of control steps. With action chunks, a multiple of the chunk length,
            except that a host policy's last chunk is cut short.
        carry: The hidden state of a recurrent policy, with a leading env axis. The policy is then
            `policy(obs, key, carry) -> (action, extras, carry)`.
        initial_carry: The value that the carry is reset to at the start of every episode, including
            the first, and after `set_state`. It is one env's carry; if `carry` is given, it may
            also have an env axis. Default: a recurrent `Policy`'s own, or else zeros.
        remat: If true, `jax.grad` recomputes each step instead of storing its intermediate values.

    Returns:
        `(state, trajectory)`, or `(state, trajectory, carry)` if `carry` or `initial_carry` is
        given. The trajectory's leaves are `[env, steps, ...]`, or `[steps, ...]` if the state has
        no env axis.
    """
    # Under an outer jit, unused parts of the trajectory are never stored.
    stored = not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state, key, policy)))
    if (steps := check_count("steps", steps)) > MAX_COUNT:
        raise InputError(f"rollout: steps is {steps:,}. The limit is {MAX_COUNT:,} at a time.")
    options = LoopOptions(remat=remat, must_fit=stored)
    initial = initial_carry_of(policy, initial_carry)
    with running(steppable(env), options, policy) as run:
        after, traj, new_carry = run(steps, state, key, carry, initial)
    if isinstance(policy, HostPolicy):
        sharding = env.sharding if isinstance(env, Env) and state.reward.ndim else None
        traj = jax.device_put(traj, sharding)
    if carry is not None or initial_carry is not None:
        return after, traj, new_carry
    if initial is not None and stored and not is_fresh(state).all():
        warnings.warn(
            "rollout: this recurrent policy begins in mid-episode with an empty memory. To keep "
            "it between rollouts, give initial_carry=policy.initial_carry at first, and then "
            "carry=, which each call returns.",
            stacklevel=2,
        )
    return after, traj


def initial_carry_of(policy: PolicyFunction, given: PyTree = None) -> PyTree:
    """Returns the `given` initial carry, or else that of a recurrent `Policy`, or None."""
    return getattr(policy, "_own_carry", None) if given is None else given


def random_policy(env: Env) -> PolicyFunction:
    """Returns a policy that samples `[env, action_size]` actions uniformly at random.

    A continuous action is sampled between its bounds, and a discrete one from its bins. An action
    with only one bound is sampled within 2 of that bound, and one with no bounds from -1 to 1.
    """
    if not isinstance(env, Env):
        raise InputError(f"random_policy takes an Env, not {type(env).__name__}. Use mjxroll.make.")
    low, high = env.action_low, env.action_high
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
    high = np.where(np.isfinite(high), high, low + 2)
    axes = jax.tree.leaves(env.observation_spec)[0].ndim
    return _RandomPolicy(axes, *(tuple(x.tolist()) for x in (low, high, env.action_bins)))


def _zero_policy(env: Env) -> PolicyFunction:
    zeros = (0,) * env.action_size
    return _RandomPolicy(jax.tree.leaves(env.observation_spec)[0].ndim, zeros, zeros, zeros)


STAND_INS = {"zero": _zero_policy, "random": random_policy}
"""The name of each policy that needs no training -> the function that makes it for an env."""


@dataclasses.dataclass(frozen=True)
class _RandomPolicy:
    """Compares by value, so that two random policies for one env share a compiled rollout."""

    observation_axes: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    bins: tuple[int, ...]

    def __call__(self, obs: PyTree, key: jax.Array) -> jax.Array:
        low, high, bins = np.array(self.low), np.array(self.high), np.array(self.bins, int)
        shape = jax.tree.leaves(obs)[0].shape
        fraction = jax.random.uniform(key, (*shape[: len(shape) - self.observation_axes], len(low)))
        return jnp.where(bins > 0, jnp.floor(fraction * bins), low + fraction * (high - low))


def steppable(env: Env | Simulator) -> Env | SimulatorAdapter:
    """Returns an `Env` as it is, and wraps any other simulator."""
    return env if isinstance(env, Env) else SimulatorAdapter(env)


@contextlib.contextmanager
def running(
    env: Env | SimulatorAdapter, options: LoopOptions, policy: PolicyFunction
) -> Iterator[Run]:
    """Yields a function that runs `rollout` with all of the loop's options, any number of times.

    A host policy's renderer stays open until the block ends, and its trajectories are on the host.
    """
    if not isinstance(policy, HostPolicy):
        yield functools.partial(_run_compiled, env, *loop_of(env, options, policy))
        return
    refuse_tracing()
    host_loop.check_env(env, policy)
    with contextlib.ExitStack() as stack:
        render = None
        if isinstance(env, Env) and "images" in policy.inputs:
            render = stack.enter_context(policy.open_cameras(env))
        yield functools.partial(_run_on_host, env, options, policy, render)


def _run_compiled(
    env: Env | SimulatorAdapter,
    loop: Loop,
    weights: list[Any],
    steps: int,
    state: State,
    key: jax.Array,
    carry: PyTree,
    initial_carry: PyTree,
) -> tuple[State, Any, PyTree]:
    _check_start(env, state, key)
    with env._running():
        return loop.run(steps, weights, state, key, carry, initial_carry)


def _run_on_host(
    env: Env | SimulatorAdapter,
    options: LoopOptions,
    policy: HostPolicy,
    render: RenderImages | None,
    steps: int,
    state: State,
    key: jax.Array,
    carry: PyTree,
    initial_carry: PyTree,
) -> tuple[State, Any, PyTree]:
    _check_start(env, state, key)
    if carry is not None or initial_carry is not None:
        raise InputError(
            "A host_policy takes no carry. Keep its memory in Python, and clear an env's when the "
            "function's parameter `first` is true for it."
        )
    with env._running():
        return *host_loop.run(env, options, policy, render, steps, state, key), None


def _check_start(env: Env | SimulatorAdapter, state: Any, key: jax.Array) -> None:
    if isinstance(env, SimulatorAdapter):
        check_state(state)
    elif not isinstance(state, State):
        raise InputError(f"rollout takes a State, not {type(state).__name__}. Get one from reset.")
    check_key("rollout", key)


def loop_of(
    env: Env | SimulatorAdapter, options: LoopOptions, policy: PolicyFunction
) -> tuple[Loop, list[Any]]:
    """Returns the env's cached loop for this kind of policy, and the policy's weights."""
    if not callable(policy):
        raise InputError(f"The policy is {policy!r}. Give a function: policy(obs, key) -> action.")
    leaves, structure = jax.tree.flatten(policy)
    is_traced = [isinstance(leaf, jax.Array | np.ndarray | numbers.Number) for leaf in leaves]
    pairs = list(zip(leaves, is_traced, strict=True))
    static = tuple(None if traced else StaticLeaf(leaf) for leaf, traced in pairs)
    weights = [leaf if traced else None for leaf, traced in pairs]
    return env._program(Loop, options, structure, static), weights
