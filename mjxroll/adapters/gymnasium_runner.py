"""`Runner`: the `State` that a Gymnasium env hides, with NumPy arrays going in and out."""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mjxroll.adapters import gymnasium_spaces as spaces
from mjxroll.adapters.flat_trees import Packing
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.runtime.forks import refuse_forked
from mjxroll.env.state import State
from mjxroll.render.cameras import CameraLike
from mjxroll.render.renderer import Renderer, check_options
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import PathLike
from mjxroll.task.task import Task
from mjxroll.taskfile.config import Overrides
from mjxroll.trajectory import succeeded, tree_where

Source = Env | Task | PathLike

_REPORTED = (
    "reward", "_reward_parts", "terminated", "truncated", "valid", "diverged", "last_episode",
    "_counts",
)  # fmt: skip
"""The `State` fields that tell of the last step, and not of where the env is."""


class Report(NamedTuple):
    """The result of a step, in Gymnasium's terms. A single env's scalars are Python's own."""

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


class Runner:
    """One env, or `num_envs`. An env that ends, or diverges, waits for `reset`.

    Args:
        groups: The observation group to give, or a list of them for a dict. Default: "policy",
            else all that the task has.
        backend, overrides, threads: As for `make`.
        camera, width, height, quality, renderer, overlays: As for a `Renderer`.

    Attributes:
        waiting, settling: Those of the `state`, which is kept packed between steps.
    """

    def __init__(
        self,
        task: Source,
        num_envs: int | None,
        *,
        groups: str | Sequence[str] | None = None,
        backend: str | None = None,
        overrides: Overrides = (),
        threads: int | None = None,
        camera: CameraLike | Sequence[CameraLike] = None,
        width: int = 640,
        height: int = 480,
        quality: str = "default",
        renderer: str = "auto",
        overlays: bool = False,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            known = Runner.__init__.__kwdefaults__ or ()
            raise InputError(f"There is no option {name!r}. {suggest(name, known)}")
        check_options(width, height, quality, renderer)
        self.env = env = _without_auto_reset(task, backend, overrides, threads)
        self._num_envs, self._groups = num_envs, spaces.choose_groups(env, groups)
        spec = spaces.pick(env.observation_spec, self._groups)
        self.observation_space = spaces.observation_space(spec)
        self.action_space = spaces.action_space(env)
        self._state: State | None = None
        self._packed: list[jax.Array] | None = None
        self._program: _Program | None = None
        self.waiting = self.settling = np.zeros(num_envs or (), bool)
        self._camera = camera
        self._renderer: Renderer | None = None
        self._open_renderer = functools.partial(
            Renderer,
            env,
            width=width,
            height=height,
            quality=quality,
            renderer=renderer,
            overlays=overlays,
        )

    def __getstate__(self) -> dict[str, Any]:
        state = self.state if self._has_state else None
        # A copy opens its own renderer, and finds its own program.
        return {**vars(self), "_state": state, "_packed": None, "_program": None, "_renderer": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Runner":
        return copy.copy(self)  # neither an `Env` nor a `State` ever changes

    @property
    def state(self) -> State:
        if not self._has_state:
            raise InputError(
                "This env has not been reset yet. Call reset() first, with no reset_mask."
            )
        if self._state is None:
            assert self._program is not None
            self._state = self._program.unpack(self._packed)
        return self._state

    @property
    def _has_state(self) -> bool:
        return self._state is not None or self._packed is not None

    def reset(
        self, seed: int | None, rng: np.random.Generator, mask: Any = None, start_ids: Any = None
    ) -> None:
        """With a seed, makes new envs. With none, those that exist keep their curricula."""
        refuse_forked()
        if seed is None and self._has_state:
            self._start(self.env.reset_where(self.state, True if mask is None else mask, start_ids))
            return
        old = None if mask is None else self.state
        if seed is None or seed >= 2**32:
            seed = int(rng.integers(2**32))
        new = self.env.reset(jax.random.key(np.uint32(seed)), self._num_envs, start_ids=start_ids)
        self._start(new if old is None else _tree_where(mask, new, old))

    def step(self, action: Any) -> Report:
        envs = () if self._num_envs is None else (self._num_envs,)
        return self._advance(spaces.action_vector(self.env, action, envs))

    def idle(self) -> Report:
        """A step for envs that are settling, which ignore their action."""
        return self._advance(np.zeros(self.state.action.shape))

    def observation(self) -> Any:
        return jax.tree.map(np.array, spaces.pick(self.state.obs, self._groups))

    def render(self) -> Any:
        state = self.state
        if self._renderer is None:
            self._renderer = self._open_renderer()
        return self._renderer.render(state, self._camera)

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None

    def _start(self, state: State) -> None:
        self._state, self._packed = state, None
        self.waiting, self.settling = np.array(state.waiting), np.array(state.settling)

    def _advance(self, action: np.ndarray) -> Report:
        if self._packed is None:
            self._program = self.env._program(_Program, self._groups, Packing.of(self.state))
            self._packed = self._program.pack(self.state)
        assert self._program is not None
        with self.env._running():
            stepped = self._program.step(self._packed, action)
        self._packed, report, self.waiting, self.settling = stepped
        self._state = None
        return report


class _Program:
    """The compiled step of a packed `State`, which `pack` and `unpack` convert."""

    _observed: Packing
    _reported: Packing

    def __init__(self, env: Callable[[], Env], groups: spaces.Groups, packing: Packing) -> None:
        self.pack, self.unpack = jax.jit(packing.pack), jax.jit(packing.unpack)
        traced = weakref.proxy(self)

        def step(packed: list[jax.Array], action: jax.Array) -> Any:
            state, (obs, *rest) = _step(env(), groups, packing.unpack(packed), action)
            rest += [state.waiting, state.settling]
            traced._observed, traced._reported = Packing.of(obs), Packing.of(rest)
            return packing.pack(state), traced._observed.pack(obs), traced._reported.pack(rest)

        self._step = jax.jit(step)

    def step(self, packed: Any, action: np.ndarray) -> tuple[list[jax.Array], Report, Any, Any]:
        """Returns the next packed state, the report, and whether each env waits and settles."""
        packed, obs, rest = self._step(packed, action)
        # JAX lends read-only views, and Gymnasium's wrappers write into what they are given.
        obs = self._observed.unpack([np.asarray(array).copy() for array in obs])
        unpack = self._reported.unpack if action.ndim > 1 else self._reported.unpack_scalars
        *rest, waiting, settling = unpack([np.asarray(array).copy() for array in rest])
        return packed, Report(obs, *rest), waiting, settling


def _without_auto_reset(
    task: Source, backend: str | None, overrides: Overrides, threads: int | None
) -> Env:
    if not isinstance(task, Env | Task):
        return make(task, backend or "auto", overrides=overrides, auto_reset=False, threads=threads)
    if overrides:
        raise InputError("overrides apply to a task's name or file. Here, use task.replace.")
    if isinstance(task, Task):
        return Env(task, backend or "auto", auto_reset=False, threads=threads)
    if not task.auto_reset and backend is None and threads is None:
        return task  # so adapters that are given one env share its compiled programs
    changes: dict[str, Any] = {"backend": backend, "threads": threads}
    changes = {name: value for name, value in changes.items() if value is not None}
    if changes:
        return task.replace(auto_reset=False, devices=None, **changes)
    return task._replaced(auto_reset=False, devices=None)


def _step(env: Env, groups: spaces.Groups, state: State, action: Any) -> tuple[State, Report]:
    # The library restarts a diverged env at once, but Gymnasium's episodes end only by a flag and
    # begin only by a reset. So the env waits at its last good state, and its episode is truncated.
    # One that was still settling has no episode to end, and just tries its next start.
    after = (env if env.task.settle_steps else env._for_one_episode()).step(state, action)
    failed = after.diverged & ~state.settling
    stopped = state.replace(
        **{name: getattr(after, name) for name in _REPORTED},
        this_episode=after.last_episode,
        waiting=failed,
    )
    after = tree_where(failed, stopped, after)
    tally = after.this_episode
    info = {
        "valid": after.valid,
        "diverged": after.diverged,
        "reward_terms": after.reward_terms,
        "metrics": tally.metrics,
        "ended_by": tally.ended_by,
    }
    if (success := succeeded(tally.ended_by, tally.metrics)) is not None:
        info["is_success"] = success & after.valid
    obs = spaces.pick(after.obs, groups)
    return after, Report(obs, after.reward, after.terminated, after.truncated | failed, info)


_tree_where = jax.jit(tree_where)
