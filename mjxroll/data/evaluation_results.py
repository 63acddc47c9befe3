"""`Evaluation`: the results of some episodes, and what can be said of their means."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from mjxroll.support.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation:
    """One entry for each episode; every array is NumPy's, `[episode]`.

    Attributes:
        returns: The raw return; for an episode that diverged, up to that step.
        lengths: Valid steps.
        diverged: It was cut off by a divergence, and so is no success.
        success_once: The termination or metric called "success" held in some step; None if the
            task has neither.
        success_at_end: It held in the last step.
        reward_terms: Name -> its part of the return.
        metrics: Name -> its result.
        ended_by: Name -> whether that termination fired in the last step.
        start_ids, task_ids: Of the stored start; None if the task has no bank.
    """

    returns: np.ndarray
    lengths: np.ndarray
    diverged: np.ndarray
    success_once: np.ndarray | None
    success_at_end: np.ndarray | None
    reward_terms: dict[str, np.ndarray]
    metrics: dict[str, np.ndarray]
    ended_by: dict[str, np.ndarray]
    start_ids: np.ndarray | None
    task_ids: np.ndarray | None

    @classmethod
    def merge(cls, parts: Iterable["Evaluation"]) -> "Evaluation":
        """The episodes of all `parts`, such as those of several processes."""
        parts = list(parts)
        alike = len({jax.tree.structure(part) for part in parts}) == 1
        if not alike or not isinstance(parts[0], cls):
            raise InputError(
                "Evaluation.merge: there are no parts, or they differ in their terms. "
                "Give a list of what evaluate returned for one task."
            )
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def return_mean(self) -> float:
        """The mean of `returns`."""
        return float(self.returns.mean())

    def per_task(self) -> dict[int, "Evaluation"]:
        """Task id -> its episodes; empty if the task has no bank."""
        if self.task_ids is None:
            return {}
        chosen = {int(task): self.task_ids == task for task in np.unique(self.task_ids)}
        return {k: jax.tree.map(lambda leaf, v=v: leaf[v], self) for k, v in chosen.items()}

    def summary(self, *, confidence: float = 0.95) -> dict[str, Any]:
        """Means and their intervals, as plain values that JSON can hold.

        An interval (`..._ci`) is Student's for a mean and Wilson's for a share of successes. That
        of a single episode's mean is None.
        """
        if not 0 < confidence < 1:
            raise InputError(f"confidence is {confidence}. Give a share, such as 0.95.")
        summary: dict[str, Any] = {"episodes": len(self), "diverged": int(self.diverged.sum())}
        if not len(self):
            return summary
        for name, values in (("return", self.returns), ("length", self.lengths)):
            summary[f"{name}_mean"] = float(values.mean())
            summary[f"{name}_std"] = float(values.std())
            summary[f"{name}_ci"] = _mean_interval(values, confidence)
        for name in ("success_once", "success_at_end"):
            if (flags := getattr(self, name)) is not None:
                summary[name] = float(flags.mean())
                summary[f"{name}_ci"] = _share_interval(flags, confidence)
        for name in ("reward_terms", "metrics"):
            terms = getattr(self, name)
            summary[name] = {k: float(values.mean()) for k, values in terms.items()}
            summary[f"{name}_ci"] = {k: _mean_interval(v, confidence) for k, v in terms.items()}
        summary["ended_by"] = {name: int(flags.sum()) for name, flags in self.ended_by.items()}
        if len(tasks := self.per_task()) > 1:
            summary["per_task"] = {
                str(k): part.summary(confidence=confidence) for k, part in tasks.items()
            }
        return summary

    def __repr__(self) -> str:
        headline = {k: v for k, v in self.summary().items() if not isinstance(v, dict)}
        rounded = json.loads(json.dumps(headline), parse_float=lambda x: float(f"{float(x):.4g}"))
        return f"Evaluation({', '.join(f'{name}={value}' for name, value in rounded.items())})"


def _mean_interval(values: np.ndarray, confidence: float) -> list[float] | None:
    from scipy import special  # slow to import

    if len(values) < 2:
        return None
    error = values.std(ddof=1) / np.sqrt(len(values))
    margin = special.stdtrit(len(values) - 1, (1 + confidence) / 2) * error
    return [float(values.mean() - margin), float(values.mean() + margin)]


def _share_interval(flags: np.ndarray, confidence: float) -> list[float]:
    from scipy import special

    z, count, hits = special.ndtri((1 + confidence) / 2), len(flags), flags.sum()
    centre = (hits + z**2 / 2) / (count + z**2)
    margin = z * np.sqrt(hits * (count - hits) / count + z**2 / 4) / (count + z**2)
    return [float(max(centre - margin, 0)), float(min(centre + margin, 1))]
