"""Warnings for a write of a model field that does less than the same edit of its file would."""

from collections.abc import Collection, Iterator, Mapping

import mujoco
import numpy as np

from mjxroll.physics import field_rows, model_fields
from mjxroll.physics.unsupported import named
from mjxroll.scene.transmissions import ON_A_JOINT

# Field -> its element, and the field that says whether the compiler switched it on.
_LIMITS = {
    "jnt_range": ("joint", "jnt_limited"),
    "jnt_actfrcrange": ("joint", "jnt_actfrclimited"),
    "tendon_range": ("tendon", "tendon_limited"),
    "tendon_actfrcrange": ("tendon", "tendon_actfrclimited"),
    "actuator_ctrlrange": ("actuator", "actuator_ctrllimited"),
    "actuator_forcerange": ("actuator", "actuator_forcelimited"),
    "actuator_actrange": ("actuator", "actuator_actlimited"),
}
_ON_TENDON = int(mujoco.mjtTrn.mjTRN_TENDON)


def incomplete_writes(
    model: mujoco.MjModel,
    spec: mujoco.MjSpec | None,
    writers: Mapping[tuple[str, str], Collection[int]],
) -> Iterator[str]:
    """Yields warnings about `writers`, which maps (field, term's path) to the rows written."""
    written: dict[str, set[int]] = {}
    for (field, _), rows in writers.items():
        written.setdefault(field, set()).update(rows)
    for (field, path), rows in writers.items():
        if message := switched_off(model, field, rows, only_if_all=True):
            yield f"{path}: {message}"
        if spec is None:
            continue
        for kept, kind, ids, source, fix in _conventions(model, spec, field, sorted(rows), written):
            if ids := sorted(set(ids) - _elements(model, kept, written.get(kept, ()))):
                yield (
                    f"{path}: it changes {field}, but the {named(model, kind, ids)} will keep the "
                    f"{kept} that the compiler derived from {source} for the nominal model. If "
                    f"that is meant, {fix}. Otherwise randomise {kept} too, or use variants."
                )


def switched_off(
    model: mujoco.MjModel, field: str, rows: Collection[int], only_if_all: bool
) -> str:
    """Returns a message about the rows whose effect was compiled out, or "" if there are none."""
    if field in _LIMITS:
        kind, is_on, fix = _LIMITS[field][0], getattr(model, _LIMITS[field][1]) > 0, "that range"
    elif field in ("jnt_springyield", "tendon_springyield"):
        kind = "joint" if field.startswith("jnt") else "tendon"
        is_on, fix = getattr(model, field.replace("springyield", "plasticadr")) >= 0, "springyield"
    elif field in ("qpos_spring", "tendon_lengthspring"):
        # A plastic spring's rest position is part of the state.
        kind, fix = "joint" if field == "qpos_spring" else "tendon", "springyield to 0"
        is_on = model.tendon_plasticadr < 0
        if kind == "joint":
            is_on = model.jnt_plasticadr[_owners(model, field)] < 0
    elif field in ("actuator_delay", "sensor_delay", "sensor_interval"):
        kind = field.partition("_")[0]
        is_on, fix = getattr(model, f"{kind}_history")[:, 0] > 0, "nsample"
    elif field == "flex_yield":
        kind, is_on, fix = "flex", model.flex_yield.any(axis=1), "a yield strain"
    elif field in ("cam_intrinsic", "cam_sensorsize"):
        kind, is_on, fix = "camera", model.cam_sensorsize.all(axis=1), "sensorsize and focal"
    else:
        return ""
    ids = np.array(sorted(rows), int)
    off = ids[~is_on[ids]]
    if field.startswith("jnt") and len(off) < len(ids):  # A free joint can have none of these.
        off = off[model.jnt_type[off] != int(mujoco.mjtJoint.mjJNT_FREE)]
    if not off.size or (only_if_all and is_on[ids].any()):
        return ""
    return (
        f"{field} has no effect on the {named(model, kind, _elements(model, field, off))}, where "
        f"the model compiled with it switched off. Set {fix} in the model."
    )


def _elements(model: mujoco.MjModel, field: str, rows: Collection[int]) -> set[int]:
    """The elements that own these rows."""
    return set(_owners(model, field)[list(rows)].tolist())


def _owners(model: mujoco.MjModel, field: str) -> np.ndarray:
    """The element of each row of a field: a joint or an actuator may have several rows."""
    rows = np.arange(len(getattr(model, field)))
    starts = {
        "qpos_spring": model.jnt_qposadr,
        "actuator_ctrlrange": np.cumsum(model.actuator_ctrlnum) - model.actuator_ctrlnum,
        "actuator_gear": model.actuator_outadr,
        "actuator_lengthrange": model.actuator_outadr,
    }
    return np.searchsorted(starts[field], rows, side="right") - 1 if field in starts else rows


