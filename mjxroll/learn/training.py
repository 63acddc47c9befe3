"""`train`: a learner's loop, with logs, checkpoints, early stopping and a last evaluation."""

import contextlib
import dataclasses
import functools
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll import distributed
from mjxroll.distributed import by_leader
from mjxroll.env.devices import every_device
from mjxroll.env.env import Env
from mjxroll.errors import InputError
from mjxroll.files import PathLike, atomic_file
from mjxroll.learn import assessment, checkpoints, interrupts, logs, run_folder
from mjxroll.learn.learner import Learner
from mjxroll.learn.monitor import Monitor, in_notebook
from mjxroll.learn.policy import Policy
from mjxroll.learn.run import CURVE, RESULT, VIDEO, Run
from mjxroll.learn.run_settings import RunSettings, resolve
from mjxroll.task.config import Overrides, load_tree
from mjxroll.task.task import Task
from mjxroll.task.task_file import build_task
from mjxroll.task.yaml_tree import Table

Callback = Callable[[logs.Row, Policy], object]

_LEARNING, _CHECKS, _EVALUATION, _VIDEO = range(4)
"""Each has its own stream of keys, so that the last evaluation is not one that stopped the run."""


@distributed.noticing_loss()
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
    """Trains a policy, and writes the run to the folder `out`.

    Ctrl-C or SIGTERM saves a checkpoint, and then raises `KeyboardInterrupt`. The envs are split
    over all devices, unless `task` is an `Env`, which keeps its own. After `connect`, every process
    calls this alike, and only process 0 logs, calls `callback` and draws; so a callback that
    steps an env needs one of its own, `env.replace(devices=None)`.

    Args:
        task: What `make` takes, a `Task` or an `Env`. With `resume`, None for the run's own.
        out: A new or empty folder. Default: `runs/<task>`, numbered if that is taken.
        learner: "ppo" or "sac", with the task's settings; or a `PPO` or `SAC`, with its own.
        resume: Go on from the last checkpoint in `out`, or begin if there is none.
        backend, overrides: As for `make`.
        callback: `callback(row, policy)` after each update, with the row that is logged. If it
            returns True, the run ends.
        progress: Show a bar, or in a log a line now and then.
        plot: Show a live learning curve. Default: in a notebook, unless `progress` is off.
        settings: Those of `RunSettings` (`seed`, `stop_at`, ...) and of the learner (`steps`,
            `num_envs`, ...), over the task's.
    """
    if out is None and (resume or task is None):
        raise InputError("To resume, give the run's folder: --out DIR (out=).")
    if callback is not None and not callable(callback):
        raise InputError(f"callback is {callback!r}. Give a function: callback(row, policy).")
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        by_leader(functools.partial(run_folder.check, folder, resume))
    env, tree = _build(task, folder if resume else None, backend, overrides)
    run_settings, chosen = resolve(env.task, learner, settings)
    folder = folder or Path(by_leader(lambda: str(run_folder.free_name(env.task.name))))
    if not distributed.is_leader():
        callback, progress, plot = None, False, False
    plot = progress and in_notebook() if plot is None else plot
    monitor = Monitor(env.task.name, chosen.total_updates * chosen.steps_per_update, progress, plot)
    job = _Job(env, chosen, run_settings, folder, monitor)

    with monitor:
        monitor.say(f"Compiling {chosen.name.upper()} for {env.backend}...")
        init = _init.trace(chosen, env, job.key(_LEARNING))
        like = init.out_info
        record = run_folder.describe(env, tree, run_settings, chosen, like.policy.architecture)
        with run_folder.claimed_by_job(folder, record, resume):
            if (checkpoint := checkpoints.latest(folder)) is None:
                state, done = init.lower().compile()(env, job.key(_LEARNING)), {"seconds": 0.0}
            else:
                state, done = checkpoints.restore(checkpoint, like, chosen.shardings(env, like))
            by_leader(lambda: run_folder.write_record(folder, record))
            state, result = job.learn(state, done, callback)
            job.finish(state.policy, result, progress)
    return Run(folder)


# With the learner static, a second run on one env (another seed, a resumption) compiles nothing.
_init = jax.jit(lambda learner, env, key: learner.init(env, key), static_argnums=0)
_update = jax.jit(
    lambda learner, env, state: learner.update(env, state), static_argnums=0, donate_argnums=2
)


def _build(
    task: Any, resumed: Path | None, backend: str | None, overrides: Overrides
) -> tuple[Env, Table | None]:
    """The env, and its tree if it came from one."""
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
        return env.replace(**changes) if changes else env, None
    if task is not None:
        tree = load_tree(task, overrides)
    elif resumed is None:
        raise InputError("Give a task to train on, or --resume (resume=True) to continue a run.")
    else:
        run = Run(resumed)
        tree, backend = run.tree(overrides), backend or run.record["facts"]["backend"]
    return Env(build_task(tree), backend or "auto", devices=every_device()), tree


