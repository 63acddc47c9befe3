"""The probe: traces every term once, without physics, to check it and find what it needs."""

import os
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env import episodes, stages, stepping
from mjxroll.env.building.findings import Findings, finished_setup, plan_of, with_layout
from mjxroll.env.building.probe_world import ProbeWorld
from mjxroll.env.building.start_overlaps import start_overlaps
from mjxroll.env.building.task_warnings import warn_of_likely_mistakes
from mjxroll.env.control import act_and_simulate
from mjxroll.physics.interface import Plan
from mjxroll.scene import overlaps
from mjxroll.scene.transmissions import control_bounds
from mjxroll.support.errors import InputError
from mjxroll.task.compiled import Compiled
from mjxroll.task.program import Program
from mjxroll.task.setup import Claim, Setup
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task
from mjxroll.view.term_calls import blame, run_term
from mjxroll.view.view import View
from mjxroll.view.world import Moment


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
        setup, findings = Setup(task, program, compiled, starts), Findings()
        _trace(setup, findings)
    _run_checks(with_layout(setup, findings), findings)
    setup = finished_setup(setup, findings)
    warn_of_likely_mistakes(setup, findings.skipped_links)
    if found := start_overlaps(setup):
        warnings.warn(overlaps.format_overlaps(found), stacklevel=3)
    return setup, plan_of(setup)


def _trace_keeping_links(setup: Setup) -> tuple[Setup, Findings]:
    """Traces the terms, and again with a new model for as long as they name fused links."""
    while True:
        findings, compiled = Findings(), setup.compiled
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


def _trace(setup: Setup, findings: Findings) -> None:
    def trace_one_episode() -> None:
        _find_claims(_initial_probe(setup, findings))
        world = ProbeWorld(with_layout(setup, findings), findings)
        episodes.run_startup(world)
        episodes.begin(world, episodes.NEXT_IN_ORDER)
        world.moment = Moment.STEP
        act_and_simulate(world)
        if setup.program.settle_until is not None:
            stages.scalar(world, setup.program.settle_until, bool)
        stepping.finish_step(world)
        stages.update_curricula(world)

    jax.eval_shape(trace_one_episode)


def _initial_probe(setup: Setup, findings: Findings) -> ProbeWorld:
    world = ProbeWorld(setup, findings)
    world.moment = Moment.START
    world.action = jnp.zeros(setup.action_size or setup.compiled.model.nu)
    world.curricula = {name: jnp.zeros(()) for name in setup.program.curricula}
    return world


def _find_claims(world: ProbeWorld) -> None:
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


def _run_checks(setup: Setup, findings: Findings) -> None:
    # What a check reads is not needed in a step, so it stays out of the findings.
    scratch = Findings(
        motor_models=findings.motor_models, writers=findings.writers, warned=findings.warned
    )

    def run() -> None:
        world = _initial_probe(setup, scratch)
        for node in setup.program.walk():
            if node.traits.check is not None:
                with blame(node):
                    node.traits.check(View(world, node.path), **node.written)

    jax.eval_shape(run)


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
