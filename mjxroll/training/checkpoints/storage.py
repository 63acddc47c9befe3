"""Writes and reads one item of a checkpoint with Orbax, and finds damage in its files."""

import contextlib
import errno
import logging
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

from mjxroll.support import files
from mjxroll.training import run_files
from mjxroll.training.checkpoints.leaves import plain_arrays
from mjxroll.trajectory import PyTree

PROGRESS = "progress.json"
_NEVER_READ = "commit_success.txt"  # Orbax's note of where it wrote
_CHECKED_BYTES = 2**24
"""How much of each file is checksummed. One process does it, and must not read a pod's buffer."""
_GLOB_OR_NON_UTF8 = re.compile(r"[*?[\\\udc80-\udcff]")  # the last are bytes that are not UTF-8
_OVERHEAD = 2**18
"""More bytes than Orbax's own files take."""


def read(
    checkpoint: Path,
    item: str,
    shardings_by_name: Mapping[str, Any] | None = None,
    prefix: str | tuple[str, ...] = "",
) -> dict[str, Any]:
    """Returns an item's arrays whose names start with `prefix`, by name.

    They are NumPy arrays, except those that `shardings_by_name` splits over devices.
    """

    def how(name: str, shape: tuple[int, ...]) -> Any:
        place = (shardings_by_name or {}).get(name)
        if place is None or place.is_fully_replicated or not shape or shape[0] % place.num_devices:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=place)

    # The handler alone, since a `Checkpointer` would wait for the job's other processes.
    with (
        run_files.reading(checkpoint),
        _path_for_orbax(checkpoint) as folder,
        contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler,
    ):
        held = handler.metadata(folder / item).tree
        ways = {name: how(name, held[name].shape) for name in held if name.startswith(prefix)}
        if not ways:
            return {}
        some = {"item": dict.fromkeys(ways, 0), "partial_restore": True} if prefix else {}
        return handler.restore(
            folder / item, args=ocp.args.PyTreeRestore(restore_args=ways, **some)
        )


def checked(checkpoint: Path, item: str, prefix: str | tuple[str, ...] = "") -> dict[str, Any]:
    """Like `read`, but first checks that the item's files are intact."""
    if fault := damage(checkpoint, item):
        raise run_files.Damaged(fault)
    return read(checkpoint, item, prefix=prefix)


def write(checkpoint: Path, item: str, tree: PyTree) -> None:
    """Saves one item. If several were saved at once, the others would write on after a failure."""
    saver = ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
    try:
        with _quiet(), _path_for_orbax(checkpoint) as folder, saver:
            saver.save(folder / item, ocp.args.PyTreeSave(plain_arrays(tree)))
    except Exception as error:  # TensorStore gives the system's error only as text
        for code in filter(None, files.NO_ROOM):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        raise


def checksums(checkpoint: Path, item: str) -> dict[str, list[int]]:
    """The name of each of an item's files -> its size, and the CRC-32 of its beginning."""
    found = {}
    for path in sorted((checkpoint / item).rglob("*")):
        if path.is_file() and path.name != _NEVER_READ:
            with path.open("rb") as file:
                crc = zlib.crc32(file.read(_CHECKED_BYTES))
            found[path.relative_to(checkpoint).as_posix()] = [path.stat().st_size, crc]
    return found


def damage(checkpoint: Path, *items: str) -> str | None:
    """Returns what is wrong with these items' files, or None.

    Orbax would read a corrupted byte as a weight, and print tracebacks about a missing file.
    """
    try:
        wanted = run_files.read_json(checkpoint / PROGRESS)["files"]
        with run_files.reading(checkpoint):
            for item in items:
                found = checksums(checkpoint, item)
                for name, checksum in wanted[item].items():
                    if found.get(name) != checksum:
                        fault = "has changed" if name in found else "is missing"
                        raise ValueError(f"{name} {fault}")
    except run_files.Damaged as error:
        return str(error)
    return None


def check_room(run: Path, size: int) -> None:
    """Raises if the disk is too full, since Orbax's threads would print tracebacks."""
    disk = shutil.disk_usage(run)
    if disk.total and disk.free < size + _OVERHEAD:  # some network drives report nothing
        needs = f"a checkpoint needs {size + _OVERHEAD:,} bytes, and {disk.free:,} are free"
        raise OSError(errno.ENOSPC, needs)


@contextlib.contextmanager
def _path_for_orbax(folder: Path) -> Iterator[Path]:
    """An absolute path to `folder` that Orbax can take: a link, if its own name will not do.

    Orbax reads the path as a glob pattern, and under `run[1]` saves what cannot be read back.
    """
    folder = folder.resolve()
    if not _GLOB_OR_NON_UTF8.search(folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "link")).symlink_to(folder, target_is_directory=True)
        yield link


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Orbax logs a failure, with a traceback for each of its threads, and then raises it too."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in record.pathname)

    logging.getLogger("absl").addFilter(is_shown)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_shown)
