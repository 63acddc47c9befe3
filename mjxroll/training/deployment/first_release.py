"""Corrects the deployment metadata that a run of the first release has stored.

That release stated an action's formula whatever was wrapped around the term, and whatever the
per-env models were. Its metadata has no `action_terms`.
"""

import collections
import math
import warnings
from typing import Any

import numpy as np

from mjxroll.scene.names import names_of
from mjxroll.support.errors import InputError
from mjxroll.task.compiled import Compiled
from mjxroll.taskfile.loader import build_task
from mjxroll.training import run_files
from mjxroll.training.deployment.action_formulas import NO_FORMULA, setpoint_path
from mjxroll.training.deployment.metadata import default_qpos
from mjxroll.training.provenance import facts, task_record
from mjxroll.training.run import Run

Metadata = dict[str, Any]
_Arrays = dict[str, np.ndarray]

_COMPARED_ENVS = 512
_REFRESH = "Resume the run, which stores the metadata again even if it has ended, and export again."


def correct(run: Run, metadata: Metadata, per_env: _Arrays) -> None:
    """Corrects `metadata` in place. `per_env` holds the checkpoint's per-env model fields."""
    _check_observations(run, metadata)
    _restore_wrappers(run, metadata)
    _drop_what_the_model_contradicts(run, metadata, per_env)


def _check_observations(run: Run, metadata: Metadata) -> None:
    """Raises if a first-release record counted a term with several arrays as one number."""
    sizes = [entry["stop"] - entry["start"] for entry in metadata["observations"]]
    if sum(sizes) != sum(map(math.prod, run._record["policy"]["group"]["shapes"])):
        raise InputError(f"{run.path} has stored a wrong layout of its observations. {_REFRESH}")


def _restore_wrappers(run: Run, metadata: Metadata) -> None:
    """Takes the whole action terms from the facts that the run keeps for resuming."""
    whole = facts.nested(facts.below(run._record["task_facts"], "actions"))
    metadata["action_terms"] = whole
    drivers = collections.Counter(
        name for entry in metadata["actions"] for name in set(entry["names"]) if entry["target"]
    )
    for entry in metadata["actions"]:
        entry["limits"] = None  # they were not stored
        if not whole:
            continue
        name = max((x for x in whole if f"{entry['name']}.".startswith(f"actions.{x}.")), key=len)
        entry["term"] = whole[name]
        is_wrapped = entry["name"] != setpoint_path(f"actions.{name}", whole[name])
        is_shared = any(drivers[x] > 1 for x in entry["names"])
        if is_wrapped or is_shared or (entry["target"] == "position_change" and entry["clip"]):
            entry.update(NO_FORMULA)


def _drop_what_the_model_contradicts(run: Run, metadata: Metadata, per_env: _Arrays) -> None:
    """Corrects a first-release record, which ignored per-env models and control limits."""
    written = run._record["task_facts"]
    packed, is_shared = run._record["task"], [True] * len(metadata["joints"])
    paths = [path for path, _ in facts.flat("model", packed["tree"]["model"])] if packed else []
    has_variants = any(".variants." in path for path in paths)
    has_gears = any(path.removesuffix(".0").endswith(".gear") for path in paths)
    scene = _compiled_scene(run) if has_variants or has_gears else None
    if has_variants and scene is not None:
        is_shared = [default is not None for default in default_qpos(scene)]
    elif has_variants or (packed is None and _shows_variants(per_env)):
        is_shared = [False] * len(is_shared)
    metadata["default_qpos"] = [
        default if shared else None
        for default, shared in zip(metadata["default_qpos"], is_shared, strict=True)
    ]
    unknown = {x for x, shared in zip(metadata["joints"], is_shared, strict=True) if not shared}
    is_cut_short = (has_gears or packed is None) and _may_be_cut_short(run, scene)
    for entry in metadata["actions"]:
        about = written.get(f"{entry['name']}.about", "default")
        if entry["target"] == "position" and about == "default" and unknown & {*entry["names"]}:
            why = "the scene's variants may differ in their default pose"
        elif is_cut_short and entry["term"] and entry["term"]["term"] == "position_action":
            why = "the gears of its servos may have cut their targets short in training"
        elif written.get(f"{entry['name']}.normalized") and "actuator_ctrlrange" in per_env:
            why = "its envs differ in `ctrlrange`"
        else:
            continue
        if entry["target"] is not None:
            warnings.warn(
                f"The export of {run.path} states no formula for {entry['name']}, since {why}.",
                stacklevel=5,
            )
        entry.update(NO_FORMULA)


def _compiled_scene(run: Run) -> Compiled | None:
    """Compiles the run's scene without importing terms. None if its files are gone or changed."""
    packed = run._record["task"]
    tree = {name: packed["tree"][name] for name in ("version", "model")}
    try:
        task = build_task(task_record.unpack({**packed, "tree": tree}, run.path / run_files.RECORD))
        scene = Compiled.of(task, "native")
    except InputError:
        return None
    return scene if names_of(scene.model, "joint") == run._record["deployment"]["joints"] else None


def _may_be_cut_short(run: Run, scene: Compiled | None) -> bool:
    """The first release ignored a scene's gears in `ctrlrange`, which cut targets short."""
    trained = run._record["model_facts"]
    if scene is None:
        field, wanted = "actuator_gear", np.ones(trained["the model's nu"])
    else:
        field, wanted = "actuator_ctrlrange", scene.model.actuator_ctrlrange
    return bool(
        facts.shared_differences(trained, {facts.MODEL_CHECKSUM + field: facts.checksum(wanted)})
    )


def _shows_variants(per_env: _Arrays) -> bool:
    """Envs take the variants in turn, so their values repeat, which random samples do not."""
    for values in per_env.values():
        table = values.reshape(len(values), -1)[:_COMPARED_ENVS]
        table = table[:, (table != table[0]).any(axis=0)]
        periods = range(2, len(table) // 2 + 1)
        if any((table[period:] == table[:-period]).all(axis=0).any() for period in periods):
            return True
    return False
