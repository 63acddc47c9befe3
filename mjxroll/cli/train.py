"""`mjxroll train`, which trains a policy."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from mjxroll.cli import flags
from mjxroll.cli.eval import format_evaluation
from mjxroll.cli.flags import option
from mjxroll.cli.output import say, say_json
from mjxroll.support import distributed
from mjxroll.support.errors import InputError
from mjxroll.support.files import as_path
from mjxroll.support.printing import note

_STATUSES = (
    (KeyboardInterrupt, 130),
    (distributed.LostProcess, 3),
    (InputError | OSError | MemoryError, 2),
)
_HOSTS = "Several hosts"
_FROM_TASK = "the task's"


def train_command(
    task: Annotated[
        str | None,
        typer.Argument(metavar="TASK", help=f"{flags.TASK_HELP} Optional with --resume."),
    ] = None,
    out: Annotated[
        Path | None,
        option(
            "PATH",
            "The run folder, which must be local, and new or empty unless resuming.",
            show_default="runs/TASK",
        ),
    ] = None,
    learner: Annotated[
        str | None,
        option(
            "NAME",
            "The algorithm: ppo, sac, distill, clone, or module:Class for one of your own.",
            show_default=_FROM_TASK,
        ),
    ] = None,
    init: Annotated[
        Path | None,
        option(
            "RUN", f"Start from this run's policy, critic and normalisers. {flags.CHECKPOINT_HELP}"
        ),
    ] = None,
    teacher: Annotated[
        Path | None,
        option("RUN", "The run that --learner distill imitates. Its own network is imported."),
    ] = None,
    demos: Annotated[
        Path | None,
        option(
            "PATH",
            "A saved recording (.npz) or a LeRobot dataset's folder, which --learner clone "
            "imitates and --learner sac mixes into its batches.",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        option(
            "N",
            "The number of env steps to train for, summed over all envs.",
            min=1,
            show_default=_FROM_TASK,
        ),
    ] = None,
    num_envs: Annotated[
        int | None, option("N", "The number of parallel envs.", min=1, show_default=_FROM_TASK)
    ] = None,
    stop_at: Annotated[
        float | None, option("RETURN", "Stop early once an evaluation reaches this mean return.")
    ] = None,
    resume: Annotated[
        bool,
        option(
            None,
            f"Resume from the last checkpoint in --out, if any. Without TASK: {flags.RUNS_CODE}",
            "--resume",
        ),
    ] = False,
    no_video: Annotated[
        bool, option(None, "Do not render video.mp4 at the end.", "--no-video")
    ] = False,
    seed: Annotated[int | None, option("N", "The random seed.", show_default=_FROM_TASK)] = None,
    backend: Annotated[
        str | None,
        option(
            "NAME",
            "The physics back end: native, mjx, warp or auto.",
            show_default="auto, or the resumed run's",
        ),
    ] = None,
    overrides: flags.OverridesFlag = None,
    coordinator: Annotated[
        str | None, option("HOST:PORT", "The address of process 0.", section=_HOSTS)
    ] = None,
    num_processes: Annotated[
        int | None, option("N", "The number of processes in the job.", min=1, section=_HOSTS)
    ] = None,
    process_id: Annotated[
        int | None, option("N", "The index of this process, from 0.", min=0, section=_HOSTS)
    ] = None,
    in_cluster: Annotated[
        bool,
        option(
            None,
            "Detect the three flags above from a TPU pod or Kubernetes. Not needed under srun or "
            "mpirun.",
            "--distributed",
            section=_HOSTS,
        ),
    ] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Train a policy, and write logs, checkpoints, an evaluation and a video.

    Ctrl-C saves a checkpoint before it exits.
    """
    out = out and as_path(out)  # before waiting for other hosts
    job = coordinator, num_processes, process_id
    if is_shared := in_cluster or job != (None, None, None) or distributed.was_launched():
        distributed.connect(coordinator, num_processes=num_processes, process_id=process_id)
        _keep_stdout_for_python()
    from mjxroll.training import loop as training

    try:
        with _exiting_on_error() if is_shared else contextlib.nullcontext():
            run = training.train(
                task,
                out,
                learner=learner,
                resume=resume,
                backend=backend,
                overrides=overrides or (),
                init=init,
                teacher=teacher,
                demos=demos,
                steps=steps,
                num_envs=num_envs,
                stop_at=stop_at,
                seed=seed,
                video_seconds=0 if no_video else None,
            )
    except KeyboardInterrupt as interrupt:
        raise typer.Exit(_report(interrupt)) from None
    if not distributed.is_leader():
        return
    result = {"out": str(run.path), **(run.result or {})}
    if as_json:
        say_json(result)
        return
    target, outcome = run._record["train"]["stop_at"], ""
    if target is not None:
        outcome = "; reached" if result["stopped"] == "stop_at" else "; the budget ended before"
        outcome += f" a return of {target:g}"
    say("Trained {task} for {steps:,} steps in {seconds:.0f} s".format(**result) + f"{outcome}.")
    if result["evaluation"]:
        say(format_evaluation(result["evaluation"]))
    files = sorted(path.name for path in run.path.iterdir() if not path.name.startswith("."))
    say(f"Wrote {run.path}: {', '.join(files)}.")


def _keep_stdout_for_python() -> None:
    """Redirects C++ output to stderr. JAX's CPU collectives print to stdout, breaking --json."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, buffering=1)
    os.dup2(2, 1)


def _report(error: BaseException) -> int:
    """Prints what ended the run, and returns the exit status."""
    status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 1)
    if status == 1:
        note("".join(traceback.format_exception(error)))
    else:
        label = "Interrupted." if isinstance(error, KeyboardInterrupt) else "Error:"
        note(f"{label} {error}".strip())
    return status


@contextlib.contextmanager
def _exiting_on_error() -> Iterator[None]:
    """Exits immediately on an error. A normal exit would wait minutes for the other processes."""
    try:
        yield
    except BaseException as error:
        os._exit(_report(error))
