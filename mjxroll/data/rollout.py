"""`rollout`: a policy and an env in one compiled loop."""

import dataclasses
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import memory
from mjxroll.data.foreign import Foreign, Simulator, check_state, is_fresh
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.errors import MAX_COUNT, InputError, check_count, check_key, listing
from mjxroll.trajectory import PyTree, Trajectory, chosen, masked

Policy = Callable[..., Any]


def rollout(
    env: Env | Simulator,
    state: Any,
    policy: Policy,
    key: jax.Array,
    steps: int,
    *,
    carry: PyTree = None,
    initial_carry: PyTree = None,
    remat: bool = False,
) -> Any:
    """Runs `steps` control steps in one `scan`; returns `(State, Trajectory)`.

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
    plan = Plan(steppable(env), steps, remat=remat, must_fit=stored)
    state, traj, new_carry = run(plan, state, policy, key, carry, initial_carry)
    return (state, traj) if carry is None and initial_carry is None else (state, traj, new_carry)


def random_policy(env: Env) -> Policy:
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


@dataclasses.dataclass(frozen=True)
class Plan:
    """The static half of a rollout."""

    env: Env | Foreign
    steps: int
    remat: bool = False
    round_up: bool = False
    """Finish the last chunk, rather than refuse steps that cut it."""
    must_fit: bool = True
    """Refuse a trajectory that is larger than the free memory."""
    keep: Callable[[Trajectory], PyTree] | None = None
    """Picks the part of the trajectory that is wanted, so that the rest is never stored."""


def run(
    plan: Plan, state: State, policy: Policy, key: jax.Array, carry: PyTree, initial_carry: PyTree
) -> tuple[State, Any, PyTree]:
    """`rollout`, with more say over what is run and kept."""
    if not callable(policy):
        raise InputError(f"The policy is {policy!r}. Give a function: policy(obs, key) -> action.")
    if isinstance(plan.env, Foreign):
        check_state(state)
    elif not isinstance(state, State):
        raise InputError(f"rollout takes a State, not {type(state).__name__}. Get one from reset.")
    leaves, structure = jax.tree.flatten(policy)
    is_traced = [isinstance(leaf, jax.Array | np.ndarray | numbers.Number) for leaf in leaves]
    pairs = list(zip(leaves, is_traced, strict=True))
    fixed = tuple(None if traced else _Fixed(leaf) for leaf, traced in pairs)
    weights = [leaf if traced else None for leaf, traced in pairs]
    key = check_key("rollout", key)
    options = plan.remat, plan.round_up, plan.must_fit, plan.keep
    program = plan.env._jit(_run, options, structure, fixed, static_argnums=0)
    return program(plan.steps, weights, state, key, carry, initial_carry)


@dataclasses.dataclass(frozen=True)
class _Fixed:
    """A policy's leaf that is not an array, such as the function itself."""

    value: Any

    def __hash__(self) -> int:
        return hash(self.value) if isinstance(self.value, Hashable) else id(self.value)


