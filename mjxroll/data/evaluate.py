"""`evaluate`: runs a fixed number of episodes, with no bias towards short ones."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mjxroll.data import rollout
from mjxroll.data.episode_collector import EpisodeCollector
from mjxroll.data.episode_recorder import EpisodeRecorder, Record, check_record
from mjxroll.data.evaluation_results import Evaluation
from mjxroll.data.host_policy import HostPolicy
from mjxroll.data.other_simulators import Simulator, SimulatorAdapter
from mjxroll.data.recording import tables
from mjxroll.data.rollout_loop import LoopOptions
from mjxroll.env.env import Env
from mjxroll.env.terrain_starts import patch_in_turn
from mjxroll.scene.terrain.ground import CURRICULUM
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
    start_ids: ArrayLike | Sequence[int] | None = None,
    record: Record | None = None,
    record_images: bool = False,
) -> Evaluation:
    """Evaluates a policy on exactly `episodes` episodes, in newly reset envs.

    Episodes are assigned to envs in advance and all run to their end, so short episodes are not
    over-represented. No stored start is reused until all have been used. Curricula are frozen at
    their initial level. On a terrain, the episodes are spread evenly over all kinds and levels,
    whatever their shares and the curriculum say.

    Args:
        env: An `Env` or another `Simulator`. If the env has `devices`, the episodes are split over
            them and every process gets all the results. With another simulator, the only options
            are `episodes`, `num_envs` and `initial_carry`.
        policy: A function `policy(obs, key)` or a `host_policy`, as for `rollout`.
        key: The random key for the resets and the policy.
        episodes: The total over all processes. Default: one per stored start, or else 100.
        num_envs: The number of parallel envs in this call. Default: one per episode, up to 256.
        noise: If false, all observation noise is turned off.
        ignore_terminations: If true, episodes run to the time limit. Success is still recorded.
        episode_seconds: A time limit that replaces the task's. Required if the task has none.
        tune, total_steps: As for `Env.reset`. They set the curricula's levels and the schedules'
            progress.
        initial_carry: One env's initial hidden state, for a recurrent policy of your own.
        first_index, total_envs: To split an evaluation over separate jobs: the index of this job's
            first env, and the number of envs in all jobs. Give every job the same `key`, and
            combine the results with `Evaluation.merge`.
        start_ids: The stored starts to use instead of the whole bank. By default, each entry is one
            episode, in this order, so repeat an id to run it several times.
        record: Which episodes to keep in the result's `recording`: "all", or "failures" for those
            that do not end in success.
        record_images: Whether the recording keeps the observations that are a camera's images.
            Videos do not need them, and they would be held for every running episode.

    Returns:
        An `Evaluation`, with one entry per episode.
    """
    evaluator = Evaluator(
        env,
        episodes,
        num_envs=num_envs,
        noise=noise,
        ignore_terminations=ignore_terminations,
        episode_seconds=episode_seconds,
        tune=tune,
        first_index=first_index,
        total_envs=total_envs,
        start_ids=start_ids,
        record=record,
        record_images=record_images,
    )
    return evaluator.run(policy, key, total_steps, initial_carry)[0]


class Evaluator:
    """One kind of evaluation, which can be compiled before there is a policy to evaluate.

    Args:
        filmed_steps: The number of steps for which to keep the first env's poses, without `record`.
        Others: As for `evaluate`.
    """

    def __init__(
        self,
        env: Env | Simulator,
        episodes: int | None,
        *,
        num_envs: int | None = None,
        noise: bool = True,
        ignore_terminations: bool = False,
        episode_seconds: float | None = None,
        tune: Mapping[str, Any] | None = None,
        first_index: int = 0,
        total_envs: int | None = None,
        start_ids: ArrayLike | Sequence[int] | None = None,
        record: Record | None = None,
        record_images: bool = False,
        filmed_steps: int = 0,
    ) -> None:
        steppable = rollout.steppable(env)
        starts, devices = (env.starts, env.devices) if isinstance(env, Env) else (None, None)
        check_record(steppable, record, record_images)
        rows = None if start_ids is None else _start_rows(starts, start_ids)
        default = _DEFAULT_EPISODES if starts is None else len(rows or starts)
        episodes = check_count("episodes", default if episodes is None else episodes)
        if num_envs is None:
            num_envs = min(episodes, _DEFAULT_ENVS)
            num_envs += -num_envs % len(devices or [None])
        count = check_count("num_envs", num_envs)
        first_index = check_count("first_index", first_index, 0)
        total = first_index + count if total_envs is None else check_count("total_envs", total_envs)
        if first_index + count > total or (first_index and total_envs is None):
            raise InputError(
                f"evaluate: envs {first_index} to {first_index + count - 1} are not among "
                f"total_envs={total_envs}. Give the number of envs over all processes."
            )
        needed = episodes * count // total * _MIN_EPISODE_BYTES
        memory.check_host(f"An evaluation of {episodes:,} episodes", needed, "Ask for fewer.")
        first_ids = None
        if starts is not None and rows and len(rows) == episodes == total:
            # A reset takes the ids as data, so another list of this length compiles nothing.
            first_ids, rows = starts.ids[np.array(rows[first_index : first_index + count])], None
        keep: Callable[[Trajectory], PyTree]
        if isinstance(steppable, SimulatorAdapter):
            _refuse_options(not noise, ignore_terminations, episode_seconds, tune, total_envs)
            self._steps, keep = _STEPS_PER_CALL, _simulator_results
        else:
            steppable = _for_evaluation(
                steppable, episodes, total, ignore_terminations, episode_seconds, rows
            )
            if steppable.task._patches_take_turns:
                _refuse_tuned_level(tune or {})
            if episodes <= total:
                steppable = steppable._for_one_episode()
            self._steps = min(steppable.max_steps or _STEPS_PER_CALL, _STEPS_PER_CALL)
            keep = _results_and_poses if filmed_steps else _results
            if record is not None:
                keep = _ResultsAndSteps(() if record_images else tuple(steppable.images.items()))
        self._env, self._loop = steppable, LoopOptions(round_up=True, keep=keep)
        self._starts, self._episodes, self._filmed_steps = starts, episodes, filmed_steps
        self._count, self._first_index, self._total = count, first_index, total
        self._record = record
        self._reset_options: dict[str, Any] = {
            "tune": {**(tune or {}), **({} if noise else {"noise": 0.0})},
            "first_index": first_index,
            "total_envs": total,
            "start_ids": first_ids,
        }

    def lower(self, policy: rollout.PolicyFunction) -> list[jax.stages.Lowered]:
        """Returns the programs that `run` needs on an `Env` with one device, ready to compile."""
        env, key = self._env, jax.random.key(0)
        assert isinstance(env, Env)
        reset = env._lower_reset(key, self._count, **self._reset_options)
        loop, weights = rollout.loop_of(env, self._loop, policy)
        carry = self._carry(policy, None)
        return [reset, *loop.lower(self._steps, weights, reset.out_info, key, carry, carry)]

    def run(
        self,
        policy: rollout.PolicyFunction,
        key: jax.Array,
        total_steps: int = 0,
        initial_carry: PyTree = None,
    ) -> tuple[Evaluation, Trajectory | None]:
        """Returns the results, and the first env's `filmed_steps` without its observations."""
        env, count = self._env, self._count
        reset_key, key = jax.random.split(check_key("evaluate", key))
        if isinstance(env, SimulatorAdapter):
            _refuse_options(total_steps)
            state = env.env.reset(reset_key, count)
        else:
            state = env.reset(reset_key, count, total_steps=total_steps, **self._reset_options)

        carry = self._carry(policy, initial_carry)
        initial_carry, key = carry, jax.random.fold_in(key, self._first_index)
        filmed: list[Trajectory] = []
        numbering = self._first_index + np.arange(count), self._total, self._episodes
        collector, recorder = EpisodeCollector(*numbering), None
        if self._record is not None:
            assert isinstance(env, Env)
            recorder = EpisodeRecorder(env, self._record, *numbering)
        # A host policy may be slow, so it is not called once more than the episodes need.
        steps = 1 if isinstance(policy, HostPolicy) else self._steps
        with rollout.running(env, self._loop, policy) as run:
            while True:
                key, part = jax.random.split(key)
                state, results, carry = run(steps, state, part, carry, initial_carry)
                results = distributed.to_host(results)
                poses = results.pop("poses", None)
                if poses is not None and len(filmed) * steps < self._filmed_steps:
                    filmed.append(poses)
                if recorder is not None:
                    recorder.add(results.pop("steps"))
                if collector.add(results):
                    return self._results(collector, recorder), self._joined(filmed)
                if isinstance(env, SimulatorAdapter) and collector.longest > _MAX_SIMULATOR_STEPS:
                    raise InputError(
                        f"evaluate: an episode has not ended in {_MAX_SIMULATOR_STEPS:,} steps. "
                        "Give the simulator a time limit, and reset each env in the step that ends "
                        "its episode."
                    )

    def _results(self, collector: EpisodeCollector, recorder: EpisodeRecorder | None) -> Evaluation:
        env, (results, numbers) = self._env, collector.close(self._starts)
        if recorder is not None:
            results = dataclasses.replace(results, recording=recorder.close(numbers))
        if not isinstance(env, Env) or env.terrain is None or env.starts is not None:
            return results
        kinds, levels = patch_in_turn(env._setup, numbers)
        names = np.array(env.terrain.kinds)[kinds]
        return dataclasses.replace(results, terrain_kinds=names, terrain_levels=levels)

    def _carry(self, policy: rollout.PolicyFunction, initial: PyTree) -> PyTree:
        initial = rollout.initial_carry_of(policy, initial)
        return jax.tree.map(lambda x: np.broadcast_to(x, (self._count, *np.shape(x))), initial)

    def _joined(self, parts: list[Trajectory]) -> Trajectory | None:
        def join(*leaves: np.ndarray) -> np.ndarray:
            return np.concatenate(leaves, axis=1)[:, : self._filmed_steps]

        return jax.tree.map(join, *parts) if parts else None


