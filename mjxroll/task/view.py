"""`View`: the `s` that every term is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.errors import InputError, suggest
from mjxroll.physics import fields, model_fields
from mjxroll.task import names
from mjxroll.task.binding import salt
from mjxroll.task.draws import as_key
from mjxroll.task.frames import Bodies, Geoms, Sites
from mjxroll.task.names import Pattern
from mjxroll.task.selections import Actuators, Joints, Selection
from mjxroll.task.sensors import Ray, Sensor
from mjxroll.task.setup import Claim
from mjxroll.task.world import World

_SELECTIONS = {"joint": Joints, "actuator": Actuators, "body": Bodies, "site": Sites, "geom": Geoms}
_INTERNAL = (*fields.SENSORS, "contact_force")
_DATA = [f for f in (*fields.STATE, *fields.KINEMATIC, *fields.FORCES) if f not in _INTERNAL]


class View:
    """One env, read-only. All that it gives is current: after the step, the event or the reset.

    Attributes:
        qpos: `[nq]`.
        qvel: `[nv]`.
        action: `[action_size]`, the latest, raw; zero at an episode's start.
        dt: Seconds per control step, a Python float.
        interval: Seconds since this term last ran: `dt`, or the timestep if it runs per substep.
        max_steps: The time limit in steps, a Python int, or None.
        steps: Control steps in this episode.
        total_steps: Calls of `step` in this env's life, valid or not (uint32).
        episode: Episodes before this one (uint32).
        env_index: This env's place among all, over every device and process.
        terminated, truncated: This step's flags; terms that run after terminations see them.
        terminated_early: Terminated, and not just by the time limit of a finite horizon.
        episode_return: The raw return so far. Reward terms see it without this step's.
        reward: This step's summed raw reward, for terms that run after rewards.
        key: This term's own random key, new at each evaluation.
        episode_key: This term's own key, the same throughout an episode.
        shared_key: This term's own key, the same in all envs and at all times.
        noise: The task's scale for observation noise; 0 when it is off.
        commands, curricula, metrics: Name -> the latest value.
        ended_by: Name -> whether that termination fired in this step.
        reward_sums: Name -> that reward's sum over the episode.
        variant: Which of the scene's variants this env has.
        start_id, task_id: Of the stored start that this episode began from.
        data: `MjData`'s fields, whole: `s.data.site_xpos`.
        model: `MjModel`'s fields, with this env's values: `s.model.body_mass`.
        nominal: The same, before any event changed them.
        mj_model: The compiled `MjModel`, for its structure.
        path: This term's place in the task, such as "rewards.goal".
    """

    def __init__(self, world: World, path: str) -> None:
        vars(self).update(path=path, _world=world, _salt=salt(path), _claims=[])

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(f"s.{name} is read-only. To change an env, return a Patch from an event.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _ATTRIBUTES:
            return _ATTRIBUTES[name](self._world, self._salt)
        known = [name for name in dir(self) if not name.startswith("_")]
        fix = f"Use s.data.{name}." if name in _DATA else suggest(name, known)
        raise AttributeError(f"The view has no {name!r}. {fix}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_ATTRIBUTES]

    def joints(self, pattern: Pattern = ".*") -> Joints:
        """Hinges and slides by pattern; a free or ball joint by its exact name."""
        return self.select("joint", pattern)

    def actuators(self, pattern: Pattern = ".*") -> Actuators:
        return self.select("actuator", pattern)

    def bodies(self, pattern: Pattern = ".*") -> Bodies:
        return self.select("body", pattern)

    def sites(self, pattern: Pattern = ".*") -> Sites:
        return self.select("site", pattern)

    def geoms(self, pattern: Pattern = ".*") -> Geoms:
        return self.select("geom", pattern)

    def select(self, kind: str, which: Pattern | np.ndarray) -> Any:
        """Elements of any `kind` ("tendon", "camera", ...), by a pattern or an array of ids."""
        by_id = isinstance(which, np.ndarray)
        ids = np.asarray(which, int) if by_id else names.select(self.mj_model, kind, which)  # type: ignore[arg-type]
        return _SELECTIONS.get(kind, Selection)(self._world, kind, ids)

    def sensor(self, pattern: Pattern) -> jax.Array:
        """The readings of the model's own sensors, joined."""
        return self._world.sensors(names.select(self.mj_model, "sensor", pattern))

    def measure(self, type: str, on: Selection, reference: Selection | None = None) -> jax.Array:
        """`[element, size]`, from MuJoCo sensors of a `type` that are added to the model."""
        other = None if reference is None else (reference.kind, reference.one().names[0])
        known = names.names_of(self.mj_model, on.kind)
        sensors = [Sensor(type, (on.kind, known[i]), other) for i in on.ids]
        return self._world.added_sensors(sensors).reshape(len(on), -1)

    def rays(self, body: str, origins: Any, directions: Any) -> jax.Array:
        """`[ray]` metres, -1 for no hit; rays are fixed in `body`, and pass through it.

        `origins` and `directions` are static, `[3]` or `[ray, 3]`.
        """
        name = self.bodies(body).one().names[0]
        starts, ways = np.broadcast_arrays(np.atleast_2d(origins), np.atleast_2d(directions))
        if starts.shape[1:] != (3,) or not np.linalg.norm(ways, axis=1).all():
            raise InputError("Give each ray an origin and a non-zero direction, of 3 numbers each.")
        pairs = zip(starts.astype(float).tolist(), ways.astype(float).tolist(), strict=True)
        return self._world.added_sensors([Ray(name, tuple(a), tuple(b)) for a, b in pairs])

    def take_action(
        self,
        entries: int | Sequence[str],
        low: Any = -1.0,
        high: Any = 1.0,
        neutral: Any = 0.0,
        bins: Any = 0,
    ) -> jax.Array:
        """In an action term: claims the next entries of the action vector, and returns them, raw.

        Args:
            entries: How many, or a name for each.
            low, high: Their bounds, which the env reports and does not enforce.
            neutral: What they hold while the env settles, and before an episode's first step.
            bins: How many values each can take; 0 for a continuous entry.
        """
        if not self._world.reader.startswith("actions."):
            raise InputError("Only action terms take a share of the action. Read s.action instead.")
        labels = tuple(map(str, range(entries) if isinstance(entries, int) else entries))
        low, high, neutral, bins = (
            np.broadcast_to(np.asarray(part, float), len(labels))
            for part in (low, high, neutral, bins)
        )
        self._claims.append(Claim(labels, 0, low, high, neutral, bins.astype(int)))
        return self._world.claimed(len(self._claims) - 1, self._claims[-1])


