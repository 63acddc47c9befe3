"""The compiled loop of a rollout: one `scan`, or short segments so that Ctrl-C can interrupt it."""

import dataclasses
import functools
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.data.other_simulators import SimulatorAdapter, is_fresh
from mjxroll.data.untraceable import call_traced
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.support import memory
from mjxroll.support.ctrl_c import is_tracing
from mjxroll.support.errors import InputError, listing
from mjxroll.trajectory import PyTree, Trajectory, masked, tree_where

PolicyFunction = Callable[..., Any]

_SECONDS_PER_SEGMENT = 0.5
# Rollouts up to this size end soon anyway. A small batch takes about as long as one of 16 envs.
_MAX_STEPS_UNSPLIT, _SMALL_BATCH = 2048, 16


@dataclasses.dataclass(frozen=True)
class LoopOptions:
    """The settings of a rollout loop.

    Attributes:
        remat: Under `jax.grad`, recompute each step instead of storing its intermediate values.
        round_up: Finish the last action chunk, instead of rejecting a step count that splits it.
        must_fit: Reject a trajectory that is larger than the free memory.
        keep: Returns the part of the trajectory that is needed, so that the rest is never stored.
    """

    remat: bool = False
    round_up: bool = False
    must_fit: bool = True
    keep: Callable[[Trajectory], PyTree] | None = None


@dataclasses.dataclass(frozen=True)
class StaticLeaf:
    """A leaf of a policy that is not an array, such as the function itself."""

    value: Any

    def __hash__(self) -> int:
        return hash(self.value) if isinstance(self.value, Hashable) else id(self.value)


class Loop:
    """The compiled programs that run one policy on one env. The policy's weights may change.

    Args:
        env: Returns the env. The env caches this loop, so the reference to it is weak.
        structure, static: The policy's pytree structure and its leaves, with None for each weight.
    """

    def __init__(
        self,
        env: Callable[[], Env | SimulatorAdapter],
        options: LoopOptions,
        structure: Any,
        static: tuple[StaticLeaf | None, ...],
    ) -> None:
        # Under jit, finding the action's shape and running the loop share one trace of the policy.
        act = jax.jit(_partial(_act, structure, static))
        one = _partial(_one_call, env, options, act)
        self._whole = jax.jit(_partial(_rollout, options, act, one), static_argnums=0)
        # keep_unused puts the results on the same devices as each segment's results.
        self._begin = jax.jit(
            _partial(_begin, act, self._whole), static_argnums=0, keep_unused=True
        )
        self._segment = jax.jit(_partial(_segment, one), donate_argnums=0)
        self._calls_per_segment: dict[int, int] = {}

    def run(
        self, steps: int, weights: Any, state: State, key: jax.Array, carry: PyTree, initial: PyTree
    ) -> tuple[State, Any, PyTree]:
        """Returns the final state, the kept part of the trajectory, and the final carry."""
        arguments, envs = (weights, state, key, carry, initial), state.reward.size
        if _is_short(steps, envs) or is_tracing() or _spans_devices(arguments):
            return self._whole(steps, *arguments)
        traj, now, initial, keys = self._begin(steps, *arguments)
        start = 0
        while start < len(keys):
            stop = min(start + self._calls_per_segment.get(envs, 1), len(keys))
            began = time.perf_counter()
            traj, now = self._segment(traj, now, weights, initial, keys, start, stop)
            if stop < len(keys):  # the last segment stays asynchronous, like any JAX call
                jax.block_until_ready(now)
                pace = (stop - start) / (time.perf_counter() - began)
                self._calls_per_segment[envs] = max(1, int(pace * _SECONDS_PER_SEGMENT))
            start = stop
        return now[0], traj, now[1]

    def lower(
        self, steps: int, weights: Any, state: State, key: jax.Array, carry: PyTree, initial: PyTree
    ) -> list[jax.stages.Lowered]:
        """Returns the programs that `run` calls on one device. `state` may hold only shapes."""
        arguments = weights, state, key, carry, initial
        if _is_short(steps, state.reward.size):
            return [self._whole.lower(steps, *arguments)]
        begin = self._begin.lower(steps, *arguments)
        traj, now, initial, keys = begin.out_info
        return [begin, self._segment.lower(traj, now, weights, initial, keys, 0, 1)]


def _is_short(steps: int, envs: int) -> bool:
    return steps == 1 or steps * max(envs, _SMALL_BATCH) <= _MAX_STEPS_UNSPLIT


