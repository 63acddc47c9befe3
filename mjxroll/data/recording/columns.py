"""Names the columns of observations and actions, so that a dataset can be matched to a task."""

import collections
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mjxroll.data.recording.episode import Episode
from mjxroll.env.describe import observation_layout
from mjxroll.env.env import Env

IMAGES = "image_observations"
"""The entry of a recording's metadata for `Env.images`."""
LAYOUT = "column_layout"
"""The entry of a recording's metadata for what `layout` returns."""


class Leaf(NamedTuple):
    """One array of an observation group, or its spec. Its label is its path, such as "wrist"."""

    label: str
    value: Any
    is_image: bool


class Group(NamedTuple):
    """One observation group of an episode.

    Attributes:
        numbers: `[T+1, column]`, everything but its images. It may have no columns.
        names: The names of those columns, or None if they are not known.
        images: Label -> `[T+1, ...]`.
    """

    numbers: np.ndarray
    names: list[str] | None
    images: dict[str, np.ndarray]


def layout(env: Env) -> dict[str, Any]:
    """Returns the action's names, and [term, size] pairs for each group that is one vector."""
    setup = env._setup
    names = [name for claim in setup.claims.values() for name in claim.names]
    counts = collections.Counter(names)
    return {
        "action": [f"{x}.{index}" if counts[x] > 1 else x for index, x in enumerate(names)],
        "observations": {
            group: [[term, math.prod(shape)] for term, shape in shapes.items()]
            for group, shapes in observation_layout(setup).items()
            if not setup.is_dict(group)
        },
    }


def names_of(sizes: Iterable[Any]) -> list[str]:
    """Returns "goal.0", "goal.1" and so on, for (label, size) pairs."""
    return [f"{label}.{index}" for label, size in sizes for index in range(size)]


def leaves_of(group: Any, image_terms: Collection[str], leading: int) -> list[Leaf]:
    """Returns the arrays of a group that is a dict. They have `leading` axes before one env's."""
    return [
        Leaf(
            jax.tree_util.keystr(path, simple=True, separator="."),
            value,
            getattr(path[0], "key", None) in image_terms and value.ndim - leading >= 2,
        )
        for path, value in jax.tree.leaves_with_path(group)
    ]


def groups_of(episode: Episode) -> dict[str, Any]:
    """Returns an episode's observations as group -> value, even if they are one array."""
    groups = episode.obs if isinstance(episode.obs, dict) else {"policy": episode.obs}
    return {name: value for name, value in groups.items() if value is not None}


def group_of(episode: Episode, name: str) -> Group:
    """Returns one of `groups_of(episode)`, with its numbers side by side."""
    value, rows = groups_of(episode)[name], len(episode.qpos)
    if not isinstance(value, Mapping):
        numbers = as_matrix(value, rows)
        sizes = episode.metadata.get(LAYOUT, {}).get("observations", {}).get(name, [])
        return Group(numbers, _if_as_many(names_of(sizes), numbers), {})
    leaves = leaves_of(value, episode.metadata.get(IMAGES, {}).get(name, ()), 1)
    plain = [leaf for leaf in leaves if not leaf.is_image]
    return Group(
        as_matrix([leaf.value for leaf in plain], rows),
        names_of((leaf.label, leaf.value[0].size) for leaf in plain),
        {leaf.label: leaf.value for leaf in leaves if leaf.is_image},
    )


def action_of(episode: Episode) -> tuple[np.ndarray, list[str] | None]:
    """Returns an episode's `[T, column]` actions, and the columns' names if they are known."""
    action = as_matrix(episode.action, episode.length)
    return action, _if_as_many(episode.metadata.get(LAYOUT, {}).get("action", []), action)


def as_matrix(tree: Any, rows: int) -> np.ndarray:
    """Returns the `[rows, ...]` leaves of `tree` side by side, as float32."""
    leaves = [np.reshape(leaf, (rows, -1)) for leaf in jax.tree.leaves(tree) if np.size(leaf)]
    return np.hstack([np.zeros((rows, 0)), *leaves], dtype=np.float32)


def _if_as_many(names: list[str], matrix: np.ndarray) -> list[str] | None:
    """An older recording has no names, and an episode's arrays may have been replaced."""
    return names if len(names) == matrix.shape[1] else None
