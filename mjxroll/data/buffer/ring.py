"""The ring buffer's storage: where a transition is written, and how a window is read back.

Each env has a circular row of slots. A *run* of consecutive transitions fills consecutive slots,
followed by a *tail*: a slot that holds only the last `next_obs`. So every `next_obs` is the next
slot's `obs`, and a window ends at the first slot that holds no transition. The newest run has a
tail too, just behind the cursor, and the next write reuses that slot if it continues the run.

A row's transitions are also *numbered* in order, modulo the capacity. Numbers skip the tails, so
the stored transitions are one range of numbers, and uniform sampling needs no search or retry.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.trajectory import PyTree, Trajectory, masked, same_values

_HOLDS, _TERMINATED, _TRUNCATED, _FIRST = 1, 2, 4, 8
_FLAG_BITS = 4

MAX_CAPACITY = 2 ** (32 - _FLAG_BITS)


class Ring(NamedTuple):
    """A buffer's arrays. Each has a leading env axis, so rows can be split over devices."""

    obs: PyTree  # [env, capacity, ...], as are the next three
    action: PyTree
    reward: jax.Array
    extras: PyTree
    marks: jax.Array  # [env, capacity]: this or the next transition's number, then 4 flag bits
    slots: jax.Array  # [env, capacity]: number -> slot
    cursor: jax.Array  # [env]: the slot after the newest tail
    oldest: jax.Array  # [env]: the number of the oldest stored transition
    count: jax.Array  # type: ignore[assignment]  # [env]: transitions stored
    running: jax.Array  # [env]: the last step offered was valid and ended no episode
    added: jax.Array  # [env, 2]: transitions ever added, as the low and high words of 64 bits


class Written(NamedTuple):
    """The `[env, time]` slots that a write used. The value `capacity` means no slot."""

    transitions: jax.Array
    tails: jax.Array


def abstract(traj: Trajectory, capacity: int) -> Ring:
    """Returns the shapes and dtypes of a ring for `traj`. Zeros of these are an empty ring."""
    num_envs = traj.reward.shape[0]

    def per_env(dtype: PyTree, *shape: int) -> PyTree:
        dtype = jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct((num_envs, *shape), dtype)

    def per_slot(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: per_env(leaf.dtype, capacity, *leaf.shape[2:]), tree)

    return Ring(
        obs=per_slot(traj.obs),
        action=per_slot(traj.action),
        reward=per_slot(traj.reward),
        extras=per_slot(traj.extras),
        marks=per_env(jnp.uint32, capacity),
        slots=per_env(jnp.int32, capacity),
        cursor=per_env(jnp.int32),
        oldest=per_env(jnp.int32),
        count=per_env(jnp.int32),
        running=per_env(bool),
        added=per_env(jnp.uint32, 2),
    )


@jax.vmap
def write(row: Ring, traj: Trajectory) -> tuple[Ring, Written]:
    """Appends the valid steps of `traj`, in time that does not depend on the capacity."""
    capacity = row.marks.shape[0]
    valid = traj.valid
    ends = valid & ~traj.continues

    # Observations are compared as well, since no flag marks a rollout that was never added.
    joins = row.running & valid[0] & ~traj.first[0]
    tail = (row.cursor - 1) % capacity
    for stored, offered in zip(jax.tree.leaves(row.obs), jax.tree.leaves(traj.obs), strict=True):
        joins &= same_values(stored[tail], offered[0])
    start = row.cursor - joins

    earlier = jnp.cumsum(valid, dtype=jnp.int32) - valid
    offset = earlier + jnp.cumsum(ends, dtype=jnp.int32) - ends
    steps = jnp.sum(valid, dtype=jnp.int32)
    used = steps + jnp.sum(ends, dtype=jnp.int32)

    def place(wanted: jax.Array, offset: jax.Array) -> jax.Array:
        # Drop steps that this same write would overwrite: colliding writes have no defined order.
        return jnp.where(
            wanted & (offset >= used - capacity), (start + offset) % capacity, capacity
        )

    def put(store: PyTree, at: jax.Array, values: PyTree) -> PyTree:
        return jax.tree.map(lambda old, new: old.at[at].set(new, mode="drop"), store, values)

    at, tail_at = place(valid, offset), place(ends, offset + 1)
    head = row.oldest + row.count
    number = (head + earlier) % capacity
    flags = _HOLDS + _TERMINATED * traj.terminated + _TRUNCATED * traj.truncated
    marks = put(row.marks, at, _mark(number, flags + _FIRST * traj.first))
    marks = put(marks, tail_at, _mark((number + 1) % capacity, 0))

    # The cursor is on the oldest slot or, before the first wrap, on a blank one, numbered 0.
    cursor = (start + used) % capacity
    oldest = _number(marks[cursor])
    low = row.added[0] + steps.astype(jnp.uint32)
    row = Ring(
        obs=put(put(row.obs, at, traj.obs), tail_at, traj.next_obs),
        action=put(row.action, at, traj.action),
        reward=put(row.reward, at, traj.reward),
        extras=put(row.extras, at, traj.extras),
        marks=marks,
        slots=put(row.slots, jnp.where(at < capacity, number, capacity), at),
        cursor=cursor,
        oldest=oldest,
        count=(head + steps - oldest) % capacity,
        running=valid[-1] & ~traj.done[-1],
        added=jnp.stack([low, row.added[1] + (low < row.added[0])]),
    )
    return row, Written(at, tail_at)


