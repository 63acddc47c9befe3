"""A run's log: one row for each update, in JSON Lines and for TensorBoard."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mjxroll.files import atomic_file
from mjxroll.learn.episode_stats import PER_EPISODE

LOG, TENSORBOARD = "log.jsonl", "tensorboard"

Row = dict[str, Any]


def as_row(metrics: Mapping[str, Any]) -> Row:
    """Plain numbers. None stands for a mean over no episodes, and for what is not finite."""
    row = {name: value.item() for name, value in metrics.items()}
    return {
        name: value
        if math.isfinite(value) and (row["episodes"] or not name.startswith(PER_EPISODE))
        else None
        for name, value in row.items()
    }


def read(folder: Path, until: float = math.inf) -> list[Row]:
    """The whole rows, up to `until` steps: a killed run may have left half of one."""
    rows = []
    if (folder / LOG).is_file():
        for line in (folder / LOG).read_text("utf-8", errors="replace").splitlines():
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
    return [row for row in rows if row["steps"] <= until]


@contextlib.contextmanager
def writing(folder: Path, steps: int, tensorboard: bool) -> Iterator[Callable[[Row], None]]:
    """Yields what appends a row. Old rows past `steps` are dropped, as they will be run again."""
    with atomic_file(folder / LOG, overwrite=True) as scratch:
        kept = (json.dumps(row) + "\n" for row in read(folder, steps))
        scratch.write_text("".join(kept), "utf-8")
    with contextlib.ExitStack() as stack:
        lines, board = stack.enter_context((folder / LOG).open("a", encoding="utf-8")), None
        if tensorboard:
            from tensorboardX import SummaryWriter

            # An absolute path, since one that begins with s3: or gs: would be taken for a bucket.
            where, purge = str((folder / TENSORBOARD).absolute()), steps + 1
            board = stack.enter_context(SummaryWriter(where, purge_step=purge, flush_secs=5))

        def append(row: Row) -> None:
            print(json.dumps(row), file=lines, flush=True)
            for name, value in row.items():
                if board is not None and value is not None and name not in ("steps", "update"):
                    board.add_scalar(name, value, row["steps"])

        yield append
