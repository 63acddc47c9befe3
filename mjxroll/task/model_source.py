"""From whatever names a model (a path, XML text, a URL, an object) to a private copy of it."""

import codecs
import contextlib
import copy
import importlib.util
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import mujoco
import numpy as np

from mjxroll.errors import InputError, listing, suggest
from mjxroll.physics.quiet import quiet

ModelSource: TypeAlias = str | os.PathLike | mujoco.MjSpec | mujoco.MjModel
"""A file, XML text, `package://name/file`, `menagerie://robot[/entry]`, or a MuJoCo object."""

MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf", ".mjb", ".mjz")
"""The suffixes of model files, which may be written in any case."""

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
_LINE = re.compile(r",? ?\bline (?:number=)?(\d+)", re.IGNORECASE)
_EXTRAS = {"gymnasium": "gym", "mujoco_menagerie": "menagerie"}


def is_path(source: str) -> bool:
    """Whether `source` names a file, rather than being XML text or a URL."""
    return not _is_xml(source) and not _URL.match(source)


def load_model(source: ModelSource) -> mujoco.MjSpec | mujoco.MjModel:
    """A copy of the model that the caller may edit: an `MjSpec`, unless it came compiled.

    Files and text are known to compile; what is wrong with them is an `InputError`.
    """
    if isinstance(source, mujoco.MjModel):
        return copy.copy(source)
    if isinstance(source, mujoco.MjSpec):
        with _reporting(f"The model {source.modelname!r}"):
            return _bake_total_mass(source.copy())
    if isinstance(source, os.PathLike):
        return _load_file(Path(source))
    if not isinstance(source, str) or not source.strip():
        raise InputError(
            f"{source!r} is no model. Give a file's path, XML text, an MjSpec or an MjModel."
        )
    if _is_xml(source):
        with _reporting("The model's XML"):
            return _checked(mujoco.MjSpec.from_string(source.lstrip("\ufeff")))
    url = _URL.match(source)
    if url is None:
        return _load_file(Path(source))
    if url[1] == "package":
        return _load_file(_package_file(url[2]))
    if url[1] == "menagerie":
        return _load_file(_menagerie_file(url[2]))
    raise InputError(
        f"Cannot load {source!r}: the only URLs are package://name/file and menagerie://robot. "
        "Download the model and give its path."
    )


