"""MuJoCo Warp, through MJX. Its `Data` lasts for one call: envs carry only MuJoCo's state."""

import functools
import operator
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics import backend_fields, contact_sensors, data_fields, differences
from mjxroll.physics.history import Timestamps
from mjxroll.physics.interface import Fault, Fields, Plan, is_sane
from mjxroll.physics.mjx import constants as mjx_constants
from mjxroll.physics.mjx.library import mjx, mjx_math, mjx_warp
from mjxroll.physics.substep_model import stepping_model
from mjxroll.physics.unsupported import REMOVE, cannot_run
from mjxroll.physics.warp import buffer_sizes, devices
from mjxroll.physics.warp.batch import for_one_env
from mjxroll.physics.warp.supported import (
    kinematics_need_constraints,
    path_of,
    precision_problems,
    problems,
)

_PLACE_GEOMS = {"body_pos", "body_quat", "geom_pos", "geom_quat"}
_SENSOR_TYPE_MASKS = ("sensor_plain_types", "sensor_maybe_plain_types", "sensor_delayed_types")
_FINEST_TOLERANCE = 1e-6  # Warp's own floor for float32, which MJX does not pass on.


def cautions(plan: Plan) -> list[str]:
    """What this back end runs, but not as C MuJoCo does, or not on the hardware that is there."""
    return [
        *differences.on_warp(plan.model),
        *backend_fields.cautions("warp", plan),
        *devices.unused_gpu(),
    ]


class Warp:
    """The `warp` back end."""

    skips_inactive = False

    def __init__(self, plan: Plan) -> None:
        if found := problems(plan):
            raise cannot_run("Warp", found)
        for message in cautions(plan):
            warnings.warn(message, stacklevel=2)
        self._plan = plan
        self._shapes = data_fields.data_shapes(plan.model)
        self._force_entries = data_fields.force_sensor_mask(plan.model)
        self._start = data_fields.start_state(plan.model)
        self._timestamps = Timestamps(plan.model)
        self._limits = buffer_sizes.choose(plan.model)
        self._host_model = model = self._prepared_model()
        self._device = devices.own_device()
        _start_quietly()
        try:
            with jax.ensure_compile_time_eval():
                # On the host, the model is tied to no one device.
                m = jax.device_get(mjx.put_model(model, impl="warp", device=self._device))
        except (NotImplementedError, ValueError) as error:
            raise cannot_run("Warp", [f"{error} {REMOVE}"]) from None
        matches = max(int(m.opt._impl.contact_sensor_maxmatch), self._limits[0])
        # These are bit sets over sensor types. JAX refuses a Python int of over 32 bits.
        masks = {f"_impl.{name}": np.int64(getattr(m._impl, name)) for name in _SENSOR_TYPE_MASKS}
        self._model = m.tree_replace(masks).tree_replace(
            {"opt._impl.warn_overflow": 0, "opt._impl.contact_sensor_maxmatch": matches}
        )
        self._steps = functools.cache(lambda n: for_one_env(functools.partial(self._step_all, n)))
        self._refresh = for_one_env(self._refresh_all)
        self._transmissions = for_one_env(self._transmissions_of_all)

    def step(
        self, state: Fields, model: Fields, active: jax.Array, substeps: int
    ) -> tuple[Fields, Fields, jax.Array]:
        _refuse_float64()
        state, forces, fault = self._steps(substeps)(state, model, active)
        return state, {**forces, **self.refresh(state, model, active)}, fault

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        _refuse_float64()
        return self._refresh(state, model) if self._plan.kinematic else {}

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        _refuse_float64()
        m = jax.tree.map(jnp.asarray, self._model_of(model))
        general = None if mjx_constants.drives_only_joints(m) else self._transmissions(model)
        derived = mjx_constants.constants(m, general)
        return {name: derived[name].astype(model[name].dtype) for name in self._plan.constants}

    def _step_all(
        self, substeps: int, state: Fields, model: Fields, active: jax.Array
    ) -> tuple[Fields, Fields, jax.Array]:
        """`step` for `[env, ...]` arrays, less the kinematic fields."""

        def advance(d: Any, model: Fields) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            # A diverged env could fill the shared contact buffer, so it is put at the start.
            sane = is_sane({name: getattr(d, name) for name in state})
            safe = {k: jnp.where(sane, getattr(d, k), self._start[k]) for k in state}
            d = _with_state(d, self._timestamps.without_drift(safe))
            d = mjx.step(self._model_of(model), d)
            return d, (sane, d.sensordata[self._plan.model.nsensordata :].reshape(-1, 3))

        def substep(d: Any, _: None) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            return jax.vmap(advance)(d, model)

        d = self._load(state, model, constrained=True)
        d, (sane, readings) = jax.lax.scan(substep, d, length=substeps)
        forces = {name: self._read(d, name) for name in self._plan.forces if name in self._shapes}
        if "contact_force" in self._plan.forces:
            readings = readings.swapaxes(0, 1)
            forces["contact_force"] = contact_sensors.query_forces(readings, self._first_sensors)
        stepped = {name: getattr(d, name).astype(state[name].dtype) for name in state}
        return stepped, forces, _fault(d._impl.overflow, sane.all(axis=0))

    def _refresh_all(self, state: Fields, model: Fields) -> Fields:
        d = self._forward(state, model, kinematics_need_constraints(self._plan.model))
        return {name: self._read(d, name) for name in self._plan.kinematic}

    def _transmissions_of_all(self, model: Fields) -> mjx_constants.Transmissions:
        host = self._host_model
        envs = len(next(iter(model.values())))
        qpos0 = model.get("qpos0", jnp.broadcast_to(host.qpos0, (envs, host.nq)))
        d = self._forward({"qpos": qpos0}, model, constrained=False)

        def of_one(length: jax.Array, jacobian: jax.Array, *moment: jax.Array) -> Any:
            layout = host.ten_J_rownnz, host.ten_J_rowadr, host.ten_J_colind
            return length, _dense(host.nv, jacobian, *layout), _dense(host.nv, *moment)

        own = d._impl
        moment = own.actuator_moment, own.moment_rownnz, own.moment_rowadr, own.moment_colind
        return jax.vmap(of_one)(d.ten_length, own.ten_J, *moment)

    def _forward(self, state: Fields, model: Fields, constrained: bool) -> Any:
        """MJX has no call for Warp's velocity stage, but with no constraints little follows it."""

        def forward(d: Any, model: Fields) -> Any:
            m = self._model_of(model)
            if not constrained:
                flags = m.opt.disableflags | mjx.DisableBit.CONSTRAINT | mjx.DisableBit.CONTACT
                m = m.tree_replace({"opt.disableflags": flags})
            return mjx.forward(m, d)

        return jax.vmap(forward)(self._load(state, model, constrained), model)

    def _load(self, state: Fields, model: Fields, constrained: bool) -> Any:
        """A new `Data` for all envs."""
        contacts, rows = self._limits if constrained else (0, 0)
        room = {"naconmax": contacts * len(state["qpos"]), "njmax": rows}
        with jax.ensure_compile_time_eval():
            empty = mjx.make_data(self._host_model, impl="warp", device=self._device, **room)
        empty = jax.tree.map(_without_constant, jax.device_get(empty))

        def load(state: Fields, model: Fields) -> Any:
            d = _with_state(empty, state)
            if _PLACE_GEOMS.intersection(model):
                d = _place_static_geoms(jax.tree.map(jnp.asarray, self._model_of(model)), d)
            return d

        return jax.vmap(load)(state, model)

    def _model_of(self, model: Fields) -> Any:
        """One env's `mjx.Model`. Constants that Warp never reads are left out."""
        return self._model.tree_replace(
            {
                path: value.reshape(operator.attrgetter(path)(self._model).shape)
                for name, value in model.items()
                if (path := path_of(name))
            }
        )

    def _read(self, d: Any, name: str) -> jax.Array:
        if name in data_fields.SENSORS:
            entries = self._force_entries == (name == "force_sensors")
            return jnp.where(entries, d.sensordata[:, : len(entries)], 0)
        value = getattr(d if name in mjx.Data.__dataclass_fields__ else d._impl, name)
        return value.reshape(len(value), *self._shapes[name])

    def _prepared_model(self) -> mujoco.MjModel:
        plan = self._plan
        whole = stepping_model(plan, add_sensors=True, discard=False)
        model, self._first_sensors = whole.model, whole.first_sensors
        backend_fields.make_room("warp", model, plan.model_fields)
        model.opt.tolerance = max(model.opt.tolerance, _FINEST_TOLERANCE)
        return model


