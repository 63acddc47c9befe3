"""Loads a private copy of a model from a path, XML text, a URL or a MuJoCo object."""

import copy
import importlib.util
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import mujoco
import numpy as np

from mjxroll.scene.loading import compiler_settings, model_files
from mjxroll.scene.loading.model_errors import reporting
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.support.files import unreadable
from mjxroll.support.paths import suggest_files

ModelSource: TypeAlias = str | os.PathLike | mujoco.MjSpec | mujoco.MjModel
"""A file, XML text, `package://name/file`, `menagerie://robot[/entry]`, or a MuJoCo object."""

MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf", ".mjb", ".mjz")
"""The suffixes of model files, which may be written in any case."""

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
_DISTRIBUTIONS = {"gymnasium": "gymnasium", "mujoco_menagerie": "mujoco-menagerie"}


def is_path(source: str) -> bool:
    """Returns whether `source` is a file path, rather than XML text or a URL."""
    return not _is_xml(source) and not _URL.match(source)


def load_model(
    source: ModelSource, compiler: Mapping[str, Any] | None = None
) -> mujoco.MjSpec | mujoco.MjModel:
    """Returns a copy of the model that the caller may edit.

    The copy is an `MjSpec`, unless the source was already compiled. Files and XML text are
    test-compiled, and any error in them raises an `InputError`. `compiler` is the result of
    `compiler_settings.checked`, and overrides the model's own settings.
    """
    compiler = compiler or {}
    if isinstance(source, mujoco.MjModel):
        return copy.copy(source)
    if isinstance(source, mujoco.MjSpec):
        with reporting(f"The model {source.modelname!r}"):
            return _configured(source.copy(), compiler)
    if isinstance(source, os.PathLike):
        return _load_file(Path(source), compiler)
    if not isinstance(source, str) or not source.strip():
        raise InputError(
            f"{source!r} is not a model. Give a file's path, XML text, an MjSpec or an MjModel."
        )
    if _is_xml(source):
        text, where = source.lstrip("\ufeff"), "The model's XML"
        model_files.check_xml(text, where, Path.cwd())
        text = compiler_settings.edit_text(text, compiler)
        with reporting(where, text, Path.cwd()):
            spec = _validated(mujoco.MjSpec.from_string(text), Path.cwd(), compiler, text)
        model_files.warn_of_lost_faces(spec, Path.cwd(), where)
        return spec
    url = _URL.match(source)
    if url is None:
        return _load_file(Path(source), compiler)
    if url[1] == "package":
        return _load_file(package_file(url[2]), compiler)
    if url[1] == "menagerie":
        return _load_file(_menagerie_file(url[2]), compiler, is_curated=True)
    raise InputError(
        f"Cannot load {source!r}: the only URLs are package://name/file and menagerie://robot. "
        "Download the model and give its path."
    )


