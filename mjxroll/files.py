"""Writing files without ever leaving half of one, and the archive that stored formats share."""

import contextlib
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.errors import InputError

PathLike = str | os.PathLike[str]

_HEADER = "header.json"


def check_writable(path: PathLike, overwrite: bool = False) -> Path:
    """Refuses a path that is taken or cannot be written; call it before any long work."""
    path = Path(path).expanduser()
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f"{path} already exists. Choose another name, or pass --overwrite (overwrite=True)."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: {folder} is not a folder. Choose another path.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is read-only. Choose another folder.")
    return path


@contextlib.contextmanager
def atomic_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which becomes `path` if the block succeeds."""
    path = check_writable(path, overwrite)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.absolute().with_name(f".partial-{secrets.token_hex(6)}{path.suffix.lower()}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        check_writable(path, overwrite)  # someone may have taken the name meanwhile
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def save_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, Any],
    *,
    overwrite: bool = False,
    compress: bool = False,
) -> None:
    """Writes an `.npz` of `arrays`, with a JSON header that names its kind and format version."""
    compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic_file(path, overwrite) as scratch, zipfile.ZipFile(scratch, "w", compression) as out:
        out.writestr(_HEADER, json.dumps({**header, "kind": kind, "version": version}))
        for name, array in arrays.items():
            with out.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def load_archive(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Reads the header and arrays of a `kind` of archive, of format `version` or older."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved {kind}.")
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else {}
            _check_header(path, header, kind, version)
            arrays = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        arrays[name[:-4]] = np.lib.format.read_array(member, allow_pickle=False)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OSError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not a {kind} ({error}). Copy or save it again."
        ) from error
    return header, arrays


def _check_header(path: Path, header: Any, kind: str, version: int) -> None:
    found = header.get("kind") if isinstance(header, dict) else None
    if found != kind or not isinstance(header.get("version"), int):
        holds = f"a {found}" if found else "something that mjxroll did not save"
        raise InputError(f"{path} holds {holds}, not a {kind}. Give the path of a saved {kind}.")
    if header["version"] > version:
        raise InputError(
            f"{path} is a {kind} of format {header['version']}, and this mjxroll reads up to "
            f"format {version}. Upgrade mjxroll."
        )
