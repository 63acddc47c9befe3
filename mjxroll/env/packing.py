"""Between a `State`, which is stored, and a `World`, which terms run on."""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.env.state import State
from mjxroll.ops.masks import all_finite, finite_or_zero
from mjxroll.task.setup import Setup
from mjxroll.view.world import World


def unpack(setup: Setup, state: State, active: Any) -> World:
    world = World(setup, state._clock, state._numbers, active)
    world.sim = {**state.sim, "qpos": state.qpos, "qvel": state.qvel}
    world.model, world.data = dict(state.model), dict(state._data)
    world.carries, world.commands = dict(state.carries), dict(state.commands)
    world.curricula, world.tally = dict(state.curricula), state.this_episode
    world.action = state.action
    return world


def physics_of(world: World) -> dict[str, Any]:
    """The `State` fields that hold the world's physics, all brought up to date."""
    world.update_constants()
    sim = dict(world.sim)
    return {
        "qpos": sim.pop("qpos"),
        "qvel": sim.pop("qvel"),
        "sim": sim,
        "model": dict(world.model),
        "_data": {name: world.read(name) for name in world.setup.kept},
    }


def fields_of(world: World, obs: dict[str, Any], overlays: jax.Array | None) -> dict[str, Any]:
    """All the `State` fields that a world decides."""
    return {
        **physics_of(world),
        "obs": obs,
        "_overlays": finite_or_zero(overlays),
        "action": world.action,
        "commands": dict(world.commands),
        "curricula": dict(world.curricula),
        "carries": dict(world.carries),
        "this_episode": world.tally,
        "_clock": world.clock,
    }


def fields_at_start(
    world: World, obs: dict[str, Any], overlays: jax.Array | None
) -> dict[str, Any]:
    """The same, for an env that was just put somewhere.

    No policy gets a NaN from a bad start; the env's next step counts as diverged.
    """
    return {
        **fields_of(world, finite_or_zero(obs), overlays),
        "_bad_start": ~all_finite(obs),
        "_fresh": jnp.ones((), bool),
    }
