"""Finds a task's file, and resolves its `extends` and any overrides into one tree."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mjxroll.errors import InputError, check_count, listing, suggest
from mjxroll.files import PathLike
from mjxroll.task.arguments import convert
from mjxroll.task.model_source import MODEL_SUFFIXES, is_path
from mjxroll.task.settings import located
from mjxroll.task.task import SECTIONS
from mjxroll.task.yaml_tree import Place, Table, read_file, read_text

Overrides = Mapping[str, Any] | Sequence[str]
"""Path -> value, or texts of the form "path=value", whose value is YAML."""

FORMAT_VERSION = 1
"""The newest format of task files, which a file may state as `version`."""

_TASK_SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).parents[1]
# A wheel has the built-in tasks inside the package, and a checkout has them beside it.
_IN_WHEEL = _PACKAGE / "configs"
_CONFIGS = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "configs"


def built_in_tasks() -> dict[str, Path]:
    """Name -> file."""
    files = sorted(_CONFIGS.rglob("*.yaml"), key=lambda file: (len(file.parts), file))
    return {file.relative_to(_CONFIGS).with_suffix("").as_posix(): file for file in files}


def load_tree(what: PathLike, overrides: Overrides = ()) -> Table:
    """The tree of a built-in task's name, a task file, or a bare model."""
    text = os.fspath(what) if isinstance(what, str | os.PathLike) else ""
    if not text.strip():
        raise InputError(f"{what!r} is no task. Give a built-in task's name, or a file's path.")
    if is_path(text) and Path(text).suffix.lower() not in MODEL_SUFFIXES:
        file = _find(text, Path())
        tree, name = _with_bases(file, ()), text if text in built_in_tasks() else file.stem
    else:
        tree, name = Table(), Path(text).stem if is_path(text) else "model"
        tree.put("model", text, Place("", Path.cwd()))
    if tree.get("name") is None:
        tree.put("name", name, Place("", Path.cwd()))
    return apply_overrides(tree, overrides)


def apply_overrides(tree: Table, overrides: Overrides) -> Table:
    """Changes `tree` in place, and returns it."""
    for path, value, place in _parsed(overrides):
        if path == "extends":
            raise InputError(f"{place}: only a file can extend a task. Put `extends` in one.")
        _override(tree, path, value, place, "")
    return tree


def check_version(tree: Table) -> None:
    """Refuses a format that this mjxroll does not know. A tree with no `version` has format 1."""
    if tree.get("version") is None:
        return
    with located(f"{tree.places['version']}: version"):
        version = check_count("It", convert(int, tree["version"]))
        if version > FORMAT_VERSION:
            raise InputError(
                f"This is a task file of format {version}, and this mjxroll reads up to format "
                f"{FORMAT_VERSION}. Upgrade mjxroll."
            )


def _find(name: str, folder: Path) -> Path:
    tasks, path = built_in_tasks(), folder / os.path.expanduser(name)
    if name in tasks:
        return tasks[name]
    if path.suffix.lower() in _TASK_SUFFIXES:
        if not os.path.isfile(path):
            near = [file.name for file in path.parent.glob("*") if file.suffix in _TASK_SUFFIXES]
            fix = suggest(path.name, near) if near else "Check the path."
            raise InputError(f"There is no task file {path}. {fix}")
        return path
    raise InputError(
        f"{name!r} is not a built-in task, nor a task or model file "
        f"({listing((*_TASK_SUFFIXES, *MODEL_SUFFIXES))}). {suggest(name, tasks)}"
    )


def _with_bases(file: Path, extended_by: tuple[Path, ...]) -> Table:
    tree = read_file(file)
    if not isinstance(tree, Table):
        found = "is empty" if tree is None else "is not a mapping"
        raise InputError(f"{file} {found}. A task file begins with `model: ...` or `extends: ...`.")
    check_version(tree)
    tree.pop("version", None)
    if (name := tree.pop("extends", None)) is None:
        return _merged(Table(), tree, "")
    place, chain = tree.places["extends"], (*extended_by, file.resolve())
    try:
        if not isinstance(name, str):
            raise InputError(f"{name!r} does not fit here. Give one task's name or file.")
        base = _find(name, place.folder)
        if base.resolve() in chain:
            circle = " -> ".join(path.name for path in (*chain, base))
            raise InputError(f"the files extend each other ({circle}). Break the circle.")
    except InputError as error:
        raise InputError(f"{place}: extends: {error}") from None
    inherited = _with_bases(base, chain)
    inherited.pop("name", None)
    return _merged(inherited, tree, "")


