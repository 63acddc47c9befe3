"""Starts an episode: in a new env, after a reset, after settling, or after `set_state`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env import packing, stages
from mjxroll.env.curricula import advance_curricula
from mjxroll.env.delays import fill_history
from mjxroll.env.followers import following
from mjxroll.env.start_order import episode_variant, next_start
from mjxroll.env.state import RULES, WORLD_RULES, State
from mjxroll.env.terrain_starts import choose_patch, move_to_patch
from mjxroll.ops import rng
from mjxroll.ops.masks import tree_where
from mjxroll.ops.tiles import update_where
from mjxroll.task.binding import salt
from mjxroll.task.patch import Write, patch_of
from mjxroll.task.setup import Setup
from mjxroll.view.tally import Clock, VariantAssignment
from mjxroll.view.world import Moment, World

NEXT_IN_ORDER = -1
"""In place of a stored start's row, this lets the task's `start_order` choose."""


def create(
    setup: Setup,
    stagger: bool,
    root_key: jax.Array,
    groups: jax.Array,
    total_steps: jax.Array,
    env_index: jax.Array,
    numbers: jax.Array,
    start_row: jax.Array,
) -> State:
    """Returns the state of one new env, at the start of its first episode."""
    clock = first_clock(root_key, groups, env_index).replace(total_steps=total_steps)
    world = World(setup, packing.new_world_fields(setup, clock, numbers))
    run_startup(world)
    started = begin(world, start_row)
    if stagger and setup.max_steps is not None:
        key = rng.as_key(world.clock.episode_key ^ salt("stagger"))
        limit = 1 + rng.below(key, setup.max_steps)
        started["_clock"] = world.clock.replace(time_limit=limit)
    initial = {name: rule.initial(setup) for name, rule in RULES.items() if name not in started}
    return State(**{**initial, **started, "final_obs": started["obs"]})


def restart(setup: Setup, state: State, mask: jax.Array, start_row: Any = NEXT_IN_ORDER) -> State:
    """Starts the next episode if `mask` is true. The last step's reward and flags are kept."""

    def restarted() -> State:
        world = packing.unpack(setup, state, mask)
        advance_curricula(world)
        world.clock = world.clock.replace(episode=state.episode + 1)
        return state.replace(**begin(world, start_row))

    return update_where(mask, restarted, state)


def place(setup: Setup, state: State, mask: jax.Array, values: dict[str, jax.Array]) -> State:
    """Sets state fields to `values` in mid-episode, and refills delays and histories."""
    world = packing.unpack(setup, state, mask)
    world.moment = Moment.PLACED
    world.clock = world.clock.replace(tick=world.clock.tick + 1)
    cold = {name: jnp.zeros_like(v) for name, v in world.sim.items() if name == "qacc_warmstart"}
    world.replace_physics({**world.sim, **cold, **values}, {})
    fill_history(world)
    stages.run_events(world, "observation", trial=True)
    stages.init_carries(world)
    placed = packing.fields_at_start(world, *stages.observe(world, trial=True))
    return tree_where(mask, state.replace(**placed), state)


def first_clock(root_key: jax.Array, groups: Any, env_index: Any) -> Clock:
    never, unset = jnp.zeros((), jnp.uint32), jnp.zeros((), jnp.int32)
    return Clock(
        env_index=jnp.asarray(env_index, jnp.int32),
        episode=never,
        total_steps=never,
        tick=never,
        time_limit=unset,
        groups=jnp.asarray(groups, jnp.uint32),
        start_row=unset,
        root_key=root_key,
        episode_key=root_key,
    )


def example_fields(setup: Setup, clock: Clock | None = None) -> dict[str, Any]:
    """Returns the attributes of a `World` with the task's own numbers, for use outside an `Env`."""
    clock = clock or first_clock(jnp.zeros(2, jnp.uint32), 1, 0)
    return packing.new_world_fields(setup, clock, jnp.asarray(setup.program.values, float))


def run_startup(world: World) -> None:
    """Runs once for each env: loads its model, then runs its curricula and startup events."""
    setup = world.setup
    world.clock = world.clock.replace(
        assignment=VariantAssignment(setup.task.group_size, setup.compiled.variants)
    )
    _load_start_state(world, NEXT_IN_ORDER)
    _load_nominal_model(world)
    # No episode has finished, so a curriculum sees zeros for a command, itself or a later one.
    world.curricula = dict.fromkeys(setup.program.curricula, jnp.zeros(()))
    world.commands = {
        name: jax.tree.map(_zeros, setup.shapes[node.path])
        for name, node in setup.program.commands.items()
    }
    stages.update_curricula(world)
    world.commands = {}
    stages.run_events(world, "startup")