def _run(
    env: Env | Foreign,
    options: tuple[Any, ...],
    structure: Any,
    fixed: tuple[_Fixed | None, ...],
    steps: int,
    weights: list[Any],
    state: State,
    key: jax.Array,
    carry: PyTree,
    initial_carry: PyTree,
) -> tuple[State, Any, PyTree]:
    plan, axes = Plan(env, steps, *options), state.reward.ndim
    policy = structure.unflatten(
        w if f is None else f.value for w, f in zip(weights, fixed, strict=True)
    )
    carry, initial_carry = _carries(state, carry, initial_carry)
    # Under jit, finding the action's shape and running the loop share one trace of the policy.
    act = jax.jit(lambda obs, key, carry: _call(policy, obs, key, carry))
    action, _, next_carry = act.eval_shape(state.obs, key, carry)
    _check_carry(carry, next_carry)
    chunk = action.shape[-2] if action.ndim == axes + 2 else None
    if chunk and plan.steps % chunk and not plan.round_up:
        raise InputError(
            f"rollout: the policy returns chunks of {chunk}, which do not divide steps="
            f"{plan.steps}. Use a multiple, such as {-(-plan.steps // chunk) * chunk}."
        )

    def one(now: tuple[State, PyTree], key: jax.Array) -> tuple[tuple[State, PyTree], Any]:
        state, carry = now
        action, extras, next_carry = act(state.obs, key, carry)
        _check_extras(state, extras)
        state, steps = env.chunk_step(state, action) if chunk else env.transition(state, action)
        if chunk:
            extras = jax.tree.map(
                lambda x: jnp.repeat(jnp.expand_dims(x, axes), chunk, axes), extras
            )
        steps = steps.replace(extras=_joined(_unless(steps.diverged, extras), steps.extras))
        carry = chosen(is_fresh(state), initial_carry, chosen(state.valid, next_carry, carry))
        return (state, carry), steps if plan.keep is None else plan.keep(steps)

    def env_major(leaf: jax.Array) -> jax.Array:
        leaf = jnp.moveaxis(leaf, 0, axes)
        return jax.lax.collapse(leaf, axes, axes + 2) if chunk else leaf

    keys = jax.random.split(key, -(-plan.steps // (chunk or 1)))
    body = jax.checkpoint(one) if plan.remat else one
    (state, carry), traj = jax.lax.scan(body, (state, carry), keys)
    if plan.must_fit:  # while tracing, so a compiled call pays nothing
        what = f"A rollout of {state.reward.size:,} envs for {plan.steps:,} steps"
        fix = "Use fewer envs, or fewer steps at a time."
        memory.check_fits(what, (traj, memory.largest(traj)), None, fix)
    return state, jax.tree.map(env_major, traj), carry


def _call(policy: Policy, obs: PyTree, key: jax.Array, carry: PyTree) -> tuple[Any, Any, Any]:
    result = policy(obs, key) if carry is None else policy(obs, key, carry)
    parts = result if isinstance(result, tuple) else (result,)
    if len(parts) not in ((1, 2) if carry is None else (3,)):
        wanted = "action or (action, extras)" if carry is None else "(action, extras, carry)"
        raise InputError(f"rollout: the policy returned {len(parts)} values. Return {wanted}.")
    action, extras, carry = (*parts, None, None)[:3]
    return jnp.asarray(action), {} if extras is None else extras, carry


def _carries(state: State, carry: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
    """The carry to begin with, and the initial one, each with the state's env axes."""
    envs = state.reward.shape
    if carry is None:
        carry = jax.tree.map(lambda x: jnp.broadcast_to(x, envs + x.shape), initial)
    for path, leaf in jax.tree.leaves_with_path(carry):
        if leaf.shape[: len(envs)] != envs:
            raise InputError(
                f"rollout: carry{jax.tree_util.keystr(path)} has shape {leaf.shape}. Give it the "
                f"env axes {envs} first, so that each env's can restart alone."
            )
    carry = jax.tree.map(lambda x: x.astype(x.dtype), carry)
    try:
        initial = jax.tree.map(jnp.zeros_like, carry) if initial is None else initial
        initial = jax.tree.map(lambda x, like: jnp.broadcast_to(x, like.shape), initial, carry)
    except ValueError as error:
        raise InputError(
            f"rollout: initial_carry does not fit carry ({error}). Give it the same structure, "
            "for one env or for each."
        ) from None
    return chosen(is_fresh(state), initial, carry), initial


def _check_carry(given: PyTree, returned: PyTree) -> None:
    before, after = (jax.tree.map(lambda leaf: list(leaf.shape), x) for x in (given, returned))
    if before != after:
        raise InputError(
            f"rollout: the policy was given a carry of shape {before}, and returned {after}. "
            "Return the structure and shapes that it gets."
        )


def _check_extras(state: State, extras: PyTree) -> None:
    envs = state.reward.shape
    for path, leaf in jax.tree.leaves_with_path(extras):
        if leaf.shape[: len(envs)] != envs:
            raise InputError(
                f"rollout: the policy's extras{jax.tree_util.keystr(path)} has shape {leaf.shape}. "
                f"Give it the env axes {envs} first."
            )


def _joined(extras: PyTree, records: dict[str, Any]) -> PyTree:
    if not records:
        return extras
    extras = extras if isinstance(extras, Mapping) else {"policy": extras}
    if shared := extras.keys() & records.keys():
        raise InputError(
            f"rollout: the policy's extras and a recorder are both called {listing(shared)}. "
            "Rename one."
        )
    return {**extras, **records}


def _unless(diverged: Any, extras: PyTree) -> PyTree:
    """A policy whose action was NaN will have given NaN extras too."""
    return extras if diverged is None else masked(~diverged, extras)
