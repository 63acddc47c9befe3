"""What MJX's JAX implementation cannot run, found from the `MjModel` alone.

MJX stops at the first thing that it lacks and names only an enum; some features it drops without a
word. Both kinds are listed here, by the names of the elements and with a remedy.
"""

import collections
from collections.abc import Iterator

import mujoco
import numpy as np

from mjxroll.physics.mjx.library import collision_driver, mjx
from mjxroll.physics.unsupported import REMOVE, enum_word, missing_types, named, plugins

# Field -> the element that it belongs to, and its MJCF attribute. MJX ignores all of them.
_IGNORED = {
    "actuator_damping": ("actuator", "damping"),
    "actuator_dampingpoly": ("actuator", "polynomial damping"),
    "actuator_armature": ("actuator", "armature"),
    "actuator_delay": ("actuator", "delay"),
    "actuator_actearly": ("actuator", "actearly"),
    "sensor_delay": ("sensor", "delay"),
    "sensor_interval": ("sensor", "interval"),
    "jnt_stiffnesspoly": ("joint", "polynomial stiffness"),
    "dof_dampingpoly": ("joint", "polynomial damping"),
    "tendon_stiffnesspoly": ("tendon", "polynomial stiffness"),
    "tendon_dampingpoly": ("tendon", "polynomial damping"),
    "geom_adhesion": ("geom", "adhesion"),
    "geom_surfacevel": ("geom", "surfacevel"),
    "pair_adhesion": ("pair", "adhesion"),
}
_MESH, _BOX, _HFIELD = (int(mjx.GeomType[name]) for name in ("MESH", "BOX", "HFIELD"))
_NET_FORCE = 3
# The limits that MJX's manual gives for a hull, against primitives and against other hulls.
_MAX_VERTICES, _MAX_VERTICES_AGAINST_HULLS = 200, 32
# Against hulls, only a mesh well over the limit is worth a warning.
_DENSE_AGAINST_HULLS = 100


def problems(model: mujoco.MjModel) -> list[str]:
    """Every reason why MJX would refuse `model`, or would simulate something else."""
    checks = (_options, _collisions, _types, _sensors, _unsupported, _ignored)
    return [problem for check in checks for problem in check(model)]


def dense_meshes(model: mujoco.MjModel) -> list[str]:
    """A warning for each collision mesh whose convex hull can make compiling take minutes."""
    if model.opt.disableflags & (mjx.DisableBit.CONTACT | mjx.DisableBit.CONSTRAINT):
        return []
    geoms: dict[int, set[int]] = collections.defaultdict(set)
    meets_hull = set()
    for first, second, _ in collision_driver.geom_pairs(model):
        for geom, other in ((first, second), (second, first)):
            if model.geom_type[geom] == _MESH:
                geoms[model.geom_dataid[geom]].add(geom)
                if model.geom_type[other] in (_MESH, _BOX, _HFIELD):
                    meets_hull.add(model.geom_dataid[geom])
    messages = []
    for mesh, users in sorted(geoms.items()):
        graph = model.mesh_graphadr[mesh]
        count = model.mesh_graph[graph] if graph >= 0 else model.mesh_vertnum[mesh]
        if count > (_DENSE_AGAINST_HULLS if mesh in meets_hull else _MAX_VERTICES):
            most = _MAX_VERTICES_AGAINST_HULLS if mesh in meets_hull else _MAX_VERTICES
            messages.append(
                f"The {named(model, 'mesh', [mesh])}, of the {named(model, 'geom', users)}, "
                f"collides as a hull of {count} vertices, so MJX may take minutes to compile. Set "
                f"its `maxhullvert` to {most} (in a scene, under `meshes`), or collide primitives."
            )
    return messages


def _options(model: mujoco.MjModel) -> Iterator[str]:
    option, integrators = model.opt, mjx.IntegratorType
    if option.solver not in set(mjx.SolverType):
        solver = enum_word(mujoco.mjtSolver, option.solver)
        yield f"MJX has no {solver.upper()} solver. Set the option `solver: newton`."
    has_fluid = option.density > 0 or option.viscosity > 0 or option.wind.any()
    if option.integrator not in (integrators.EULER, integrators.RK4, integrators.IMPLICITFAST):
        yield (
            f"MJX has no {enum_word(mujoco.mjtIntegrator, option.integrator)} integrator. "
            f"Set the option `integrator: {'euler' if has_fluid else 'implicitfast'}`."
        )
    elif option.integrator == integrators.IMPLICITFAST and has_fluid:
        yield (
            "MJX cannot integrate fluid drag (density, viscosity, wind) with implicitfast. "
            "Set the option `integrator: euler`."
        )
    for bit in (1 << i for i in range(int(mujoco.mjtEnableBit.mjNENABLE))):
        if option.enableflags & bit and bit not in set(mjx.EnableBit):
            flag = enum_word(mujoco.mjtEnableBit, bit)
            yield f"MJX does not have the flag {flag}. Set the option `{flag}: false`."
    if (off := np.flatnonzero(option.disableactuator >> model.actuator_group.clip(0, 31) & 1)).size:
        yield (
            f"MJX would drive the {named(model, 'actuator', off)}, whose group is disabled. "
            "Set the option `actuatorgroupdisable: []`, or remove them from the model."
        )
    if has_fluid and (shaped := np.flatnonzero(model.geom_fluid[:, 0])).size:
        yield (
            f"MJX has no ellipsoid fluid model, which the {named(model, 'geom', shaped)} asks "
            "for. Remove `fluidshape` from the model."
        )


