"""Packs a pytree into one flat array for each dtype.

Passing an array to or from a jitted function costs about as much as a substep of a small model, and
a `State` has dozens.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Packing:
    """How one pytree is packed: its structure, and each leaf's array, span and shape."""

    structure: Any
    places: tuple[tuple[int, int, int, tuple[int, ...]], ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        sizes: dict[Any, int] = {}
        places = []
        for leaf in leaves:
            start = sizes.get(leaf.dtype, 0)
            sizes[leaf.dtype] = stop = start + math.prod(leaf.shape)
            places.append((list(sizes).index(leaf.dtype), start, stop, leaf.shape))
        return cls(structure, tuple(places))

    def pack(self, tree: Any) -> list[jax.Array]:
        parts: dict[int, list[jax.Array]] = {}
        for (index, *_), leaf in zip(self.places, self.structure.flatten_up_to(tree), strict=True):
            parts.setdefault(index, []).append(leaf.reshape(-1))
        return [jnp.concatenate(each) for each in parts.values()]

    def unpack(self, arrays: Sequence[Any]) -> Any:
        """The pytree. From NumPy arrays, its leaves are views of them."""
        leaves = [arrays[i][start:stop].reshape(shape) for i, start, stop, shape in self.places]
        return self.structure.unflatten(leaves)

    def unpack_scalars(self, arrays: Sequence[Any]) -> Any:
        """The pytree of scalars, as Python's own numbers, from NumPy arrays."""
        lists = [array.tolist() for array in arrays]
        return self.structure.unflatten([lists[i][start] for i, start, _, _ in self.places])
