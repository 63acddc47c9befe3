"""`Setup`: everything about an env that is fixed before it first runs."""

import dataclasses
import math

import jax
import numpy as np

from mjxroll.physics.interface import ContactQuery, Physics
from mjxroll.support.errors import MAX_COUNT, InputError
from mjxroll.task.compiled import Compiled
from mjxroll.task.program import Program
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task

MAX_SUBSTEPS = 10_000
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Claim:
    """A term's share of the action vector. Each array is `[size]`."""

    names: tuple[str, ...]
    offset: int
    low: np.ndarray
    high: np.ndarray
    neutral: np.ndarray
    bins: np.ndarray
    """0 where the entry is continuous."""


@dataclasses.dataclass
class Setup:
    """The task and its model, and what tracing its terms once has found."""

    task: Task
    program: Program
    compiled: Compiled
    starts: StartBank | None
    physics: Physics = dataclasses.field(init=False)
    claims: dict[tuple[str, int], Claim] = dataclasses.field(default_factory=dict)
    """By the term's path, and the number of claims that it made before."""
    contacts: list[ContactQuery] = dataclasses.field(default_factory=list)
    motor_models: dict[int, str] = dataclasses.field(default_factory=dict)
    """Joint id -> the quantity that its innermost motor model, such as `pd`, takes."""
    writers: dict[tuple[str, str], set[int]] = dataclasses.field(default_factory=dict)
    """(Field, the path of a term) -> the rows that it writes."""
    warned: set[str] = dataclasses.field(default_factory=set)
    """The warnings that terms gave while they were traced, so that a later trace is silent."""
    shapes: dict[str, jax.ShapeDtypeStruct] = dataclasses.field(default_factory=dict)
    """Of each term's value, by path."""
    state_fields: tuple[str, ...] = ()
    model_fields: tuple[str, ...] = ()
    """The fields that each env has its own values of, `constants` included."""
    episodic_rows: dict[str, tuple[int, ...] | None] = dataclasses.field(default_factory=dict)
    """The rows of model fields that change within an episode, and so are restored after it."""
    constants: tuple[str, ...] = ()
    kinematic: tuple[str, ...] = ()
    forces: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """The derived fields that are read before the next step's physics, and so are in the state."""

    def __post_init__(self) -> None:
        timestep = float(self.compiled.model.opt.timestep)
        self.dt = timestep if self.task.dt is None else self.task.dt
        ratio = self.dt / timestep
        if ratio > MAX_SUBSTEPS + 0.5:
            raise InputError(
                f"{self.task._where('dt')} is {self.dt:g}, which is over {MAX_SUBSTEPS:,} of the "
                f"model's timesteps of {timestep:g}. Give it in seconds."
            )
        self.substeps = round(ratio)
        if not self.substeps or abs(ratio - self.substeps) > _ROUNDING * ratio:
            near = sorted({max(1, math.floor(ratio)), math.ceil(ratio)})
            raise InputError(
                f"{self.task._where('dt')} is {self.dt:g}, which is not a multiple of the model's "
                f"timestep, {timestep:g}. Use {' or '.join(f'{n * timestep:g}' for n in near)}, "
                "or change the timestep."
            )
        seconds = self.task.episode_seconds
        self.max_steps = None if seconds is None else whole_steps(seconds, self.dt)

    @property
    def start_variants(self) -> np.ndarray | None:
        """`[start]`: the variant that each stored start is run with, if the bank decides that."""
        variants = None if self.starts is None else self.starts.variants
        fits = variants is not None and max(variants.max(), 1) < self.compiled.variants
        return variants if fits else None

    @property
    def action_size(self) -> int:
        return sum(len(claim.names) for claim in self.claims.values())

    def action(self, part: str) -> np.ndarray:
        """`[action_size]`: the claims' "low", "high", "neutral" or "bins", joined."""
        return np.concatenate([getattr(claim, part) for claim in self.claims.values()])

    def data_shape(self, name: str) -> tuple[int, ...]:
        if name == "contact_force":
            return (self.substeps, len(self.contacts), 3)
        return self.compiled.shapes[name]


def whole_steps(seconds: float, dt: float) -> int:
    """The first step by which `seconds` have passed."""
    return max(1, math.ceil(min(seconds / dt * (1 - 1e-9), MAX_COUNT)))
