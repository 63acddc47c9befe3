"""`Setup`: everything about an env that is fixed before it first runs."""

import dataclasses
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from mjxroll.physics.interface import ContactQuery, Fields, Physics
from mjxroll.support.errors import MAX_COUNT, InputError
from mjxroll.task.compiled import Compiled
from mjxroll.task.program import Program
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task

MAX_SUBSTEPS = 10_000
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Claim:
    """The slice of the action vector that one call of `s.take_action` owns.

    Attributes:
        names: A label for each entry.
        offset: Where the slice begins.
        low, high, neutral, bins: Read-only `[entry]` arrays, as `View.take_action` describes.
    """

    names: tuple[str, ...]
    offset: int
    low: np.ndarray
    high: np.ndarray
    neutral: np.ndarray
    bins: np.ndarray

    def __post_init__(self) -> None:
        for name in ("low", "high", "neutral", "bins"):
            object.__setattr__(self, name, read_only(np.array(getattr(self, name))))


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """A task, its compiled model, and what the probe found by tracing its terms once.

    It never changes: its mappings are read-only copies of the ones that it was given.

    Attributes:
        claims: (Term's path, number of its earlier claims) -> its slice of the action.
        contacts: The contact forces that terms read, in the order of `contact_force`.
        motor_models: Joint id -> the quantity that its innermost motor model, such as `pd`, takes.
        writers: (Field, term's path) -> the rows of the field that the term writes.
        warned: The warnings that terms gave in the probe, which later traces do not repeat.
        shapes: Path -> a tree of `jax.ShapeDtypeStruct`, for each observation, command, recorder
            and overlay.
        images: Observation group -> its terms that are images, for the groups that have any.
        pixels: The size of the largest picture that any term takes.
        state_fields: The fields of MuJoCo's integration state that each env stores.
        model_fields: The model fields that each env stores, `constants` included.
        episodic_rows: Model field -> the rows (None for all) that step events change, and that
            each reset restores.
        constants: The per-env model fields that MuJoCo derives from other per-env fields.
        kinematic, forces: The derived data fields that terms read.
        kept: The derived data fields that are read before the next step's physics, and so are
            stored in the `State`.
        refreshes_substeps: Whether a term reads a kinematic field between substeps.
        dt: Seconds per control step.
        substeps: Physics steps per control step.
        max_steps: The time limit in control steps, or None.
    """

    task: Task
    program: Program
    compiled: Compiled
    starts: StartBank | None
    claims: Mapping[tuple[str, int], Claim] = dataclasses.field(default_factory=dict)
    contacts: tuple[ContactQuery, ...] = ()
    motor_models: Mapping[int, str] = dataclasses.field(default_factory=dict)
    writers: Mapping[tuple[str, str], frozenset[int]] = dataclasses.field(default_factory=dict)
    warned: frozenset[str] = frozenset()
    shapes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    images: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    pixels: int = 0
    state_fields: tuple[str, ...] = ("qpos", "qvel")
    model_fields: tuple[str, ...] = ()
    episodic_rows: Mapping[str, tuple[int, ...] | None] = dataclasses.field(default_factory=dict)
    constants: tuple[str, ...] = ()
    kinematic: tuple[str, ...] = ()
    forces: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    refreshes_substeps: bool = False
    _physics: Physics | None = None
    dt: float = dataclasses.field(init=False)
    substeps: int = dataclasses.field(init=False)
    max_steps: int | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.init and isinstance(value := getattr(self, field.name), Mapping):
                object.__setattr__(self, field.name, MappingProxyType(dict(value)))
        task, timestep = self.task, float(self.compiled.model.opt.timestep)
        dt = timestep if task.dt is None else task.dt
        max_steps = None if task.episode_seconds is None else whole_steps(task.episode_seconds, dt)
        vars(self).update(dt=dt, substeps=_substeps(task, dt, timestep), max_steps=max_steps)

    def with_physics(self, physics: Physics) -> "Setup":
        """Returns a copy that runs on a back end. The probe's own `Setup` has none."""
        return dataclasses.replace(self, _physics=physics)

    @property
    def physics(self) -> Physics:
        """The back end."""
        assert self._physics is not None, "This Setup has no back end. Call with_physics."
        return self._physics

    def new_workspace(self) -> Fields | None:
        """Returns the back end's memory for a loop over substeps, if it has any."""
        return None if self._physics is None else self._physics.workspace()

    @property
    def start_variants(self) -> np.ndarray | None:
        """`[start]`: each stored start's variant; None if the start bank does not decide it."""
        variants = None if self.starts is None else self.starts.variants
        fits = variants is not None and max(variants.max(), 1) < self.compiled.variants
        return variants if fits else None

    @property
    def action_size(self) -> int:
        """The length of one env's action."""
        return sum(len(claim.names) for claim in self.claims.values())

    def action(self, part: str) -> np.ndarray:
        """Returns the "low", "high", "neutral" or "bins" of the whole action, `[action_size]`."""
        return np.concatenate([getattr(claim, part) for claim in self.claims.values()])

    def is_dict(self, group: str) -> bool:
        """Whether an observation group is a dict of its terms' values, and not one vector."""
        return group in self.task.keep_as_dict or group in self.images

    def data_shape(self, name: str) -> tuple[int, ...]:
        """Returns the shape of a data field for one env."""
        if name == "contact_force":
            return (self.substeps, len(self.contacts), 3)
        return self.compiled.shapes[name]


def whole_steps(seconds: float, dt: float) -> int:
    """Converts `seconds` to steps of `dt`, rounding up, to at least 1."""
    return max(1, math.ceil(min(seconds / dt * (1 - 1e-9), MAX_COUNT)))


def read_only(array: np.ndarray) -> np.ndarray:
    """Marks `array` as not writeable, and returns it."""
    array.flags.writeable = False
    return array


def _substeps(task: Task, dt: float, timestep: float) -> int:
    """Returns `dt / timestep`, and raises unless that is a whole number within the limit."""
    ratio = dt / timestep
    if ratio > MAX_SUBSTEPS + 0.5:
        raise InputError(
            f"{task._where('dt')} is {dt:g}, which is more than {MAX_SUBSTEPS:,} times the "
            f"model's timestep of {timestep:g}. Give it in seconds."
        )
    substeps = round(ratio)
    if not substeps or abs(ratio - substeps) > _ROUNDING * ratio:
        near = sorted({max(1, math.floor(ratio)), math.ceil(ratio)})
        raise InputError(
            f"{task._where('dt')} is {dt:g}, which is not a multiple of the model's "
            f"timestep, {timestep:g}. Use {' or '.join(f'{n * timestep:g}' for n in near)}, "
            "or change the timestep."
        )
    return substeps
