"""What a controller's file says about its inputs and its robot."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from mjxroll import terms
from mjxroll.controller.motors import Motor
from mjxroll.controller.program import Controller
from mjxroll.controller.runtime import CHECKSUM_KEY, FORMAT, KIND, METADATA_KEY, checksum
from mjxroll.support.printing import as_json
from mjxroll.terms.helpers.argument_types import per_name
from mjxroll.view.term_calls import run_term
from mjxroll.view.world import World

_SCALED = (terms.position_action, terms.velocity_action, terms.effort_action)


def describe(controller: Controller, example: World, **more: Any) -> dict[str, Any]:
    """Returns the metadata as plain values. No limit is None, as JSON has no infinity."""
    setup = example.setup
    metadata = {
        "kind": KIND,
        "version": FORMAT,
        "task": setup.task.name,
        "dt": setup.dt,
        "timestep": float(setup.compiled.model.opt.timestep),
        "inputs": list(map(dataclasses.asdict, controller.inputs)),
        "motors": list(map(dataclasses.asdict, controller.motors.motors)),
        "clocks": controller.wiring.clocks,
        "memory": [{"name": k, "start": a, "stop": b} for k, (a, b) in controller.memory.items()],
        "initial_memory": [0] * controller.memory_size,
        **more,
    }
    return json.loads(as_json(metadata))


def properties(metadata: dict[str, Any], controller: Controller, example: World) -> dict[str, str]:
    """Returns the model's properties: the metadata as JSON, and parts of it under mjlab's keys."""
    joints = [motor for motor in controller.motors.motors if motor.quantity != "ctrl"]
    commands = [one.name for one in controller.inputs if str(one.path).startswith("commands.")]
    flat: dict[str, Iterable[Any] | None] = {
        "joint_names": [motor.name for motor in joints],
        "joint_stiffness": [motor.kp for motor in joints],
        "joint_damping": [motor.kd for motor in joints],
        "default_joint_pos": [motor.default_position for motor in joints],
        "action_scale": _action_scales(example, joints),
        "observation_names": [one.name for one in controller.inputs],
        "command_names": commands,
    }
    rows = {key: _comma_separated(values) for key, values in flat.items() if values is not None}
    text = json.dumps(metadata)
    return {METADATA_KEY: text, CHECKSUM_KEY: checksum(text), **rows}


def _action_scales(example: World, joints: list[Motor]) -> list[float] | None:
    """Returns each joint's `scale`, 0 if it is not driven; or None if any driven one has none."""
    nodes = {node.path: node for node in example.setup.program.walk()}
    scales: dict[str, float] = {}
    for (path, _), claim in example.setup.claims.items():
        node = nodes.get(path)
        is_scheduled = f"{path}.scale" in example.setup.program.layout.scheduled
        if node is not None and node.term.factory in _SCALED and not is_scheduled:
            values = per_name(run_term(example.fork(), node.arguments["scale"]), claim.names, 1.0)
            scales.update(zip(claim.names, np.asarray(values), strict=True))
    if any(motor.driven and motor.name not in scales for motor in joints):
        return None
    return [scales.get(motor.name, 0.0) for motor in joints]


def _comma_separated(values: Iterable[Any]) -> str:
    text = io.StringIO()
    cells = (value if isinstance(value, str) else f"{value:.7g}" for value in values)
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")
