"""Chooses the back end that "auto" stands for, which on an NVIDIA GPU depends on the task."""

import warnings

from mjxroll import physics
from mjxroll.env.building.probe import probe
from mjxroll.physics.interface import Plan
from mjxroll.support.errors import InputError
from mjxroll.task.setup import Setup
from mjxroll.task.task import Task


def choose_backend(task: Task, name: str) -> tuple[str, Setup, Plan]:
    """Returns the back end that `name` stands for, with what the probe finds for it."""
    backend = physics.resolve(name)
    setup, plan = probe(task, backend)
    if may_fall_back_to_warp(name) and physics.problems(backend, plan) and runs_on_warp(task):
        return "warp", *_probe_again(task)
    return backend, setup, plan


def may_fall_back_to_warp(name: str) -> bool:
    """Returns whether `name` stands for `warp` when `mjx` refuses a task."""
    return name == "auto" and physics.has_cuda() and physics.is_installed("warp")


def runs_on_warp(task: Task) -> bool:
    """Returns whether Warp accepts a task that has been probed for another back end."""
    try:
        return not physics.problems("warp", _probe_again(task)[1])
    except InputError:  # from the options that it has on Warp alone
        return False


def _probe_again(task: Task) -> tuple[Setup, Plan]:
    with warnings.catch_warnings(action="ignore"):  # the first probe gave them
        return probe(task, "warp")
