"""Finds a task's file, and resolves its `extends` and any overrides into one tree."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mjxroll.scene.loading.model_files import XACRO_FIX
from mjxroll.scene.loading.model_source import MODEL_SUFFIXES, is_path
from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, check_count, listing, suggest
from mjxroll.support.files import PathLike, check_format
from mjxroll.support.paths import resolve_path, suggest_files
from mjxroll.support.settings import located
from mjxroll.task.task import SECTIONS, Task
from mjxroll.task.train_block import ACCELERATOR
from mjxroll.taskfile import renaming
from mjxroll.taskfile.yaml_tree import Budget, Place, Table, read_file, read_value

Overrides = Mapping[str, Any] | Sequence[str]
"""Path -> value, or strings of the form "path=value", whose value is YAML."""

FORMAT_VERSION = 1
"""The newest format of task files, which a file may state as `version`."""

MAX_BASES = 20
"""The longest chain of `extends`."""

_TASK_SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).parents[1]
# A wheel has the built-in tasks inside the package, and a checkout has them beside it.
_IN_WHEEL = _PACKAGE / "configs"
_CONFIGS = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "configs"


def built_in_tasks() -> dict[str, Path]:
    """Returns the name and file of each built-in task."""
    files = sorted(_CONFIGS.rglob("*.yaml"), key=lambda file: (len(file.parts), file))
    return {file.relative_to(_CONFIGS).with_suffix("").as_posix(): file for file in files}


def is_built_in(origin: str) -> bool:
    """Returns whether a value's origin, a file and a line, is in a built-in task."""
    return origin.startswith(f"{_CONFIGS}{os.sep}")


def load_tree(what: PathLike, overrides: Overrides = ()) -> Table:
    """Returns the merged tree for a built-in task's name, a task file or a model file."""
    if isinstance(what, Task):
        raise InputError("This is a Task already, and not its name or file. Use Env(task).")
    text = os.fspath(what) if isinstance(what, str | os.PathLike) else ""
    if not text.strip():
        raise InputError(f"{what!r} is not a task. Give a built-in task's name, or a file's path.")
    budget = Budget()
    if is_path(text) and Path(text).suffix.lower() not in MODEL_SUFFIXES:
        file = _find(text, Path())
        tree, name = _with_bases(file, (), budget), text if text in built_in_tasks() else file.stem
    else:
        tree, name = Table(), Path(text).stem if is_path(text) else "model"
        tree.put("model", text, Place("", Path.cwd()))
    if tree.get("name") is None:
        tree.put("name", name, Place("", Path.cwd()))
    return apply_overrides(tree, overrides, budget)


def apply_overrides(tree: Table, overrides: Overrides, budget: Budget | None = None) -> Table:
    """Applies `overrides` to `tree` in place, and returns it."""
    parsed = list(_parsed(overrides, budget or Budget()))
    for path, value, place in parsed:  # first, so that the overrides do not remove one another
        if path.partition(".")[0] == "train":
            _override(alone := Table(), path, True if value is None else value, place, "")
            _yield_to(alone, tree)
    for path, value, place in parsed:
        if path == "extends":
            raise InputError(f"{place}: only a file can extend a task. Put `extends` in one.")
        _override(tree, path, value, place, "")
    return tree


def overridden_paths(overrides: Overrides) -> set[str]:
    return {path for path, _, _ in _parsed(overrides, Budget())}


def check_version(tree: Table) -> None:
    """Rejects a format that this mjxroll cannot read. A tree with no `version` has format 1."""
    if tree.get("version") is None:
        return
    with located(f"{tree.places['version']}: version"):
        version = check_count("It", convert(int, tree["version"]))
        check_format("This is a task file", version, FORMAT_VERSION)


def _find(name: str, folder: Path) -> Path:
    tasks, path = built_in_tasks(), resolve_path(folder, name)
    if name in tasks:
        return tasks[name]
    if path.suffix.lower() in _TASK_SUFFIXES:
        if not os.path.isfile(path):
            fix = suggest_files(path.parent, path.name, _TASK_SUFFIXES)
            raise InputError(f"There is no task file {path}. {fix}")
        return path
    if path.suffix.lower() in MODEL_SUFFIXES:
        raise InputError(f"{name!r} is a model, not a task. Write `model: {name}`.")
    fix = XACRO_FIX if path.suffix.lower() == ".xacro" else suggest(name, tasks)
    raise InputError(
        f"{name!r} is not a built-in task, nor a task or model file "
        f"({listing((*_TASK_SUFFIXES, *MODEL_SUFFIXES))}). {fix}"
    )


def _with_bases(file: Path, extended_by: tuple[Path, ...], budget: Budget) -> Table:
    tree = read_file(file, budget)
    if not isinstance(tree, Table):
        found = "is empty" if tree is None else "is not a mapping"
        raise InputError(f"{file} {found}. A task file begins with `model: ...` or `extends: ...`.")
    check_version(tree)
    tree.pop("version", None)
    if (name := tree.pop("extends", None)) is None:
        return _merged(Table(), tree, "")
    place, chain = tree.places["extends"], (*extended_by, file.resolve())
    with located(f"{place}: extends"):
        if not isinstance(name, str):
            raise InputError(f"{name!r} is not valid here. Give one task's name or file.")
        base = _find(name, place.folder)
        if base.resolve() in chain:
            cycle = " -> ".join(path.name for path in (*chain, base))
            raise InputError(
                f"the files extend each other ({cycle}). Remove one `extends` to break the cycle."
            )
        if len(chain) > MAX_BASES:
            raise InputError(
                f"the chain of bases is over {MAX_BASES} files long. Merge some of them."
            )
    inherited = _with_bases(base, chain, budget)
    inherited.pop("name", None)
    renaming.adapt(inherited, tree)
    _yield_to(tree, inherited)
    return _merged(inherited, tree, "")


