"""Plots the learning curve, to a file or live in a notebook. It needs no pyplot or display."""

import io
import math
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mjxroll.support.errors import InputError
from mjxroll.training.logs import Row

_SMOOTHED_FRACTION, _DWARFS = 0.03, 10
_COLUMNS, _MAX_METRICS = 3, 9
_ROWS, _MAX_LABELS, _LONGEST_LABEL = 20, 40, 32
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def learning_curve(rows: Sequence[Row], title: str = "") -> Figure:
    """Plots the returns, the episodes' length and each reward term, and below them the metrics."""
    rows = list(map(_with_success_rate, rows))
    metrics = dict.fromkeys(name for row in rows for name in row if name.startswith("metrics/"))
    shown = sorted(metrics, key=lambda name: name != "metrics/success")[:_MAX_METRICS]
    heights = [3.6] + [2.4] * math.ceil(len(shown) / _COLUMNS)
    figure = Figure(figsize=(13, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), _COLUMNS, height_ratios=heights)
    returns, lengths, terms, *below = (figure.add_subplot(grid[i]) for i in range(3 + len(shown)))
    for axes, name in zip(below, shown, strict=True):
        axes.set_ylabel(_short(name.partition("/")[2]), **_AS_TEXT)
    means = zip([returns, lengths, *below], ["return_mean", "length_mean", *shown], strict=True)
    for axes, name in means:
        axes.plot(*_series(rows, name), color="C0", alpha=0.25, linewidth=0.8)
        axes.plot(*_series(rows, name, smooth=True), color="C0", label="training")
    lengths.set(ylabel="episode length (steps)", ylim=(0, None))
    if len((checks := _series(rows, "eval/return_mean"))[0]):
        returns.plot(*checks, "o", color="C1", label="evaluation")
    returns.set_ylabel("return")
    returns.set_title(_short(title), **_AS_TEXT)
    returns.legend(frameon=False)
    names = [name for name in (rows[0] if rows else ()) if name.startswith("rewards/")]
    for index, name in enumerate(names):
        colour = colormaps["tab20"]((2 * index + index // 10) % 20)
        terms.plot(*_series(rows, name, smooth=True), color=colour)
    terms.set(ylabel="reward per step")
    _compress_outliers(terms)
    if names:
        lines = terms.get_lines()[:_MAX_LABELS]
        options: dict[str, Any] = {"fontsize": 8, "frameon": False, "loc": "outside right upper"}
        legend = figure.legend(lines, ["-"] * len(lines), ncols=-(-len(lines) // _ROWS), **options)
        # Set afterwards, since a legend drops a label that begins with an underscore.
        for label, name in zip(legend.get_texts(), names, strict=False):
            label.set(text=_short(name.partition("/")[2]), **_AS_TEXT)
    for axes in figure.axes:
        axes.set(xlabel="steps")
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _with_success_rate(row: Row) -> Row:
    """A task may define success by a termination, of which the log has only a count."""
    if row.get("endings/success") is None:
        return row
    rate = row["endings/success"] / row["episodes"] if row["episodes"] else None
    return {**row, "metrics/success": rate}


def _compress_outliers(axes: Axes) -> None:
    """Makes the axis logarithmic beyond a typical term's size, if one term dwarfs the others."""
    sizes = [np.abs(line.get_ydata()) for line in axes.get_lines()]
    sizes = [size for size in sizes if size.any()]
    if not sizes:
        return
    typical = np.percentile([np.median(size[size > 0]) for size in sizes], 50, method="lower")
    if max(size.max() for size in sizes) > _DWARFS * typical:
        axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(typical)))
        axes.set_ylabel("reward per step (symmetric log)")


def as_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


class LivePlot:
    """A plot in a notebook's output, which is redrawn at most every `seconds`."""

    def __init__(self, title: str, seconds: float = 3.0) -> None:
        try:
            from IPython import display
        except ImportError:
            raise InputError(
                "A live plot needs IPython. Run `pip install ipython`, or pass plot=False."
            ) from None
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


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 3]}..."


def _series(rows: Sequence[Row], name: str, smooth: bool = False) -> tuple[np.ndarray, np.ndarray]:
    points = [(row["steps"], row[name]) for row in rows if row.get(name) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    if smooth and (width := int(_SMOOTHED_FRACTION * len(values))) > 1:
        window = np.ones(width)
        counts = np.convolve(np.ones_like(values), window, "same")
        values = np.convolve(values, window, "same") / counts
    return steps, values
