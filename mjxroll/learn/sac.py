"""Soft actor-critic.

sac = SAC(steps=100_000)
state = jax.jit(sac.init)(env, jax.random.key(0))
update = jax.jit(sac.update, donate_argnums=1)  # or each update copies the buffer
for _ in range(sac.total_updates):
    state, metrics = update(env, state)
policy = state.policy
"""

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.returns import NStep, n_step
from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn import losses
from mjxroll.learn.episode_stats import episode_stats
from mjxroll.learn.learner import Adam, Learner, LearnerState, Metrics
from mjxroll.learn.networks import Activation, TwinCritic
from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer, masked_mean
from mjxroll.learn.policy import Architecture, Policy
from mjxroll.learn.settings import number
from mjxroll.support.errors import InputError, check_key
from mjxroll.trajectory import PyTree, Trajectory

_LOGGED = ("actor_loss", "critic_loss", "entropy", "value")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SACState(LearnerState):
    __doc__ = LearnerState.__doc__

    _target_critic: PyTree
    _log_temperature: jax.Array
    _temperature_adam: Adam
    _buffer: Buffer


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(Learner):
    """Soft actor-critic, with twin critics and a learned temperature, for continuous actions.

    An instance holds only settings, and is immutable. Pass it to `train`, or call `init` and then
    `update` in a loop of your own.

    Attributes:
        rounds: The number of rounds in one update. In a round, each env takes one step and then the
            networks learn.
        gradient_steps: The number of gradient steps in each round.
        batch_size: The number of n-step windows that one gradient step samples.
        buffer_size: The replay buffer's capacity in slots, summed over all envs.
        warmup_steps: The number of steps with uniform random actions and no learning, rounded up to
            whole updates.
        n_step: The number of rewards that a target sums before it bootstraps.
        priority_alpha: The priority exponent of prioritised experience replay, or None for uniform
            replay.
        priority_beta: The initial exponent of the importance weights. It rises to 1 over the
            budget.
        target_rate: The Polyak averaging coefficient (tau) of the target critics, per gradient
            step.
        initial_temperature: The initial coefficient (alpha) of the entropy bonus.
        target_entropy: The target entropy per action dimension, in nats.
    """

    _name = "sac"
    _path = "train.sac"

    steps: int = number(200_000, 1)
    num_envs: int = number(32, 1)
    schedule: Literal["constant", "linear"] = "constant"
    max_grad_norm: float = number(100.0, strict=True)
    hidden: tuple[int, ...] = number((128, 128), 1)
    activation: Activation = "relu"
    normalize_returns: bool = False

    rounds: int = number(64, 1)
    gradient_steps: int = number(8, 1)
    batch_size: int = number(256, 1)
    buffer_size: int = number(500_000, 1)
    warmup_steps: int = number(4096)
    n_step: int = number(1, 1)
    priority_alpha: float | None = number(None, 0, 1)
    priority_beta: float = number(0.4, 0, 1)
    target_rate: float = number(0.01, 0, 1, strict=True)
    initial_temperature: float = number(0.1, strict=True)
    target_entropy: float = number(-1.0, -math.inf, 0.69)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size < (least := self.num_envs * (self.n_step + 1)):
            raise InputError(
                f"{self._path}.buffer_size is {self.buffer_size}, too small for a window of n_step "
                f"for each of {self.num_envs} envs. Give {least} or more."
            )

    @property
    def steps_per_update(self) -> int:
        """The number of control steps in one update: `num_envs * rounds`."""
        return self.num_envs * self.rounds

    def init(self, env: Env, key: jax.Array) -> SACState:
        """Returns the initial state, with new networks, `num_envs` envs and an empty buffer.

        The state is a pytree whose public attributes are `policy`, `env_state` and `updates`.
        """
        self._check_fits(env)
        if env.action_bins.any():
            raise InputError(
                "SAC takes continuous actions, but this task has binned ones. Use PPO, or remove "
                "`bins` from its actions."
            )
        key, env_key, actor_key, critic_key = jax.random.split(check_key("SAC.init", key), 4)
        group, critic_group = self._groups(env)
        policy = Architecture.of(
            env,
            group=group,
            hidden=self.hidden,
            activation=self.activation,
            squashed=True,
            clip=False,
        ).init(actor_key)
        blank = jnp.zeros((self.num_envs, 1))
        obs = {each.name: jnp.zeros((*blank.shape, each.size)) for each in (group, critic_group)}
        action = jnp.zeros((*blank.shape, env.action_size))
        critic = self._critic.init(critic_key, obs[critic_group.name], action)
        log_temperature = jnp.log(jnp.array(self.initial_temperature, float))
        like = Trajectory.from_arrays(obs, action, blank, obs)
        env_state, capacity = self._reset(env, env_key), self.buffer_size // self.num_envs
        state = SACState(
            policy=policy,
            _critic=critic,
            _target_critic=jax.tree.map(jnp.copy, critic),
            _log_temperature=log_temperature,
            _actor_adam=Adam.create(policy.params, self.max_grad_norm),
            _critic_adam=Adam.create(critic, self.max_grad_norm),
            _temperature_adam=Adam.create(log_temperature, self.max_grad_norm),
            _critic_normalizer=Normalizer.create(critic_group.size),
            _return_normalizer=ReturnNormalizer.create(self.num_envs),
            _buffer=Buffer.like(like, capacity, alpha=self.priority_alpha, sharding=env.sharding),
            env_state=env_state,
            _key=key,
            updates=jnp.zeros((), jnp.int32),
        )
        return self._placed(env, state)

    def update(self, env: Env, state: SACState) -> tuple[SACState, Metrics]:
        """Runs `rounds` rounds. Returns the new state, and a dict of scalars to log."""
        past_warmup = state.updates >= -(-self.warmup_steps // self.steps_per_update)

        def one_round(state: SACState, _: None) -> tuple[SACState, tuple[Trajectory, Metrics]]:
            state, traj = self._collect(env, state, past_warmup)

            def gradient_step(_: Any, now: tuple[SACState, Metrics]) -> tuple[SACState, Metrics]:
                return self._learn(env, now[0])

            # A count of 0 rather than a `cond`, through which the buffer would be copied.
            count = jnp.where(past_warmup, self.gradient_steps, 0)
            start = state, dict.fromkeys(_LOGGED, jnp.zeros(()))
            state, metrics = jax.lax.fori_loop(0, count, gradient_step, start)
            return state, (traj, metrics)

        before = state.env_state
        state, (steps, metrics) = jax.lax.scan(one_round, state, length=self.rounds)
        traj = jax.tree.map(lambda leaf: jnp.swapaxes(leaf[:, :, 0], 0, 1), steps)
        metrics = {name: values.mean() for name, values in metrics.items()}
        metrics |= {"temperature": jnp.exp(state._log_temperature), "stored": state._buffer.size}
        stats = episode_stats(before, state.env_state, traj, self._staggers(env))
        stats |= {f"learner/{name}": value for name, value in metrics.items()}
        return self._placed(env, state.replace(updates=state.updates + 1)), stats

    @property
    def _critic(self) -> Any:
        return TwinCritic(self._critic_widths, self.activation)

    def _floats_in_use(self, obs_size: int, action_size: int) -> dict[str, int]:
        each_step, layers = (
            obs_size + action_size + 3,
            sum(self.hidden) + 2 * sum(self._critic_widths),
        )
        return {
            "buffer_size": self.buffer_size * each_step,
            "batch_size": self.batch_size * (self.n_step * each_step + layers),
            "num_envs or rounds": self.steps_per_update * 4,
        }

    def _collect(
        self, env: Env, state: SACState, past_warmup: jax.Array
    ) -> tuple[SACState, Trajectory]:
        """Steps each env once, and stores the flat raw observations and the unscaled actions."""
        key, subkey = jax.random.split(state._key)
        act = jax.tree_util.Partial(_act, state.policy, past_warmup)
        env_state, traj = rollout(env, state.env_state, act, subkey, 1)
        groups = self._groups(env)
        kept = traj.replace(
            obs={group.name: group.flat(traj.obs) for group in groups},
            next_obs={group.name: group.flat(traj.next_obs) for group in groups},
            action=state.policy._architecture.to_sample(traj.action),
            extras={},
        )
        state = state.replace(env_state=env_state, _key=key, _buffer=state._buffer.add(kept))
        if self.normalize_observations:
            critic_obs = kept.obs[groups[1].name]
            state = state.replace(
                policy=state.policy._observe(traj.obs, traj.valid),
                _critic_normalizer=state._critic_normalizer.update(critic_obs, traj.valid),
            )
        if self.normalize_returns:
            scale = state._return_normalizer.update(traj, self.discount)
            state = state.replace(_return_normalizer=scale)
        return state, traj

    def _learn(self, env: Env, state: SACState) -> tuple[SACState, Metrics]:
        """Takes one gradient step on one batch from the buffer."""
        key, sample_key, learn_key = jax.random.split(state._key, 3)
        state, buffer = state.replace(_key=key), state._buffer
        sizes = self.batch_size, self.n_step
        if self.priority_alpha is None:
            windows, weight, index = buffer.sample(sample_key, *sizes), jnp.ones(()), None
        else:
            done = jnp.minimum(state.updates / float(self.total_updates), 1)
            beta = self.priority_beta + (1 - self.priority_beta) * done
            windows, weight, index = buffer.sample_prioritized(sample_key, *sizes, beta=beta)
        if self.normalize_returns:
            windows = windows.replace(reward=state._return_normalizer(windows.reward))
        batch = n_step(windows, self.discount)
        if env.sharding is not None and not self.batch_size % env.sharding.num_devices:
            batch = jax.lax.with_sharding_constraint(batch, env.sharding)
        state, error, metrics = self._update_networks(env, state, batch, weight, learn_key)
        if index is not None:
            state = state.replace(_buffer=buffer.update_priorities(index, error))
        return state, metrics

    def _update_networks(
        self, env: Env, state: SACState, batch: NStep, weight: jax.Array, key: jax.Array
    ) -> tuple[SACState, jax.Array, Metrics]:
        """Updates the critics, the actor and the temperature. Also returns the TD errors."""
        policy, valid, temperature = state.policy, batch.valid, jnp.exp(state._log_temperature)
        group, critic_group = (each.name for each in self._groups(env))
        rate = self.learning_rate * self._learning_rate_factor(state.updates)
        now_key, next_key = jax.random.split(key)

        def soft_value(actor: PyTree, critic: PyTree, obs: PyTree, key: jax.Array) -> Any:
            distribution = policy.replace(params=actor)._distribution(policy.normalizer(obs[group]))
            action, log_prob = distribution.sample_and_log_prob(key)
            twins = self._critic.apply(critic, state._critic_normalizer(obs[critic_group]), action)
            return losses.soft_value(twins, log_prob, temperature), log_prob

        future, _ = soft_value(policy.params, state._target_critic, batch.next_obs, next_key)
        target = batch.reward + batch.discount * future

        def critic_loss(params: PyTree) -> tuple[jax.Array, jax.Array]:
            critic_obs = state._critic_normalizer(batch.obs[critic_group])
            twins = self._critic.apply(params, critic_obs, batch.action)
            each = losses.squared_error(twins, target[:, None], valid, weight[..., None])
            return each.sum(), jnp.abs(twins - target[:, None]).mean(-1)

        (critic_cost, error), grads = jax.value_and_grad(critic_loss, has_aux=True)(state._critic)
        critic, critic_adam = state._critic_adam.step(state._critic, grads, rate)

        def actor_loss(params: PyTree) -> tuple[jax.Array, jax.Array]:
            value, log_prob = soft_value(params, critic, batch.obs, now_key)
            return -masked_mean(value, valid), -masked_mean(log_prob, valid)

        (actor_cost, entropy), grads = jax.value_and_grad(actor_loss, has_aux=True)(policy.params)
        actor, actor_adam = state._actor_adam.step(policy.params, grads, rate)

        target_entropy = self.target_entropy * env.action_size
        temperature_grad = jax.grad(losses.temperature_loss)(
            state._log_temperature, entropy, target_entropy
        )
        log_temperature, temperature_adam = state._temperature_adam.step(
            state._log_temperature, jnp.where(valid.any(), temperature_grad, 0), rate
        )
        state = state.replace(
            policy=policy.replace(params=actor),
            _critic=critic,
            _target_critic=optax.incremental_update(critic, state._target_critic, self.target_rate),
            _log_temperature=log_temperature,
            _actor_adam=actor_adam,
            _critic_adam=critic_adam,
            _temperature_adam=temperature_adam,
        )
        values = actor_cost, critic_cost, entropy, masked_mean(target, valid)
        return state, error, dict(zip(_LOGGED, values, strict=True))


def _act(policy: Policy, past_warmup: jax.Array, obs: PyTree, key: jax.Array) -> jax.Array:
    sample = policy._distribution(policy._inputs(obs)).sample(key)
    uniform = jax.random.uniform(key, sample.shape, minval=-1, maxval=1)
    return policy._architecture.to_action(jnp.where(past_warmup, sample, uniform))
