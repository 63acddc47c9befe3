"""Sends a run's rows to Weights & Biases."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mjxroll.support import files
from mjxroll.support.errors import InputError
from mjxroll.training import logs, run_files


def library() -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("train.wandb needs Weights & Biases. Run: pip install wandb") from None
    return wandb


@contextlib.contextmanager
def sending(project: str, folder: Path, record: Mapping[str, Any]) -> Iterator[logs.Append]:
    """Yields a function that sends a row. A resumed run continues the same W&B run."""
    wandb, file = library(), folder / run_files.WANDB / "run.json"
    with files.writing(file):
        file.parent.mkdir(exist_ok=True)
    identity = run_files.read_json(file)["id"] if file.exists() else uuid.uuid4().hex[:16]
    config = {"task": record["name"], "backend": record["backend"], **record["train"]}
    try:
        sink = wandb.init(
            project=project,
            id=identity,
            resume="allow",
            name=folder.resolve().name,
            dir=file.parent,
            config=config,
            reinit="create_new",  # a W&B run of the caller's own goes on
            settings=wandb.Settings(console="off"),
        )
    except (wandb.Error, ValueError) as error:
        raise InputError(
            f"train.wandb: {error} Check the project's name, and run `wandb login` or set "
            "WANDB_MODE=offline."
        ) from error
    with sink:
        # Not W&B's own step, which would drop the rows that a resumed run repeats.
        sink.define_metric("*", step_metric="steps")
        run_files.write_json(file, {"id": identity})
        yield lambda row: sink.log({k: v for k, v in row.items() if v is not None})
