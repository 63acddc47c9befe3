"""Which of a run's checkpoints is the best, and which are kept."""

import math
from collections.abc import Iterable, Sequence

from mjxroll.training import logs

_EPISODES = 100

Scores = dict[int, float | None]


def scores(steps: Iterable[int], rows: Sequence[logs.Row]) -> Scores:
    """Returns each checkpoint's steps -> the mean return of the training episodes before it."""
    return {
        each: logs.recent_return([row for row in rows if row["steps"] <= each], _EPISODES)
        for each in sorted(steps)
    }


def best(found: Scores) -> int:
    """Returns the checkpoint with the highest score. Of equal ones, it is the newest."""
    return max(found, key=lambda x: (-math.inf if found[x] is None else found[x], x))


def kept(found: Scores, newest: int) -> set[int]:
    return {best(found), *sorted(found)[-newest:]}
