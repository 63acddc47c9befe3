"""C MuJoCo's thread pool, called once for the whole batch from inside `jit`.

Every call loads each env's whole state into a `Batch` of its own, so the calls are pure.
The state travels as one packed row for each env, since every array costs time in a small batch.
"""

import copy
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch

from mjxroll.physics import contact_sensors, data_fields, model_fields
from mjxroll.physics.interface import Fields, Physics, Plan, Stepped
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.physics.native.host_call import Rows, host_call
from mjxroll.physics.native.pool import Ids, Index, Pool, Pools, StateLayout
from mjxroll.physics.substep_model import OF_CONTACTS, Lean, stepping_model
from mjxroll.support.errors import InputError

_NO_STAGE = int(mujoco.mjtStage.mjSTAGE_NONE)
_VELOCITY_STAGE = int(mujoco.mjtStage.mjSTAGE_VEL)
_STATE = "state"
"""The packed state. Its last entry is whether the env is active going in, and its `Fault` out."""


def problems(plan: Plan) -> list[str]:
    """Every reason why this back end cannot run the plan."""
    found = []
    if plan.model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP):
        found.append("Sleeping keeps state outside the env's. Disable the model's 'sleep' flag.")
    if plan.model.flex_ipc.any():
        found.append("IPC contact keeps state outside the env's. Set ipc='false' on the flexes.")
    return found + contact_sensors.problems(plan)


