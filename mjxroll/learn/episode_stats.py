"""Episode statistics of a batch of experience, as scalars to log. Rewards are raw."""

import jax
import jax.numpy as jnp

from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.learn.normalizers import masked_mean
from mjxroll.trajectory import Trajectory

PER_EPISODE = ("return_mean", "length_mean", "metrics/")
"""The names, or prefixes, of the statistics that are undefined when `episodes` is 0."""


def episode_stats(
    before: State, after: State, traj: Trajectory, staggered: bool
) -> dict[str, jax.Array]:
    """Returns the statistics of the `[env, time]` steps that led from `before` to `after`.

    With `staggered`, a first episode that was cut short is left out of the means, since it says
    nothing about the policy's return.
    """
    assert traj.diverged is not None
    counted = ended = traj.done | traj.diverged
    if staggered:
        is_first = (before.episode[:, None] == 0) & (jnp.cumsum(ended, axis=1) == 1)
        # A resumed run that restarts its episodes staggers them again; then no termination fires.
        fired = jnp.any(jnp.stack(list(traj.ended_by.values())), axis=0)
        counted &= ~((is_first | ~fired) & traj.truncated & ~traj.terminated)
    assert traj.episode_return is not None and traj.episode_length is not None
    stats = {
        "episodes": counted.sum(),
        "return_mean": masked_mean(traj.episode_return, counted),
        "length_mean": masked_mean(traj.episode_length, counted),
        "valid_steps": traj.valid.sum(),
        "reward_mean": masked_mean(traj.reward, traj.valid),
    }
    stats |= {f"rewards/{k}": masked_mean(v, traj.valid) for k, v in traj.reward_terms.items()}
    stats |= {f"metrics/{k}": masked_mean(v, counted) for k, v in traj.metrics.items()}
    stats |= {f"curricula/{k}": v.mean() for k, v in after.curricula.items()}
    for kind in ("endings", "divergences"):
        old, new = getattr(before, kind), getattr(after, kind)
        stats |= {f"{kind}/{name}": jnp.sum(new[name] - old[name]) for name in new}
    return stats


def terrain_levels(env: Env, state: State) -> dict[str, jax.Array]:
    """Returns the mean level of the envs on each kind of terrain; 0 for a kind that has none."""
    kind, level = state.terrain_kind, state.terrain_level
    if env.terrain is None or kind is None or level is None:
        return {}
    return {
        f"terrain_levels/{name}": masked_mean(level, kind == index)
        for index, name in enumerate(env.terrain.kinds)
    }
