"""The `State`'s packed arrays, which a checkpoint restores column by column, by name.

A later version's terms may have more numbers, and its envs more causes of divergence. Such a
column takes its default, and the episodes go on.
"""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from mjxroll.env.env import Env
from mjxroll.env.state import CAUSES

NUMBERS, COUNTS = "env_state:numbers", "env_state:counts"


def of(env: Env) -> dict[str, dict[str, float]]:
    """A packed array's name -> the name of each column -> its value in a new env."""
    program = env._setup.program
    numbers = {
        f"{number.path}[{index}]": program.values[number.offset + index]
        for number in program.layout.numbers
        for index in range(math.prod(number.shape))
    }
    counts = [f"divergences.{name}" for name in CAUSES]
    counts += [f"endings.{name}" for name in program.layout.terminations]
    return {NUMBERS: numbers, COUNTS: dict.fromkeys(counts, 0)}


def rearrange(
    arrays: dict[str, Any], saved: Mapping[str, Sequence[str]], env: Env
) -> dict[str, str]:
    """Gives the packed ones among `arrays`, which have the `saved` columns, those of `env`.

    Returns the path of each tunable number whose size has changed -> how. It takes its default.
    """
    resized: dict[str, str] = {}
    for name, columns in of(env).items():
        array, old = arrays.get(name), list(saved.get(name, ()))
        if array is None or array.shape[1:] != (len(old),):
            arrays.pop(name, None)  # nothing says what its columns mean
        elif old != list(columns):
            before, now = _sizes(old), _sizes(columns)
            resized |= {
                path: f"had {before[path]} entries, and now has {size}"
                for path, size in now.items()
                if before.get(path, size) != size
            }
            index = {label: i for i, label in enumerate(old) if _path(label) not in resized}
            source = np.array([index.get(label, -1) for label in columns])
            defaults = np.array([*columns.values()], array.dtype)
            arrays[name] = jnp.where(source >= 0, array[..., source], defaults)
    return resized


def _path(label: str) -> str:
    return label.rpartition("[")[0] if label.endswith("]") else label


def _sizes(labels: Iterable[str]) -> Mapping[str, int]:
    return collections.Counter(map(_path, labels))
