"""`Controller`: one control step as a pure function, from readings and memory to targets."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import terms
from mjxroll.controller import kinematics
from mjxroll.controller.deployed_task import without_keys
from mjxroll.controller.inputs import MEMORY, Input, Inputs
from mjxroll.controller.motors import Motors
from mjxroll.controller.needs import own_fields, value_of
from mjxroll.controller.tracing import Traced, union
from mjxroll.controller.wiring import READ_APART, Wiring
from mjxroll.env.control import apply_action
from mjxroll.env.state import WORLD_RULES
from mjxroll.learn.policy import Policy
from mjxroll.ops.masks import tree_where
from mjxroll.support.errors import InputError, is_key, listing
from mjxroll.view.term_calls import as_strong_arrays, run_term
from mjxroll.view.view import View
from mjxroll.view.world import Moment, World

OUTPUTS = ("targets", "action", f"next_{MEMORY}")
_OWN_SLOTS = ("steps", "action", "ctrl", "policy")
"""What the memory holds besides the terms' carries."""
_VARIANT, _MOCAP = ("variant",), ("mocap",)


class _OnTheRobot(World):
    """A world with no physics: the nominal model, and kinematics from the joints' readings."""

    def derived(self, name: str) -> jax.Array:
        if not self.data:
            self.data.update(kinematics.kinematics(self.setup.compiled.model, self.read))
        # Wiring has seen to it that no value depends on any other field.
        return self.data.get(name, jnp.zeros(self.setup.data_shape(name)))

    def update_constants(self) -> None:
        pass


