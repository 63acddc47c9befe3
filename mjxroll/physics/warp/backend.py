"""MuJoCo Warp, through MJX. Its `Data` lasts one control step: envs carry only MuJoCo's state."""

import copy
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
from mjxroll.physics.interface import Fault, Fields, Physics, Plan, Stepped, is_sane
from mjxroll.physics.mjx import constants as mjx_constants
from mjxroll.physics.mjx.library import mjx, mjx_math, mjx_warp
from mjxroll.physics.substep_model import stepping_model
from mjxroll.physics.unsupported import REMOVE, cannot_run
from mjxroll.physics.warp import buffer_sizes, devices, graph_modes, kinematics
from mjxroll.physics.warp.batch import for_one_env
from mjxroll.physics.warp.supported import (
    kinematics_need_constraints,
    path_of,
    precision_problems,
    problems,
)

_PLACE_GEOMS = {"body_pos", "body_quat", "geom_pos", "geom_quat"}
_CONTACT, _DATA_SIZES_KEPT = "_impl.contact__", 4
_SENSOR_TYPE_MASKS = ("sensor_plain_types", "sensor_maybe_plain_types", "sensor_delayed_types")
FINEST_TOLERANCE = 1e-6  # Warp's own floor for float32, which MJX does not pass on.


def cautions(plan: Plan) -> list[str]:
    """What this back end runs, but not as C MuJoCo does, or not on the hardware that is there."""
    return [*differences.on_warp(plan.model), *devices.unused_gpu()]


class Warp(Physics):
    """The `warp` back end."""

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
        self._model = with_wide_sensor_masks(m).tree_replace(
            {"opt._impl.warn_overflow": 0, "opt._impl.contact_sensor_maxmatch": matches}
        )
        self._empty = functools.lru_cache(_DATA_SIZES_KEPT)(self._make_data)
        self._capture_with(graph_modes.choose(plan.model, self._device, in_loop=False))

    def in_compiled_loop(self) -> "Warp":
        mode = graph_modes.choose(self._plan.model, self._device, in_loop=True)
        if mode == self._model.opt._impl.graph_mode:
            return self
        other = copy.copy(self)
        other._capture_with(mode)
        return other

    def step(
        self,
        state: Fields,
        model: Fields,
        active: jax.Array,
        substeps: int,
        refresh: bool = True,
        workspace: Fields | None = None,
    ) -> Stepped:
        _refuse_float64()
        state, data, fault, workspace = self._steps(substeps)(state, model, active, workspace)
        data |= self.refresh(state, model, active) if refresh else {}
        return Stepped(state, data, fault, workspace)

    def workspace(self) -> Fields:
        """One env's part of a `Data`, which is large and slow to fill for every substep."""
        return jax.tree.map(_without_constant, _per_env_buffers(self._empty(1, True)))

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        _refuse_float64()
        return self._refresh(state, model) if self._plan.kinematic else {}

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        _refuse_float64()
        m = jax.tree.map(jnp.asarray, self._model_of(model))
        general = None if mjx_constants.drives_only_joints(m) else self._transmissions(model)
        derived = mjx_constants.constants(m, general)
        return {name: derived[name].astype(model[name].dtype) for name in self._plan.constants}

    def _capture_with(self, mode: Any) -> None:
        """Sets the graph mode, and makes the functions whose traces depend on it."""
        self._model = self._model.tree_replace({"opt._impl.graph_mode": mode})
        self._steps = functools.cache(
            lambda n: for_one_env(functools.partial(self._step_all, n), always_mapped=True)
        )
        self._refresh = for_one_env(self._refresh_all)
        self._transmissions = for_one_env(self._transmissions_of_all)

    def _step_all(
        self,
        substeps: int,
        state: Fields,
        model: Fields,
        active: jax.Array,
        workspace: Fields | None,
    ) -> Stepped:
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

        d = self._load(state, model, constrained=True, workspace=workspace)
        d, (sane, readings) = jax.lax.scan(substep, d, length=substeps)
        forces = {name: self._read(d, name) for name in self._plan.forces if name in self._shapes}
        if "contact_force" in self._plan.forces:
            readings = readings.swapaxes(0, 1)
            forces["contact_force"] = contact_sensors.query_forces(readings, self._first_sensors)
        stepped = {name: getattr(d, name).astype(state[name].dtype) for name in state}
        if workspace is not None:
            workspace = {k: v.reshape(workspace[k].shape) for k, v in _per_env_buffers(d).items()}
        return Stepped(stepped, forces, _fault(d._impl.overflow, sane.all(axis=0)), workspace)

    def _refresh_all(self, state: Fields, model: Fields) -> Fields:
        def cheap_stages(d: Any, model: Fields) -> Any:
            return kinematics.update(self._model_of(model), d, self._plan.kinematic)

        if kinematics.FIELDS.issuperset(self._plan.kinematic):
            d = jax.vmap(cheap_stages)(self._load(state, model, constrained=False), model)
        else:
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

    def _load(
        self, state: Fields, model: Fields, constrained: bool, workspace: Fields | None = None
    ) -> Any:
        """A `Data` for all envs, in the buffers of `workspace` or in new ones."""
        empty, own = self._empty(len(state["qpos"]), constrained), dict(workspace or {})
        # The envs' shares of the contact buffer become one again.
        contacts = {k: jax.lax.collapse(own.pop(k), 0, 2) for k in list(own) if _CONTACT in k}

        def load(state: Fields, model: Fields, own: Fields) -> Any:
            d = _with_state(
                jax.tree.map(_without_constant, empty.tree_replace(own | contacts)), state
            )
            if _PLACE_GEOMS.intersection(model):
                d = _place_static_geoms(jax.tree.map(jnp.asarray, self._model_of(model)), d)
            return d

        return jax.vmap(load)(state, model, own)

    def _make_data(self, envs: int, constrained: bool) -> Any:
        """An empty `Data` in NumPy: one env's fields, and room for the contacts of all."""
        contacts, rows = self._limits if constrained else (0, 0)
        room = {"naconmax": contacts * envs, "njmax": rows}
        room["naccdmax"] = buffer_sizes.convex_contacts(self._plan.model, contacts * envs)
        with jax.ensure_compile_time_eval():
            empty = mjx.make_data(self._host_model, impl="warp", device=self._device, **room)
        return jax.device_get(empty)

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
        model.opt.tolerance = max(model.opt.tolerance, FINEST_TOLERANCE)
        return model


