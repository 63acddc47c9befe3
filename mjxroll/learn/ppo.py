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
from mjxroll.learn.episode_stats import episode_stats
from mjxroll.learn.learner import Adam, Learner, LearnerState, Metrics
from mjxroll.learn.networks import Critic
from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer, masked_mean
from mjxroll.learn.policy import Architecture, Policy
from mjxroll.learn.settings import number
from mjxroll.support.errors import InputError, check_key
from mjxroll.trajectory import PyTree, Trajectory, masked

_EXTRAS = "mjxroll_ppo"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PPOState(LearnerState):
    __doc__ = LearnerState.__doc__


class _Batch(NamedTuple):
    inputs: jax.Array
    critic_inputs: jax.Array
    sample: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Learner):
    """Proximal policy optimisation, for continuous actions, discrete (binned) ones, or a mix.

    An instance holds only settings, and is immutable. Pass it to `train`, or call `init` and then
    `update` in a loop of your own.

    Attributes:
        rollout_steps: The number of steps that each env takes in one update.
        epochs, minibatches: The number of passes over each batch, and of gradient steps in each
            pass.
        gae_lambda: The lambda of generalised advantage estimation (GAE): 0 looks one step ahead,
            and 1 to the end of the rollout.
        clip: The clip range (epsilon) of the probability ratio.
        entropy: The coefficient of the entropy bonus.
        initial_std: The initial standard deviation of a continuous action, where 1 is half its
            range.
        clip_actions: Whether to clip actions to their bounds. PPO learns from the unclipped sample.
    """

    _name = "ppo"
    _path = "train.ppo"

    rollout_steps: int = number(32, 1)
    epochs: int = number(4, 1)
    minibatches: int = number(8, 1)
    gae_lambda: float = number(0.95, 0, 1)
    clip: float = number(0.2, strict=True)
    entropy: float = number(0.0)
    initial_std: float = number(0.6, strict=True)
    clip_actions: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (size := self.steps_per_update) % self.minibatches:
            fits = max(
                count for count in range(1, min(size, self.minibatches) + 1) if not size % count
            )
            raise InputError(
                f"{self._path}.minibatches is {self.minibatches}, which does not divide num_envs x "
                f"rollout_steps = {size}. Use one that does, such as {fits}."
            )

    @property
    def steps_per_update(self) -> int:
        """The number of control steps in one update: `num_envs * rollout_steps`."""
        return self.num_envs * self.rollout_steps

    def init(self, env: Env, key: jax.Array) -> PPOState:
        """Returns the initial state, with new networks and `num_envs` envs, seeded by `key`.

        The state is a pytree whose public attributes are `policy`, `env_state` and `updates`.
        """
        self._check_fits(env)
        key, env_key, actor_key, critic_key = jax.random.split(check_key("PPO.init", key), 4)
        group, critic_group = self._groups(env)
        policy = Architecture.of(
            env,
            group=group,
            hidden=self.hidden,
            activation=self.activation,
            squashed=False,
            clip=self.clip_actions,
        ).init(actor_key, self.initial_std)
        critic = self._critic.init(critic_key, jnp.zeros(critic_group.size))
        state = PPOState(
            policy=policy,
            _critic=critic,
            _actor_adam=Adam.create(policy.params, self.max_grad_norm),
            _critic_adam=Adam.create(critic, self.max_grad_norm),
            _critic_normalizer=Normalizer.create(critic_group.size),
            _return_normalizer=ReturnNormalizer.create(self.num_envs),
            env_state=self._reset(env, env_key),
            _key=key,
            updates=jnp.zeros((), jnp.int32),
        )
        return self._placed(env, state)

    def update(self, env: Env, state: PPOState) -> tuple[PPOState, Metrics]:
        """Runs `collect`, then `learn`. Returns the new state, and a dict of scalars to log."""
        before = state.env_state
        state, traj = self.collect(env, state)
        state, metrics = self.learn(env, state, traj)
        stats = episode_stats(before, state.env_state, traj, self._staggers(env))
        return self._placed(env, state), stats | metrics

    def collect(self, env: Env, state: PPOState) -> tuple[PPOState, Trajectory]:
        """Rolls out the policy with sampled actions.

        Returns:
            The new state, and a `[num_envs, rollout_steps]` `Trajectory` to pass to `learn`.
        """
        key, subkey = jax.random.split(state._key)
        act = jax.tree_util.Partial(_act, state.policy)
        env_state, traj = rollout(env, state.env_state, act, subkey, self.rollout_steps)
        return state.replace(env_state=env_state, _key=key), traj

    def learn(self, env: Env, state: PPOState, traj: Trajectory) -> tuple[PPOState, Metrics]:
        """Runs the PPO epochs on a trajectory from `collect`.

        Returns:
            The new state, and a dict of losses and diagnostics whose names start with `learner/`.
        """
        if self.normalize_returns:
            scale = state._return_normalizer.update(traj, self.discount)
            state = state.replace(_return_normalizer=scale)
            traj = traj.replace(reward=scale(traj.reward))
        batch = self._batch(env, state, traj)
        rate = self.learning_rate * self._learning_rate_factor(state.updates)

        def gradient_step(now: Any, rows: jax.Array) -> tuple[Any, Metrics]:
            actor, actor_adam, critic, critic_adam = now
            minibatch = jax.vmap(lambda block, at: jax.tree.map(lambda x: x[at], block))(
                batch, rows
            )
            minibatch = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), minibatch)
            grads, metrics = jax.grad(self._loss, has_aux=True)(
                (actor, critic), state.policy, minibatch
            )
            actor, actor_adam = actor_adam.step(actor, grads[0], rate)
            critic, critic_adam = critic_adam.step(critic, grads[1], rate)
            return (actor, actor_adam, critic, critic_adam), metrics

        key, subkey = jax.random.split(state._key)
        start = state.policy.params, state._actor_adam, state._critic, state._critic_adam
        (actor, actor_adam, critic, critic_adam), metrics = jax.lax.scan(
            gradient_step, start, self._minibatch_indices(env, subkey, *batch.valid.shape)
        )
        policy, critic_normalizer = state.policy.replace(params=actor), state._critic_normalizer
        # Last, so that the ratios above compare two policies on the same inputs.
        if self.normalize_observations:
            policy = policy._observe(traj.obs, traj.valid)
            critic_obs = self._groups(env)[1].flat(traj.obs)
            critic_normalizer = critic_normalizer.update(critic_obs, traj.valid)
        state = state.replace(
            policy=policy,
            _critic=critic,
            _actor_adam=actor_adam,
            _critic_adam=critic_adam,
            _critic_normalizer=critic_normalizer,
            _key=key,
            updates=state.updates + 1,
        )
        metrics = {name: values.mean() for name, values in metrics.items()}
        metrics["learning_rate"] = rate
        return state, {f"learner/{name}": value for name, value in metrics.items()}

    @property
    def _critic(self) -> Any:
        return Critic(self._critic_widths, self.activation)

    def _floats_in_use(self, obs_size: int, action_size: int) -> dict[str, int]:
        each_step = 2 * obs_size + action_size + max(self._critic_widths, default=1) + 5
        return {
            "num_envs or rollout_steps": self.steps_per_update * each_step,
            "epochs": self.steps_per_update * self.epochs,
        }

    def _batch(self, env: Env, state: PPOState, traj: Trajectory) -> _Batch:
        """Returns the training data as `[block, step, ...]` arrays, zero where not valid.

        A block is the smallest group of envs whose steps divide equally among the minibatches,
        which is usually one env. Shuffling within blocks keeps every step on its env's device.
        """
        group = self._groups(env)[1]
        critic_obs, critic_next_obs = (
            state._critic_normalizer(group.flat(x)) for x in (traj.obs, traj.next_obs)
        )
        value, next_value = (
            self._critic.apply(state._critic, x) for x in (critic_obs, critic_next_obs)
        )
        advantage, target = advantages(
            traj, value, next_value, discount=self.discount, gae_lambda=self.gae_lambda
        )
        batch = _Batch(
            inputs=state.policy._inputs(traj.obs),
            critic_inputs=critic_obs,
            advantage=losses.standardized(advantage, traj.valid),
            target=target,
            valid=traj.valid,
            **traj.extras[_EXTRAS],
        )
        envs, time = traj.valid.shape
        size = math.lcm(time, self.minibatches)
        blocks = envs * time // size
        return jax.tree.map(
            lambda x: x.reshape(blocks, size, *x.shape[2:]), masked(traj.valid, batch)
        )

    def _minibatch_indices(self, env: Env, key: jax.Array, blocks: int, size: int) -> jax.Array:
        """Returns the `[epochs * minibatches, block, step]` indices of each minibatch's steps."""
        noise = jax.random.bits(key, (blocks, self.epochs, size), jnp.uint32)
        if env.sharding is not None:
            noise = jax.lax.with_sharding_constraint(noise, env.sharding)
        orders = jnp.argsort(noise, axis=-1).reshape(blocks, self.epochs * self.minibatches, -1)
        return orders.swapaxes(0, 1)

    def _loss(self, params: PyTree, policy: Policy, batch: _Batch) -> tuple[jax.Array, Metrics]:
        distribution = policy.replace(params=params[0])._distribution(batch.inputs)
        log_ratio = distribution.log_prob(batch.sample) - batch.log_prob
        surrogate, divergence = losses.clipped_surrogate(
            log_ratio, batch.advantage, batch.valid, self.clip
        )
        entropy = masked_mean(distribution.entropy(), batch.valid)
        value = self._critic.apply(params[1], batch.critic_inputs)
        error = losses.squared_error(value, batch.target, batch.valid)
        metrics = {"actor_loss": surrogate, "critic_loss": error, "entropy": entropy, **divergence}
        return surrogate - self.entropy * entropy + error, metrics


def _act(policy: Policy, obs: PyTree, key: jax.Array) -> tuple[jax.Array, PyTree]:
    distribution = policy._distribution(policy._inputs(obs))
    sample = distribution.sample(key)
    extras = {"sample": sample, "log_prob": distribution.log_prob(sample)}
    return policy._architecture.to_action(sample), {_EXTRAS: extras}
