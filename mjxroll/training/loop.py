"""`train`: builds the env and the learner, claims the run's folder, and starts or resumes it."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from mjxroll.env.env import Env
from mjxroll.env.runtime.devices import every_device
from mjxroll.learn.learner import Learner, shardings
from mjxroll.support import ctrl_c, distributed
from mjxroll.support.distributed import by_leader
from mjxroll.support.errors import InputError
from mjxroll.support.files import NO_ROOM, PathLike, as_path
from mjxroll.support.printing import in_notebook
from mjxroll.task.task import Task
from mjxroll.taskfile.config import Overrides, load_tree, overridden_paths
from mjxroll.taskfile.loader import build_task
from mjxroll.taskfile.yaml_tree import Table
from mjxroll.training import (
    added_observations,
    fine_tuning,
    job,
    logs,
    protocol,
    run_folder,
    wandb_log,
)
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.compiler import Compiler
from mjxroll.training.distill import Distill
from mjxroll.training.hardware import advice, is_accelerated
from mjxroll.training.monitor import Monitor
from mjxroll.training.run import Run
from mjxroll.training.run_files import RECORD
from mjxroll.training.run_settings import LearnerChoice, resolve, warn_of_unused


@distributed.detecting_lost_processes()
@ctrl_c.outside_callbacks()
def train(
    task: PathLike | Task | Env | None,
    out: PathLike | None = None,
    *,
    learner: LearnerChoice = None,
    resume: bool = False,
    backend: str | None = None,
    overrides: Overrides = (),
    callback: job.Callback | None = None,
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

    Loading a task file runs code, since the modules of its own terms, networks and learner are
    imported. So does resuming a run with its stored task. Use only those that you trust.

    Args:
        task: A built-in task's name, a task file, a `Task` or an `Env`. With `resume`, None means
            the run's stored task.
        out: A new or empty local folder, or with `resume` the run's folder. By default,
            `runs/<task>`, with a number added if that exists.
        learner: "ppo", "sac", "distill", "clone", "module:Class" or a subclass of `Learner`, which
            use the task's settings; or a `Learner` object, which uses its own. To resume a run that
            was given an object of a subclass of `PPO` or `SAC`, pass that again.
        resume: Whether to continue from the last checkpoint in `out`. If there is none, training
            starts from scratch.
        backend, overrides: As for `make`.
        callback: A function `callback(row, policy)`, called after each update with the logged row.
            If it returns True, training stops.
        progress: Whether to show a progress bar, or an occasional line if there is no terminal.
        plot: Whether to show a live learning curve. By default, it is shown in a notebook if
            `progress` is on.
        **settings: Overrides of the task's `train` settings: `seed`, `init` (a run to fine-tune),
            `stop_at` (a return), `checkpoint_seconds`, `keep_checkpoints`, `eval_episodes`,
            `video_seconds`, `tensorboard`, `wandb` (a project), and any of the learner's, such as
            `steps`, `num_envs` and `demos`. None keeps the task's value.

    Returns:
        The finished `Run`.
    """
    if out is None and (resume or task is None):
        if isinstance(task, str | Path) and os.path.isfile(Path(task, RECORD)):
            how = job.how_to_resume(Path(task))
            raise InputError(f"{task} is a run, not a task. Continue it with {how}.")
        raise InputError("To resume, give the run's folder: --out DIR (out=).")
    if callback is not None and not callable(callback):
        raise InputError(f"callback is {callback!r}. Give a function: callback(row, policy).")
    folder = None if out is None else as_path(out)
    if folder is not None:
        by_leader(functools.partial(run_folder.check, folder, resume))
        by_leader(functools.partial(run_folder.check_learner, folder, learner))
    env, tree = _build(task, folder if resume else None, backend, overrides)
    earlier = _earlier(folder, overrides)
    run_settings, chosen = resolve(env.task, learner, settings, is_accelerated(env), *earlier)
    warn_of_unused(overridden_paths(overrides), chosen)
    if run_settings.wandb is not None:
        wandb_log.library()
    if not distributed.is_leader():
        callback, progress, plot = None, False, False
    plot = progress and in_notebook() if plot is None else plot
    budget = chosen.total_updates * chosen.steps_per_update

    with Monitor(env.task.name, budget, progress, plot) as monitor, Compiler() as compiler:
        for line in advice(env, chosen):
            monitor.keep(line)
        monitor.say(f"Compiling {chosen._name.upper()} for {env.backend}...")
        key = job.key_of(run_settings, job.LEARNING)
        init = protocol.jitted(protocol.init, env, chosen).trace(key)  # wrong settings show here
        like, untrained, learned = init.out_info, init.out_info.policy._architecture, {}
        if folder is not None and checkpoints.latest(folder) is not None:
            like = like.replace(policy=like.policy._as_trained(Run(folder)._record["policy"]))
        elif (source := run_settings.init) is not None:
            learned = fine_tuning.learned_arrays(source, env, chosen, like)
            monitor.keep(f"Starting from {source}: {', '.join(fine_tuning.fields_of(learned))}.")
        if isinstance(chosen, Distill):
            fine_tuning.check_teacher(chosen, env)
        policy, demos = like.policy._architecture, protocol.load_demos(env, chosen)
        folder = folder or Path(by_leader(lambda: str(run_folder.new_folder(env.task.name))))
        record = run_folder.describe(folder, env, tree, run_settings, chosen, policy, demos)
        with (
            run_folder.claimed(folder, record, chosen, env, resume) as has_new_model,
            _sending(run_settings.wandb, folder, record) as send,
        ):
            policy.warn_if_bounds_differ(untrained)
            new_record = record if has_new_model else None
            work = job.Job(
                env, chosen, run_settings, folder, monitor, compiler, new_record, send, demos
            )
            if checkpoints.latest(folder) is None:
                state = fine_tuning.with_arrays(work.start(init, key), learned)
                state = added_observations.measured(env, state, learned, key)
                checkpoint, done = None, {"seconds": 0.0}
            else:
                checkpoint, (state, done) = _restore(folder, env, chosen, like, key, has_new_model)
            with _explaining_full_disk(folder):
                by_leader(lambda: run_folder.begin(folder, record, checkpoint, has_new_model))
                state, result, failure = work.learn(state, done, callback)
                if failure is None:
                    work.finish(state.policy, result, progress)
    if failure is not None:
        raise failure
    run = Run(folder)
    run._network = policy.network
    return run


def _earlier(folder: Path | None, overrides: Overrides) -> tuple[dict[str, Any], list[Path]]:
    """Returns a resumed run's settings, less those overridden, and the folders of its code."""
    if folder is None or not (folder / RECORD).exists():
        return {}, []
    run, overridden = Run(folder), overridden_paths(overrides) - {"train.learner"}
    train = run._record["train"]
    kept = {
        x: train[x] for x in train if f"train.{x}" not in overridden or isinstance(train[x], dict)
    }
    return kept, run._module_folders()


def _sending(
    project: str | None, folder: Path, record: run_folder.Record
) -> contextlib.AbstractContextManager[logs.Append]:
    if project is None or not distributed.is_leader():
        return contextlib.nullcontext(lambda row: None)
    return wandb_log.sending(project, folder, record)


def _restore(
    folder: Path, env: Env, learner: Learner, like: Any, key: jax.Array, has_new_model: bool
) -> tuple[Path, tuple[Any, dict[str, Any]]]:
    """Returns the run's newest intact checkpoint, with its state and progress."""
    places, init = shardings(env, like), functools.partial(protocol.init, env, learner, key)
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
            f"continue with {job.how_to_resume(folder)}."
        ) from cause