def _load_nominal_model(world: World) -> None:
    world.model = {name: world.nominal(name) for name in world.setup.model_fields}
    for name in world.setup.compiled.variant_fields:
        world.outdate(name)


def _change_variant(world: World, changed: jax.Array) -> None:
    """Loads the new variant's model, and reruns the startup events with their first samples."""
    world.update_constants()
    fresh = world.fork()
    fresh.active, fresh.carries = world.active & changed, {}
    fresh.clock = world.clock.replace(episode_key=_episode_key(world, 0))
    _load_nominal_model(fresh)
    stages.run_events(fresh, "startup")
    fresh.update_constants()
    world.model = tree_where(changed, fresh.model, world.model)


def begin(world: World, start_row: Any) -> dict[str, Any]:
    """Starts the episode that the clock names, and returns the `State` fields that change."""
    setup, settle_steps = world.setup, world.setup.task.settle_steps
    variant = world.clock.own_variant
    exhausted = _load_start_state(world, start_row)
    if variant is not None:
        _change_variant(world, world.variant != variant)
    for field, rows in setup.episodic_rows.items():
        nominal = world.nominal(field)
        value = nominal if rows is None else nominal[np.array(rows)]
        world.apply(patch_of(Write(field, rows, value)))
    world.clock = world.clock.replace(patch=choose_patch(world))
    move_to_patch(world)
    # An env that settles runs its commands again afterwards, and only that run counts.
    with following(world):
        stages.start_commands(world, before_events=True, trial=settle_steps > 0)
    with following(world):
        stages.run_events(world, "reset")
    with following(world):
        stages.start_commands(world, before_events=False, trial=settle_steps > 0)
    fill_history(world)
    ids = None if setup.starts is None else jnp.asarray(setup.starts.ids)
    return {
        **_first_observation(world, trial=settle_steps > 0),
        "waiting": exhausted,
        "_settle_left": jnp.where(exhausted, 0, jnp.int32(settle_steps)) if settle_steps else None,
        "start_id": None if ids is None else ids[world.clock.start_row],
    }


def begin_settled(world: World) -> dict[str, Any]:
    """Starts the episode after settling, keeping the physics state and its forces."""
    _zero_episode(world)
    stages.update_commands(world)
    return _first_observation(world, trial=False)


def _first_observation(world: World, trial: bool) -> dict[str, Any]:
    stages.run_events(world, "observation", trial)
    stages.init_carries(world)
    return packing.fields_at_start(world, *stages.observe(world, trial))


def _load_start_state(world: World, start_row: Any) -> jax.Array:
    """Loads the episode's start state. Returns whether the stored starts have run out."""
    setup, task, clock = world.setup, world.setup.task, world.clock
    world.clock = clock.replace(
        episode_key=_episode_key(world, 0 if task.fixed_seed else clock.episode),
        time_limit=jnp.int32(setup.max_steps or 0),
    )
    _zero_episode(world)
    stored, exhausted = {}, jnp.zeros((), bool)
    if setup.starts is not None:
        row, exhausted = next_start(setup, world.clock, len(setup.starts))
        chosen = start_row != NEXT_IN_ORDER
        row, exhausted = jnp.where(chosen, start_row, row), jnp.where(chosen, False, exhausted)
        world.clock = world.clock.replace(start_row=row.astype(jnp.int32))
        stored = {name: jnp.asarray(x, float)[row] for name, x in setup.starts.fields.items()}
    world.clock = world.clock.replace(own_variant=episode_variant(setup, world.clock))
    sim = {name: stored.get(name, world.start(name)) for name in setup.state_fields}
    world.replace_physics(sim, {})
    return exhausted


def _episode_key(world: World, episode: Any) -> jax.Array:
    group = world.clock.env_index // world.setup.task.group_size
    return rng.fold_words(rng.fold_words(world.clock.root_key, group), episode)


def _zero_episode(world: World) -> None:
    world.moment, world.reward = Moment.START, jnp.zeros(())
    world.clock = world.clock.replace(tick=jnp.zeros((), jnp.uint32))
    for name, rule in WORLD_RULES.items():
        if rule.per_episode:
            setattr(world, name, rule.initial(world.setup))


def _zeros(shape: jax.ShapeDtypeStruct) -> jax.Array:
    return jnp.zeros(shape.shape, float if np.dtype(shape.dtype).kind == "f" else shape.dtype)