def compile_model(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compiles `spec`. MuJoCo's errors become an `InputError`, and its warnings Python's."""
    with reporting(f"The model {spec.modelname!r}"):
        return spec.compile()


def compile_copy(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compiles a copy of `spec` for look-ups, without changing `spec` or giving warnings."""
    with reporting(f"The model {spec.modelname!r}"):
        return _compile_quietly(spec)


def _is_xml(source: str) -> bool:
    return source.lstrip("\ufeff \t\r\n").startswith("<")


def _load_file(
    path: Path, compiler: Mapping[str, Any], is_curated: bool = False
) -> mujoco.MjSpec | mujoco.MjModel:
    """Loads a file. One that `is_curated` is not for the user to edit, so its meshes never warn."""
    # Absolute, since meshes are read at each compile, perhaps from another working folder.
    path = Path(os.path.expanduser(path)).absolute()
    content = _read(path)
    suffix, where = path.suffix.lower(), str(path)
    if suffix == ".mjb":
        with reporting(where):
            return mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": content})
    if suffix == ".mjz":
        model_files.check_archive(content, where)
        with reporting(where):
            name = str(path.with_suffix(suffix))
            spec = mujoco.MjSpec.from_file(name, assets={name: content})
            return _validated(spec, path.parent, compiler)
    text = model_files.xml_text(content, where)
    model_files.check_xml(text, where, path.parent)
    text = compiler_settings.edit_text(text, compiler)
    # MuJoCo picks its reader by a lower-case suffix, so the text gets a name that has one, in the
    # same folder, where includes and meshes are looked for.
    name = where if path.suffix == ".xml" else f"{where}.xml"
    with reporting(where, text, path.parent):
        spec = mujoco.MjSpec.from_file(name, include={name: text.encode()})
        spec = _validated(spec, path.parent, compiler, text)
    if not is_curated:
        model_files.warn_of_lost_faces(spec, path.parent, where)
    return spec


def _read(path: Path) -> bytes:
    try:
        if os.path.isdir(path):
            fix = suggest_files(path, "", MODEL_SUFFIXES)
            raise InputError(f"{path} is a folder, not a model file. {fix}")
        if not os.path.isfile(path):
            fix = suggest_files(path.parent, path.name, MODEL_SUFFIXES)
            raise InputError(f"There is no model file {path}. {fix}")
        if path.suffix.lower() == ".xacro":
            raise InputError(f"{path} is a xacro template. {model_files.XACRO_FIX}")
        if path.suffix.lower() not in MODEL_SUFFIXES:
            raise InputError(
                f"{path} is not a model file: its suffix is none of {listing(MODEL_SUFFIXES)}. "
                "Give an MJCF or URDF file, or one that MuJoCo saved."
            )
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    if not content.strip():
        raise InputError(f"{path} is empty. Give a file that contains a model.")
    return content


def package_file(location: str) -> Path:
    package, _, inside = location.partition("/")
    if not package.isidentifier() or not inside:
        raise InputError(
            f"'package://{location}' is incomplete. Write package://name/path/to/model.xml."
        )
    found = importlib.util.find_spec(package)
    if found is None or not found.submodule_search_locations:
        raise InputError(f"'package://{location}' {_missing_package_message(package)}")
    files = [Path(folder, inside) for folder in found.submodule_search_locations]
    return next((file for file in files if file.exists()), files[0])


def _menagerie_file(location: str) -> Path:
    try:
        import mujoco_menagerie
    except ImportError:
        raise InputError(
            f"'menagerie://{location}' {_missing_package_message('mujoco_menagerie')}"
        ) from None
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


def _missing_package_message(package: str) -> str:
    known = package in _DISTRIBUTIONS
    fix = f"Run: pip install {_DISTRIBUTIONS[package]}" if known else "Install it."
    return f"needs the Python package {package!r}, which is not installed. {fix}"


def _validated(
    spec: mujoco.MjSpec, folder: Path, compiler: Mapping[str, Any], text: str = ""
) -> mujoco.MjSpec:
    """Resolves assets and test-compiles, while an error can still name the model's file."""
    model_files.resolve_urls(spec, folder)
    model_files.check_meshes(spec, folder)
    spec = _configured(spec, compiler, text)
    _compile_quietly(spec)
    return spec


def _configured(spec: mujoco.MjSpec, compiler: Mapping[str, Any], text: str = "") -> mujoco.MjSpec:
    compiler_settings.apply(spec, compiler, text)
    spec = _bake_total_mass(spec)
    if "fusestatic" in compiler:  # which baking turns off
        spec.compiler.fusestatic = compiler["fusestatic"]
    return spec


def _compile_quietly(spec: mujoco.MjSpec) -> mujoco.MjModel:
    # On a copy, since compiling fuses a URDF's static bodies. The real compile repeats any warning.
    with warnings.catch_warnings(action="ignore"):
        return spec.copy().compile()


def _bake_total_mass(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Replaces `settotalmass`, which warns at every compile and is lost in a scene."""
    total = spec.compiler.settotalmass
    if total <= 0:
        return spec
    spec.compiler.settotalmass = -1
    spec.compiler.fusestatic = False  # so that the compiled copy has the same bodies
    unaligned = spec.copy()  # so that inertial frames are in the bodies' frames as written
    unaligned.compiler.alignfree = False
    for joint in unaligned.joints:
        joint.align = 0
    model = _compile_quietly(unaligned)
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
