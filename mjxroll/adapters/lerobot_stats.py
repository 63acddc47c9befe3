"""The statistics that LeRobot normalises with."""

from collections.abc import Iterable, Iterator

import numpy as np

Stats = dict[str, list]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_STRIDE = 3  # pixels, between those that are counted


def of_rows(rows: np.ndarray) -> Stats:
    """Of each column of `[n, width]`."""
    rows = rows.astype(np.float64)
    stats = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    stats |= zip(_QUANTILES, np.quantile(rows, list(_QUANTILES.values()), axis=0), strict=True)
    return {name: value.tolist() for name, value in stats.items()} | {"count": [len(rows)]}


def counted(frames: Iterable[np.ndarray], histogram: np.ndarray) -> Iterator[np.ndarray]:
    """Passes frames through, and adds their values to a `[3, 256]` histogram."""
    for frame in frames:
        for channel, counts in enumerate(histogram):
            counts += np.bincount(frame[::_STRIDE, ::_STRIDE, channel].ravel(), minlength=256)
        yield frame


def of_pixels(histogram: np.ndarray, frames: int) -> Stats:
    """Of each channel, from 0 to 1 and shaped `[3, 1, 1]`."""
    levels, share = np.arange(256) / 255, histogram / histogram.sum(axis=1, keepdims=True)
    mean, seen, below = share @ levels, histogram > 0, share.cumsum(axis=1)
    stats = {
        "min": levels[seen.argmax(axis=1)],
        "max": levels[255 - seen[:, ::-1].argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((share * (levels - mean[:, None]) ** 2).sum(axis=1)),
        **{name: levels[(below >= q).argmax(axis=1)] for name, q in _QUANTILES.items()},
    }
    return {k: value.reshape(3, 1, 1).tolist() for k, value in stats.items()} | {"count": [frames]}
