"""The field `compiler` of a scene or a part: attributes of MJCF's `<compiler>`, set on loading."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import mujoco

from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.support.settings import located, mapping, scalar, word

COLLISION_GROUP = 3
"""The geom group of a URDF's collision shapes if its visuals are kept. It is not drawn."""

_FLAGS = ("discardvisual", "balanceinertia", "fusestatic")
_BOUNDS = ("boundinertia", "boundmass")
_FROM_GEOM = {
    "false": mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE,
    "true": mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE,
    "auto": mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO,
}
_SUPPORTED = (*_FLAGS, *_BOUNDS, "inertiafromgeom")
_ALL = {*dir(mujoco.MjsCompiler), "angle", "coordinate", "strippath"}

_NOT_MARKUP = re.compile(r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)", re.DOTALL)
_VALUE = r"""(?:"[^"]*"|'[^']*')"""
_TAG = re.compile(rf"<(/?)([\w:.-]+)((?:\s+[\w:.-]+\s*=\s*{_VALUE})*)\s*(/?)>")
_ATTRIBUTE = re.compile(rf"([\w:.-]+)\s*=\s*({_VALUE})")


def checked(compiler: Any) -> dict[str, Any]:
    """Validates the field, and returns its values as `MjsCompiler` takes them."""
    with located("compiler"):
        given = {} if compiler is None else mapping(compiler)
    settings = {}
    for name, value in given.items():
        with located(f"compiler.{name}"):
            settings[name] = _value(name, value)
    return settings


def edit_text(text: str, settings: Mapping[str, Any]) -> str:
    """Writes `discardvisual` into a URDF, whose parser drops visuals. Lines keep their numbers."""
    if "discardvisual" not in settings or not is_urdf(text):
        return text
    tags = _tags(text)
    setting = f' discardvisual="{str(settings["discardvisual"]).lower()}"'
    edits = []
    if compiler := tags.get("robot/mujoco/compiler"):
        edits.append((compiler[0].end(2), compiler[0].end(2), setting))
        edits += [_removal(x) for x in _attributes(compiler[:1], "discardvisual")]
    elif extension := tags.get("robot/mujoco"):
        edits.append(_insertion(extension[0], f"<compiler{setting}/>"))
    else:
        edits.append(_insertion(tags["robot"][0], f"<mujoco><compiler{setting}/></mujoco>"))
    # MuJoCo gives a repeated name to the first geom only, which is usually the visual.
    names = {x[2][1:-1] for x in _attributes(tags.get("robot/link/collision", []), "name")}
    visuals = _attributes(tags.get("robot/link/visual", []), "name")
    edits += [_removal(x) for x in visuals if x[2][1:-1] in names]
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def is_urdf(text: str) -> bool:
    root = _TAG.search(_markup(text))
    return root is not None and root[2].lower() == "robot"


def apply(spec: mujoco.MjSpec, settings: Mapping[str, Any], text: str = "") -> None:
    """Sets `settings` on a parsed model. `text` is its XML, unless it is an archive or a spec."""
    if (discards := settings.get("discardvisual")) is not None:
        visuals = [geom for geom in spec.geoms if _is_visual(geom)]
        if is_urdf(text):
            if visuals:
                _separate_visuals(spec)
        elif discards:
            raise InputError(
                "compiler.discardvisual: true works only for a URDF's file or text. Leave it out, "
                "and hide geoms with `geoms: {NAME: {group: 3}}`."
            )
        elif not text and spec.compiler.discardvisual and not visuals:
            raise InputError(
                "compiler.discardvisual: MuJoCo dropped this model's visuals when it parsed it. "
                "Give the URDF's own file or text, in place of an MjSpec or an archive."
            )
    for name, value in settings.items():
        setattr(spec.compiler, name, value)


def _value(name: str, value: Any) -> Any:
    if name in _FLAGS:
        return scalar(bool, value)
    if name in _BOUNDS:
        if (bound := scalar(float, value)) < 0:
            raise InputError(f"{value!r} is out of range. Give a number of 0 or more.")
        return bound
    if name == "inertiafromgeom":
        return _FROM_GEOM[word(value, _FROM_GEOM)]
    if name in _ALL:
        raise InputError(
            f"A scene can set only {listing(_SUPPORTED)}. Set {name} in the model's own <compiler>."
        )
    raise InputError(f"MuJoCo's compiler has no attribute {name!r}. {suggest(name, _SUPPORTED)}")


def _is_visual(geom: mujoco.MjsGeom) -> bool:
    return not (geom.contype or geom.conaffinity)


def _separate_visuals(spec: mujoco.MjSpec) -> None:
    """Hides a URDF's collision geoms, and gives them the names that they have without visuals."""
    taken = {geom.name for geom in spec.geoms}
    for body in spec.bodies:
        counts = {"visual": itertools.count(), "geom": itertools.count()}
        for geom in body.geoms:
            kind = "visual" if _is_visual(geom) else "geom"
            name = f"{body.name}_{kind}{next(counts[kind])}"
            if not geom.name and name not in taken:
                geom.name = name
            if kind == "geom":
                geom.group = COLLISION_GROUP
    first, last = spec.compiler.inertiagrouprange
    if first == 0:  # so that they still give mass to a link that has no <inertial>
        spec.compiler.inertiagrouprange = [0, max(last, COLLISION_GROUP)]


def _markup(text: str) -> str:
    """Returns `text` with spaces in place of its comments."""
    return _NOT_MARKUP.sub(lambda found: " " * len(found[0]), text)


def _tags(text: str) -> dict[str, list[re.Match[str]]]:
    """Returns the opening tags by their paths, such as "robot/link"."""
    tags: dict[str, list[re.Match[str]]] = {}
    path: list[str] = []
    for tag in _TAG.finditer(_markup(text)):
        if not tag[1]:
            path.append(tag[2].lower())
            tags.setdefault("/".join(path), []).append(tag)
        if tag[1] or tag[4]:
            del path[-1:]
    return tags


def _attributes(tags: list[re.Match[str]], name: str) -> list[re.Match[str]]:
    return [
        x for tag in tags for x in _ATTRIBUTE.finditer(tag.string, *tag.span(3)) if x[1] == name
    ]


def _removal(found: re.Match[str]) -> tuple[int, int, str]:
    return found.start(), found.end(), "\n" * found[0].count("\n")


def _insertion(tag: re.Match[str], child: str) -> tuple[int, int, str]:
    return tag.start(4), tag.end(), f">{child}" + (f"</{tag[2]}>" if tag[4] else "")
