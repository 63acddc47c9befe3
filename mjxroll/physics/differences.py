"""What MJX or Warp accepts, and does not simulate as C MuJoCo does.

Each is a warning, and only for a model on which it has an effect.
"""

from collections.abc import Iterator

import mujoco
import numpy as np

from mjxroll.physics import dof_chains, geom_forms
from mjxroll.physics.mjx.library import collision_driver
from mjxroll.physics.unsupported import enum_word, named

# With fewer, the back ends disagree even on a few separate constraints.
_LEAST_ITERATIONS = {"newton": 4, "cg": 20}
_LEAST_LINE_SEARCH_ITERATIONS = 4
_AFFINE_BIAS = int(mujoco.mjtBias.mjBIAS_AFFINE)
_FIXED_GAIN = int(mujoco.mjtGain.mjGAIN_FIXED)
_SPATIAL = int(mujoco.mjtTendon.mjTENDON_SPATIAL)

GeomPairs = list[tuple[int, int]]


def on_mjx(model: mujoco.MjModel) -> Iterator[str]:
    """A warning for each way in which `mjx` would differ from `native` on this model."""
    pairs = _colliding_pairs(model)
    yield from _unconverged("MJX", model, pairs)
    yield from _convex_flags("MJX", model, pairs)
    yield from _unseen_cylinders(model)
    has_friction = model.dof_frictionloss.any() or model.tendon_frictionloss.any()
    if model.opt.noslip_iterations and (pairs or has_friction) and not _is_off(model, "constraint"):
        yield (
            "MJX has no noslip solver, and ignores noslip_iterations: what friction holds still in "
            "C MuJoCo creeps. Set the option `noslip_iterations: 0` (`cone: elliptic` with a large "
            "`impratio` creeps less), or use another back end."
        )
    for flag in ("sleep", "ipc"):
        if model.opt.enableflags & int(getattr(mujoco.mjtEnableBit, f"mjENBL_{flag.upper()}")):
            yield f"MJX ignores the flag {flag}. Set the option `{flag}: false`."


def on_warp(model: mujoco.MjModel) -> Iterator[str]:
    """A warning for each way in which `warp` would differ from `native` on this model."""
    pairs = _colliding_pairs(model)
    yield from _unconverged("Warp", model, pairs)
    yield from _convex_flags("Warp", model, pairs)
    if enum_word(mujoco.mjtIntegrator, model.opt.integrator) == "implicitfast":
        yield from _warp_free_bodies(model)
    if (ids := np.flatnonzero(model.sensor_interval[:, 0])).size and not _is_off(model, "sensor"):
        yield (
            f"Warp samples the {named(model, 'sensor', ids)} exactly on the `interval`. C MuJoCo "
            "can sample one timestep late, as its clock accumulates rounding error, so readings "
            "can differ from those on `native`. If they must match, remove the `interval`."
        )


def _unconverged(engine: str, model: mujoco.MjModel, pairs: GeomPairs) -> Iterator[str]:
    # The limits of one joint or tendon are a single row at a time, which one iteration solves.
    limits = model.jnt_limited.sum() + model.tendon_limited.sum()
    has_friction = model.dof_frictionloss.any() or model.tendon_frictionloss.any()
    is_hard = pairs or model.nflex or model.neq or has_friction or limits > 1
    if not is_hard or _is_off(model, "constraint"):
        return
    solver = enum_word(mujoco.mjtSolver, model.opt.solver)
    for name, least in (
        ("iterations", _LEAST_ITERATIONS.get(solver, 0)),
        ("ls_iterations", _LEAST_LINE_SEARCH_ITERATIONS),
    ):
        if (count := getattr(model.opt, name)) < least:
            yield (
                f"With {name} = {count} the {solver} solver stops before it converges, and "
                f"{engine} stops at a different point from C MuJoCo: contacts, limits and "
                f"friction differ between the two. To make them agree, set the option `{name}` to "
                f"{least} or more."
            )


