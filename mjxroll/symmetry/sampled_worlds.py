"""Runs a task's terms on random states and on their mirror images, with no physics in between.

Each state is independent of the last, so nothing chaotic can pull the two sides apart. The terms
are the task's own, so whatever they compute from the state needs no rule of its own.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.env import control, episodes
from mjxroll.physics import data_fields, model_fields
from mjxroll.physics.interface import ContactQuery
from mjxroll.scene.names import KIND_BY_PREFIX
from mjxroll.support.errors import InputError
from mjxroll.symmetry.model_mirror import Arrays, ModelMirror
from mjxroll.task.binding import Container, Node, salt
from mjxroll.task.patch import Command
from mjxroll.task.setup import Setup
from mjxroll.view.term_calls import blame, run_term
from mjxroll.view.world import Moment, World

SAMPLES = 256
_LEAST_STEPS = 4

Sample = dict[str, Any]
"""The `sim`, `data`, `model`, `action` and `steps` of a world."""


class _SampledWorld(World):
    """A world whose derived fields are given, and stay as they are."""

    def __init__(self, setup: Setup, sample: Sample) -> None:
        super().__init__(setup, episodes.example_fields(setup))
        self.numbers: jax.Array = self.numbers.at[setup.program.noise.span].set(0)
        self.curricula = dict.fromkeys(setup.program.curricula, jnp.ones(()))
        self.sim = {name: self.start(name) for name in setup.state_fields} | sample["sim"]
        self.data, self.model = dict(sample["data"]), dict(sample["model"])
        self.action, self.moment = sample["action"], Moment.START
        self.tally = self.tally._replace(length=sample["steps"])
        self.clock = self.clock.replace(tick=sample["steps"].astype(jnp.uint32))

    def derived(self, name: str) -> jax.Array:
        return self.data[name]

    def ground_height(self, xy: jax.Array) -> jax.Array:
        """Returns uneven ground that is its own mirror image, across either axis."""
        if self.setup.compiled.ground is None:
            return super().ground_height(xy)
        x, y = jnp.moveaxis(xy, -1, 0)
        return 0.2 * (jnp.cos(5 * x) + jnp.cos(7 * y) + jnp.cos(11 * x) * jnp.cos(3 * y))

    def outdate(self, field: str, when: Any = True) -> None:
        pass

    def warn_once(self, message: str) -> None:
        pass


def sample_pairs(setup: Setup, mirror: ModelMirror) -> tuple[Sample, Sample]:
    """Returns `[sample, ...]` random worlds, and their mirror images. Their actions are neutral."""
    rng = np.random.default_rng(0)
    states = [mirror.random_state(rng) for _ in range(SAMPLES)]
    shared = {
        "action": np.tile(setup.action("neutral"), (SAMPLES, 1)),
        "steps": rng.integers(1, (setup.max_steps or 1000) + 1, SAMPLES, dtype=np.int32),
    }

    def side(sims: list[Arrays], is_image: bool) -> Sample:
        data = _stacked([_derived(setup, mirror, sim) for sim in sims])
        if setup.contacts:
            forces = [_contact_force(setup, mirror, query, is_image) for query in setup.contacts]
            data["contact_force"] = np.stack(forces, axis=2)
        if "force_sensors" in data:
            _add_touches(mirror, data["force_sensors"], is_image)
        model = {name: _model_field(setup, mirror, name, is_image) for name in setup.model_fields}
        return {"sim": _stacked(sims), "data": data, "model": model, **shared}

    return side(states, False), side([mirror.state(sim) for sim in states], True)


def at_rest(setup: Setup, mirror: ModelMirror, like: Sample) -> Sample:
    """Returns one world in a pose that is its own mirror image."""
    one = jax.tree.map(lambda leaf: leaf[0], like)
    start = {name: setup.compiled.start[name][0] for name in one["sim"]}
    image = mirror.state(start)
    sim = {name: (value + image[name]) / 2 for name, value in start.items()}
    mujoco.mj_normalizeQuat(mirror.model, sim["qpos"])
    sim["mocap_quat"] = start["mocap_quat"]
    model = {x: np.asarray(_SampledWorld(setup, one).nominal(x)) for x in one["model"]}
    return one | {"sim": sim, "data": one["data"] | _derived(setup, mirror, sim), "model": model}


def effects(setup: Setup) -> Callable[[Sample], Arrays]:
    """Returns a function from worlds to their states after the action terms have set controls."""

    def one(sample: Sample) -> Any:
        world = _SampledWorld(setup, sample)
        world.commands = {
            name: jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), setup.shapes[node.path])
            for name, node in setup.program.commands.items()
        }
        for node in setup.program.actions.values():
            control.apply_action(world, node, run_term(world, node))
        return {name: world.sim[name] for name in sample["sim"]}

    return _batched(one)


def observations(
    setup: Setup, group: str, samples: tuple[Sample, Sample], mirror: Any
) -> list[dict[str, Any]]:
    """Returns the `[sample, ...]` value of each term of a group, in the worlds and in the images.

    `mirror` is the `Mirror`, which already knows how actions mirror.
    """
    nodes, commands = setup.program.observations[group], setup.program.commands
    actions = random_actions(setup)
    mirrored = np.asarray(mirror.action(actions))
    sides = [samples[0] | {"action": actions}, samples[1] | {"action": mirrored}]

    def step(memories: Any, row: jax.Array, pools: Any) -> tuple[Any, Any]:
        worlds = [_SampledWorld(setup, jax.tree.map(lambda x: x[row], pool)) for pool in pools]
        key = jax.random.key(row)
        for name, node in commands.items():
            # With other random numbers, a command that does not say how it mirrors fits nothing.
            for seed, world in enumerate(worlds):
                episode_key = jnp.array([seed, row], jnp.uint32)
                world.clock = world.clock.replace(episode_key=episode_key)
            for world, value in zip(worlds, _values(worlds, node, key, mirror), strict=True):
                world.commands[name] = value.value if isinstance(value, Command) else value
        for world, memory in zip(worlds, memories or (None, None), strict=True):
            world.clock = world.clock.replace(episode_key=world.clock.root_key)
            world.carries, world.moment = (
                ({}, Moment.START) if memory is None else (dict(memory), Moment.STEP)
            )
        values = {name: _values(worlds, node, key, mirror) for name, node in nodes.items()}
        return [world.carries for world in worlds], values

    def episode(rows: jax.Array, pools: Any) -> Any:
        memories, _ = step(None, rows[0], pools)
        values = jax.lax.scan(lambda old, row: step(old, row, pools), memories, rows[1:])[1]
        return jax.tree.map(lambda leaf: leaf[-1], values)

    carries = jax.eval_shape(lambda pools: step(None, jnp.int32(0), pools)[0][0], sides)
    steps = _LEAST_STEPS + max(_memory_length(node, carries) for node in nodes.values())
    rows = np.random.default_rng(1).integers(SAMPLES, size=(SAMPLES, steps), dtype=np.int32)
    rows[:, -1] = np.arange(SAMPLES)
    values = _batched(lambda rows: episode(rows, jax.tree.map(jnp.asarray, sides)))(rows)
    return [{name: values[name][side] for name in nodes} for side in range(2)]


def random_actions(setup: Setup) -> np.ndarray:
    """Returns `[sample, action]` actions, around the neutral one."""
    rng, bins = np.random.default_rng(2), setup.action("bins")
    unit = rng.uniform(size=(SAMPLES, len(bins)))
    around = setup.action("neutral") + (2 * unit - 1) * action_reach(setup)
    return np.where(bins > 0, np.floor(unit * bins), around)


def action_reach(setup: Setup) -> np.ndarray:
    """Returns `[action]`: half of each entry's range, or 1 if it has none."""
    width = setup.action("high") - setup.action("low")
    return np.where(np.isfinite(width), width / 2, 1)


