"""Reads and checks demonstrations, and lays their episodes out in a buffer's rows."""

import heapq
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mjxroll.data.demos import from_episodes, from_lerobot, matching
from mjxroll.data.demos.dataset import Dataset
from mjxroll.data.recording.recording import Recording
from mjxroll.env.env import Env
from mjxroll.support import memory
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import as_path
from mjxroll.support.settings import located
from mjxroll.trajectory import PyTree, Trajectory

_COPIES = 3  # as read, as laid out in rows, and in the buffer


def load(
    source: Any, env: Env | None, groups: Sequence[str] | None, require_rewards: bool
) -> tuple[Dataset, PyTree, np.ndarray]:
    """Returns the dataset, and its observations and actions as `Buffer.from_demos` stores them."""
    if env is not None and not isinstance(env, Env):
        raise InputError(f"Buffer.from_demos: env is a {type(env).__name__}. Give an Env, or None.")
    path = as_path(source) if isinstance(source, str | os.PathLike) else None
    if path is not None and not path.exists():
        raise InputError(
            f"There is no {path}. Give a saved recording, or the folder of a LeRobot dataset; one "
            "from the Hub must be downloaded first."
        )
    if path is not None and not path.is_dir():
        source = Recording.load(path)
    with located(str(path or "Buffer.from_demos")):
        episodes = None
        if path is not None and path.is_dir():
            data = from_lerobot.read(path)
        else:
            data = from_episodes.as_dataset(episodes := from_episodes.checked(source))
        if require_rewards and data.reward is None:
            raise InputError("it has no rewards. Add the feature 'next.reward', or clone it.")
        _check_finite("action", data.action, data.lengths)
        _check_finite("reward", data.reward, data.lengths)
        action = data.action
        if env is not None:
            matching.check_rate(data, env)
            action = matching.action(data, env)
            specs = _chosen(env.observation_spec, groups, "the task has no observation group")
            _check_room(data, specs)
            obs = {group: matching.observations(data, env, group) for group in specs}
        elif episodes is not None:
            each = [_chosen(episode.obs, groups) for episode in episodes]
            obs = jax.tree.map(lambda *parts: np.concatenate(parts), *each)
        else:
            features = _chosen(data.features, groups)
            _check_room(data, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in features.values()])
            obs = {key: feature.read(None) for key, feature in features.items()}
        for keys, leaf in jax.tree.leaves_with_path(obs):
            _check_finite(f"obs{jax.tree_util.keystr(keys)}", leaf, data.lengths + 1)
    return data, obs, action


class Rows:
    """Deals whole episodes to `num_envs` rows, each to the row that is shortest so far.

    Attributes:
        slots: The number of slots that the longest row needs.
    """

    def __init__(self, lengths: np.ndarray, num_envs: int) -> None:
        rows, places = [(0, row, 0) for row in range(num_envs)], []
        for length in lengths.tolist():
            slot, row, step = rows[0]
            places.append((row, slot, step))
            heapq.heapreplace(rows, (slot + length + 1, row, step + length))
        self._row, self._slot, self._step = np.transpose(places)
        self._lengths, self._num_envs = lengths, num_envs
        self.slots: int = max(rows)[0]

    def steps(self, data: Dataset, action: np.ndarray) -> Trajectory:
        """Returns the `[env, time]` steps, without observations."""
        lengths, width = self._lengths, int(np.max(self._step + self._lengths))

        def laid(values: np.ndarray) -> np.ndarray:
            return self._laid(values, self._step, lengths, width)

        def flag(where: np.ndarray, values: Any) -> np.ndarray:
            flags = np.zeros(len(action), bool)
            flags[where] = values
            return laid(flags)

        ends = np.cumsum(lengths)
        reward = np.zeros(len(action)) if data.reward is None else data.reward
        fields: dict[str, Any] = {
            "action": laid(action),
            "reward": laid(reward.astype(float)),
            "terminated": flag(ends - 1, data.terminated),
            "truncated": flag(ends - 1, data.truncated),
            "valid": laid(np.ones(len(action), bool)),
            "first": flag(ends - lengths, True),
        }
        return Trajectory(obs={}, next_obs={}, **fields)

    def observations(self, values: np.ndarray, capacity: int) -> np.ndarray:
        """Returns every episode's T+1 values as `[env, capacity, ...]`, as a ring stores them."""
        return self._laid(values, self._slot, self._lengths + 1, capacity)

    def _laid(
        self, values: np.ndarray, starts: np.ndarray, counts: np.ndarray, width: int
    ) -> np.ndarray:
        result = np.zeros((self._num_envs, width, *values.shape[1:]), values.dtype)
        parts = np.split(values, np.cumsum(counts)[:-1])
        for row, start, part in zip(self._row, starts, parts, strict=True):
            result[row, start : start + len(part)] = part
        return result


def _chosen(known: Any, names: Sequence[str] | None, fault: str = "it has no observation") -> Any:
    if names is None:
        return known
    for name in (names := [names] if isinstance(names, str) else names):
        if name not in known:
            raise InputError(f"{fault} {name!r}. {suggest(name, known)}")
    return {name: known[name] for name in names}


def _check_room(data: Dataset, specs: Any) -> None:
    needed = _COPIES * int(np.sum(data.lengths + 1)) * memory.nbytes(specs)
    memory.check_host("loading it", needed, "Use fewer episodes, or fewer or smaller images.")


def _check_finite(what: str, values: np.ndarray | None, counts: np.ndarray) -> None:
    if values is None or values.dtype.kind != "f" or np.isfinite(values).all():
        return
    row, ends = np.argwhere(~np.isfinite(values))[0, 0], np.cumsum(counts)
    episode = np.searchsorted(ends, row, side="right")
    raise InputError(
        f"{what} is not finite at step {row - ends[episode] + counts[episode]} of episode "
        f"{episode}. Remove or trim that episode."
    )
