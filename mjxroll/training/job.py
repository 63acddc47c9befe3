"""`Job`: compiles a run's programs, updates its learner, and evaluates and films the result."""

import contextlib
import dataclasses
import functools
import json
import shlex
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.evaluate import Evaluator
from mjxroll.env.env import Env
from mjxroll.learn.learner import Learner
from mjxroll.learn.policy import Policy
from mjxroll.support import distributed
from mjxroll.support.distributed import by_leader
from mjxroll.support.files import atomic_file
from mjxroll.support.printing import as_json
from mjxroll.training import assessment, interrupts, logs, protocol, run_folder
from mjxroll.training.checkpoints import checkpoints, ranking
from mjxroll.training.compiler import Compiler
from mjxroll.training.monitor import Monitor
from mjxroll.training.run import Run
from mjxroll.training.run_files import CURVE, RESULT, VIDEO, write_json
from mjxroll.training.run_settings import RunSettings
from mjxroll.trajectory import Trajectory

Callback = Callable[[logs.Row, Policy], object]

LEARNING, _CHECKS, _EVALUATION, _VIDEO = range(4)
"""Each has its own stream of keys, so that the last evaluation is not one that stopped the run."""


def key_of(settings: RunSettings, stream: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(settings.seed), stream)


def how_to_resume(folder: Path) -> str:
    return f"--resume --out {shlex.quote(str(folder))} (resume=True)"


