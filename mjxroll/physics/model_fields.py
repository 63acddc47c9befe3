"""Which `MjModel` fields may differ between envs, and which derived fields must then differ too."""

import operator
from collections.abc import Collection, Iterable, Mapping

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from mjxroll.physics import field_rows, geom_forms
from mjxroll.physics.unsupported import named
from mjxroll.support.errors import InputError, suggest

ENCODER_BIAS = "jnt_encoder_bias"
"""`[njnt]`: what each joint's encoder adds to its position. Terms read it; MuJoCo does not."""
GAIN_SCALE = "jnt_gain_scale"
"""`[njnt, 2]`: factors on the `kp` and `kv` of each joint's motor model, such as `pd`."""
FOR_TERMS = (ENCODER_BIAS, GAIN_SCALE)
"""Per-env fields that terms read and that MuJoCo does not have."""

_POSES = {"body_pos", "body_quat", "jnt_pos", "jnt_axis", "qpos0"}
_INERTIAL_FRAMES = {"body_ipos", "body_iquat"}
_GEOMETRY = {"geom_size", "geom_pos", "geom_quat"}
_MASSES = {"body_mass", "body_inertia", "dof_armature", "tendon_armature"}
_TRANSMISSIONS = {"actuator_gear", "site_pos", "site_quat"}
_AIMS = {"cam_pos", "cam_quat"}
_INERTIA_CONSTANTS = (
    "body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0", "tendon_length0",
    "tendon_invweight0", "actuator_acc0",
)  # fmt: skip
_SIZE_CONSTANTS = ("geom_rbound", "geom_aabb")
_CAMERA_CONSTANTS = ("cam_pos0", "cam_poscom0", "cam_mat0")
_TRACKING = [int(mujoco.mjtCamLight.mjCAMLIGHT_TRACK), int(mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM)]
# mj_setConst reads these too, but derives nothing from them that a step uses.
_INERT_INPUTS = {
    "qpos_spring", "body_gravcomp", "light_pos", "light_dir",
    "tendon_stiffness", "tendon_stiffnesspoly", "tendon_damping", "tendon_dampingpoly",
}  # fmt: skip
INERTIA_INPUTS = _POSES | _INERTIAL_FRAMES | _MASSES
"""The fields that the inertia matrix at `qpos0` depends on."""
_FOLLOWED = INERTIA_INPUTS | _TRANSMISSIONS | _GEOMETRY | _AIMS | _INERT_INPUTS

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

Changes = Mapping[str, Collection[int]]
"""Model field -> the rows of it that differ between envs."""


def nominal(model: mujoco.MjModel, field: str) -> np.ndarray:
    """The compiled value of a field; options are named `opt.gravity` and so on."""
    if field == ENCODER_BIAS:
        return np.zeros(model.njnt)
    if field == GAIN_SCALE:
        return np.ones((model.njnt, 2))
    return np.asarray(operator.attrgetter(field)(model))


def is_derived(field: str) -> bool:
    """Whether `mj_setConst`, or for `flex_size` the compiler, computes the field from others."""
    if field == "flex_size":
        return True
    return field in mujoco.MjModel._setconst_outputs and field != "geom_size"


def is_physical(field: str) -> bool:
    """Whether a back end needs the field; colours and lights only matter to pictures."""
    for_pictures = field.endswith(("_rgba", "_matid")) or field.startswith(("mat_", "light_"))
    return not for_pictures and field not in (*FOR_TERMS, "tendon_width", "flex_texcoord")


def is_visible(field: str) -> bool:
    """Whether a replay needs the field."""
    if is_derived(field) or field in FOR_TERMS:
        return False
    shapes = {*_POSES, *_GEOMETRY, *geom_forms.FIELDS}
    return field in shapes or field.startswith(("site_", "cam_")) or not is_physical(field)


def changes(variants: Mapping[str, np.ndarray], written: Changes) -> dict[str, set[int]]:
    """The rows that terms write, joined with those in which `[variant, ...]` tables differ."""
    found = {field: set(rows) for field, rows in written.items()}
    for field, table in variants.items():
        differs = (table != table[0]).any(axis=0)
        found.setdefault(field, set()).update(np.nonzero(np.atleast_1d(differs))[0].tolist())
    return found


def constants_of(
    model: mujoco.MjModel, fields: Changes | Collection[str], reads: Collection[str] = ()
) -> tuple[str, ...]:
    """The derived fields that must be per env when `fields` are.

    Given the changed rows, it leaves out those that no such row feeds. The offsets of tracking
    cameras count only if they reach one of `reads`, the data fields that terms read.
    """

    def rows(field: str) -> list[int]:
        if field not in fields:
            return []
        every = range(len(nominal(model, field)))
        return list(fields[field] if isinstance(fields, Mapping) else every)

    names: list[str] = []
    wrapped = field_rows.wrapped_geoms(model)
    if (INERTIA_INPUTS | _TRANSMISSIONS).intersection(fields) or any(
        np.isin(wrapped, rows(field)).any() for field in _GEOMETRY
    ):
        names += _INERTIA_CONSTANTS
    if "geom_size" in fields:
        names += _SIZE_CONSTANTS
        has_fluid = model.opt.density > 0 or model.opt.viscosity > 0
        if has_fluid and model.geom_fluid[rows("geom_size"), 0].any():
            names.append("geom_fluid")
    if _moves_tracking_cameras(model, fields) and _reads_cameras(model, reads):
        names += _CAMERA_CONSTANTS
    if any(_weighs_on_flex_edges(model, field, rows(field)) for field in INERTIA_INPUTS):
        names.append("flexedge_invweight0")
    return tuple(name for name in names if nominal(model, name).size)