def compile_model(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compiles `spec`. MuJoCo's errors become an `InputError`, its advice a Python warning."""
    with _reporting(f"The model {spec.modelname!r}"):
        return spec.compile()


def _is_xml(source: str) -> bool:
    return source.lstrip("\ufeff \t\r\n").startswith("<")


def _load_file(path: Path) -> mujoco.MjSpec | mujoco.MjModel:
    # Absolute, since meshes are read at each compile, perhaps from another working folder.
    path = Path(os.path.expanduser(path)).absolute()
    content = _read(path)
    suffix = path.suffix.lower()
    with _reporting(str(path)):
        if suffix == ".mjb":
            return mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": content})
        if suffix != ".mjz":
            content = _as_utf8(content)
        # MuJoCo picks its reader by a lower-case suffix, so the content gets a name that has one,
        # in the same folder, where includes and meshes are looked for.
        name = str(path.with_suffix(".mjz" if suffix == ".mjz" else ".xml"))
        if suffix == ".mjz":
            return _checked(mujoco.MjSpec.from_file(name, assets={name: content}))
        return _checked(mujoco.MjSpec.from_file(name, include={name: content}))


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a model file. {_offer(path, '')}")
        if not path.exists():
            raise InputError(f"There is no model file {path}. {_offer(path.parent, path.name)}")
        if path.suffix.lower() not in MODEL_SUFFIXES:
            raise InputError(
                f"{path} is not a model file: its suffix is none of {listing(MODEL_SUFFIXES)}. "
                "Give an MJCF or URDF file, or one that MuJoCo saved."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not content.strip():
        raise InputError(f"{path} is empty. Give a file that holds a model.")
    return content


def _offer(folder: Path, name: str) -> str:
    files = sorted(file.name for file in folder.glob("*") if file.suffix.lower() in MODEL_SUFFIXES)
    return suggest(name, files) if files else "Check the path."


def _as_utf8(content: bytes) -> bytes:
    """MuJoCo reads UTF-8 only, whatever a file declares."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16").encode()
    try:
        return content.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        declared = re.match(rb"<\?xml[^>]*encoding=[\"'](?!(?i:utf))([\w-]+)", content)
        return content.decode(declared[1].decode() if declared else "cp1252").encode()


def _package_file(location: str) -> Path:
    package, _, inside = location.partition("/")
    if not package.isidentifier() or not inside:
        raise InputError(
            f"'package://{location}' is incomplete. Write package://name/path/to/model.xml."
        )
    found = importlib.util.find_spec(package)
    if found is None or not found.submodule_search_locations:
        raise InputError(f"'package://{location}' {_needs(package)}")
    files = [Path(folder, inside) for folder in found.submodule_search_locations]
    return next((file for file in files if file.exists()), files[0])


def _menagerie_file(location: str) -> Path:
    try:
        import mujoco_menagerie
    except ImportError:
        raise InputError(f"'menagerie://{location}' {_needs('mujoco_menagerie')}") from None
    name, _, entry = location.partition("/")
    if name not in mujoco_menagerie.names():
        raise InputError(
            f"Menagerie has no robot {name!r}. {suggest(name, mujoco_menagerie.names())}"
        )
    robot = mujoco_menagerie.get(name)
    entry = entry.removesuffix(".xml") or robot.default_model
    if entry not in robot.entry_names:
        raise InputError(
            f"Menagerie's {name} has no model {entry!r}. {suggest(entry, robot.entry_names)}"
        )
    try:
        return robot.xml(entry)
    except (mujoco_menagerie.MenagerieError, OSError) as error:
        raise InputError(
            f"Cannot get 'menagerie://{location}': {error}. It is downloaded on first use; "
            f"offline, set MENAGERIE_ROOT to a folder that holds {name}/."
        ) from None


def _needs(package: str) -> str:
    fix = f"Run: pip install 'mjxroll[{_EXTRAS[package]}]'" if package in _EXTRAS else "Install it."
    return f"needs the Python package {package!r}, which is not installed. {fix}"


def _checked(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Compiles once now, while an error can still be given with the name of its file."""
    spec = _bake_total_mass(spec)
    _trial(spec)
    return spec


def _trial(spec: mujoco.MjSpec) -> mujoco.MjModel:
    # On a copy, since compiling fuses a URDF's static bodies. The real compile repeats any warning.
    with warnings.catch_warnings(action="ignore"):
        return spec.copy().compile()


def _bake_total_mass(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Replaces `settotalmass`, which warns at every compile and is lost in a scene."""
    total = spec.compiler.settotalmass
    if total <= 0:
        return spec
    spec.compiler.settotalmass = -1
    spec.compiler.fusestatic = False  # so that the trial has the same bodies
    unaligned = spec.copy()  # so that inertial frames are in the bodies' frames as written
    unaligned.compiler.alignfree = False
    for joint in unaligned.joints:
        joint.align = 0
    model = _trial(unaligned)
    # Scaling densities would round differently, and a long episode would drift from MuJoCo's.
    mujoco.mj_setTotalmass(model, total)
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    spec.compiler.boundmass = spec.compiler.boundinertia = 0
    for index, body in enumerate(spec.bodies[1:], 1):
        scaled = model.body(index)
        body.explicitinertial, body.fullinertia = True, np.full(6, np.nan)
        body.mass, body.inertia = scaled.mass[0], scaled.inertia
        body.ipos, body.iquat = scaled.ipos, scaled.iquat
    return spec


@contextlib.contextmanager
def _reporting(where: str) -> Iterator[None]:
    with quiet:
        try:
            yield
        except (ValueError, LookupError, mujoco.FatalError) as error:
            raise InputError(_explain(where, str(error))) from None


def _explain(where: str, message: str) -> str:
    line = _LINE.search(message)
    missing_file = "opening file" in message
    if line and int(line[1]) == 0:
        where += ", in a file that it includes"
    elif line and not missing_file:
        where += f", line {line[1]}"
    if missing_file:
        fix = "Paths start at the model's folder, and for assets at its meshdir or texturedir."
    elif syntax := re.search(r"XML_ERROR_(\w+)", message):
        element = re.search(r"XMLElement name=(\S+)", message)
        message = f"malformed XML ({syntax[1].lower().replace('_', ' ')})"
        message += f" at <{element[1]}>" if element else ""
        fix = "Check that every tag, quote and comment is closed."
    elif "no model XML" in message:
        fix = "Put the model at the archive's root, as model.xml."
    elif "mjb" in message:
        fix = f"An .mjb loads only in the MuJoCo that saved it; this is {mujoco.__version__}."
    else:
        fix = "Correct it; see https://mujoco.readthedocs.io/en/stable/XMLreference.html"
    what = re.sub(r"^(XML )?Error: |name '', ", "", _LINE.sub("", message))
    what = "; ".join(filter(None, map(str.strip, what.splitlines())))
    return f"{where}: {what.rstrip('.')}. {fix}"
