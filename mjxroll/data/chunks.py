"""`fold_chunks`: turns each chunk of actions into one transition."""

import jax
import jax.numpy as jnp

from mjxroll.data.returns import check_fraction
from mjxroll.support.errors import InputError, check_count
from mjxroll.trajectory import PyTree, Trajectory, check_experience, masked


def fold_chunks(traj: Trajectory, chunk: int | None = None, *, discount: float = 1.0) -> Trajectory:
    """Merges every `chunk` consecutive steps into one transition, for learning on action chunks.

    Only the consecutive valid steps of one episode at the start of a chunk are used. The actions
    after them are set to zero.

    Args:
        traj: A trajectory of `[env, time, ...]` leaves.
        chunk: The number of steps per chunk, which must divide `time`. Default: all the steps,
            since `chunk_step` returns one chunk.
        discount: The discount factor per step within a chunk, from 0 to 1.

    Returns:
        A trajectory of `[env, time // chunk, ...]` leaves, which a `Buffer` can store. Each
        transition has its chunk's first `obs` and `extras`, its actions as `[chunk, action]`, the
        discounted sum of its rewards, its flags OR-ed, and the `next_obs` of the last step used.
    """
    traj = check_experience("fold_chunks", traj)
    check_fraction("fold_chunks", "discount", discount)
    envs, time = traj.reward.shape
    chunk = check_count("chunk", time if chunk is None else chunk)
    if time % chunk:
        raise InputError(
            f"fold_chunks: {time} steps are not whole chunks of {chunk}. Drop the last "
            f"{time % chunk}."
        )
    steps = jax.tree.map(lambda x: x.reshape(envs, time // chunk, chunk, *x.shape[2:]), traj)
    joined = jnp.concatenate([steps.valid[..., :1], steps.continues[..., :-1]], axis=-1)
    counts = jnp.cumprod(joined, axis=-1).astype(bool)
    last = jnp.maximum(counts.sum(axis=-1) - 1, 0)
    # A chunk's dropped steps may hold the only flag that separates it from the next chunk.
    after_cut = jnp.roll(~counts[..., -1], 1, axis=1).at[:, :1].set(False)

    def first_of(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[:, :, 0], tree)

    def last_of(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jax.vmap(jax.vmap(lambda row, i: row[i]))(x, last), tree)

    return Trajectory(
        obs=first_of(steps.obs),
        action=masked(counts, steps.action),
        reward=masked(counts, steps.reward * discount ** jnp.arange(chunk)).sum(axis=-1),
        next_obs=last_of(steps.next_obs),
        terminated=(steps.terminated & counts).any(axis=-1),
        truncated=(steps.truncated & counts).any(axis=-1),
        valid=counts[..., 0],
        first=first_of(steps.first) | (after_cut & counts[..., 0]),
        extras=first_of(steps.extras),
    )
