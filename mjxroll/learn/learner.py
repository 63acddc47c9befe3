"""The base class of PPO and SAC: shared settings, the optimiser, and what `train` calls."""

import abc
import dataclasses
import itertools
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import optax

from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.networks import Activation
from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer
from mjxroll.learn.policy import Policy
from mjxroll.learn.settings import Settings, number
from mjxroll.support import memory
from mjxroll.support.errors import InputError, suggest
from mjxroll.trajectory import PyTree

Metrics = dict[str, jax.Array]

_PER_ENV = (".env_state", "._buffer", "._return_normalizer.running")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adam:
    """Adam's state for one network, with each moment as one flat vector, which needs few kernels.

    The fields are our own, so that a checkpoint does not depend on how optax nests its state.
    """

    count: jax.Array
    mu: jax.Array
    nu: jax.Array
    max_norm: float = dataclasses.field(metadata={"static": True})

    @classmethod
    def create(cls, params: PyTree, max_norm: float) -> "Adam":
        _, new = _adam(max_norm).init(params)
        return cls(new.count, new.mu, new.nu, max_norm)

    def step(self, params: PyTree, grads: PyTree, rate: Any) -> tuple[PyTree, "Adam"]:
        """Returns the new parameters and moments. It skips a gradient that is not finite."""
        old = optax.ScaleByAdamState(count=self.count, mu=self.mu, nu=self.nu)
        direction, (_, new) = _adam(self.max_norm).update(grads, (optax.EmptyState(), old))
        moved = jax.tree.map(lambda value, change: value - rate * change, params, direction)
        finite = jnp.isfinite(optax.tree.norm(grads))
        params, new = optax.tree.where(finite, (moved, new), (params, old))
        return params, Adam(new.count, new.mu, new.nu, self.max_norm)


