"""`GymEnv` and `GymVectorEnv`: any task behind Gymnasium's two interfaces."""

import copy
import numbers
from typing import Any, Self

import jax
import numpy as np

from mjxroll.adapters.gymnasium_import import AutoresetMode, gymnasium
from mjxroll.adapters.gymnasium_runner import Runner, Source
from mjxroll.env.state import State
from mjxroll.support.errors import InputError, check_count, suggest

Info = dict[str, Any]

_RENDER_MODES = ["rgb_array"]
_MAX_FAILED_STARTS = 20


class GymEnv(gymnasium.Env):
    """One env as a `gymnasium.Env`.

    Settling happens inside `reset`. A step that diverges truncates the episode.

    Args:
        task: An `Env`, a `Task`, a built-in task's name, or a file, as for `make`.
        render_mode: None or "rgb_array".
        **options: `groups`, the observation group to return or a list of them (by default "policy",
            or else all); `backend`, `overrides` and `threads`, as for `make`; `camera`; and the
            options of `Renderer`.

    Attributes:
        inner_env: The wrapped mjxroll `Env`, which has `auto_reset=False`.
    """

    metadata = {"render_modes": _RENDER_MODES}  # noqa: RUF012

    def __init__(self, task: Source, *, render_mode: str | None = None, **options: Any) -> None:
        self.render_mode = _check_render_mode(render_mode)
        self._runner = runner = Runner(task, None, **options)
        self.inner_env = runner.env
        self.observation_space, self.action_space = runner.observation_space, runner.action_space
        self.metadata = {**self.metadata, "render_fps": 1 / self.inner_env.dt}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # or stepping the copy would step this one too

    @property
    def state(self) -> State:
        """The current `State`, to inspect or to `branch` from."""
        return self._runner.state

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Starts a new episode, and returns `(obs, info)`.

        Args:
            seed: A seed for a new env, with its curricula restarted. Without one, they continue.
            options: A dict that may hold the `start_id` of a stored start.
        """
        (start_id,) = _read_options(options, "start_id")
        seed = _check_seed(seed)
        super().reset(seed=seed)
        self._runner.reset(seed, self.np_random, None, start_id)
        self._settle(start_id)
        if self._runner.waiting:
            raise InputError(
                "reset: the task's start_order is 'once', and every start has been used. "
                "Give a seed to begin again."
            )
        return self._runner.observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Takes one control step, and returns `(obs, reward, terminated, truncated, info)`.

        `info` holds `valid`, `diverged`, `reward_terms`, `metrics` and `ended_by`, and `is_success`
        if the task defines success.
        """
        if self._runner.waiting:
            raise InputError("step: the episode has ended. Call reset() to begin another.")
        obs, reward, terminated, truncated, info = self._runner.step(action)
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        """Returns a uint8 `[height, width, 3]` image, or None without a `render_mode`.

        With a list of cameras, it returns a dict of images by name.
        """
        return None if self.render_mode is None else self._runner.render()

    def close(self) -> None:
        """Frees the renderer."""
        self._runner.close()

    def _settle(self, start_id: int | None) -> None:
        failures = 0
        while self._runner.settling:
            if not self._runner.idle().info["diverged"]:
                continue
            failures += 1
            if failures == _MAX_FAILED_STARTS:
                causes = {name: int(n) for name, n in self.state.divergences.items() if n}
                raise InputError(
                    f"reset: {failures} starts in a row diverged while settling: {causes}. "
                    "Check the task's start state and reset events."
                )
            if start_id is not None:
                self._runner.reset(None, self.np_random, None, start_id)


