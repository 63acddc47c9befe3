"""Converts between a `State`, which is stored, and a `World`, which terms run on.

The fields are those that `State` declares with `per_env`.
"""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.env.state import RULES, WORLD_RULES, State
from mjxroll.ops.masks import all_finite, finite_or_zero
from mjxroll.task.setup import Setup
from mjxroll.view.tally import Clock
from mjxroll.view.world import World, shallow_copies


def new_world_fields(setup: Setup, clock: Clock, numbers: jax.Array) -> dict[str, Any]:
    """Returns the attributes of a new env's `World`, before any term has run."""
    initial = {name: rule.initial(setup) for name, rule in WORLD_RULES.items()}
    return {**initial, "clock": clock, "numbers": numbers}


def unpack(setup: Setup, state: State, active: Any) -> World:
    """Returns a working copy of one env. Its physics runs only if `active`."""
    fields = {rule.world: getattr(state, name) for name, rule in RULES.items() if rule.world}
    fields["sim"] = {**state.sim, "qpos": state.qpos, "qvel": state.qvel}
    return World(setup, fields, active)


def physics_of(world: World) -> dict[str, Any]:
    """Returns the `State` fields that change along with the physics, brought up to date."""
    return _pack(world, [name for name, rule in RULES.items() if rule.per_substep])


def fields_of(world: World, obs: dict[str, Any], overlays: jax.Array | None) -> dict[str, Any]:
    """Returns every `State` field that the world holds, with the observations and overlays."""
    held = _pack(world, [name for name, rule in RULES.items() if rule.world])
    return {**held, "obs": obs, "_overlays": finite_or_zero(overlays)}


def fields_at_start(
    world: World, obs: dict[str, Any], overlays: jax.Array | None
) -> dict[str, Any]:
    """Returns `fields_of` for an env that was just reset or placed.

    Observations that are not finite become zeros, and the env's next step counts as diverged.
    """
    return {
        **fields_of(world, finite_or_zero(obs), overlays),
        "_bad_start": ~all_finite(obs),
        "_fresh": jnp.ones((), bool),
    }


def _pack(world: World, names: list[str]) -> dict[str, Any]:
    world.update_constants()
    fields = shallow_copies({name: getattr(world, RULES[name].world) for name in names})
    # A `State` holds `qpos` and `qvel` outside `sim`, and only the data that the next step needs.
    fields["qpos"], fields["qvel"] = fields["sim"].pop("qpos"), fields["sim"].pop("qvel")
    fields["_data"] = {name: world.read(name) for name in world.setup.kept}
    return fields
