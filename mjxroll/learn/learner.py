"""What PPO and SAC have in common: settings, the optimiser, and the interface that runs use."""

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
    """The moments of one network's gradients, as one vector each: few leaves make few kernels.

    The fields are our own, so that a checkpoint does not rest on how optax nests its state.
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
        """The next parameters and moments; the same ones if a gradient is not finite."""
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
    """All that a learner carries from one update to the next. It is a pytree.

    Attributes:
        policy: As learned so far.
        env_state: Of `num_envs` envs.
        updates: An int32 scalar: how many have run.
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
        """A copy with some fields changed, such as a tuned `env_state` or an earlier `policy`."""
        for name in changes.keys() - self.__dataclass_fields__.keys():
            known = ("policy", "env_state", "updates")
            raise InputError(f"A learner's state has no {name!r}. {suggest(name, known)}")
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner(Settings, abc.ABC):
    """A learner is its settings, with two pure functions of a `LearnerState`.

    Attributes:
        steps: The budget, in control steps summed over the envs.
        num_envs: How many run at once, over all devices.
        discount: For each control step.
        learning_rate: Adam's.
        schedule: "linear" takes the learning rate to 0 over the budget.
        max_grad_norm: Each network's gradient is scaled down to this length.
        hidden, critic_hidden: The widths of the layers. The critic's default to the actor's.
        activation: "tanh", "relu", "elu" or "silu".
        policy_group: The group of observations that the policy sees.
        critic_group: What the critic sees. Default: the group "critic" if the task has one, else
            what the policy sees.
        normalize_observations: By their running mean and variance, which the policy keeps.
        normalize_returns: Scale rewards for learning, as `ReturnNormalizer` does. Logs stay raw.
        stagger: Cut each env's first episode at random, so that a batch has all phases of one.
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
        """The control steps that one `update` takes, summed over the envs."""

    @abc.abstractmethod
    def init(self, env: Env, key: jax.Array) -> Any:
        """The state before any learning."""

    @abc.abstractmethod
    def update(self, env: Env, state: Any) -> tuple[Any, Metrics]:
        """Collects and learns once. Returns the next state, and scalars to log."""

    @abc.abstractmethod
    def _floats_in_use(self, seen: int, action: int) -> dict[str, int]:
        """The settings that size an update's large arrays -> the fewest floats that those hold.

        `seen` and `action` are the lengths of the networks' observations and of the action.
        """

    @property
    def total_updates(self) -> int:
        """How many updates use up the budget."""
        return -(-self.steps // self.steps_per_update)

    @property
    def _critic_widths(self) -> tuple[int, ...]:
        return self.hidden if self.critic_hidden is None else self.critic_hidden

    def _groups(self, env: Env) -> tuple[ObservationGroup, ObservationGroup]:
        """What the policy sees, and what the critic sees."""
        default = "critic" if "critic" in env.observation_spec else self.policy_group
        return (
            ObservationGroup.of(env, self.policy_group, f"{self._path}.policy_group"),
            ObservationGroup.of(env, self.critic_group or default, f"{self._path}.critic_group"),
        )

    def _check_fits(self, env: Env) -> None:
        """Refuses sizes that cannot fit, before anything is allocated or compiled."""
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
            raise InputError("A learner needs envs that restart. Use env.replace(auto_reset=True).")
        if env.task.start_order == "once":
            raise InputError(
                "With start_order 'once', envs stop when the starts run out, and a learner would "
                "go on with nothing. Use 'shuffle'."
            )
        return env.reset(key, self.num_envs, stagger=self._staggers(env))

    def _shardings(self, env: Env, state: Any) -> Any:
        """Where each leaf of a state belongs: split like the envs, or whole on every device."""
        if env.sharding is None:
            return None
        everywhere = env.sharding.update(spec=jax.sharding.PartitionSpec())

        def of(path: Any, leaf: Any) -> Any:
            has_env_axis = jax.tree_util.keystr(path).startswith(_PER_ENV)
            # XLA never splits an empty array, whatever it is asked.
            return env.sharding if has_env_axis and leaf.size else everywhere

        return jax.tree.map_with_path(of, state)

    def _placed(self, env: Env, state: Any) -> Any:
        """`state` where it belongs, so that each update takes the last one's result as it is."""
        shardings = self._shardings(env, state)
        return state if shardings is None else jax.lax.with_sharding_constraint(state, shardings)

    def _staggers(self, env: Env) -> bool:
        # With a finite horizon, a cut would be a termination that the task does not have.
        return self.stagger and env.max_steps is not None and not env.task.finite_horizon

    def _rate_share(self, updates: jax.Array) -> jax.Array:
        """What the schedule leaves of the learning rate."""
        left = jnp.maximum(1 - updates / float(self.total_updates), 0)
        return left if self.schedule == "linear" else jnp.ones(())
