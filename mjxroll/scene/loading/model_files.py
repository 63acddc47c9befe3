"""Prepares a model's files for MuJoCo: decodes them, resolves ROS URLs, and prevents crashes."""

import codecs
import contextlib
import functools
import html
import io
import os
import re
import tempfile
import urllib.parse
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import mujoco

from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import unreadable
from mjxroll.support.paths import resolve_path
from mjxroll.support.text import UNDECODED, decode

MAX_FILES = 1_000
"""The most XML files that one model may include, counting repeats."""
MAX_FILE_DEPTH = 50
MAX_UNPACKED_BYTES = 2_000_000_000
"""The largest unpacked size of an `.mjz` file."""

XACRO_FIX = "Expand it first: xacro robot.urdf.xacro > robot.urdf"

_DECLARED = re.compile(rb"<\?xml[^>]*encoding=[\"'](?!(?i:utf))([\w-]+)")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_REFERENCE = re.compile(r"<(include|model)\s[^<>]*?\bfile\s*=\s*(?:\"([^\"]*)\"|'([^']*)')")
_XACRO = re.compile(r"<xacro:\w+")
_ASSET_URL = re.compile(r"(package|file):/+(.*)")
_OBJ_FACE = re.compile(rb"\n[ \t]*f[ \t]")
_OBJ_GROUP = re.compile(rb"\n[ \t]*[og][ \t]")


def xml_text(content: bytes, where: str) -> str:
    """Decodes a model file for MuJoCo, which reads only UTF-8.

    A declared encoding applies only if the bytes are not valid Unicode, since editors often convert
    a file without updating its declaration.
    """
    text = decode(content)
    if UNDECODED in text and (declared := _DECLARED.match(content)):
        try:
            text = decode(content, declared[1].decode())
        except (LookupError, UnicodeError):
            raise InputError(f"{where} declares an unknown encoding. Save it as UTF-8.") from None
    return _check_decoded(text, where)


def check_xml(text: str, where: str, folder: Path) -> None:
    """Rejects XML that MuJoCo would silently skip or crash on, here or in an included file."""
    if macro := _XACRO.search(_COMMENT.sub("", text)):
        raise InputError(f"{where} is a xacro template: it has {macro[0]}>. {XACRO_FIX}")
    for number, chain in enumerate(_include_chains(text, folder, folder, ()), start=1):
        if chain[-1] in chain[:-1]:
            cycle = " -> ".join(file.name for file in chain[chain.index(chain[-1]) :])
            raise InputError(
                f"{where}: the files include each other ({cycle}). Remove one include to break "
                "the cycle."
            )
        if number > MAX_FILES or len(chain) > MAX_FILE_DEPTH:
            raise InputError(
                f"{where} includes over {MAX_FILES:,} files, or nests includes over "
                f"{MAX_FILE_DEPTH} deep. Merge some of the files."
            )


def check_archive(content: bytes, where: str) -> None:
    """Rejects an `.mjz` that is damaged, too large to unpack, or fails `check_xml`."""
    with tempfile.TemporaryDirectory(prefix="mjxroll-") as scratch:
        files = _unpack_xml(content, where, scratch)
        labels = {file: f"{where}: {file.relative_to(scratch)}" for file in files}
        texts = {
            x: _check_decoded(x.read_bytes().decode(errors="replace"), labels[x]) for x in files
        }
        top = min((len(file.parts) for file in files), default=0)
        for file in (file for file in files if len(file.parts) == top):
            check_xml(texts[file], labels[file], file.parent)


def check_meshes(spec: mujoco.MjSpec, folder: Path) -> None:
    """Rejects an OBJ file whose first vertex MuJoCo would skip, which would shift every face."""
    for mesh in (mesh for mesh in spec.meshes if mesh.file.lower().endswith(".obj")):
        path = folder / spec.meshdir / mesh.file
        with contextlib.suppress(OSError), path.open("rb") as file:  # MuJoCo reports if missing
            if file.read(4) == codecs.BOM_UTF8 + b"v":
                raise InputError(
                    f"{path} begins with a byte-order mark, which hides its first line from "
                    "MuJoCo. Save it as UTF-8 without one."
                )


