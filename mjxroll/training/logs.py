"""A run's log: one row for each update, in JSON Lines and for TensorBoard."""

import contextlib
import json
import math
import struct
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mjxroll.learn.episode_stats import PER_EPISODE
from mjxroll.support import files
from mjxroll.support.errors import listing
from mjxroll.training import run_files

Row = dict[str, Any]
Append = Callable[[Row], None]

OF_EPISODES = ("episodes", "valid_steps", "return_mean", "reward_mean")
"""What every learner must report."""
_COUNTS, _MEANS = ("update", "steps", "episodes", "valid_steps"), ("return_mean", "reward_mean")
_OF_THE_LOOP = ("update", "steps", "seconds", "steps_per_second")


def as_row(metrics: Mapping[str, Any]) -> Row:
    """Converts metrics to plain numbers. A mean over no episodes, NaN or infinity becomes None."""
    row = {name: value.item() for name, value in metrics.items()}
    return {
        name: value
        if math.isfinite(value) and (row["episodes"] or not name.startswith(PER_EPISODE))
        else None
        for name, value in row.items()
    }


def read(folder: Path, until: float = math.inf) -> list[Row]:
    """Returns the complete rows up to `until` steps. It skips damaged ones, so a run can resume."""
    path, rows = folder / run_files.LOG, []
    with run_files.reading(path):
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(row, dict) and isinstance(row.get("version"), int):
                rows.append(run_files.unversioned(path, row))
    return [row for row in rows if _is_complete(row) and row["steps"] <= until]


def recent_return(rows: Sequence[Row], episodes: int) -> float | None:
    """Returns the mean return in the last rows that hold that many episodes, if any has ended."""
    total, count = 0.0, 0
    for row in reversed(rows):
        if count >= episodes:
            break
        if row["return_mean"] is not None:
            total, count = total + row["return_mean"] * row["episodes"], count + row["episodes"]
    return total / count if count else None


def warn_of_lost_columns(folder: Path, steps: int, metrics: Collection[str]) -> None:
    """Warns if the log, up to `steps`, has values that the learner about to resume does not give.

    For a run of the first release, this is the only sign that a subclass trained it.
    """
    for row in read(folder, steps)[-1:]:
        logged = (x for x in row if x not in _OF_THE_LOOP and not x.startswith("eval/"))
        if lost := [name for name in logged if name not in metrics]:
            warnings.warn(
                f"{folder} has logged {listing(lost)}, which this learner does not report. If a "
                "subclass began the run, stop, and resume with that subclass as learner=.",
                stacklevel=2,
            )


def _is_complete(row: Row) -> bool:
    return (
        all(isinstance(row.get(name), int) for name in _COUNTS)
        and all(name in row for name in _MEANS)
        and all(isinstance(value, int | float | None) for value in row.values())
    )


@contextlib.contextmanager
def writing(folder: Path, steps: int, tensorboard: bool) -> Iterator[Append]:
    """Yields a function that appends a row. It drops old rows past `steps`, which will be rerun."""
    run_files.write_text(folder / run_files.LOG, "".join(map(_line, read(folder, steps))))
    with contextlib.ExitStack() as stack:
        write_line = stack.enter_context(_appending(folder / run_files.LOG))
        if tensorboard:
            events = folder / run_files.TENSORBOARD / f"events.out.tfevents.{time.time():.6f}"
            write_event = stack.enter_context(_appending(events))
            write_event(_event(file_version="brain.Event:2"))
            # This tells TensorBoard to forget an earlier file's later steps.
            write_event(_event(step=steps + 1, session_log={"status": "START"}))

        def append(row: Row) -> None:
            write_line(_line(row).encode())
            if tensorboard:
                shown = (x for x in row if row[x] is not None and x not in ("steps", "update"))
                values = [{"tag": name, "simple_value": row[name]} for name in shown]
                write_event(_event(step=row["steps"], summary={"value": values}))

        yield append


def _line(row: Row) -> str:
    return json.dumps(run_files.versioned(row)) + "\n"


def _event(**fields: Any) -> bytes:
    """One record of an event file.

    A `SummaryWriter` would rewrite tags, and write in a thread, whose last rows a kill loses.
    """
    from tensorboardX.proto import event_pb2
    from tensorboardX.record_writer import masked_crc32c

    event = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


@contextlib.contextmanager
def _appending(path: Path) -> Iterator[Callable[[bytes], None]]:
    with files.writing(path):
        path.parent.mkdir(exist_ok=True)
        file = path.open("ab")

    def write(content: bytes) -> None:
        with files.writing(path):
            file.write(content)
            file.flush()

    try:
        yield write
    finally:
        with contextlib.suppress(OSError):  # only after a write that failed, and has said so
            file.close()
