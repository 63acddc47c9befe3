"""Checkpoints: `checkpoints/<steps>/` holds Orbax's `policy` and `state`, and `progress.json`.

Arrays are stored flat, under their paths in the pytree, so a checkpoint names no class. It is
written under a scratch name and then renamed, so a folder whose name is a number is intact, unless
it was copied only in part.
"""

import itertools
import re
import shutil
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from mjxroll.env.env import Env
from mjxroll.support import distributed, files, memory
from mjxroll.support.errors import InputError, is_key
from mjxroll.training import run_files
from mjxroll.training.checkpoints import packed_columns, state_change, storage
from mjxroll.training.checkpoints.leaves import by_name, name_of, plain_spec
from mjxroll.trajectory import PyTree

_Read = TypeVar("_Read")

_NUMBERED, _SCRATCH = re.compile(r"[0-9]+"), re.compile(r"[0-9]+\.partial")
_ITEMS = ("policy", "state")
_MODEL = "env_state:model:"


def latest(run: Path) -> Path | None:
    """The run's newest checkpoint. `newest_intact` also checks it."""
    return next(iter(_newest_first(run)), None)


def steps_of(run: Path) -> list[int]:
    """Returns the steps of each of the run's checkpoints, oldest first."""
    return [int(path.name) for path in reversed(_newest_first(run))]


def newest_intact(run: Path, load: Callable[[Path], _Read]) -> tuple[Path, _Read]:
    """Returns the newest checkpoint that `load` finds undamaged, and what `load` returned.

    It warns if it skips a newer one. If none is intact, it raises the newest one's error.
    """
    failures = []
    for path in _newest_first(run):
        try:
            loaded = load(path)
        except run_files.Damaged as error:
            failures.append(error)
            continue
        if failures:
            warnings.warn(
                f"Using the older checkpoint at {int(path.name):,} steps, since a newer one is "
                f"incomplete: {failures[0]}",
                stacklevel=3,
            )
        return path, loaded
    raise failures[0] if failures else run_files.Damaged(f"{run} holds no checkpoint.")


def policy_source(run: Path) -> Path | None:
    """The checkpoint that the run's policy is read from: the newest in which that is intact."""
    intact = (path for path in _newest_first(run) if storage.damage(path, "policy") is None)
    return next(intact, latest(run))


def continue_from(run: Path, checkpoint: Path | None) -> None:
    """Makes `checkpoint` the run's newest. The damaged newer ones are renamed, not removed."""
    if checkpoint is not None:
        for path in _newest_first(run):
            if int(path.name) > int(checkpoint.name):
                _set_aside(path)
    remove_stale(run, None, ())


def save(
    run: Path,
    steps: int,
    env: Env,
    state: Any,
    progress: Mapping[str, Any],
    keep: Collection[int] = (),
) -> None:
    """Writes a learner's state, and only then removes the older checkpoints that are not to `keep`.

    Every process of a job calls it, and writes the parts that it holds.
    """
    path = run / run_files.CHECKPOINTS / str(steps)
    scratch = path.with_suffix(".partial")
    columns = {field: list(names) for field, names in packed_columns.of(env).items()}

    def begin() -> None:
        with files.writing(path):
            storage.check_room(run, memory.nbytes(state))
            scratch.mkdir(parents=True)

    def commit() -> None:
        with files.writing(path):
            found = {item: storage.checksums(scratch, item) for item in _ITEMS}
            run_files.write_json(
                scratch / storage.PROGRESS, {**progress, "columns": columns, "files": found}
            )
            files.sync(*scratch.rglob("*"), scratch)
            if path.exists():  # a copy that arrived after the run had resumed
                _set_aside(path)
            scratch.rename(path)
            files.sync(path.parent)  # before the older one goes

    saved = None
    try:
        distributed.by_leader(begin)
        with files.writing(path):
            storage.write(scratch, "policy", state.policy)
            storage.write(scratch, "state", state.replace(policy=None))
        distributed.by_leader(commit)
        saved = path
    finally:
        if distributed.is_leader():
            remove_stale(run, saved, keep)


def restore_policy(path: Path, like: PyTree) -> Any:
    """Restores only the policy. `like` gives its structure and shapes."""
    return _unflatten(path, storage.checked(path, "policy"), like, {})


def restore(
    path: Path,
    env: Env,
    like: Any,
    shardings: Any = None,
    init: Callable[[], Any] | None = None,
    has_new_model: bool = False,
) -> tuple[Any, dict[str, Any]]:
    """Returns the state and the progress that `save` wrote, on any `shardings`.

    Args:
        like: A learner's state, or its shapes.
        init: A function that returns the run's initial state. If it is given and the checkpoint's
            env state has different arrays from `like`, the durable part is restored and the
            episodes restart, with a warning.
        has_new_model: Whether the model has changed since, so the per-env model fields are stale.
    """
    shardings_by_name = by_name(shardings)
    progress, policy_arrays, arrays = _read_everywhere(path, shardings_by_name)
    policy = _unflatten(path, policy_arrays, like.policy, by_name(shardings and shardings.policy))
    like = like.replace(policy=None)
    resized = packed_columns.rearrange(arrays, progress["columns"], env)
    changed = state_change.differences(arrays, state_change.specs_of(like))
    if has_new_model:
        outdated = (name for name in arrays if name.startswith(_MODEL) and name not in changed)
        changed |= dict.fromkeys(outdated, "belongs to the earlier model")
    if init is not None and (changed or resized):
        for name in changed.keys() & by_name(like).keys() - state_change.renewable(like):
            raise _shape_mismatch(path, name, by_name(like)[name], arrays.get(name))
        kept, lost = state_change.durable(env, like, changed)
        arrays |= _renewed(
            path, env, like, init, {name: arrays.get(name) for name in kept}, shardings_by_name
        )
        warnings.warn(
            state_change.explain(path, changed | resized, [*lost, *resized]), stacklevel=2
        )
    return _unflatten(path, arrays, like, shardings_by_name).replace(policy=policy), progress


