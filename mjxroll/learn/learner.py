"""What PPO and SAC have in common: settings, the optimiser, and the interface that runs use."""

import abc
import dataclasses
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import optax

from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.errors import InputError
from mjxroll.learn.inputs import Group
from mjxroll.learn.networks import Activation
from mjxroll.learn.settings import Settings, number
from mjxroll.trajectory import PyTree

Metrics = dict[str, jax.Array]

_PER_ENV = (".env_state", ".buffer", ".return_normalizer.running")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adam:
    """The moments of one network's gradients, as one vector each: few leaves make few kernels."""

    state: PyTree
    max_norm: float = dataclasses.field(metadata={"static": True})

    @classmethod
    def create(cls, params: PyTree, max_norm: float) -> "Adam":
        return cls(_adam(max_norm).init(params), max_norm)

    def step(self, params: PyTree, grads: PyTree, rate: Any) -> tuple[PyTree, "Adam"]:
        """The next parameters and moments; the same ones if a gradient is not finite."""
        direction, state = _adam(self.max_norm).update(grads, self.state)
        moved = jax.tree.map(lambda old, change: old - rate * change, params, direction)
        finite = jnp.isfinite(optax.tree.norm(grads))
        params, state = optax.tree.where(finite, (moved, state), (params, self.state))
        return params, Adam(state, self.max_norm)


def _adam(max_norm: float) -> optax.GradientTransformation:
    return optax.flatten(optax.chain(optax.clip_by_global_norm(max_norm), optax.scale_by_adam()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner(Settings, abc.ABC):
    """A learner is its settings, with two pure functions of a state that holds all the rest.

    That state is a pytree with at least `policy`, `env_state` and `updates`.

    Attributes:
        steps: The budget, in control steps summed over the envs.
        schedule: "linear" takes the learning rate to 0 over the budget.
        critic_hidden: Default: as `hidden`.
        critic_group: What the critic sees. Default: the group "critic" if the task has one, else
            what the policy sees.
        stagger: Cut each env's first episode at random, so that a batch has all phases of one.
    """

    name: ClassVar[str]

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

    @property
    def total_updates(self) -> int:
        """How many updates use up the budget."""
        return -(-self.steps // self.steps_per_update)

    @property
    def critic_widths(self) -> tuple[int, ...]:
        return self.hidden if self.critic_hidden is None else self.critic_hidden

    def groups(self, env: Env) -> tuple[Group, Group]:
        """What the policy sees, and what the critic sees."""
        default = "critic" if "critic" in env.observation_spec else self.policy_group
        return (
            Group.of(env, self.policy_group, f"{self.path}.policy_group"),
            Group.of(env, self.critic_group or default, f"{self.path}.critic_group"),
        )

    def reset(self, env: Env, key: jax.Array) -> State:
        if not env.auto_reset:
            raise InputError("A learner needs envs that restart. Use env.replace(auto_reset=True).")
        if env.task.start_order == "once":
            raise InputError(
                "With start_order 'once', envs stop when the starts run out, and a learner would "
                "go on with nothing. Use 'shuffle'."
            )
        return env.reset(key, self.num_envs, stagger=self.staggers(env))

    def shardings(self, env: Env, state: Any) -> Any:
        """Where each leaf of a state belongs: split like the envs, or whole on every device."""
        if env.sharding is None:
            return None
        everywhere = env.sharding.update(spec=jax.sharding.PartitionSpec())

        def of(path: Any, leaf: Any) -> Any:
            has_env_axis = jax.tree_util.keystr(path).startswith(_PER_ENV)
            # XLA never splits an empty array, whatever it is asked.
            return env.sharding if has_env_axis and leaf.size else everywhere

        return jax.tree.map_with_path(of, state)

    def placed(self, env: Env, state: Any) -> Any:
        """`state` where it belongs, so that each update takes the last one's result as it is."""
        shardings = self.shardings(env, state)
        return state if shardings is None else jax.lax.with_sharding_constraint(state, shardings)

    def staggers(self, env: Env) -> bool:
        # With a finite horizon, a cut would be a termination that the task does not have.
        return self.stagger and env.max_steps is not None and not env.task.finite_horizon

    def rate_share(self, updates: jax.Array) -> jax.Array:
        """What the schedule leaves of the learning rate."""
        left = jnp.maximum(1 - updates / float(self.total_updates), 0)
        return left if self.schedule == "linear" else jnp.ones(())
