"""A progress bar on a terminal's standard error, and text that is safe to show there."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO, TypeVar

Item = TypeVar("Item")

# Controls but for tab and newline, overrides of the writing direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with what a terminal would obey spelled out, as in a Python string."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def note(text: str) -> None:
    """Prints progress, a warning or an error, to standard error."""
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        write(text, sys.stderr)


def write(text: str, stream: TextIO | None) -> None:
    """Prints a line. A closed pipe loses only the text."""
    if stream is None:  # the process was started with it closed
        return
    encoding = stream.encoding or "utf-8"
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    with contextlib.suppress(BrokenPipeError), _dropped_if_it_fails(stream):
        print(text, file=stream, flush=True)


@contextlib.contextmanager
def _dropped_if_it_fails(stream: TextIO) -> Iterator[None]:
    """Python would otherwise try the unwritten text again as it exits, and complain."""
    try:
        yield
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


@contextlib.contextmanager
def counting(
    label: str, total: int, show: bool
) -> Iterator[Callable[[Iterable[Item]], Iterator[Item]]]:
    """Yields a function that passes items through, and counts them towards `total`."""
    from rich import console, progress

    terminal = console.Console(stderr=True, force_jupyter=False)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    hidden = not (show and terminal.is_terminal)
    bar = progress.Progress(
        *columns, console=terminal, transient=True, redirect_stdout=False, disable=hidden
    )
    task = bar.add_task(printable(label), total=total)

    def count(items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            bar.advance(task)

    with contextlib.nullcontext() if hidden else bar:
        yield count
