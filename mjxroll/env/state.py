"""`State`: all there is to an env, or to a batch of them, as a frozen pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.physics import model_fields
from mjxroll.physics.interface import Fault, Fields
from mjxroll.support.errors import InputError, suggest
from mjxroll.task.program import Layout
from mjxroll.view.tally import Clock, Tally, by_name

CAUSES = tuple(fault.name.lower() for fault in Fault if fault)
"""Why an env can diverge."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class State:
    """A batch of envs, as a frozen pytree. One env has the same fields, with no `env` axis.

    Attributes:
        obs: Group -> `[env, size]`, or a dict of arrays. After an episode's end, the next one's
            first.
        final_obs: The observation that the step led to, before any reset.
        reward: `[env]`; 0 where not `valid`.
        terminated: `[env]`: the episode ended and has no future, so do not bootstrap.
        truncated: `[env]`: it was cut short. Bootstrap from `final_obs`, unless also `terminated`.
        valid: `[env]`: the step was a real transition. False after `reset`, before any step.
        diverged: `[env]`: the step gave something that is not finite, or MuJoCo warned of
            instability, so the env was restarted.
        qpos: `[env, nq]`, in metres and radians, to go with `obs`.
        qvel: `[env, nv]`, in m/s and rad/s, likewise.
        action: `[env, action_size]`: the latest; zero at an episode's start.
        commands: Name -> the `[env, ...]` value that `obs` was made with.
        curricula: Name -> `[env]`.
        this_episode: The `Tally` of the episode that is under way.
        last_episode: The `Tally` of the last one to end; new where the step ended one.
        waiting: `[env]`: the episode is over, and the env is frozen until `reset_where`.
        start_id: `[env]`: the stored start that the episode began from; None without `starts`.
        model: Field -> `[env, ...]`, for the model fields that each env has its own values of.
        sim: The rest of MuJoCo's integration state, likewise: `ctrl`, `act`, `mocap_pos`, ...
        carries: A term's path -> its carry, with the `env` axis first.
    """

    obs: dict[str, Any]
    final_obs: dict[str, Any]
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    valid: jax.Array
    diverged: jax.Array
    qpos: jax.Array
    qvel: jax.Array
    action: jax.Array
    commands: dict[str, Any]
    curricula: dict[str, jax.Array]
    this_episode: Tally
    last_episode: Tally
    waiting: jax.Array
    start_id: jax.Array | None
    model: Fields
    sim: Fields
    carries: dict[str, Any]
    # Checkpoints store every field under its name, so to rename one needs a migration.
    _data: Fields
    _overlays: jax.Array | None
    _numbers: jax.Array
    _clock: Clock
    _reward_parts: jax.Array
    _counts: jax.Array
    _settle_left: jax.Array | None
    _fresh: jax.Array
    _bad_start: jax.Array

    @property
    def _layout(self) -> Layout:
        return self.this_episode._layout

    @property
    def done(self) -> jax.Array:
        """`[env]`: `terminated | truncated`."""
        return self.terminated | self.truncated

    @property
    def steps(self) -> jax.Array:
        """`[env]`: control steps in this episode."""
        return self.this_episode.length

    @property
    def total_steps(self) -> jax.Array:
        """`[env]`: calls of `step` in this env's life."""
        return self._clock.total_steps

    @property
    def episode(self) -> jax.Array:
        """`[env]`: episodes before this one."""
        return self._clock.episode

    @property
    def env_index(self) -> jax.Array:
        """`[env]`: the env's number over all batches and devices, which decides its draws."""
        return self._clock.env_index

    @property
    def variant(self) -> jax.Array:
        """`[env]`: which of the scene's variants the env has in this episode."""
        return self._clock.variant

    @property
    def settling(self) -> jax.Array:
        """`[env]`: the next step will be spent settling, so its action is ignored."""
        return jnp.zeros_like(self.valid) if self._settle_left is None else self._settle_left > 0

    @property
    def reward_terms(self) -> dict[str, jax.Array]:
        """Name -> `[env]`: each term's weighted part of the step's raw reward."""
        return by_name(self._layout.rewards, self._reward_parts)

    @property
    def divergences(self) -> dict[str, jax.Array]:
        """Cause -> `[env]`: how often the env has diverged for it."""
        return by_name(CAUSES, self._counts)

    @property
    def endings(self) -> dict[str, jax.Array]:
        """Termination -> `[env]`: how many of the env's episodes it has ended."""
        return by_name(self._layout.terminations, self._counts[..., len(CAUSES) :])

    @property
    def tunable(self) -> dict[str, jax.Array]:
        """Path -> `[env, ...]`: the current value of every number that `tune` takes."""
        return {number.path: number.read(self._numbers) for number in self._layout.numbers}

    @property
    def scene(self) -> Fields:
        """What a picture needs beyond `qpos`, as in `Trajectory.scene`."""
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
        """A copy with new numbers, by path: `state.tune({"rewards.goal.std": 0.3})`.

        A value has the argument's shape, or one such for each env. It compiles nothing, and lasts
        across resets. It takes effect in the next step, so `obs` is as it was.
        """
        return self.replace(_numbers=tuned(self._layout, self._numbers, values))

    def replace(self, **changes: Any) -> "State":
        """A copy with some fields changed. To move an env, use `Env.set_state`."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        shapes = jax.tree.map(lambda leaf: getattr(leaf, "shape", leaf), self.obs)
        return f"State(envs={getattr(self.reward, 'shape', None)}, obs={shapes})"


def tuned(layout: Layout, numbers: jax.Array, values: Mapping[str, Any]) -> jax.Array:
    """`[..., number]` with `values` written in."""
    if not isinstance(values, Mapping):
        raise InputError(f"tune takes a dict from paths to values, not {values!r}.")
    numbers = jnp.asarray(numbers)
    by_path, envs = {number.path: number for number in layout.numbers}, numbers.shape[:-1]
    for path, given in values.items():
        if path not in by_path:
            raise InputError(f"Cannot tune {path!r}: {_why_not(layout, path)}")
        number = by_path[path]
        try:
            value = jnp.asarray(given, numbers.dtype)
        except (TypeError, ValueError):
            raise InputError(f"Cannot tune {path!r} to {given!r}. Give numbers.") from None
        if value.shape not in (number.shape, envs + number.shape):
            per_env = f", or {envs + number.shape} for one for each env" if envs else ""
            raise InputError(
                f"Cannot tune {path!r}: the value has shape {value.shape}. "
                f"Give shape {number.shape}{per_env}."
            )
        value = jnp.broadcast_to(value, envs + number.shape).reshape((*envs, -1))
        numbers = numbers.at[..., number.span].set(value)
    return numbers


def _why_not(layout: Layout, path: str) -> str:
    paths = [number.path for number in layout.numbers]
    inside = [other for other in paths if other.startswith(f"{path}.")]
    if path in layout.scheduled:
        return f"a term gives its value. Tune that term's numbers. {suggest(path, inside)}"
    if path in layout.static and not inside:
        return (
            "it is static, as is any argument that is an int, a bool, text, Static or left as "
            "None. Change it in the task, and build a new Env."
        )
    return f"the task has no number there. {suggest(path, inside or paths)}"