@dataclasses.dataclass(frozen=True)
class Job:
    env: Env
    learner: Learner
    settings: RunSettings
    folder: Path
    monitor: Monitor
    compiler: Compiler
    new_record: run_folder.Record | None
    """What to record with a checkpoint, if an upgrade has changed the model."""
    send: logs.Append
    """Passes a row on to another service."""
    demos: Buffer | None = None

    def start(self, traced_init: jax.stages.Traced, key: jax.Array) -> Any:
        """Returns the state of a new run. The update is traced while `init` compiles."""
        compiled = self.compiler.start(traced_init.lower())
        if self.env.devices is None:  # a sharded state's type is known only once it exists
            self._update.trace(traced_init.out_info, self.demos)
        return compiled.result()(key)

    def learn(
        self, state: Any, done: dict[str, Any], callback: Callback | None
    ) -> tuple[Any, dict[str, Any], BaseException | None]:
        """Updates until something stops the run.

        Returns the last state, which is saved; the result; and what the caller must raise, if any.
        """
        learner, target, size = self.learner, self.settings.stop_at, self.learner.steps_per_update
        count, stopped = int(state.updates), None
        steps, seconds = count * size, done["seconds"]
        was_reached = target is not None and target <= done.get("reached", -np.inf)
        if was_reached or count >= learner.total_updates:
            stopped = "stop_at" if was_reached else "steps"
            more = "--stop-at (stop_at=)" if was_reached else "--steps (steps=)"
            self.monitor.keep(f"The run had ended, at {steps:,} steps. To continue, raise {more}.")
            by_leader(lambda: self._finish_last_save(steps))
            return state, {"stopped": stopped, "steps": steps, "seconds": seconds}, None
        if count:
            self.monitor.keep(f"Resuming at {steps:,} steps.")
        lowered = self._update.lower(state, self.demos)
        logs.warn_of_lost_columns(self.folder, steps, lowered.out_info[1])
        compiled = self.compiler.start(lowered)
        if self.settings.eval_episodes and self.env.devices is None:
            for program in self._evaluator.lower(jax.device_get(state.policy)):
                self.compiler.start(program)  # while the learner runs
        update = compiled.result()
        if self.env.backend == "warp":  # XLA's autotuning must not overlap a CUDA graph's capture
            self.compiler.wait()
        with self._log(steps) as log, interrupts.deferred() as interrupt:
            rows, saved = logs.read(self.folder, until=steps), time.monotonic()
            began = saved - seconds
            while stopped is None:
                started, count = time.monotonic(), count + 1
                state, metrics = update(state, self.demos)
                measured, now = logs.as_row(jax.device_get(metrics)), time.monotonic()
                steps, seconds = count * size, now - began
                row = {"update": count, "steps": steps, "seconds": seconds}
                rows.append(row := {**row, "steps_per_second": size / (now - started), **measured})
                if self._has_reached_target(state.policy, rows):
                    stopped = "stop_at"
                elif count >= learner.total_updates:
                    stopped = "steps"
                log(row)
                self.send(row)
                failure, should_stop = _run_callback(callback, row, state.policy)
                is_due = now - saved >= self.settings.checkpoint_seconds
                should_stop, is_due, interrupted = distributed.in_any_process(
                    should_stop, is_due, interrupt.is_set() or failure is not None
                )
                stopped = stopped or ("callback" if should_stop or interrupted else None)
                self.monitor.show(rows, last=stopped is not None)
                if stopped or is_due:
                    done = {"seconds": seconds} | (
                        {"reached": target} if stopped == "stop_at" else {}
                    )
                    self._save(steps, state, done, rows)
                    saved = time.monotonic()
        learner._warn_of(rows[-1])
        if distributed.in_any_process(interrupted or interrupt.is_set())[0] and failure is None:
            how = how_to_resume(self.folder)
            failure = KeyboardInterrupt(f"Saved at {steps:,} steps. Continue with {how}.")
        return state, {"stopped": stopped, "steps": steps, "seconds": seconds}, failure

    @functools.cached_property
    def _update(self) -> Any:
        return protocol.jitted(protocol.update, self.env, self.learner, donate_argnums=0)

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        settings = self.settings
        return assessment.evaluator(self.env, settings.eval_episodes, settings.video_seconds)

    def _kept(self, steps: int, rows: list[logs.Row]) -> set[int]:
        scores = ranking.scores([*checkpoints.steps_of(self.folder), steps], rows)
        return ranking.kept(scores, self.settings.keep_checkpoints)

    def _finish_last_save(self, steps: int) -> None:
        """Removes the older checkpoints that remain if the run was killed in its last save."""
        keep = self._kept(steps, logs.read(self.folder, until=steps))
        checkpoints.remove_stale(self.folder, checkpoints.latest(self.folder), keep)

    def _save(self, steps: int, state: Any, done: dict[str, Any], rows: list[logs.Row]) -> None:
        checkpoints.save(self.folder, steps, self.env, state, done, self._kept(steps, rows))
        if (record := self.new_record) is not None:
            by_leader(lambda: run_folder.write(self.folder, record))

    @contextlib.contextmanager
    def _log(self, steps: int) -> Iterator[logs.Append]:
        if not distributed.is_leader():
            yield lambda row: None
            return
        for name in (RESULT, CURVE, VIDEO):  # an earlier ending's, soon out of date
            (self.folder / name).unlink(missing_ok=True)
        with logs.writing(self.folder, steps, self.settings.tensorboard) as log:
            yield log

    def finish(self, policy: Policy, result: dict[str, Any], progress: bool) -> None:
        """Evaluates, and writes the curve, the result and the video."""
        evaluation, filmed, steps = None, None, result["steps"]
        if self.settings.eval_episodes:
            self.monitor.say("Evaluating...")
            evaluation, filmed = self._evaluate(policy, key_of(self.settings, _EVALUATION), steps)
        by_leader(lambda: self._write_result(result, evaluation))
        if self.settings.video_seconds:
            by_leader(lambda: self._write_video(jax.device_get(policy), filmed, steps, progress))

    def _write_result(self, result: dict[str, Any], evaluation: Any) -> None:
        from mjxroll.training.plots import as_png

        with atomic_file(self.folder / CURVE, overwrite=True) as scratch:
            scratch.write_bytes(as_png(Run(self.folder).plot()))
        names = {"task": self.env.task.name, "learner": self.settings.learner}
        whole = as_json({**names, **result, "evaluation": evaluation})  # others read it: no NaN
        write_json(self.folder / RESULT, json.loads(whole))

    def _write_video(
        self, policy: Policy, filmed: Trajectory | None, steps: int, progress: bool
    ) -> None:
        self.monitor.say(f"Rendering {VIDEO}...")
        self.monitor.close()  # the renderer has a bar of its own
        try:
            if filmed is None:
                key, seconds = key_of(self.settings, _VIDEO), self.settings.video_seconds
                total_steps = steps // self.learner.num_envs
                filmed = assessment.new_episode(self.env, policy, key, seconds, total_steps)
            assessment.film(self.folder / VIDEO, self.env, filmed, progress)
        except Exception as error:  # a failed video must not look like a failed training
            warnings.warn(f"The run is saved, but has no {VIDEO}: {error}", stacklevel=3)

    def _evaluate(
        self, policy: Policy, key: jax.Array, steps: int
    ) -> tuple[dict[str, Any], Trajectory | None]:
        """Returns an evaluation's summary, and the poses for a video if it kept them."""
        self.compiler.wait()
        if self.env.devices is None:  # as it was when the evaluation was lowered
            policy = jax.device_get(policy)
        evaluation, filmed = self._evaluator.run(policy, key, steps // self.learner.num_envs)
        return evaluation.summary(), filmed

    def _has_reached_target(self, policy: Policy, rows: list[logs.Row]) -> bool:
        """Evaluates if it is time to, and adds the result to the last row."""
        target, row = self.settings.stop_at, rows[-1]
        if target is None:
            return False
        is_due = assessment.check_is_due(self.env, rows, target, self.learner.total_updates)
        if not by_leader(lambda: is_due):
            return False
        key = jax.random.fold_in(key_of(self.settings, _CHECKS), row["update"])
        summary = self._evaluate(policy, key, row["steps"])[0]
        row["eval/return_mean"] = summary["return_mean"]
        row["eval/return_low"] = summary["return_ci"][0]
        return row["eval/return_low"] >= target


def _run_callback(
    callback: Callback | None, row: logs.Row, policy: Policy
) -> tuple[BaseException | None, bool]:
    """Returns the callback's exception, to raise after saving, and whether it asks to stop."""
    if callback is None:
        return None, False
    # A copy on one device, since the next update takes over the state's memory.
    copy = jax.tree.map(np.array, jax.device_get(policy))
    try:
        return None, _is_true(callback(dict(row), jax.device_put(copy)))
    except BaseException as failure:
        return failure, False


def _is_true(value: Any) -> bool:
    """Returns whether `value` is a true boolean, and not merely truthy, like a byte count."""
    return (isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_) and bool(value)
