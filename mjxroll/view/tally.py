"""`Clock` holds an env's counters and random keys. `Tally` holds an episode's statistics."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.task.program import Layout


def by_name(names: Sequence[str], packed: jax.Array) -> dict[str, jax.Array]:
    """Splits the last axis of `packed` into a dict with one entry per name."""
    return {name: packed[..., i] for i, name in enumerate(names)}


def count_up(counter: jax.Array, by: Any = True) -> jax.Array:
    """Adds 1 where `by` is true. The counter saturates at its dtype's maximum."""
    return counter + (by & (counter < counter.dtype.type(jnp.iinfo(counter.dtype).max)))


class VariantAssignment(NamedTuple):
    """Assigns variants round-robin: each group of consecutive envs gets the next variant."""

    group_size: int = 1
    variants: int = 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Clock:
    """An env's counters and random keys."""

    env_index: jax.Array
    episode: jax.Array
    total_steps: jax.Array
    tick: jax.Array
    """Counts the times that terms ran in this episode, so that each gets a new key."""
    time_limit: jax.Array
    groups: jax.Array
    """How many groups of envs there are, over all devices and processes."""
    start_row: jax.Array
    root_key: jax.Array
    episode_key: jax.Array
    own_variant: jax.Array | None = None
    """This episode's variant, if it can differ from the one that `assignment` assigns."""
    patch: jax.Array | None = None
    """`[2]`: the kind and the level of the terrain's patch that this episode started on."""
    assignment: VariantAssignment = dataclasses.field(
        default=VariantAssignment(), metadata={"static": True}
    )

    @property
    def variant(self) -> jax.Array:
        if self.own_variant is not None:
            return self.own_variant
        return self.env_index // self.assignment.group_size % self.assignment.variants

    def replace(self, **changes: Any) -> "Clock":
        return dataclasses.replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tally:
    """An episode's statistics so far, as in `state.last_episode`. Every array is `[env]`.

    Attributes:
        episode_return: The sum of the raw rewards.
        length: The number of valid control steps.
    """

    episode_return: jax.Array
    length: jax.Array
    _sums: jax.Array
    _metric_values: jax.Array
    _fired: jax.Array
    _ending: jax.Array
    _layout: Layout = dataclasses.field(metadata={"static": True}, repr=False)

    @classmethod
    def _empty(cls, layout: Layout) -> "Tally":
        return cls(
            episode_return=jnp.zeros(()),
            length=jnp.zeros((), jnp.int32),
            _sums=jnp.zeros(len(layout.rewards)),
            _metric_values=jnp.zeros(len(layout.metrics)),
            _fired=jnp.zeros(len(layout.terminations), bool),
            _ending=jnp.zeros(3, bool),
            _layout=layout,
        )

    @property
    def reward_terms(self) -> dict[str, jax.Array]:
        """Name -> that reward term's contribution to the return."""
        return by_name(self._layout.rewards, self._sums)

    @property
    def metrics(self) -> dict[str, jax.Array]:
        """Name -> that metric's latest value."""
        return by_name(self._layout.metrics, self._metric_values)

    @property
    def ended_by(self) -> dict[str, jax.Array]:
        """Name -> whether that termination fired in the latest step."""
        return by_name(self._layout.terminations, self._fired)

    @property
    def terminated(self) -> jax.Array:
        """Whether the episode reached a terminal state."""
        return self._ending[..., 0]

    @property
    def truncated(self) -> jax.Array:
        """Whether the episode was cut short, as by a time limit."""
        return self._ending[..., 1]

    @property
    def diverged(self) -> jax.Array:
        """Whether the simulation diverged. The episode then counts as a failure."""
        return self._ending[..., 2]

    def _replace(self, **changes: Any) -> "Tally":
        return dataclasses.replace(self, **changes)
