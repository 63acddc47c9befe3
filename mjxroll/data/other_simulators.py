"""Lets `rollout` and `evaluate` run any simulator that has suitable `reset` and `step` methods."""

import weakref
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp

from mjxroll.env.runtime.forks import refuse_forked
from mjxroll.env.runtime.lifetime import MAX_PROGRAMS, Cache
from mjxroll.env.state import State
from mjxroll.support import ctrl_c
from mjxroll.support.errors import InputError, listing
from mjxroll.trajectory import Trajectory, masked

_T = TypeVar("_T")

_FLAGS = ("terminated", "truncated", "valid")
_FIELDS = ("obs", "final_obs", "reward", *_FLAGS)

_programs: dict[int, Cache] = {}
"""Compiled programs by the `id` of their simulator, kept until it is freed."""
_shared_programs = Cache(MAX_PROGRAMS)
"""One cache for all simulators that cannot be weakly referenced, such as named tuples."""


class Simulator(Protocol):
    """The interface that `rollout` and `evaluate` need from a simulator. Inheriting is optional.

    The simulator's state is any pytree with a leading env axis and these attributes, which mean the
    same as in a `State`: `obs`, `final_obs`, and the `[env]` arrays `reward`, `terminated`,
    `truncated` and `valid`.
    """

    def reset(self, key: jax.Array, num_envs: int, /) -> Any:
        """Returns the state of `num_envs` new envs, with all three flags false. Must be pure."""

    def step(self, state: Any, action: jax.Array, /) -> Any:
        """Returns the state after an `[env, action]` action. Must be pure.

        An env whose episode ends must be reset within the same step.
        """


class SimulatorAdapter:
    """Gives a `Simulator` the `Env` methods that a rollout calls. Compares by its identity."""

    def __init__(self, env: Any) -> None:
        if missing := [name for name in ("reset", "step") if not callable(getattr(env, name, 0))]:
            raise InputError(
                f"The env is a {type(env).__name__}, with no method {listing(missing)}. Give an "
                "Env, or an object with reset(key, num_envs) and step(state, action)."
            )
        self.env = env

    def __hash__(self) -> int:
        return id(self.env)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SimulatorAdapter) and other.env is self.env

    def _program(self, create: Callable[..., _T], *static: Hashable) -> _T:
        """Like `Env._program`, but cached in this module, so that the simulator is not modified."""
        try:
            simulator = weakref.ref(self.env)
        except TypeError:
            key = self, create, static
            return _shared_programs.get(key, lambda: create(lambda: self, *static))
        return _programs_of(self.env).get(
            (create, static), lambda: create(lambda: SimulatorAdapter(simulator()), *static)
        )

    def _running(self) -> AbstractContextManager[None]:
        """Like `Env._running`, since the simulator may wrap an `Env`."""
        refuse_forked()
        return ctrl_c.outside_callbacks()

    def _in_compiled_loop(self) -> "SimulatorAdapter":
        return self

    def transition(self, state: Any, action: jax.Array) -> tuple[Any, Trajectory]:
        after = self.env.step(state, action)
        check_state(after)
        valid = after.valid
        return after, Trajectory(
            obs=state.obs,
            action=action,
            reward=masked(valid, after.reward),
            next_obs=after.final_obs,
            terminated=valid & after.terminated,
            truncated=valid & after.truncated,
            valid=valid,
            first=valid & is_fresh(state),
        )

    def chunk_step(self, state: Any, actions: jax.Array) -> tuple[Any, Trajectory]:
        if not hasattr(self.env, "chunk_step"):
            raise InputError(
                f"The policy's action has shape {actions.shape}, which means action chunks, but "
                "the env has no chunk_step. Return [env, action], or add that method."
            )
        return self.env.chunk_step(state, actions)


def _programs_of(simulator: Any) -> Cache:
    if id(simulator) not in _programs:
        weakref.finalize(simulator, _programs.pop, id(simulator), None)
    return _programs.setdefault(id(simulator), Cache(MAX_PROGRAMS))


def is_fresh(state: Any) -> jax.Array:
    """Returns where the next transition will not continue the last valid one."""
    if isinstance(state, State):
        return state._fresh
    return state.terminated | state.truncated | ~state.valid


def check_state(state: Any) -> None:
    """Raises unless `state` is a pytree with the attributes that `Simulator` lists."""
    kind = type(state).__name__
    if missing := [name for name in _FIELDS if not hasattr(state, name)]:
        raise InputError(
            f"The state is a {kind}, with no attribute {listing(missing)}. Give one from the env's "
            f"reset, with {listing(_FIELDS)}."
        )
    if jax.tree_util.all_leaves([state]):
        raise InputError(
            f"{kind} is not a pytree. Use a NamedTuple, or jax.tree_util.register_dataclass."
        )
    for name in _FLAGS:
        flag, envs = jnp.asarray(getattr(state, name)), jnp.shape(state.reward)
        if flag.dtype != bool or flag.shape != envs:
            raise InputError(
                f"{kind}.{name} is {flag.dtype}{list(flag.shape)}. Give booleans of the reward's "
                f"shape, {list(envs)}."
            )
