"""What the probe finds out about a task's terms, and the `Setup` and `Plan` that follow from it."""

import dataclasses
from typing import Any

import jax

from mjxroll.physics import data_fields, model_fields
from mjxroll.physics.interface import ContactQuery, Plan
from mjxroll.scene.added_sensors import Request
from mjxroll.task.setup import Claim, Setup


@dataclasses.dataclass
class Findings:
    """What one trace of the terms has found so far. `finished_setup` freezes it.

    Attributes:
        reads: The derived data fields that terms read.
        early_reads: Those of `reads` that are needed before a step's physics.
        substep_reads: Those of `reads` that are needed between substeps.
        writes: Field -> the rows that any term writes.
        missing: The sensors that terms need and the model lacks, in order.
        named_links: The fused links that terms name.
        skipped_links: Term's path -> the fused links that its pattern matches but leaves out.
        pixels: Path -> the size of the largest picture that a term takes.
        claims, contacts, motor_models, writers, warned, shapes: As in `Setup`.
    """

    reads: set[str] = dataclasses.field(default_factory=set)
    early_reads: set[str] = dataclasses.field(default_factory=set)
    substep_reads: set[str] = dataclasses.field(default_factory=set)
    writes: dict[str, set[int]] = dataclasses.field(default_factory=dict)
    missing: dict[Request, None] = dataclasses.field(default_factory=dict)
    named_links: set[str] = dataclasses.field(default_factory=set)
    skipped_links: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    pixels: dict[str, int] = dataclasses.field(default_factory=dict)
    claims: dict[tuple[str, int], Claim] = dataclasses.field(default_factory=dict)
    contacts: list[ContactQuery] = dataclasses.field(default_factory=list)
    motor_models: dict[int, str] = dataclasses.field(default_factory=dict)
    writers: dict[tuple[str, str], set[int]] = dataclasses.field(default_factory=dict)
    warned: set[str] = dataclasses.field(default_factory=set)
    shapes: dict[str, Any] = dataclasses.field(default_factory=dict)


def with_layout(setup: Setup, findings: Findings) -> Setup:
    """Returns `setup` with the action's layout and the terms' shapes that are known so far."""
    return dataclasses.replace(setup, claims=findings.claims, shapes=findings.shapes)


def finished_setup(setup: Setup, findings: Findings) -> Setup:
    """Returns `setup` with all findings, and with the fields that each env must store."""
    compiled, writes = setup.compiled, findings.writes

    def needed(name: str) -> bool:
        if name in data_fields.STATE_IF_PATCHED and name not in writes:
            return False
        return name in ("qpos", "qvel") or compiled.start[name].size > 0

    own = sorted({*compiled.variant_fields, *writes} - set(data_fields.STATE))
    rows = {name: writes.get(name, ()) for name in own}
    changed = model_fields.changes(compiled.variant_fields, rows)
    constants = model_fields.constants_of(compiled.model, changed, findings.reads)
    return dataclasses.replace(
        with_layout(setup, findings),
        contacts=tuple(findings.contacts),
        motor_models=findings.motor_models,
        writers={key: frozenset(rows) for key, rows in findings.writers.items()},
        warned=frozenset(findings.warned),
        images=_images(setup, findings),
        pixels=max(findings.pixels.values(), default=0),
        state_fields=tuple(filter(needed, data_fields.STATE)),
        model_fields=(*own, *constants),
        episodic_rows=_episodic_rows(setup, findings),
        constants=constants,
        kinematic=tuple(name for name in data_fields.KINEMATIC if name in findings.reads),
        forces=tuple(name for name in data_fields.FORCES if name in findings.reads),
        kept=tuple(sorted(findings.early_reads)),
        refreshes_substeps=not findings.substep_reads.isdisjoint(data_fields.KINEMATIC),
    )


def plan_of(setup: Setup) -> Plan:
    """Returns what the back end must compute."""
    return Plan(
        model=setup.compiled.model,
        spec=setup.compiled.spec,
        model_fields=tuple(filter(model_fields.is_physical, setup.model_fields)),
        constants=setup.constants,
        kinematic=setup.kinematic,
        forces=setup.forces,
        contacts=setup.contacts,
        forms=setup.compiled.varying_shapes,
    )


def _episodic_rows(setup: Setup, findings: Findings) -> dict[str, tuple[int, ...] | None]:
    """Returns the model rows that step events change, except those meant to outlast an episode."""
    temporary: dict[str, set[int]] = {}
    lasting: dict[str, set[int]] = {}
    for node in setup.program.events.values():
        lasts = node.traits.when == "startup" or any(inner.persistent for inner in node.walk())
        for (field, path), rows in findings.writers.items():
            if (
                path == node.path
                and field not in data_fields.STATE
                and (lasts or node.traits.when != "reset")
            ):
                (lasting if lasts else temporary).setdefault(field, set()).update(rows or {-1})
    left = {field: rows - lasting.get(field, set()) for field, rows in temporary.items()}
    return {
        field: None if -1 in rows else tuple(sorted(rows)) for field, rows in left.items() if rows
    }


def _images(setup: Setup, findings: Findings) -> dict[str, tuple[str, ...]]:
    """Returns group -> its terms that use a camera and still have a picture's two axes."""
    found = {
        group: tuple(
            name
            for name, node in terms.items()
            if any(leaf.ndim >= 2 for leaf in jax.tree.leaves(findings.shapes[node.path]))
            and any(inner.path in findings.pixels for inner in node.walk())
        )
        for group, terms in setup.program.observations.items()
    }
    return {group: names for group, names in found.items() if names}