def _collisions(model: mujoco.MjModel) -> Iterator[str]:
    missing: dict[tuple[int, int], list[tuple[int, int]]] = collections.defaultdict(list)
    frictionless, margins, pair_margins = set(), set(), set()
    for first, second, pair in collision_driver.geom_pairs(model):
        types = int(model.geom_type[first]), int(model.geom_type[second])
        if not collision_driver.has_collision_fn(*types):
            missing[types].append((first, second))
        if {_MESH, _HFIELD}.intersection(types):
            if pair < 0:
                margins |= {geom for geom in (first, second) if model.geom_margin[geom]}
            elif model.pair_margin[pair]:
                pair_margins.add(pair)
        if _condim(model, first, second, pair) == 1:
            frictionless |= {g for g in (first, second) if pair >= 0 or model.geom_condim[g] == 1}
    for types, pairs in missing.items():
        shapes = [enum_word(mujoco.mjtGeom, shape) for shape in types]
        sides = [named(model, "geom", side) for side in zip(*pairs, strict=True)]
        yield (
            f"MJX cannot collide {shapes[0]} with {shapes[1]}: the {sides[0]} against the "
            f"{sides[1]}. Leave these pairs out with a scene's `collisions`, or use capsules."
        )
    for kind, ids in (("geom", margins), ("pair", pair_margins)):
        if ids:
            yield (
                "MJX has no margin in contacts with meshes and height fields. "
                f"Set `margin: 0` on the {named(model, kind, ids)}."
            )
    no_contacts = model.opt.disableflags & (mjx.DisableBit.CONTACT | mjx.DisableBit.CONSTRAINT)
    if frictionless and model.opt.cone == mjx.ConeType.ELLIPTIC and not no_contacts:
        yield (
            "MJX cannot mix elliptic cones with frictionless contacts (condim 1), as of the "
            f"{named(model, 'geom', frictionless)}. Set the option `cone: pyramidal`, or give "
            "those contacts `condim: 3`."
        )


def _condim(model: mujoco.MjModel, first: int, second: int, pair: int) -> int:
    if pair >= 0:
        return model.pair_dim[pair]
    return max((model.geom_priority[g], model.geom_condim[g]) for g in (first, second))[1]


def _types(model: mujoco.MjModel) -> Iterator[str]:
    supported = {
        "actuator_trntype": mjx.TrnType,
        "actuator_dyntype": mjx.DynType,
        "actuator_gaintype": mjx.GainType,
        "actuator_biastype": mjx.BiasType,
        "eq_type": mjx.EqType,
        # MJX accepts tactile sensors, and then leaves them at zero.
        "sensor_type": set(mjx.SensorType) - {mjx.SensorType.TACTILE},
    }
    fix = "Use a motor, position, velocity or muscle actuator on a joint, tendon or site."
    return missing_types("MJX", model, supported, fix)


def _sensors(model: mujoco.MjModel) -> Iterator[str]:
    is_contact = model.sensor_type == mjx.SensorType.CONTACT
    is_ray = model.sensor_type == mjx.SensorType.RANGEFINDER
    geoms = (int(mujoco.mjtObj.mjOBJ_UNKNOWN), int(mujoco.mjtObj.mjOBJ_GEOM))
    by_geom = np.isin(model.sensor_objtype, geoms) & np.isin(model.sensor_reftype, geoms)
    is_plain_ray = (model.sensor_objtype == int(mujoco.mjtObj.mjOBJ_SITE)) & (
        model.sensor_intprm[:, 0] == 1 << int(mujoco.mjtRayDataField.mjRAYDATA_DIST)
    )
    for mask, lack, fix in (
        (is_contact & ~by_geom, "match contacts by site, body or subtree", "Use geom1 and geom2"),
        (
            is_contact & (model.sensor_intprm[:, 1] == _NET_FORCE),
            "reduce contacts by netforce",
            "Use maxforce or mindist",
        ),
        (is_ray & ~is_plain_ray, "give more than a site's ray distance", "Use a site and `dist`"),
        (
            is_ray & (_HFIELD in model.geom_type),
            "cast rays at height fields",
            "Give the rays `exclude`, or use box geoms",
        ),
    ):
        if mask.any():
            users = named(model, "sensor", np.flatnonzero(mask))
            yield f"MJX cannot {lack}, as needed by the {users}. {fix}, or remove the sensor."


def _unsupported(model: mujoco.MjModel) -> Iterator[str]:
    if not model.nv:
        yield "MJX needs at least one joint, and the model has none. Add a joint."
    if model.nflex:
        yield f"MJX has no flexes. Remove the {named(model, 'flex', range(model.nflex))}."
    for kind, field in (("joint", "jnt_plasticadr"), ("tendon", "tendon_plasticadr")):
        if (ids := np.flatnonzero(getattr(model, field) >= 0)).size:
            yield f"MJX has no plasticity. Remove `springyield` on the {named(model, kind, ids)}."
    yield from plugins("MJX", model, ("body", "actuator"))


def _ignored(model: mujoco.MjModel) -> Iterator[str]:
    for field, (kind, attribute) in _IGNORED.items():
        ids = np.nonzero(getattr(model, field))[0]
        if ids.size:
            users = named(model, kind, model.dof_jntid[ids] if field.startswith("dof_") else ids)
            fix = REMOVE
            if field in ("actuator_damping", "actuator_armature"):
                fix = f"Set it to 0, and give the joint that {attribute}."
            yield f"MJX would ignore the {attribute} of the {users}. {fix}"