def time_outs(env: Env) -> list[str]:
    """Returns the names of the terminations that are time limits."""
    terms = env.task.terminations.items()
    return [name for name, term in terms if term.factory._traits.ends == "time_out"]


def _refuse_options(*options: Any) -> None:
    if any(options):
        raise InputError(
            "evaluate: another simulator takes only episodes, num_envs and initial_carry. "
            "Set the rest in the simulator."
        )


def _refuse_tuned_level(tune: Mapping[str, Any]) -> None:
    for path in (path for path in tune if path.startswith(f"curricula.{CURRICULUM}.")):
        raise InputError(
            f"evaluate: tuning {path!r} has no effect, since an evaluation visits every level of "
            "the terrain. Take one level from the results' per_terrain()."
        )


def _start_rows(starts: StartBank | None, start_ids: Any) -> tuple[int, ...]:
    if starts is None:
        raise InputError(
            "evaluate: start_ids needs stored starts. Give the task some, with starts=."
        )
    try:
        ids = np.atleast_1d(start_ids)
    except ValueError:
        ids = np.zeros(0)
    if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
        raise InputError(
            f"evaluate: start_ids is {start_ids!r:.100}. Give a list of one or more ids, from "
            "env.starts.ids."
        )
    return tuple(starts.rows(ids).tolist())