def _merged(base: Any, new: Any, path: str) -> Any:
    """`new` over `base`. Mappings merge, unless they name different terms; `null` removes."""
    if not isinstance(new, Table):
        return new
    is_same_kind = isinstance(base, Table) and new.get("term", base.get("term")) == base.get("term")
    merged = base if is_same_kind else Table()
    if (
        path == "model"
        and "model" not in new
        and "variants" not in new
        and isinstance(base, _Model)
    ):
        merged.put("model", base.source, base.place)
    for key, value in new.items():
        _set(merged, key, value, new.places[key], path)
    return merged


class _Model:
    """A task's plain `model`, while settings of a scene are laid over it."""

    def __init__(self, source: str, place: Place) -> None:
        self.source, self.place = source, place


def _set(table: Table, key: str, value: Any, place: Place, parent: str) -> None:
    path, old = f"{parent}.{key}".lstrip("."), table.get(key)
    if value is None:
        if key not in table and _holds_terms(parent):
            raise InputError(f"{place}: there is no {path} to remove. {suggest(key, table)}")
        table.pop(key, None)
        return
    if path == "model" and isinstance(old, str):
        old = _Model(old, table.places[key])
    table.put(key, _merged(old, value, path), place)


def _holds_terms(path: str) -> bool:
    return path in (*SECTIONS, "observations") or path.split(".")[:-1] == ["observations"]


def _parsed(overrides: Overrides) -> list[tuple[str, Any, Place]]:
    folder, parsed = Path.cwd(), []
    if isinstance(overrides, Mapping):
        for path, value in overrides.items():
            place = Place("overrides", folder)
            parsed.append((str(path), _as_tree(value, place), place))
        return parsed
    for text in [overrides] if isinstance(overrides, str) else overrides:
        path, equals, value = text.partition("=")
        if not equals or not path.strip():
            raise InputError(f"--set {text}: write path=value, such as rewards.alive.weight=0.5.")
        label = f"--set {text}"
        parsed.append((path.strip(), read_text(value, label, folder), Place(label, folder)))
    return parsed


def _as_tree(value: Any, place: Place) -> Any:
    if isinstance(value, list | tuple):
        return [_as_tree(item, place) for item in value]
    if not isinstance(value, Mapping):
        return value
    table = Table()
    for key, item in value.items():
        table.put(str(key), _as_tree(item, place), place)
    return table


def _override(node: Any, path: str, value: Any, place: Place, parent: str) -> None:
    """Sets `value` at `path` below `node`. A key may itself hold dots, as patterns do."""
    keys = list(node) if isinstance(node, Table) else list(map(str, range(len(node))))
    fits = [key for key in keys if path == key or path.startswith(f"{key}.")]
    key = max(fits, key=len) if fits else path.partition(".")[0] or path
    rest, here = path[len(key) + 1 :], f"{parent}.{key}".lstrip(".")
    child = None if not fits else node[key] if isinstance(node, Table) else node[int(key)]
    # A new term is set whole, so a path through an unknown one is a slip. A group may be new.
    is_slip = rest and _holds_terms(parent) and parent != "observations"
    if not fits and (isinstance(node, list) or is_slip):
        raise InputError(f"{place}: there is no {here}. {suggest(key, keys)}")
    if rest and isinstance(child, Table | list):
        _override(child, rest, value, place, here)
        return
    if rest:
        if child is not None and here != "model":
            raise InputError(f"{place}: {here} is {child!r}, with nothing inside. Set it whole.")
        inner = Table()
        _override(inner, rest, value, place, here)
        value = inner
    if isinstance(node, list):
        node[int(key)] = _merged(child, value, here)
    else:
        _set(node, key, value, place, parent)
