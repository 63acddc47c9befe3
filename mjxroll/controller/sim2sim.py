"""`sim2sim`: runs a controller's file in a plain MuJoCo loop, and compares it with mjxroll."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.controller.inputs import MEMORY
from mjxroll.controller.origin import Origin
from mjxroll.controller.plain_robot import PlainRobot, same_joints
from mjxroll.controller.reference import Reference
from mjxroll.controller.runtime import open_controller
from mjxroll.data.recording.episode import Episode, as_model, check_positive
from mjxroll.env.env import Env
from mjxroll.support.errors import InputError, check_count
from mjxroll.support.files import PathLike, as_path
from mjxroll.support.settings import located, mapping
from mjxroll.task.setup import whole_steps
from mjxroll.training import run_files
from mjxroll.training.provenance import task_record

MAX_STEPS = 1_000_000
_SECONDS = 10.0
_OTHER = "The other model"


def sim2sim(
    path: PathLike,
    model: Any = None,
    *,
    seconds: float | None = None,
    commands: Mapping[str, Any] | None = None,
    seed: int = 0,
    run: PathLike | None = None,
    env: Env | None = None,
) -> tuple[dict[str, Any], Episode]:
    """Runs one episode of an exported controller, with ONNX Runtime and C MuJoCo.

    The joints have PD drives with the gains and limits in the file's metadata. The run's own task
    and policy follow the same states, to give the targets that mjxroll would, and to judge the
    episode. So this runs code, as `Run.env` does.

    Args:
        path: The file that `export_controller` wrote.
        model: Another model of the robot: a path, XML text, an `MjSpec` or an `MjModel`. By
            default, the training model, without its randomisation.
        seconds: The longest that the episode may last. By default the task's limit, or else 10.
        commands: Name -> a value to hold. The task samples the others.
        seed: The random seed of the start and of the commands.
        run: The run, if it has moved since the export.
        env: The env, if the run's task was built in Python.

    Returns:
        A report, and the episode's poses. The report has `max_target_error`, the largest
        difference from mjxroll's targets, in rad for a hinge's position; `seconds`, `ended_by`,
        `return` and `metrics`; and `from_mjxroll`, the inputs that the plain loop cannot read.
    """
    session, metadata = open_controller(path)
    seconds = None if seconds is None else check_positive("sim2sim", "seconds", seconds)
    with located("commands"):
        commands = mapping(commands or {})
    other = None if model is None else as_model(model)
    origin = _origin(path, metadata["run"], run, env)
    steps = whole_steps(seconds or origin.env.task.episode_seconds or _SECONDS, metadata["dt"])
    if steps > MAX_STEPS:
        raise InputError(
            f"That is {steps:,} steps, and the limit is {MAX_STEPS:,}. Give fewer seconds."
        )
    if other is not None:
        with located(_OTHER):
            same_joints(other, origin.env.model)  # before anything compiles
    reference = Reference(
        origin, metadata, commands, other is not None, check_count("seed", seed, 0)
    )
    with located(_OTHER):
        robot = _robot(reference, metadata, other)
    sensors = {entry["name"]: robot.sensor(entry) for entry in metadata["inputs"]}

    memory, error = np.array(metadata["initial_memory"], np.float32), 0.0
    poses = [_pose(robot, reference, other is None)]
    ended_by: list[str] = []
    while not ended_by and len(poses) <= steps:
        given = {MEMORY: memory}
        for entry in metadata["inputs"]:
            sensor = sensors[entry["name"]]
            value = reference.readings[entry["name"]] if sensor is None else sensor()
            given[entry["name"]] = np.asarray(value, entry["dtype"]).reshape(entry["shape"])
        targets, _, memory = session.run(None, given)
        if not (np.isfinite(targets).all() and robot.step(targets)):
            ended_by = ["divergence"]
            break
        own = reference.follow(robot.state)
        error = np.max([error, *np.abs(targets - own) * reference.motors.units])
        poses.append(_pose(robot, reference, other is None))
        ended_by = _endings(reference)

    tally = reference.state.this_episode
    scene = {name: np.stack([pose[name] for pose in poses]) for name in poses[0]}
    episode = Episode.from_qpos(robot.model, scene.pop("qpos"), metadata["dt"], scene=scene)
    report = {
        "max_target_error": float(error) if episode.length else math.nan,
        "seconds": round(episode.seconds, 9),
        "ended_by": ended_by,
        "return": float(tally.episode_return),
        "metrics": {name: float(value) for name, value in tally.metrics.items()},
        "from_mjxroll": [
            entry["name"]
            for entry in metadata["inputs"]
            if sensors[entry["name"]] is None and not entry["path"].startswith("commands.")
        ],
    }
    return report, episode


def _origin(
    path: PathLike, stored: Mapping[str, Any], run: PathLike | None, env: Env | None
) -> Origin:
    """Finds the checkpoint that the controller was exported from."""
    if run is None:
        here = as_path(path).resolve().parent
        places = task_record.candidates(here, stored["written_in"], stored["path"])
        run = next((place for place in places if (place / run_files.RECORD).is_file()), None)
        if run is None:
            raise InputError(
                f"{path} was exported from the run {places[-1]}, which is not there. Give its "
                "folder with --run (run=...)."
            )
    checkpoint = run_files.run_of(as_path(run)) / run_files.CHECKPOINTS / str(stored["checkpoint"])
    origin = None
    if checkpoint.is_dir():
        origin = Origin.of(run, env, stored["overrides"], checkpoint.name)
    if origin is None or origin.fingerprint != stored["policy"]:
        raise InputError(
            f"{checkpoint} is gone, or is not the policy that {path} was exported from. Give the "
            "right run, or export this one again."
        )
    return origin


def _robot(
    reference: Reference, metadata: Mapping[str, Any], other: mujoco.MjModel | None
) -> PlainRobot:
    state, compiled = reference.state, reference.env._setup.compiled
    model = compiled.variant_model(int(state.variant)) if other is None else copy.copy(other)
    robot = PlainRobot(model, compiled.model, metadata)
    robot.data.time = float(state.sim["time"])
    for name in state.sim.keys() - {"time"} if other is None else ():
        getattr(robot.data, name)[:] = state.sim[name]
    robot.place(state.qpos, state.qvel)
    return robot


def _pose(robot: PlainRobot, reference: Reference, is_trained: bool) -> dict[str, np.ndarray]:
    """Returns what a video shows. On the training model, the mocap bodies follow the task's."""
    scene = reference.state.scene
    moved = ("mocap_pos", "mocap_quat") if is_trained else ()
    pose = {name: np.asarray(scene[name]) for name in (*moved, "overlays") if name in scene}
    for name in pose.keys() - {"overlays"}:
        setattr(robot.data, name, pose[name])
    return {"qpos": robot.data.qpos.copy(), **pose}


def _endings(reference: Reference) -> list[str]:
    """Returns the terminations that end the episode. The time limit is the caller's."""
    tally, nodes = reference.state.this_episode, reference.env._setup.program.terminations
    ignores = reference.env.task.ignore_terminations
    pairs = zip(nodes.items(), np.asarray(tally._fired), strict=False)
    return [
        name
        for (name, node), fired in pairs
        if fired and (node.traits.ends == "time_out" or not ignores)
    ]