def warn_of_lost_faces(spec: mujoco.MjSpec, folder: Path, where: str) -> None:
    """Gives one warning that names the OBJ files of which MuJoCo reads only the first object."""
    files: dict[str, None] = {}
    for mesh in (mesh for mesh in spec.meshes if mesh.file.lower().endswith(".obj")):
        name = PureWindowsPath(mesh.file).name if spec.strippath else mesh.file
        path = folder / spec.meshdir / name
        with contextlib.suppress(OSError):
            status = path.stat()
            if _has_several_objects(path, status.st_mtime_ns, status.st_size):
                files[str(path.relative_to(folder) if path.is_relative_to(folder) else path)] = None
    if files:
        warnings.warn(
            f"{where}: MuJoCo reads the faces of only the first object or group in an OBJ file, "
            f"and these have several: {listing(files)}. Each is drawn as a fragment, and collides "
            "as one convex hull. Delete its `o` and `g` lines to draw it whole, or give each piece "
            "its own file and geom to make the pieces collide separately.",
            stacklevel=2,
        )


@functools.lru_cache(maxsize=4096)
def _has_several_objects(path: Path, modified: int, size: int) -> bool:
    """Returns whether an `o` or `g` line lies between two faces. The numbers key the cache."""
    content = path.read_bytes()
    face = _OBJ_FACE.search(content)
    group = face and _OBJ_GROUP.search(content, face.end())
    return bool(group and _OBJ_FACE.search(content, group.end()))


def resolve_urls(spec: mujoco.MjSpec, folder: Path) -> None:
    """Replaces `package://` and `file://` asset URLs with paths, where the file is found."""
    if spec.strippath:
        return  # the model asks for its meshes by their bare names
    for asset in (*spec.meshes, *spec.textures):
        if url := _ASSET_URL.fullmatch(asset.file):
            files = _package_files(url[2], folder) if url[1] == "package" else _files(url[2])
            asset.file = next((str(file) for file in files if os.path.isfile(file)), asset.file)


def _unpack_xml(content: bytes, where: str, folder: str) -> list[Path]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{where} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
                    "Unpack it, and give its XML file."
                )
            models = [x for x in members if x.filename.lower().endswith((".xml", ".urdf"))]
            # macOS adds a binary `._name` beside each file.
            wanted = [x for x in models if not Path(x.filename).name.startswith("._")]
            return [Path(archive.extract(member, folder)) for member in wanted]
    except InputError:
        raise
    except Exception as error:  # bad bytes make zipfile raise many kinds
        raise InputError(
            f"{where} is truncated or not a zip archive ({error}). Copy it again."
        ) from None


def _files(location: str) -> list[Path]:
    return [Path("/", text) for text in (location, urllib.parse.unquote(location))]


def _package_files(location: str, folder: Path) -> Iterator[Path]:
    """Yields the paths that ROS's package://name/file may refer to, the most likely first."""
    for above in (folder, *folder.parents):
        yield above / location
    for variable, inside in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
        for root in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(root, inside, location).absolute()
    # A package that was downloaded by itself is often in a folder with a different name.
    for above in (folder, folder.parent):
        yield above / location.partition("/")[2]


def _include_chains(
    text: str, root: Path, folder: Path, chain: tuple[Path, ...]
) -> Iterator[tuple[Path, ...]]:
    """Yields, for each XML file that `text` includes at any depth, the chain of files to it.

    A path is relative to the `root` folder of its model, or else to the `folder` of the file that
    contains it. Missing files are skipped, since MuJoCo reports them.
    """
    for tag, double_quoted, single_quoted in _REFERENCE.findall(_COMMENT.sub("", text)):
        name = html.unescape(double_quoted or single_quoted)
        files = [resolve_path(start, name) for start in (root, folder)]
        file = next((file for file in files if os.path.isfile(file)), None)
        if file is None or (tag == "model" and file.suffix.lower() not in (".xml", ".urdf")):
            continue
        yield (longer := (*chain, file.resolve()))
        inner_root = file.parent if tag == "model" else root
        yield from _include_chains(_included_text(file), inner_root, file.parent, longer)


def _included_text(file: Path) -> str:
    """Reads an included file. MuJoCo opens it directly, so all but comments must be UTF-8."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
    return _check_decoded(content.decode(errors="replace"), f"{file} is included by a model, and")


def _check_decoded(text: str, where: str) -> str:
    if UNDECODED in _COMMENT.sub("", text):
        raise InputError(f"{where} is not UTF-8. Save it as UTF-8.")
    return text
