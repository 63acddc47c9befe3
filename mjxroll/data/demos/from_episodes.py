"""Recorded episodes as a `Dataset`."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from mjxroll.data.demos.dataset import Dataset, Feature, Size, resized
from mjxroll.data.recording import columns
from mjxroll.data.recording.episode import Episode
from mjxroll.support.errors import InputError


def checked(source: Any) -> list[Episode]:
    """Returns a recording's episodes, or those given, without their settling steps."""
    episodes = list(source) if isinstance(source, Iterable) else [source]
    if not all(isinstance(episode, Episode) for episode in episodes):
        raise InputError(
            f"a {type(source).__name__} holds no demonstrations. Give a Recording, a list of its "
            "episodes, or the path of a saved recording or a LeRobot dataset."
        )
    if not episodes:
        raise InputError("there are no episodes. Give at least one.")
    episodes = [each.trim(each.settle_steps) if each.settle_steps else each for each in episodes]
    for number, episode in enumerate(episodes):
        if episode.action is None or episode.reward is None:
            raise InputError(f"episode {number} has only poses. Give episodes of a Recording.")
        if _form(episode) != _form(episodes[0]):
            raise InputError(
                f"episode {number} differs from episode 0 in its dt, observations or action. Give "
                "episodes of one task."
            )
    return episodes


def as_dataset(episodes: list[Episode]) -> Dataset:
    """Returns episodes that `checked` gave."""
    features: dict[str, Feature] = {}
    groups: dict[str, dict[str, Any]] = {}
    for name in columns.groups_of(episodes[0]):
        each = [columns.group_of(episode, name) for episode in episodes]
        features[name] = _feature([group.numbers for group in each], names=each[0].names)
        groups[name] = {"state": name, "images": {x: f"{name}.{x}" for x in each[0].images}}
        for label, key in groups[name]["images"].items():
            features[key] = _feature([group.images[label] for group in each], is_image=True)
    return Dataset(
        dt=episodes[0].dt,
        lengths=np.array([episode.length for episode in episodes]),
        terminated=np.array([episode.terminated for episode in episodes]),
        truncated=np.array([episode.truncated for episode in episodes]),
        action=np.concatenate([columns.action_of(episode)[0] for episode in episodes]),
        action_names=columns.action_of(episodes[0])[1],
        reward=np.concatenate([np.asarray(episode.reward) for episode in episodes]),
        features=features,
        groups=groups,
    )


def _form(episode: Episode) -> Any:
    shapes = jax.tree.map(lambda leaf: np.shape(leaf)[1:], (episode.obs, episode.action))
    return episode.dt, shapes, episode.metadata.get(columns.LAYOUT)


def _feature(arrays: list[np.ndarray], **facts: Any) -> Feature:
    return Feature(arrays[0].shape[1:], arrays[0].dtype, functools.partial(_read, arrays), **facts)


def _read(arrays: list[np.ndarray], size: Size | None) -> np.ndarray:
    if size is None:
        return np.concatenate(arrays)
    return np.stack([resized(picture, size) for array in arrays for picture in array])
