"""The learner protocol: `Learner` holds settings and pure functions, `LearnerState` the rest."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.learn.critic import Critic
from mjxroll.learn.episode_stats import episode_stats, terrain_levels
from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer
from mjxroll.learn.policy import Policy
from mjxroll.learn.settings import Settings, setting
from mjxroll.support.errors import InputError, suggest
from mjxroll.trajectory import Trajectory

Metrics = dict[str, jax.Array]

_MARKED_BY_TYPE = {
    "per_env": (State, Buffer),
    "learned": (Policy, Critic, Normalizer, ReturnNormalizer),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LearnerState:
    """Everything that a learner carries from one update to the next, as a pytree.

    A learner adds its own fields in a subclass, which it decorates with
    `dataclasses.dataclass(frozen=True, kw_only=True)` and `jax.tree_util.register_dataclass`. Two
    keys in a field's `metadata` say how `train` treats it:

    - `per_env`: its arrays begin with an env axis, and are sharded like the envs. By default this
      is true of a `State` and a `Buffer`.
    - `learned`: `train(init=...)` takes it from the earlier run. By default this is true of a
      `Policy`, a `Critic` and a normaliser.

    Attributes:
        policy: The current `Policy`.
        env_state: The `State` of the `num_envs` training envs.
        updates: The number of updates so far, as an int32 scalar.
    """

    policy: Policy
    env_state: State
    updates: jax.Array = dataclasses.field(default_factory=lambda: jnp.zeros((), jnp.int32))

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed, such as a tuned `env_state`."""
        for name in changes.keys() - self.__dataclass_fields__.keys():
            known = [name for name in self.__dataclass_fields__ if not name.startswith("_")]
            raise InputError(f"A learner's state has no {name!r}. {suggest(name, known)}")
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner(Settings, abc.ABC):
    """A learning algorithm: immutable settings, with the pure functions `init` and `update`.

    To write one, subclass this with `dataclasses.dataclass(frozen=True, kw_only=True)`, and define
    `steps_per_update`, `init` and `update`. Its fields are its settings. In a task file they are
    under `train`, at the class's name in lower case.

    Attributes:
        steps: The training budget, in control steps summed over all envs.
        num_envs: The number of parallel envs, over all devices.
        stagger: Whether to shorten each env's first episode at random, so that a batch covers every
            phase of an episode.
    """

    _name: ClassVar[str]

    steps: int = setting(1_000_000, 1)
    num_envs: int = setting(256, 1)
    stagger: bool = True

    def __init_subclass__(cls) -> None:
        if Learner in cls.__bases__:
            cls._name = cls.__name__.lower()
            cls._path = f"train.{cls._name}"

    @property
    @abc.abstractmethod
    def steps_per_update(self) -> int:
        """The number of control steps in one `update`, summed over all envs."""

    @abc.abstractmethod
    def init(self, env: Env, key: jax.Array) -> Any:
        """Returns the initial `LearnerState`."""

    @abc.abstractmethod
    def update(self, env: Env, state: Any) -> tuple[Any, Metrics]:
        """Collects experience and learns from it.

        Returns:
            The new state, and a dict of scalars to log that includes `episode_stats`.
        """

    @property
    def total_updates(self) -> int:
        """The number of updates that it takes to use up `steps`."""
        return -(-self.steps // self.steps_per_update)

    def load_demos(self, env: Env) -> Buffer | None:
        """Returns the demonstrations to learn from, or None if there are none.

        `train` calls this once, and gives the result to each `update` as `state.demos`, a field
        that `init` leaves None. So no checkpoint holds a copy of the dataset.
        """
        return None

    def reset_envs(self, env: Env, key: jax.Array) -> State:
        """Returns the `State` of `num_envs` new envs, for `init`."""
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

    def episode_stats(self, env: Env, before: State, after: State, traj: Trajectory) -> Metrics:
        """Returns the returns, lengths, rewards and endings to log, for `update`.

        Args:
            env: The env.
            before, after: The envs' state before and after the update.
            traj: The `[env, time]` steps between the two, from `rollout`.
        """
        return episode_stats(before, after, traj, self._staggers(env)) | terrain_levels(env, after)

    def _warn_of(self, row: Mapping[str, Any]) -> None:
        """Warns if a run's last row of the log shows that a setting does not suit the task."""

    def _staggers(self, env: Env) -> bool:
        # With a finite horizon, a cut would be a termination that the task does not have.
        return self.stagger and env.max_steps is not None and not env.task.finite_horizon


def demos_of(env: Env, state: Any, *groups: str) -> Buffer:
    """Returns the state's demonstrations, after checking those that a user's loop put there."""
    if not isinstance(state.demos, Buffer):
        raise InputError(
            "The learner's state has no demonstrations. After init, add them: "
            "state = state.replace(demos=learner.load_demos(env))."
        )
    step = jax.eval_shape(lambda demos: demos.sample(jax.random.key(0), 1), state.demos)
    wanted = {name: env.observation_spec[name] for name in groups}
    held = {name: step.obs.get(name) for name in groups} if isinstance(step.obs, dict) else None
    found = jax.tree.map(lambda x: x.shape[2:], (step.action, held))
    if found != (expected := ((env.action_size,), jax.tree.map(jnp.shape, wanted))):
        raise InputError(
            f"The demonstrations' action and observations have the shapes {found}, but the task's "
            f"have {expected}. Load them for this task: Buffer.from_demos(source, env)."
        )
    return state.demos


def marked(state: Any, mark: str) -> Any:
    """Returns `state` with each leaf replaced by whether it is "per_env", or "learned".

    The outermost field that says so decides, in its metadata or by its type.
    """

    def verdicts(path: tuple[Any, ...]) -> Iterator[bool]:
        node = state
        for key in path:
            if not isinstance(key, jax.tree_util.GetAttrKey | jax.tree_util.FlattenedIndexKey):
                node = node[key.idx if isinstance(key, jax.tree_util.SequenceKey) else key.key]
            elif isinstance(key, jax.tree_util.GetAttrKey) and hasattr(node, key.name):
                field = getattr(node, "__dataclass_fields__", {}).get(key.name)
                node = getattr(node, key.name)
                if field is not None and mark in field.metadata:
                    yield bool(field.metadata[mark])
            else:
                return
            if isinstance(node, _MARKED_BY_TYPE[mark]):
                yield True

    return jax.tree.map_with_path(lambda path, _: next(verdicts(path), False), state)


def shardings(env: Env, state: Any) -> Any:
    """Returns each leaf's sharding: split like the envs, or replicated on every device."""
    if env.sharding is None:
        return None
    everywhere = env.sharding.update(spec=jax.sharding.PartitionSpec())
    # XLA never splits an empty array, whatever it is asked.
    return jax.tree.map(
        lambda leaf, has_env_axis: env.sharding if has_env_axis and leaf.size else everywhere,
        state,
        marked(state, "per_env"),
    )


def placed(env: Env, state: Any) -> Any:
    """Constrains `state` to its shardings, so that the next update does not recompile."""
    wanted = shardings(env, state)
    return state if wanted is None else jax.lax.with_sharding_constraint(state, wanted)
