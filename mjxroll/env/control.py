"""Applies an action: runs the action terms and the physics substeps of one control step."""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.env import stages
from mjxroll.env.state import WORLD_RULES
from mjxroll.support.errors import InputError
from mjxroll.task.binding import Node
from mjxroll.task.patch import Patch
from mjxroll.view.tally import count_up
from mjxroll.view.targets import JointTarget
from mjxroll.view.term_calls import blame, run_term
from mjxroll.view.view import View
from mjxroll.view.world import World, shallow_copies


def act_and_simulate(world: World) -> jax.Array:
    """Runs one control step of physics, advances the clock, and returns the physics `Fault`."""
    program, held = world.setup.program, {}
    world.clock = world.clock.replace(tick=world.clock.tick + 1)
    for node in program.actions.values():
        if node.per_substep:
            held.update(_held_values(world, node))
        else:
            apply_action(world, node, run_term(world, node))
    if program.per_substep:
        fault = _simulate_each_substep(world, held)
    else:
        fault = world.simulate(world.setup.substeps)
    _count_step(world)
    return fault


def _count_step(world: World) -> None:
    world.tally = world.tally._replace(length=count_up(world.tally.length))
    world.clock = world.clock.replace(total_steps=count_up(world.clock.total_steps))


def _held_values(world: World, node: Node) -> dict[str, Any]:
    """Evaluates the terms inside `node` that are held for a whole step, such as a PD target."""
    if not node.per_substep:
        return {node.path: run_term(world, node)}
    return {k: v for child in node.children for k, v in _held_values(world, child).items()}


def _simulate_each_substep(world: World, held: dict[str, Any]) -> jax.Array:
    setup = world.setup
    world.update_constants()
    world.step_key()  # once, outside the loop

    def substep(carried: Any, index: jax.Array) -> tuple[Any, Any]:
        inner = world.fork()
        _load_loop_state(inner, *carried)
        inner.substep = index
        for node in setup.program.actions.values():
            if node.per_substep:
                apply_action(inner, node, run_term(inner, node, known=held))
        fault = inner.simulate(1, setup.refreshes_substeps)
        _count_step(inner)
        stages.measure(inner, per_substep=True)
        return _loop_state(inner), (fault, inner.data.get("contact_force"))

    # The first substep's action terms read only the kept fields; the rest just give the shapes.
    carried = (*setup.kinematic, *setup.forces) if setup.refreshes_substeps else setup.forces
    data = {
        name: world.read(name) if name in setup.kept else jnp.zeros(setup.data_shape(name))
        for name in carried
    }
    if "contact_force" in data:
        data["contact_force"] = data["contact_force"][-1:]
    world.replace_physics(world.sim, data)
    world.workspace = setup.new_workspace()
    end, (faults, contacts) = jax.lax.scan(substep, _loop_state(world), jnp.arange(setup.substeps))
    _load_loop_state(world, *end)
    world.workspace = None
    if contacts is not None:
        world.data["contact_force"] = contacts[:, 0]
    for name in setup.kinematic:  # now, or every fork of the world would refresh them again
        world.read(name)
    return faults.max()


def _loop_state(world: World) -> tuple[dict[str, Any], jax.Array]:
    """Returns what one substep passes to the next: the `per_substep` fields, and the metrics."""
    fields = {name: getattr(world, name) for name, rule in WORLD_RULES.items() if rule.per_substep}
    return {**fields, "workspace": world.workspace}, world.tally._metric_values


def _load_loop_state(world: World, fields: dict[str, Any], metrics: jax.Array) -> None:
    vars(world).update(shallow_copies(fields))
    world.tally = world.tally._replace(_metric_values=metrics)


def apply_action(world: World, node: Node, result: Any) -> None:
    with blame(node):
        if isinstance(result, JointTarget):
            result = result.to_patch(View(world, node.path))
        if not isinstance(result, Patch):
            controls = world.setup.compiled.model.nu
            if getattr(result, "shape", None) != (controls,):
                gave = f"shape {result.shape}" if hasattr(result, "shape") else repr(result)
                raise InputError(
                    f"The term returned {gave}. An action term returns the whole ctrl, of shape "
                    f"({controls},), a Patch such as s.actuators(...).set(ctrl=...), or a "
                    "JointTarget."
                )
            result = Patch(ctrl=result)
        world.apply(result)
