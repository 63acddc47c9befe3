"""The physics back ends, behind one small interface. MJX is imported only when it is asked for."""

import importlib
import importlib.util
import os
from types import ModuleType

import jax
import jax.extend.backend

from mjxroll.physics import geom_slots
from mjxroll.physics.interface import Physics, Plan
from mjxroll.physics.unsupported import cannot_run
from mjxroll.support.errors import InputError, suggest

BACKENDS = ("native", "mjx", "warp")
_NO_WARP = "The warp back end is not installed. Run: pip install 'mujoco-mjx[warp]'"


def resolve(backend: str) -> str:
    """The back end that a name stands for: "auto" is `native` on a CPU and `mjx` elsewhere."""
    if backend == "auto":
        return "native" if jax.default_backend() == "cpu" else "mjx"
    if backend not in BACKENDS:
        known = ("auto", *BACKENDS)
        raise InputError(f"There is no back end {backend!r}. {suggest(backend, known)}")
    if not is_installed(backend):
        raise InputError(_NO_WARP)
    return backend


def has_cuda() -> bool:
    """Whether JAX computes on an NVIDIA GPU."""
    return jax.default_backend() == "gpu" and "cuda" in jax.extend.backend.backends()


def is_installed(backend: str) -> bool:
    """Whether the packages that a back end needs are there, found without importing them."""
    return backend != "warp" or importlib.util.find_spec("warp") is not None


def create(backend: str, plan: Plan, threads: int) -> Physics:
    """Builds a back end, or raises one error with every reason why it cannot run the plan."""
    module = _module(backend)
    if backend == "native":
        return module.Native(plan, threads)
    build = module.Mjx if backend == "mjx" else module.Warp
    if not len(plan.forms):
        return build(plan)
    if found := list(geom_slots.problems(backend, plan)):
        raise cannot_run("MJX" if backend == "mjx" else "Warp", found)
    slots = geom_slots.Slots(backend, plan)
    return geom_slots.Slotted(build(slots.plan), slots)


def problems(backend: str, plan: Plan) -> list[str]:
    """Every reason why a back end cannot run the plan, found without compiling."""
    if not is_installed(backend):
        return [_NO_WARP]
    module = _module(backend)
    if backend == "native" or not len(plan.forms):
        return module.problems(plan)
    return [
        *geom_slots.problems(backend, plan),
        *module.problems(geom_slots.Slots(backend, plan).plan),
    ]


def cautions(backend: str, plan: Plan) -> list[str]:
    """Returns warnings about what a back end runs differently from C MuJoCo, or slowly."""
    if backend == "native" or not is_installed(backend):
        return []
    plan = geom_slots.Slots(backend, plan).plan if len(plan.forms) else plan
    return _module(backend).cautions(plan)


def usable_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _module(backend: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{backend}.backend")