def read(ring: Ring, env: jax.Array, slot: jax.Array, found: jax.Array, length: int) -> Trajectory:
    """Reads the windows at `[batch]` positions, with zeros past their end or where not `found`."""
    span = (slot[:, None] + jnp.arange(length + 1, dtype=jnp.int32)) % ring.marks.shape[1]

    def take(tree: PyTree, slots: jax.Array) -> PyTree:
        return jax.tree.map(lambda leaf: _gather(leaf, env[:, None], slots), tree)

    marks = take(ring.marks, span[:, :-1])
    time = jnp.arange(length)
    end = jnp.min(jnp.where(marks & _HOLDS, length, time), axis=1, keepdims=True)
    valid = found[:, None] & (time < end)
    return Trajectory(
        obs=masked(valid, take(ring.obs, span[:, :-1])),
        action=masked(valid, take(ring.action, span[:, :-1])),
        reward=masked(valid, take(ring.reward, span[:, :-1])),
        next_obs=masked(valid, take(ring.obs, span[:, 1:])),
        terminated=valid & (marks & _TERMINATED != 0),
        truncated=valid & (marks & _TRUNCATED != 0),
        valid=valid,
        first=valid & (marks & _FIRST != 0),
        extras=masked(valid, take(ring.extras, span[:, :-1])),
    )


def holds(ring: Ring) -> jax.Array:
    """Returns `[env, capacity]`: whether each slot holds a transition."""
    return ring.marks & _HOLDS != 0


def slot_of(ring: Ring, env: jax.Array, rank: jax.Array) -> jax.Array:
    """Returns the slot of the transition that has `rank` older ones in its row."""
    return _gather(ring.slots, env, (ring.oldest[env] + rank) % ring.slots.shape[1])


def rank_of(ring: Ring, env: jax.Array, slot: jax.Array) -> jax.Array:
    """Returns how many transitions in the row are older than the one in `slot`."""
    return (_number(_gather(ring.marks, env, slot)) - ring.oldest[env]) % ring.marks.shape[1]


def starts_full_window(ring: Ring, env: jax.Array, slot: jax.Array, length: int) -> jax.Array:
    """Returns whether the `length` slots from `slot` all hold transitions, in constant time."""
    capacity = ring.marks.shape[1]
    here, there = (
        _gather(ring.marks, env, slot),
        _gather(ring.marks, env, (slot + length) % capacity),
    )
    before_cursor = (ring.cursor[env] - 1 - slot) % capacity >= length
    no_tail = (_number(there) - _number(here)) % capacity == length
    return (here & _HOLDS != 0) & before_cursor & no_tail


def _gather(array: jax.Array, env: jax.Array, slot: jax.Array) -> jax.Array:
    return array.at[env, slot].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _mark(number: jax.Array, flags: jax.Array | int) -> jax.Array:
    return number.astype(jnp.uint32) << _FLAG_BITS | jnp.asarray(flags).astype(jnp.uint32)


def _number(mark: jax.Array) -> jax.Array:
    return (mark >> _FLAG_BITS).astype(jnp.int32)