class Controller:
    """A policy with the terms around it.

    Attributes:
        inputs: The readings that the targets depend on.
        memory: Name -> its `start` and `stop` in the flat memory, which begins as zeros.
        motors, wiring: The outputs, and the terms.
        variants: How many of the scene's variants may each give another controller.
    """

    def __init__(self, example: World, policy: Policy) -> None:
        self._example, self._policy = example, policy
        self._group = policy._architecture.group
        self.motors = Motors(example)
        self.wiring = Wiring(example, self._group.name, self.motors.setpoints.values())
        self._candidates = Inputs(example, self.wiring.readings)
        given: dict[Any, Any] = {
            **self._candidates.shapes,
            _VARIANT: example.variant,
            _MOCAP: {k: v for k, v in example.sim.items() if k.startswith("mocap")},
        }
        carries = jax.eval_shape(
            lambda values: self._observe(dict(zip(given, values, strict=True)), None).carries,
            list(given.values()),
        )
        slots = {
            "steps": example.tally.length,
            "action": example.action,
            "ctrl": example.read("ctrl"),
            "policy": policy.initial_carry,
            **carries,
        }
        self._whole = Traced.of(self._step, given | {(MEMORY, k): v for k, v in slots.items()})
        needed = self._needed()
        self.inputs: list[Input] = self._candidates.needed(needed)
        self._slots = {k: v for k, v in slots.items() if (MEMORY, k) in needed}
        sizes = [sum(x.size for x in jax.tree.leaves(slot)) for slot in self._slots.values()]
        ends = itertools.pairwise(np.cumsum([0, *sizes]).tolist())
        self.memory = dict(zip(self._slots, ends, strict=True))
        self.memory_size = sum(sizes)
        self.variants = example.setup.compiled.variants if _VARIANT in needed else 1
        self._check(needed)

    def __call__(self, given: Mapping[str, Any]) -> tuple[jax.Array, ...]:
        """Returns the `OUTPUTS`, for the `inputs` and the flat memory, by name."""
        targets, *others = self.unclipped(given, 0)
        return self.motors.clipped(targets), *others

    def unclipped(self, given: Mapping[str, Any], variant: Any) -> tuple[jax.Array, ...]:
        """The same for any variant, and before the targets are clipped."""
        values = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype), list(self._whole.inputs.values())
        )
        labelled = dict(zip(self._whole.inputs, values, strict=True))
        labelled |= self._candidates.labelled(self.inputs, given) | {_VARIANT: jnp.int32(variant)}
        for name, (start, _) in self.memory.items():
            leaves, structure = jax.tree.flatten(self._slots[name])
            starts = itertools.accumulate((math.prod(x.shape) for x in leaves), initial=start)
            parts = [
                given[MEMORY][at : at + x.size].reshape(x.shape).astype(x.dtype)
                for x, at in zip(leaves, starts, strict=False)
            ]
            labelled[MEMORY, name] = jax.tree.unflatten(structure, parts)
        targets, action, slots = self._whole(labelled)
        parts = jax.tree.leaves([slots[name] for name in self.memory])
        return targets, action, jnp.concatenate([x.ravel().astype(float) for x in parts if x.size])

    def cautions(self) -> list[str]:
        """Returns a sentence for each term that may not do what its author meant."""
        unused = {one.node.path for one in self.wiring.readings} | {*self.wiring.clocks}
        unused -= {one.path for one in self.inputs}
        unused -= {
            x for x in self.wiring.clocks for y in self.memory if f"{y}.".startswith(f"{x}.")
        }
        return [f"{k} {text}" for k, text in self.wiring.cautions.items() if k not in unused]

    def readings_at_start(self) -> dict[str, np.ndarray]:
        """Returns a plausible array for each of the `inputs`."""
        return self._candidates.at_start(self.inputs)

    def _needed(self) -> frozenset[Any]:
        """Returns the labels that the outputs depend on, now or through the memory."""
        *outputs, slots = self._whole.sources()
        needed = union(outputs) | {(MEMORY, "steps")}
        while (more := union([v for k, v in slots.items() if (MEMORY, k) in needed])) - needed:
            needed |= more
        return needed

    def _check(self, needed: frozenset[Any]) -> None:
        if _MOCAP in needed:
            raise InputError(
                f"{listing(node.path for node in self.wiring.kinematic)} needs the pose of a mocap "
                f"body, which a controller cannot compute. {READ_APART}"
            )
        for path, slot in self._slots.items():
            if any(is_key(x) or x.dtype == np.uint32 for x in jax.tree.leaves(slot)):
                raise InputError(
                    f"{path} keeps a key or a uint32 in its carry, which a controller's float32 "
                    "memory cannot hold. Use s.key for random numbers, and floats for the rest."
                )

    def _step(self, given: dict[Any, Any]) -> tuple[jax.Array, jax.Array, dict[str, Any]]:
        memory = {k[1]: v for k, v in given.items() if k[0] == MEMORY}
        is_first = memory["steps"] == 0
        # A history starts out filled with the first reading, so the start cannot be a constant.
        start, world = self._observe(given, None), self._observe(given, memory)
        for name in ("obs", "commands", "carries"):
            setattr(world, name, tree_where(is_first, getattr(start, name), getattr(world, name)))
        world.sim["ctrl"] = tree_where(is_first, start.sim["ctrl"], world.sim["ctrl"])
        carry = jnp.where(is_first, self._policy.initial_carry, memory["policy"])
        world.action, carry = self._policy._act_on_flat(self._group.flat(world.obs), carry)
        setpoints, known = {}, self._known(world, given)
        for path, node in self.motors.setpoints.items():
            setpoints[path] = run_term(world, node, known=known)
            if path not in self.motors.with_motor_model:
                apply_action(world, node, setpoints[path])
        ctrl = world.read("ctrl")
        slots = {
            "steps": memory["steps"] + 1,
            "action": world.action,
            "ctrl": ctrl,
            "policy": carry,
        }
        return self.motors.targets(ctrl, setpoints), world.action, slots | world.carries

    def _observe(self, given: dict[Any, Any], memory: dict[str, Any] | None) -> World:
        """Runs the commands and the observations: at the start, if there is no memory."""
        world = self._world(given, memory)
        program, known = world.setup.program, self._known(world, given)
        for name, node in program.commands_in_order():
            world.commands[name] = as_strong_arrays(value_of(run_term(world, node, known=known)))
        if memory is None:
            for node in self.motors.setpoints.values():
                run_term(world, node, trial=True, known=known)
        nodes = program.observations[self._group.name]
        values = {k: as_strong_arrays(run_term(world, v, known=known)) for k, v in nodes.items()}
        if not world.setup.is_dict(self._group.name):
            parts = [jnp.asarray(value, float).ravel() for value in values.values()]
            values = jnp.concatenate(parts)  # type: ignore[assignment]
        world.obs = {self._group.name: values}
        return world

    def _world(self, given: dict[Any, Any], memory: dict[str, Any] | None) -> World:
        example, setup = self._example, self._example.setup
        world = _OnTheRobot(
            setup,
            {
                **{name: rule.initial(setup) for name, rule in WORLD_RULES.items()},
                "clock": without_keys(example.clock).replace(own_variant=given[_VARIANT]),
                "numbers": example.numbers,
                "curricula": example.curricula,
            },
        )
        world.sim = {**self._candidates.joint_state(given), **given[_MOCAP]}
        world.sim |= {name: world.start(name) for name in ("ctrl", "time")}
        world.moment = Moment.START if memory is None else Moment.STEP
        if memory is not None:
            world.tally = dataclasses.replace(world.tally, length=memory["steps"])
            world.action = memory["action"]
            world.carries = {path: slot for path, slot in memory.items() if path not in _OWN_SLOTS}
            world.sim["time"] += memory["steps"] * setup.dt
            if "ctrl" in own_fields(setup):
                world.sim["ctrl"] = memory["ctrl"]
        return world

    def _known(self, world: World, given: dict[Any, Any]) -> dict[str, Any]:
        """Returns the path of each term that is a reading -> its value."""
        known = {}
        for reading in self.wiring.readings:
            node = reading.node
            known[node.path] = self._candidates.value(node, given)
            if node.term.factory is terms.joint_pos and node.written["relative"]:
                joints = View(world, node.path).joints(node.written["joints"])
                known[node.path] -= joints.default_qpos
        return known
