"""`Trajectory`: what stepping produced, as `[env, time, ...]` arrays."""

import dataclasses
from typing import Any

import jax

PyTree = Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trajectory:
    """Transitions, as a pytree whose leaves are `[env, time, ...]`.

    Attributes:
        obs: What the policy saw: group -> array, or any pytree.
        action: What the policy did, raw.
        reward: 0 where not `valid`.
        next_obs: The true successor of `obs`, never a reset observation.
        terminated: The episode ended and has no future: do not bootstrap.
        truncated: The episode was cut short: bootstrap from `next_obs`, unless also `terminated`.
        valid: This step is experience. False while an env settles or waits for its reset, and for
            a step that diverged.
        first: This transition does not continue the env's last valid one.
        extras: The policy's extras and the recorders' values.
        qpos: `[env, time, nq]`, before the action.
        next_qpos: `[env, time, nq]`, after the action and before any reset.
        scene: What a picture needs beyond `qpos`, before the action: `mocap_pos` and `mocap_quat`,
            this env's values of visible model fields under their `MjModel` names (`geom_size`,
            `geom_rgba`, ...), and `overlays`. Only what the task has is present.
        next_scene: The same, to go with `next_qpos`.
        diverged: The env diverged in this step and was restarted.
        settling: The env was settling in this step.
        reward_terms: Name -> that term's weighted part of the raw reward.
        metrics: Name -> the metric so far in the episode; at the episode's end, its result.
        ended_by: Name -> whether that termination fired in this step.
        episode_return: The raw return so far, this step included.
        episode_length: The episode's steps so far, this step included.
        start_id: The id of the stored start that the episode began from, if the task has a bank.

    The fields after `extras` are None or empty in a buffer's samples and in data from elsewhere.
    """

    obs: PyTree
    action: PyTree
    reward: jax.Array
    next_obs: PyTree
    terminated: jax.Array
    truncated: jax.Array
    valid: jax.Array
    first: jax.Array
    extras: PyTree = dataclasses.field(default_factory=dict)
    qpos: jax.Array | None = None
    next_qpos: jax.Array | None = None
    scene: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    next_scene: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    diverged: jax.Array | None = None
    settling: jax.Array | None = None
    reward_terms: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    metrics: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    ended_by: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    episode_return: jax.Array | None = None
    episode_length: jax.Array | None = None
    start_id: jax.Array | None = None

    @property
    def done(self) -> jax.Array:
        """`terminated | truncated`."""
        return self.terminated | self.truncated

    def replace(self, **changes: Any) -> "Trajectory":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)
