"""Proximal policy optimisation.

ppo = PPO(steps=500_000)
state, update = ppo.init(env, jax.random.key(0)), jax.jit(ppo.update)
for _ in range(ppo.total_updates):
    state, metrics = update(env, state)
policy = state.policy
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mjxroll.data.returns import advantages
from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn import losses
from mjxroll.learn.actor_critic import ActorCritic, ActorCriticState
from mjxroll.learn.critic import Critic
from mjxroll.learn.learner import Metrics, placed
from mjxroll.learn.networks import CONV_CHANNELS
from mjxroll.learn.normalizers import masked_mean
from mjxroll.learn.policy import Policy
from mjxroll.learn.settings import setting
from mjxroll.support.errors import InputError, check_key
from mjxroll.trajectory import PyTree, Trajectory, masked

_EXTRAS = "mjxroll_ppo"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PPOState(ActorCriticState):
    __doc__ = ActorCriticState.__doc__

    _carry: jax.Array = dataclasses.field(metadata={"per_env": True})
    _critic_carry: jax.Array = dataclasses.field(metadata={"per_env": True})
    _adapted_rate: jax.Array | None


class _Batch(NamedTuple):
    """Sequences of steps. The carries are those before each one's first step."""

    obs: PyTree
    sample: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    first: jax.Array
    valid: jax.Array
    carry: jax.Array
    critic_carry: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(ActorCritic):
    """Proximal policy optimisation, for continuous actions, discrete (binned) ones, or a mix.

    An instance holds only settings, and is immutable. Pass it to `train`, or call `init` and then
    `update` in a loop of your own.

    Attributes:
        rollout_steps: The number of steps that each env takes in one update. A recurrent network's
            gradient goes back at most this far.
        epochs, minibatches: The number of passes over each batch, and of gradient steps in each
            pass.
        gae_lambda: The lambda of generalised advantage estimation (GAE): 0 looks one step ahead,
            and 1 to the end of the rollout.
        clip: The clip range (epsilon) of the probability ratio.
        entropy: The coefficient of the entropy bonus.
        target_kl: The KL divergence from the collecting policy, averaged over an update's gradient
            steps, that the "adaptive" schedule aims at.
        initial_std: The initial standard deviation of a continuous action, where 1 is half its
            range.
        clip_actions: Whether to clip actions to their bounds. PPO learns from the unclipped sample.
        memory_size: The number of units in a recurrent network's GRU or LSTM layer.
        conv_channels: The channels of each convolution of the encoder, which turns each image that
            a network sees into 128 features. With none, the network gets the flat pixels.
    """

    _name = "ppo"
    _path = "train.ppo"

    rollout_steps: int = setting(32, 1)
    epochs: int = setting(4, 1)
    minibatches: int = setting(8, 1)
    gae_lambda: float = setting(0.95, 0, 1)
    clip: float = setting(0.2, strict=True)
    entropy: float = setting(0.0)
    target_kl: float = setting(0.01, strict=True)
    initial_std: float = setting(0.6, strict=True)
    clip_actions: bool = True
    memory_size: int = setting(128, 1)
    conv_channels: tuple[int, ...] = setting(CONV_CHANNELS, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_divides("num_envs x rollout_steps =", self.steps_per_update)

    @property
    def steps_per_update(self) -> int:
        """The number of control steps in one update: `num_envs * rollout_steps`."""
        return self.num_envs * self.rollout_steps

    def init(self, env: Env, key: jax.Array) -> PPOState:
        """Returns the initial state, with new networks and `num_envs` envs, seeded by `key`.

        The state is a pytree whose public attributes are `policy`, `critic`, `env_state` and
        `updates`.
        """
        self._check_fits(env)
        key, env_key, actor_key, critic_key = jax.random.split(check_key("PPO.init", key), 4)
        own: dict[str, Any] = {"memory_size": self.memory_size, "conv_channels": self.conv_channels}
        of_actor, of_critic = (each | own for each in self._networks(env))
        of_actor |= {"clip_actions": self.clip_actions, "initial_std": self.initial_std}
        policy = Policy.create(env, actor_key, **of_actor)
        critic = Critic.create(env, critic_key, **of_critic)
        carries = [jnp.tile(each.initial_carry, (self.num_envs, 1)) for each in (policy, critic)]
        if any(carry.size for carry in carries):
            why = "A recurrent network learns from each env's whole sequence. "
            self._check_divides("num_envs =", self.num_envs, why)
        is_adaptive = self.schedule == "adaptive"
        state = PPOState(
            **self._initial_fields(policy, critic),
            env_state=self.reset_envs(env, env_key),
            _key=key,
            _carry=carries[0],
            _critic_carry=carries[1],
            _adapted_rate=jnp.array(self.learning_rate, float) if is_adaptive else None,
        )
        return placed(env, state)

    def update(self, env: Env, state: PPOState) -> tuple[PPOState, Metrics]:
        """Runs `collect`, then `learn`. Returns the new state, and a dict of scalars to log."""
        before = state.env_state
        state, traj = self.collect(env, state)
        state, metrics = self.learn(env, state, traj)
        return placed(env, state), self.episode_stats(env, before, state.env_state, traj) | metrics

    def collect(self, env: Env, state: PPOState) -> tuple[PPOState, Trajectory]:
        """Rolls out the policy with sampled actions.

        Returns:
            The new state, and a `[num_envs, rollout_steps]` `Trajectory` to pass to `learn`.
        """
        key, subkey = jax.random.split(state._key)
        act = jax.tree_util.Partial(_act, state.policy)
        memory: dict[str, Any] = {
            "carry": state._carry,
            "initial_carry": state.policy.initial_carry,
        }
        env_state, traj, carry = rollout(
            env, state.env_state, act, subkey, self.rollout_steps, **memory
        )
        return state.replace(env_state=env_state, _key=key, _carry=carry), traj

    def learn(self, env: Env, state: PPOState, traj: Trajectory) -> tuple[PPOState, Metrics]:
        """Runs the PPO epochs on a trajectory from `collect`.

        Returns:
            The new state, and a dict of losses and diagnostics whose names start with `learner/`.
        """
        if self.normalize_returns:
            scale = state._return_normalizer.update(traj, self.discount)
            state = state.replace(_return_normalizer=scale)
            traj = traj.replace(reward=scale(traj.reward))
        batch, critic_carry, explained = self._batch(state, traj)
        rate = state._adapted_rate
        if rate is None:
            rate = self.learning_rate * self._learning_rate_factor(state.updates)

        def gradient_step(now: Any, rows: jax.Array) -> tuple[Any, Metrics]:
            actor, actor_adam, critic, critic_adam = now
            minibatch = jax.vmap(lambda block, at: jax.tree.map(lambda x: x[at], block))(
                batch, rows
            )
            minibatch = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), minibatch)
            grads, metrics = jax.grad(self._loss, has_aux=True)((actor, critic), state, minibatch)
            actor, actor_adam = actor_adam.step(actor, grads[0], rate)
            critic, critic_adam = critic_adam.step(critic, grads[1], rate)
            return (actor, actor_adam, critic, critic_adam), metrics

        key, subkey = jax.random.split(state._key)
        start = state.policy.params, state._actor_adam, state._critic, state._critic_adam
        (actor, actor_adam, weights, critic_adam), metrics = jax.lax.scan(
            gradient_step, start, self._minibatch_indices(env, subkey, *batch.valid.shape[:2])
        )
        metrics = {name: values.mean() for name, values in metrics.items()}
        if state._adapted_rate is not None:
            # The KL grows during an update, so adapting at each gradient step would wind the rate
            # down to its lower limit every time.
            adapted = losses.adapted_rate(rate, metrics["kl"], self.target_kl, self.learning_rate)
            state = state.replace(_adapted_rate=jnp.where(traj.valid.any(), adapted, rate))
        policy, critic = state.policy.replace(params=actor), state.critic.replace(params=weights)
        # Last, so that the ratios above compare two policies on the same inputs.
        if self.normalize_observations:
            policy = policy.update_normalizer(traj.obs, traj.valid)
            critic = critic.update_normalizer(traj.obs, traj.valid)
        state = state.replace(
            policy=policy,
            critic=critic,
            _actor_adam=actor_adam,
            _critic_adam=critic_adam,
            _critic_carry=critic_carry,
            _key=key,
            updates=state.updates + 1,
        )
        metrics |= {"learning_rate": rate, "explained_variance": explained}
        return state, {f"learner/{name}": value for name, value in metrics.items()}

    def _check_divides(self, what: str, size: int, why: str = "") -> None:
        if size % self.minibatches:
            fits = max(
                count for count in range(1, min(size, self.minibatches) + 1) if not size % count
            )
            raise InputError(
                f"{self._path}.minibatches is {self.minibatches}, which does not divide {what} "
                f"{size}. {why}Use one that does, such as {fits}."
            )

    def _floats_in_use(self, obs_size: int, action_size: int) -> dict[str, int]:
        each_step = 2 * obs_size + action_size + max(self._critic_widths, default=1) + 5
        has_cell = not {"gru", "lstm"}.isdisjoint((self.network, self.critic_network))
        return {
            "num_envs or rollout_steps": self.steps_per_update * each_step,
            "epochs": self.steps_per_update * self.epochs,
            "memory_size": has_cell * self.memory_size * (12 * self.memory_size + self.num_envs),
        }

    def _batch(self, state: PPOState, traj: Trajectory) -> tuple[_Batch, jax.Array, jax.Array]:
        """Returns the training data, the critic's last carry, and its explained variance.

        The data is `[block, sequence, time, ...]`, and zero where it is not valid. A sequence is an
        env's whole rollout if a network has memory, and otherwise one step. A block is the smallest
        group of envs whose sequences divide equally among the minibatches. Shuffling within blocks
        keeps every step on its env's device.
        """
        critic, first, valid = state.critic, traj.first, traj.valid
        value, carries = critic._unroll(critic._inputs(traj.obs), state._critic_carry, first, valid)
        next_value, _ = critic._value(critic._inputs(traj.next_obs), carries)
        advantage, target = advantages(
            traj, value, next_value, discount=self.discount, gae_lambda=self.gae_lambda
        )
        seen = state.policy._architecture.group.name, critic._architecture.group.name
        batch = _Batch(
            # Raw, so that images stay bytes until a minibatch needs them.
            obs={name: traj.obs[name] for name in seen},
            advantage=losses.standardized(advantage, valid),
            target=target,
            first=first,
            valid=valid,
            critic_carry=jnp.concatenate([state._critic_carry[:, None], carries[:, :-1]], axis=1),
            **traj.extras[_EXTRAS],
        )
        envs, time = valid.shape
        length = time if state._carry.size or state._critic_carry.size else 1
        size = math.lcm(time // length, self.minibatches)
        shape = envs * time // length // size, size, length
        batch = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), masked(valid, batch))
        batch = batch._replace(carry=batch.carry[:, :, 0], critic_carry=batch.critic_carry[:, :, 0])
        return batch, carries[:, -1], losses.explained_variance(value, target, valid)

    def _minibatch_indices(self, env: Env, key: jax.Array, blocks: int, size: int) -> jax.Array:
        """Returns the `[epochs * minibatches, block, n]` indices of each minibatch's sequences."""
        noise = jax.random.bits(key, (blocks, self.epochs, size), jnp.uint32)
        if env.sharding is not None:
            noise = jax.lax.with_sharding_constraint(noise, env.sharding)
        orders = jnp.argsort(noise, axis=-1).reshape(blocks, self.epochs * self.minibatches, -1)
        return orders.swapaxes(0, 1)

    def _loss(self, params: PyTree, state: PPOState, batch: _Batch) -> tuple[jax.Array, Metrics]:
        policy = state.policy.replace(params=params[0])
        critic, valid = state.critic.replace(params=params[1]), batch.valid
        distribution = policy._unroll(policy._inputs(batch.obs), batch.carry, batch.first, valid)
        log_ratio = distribution.log_prob(batch.sample) - batch.log_prob
        surrogate, divergence = losses.clipped_surrogate(
            log_ratio, batch.advantage, valid, self.clip
        )
        entropy = masked_mean(distribution.entropy(), valid)
        value, _ = critic._unroll(critic._inputs(batch.obs), batch.critic_carry, batch.first, valid)
        error = losses.squared_error(value, batch.target, valid)
        metrics = {"actor_loss": surrogate, "critic_loss": error, "entropy": entropy, **divergence}
        if distribution.std.size:
            metrics["action_std"] = distribution.std[0, 0].mean()  # it is the same at every step
        return surrogate - self.entropy * entropy + error, metrics


def _act(policy: Policy, obs: PyTree, key: jax.Array, carry: jax.Array) -> tuple[Any, ...]:
    distribution, new = policy.distribution(obs, carry)
    sample, log_prob = distribution.sample_and_log_prob(key)
    extras = {"sample": sample, "log_prob": log_prob, "carry": carry}
    return policy.to_action(sample), {_EXTRAS: extras}, new