def _partial(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    """`functools.partial` with a name, for JAX's logs and profiles."""
    bound = functools.partial(function, *static)
    vars(bound)["__name__"] = function.__name__
    return bound


def _spans_devices(tree: PyTree) -> bool:
    """Returns whether an array is sharded. Processes would not agree on timed segment lengths."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return any(array.sharding.num_devices > 1 for array in arrays)


def _rollout(
    options: LoopOptions,
    act: Any,
    one: Any,
    steps: int,
    weights: Any,
    state: State,
    key: jax.Array,
    carry: PyTree,
    initial_carry: PyTree,
) -> tuple[State, Any, PyTree]:
    axes = state.reward.ndim
    carry, initial_carry = _carries(state, carry, initial_carry)
    chunk = _policy_chunk_length(act, weights, state, key, carry)
    if chunk and steps % chunk and not options.round_up:
        raise InputError(
            f"rollout: the policy returns chunks of {chunk}, which do not divide steps="
            f"{steps}. Use a multiple, such as {-(-steps // chunk) * chunk}."
        )

    def env_major(leaf: jax.Array) -> jax.Array:
        leaf = jnp.moveaxis(leaf, 0, axes)
        return jax.lax.collapse(leaf, axes, axes + 2) if chunk else leaf

    body = functools.partial(one, weights, initial_carry)
    (state, carry), traj = jax.lax.scan(
        jax.checkpoint(body) if options.remat else body, (state, carry), _keys(key, steps, chunk)
    )
    if options.must_fit:  # while tracing, so a compiled call pays nothing
        what = f"A rollout of {state.reward.size:,} envs for {steps:,} steps"
        fix = "Use fewer envs, or fewer steps at a time."
        memory.check_fits(what, (traj, memory.largest(traj)), None, fix)
    return state, jax.tree.map(env_major, traj), carry


def _begin(
    act: Any,
    whole: Any,
    steps: int,
    weights: Any,
    state: State,
    key: jax.Array,
    carry: PyTree,
    initial_carry: PyTree,
) -> tuple[Any, tuple[State, PyTree], PyTree, jax.Array]:
    """Returns the first segment's arguments: an empty trajectory, the start, and all the keys."""
    last_state, traj, last_carry = whole.eval_shape(
        steps, weights, state, key, carry, initial_carry
    )
    carry, initial_carry = _carries(state, carry, initial_carry)
    keys = _keys(key, steps, _policy_chunk_length(act, weights, state, key, carry))
    traj = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), traj)
    # As `scan` does, give a weakly typed start the type that the steps return.
    now = jax.tree.map(
        lambda leaf, like: leaf if like.weak_type else leaf.astype(like.dtype),
        (state, carry),
        (last_state, last_carry),
    )
    return traj, now, initial_carry, keys


def _segment(
    one: Any,
    traj: Any,
    now: tuple[State, PyTree],
    weights: Any,
    initial_carry: PyTree,
    keys: jax.Array,
    start: jax.Array,
    stop: jax.Array,
) -> tuple[Any, tuple[State, PyTree]]:
    """Runs the policy calls from `start` to `stop`, and writes their steps into `traj`."""
    axes = now[0].reward.ndim

    def advance(index: jax.Array, both: Any) -> Any:
        def write(whole: jax.Array, part: jax.Array) -> jax.Array:
            part = part if part.ndim == whole.ndim else jnp.expand_dims(part, axes)
            return jax.lax.dynamic_update_slice_in_dim(whole, part, index * part.shape[axes], axes)

        now, steps = one(weights, initial_carry, both[1], keys[index])
        return jax.tree.map(write, both[0], steps), now

    return jax.lax.fori_loop(start, stop, advance, (traj, now))


def _one_call(
    env: Callable[[], Env | SimulatorAdapter],
    options: LoopOptions,
    act: Any,
    weights: Any,
    initial_carry: PyTree,
    now: tuple[State, PyTree],
    key: jax.Array,
) -> tuple[tuple[State, PyTree], Any]:
    """Calls the policy once, and steps the env with its action or its chunk of actions."""
    state, carry = now
    action, extras, next_carry = act(weights, state.obs, key, carry)
    check_extras(state, extras)
    state, steps = step_with(env()._in_compiled_loop(), options.keep, state, action, extras)
    carry = tree_where(is_fresh(state), initial_carry, tree_where(state.valid, next_carry, carry))
    return (state, carry), steps


