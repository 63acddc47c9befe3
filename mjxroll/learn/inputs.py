"""`ObservationGroup`: one group of observations, as a network's flat input."""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from mjxroll.env.env import Env
from mjxroll.support.errors import InputError, suggest
from mjxroll.trajectory import PyTree


@dataclasses.dataclass(frozen=True)
class ObservationGroup:
    """A group's name and array shapes. A dict's arrays are concatenated in sorted key order."""

    name: str
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, env: Env, name: str, setting: str) -> "ObservationGroup":
        if name not in env.observation_spec:
            raise InputError(
                f"{setting}: the task has no observation group {name!r}. "
                + suggest(name, env.observation_spec)
            )
        return cls(name, tuple(leaf.shape for leaf in jax.tree.leaves(env.observation_spec[name])))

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

    def unflat(self, flat: jax.Array) -> list[jax.Array]:
        """The inverse of `flat`: returns the group's arrays, in order."""
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))[:-1]
        pairs = zip(jnp.split(flat, ends, axis=-1), self.shapes, strict=True)
        return [part.reshape(*flat.shape[:-1], *shape) for part, shape in pairs]


Group = ObservationGroup
"""The name under which pickles of the first release refer to `ObservationGroup`."""