def _with_state(d: Any, state: Fields) -> Any:
    return d.replace(**{name: x.astype(getattr(d, name).dtype) for name, x in state.items()})


def _without_constant(array: np.ndarray) -> jax.Array:
    """A buffer of one value is filled on the device, and not stored in the compiled program."""
    array = np.asarray(array)
    if array.size and (array == array.flat[0]).all():
        return jnp.full(array.shape, array.flat[0], array.dtype)
    return jnp.asarray(array)


def _place_static_geoms(m: Any, d: Any) -> Any:
    """Warp never moves a geom that is fixed to the world from where the shared model has it."""
    pos, quat, body = m.geom_pos, m.geom_quat, m.geom_bodyid
    while body.any():
        pos = m.body_pos[body] + jax.vmap(mjx_math.rotate)(pos, m.body_quat[body])
        quat, body = jax.vmap(mjx_math.quat_mul)(m.body_quat[body], quat), m.body_parentid[body]
    return d.tree_replace({"geom_xpos": pos, "_impl.geom_xquat": quat})


def _dense(width: int, values: jax.Array, counts: Any, starts: Any, columns: Any) -> jax.Array:
    """`[row, width]` from MuJoCo's sparse rows."""
    offset = jnp.arange(values.size) - starts[:, None]
    rows = jnp.where((offset >= 0) & (offset < counts[:, None]), values, 0)
    return jnp.zeros((len(counts), width), values.dtype).at[:, columns].add(rows)


def _fault(flags: jax.Array, was_sane: jax.Array) -> jax.Array:
    """Warp's flags also mark a solver that used all its iterations, which is no fault."""
    kinds = mjx_warp.mjwp_types.OverflowType
    lost = kinds.ALL & ~(kinds.ITERATIONS | kinds.LS_ITERATIONS | kinds.BADQACC)
    unstable = ~was_sane | (flags & int(kinds.BADQACC) != 0)
    fault = jnp.where(unstable, jnp.int32(Fault.INSTABILITY), jnp.int32(Fault.NONE))
    return jnp.where(flags & int(lost) != 0, jnp.int32(Fault.OVERFLOW), fault)


def _start_quietly() -> None:
    """Drops Warp's banner and its line for every kernel, unless the user chose another level."""
    warp = mjx_warp.warp
    if warp.config.log_level == warp.LOG_INFO:
        warp.config.log_level = warp.LOG_WARNING
    warp.init()


def _refuse_float64() -> None:
    if found := precision_problems():
        raise cannot_run("Warp", found)
