"""The learning curve: as a file, and live in a notebook. It uses no pyplot, and so no display."""

import io
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure

from mjxroll.errors import InputError
from mjxroll.learn.logs import Row

_SMOOTHED_SHARE = 0.03


def learning_curve(rows: Sequence[Row], title: str = "") -> Figure:
    """The return of training episodes and of evaluations, beside each term's reward per step."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    returns, terms = figure.subplots(1, 2)
    returns.plot(*_series(rows, "return_mean"), color="C0", alpha=0.25, linewidth=0.8)
    returns.plot(*_series(rows, "return_mean", smooth=True), color="C0", label="training")
    if len((checks := _series(rows, "eval/return_mean"))[0]):
        returns.plot(*checks, "o", color="C1", label="evaluation")
    returns.set(title=title, ylabel="return")
    returns.legend(frameon=False)
    names = [name for name in (rows[0] if rows else ()) if name.startswith("rewards/")]
    for index, name in enumerate(names):
        colour = colormaps["tab20"]((2 * index + index // 10) % 20)
        terms.plot(*_series(rows, name, smooth=True), color=colour, label=name.partition("/")[2])
    terms.set(ylabel="reward per step")
    if names:
        figure.legend(
            *terms.get_legend_handles_labels(), loc="outside right upper", fontsize=8, frameon=False
        )
    for axes in (returns, terms):
        axes.set(xlabel="steps")
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def as_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


class LivePlot:
    """One picture in a notebook's output, drawn again at most every `seconds`."""

    def __init__(self, title: str, seconds: float = 3.0) -> None:
        try:
            from IPython import display
        except ImportError:
            raise InputError("A live plot needs IPython. Install it, or pass plot=False.") from None
        self._display: Any = display
        self._title, self._seconds, self._drawn = title, seconds, -math.inf
        self._handle: Any = None

    def show(self, rows: Sequence[Row], now: bool = False) -> None:
        if now or time.monotonic() - self._drawn >= self._seconds:
            picture = self._display.Image(as_png(learning_curve(rows, self._title)))
            if self._handle is None:
                self._handle = self._display.display(picture, display_id=True)
            else:
                self._handle.update(picture)
            self._drawn = time.monotonic()


def _series(rows: Sequence[Row], name: str, smooth: bool = False) -> tuple[np.ndarray, np.ndarray]:
    points = [(row["steps"], row[name]) for row in rows if row.get(name) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    if smooth and (width := int(_SMOOTHED_SHARE * len(values))) > 1:
        window = np.ones(width)
        values = np.convolve(values, window, "same") / np.convolve(
            np.ones_like(values), window, "same"
        )
    return steps, values
