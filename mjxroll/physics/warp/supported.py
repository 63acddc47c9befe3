"""What MuJoCo Warp cannot run, found without starting Warp."""

from collections.abc import Iterator

import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics import backend_fields, contact_sensors
from mjxroll.physics.interface import Plan
from mjxroll.physics.mjx.library import mjx, mjx_warp
from mjxroll.physics.unsupported import enum_word, missing_types, named, plugins
from mjxroll.physics.warp import buffer_sizes, graph_modes

_MAX_DENSE_DOFS = 60
_DISTANCE_SENSORS = [
    int(getattr(mujoco.mjtSensor, f"mjSENS_GEOM{name}")) for name in ("DIST", "NORMAL", "FROMTO")
]
_LIMIT_SENSORS = [
    int(getattr(mujoco.mjtSensor, f"mjSENS_{kind}LIMIT{name}"))
    for kind in ("JOINT", "TENDON")
    for name in ("POS", "VEL")
]


def problems(plan: Plan) -> list[str]:
    """Every reason why Warp would refuse the plan, or would simulate something else."""
    if mjx_warp.mujoco_warp is None:
        return ["Warp is installed, but cannot be imported. Run: pip install 'mujoco-mjx[warp]'"]
    return [
        *precision_problems(),
        *_options(plan.model),
        *_elements(plan.model),
        *buffer_sizes.problems(plan.model),
        *graph_modes.problems(plan.model),
        *contact_sensors.problems(plan),
        *contact_sensors.problems_on_warp(plan),
        *backend_fields.problems("warp", plan),
        *(
            f"Warp cannot give each env its own {name!r}. Do not randomise or patch that field."
            for name in plan.model_fields
            if name not in plan.constants and path_of(name) is None
        ),
    ]


def precision_problems() -> list[str]:
    """What is wrong with JAX's precision now; it can change after an env is built."""
    if jnp.result_type(float) == np.float32:
        return []
    return ["Warp computes in float32 only. Turn jax_enable_x64 off, or use another back end."]


def path_of(field: str) -> str | None:
    """Where an `mjx.Model` keeps a field that Warp takes per env; None for any other field."""
    if not mjx_warp.types._BATCH_DIM["Model"].get(field.replace(".", "__")):
        return None
    owner, dot, name = field.rpartition(".")
    is_public = name in (mjx.Option if owner else mjx.Model).__dataclass_fields__
    return field if is_public else f"{owner}{dot}_impl.{name}"


def kinematics_need_constraints(model: mujoco.MjModel) -> bool:
    """Whether contacts or limits can change a kinematic field."""
    return bool(
        np.isin(model.sensor_type, _DISTANCE_SENSORS + _LIMIT_SENSORS).any()
        or (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY)).any()
        or model.geom_adhesion.any()
        or model.pair_adhesion.any()
    )


def _options(model: mujoco.MjModel) -> Iterator[str]:
    option, types = model.opt, mjx_warp.mjwp_types
    # MJX reads the options before Warp does, so both must know each one.
    if option.solver not in set(mjx.SolverType) & set(types.SolverType):
        solver = enum_word(mujoco.mjtSolver, option.solver)
        yield f"Warp has no {solver.upper()} solver. Set the option `solver: newton`."
    if option.integrator not in set(mjx.IntegratorType) & set(types.IntegratorType):
        integrator = enum_word(mujoco.mjtIntegrator, option.integrator)
        yield f"Warp has no {integrator} integrator. Set the option `integrator: implicitfast`."
    # Sleeping and IPC keep state outside the env's.
    usable = set(mjx.EnableBit) - {mjx.EnableBit.SLEEP, mjx.EnableBit.IPC}
    for bit in (1 << i for i in range(int(mujoco.mjtEnableBit.mjNENABLE))):
        if option.enableflags & bit and bit not in usable:
            flag = enum_word(mujoco.mjtEnableBit, bit)
            yield f"Warp cannot run with the flag {flag}. Set the option `{flag}: false`."
    for bit in (1 << i for i in range(int(mujoco.mjtDisableBit.mjNDISABLE))):
        if option.disableflags & bit and bit not in set(types.DisableBit):
            flag = enum_word(mujoco.mjtDisableBit, bit)
            yield f"Warp cannot turn the flag {flag} off. Set the option `{flag}: true`."
    if option.noslip_iterations and option.integrator == mjx.IntegratorType.DISCRETE:
        yield "Warp has no noslip with this integrator. Set the option `noslip_iterations: 0`."
    if model.nv > _MAX_DENSE_DOFS and option.jacobian == mjx.JacobianType.DENSE:
        yield (
            f"Warp's dense Jacobian takes {_MAX_DENSE_DOFS} degrees of freedom, and the model has "
            f"{model.nv}. Set the option `jacobian: sparse`."
        )


def _elements(model: mujoco.MjModel) -> Iterator[str]:
    types = mjx_warp.mjwp_types
    if not model.nv:
        yield "Warp needs at least one joint, and the model has none. Add a joint."
    supported = {
        "actuator_trntype": types.TrnType,
        "actuator_dyntype": types.DynType,
        "actuator_gaintype": types.GainType,
        "actuator_biastype": types.BiasType,
        "eq_type": types.EqType,
        "geom_type": types.GeomType,
        "sensor_type": types.SensorType,
    }
    yield from missing_types("Warp", model, supported)
    yield from plugins("Warp", model, ("body", "actuator", "sensor"))
    site = int(mujoco.mjtObj.mjOBJ_SITE)
    on_site = (model.sensor_objtype == site) | (model.sensor_reftype == site)
    if (ids := np.flatnonzero(on_site & np.isin(model.sensor_type, _DISTANCE_SENSORS))).size:
        yield (
            f"Warp measures no distance to a site, as in the {named(model, 'sensor', ids)}. "
            "Use a geom or a body."
        )
    if (ids := np.flatnonzero(model.flex_ipc)).size:
        yield f"Warp has no IPC contact. Set ipc='false' on the {named(model, 'flex', ids)}."
