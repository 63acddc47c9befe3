"""What PPO and SAC share: their settings, and the fields of their states."""

import abc
import dataclasses
import itertools
from typing import Any, Literal

import jax
import jax.numpy as jnp

from mjxroll.env.env import Env
from mjxroll.learn.adam import Adam
from mjxroll.learn.critic import Critic, CriticArchitecture
from mjxroll.learn.encoder import encoded_size
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.learner import Learner, LearnerState
from mjxroll.learn.networks import Activation, NetworkChoice, network_named
from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer
from mjxroll.learn.settings import setting
from mjxroll.support import memory
from mjxroll.support.settings import located
from mjxroll.trajectory import PyTree


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ActorCriticState(LearnerState):
    """Everything that the learner carries from one update to the next, as a pytree.

    Besides the attributes below, it privately holds the optimisers' moments, a random key, the
    networks' memory and, for SAC, the replay buffer.

    Attributes:
        policy: The current `Policy`.
        critic: The current `Critic`.
        env_state: The `State` of the `num_envs` training envs.
        updates: The number of updates so far, as an int32 scalar.
    """

    # Checkpoints name the critic's weights and its normaliser separately.
    _critic: PyTree = dataclasses.field(metadata={"learned": True})
    _actor_adam: Adam
    _critic_adam: Adam
    _critic_normalizer: Normalizer
    _return_normalizer: ReturnNormalizer
    _key: jax.Array
    _critic_architecture: CriticArchitecture = dataclasses.field(metadata={"static": True})

    @property
    def critic(self) -> Critic:
        """The current `Critic`."""
        architecture = self._critic_architecture.for_actions_of(self.policy)
        return Critic(self._critic, self._critic_normalizer, architecture)

    def replace(self, **changes: Any) -> Any:
        """Returns a copy with some fields changed, such as a tuned `env_state`."""
        if (critic := changes.pop("critic", None)) is not None:
            changes |= {"_critic": critic.params, "_critic_normalizer": critic.normalizer}
        return super().replace(**changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(Learner):
    """The settings that PPO and SAC share.

    Attributes:
        steps: The training budget, in control steps summed over all envs.
        num_envs: The number of parallel envs, over all devices.
        discount: The discount factor (gamma) per control step.
        learning_rate: Adam's step size.
        schedule: "linear" anneals the learning rate to 0 over the budget; "constant" keeps it. In
            PPO, "adaptive" moves it to keep the policy's steps near `target_kl`.
        max_grad_norm: Each network's gradient is clipped to this global norm.
        network, critic_network: "mlp"; for PPO, "gru" or "lstm"; or a Flax module of your own, as
            its class or "module:name", or with arguments as `{"network": Net, "depth": 4}`. By
            default, the critic's is of the actor's kind.
        hidden, critic_hidden: The widths of the actor's and the critic's hidden layers. By default,
            the critic's are the actor's.
        activation: The hidden layers' activation: "tanh", "relu", "elu" or "silu".
        layer_norm: Whether each hidden layer has layer normalisation before its activation.
        symmetric: Whether the policy is averaged with its mirror image, which makes it exactly
            symmetric. See `Mirror`.
        policy_group: The observation group that the policy sees.
        critic_group: The observation group that the critic sees, for an asymmetric actor-critic. By
            default, "critic" if the task has that group, or else the policy's.
        normalize_observations: Whether to normalise observations by their running mean and
            variance. The policy keeps these statistics.
        normalize_returns: Whether to scale rewards for learning, as `ReturnNormalizer` does. Logs
            still show raw rewards.
        stagger: Whether to shorten each env's first episode at random, so that a batch covers every
            phase of an episode.
    """

    discount: float = setting(0.99, 0, 1)
    learning_rate: float = setting(1e-3, strict=True)
    schedule: Literal["constant", "linear", "adaptive"] = "linear"
    max_grad_norm: float = setting(1.0, strict=True)
    network: NetworkChoice = "mlp"
    critic_network: NetworkChoice | None = None
    hidden: tuple[int, ...] = setting((64, 64), 1)
    critic_hidden: tuple[int, ...] | None = setting(None, 1)
    activation: Activation = "tanh"
    layer_norm: bool = False
    symmetric: bool = False
    policy_group: str = "policy"
    critic_group: str | None = None
    normalize_observations: bool = True
    normalize_returns: bool = True

    def __init_subclass__(cls) -> None:
        # So that `help(PPO)` describes the shared settings too.
        if ActorCritic in cls.__bases__ and cls.__doc__ and ActorCritic.__doc__:
            cls.__doc__ = cls.__doc__.rstrip() + ActorCritic.__doc__.partition("Attributes:")[2]

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("network", "critic_network"):
            if (value := getattr(self, name)) is not None:
                with located(f"{self._path}.{name}"):
                    object.__setattr__(self, name, network_named(value))

    @abc.abstractmethod
    def _floats_in_use(self, obs_size: int, action_size: int) -> dict[str, int]:
        """Returns setting -> a lower bound on the floats in the large arrays that it sizes."""

    @property
    def _critic_widths(self) -> tuple[int, ...]:
        return self.hidden if self.critic_hidden is None else self.critic_hidden

    def _networks(self, env: Env) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the shared settings as arguments of `Policy.create` and of `Critic.create`."""
        group, critic_group = (each.name for each in self._groups(env))
        layers = {"activation": self.activation, "layer_norm": self.layer_norm}
        actor = {"group": group, "network": self.network, "hidden": self.hidden}
        critic = {
            "group": critic_group,
            "network": self.critic_network or self.network,
            "hidden": self._critic_widths,
        }
        return {**actor, **layers, "symmetric": self.symmetric}, {**critic, **layers}

    def _initial_fields(self, policy: Any, critic: Critic) -> dict[str, Any]:
        """Returns the state's fields that follow from new networks."""
        return {
            "policy": policy,
            "_critic": critic.params,
            "_critic_normalizer": critic.normalizer,
            "_critic_architecture": critic._architecture,
            "_actor_adam": Adam.create(policy.params, self.max_grad_norm),
            "_critic_adam": Adam.create(critic.params, self.max_grad_norm),
            "_return_normalizer": ReturnNormalizer.create(self.num_envs),
        }

    def _groups(self, env: Env) -> tuple[ObservationGroup, ObservationGroup]:
        """Returns the observation groups of the policy and of the critic."""
        default = "critic" if "critic" in env.observation_spec else self.policy_group
        return (
            ObservationGroup.of(env, self.policy_group, f"{self._path}.policy_group"),
            ObservationGroup.of(env, self.critic_group or default, f"{self._path}.critic_group"),
        )

    def _check_fits(self, env: Env) -> None:
        """Raises if an update cannot fit in memory, before anything is allocated or compiled."""
        groups = self._groups(env)
        stored = memory.nbytes([env.observation_spec[group.name] for group in set(groups)])
        floats = self._floats_in_use(stored // 4, env.action_size)
        inputs = [min(group.size, encoded_size(group)) for group in groups]
        layers = (inputs[0], *self.hidden), (inputs[1], *self._critic_widths)
        weights = sum(a * b for widths in layers for a, b in itertools.pairwise(widths))
        floats["hidden"] = 4 * weights  # with their gradients, and two moments of those
        devices = len(env.devices or [None])
        arrays = jax.ShapeDtypeStruct((devices, sum(floats.values()) // devices), jnp.float32)
        fix = f"Lower {self._path}.{max(floats, key=floats.__getitem__)}."
        memory.check_fits(f"An update of {self._name.upper()}", arrays, env.sharding, fix)

    def _learning_rate_factor(self, updates: jax.Array) -> jax.Array:
        """Returns the schedule's factor on the learning rate, from 1 down to 0."""
        left = jnp.maximum(1 - updates / float(self.total_updates), 0)
        return left if self.schedule == "linear" else jnp.ones(())
