"""C MuJoCo's thread pool, called once for the whole batch from inside `jit`.

Every call loads each env's whole state into a `Batch`, under a lock, so the calls are pure.
"""

import copy
import functools
import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from mjxroll.physics import contact_sensors, data_fields, model_fields
from mjxroll.physics.history import Timestamps
from mjxroll.physics.interface import Fault, Fields, Plan
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.physics.native.host_call import Rows, host_call
from mjxroll.physics.substep_model import OF_CONTACTS, Lean, stepping_model
from mjxroll.support.errors import InputError

_NO_STAGE = int(mujoco.mjtStage.mjSTAGE_NONE)
_VELOCITY_STAGE = int(mujoco.mjtStage.mjSTAGE_VEL)
_OVERFLOWS = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]
_BATCH_SIZES_KEPT = 4

Index = np.ndarray | slice
Ids = np.ndarray | None
"""The envs of a `Batch` call; None for all."""


def problems(plan: Plan) -> list[str]:
    """Every reason why this back end cannot run the plan."""
    found = []
    if plan.model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP):
        found.append("Sleeping keeps state outside the env's. Disable the model's 'sleep' flag.")
    if plan.model.flex_ipc.any():
        found.append("IPC contact keeps state outside the env's. Set ipc='false' on the flexes.")
    return found + contact_sensors.problems(plan)


class _Pool:
    """A `Batch` of one size, with each field that is used as an `[env, size]` view."""

    def __init__(self, model: mujoco.MjModel, envs: int, threads: int) -> None:
        self.batch = Batch(model, envs, min(threads, envs))
        self._data = mujoco.MjData(model)
        self._timestamps = Timestamps(model)
        self._views: Rows = {}
        self._records: dict[tuple[str, int], np.ndarray] = {}

    def view(self, name: str) -> np.ndarray:
        if name not in self._views:
            is_data = name in (
                *data_fields.STATE,
                *data_fields.KINEMATIC,
                *data_fields.FORCES,
                "sensordata",
            )
            array = self.batch.bind(name) if is_data else self.batch.expand(name)
            self._views[name] = array.reshape(self.batch.nsim, -1)
        return self._views[name]

    def record(self, name: str, substeps: int) -> np.ndarray:
        """Room for a data field at every substep, kept because fresh pages are slow to touch."""
        if (name, substeps) not in self._records:
            shape = self.batch.nsim, substeps, *getattr(self._data, name).shape
            self._records[name, substeps] = np.zeros(shape)
        return self._records[name, substeps]

    def load(self, inputs: Rows) -> tuple[Ids, Index]:
        """Writes the active envs' inputs; returns them as `Batch` ids and as an index."""
        active = inputs["active"][:, 0]
        ids = None if active.all() else np.flatnonzero(active).astype(np.int32)
        rows = slice(None) if ids is None else ids
        for name, values in inputs.items():
            if name != "active":
                self.view(name)[rows] = values[rows]
        self._timestamps.restore(self.view, inputs)
        return ids, rows


