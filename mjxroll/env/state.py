"""`State`: the complete state of an env, or of a batch of envs, as an immutable pytree."""

# `per_env` returns a `dataclasses.field`, and not a shared default.
# ruff: noqa: RUF009

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.env.field_rules import per_env, rules_of
from mjxroll.physics import model_fields
from mjxroll.physics.interface import Fault, Fields
from mjxroll.support.errors import InputError, suggest
from mjxroll.task.program import Layout
from mjxroll.task.setup import Setup
from mjxroll.view.tally import Clock, Tally, by_name

CAUSES = tuple(fault.name.lower() for fault in Fault if fault)
"""Why an env can diverge."""


def _zero(setup: Setup) -> jax.Array:
    return jnp.zeros(())


def _false(setup: Setup) -> jax.Array:
    return jnp.zeros((), bool)


def _empty_dict(setup: Setup) -> dict[str, Any]:
    return {}


def _empty_tally(setup: Setup) -> Tally:
    return Tally._empty(setup.program.layout)


def _zero_action(setup: Setup) -> jax.Array:
    return jnp.zeros(setup.action_size)


def _zero_reward_parts(setup: Setup) -> jax.Array:
    return jnp.zeros(len(setup.program.layout.rewards))


def _zero_counts(setup: Setup) -> jax.Array:
    """One counter for each cause of divergence, then one for each termination."""
    return jnp.zeros(len(CAUSES) + len(setup.program.layout.terminations), jnp.uint32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class State:
    """The state of a batch of envs, as an immutable pytree.

    A single env has the same fields, without the `env` axis.

    Attributes:
        obs: Group -> `[env, size]`, or a dict of arrays. After an automatic reset, it is the first
            observation of the new episode.
        final_obs: The observation that the step led to, before any reset.
        reward: `[env]`. It is 0 where the step is not `valid`.
        terminated: `[env]`, true if the episode reached a terminal state. Do not bootstrap from it.
        truncated: `[env]`, true if the episode was cut short, as by a time limit. Bootstrap from
            `final_obs`, unless it is also `terminated`.
        valid: `[env]`, true if the step was a real transition. It is false after `reset`, and for
            an env that settled, waited or diverged.
        diverged: `[env]`, true if the step gave NaN or infinity, or MuJoCo warned of instability.
            The env was then reset.
        qpos: `[env, nq]` positions in m and rad, at the same moment as `obs`.
        qvel: `[env, nv]` velocities in m/s and rad/s, at the same moment as `obs`.
        action: `[env, action_size]`, the latest action. It is zero at an episode's start.
        commands: Name -> `[env, ...]`, the command that `obs` was computed with.
        curricula: Name -> `[env]`, each curriculum's current value.
        this_episode: The `Tally` of the current episode.
        last_episode: The `Tally` of the last episode that ended.
        waiting: `[env]`, true if the episode is over and the env is frozen until `reset_where`.
        start_id: `[env]`, the id of the episode's stored start. It is None without `starts`.
        model: Field -> `[env, ...]`, for the `MjModel` fields that differ between envs.
        sim: Field -> `[env, ...]`, for the rest of MuJoCo's integration state, such as `ctrl`,
            `act` and `mocap_pos`.
        carries: Term's path -> its carry, with the `env` axis first.
    """

    # The one list of an env's fields; `per_env` explains the options. Checkpoints and pickles rely
    # on these names and this order, so add a field at the end. To rename one needs a migration.
    obs: dict[str, Any] = per_env()
    final_obs: dict[str, Any] = per_env()
    reward: jax.Array = per_env(_zero)
    terminated: jax.Array = per_env(_false)
    truncated: jax.Array = per_env(_false)
    valid: jax.Array = per_env(_false)
    diverged: jax.Array = per_env(_false)
    qpos: jax.Array = per_env()
    qvel: jax.Array = per_env()
    action: jax.Array = per_env(_zero_action, world="action", per_episode=True)
    commands: dict[str, Any] = per_env(_empty_dict, world="commands", per_episode=True)
    curricula: dict[str, jax.Array] = per_env(_empty_dict, world="curricula")
    this_episode: Tally = per_env(_empty_tally, world="tally", per_episode=True)
    last_episode: Tally = per_env(_empty_tally)
    waiting: jax.Array = per_env()
    start_id: jax.Array | None = per_env()
    model: Fields = per_env(_empty_dict, world="model", per_substep=True)
    sim: Fields = per_env(_empty_dict, world="sim", per_substep=True)
    carries: dict[str, Any] = per_env(_empty_dict, world="carries", per_substep=True)
    _data: Fields = per_env(_empty_dict, world="data", per_substep=True)
    _overlays: jax.Array | None = per_env()
    _numbers: jax.Array = per_env(world="numbers", episode_result=False)
    _clock: Clock = per_env(world="clock", episode_result=False)
    _reward_parts: jax.Array = per_env(_zero_reward_parts)
    _counts: jax.Array = per_env(_zero_counts)
    _settle_left: jax.Array | None = per_env()
    _fresh: jax.Array = per_env()
    _bad_start: jax.Array = per_env()

    @property
    def _layout(self) -> Layout:
        return self.this_episode._layout

    @property
    def done(self) -> jax.Array:
        """`[env]`, equal to `terminated | truncated`."""
        return self.terminated | self.truncated

    @property
    def steps(self) -> jax.Array:
        """`[env]`, the number of control steps in the current episode."""
        return self.this_episode.length

    @property
    def total_steps(self) -> jax.Array:
        """`[env]`, the number of calls of `step` over all episodes, valid or not."""
        return self._clock.total_steps

    @property
    def episode(self) -> jax.Array:
        """`[env]`, the index of the current episode, from 0."""
        return self._clock.episode

    @property
    def env_index(self) -> jax.Array:
        """`[env]`, the env's index over all batches and devices. It seeds its random numbers."""
        return self._clock.env_index

    @property
    def variant(self) -> jax.Array:
        """`[env]`, the index of the scene variant that the env has in this episode."""
        return self._clock.variant

    @property
    def terrain_kind(self) -> jax.Array | None:
        """`[env]`, the index in `env.terrain.kinds` of this episode's patch. None on a floor."""
        return None if self._clock.patch is None else self._clock.patch[..., 0]

    @property
    def terrain_level(self) -> jax.Array | None:
        """`[env]`, the level of the patch that this episode started on. None on a floor."""
        return None if self._clock.patch is None else self._clock.patch[..., 1]

    @property
    def settling(self) -> jax.Array:
        """`[env]`, true if the next step will be spent settling, so its action is ignored."""
        return jnp.zeros_like(self.valid) if self._settle_left is None else self._settle_left > 0

    @property
    def reward_terms(self) -> dict[str, jax.Array]:
        """Name -> `[env]`, each term's weighted contribution to the step's raw reward."""
        return by_name(self._layout.rewards, self._reward_parts)

    @property
    def divergences(self) -> dict[str, jax.Array]:
        """Cause -> `[env]`, the number of times that the env has diverged for that cause."""
        return by_name(CAUSES, self._counts)

    @property
    def endings(self) -> dict[str, jax.Array]:
        """Termination's name -> `[env]`, the number of episodes that it has ended."""
        return by_name(self._layout.terminations, self._counts[..., len(CAUSES) :])

    @property
    def tunable(self) -> dict[str, jax.Array]:
        """Path -> `[env, ...]`, the current value of every parameter that `tune` accepts."""
        return {number.path: number.read(self._numbers) for number in self._layout.numbers}

    @property
    def scene(self) -> Fields:
        """The fields that rendering needs besides `qpos`, as in `Trajectory.scene`."""
        mocap = {name: value for name, value in self.sim.items() if name.startswith("mocap")}
        visible = {
            name: value for name, value in self.model.items() if model_fields.is_visible(name)
        }
        return {
            **mocap,
            **visible,
            **({} if self._overlays is None else {"overlays": self._overlays}),
        }

    def tune(self, values: Mapping[str, Any]) -> "State":
        """Returns a copy with new values for some term parameters, without recompiling.

        The values last across resets. They take effect in the next step, so `obs` is unchanged.

        Args:
            values: Path -> value, such as `{"rewards.goal.std": 0.3}`. A value has the parameter's
                shape, or a leading `env` axis too. `tunable` lists the paths.
        """
        return self.replace(_numbers=tuned(self._layout, self._numbers, values))

    def replace(self, **changes: Any) -> "State":
        """Returns a copy with some fields changed. To move an env, use `Env.set_state`."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        shapes = jax.tree.map(lambda leaf: getattr(leaf, "shape", leaf), self.obs)
        return f"State(envs={getattr(self.reward, 'shape', None)}, obs={shapes})"


RULES = rules_of(State)
"""Name of a `State` field -> its `FieldRule`."""

WORLD_RULES = {rule.world: rule for rule in RULES.values() if rule.world}
"""Name of a `World` attribute -> the `FieldRule` of the `State` field that stores it."""


def tuned(layout: Layout, numbers: jax.Array, values: Mapping[str, Any]) -> jax.Array:
    """Returns the `[..., number]` parameter vector with `values` written into it."""
    if not isinstance(values, Mapping):
        raise InputError(f"tune takes a dict from paths to values, not {values!r}.")
    numbers = jnp.asarray(numbers)
    by_path, envs = {number.path: number for number in layout.numbers}, numbers.shape[:-1]
    for path, given in values.items():
        if path not in by_path:
            raise InputError(f"Cannot tune {path!r}: {_why_not_tunable(layout, path)}")
        number = by_path[path]
        try:
            value = jnp.asarray(given, numbers.dtype)
        except (TypeError, ValueError):
            raise InputError(f"Cannot tune {path!r} to {given!r}. Give numbers.") from None
        if value.shape not in (number.shape, envs + number.shape):
            per_env = f", or {envs + number.shape} for one value per env" if envs else ""
            raise InputError(
                f"Cannot tune {path!r}: the value has shape {value.shape}. "
                f"Give shape {number.shape}{per_env}."
            )
        value = jnp.broadcast_to(value, envs + number.shape).reshape((*envs, -1))
        numbers = numbers.at[..., number.span].set(value)
    return numbers


def _why_not_tunable(layout: Layout, path: str) -> str:
    paths = [number.path for number in layout.numbers]
    inside = [other for other in paths if other.startswith(f"{path}.")]
    if path in layout.scheduled:
        return f"a term computes its value. Tune that term's parameters. {suggest(path, inside)}"
    if path in layout.static and not inside:
        return (
            "it is static, as is any argument that is an int, a bool, text, Static or left as "
            "None. Change it in the task, and build a new Env."
        )
    return f"the task has no tunable number at that path. {suggest(path, inside or paths)}"
