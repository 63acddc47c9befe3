"""Shows progress, as a bar on a terminal or a plain line in a log, and keeps Ctrl-C working."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from rich import console, progress

from mjxroll.support.printing import note

Update = Callable[[str, int], None]
"""Updates the bar with a description and the amount of the total that is finished."""


@contextlib.contextmanager
def working(first: str, total: int) -> Iterator[Update]:
    """Shows `first` until the first update, for work of unknown length such as compiling."""
    terminal = console.Console(stderr=True)
    if not terminal.is_terminal:
        note(first)
        yield lambda text, finished: None
        return
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=terminal, transient=True) as bar:
        task = bar.add_task(first, total=None)
        yield lambda text, done: bar.update(task, description=text, completed=done, total=total)


def interruptibly(program: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a compiled program in a thread, since on `native` it would block Ctrl-C."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(lambda: jax.block_until_ready(program(*arguments))).result()
    finally:
        pool.shutdown(wait=False)
