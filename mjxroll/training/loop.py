"""`train`: the training loop, with logs, checkpoints, early stopping and a final evaluation."""

import contextlib
import dataclasses
import functools
import json
import os
import shlex
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll.env.env import Env
from mjxroll.env.runtime.devices import every_device
from mjxroll.learn.learner import Learner
from mjxroll.learn.policy import Policy
from mjxroll.support import ctrl_c, distributed
from mjxroll.support.distributed import by_leader
from mjxroll.support.errors import InputError
from mjxroll.support.files import NO_ROOM, PathLike, as_path, atomic_file
from mjxroll.support.printing import as_json, in_notebook
from mjxroll.task.task import Task
from mjxroll.taskfile.config import Overrides, load_tree
from mjxroll.taskfile.loader import build_task
from mjxroll.taskfile.yaml_tree import Table
from mjxroll.training import assessment, interrupts, logs, run_folder
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.monitor import Monitor
from mjxroll.training.run import Run
from mjxroll.training.run_files import CURVE, RECORD, RESULT, VIDEO, write_json
from mjxroll.training.run_settings import RunSettings, resolve

Callback = Callable[[logs.Row, Policy], object]

_LEARNING, _CHECKS, _EVALUATION, _VIDEO = range(4)
"""Each has its own stream of keys, so that the last evaluation is not one that stopped the run."""


@distributed.detecting_lost_processes()
@ctrl_c.outside_callbacks()
def train(
    task: PathLike | Task | Env | None,
    out: PathLike | None = None,
    *,
    learner: str | Learner | None = None,
    resume: bool = False,
    backend: str | None = None,
    overrides: Overrides = (),
    callback: Callback | None = None,
    progress: bool = True,
    plot: bool | None = None,
    **settings: Any,
) -> Run:
    """Trains a policy, and writes the run to a folder.

    Ctrl-C or SIGTERM saves a checkpoint, and then raises `KeyboardInterrupt`.

    The envs are sharded over all devices, unless `task` is an `Env`, which keeps its own devices.
    After `connect`, every process makes the same call, and only process 0 logs, calls `callback`
    and renders. A callback that steps an env therefore needs its own, from
    `env.replace(devices=None)`. If a process is lost, the others raise `ConnectionError`.

    Loading a task file runs code, since the modules of its own terms are imported. So does resuming
    a run with its stored task. Use only those that you trust.

    Args:
        task: A built-in task's name, a task file, a `Task` or an `Env`. With `resume`, None means
            the run's stored task.
        out: A new or empty local folder, or with `resume` the run's folder. By default,
            `runs/<task>`, with a number added if that exists.
        learner: "ppo" or "sac", which use the task's settings; or a `PPO` or `SAC` object, which
            uses its own. To resume a run that a subclass trained, pass that subclass again.
        resume: Whether to continue from the last checkpoint in `out`. If there is none, training
            starts from scratch.
        backend, overrides: As for `make`.
        callback: A function `callback(row, policy)`, called after each update with the logged row.
            If it returns True, training stops.
        progress: Whether to show a progress bar, or an occasional line if there is no terminal.
        plot: Whether to show a live learning curve. By default, it is shown in a notebook if
            `progress` is on.
        **settings: Overrides of the task's `train` settings: `seed`, `stop_at` (a return),
            `checkpoint_seconds`, `eval_episodes`, `video_seconds`, `tensorboard`, and any of the
            learner's, such as `steps` and `num_envs`. None keeps the task's value.

    Returns:
        The finished `Run`.
    """
    if out is None and (resume or task is None):
        if isinstance(task, str | Path) and os.path.isfile(Path(task, RECORD)):
            how = _how_to_resume(Path(task))
            raise InputError(f"{task} is a run, not a task. Continue it with {how}.")
        raise InputError("To resume, give the run's folder: --out DIR (out=).")
    if callback is not None and not callable(callback):
        raise InputError(f"callback is {callback!r}. Give a function: callback(row, policy).")
    folder = None if out is None else as_path(out)
    if folder is not None:
        by_leader(functools.partial(run_folder.check, folder, resume))
        by_leader(functools.partial(run_folder.check_learner, folder, learner))
    env, tree = _build(task, folder if resume else None, backend, overrides)
    run_settings, chosen = resolve(env.task, learner, settings)
    if not distributed.is_leader():
        callback, progress, plot = None, False, False
    plot = progress and in_notebook() if plot is None else plot
    budget = chosen.total_updates * chosen.steps_per_update

    with Monitor(env.task.name, budget, progress, plot) as monitor:
        monitor.say(f"Compiling {chosen._name.upper()} for {env.backend}...")
        key = _key(run_settings, _LEARNING)
        init = env._jit(_init, chosen).trace(key)  # what is wrong with the settings shows here
        like, untrained = init.out_info, init.out_info.policy._architecture
        if folder is not None and checkpoints.latest(folder) is not None:
            like = like.replace(policy=like.policy._as_trained(Run(folder)._record["policy"]))
        policy = like.policy._architecture
        folder = folder or Path(by_leader(lambda: str(run_folder.new_folder(env.task.name))))
        record = run_folder.describe(folder, env, tree, run_settings, chosen, policy)
        with run_folder.claimed(folder, record, chosen, env, resume) as has_new_model:
            policy.warn_if_bounds_differ(untrained)
            if checkpoints.latest(folder) is None:
                checkpoint, state, done = None, init.lower().compile()(key), {"seconds": 0.0}
            else:
                checkpoint, (state, done) = _restore(folder, env, chosen, like, key, has_new_model)
            job = _Job(
                env, chosen, run_settings, folder, monitor, record if has_new_model else None
            )
            with _explaining_full_disk(folder):
                by_leader(lambda: run_folder.begin(folder, record, checkpoint, has_new_model))
                state, result, failure = job.learn(state, done, callback)
                if failure is None:
                    job.finish(state.policy, result, progress)
    if failure is not None:
        raise failure
    return Run(folder)


