"""The kinds of terrain that a user supplies: a function, an array or an image."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.scene.terrain.kinds import Grid
from mjxroll.support.errors import InputError

Generator = Callable[..., np.ndarray]


def from_function(function: Any) -> Generator:
    """Returns the kind that calls `function(x, y, difficulty, rng)` for each patch."""
    if not callable(function):
        raise InputError(
            f"{function!r} is not a function. Give function(x, y, difficulty, rng), which a task "
            "file names as module:function."
        )

    def generate(grid: Grid, scale: Any = 1.0) -> np.ndarray:
        x, y = grid.xy
        try:
            heights = function(x, y, grid.difficulty, grid.rng)
        except Exception as error:
            raise InputError(
                f"function(x, y, difficulty, rng) raised {type(error).__name__}: {error}"
            ) from error
        heights = _finite(heights)
        if heights.shape not in ((), x.shape):
            raise InputError(
                f"The function returned shape {heights.shape}. Return that of x, {x.shape}."
            )
        return scale * np.broadcast_to(heights, x.shape)

    return generate


def from_samples(source: Any) -> Generator:
    """Returns the kind that stretches an array, a `.npy` file or an image over each patch."""
    samples = _finite(_read(Path(source)) if isinstance(source, str | os.PathLike) else source)
    if samples.ndim != 2 or min(samples.shape) < 2:
        raise InputError(f"The heights have shape {samples.shape}. Give [y, x], at least 2 by 2.")

    def generate(grid: Grid, scale: Any = 1.0) -> np.ndarray:
        return scale * grid.stretched(samples)

    return generate


def _read(path: Path) -> np.ndarray:
    from PIL import Image, ImageOps  # slow to import

    try:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        with Image.open(path) as image:
            grey = np.asarray(ImageOps.exif_transpose(image).convert("F"), float)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Give a .npy file, or an image such as a PNG."
        ) from None
    # As MuJoCo reads an image: from darkest to brightest, with its top row at the largest y.
    return (grey[::-1] - grey.min()) / (np.ptp(grey) or 1)


def _finite(heights: Any) -> np.ndarray:
    try:
        array = np.asarray(heights, float)
    except (TypeError, ValueError):
        raise InputError(f"{heights!r:.100} is not valid here. Give heights in metres.") from None
    if not np.isfinite(array).all():
        raise InputError("Some heights are NaN or infinite. Give finite heights, in metres.")
    return array