class _Named(dict[str, Any]):
    """A dict whose missing key offers the nearest."""

    def __init__(self, what: str, values: Mapping[str, Any], note: str = "") -> None:
        super().__init__(values)
        self._what, self._note = what, note

    def __missing__(self, name: str) -> Any:
        fix = "" if self._note and not self else suggest(name, self)
        raise InputError(f"There is no {self._what} {name!r}{self._note}. {fix}".rstrip())


class _Data:
    def __init__(self, world: World) -> None:
        self._world = world

    def __getattr__(self, name: str) -> jax.Array:
        if name == "sensordata":
            model = self._world.setup.compiled.model
            return self._world.sensors(names.select(model, "sensor", ".*"))
        if name not in _DATA:
            raise AttributeError(f"Terms cannot read data.{name}. {suggest(name, _DATA)}")
        return self._world.read(name)


class _Model:
    def __init__(self, model: mujoco.MjModel, read: Callable[[str], Any], part: str = "") -> None:
        vars(self).update(_model=model, _read=read, _part=part)

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(f"s.model is read-only. Return Patch({name}=...) from an event.")

    def __getattr__(self, name: str) -> Any:
        if name == "opt":
            return _Model(self._model, self._read, "opt.")
        if name == model_fields.ENCODER_BIAS:
            return self._read(name)
        holder = self._model.opt if self._part else self._model
        if not hasattr(holder, name):
            raise AttributeError(f"The model has no field {name!r}. {suggest(name, dir(holder))}")
        value = getattr(holder, name)
        is_number = isinstance(value, np.ndarray | float) and name != "timestep"
        return self._read(self._part + name) if is_number else value


def _commands(world: World) -> _Named:
    pending = world.setup.program.commands.keys() - world.commands.keys()
    note = (
        " yet: at a start, commands are drawn in the order written, after reset events. A command "
        "can set the start itself, with start_at"
    )
    return _Named("command", world.commands, note if pending else "")


def _terminated_early(world: World) -> jax.Array:
    nodes = world.setup.program.terminations.values()
    counts = np.array([node.traits.ends == "termination" for node in nodes], bool)
    return world.tally.terminated & jnp.any(world.tally._fired[: len(counts)] & counts)


def _stored(world: World, labels: str) -> jax.Array:
    if world.setup.starts is None:
        raise InputError("The task has no stored starts. Give it some, with Task(starts=...).")
    return jnp.asarray(getattr(world.setup.starts, labels))[world.clock.start_row]


_ATTRIBUTES: dict[str, Callable[[World, np.ndarray], Any]] = {
    "qpos": lambda w, _: w.read("qpos"),
    "qvel": lambda w, _: w.read("qvel"),
    "action": lambda w, _: w.action,
    "dt": lambda w, _: w.setup.dt,
    "max_steps": lambda w, _: w.setup.max_steps,
    "steps": lambda w, _: w.tally.length,
    "total_steps": lambda w, _: w.clock.total_steps,
    "episode": lambda w, _: w.clock.episode,
    "env_index": lambda w, _: w.clock.env_index,
    "terminated": lambda w, _: w.tally.terminated,
    "terminated_early": lambda w, _: _terminated_early(w),
    "interval": lambda w, _: w.setup.dt / (1 if w.substep is None else w.setup.substeps),
    "truncated": lambda w, _: w.tally.truncated,
    "episode_return": lambda w, _: w.tally.episode_return,
    "reward": lambda w, _: w.reward,
    # Threefry takes any two words as a key, so a path's own stream costs no hashing.
    "key": lambda w, salt: as_key(w.step_key() ^ salt),
    "episode_key": lambda w, salt: as_key(w.clock.episode_key ^ salt),
    "shared_key": lambda w, salt: as_key(w.clock.root_key ^ salt),
    "noise": lambda w, _: w.setup.program.noise.read(w.numbers),
    "commands": lambda w, _: _commands(w),
    "curricula": lambda w, _: _Named("curriculum", w.curricula),
    "metrics": lambda w, _: _Named("metric", w.tally.metrics),
    "ended_by": lambda w, _: _Named("termination", w.tally.ended_by),
    "reward_sums": lambda w, _: _Named("reward", w.tally.reward_terms),
    "variant": lambda w, _: w.variant,
    "start_id": lambda w, _: _stored(w, "ids"),
    "task_id": lambda w, _: _stored(w, "task_ids"),
    "data": lambda w, _: _Data(w),
    "model": lambda w, _: _Model(w.setup.compiled.model, w.read),
    "nominal": lambda w, _: _Model(w.setup.compiled.model, w.nominal),
    "mj_model": lambda w, _: w.setup.compiled.model,
}