# The env keeps these compiled, so a second run on it (another seed, a resumption) compiles nothing.
def _init(env: Env, learner: Learner, key: jax.Array) -> Any:
    return learner.init(env, key)


def _update(env: Env, learner: Learner, state: Any) -> Any:
    return learner.update(env, state)


def _restore(
    folder: Path, env: Env, learner: Learner, like: Any, key: jax.Array, has_new_model: bool
) -> tuple[Path, tuple[Any, dict[str, Any]]]:
    """Returns the run's newest intact checkpoint, with its state and progress."""
    places, init = learner._shardings(env, like), functools.partial(learner.init, env, key)
    return checkpoints.newest_intact(
        folder, lambda path: checkpoints.restore(path, env, like, places, init, has_new_model)
    )


def _build(
    task: Any, resumed: Path | None, backend: str | None, overrides: Overrides
) -> tuple[Env, Table | None]:
    """Returns the env, and the task file's tree if it came from one."""
    if isinstance(task, Task | Env):
        if overrides:
            raise InputError("overrides apply to a task's name or file. Use task.replace(...).")
        if isinstance(task, Task):
            task = Env(task, backend or "auto", devices=every_device())
        env = task
        if jax.process_count() > 1 and set(env.devices or ()) != set(jax.devices()):
            raise InputError("A job trains on all its devices. Give the Env devices=jax.devices().")
        wanted = {"backend": backend or env.backend, "auto_reset": True}
        changes = {name: value for name, value in wanted.items() if getattr(env, name) != value}
        return env._replaced(**changes) if changes else env, None
    if task is not None:
        tree = load_tree(task, overrides)
    elif resumed is None:
        raise InputError("Give a task to train on, or --resume (resume=True) to continue a run.")
    else:
        run = Run(resumed)
        tree, backend = run._tree(overrides), backend or run._record["backend"]
    return Env(build_task(tree), backend or "auto", devices=every_device()), tree


def _key(settings: RunSettings, stream: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(settings.seed), stream)


def _how_to_resume(folder: Path) -> str:
    return f"--resume --out {shlex.quote(str(folder))} (resume=True)"


@contextlib.contextmanager
def _explaining_full_disk(folder: Path) -> Iterator[None]:
    """Turns a full disk into an error that says what was saved and how to resume."""
    try:
        yield
    except InputError as error:
        cause = error.__cause__
        if not isinstance(cause, OSError) or cause.errno not in NO_ROOM:
            raise
        if not (folder / RECORD).exists():  # there is nothing to resume
            raise
        saved = checkpoints.latest(folder)
        left = f"The checkpoint at {int(saved.name):,} steps is intact. " if saved else ""
        raise InputError(
            f"Cannot write to {folder}: {cause.strerror or cause}. {left}Free some space, and "
            f"continue with {_how_to_resume(folder)}."
        ) from cause


