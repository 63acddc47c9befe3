"""Behaviour cloning of action chunks, from a recording or a LeRobot dataset."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn.adam import Adam
from mjxroll.learn.distributions import entries
from mjxroll.learn.encoder import has_channels
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.learner import Learner, LearnerState, Metrics, demos_of, placed
from mjxroll.learn.networks import (
    CONV_CHANNELS,
    Activation,
    Blueprint,
    NetworkChoice,
    network_named,
)
from mjxroll.learn.normalizers import masked_mean
from mjxroll.learn.policy import Policy
from mjxroll.learn.recurrence import is_recurrent
from mjxroll.learn.settings import setting
from mjxroll.support.errors import InputError, check_key
from mjxroll.support.settings import located
from mjxroll.trajectory import PyTree, Trajectory

_STEPS_FOR_NORMALIZER = 1024
_LEAST_STD = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CloneState(LearnerState):
    """Everything that cloning carries from one update to the next, as a pytree.

    Attributes:
        policy: The current `Policy`.
        env_state: The `State` of the envs in which the policy is tried.
        updates: The number of updates so far, as an int32 scalar.
        demos: The `Buffer` to learn from. `init` leaves it None: see `Learner.load_demos`.
    """

    demos: Buffer | None = dataclasses.field(default=None, metadata={"per_env": False})
    _queues: jax.Array = dataclasses.field(metadata={"per_env": True})
    _adam: Adam
    _key: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clone(Learner):
    """Behaviour cloning: learns to predict the next actions of demonstrations from an observation.

    The loss is the absolute error of continuous entries, and the cross-entropy of binned ones. The
    policy also acts in the task as it learns, but only so that the log shows its success.

    Attributes:
        demos: A saved recording, or a LeRobot dataset's folder.
        policy_group: The observation group that the policy sees. It may have images.
        chunk: The number of consecutive actions that the network predicts at once.
        action_steps: How many of them the policy takes before it predicts again. By default, half.
        steps: The number of gradient steps. The envs take as many control steps in all.
        num_envs, rollout_steps: The number of envs, and of steps that each takes in one update.
        batch_size: The number of chunks in one gradient step.
        learning_rate: Adam's step size, which falls linearly to 0 over the budget.
        max_grad_norm: The gradient is clipped to this global norm.
        image_shift: The most pixels by which an image is shifted at random while learning.
        network, hidden, activation, layer_norm, conv_channels: As in `PPO`, but feed-forward only.
        stagger: As in `Learner`.
    """

    demos: Path | None = None
    policy_group: str = "policy"
    chunk: int = setting(8, 1)
    action_steps: int | None = setting(None, 1)
    steps: int = setting(20_000, 1)
    num_envs: int = setting(16, 1)
    rollout_steps: int = setting(16, 1)
    batch_size: int = setting(64, 1)
    learning_rate: float = setting(1e-3, strict=True)
    max_grad_norm: float = setting(1.0, strict=True)
    image_shift: int = setting(2)
    network: NetworkChoice = "mlp"
    hidden: tuple[int, ...] = setting((256, 256), 1)
    activation: Activation = "relu"
    layer_norm: bool = False
    conv_channels: tuple[int, ...] = setting(CONV_CHANNELS, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        with located(f"{self._path}.network"):
            object.__setattr__(self, "network", network_named(self.network))
        if (self.action_steps or 0) > self.chunk:
            raise InputError(
                f"{self._path}.action_steps is {self.action_steps}, but a chunk has {self.chunk} "
                "actions. Lower it, or raise chunk."
            )

    @property
    def steps_per_update(self) -> int:
        """The number of control steps, and of gradient steps, in one update."""
        return self.num_envs * self.rollout_steps

    def load_demos(self, env: Env) -> Buffer:
        """Returns `demos` as a buffer of the policy's observation group."""
        if self.demos is None:
            raise InputError(
                "Cloning needs demonstrations. Give a saved recording or a LeRobot dataset: "
                "--demos PATH (demos=)."
            )
        with located(f"{self._path}.demos"):
            return Buffer.from_demos(self.demos, env, groups=[self.policy_group])

    def init(self, env: Env, key: jax.Array) -> CloneState:
        """Returns the initial state, with a new policy and `num_envs` envs, and no `demos` yet."""
        key, env_key, policy_key = jax.random.split(check_key("Clone.init", key), 3)
        group = ObservationGroup.of(env, self.policy_group, f"{self._path}.policy_group")
        names = ("network", "hidden", "activation", "layer_norm", "conv_channels")
        layers = {name: getattr(self, name) for name in names}
        if is_recurrent(Blueprint.checked(self._path, group, **layers, memory_size=1).build(1)):
            raise InputError(
                f"{self._path}.network is recurrent, but cloning learns from single observations. "
                "Use a feed-forward network, and give the observations a `history`."
            )
        policy = Policy.create(
            env,
            policy_key,
            group=group.name,
            clip_actions=False,  # the env does not enforce its bounds, so an expert may pass them
            chunk=self.chunk,
            action_steps=self.action_steps or max(1, self.chunk // 2),
            **layers,
        )
        state = CloneState(
            policy=policy,
            env_state=self.reset_envs(env, env_key),
            _queues=jnp.tile(policy.initial_carry, (self.num_envs, 1)),
            _adam=Adam.create(policy.params, self.max_grad_norm),
            _key=key,
        )
        return placed(env, state)

    def update(self, env: Env, state: CloneState) -> tuple[CloneState, Metrics]:
        """Takes the gradient steps, then tries the policy. Also returns the scalars to log."""
        demos = demos_of(env, state, self.policy_group)
        key, seen_key, learn_key, act_key = jax.random.split(state._key, 4)
        seen = demos.sample(seen_key, _STEPS_FOR_NORMALIZER)
        policy = state.policy.update_normalizer(seen.obs, seen.valid)
        rate = self.learning_rate * jnp.maximum(1 - state.updates / float(self.total_updates), 0)

        def gradient_step(now: tuple[PyTree, Adam], key: jax.Array) -> tuple[Any, Any]:
            obs, chunks = self._batch(env, demos, policy._architecture.group, key)
            grads, errors = jax.grad(_loss, has_aux=True)(now[0], policy, obs, chunks)
            return now[1].step(now[0], grads, rate), errors

        keys = jax.random.split(learn_key, self.steps_per_update)
        (params, adam), (loss, squares) = jax.lax.scan(
            gradient_step, (policy.params, state._adam), keys
        )
        # The error that remains is the standard deviation, for sampling and for fine-tuning.
        log_std = jnp.log(jnp.maximum(jnp.sqrt(squares.mean(0)), _LEAST_STD))
        policy = policy.replace(params={"params": {**params["params"], "log_std": log_std}})
        envs, traj, queues = rollout(
            env, state.env_state, policy, act_key, self.rollout_steps, carry=state._queues
        )
        metrics = self.episode_stats(env, state.env_state, envs, traj)
        metrics |= {"learner/loss": loss.mean(), "learner/learning_rate": rate}
        changes = {"env_state": envs, "_queues": queues, "_adam": adam, "_key": key}
        return placed(
            env, state.replace(policy=policy, updates=state.updates + 1, **changes)
        ), metrics

    def _batch(
        self, env: Env, demos: Buffer, group: ObservationGroup, key: jax.Array
    ) -> tuple[PyTree, Trajectory]:
        """Samples observations, and the chunks that follow them. An episode's end pads a chunk."""
        sample_key, shift_key = jax.random.split(key)
        # One key gives the same starts at any length, so no later step's images are read.
        chunks = demos.sample(sample_key, self.batch_size, self.chunk).replace(obs={}, next_obs={})
        first = demos.sample(sample_key, self.batch_size).obs[group.name]
        leaves = [leaf[:, 0] for leaf in jax.tree.leaves(first)]
        for index, _ in group.images if self.image_shift else ():
            key = jax.random.fold_in(shift_key, index)
            leaves[index] = _shifted(leaves[index], self.image_shift, key)
        batch = {group.name: leaves}, chunks
        if env.sharding is not None and not self.batch_size % env.sharding.num_devices:
            batch = jax.lax.with_sharding_constraint(batch, env.sharding)
        return batch


def _loss(params: PyTree, policy: Policy, obs: PyTree, chunks: Trajectory) -> tuple[jax.Array, Any]:
    """Returns the loss; and as its extra, that again and each continuous entry's squared error."""
    predicted = policy.replace(params=params)._chunk_distribution(obs)
    target, (continuous, binned) = policy.to_sample(chunks.action), entries(predicted.bins)
    error = predicted.mean - target[..., continuous]
    total = jnp.abs(error).sum(-1)
    if len(binned):
        labels = target[..., binned].astype(int)
        total += optax.softmax_cross_entropy_with_integer_labels(predicted.logits, labels).sum(-1)
    loss = masked_mean(total, chunks.valid) / target.shape[-1]
    return loss, (loss, masked_mean(error**2, chunks.valid))


def _shifted(images: jax.Array, most: int, key: jax.Array) -> jax.Array:
    """Shifts each of a batch of images by its own offset, and repeats the pixels at the edge."""
    rows = images.ndim - (3 if has_channels(images.shape[1:]) else 2)
    pads = [(most, most) if axis in (rows, rows + 1) else (0, 0) for axis in range(images.ndim)]

    def crop(image: jax.Array, offset: jax.Array) -> jax.Array:
        start = [0] * (rows - 1) + [*offset] + [0] * (images.ndim - rows - 2)
        return jax.lax.dynamic_slice(image, start, images.shape[1:])

    offsets = jax.random.randint(key, (len(images), 2), 0, 2 * most + 1)
    return jax.vmap(crop)(jnp.pad(images, pads, mode="edge"), offsets)
