"""The interface of a back end. Every method is written for one env and runs under `vmap`."""

import dataclasses
import enum
import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

Fields = dict[str, jax.Array]


class Fault(enum.IntEnum):
    """Why an env diverged."""

    NONE = 0
    STATE = 1
    ACTION = 2
    INSTABILITY = 3
    OVERFLOW = 4
    REWARD = 5
    OBSERVATION = 6


@dataclasses.dataclass(frozen=True)
class ContactQuery:
    """The net contact force on one geom or body, from some others or from anything.

    Each element is `(kind, id)`, where the kind is "geom" or "body", or for the others also
    "subtree". With `normal`, the answer's first entry is instead the sum of the contacts' normal
    forces, negated.
    """

    on: tuple[str, int]
    against: tuple[tuple[str, int], ...] | None
    normal: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a task needs from physics, so that a back end computes and copies nothing else."""

    model: mujoco.MjModel
    spec: mujoco.MjSpec | None
    model_fields: tuple[str, ...]
    """The fields that come per env, `constants` included."""
    constants: tuple[str, ...]
    kinematic: tuple[str, ...]
    forces: tuple[str, ...]
    contacts: tuple[ContactQuery, ...]
    forms: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3), int))
    """`[form, 3]`: each geom whose shape differs between envs, with each type and mesh it takes."""


class Stepped(NamedTuple):
    """The result of `Physics.step`: the next state, derived fields, a `Fault` and the workspace."""

    state: Fields
    data: Fields
    fault: jax.Array
    workspace: Fields | None = None


class Physics(Protocol):
    """A back end. Where `active` is false it may skip the work, and the results are undefined."""

    def step(
        self,
        state: Fields,
        model: Fields,
        active: jax.Array,
        substeps: int,
        refresh: bool = True,
        workspace: Fields | None = None,
    ) -> Stepped:
        """Advances `state`. The data holds the plan's forces, and with `refresh` its kinematics."""

    def workspace(self) -> Fields | None:
        """Memory for a loop over substeps to pass from one `step` to the next, if any helps."""
        return None

    def in_compiled_loop(self) -> "Physics":
        """This back end, as it is best run when one compiled call takes many control steps."""
        return self

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        """The plan's kinematic fields at `state`."""

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        """The plan's constants, as `mj_setConst` derives them from `model`."""


def is_sane(fields: Fields) -> jax.Array:
    """Applies MuJoCo's own test of a state: no NaN, and nothing beyond `mjMAXVAL`."""
    each = (jnp.all(jnp.abs(value) < mujoco.mjMAXVAL) for value in fields.values())
    return functools.reduce(jnp.logical_and, each, jnp.ones((), bool))