def _for_evaluation(
    env: Env,
    episodes: int,
    total: int,
    ignore: bool,
    seconds: float | None,
    rows: tuple[int, ...] | None,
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
        wanted["start_order"] = "once" if episodes == len(rows or env.starts) else "shuffle"
    changes = tuple((name, value) for name, value in wanted.items() if getattr(task, name) != value)
    replaced = () if seconds is None else tuple(limits)
    # Otherwise the variant of an env's later episodes would depend on the number of envs.
    take_turns = episodes > total and total % env._setup.compiled.variants > 0
    take_turns |= env.task.variant_order == "random"  # an even mix says more than a random one
    on_terrain = env.terrain is not None and env.starts is None
    if env.auto_reset and not (changes or replaced or take_turns or on_terrain or rows):
        return env

    def create() -> Env:
        kept = {name: term for name, term in task.terminations.items() if name not in replaced}
        changed = task.replace(terminations=kept, **dict(changes))
        if rows and env.starts is not None:
            changed = changed.replace(starts=env.starts._take(np.array(rows)))
        changed = dataclasses.replace(
            changed, _variants_take_turns=take_turns, _patches_take_turns=on_terrain
        )
        return Env(changed, env.backend, threads=env.threads, devices=env.devices)

    # Cached on the env, so that a second evaluation does not recompile.
    return env._derived.get((changes, replaced, take_turns, rows), create)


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
            "variants": traj.variant,
        },
    }


def _results_and_poses(traj: Trajectory) -> dict[str, Any]:
    poses = traj.replace(
        obs={}, action={}, next_obs={}, extras={}, reward_terms={}, metrics={}, ended_by={}
    )
    return {**_results(traj), "poses": jax.tree.map(lambda leaf: leaf[:1], poses)}


@dataclasses.dataclass(frozen=True)
class _ResultsAndSteps:
    """Compares by value, so that a second evaluation shares the compiled loop."""

    left_out: tuple[tuple[str, tuple[str, ...]], ...]

    def __call__(self, traj: Trajectory) -> dict[str, Any]:
        obs, next_obs = (tables.without(x, dict(self.left_out)) for x in (traj.obs, traj.next_obs))
        return {**_results(traj), "steps": traj.replace(obs=obs, next_obs=next_obs)}


def _simulator_results(traj: Trajectory) -> dict[str, Any]:
    """Another simulator reports no episode totals, so the collector sums returns and lengths."""
    results = _results(traj.replace(diverged=jnp.zeros_like(traj.valid)))
    results["summed"] |= {"returns": traj.reward, "lengths": traj.valid}
    return results