def _yield_to(new: Table, base: Table) -> None:
    """Removes from `base` the accelerator's values for the learners' settings that `new` gives.

    Otherwise a setting that a user changes would be ignored on an accelerator.
    """
    given, train = new.get("train"), base.get("train")
    block = train.get(ACCELERATOR) if isinstance(train, Table) else None
    if not isinstance(given, Table) or not isinstance(block, Table):
        return
    for learner in given.keys() & block.keys():
        if isinstance(given[learner], Table) and isinstance(block[learner], Table):
            for name in given[learner]:
                block[learner].pop(name, None)
        else:
            del block[learner]


def _merged(base: Any, new: Any, path: str) -> Any:
    """Merges `new` into `base`. Mappings merge, unless they name different code; `null` removes."""
    if not isinstance(new, Table):
        return new
    is_network = path.startswith("train.") and path.endswith((".network", ".critic_network"))
    kind = "network" if is_network else "term"
    is_same_kind = isinstance(base, Table) and new.get(kind, base.get(kind)) == base.get(kind)
    merged = base if is_same_kind else Table()
    for key, value in new.items():
        _set(merged, key, value, new.places[key], path)
    return merged


def _set(table: Table, key: str, value: Any, place: Place, parent: str) -> None:
    path, old = f"{parent}.{key}".lstrip("."), table.get(key)
    if value is None:
        if key not in table and _holds_terms(parent):
            raise InputError(f"{place}: there is no {path} to remove. {suggest(key, table)}")
        if key not in table and parent == "model.terrain.kinds":
            raise InputError(
                f"{place}: there is no {path} to remove. To add it with its default settings, "
                f"write `{key}: {{}}`."
            )
        table.pop(key, None)
        table.places[key] = place  # so that a misspelt key is still found
        return
    is_plain_model = path == "model" and old is not None and not isinstance(old, Table)
    if is_plain_model and isinstance(value, Table) and not value.keys() & {"model", "variants"}:
        scene = Table()  # scene fields apply to the existing model
        scene.put("model", old, table.places[key])
        old = scene
    table.put(key, _merged(old, value, path), place)


def _holds_terms(path: str) -> bool:
    return path in (*SECTIONS, "observations") or path.split(".")[:-1] == ["observations"]


def _parsed(overrides: Overrides, budget: Budget) -> Iterator[tuple[str, Any, Place]]:
    folder = Path.cwd()
    if isinstance(overrides, Mapping):
        place = Place("overrides", folder)
        for path, value in overrides.items():
            yield str(path), _as_tree(value, place, budget, str(path).count(".") + 1), place
        return
    for text in overrides if isinstance(overrides, list | tuple) else [overrides]:
        if not isinstance(text, str):
            raise InputError(
                f"The override {text!r} is not valid. Give a dict from paths to values, or a list "
                "of 'path=value' strings."
            )
        place = Place(f"--set {text:.200}", folder)
        path, _, value = text.partition("=")
        # An empty value is more often an unset shell variable than an intended null.
        if not path.strip() or not value.strip():
            raise InputError(
                f"{place}: write path=value, such as rewards.alive.weight=0.5, or path=null."
            )
        budget.spend(path, depth := path.count(".") + 1, place)
        yield path.strip(), read_value(value, place, budget, depth), place


def _as_tree(value: Any, place: Place, budget: Budget, depth: int) -> Any:
    budget.spend(value, depth, place)
    if isinstance(value, list | tuple):
        return [_as_tree(item, place, budget, depth + 1) for item in value]
    if not isinstance(value, Mapping):
        return value
    table = Table()
    for key, item in value.items():
        table.put(str(key), _as_tree(item, place, budget, depth + 1), place)
    return table


def _override(node: Any, path: str, value: Any, place: Place, parent: str) -> None:
    """Sets `value` at `path` below `node`. A key may itself contain dots, as patterns do."""
    keys = list(node) if isinstance(node, Table) else list(map(str, range(len(node))))
    fits = [key for key in keys if path == key or path.startswith(f"{key}.")]
    key = max(fits, key=len) if fits else path.partition(".")[0] or path
    rest, here = path[len(key) + 1 :], f"{parent}.{key}".lstrip(".")
    child = None if not fits else node[key] if isinstance(node, Table) else node[int(key)]
    # A new term is set whole, so a path through an unknown one is a typo. A group may be new.
    is_typo = rest and _holds_terms(parent) and parent != "observations"
    if not fits and (isinstance(node, list) or is_typo):
        raise InputError(f"{place}: there is no {here}. {suggest(key, keys)}")
    if rest and isinstance(child, Table | list):
        _override(child, rest, value, place, here)
        if isinstance(node, Table) and isinstance(child, list):
            node.item_places.setdefault(key, {})[rest] = place
        return
    if rest:
        if child is not None and here != "model":
            raise InputError(
                f"{place}: {here} is {child!r}, which has no keys inside. Set {here} itself."
            )
        inner = Table()
        _override(inner, rest, value, place, here)
        value = inner
    if isinstance(node, list):
        node[int(key)] = _merged(child, value, here)
    else:
        _set(node, key, value, place, parent)
