"""`Evaluation`: per-episode results, with their means and confidence intervals."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from mjxroll.data.recording import batches
from mjxroll.data.recording.recording import Recording
from mjxroll.support.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation:
    """The results of `evaluate`. Every array is a NumPy array of shape `[episode]`.

    Attributes:
        returns: The raw return. For an episode that diverged, the return up to that step.
        lengths: The number of valid steps.
        diverged: True if the simulation diverged. Such an episode counts as a failure.
        success_once: True if the termination or metric named "success" was true in any step. None
            if the task has neither.
        success_at_end: The same, but for the last step only.
        reward_terms: Name -> that term's contribution to the return.
        metrics: Name -> the metric's value at the end of the episode.
        ended_by: Name -> whether that termination fired in the last step.
        start_ids, task_ids: The ids of the episode's stored start. None without a start bank.
        terrain_kinds, terrain_levels: The name of the kind, and the level, of the patch that the
            episode started on. None without a terrain, or with a start bank.
        recording: The episodes that `record` asked for, or None. An episode's `env` is its index in
            the arrays above.
        variants: The index of the episode's scene variant. None if the scene has only one.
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
    terrain_kinds: np.ndarray | None = None
    terrain_levels: np.ndarray | None = None
    recording: Recording | None = dataclasses.field(default=None, metadata={"static": True})
    variants: np.ndarray | None = None

    @classmethod
    def merge(cls, parts: Iterable["Evaluation"]) -> "Evaluation":
        """Concatenates evaluations of one task, such as those from several processes."""
        parts = list(parts)
        ours = [part for part in parts if isinstance(part, cls)]
        arrays = [dataclasses.replace(part, recording=None) for part in ours]
        if len(ours) < len(parts) or len({jax.tree.structure(part) for part in arrays}) != 1:
            raise InputError(
                "Evaluation.merge: there are no parts, or they differ in their terms. "
                "Give a list of what evaluate returned for one task."
            )
        merged = jax.tree.map(lambda *leaves: np.concatenate(leaves), *arrays)
        recordings = [part.recording for part in parts if part.recording is not None]
        if not recordings:
            return merged
        if len(recordings) < len(parts) or not batches.are_alike(recordings):
            raise InputError(
                "Evaluation.merge: the parts did not record the same things. Give every part the "
                "same record, and a policy with the same extras."
            )
        return dataclasses.replace(merged, recording=batches.concatenate(recordings))

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def return_mean(self) -> float:
        """The mean of `returns`."""
        return float(self.returns.mean())

    def per_task(self) -> dict[int, "Evaluation"]:
        """Returns task id -> the results of its episodes. Empty if the task has no start bank."""
        return self._by(self.task_ids)

    def per_variant(self) -> dict[int, "Evaluation"]:
        """Returns scene variant -> the results of its episodes. Empty if the scene has only one."""
        return self._by(self.variants)

    def _by(self, labels: np.ndarray | None) -> dict[int, "Evaluation"]:
        return (
            {} if labels is None else {int(x): self._where(labels == x) for x in np.unique(labels)}
        )

    def per_terrain(self) -> dict[str, dict[int, "Evaluation"]]:
        """Returns kind -> level -> the results of the episodes that started on that patch."""
        kinds, levels = self.terrain_kinds, self.terrain_levels
        if kinds is None or levels is None:
            return {}
        return {
            kind: {
                level: self._where((kinds == kind) & (levels == level))
                for level in np.unique(levels[kinds == kind]).tolist()
            }
            for kind in dict.fromkeys(kinds.tolist())
        }

    def _where(self, chosen: np.ndarray) -> "Evaluation":
        recording = None if self.recording is None else batches.select(self.recording, chosen)
        arrays = jax.tree.map(lambda leaf: leaf[chosen], self)
        return dataclasses.replace(arrays, recording=recording)

    def summary(self, *, confidence: float = 0.95) -> dict[str, Any]:
        """Returns the means and their confidence intervals, as a JSON-serialisable dict.

        Args:
            confidence: The confidence level of the intervals, between 0 and 1.

        Returns:
            The counts `episodes`, `diverged` and `ended_by`; `return_mean`, `return_std`,
            `length_mean` and `length_std`; the means `reward_terms` and `metrics`; the success
            rates `success_once` and `success_at_end`, if the task defines success; `per_task`, if
            there are several task ids; and `per_variant` and `per_terrain`, as variant, or kind ->
            level, -> the `episodes`, `diverged`, `ended_by`, `return_mean`, `metrics` and any
            `success_at_end` there. Each key that ends in `_ci` holds `[low, high]`: Student's t
            interval for a mean (None for a single episode), or Wilson's for a success rate.
        """
        if not 0 < confidence < 1:
            raise InputError(f"confidence is {confidence}. Give a fraction, such as 0.95.")
        if self.recording is not None:  # or its episodes would be copied for each task
            return dataclasses.replace(self, recording=None).summary(confidence=confidence)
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
                summary[f"{name}_ci"] = _wilson_interval(flags, confidence)
        for name in ("reward_terms", "metrics"):
            terms = getattr(self, name)
            summary[name] = {k: float(values.mean()) for k, values in terms.items()}
            summary[f"{name}_ci"] = {k: _mean_interval(v, confidence) for k, v in terms.items()}
        summary["ended_by"] = {name: int(flags.sum()) for name, flags in self.ended_by.items()}
        if len(tasks := self.per_task()) > 1:
            summary["per_task"] = {
                str(k): part.summary(confidence=confidence) for k, part in tasks.items()
            }
        if len(variants := self.per_variant()) > 1:
            summary["per_variant"] = {str(k): part._brief() for k, part in variants.items()}
        if patches := self.per_terrain():
            summary["per_terrain"] = {
                kind: {str(level): part._brief() for level, part in levels.items()}
                for kind, levels in patches.items()
            }
        return summary

    def _brief(self) -> dict[str, Any]:
        flags = self.success_at_end
        return {
            **({} if flags is None else {"success_at_end": float(flags.mean())}),
            "episodes": len(self),
            "diverged": int(self.diverged.sum()),
            "ended_by": {name: int(flags.sum()) for name, flags in self.ended_by.items()},
            "return_mean": self.return_mean,
            "metrics": {name: float(values.mean()) for name, values in self.metrics.items()},
        }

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


def _wilson_interval(flags: np.ndarray, confidence: float) -> list[float]:
    from scipy import special

    z, count, hits = special.ndtri((1 + confidence) / 2), len(flags), flags.sum()
    centre = (hits + z**2 / 2) / (count + z**2)
    margin = z * np.sqrt(hits * (count - hits) / count + z**2 / 4) / (count + z**2)
    return [float(max(centre - margin, 0)), float(min(centre + margin, 1))]