def _batched(function: Any) -> Callable[[Any], Any]:
    jitted = jax.jit(jax.vmap(function))

    def run(batch: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return jax.device_get(jitted(batch))

    return run


def _values(worlds: list[_SampledWorld], node: Node, key: jax.Array, mirror: Any) -> list[Any]:
    """Runs a term in a world and in its image. One that says how it mirrors gets random values."""
    known: tuple[dict[str, Any], ...] = {}, {}
    for inner in _with_rules(node):
        scratch = worlds[0].fork()
        scratch.moment, scratch.carries = Moment.START, {}
        like = run_term(scratch, inner)
        like = like.value if isinstance(like, Command) else like
        value = _random_like(like, jax.random.fold_in(key, int(salt(inner.path)[0])))
        arguments = run_term(scratch, Container(inner.arguments))
        with blame(inner):
            assert inner.traits.mirror is not None
            image = inner.traits.mirror(value, mirror, **arguments)
            if jax.tree.map(jnp.shape, image) != jax.tree.map(jnp.shape, value):
                raise InputError("The term's `mirror` changes its shape. Return the same shape.")
        known[0][inner.path], known[1][inner.path] = value, image
    return [run_term(world, node, known=own) for world, own in zip(worlds, known, strict=True)]


def _with_rules(node: Node) -> Iterator[Node]:
    """Yields the outermost terms in `node` that say how they mirror."""
    if node.traits.mirror is not None:
        yield node
        return
    for child in node.children:
        yield from _with_rules(child)


def _random_like(like: Any, key: jax.Array) -> Any:
    leaves, structure = jax.tree.flatten(like)

    def sample(leaf: Any, key: jax.Array) -> jax.Array:
        noise, dtype = jax.random.normal(key, jnp.shape(leaf)), jnp.result_type(leaf)
        return (noise if jnp.issubdtype(dtype, jnp.floating) else noise > 0).astype(dtype)

    return jax.tree.unflatten(structure, map(sample, leaves, jax.random.split(key, len(leaves))))


def _memory_length(node: Node, carries: dict[str, Any]) -> int:
    """Returns an upper bound on the steps that it takes to fill the histories in a term."""
    own = max((x.shape[0] for x in jax.tree.leaves(carries.get(node.path)) if x.ndim), default=0)
    return own + max((_memory_length(child, carries) for child in node.children), default=0)


def _stacked(rows: list[Arrays]) -> Arrays:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _derived(setup: Setup, mirror: ModelMirror, sim: Arrays) -> Arrays:
    model, data = mirror.model, mirror.forward(sim)
    mujoco.mj_rnePostConstraint(model, data)
    mujoco.mj_subtreeVel(model, data)
    is_force = data_fields.force_sensor_mask(model)
    sensors = dict(zip(data_fields.SENSORS, (~is_force, is_force), strict=True))
    return {
        name: data.sensordata * sensors[name]
        if name in sensors
        else np.array(getattr(data, name)).reshape(setup.data_shape(name))
        for name in (*setup.kinematic, *setup.forces)
        if name != "contact_force"
    }


def _rng_of(*identity: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(identity).encode()))


