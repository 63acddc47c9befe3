"""Gathers the results of whole episodes from the steps of an evaluation."""

from typing import Any

import jax
import numpy as np

from mjxroll.data.evaluation_results import Evaluation
from mjxroll.task.start_bank import StartBank


class EpisodeCollector:
    """Collects episodes numbered below `episodes`. Episode `k` of env `i` is `k * total + i`."""

    def __init__(self, env_index: np.ndarray, total: int, episodes: int) -> None:
        self._number, self._total, self._episodes = env_index.copy(), total, episodes
        self._running: Any = None
        self._closed: list[dict[str, Any]] = []
        self._ages = np.zeros(len(env_index), int)

    @property
    def longest(self) -> int:
        """The number of steps in the longest unfinished episode."""
        return int(self._ages.max())

    def add(self, results: dict[str, Any]) -> bool:
        """Adds `[env, time]` results, and returns whether all the wanted episodes have ended."""
        for time in range(results["ended"].shape[1]):
            self._add_step(jax.tree.map(lambda leaf, time=time: leaf[:, time], results))
        return bool((self._number >= self._episodes).all())

    def close(self, bank: StartBank | None) -> tuple[Evaluation, np.ndarray]:
        """Returns the results in order, and each one's number."""
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *self._closed)
        order = np.argsort(joined["number"])
        joined = jax.tree.map(lambda leaf: leaf[order], joined)
        numbers = joined.pop("number")
        if (once := joined.pop("success")) is not None:
            once = (once > 0) & ~joined["diverged"]
        joined["lengths"] = joined["lengths"].astype(np.int32)
        task_ids = None if bank is None else bank.task_ids[bank.rows(joined["start_ids"])]
        return Evaluation(**joined, success_once=once, task_ids=task_ids), numbers

    def _add_step(self, step: dict[str, Any]) -> None:
        ended, summed = step["ended"], step["summed"]
        self._ages = np.where(ended, 0, self._ages + 1)
        if self._running is None:
            self._running = jax.tree.map(lambda leaf: np.zeros(leaf.shape), summed)
        self._running = jax.tree.map(np.add, self._running, summed)
        if ended.any() or not self._closed:
            counts = ended & (self._number < self._episodes)
            row = {**step["at_end"], **self._running, "success_at_end": summed["success"]}
            self._closed.append(jax.tree.map(lambda x: x[counts], {**row, "number": self._number}))
            self._running = jax.tree.map(lambda leaf: np.where(ended, 0, leaf), self._running)
            self._number = self._number + ended * self._total
