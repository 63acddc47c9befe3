"""The rollout of a host policy: a Python loop around a compiled step.

A callback in a compiled loop would run on one of XLA's threads, where an OpenGL context is not
current, PyTorch's `no_grad` is not set, Ctrl-C does not arrive, and exceptions lose their type.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mjxroll.data.host_policy import HostPolicy, RenderImages
from mjxroll.data.other_simulators import SimulatorAdapter, is_fresh
from mjxroll.data.rollout_loop import LoopOptions, check_extras, step_with
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.support import memory
from mjxroll.support.errors import InputError, listing
from mjxroll.trajectory import PyTree

_NEED_AN_ENV = ("instructions", "images", "start_ids")


def check_env(env: Env | SimulatorAdapter, policy: HostPolicy) -> None:
    """Raises if the env cannot give the policy what it takes."""
    if isinstance(env, SimulatorAdapter):
        if needed := [name for name in policy.inputs if name in _NEED_AN_ENV]:
            raise InputError(
                f"host_policy: the function takes {listing(needed)}, which another simulator does "
                "not have. Put what it needs in the simulator's obs."
            )
    elif env.sharding is not None and not env.sharding.is_fully_addressable:
        raise InputError(
            "host_policy: the env's devices belong to several processes. Give each process an env "
            "on its own devices, and split the envs with first_index and total_envs."
        )
    elif "start_ids" in policy.inputs and env.starts is None:
        raise InputError(
            "host_policy: the function takes 'start_ids', but the task has no stored starts. Give "
            "it some, with starts=."
        )


def run(
    env: Env | SimulatorAdapter,
    options: LoopOptions,
    policy: HostPolicy,
    render: RenderImages | None,
    steps: int,
    state: State,
    key: jax.Array,
) -> tuple[State, Any]:
    """Returns the final state, and the kept part of the trajectory as NumPy arrays."""
    step, envs = env._program(_compiled_step, options.keep), state.reward.shape
    before_time = (slice(None),) * len(envs)
    traj, extras_like, done, calls = None, None, 0, 0
    while done < steps:
        inputs = {name: _input(name, env, state, render, key, calls) for name in policy.inputs}
        action, extras = policy.act(state.obs, inputs)
        extras = {} if extras is None else extras
        check_extras(state, extras)
        extras_like = _check_same_extras(extras_like, extras)
        length = _chunk_length(env, envs, action)
        if length and done + length > steps and not options.round_up:
            action = action[..., : (length := steps - done), :]
        state, part = step(state, action, extras)
        part = jax.device_get(part)
        if length is None:
            part, length = jax.tree.map(lambda leaf: np.expand_dims(leaf, len(envs)), part), 1
        if traj is None:
            traj = _empty(part, envs, steps, options.must_fit)
        if done + length > steps:
            traj = jax.tree.map(functools.partial(_append, len(envs), done), traj, part)
        else:
            for whole, leaf in zip(jax.tree.leaves(traj), jax.tree.leaves(part), strict=True):
                whole[(*before_time, slice(done, done + length))] = leaf
        done, calls = done + length, calls + 1
    return state, traj


def _compiled_step(env: Callable[[], Env | SimulatorAdapter], keep: Any) -> Callable[..., Any]:
    def host_policy_step(state: State, action: jax.Array, extras: PyTree) -> tuple[State, Any]:
        return step_with(env(), keep, state, action, extras)

    return jax.jit(host_policy_step)


def _input(name: str, env: Any, state: State, render: Any, key: jax.Array, calls: int) -> Any:
    if name == "images":
        return render(state)
    if name == "first":
        return np.array(is_fresh(state))
    if name == "start_ids":
        return np.array(state.start_id)
    if name == "key":
        return jax.random.fold_in(key, calls)
    if state.start_id is None:
        return np.full(state.reward.shape, env.instruction(), object).tolist()
    ids, which = np.unique(np.asarray(state.start_id), return_inverse=True)
    texts = np.array([env.instruction(start_id) for start_id in ids], object)
    return texts[which.ravel()].reshape(state.reward.shape).tolist()


def _chunk_length(
    env: Env | SimulatorAdapter, envs: tuple[int, ...], action: np.ndarray
) -> int | None:
    """Validates the action's shape. Returns the chunk's length, or None for a single action."""
    size = env.action_size if isinstance(env, Env) else None
    own = action.shape[len(envs) :]
    is_chunk = len(own) == 2
    fits = size is None or (len(own) in (1, 2) and own[-1] == size)
    if action.shape[: len(envs)] != envs or not fits or (is_chunk and not own[0]):
        single, chunk = (
            ", ".join(map(str, (*envs, *axes, "action" if size is None else size)))
            for axes in ((), ("chunk",))
        )
        raise InputError(
            f"host_policy: the function's action has shape {action.shape}. It is called for all "
            f"envs at once, so return [{single}], or [{chunk}] for action chunks."
        )
    return own[0] if is_chunk else None


def _check_same_extras(earlier: Any, extras: PyTree) -> Any:
    """Returns the extras' shapes and dtypes, which must be those of the `earlier` calls."""
    like = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", extras)
    if earlier is not None and like != earlier:
        raise InputError(
            f"host_policy: the function's extras were {earlier}, and are now {like}. Return the "
            "same arrays from every call."
        )
    return like


def _empty(part: Any, envs: tuple[int, ...], steps: int, must_fit: bool) -> Any:
    def whole(leaf: np.ndarray) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*envs, steps, *leaf.shape[len(envs) + 1 :]), leaf.dtype)

    like = jax.tree.map(whole, part)
    if must_fit:  # twice, since it is copied to the device at the end
        what = f"A rollout of {np.prod(envs, dtype=int):,} envs for {steps:,} steps"
        fix = "Use fewer envs, or fewer steps at a time."
        memory.check_host(what, 2 * memory.nbytes(like), fix)
    return jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)


def _append(axis: int, done: int, whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    return np.concatenate([np.split(whole, [done], axis)[0], part], axis)