def _convex_flags(engine: str, model: mujoco.MjModel, pairs: GeomPairs) -> Iterator[str]:
    for flag in ("nativeccd", "multiccd"):
        if not _is_off(model, flag):
            continue
        if geoms := {geom for pair in pairs if _reads_flag(model, pair, flag) for geom in pair}:
            yield (
                f"With the flag {flag} off, {engine} finds different contact points from C MuJoCo "
                f"for the {named(model, 'geom', geoms)}. Set the option `{flag}: true`, or use "
                "another back end."
            )


def _reads_flag(model: mujoco.MjModel, pair: tuple[int, int], flag: str) -> bool:
    """Whether C MuJoCo's collider for two geoms depends on `nativeccd` or `multiccd`."""
    shapes = {enum_word(mujoco.mjtGeom, model.geom_type[geom]) for geom in pair}
    has_own_collider = (
        "plane" in shapes
        or shapes <= {"sphere", "capsule", "box"}
        or shapes == {"sphere", "cylinder"}
    )
    touches_at_a_point = not shapes.isdisjoint({"sphere", "ellipsoid"})
    return not has_own_collider and not (flag == "multiccd" and touches_at_a_point)


def _unseen_cylinders(model: mujoco.MjModel) -> Iterator[str]:
    is_ray = model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)
    is_ray &= model.sensor_objtype == int(mujoco.mjtObj.mjOBJ_SITE)
    casters = model.site_bodyid[model.sensor_objid[is_ray]]
    is_seen = (geom_forms.alphas(model) > 0) & (model.geom_bodyid[:, None] != casters).any(axis=1)
    is_cylinder = model.geom_type == int(mujoco.mjtGeom.mjGEOM_CYLINDER)
    if (geoms := np.flatnonzero(is_seen & is_cylinder)).size and not _is_off(model, "sensor"):
        yield (
            f"MJX's rangefinders pass through cylinders, here the {named(model, 'geom', geoms)}. "
            "Use `ray_distances` with `exclude`, whose rays do hit them, or use another back end."
        )


def _warp_free_bodies(model: mujoco.MjModel) -> Iterator[str]:
    bodies = dof_chains.lone_free_bodies(model)
    if bodies.size and all(_is_off(model, flag) for flag in ("actuation", "spring", "damper")):
        yield (
            "With the flags actuation, spring and damper all off, Warp's implicitfast has no "
            f"gyroscopic term, so the {named(model, 'body', bodies)} can gain energy by tumbling. "
            "Turn one of those flags on, or set the option `integrator: rk4`."
        )
    # Warp rebuilds the block of a body whose mass matrix is diagonal, and does so with the plain
    # damping of everything that is attached, also where C MuJoCo takes less or none.
    last_dofs = model.body_dofadr[bodies] + 5
    last_dofs = last_dofs[model.M_rownnz[last_dofs] == 1]
    tendons, actuators = dof_chains.tendon_dofs(model), dof_chains.actuator_dofs(model)
    slack, taut = model.tendon_lengthspring.T
    is_cable = (model.tendon_type == _SPATIAL) & (slack == 0) & (taut > 0)
    damped = (model.tendon_damping != 0) | model.tendon_dampingpoly.any(axis=1)
    damped &= ~dof_chains.is_one_chain(model, tendons) | is_cable
    driven = (model.actuator_biastype == _AFFINE_BIAS) & (model.actuator_biasprm[:, 2] != 0)
    driven |= model.actuator_gaintype != _FIXED_GAIN
    driven &= ~dof_chains.is_one_chain(model, actuators)
    for kind, dofs, differs, flag in (
        ("tendon", tendons, damped, "damper"),
        ("actuator", actuators, driven, "actuation"),
    ):
        ids = np.flatnonzero(differs & dofs[:, last_dofs].any(axis=1))
        if ids.size and not _is_off(model, flag):
            yield (
                f"Warp's implicitfast integrates the damping of the {named(model, kind, ids)} on "
                "a free body differently from C MuJoCo, so that body turns differently. Set the "
                "option `integrator: euler`, or use another back end."
            )


def _colliding_pairs(model: mujoco.MjModel) -> GeomPairs:
    if _is_off(model, "contact") or _is_off(model, "constraint"):
        return []
    return [(first, second) for first, second, _ in collision_driver.geom_pairs(model)]


def _is_off(model: mujoco.MjModel, flag: str) -> bool:
    return bool(
        model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))
    )
