"""Puts pictures side by side, captions them, and makes depth and segmentation visible."""

import functools
import importlib.util
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

LAYOUTS = ("grid", "row", "column")
FIELD_GAP = "   "


def grid_shape(layout: str, episodes: int, cameras: int) -> tuple[int, int]:
    """Rows and columns. In a grid, an episode's cameras stay together on one row."""
    if layout != "grid":
        return (1, episodes * cameras) if layout == "row" else (episodes * cameras, 1)
    if episodes == 1:
        episodes, cameras = cameras, 1
    across = max(1, math.ceil(math.sqrt(episodes * cameras)) // cameras)
    return math.ceil(episodes / across), across * cameras


def tile(images: Sequence[np.ndarray], rows: int, columns: int, empty: float) -> np.ndarray:
    """One new picture from several of the same size, row by row."""
    height, width, *channels = images[0].shape
    sheet = np.full((rows * height, columns * width, *channels), empty, images[0].dtype)
    for i, image in enumerate(images):
        top, left = i // columns * height, i % columns * width
        sheet[top : top + height, left : left + width] = image
    return sheet


def captioned(image: np.ndarray, text: str) -> np.ndarray:
    """`image` with `text` in its top left corner, wrapped to its width."""
    if not text:
        return image
    picture = Image.fromarray(image)
    draw, size = ImageDraw.Draw(picture, "RGBA"), max(9, min(image.shape[:2]) // 26)
    corner, pad = (size // 2, size // 3), size // 3
    room = image.shape[1] - corner[0] - pad
    text = "\n".join(_wrapped(line, _font(size), room) for line in text.splitlines())
    *_, right, bottom = draw.multiline_textbbox(corner, text, _font(size))
    draw.rectangle((0, 0, right + pad, bottom + pad), fill=(0, 0, 0, 150))
    draw.multiline_text(corner, text, "white", _font(size))
    return np.array(picture)


def depth_colours(depth: np.ndarray, typical: float) -> np.ndarray:
    """Grey, from white at the camera through the middle at `typical` metres."""
    grey = (255 / (1 + (depth / typical) ** 2)).astype(np.uint8)
    return np.repeat(grey[..., None], 3, axis=-1)


def segment_colours(ids: np.ndarray) -> np.ndarray:
    """A colour for each id, far from its neighbours', and black for -1."""
    hue = np.arange(ids.max() + 1)[:, None] * (math.sqrt(5) - 1) / 2
    palette = 150 + 100 * np.cos(2 * np.pi * (hue - np.arange(3) / 3))
    return np.vstack([palette, np.zeros(3)]).astype(np.uint8)[ids]


def _wrapped(line: str, font: Any, room: int) -> str:
    """Breaks at the wide gaps between a caption's fields, or if there are none, between words."""
    gap = FIELD_GAP if FIELD_GAP in line else " "
    first, *others = line.split(gap)
    rows = [first]
    for part in others:
        if font.getlength(joined := rows[-1] + gap + part) <= room:
            rows[-1] = joined
        else:
            rows.append(part)
    return "\n".join(rows)


@functools.cache
def _font(size: int) -> Any:
    """Matplotlib's, found without its slow import: Pillow's own has no letters beyond ASCII."""
    package: Any = importlib.util.find_spec("matplotlib")
    try:
        file = Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
        return ImageFont.truetype(file, size)
    except (AttributeError, OSError):
        return ImageFont.load_default(size)
