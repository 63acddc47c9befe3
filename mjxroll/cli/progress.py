"""Waits for long work: with a bar on a terminal or plain lines in a log, and open to Ctrl-C."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from rich import console, progress

from mjxroll.support.printing import note

Update = Callable[[str, int], None]
"""Takes what is being done, and how much of the total is finished."""


@contextlib.contextmanager
def working(first: str, total: int) -> Iterator[Update]:
    """Begins with `first`, for work of unknown length such as compiling."""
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
    """The results of a compiled program. It runs in a thread, since on `native` it would block."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(lambda: jax.block_until_ready(program(*arguments))).result()
    finally:
        pool.shutdown(wait=False)