def _conventions(
    model: mujoco.MjModel,
    spec: mujoco.MjSpec,
    field: str,
    rows: list[int],
    written: model_fields.Changes,
) -> Iterator[tuple[str, str, list[int], str, str]]:
    """What only the compiler derives from these rows: field, kind, ids, attribute and remedy."""
    if field in model_fields.INERTIA_INPUTS:
        bodies = field_rows.bodies(model, field, rows)
        ids = [
            joint.id
            for joint in spec.joints
            if min(joint.springdamper) > 0
            and field_rows.shares_a_tree(model, bodies, model.jnt_bodyid[[joint.id]])
        ]
        yield "jnt_stiffness", "joint", ids, "springdamper", "write out stiffness and damping"
    if field in model_fields.INERTIA_INPUTS or field == "actuator_gear":
        ids = [
            actuator.id
            for actuator in spec.actuators
            # The compiler replaces a positive entry, the ratio, with minus the damping.
            if actuator.biasprm[2] > 0 > model.actuator_biasprm[actuator.id, 2]
            and _loads(model, field, rows, actuator.id)
        ]
        yield "actuator_biasprm", "actuator", ids, "dampratio", "write out kv"
    springs = model.tendon_stiffness.astype(bool) | model.tendon_stiffnesspoly.any(axis=1)
    springs[list(written.get("tendon_stiffness", ()))] = True
    ids = [
        tendon.id
        for tendon in spec.tendons
        if tendon.springlength[0] == -1
        and springs[tendon.id]
        and _stretches(model, field, rows, tendon.id)
    ]
    yield "tendon_lengthspring", "tendon", ids, "its path", "write out springlength"
    if field in ("jnt_range", "tendon_range"):
        ids = [a.id for a in spec.actuators if a.inheritrange and _drives(model, field, rows, a.id)]
        integrates = model.actuator_dyntype == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
        for name, chosen in (("actrange", integrates), ("ctrlrange", ~integrates)):
            some = [i for i in ids if chosen[i]]
            yield f"actuator_{name}", "actuator", some, "inheritrange", f"write out {name}"
    ids = [
        actuator.id
        for actuator in spec.actuators
        if actuator.gaintype == mujoco.mjtGain.mjGAIN_MUSCLE
        and not actuator.lengthrange.any()
        and _changes_stroke(model, field, rows, actuator.id)
    ]
    yield "actuator_lengthrange", "actuator", ids, "its stroke", "write out lengthrange"


def _drives(model: mujoco.MjModel, field: str, rows: list[int], actuator: int) -> bool:
    """Whether the actuator is on one of these rows' joints or tendons."""
    kinds = ON_A_JOINT if field.startswith("jnt") else [_ON_TENDON]
    return model.actuator_trntype[actuator] in kinds and model.actuator_trnid[actuator, 0] in rows


def _loads(model: mujoco.MjModel, field: str, rows: list[int], actuator: int) -> bool:
    """Whether the rows can change the inertia that an actuator feels."""
    if field == "actuator_gear":
        return actuator in _elements(model, field, rows)
    kind, target = model.actuator_trntype[actuator], model.actuator_trnid[actuator, :1]
    prefix = "jnt_" if kind in ON_A_JOINT else "tendon_" if kind == _ON_TENDON else "site_"
    driven = field_rows.bodies(model, prefix, target)
    return field_rows.shares_a_tree(model, field_rows.bodies(model, field, rows), driven)


def _stretches(model: mujoco.MjModel, field: str, rows: list[int], tendon: int) -> bool:
    """Whether the rows can change a tendon's length at `qpos_spring`."""
    if field not in ("qpos0", "qpos_spring", "jnt_pos", "jnt_axis"):
        return field_rows.lengthens(model, field, rows, tendon)
    moved = field_rows.bodies(model, field, rows)
    on_path = field_rows.bodies(model, "tendon_", [tendon])
    if field_rows.tendon_path(model, [tendon])["jnt"].size:
        return field == "qpos_spring" and bool(np.isin(moved, on_path).any())
    displaced = field.startswith("qpos") or (model.qpos0 != model.qpos_spring).any()
    return bool(displaced) and field_rows.separates(model, moved, on_path)


def _changes_stroke(model: mujoco.MjModel, field: str, rows: list[int], actuator: int) -> bool:
    """Whether the rows can change the shortest or the longest that an actuator gets."""
    if field == "actuator_gear":
        return actuator in _elements(model, field, rows)
    if field in ("jnt_range", "tendon_range") and _drives(model, field, rows, actuator):
        return True
    if model.actuator_trntype[actuator] != _ON_TENDON:
        return False
    tendon = model.actuator_trnid[actuator, 0]
    if field in ("jnt_range", "jnt_pos", "jnt_axis", "qpos0"):
        on_path = field_rows.bodies(model, "tendon_", [tendon])
        return field_rows.shares_a_tree(model, field_rows.bodies(model, field, rows), on_path)
    return field_rows.lengthens(model, field, rows, tendon)
