"""`Dataset`: demonstrations from any source, as columns that are read when they are needed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

Size = tuple[int, int]
"""An image's height and width."""


@dataclasses.dataclass(frozen=True)
class Feature:
    """One observation of a dataset.

    Attributes:
        shape, dtype: Those of one step's value.
        read: Returns every episode's T+1 values, end to end. Given a size, it resizes an image.
        names: The names of a vector's entries, if they are known.
    """

    shape: tuple[int, ...]
    dtype: Any
    read: Callable[[Size | None], np.ndarray]
    names: list[str] | None = None
    is_image: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """Episodes, end to end. Each has T steps, and T+1 observations.

    Attributes:
        dt: The duration of a step, in seconds.
        lengths: `[episode]`, each one's T.
        terminated, truncated: `[episode]`, how each one ended.
        action, reward: `[step, action]` and `[step]`. Not every dataset has rewards.
        action_names: The names of the action's entries, if they are known.
        features: The observations, by key.
        groups: If mjxroll made the data: group -> {"state": key, "images": {label: key}}. Its
            columns then have the names that a task would give them.
    """

    dt: float
    lengths: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    action: np.ndarray
    action_names: list[str] | None
    reward: np.ndarray | None
    features: dict[str, Feature]
    groups: dict[str, dict[str, Any]] | None


def is_picture(shape: tuple[int, ...], dtype: Any) -> bool:
    """Returns whether it is one colour or depth image, and not a history or a segmentation."""
    if np.dtype(dtype) == np.uint8:
        return len(shape) == 3 and shape[2] == 3
    return len(shape) == 2 and np.dtype(dtype).kind == "f"


def resized(picture: np.ndarray, size: Size | None) -> np.ndarray:
    """Resizes a picture. Depths are not averaged, which would invent surfaces at every edge."""
    if size is None or picture.shape[:2] == size:
        return picture
    method = Image.Resampling.BOX if picture.ndim == 3 else Image.Resampling.NEAREST
    return np.asarray(Image.fromarray(picture).resize(size[::-1], method))
