"""Distinguishes a user's edit of a run's model from a correction made since the first release.

That release's runs have no fingerprints, only checksums of the most common fields.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mjxroll.scene import couplings
from mjxroll.scene.actuator_types import ForceLaw
from mjxroll.scene.scene import Scene
from mjxroll.task.compiled import Compiled
from mjxroll.task.setup import Setup
from mjxroll.training.provenance import facts


def differences(record: Mapping[str, Any], setup: Setup) -> tuple[list[str], list[str]]:
    """A clause for each edit, and for each difference that a correction can have caused."""
    old, model, corrected = record["model_facts"], setup.compiled.model, list(_unrecorded(setup))
    if old.get("the model's nbody", model.nbody) < model.nbody:
        # That release fused every fixed link, even one that a term names.
        model = Compiled.of(setup.task, record["backend"]).model
        if model.nbody < setup.compiled.model.nbody:
            corrected.append("the fixed links that terms name are bodies of their own")
    edits: list[str] = []
    excused = tuple(facts.MODEL_CHECKSUM + prefix for prefix in _corrected_fields(setup))
    for clause in facts.shared_differences(old, facts.of_model(model)):
        (corrected if clause.startswith(excused) else edits).append(clause)
    return edits, corrected


def _corrected_fields(setup: Setup) -> Iterator[str]:
    """The prefixes of the fields that this task's scene may have had wrong."""
    scene, model = setup.task.model, setup.compiled.model
    if not isinstance(scene, Scene):
        return
    added, changed = (
        {name for attributes in table.values() for name in attributes}
        for table in (scene.add_actuators, scene.actuators)
    )
    has_own_units = any(ForceLaw.of(model, i).has_own_units for i in range(model.nactuator))
    if "gear" in added | changed:
        yield from ("actuator_ctrlrange", "actuator_forcerange")
    if "kp" in changed and has_own_units:
        yield "actuator_biasprm"
    if "type" in changed:  # it took an intvelocity servo for a position servo, for example
        yield "actuator_"
    if couplings.couplings_of(model):
        yield "key_qpos"


def _unrecorded(setup: Setup) -> Iterator[str]:
    """The corrections that change nothing of which that release kept a checksum."""
    scene, model = setup.task.model, setup.compiled.model
    if not model.nkey and not np.allclose(couplings.rest_position(model), model.qpos0):
        yield "coupled joints start where their equalities put them"
    if isinstance(scene, Scene) and scene.collisions is not None:
        # That release left a flex's masks alone, which by default meet only the first rule's geoms.
        before = (model.geom_contype | model.geom_conaffinity) & 1
        now = model.flex_contype[:, None] & model.geom_conaffinity
        now |= model.flex_conaffinity[:, None] & model.geom_contype
        if ((now != 0) != (before != 0)).any():
            yield "flexes collide as the scene's `collisions` say"
