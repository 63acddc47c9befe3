"""`evaluate`: a set number of episodes, with no bias toward short ones."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data import rollout
from mjxroll.data.scores import Evaluation
from mjxroll.env.env import Env
from mjxroll.errors import InputError, check_count, check_key
from mjxroll.trajectory import PyTree, Trajectory

SUCCESS = "success"
"""The name of the termination, or else the metric, that says that an episode has succeeded."""

_DEFAULT_EPISODES, _DEFAULT_ENVS, _STEPS_A_CALL = 100, 256, 100


def evaluate(
    env: Env,
    policy: rollout.Policy,
    key: jax.Array,
    episodes: int | None = None,
    *,
    num_envs: int | None = None,
    noise: bool = True,
    ignore_terminations: bool = False,
    episode_seconds: float | None = None,
    tune: Mapping[str, Any] | None = None,
    total_steps: int = 0,
    initial_carry: PyTree = None,
    first_index: int = 0,
    total_envs: int | None = None,
) -> Evaluation:
    """Runs exactly `episodes` episodes in new envs.

    Each env's share is fixed beforehand and run to its end, so quick episodes are not counted more
    often. No stored start is used again until all have been. Curricula stay at their start.

    Args:
        policy: As for `rollout`.
        episodes: Over all processes. Default: one for each stored start, or else 100.
        num_envs: How many run at once here. Default: one for each episode, up to 256.
        noise: False turns all observation noise off.
        ignore_terminations: Run on to the time limit, and still record success.
        episode_seconds: A time limit in place of the task's; needed if it has none.
        tune, total_steps: As for `Env.reset`: they set curricula's starts, and where schedules are.
        initial_carry: One env's carry, for a recurrent policy.
        first_index, total_envs: Where these envs are among those of all processes, which give the
            same `key`. Join the results with `Evaluation.merge`.
    """
    default = _DEFAULT_EPISODES if env.starts is None else len(env.starts)
    episodes = check_count("episodes", default if episodes is None else episodes)
    count = check_count("num_envs", min(episodes, _DEFAULT_ENVS) if num_envs is None else num_envs)
    total = first_index + count if total_envs is None else check_count("total_envs", total_envs)
    if first_index + count > total or (first_index and total_envs is None):
        raise InputError(
            f"evaluate: envs {first_index} to {first_index + count - 1} are not among total_envs="
            f"{total_envs}. Give the number of envs over all processes."
        )
    env = _for_evaluation(env, episodes, ignore_terminations, episode_seconds)

    reset_key, key = jax.random.split(check_key("evaluate", key))
    tune = {**(tune or {}), **({} if noise else {"noise": 0.0})}
    state = env.reset(
        reset_key,
        count,
        tune=tune,
        total_steps=total_steps,
        first_index=first_index,
        total_envs=total,
    )
    carry = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), initial_carry)
    initial_carry, key = carry, jax.random.fold_in(key, first_index)
    steps = min(env.max_steps or _STEPS_A_CALL, _STEPS_A_CALL)
    plan = rollout.Plan(env, steps, round_up=True, keep=_results)
    ledger = _Ledger(first_index + np.arange(count), total, episodes)
    while True:
        key, part = jax.random.split(key)
        state, results, carry = rollout.run(plan, state, policy, part, carry, initial_carry)
        if ledger.add(jax.device_get(results)):
            return ledger.close(env)


def _for_evaluation(env: Env, episodes: int, ignore: bool, seconds: float | None) -> Env:
    task = env.task
    wanted: dict[str, Any] = {"group_size": 1, "fixed_seed": False}
    wanted["ignore_terminations"] = ignore or task.ignore_terminations
    wanted["episode_seconds"] = task.episode_seconds if seconds is None else seconds
    wanted["freeze_curricula"] = bool(task.curricula) or task.freeze_curricula
    limits = [k for k, term in task.terminations.items() if term.factory.traits.ends == "time_out"]
    if wanted["episode_seconds"] is None and not limits:
        raise InputError("evaluate: the task has no time limit. Give episode_seconds.")
    if env.starts is not None:
        wanted["start_order"] = "once" if episodes == len(env.starts) else "shuffle"
    changes = tuple((name, value) for name, value in wanted.items() if getattr(task, name) != value)
    replaced = () if seconds is None else tuple(limits)
    return _changed(env, changes, replaced) if changes or replaced or not env.auto_reset else env


@functools.lru_cache(maxsize=4)
def _changed(env: Env, changes: tuple[tuple[str, Any], ...], without: tuple[str, ...]) -> Env:
    """Kept, so that evaluating again compiles nothing."""
    kept = {name: term for name, term in env.task.terminations.items() if name not in without}
    return env.replace(auto_reset=True, terminations=kept, **dict(changes))


def _results(traj: Trajectory) -> dict[str, Any]:
    success = traj.ended_by.get(SUCCESS, traj.metrics.get(SUCCESS))
    return {
        "ended": jax.tree.map(jnp.logical_or, traj.done, traj.diverged),
        "success": None if success is None else traj.valid & (success > 0),
        "reward_terms": traj.reward_terms,
        "at_end": {
            "returns": traj.episode_return,
            "lengths": traj.episode_length,
            "diverged": traj.diverged,
            "metrics": traj.metrics,
            "ended_by": traj.ended_by,
            "start_ids": traj.start_id,
        },
    }


class _Ledger:
    """Collects the episodes that count: episode `k` of env `i` is number `k * total + i`."""

    def __init__(self, env_index: np.ndarray, total: int, episodes: int) -> None:
        self._number, self._total, self._episodes = env_index.copy(), total, episodes
        self._running: Any = None
        self._closed: list[dict[str, Any]] = []

    def add(self, results: dict[str, Any]) -> bool:
        """Takes `[env, time]` results; returns whether every episode that counts has ended."""
        for time in range(results["ended"].shape[1]):
            self._add_step(jax.tree.map(lambda leaf, time=time: leaf[:, time], results))
        return bool((self._number >= self._episodes).all())

    def close(self, env: Env) -> Evaluation:
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *self._closed)
        order = np.argsort(joined.pop("number"))
        joined = jax.tree.map(lambda leaf: leaf[order], joined)
        if (once := joined.pop("success")) is not None:
            once = (once > 0) & ~joined["diverged"]
        bank = env.starts
        task_ids = None if bank is None else bank.task_ids[bank.rows(joined["start_ids"])]
        return Evaluation(**joined, success_once=once, task_ids=task_ids)

    def _add_step(self, step: dict[str, Any]) -> None:
        ended, summed = step["ended"], {name: step[name] for name in ("success", "reward_terms")}
        if self._running is None:
            self._running = jax.tree.map(lambda leaf: np.zeros(leaf.shape), summed)
        self._running = jax.tree.map(np.add, self._running, summed)
        if ended.any() or not self._closed:
            counts = ended & (self._number < self._episodes)
            row = {**step["at_end"], **self._running, "success_at_end": step["success"]}
            self._closed.append(jax.tree.map(lambda x: x[counts], {**row, "number": self._number}))
            self._running = jax.tree.map(lambda leaf: np.where(ended, 0, leaf), self._running)
            self._number = self._number + ended * self._total
