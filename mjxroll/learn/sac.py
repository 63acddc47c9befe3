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
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mjxroll.data.buffer import ring
from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.returns import NStep, n_step
from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn import losses
from mjxroll.learn.actor_critic import ActorCritic, ActorCriticState
from mjxroll.learn.adam import Adam
from mjxroll.learn.critic import architecture_of
from mjxroll.learn.learner import Metrics, demos_of, placed
from mjxroll.learn.networks import Activation
from mjxroll.learn.normalizers import masked_mean
from mjxroll.learn.policy import Policy
from mjxroll.learn.settings import setting
from mjxroll.support.errors import InputError, check_key
from mjxroll.support.settings import located
from mjxroll.trajectory import PyTree, Trajectory

_LOGGED = ("actor_loss", "critic_loss", "entropy", "value", "action_std")
_MOST_OUT_OF_RANGE = 0.05


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SACState(ActorCriticState):
    __doc__ = f"""{(ActorCriticState.__doc__ or "").rstrip()}
        demos: The `Buffer` of demonstrations, if any. See `Learner.load_demos`.
    """

    _target_critic: PyTree = dataclasses.field(metadata={"learned": True})
    _log_temperature: jax.Array = dataclasses.field(metadata={"learned": True})
    _temperature_adam: Adam
    _buffer: Buffer
    demos: Buffer | None = dataclasses.field(default=None, metadata={"per_env": False})


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(ActorCritic):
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
        max_std: The largest standard deviation of the actor's Gaussians. By default, about 7.
        twin_critics: How the two critics' values are combined: their "min", or their "mean".
        atoms: If given, each critic predicts a categorical distribution over this many values.
        value_range: The lowest and the highest of those values. Returns beyond them are clipped.
        actor_interval: The number of the critics' gradient steps for each of the actor's. A round's
            last step is always one of the actor's.
        demos: A saved recording or a LeRobot dataset, with rewards, to mix into every batch.
        demo_fraction: The fraction of each batch that is sampled from `demos`.
    """

    _name = "sac"
    _path = "train.sac"

    steps: int = setting(200_000, 1)
    num_envs: int = setting(32, 1)
    schedule: Literal["constant", "linear"] = "constant"
    max_grad_norm: float = setting(100.0, strict=True)
    hidden: tuple[int, ...] = setting((128, 128), 1)
    activation: Activation = "relu"
    normalize_returns: bool = False

    rounds: int = setting(64, 1)
    gradient_steps: int = setting(8, 1)
    batch_size: int = setting(256, 1)
    buffer_size: int = setting(500_000, 1)
    warmup_steps: int = setting(4096)
    n_step: int = setting(1, 1)
    priority_alpha: float | None = setting(None, 0, 1)
    priority_beta: float = setting(0.4, 0, 1)
    target_rate: float = setting(0.01, 0, 1, strict=True)
    initial_temperature: float = setting(0.1, strict=True)
    target_entropy: float = setting(-1.0, -math.inf, 0.69)
    max_std: float | None = setting(None, 0.01)
    twin_critics: Literal["min", "mean"] = "min"
    atoms: int | None = setting(None, 2)
    value_range: tuple[float, float] = setting((-20.0, 20.0), -math.inf)
    actor_interval: int = setting(1, 1)
    demos: Path | None = None
    demo_fraction: float = setting(0.5, 0, 1, strict=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size < (least := self.num_envs * (self.n_step + 1)):
            raise InputError(
                f"{self._path}.buffer_size is {self.buffer_size}, too small for a window of n_step "
                f"for each of {self.num_envs} envs. Give {least} or more."
            )
        if self.value_range[0] >= self.value_range[1]:
            raise InputError(
                f"{self._path}.value_range is {list(self.value_range)}. Give the lower end first."
            )
        if self.demos is not None and self._demos_per_batch == self.batch_size:
            raise InputError(
                f"{self._path}.demo_fraction is {self.demo_fraction}, which leaves no room for "
                f"SAC's own experience in a batch of {self.batch_size}. Lower it."
            )

    @property
    def _demos_per_batch(self) -> int:
        return math.ceil(self.demo_fraction * self.batch_size)

    @property
    def steps_per_update(self) -> int:
        """The number of control steps in one update: `num_envs * rounds`."""
        return self.num_envs * self.rounds

    def init(self, env: Env, key: jax.Array) -> SACState:
        """Returns the initial state, with new networks, `num_envs` envs and an empty buffer.

        The state is a pytree whose public attributes are `policy`, `critic`, `env_state` and
        `updates`.
        """
        for group in (group.name for group in self._groups(env) if group.images):
            raise InputError(
                f"SAC does not learn from images, and observations.{group} has "
                f"{env.images[group][0]!r}. Use PPO, or distil a policy that sees state."
            )
        self._check_fits(env)
        if env.action_bins.any():
            raise InputError(
                "SAC takes continuous actions, but this task has binned ones. Use PPO, or remove "
                "`bins` from its actions."
            )
        key, env_key, actor_key, critic_key = jax.random.split(check_key("SAC.init", key), 4)
        of_actor, of_critic = self._networks(env)
        policy = Policy.create(env, actor_key, squashed=True, max_std=self.max_std, **of_actor)
        own = architecture_of(env, policy, memory_size=1, **of_critic)
        if policy.initial_carry.size or own.carry_size:
            raise InputError(
                "SAC learns from single steps, so its networks cannot be recurrent. Use PPO, or "
                "give the observations a `history`."
            )
        atoms = () if self.atoms is None else np.linspace(*self.value_range, self.atoms).tolist()
        critic = dataclasses.replace(own, atoms=tuple(atoms)).new_critic(critic_key)
        blank = jnp.zeros((self.num_envs, 1))
        obs = {group.name: jnp.zeros((*blank.shape, group.size)) for group in self._groups(env)}
        like = Trajectory.from_arrays(obs, jnp.zeros((*blank.shape, env.action_size)), blank, obs)
        log_temperature = jnp.log(jnp.array(self.initial_temperature, float))
        env_state, capacity = self.reset_envs(env, env_key), self.buffer_size // self.num_envs
        state = SACState(
            **self._initial_fields(policy, critic),
            _target_critic=jax.tree.map(jnp.copy, critic.params),
            _log_temperature=log_temperature,
            _temperature_adam=Adam.create(log_temperature, self.max_grad_norm),
            _buffer=Buffer.like(like, capacity, alpha=self.priority_alpha, sharding=env.sharding),
            env_state=env_state,
            _key=key,
        )
        return placed(env, state)

    def load_demos(self, env: Env) -> Buffer | None:
        """Returns `demos` as a buffer of the groups that the networks see, or None without any."""
        if self.demos is None:
            return None
        with located(f"{self._path}.demos"):
            groups = [group.name for group in self._groups(env)]
            demos = Buffer.from_demos(self.demos, env, groups=groups, require_rewards=True)
        actions = np.asarray(demos._ring.action)[ring.holds(demos._ring)]
        beyond = np.maximum(env.action_low - actions, actions - env.action_high).max(0)
        if entries := np.flatnonzero(beyond > 1e-4).tolist():
            warnings.warn(
                f"{self.demos}: the entries {entries} of the action go beyond the task's bounds, "
                "where SAC's policy cannot follow. Clip the expert's actions, and record again.",
                stacklevel=2,
            )
        return demos

    def update(self, env: Env, state: SACState) -> tuple[SACState, Metrics]:
        """Runs `rounds` rounds. Returns the new state, and a dict of scalars to log."""
        past_warmup = state.updates >= -(-self.warmup_steps // self.steps_per_update)
        # A policy that came from another run, with its temperature, warms up on its own actions.
        has_learned = jnp.abs(state._log_temperature - math.log(self.initial_temperature)) > 1e-5
        logged = _LOGGED + ("out_of_range",) * (self.atoms is not None)

        def one_round(state: SACState, _: None) -> tuple[SACState, tuple[Trajectory, Metrics]]:
            state, traj = self._collect(env, state, past_warmup | has_learned)

            def gradient_step(i: Any, now: tuple[SACState, Metrics]) -> tuple[SACState, Metrics]:
                every, left = self.actor_interval, self.gradient_steps - 1 - i
                return self._learn(env, now[0], every == 1 or left % every == 0)

            # A count of 0 rather than a `cond`, through which the buffer would be copied.
            count = jnp.where(past_warmup, self.gradient_steps, 0)
            start = state, dict.fromkeys(logged, jnp.zeros(()))
            state, metrics = jax.lax.fori_loop(0, count, gradient_step, start)
            return state, (traj, metrics)

        before = state.env_state
        state, (steps, metrics) = jax.lax.scan(one_round, state, length=self.rounds)
        traj = jax.tree.map(lambda leaf: jnp.swapaxes(leaf[:, :, 0], 0, 1), steps)
        metrics = {name: values.mean() for name, values in metrics.items()}
        metrics |= {"temperature": jnp.exp(state._log_temperature), "stored": state._buffer.size}
        stats = self.episode_stats(env, before, state.env_state, traj)
        stats |= {f"learner/{name}": value for name, value in metrics.items()}
        return placed(env, state.replace(updates=state.updates + 1)), stats

    def _warn_of(self, row: Mapping[str, Any]) -> None:
        if (fraction := row.get("learner/out_of_range") or 0) > _MOST_OUT_OF_RANGE:
            warnings.warn(
                f"{fraction:.0%} of the critics' targets lie outside {self._path}.value_range, "
                f"{list(self.value_range)}, and were clipped. Widen it, or set atoms to null.",
                stacklevel=2,
            )

    def _stored(self, env: Env, obs: PyTree) -> dict[str, jax.Array]:
        """Returns the groups that the networks see, each as one flat array."""
        return {group.name: group.flat(obs) for group in self._groups(env)}

    def _as_stored(self, env: Env, policy: Policy, traj: Trajectory) -> Trajectory:
        return traj.replace(
            obs=self._stored(env, traj.obs),
            next_obs=self._stored(env, traj.next_obs),
            action=policy.to_sample(traj.action),
            extras={},
        )

    def _floats_in_use(self, obs_size: int, action_size: int) -> dict[str, int]:
        each_step, layers = (
            obs_size + action_size + 3,
            sum(self.hidden) + 2 * sum(self._critic_widths) + 2 * (self.atoms or 1),
        )
        return {
            "buffer_size": self.buffer_size * each_step,
            "batch_size": self.batch_size * (self.n_step * each_step + layers),
            "num_envs or rounds": self.steps_per_update * 4,
        }

    def _collect(
        self, env: Env, state: SACState, uses_policy: jax.Array
    ) -> tuple[SACState, Trajectory]:
        """Steps each env once, and stores the flat raw observations and the unscaled actions."""
        key, subkey = jax.random.split(state._key)
        act = jax.tree_util.Partial(_act, state.policy, uses_policy)
        env_state, traj = rollout(env, state.env_state, act, subkey, 1)
        kept = self._as_stored(env, state.policy, traj)
        state = state.replace(env_state=env_state, _key=key, _buffer=state._buffer.add(kept))
        if self.normalize_observations:
            state = state.replace(
                policy=state.policy.update_normalizer(traj.obs, traj.valid),
                critic=state.critic.update_normalizer(traj.obs, traj.valid),
            )
        if self.normalize_returns:
            scale = state._return_normalizer.update(traj, self.discount)
            state = state.replace(_return_normalizer=scale)
        return state, traj

    def _learn(self, env: Env, state: SACState, with_actor: Any = True) -> tuple[SACState, Metrics]:
        """Takes one gradient step on one batch from the buffer."""
        key, sample_key, learn_key = jax.random.split(state._key, 3)
        state, buffer = state.replace(_key=key), state._buffer
        has_demos = self.demos is not None or state.demos is not None
        own = self.batch_size - has_demos * self._demos_per_batch
        sizes = own, self.n_step
        if self.priority_alpha is None:
            windows, weight, index = buffer.sample(sample_key, *sizes), jnp.ones(()), None
        else:
            done = jnp.minimum(state.updates / float(self.total_updates), 1)
            beta = self.priority_beta + (1 - self.priority_beta) * done
            windows, weight, index = buffer.sample_prioritized(sample_key, *sizes, beta=beta)
        if has_demos:
            shown = self._sample_demos(env, state, sample_key, self.batch_size - own)
            windows = jax.tree.map(lambda *parts: jnp.concatenate(parts), windows, shown)
            weight = jnp.ones(self.batch_size).at[:own].set(weight)
        if self.normalize_returns:
            windows = windows.replace(reward=state._return_normalizer(windows.reward))
        batch = n_step(windows, self.discount)
        if env.sharding is not None and not self.batch_size % env.sharding.num_devices:
            batch = jax.lax.with_sharding_constraint(batch, env.sharding)
        obs, next_obs = (
            {group.name: group.unflat(x[group.name]) for group in self._groups(env)}
            for x in (batch.obs, batch.next_obs)
        )
        batch = batch._replace(obs=obs, next_obs=next_obs)
        state, error, metrics = self._update_networks(state, batch, weight, learn_key, with_actor)
        if index is not None:
            state = state.replace(_buffer=buffer.update_priorities(index, error[:own]))
        return state, metrics

    def _sample_demos(self, env: Env, state: SACState, key: jax.Array, size: int) -> Trajectory:
        """Samples windows of the demonstrations, in the form that the replay buffer stores."""
        demos = demos_of(env, state, *(group.name for group in self._groups(env)))
        windows = demos.sample(jax.random.fold_in(key, 1), size, self.n_step)
        return self._as_stored(env, state.policy, windows)

    def _update_networks(
        self,
        state: SACState,
        batch: NStep,
        weight: jax.Array,
        key: jax.Array,
        with_actor: Any,
    ) -> tuple[SACState, jax.Array, Metrics]:
        """Updates the critics, then the actor and the temperature. Also returns the TD errors."""
        rate = self.learning_rate * self._learning_rate_factor(state.updates)
        now_key, next_key = jax.random.split(key)
        (cost, (error, target)), grads = jax.value_and_grad(self._critic_loss, has_aux=True)(
            state._critic, state, batch, weight, next_key
        )
        critic, critic_adam = state._critic_adam.step(state._critic, grads, rate)
        state = state.replace(
            _critic=critic,
            _critic_adam=critic_adam,
            _target_critic=optax.incremental_update(critic, state._target_critic, self.target_rate),
        )

        def improved() -> tuple[dict[str, Any], Metrics]:
            return self._improved_actor(state, batch, rate, now_key)

        def unchanged() -> tuple[dict[str, Any], Metrics]:
            changes, metrics = jax.eval_shape(improved)
            return {x: getattr(state, x) for x in changes}, jax.tree.map(jnp.zeros_like, metrics)

        changes, metrics = (
            improved() if with_actor is True else jax.lax.cond(with_actor, improved, unchanged)
        )
        metrics |= {"critic_loss": cost, "value": masked_mean(target, batch.valid)}
        if self.atoms is not None:
            low, high = self.value_range
            metrics["out_of_range"] = masked_mean((target < low) | (target > high), batch.valid)
        return state.replace(**changes), error, metrics

    def _combined(self, twins: jax.Array) -> jax.Array:
        return twins.min(-1) if self.twin_critics == "min" else twins.mean(-1)

    def _critic_loss(
        self, params: PyTree, state: SACState, batch: NStep, weight: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        """Returns the twins' summed loss, and each window's TD error and target value."""
        critic, own = state.critic.replace(params=params), state._critic_architecture
        sample, log_prob = state.policy.distribution(batch.next_obs).sample_and_log_prob(key)
        bonus = -jnp.exp(state._log_temperature) * log_prob
        slow = critic.replace(params=state._target_critic)
        future = slow._twins(slow._inputs(batch.next_obs), sample)
        target = batch.reward + batch.discount * (self._combined(own.expected(future)) + bonus)
        outputs = critic._twins(critic._inputs(batch.obs), batch.action)
        twins = own.expected(outputs)
        if self.atoms is None:
            each = losses.squared_error(twins, target[:, None], batch.valid, weight[..., None])
        else:
            atoms, chances = np.array(own.atoms), jax.nn.softmax(future)
            is_lower = (own.expected(future).argmin(-1)[:, None] == np.arange(2))[..., None]
            chances = jnp.sum(chances * (is_lower if self.twin_critics == "min" else 0.5), axis=1)
            returns = batch.reward[:, None] + batch.discount[:, None] * (atoms + bonus[:, None])
            wanted = losses.projected(returns, chances, atoms)
            cross_entropy = -jnp.sum(wanted[:, None] * jax.nn.log_softmax(outputs), axis=-1)
            each = masked_mean(weight[..., None] * cross_entropy, batch.valid)
        return each.sum(), (jnp.abs(twins - target[:, None]).mean(-1), target)

    def _improved_actor(
        self, state: SACState, batch: NStep, rate: jax.Array, key: jax.Array
    ) -> tuple[dict[str, Any], Metrics]:
        """Takes a gradient step on the actor and the temperature. Returns the new fields."""
        policy, critic, valid = state.policy, state.critic, batch.valid

        def actor_loss(params: PyTree) -> tuple[jax.Array, Metrics]:
            distribution = policy.replace(params=params).distribution(batch.obs)
            sample, log_prob = distribution.sample_and_log_prob(key)
            twins = critic._architecture.expected(critic._twins(critic._inputs(batch.obs), sample))
            value = self._combined(twins) - jnp.exp(state._log_temperature) * log_prob
            cost, std = -masked_mean(value, valid), masked_mean(distribution.std, valid).mean()
            entropy = -masked_mean(log_prob, valid)
            return cost, {"actor_loss": cost, "entropy": entropy, "action_std": std}

        grads, metrics = jax.grad(actor_loss, has_aux=True)(policy.params)
        actor, actor_adam = state._actor_adam.step(policy.params, grads, rate)
        temperature_grad = jax.grad(losses.temperature_loss)(
            state._log_temperature, metrics["entropy"], self.target_entropy * batch.action.shape[-1]
        )
        log_temperature, temperature_adam = state._temperature_adam.step(
            state._log_temperature, jnp.where(valid.any(), temperature_grad, 0), rate
        )
        changes = {
            "policy": policy.replace(params=actor),
            "_actor_adam": actor_adam,
            "_log_temperature": log_temperature,
            "_temperature_adam": temperature_adam,
        }
        return changes, metrics


def _act(policy: Policy, uses_policy: jax.Array, obs: PyTree, key: jax.Array) -> jax.Array:
    sample = policy.distribution(obs).sample(key)
    uniform = jax.random.uniform(key, sample.shape, minval=-1, maxval=1)
    return policy.to_action(jnp.where(uses_policy, sample, uniform))
