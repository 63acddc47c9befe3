"""`ObservationGroup`: one group of observations, as a network's flat input."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env.env import Env
from mjxroll.learn.normalizers import Normalizer
from mjxroll.support.errors import InputError, suggest
from mjxroll.trajectory import PyTree

_IMAGES_SAMPLED = 64


@dataclasses.dataclass(frozen=True)
class ObservationGroup:
    """A group's name and array shapes. A dict's arrays are concatenated in sorted key order.

    Attributes:
        images: The index of each array that is an image, with "uint8" or else "float".
    """

    name: str
    shapes: tuple[tuple[int, ...], ...]
    images: tuple[tuple[int, str], ...] = ()

    @classmethod
    def of(cls, env: Env, name: str, setting: str) -> "ObservationGroup":
        if name not in env.observation_spec:
            raise InputError(
                f"{setting}: the task has no observation group {name!r}. "
                + suggest(name, env.observation_spec)
            )
        leaves = jax.tree.leaves_with_path(env.observation_spec[name])
        images = tuple(
            (index, "uint8" if leaf.dtype == np.uint8 else "float")
            for index, (path, leaf) in enumerate(leaves)
            if name in env.images and path[0].key in env.images[name] and leaf.ndim >= 2
        )
        return cls(name, tuple(leaf.shape for _, leaf in leaves), images)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "ObservationGroup":
        shapes, images = (tuple(map(tuple, saved.get(key, ()))) for key in ("shapes", "images"))
        return cls(saved["name"], shapes, images)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def flat(self, obs: PyTree) -> jax.Array:
        """Returns the `[..., size]` input, from a dict of all groups or from this group alone."""
        whole = isinstance(obs, Mapping) and self.name in obs
        leaves = [jnp.asarray(x, float) for x in jax.tree.leaves(obs[self.name] if whole else obs)]
        batch = leaves[0].shape[: leaves[0].ndim - len(self.shapes[0])] if leaves else ()
        if [leaf.shape for leaf in leaves] != [batch + shape for shape in self.shapes]:
            raise InputError(
                f"The observation has shapes {jax.tree.map(jnp.shape, obs)}. Give the group "
                f"{self.name!r}, as arrays that end in {', '.join(map(str, self.shapes))}."
            )
        pairs = zip(leaves, self.shapes, strict=True)
        return jnp.concatenate([x.reshape(*batch, math.prod(s)) for x, s in pairs], axis=-1)

    def new_normalizer(self) -> Normalizer:
        """Returns the normaliser of the flat input. Until it is updated, it centres bytes."""
        normalizer = Normalizer.create(self.size)
        if not self.images:
            return normalizer
        is_bytes = [(index, "uint8") in self.images for index in range(len(self.shapes))]
        is_byte = np.repeat(is_bytes, list(map(math.prod, self.shapes)))
        mean, variance = jnp.where(is_byte, 128.0, 0.0), jnp.where(is_byte, 64.0**2, 1.0)
        return Normalizer(normalizer.count, mean.astype(float), variance.astype(float))

    def samples(self, obs: PyTree, valid: Any) -> tuple[jax.Array, Any]:
        """Returns the flat inputs that a normaliser is to include, and whether each is valid.

        Of a large batch of images it is an even selection: all would take as long as learning does.
        """
        batch = jax.eval_shape(self.flat, obs).shape[:-1]
        if not self.images or jnp.shape(valid) not in ((), batch):
            return self.flat(obs), valid
        stride = math.prod(batch) // _IMAGES_SAMPLED | 1  # odd, to reach each step of a rollout
        own = obs[self.name] if isinstance(obs, Mapping) and self.name in obs else obs
        own, valid = jax.tree.map(
            lambda x: jnp.reshape(x, (-1, *jnp.shape(x)[len(batch) :]))[::stride],
            (own, jnp.broadcast_to(valid, batch)),
        )
        return self.flat({self.name: own}), valid

    def normalized(self, normalizer: Normalizer, flat: jax.Array) -> jax.Array:
        """Normalises a flat input. Each pixel has its own mean, but an image one scale.

        With a scale of its own, the least change in a still background would be a huge input.
        """
        if not self.images:
            return normalizer(flat)
        parts = []
        each = map(self.unflat, (flat, normalizer.mean, normalizer.variance))
        for index, (values, mean, variance) in enumerate(zip(*each, strict=True)):
            if index in dict(self.images):
                variance = variance.mean() + mean.var()
            values = Normalizer(normalizer.count, mean, variance)(values)
            parts.append(values.reshape(*flat.shape[:-1], mean.size))
        return jnp.concatenate(parts, axis=-1)

    def unflat(self, flat: jax.Array) -> list[jax.Array]:
        """The inverse of `flat`: returns the group's arrays, in order."""
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))[:-1]
        pairs = zip(jnp.split(flat, ends, axis=-1), self.shapes, strict=True)
        return [part.reshape(*flat.shape[:-1], *shape) for part, shape in pairs]


Group = ObservationGroup
"""The name under which pickles of the first release refer to `ObservationGroup`."""