@dataclasses.dataclass(frozen=True)
class _Job:
    env: Env
    learner: Learner
    settings: RunSettings
    folder: Path
    monitor: Monitor

    def key(self, stream: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.settings.seed), stream)

    def learn(
        self, state: Any, done: dict[str, Any], callback: Callback | None
    ) -> tuple[Any, dict[str, Any]]:
        """Updates until something stops the run. Returns the last state, which is saved."""
        learner, count, stopped = self.learner, int(state.updates), None
        steps, seconds, target = (
            count * learner.steps_per_update,
            done["seconds"],
            self.settings.stop_at,
        )
        was_reached = target is not None and target <= done.get("reached", -np.inf)
        if was_reached or count >= learner.total_updates:
            stopped = "stop_at" if was_reached else "steps"
            return state, {"stopped": stopped, "steps": steps, "seconds": seconds}
        update = _update.lower(learner, self.env, state).compile()
        with self._log(steps) as log, interrupts.deferred() as interrupt:
            rows, saved = logs.read(self.folder, until=steps), time.monotonic()
            began = saved - seconds
            while stopped is None:
                started, count = time.monotonic(), count + 1
                state, metrics = update(self.env, state)
                measured, now = logs.as_row(jax.device_get(metrics)), time.monotonic()
                steps, speed = (
                    count * learner.steps_per_update,
                    learner.steps_per_update / (now - started),
                )
                row = {"update": count, "steps": steps, "seconds": now - began}
                rows.append(row := {**row, "steps_per_second": speed, **measured})
                if self._has_reached_target(state.policy, rows):
                    stopped = "stop_at"
                elif count >= learner.total_updates:
                    stopped = "steps"
                log(row)
                failure, is_enough = _call_back(callback, row, state.policy)
                is_due = now - saved >= self.settings.checkpoint_seconds
                is_enough, is_due, interrupted = distributed.anywhere(
                    is_enough, is_due, interrupt.is_set() or failure is not None
                )
                if interrupted or (is_enough and stopped is None):
                    stopped = "interrupt" if interrupted else "callback"
                self.monitor.show(rows, last=stopped is not None)
                if stopped or is_due:
                    reached = {"reached": target} if stopped == "stop_at" else {}
                    checkpoints.save(self.folder, steps, state, {"seconds": now - began, **reached})
                    saved = time.monotonic()
        if distributed.anywhere(interrupted or interrupt.is_set())[0]:
            raise failure or KeyboardInterrupt(
                f"Saved at {steps:,} steps. Continue with --resume --out {self.folder}."
            )
        return state, {"stopped": stopped, "steps": steps, "seconds": now - began}

    @contextlib.contextmanager
    def _log(self, steps: int) -> Iterator[Callable[[logs.Row], None]]:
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
            evaluation = self._score(policy, self.key(_EVALUATION), result["steps"])
        by_leader(lambda: self._write(jax.device_get(policy), result, evaluation, progress))

    def _write(
        self, policy: Policy, result: dict[str, Any], evaluation: Any, progress: bool
    ) -> None:
        from mjxroll.learn.plots import as_png

        settings = self.settings
        with atomic_file(self.folder / CURVE, overwrite=True) as scratch:
            scratch.write_bytes(as_png(Run(self.folder).plot()))
        whole = {"task": self.env.task.name, "learner": self.learner.name, **result}
        run_folder.write_text(
            self.folder / RESULT, json.dumps({**whole, "evaluation": evaluation}, indent=1)
        )
        if settings.video_seconds:
            self.monitor.say(f"Drawing {VIDEO}...")
            self.monitor.close()  # the renderer has a bar of its own
            try:
                path, key = self.folder / VIDEO, self.key(_VIDEO)
                age = result["steps"] // self.learner.num_envs
                assessment.film(path, self.env, policy, key, settings.video_seconds, age, progress)
            except Exception as error:  # a trained policy must not look lost for want of a picture
                warnings.warn(f"The run is saved, but has no {VIDEO}: {error}", stacklevel=3)

    def _score(self, policy: Policy, key: jax.Array, steps: int) -> dict[str, Any]:
        episodes, age = self.settings.eval_episodes, steps // self.learner.num_envs
        return assessment.score(self.env, policy, key, episodes, total_steps=age)

    def _has_reached_target(self, policy: Policy, rows: list[logs.Row]) -> bool:
        """Evaluates if it is time to, and adds the result to the last row."""
        target, row = self.settings.stop_at, rows[-1]
        if target is None:
            return False
        is_due = assessment.check_is_due(self.env, rows, target, self.learner.total_updates)
        if not by_leader(lambda: is_due):
            return False
        key = jax.random.fold_in(self.key(_CHECKS), row["update"])
        summary = self._score(policy, key, row["steps"])
        row["eval/return_mean"], row["eval/return_low"] = (
            summary["return_mean"],
            summary["return_ci"][0],
        )
        return row["eval/return_low"] >= target


def _call_back(
    callback: Callback | None, row: logs.Row, policy: Policy
) -> tuple[BaseException | None, bool]:
    """What the callback raised, which waits for a checkpoint, and whether it ends the run."""
    if callback is None:
        return None, False
    # A copy on one device, since the next update takes over the state's memory.
    copy = jax.tree.map(np.array, jax.device_get(policy))
    try:
        return None, _is_true(callback(dict(row), jax.device_put(copy)))
    except BaseException as failure:
        return failure, False


def _is_true(value: Any) -> bool:
    """True of Python's, NumPy's or JAX's kind, and not what `file.write` returns."""
    return (isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_) and bool(value)
