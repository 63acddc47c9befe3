"""A run's stored deployment metadata, corrected for an export without running any of its code.

Two things can make the stored form untrue. A learner may have tuned a term's numbers since the run
began. And a record without `action_terms` states a formula whatever is wrapped around the term.
"""

import collections
import copy
import itertools
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mjxroll import terms
from mjxroll.scene.names import names_of
from mjxroll.support.errors import InputError
from mjxroll.task.compiled import Compiled
from mjxroll.taskfile.loader import build_task
from mjxroll.training import run_files
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.deployment.action_formulas import NO_FORMULA, setpoint_path
from mjxroll.training.deployment.metadata import default_qpos
from mjxroll.training.provenance import facts, task_record
from mjxroll.training.run import Run

Metadata = dict[str, Any]
_Arrays = dict[str, np.ndarray]

_COMPARED_ENVS = 512
_REFRESH = "Resume the run, which stores the metadata again even if it has ended, and export again."


def stored_deployment(run: Run) -> Metadata:
    """Returns the run's deployment metadata, without anything that was untrue in training."""
    metadata = copy.deepcopy(run._record["deployment"])
    is_first_form = "action_terms" not in metadata
    numbers, per_env = _from_checkpoint(run, with_model=is_first_form)
    if is_first_form:
        _check_observations(run, metadata)
        _restore_wrappers(run, metadata)
        _drop_what_the_model_contradicts(run, metadata, per_env)
    observed = {entry["name"]: entry["term"] for entry in metadata["observations"]}
    group = f"observations.{metadata['observation_group']}"
    metadata["tuned"] = _tuned({"actions": metadata["action_terms"], group: observed}, numbers)
    for entry in metadata["actions"]:
        if any(path.startswith(f"{entry['name']}.") for path in metadata["tuned"]):
            entry.update(NO_FORMULA)
    return metadata


def tuned_in_training(run: Run) -> dict[str, list[float] | None]:
    """Returns the tuned arguments of the actions, the commands and the policy's observations."""
    paths = "actions", "commands", f"observations.{run._record['policy']['group']['name']}"
    sections = {path: _nested(_below(run._record["task_facts"], path)) for path in paths}
    return _tuned(sections, _from_checkpoint(run, with_model=False)[0])


def _check_observations(run: Run, metadata: Metadata) -> None:
    """Raises if a first-release record counted a term with several arrays as one number."""
    sizes = [entry["stop"] - entry["start"] for entry in metadata["observations"]]
    if sum(sizes) != sum(map(math.prod, run._record["policy"]["group"]["shapes"])):
        raise InputError(f"{run.path} has stored a wrong layout of its observations. {_REFRESH}")


def _restore_wrappers(run: Run, metadata: Metadata) -> None:
    """Takes the whole action terms from the facts that the run keeps for resuming."""
    whole = _nested(_below(run._record["task_facts"], "actions"))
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
                stacklevel=4,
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


def _below(flat: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The facts at or under `path`, named by the rest of their path, with its leading dot."""
    return {k.removeprefix(path): v for k, v in flat.items() if f"{k}.".startswith(f"{path}.")}


def _nested(flat: Mapping[str, Any]) -> Any:
    """The inverse of `facts.flat`, for what `_below` gives."""
    if "" in flat:
        return flat[""]
    heads = list(dict.fromkeys(path.split(".")[1] for path in flat))
    if heads and heads == list(map(str, range(len(heads)))):
        return [_nested(_below(flat, f".{head}")) for head in heads]
    if ".term" in flat:
        return {head: _nested(_below(flat, f".{head}")) for head in heads}
    # A mapping's key may hold dots, as a pattern does. It ends where a term or a list begins.
    table: dict[str, dict[str, Any]] = {}
    for path, value in flat.items():
        prefixes = itertools.accumulate(f".{part}" for part in path.split(".")[1:])
        key = next((x for x in prefixes if f"{x}.term" in flat or f"{x}.0" in flat), path)
        table.setdefault(key[1:], {})[path.removeprefix(key)] = value
    return {key: _nested(inside) for key, inside in table.items()}


def _tuned(sections: Mapping[str, Any], numbers: _Arrays) -> dict[str, list[float] | None]:
    """The arguments whose numbers at the checkpoint are not those written; None if envs differ."""
    written, columns = _with_defaults(sections), collections.defaultdict(list)
    for name, values in numbers.items():
        columns[name.rpartition("[")[0]].append(values)
    tuned = {}
    for path, by_column in columns.items():
        found, wanted = np.stack(by_column, axis=-1), _below(written, path)
        if len(wanted) != len(by_column) or ".checksum" in wanted:  # its value is not stated
            continue
        if not np.allclose(found, np.array([*wanted.values()], float), rtol=1e-6, atol=0):
            tuned[path] = facts.written(found[0].tolist()) if (found == found[0]).all() else None
    return tuned


def _with_defaults(sections: Mapping[str, Any]) -> dict[str, Any]:
    """The flat form of written terms, with the arguments that built-in terms left out."""
    flat = {k: v for path, section in sections.items() for k, v in facts.flat(path, section)}
    for key, name in list(flat.items()):
        if key.endswith(".term") and name in terms.__all__:
            for argument in getattr(terms, name).__signature__.parameters.values():
                path = f"{key.removesuffix('.term')}.{argument.name}"
                if argument.default is not argument.empty and not _below(flat, path):
                    flat.update(facts.flat(path, facts.written(argument.default)))
    return flat


def _from_checkpoint(run: Run, with_model: bool) -> tuple[_Arrays, _Arrays]:
    """The envs' tunable numbers at the policy's checkpoint, and their own model fields if asked."""
    if (path := run._checkpoint()) is None:
        return {}, {}
    try:
        return checkpoints.tunable(path), checkpoints.per_env_model(path) if with_model else {}
    except InputError as error:  # the policy is whole, and the state seldom changes the export
        warnings.warn(
            "The export takes the task's numbers as written, without checking that the learner "
            f"left them so, since the envs' state in {path} cannot be read: {error}",
            stacklevel=2,
        )
        return {}, {}
