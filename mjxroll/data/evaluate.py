"""`evaluate`: runs a fixed number of episodes, with no bias towards short ones."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data import rollout
from mjxroll.data.evaluation_results import Evaluation
from mjxroll.data.other_simulators import Simulator, SimulatorAdapter
from mjxroll.data.rollout_loop import LoopOptions
from mjxroll.env.env import Env
from mjxroll.support import distributed, memory
from mjxroll.support.errors import InputError, check_count, check_key
from mjxroll.task.start_bank import StartBank
from mjxroll.trajectory import PyTree, Trajectory, succeeded

_DEFAULT_EPISODES, _DEFAULT_ENVS, _STEPS_PER_CALL = 100, 256, 100
_MAX_SIMULATOR_STEPS = 100_000
_MIN_EPISODE_BYTES = 32  # its number, return and length, held twice while they are sorted


def evaluate(
    env: Env | Simulator,
    policy: rollout.PolicyFunction,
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
    """Evaluates a policy on exactly `episodes` episodes, in newly reset envs.

    Episodes are assigned to envs in advance and all run to their end, so short episodes are not
    over-represented. No stored start is reused until all have been used. Curricula are frozen at
    their initial level.

    Args:
        env: An `Env` or another `Simulator`. If the env has `devices`, the episodes are split over
            them and every process gets all the results. With another simulator, the only options
            are `episodes`, `num_envs` and `initial_carry`.
        policy: A function `policy(obs, key)`, as for `rollout`.
        key: The random key for the resets and the policy.
        episodes: The total over all processes. Default: one per stored start, or else 100.
        num_envs: The number of parallel envs in this call. Default: one per episode, up to 256.
        noise: If false, all observation noise is turned off.
        ignore_terminations: If true, episodes run to the time limit. Success is still recorded.
        episode_seconds: A time limit that replaces the task's. Required if the task has none.
        tune, total_steps: As for `Env.reset`. They set the curricula's levels and the schedules'
            progress.
        initial_carry: One env's initial hidden state, for a recurrent policy.
        first_index, total_envs: To split an evaluation over separate jobs: the index of this job's
            first env, and the number of envs in all jobs. Give every job the same `key`, and
            combine the results with `Evaluation.merge`.

    Returns:
        An `Evaluation`, with one entry per episode.
    """
    steppable = rollout.steppable(env)
    starts, devices = (env.starts, env.devices) if isinstance(env, Env) else (None, None)
    default = _DEFAULT_EPISODES if starts is None else len(starts)
    episodes = check_count("episodes", default if episodes is None else episodes)
    if num_envs is None:
        num_envs = min(episodes, _DEFAULT_ENVS)
        num_envs += -num_envs % len(devices or [None])
    count = check_count("num_envs", num_envs)
    first_index = check_count("first_index", first_index, 0)
    total = first_index + count if total_envs is None else check_count("total_envs", total_envs)
    if first_index + count > total or (first_index and total_envs is None):
        raise InputError(
            f"evaluate: envs {first_index} to {first_index + count - 1} are not among total_envs="
            f"{total_envs}. Give the number of envs over all processes."
        )
    needed = episodes * count // total * _MIN_EPISODE_BYTES
    memory.check_host(f"An evaluation of {episodes:,} episodes", needed, "Ask for fewer.")
    reset_key, key = jax.random.split(check_key("evaluate", key))
    if isinstance(steppable, SimulatorAdapter):
        options = not noise, ignore_terminations, episode_seconds, tune, total_steps, total_envs
        if any(options):
            raise InputError(
                "evaluate: another simulator takes only episodes, num_envs and initial_carry. "
                "Set the rest in the simulator."
            )
        state = steppable.env.reset(reset_key, count)
        steps, keep = _STEPS_PER_CALL, _simulator_results
    else:
        steppable = _for_evaluation(
            steppable, episodes, total, ignore_terminations, episode_seconds
        )
        state = steppable.reset(
            reset_key,
            count,
            tune={**(tune or {}), **({} if noise else {"noise": 0.0})},
            total_steps=total_steps,
            first_index=first_index,
            total_envs=total,
        )
        steps, keep = min(steppable.max_steps or _STEPS_PER_CALL, _STEPS_PER_CALL), _results
    run = functools.partial(rollout.run, steppable, LoopOptions(round_up=True, keep=keep), steps)

    carry = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), initial_carry)
    initial_carry, key = carry, jax.random.fold_in(key, first_index)
    collector = _EpisodeCollector(first_index + np.arange(count), total, episodes)
    while True:
        key, part = jax.random.split(key)
        state, results, carry = run(state, policy, part, carry, initial_carry)
        if collector.add(distributed.to_host(results)):
            return collector.close(starts)
        if isinstance(steppable, SimulatorAdapter) and collector.longest > _MAX_SIMULATOR_STEPS:
            raise InputError(
                f"evaluate: an episode has not ended in {_MAX_SIMULATOR_STEPS:,} steps. Give the "
                "simulator a time limit, and reset each env in the step that ends its episode."
            )


def time_outs(env: Env) -> list[str]:
    """Returns the names of the terminations that are time limits."""
    terms = env.task.terminations.items()
    return [name for name, term in terms if term.factory._traits.ends == "time_out"]


def _for_evaluation(
    env: Env, episodes: int, total: int, ignore: bool, seconds: float | None
) -> Env:
    """Returns `env`, or a copy whose settings make its episodes independent and finite."""
    task = env.task
    wanted: dict[str, Any] = {"group_size": 1, "fixed_seed": False}
    wanted["ignore_terminations"] = ignore or task.ignore_terminations
    wanted["episode_seconds"] = task.episode_seconds if seconds is None else seconds
    wanted["freeze_curricula"] = bool(task.curricula) or task.freeze_curricula
    limits = time_outs(env)
    if wanted["episode_seconds"] is None and not limits:
        raise InputError("evaluate: the task has no time limit. Give episode_seconds.")
    if env.starts is not None:
        wanted["start_order"] = "once" if episodes == len(env.starts) else "shuffle"
    changes = tuple((name, value) for name, value in wanted.items() if getattr(task, name) != value)
    replaced = () if seconds is None else tuple(limits)
    # Otherwise the variant of an env's later episodes would depend on the number of envs.
    take_turns = episodes > total and total % env._setup.compiled.variants > 0
    if env.auto_reset and not (changes or replaced or take_turns):
        return env

    def create() -> Env:
        kept = {name: term for name, term in task.terminations.items() if name not in replaced}
        changed = task.replace(terminations=kept, **dict(changes))
        if take_turns:
            changed = dataclasses.replace(changed, _variants_take_turns=True)
        return Env(changed, env.backend, threads=env.threads, devices=env.devices)

    # Cached on the env, so that a second evaluation does not recompile.
    return env._derived.get((changes, replaced, take_turns), create)


def _results(traj: Trajectory) -> dict[str, Any]:
    success = succeeded(traj.ended_by, traj.metrics)
    return {
        "ended": jax.tree.map(jnp.logical_or, traj.done, traj.diverged),
        "summed": {
            "success": None if success is None else traj.valid & success,
            "reward_terms": traj.reward_terms,
        },
        "at_end": {
            "returns": traj.episode_return,
            "lengths": traj.episode_length,
            "diverged": traj.diverged,
            "metrics": traj.metrics,
            "ended_by": traj.ended_by,
            "start_ids": traj.start_id,
        },
    }


def _simulator_results(traj: Trajectory) -> dict[str, Any]:
    """Another simulator reports no episode totals, so the collector sums returns and lengths."""
    results = _results(traj.replace(diverged=jnp.zeros_like(traj.valid)))
    results["summed"] |= {"returns": traj.reward, "lengths": traj.valid}
    return results


class _EpisodeCollector:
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

    def close(self, bank: StartBank | None) -> Evaluation:
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *self._closed)
        order = np.argsort(joined.pop("number"))
        joined = jax.tree.map(lambda leaf: leaf[order], joined)
        if (once := joined.pop("success")) is not None:
            once = (once > 0) & ~joined["diverged"]
        joined["lengths"] = joined["lengths"].astype(np.int32)
        task_ids = None if bank is None else bank.task_ids[bank.rows(joined["start_ids"])]
        return Evaluation(**joined, success_once=once, task_ids=task_ids)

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