class GymVectorEnv(gymnasium.vector.VectorEnv):
    """A batch of envs that step in one compiled call, as a `gymnasium.vector.VectorEnv`.

    An env may settle while the others continue. `info["settling"]` marks the envs whose next action
    will be ignored, and `info["valid"]` marks the steps that are real transitions.

    Args:
        task, render_mode, **options: As for `GymEnv`.
        num_envs: The number of envs.
        autoreset_mode: An `AutoresetMode`, or its value: "NextStep", "SameStep" or "Disabled".

    Attributes:
        inner_env: The wrapped mjxroll `Env`, which has `auto_reset=False`.
    """

    metadata = {"render_modes": _RENDER_MODES}  # noqa: RUF012

    def __init__(
        self,
        task: Source,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.num_envs = check_count("num_envs", num_envs)
        self.render_mode = _check_render_mode(render_mode)
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            advice = suggest(autoreset_mode, [mode.value for mode in AutoresetMode])
            raise InputError(f"There is no autoreset_mode {autoreset_mode!r}. {advice}") from None
        self._runner = runner = Runner(task, self.num_envs, **options)
        self.inner_env = runner.env
        self.single_observation_space = runner.observation_space
        self.single_action_space = runner.action_space
        batched = gymnasium.vector.utils.batch_space
        self.observation_space = batched(runner.observation_space, self.num_envs)
        self.action_space = batched(runner.action_space, self.num_envs)
        self.metadata = {
            **self.metadata,
            "render_fps": 1 / self.inner_env.dt,
            "autoreset_mode": self.autoreset_mode,
        }
        self._ended = np.zeros(self.num_envs, bool)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # or stepping the copy would step this one too

    @property
    def state(self) -> State:
        """The current `State` of all the envs."""
        return self._runner.state

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Starts new episodes, and returns `(obs, info)`.

        Args:
            seed: One integer, which seeds all the envs.
            options: A dict that may hold a `reset_mask` of `[env]` booleans, and the `start_id` of
                a stored start, for all envs or for each.
        """
        mask, start_id = _read_options(options, "reset_mask", "start_id")
        if mask is not None:
            mask = np.asarray(mask)
            if mask.dtype != bool or mask.shape != (self.num_envs,):
                raise InputError(
                    f"reset: reset_mask is {mask.dtype}{list(mask.shape)}. "
                    f"Give booleans of shape ({self.num_envs},)."
                )
        seed = _check_seed(seed)
        super().reset(seed=seed)
        self._runner.reset(seed, self.np_random, mask, start_id)
        self._ended = np.zeros(self.num_envs, bool) if mask is None else self._ended & ~mask
        return self._runner.observation(), self._for_all({})

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Takes one control step. Returns batched `(obs, reward, terminated, truncated, info)`."""
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            raise InputError(
                f"step: envs {np.flatnonzero(self._ended).tolist()} have ended, and auto-reset is "
                "disabled. First call reset(options={'reset_mask': terminated | truncated})."
            )
        obs, reward, terminated, truncated, info = self._runner.step(actions)
        done, final = terminated | truncated, {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            restart = done
            if done.any():
                final = _final(obs, info, done)
        else:
            restart, self._ended = self._ended, done
        if restart.any():
            self._runner.reset(None, self.np_random, restart)
            obs = self._runner.observation()
        flags = self._for_all({name: info.pop(name) for name in ("valid", "diverged")})
        info = {**_only(info, ~restart), **flags, **final}
        return obs, reward.astype(np.float64), terminated, truncated, info

    def render(self) -> Any:
        """Returns a tuple with each env's `GymEnv.render`, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        frames = self._runner.render()
        if not isinstance(frames, dict):
            return tuple(frames)
        return tuple({name: each[i] for name, each in frames.items()} for i in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        """Frees the renderer; `close` calls this."""
        if hasattr(self, "_runner"):  # a constructor that failed is closed too
            self._runner.close()

    def _for_all(self, flags: Info) -> Info:
        return _only({**flags, "settling": self._runner.settling}, np.ones(self.num_envs, bool))


def _only(info: Info, mask: np.ndarray) -> Info:
    """Gymnasium's batched info: zero outside `mask`, which goes beside each key as "_key"."""
    result: Info = {}
    if not mask.any():
        return result
    for name, value in info.items():
        is_nested = isinstance(value, dict)
        result[name] = _only(value, mask) if is_nested else np.where(mask, value, False)
        result[f"_{name}"] = mask.copy()
    return result


def _final(obs: Any, info: Info, done: np.ndarray) -> Info:
    final_obs = np.full(len(done), None, object)
    for i in np.flatnonzero(done):
        final_obs[i] = jax.tree.map(lambda leaf, i=i: leaf[i, ...].copy(), obs)
    return {"final_obs": final_obs, "_final_obs": done.copy(), **_only({"final_info": info}, done)}


def _read_options(options: Info | None, *known: str) -> list[Any]:
    # Nothing is popped, since wrappers read the options after the env has.
    options = options or {}
    for name in options.keys() - set(known):
        raise InputError(f"reset: there is no option {name!r}. {suggest(name, known)}")
    return [options.get(name) for name in known]


def _check_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, numbers.Integral) and int(seed) >= 0):
        raise InputError(
            f"reset: seed is {seed!r}. Give one whole number, 0 or more; each env's random "
            "numbers follow from it and the env's index."
        )
    return None if seed is None else int(seed)


def _check_render_mode(mode: str | None) -> str | None:
    if mode is not None and mode not in _RENDER_MODES:
        raise InputError(f"There is no render_mode {mode!r}. Give 'rgb_array' or None.")
    return mode
