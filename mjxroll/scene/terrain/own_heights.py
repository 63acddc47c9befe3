"""The kinds of terrain that a user supplies: a function, an array or an image."""

import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mjxroll.scene.loading.input_files import MAX_PIXELS, find, read_image
from mjxroll.scene.terrain.kinds import Grid
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located

Generator = Callable[..., np.ndarray]

_NO_DATA_TAG = 42113
"""In a GeoTIFF, the value of the pixels that have no height."""
_GREY_TOLERANCE = 8
"""How far the channels of a grey pixel may differ, out of 255. JPEG and WebP move them a little."""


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
    if isinstance(source, str | os.PathLike):
        path = find(source)
        source = _read_array(path) if path.suffix.lower() == ".npy" else _read_image(path)
    if isinstance(source, np.ndarray) and source.size > MAX_PIXELS:
        raise InputError(
            f"There are {source.size:,} heights, and the limit is {MAX_PIXELS:,}. Give fewer: only "
            "one for each cell of a patch is used."
        )
    samples = _finite(source)
    if samples.ndim != 2 or min(samples.shape) < 2:
        raise InputError(f"The heights have shape {samples.shape}. Give [y, x], at least 2 by 2.")

    def generate(grid: Grid, scale: Any = 1.0) -> np.ndarray:
        return scale * grid.stretched(samples)

    return generate


def _read_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")  # so that its size is known before it is read
    except Exception as error:  # bad bytes make NumPy raise many kinds
        raise InputError(
            f"Cannot read {path} ({error!s:.200}). Save one array of numbers with numpy.save."
        ) from error


def _read_image(path: Path) -> np.ndarray:
    """As MuJoCo does: from darkest to brightest, with the top row at the largest y."""
    image = read_image(path)
    with located(str(path)):
        if image.mode not in ("L", "F") and not image.mode.startswith("I"):
            image = _as_grey(path, image)
        grey = np.asarray(image)
        if _has_gaps(image, grey):
            raise InputError("Some pixels are marked as having no data. Fill them in, or crop it.")
        heights = _finite(grey)[::-1]
    heights -= heights.min()
    heights /= heights.max() or 1
    return heights


def _as_grey(path: Path, image: Image.Image) -> Image.Image:
    """Returns the brightness, with a warning if the image holds more than that."""
    colour = image.convert("RGBA")
    pixels = np.asarray(colour)
    lost = {
        "colours": np.ptp(pixels[..., :3], axis=-1).max() > _GREY_TOLERANCE,
        "transparency": pixels[..., 3].min() < 255,
        "16 bits for each colour": image.info["has_lost_bits"],
    }
    if found := [what for what, is_lost in lost.items() if is_lost]:
        warnings.warn(
            f"{path} has {' and '.join(found)}, but its heights are only its brightness, in 256 "
            "levels. Save it in greyscale, of 8 or 16 bits, with no transparency.",
            stacklevel=2,
        )
    return colour.convert("F")


def _has_gaps(image: Image.Image, grey: np.ndarray) -> bool:
    """Elevation models mark a missing height with a stated number, or with the lowest float32."""
    try:
        mark = float(image.getexif()[_NO_DATA_TAG])
    except (KeyError, TypeError, ValueError):
        mark = float(np.finfo(np.float32).min)
    return any(math.isclose(mark, end, rel_tol=1e-5) for end in (grey.min(), grey.max()))


def _finite(heights: Any) -> np.ndarray:
    """Returns a copy as float64."""
    try:
        array: np.ndarray = np.asarray(np.ma.array(heights, float, copy=True).filled(np.nan))
    except (TypeError, ValueError):
        raise InputError(f"{heights!r:.100} is not valid here. Give heights in metres.") from None
    if not np.isfinite(array).all():
        raise InputError("Some heights are NaN, infinite or masked. Give finite ones, in metres.")
    return array
