"""Prioritised replay (Schaul et al., 2016): a priority for each stored transition."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.data.buffer import sum_tree
from mjxroll.data.buffer.ring import Ring, Written, rank_of, slot_of
from mjxroll.data.buffer.sampling import Starts

# Above zero, so that every transition can be sampled, and small enough to sum in float32.
_MIN_PRIORITY, _MAX_PRIORITY = 1e-6, 1e24


class Priorities(NamedTuple):
    """Priorities, already raised to the power alpha."""

    tree: sum_tree.Tree  # over [env, capacity]; zero where a slot holds no transition
    highest: jax.Array  # [env]: the highest that an update has set, or zero before any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SampleIndex:
    """Identifies `[batch]` sampled transitions. An entry expires when its slot is overwritten."""

    _env: jax.Array
    _serial: jax.Array  # how many the env had added before this one, modulo 2**32


def abstract(num_envs: int, capacity: int) -> Priorities:
    """Returns the shapes and dtypes of the priorities. Zeros of these suit an empty buffer."""
    return jax.eval_shape(
        lambda weights: Priorities(sum_tree.build(weights), weights[:, 0]),
        jax.ShapeDtypeStruct((num_envs, capacity), jnp.float32),
    )


def initialize_new(priorities: Priorities, before: Ring, written: Written) -> Priorities:
    """Gives the transitions just `written` into `before` the highest priority so far."""
    capacity = before.marks.shape[1]
    highest = priorities.highest.max()
    at = jnp.concatenate([written.transitions, written.tails], axis=1)
    steps = written.tails.shape[1]
    weight = jnp.where(jnp.arange(2 * steps) < steps, jnp.where(highest > 0, highest, 1), 0)

    def one_row(tree: sum_tree.Tree, at: jax.Array, cursor: jax.Array) -> sum_tree.Tree:
        return sum_tree.update_arc(tree, at, weight, cursor - 1, 2 * steps + 1, capacity)

    return priorities._replace(tree=jax.vmap(one_row)(priorities.tree, at, before.cursor))


def index_of(ring: Ring, starts: Starts) -> SampleIndex:
    """Returns the index of the transitions at `starts`, already expired where none was found."""
    rank = jnp.where(starts.found, rank_of(ring, starts.env, starts.slot), -1)
    return SampleIndex(starts.env, _oldest_serial(ring)[starts.env] + rank.astype(jnp.uint32))


def importance(priorities: Priorities, starts: Starts, beta: jax.Array | float) -> jax.Array:
    """Returns `probability ** -beta`, scaled to a maximum of 1, and 0 where none was found."""
    weight = jnp.where(
        starts.found, sum_tree.get(priorities.tree, starts.env, starts.slot), _MAX_PRIORITY
    )
    return jnp.where(starts.found, (weight.min() / weight) ** beta, 0)


def update(
    priorities: Priorities, ring: Ring, index: SampleIndex, priority: jax.Array, alpha: float
) -> Priorities:
    """Sets the finite priorities of the transitions in `index` that are still stored."""
    rank = index._serial - _oldest_serial(ring)[index._env]  # unsigned, so an older one is huge
    keep = (rank < ring.count[index._env].astype(jnp.uint32)) & jnp.isfinite(priority)
    slot = slot_of(ring, index._env, jnp.where(keep, rank, 0).astype(jnp.int32))
    weight = jnp.clip(jnp.abs(priority.astype(jnp.float32)), _MIN_PRIORITY, _MAX_PRIORITY) ** alpha
    return Priorities(
        tree=sum_tree.update(priorities.tree, index._env, slot, weight, keep),
        highest=priorities.highest.at[index._env].max(jnp.where(keep, weight, 0)),
    )


def _oldest_serial(ring: Ring) -> jax.Array:
    return ring.added[:, 0] - ring.count.astype(jnp.uint32)