class Native(Physics):
    """The `native` back end."""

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
        # `set_const` leaves flags of its own in a Batch, which must not reach the next step.
        self._for_steps, self._for_kinematics, self._for_constants = (
            Pools(each, threads) for each in (model, _without_constraints(plan), plan.model)
        )

    def step(
        self,
        state: Fields,
        model: Fields,
        active: jax.Array,
        substeps: int,
        refresh: bool = True,
        workspace: Fields | None = None,
    ) -> Stepped:
        layout, kinematic = StateLayout(self._shapes, state), self._plan.kinematic * refresh
        shapes = {**self._shapes, "contact_force": (substeps, len(self._plan.contacts), 3)}
        outputs = {name: _floats(shapes[name]) for name in (*kinematic, *self._plan.forces)}
        outputs[_STATE] = _floats((layout.size + 1,))
        fill = functools.partial(self._step_on_host, layout, substeps, kinematic)
        model = model if self._lean is None else self._lean.fields(model)
        data = host_call(fill, outputs, {**model, _STATE: _packed(layout, state, active)})
        row = data.pop(_STATE)
        stepped = {name: row[layout.packed[name]].reshape(shapes[name]) for name in state}
        return Stepped(stepped, data, row[-1].astype(jnp.int32))

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        outputs = {name: _floats(self._shapes[name]) for name in self._plan.kinematic}
        model = {name: value for name, value in model.items() if _moves_kinematics(name)}
        return self._derive(self._for_kinematics, _forward, outputs, state, model, active)

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        outputs = {name: _floats(model[name].shape) for name in self._plan.constants}
        sources = {name: value for name, value in model.items() if name not in outputs}
        return self._derive(self._for_constants, Batch.set_const, outputs, {}, sources, active)

    def _derive(
        self,
        pools: Pools,
        derive: Callable[[Batch, Ids], None],
        shapes: dict[str, jax.ShapeDtypeStruct],
        state: Fields,
        model: Fields,
        active: jax.Array,
    ) -> Fields:
        """Fields that `derive` computes without a step. They are NaN where MuJoCo raises."""
        layout = StateLayout(self._shapes, state)

        def fill(outputs: Rows, inputs: Rows) -> None:
            packed = inputs.pop(_STATE)
            ids, rows = _active(packed, outputs)
            if ids is not None and not ids.size:
                return
            pool = pools.take(len(packed))
            with quiet, np.errstate(all="ignore"):
                pool.load(rows, layout, packed, inputs)
                failed = self._compute(pool, rows, outputs, derive, ids)
            pools.give_back(pool)
            for output in outputs.values() if failed else ():
                output[failed] = np.nan

        return host_call(fill, shapes, {**model, _STATE: _packed(layout, state, active)})

    def _step_on_host(
        self,
        layout: StateLayout,
        substeps: int,
        kinematic: tuple[str, ...],
        outputs: Rows,
        inputs: Rows,
    ) -> None:
        before, after = inputs.pop(_STATE), outputs.pop(_STATE)
        ids, rows = _active(before, outputs)
        if ids is not None:
            after[:] = before
        pool = self._for_steps.take(len(before))
        with quiet, np.errstate(all="ignore"):
            pool.load(rows, layout, before, inputs)
            if self._lean is None:
                stage = _VELOCITY_STAGE if kinematic else _NO_STAGE
                failed = self._compute(pool, rows, outputs, Batch.step, ids, substeps, stage)
            else:
                failed = self._step_recording(self._lean, pool, ids, rows, substeps, outputs)
                wanted = {name: outputs[name] for name in kinematic}
                failed += self._refresh_stepped(pool, layout, ids, rows, inputs, wanted)
            for packed, own in layout.runs:
                after[rows, packed] = pool.batch.state[rows, own]
        after[:, -1] = pool.take_faults(failed)
        self._for_steps.give_back(pool)

    def _step_recording(
        self, model: Lean, pool: Pool, ids: Ids, rows: Index, substeps: int, outputs: Rows
    ) -> list[int]:
        """Steps while keeping every substep's forces, so that a short contact is not missed."""
        forces = self._plan.forces
        envs = pool.batch.nsim if ids is None else len(ids)
        if not envs:
            return []
        records = {name: pool.record(name, substeps)[:envs] for name in map(_source, forces)}
        failed = pool.run(Batch.rollout, substeps, record=tuple(records), ids=ids, out=records)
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
        self, stepped: Pool, layout: StateLayout, ids: Ids, rows: Index, model: Rows, outputs: Rows
    ) -> list[int]:
        """The kinematic fields at the state that another pool has reached."""
        if not outputs:
            return []
        pool = self._for_kinematics.take(stepped.batch.nsim)
        for _, own in layout.runs:
            pool.batch.state[rows, own] = stepped.batch.state[rows, own]
        for name in filter(_moves_kinematics, model):
            pool.view(name)[rows] = stepped.view(name)[rows]
        failed = self._compute(pool, rows, outputs, _forward, ids)
        self._for_kinematics.give_back(pool)
        return failed

    def _compute(
        self, pool: Pool, rows: Index, outputs: Rows, call: Callable[..., None], *args: object
    ) -> list[int]:
        """Runs `call`, copies its results to `outputs`, and returns the envs that failed."""
        results = [pool.view(_source(name)) for name in outputs]
        failed = pool.run(call, *args)
        for (name, output), result in zip(outputs.items(), results, strict=True):
            output[rows] = self._part(name, result[rows])
        return failed

    def _part(self, name: str, values: np.ndarray) -> np.ndarray:
        """Drops the sensor entries that this call did not compute: they hold another env's."""
        if name not in data_fields.SENSORS:
            return values
        entries = self._sensor_entries[name]
        return np.where(entries, values[:, : len(entries)], 0)


def _packed(layout: StateLayout, state: Fields, active: jax.Array) -> jax.Array:
    parts = [*(state[name] for name in layout.packed), active]
    return jnp.concatenate([jnp.ravel(part).astype(float) for part in parts])


def _active(packed: np.ndarray, outputs: Rows) -> tuple[Ids, Index]:
    """The active envs, as `Batch` ids and as an index. The others' `outputs` are set to zero."""
    if np.count_nonzero(packed[:, -1]) == len(packed):
        return None, slice(None)
    for output in outputs.values():
        output[:] = 0
    ids = np.flatnonzero(packed[:, -1]).astype(np.int32)
    return ids, ids


def _forward(batch: Batch, ids: Ids) -> None:
    batch.forward(ids, _VELOCITY_STAGE)


def _moves_kinematics(field: str) -> bool:
    """Whether a model field can change a kinematic field."""
    return not (field.endswith(("_invweight0", "_M0", "_acc0")) or field in OF_CONTACTS)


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
