"""Checkpoints: `checkpoints/<steps>/` holds Orbax's `policy` and `state`, and `progress.json`.

Arrays are stored flat, under their paths in the pytree, so a checkpoint names no class. It is
written under a scratch name and then renamed, so a folder whose name is a number is whole.
"""

import contextlib
import errno
import logging
import math
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from mjxroll import distributed, files, memory
from mjxroll.env.env import Env
from mjxroll.env.state import CAUSES
from mjxroll.errors import InputError, is_key
from mjxroll.learn import stored
from mjxroll.trajectory import PyTree

_WHOLE, _SCRATCH = re.compile(r"[0-9]+"), re.compile(r"[0-9]+\.partial")
_ITEMS, _PROGRESS = ("policy", "state"), "progress.json"
_NEVER_READ = "commit_success.txt"  # Orbax's note of where it wrote
_CHECKED_BYTES = 2**24
"""Of each file. One process checks them all, and must not read a whole pod's buffer."""
_ODD_LETTERS = re.compile(r"[*?[\\\udc80-\udcff]")  # the last are bytes that are not UTF-8
_OVERHEAD = 2**18
"""More bytes than Orbax's own files take."""


def latest(run: Path) -> Path | None:
    """The run's newest whole checkpoint."""
    return max(_matching(run, _WHOLE), key=lambda path: int(path.name), default=None)


def tidy(run: Path) -> None:
    """Removes the older checkpoints, and what a killed or failed save left."""
    for path in {*_matching(run, _WHOLE), *_matching(run, _SCRATCH)} - {latest(run)}:
        shutil.rmtree(path, ignore_errors=True)


def save(run: Path, steps: int, env: Env, state: Any, progress: Mapping[str, Any]) -> None:
    """Writes a learner's state, and only then removes the older checkpoint.

    Every process of a job calls it, and writes the parts that it holds.
    """
    path = run / stored.CHECKPOINTS / str(steps)
    scratch = path.with_suffix(".partial")
    columns = {field: list(names) for field, names in _columns(env).items()}

    def begin() -> None:
        with files.writing(path):
            _check_room(run, memory.nbytes(state))
            scratch.mkdir(parents=True)

    def commit() -> None:
        with files.writing(path):
            found = {item: _checksums(scratch, item) for item in _ITEMS}
            stored.write_json(scratch / _PROGRESS, {**progress, "columns": columns, "files": found})
            files.sync(*scratch.rglob("*"), scratch)
            scratch.rename(path)
            files.sync(path.parent)  # before the older one goes

    try:
        distributed.by_leader(begin)
        with files.writing(path):
            _write(scratch, "policy", state.policy)
            _write(scratch, "state", state.replace(policy=None))
        distributed.by_leader(commit)
    finally:
        if distributed.is_leader():
            tidy(run)


def restore_policy(path: Path, like: PyTree) -> Any:
    """Only the policy; `like` gives its structure and shapes."""
    _verify(path, "policy")
    return _filled(path, read(path, "policy"), like, {})


def restore(path: Path, env: Env, like: Any, shardings: Any = None) -> tuple[Any, dict[str, Any]]:
    """What `save` took: the state and the progress. It may have had other `shardings`."""
    distributed.by_leader(lambda: _verify(path, *_ITEMS))
    progress = stored.read_json(path / _PROGRESS)
    places = _by_name(shardings and shardings.policy)
    policy = _filled(path, read(path, "policy"), like.policy, places)
    places = _by_name(shardings)
    arrays = read(path, "state", places)
    for name, columns in _columns(env).items():
        if name in arrays:  # else it was empty
            arrays[name] = _rearranged(arrays[name], progress["columns"][name], columns)
    state = _filled(path, arrays, like.replace(policy=None), places)
    return state.replace(policy=policy), progress


def read(checkpoint: Path, item: str, places: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """An item's arrays by name: NumPy's, but for those that `places` splits over devices."""

    def how(name: str) -> Any:
        place = (places or {}).get(name)
        if place is None or place.is_fully_replicated:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=place)

    # The handler alone, since a `Checkpointer` would wait for the job's other processes.
    with (
        stored.reading(checkpoint),
        _plainly_named(checkpoint) as folder,
        contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler,
    ):
        ways = {name: how(name) for name in handler.metadata(folder / item).tree}
        return handler.restore(folder / item, args=ocp.args.PyTreeRestore(restore_args=ways))


def _write(checkpoint: Path, item: str, tree: PyTree) -> None:
    """One item at a time: if one of several failed, the others would go on writing after `tidy`."""
    saver = ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
    try:
        with _quiet(), _plainly_named(checkpoint) as folder, saver:
            saver.save(folder / item, ocp.args.PyTreeSave(_arrays(tree)))
    except Exception as error:  # TensorStore gives the system's error only as text
        for code in filter(None, files.NO_ROOM):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        raise


