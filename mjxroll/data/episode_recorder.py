"""Keeps some or all of an evaluation's episodes, as a `Recording`."""

import collections
from typing import Any, Literal

import jax
import numpy as np

from mjxroll.data.other_simulators import SimulatorAdapter
from mjxroll.data.recording import batches
from mjxroll.data.recording.recording import Recording
from mjxroll.env.env import Env
from mjxroll.support.errors import InputError
from mjxroll.trajectory import Trajectory, succeeded

Record = Literal["all", "failures"]


def check_record(env: Env | SimulatorAdapter, record: Any, images: bool) -> None:
    """Raises unless `record` is None, or says which episodes to keep in a way that `env` allows."""
    if record is None:
        if images:
            raise InputError("evaluate: record_images is for a recording. Give record too.")
        return
    if not isinstance(record, str) or record not in ("all", "failures"):
        raise InputError(f"evaluate: record is {record!r}. Choose 'all', 'failures' or None.")
    if isinstance(env, SimulatorAdapter):
        raise InputError("evaluate: another simulator has no poses to record. Leave record out.")
    if record == "failures" and "success" not in {*env.task.terminations, *env.task.metrics}:
        raise InputError(
            "evaluate: cannot record the failures, since the task has no termination or metric "
            "named 'success'. Add one, or record 'all'."
        )


class EpisodeRecorder:
    """Holds the steps of the running episodes, and drops each unwanted episode as it ends.

    Episodes are numbered as in `EpisodeCollector`.
    """

    def __init__(
        self, env: Env, record: Record, env_index: np.ndarray, total: int, episodes: int
    ) -> None:
        self._env, self._only_failures = env, record == "failures"
        self._number, self._total, self._episodes = env_index.copy(), total, episodes
        # Each block is the time of its first step, and a trajectory's leaves.
        self._blocks: collections.deque[tuple[int, list[np.ndarray]]] = collections.deque()
        self._now, self._began = 0, np.zeros(len(env_index), int)
        self._kept: dict[int, Recording] = {}
        self._empty: Recording | None = None

    def add(self, traj: Trajectory) -> None:
        """Adds the next `[env, time]` steps, as NumPy arrays."""
        leaves, structure = jax.tree.flatten(traj)
        self._blocks.append((self._now, leaves))
        if self._empty is None:
            step = jax.tree.map(lambda leaf: leaf[:1, :1], traj)
            self._empty = Recording(self._env, step.replace(valid=np.zeros((1, 1), bool)))
        diverged = np.asarray(traj.diverged)
        wanted = np.ones_like(diverged)
        if self._only_failures:
            wanted = diverged | ~succeeded(traj.ended_by, traj.metrics)
        for env, time in np.argwhere(traj.done | diverged).tolist():
            end = self._now + time + 1
            if wanted[env, time] and self._number[env] < self._episodes:
                steps = jax.tree.unflatten(structure, self._steps(env, self._began[env], end))
                self._kept[int(self._number[env])] = Recording(self._env, steps)
            self._number[env] += self._total
            self._began[env] = end
        self._now += diverged.shape[1]
        oldest = self._began[self._number < self._episodes].min(initial=self._now)
        while len(self._blocks) > 1 and self._blocks[1][0] <= oldest:
            self._blocks.popleft()

    def close(self, numbers: np.ndarray) -> Recording:
        """Returns a recording with one env for each of these episodes, even a dropped one."""
        assert self._empty is not None
        parts = [self._kept.get(number, self._empty) for number in numbers.tolist()]
        return (
            batches.concatenate(parts) if parts else batches.select(self._empty, np.zeros(1, bool))
        )

    def _steps(self, env: int, begin: int, end: int) -> list[np.ndarray]:
        pieces = [
            [leaf[env : env + 1, max(begin - start, 0) : end - start] for leaf in leaves]
            for start, leaves in self._blocks
            if start + leaves[0].shape[1] > begin
        ]
        return [np.concatenate(parts, axis=1) for parts in zip(*pieces, strict=True)]
