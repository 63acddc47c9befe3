"""A progress bar on a terminal's standard error, and text that is safe to show there."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

# Controls but for tab and newline, overrides of the writing direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with what a terminal would obey spelled out, as in a Python string."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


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
