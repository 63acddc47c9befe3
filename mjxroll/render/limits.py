"""The size limits of images and videos. Each is checked before anything is rendered."""

import numbers
from typing import Any

from mjxroll.support.errors import InputError

LONGEST_SIDE = 16384
MAX_PIXELS = 2**25  # 8K video has 33.2 million
MAX_FRAMES = 10**6  # over five hours at 50 fps
FPS_RANGE = (0.01, 1000)


def check_side(name: str, side: Any) -> int:
    """Returns a width or a height, after checking that it is a whole number within the limit."""
    whole = isinstance(side, numbers.Integral) and not isinstance(side, bool)
    if not whole or not 1 <= side <= LONGEST_SIDE:
        raise InputError(
            f"The image's {name} is {side!r}. Give a whole number from 1 to {LONGEST_SIDE}."
        )
    return int(side)


def check_frame(width: int, height: int, fix: str) -> None:
    """Raises if a frame has too long a side, or too many pixels."""
    if max(width, height) > LONGEST_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"A frame of {width}x{height} pixels is too large: the limits are {LONGEST_SIDE} a "
            f"side and {MAX_PIXELS:,} in all. {fix}"
        )


def check_timing(fps: float, frames: float) -> None:
    """Raises if no player supports the frame rate, or if there are too many frames."""
    slowest, fastest = FPS_RANGE
    if not slowest <= fps <= fastest:
        raise InputError(
            f"A video cannot play at {fps:g} fps. Give an fps from {slowest} to {fastest}."
        )
    if frames > MAX_FRAMES:
        raise InputError(
            f"The video would have {frames:,.8g} frames, and the limit is {MAX_FRAMES:,}. "
            "Choose a lower fps or a higher speed."
        )
