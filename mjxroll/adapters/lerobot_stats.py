"""The statistics that LeRobot normalises with."""

from collections.abc import Iterable, Iterator

import numpy as np

Stats = dict[str, list]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_STRIDE = 3  # pixels, between those that are counted
_DEPTHS = 32  # the most that are kept along each side of a depth image


def of_rows(rows: np.ndarray) -> Stats:
    """Of each column of `[n, width]`."""
    rows = rows.astype(np.float64)
    stats = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    stats |= zip(_QUANTILES, np.quantile(rows, list(_QUANTILES.values()), axis=0), strict=True)
    return {name: value.tolist() for name, value in stats.items()} | {"count": [len(rows)]}


def tallied(frames: Iterable[np.ndarray], tallies: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Passes frames through, and notes each: a `[3, 256]` histogram, or a sample of its depths."""
    for frame in frames:
        if frame.ndim == 2:
            tallies.append(
                frame[:: len(frame) // _DEPTHS + 1, :: frame.shape[1] // _DEPTHS + 1].flatten()
            )
        else:
            channels = frame[::_STRIDE, ::_STRIDE].reshape(-1, 3).T
            tallies.append(np.array([np.bincount(each, minlength=256) for each in channels]))
        yield frame


def merged(tallies: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(tallies) if tallies[0].ndim == 1 else np.sum(tallies, axis=0)


def of_tally(tally: np.ndarray, frames: int) -> Stats:
    """Of colours from 0 to 1, or of depths in metres."""
    if tally.ndim == 2:
        return _of_pixels(tally, frames)
    return {name: [[value]] for name, value in of_rows(tally[:, None]).items()} | {
        "count": [frames]
    }


def _of_pixels(histogram: np.ndarray, frames: int) -> Stats:
    """Of each channel, from 0 to 1 and shaped `[3, 1, 1]`."""
    levels, fraction = np.arange(256) / 255, histogram / histogram.sum(axis=1, keepdims=True)
    mean, seen, below = fraction @ levels, histogram > 0, fraction.cumsum(axis=1)
    stats = {
        "min": levels[seen.argmax(axis=1)],
        "max": levels[255 - seen[:, ::-1].argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((fraction * (levels - mean[:, None]) ** 2).sum(axis=1)),
        **{name: levels[(below >= q).argmax(axis=1)] for name, q in _QUANTILES.items()},
    }
    return {k: value.reshape(3, 1, 1).tolist() for k, value in stats.items()} | {"count": [frames]}
