"""The scene fields `bodies`, `geoms`, `meshes` and `joints`: sets MJCF attributes by pattern."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from mjxroll.scene.names import Pattern, match
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import located, mapping, numbers, quaternion, scalar

_KINDS = {"bodies": "body", "geoms": "geom", "meshes": "mesh", "joints": "joint"}
CONTACT_ATTRIBUTES = (
    "contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp", "margin", "gap",
)  # fmt: skip
_ATTRIBUTES = {
    "body": ("pos", "quat", "gravcomp", "fuse"),
    "geom": (
        "name", "size", "pos", "quat", "mass", "density", "rgba", "group", *CONTACT_ATTRIBUTES,
        "adhesion",
    ),
    "mesh": ("maxhullvert", "scale"),
    "joint": (
        "range", "limited", "damping", "stiffness", "springref", "armature", "frictionloss",
        "margin", "actuatorfrcrange", "actuatorgravcomp", "solreflimit", "solimplimit",
        "solreffriction", "solimpfriction",
    ),
    "actuator": (
        "type", "kp", "kv", "ctrlrange", "ctrllimited", "forcerange", "forcelimited", "gear",
        "gainprm", "biasprm", "dynprm", "damping", "armature", "delay", "nsample", "interp",
        "group",
    ),
}  # fmt: skip
_FLEX_ATTRIBUTES = ("rgba", "group", *CONTACT_ATTRIBUTES)
# MJCF attribute -> the spec's field, where the names differ.
_FIELDS = {
    "actuatorfrcrange": "actfrcrange",
    "actuatorgravcomp": "actgravcomp",
    "solreflimit": "solref_limit",
    "solimplimit": "solimp_limit",
    "solreffriction": "solref_friction",
    "solimpfriction": "solimp_friction",
}
# As in MJCF, these may be given only their first few numbers; the rest stay unchanged.
_PARTIAL = (
    "size",
    "friction",
    "sol",
    "damping",
    "stiffness",
    "gear",
    "gainprm",
    "biasprm",
    "dynprm",
)
_NOT_NEGATIVE = {"mass", "density", "friction", "armature", "frictionloss", "size", "delay"}
_ROTATIONAL = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_BALL)


def matching_elements(elements: Sequence[Any], kind: str, pattern: Pattern) -> list[Any]:
    """Returns the spec's elements that match `pattern`.

    The world body, and free and ball joints, are selected only by their exact names.
    """
    exact_only: Collection[int] = {0} if kind == "body" else ()
    if kind == "joint":
        slide = int(mujoco.mjtJoint.mjJNT_SLIDE)
        exact_only = {i for i, joint in enumerate(elements) if int(joint.type) < slide}
    return [elements[i] for i in match(pattern, [e.name for e in elements], kind, exact_only)]


def entries(section: str, table: Any, kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each pattern of a scene field, with its attributes validated for that `kind`."""
    with located(section):
        table = mapping(table)
    for pattern, attributes in table.items():
        with located(f"{section}.{pattern}"):
            attributes = mapping(attributes)
            for name in attributes:
                if name not in _ATTRIBUTES[kind]:
                    raise InputError(
                        f"A scene cannot set the {kind} attribute {name!r}. "
                        + suggest(name, _ATTRIBUTES[kind])
                    )
        yield pattern, attributes


def set_attributes(spec: mujoco.MjSpec, section: str, table: Mapping[str, Any]) -> None:
    """Applies pattern -> attribute -> value to "bodies", "geoms", "meshes" or "joints"."""
    kind = _KINDS[section]
    for pattern, attributes in entries(section, table, kind):
        with located(f"{section}.{pattern}"):
            elements = _flex_called(spec, pattern) if kind == "geom" else []
            elements = elements or matching_elements(getattr(spec, section), kind, pattern)
        for name, value in attributes.items():
            with located(f"{section}.{pattern}.{name}"):
                for element in elements:
                    if isinstance(element, mujoco.MjsFlex) and name not in _FLEX_ATTRIBUTES:
                        raise InputError(
                            f"{element.name!r} is a flex, whose {name} a scene cannot set. "
                            + suggest(name, _FLEX_ATTRIBUTES)
                        )
                    if isinstance(element, mujoco.MjsGeom):
                        _prepare_geom(spec, element, name, value)
                    set_attribute(element, name, value)


