"""`mjxroll train`."""

import contextlib
import json
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from mjxroll import distributed
from mjxroll.cli.evaluate import in_words
from mjxroll.cli.flags import AsJson, Overrides
from mjxroll.errors import InputError

_STATUSES = {KeyboardInterrupt: 130, distributed.LostProcess: 3, InputError: 2}
_HOSTS = "Several hosts"
_FROM_TASK = "the task's"


def train(
    task: Annotated[
        str | None,
        typer.Argument(
            metavar="TASK",
            help="A built-in task's name, a task file, or a model file. Optional with --resume.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder.", show_default="runs/TASK")
    ] = None,
    learner: Annotated[
        str | None, typer.Option(help="ppo or sac.", show_default=_FROM_TASK)
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="The budget, over all envs.", show_default=_FROM_TASK)
    ] = None,
    num_envs: Annotated[
        int | None, typer.Option(min=1, help="How many run at once.", show_default=_FROM_TASK)
    ] = None,
    stop_at: Annotated[
        float | None, typer.Option(metavar="RETURN", help="End once an evaluation reaches this.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint in --out, if any.")
    ] = False,
    video: Annotated[bool, typer.Option(help="End with video.mp4.")] = True,
    seed: Annotated[
        int | None, typer.Option(help="Decides every random draw.", show_default="0")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(help="native, mjx, warp, or auto.", show_default="auto")
    ] = None,
    overrides: Overrides = None,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Process 0's address.", rich_help_panel=_HOSTS),
    ] = None,
    num_processes: Annotated[
        int | None, typer.Option(min=1, help="How many there are.", rich_help_panel=_HOSTS)
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(min=0, help="This one's number.", rich_help_panel=_HOSTS)
    ] = None,
    in_cluster: Annotated[
        bool,
        typer.Option(
            "--distributed",
            help="Ask a TPU pod or Kubernetes for these three. Not needed under srun or mpirun.",
            rich_help_panel=_HOSTS,
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a policy; write logs, checkpoints, an evaluation and a video. Ctrl-C saves."""
    job = coordinator, num_processes, process_id
    if is_shared := in_cluster or job != (None, None, None) or distributed.was_launched():
        distributed.connect(*job)
        _keep_stdout_for_python()
    from mjxroll.learn import training

    try:
        with _leaving_at_once() if is_shared else contextlib.nullcontext():
            run = training.train(
                task,
                out,
                learner=learner,
                resume=resume,
                backend=backend,
                overrides=overrides or (),
                steps=steps,
                num_envs=num_envs,
                stop_at=stop_at,
                seed=seed,
                video_seconds=None if video else 0,
            )
    except KeyboardInterrupt as interrupt:
        raise typer.Exit(_report(interrupt)) from None
    if not distributed.is_leader():
        return
    result = {"out": str(run.path), **(run.result or {})}
    if as_json:
        print(json.dumps(result))
        return
    target, note = run._record["train"]["stop_at"], ""
    if target is not None:
        note = "; reached" if result["stopped"] == "stop_at" else "; the budget ended before"
        note += f" a return of {target:g}"
    print("Trained {task} for {steps:,} steps in {seconds:.0f} s".format(**result) + f"{note}.")
    if result["evaluation"]:
        print(in_words(result["evaluation"]))
    files = sorted(path.name for path in run.path.iterdir() if not path.name.startswith("."))
    print(f"Wrote {run.path}: {', '.join(files)}.")


def _keep_stdout_for_python() -> None:
    """Sends to stderr what C++ prints: JAX's CPU collectives greet on stdout, and spoil --json."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, buffering=1)
    os.dup2(2, 1)


def _report(error: BaseException) -> int:
    """Prints what ended the run, and returns the exit status."""
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 1)
    if status == 1:
        traceback.print_exception(error)
    else:
        label = "Interrupted." if isinstance(error, KeyboardInterrupt) else "Error:"
        print(f"{label} {error}".strip(), file=sys.stderr)
    sys.stderr.flush()
    return status


@contextlib.contextmanager
def _leaving_at_once() -> Iterator[None]:
    """JAX's own exit waits minutes for the other processes, which may be gone, or waiting too."""
    try:
        yield
    except BaseException as error:
        os._exit(_report(error))