def _adam(max_norm: float) -> optax.GradientTransformation:
    return optax.flatten(optax.chain(optax.clip_by_global_norm(max_norm), optax.scale_by_adam()))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LearnerState:
    """Everything that a learner carries from one update to the next, as a pytree.

    Besides the attributes below, it privately holds the critic, the optimisers' moments, the
    normalisers, a random key and, for SAC, the replay buffer.

    Attributes:
        policy: The current `Policy`.
        env_state: The `State` of the `num_envs` training envs.
        updates: The number of updates so far, as an int32 scalar.
    """

    policy: Policy
    env_state: State
    updates: jax.Array
    _critic: PyTree
    _actor_adam: Adam
    _critic_adam: Adam
    _critic_normalizer: Normalizer
    _return_normalizer: ReturnNormalizer
    _key: jax.Array

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed, such as a tuned `env_state`."""
        for name in changes.keys() - self.__dataclass_fields__.keys():
            known = ("policy", "env_state", "updates")
            raise InputError(f"A learner's state has no {name!r}. {suggest(name, known)}")
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner(Settings, abc.ABC):
    """A learning algorithm: immutable settings, with the pure functions `init` and `update`.

    Attributes:
        steps: The training budget, in control steps summed over all envs.
        num_envs: The number of parallel envs, over all devices.
        discount: The discount factor (gamma) per control step.
        learning_rate: Adam's step size.
        schedule: "linear" anneals the learning rate to 0 over the budget; "constant" keeps it.
        max_grad_norm: Each network's gradient is clipped to this global norm.
        hidden, critic_hidden: The widths of the actor's and the critic's hidden layers. By default,
            the critic's are the actor's.
        activation: The hidden layers' activation: "tanh", "relu", "elu" or "silu".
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

    _name: ClassVar[str]

    steps: int = number(1_000_000, 1)
    num_envs: int = number(256, 1)
    discount: float = number(0.99, 0, 1)
    learning_rate: float = number(1e-3, strict=True)
    schedule: Literal["constant", "linear"] = "linear"
    max_grad_norm: float = number(1.0, strict=True)
    hidden: tuple[int, ...] = number((64, 64), 1)
    critic_hidden: tuple[int, ...] | None = number(None, 1)
    activation: Activation = "tanh"
    policy_group: str = "policy"
    critic_group: str | None = None
    normalize_observations: bool = True
    normalize_returns: bool = True
    stagger: bool = True

    def __init_subclass__(cls) -> None:
        # So that `help(PPO)` describes the shared settings too.
        if Learner in cls.__bases__ and cls.__doc__ and Learner.__doc__:
            cls.__doc__ = cls.__doc__.rstrip() + Learner.__doc__.partition("Attributes:")[2]

    @property
    @abc.abstractmethod
    def steps_per_update(self) -> int:
        """The number of control steps in one `update`, summed over all envs."""

    @abc.abstractmethod
    def init(self, env: Env, key: jax.Array) -> Any:
        """Returns the initial `LearnerState`."""

    @abc.abstractmethod
    def update(self, env: Env, state: Any) -> tuple[Any, Metrics]:
        """Collects experience and learns from it. Returns the new state and scalars to log."""

    @abc.abstractmethod
    def _floats_in_use(self, obs_size: int, action_size: int) -> dict[str, int]:
        """Returns setting -> a lower bound on the floats in the large arrays that it sizes."""

    @property
    def total_updates(self) -> int:
        """The number of updates that it takes to use up `steps`."""
        return -(-self.steps // self.steps_per_update)

    @property
    def _critic_widths(self) -> tuple[int, ...]:
        return self.hidden if self.critic_hidden is None else self.critic_hidden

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
        floats = self._floats_in_use(sum(group.size for group in set(groups)), env.action_size)
        layers = (groups[0].size, *self.hidden), (groups[1].size, *self._critic_widths)
        weights = sum(a * b for widths in layers for a, b in itertools.pairwise(widths))
        floats["hidden"] = 4 * weights  # with their gradients, and two moments of those
        devices = len(env.devices or [None])
        arrays = jax.ShapeDtypeStruct((devices, sum(floats.values()) // devices), jnp.float32)
        fix = f"Lower {self._path}.{max(floats, key=floats.__getitem__)}."
        memory.check_fits(f"An update of {self._name.upper()}", arrays, env.sharding, fix)

    def _reset(self, env: Env, key: jax.Array) -> State:
        if not env.auto_reset:
            raise InputError(
                "A learner needs envs that reset automatically. Use env.replace(auto_reset=True)."
            )
        if env.task.start_order == "once":
            raise InputError(
                "With start_order 'once', envs stop when the starts run out, and a learner would "
                "get no more experience. Use 'shuffle'."
            )
        return env.reset(key, self.num_envs, stagger=self._staggers(env))

    def _shardings(self, env: Env, state: Any) -> Any:
        """Returns each leaf's sharding: split like the envs, or replicated on every device."""
        if env.sharding is None:
            return None
        everywhere = env.sharding.update(spec=jax.sharding.PartitionSpec())

        def of(path: Any, leaf: Any) -> Any:
            has_env_axis = jax.tree_util.keystr(path).startswith(_PER_ENV)
            # XLA never splits an empty array, whatever it is asked.
            return env.sharding if has_env_axis and leaf.size else everywhere

        return jax.tree.map_with_path(of, state)

    def _placed(self, env: Env, state: Any) -> Any:
        """Constrains `state` to its shardings, so that the next update does not recompile."""
        shardings = self._shardings(env, state)
        return state if shardings is None else jax.lax.with_sharding_constraint(state, shardings)

    def _staggers(self, env: Env) -> bool:
        # With a finite horizon, a cut would be a termination that the task does not have.
        return self.stagger and env.max_steps is not None and not env.task.finite_horizon

    def _learning_rate_factor(self, updates: jax.Array) -> jax.Array:
        """Returns the schedule's factor on the learning rate, from 1 down to 0."""
        left = jnp.maximum(1 - updates / float(self.total_updates), 0)
        return left if self.schedule == "linear" else jnp.ones(())
