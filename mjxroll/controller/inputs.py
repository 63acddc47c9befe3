"""A controller's named inputs, and how their arrays become the values of terms."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import terms
from mjxroll.controller.needs import Need
from mjxroll.controller.wiring import Reading
from mjxroll.scene.couplings import couplings_of
from mjxroll.scene.transmissions import actuators_of
from mjxroll.task.binding import Node
from mjxroll.training.deployment.metadata import written_term
from mjxroll.view.term_calls import as_strong_arrays, run_term
from mjxroll.view.view import View
from mjxroll.view.world import World

MEMORY = "memory"

_RESERVED = (MEMORY, f"next_{MEMORY}", "targets", "action")
_STATE_TERMS = {"qpos": terms.joint_pos, "qvel": terms.joint_vel}


@dataclasses.dataclass(frozen=True)
class Input:
    """One input of the ONNX model. `docs/controllers.md` describes the fields."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    term: Any
    path: str | None = None
    part: int = 0
    kind: str | None = None
    names: list[str] | None = None


class Inputs:
    """Everything that a controller could take, under labels for `Traced`.

    Equal readings share one label. Each joint's `qpos` and `qvel` have their own, for the terms
    that run kinematics, unless a reading holds them already.

    Attributes:
        shapes: Label -> the shapes of its value.
    """

    def __init__(self, example: World, readings: Sequence[Reading]) -> None:
        self._example, self._readings = example, {one.node.path: one for one in readings}
        self._first = {
            path: _first_equal(example, one, readings) for path, one in self._readings.items()
        }
        self.shapes: dict[Any, Any] = {}
        for path in dict.fromkeys(self._first.values()):
            node = self._readings[path].node
            self.shapes["reading", path] = jax.eval_shape(
                lambda node=node: read(example.fork(), node)
            )
        model = example.setup.compiled.model
        self._joints = [View(example, "").select("joint", np.array([i])) for i in range(model.njnt)]
        for field, (joint, one) in itertools.product(_STATE_TERMS, enumerate(self._joints)):
            self.shapes[field, joint] = jax.ShapeDtypeStruct((one._rows(field).size,), np.float32)

    def value(self, node: Node, given: Mapping[Any, Any]) -> Any:
        """Returns a reading's raw value."""
        return given["reading", self._first[node.path]]

    def joint_state(self, given: Mapping[Any, Any]) -> dict[str, jax.Array]:
        """Returns `qpos` and `qvel`."""
        model = self._example.setup.compiled.model
        qpos, qvel = (self._read_joints(given, factory) for factory in _STATE_TERMS.values())
        # A passive joint that mimics another has no encoder.
        for one in couplings_of(model):
            if model.eq_active0[one.equality] and not (
                one.inverted or actuators_of(model, one.follower)
            ):
                rest = model.qpos0[model.jnt_qposadr[[one.leader, one.follower]]]
                moved = qpos.get(one.leader, given["qpos", one.leader]) - rest[0]
                speed = qvel.get(one.leader, given["qvel", one.leader])
                curve = model.eq_data[one.equality, 4::-1]
                follows, slope = (_polynomial(x, moved) for x in (curve, np.polyder(curve)))
                qpos.setdefault(one.follower, rest[1] + follows)
                qvel.setdefault(one.follower, slope * speed)
        return {
            field: jnp.concatenate(
                [jnp.zeros(0), *(known.get(i, given[field, i]) for i in range(model.njnt))]
            )
            for field, known in (("qpos", qpos), ("qvel", qvel))
        }

    def _read_joints(self, given: Mapping[Any, Any], factory: Any) -> dict[int, jax.Array]:
        """Returns each joint that a `joint_pos` or `joint_vel` reading holds -> its `[1]` value."""
        found: dict[int, jax.Array] = {}
        for reading in self._readings.values():
            if reading.node.term.factory is factory and reading.needs.selected:
                joints, value = reading.needs.selected[1], self.value(reading.node, given)
                if value.shape == (len(joints),):
                    found |= {joint: value[i : i + 1] for i, joint in enumerate(joints)}
        return found

    def needed(self, labels: Collection[Any]) -> list[Input]:
        """Returns the inputs that hold these labels."""
        paths = [path for path in self._readings if ("reading", path) in labels]
        wanted = {}
        for path in paths:
            equals = (self._readings[x] for x, first in self._first.items() if first == path)
            wanted[path] = next((one.name for one in equals if one.name), None)
        kinds = {path: self._readings[path].node.term.factory.__name__ for path in paths}
        unnamed = [kinds[path] for path in paths if wanted[path] is None]
        names, taken = {}, set(_RESERVED)
        # Commands keep their names first, and then observations. The rest have their terms'.
        for path in sorted(paths, key=lambda x: (not x.startswith("commands."), not wanted[x])):
            is_clear = wanted[path] or unnamed.count(kinds[path]) == 1
            name = wanted[path] or kinds[path]
            names[path] = name if is_clear and name not in taken else path
            taken.add(names[path])
        found = [one for path in paths for one in self._inputs_of(path, names[path])]
        for field, factory in _STATE_TERMS.items():
            if joints := [i for i in range(len(self._joints)) if (field, i) in labels]:
                name = f"joints.{field}" if field in taken else field
                chosen = [self._joints[joint].names[0] for joint in joints]
                size = sum(self.shapes[field, joint].size for joint in joints)
                term = {"term": factory.__name__, "joints": chosen}
                found.append(Input(name, (size,), "float32", term, kind="joint", names=chosen))
        return found

    def labelled(self, inputs: Sequence[Input], given: Mapping[str, Any]) -> dict[Any, Any]:
        """Converts the arrays of `inputs`, by name, to values by label."""
        values: dict[Any, Any] = {}
        for one in inputs:
            if one.path is None:
                labels = self._state_labels(one)
                ends = np.cumsum([self.shapes[label].size for label in labels])[:-1]
                values.update(zip(labels, jnp.split(given[one.name], ends), strict=True))
            else:
                leaves, structure = jax.tree.flatten(self.shapes["reading", one.path])
                parts = (given[part.name] for part in inputs if part.path == one.path)
                arrays = [x.astype(leaf.dtype) for x, leaf in zip(parts, leaves, strict=True)]
                values["reading", one.path] = jax.tree.unflatten(structure, arrays)
        return values

    def at_start(self, inputs: Sequence[Input]) -> dict[str, np.ndarray]:
        """Returns the arrays of `inputs`, as the example has them."""

        def value(one: Input) -> jax.Array:
            if one.path is not None:
                node = self._readings[one.path].node
                return jax.tree.leaves(read(self._example.fork(), node))[one.part]
            labels = self._state_labels(one)
            return jnp.concatenate([getattr(self._joints[i], field).ravel() for field, i in labels])

        values = jax.jit(lambda: list(map(value, inputs)))()
        return {one.name: np.asarray(x, one.dtype) for one, x in zip(inputs, values, strict=True)}

    def _inputs_of(self, path: str, name: str) -> Iterator[Input]:
        """Yields an input for each array of a reading."""
        reading, kind, names = self._readings[path], None, None
        node = reading.node
        # Only a built-in term is known to give one row for each element that it selects.
        if (
            reading.needs.selected
            and node.section != "commands"
            and _is_built_in(node)
            and not node.children
        ):
            kind, ids = reading.needs.selected
            names = View(self._example, "").select(kind, np.array(ids)).names
        term, leaves = raw_term(reading.node), self.shapes["reading", path]
        for part, (keys, leaf) in enumerate(jax.tree.leaves_with_path(leaves)):
            label = jax.tree_util.keystr(keys, simple=True, separator=".")
            dtype = "uint8" if leaf.dtype == np.uint8 else "float32"
            yield Input(
                f"{name}.{label}" if label else name,
                leaf.shape,
                dtype,
                term,
                path,
                part,
                kind,
                names,
            )

    def _state_labels(self, one: Input) -> list[tuple[str, int]]:
        ids = {joint.names[0]: index for index, joint in enumerate(self._joints)}
        field = "qpos" if one.term["term"] == "joint_pos" else "qvel"
        return [(field, ids[name]) for name in one.names or ()]