@dataclasses.dataclass(frozen=True)
class _Job:
    env: Env
    learner: Learner
    settings: RunSettings
    folder: Path
    monitor: Monitor
    new_record: run_folder.Record | None
    """What to record with a checkpoint, if an upgrade has changed the model."""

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
            return state, {"stopped": stopped, "steps": steps, "seconds": seconds}, None
        if count:
            self.monitor.keep(f"Resuming at {steps:,} steps.")
        lowered = self.env._jit(_update, learner, donate_argnums=0).lower(state)
        logs.warn_of_lost_columns(self.folder, steps, lowered.out_info[1])
        update = lowered.compile()
        with self._log(steps) as log, interrupts.deferred() as interrupt:
            rows, saved = logs.read(self.folder, until=steps), time.monotonic()
            began = saved - seconds
            while stopped is None:
                started, count = time.monotonic(), count + 1
                state, metrics = update(state)
                measured, now = logs.as_row(jax.device_get(metrics)), time.monotonic()
                steps, seconds = count * size, now - began
                row = {"update": count, "steps": steps, "seconds": seconds}
                rows.append(row := {**row, "steps_per_second": size / (now - started), **measured})
                if self._has_reached_target(state.policy, rows):
                    stopped = "stop_at"
                elif count >= learner.total_updates:
                    stopped = "steps"
                log(row)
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
                    self._save(steps, state, done)
                    saved = time.monotonic()
        if distributed.in_any_process(interrupted or interrupt.is_set())[0] and failure is None:
            how = _how_to_resume(self.folder)
            failure = KeyboardInterrupt(f"Saved at {steps:,} steps. Continue with {how}.")
        return state, {"stopped": stopped, "steps": steps, "seconds": seconds}, failure

    def _save(self, steps: int, state: Any, done: dict[str, Any]) -> None:
        checkpoints.save(self.folder, steps, self.env, state, done)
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
        evaluation = None
        if self.settings.eval_episodes:
            self.monitor.say("Evaluating...")
            evaluation = self._score(policy, _key(self.settings, _EVALUATION), result["steps"])
        by_leader(lambda: self._write(jax.device_get(policy), result, evaluation, progress))

    def _write(
        self, policy: Policy, result: dict[str, Any], evaluation: Any, progress: bool
    ) -> None:
        from mjxroll.training.plots import as_png

        settings = self.settings
        with atomic_file(self.folder / CURVE, overwrite=True) as scratch:
            scratch.write_bytes(as_png(Run(self.folder).plot()))
        names = {"task": self.env.task.name, "learner": self.learner._name}
        whole = as_json({**names, **result, "evaluation": evaluation})  # others read it: no NaN
        write_json(self.folder / RESULT, json.loads(whole))
        if settings.video_seconds:
            self.monitor.say(f"Rendering {VIDEO}...")
            self.monitor.close()  # the renderer has a bar of its own
            try:
                path, key = self.folder / VIDEO, _key(settings, _VIDEO)
                total_steps = result["steps"] // self.learner.num_envs
                assessment.film(
                    path, self.env, policy, key, settings.video_seconds, total_steps, progress
                )
            except Exception as error:  # a failed video must not look like a failed training
                warnings.warn(f"The run is saved, but has no {VIDEO}: {error}", stacklevel=3)

    def _score(self, policy: Policy, key: jax.Array, steps: int) -> dict[str, Any]:
        episodes, total_steps = self.settings.eval_episodes, steps // self.learner.num_envs
        return assessment.score(self.env, policy, key, episodes, total_steps=total_steps)

    def _has_reached_target(self, policy: Policy, rows: list[logs.Row]) -> bool:
        """Evaluates if it is time to, and adds the result to the last row."""
        target, row = self.settings.stop_at, rows[-1]
        if target is None:
            return False
        is_due = assessment.check_is_due(self.env, rows, target, self.learner.total_updates)
        if not by_leader(lambda: is_due):
            return False
        key = jax.random.fold_in(_key(self.settings, _CHECKS), row["update"])
        summary = self._score(policy, key, row["steps"])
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
