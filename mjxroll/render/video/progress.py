"""A progress bar on a terminal's standard error."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from mjxroll.support.printing import in_notebook, printable

Item = TypeVar("Item")


@contextlib.contextmanager
def progress_bar(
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
    # A kernel sets FORCE_COLOR, so it passes for a terminal; but a cell keeps every redrawing.
    hidden = not (show and terminal.is_terminal) or in_notebook()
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
