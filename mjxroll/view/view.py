"""`View`: the argument `s` that every term receives."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rotations
from mjxroll.ops.rng import as_key
from mjxroll.scene import names
from mjxroll.scene.added_sensors import Ray, Sensor
from mjxroll.scene.names import Pattern
from mjxroll.scene.terrain.ground import Ground, as_positions
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import count
from mjxroll.task.binding import salt
from mjxroll.task.setup import Claim
from mjxroll.view import ray_casting
from mjxroll.view.camera import pictures
from mjxroll.view.flexes import Flexes
from mjxroll.view.frames import Bodies, Geoms, Sites
from mjxroll.view.namespaces import (
    DATA,
    DataFields,
    ModelFields,
    Named,
    named_commands,
    named_reached,
)
from mjxroll.view.selections import Actuators, Joints, Selection
from mjxroll.view.world import World

_SELECTIONS = {"joint": Joints, "actuator": Actuators, "body": Bodies, "site": Sites, "geom": Geoms}

MAX_RAYS = 10_000
MAX_ACTION_ENTRIES = 100_000


class View:
    """A read-only view of one env: the first argument, `s`, of every term.

    Its values are always up to date with the latest step, event or reset. Units are MuJoCo's: SI,
    with angles in radians. A property whose shape is not stated is a scalar.
    """

    _world: World
    _path: str
    _claims: list[Claim]

    def __init__(self, _world: World, _path: str) -> None:
        vars(self).update(_world=_world, _path=_path, _claims=[])

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(f"s.{name} is read-only. To change an env, return a Patch from an event.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        known = [name for name in dir(self) if not name.startswith("_")]
        fix = f"Use s.data.{name}." if name in DATA else suggest(name, known)
        raise AttributeError(f"The view has no {name!r}. {fix}")

    @property
    def qpos(self) -> jax.Array:
        """`[nq]`, the generalised positions, in m and rad."""
        return self._world.read("qpos")

    @property
    def qvel(self) -> jax.Array:
        """`[nv]`, the generalised velocities, in m/s and rad/s."""
        return self._world.read("qvel")

    @property
    def action(self) -> jax.Array:
        """`[action_size]`, the policy's latest raw action. It is zero at an episode's start."""
        return self._world.action

    @property
    def dt(self) -> float:
        """Seconds per control step."""
        return self._world.setup.dt

    @property
    def interval(self) -> float:
        """The term's time step in seconds: `dt`, or the physics timestep if it runs per substep."""
        return self.dt / (1 if self._world.substep is None else self._world.setup.substeps)

    @property
    def max_steps(self) -> int | None:
        """The time limit in control steps, or None."""
        return self._world.setup.max_steps

    @property
    def steps(self) -> jax.Array:
        """The number of control steps in the current episode."""
        return self._world.tally.length

    @property
    def total_steps(self) -> jax.Array:
        """The number of calls of `step` over all episodes, valid or not. It is unsigned."""
        return self._world.clock.total_steps

    @property
    def episode(self) -> jax.Array:
        """The index of the current episode, from 0. It is unsigned."""
        return self._world.clock.episode

    @property
    def env_index(self) -> jax.Array:
        """This env's index among all envs, over every device and process."""
        return self._world.clock.env_index

    @property
    def terminated(self) -> jax.Array:
        """Whether this step terminated the episode, for terms that run after terminations."""
        return self._world.tally.terminated

    @property
    def truncated(self) -> jax.Array:
        """Whether this step truncated the episode, for terms that run after terminations."""
        return self._world.tally.truncated

    @property
    def terminated_early(self) -> jax.Array:
        """Whether the episode terminated for a reason other than a finite horizon's time limit."""
        return _terminated_early(self._world)

    @property
    def episode_return(self) -> jax.Array:
        """The sum of the raw rewards so far. Reward terms see it without the current step's."""
        return self._world.tally.episode_return

    @property
    def reward(self) -> jax.Array:
        """This step's summed raw reward, for terms that run after rewards."""
        return self._world.reward

    @property
    def key(self) -> jax.Array:
        """A random key for this term, which is new each time that the term runs."""
        return self._own_key(self._world.step_key())

    @property
    def episode_key(self) -> jax.Array:
        """A random key for this term, which stays the same throughout an episode."""
        return self._own_key(self._world.clock.episode_key)

    @property
    def shared_key(self) -> jax.Array:
        """A random key for this term, which is the same in all envs and at all times."""
        return self._own_key(self._world.clock.root_key)

    @property
    def noise(self) -> jax.Array:
        """The task's scale for observation noise. It is 0 when noise is off."""
        return self._world.setup.program.noise.read(self._world.numbers)

    @property
    def commands(self) -> Mapping[str, Any]:
        """Name -> that command's value."""
        return named_commands(self._world)

    @property
    def reached(self) -> Mapping[str, jax.Array]:
        """Name -> whether the latest step met that command's condition: `resample`'s `when`."""
        return named_reached(self._world)

    @property
    def curricula(self) -> Mapping[str, jax.Array]:
        """Name -> that curriculum's value."""
        return Named("curriculum", self._world.curricula)

    @property
    def metrics(self) -> Mapping[str, jax.Array]:
        """Name -> that metric's latest value."""
        return Named("metric", self._world.tally.metrics)

    @property
    def ended_by(self) -> Mapping[str, jax.Array]:
        """Name -> whether that termination fired in this step."""
        return Named("termination", self._world.tally.ended_by)

    @property
    def reward_sums(self) -> Mapping[str, jax.Array]:
        """Name -> that reward's sum over the episode."""
        return Named("reward", self._world.tally.reward_terms)

    @property
    def variant(self) -> jax.Array:
        """The index of the scene variant that this env has in this episode."""
        return self._world.variant

    @property
    def terrain(self) -> Ground:
        """The scene's terrain, for its `kinds`, `levels` and `size`."""
        if (ground := self._world.setup.compiled.ground) is None:
            raise InputError("The task has no terrain. Give its scene one, with `terrain`.")
        return ground

    @property
    def terrain_kind(self) -> jax.Array:
        """The index in `terrain.kinds` of the patch that this episode started on; else 0."""
        return _patch(self._world)[0]

    @property
    def terrain_level(self) -> jax.Array:
        """The level of the patch that this episode started on, or 0 with no terrain."""
        return _patch(self._world)[1]

    @property
    def origin(self) -> jax.Array:
        """`[3]`, the point on the ground at the centre of that patch, in m; else the world's."""
        ground = self._world.setup.compiled.ground
        if ground is None:
            return jnp.zeros(3)
        return jnp.asarray(ground.origins, float)[self.terrain_kind, self.terrain_level]

    @property
    def start_id(self) -> jax.Array:
        """The id of the stored start that this episode began from."""
        return _stored(self._world, "ids")

    @property
    def task_id(self) -> jax.Array:
        """The task id of the stored start that this episode began from."""
        return _stored(self._world, "task_ids")

    @property
    def data(self) -> Any:
        """`MjData`'s fields as whole arrays, such as `s.data.site_xpos`."""
        return DataFields(self._world)

    @property
    def model(self) -> Any:
        """`MjModel`'s fields with this env's own values, such as `s.model.body_mass`."""
        return ModelFields(self.mj_model, self._world.read)

    @property
    def nominal(self) -> Any:
        """Like `model`, but with the compiled values, before any event changed them."""
        return ModelFields(self.mj_model, self._world.nominal)

    @property
    def mj_model(self) -> mujoco.MjModel:
        """The compiled `MjModel`, for names, sizes and structure. It has no per-env values."""
        return self._world.setup.compiled.model

    @property
    def path(self) -> str:
        """This term's place in the task, such as "rewards.goal" or "events.push.event"."""
        return self._path

    def joints(self, pattern: Pattern = ".*") -> Joints:
        """Selects joints by name or regular expression. `.qpos` is `[joint]`, in rad or m.

        A pattern matches hinges and slides. To select a free or ball joint, give its exact name.
        """
        return self.select("joint", pattern)

    def actuators(self, pattern: Pattern = ".*") -> Actuators:
        """Selects actuators by name or regular expression. `.ctrl` is `[actuator]`."""
        return self.select("actuator", pattern)

    def bodies(self, pattern: Pattern = ".*") -> Bodies:
        """Selects bodies by name or regular expression. `.xpos` is `[body, 3]`, in m.

        To select the world body, give its exact name.
        """
        return self.select("body", pattern)

    def sites(self, pattern: Pattern = ".*") -> Sites:
        """Selects sites by name or regular expression. `.xpos` is `[site, 3]`, in m."""
        return self.select("site", pattern)

    def geoms(self, pattern: Pattern = ".*") -> Geoms:
        """Selects geoms by name or regular expression. `.contacts()` returns the forces on them."""
        return self.select("geom", pattern)

    def flexes(self, pattern: Pattern = ".*") -> Flexes:
        """Selects cloths, ropes and soft volumes. `.vertex_xpos` is `[vertex, 3]`, in m."""
        ids = names.match(pattern, names.flex_names(self.mj_model), "flex")
        return Flexes(self._world, "flex", np.array(ids))

    def select(self, kind: str, which: Pattern | np.ndarray) -> Any:
        """Selects model elements of any kind.

        Args:
            kind: The kind of element, such as "tendon" or "camera".
            which: A name, a regular expression, a list of them, or a NumPy array of ids.
        """
        if kind not in names.KINDS:
            raise InputError(f"There is no kind of element {kind!r}. {suggest(kind, names.KINDS)}")
        by_id = isinstance(which, np.ndarray)
        ids = np.asarray(which, int) if by_id else self._world.select(kind, which)  # type: ignore[arg-type]
        return _SELECTIONS.get(kind, Selection)(self._world, kind, ids)

    def sensor(self, pattern: Pattern) -> jax.Array:
        """Returns the `[size]` concatenated readings of the model's sensors that match."""
        return self._world.sensors(names.matching_ids(self.mj_model, "sensor", pattern))

    def measure(self, type: str, on: Selection, *, reference: Selection | None = None) -> jax.Array:
        """Adds a MuJoCo sensor to each selected element, and returns `[element, size]` readings.

        Args:
            type: The sensor's type as in MJCF, such as "gyro" or "framepos".
            on: The elements to measure, such as `s.sites("imu")`.
            reference: A selection of one element, for sensors that measure relative to a frame.
        """
        other = None if reference is None else (reference.kind, reference.one().names[0])
        known = names.names_of(self.mj_model, on.kind)
        sensors = [Sensor(type, (on.kind, known[i]), other) for i in on.ids]
        return self._world.added_sensors(sensors).reshape(len(on), -1)

    def rays(
        self, body: str, origins: Any, directions: Any, *, exclude: Pattern | None = None
    ) -> jax.Array:
        """Casts rays that are fixed in a body, and pass through that body.

        Args:
            body: The body's name.
            origins: `[3]` or `[ray, 3]` in the body's frame, in m. They must be static.
            directions: `[3]` or `[ray, 3]` in the body's frame. They must be static.
            exclude: Bodies that the rays also pass through, with all their descendants.

        Returns:
            `[ray]` distances to the nearest geom in m, or -1 where a ray hits nothing.
        """
        frame = self.bodies(body).one()
        starts, ways = np.broadcast_arrays(np.atleast_2d(origins), np.atleast_2d(directions))
        if starts.shape[1:] != (3,) or not np.linalg.norm(ways, axis=1).all():
            raise InputError("Give each ray an origin and a non-zero direction, of 3 numbers each.")
        count("The number of rays", len(starts), 1, MAX_RAYS)
        if exclude is not None:
            unseen = np.append(self.bodies(exclude).subtree.ids, frame.ids)
            ways = ways / np.linalg.norm(ways, axis=1, keepdims=True)
            offsets, turned = rotations.to_world(frame.xquat, jnp.array([starts, ways], float))
            return ray_casting.cast(self._world, frame.xpos + offsets, turned, unseen)
        name = frame.names[0]
        pairs = zip(starts.astype(float).tolist(), ways.astype(float).tolist(), strict=True)
        return self._world.added_sensors([Ray(name, tuple(a), tuple(b)) for a, b in pairs])

    def camera(
        self, name: str | int, width: int = 64, height: int = 64, mode: pictures.Mode = "rgb"
    ) -> jax.Array:
        """Returns what one of the model's cameras sees now. The term `camera` has the details."""
        return pictures.take(self._world, name, width, height, mode)

    def ground_height(self, xy: Any) -> jax.Array:
        """Returns the `[...]` heights of the terrain at `[..., 2]` world positions, in m.

        They are 0 if the scene has no `terrain`. Other geoms do not count as ground.
        """
        return self._world.ground_height(as_positions(xy))

    def take_action(
        self,
        entries: int | Sequence[str],
        low: Any = -1.0,
        high: Any = 1.0,
        *,
        neutral: Any = 0.0,
        bins: Any = 0,
    ) -> jax.Array:
        """Claims the next entries of the action vector for an action term.

        Args:
            entries: The number of entries, or a name for each.
            low, high: Their bounds, which the env reports but does not enforce.
            neutral: Their value while the env settles, and before an episode's first step.
            bins: The number of values of each discrete entry, or 0 for a continuous one.

        Returns:
            The `[entry]` raw values that the policy gave.
        """
        if self._world.section != "actions":
            raise InputError("Only action terms can call take_action. Read s.action instead.")
        size = entries if isinstance(entries, int) else len(entries)
        count("The number of action entries", size, 0, MAX_ACTION_ENTRIES)
        labels = tuple(map(str, range(entries) if isinstance(entries, int) else entries))
        low, high, neutral, bins = (
            np.broadcast_to(np.asarray(part, float), len(labels))
            for part in (low, high, neutral, bins)
        )
        self._claims.append(Claim(labels, 0, low, high, neutral, bins.astype(int)))
        return self._world.claimed(len(self._claims) - 1, self._claims[-1])

    def _own_key(self, words: jax.Array) -> jax.Array:
        # Threefry takes any two words as a key, so a path's own stream costs no hashing.
        return as_key(words ^ salt(self._path))


def _terminated_early(world: World) -> jax.Array:
    nodes = world.setup.program.terminations.values()
    counts = np.array([node.traits.ends == "termination" for node in nodes], bool)
    return world.tally.terminated & jnp.any(world.tally._fired[: len(counts)] & counts)


def _patch(world: World) -> jax.Array:
    """Returns the kind and the level, which are 0 until the first episode has begun."""
    return jnp.zeros(2, jnp.int32) if world.clock.patch is None else world.clock.patch


def _stored(world: World, labels: str) -> jax.Array:
    if world.setup.starts is None:
        raise InputError("The task has no stored starts. Give it some, with Task(starts=...).")
    return jnp.asarray(getattr(world.setup.starts, labels))[world.clock.start_row]
