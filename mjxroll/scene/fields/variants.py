"""The scene field `variants`: reduces models of the same structure to one, with per-env fields."""

from collections.abc import Sequence

import mujoco
import numpy as np

from mjxroll.physics import geom_forms, model_fields
from mjxroll.scene.names import KIND_BY_PREFIX, KINDS, names_of
from mjxroll.support.errors import InputError, listing
from mjxroll.support.settings import located

_ASSETS = {"hfield_": "height fields", "skin_": "skins"}
_SHARED = ("mesh_", "oct_", "tex_", "mat_")  # what `variant_shapes` collects from all variants
_FIXED_TYPES = [int(getattr(mujoco.mjtGeom, f"mjGEOM_{x}")) for x in ("PLANE", "HFIELD", "SDF")]
# Names and keyframes are the first variant's, and the midphase's trees go unused when geoms vary.
_UNUSED = ("name", "key_", "bvh_", "body_bvh", "mesh_bvhadr", "paths")
# These record which bodies have a diagonal inertia, a shortcut that varying frames switch off.
_SHORTCUTS = ("body_simple", "dof_simplenum", "dof_Madr", "M_", "mapM2", "mapD2M")
# `mj_setConst` completes these, but they hold what the model's author wrote.
_AUTHORED = ("eq_data", "wrap_prm", "geom_fluid")
_FLUID_COEFFICIENTS = 6  # The rest of `geom_fluid` is the added mass, which follows the size.
_SAME = (
    "Variants may differ only in their geoms' shapes and materials, and in numbers such as masses "
    "and friction."
)


def variant_fields(models: Sequence[mujoco.MjModel], shares_assets: bool) -> dict[str, np.ndarray]:
    """Returns the fields in which `models` differ, each stacked as `[variant, ...]`.

    Keyframes and derived constants are left out, and with `shares_assets` so are meshes, textures
    and materials. A difference that envs cannot have raises an `InputError`.
    """
    skipped = _SHARED if shares_assets else _SHARED[:-1]
    differing: set[str] = set()
    for index, model in enumerate(models[1:], start=1):
        with located(f"Variant {index} differs from variant 0"):
            _check_elements(models[0], model, skipped)
            differing |= _differences(models[0], model, skipped)
    return {
        field: np.stack([model_fields.nominal(model, field) for model in models])
        for field in sorted(differing)
    }


def _check_elements(first: mujoco.MjModel, other: mujoco.MjModel, skipped: tuple[str, ...]) -> None:
    for kind in (kind for kind in KINDS if KINDS[kind].prefix not in skipped):
        ours, theirs = names_of(first, kind), names_of(other, kind)
        if len(ours) != len(theirs):
            odd = sorted(set(ours).symmetric_difference(theirs) - {""})
            raise InputError(
                f"its {kind} count is {len(theirs)}, not {len(ours)}"
                + (f" (only one has {listing(odd)})" if odd else "")
                + f". {_SAME}"
            )
        if moved := [a for a, b in zip(ours, theirs, strict=True) if a and a != b and a in theirs]:
            raise InputError(
                f"the {kind} order differs at {listing(moved)}. Write them in the same order."
            )


def _differences(
    first: mujoco.MjModel, other: mujoco.MjModel, skipped: tuple[str, ...]
) -> set[str]:
    fields = [field for field in _fields(first) if not field.startswith(skipped)]
    rows = {field: found for field in fields if (found := _rows(first, other, field))}
    forms = {field: rows.pop(field) for field in geom_forms.FIELDS if field in rows}
    if reshaped := sorted({*forms.get("geom_type", ()), *forms.get("geom_dataid", ())}):
        if np.isin([first.geom_type[reshaped], other.geom_type[reshaped]], _FIXED_TYPES).any():
            raise InputError(
                f"the shape{_elements(first, 'geom_type', reshaped)} differs, but a plane, a "
                "height field or an SDF must be the same in every variant."
            )
        # Bounds follow `geom_size`, which for a mesh is whatever the mesh makes it.
        rows["geom_size"] = [row for row in rows.get("geom_size", ()) if row not in reshaped]
    for prefix, assets in _ASSETS.items():
        if any(field.startswith(prefix) for field in rows):
            raise InputError(f"its {assets} differ, but all envs share one set. {_SAME}")
    if model_fields.LEAVES_SIMPLE_BODIES.intersection(rows) or "tendon_armature" in rows:
        rows = {field: found for field, found in rows.items() if not field.startswith(_SHORTCUTS)}
    # Structure first: a changed type also changes sizes, which would be the wrong thing to blame.
    for field in sorted(rows, key=lambda f: (_is_float(first, f), f.startswith(_SHORTCUTS))):
        where = field + _elements(first, field, rows[field])
        ours, theirs = (model_fields.nominal(model, field) for model in (first, other))
        if not _is_float(first, field) or ours.shape != theirs.shape:
            raise InputError(f"{where} differs, and it is part of the model's structure. {_SAME}")
        if field in _AUTHORED:
            raise InputError(
                f"{where} differs, but all envs share it. Make it the same in every variant."
            )
        with located(where):
            model_fields.check_per_env(first, field, rows[field])
    return {*rows, *forms}


def _fields(model: mujoco.MjModel) -> list[str]:
    arrays = [n for n in dir(model) if n[0] != "_" and isinstance(getattr(model, n), np.ndarray)]
    return [
        field
        for field in arrays + [f"opt.{name}" for name in dir(model.opt) if name[0] != "_"]
        if not field.startswith(_UNUSED)
        and not field.endswith("pathadr")
        and (field in _AUTHORED or not model_fields.is_derived(field))
    ]


def _is_float(model: mujoco.MjModel, field: str) -> bool:
    return model_fields.nominal(model, field).dtype.kind == "f"


def _rows(first: mujoco.MjModel, other: mujoco.MjModel, field: str) -> list[int]:
    """Returns the rows of a field that differ by more than the compiler's rounding error."""
    ours, theirs = (np.atleast_1d(model_fields.nominal(model, field)) for model in (first, other))
    if ours.shape != theirs.shape:
        return [0]
    if field == "geom_fluid":
        ours, theirs = ours[:, :_FLUID_COEFFICIENTS], theirs[:, :_FLUID_COEFFICIENTS]
    same = np.isclose(ours, theirs, 1e-10, 1e-15) if _is_float(first, field) else ours == theirs
    return np.unique(np.nonzero(~same)[0]).tolist()


def _elements(model: mujoco.MjModel, field: str, rows: list[int]) -> str:
    if (kind := KIND_BY_PREFIX.get(field.partition("_")[0] + "_")) is None:
        return ""
    names = names_of(model, kind)
    if len(names) != len(model_fields.nominal(model, field)):
        return ""
    return f" of {listing(names[row] or f'#{row}' for row in rows)}"
