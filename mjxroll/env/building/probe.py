"""The probe: traces every term once, without physics, to check it and find what it needs."""

import dataclasses
import itertools
import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.env import episodes, stages, stepping
from mjxroll.env.building.start_overlaps import start_overlaps
from mjxroll.env.building.task_warnings import warn_of_likely_mistakes
from mjxroll.env.control import act_and_simulate
from mjxroll.physics import data_fields, model_fields
from mjxroll.physics.interface import ContactQuery, Plan
from mjxroll.scene import overlaps
from mjxroll.scene.added_sensors import ENABLED_BY, Request
from mjxroll.scene.names import Pattern
from mjxroll.scene.transmissions import control_bounds
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.task import field_warnings
from mjxroll.task.compiled import Compiled
from mjxroll.task.patch import Patch
from mjxroll.task.program import Program
from mjxroll.task.setup import Claim, Setup
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task
from mjxroll.view.term_calls import blame, run_term
from mjxroll.view.view import View
from mjxroll.view.world import Moment, World, written


@dataclasses.dataclass
class _Findings:
    """What one trace of the terms has found so far. `_finished_setup` freezes it.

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


class _Probe(World):
    """A world that returns zeros in place of physics, and records what the terms ask for."""

    def __init__(self, setup: Setup, findings: _Findings) -> None:
        super().__init__(setup, episodes.example_fields(setup))
        self.findings = findings

    def select(self, kind: str, pattern: Pattern) -> np.ndarray:
        fused = self.setup.compiled.fused
        if kind == "body" and fused.names:
            named, skipped = fused.matching(pattern)
            self.findings.named_links.update(named)
            if skipped:
                self.findings.skipped_links[self.path] = skipped
        return super().select(kind, pattern)

    def derived(self, name: str) -> jax.Array:
        self.findings.reads.add(name)
        if self.substep is not None:
            self.findings.substep_reads.add(name)
        # A curriculum's positions are refreshed when it runs; its forces cannot be.
        if self.section == "actions" or (
            self.section == "curricula" and name in data_fields.FORCES
        ):
            self.findings.early_reads.add(name)
        if name in ENABLED_BY:
            self._require([ENABLED_BY[name]])
        return jnp.zeros(self.setup.data_shape(name))

    def contact_forces(self, queries: Sequence[ContactQuery]) -> jax.Array:
        self.findings.contacts += [one for one in queries if one not in self.findings.contacts]
        self.derived("contact_force")
        return jnp.zeros((self.setup.substeps, len(queries), 3))

    def added_sensors(self, requests: Sequence[Request]) -> jax.Array:
        if self._require(requests):
            return super().added_sensors(requests)
        return jnp.zeros(sum(request.size for request in requests))

    def claimed(self, index: int, claim: Claim) -> jax.Array:
        claims = self.findings.claims
        offset = sum(len(earlier.names) for earlier in claims.values())
        claims.setdefault((self.path, index), dataclasses.replace(claim, offset=offset))
        return jnp.zeros(len(claim.names))

    def expected_shapes(self, path: str, value: Any) -> Any:
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), value)
        return self.findings.shapes.setdefault(path, shapes)

    @property
    def writers(self) -> Mapping[tuple[str, str], Collection[int]]:
        return self.findings.writers

    @property
    def motor_models(self) -> Mapping[int, str]:
        return self.findings.motor_models

    def note_motor_model(self, joint: int, quantity: str) -> None:
        self.findings.motor_models.setdefault(joint, quantity)

    def note_picture(self, pixels: int) -> None:
        self.findings.pixels[self.path] = max(pixels, self.findings.pixels.get(self.path, 0))

    def warn_once(self, message: str) -> None:
        if message not in self.findings.warned:
            self.findings.warned.add(message)
            warnings.warn(message, stacklevel=3)

    def apply(self, patch: Patch) -> None:
        model = self.setup.compiled.model
        for write in patch._writes:
            if write.field in (*data_fields.KINEMATIC, *data_fields.FORCES):
                raise InputError(
                    f"The term sets {write.field}, which MuJoCo computes from the state. "
                    + suggest(write.field, data_fields.STATE)
                )
            if write.field not in data_fields.STATE:
                model_fields.check_exists(model, write.field)
            old = jnp.asarray(self.read(write.field))
            rows = write.rows or range(len(old) if old.ndim else 0)
            if write.field not in data_fields.STATE:
                types = self.setup.compiled.variant_fields.get("geom_type")
                model_fields.check_per_env(model, write.field, rows, types)
                _check_takes_effect(model, write.field, list(rows))
                _check_leaves_terrain(self.setup.compiled, write.field, rows)
            written(old, write)
            self.findings.writes.setdefault(write.field, set()).update(rows)
            self.findings.writers.setdefault((write.field, self.path), set()).update(rows)

    def outdate(self, field: str, when: Any = True) -> None:
        pass

    def simulate(self, substeps: int, refresh: bool = True) -> jax.Array:
        return jnp.int32(0)

    def _require(self, requests: Sequence[Request]) -> bool:
        compiled = self.setup.compiled
        missing = [request for request in requests if not compiled.has(request)]
        if missing and compiled.spec is None:
            raise InputError(
                "The term needs a sensor, which cannot be added to a compiled MjModel. Give the "
                "model as a path, XML text or an MjSpec."
            )
        self.findings.missing.update(dict.fromkeys(missing))
        return not missing


def probe(task: Task, backend: str) -> tuple[Setup, Plan]:
    """Binds and checks a task. Returns its `Setup`, without a back end, and the physics `Plan`."""
    program, compiled = Program(task), Compiled.of(task, backend)
    starts = _load_starts(task, compiled)
    setup, findings = _trace_keeping_links(Setup(task, program, compiled, starts))
    compiled = setup.compiled
    full_bodies = compiled.simple_bodies(findings.writes)
    if full_bodies and compiled.spec is None:
        raise InputError(
            "The task changes the inertial frame, a joint's frame or a tendon's armature of the "
            f"body {compiled.model.body(min(full_bodies)).name!r}, but this MjModel was compiled "
            "with a diagonal mass matrix for it. Give the model as a path, XML text or an MjSpec."
        )
    if findings.missing or full_bodies:
        compiled = compiled.extended(findings.missing, full_bodies)
        setup, findings = Setup(task, program, compiled, starts), _Findings()
        _trace(setup, findings)
    _run_checks(_with_layout(setup, findings), findings)
    setup = _finished_setup(setup, findings)
    _warn_of_shared_controls(setup)
    field_warnings.warn_of_writes(compiled.model, compiled.spec, setup.writers)
    warn_of_likely_mistakes(setup)
    _warn_of_skipped_links(findings)
    if found := start_overlaps(setup):
        warnings.warn(overlaps.format_overlaps(found), stacklevel=3)
    return setup, _plan(setup)


def _trace_keeping_links(setup: Setup) -> tuple[Setup, _Findings]:
    """Traces the terms, and again with a new model for as long as they name fused links."""
    while True:
        findings, compiled = _Findings(), setup.compiled
        try:
            _trace(setup, findings)
        except InputError as error:
            # A term may also ask MuJoCo itself, as in `s.mj_model.body("tool")`.
            if unknown := re.search(r"KeyError.*Invalid name '(.*?)'\. Valid", str(error)):
                findings.named_links.update({unknown[1]}.intersection(compiled.fused.names))
            if not findings.named_links:
                raise
        if not findings.named_links:
            return setup, findings
        setup = Setup(
            setup.task, setup.program, compiled.keeping(findings.named_links), setup.starts
        )


def _trace(setup: Setup, findings: _Findings) -> None:
    def trace_one_episode() -> None:
        _find_claims(_initial_probe(setup, findings))
        world = _Probe(_with_layout(setup, findings), findings)
        episodes.run_startup(world)
        episodes.begin(world, episodes.NEXT_IN_ORDER)
        world.moment = Moment.STEP
        act_and_simulate(world)
        if setup.program.settle_until is not None:
            stages.scalar(world, setup.program.settle_until, bool)
        stepping.finish_step(world)
        stages.update_curricula(world)

    jax.eval_shape(trace_one_episode)


def _with_layout(setup: Setup, findings: _Findings) -> Setup:
    """Returns `setup` with the action's layout and the terms' shapes that are known so far."""
    return dataclasses.replace(setup, claims=findings.claims, shapes=findings.shapes)


def _initial_probe(setup: Setup, findings: _Findings) -> _Probe:
    world = _Probe(setup, findings)
    world.moment = Moment.START
    world.action = jnp.zeros(setup.action_size or setup.compiled.model.nu)
    world.curricula = {name: jnp.zeros(()) for name in setup.program.curricula}
    return world


def _find_claims(world: _Probe) -> None:
    """Finds the action's layout and the commands' shapes, which all other terms may read."""
    setup, model = world.setup, world.setup.compiled.model
    stages.update_commands(world)
    for node in setup.program.actions.values():
        run_term(world, node)
    if not world.findings.claims:
        owners = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)
        names = tuple(View(world, "").select("actuator", owners).names)
        low, high = control_bounds(model)
        zeros = np.zeros(model.nu, int)
        world.findings.claims["actions", 0] = Claim(names, 0, low, high, zeros, zeros)


def _run_checks(setup: Setup, findings: _Findings) -> None:
    # What a check reads is not needed in a step, so it stays out of the findings.
    scratch = _Findings(
        motor_models=findings.motor_models, writers=findings.writers, warned=findings.warned
    )

    def run() -> None:
        world = _initial_probe(setup, scratch)
        for node in setup.program.walk():
            if node.traits.check is not None:
                with blame(node):
                    node.traits.check(View(world, node.path), **node.written)

    jax.eval_shape(run)


def _check_takes_effect(model: mujoco.MjModel, field: str, rows: list[int]) -> None:
    if field in ("body_pos", "body_quat"):
        free = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
        if (np.isin(rows, free) | (model.body_mocapid[rows] >= 0)).all():
            raise InputError(
                f"{field} does not move {model.body(rows[0]).name!r}, whose pose is in the state. "
                "Use reset_root for a free body, or move_mocap."
            )


def _check_leaves_terrain(compiled: Compiled, field: str, rows: Collection[int]) -> None:
    ground = compiled.ground
    if ground is not None and field in ("geom_pos", "geom_quat") and ground._geom in rows:
        raise InputError(
            f"The term sets the {field} of the terrain, which all envs share and whose heights are "
            "fixed. Leave the geom 'floor' out."
        )


def _warn_of_shared_controls(setup: Setup) -> None:
    paths = [node.path for node in setup.program.actions.values()]
    for first, second in itertools.combinations(paths, 2):
        rows = [setup.writers.get(("ctrl", path), frozenset()) for path in (first, second)]
        if shared := sorted(rows[0] & rows[1]):
            warnings.warn(
                f"{first} and {second} both set ctrl{shared}, and only one takes effect. Give "
                "each its own joints.",
                stacklevel=2,
            )


def _warn_of_skipped_links(findings: _Findings) -> None:
    for path, links in findings.skipped_links.items():
        warnings.warn(
            f"{path} does not select the links {listing(links)}, which its pattern matches: they "
            "are on fixed joints, and fused into their parents. To select them, add them to a list "
            "of names, or give the scene `bodies`: {PATTERN: {fuse: false}}.",
            stacklevel=2,
        )


def _episodic_rows(setup: Setup, findings: _Findings) -> dict[str, tuple[int, ...] | None]:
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


def _images(setup: Setup, findings: _Findings) -> dict[str, tuple[str, ...]]:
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


def _finished_setup(setup: Setup, findings: _Findings) -> Setup:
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
        _with_layout(setup, findings),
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


def _plan(setup: Setup) -> Plan:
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


def _load_starts(task: Task, compiled: Compiled) -> StartBank | None:
    where, bank = task._where("starts"), task.starts
    if bank is None:
        if task.start_order != "random":
            raise InputError(f"{task._where('start_order')} orders stored starts. Set starts too.")
        return None
    if isinstance(bank, str | os.PathLike):
        bank = StartBank.load(bank)
    if not isinstance(bank, StartBank):
        raise InputError(f"{where} is {bank!r}. Give a StartBank, or the path of a saved one.")
    for name, table in bank.fields.items():
        if table.shape[1:] != compiled.shapes[name]:
            raise InputError(
                f"{where}: each start's {name} has shape {table.shape[1:]}, but the model's has "
                f"{compiled.shapes[name]}. Use a bank that was saved from this model."
            )
    return bank
