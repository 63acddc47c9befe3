"""A task's `train` block, in which a changed setting must win over the accelerator's old one."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

ACCELERATOR = "accelerator"
"""The key of the learners' settings that differ on an accelerator."""


def replaced(old: Any, new: Any, origins: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
    """Returns the `new` block as a task keeps it, and the `origins` that still hold.

    Where `new` changes a learner's setting and not the accelerator's value of it, that value goes.
    """
    before, after = dict(_leaves("train", old)), dict(_leaves("train", new))

    def is_same(path: str) -> bool:
        return np.array_equal(np.array(before.get(path), object), np.array(after.get(path), object))

    def is_outdated(learner: str, name: str) -> bool:
        on_accelerator = f"train.{ACCELERATOR}.{learner}.{name}"
        return is_same(on_accelerator) and not is_same(f"train.{learner}.{name}")

    if isinstance(new, Mapping) and isinstance(block := new.get(ACCELERATOR), Mapping):
        kept = {
            learner: {k: v for k, v in values.items() if not is_outdated(learner, k)}
            for learner, values in block.items()
            if isinstance(values, Mapping)
        }
        new = {**new, ACCELERATOR: {**block, **kept}}
    left = dict(_leaves("train", new))
    return new, {
        path: origin
        for path, origin in origins.items()
        if not path.startswith("train.") or (path in left and is_same(path))
    }


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        yield path, value
        return
    for key, item in value.items():
        yield from _leaves(f"{path}.{key}", item)