def read(world: World, node: Node) -> Any:
    """Returns a reading as the simulator has it. Joint positions are absolute, as encoders give."""
    if node.section == "commands":
        return world.commands[node.path.removeprefix("commands.")]
    if node.term.factory is terms.joint_pos:
        node = dataclasses.replace(node, arguments={**node.arguments, "relative": False})
    return as_strong_arrays(run_term(world, node))


def raw_term(node: Node) -> dict[str, Any]:
    """Returns a reading's term as a task file writes it."""
    term = written_term(node.term)
    if node.term.factory is terms.joint_pos:
        term.pop("relative", None)
    return term


def _first_equal(example: World, reading: Reading, readings: Sequence[Reading]) -> str:
    """Returns the path of the first reading that always has the same value."""

    def identity(one: Reading) -> Any:
        node, numbers = one.node, example.setup.program.layout.numbers
        is_plain = node.section != "commands" and not any(
            inner.term.factory._assets or not _is_built_in(inner) for inner in node.walk()
        )
        if not is_plain or node.remembers or Need.CHANCE in one.needs.others:
            return node.path
        inside = [x for x in numbers if x.path.startswith(f"{node.path}.")]
        return raw_term(node), [np.asarray(example.numbers)[x.span].tolist() for x in inside]

    wanted = identity(reading)
    return next(one.node.path for one in readings if identity(one) == wanted)


def _is_built_in(node: Node) -> bool:
    return getattr(terms, node.term.factory.__name__, None) is node.term.factory


def _polynomial(coefficients: np.ndarray, x: jax.Array) -> jax.Array:
    """As `jnp.polyval`, whose loop would hide that most coefficients are 0."""
    return functools.reduce(lambda y, c: y * x + c, coefficients.tolist(), jnp.zeros_like(x))
