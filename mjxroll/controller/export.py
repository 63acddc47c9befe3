"""`export_controller`: everything between a robot's sensors and its motors, as one ONNX file."""

import warnings
from typing import Any

from mjxroll.controller import conversion, metadata
from mjxroll.controller.deployed_task import deployed
from mjxroll.controller.latency import kept_delays
from mjxroll.controller.origin import Origin
from mjxroll.controller.program import Controller
from mjxroll.controller.runtime import KIND, check_destination, require, write_model
from mjxroll.controller.unsensed import unsensed
from mjxroll.env import packing
from mjxroll.env.env import Env
from mjxroll.support.errors import listing
from mjxroll.support.files import PathLike, as_path
from mjxroll.taskfile.config import Overrides
from mjxroll.training.provenance import facts, task_record
from mjxroll.view.world import Moment, World


def export_controller(
    path: PathLike,
    run: PathLike,
    *,
    env: Env | None = None,
    overrides: Overrides = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Exports a run's policy, with the terms around it, as an ONNX model for a real robot.

    The model takes one named input for each reading and command, and `memory`. It returns
    `targets`, with one entry for each of the metadata's `motors`, the policy's raw `action`, and
    `next_memory`. There is no batch axis. Noise and simulated latency are left out.

    This runs code, as `Run.env` does: the modules of the run's own terms and network are imported.

    Args:
        path: The file to write. Its suffix must be `.onnx`.
        run: The folder that `train` wrote, or a `Run`.
        env: The env, if the run's task was built in Python.
        overrides: Changes to the run's task, as for `make`.
        overwrite: Whether to replace an existing file.

    Returns:
        The metadata, which the model holds too, as JSON under the key "mjxroll".
    """
    check_destination(path, KIND, overwrite)
    require("jax2onnx")
    origin = Origin.of(run, env, overrides)
    own, example = _start(origin, {})
    group = origin.policy._architecture.group.name
    delays = kept_delays(example, origin.env._setup.program, group)
    if any(delays.values()):
        own, example = _start(origin, delays)
    controller = Controller(example, origin.policy)
    with own._running():
        hidden, readings = unsensed(controller, example), controller.readings_at_start()
    model = conversion.to_onnx(controller, readings)

    folder = as_path(path).resolve().parent
    stored = {
        "path": task_record.relative(origin.run.path.resolve(), folder),
        "written_in": str(folder),
        "checkpoint": int(as_path(origin.run).name),
        "policy": origin.fingerprint,
        "overrides": facts.written(overrides),
    }
    described = metadata.describe(controller, example, delays=delays, unsensed=hidden, run=stored)
    write_model(path, model, metadata.properties(described, controller, example), overwrite)
    if hidden:
        warnings.warn(
            f"The policy reads {listing(hidden)}, which a robot's own sensors cannot measure. "
            "Supply them from a state estimator or a tracker, or distil a student that does not "
            "read them.",
            stacklevel=2,
        )
    for caution in controller.cautions():
        warnings.warn(caution, stacklevel=2)
    return described


def _start(origin: Origin, delays: dict[str, int]) -> tuple[Env, World]:
    env, state = origin.start(deployed(origin.env.task, delays))
    world = packing.unpack(env._setup, state, True)
    world.moment = Moment.START
    return env, world