def tunable(checkpoint: Path) -> dict[str, np.ndarray]:
    """The name of each tunable number's column, such as `actions.a.scale[0]` -> `[env]` values."""
    names = run_files.read_json(checkpoint / storage.PROGRESS)["columns"][packed_columns.NUMBERS]
    found = storage.read(checkpoint, "state", prefix=packed_columns.NUMBERS)
    return dict(zip(names, found[packed_columns.NUMBERS].T, strict=True))


def per_env_model(checkpoint: Path) -> dict[str, np.ndarray]:
    """Returns the name of each per-env model field -> its `[env, ...]` values."""
    found = storage.read(checkpoint, "state", prefix=_MODEL)
    return {name.removeprefix(_MODEL): values for name, values in found.items()}


def _read_everywhere(
    path: Path, shardings_by_name: Mapping[str, Any]
) -> tuple[dict[str, Any], ...]:
    """The progress, the policy and the state. If one process finds damage, all of them raise."""
    damage = distributed.by_leader(lambda: storage.damage(path, *_ITEMS))
    if damage is None:
        try:
            progress = run_files.read_json(path / storage.PROGRESS)
            found = (
                progress,
                storage.read(path, "policy"),
                storage.read(path, "state", shardings_by_name),
            )
        except run_files.Damaged as error:
            damage = str(error)
    if distributed.in_any_process(damage is not None)[0]:
        raise run_files.Damaged(damage or f"{path} is damaged, as another process reads it.")
    return found


def _renewed(
    path: Path,
    env: Env,
    like: Any,
    init: Callable[[], Any],
    kept: Mapping[str, Any],
    shardings_by_name: Mapping[str, Any],
) -> dict[str, Any]:
    """The arrays that may start anew, once those `kept` are in place and the episodes restarted."""
    specs = state_change.specs_of(like)
    names = specs.keys() & state_change.renewable(like)
    given = {name: kept[name] for name in names & kept.keys()}
    if (counter := state_change.TOTAL_STEPS) in names - given.keys():
        (envs,) = specs[counter].shape
        given[counter] = np.full(envs, int(path.name) // envs, specs[counter].dtype)

    # Compiled, so that a second buffer and second networks are never allocated.
    def renew(given: dict[str, Any]) -> dict[str, Any]:
        def leaf(at: Any, new: Any) -> Any:
            return _as_leaf(given[name_of(at)], new) if name_of(at) in given else new

        state = jax.tree.map_with_path(leaf, init())
        state = state.replace(env_state=state_change.restart(env, state.env_state))
        found = {name: leaf for name, leaf in by_name(state).items() if name in names}
        return {name: jax.random.key_data(x) if is_key(x) else x for name, x in found.items()}

    return jax.jit(
        renew, out_shardings={x: shardings_by_name[x] for x in names} if shardings_by_name else None
    )(given)


def _matching(run: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [
        path for path in (run / run_files.CHECKPOINTS).glob("*") if pattern.fullmatch(path.name)
    ]


def _newest_first(run: Path) -> list[Path]:
    return sorted(_matching(run, _NUMBERED), key=lambda path: -int(path.name))


def remove_stale(run: Path, intact: Path | None, keep: Collection[int]) -> None:
    """Removes what a killed or failed save left, and the checkpoints older than an intact one."""
    older = [x for x in _newest_first(run) if intact is not None and int(x.name) < int(intact.name)]
    for path in (*(x for x in older if int(x.name) not in keep), *_matching(run, _SCRATCH)):
        shutil.rmtree(path, ignore_errors=True)


def _set_aside(path: Path) -> None:
    suffixes = (".incomplete" + f"-{number}" * (number > 1) for number in itertools.count(1))
    with files.writing(path):
        path.rename(next(x for x in map(path.with_suffix, suffixes) if not x.exists()))


def _unflatten(
    checkpoint: Path, arrays: Mapping[str, Any], like: PyTree, shardings_by_name: Mapping[str, Any]
) -> Any:
    def leaf(path: Any, spec: Any) -> jax.Array:
        name, plain = name_of(path), plain_spec(spec)
        array = arrays.get(name) if spec.size else np.zeros(plain.shape, plain.dtype)
        if array is None or np.shape(array) != plain.shape:
            raise _shape_mismatch(checkpoint, name, spec, array)
        return _as_leaf(
            jax.device_put(array.astype(plain.dtype), shardings_by_name.get(name)), spec
        )

    return jax.tree.map_with_path(leaf, like)


def _as_leaf(array: jax.Array, spec: Any) -> jax.Array:
    return jax.random.wrap_key_data(array) if is_key(spec) else array.astype(spec.dtype)


def _shape_mismatch(checkpoint: Path, name: str, spec: Any, array: Any) -> InputError:
    has = "lacks it" if array is None else f"has shape {np.shape(array)}"
    return InputError(
        f"{checkpoint} does not fit: {name} needs shape {plain_spec(spec).shape}, but the "
        f"checkpoint {has}. If the code of a term has changed, undo that, or train in a new "
        "folder."
    )