def _moves_tracking_cameras(model: mujoco.MjModel, fields: Collection[str]) -> bool:
    """A tracking camera keeps its offset at `qpos0` from a body, or from a centre of mass."""
    inputs = _AIMS | {"body_pos", "body_quat", "qpos0"}
    if _TRACKING[1] in model.cam_mode:
        inputs |= {"body_mass", "body_ipos"}
    return bool(inputs.intersection(fields) and np.isin(model.cam_mode, _TRACKING).any())


def _reads_cameras(model: mujoco.MjModel, reads: Collection[str]) -> bool:
    sensed = int(mujoco.mjtObj.mjOBJ_CAMERA) in (*model.sensor_objtype, *model.sensor_reftype)
    return any(name.startswith("cam_") or (sensed and name.endswith("_sensors")) for name in reads)


def _weighs_on_flex_edges(model: mujoco.MjModel, field: str, rows: list[int]) -> bool:
    return any(
        field_rows.shares_a_tree(
            model, field_rows.bodies(model, field, rows), field_rows.flex_bodies(model, flex)
        )
        for flex in np.flatnonzero(model.flex_edgeequality).tolist()
    )


def full_inertia_bodies(model: mujoco.MjModel, changed: Changes) -> set[int]:
    """The bodies whose shortcut for a diagonal inertia is wrong once these rows vary."""
    bodies = {
        int(body)
        for field in {*LEAVES_SIMPLE_BODIES, "tendon_armature"}.intersection(changed)
        for body in field_rows.bodies(model, field, changed[field])
    }
    return {body for body in bodies if model.body_simple[body] and model.body_dofnum[body]}


def drop_shortcuts(model: mujoco.MjModel, fields: Iterable[str]) -> None:
    """Turns off, in place, the compiled-in shortcuts that per-env `fields` would make wrong."""
    fields = set(fields)
    if fields & (_INERTIAL_FRAMES | _GEOMETRY | _TRANSMISSIONS):
        for flags in (model.body_sameframe, model.geom_sameframe, model.site_sameframe):
            flags[:] = 0
    if fields & (_INERTIAL_FRAMES | _GEOMETRY):
        # The midphase's bounding boxes are fixed in each body's inertial frame.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)


def check_per_env(
    model: mujoco.MjModel, field: str, rows: Iterable[int], types: np.ndarray | None = None
) -> None:
    """Raises if a field cannot be kept consistent when its `rows` differ between envs.

    `types` are the `[variant, geom]` types, if they differ.
    """
    rows = list(rows)
    if reason := _why_not_per_env(model, field) or _why_not_these_rows(model, field, rows):
        raise InputError(f"The model field {field!r} cannot differ between envs: {reason}")
    if field == "geom_size":
        types = model.geom_type[None] if types is None else types
        for geom in rows:
            for kind in np.setdiff1d(types[:, geom], _RESIZABLE):
                shape = mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_").lower()
                raise InputError(
                    f"The geom {model.geom(geom).name or geom!r} is a {shape}, which cannot be "
                    "resized. Select only spheres, capsules, ellipsoids, cylinders and boxes."
                )


def check_exists(model: mujoco.MjModel, field: str) -> None:
    """Raises if `field` is not a model field, and suggests the closest name."""
    if field not in FOR_TERMS and field not in MODEL_FIELDS:
        known = sorted(f for f in MODEL_FIELDS if nominal(model, f).dtype.kind == "f")
        raise InputError(
            f"{field!r} is not a model field that can differ between envs. " + suggest(field, known)
        )


def _why_not_per_env(model: mujoco.MjModel, field: str) -> str:
    check_exists(model, field)
    if nominal(model, field).dtype.kind != "f":
        return "it holds integers, which describe the model's structure. Edit the model instead."
    if field == "opt.timestep":
        return "all envs share one clock. Set it in the model, or in the scene's options."
    if field == "sensor_interval":
        return "it also sets the times in a sensor's history, which all envs start from."
    if field.startswith("key_"):
        return "keyframes are read once. Change the start with a reset event."
    if is_derived(field):
        return "MuJoCo derives it from other fields. Change those, and it is recomputed."
    if field in mujoco.MjModel._setconst_inputs and field not in _FOLLOWED:
        return "it feeds constants that are not recomputed per env. Edit the model instead."
    anchored = (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD))
    if field in _POSES and np.isin(model.eq_type, anchored).any():
        return "the model's connect and weld anchors would not follow. Edit the model instead."
    switches = _SWITCHED_OFF.get(field, ())
    if switches and not any(nominal(model, switch).any() for switch in switches):
        return f"the effect is compiled out. Give {' or '.join(switches)} a value in the model."
    return ""


def _why_not_these_rows(model: mujoco.MjModel, field: str, rows: list[int]) -> str:
    if field in ("body_pos", "body_quat"):
        for flex in range(model.nflex):
            if field_rows.separates(model, rows, field_rows.flex_bodies(model, flex)):
                return (
                    f"the rest shape of the {named(model, 'flex', [flex])} would not follow. "
                    "Select a body that carries all of the flex, or none of it."
                )
    if field_rows.rewinds_a_spool(model, field, rows):
        return (
            "the angle through which a tendon is wound on its spool would not follow. Leave out "
            "the spool, its neighbours on the tendon's path, and the bodies between them."
        )
    if field == "tendon_armature":
        wrapping = [row for row in rows if field_rows.tendon_path(model, [row])["geom"].size]
        if wrapping:
            return (
                f"MuJoCo has no armature for the {named(model, 'tendon', wrapping)}, wrapped "
                "around a geom. Select the other tendons."
            )
    return ""