def _source(mirror: ModelMirror, kind: str, index: int, is_image: bool) -> tuple[str, int]:
    """Returns the element whose random numbers this one gets: in the image, its partner's."""
    partners = mirror.partners["body" if kind == "subtree" else kind]
    other = int(partners[index]) if is_image else int(index)
    return (kind, other) if other >= 0 else (f"{kind} with no partner", int(index))


def _contact_force(
    setup: Setup, mirror: ModelMirror, query: ContactQuery, is_image: bool
) -> np.ndarray:
    """Returns made-up `[sample, substep, 3]` forces, which are zero in half of the samples."""
    on = _source(mirror, *query.on, is_image)
    others = [_source(mirror, *each, is_image) for each in query.against or ()]
    touches = _rng_of(on).uniform(size=(SAMPLES, 1, 1)) < 0.5
    rng = _rng_of(on, sorted(others), query.normal)
    force = touches * rng.normal(size=(SAMPLES, setup.substeps, 3))
    force *= 10 ** rng.uniform(0, 2, (SAMPLES, 1, 1))
    return -np.abs(force) if query.normal else force * (mirror.flip if is_image else 1)


def _add_touches(mirror: ModelMirror, readings: np.ndarray, is_image: bool) -> None:
    model = mirror.model
    for sensor in np.flatnonzero(model.sensor_type == int(mujoco.mjtSensor.mjSENS_TOUCH)):
        rng = _rng_of(_source(mirror, "site", model.sensor_objid[sensor], is_image))
        readings[:, model.sensor_adr[sensor]] = np.maximum(rng.normal(0, 30, SAMPLES), 0)


def _model_field(setup: Setup, mirror: ModelMirror, name: str, is_image: bool) -> np.ndarray:
    """Returns `[sample, ...]` values of a per-env field: each row scaled by a random factor."""
    nominal = model_fields.nominal(setup.compiled.model, name)
    prefix = name.partition("_")[0]
    kind = "dof" if prefix == "dof" else KIND_BY_PREFIX.get(f"{prefix}_")
    if kind not in mirror.partners or len(nominal) != len(mirror.partners[kind]):
        return np.broadcast_to(nominal, (SAMPLES, *nominal.shape))
    rows = [_source(mirror, kind, row, is_image) for row in range(len(nominal))]
    factors = np.array([_rng_of(name, row).uniform(0.5, 1.5, SAMPLES) for row in rows]).T
    return nominal * factors.reshape(factors.shape + (1,) * (nominal.ndim - 1))