def step_with(
    env: Env | SimulatorAdapter,
    keep: Callable[[Trajectory], PyTree] | None,
    state: State,
    action: jax.Array,
    extras: PyTree,
) -> tuple[State, Any]:
    """Runs an action or a chunk. Returns the state, and the kept part of the steps."""
    axes = state.reward.ndim
    if chunk := _chunk_length(action, state):
        state, steps = env.chunk_step(state, action)
        extras = jax.tree.map(lambda x: jnp.repeat(jnp.expand_dims(x, axes), chunk, axes), extras)
    else:
        state, steps = env.transition(state, action)
    steps = steps.replace(
        extras=_merge_extras(_zero_diverged(steps.diverged, extras), steps.extras)
    )
    return state, steps if keep is None else keep(steps)


def _policy_chunk_length(
    act: Any, weights: Any, state: State, key: jax.Array, carry: PyTree
) -> int | None:
    """Returns the length of the policy's action chunks, or None if it returns single actions."""
    action, _, next_carry = act.eval_shape(weights, state.obs, key, carry)
    _check_carry(carry, next_carry)
    return _chunk_length(action, state)


def _chunk_length(action: Any, state: State) -> int | None:
    return action.shape[-2] if action.ndim == state.reward.ndim + 2 else None


def _keys(key: jax.Array, steps: int, chunk: int | None) -> jax.Array:
    return jax.random.split(key, -(-steps // (chunk or 1)))


def _act(
    structure: Any,
    static: tuple[StaticLeaf | None, ...],
    weights: Any,
    obs: PyTree,
    key: jax.Array,
    carry: PyTree,
) -> tuple[Any, Any, Any]:
    policy = structure.unflatten(
        w if f is None else f.value for w, f in zip(weights, static, strict=True)
    )
    result = call_traced(policy, obs, key, *(() if carry is None else (carry,)))
    parts = result if isinstance(result, tuple) else (result,)
    if len(parts) not in ((1, 2) if carry is None else (3,)):
        wanted = "action or (action, extras)" if carry is None else "(action, extras, carry)"
        raise InputError(f"rollout: the policy returned {len(parts)} values. Return {wanted}.")
    action, extras, carry = (*parts, None, None)[:3]
    return jnp.asarray(action), {} if extras is None else extras, carry


def _carries(state: State, carry: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
    """Returns the starting carry and the reset value of the carry, both with the env axes."""
    envs = state.reward.shape
    if carry is None:
        carry = jax.tree.map(lambda x: jnp.broadcast_to(x, envs + x.shape), initial)
    for path, leaf in jax.tree.leaves_with_path(carry):
        if leaf.shape[: len(envs)] != envs:
            raise InputError(
                f"rollout: carry{jax.tree_util.keystr(path)} has shape {leaf.shape}. Give it the "
                f"env axes {envs} first, so that each env's carry can be reset separately."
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
    return tree_where(is_fresh(state), initial, carry), initial


def _check_carry(given: PyTree, returned: PyTree) -> None:
    before, after = (jax.tree.map(lambda leaf: list(leaf.shape), x) for x in (given, returned))
    if before != after:
        raise InputError(
            f"rollout: the policy was given a carry of shape {before}, and returned {after}. "
            "Return a carry with the same structure and shapes."
        )


def check_extras(state: State, extras: PyTree) -> None:
    """Raises unless each of the policy's extras has the env axes."""
    envs = state.reward.shape
    for path, leaf in jax.tree.leaves_with_path(extras):
        if leaf.shape[: len(envs)] != envs:
            raise InputError(
                f"rollout: the policy's extras{jax.tree_util.keystr(path)} has shape {leaf.shape}. "
                f"Give it the env axes {envs} first."
            )


def _merge_extras(extras: PyTree, records: dict[str, Any]) -> PyTree:
    if not records:
        return extras
    extras = extras if isinstance(extras, Mapping) else {"policy": extras}
    if shared := extras.keys() & records.keys():
        raise InputError(
            f"rollout: the policy's extras and a recorder are both called {listing(shared)}. "
            "Rename one."
        )
    return {**extras, **records}


def _zero_diverged(diverged: Any, extras: PyTree) -> PyTree:
    """Zeroes the extras of diverged steps: a NaN action usually comes with NaN extras."""
    return extras if diverged is None else masked(~diverged, extras)
