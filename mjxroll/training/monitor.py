"""Shows a run's progress: a bar on a terminal, a plot in a notebook, and plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from rich import console, progress

from mjxroll.support.printing import in_notebook, note
from mjxroll.training.logs import Row, recent_return

_SECONDS_PER_LINE, _EPISODES_SHOWN, _METRICS_SHOWN = 10.0, 30, 2


class Monitor(contextlib.ExitStack):
    """Writes to standard error. With `shown` false it only plots, if `plot`."""

    def __init__(self, title: str, total: int, shown: bool, plot: bool) -> None:
        super().__init__()
        self._total, self._shown, self._printed = total, shown, time.monotonic()
        self._bar: Any = None
        self._plot = None
        if plot:
            from mjxroll.training.plots import LivePlot

            self._plot = LivePlot(title)

    def __enter__(self) -> Self:
        terminal = console.Console(stderr=True)
        if self._shown and terminal.is_terminal and not in_notebook():
            columns = (
                progress.BarColumn(20),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.description}", markup=False),
            )
            self._bar = self.enter_context(
                progress.Progress(
                    *columns, console=terminal, transient=True, redirect_stdout=sys.stdout.isatty()
                )
            )
            self._task = self._bar.add_task("", total=None)
        return self

    def say(self, text: str) -> None:
        """Shows the name of a phase of unknown length, such as compiling."""
        if self._bar is not None:
            self._bar.update(self._task, description=text)
        elif self._shown:
            note(text)

    def keep(self, text: str) -> None:
        """Prints a line that stays after the bar is gone."""
        if self._shown:
            note(text)

    def show(self, rows: Sequence[Row], last: bool = False) -> None:
        if self._plot is not None:
            self._plot.show(rows, now=last)
        if self._bar is not None:
            done = rows[-1]["steps"]
            self._bar.update(self._task, description=_line(rows), completed=done, total=self._total)
        elif last or (self._plot is None and time.monotonic() - self._printed > _SECONDS_PER_LINE):
            self.say(f"{min(rows[-1]['steps'] / self._total, 1):4.0%}  {_line(rows)}")
            self._printed = time.monotonic()


def _line(rows: Sequence[Row]) -> str:
    recent = recent_return(rows, _EPISODES_SHOWN)
    parts = ["{steps:,} steps, {steps_per_second:,.0f} steps/s".format(**rows[-1])]
    parts.append("return -" if recent is None else f"return {recent:.4g}")
    # Until the first episodes time out, the return counts only failures, and this counts all steps.
    if (reward := rows[-1].get("reward_mean")) is not None:
        parts.append(f"reward {reward:.3g} a step")
    for name in [name for name in rows[-1] if name.startswith("metrics/")][:_METRICS_SHOWN]:
        values = (row[name] for row in reversed(rows) if row.get(name) is not None)
        if (value := next(values, None)) is not None:
            parts.append(f"{name.removeprefix('metrics/')} {value:.3g}")
    return ", ".join(parts)
