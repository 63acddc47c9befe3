"""Reads the mesh and the image that a primitive part or an added geom names."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

import mujoco
from PIL import Image

from mjxroll.scene.loading.model_errors import reporting
from mjxroll.scene.loading.model_files import check_meshes
from mjxroll.scene.loading.model_source import package_file
from mjxroll.support.errors import InputError, listing
from mjxroll.support.paths import suggest_files

MESH_SUFFIXES = (".obj", ".stl")
FILE_KEYS = ("mesh", "texture")
"""The attributes of a geom that are paths."""

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tga", ".webp")


def add_mesh(spec: mujoco.MjSpec, name: str, source: Any) -> tuple[mujoco.MjsMesh, bool]:
    """Adds the mesh in a file to `spec`. Returns it, and whether it has texture coordinates."""
    path = _find(source, MESH_SUFFIXES)
    alone = mujoco.MjSpec()  # so that an error names the file
    alone.add_mesh(name=name, file=str(path))
    check_meshes(alone, path.parent)
    with reporting(str(path)):
        has_coordinates = bool(alone.compile().nmeshtexcoord)
    return spec.add_mesh(alone.default, name=name, file=str(path)), has_coordinates


def add_texture(spec: mujoco.MjSpec, name: str, source: Any, as_cube: bool) -> None:
    """Adds an image file to `spec` as a 2D texture, or as each side of a cube texture."""
    path = _find(source, _IMAGE_SUFFIXES)
    try:
        with Image.open(path) as file:  # MuJoCo itself reads only PNG
            image = file.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Save it again.") from None
    kind, sides = mujoco.mjtTexture.mjTEXTURE_2D, 1
    if as_cube:
        kind, sides = mujoco.mjtTexture.mjTEXTURE_CUBE, 6
        image = image.resize((min(image.size), min(image.size)))
    texture = spec.add_texture(name=name, type=kind, width=image.width, height=sides * image.height)
    texture.data = image.tobytes() * sides


def admit(spec: mujoco.MjSpec) -> None:
    """Turns off the settings, usual in a URDF, that would drop added shapes or their files."""
    spec.compiler.discardvisual = False
    for asset in (*spec.meshes, *spec.textures, *spec.hfields) if spec.strippath else ():
        asset.file = PureWindowsPath(asset.file).name  # which splits at either slash
    spec.strippath = False


def _find(source: Any, suffixes: tuple[str, ...]) -> Path:
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if not text.lower().endswith(suffixes):
        raise InputError(f"{source!r} is not valid here. Give a file: {listing(suffixes)}.")
    inside = text.removeprefix("package://")
    path = Path(os.path.expanduser(text)).absolute() if inside == text else package_file(inside)
    if not os.path.isfile(path):
        fix = suggest_files(path.parent, path.name, suffixes)
        raise InputError(f"There is no file {path}. {fix}")
    return path
