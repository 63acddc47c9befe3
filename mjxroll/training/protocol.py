"""Calls a learner's `init` and `update` for `train`, and checks that it follows the protocol."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.learn.learner import Learner, LearnerState, placed
from mjxroll.learn.networks import code_of
from mjxroll.learn.policy import Policy
from mjxroll.learn.ppo import PPO
from mjxroll.learn.sac import SAC
from mjxroll.learn.settings import is_plain
from mjxroll.support.errors import InputError, is_key, listing
from mjxroll.training import logs
from mjxroll.training.checkpoints.leaves import by_name
from mjxroll.training.provenance.facts import some

_DECORATE = "@dataclasses.dataclass(frozen=True, kw_only=True)"


def check_class(kind: Any, name: str) -> type[Learner]:
    """Returns `kind`, after checking that it is a complete learner's class."""
    if not (inspect.isclass(kind) and issubclass(kind, Learner)):
        raise InputError(f"{name} is not a learner. Give a subclass of mjxroll.Learner.")
    if missing := sorted(kind.__abstractmethods__):
        raise InputError(f"The learner {name} does not define {listing(missing)}. Add that.")
    declared = (x for x in inspect.get_annotations(kind).values() if "ClassVar" not in str(x))
    if any(declared) and "__dataclass_fields__" not in vars(kind):
        raise InputError(f"The fields of {name} are not settings. Decorate it with {_DECORATE}.")
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"The setting {field.name} of {name} has no default. Give it one.")
    return kind


def check_values(learner: Learner) -> None:
    """Raises if a run could not store one of the learner's settings, and read it back."""
    for name, value in learner._values().items():
        is_code = callable(code_of(value)) and name in learner._code()
        if not (is_plain(value) or isinstance(value, Path) or is_code):
            raise InputError(
                f"{learner._path}.{name} is a {type(value).__name__}, which a run cannot store. "
                "Use numbers, text, paths, or lists or mappings of numbers and text. For a "
                "function or a class, annotate the setting as Callable."
            )


def jitted(function: Callable[..., Any], env: Env, learner: Learner, **options: Any) -> Any:
    """Returns `init` or `update` under `jit`, for this env and learner.

    The env keeps those of PPO and SAC, so that a second run on it compiles nothing. Another
    learner's may depend on more than its settings, such as on a teacher's files.
    """
    if type(learner) in (PPO, SAC):
        return env._jit(function, learner, **options)
    return jax.jit(functools.partial(function, env, learner), **options)


def init(env: Env, learner: Learner, key: jax.Array) -> Any:
    state, where = learner.init(env, key), f"{type(learner).__name__}.init"
    if not isinstance(state, LearnerState) or jax.tree_util.all_leaves([state]):
        raise InputError(
            f"{where} returned a {type(state).__name__}. Return a subclass of mr.LearnerState, "
            f"decorated with {_DECORATE} and then @jax.tree_util.register_dataclass."
        )
    if not isinstance(state.policy, Policy) or not isinstance(state.env_state, State):
        raise InputError(
            f"{where}: the state's policy must come from mjxroll.Policy.create, and its env_state "
            "from self.reset_envs."
        )
    if len(by_name(state)) != len(jax.tree.leaves(state)):
        raise InputError(f"{where}: two fields' names differ only in underscores. Rename one.")
    return placed(env, jax.tree.map(lambda leaf: _as(leaf, jnp.asarray(leaf)), state))


def load_demos(env: Env, learner: Learner) -> Buffer | None:
    """Returns the learner's demonstrations, with a copy on each of the env's devices."""
    demos = learner.load_demos(env)
    if demos is None or env.sharding is None:
        return demos
    everywhere = env.sharding.update(spec=jax.sharding.PartitionSpec())
    return jax.device_put(jax.device_get(demos), everywhere)


def update(
    env: Env, learner: Learner, state: Any, demos: Buffer | None = None
) -> tuple[Any, dict[str, jax.Array]]:
    state = state if demos is None else state.replace(demos=demos)
    result, where = learner.update(env, state), f"{type(learner).__name__}.update"
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(f"{where} must return the new state and a dict of scalars to log.")
    new, metrics = result
    if missing := [name for name in logs.OF_EPISODES if name not in metrics]:
        raise InputError(
            f"{where} does not report {listing(missing)}. Include self.episode_stats(...) in its "
            "metrics."
        )
    for name, value in metrics.items():
        if isinstance(value, Mapping) or jnp.size(value) != 1:
            raise InputError(f"{where}: the metric {name!r} is not a scalar. Log its mean.")
    old_shapes, new_shapes = (by_name(jax.tree.map(_Shape.of, x)) for x in (state, new))
    structures = {jax.tree.structure(state), jax.tree.structure(new)}
    if old_shapes != new_shapes or len(structures) > 1:
        changed = [x for x in old_shapes | new_shapes if old_shapes.get(x) != new_shapes.get(x)]
        raise InputError(
            f"{where} changed the structure of its state, or an array's shape: "
            f"{some(changed) or 'a static field differs'}. Keep them as `init` made them."
        )
    new = jax.tree.map(_as, new, state).replace(updates=state.updates + 1)
    return placed(env, new if demos is None else new.replace(demos=None)), dict(metrics)


@dataclasses.dataclass(frozen=True)
class _Shape:
    shape: tuple[int, ...]
    is_float: bool

    @classmethod
    def of(cls, leaf: Any) -> "_Shape":
        leaf = jnp.asarray(leaf)
        return cls(leaf.shape, bool(jnp.issubdtype(leaf.dtype, jnp.floating)))


def _as(leaf: Any, like: jax.Array) -> jax.Array:
    """Gives `leaf` the dtype of `like` and no weak type, as it would have after a checkpoint."""
    return leaf if is_key(like) else jax.lax.convert_element_type(leaf, like.dtype)
