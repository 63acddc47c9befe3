"""Folds each chunk of actions into one transition."""

import jax
import jax.numpy as jnp

from mjxroll.data.returns import check_fraction
from mjxroll.support.errors import InputError, check_count
from mjxroll.trajectory import PyTree, Trajectory, check_experience, masked


def fold_chunks(traj: Trajectory, chunk: int | None = None, *, discount: float = 1.0) -> Trajectory:
    """`[env, time]` steps as `[env, time // chunk]` transitions, ready for a `Buffer`.

    Each has the chunk's first `obs` and `extras`, its actions as `[chunk, action]`, the sum of its
    rewards, its flags OR-ed, and the `next_obs` of its last valid step. Only the unbroken run of
    valid steps that a chunk begins with counts; the actions after it are zero.

    Args:
        chunk: Steps in a chunk. Default: all of them, as `chunk_step` returns one chunk.
        discount: For each step within the chunk, from 0 to 1.
    """
    traj = check_experience("fold_chunks", traj)
    check_fraction("fold_chunks", "discount", discount)
    envs, time = traj.reward.shape
    chunk = check_count("chunk", time if chunk is None else chunk)
    if time % chunk:
        raise InputError(
            f"fold_chunks: {time} steps are not whole chunks of {chunk}. Cut the rest."
        )
    steps = jax.tree.map(lambda x: x.reshape(envs, time // chunk, chunk, *x.shape[2:]), traj)
    joined = jnp.concatenate([steps.valid[..., :1], steps.continues[..., :-1]], axis=-1)
    counts = jnp.cumprod(joined, axis=-1).astype(bool)
    last = jnp.maximum(counts.sum(axis=-1) - 1, 0)
    # What was left out of a chunk may have held the only sign that the next does not continue it.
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