def with_wide_sensor_masks(m: Any) -> Any:
    """Converts a model's bit sets over sensor types, as JAX refuses an int of over 32 bits."""
    masks = {f"_impl.{name}": np.int64(getattr(m._impl, name)) for name in _SENSOR_TYPE_MASKS}
    return m.tree_replace(masks)


def _with_state(d: Any, state: Fields) -> Any:
    return d.replace(**{name: x.astype(getattr(d, name).dtype) for name, x in state.items()})


def _per_env_buffers(d: Any) -> Fields:
    """Path -> array, for the fields of a `Data` that grow with the number of envs."""
    leaves = {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(d)
    }
    is_per_env = mjx_warp.types._BATCH_DIM["Data"]
    return {
        path: leaf
        for path, leaf in leaves.items()
        if leaf.size and (_CONTACT in path or is_per_env.get(path.removeprefix("_impl.")))
    }


def _without_constant(array: np.ndarray | jax.Array) -> jax.Array:
    """A buffer of one value is filled on the device, and not stored in the compiled program."""
    if isinstance(array, jax.Array):
        return array
    array = np.asarray(array)
    if array.size and (array == array.flat[0]).all():
        return jnp.full(array.shape, array.flat[0], array.dtype)
    return jnp.asarray(array)


def _place_static_geoms(m: Any, d: Any) -> Any:
    """Warp never moves a geom that is fixed to the world from where the shared model has it."""
    fixed = np.flatnonzero(m.body_weldid[m.geom_bodyid] == 0)
    pos, quat, body = m.geom_pos[fixed], m.geom_quat[fixed], m.geom_bodyid[fixed]
    while body.any():
        pos = m.body_pos[body] + jax.vmap(mjx_math.rotate)(pos, m.body_quat[body])
        quat, body = jax.vmap(mjx_math.quat_mul)(m.body_quat[body], quat), m.body_parentid[body]
    pos, quat = d.geom_xpos.at[fixed].set(pos), d._impl.geom_xquat.at[fixed].set(quat)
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
