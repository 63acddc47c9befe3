"""A replay buffer as plain Python lists, and scripted steps to fill it and the real one with."""

import itertools
from typing import NamedTuple

import chex
import numpy as np

from mjxroll.trajectory import Trajectory

# A script has a letter a step: goes on, terminates, is cut short, both, resets by hand, invalid.
LETTERS = ".tcbrx"


class Step(NamedTuple):
    obs: float
    action: int
    reward: float
    next_obs: float
    terminated: bool
    truncated: bool
    valid: bool
    first: bool


PADDING = Step(0, 0, 0, 0, False, False, False, False)
INVALID = Step(np.nan, -1, np.nan, np.nan, False, False, False, False)


class Model:
    """Each env's runs of successive transitions. A transition's action is its id, from 1."""

    def __init__(self, num_envs, capacity):
        self.capacity = capacity
        self.runs = [[] for _ in range(num_envs)]
        self._last = [None] * num_envs
        self._running = [False] * num_envs
        self._ids = itertools.count(1)

    def play(self, *scripts, keep=True):
        """The trajectory of one script an env. Unless `keep`, it stands for one never added."""
        rows = [[self._step(env, c, keep) for c in script] for env, script in enumerate(scripts)]
        columns = Step(*np.moveaxis(np.array(rows, np.float32), -1, 0))
        return Trajectory(
            obs=columns.obs,
            action=columns.action.astype(np.int32),
            reward=columns.reward,
            next_obs=columns.next_obs,
            **{name: getattr(columns, name) == 1 for name in Step._fields[4:]},
        )

    def _step(self, env, letter, keep):
        if letter == "x":
            # No flag tells of the gap, and the observation goes on as if there were none.
            self._running[env] &= not keep
            return INVALID
        number, last = next(self._ids), self._last[env]
        starts = last is None or last.terminated or last.truncated
        obs = -number if starts else last.next_obs
        first = starts or letter == "r"
        step = Step(obs, number, number / 2, number, letter in "tb", letter in "cb", True, first)
        if keep:
            if first or not self._running[env]:
                self.runs[env].append([])
            self.runs[env][-1].append(step)
        self._last[env], self._running[env] = step, keep
        return step

    def held(self, env):
        """The newest runs that fit, each taking one slot more than it has transitions."""
        room, kept = self.capacity, []
        for run in reversed(self.runs[env]):
            if room >= 2:
                kept.append(run[-(room - 1) :])
            room -= len(run) + 1
        return kept

    def counts(self):
        return [sum(map(len, self.held(env))) for env in range(len(self.runs))]

    def windows(self, length, full=False):
        """Every window that may be drawn."""
        runs = [run for env in range(len(self.runs)) for run in self.held(env)]
        cuts = [run[start : start + length] for run in runs for start in range(len(run))]
        padded = {(*cut, *[PADDING] * (length - len(cut))) for cut in cuts}
        return {window for window in padded if window[-1].valid or not full} or {
            (PADDING,) * length
        }


def drawn(batch):
    """The distinct windows of a sample, as `Model.windows` gives them."""
    table = np.stack([np.asarray(getattr(batch, name), float) for name in Step._fields], -1)
    as_bytes = table.reshape(len(table), -1).view(f"V{table[0].nbytes}")
    distinct = np.frombuffer(b"".join(set(as_bytes.ravel().tolist()))).reshape(-1, *table.shape[1:])
    return {tuple(Step(*step) for step in window) for window in distinct.tolist()}


def assert_frequencies(ids, weights):
    """A chi-square test, at the 0.01% level, that `ids` were drawn in proportion to `weights`."""
    from scipy.stats import chisquare  # slow to import

    seen, counts = np.unique(np.asarray(ids), return_counts=True)
    assert seen.tolist() == sorted(weights)
    share = np.array([weights[number] for number in seen.tolist()], float)
    assert chisquare(counts, share / share.sum() * counts.sum()).pvalue > 1e-4


def assert_same(a, b):
    """Two pytrees have the same structure, dtypes and values."""
    chex.assert_trees_all_equal(a, b, strict=True)
    chex.assert_trees_all_equal_dtypes(a, b)  # which alone tells bfloat16 from float32
