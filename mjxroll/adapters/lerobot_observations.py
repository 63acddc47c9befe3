"""Which of an episode's observations a LeRobot dataset holds, and under which keys."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mjxroll.data.demos.dataset import is_picture
from mjxroll.data.recording import columns
from mjxroll.data.recording.episode import Episode
from mjxroll.render.cameras import unique_names
from mjxroll.render.video.folders import safe_name
from mjxroll.scene.names import labels_of
from mjxroll.support.errors import InputError, listing

STATE, ENVIRONMENT_STATE = "observation.state", "observation.environment_state"
IMAGES = "observation.images"


@dataclasses.dataclass(frozen=True)
class Observations:
    """The keys of the chosen groups.

    Attributes:
        states: Key -> the group whose numbers it holds.
        images: Key -> the group and the label of a recorded image.
    """

    states: dict[str, str]
    images: dict[str, tuple[str, str]]

    @classmethod
    def of(cls, episode: Episode, state: Any, with_images: bool) -> "Observations":
        """The first group is `observation.state`, and each other has a key of its own name."""
        names = _group_names(episode, state)
        groups = {name: group_of(episode, name) for name in names}
        if not groups[names[0]].numbers.size:
            if names[0] not in episode.metadata.get(columns.IMAGES, {}):
                raise InputError(
                    "The episodes' state is empty. A dataset needs a task that has one."
                )
            raise InputError(
                f"The observation group {names[0]!r} holds only images, which are not a dataset's "
                "state. Give another group or 'qpos' first, with --state (state=)."
            )
        others = [name for name in names[1:] if groups[name].numbers.size]
        keys = unique_names(["images", "state", *map(safe_name, others)])[1:]
        states = {f"observation.{k}": x for k, x in zip(keys, [names[0], *others], strict=True)}
        found = []
        for name, group in groups.items() if with_images else ():
            for label, values in group.images.items():
                if is_picture(values.shape[1:], values.dtype):
                    found.append((name, label))
                else:
                    warnings.warn(
                        f"observations.{name}.{label} is {values.dtype}{list(values.shape[1:])}, "
                        "not one colour or depth image, so the dataset leaves it out.",
                        stacklevel=3,
                    )
        keys = unique_names(safe_name(label) for _, label in found)
        return cls(states, {f"{IMAGES}.{k}": x for k, x in zip(keys, found, strict=True)})

    def by_group(self) -> dict[str, dict[str, Any]]:
        """Returns the keys as `Dataset.groups` holds them, for whoever reads the dataset."""
        groups: dict[str, dict[str, Any]] = {x: {"state": key} for key, x in self.states.items()}
        for key, (name, label) in self.images.items():
            groups.setdefault(name, {}).setdefault("images", {})[label] = key
        return groups


def group_of(episode: Episode, name: str) -> columns.Group:
    """Returns an observation group, or the joint positions for "qpos"."""
    groups = columns.groups_of(episode)
    if name in groups:
        return columns.group_of(episode, name)
    if name in episode.metadata.get(columns.IMAGES, {}):  # all of it was left out
        return columns.Group(np.zeros((len(episode.qpos), 0), np.float32), [], {})
    if name != "qpos":
        raise InputError(
            f"There is no observation group {name!r} for the dataset's state. "
            f"Choose from {listing(dict.fromkeys(['qpos', *groups]))}, with --state (state=)."
        )
    model, names = episode.model, []
    sizes = np.diff([*model.jnt_qposadr, model.nq])
    for joint, size in zip(labels_of(model, "joint"), sizes, strict=True):
        names += columns.names_of([(joint, size)]) if size > 1 else [joint]
    return columns.Group(episode.qpos.astype(np.float32), names, {})


def _group_names(episode: Episode, state: Any) -> list[str]:
    if state is None:
        groups = columns.groups_of(episode)
        return [next(iter(groups)) if len(groups) == 1 else "policy"]
    names = list(state) if isinstance(state, Sequence) and not isinstance(state, str) else [state]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"state is {state!r:.100}. Give a group's name, or a list of them.")
    return list(dict.fromkeys(names))
