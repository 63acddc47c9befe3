"""Reads the mesh and the image that a primitive part or an added geom names."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

import mujoco
import numpy as np
from PIL import Image

from mjxroll.scene.loading.input_files import find, read_bytes, read_image
from mjxroll.scene.loading.model_errors import reporting
from mjxroll.support.errors import InputError, listing
from mjxroll.support.text import decode

MAX_OBJ_BYTES = 100_000_000
MAX_STL_TRIANGLES = 200_000
"""MuJoCo's own limit. After a header of 84 bytes, each takes 50."""

MESH_SUFFIXES = (".obj", ".stl")
FILE_KEYS = ("mesh", "texture")
"""The attributes of a geom that are paths."""

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tga", ".tif", ".tiff", ".webp")
_LINE_START = r"(?<![^\r\n])[ \t]*"
_CONTINUATION = re.compile(r"(#[^\r\n]*)|\\\r?\n")  # a backslash, unless it is in a comment
_ELEMENT = re.compile(rf"{_LINE_START}[flp][ \t]|\Z")  # a face, a line or a point
_GROUP = re.compile(rf"{_LINE_START}[og][ \t][^\r\n]*")
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_BAD_VERTEX = re.compile(
    rf"{_LINE_START}v(?=[ \t])(?!(?:[ \t]+{_NUMBER}){{3}}(?!\S))[^\r\n]*", re.ASCII
)


def add_mesh(spec: mujoco.MjSpec, name: str, source: Any) -> tuple[mujoco.MjsMesh, bool]:
    """Adds the mesh in a file to `spec`. Returns it, and whether it has texture coordinates."""
    path = _find(source, MESH_SUFFIXES)
    if path.suffix.lower() == ".obj":
        saved = read_bytes(path, MAX_OBJ_BYTES, "Simplify the mesh.")
        content = _as_one_object(path, saved)
    else:
        fix = f"Save it as binary STL, of at most {MAX_STL_TRIANGLES:,} triangles, or as OBJ."
        saved = content = read_bytes(path, 84 + 50 * MAX_STL_TRIANGLES, fix)
    alone = mujoco.MjSpec()  # so that an error names the file
    alone.assets = {} if content == saved else {str(path): content}
    alone.add_mesh(name=name, file=str(path))
    with reporting(str(path)):
        model = alone.compile()
    data = {"file": str(path)} if content == saved else _mesh_arrays(model)
    return spec.add_mesh(alone.default, name=name, **data), bool(model.nmeshtexcoord)


def add_texture(spec: mujoco.MjSpec, name: str, source: Any, as_cube: bool) -> None:
    """Adds an image file to `spec` as a 2D texture, or as each side of a cube texture."""
    image = read_image(_find(source, _IMAGE_SUFFIXES))  # MuJoCo itself reads only PNG
    if image.mode.startswith(("I", "F")):  # 16 bits or 0 to 1, which Pillow would clip at 255
        levels = np.asarray(image) * np.float32(255 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(levels.round())
    image = image.convert("RGB")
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
    return find(text, suffixes).absolute()


def _as_one_object(path: Path, content: bytes) -> bytes:
    """Returns an OBJ file as MuJoCo needs it, which for most is as it is.

    With no error, MuJoCo keeps the faces of the first object or group only, skips the line after a
    byte-order mark, and reads "1,5" as 1.
    """
    text = _CONTINUATION.sub(r"\1", decode(content))
    if vertex := _BAD_VERTEX.search(text):
        raise InputError(
            f"{path} has the line {vertex[0]!r:.80}. Give each vertex three finite numbers, with "
            "decimal points and spaces between them."
        )
    first = next(_ELEMENT.finditer(text)).start()
    return (text[:first] + _GROUP.sub("", text[first:])).encode()


def _mesh_arrays(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Returns the fields of `MjsMesh` for a model's only mesh, moved back to its file's frame."""
    rotation = np.zeros((3, 3))
    mujoco.mju_quat2Mat(rotation.ravel(), model.mesh_quat[0])
    arrays = {
        "uservert": model.mesh_vert @ rotation.T + model.mesh_pos[0],
        "userface": model.mesh_face,
        "usernormal": model.mesh_normal @ rotation.T,
        "userfacenormal": model.mesh_facenormal,
    }
    if model.nmeshtexcoord:
        arrays |= {"usertexcoord": model.mesh_texcoord, "userfacetexcoord": model.mesh_facetexcoord}
    return {field: array.ravel() for field, array in arrays.items()}
