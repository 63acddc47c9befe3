"""The physics back ends, behind one small interface. MJX is imported only when it is asked for."""

import importlib
import os

import jax

from mjxroll.errors import InputError, suggest
from mjxroll.physics.interface import Physics, Plan

BACKENDS = ("native", "mjx")


def resolve(backend: str) -> str:
    """The back end that a name stands for: "auto" is `native` on a CPU and `mjx` elsewhere."""
    if backend == "auto":
        return "native" if jax.default_backend() == "cpu" else "mjx"
    if backend not in BACKENDS:
        known = ("auto", *BACKENDS)
        raise InputError(f"There is no back end {backend!r}. {suggest(backend, known)}")
    return backend


def create(backend: str, plan: Plan, threads: int | None) -> Physics:
    """Builds a back end, or says in one message all that stops it."""
    module = importlib.import_module(f"{__name__}.{backend}")
    return (
        module.Native(plan, threads or usable_cores()) if backend == "native" else module.Mjx(plan)
    )


def problems(backend: str, plan: Plan) -> list[str]:
    """Every reason why a back end cannot run the plan, found without compiling."""
    return importlib.import_module(f"{__name__}.{backend}").problems(plan)


def cautions(backend: str, plan: Plan) -> list[str]:
    """What a back end can run, but will be slow to compile."""
    if backend == "native":
        return []
    return importlib.import_module(f"{__name__}.mjx_support").dense_meshes(plan.model)


def usable_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
