"""A run's stored deployment metadata, corrected for an export without running any of its code.

The stored form is untrue if a learner has tuned a term's numbers since the run began, and may be if
the first release wrote it.
"""

import collections
import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mjxroll import terms
from mjxroll.support.errors import InputError
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.deployment import first_release
from mjxroll.training.deployment.action_formulas import NO_FORMULA
from mjxroll.training.provenance import facts
from mjxroll.training.run import Run

_Arrays = dict[str, np.ndarray]


def stored_deployment(run: Run) -> dict[str, Any]:
    """Returns the run's deployment metadata, without anything that was untrue in training."""
    metadata = copy.deepcopy(run._record["deployment"])
    is_first_form = "action_terms" not in metadata
    numbers, per_env = _from_checkpoint(run, with_model=is_first_form)
    if is_first_form:
        first_release.correct(run, metadata, per_env)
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
    sections = {path: facts.nested(facts.below(run._record["task_facts"], path)) for path in paths}
    return _tuned(sections, _from_checkpoint(run, with_model=False)[0])


def _tuned(sections: Mapping[str, Any], numbers: _Arrays) -> dict[str, list[float] | None]:
    """The arguments whose numbers at the checkpoint are not those written; None if envs differ."""
    written, columns = _with_defaults(sections), collections.defaultdict(list)
    for name, values in numbers.items():
        columns[name.rpartition("[")[0]].append(values)
    tuned = {}
    for path, by_column in columns.items():
        found, wanted = np.stack(by_column, axis=-1), facts.below(written, path)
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
                if argument.default is not argument.empty and not facts.below(flat, path):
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
