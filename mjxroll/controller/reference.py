"""`Reference`: mjxroll's own env and policy, made to follow the states of another simulation."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mjxroll.controller.deployed_task import deployed
from mjxroll.controller.inputs import read
from mjxroll.controller.motors import Motors
from mjxroll.controller.origin import Origin
from mjxroll.env import packing, stepping
from mjxroll.env.control import act_and_simulate
from mjxroll.env.state import State
from mjxroll.physics import data_fields
from mjxroll.scene.scene import Scene
from mjxroll.scene.terrain.terrain import Terrain
from mjxroll.support.errors import InputError, suggest
from mjxroll.task.patch import Patch
from mjxroll.task.task import Task
from mjxroll.task.term import Static, term
from mjxroll.view.term_calls import run_term
from mjxroll.view.view import View
from mjxroll.view.world import Moment, World


class Reference:
    """One env of a run's task, on the nominal model, with no noise, latency or pushes.

    Attributes:
        env, state: The env, and its state at the other simulation's latest pose.
        readings: Name -> the value of each of the controller's inputs that is a term.
        motors: The task's `Motors`.
    """

    def __init__(
        self,
        origin: Origin,
        metadata: Mapping[str, Any],
        commands: Mapping[str, Any],
        on_flat_ground: bool,
        seed: int,
    ) -> None:
        task = _undisturbed(origin, _held(metadata, commands), on_flat_ground)
        self.env, state = origin.start(deployed(task, metadata["delays"], metadata["clocks"]), seed)
        while state.settling:
            state = self.env.step(state, np.zeros(self.env.action_size))
        self.state, self._policy, self._carry = state, origin.policy, origin.policy.initial_carry
        nodes = {node.path: node for node in self.env._setup.program.walk()}
        self._check(metadata, nodes)
        self._inputs = [x | {"node": nodes[x["path"]]} for x in metadata["inputs"] if x["path"]]
        start = packing.unpack(self.env._setup, state, True)
        start.moment = Moment.START
        self.motors, self._follow = Motors(start), jax.jit(self._step)
        with self.env._running():
            self.readings = jax.device_get(jax.jit(lambda: self._read(start))())

    def _check(self, metadata: Mapping[str, Any], nodes: Mapping[str, Any]) -> None:
        paths = {entry["path"] for entry in metadata["inputs"] if entry["path"]}
        if self.env.dt != metadata["dt"] or not paths <= nodes.keys():
            raise InputError(
                "The task has another dt, or other terms, than the controller was exported with. "
                "Give the same env, or export it again."
            )

    def follow(self, plain: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns mjxroll's targets for the latest state, and moves on to the state `plain`."""
        with self.env._running():
            self.state, self._carry, *found = self._follow(self.state, self._carry, plain)
            targets, self.readings = jax.device_get(found)
        return targets

    def _step(self, state: State, carry: jax.Array, plain: Mapping[str, Any]) -> tuple[Any, ...]:
        world = packing.unpack(self.env._setup, state, True)
        world.action, _, carry = self._policy(state.obs, carry=carry)
        with_motor_model = {
            path: self.motors.setpoints[path] for path in self.motors.with_motor_model
        }
        setpoints = {path: run_term(world.fork(), node) for path, node in with_motor_model.items()}
        act_and_simulate(world)  # for the controls, and for the forces that terms read
        targets = self.motors.clipped(self.motors.targets(world.read("ctrl"), setpoints))
        world.apply(Patch(**plain))
        world.clock = world.clock.replace(total_steps=state.total_steps)  # schedules stand still
        unobserved = dict(world.carries)
        state = state.replace(**stepping.finish_step(world)[-1])
        world.carries = unobserved
        return state, carry, targets, self._read(world)

    def _read(self, world: World) -> dict[str, jax.Array]:
        values = (jax.tree.leaves(read(world.fork(), x["node"]))[x["part"]] for x in self._inputs)
        return {x["name"]: value for x, value in zip(self._inputs, values, strict=True)}


def _held(metadata: Mapping[str, Any], commands: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Checks the commands to hold. Returns the task's name for each -> its value."""
    known = {x["name"]: x for x in metadata["inputs"] if x["path"] == f"commands.{x['name']}"}
    held = {}
    for name, value in commands.items():
        if name not in known:
            raise InputError(
                f"There is no command {name!r} to hold, as an input that is one array. "
                + suggest(name, known)
            )
        shape = known[name]["shape"]
        try:
            held[name] = np.asarray_chkfinite(value, float).reshape(shape)
        except (TypeError, ValueError):
            raise InputError(
                f"The command {name!r} is {value!r}. Give {int(np.prod(shape))} finite numbers."
            ) from None
    return held


@term
def _holding(s: View, value: Static[Any], dtype: str) -> np.ndarray:
    return np.array(value, dtype)


def _undisturbed(origin: Origin, held: Mapping[str, np.ndarray], on_flat_ground: bool) -> Task:
    """Returns the task with only the events that set a start or move a marker."""
    setup, task = origin.env._setup, origin.env.task
    randomising = {path for field, path in setup.writers if field not in data_fields.STATE}
    events = {
        name: task.events[name]
        for name, node in setup.program.events.items()
        if node.traits.when in ("reset", "observation") and node.path not in randomising
    }
    commands = dict(task.commands)
    for name, value in held.items():
        commands[name] = _holding(value.tolist(), setup.shapes[f"commands.{name}"].dtype.name)
    model = task.model
    if on_flat_ground and setup.compiled.ground is not None:
        if not isinstance(model, Scene):
            raise InputError("The task's terrain is part of its model. Leave the other model out.")
        model = dataclasses.replace(model, terrain=Terrain({"flat": {}}, levels=1))
    return task.replace(model=model, events=events, commands=commands)
