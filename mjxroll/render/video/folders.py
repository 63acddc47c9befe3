"""Writes a folder of files atomically, and makes file names that stay inside it."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from mjxroll.support.errors import InputError
from mjxroll.support.files import PathLike, as_path, check_writable, scratch_beside, writing

_LONGEST_NAME = 48


def safe_name(text: str) -> str:
    """`text` as part of a file's name: no separator, no dot, nothing that a shell would read."""
    return re.sub(r"[^\w-]+", "_", text)[:_LONGEST_NAME].strip("_-") or "unnamed"


def check_folder(path: PathLike, overwrite: bool, is_ours: Callable[[Path], bool]) -> Path:
    """Raises if the folder exists. Even `overwrite` only replaces one that `is_ours`."""
    path = as_path(path)
    with writing(path):
        empty = path.is_dir() and not any(path.iterdir())
    check_writable(path, overwrite=True)
    if os.path.lexists(path) and not empty and not (path.is_dir() and is_ours(path)):
        raise InputError(
            f"The output is the folder {path}, but that already exists with contents that mjxroll "
            "did not write, and is never overwritten. Choose another name."
        )
    if path.resolve() == Path.cwd():
        raise InputError(f"{path} is the working folder. Give the name of a new folder.")
    return check_writable(path, overwrite or empty)


@contextlib.contextmanager
def atomic_folder(
    path: PathLike, overwrite: bool, is_ours: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path` if the block succeeds."""
    path = check_folder(path, overwrite, is_ours).resolve()
    with scratch_beside(path) as scratch:
        old = scratch.with_name(f"{scratch.name}-old")
        scratch.mkdir()
        try:
            yield scratch
            check_folder(path, overwrite, is_ours)  # someone may have taken the name meanwhile
            if path.exists():
                path.rename(old)
            scratch.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
            shutil.rmtree(old, ignore_errors=True)
