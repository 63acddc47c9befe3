"""Writing files without ever leaving half of one."""

import contextlib
import errno
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from mjxroll.errors import InputError

PathLike = str | os.PathLike[str]

_HEADER = "header.json"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # None: a short write, from NumPy
_LOCK = ".in-use"


def as_path(path: PathLike) -> Path:
    """`path` with `~` expanded, once it is seen to be a path."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected a path, not {path!r:.80}. Give text or a pathlib.Path.")
    return Path(os.path.expanduser(path))


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turns a full disk, or another refusal by the system, into an error that names `path`."""
    try:
        yield
    except (BrokenPipeError, TimeoutError):
        raise  # not about a file
    except OSError as error:
        fix = "Free some space, or choose" if error.errno in NO_ROOM else "Choose"
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. {fix} another path."
        ) from error


def check_writable(path: PathLike, overwrite: bool = False) -> Path:
    """Refuses a path that is taken or cannot be written; call it before any long work."""
    path = as_path(path)
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f"{path} already exists. Choose another name, or pass --overwrite (overwrite=True)."
        )
    with writing(path):
        folder = next((parent for parent in path.absolute().parents if parent.exists()), path)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.lstat()  # fails for a name that is too long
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
    with scratch_beside(path, path.suffix.lower()) as scratch:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        check_writable(path, overwrite)  # someone may have taken the name meanwhile
        os.replace(scratch, path)


@contextlib.contextmanager
def scratch_beside(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yields an unused name beside `path`, for a file or a folder, and removes it afterwards.

    The block runs under `writing`. A killed process cannot clean up, so the next write of the same
    `path` does: a lock, which dies with its process, tells what is abandoned from what is in use.
    """
    folder = path.absolute().parent
    prefix = f".partial-{zlib.crc32(os.fsencode(path.name)):08x}-"
    stem = prefix + secrets.token_hex(6)
    with writing(path), contextlib.ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        for lock in folder.glob(f"{prefix}*{_LOCK}"):
            with contextlib.ExitStack() as trial:
                if _take(lock, trial):
                    _remove(folder, lock.stem, suffix)
        stack.callback(_remove, folder, stem, suffix)
        _take(folder / (stem + _LOCK), stack)
        yield folder / (stem + suffix)


def _take(lock: Path, stack: contextlib.ExitStack) -> bool:
    """Holds `lock` until `stack` closes. False if it is held, or the file system has no locks."""
    try:
        stack.enter_context(filelock.FileLock(lock, timeout=0))
    except (OSError, NotImplementedError):
        return False
    return True


def _remove(folder: Path, stem: str, suffix: str) -> None:
    shutil.rmtree(folder / (stem + suffix), ignore_errors=True)
    for name in (stem + suffix, stem + _LOCK):
        with contextlib.suppress(OSError):
            (folder / name).unlink()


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
