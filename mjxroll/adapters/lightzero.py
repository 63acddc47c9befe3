"""`LightZeroEnv`: a task in the form that LightZero's planners take. It needs no LightZero."""

from typing import Any, NamedTuple

import numpy as np

from mjxroll.adapters.gymnasium import GymEnv
from mjxroll.adapters.gymnasium_import import gymnasium
from mjxroll.adapters.gymnasium_runner import Source
from mjxroll.adapters.search import count_actions
from mjxroll.env.state import State
from mjxroll.support.errors import InputError, check_count

_NO_OPPONENT = -1


class Timestep(NamedTuple):
    """One step, with the fields of DI-engine's `BaseEnvTimestep`.

    Attributes:
        obs: As `reset` gives it.
        reward, info: As for `GymEnv.step`.
        done: The episode terminated or was truncated.
    """

    obs: dict[str, Any]
    reward: float
    done: bool
    info: dict[str, Any]


class LightZeroEnv:
    """One env, with the methods that DI-engine's env managers call.

    An observation is a dict of `observation`, `action_mask`, `to_play` and `timestep`. A discrete
    action is one index for the whole combination of bins, as in `SearchModel`. A continuous action
    is a vector, and has no mask. The arguments are those of `GymEnv`.

    Attributes:
        inner_env: The wrapped mjxroll `Env`, which has `auto_reset=False`.
        observation_space, action_space, reward_space: Gymnasium spaces. The first describes
            `observation`.
    """

    def __init__(self, task: Source, **options: Any) -> None:
        self._gym = GymEnv(task, **options)
        self.inner_env = self._gym.inner_env
        self.observation_space = self._gym.observation_space
        self.reward_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        self._count = (
            count_actions("LightZeroEnv", self.inner_env) if self.inner_env.action_bins.any() else 0
        )
        self.action_space: gymnasium.Space = (
            gymnasium.spaces.Discrete(self._count) if self._count else self._gym.action_space
        )
        self._seed: int | None = None
        self._dynamic_seed, self._return = True, 0.0

    @property
    def state(self) -> State:
        """The current `State`, to inspect or to `branch` from."""
        return self._gym.state

    def seed(self, seed: int, dynamic_seed: bool | None = True) -> None:
        """Seeds the next `reset`, or with `dynamic_seed=False` every one, so episodes repeat."""
        self._seed, self._dynamic_seed = check_count("seed", seed, 0), dynamic_seed is not False
        self.action_space.seed(self._seed)

    def reset(self) -> dict[str, Any]:
        """Starts a new episode, and returns its first observation."""
        obs, _ = self._gym.reset(seed=self._seed)
        self._seed, self._return = None if self._dynamic_seed else self._seed, 0.0
        return self._observation(obs)

    def step(self, action: Any) -> Timestep:
        """Returns `(obs, reward, done, info)`. An episode's last info has `eval_episode_return`."""
        obs, reward, terminated, truncated, info = self._gym.step(self._entries(action))
        self._return += reward
        if done := terminated or truncated:
            info["eval_episode_return"] = self._return
        return Timestep(self._observation(obs), reward, done, info)

    def random_action(self) -> np.ndarray:
        """Samples a uniform action: a `[1]` index, or `[action_size]` continuous entries."""
        return np.atleast_1d(self.action_space.sample())

    def close(self) -> None:
        """Frees the renderer."""
        self._gym.close()

    def __repr__(self) -> str:
        return f"LightZeroEnv({self.inner_env!r})"

    def _entries(self, action: Any) -> Any:
        if not self._count:
            return action
        index = np.asarray(action)
        if index.size != 1 or index.item() not in range(self._count):
            raise InputError(
                f"step: the action is {action!r}. Give one whole number below {self._count}."
            )
        return np.array(np.unravel_index(int(index.item()), self.inner_env.action_bins))

    def _observation(self, obs: Any) -> dict[str, Any]:
        return {
            "observation": obs,
            "action_mask": np.ones(self._count, np.int8) if self._count else None,
            "to_play": _NO_OPPONENT,
            "timestep": int(self.state.steps),
        }
