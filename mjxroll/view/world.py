"""`World`: the mutable working copy of one env, which exists only while terms are traced."""

import copy
import enum
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops.masks import put, take
from mjxroll.ops.rng import fold_words
from mjxroll.ops.tiles import update_where
from mjxroll.physics import data_fields, field_values, model_fields
from mjxroll.physics.interface import ContactQuery, Fields
from mjxroll.scene import names
from mjxroll.scene.added_sensors import Request
from mjxroll.support.errors import InputError
from mjxroll.task.binding import Node
from mjxroll.task.patch import Patch, Write
from mjxroll.task.setup import Claim, Setup
from mjxroll.view.tally import Clock, Tally

_MOVES_NOTHING = ("ctrl", "qfrc_applied", "xfrc_applied", "qacc_warmstart")


class Moment(enum.Enum):
    """Why the terms are running: a reset, `set_state` or a step. It decides which carries last."""

    START = enum.auto()
    PLACED = enum.auto()
    STEP = enum.auto()


class World:
    """The working copy of one env. Terms see it through a `View`; stages change it.

    A patch only marks derived values as stale. The back end is called when a stale value is read,
    and only for the envs that are `active` and were patched.

    Its per-env `fields` become attributes. `State` declares them, with `per_env(world=...)`.
    """

    if TYPE_CHECKING:
        # A field is `Any` to mypy unless its type is given here, which is optional.
        clock: Clock
        tally: Tally

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __init__(self, setup: Setup, fields: Mapping[str, Any], active: Any = True) -> None:
        vars(self).update(shallow_copies(fields))
        self.setup, self.active = setup, active
        self.moment = Moment.STEP
        self.node: Node | None = None
        """The term that is running, or that ran last."""
        self.substep: jax.Array | None = None
        self.workspace: Fields | None = None
        """The back end's memory, during a loop over substeps."""
        self.reward: jax.Array = jnp.zeros(())
        self.log: list[tuple[Write, jax.Array, jax.Array]] | None = None
        """If it is a list, it gets each write, with the field's value before and after."""
        self.pictures: dict[Any, tuple[Sequence[Any], Fields]] = {}
        """A camera's shot -> the arrays that its latest pictures were made from, and those."""
        self._kinematics_stale: Any = False
        self._constants_stale: Any = False
        self._key_sources: tuple[Any, Any] = (None, None)
        self._key = self.clock.episode_key

    def fork(self) -> "World":
        """Returns a copy that can change independently, as inside a `scan` or a `cond`."""
        other = copy.copy(self)
        vars(other).update(shallow_copies(vars(self)))
        return other

    @property
    def path(self) -> str:
        """The path of the running term."""
        return "" if self.node is None else self.node.path

    @property
    def section(self) -> str:
        """The section of the running term."""
        return "" if self.node is None else self.node.section

    @property
    def variant(self) -> jax.Array:
        return self.clock.variant

    def step_key(self) -> jax.Array:
        """Returns the two uint32 words from which each term's key is made in this substep."""
        sources = self.clock.episode_key, self.clock.tick
        if any(new is not old for new, old in zip(sources, self._key_sources, strict=True)):
            self._key_sources, self._key = sources, fold_words(*sources)
        key = self._key
        return key if self.substep is None else fold_words(key, self.substep)

    def ground_height(self, xy: jax.Array) -> jax.Array:
        ground = self.setup.compiled.ground
        return jnp.zeros(xy.shape[:-1]) if ground is None else ground.height(xy)

    def select(self, kind: str, pattern: names.Pattern) -> np.ndarray:
        """The ids of the model's elements that a term names."""
        return names.matching_ids(self.setup.compiled.model, kind, pattern)

    def start(self, name: str) -> jax.Array:
        """A state field at the model's start, for this env's variant."""
        return self._of_variant(self.setup.compiled.start[name])

    def nominal(self, field: str) -> Any:
        """A model field before any patch, for this env's variant."""
        compiled = self.setup.compiled
        if field in compiled.variant_fields:
            return self._of_variant(compiled.variant_fields[field])
        value = model_fields.nominal(compiled.model, field)
        return jnp.asarray(value, float) if value.dtype.kind == "f" else value.copy()

    def read(self, field: str) -> Any:
        """The current value of a state, data or model field."""
        if field in data_fields.STATE:
            return self.sim[field] if field in self.sim else self.start(field)
        if field in data_fields.KINEMATIC or field in data_fields.FORCES:
            return self.derived(field)
        if field in self.setup.constants:
            self.update_constants()
        return self.model[field] if field in self.model else self.nominal(field)

    def derived(self, name: str) -> jax.Array:
        if name not in (*self.setup.kinematic, *self.setup.forces):
            raise InputError(_unplanned(name))
        if name in data_fields.KINEMATIC and (
            name not in self.data or self._kinematics_stale is not False
        ):
            self._refresh()
        return self.data[name] if name in self.data else jnp.zeros(self.setup.data_shape(name))

    def contact_forces(self, queries: Sequence[ContactQuery]) -> jax.Array:
        """Returns the `[substep, query, 3]` contact forces."""
        columns = np.array([self.setup.contacts.index(query) for query in queries])
        return take(self.derived("contact_force").swapaxes(0, 1), columns).swapaxes(0, 1)

    def added_sensors(self, requests: Sequence[Request]) -> jax.Array:
        """The readings of sensors that were added to the model, joined."""
        model = self.setup.compiled.model
        return self.sensors(np.array([model.sensor(request.name).id for request in requests]))

    def sensors(self, ids: np.ndarray) -> jax.Array:
        """The readings of the model's sensors, joined."""
        model = self.setup.compiled.model
        rows = spans(model.sensor_adr[ids], model.sensor_dim[ids])
        needs_forces = data_fields.force_sensor_mask(model)[rows]
        parts = {"force_sensors" if forced else "kinematic_sensors" for forced in needs_forces}
        return take(sum(self.derived(part) for part in sorted(parts)), rows)

    def claimed(self, index: int, claim: Claim) -> jax.Array:
        """Returns the running term's slice of the action. It is neutral before the first step."""
        claim = self.setup.claims[self.path, index]
        entries = self.action[claim.offset : claim.offset + len(claim.names)]
        if self.moment is Moment.STEP:
            return entries
        return jnp.where(self.tally.length == 0, jnp.asarray(claim.neutral, float), entries)

    def expected_shapes(self, path: str, value: Any) -> Any:
        """Returns the shapes that a term's `value` must have: those of its first value."""
        return self.setup.shapes[path]

    @property
    def writers(self) -> Mapping[tuple[str, str], Collection[int]]:
        """(Field, term's path) -> the rows of the field that the term writes."""
        return self.setup.writers

    @property
    def motor_models(self) -> Mapping[int, str]:
        """Joint id -> the quantity that its innermost motor model takes."""
        return self.setup.motor_models

    def note_motor_model(self, joint: int, quantity: str) -> None:
        """Reports that a motor model drives a joint. Only the probe records it."""

    def note_picture(self, pixels: int) -> None:
        """Reports that the running term uses a camera. Only the probe records it."""

    def warn_once(self, message: str) -> None:
        """Warns, unless the probe already gave this warning."""
        if message not in self.setup.warned:
            warnings.warn(message, stacklevel=3)

    def apply(self, patch: Patch) -> None:
        for write in patch._writes:
            home = self.sim if write.field in data_fields.STATE else self.model
            if write.field not in home and not jnp.size(self.read(write.field)):
                continue  # such as the `ctrl` of a model with no actuators
            if write.field not in home:
                raise InputError(_unplanned(write.field))
            value = written(home[write.field], write)
            if home is self.model:
                model, nominal = self.setup.compiled.model, self.nominal(write.field)
                value = field_values.as_compiled(model, write.field, value, nominal)
            if self.log is not None:
                self.log.append((write, home[write.field], value))
            home[write.field] = value
            self.outdate(write.field, True if write.when is None else write.when)

    def outdate(self, field: str, when: Any = True) -> None:
        """Marks everything that derives from a state or model field as stale."""
        if field in _MOVES_NOTHING or not model_fields.is_physical(field):
            return
        self._kinematics_stale = _logical_or(self._kinematics_stale, when)
        setup = self.setup
        reads = (*setup.kinematic, *setup.forces)
        if {*setup.constants} & {*model_fields.constants_of(setup.compiled.model, [field], reads)}:
            self._constants_stale = _logical_or(self._constants_stale, when)

    def replace_physics(self, sim: Fields, data: Fields) -> None:
        """Replaces the integration state, and all that is known to follow from it."""
        self.sim, self.data, self._kinematics_stale = sim, data, False

    def simulate(self, substeps: int, refresh: bool = True) -> jax.Array:
        """Advances the physics, and returns its `Fault`. `refresh` updates the kinematics too."""
        self.update_constants()
        self.sim, self.data, fault, self.workspace = self.setup.physics.step(
            self.sim, self._physical(), jnp.asarray(self.active), substeps, refresh, self.workspace
        )
        self._kinematics_stale = False
        return fault

    def update_constants(self) -> None:
        if self._constants_stale is not False:
            old = {name: self.model[name] for name in self.setup.constants}
            self.model.update(
                self._where(
                    self._constants_stale, old, self.setup.physics.constants, self._physical()
                )
            )
            self._constants_stale = False

    def _refresh(self) -> None:
        self.update_constants()
        planned, refresh = self.setup.kinematic, self.setup.physics.refresh
        if self._kinematics_stale is True or any(name not in self.data for name in planned):
            self.data.update(refresh(self.sim, self._physical(), jnp.asarray(self.active)))
        else:
            old = {name: self.data[name] for name in planned}
            self.data.update(
                self._where(self._kinematics_stale, old, refresh, self.sim, self._physical())
            )
        self._kinematics_stale = False

    def _where(self, changed: Any, old: Fields, derive: Any, *inputs: Fields) -> Fields:
        active = jnp.asarray(changed & self.active)
        condition = True if changed is True else active
        return update_where(condition, lambda: derive(*inputs, active), old)

    def _physical(self) -> Fields:
        return {k: v for k, v in self.model.items() if model_fields.is_physical(k)}

    def _of_variant(self, table: np.ndarray) -> jax.Array:
        dtype = float if table.dtype.kind == "f" else jnp.int32
        if (table == table[0]).all():
            return jnp.asarray(table[0], dtype)
        return jnp.asarray(table, dtype)[self.variant]


def shallow_copies(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `fields` with each dict among them copied, since a `World` edits dicts in place."""
    return {k: dict(v) if isinstance(v, dict) else v for k, v in fields.items()}


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The indices from each of `starts`, for each of `sizes`, joined."""
    return np.concatenate([np.arange(a, a + n) for a, n in zip(starts, sizes, strict=True)])


def written(old: jax.Array, write: Write) -> jax.Array:
    """A field's value after a write."""
    shape = old.shape if write.rows is None else (len(write.rows), *old.shape[1:])
    try:
        value = jnp.broadcast_to(jnp.asarray(write.value, old.dtype), shape)
    except ValueError:
        raise InputError(
            f"The new {write.field} has shape {jnp.shape(write.value)}. Give it shape {shape}."
        ) from None
    new = value if write.rows is None else put(old, np.array(write.rows), value)
    return new if write.when is None else jnp.where(write.when, new, old)


def _logical_or(a: Any, b: Any) -> Any:
    return True if a is True or b is True else b if a is False else a | b


def _unplanned(field: str) -> str:
    return (
        f"The term uses {field} now, but did not when the Env was built. A term must touch the "
        "same fields at every call: choose with jnp.where, not with Python state."
    )
