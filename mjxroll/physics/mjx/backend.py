"""MJX's JAX implementation. No `mjx.Data` outlives a substep: envs carry only MuJoCo's state."""

import copy
import functools
import operator
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops.tiles import tiled
from mjxroll.physics import backend_fields, data_fields, differences
from mjxroll.physics.interface import Fault, Fields, Physics, Plan, Stepped, is_sane
from mjxroll.physics.mjx import constants as mjx_constants
from mjxroll.physics.mjx import contact_limit, hulls, supported
from mjxroll.physics.mjx.contacts import contact_forces
from mjxroll.physics.mjx.forward_only import forward_only
from mjxroll.physics.mjx.integrators import integrate
from mjxroll.physics.mjx.library import mjx
from mjxroll.physics.substep_model import stepping_model
from mjxroll.physics.unsupported import cannot_run

# Reading any of these needs MJX's whole position and velocity stages, which are slow to trace.
_NEED_FULL_STAGES = {
    "kinematic_sensors", "ten_velocity", "actuator_length", "actuator_velocity", "qfrc_bias",
    "qfrc_passive", "subtree_linvel", "subtree_angmom",
}  # fmt: skip
_TILE = 512
"""The envs that a CPU steps at a time, so that they stay in its cache."""
_SOLVER_LOOPS = (
    "jax.grad cannot differentiate through MJX's constraint solver, which loops up to {} times "
    "for this model's contacts, limits, friction or equalities. Set the model's option "
    "iterations to 1 (in a scene, `options: {{iterations: 1, ls_iterations: 4}}`), or use "
    "jax.jacfwd, which can."
)


def problems(plan: Plan) -> list[str]:
    """Every reason why this back end cannot run the plan."""
    traced = {field.name for field in mjx.Model.fields() if field.type is jax.Array}
    traced |= {f"opt.{field.name}" for field in mjx.Option.fields() if field.type is jax.Array}
    shared = [
        f"MJX cannot give each env its own {name!r}. Do not randomise or patch that field."
        for name in plan.model_fields
        if name not in {*traced, "geom_dataid"}
    ]
    return [*supported.problems(plan.model), *shared, *backend_fields.problems("mjx", plan)]


def cautions(plan: Plan) -> list[str]:
    """What this back end runs, but not as C MuJoCo does, or only after compiling for long."""
    return [
        *differences.on_mjx(plan.model),
        *backend_fields.cautions_on_mjx(plan),
        *supported.dense_meshes(plan.model),
    ]


class Mjx(Physics):
    """The `mjx` back end."""

    def __init__(self, plan: Plan) -> None:
        if found := problems(plan):
            raise cannot_run("MJX", found)
        for message in cautions(plan):
            warnings.warn(message, stacklevel=2)
        self._plan = plan
        self._force_entries = data_fields.force_sensor_mask(plan.model)
        self._lean = stepping_model(plan, add_sensors=False)
        self._contact_limit = contact_limit.choose(plan.model)
        self._hulls = hulls.Hulls(plan)
        self._on_device = functools.cache(self._put)
        # A step refreshes in several places; under jit they share one trace.
        self._kinematics = jax.jit(self._kinematics)  # type: ignore[method-assign]
        self._constants = jax.jit(self._derive)
        self._steps = functools.cache(
            lambda *static: tiled(functools.partial(self._advance, *static), _TILE)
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
        state, data, fault = self._steps(substeps, refresh)(active, state, model)
        iterations = self._plan.model.opt.iterations
        if iterations != 1 and self._load({}, {}, is_lean=True)[1]._impl.nefc:
            state, data = forward_only((state, data), _SOLVER_LOOPS.format(iterations))
        return Stepped(state, data, fault)

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        return self._kinematics(state, model) if self._plan.kinematic else {}

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        return self._constants(model)

    def _advance(
        self, substeps: int, refresh: bool, state: Fields, model: Fields
    ) -> tuple[Fields, Fields, jax.Array]:
        plan, lean_fields = self._plan, self._lean.fields(model)

        def substep(state: Fields, _: None) -> tuple[Fields, tuple[Fields, jax.Array]]:
            m, d = self._load(state, lean_fields, is_lean=True)
            d = mjx.forward(m, d)
            # C MuJoCo's sensors see this first stage of a Runge-Kutta step too.
            contacts = contact_forces(m, d, plan.contacts, self._lean.geoms)
            fault = jnp.where(is_sane({"qacc": d.qacc}), Fault.NONE, Fault.INSTABILITY)
            if self._contact_limit:
                is_full = contact_limit.overflowed(m, d, self._contact_limit)
                fault = jnp.where(is_full, Fault.OVERFLOW, fault)
            d = integrate(self._lean.model, m, d)
            forces = {
                x: contacts if x == "contact_force" else self._read(d, x) for x in plan.forces
            }
            stepped = {name: getattr(d, name).astype(state[name].dtype) for name in state}
            return stepped, (forces, fault)

        state, (forces, faults) = jax.lax.scan(substep, state, length=substeps)
        data = {
            name: each if name == "contact_force" else each[-1] for name, each in forces.items()
        }
        fault = faults.max().astype(jnp.int32)
        if refresh and plan.kinematic:
            data |= self._kinematics(state, model)
        return state, data, fault

    def _derive(self, model: Fields) -> Fields:
        derived = mjx_constants.constants(self._load({}, model)[0])
        return {name: derived[name].astype(model[name].dtype) for name in self._plan.constants}

    def _kinematics(self, state: Fields, model: Fields) -> Fields:
        m, d = self._load(state, model)
        if _NEED_FULL_STAGES.intersection(self._plan.kinematic):
            stages = [mjx.fwd_position, mjx.sensor_pos, mjx.fwd_velocity, mjx.sensor_vel]
        else:
            stages = [mjx.kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.com_vel]
        for stage in stages:
            d = stage(m, d)
        return {name: self._read(d, name) for name in self._plan.kinematic}

    def _read(self, d: Any, name: str) -> jax.Array:
        if name in data_fields.SENSORS:
            return jnp.where(self._force_entries == (name == "force_sensors"), d.sensordata, 0)
        public = name in mjx.Data.__dataclass_fields__
        return getattr(d if public else d._impl, name)

    def _load(self, state: Fields, model: Fields, is_lean: bool = False) -> tuple[Any, Any]:
        m, d = self._on_device(jnp.result_type(float), is_lean)
        if "geom_dataid" in (model := dict(model)):
            m = self._hulls.give(m, model.pop("geom_dataid"))
        m = m.tree_replace(
            {k: v.reshape(operator.attrgetter(k)(m).shape) for k, v in model.items()}
        )
        m = backend_fields.free_frictionless(m, model)
        return m, d.replace(**{k: v.astype(getattr(d, k).dtype) for k, v in state.items()})

    def _put(self, precision: np.dtype, is_lean: bool) -> tuple[Any, Any]:
        """The shared model and an empty `Data`, made once for each `precision` of JAX."""
        model = copy.copy(self._lean.model if is_lean else self._plan.model)
        backend_fields.make_room("mjx", model, self._plan.model_fields)
        # MJX would pick the job's first device, which only process 0 can reach.
        where = {"impl": "jax", "device": jax.local_devices()[0]}
        with jax.ensure_compile_time_eval():
            m = mjx.put_model(model, **where)
            if self._contact_limit:
                m = contact_limit.limited(m, self._contact_limit)
            d = mjx.make_data(m if self._contact_limit else model, **where)
            if not model.nmat:
                # MJX's rays look up every geom's material, and fail on an empty table.
                m = m.replace(mat_rgba=jnp.ones((1, 4)))
        return m, d
