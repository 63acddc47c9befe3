"""What a run records of its model, and how a model that is loaded later differs from that."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mjxroll.env.building.probe import probe
from mjxroll.env.env import Env
from mjxroll.support.errors import InputError
from mjxroll.task.setup import Setup
from mjxroll.task.task import Task
from mjxroll.training.provenance import facts, fingerprints, first_release


def of(setup: Setup) -> dict[str, Any]:
    """The entries for `run.json`."""
    return {
        "model_facts": facts.of_model(setup.compiled.model),
        "fingerprints": fingerprints.of(setup),
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """A clause for each edit, and for each difference that another machine could also cause."""
    known = {k: v for k, v in new["model_facts"].items() if not k.startswith(facts.MODEL_CHECKSUM)}
    edits, doubts = fingerprints.differences(old["fingerprints"], new["fingerprints"])
    return facts.shared_differences(old["model_facts"], known) + edits, doubts


def warn_if_edited(
    run: Path, record: Mapping[str, Any], env: Env, as_trained: Callable[[], Task] | None
) -> None:
    """Warns if the model, stored starts or assets of `env` are not those that the run trained on.

    Args:
        as_trained: Builds the task without the caller's overrides, if there were any.
    """
    found = _edits(record, env._setup)
    # What the caller's overrides or the options of another back end have changed is no edit.
    if found and (as_trained is not None or env.backend != record["backend"]):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # building `env` has given them
            try:
                task = env.task if as_trained is None else as_trained()
                found = _edits(record, probe(task, record["backend"])[0])
            except InputError:
                pass  # the overrides stand in for files that are gone, so `env` is what to compare
    if found:
        warnings.warn(
            f"The policy of {run} was trained on a different model, starts or assets: "
            f"{facts.some(found)}. A file has been edited since, or this version compiles it "
            "differently, so results may differ from the run's own.",
            stacklevel=4,
        )


def _edits(record: Mapping[str, Any], setup: Setup) -> list[str]:
    if "fingerprints" in record:
        edits, doubts = differences(record, of(setup))
        return edits + doubts
    edits, corrected = first_release.differences(record, setup)
    starts = (
        {name: value for name, value in known.items() if name.startswith(facts.OF_STARTS)}
        for known in (record["task_facts"], facts.of_task(setup))
    )
    return edits + facts.differences(*starts) + corrected
