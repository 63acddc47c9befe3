"""Which `MjModel` fields may differ between envs, and what must follow when they do."""

import operator
from collections.abc import Collection, Iterable

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from mjxroll.errors import InputError, suggest

ENCODER_BIAS = "jnt_encoder_bias"
"""`[njnt]`: what each joint's encoder adds to its position. Terms read it; MuJoCo does not."""

_POSES = {"body_pos", "body_quat", "jnt_pos", "jnt_axis", "qpos0"}
_INERTIAL_FRAMES = {"body_ipos", "body_iquat"}
_GEOMETRY = {"geom_size", "geom_pos", "geom_quat"}
_MASSES = {"body_mass", "body_inertia", "dof_armature", "tendon_armature"}
_TRANSMISSIONS = {"actuator_gear", "site_pos", "site_quat"}
_INERTIA_CONSTANTS = (
    "body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0", "tendon_length0",
    "tendon_invweight0", "actuator_acc0",
)  # fmt: skip
_SIZE_CONSTANTS = ("geom_rbound", "geom_aabb")
# mj_setConst reads these too, but derives nothing from them that a step uses.
_INERT_INPUTS = {
    "qpos_spring", "body_gravcomp", "cam_pos", "cam_quat", "light_pos", "light_dir",
    "tendon_stiffness", "tendon_stiffnesspoly", "tendon_damping", "tendon_dampingpoly",
}  # fmt: skip
_FEEDS_INERTIA = _POSES | _INERTIAL_FRAMES | _MASSES | _TRANSMISSIONS
_FOLLOWED = _FEEDS_INERTIA | _GEOMETRY | _INERT_INPUTS

# Effects that MuJoCo switches off for the whole model when it compiles with none.
_SWITCHED_OFF = {
    "body_gravcomp": ("body_gravcomp",),
    "opt.density": ("opt.density", "opt.viscosity"),
    "opt.viscosity": ("opt.density", "opt.viscosity"),
    "opt.wind": ("opt.density", "opt.viscosity"),
}
_RESIZABLE = [
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{shape}"))
    for shape in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
]

LEAVES_SIMPLE_BODIES = _INERTIAL_FRAMES | {"jnt_pos", "jnt_axis"}
"""Fields that break the shortcut MuJoCo compiles in for a body with a diagonal inertia."""


def nominal(model: mujoco.MjModel, field: str) -> np.ndarray:
    """The compiled value of a field; options are named `opt.gravity` and so on."""
    if field == ENCODER_BIAS:
        return np.zeros(model.njnt)
    return np.asarray(operator.attrgetter(field)(model))


def is_derived(field: str) -> bool:
    """Whether `mj_setConst` computes the field from others."""
    return field in mujoco.MjModel._setconst_outputs and field != "geom_size"


def is_physical(field: str) -> bool:
    """Whether a back end needs the field; colours and lights only matter to pictures."""
    for_pictures = field.endswith("_rgba") or field.startswith(("mat_", "light_"))
    return not for_pictures and field not in (ENCODER_BIAS, "tendon_width")


def is_visible(field: str) -> bool:
    """Whether a replay needs the field."""
    if is_derived(field) or field == ENCODER_BIAS:
        return False
    return (
        field in _POSES | _GEOMETRY or field.startswith(("site_", "cam_")) or not is_physical(field)
    )


def constants_of(model: mujoco.MjModel, fields: Collection[str]) -> tuple[str, ...]:
    """The derived fields that must be per env when `fields` are."""
    constants = _INERTIA_CONSTANTS if _FEEDS_INERTIA.intersection(fields) else ()
    sizes = _SIZE_CONSTANTS if "geom_size" in fields else ()
    return tuple(name for name in (*constants, *sizes) if nominal(model, name).size)


def drop_shortcuts(model: mujoco.MjModel, fields: Iterable[str]) -> None:
    """Turns off, in place, the compiled-in shortcuts that per-env `fields` would make wrong."""
    fields = set(fields)
    if fields & (_INERTIAL_FRAMES | _GEOMETRY | _TRANSMISSIONS):
        for flags in (model.body_sameframe, model.geom_sameframe, model.site_sameframe):
            flags[:] = 0
    if fields & (_INERTIAL_FRAMES | _GEOMETRY):
        # The midphase's bounding boxes are fixed in each body's inertial frame.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)


def check_per_env(model: mujoco.MjModel, field: str, rows: Iterable[int]) -> None:
    """Refuses, by name, a field that cannot be kept consistent when its `rows` vary."""
    if reason := _why_not_per_env(model, field):
        raise InputError(f"The model field {field!r} cannot differ between envs: {reason}")
    if field == "geom_size":
        for geom in rows:
            if model.geom_type[geom] not in _RESIZABLE:
                shape = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
                raise InputError(
                    f"The geom {model.geom(geom).name or geom!r} is a {shape}, which cannot be "
                    "resized. Select only spheres, capsules, ellipsoids, cylinders and boxes."
                )


def check_exists(model: mujoco.MjModel, field: str) -> None:
    """Refuses a name that is no model field, offering the nearest."""
    if field != ENCODER_BIAS and field not in MODEL_FIELDS:
        known = sorted(f for f in MODEL_FIELDS if nominal(model, f).dtype.kind == "f")
        raise InputError(
            f"{field!r} is not a model field that an env can have its own value of. "
            + suggest(field, known)
        )


def _why_not_per_env(model: mujoco.MjModel, field: str) -> str:
    check_exists(model, field)
    if nominal(model, field).dtype.kind != "f":
        return "it holds integers, which describe the model's structure. Edit the model instead."
    if field == "opt.timestep":
        return "all envs share one clock. Set it in the model, or in the scene's options."
    if field.startswith("key_"):
        return "keyframes are read once. Change the start with a reset event."
    if is_derived(field):
        return "MuJoCo derives it from other fields. Change those, and it follows."
    if field in mujoco.MjModel._setconst_inputs and field not in _FOLLOWED:
        return "it feeds constants that are not recomputed per env. Edit the model instead."
    anchored = (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD))
    if field in _POSES and np.isin(model.eq_type, anchored).any():
        return "the model's connect and weld anchors would not follow. Edit the model instead."
    switches = _SWITCHED_OFF.get(field, ())
    if switches and not any(nominal(model, switch).any() for switch in switches):
        return f"the effect is compiled out. Give {' or '.join(switches)} a value in the model."
    return ""