def _checksums(checkpoint: Path, item: str) -> dict[str, list[int]]:
    """The name of each of an item's files -> its size, and the CRC-32 of its beginning."""
    found = {}
    for path in sorted((checkpoint / item).rglob("*")):
        if path.is_file() and path.name != _NEVER_READ:
            with path.open("rb") as file:
                crc = zlib.crc32(file.read(_CHECKED_BYTES))
            found[path.relative_to(checkpoint).as_posix()] = [path.stat().st_size, crc]
    return found


def _verify(checkpoint: Path, *items: str) -> None:
    """Orbax would take a changed byte for a weight, and print tracebacks about a missing file."""
    wanted = stored.read_json(checkpoint / _PROGRESS)["files"]
    with stored.reading(checkpoint):
        for item in items:
            found = _checksums(checkpoint, item)
            for name, checksum in wanted[item].items():
                if found.get(name) != checksum:
                    raise ValueError(f"{name} {'has changed' if name in found else 'is missing'}")


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """An absolute path to `folder` that Orbax can take: a link, if its own name will not do.

    Orbax reads the path as a glob pattern, and under `run[1]` saves what cannot be read back.
    """
    folder = folder.resolve()
    if not _ODD_LETTERS.search(folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "link")).symlink_to(folder, target_is_directory=True)
        yield link


def _check_room(run: Path, size: int) -> None:
    """Asks first, since Orbax's threads print tracebacks when they run out of room."""
    disk = shutil.disk_usage(run)
    if disk.total and disk.free < size + _OVERHEAD:  # some network drives report nothing
        needs = f"a checkpoint needs {size + _OVERHEAD:,} bytes, and {disk.free:,} are free"
        raise OSError(errno.ENOSPC, needs)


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


def _matching(run: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in (run / stored.CHECKPOINTS).glob("*") if pattern.fullmatch(path.name)]


def _columns(env: Env) -> dict[str, dict[str, float]]:
    """A packed array of the `State` -> the name of each column -> its value in a new env.

    A later version's terms may have more numbers, and its envs more causes of divergence.
    """
    program = env._setup.program
    numbers = {
        f"{number.path}[{index}]": program.values[number.offset + index]
        for number in program.layout.numbers
        for index in range(math.prod(number.shape))
    }
    counts = [f"divergences.{name}" for name in CAUSES]
    counts += [f"endings.{name}" for name in program.layout.terminations]
    return {"env_state:numbers": numbers, "env_state:counts": dict.fromkeys(counts, 0)}


def _rearranged(array: Any, saved: Sequence[str], columns: Mapping[str, float]) -> Any:
    if list(saved) == list(columns):
        return array
    index = {name: column for column, name in enumerate(saved)}
    source = np.array([index.get(name, -1) for name in columns])
    return jnp.where(source >= 0, array[..., source], np.array([*columns.values()], array.dtype))


def _name(path: Any) -> str:
    """A field keeps its name whether it is public or private."""
    is_field = jax.tree_util.GetAttrKey
    keys = (key.name.lstrip("_") if isinstance(key, is_field) else key for key in path)
    return jax.tree_util.keystr(tuple(keys), simple=True, separator=":").replace("/", "|")


def _by_name(tree: PyTree) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _arrays(tree: PyTree) -> dict[str, Any]:
    def plain(leaf: jax.Array) -> Any:
        leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
        return np.asarray(leaf) if leaf.is_fully_replicated else leaf

    # Orbax refuses an empty array.
    return {name: plain(leaf) for name, leaf in _by_name(tree).items() if leaf.size}


def _filled(
    checkpoint: Path, arrays: Mapping[str, Any], like: PyTree, places: Mapping[str, Any]
) -> Any:
    def leaf(path: Any, spec: Any) -> jax.Array:
        name = _name(path)
        plain = jax.eval_shape(jax.random.key_data, spec) if is_key(spec) else spec
        array = arrays.get(name) if spec.size else np.zeros(plain.shape, plain.dtype)
        if array is None or np.shape(array) != plain.shape:
            has = "lacks it" if array is None else f"has shape {np.shape(array)}"
            raise InputError(
                f"{checkpoint} does not fit: {name} needs shape {plain.shape}, and the checkpoint "
                f"{has}. If the code of a term has changed, undo that, or train in a new folder."
            )
        array = jax.device_put(array.astype(plain.dtype), places.get(name))
        return jax.random.wrap_key_data(array) if is_key(spec) else array

    return jax.tree.map_with_path(leaf, like)