def set_given(element: Any, given: Mapping[str, Any], names: Collection[str]) -> None:
    """Sets those of the attributes `names` that are in `given`."""
    for name in (name for name in names if name in given):
        with located(name):
            set_attribute(element, name, given[name])


def check_mass_counts(geom: mujoco.MjsGeom, fix: str) -> None:
    """Rejects a mass for a geom whose body does not take its inertia from its geoms."""
    from_geoms = geom.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    if geom.parent.explicitinertial and not from_geoms:
        raise InputError(
            f"The body {geom.parent.name!r} has an <inertial>, so the mass of {geom.name!r} "
            f"has no effect. {fix}"
        )


def set_attribute(element: Any, name: str, value: Any) -> None:
    """Sets one MJCF attribute of a spec's element."""
    field = _FIELDS.get(name, name)
    current = getattr(element, field)
    if field.endswith("limited") or field in ("actgravcomp", "fuse", "castshadow"):
        setattr(element, field, int(scalar(bool, value)))
        return
    if isinstance(current, np.ndarray):
        lengths = range(1, current.size + 1) if name.startswith(_PARTIAL) else [current.size]
        new = np.array(numbers(value, lengths))
    else:
        new = scalar(type(current), value)
    if name in _NOT_NEGATIVE and np.any(new < 0):
        raise InputError(f"{value!r} is negative. Give 0 or more.")
    if isinstance(new, int) and abs(new) >= 2**31:
        raise InputError(f"{value!r} is too large. Give a whole number below 2^31.")
    if name in ("range", "springref") and element.type in _ROTATIONAL and element.compiler.degree:
        new = np.degrees(new)
    if name == "quat":
        new = np.array(quaternion(new.tolist()))
        element.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    if field.endswith("range"):
        if new[0] >= new[1]:
            raise InputError(
                f"{value!r} is not a valid range. Give the lower bound, then a higher one."
            )
        setattr(element, field.replace("range", "limited"), 1)
    if name == "ctrlrange":
        element.inheritrange = 0
    if isinstance(current, np.ndarray):
        current[: len(new)] = new
    else:
        setattr(element, field, new)


def _flex_called(spec: mujoco.MjSpec, name: str) -> list[mujoco.MjsFlex]:
    """Returns the flex with this exact name, unless a geom has the name too.

    Regular expressions never select a flex, since most geom attributes do not apply to one.
    """
    if any(geom.name == name for geom in spec.geoms):
        return []
    return [flex for flex in spec.flexes if flex.name == name]


def _prepare_geom(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, name: str, value: Any) -> None:
    """Rejects an edit that MuJoCo would ignore, and clears any attribute that would override it."""
    if name == "name" and value != geom.name and any(g.name == value for g in spec.geoms):
        raise InputError(f"Two geoms would be called {value!r}. Rename one geom, to a new name.")
    for pair in spec.pairs if name == "name" else ():
        pair.geomname1, pair.geomname2 = (
            scalar(str, value) if old == geom.name else old
            for old in (pair.geomname1, pair.geomname2)
        )
    if name in ("mass", "density"):
        check_mass_counts(geom, "Change the mass in the model, or with a startup event.")
        geom.mass = math.nan
    placed = name in ("pos", "quat") or (name == "size" and len(numbers(value, range(1, 4))) > 1)
    if placed and not math.isnan(geom.fromto[0]):
        raise InputError(
            f"The geom {geom.name!r} is placed by `fromto`, which fixes its pose and length. "
            "Set only its radius here, or edit the model."
        )
