"""Writes files atomically, and explains why a file cannot be read or written."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from mjxroll.support.errors import InputError

PathLike = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # None: a short write, from NumPy
_LOCK = ".in-use"
_LFS_POINTER = b"version https://git-lfs"
# `pathlib` drops the second slash, a scheme of one letter is a drive, and fsspec chains with "::".
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+(?:::[A-Za-z0-9+.-]+)*):(/+|\\+)(.*)", re.DOTALL)


def as_path(path: PathLike) -> Path:
    """Validates that `path` is a local path, and returns it with `~` expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected a path, not {path!r:.80}. Give text or a pathlib.Path.")
    if url := _URL.fullmatch(str(path)) or _URL.fullmatch(os.fspath(path)):
        shown = url[0] if len(url[2]) > 1 else f"{url[1]}://{url[3]}"
        raise InputError(
            f"{shown} is a URL, and mjxroll reads and writes only local files. Give a local path, "
            "and copy the files yourself or mount the bucket. For a local folder that is named "
            f"'{url[1]}:', give its absolute path."
        )
    return Path(os.path.expanduser(path))


def unreadable(path: PathLike, error: OSError) -> InputError:
    """Returns the error for a file that the operating system could not read."""
    fix = "Ask for access to it" if isinstance(error, PermissionError) else "Check the path"
    return InputError(f"Cannot read {path}: {error.strerror}. {fix}.")


def check_readable(path: Path) -> None:
    """Rejects a file that cannot be opened, or whose content Git LFS has not fetched."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise unreadable(path, error) from None
    if start == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")


def check_format(what: str, version: int, newest: int) -> None:
    """Rejects a newer format. `what` begins the message, as in "a.npz is a buffer"."""
    if version > newest:
        raise InputError(
            f"{what} of format {version}, and this mjxroll reads up to format {newest}. "
            "Upgrade mjxroll."
        )


def sync(*paths: Path) -> None:
    """Flushes files and folder entries to disk, so that they survive a power cut."""
    for path in paths:
        # Windows cannot open a folder, and some file systems cannot sync one.
        with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
            handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turns a full disk or another `OSError` into an `InputError` that names `path`."""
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
    """Rejects a path that exists already or cannot be written. Call it before long work."""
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
        sync(scratch)
        check_writable(path, overwrite)  # someone may have taken the name meanwhile
        os.replace(scratch, path)


@contextlib.contextmanager
def scratch_beside(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yields a temporary path beside `path`, for a file or a folder, and removes it afterwards.

    The block runs under `writing`. A killed process cannot clean up, so the next write of the same
    `path` does. A file lock, released when its process dies, shows which paths are still in use.
    """
    folder = path.absolute().parent
    prefix = f".partial-{zlib.crc32(os.fsencode(path.name)):08x}-"
    stem = prefix + secrets.token_hex(6)
    with writing(path), contextlib.ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        for lock in folder.glob(f"{prefix}*{_LOCK}"):
            with contextlib.ExitStack() as trial:
                if _try_lock(lock, trial):
                    _remove(folder, lock.stem, suffix)
        stack.callback(_remove, folder, stem, suffix)
        _try_lock(folder / (stem + _LOCK), stack)
        yield folder / (stem + suffix)


def _try_lock(lock: Path, stack: contextlib.ExitStack) -> bool:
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
