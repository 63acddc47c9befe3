"""Rewrites MuJoCo's errors about a model as messages that give the location, cause and fix."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import mujoco

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.scene.loading.model_files import XACRO_FIX
from mjxroll.support.errors import InputError
from mjxroll.support.paths import resolve_path, suggest_files

_LINE = re.compile(r",? ?\bline (?:number=)?(\d+)", re.IGNORECASE)
_LOOK_ALIKE = re.compile("[\xa0\u2000-\u200b\u2013\u2018\u2019\u201c\u201d\u202f\u2212\u3000]")
# Text in MuJoCo's message -> the fix.
_FIXES = {
    "opening file 'package:": (
        "Put the model inside that ROS package, or the package in a folder of ROS_PACKAGE_PATH."
    ),
    "ASCII file": (
        "MuJoCo reads binary STL only, so convert it. If the file is a Git LFS pointer, run "
        "git lfs pull."
    ),
    "no decoder found for mesh": (
        "Convert the mesh to OBJ or binary STL. If it is a URDF's visual, `compiler: "
        "{discardvisual: true}` in its scene or part leaves the visuals out."
    ),
    "inertia must": (
        "Correct the <inertial>, or let MuJoCo do it: give the model's scene or part the field "
        "`compiler`, as in {model: FILE, compiler: {balanceinertia: true, boundinertia: 1e-6}}."
    ),
    "mass and inertia of moving bodies": (
        "Give the body an <inertial> or a geom, or give the model's scene or part the field "
        "`compiler`, as in {model: FILE, compiler: {boundmass: 0.001, boundinertia: 1e-6}}."
    ),
    "could not find decoder": "A <model> needs a file whose name ends in .xml, in lower case.",
    "already included": "Include each file once; <attach> can repeat a model.",
    "no model XML": "Put the model at the archive's root, as model.xml.",
    "DEPTH_EXCEEDED": "Nest the XML elements less deeply.",
}


@contextlib.contextmanager
def reporting(where: str, text: str = "", folder: Path | None = None) -> Iterator[None]:
    """Silences MuJoCo, and re-raises its errors as an `InputError` that suggests a fix.

    `text` is the model's XML, and `folder` is where its relative paths start.
    """
    with quiet:
        try:
            yield
        except (ValueError, LookupError, mujoco.FatalError) as error:
            raise InputError(_explain(where, str(error), text, folder)) from None


def _explain(where: str, message: str, text: str, folder: Path | None) -> str:
    line = _LINE.search(message)
    missing = re.search(r"opening file '(.*)'", message)
    onward = ""
    if line and int(line[1]) == 0:
        where += ", in a file that it includes"
    elif line and not missing:
        where += f", line {line[1]}"
        onward = text.split("\n", int(line[1]) - 1)[-1]
    if known := next((fix for sign, fix in _FIXES.items() if sign in message), None):
        fix = known
    elif missing:
        fix = "Paths start at the model's folder, and for assets at its meshdir or texturedir."
        if folder is not None:
            file = resolve_path(folder, missing[1])
            fix += " " + suggest_files(file.parent, file.name, (file.suffix.lower(),))
    elif attribute := re.search(r"bad format in attribute '(\w+)'", message):
        fix = _number_fix(attribute[1], onward)
    elif syntax := re.search(r"XML_ERROR_(\w+)", message):
        element = re.search(r"XMLElement name=(\S+)", message)
        message = f"malformed XML ({syntax[1].lower().replace('_', ' ')})"
        message += f" at <{element[1]}>" if element else ""
        fix = _look_alike_fix(onward.partition("\n")[0])
        fix = fix or "Check that every tag, quote and comment is closed."
    elif "mjb" in message:
        fix = f"An .mjb loads only in the MuJoCo that saved it; this is {mujoco.__version__}."
    else:
        fix = "Correct it; see https://mujoco.readthedocs.io/en/stable/XMLreference.html"
    what = re.sub(r"^(XML )?Error: |name '', ", "", _LINE.sub("", message))
    what = "; ".join(filter(None, map(str.strip, what.splitlines())))
    return f"{where}: {what.rstrip('.')}. {fix}"


def _number_fix(attribute: str, text: str) -> str:
    """Suggests a fix for a malformed numeric `attribute`. `text` starts at its element's line."""
    fix = "Write numbers with a decimal point, and only spaces between them."
    values = re.findall(rf"\b{attribute}\s*=\s*[\"']([^\"']*)", text)
    value = next((one for one in values if re.search(r"[^-+.0-9eE \t\r\n]", one)), None)
    if value is None:
        return fix
    if "$" in value:
        return f"It is {value!r}, as in a xacro template. {XACRO_FIX}"
    return f"It is {value!r}. {_look_alike_fix(value) or fix}"


def _look_alike_fix(text: str) -> str:
    if (found := _LOOK_ALIKE.search(text)) is None:
        return ""
    name = unicodedata.name(found[0]).lower()
    return f"It contains U+{ord(found[0]):04X}, the {name}; retype that in plain ASCII."