class Native:
    """The `native` back end."""

    skips_inactive = True

    def __init__(self, plan: Plan, threads: int) -> None:
        if found := problems(plan):
            raise InputError("The native back end cannot run this task. " + " ".join(found))
        self._plan = plan
        self._shapes = data_fields.data_shapes(plan.model)
        force_entries = data_fields.force_sensor_mask(plan.model)
        self._sensor_entries = {"force_sensors": force_entries, "kinematic_sensors": ~force_entries}
        # Without contact terms, one call on the whole model both steps and refreshes.
        self._lean = stepping_model(plan, add_sensors=True) if plan.contacts else None
        model = copy.copy(plan.model) if self._lean is None else self._lean.model
        model_fields.drop_shortcuts(model, plan.model_fields)
        self._lock = threading.Lock()
        # `set_const` leaves flags of its own in a Batch, which must not reach the next step.
        self._stepping_pool, self._kinematics_pool, self._constants_pool = (
            functools.lru_cache(_BATCH_SIZES_KEPT)(lambda envs, m=m: _Pool(m, envs, threads))
            for m in (model, _without_constraints(plan), plan.model)
        )

    def step(
        self, state: Fields, model: Fields, active: jax.Array, substeps: int
    ) -> tuple[Fields, Fields, jax.Array]:
        derived = (*self._plan.kinematic, *self._plan.forces)
        shapes = {**self._shapes, "contact_force": (substeps, len(self._plan.contacts), 3)}
        outputs = {name: _floats(shapes[name]) for name in (*state, *derived)}
        outputs["fault"] = jax.ShapeDtypeStruct((), jnp.int32)
        fill = functools.partial(self._step_on_host, substeps)
        model = model if self._lean is None else self._lean.fields(model)
        results = host_call(fill, outputs, {**state, **model, "active": active})
        return (
            {name: results[name] for name in state},
            {name: results[name] for name in derived},
            results["fault"],
        )

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        outputs = {name: _floats(self._shapes[name]) for name in self._plan.kinematic}
        fill = functools.partial(self._derive_on_host, self._kinematics_pool, _forward)
        return host_call(fill, outputs, {**state, **model, "active": active})

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        constants = self._plan.constants
        outputs = {name: _floats(model[name].shape) for name in constants}
        sources = {name: value for name, value in model.items() if name not in constants}
        fill = functools.partial(self._derive_on_host, self._constants_pool, Batch.set_const)
        return host_call(fill, outputs, {**sources, "active": active})

    def _step_on_host(self, substeps: int, outputs: Rows, inputs: Rows) -> None:
        with self._lock, quiet, np.errstate(all="ignore"):
            pool = self._stepping_pool(len(inputs["active"]))
            ids, rows = pool.load(inputs)
            batch, kinematic = pool.batch, self._plan.kinematic
            if ids is not None:
                for name, output in outputs.items():
                    output[:] = inputs.get(name, 0)
            stepped = tuple(name for name in inputs if name in outputs)
            if self._lean is not None:
                failed = self._step_recording(self._lean, pool, ids, rows, substeps, outputs)
                failed += self._refresh_stepped(pool, ids, rows, inputs, outputs)
            else:
                stepped += (*kinematic, *self._plan.forces)
                self._bind(pool, stepped)
                stage = _VELOCITY_STAGE if kinematic else _NO_STAGE
                failed = _failures(batch.step, ids, substeps, stage)
            self._store(pool, rows, stepped, outputs)

            outputs["fault"].fill(Fault.NONE)
            if failed or batch.warning.any():
                outputs["fault"][:, 0] = _take_faults(batch, failed)

    def _step_recording(
        self, model: Lean, pool: _Pool, ids: Ids, rows: Index, substeps: int, outputs: Rows
    ) -> list[int]:
        """Steps while keeping every substep's forces, so that a short contact is not missed."""
        batch, forces = pool.batch, self._plan.forces
        envs = batch.nsim if ids is None else len(ids)
        if not envs:
            return []
        records = {name: pool.record(name, substeps)[:envs] for name in map(_source, forces)}
        failed = _failures(batch.rollout, substeps, record=tuple(records), ids=ids, out=records)
        for name in forces:
            record = records[_source(name)]
            if name == "contact_force":
                added = record[:, :, model.own_sensordata :].reshape(envs, substeps, -1, 3)
                outputs[name][rows] = contact_sensors.query_forces(
                    added, model.first_sensors
                ).reshape(envs, -1)
            else:
                outputs[name][rows] = self._part(name, record[:, -1].reshape(envs, -1))
        return failed

    def _refresh_stepped(
        self, stepped: _Pool, ids: Ids, rows: Index, inputs: Rows, outputs: Rows
    ) -> list[int]:
        """The kinematic fields at the state that another pool has reached."""
        if not self._plan.kinematic:
            return []
        pool = self._kinematics_pool(stepped.batch.nsim)
        pool.load({name: values for name, values in inputs.items() if _moves_kinematics(name)})
        pool.batch.state[rows] = stepped.batch.state[rows]
        self._bind(pool, self._plan.kinematic)
        failed = _failures(_forward, pool.batch, ids)
        self._store(pool, rows, self._plan.kinematic, outputs)
        return failed

    def _derive_on_host(
        self,
        pools: Callable[[int], _Pool],
        derive: Callable[[Batch, Ids], None],
        outputs: Rows,
        inputs: Rows,
    ) -> None:
        for output in outputs.values():
            output[:] = 0
        if not inputs["active"].any():
            return
        with self._lock, quiet, np.errstate(all="ignore"):
            pool = pools(len(inputs["active"]))
            ids, rows = pool.load(inputs)
            self._bind(pool, tuple(outputs))
            failed = _failures(derive, pool.batch, ids)
            self._store(pool, rows, tuple(outputs), outputs)
            for output in outputs.values():
                output[failed] = np.nan

    @staticmethod
    def _bind(pool: _Pool, names: tuple[str, ...]) -> None:
        """Binds fields, since a `Batch` copies out only those that were bound before the call."""
        for name in names:
            pool.view(_source(name))

    def _store(self, pool: _Pool, rows: Index, names: tuple[str, ...], outputs: Rows) -> None:
        for name in names:
            outputs[name][rows] = self._part(name, pool.view(_source(name))[rows])

    def _part(self, name: str, values: np.ndarray) -> np.ndarray:
        """Drops the sensor entries that this call did not compute: they hold another env's."""
        if name not in data_fields.SENSORS:
            return values
        entries = self._sensor_entries[name]
        return np.where(entries, values[:, : len(entries)], 0)


def _forward(batch: Batch, ids: Ids) -> None:
    batch.forward(ids, _VELOCITY_STAGE)


def _take_faults(batch: Batch, failed: list[int]) -> np.ndarray:
    """Each env's `Fault`. It clears the warnings, so the next call finds none."""
    warned = batch.warning[:, :, 1] > 0
    batch.warning[:] = 0
    faults = np.where(warned.any(axis=1), Fault.INSTABILITY, Fault.NONE)
    faults[failed] = Fault.INSTABILITY
    faults[warned[:, _OVERFLOWS].any(axis=1)] = Fault.OVERFLOW
    return faults


def _failures(call: Callable[..., object], *args: object, **kwargs: object) -> list[int]:
    """Makes a `Batch` call, and returns the envs in which MuJoCo raised an error."""
    try:
        call(*args, **kwargs)
    except SimulationError as error:
        return list(error.ids)
    return []


def _moves_kinematics(name: str) -> bool:
    """Whether an input, other than the state, can change a kinematic field."""
    only_for_constraints = name.endswith(("_invweight0", "_M0", "_acc0")) or name in OF_CONTACTS
    return name not in data_fields.STATE and not only_for_constraints


def _source(name: str) -> str:
    return "sensordata" if name in (*data_fields.SENSORS, "contact_force") else name


def _floats(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.result_type(float))


def _without_constraints(plan: Plan) -> mujoco.MjModel:
    """The plan's model, less the collisions that MuJoCo would find on its way to velocities."""
    model = copy.copy(plan.model)
    model_fields.drop_shortcuts(model, plan.model_fields)
    if not {"kinematic_sensors", "qfrc_passive"}.intersection(plan.kinematic):
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    return model
