"""Builds a `Task` from the tree of a task file."""

import dataclasses
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mjxroll.scene.loading.model_source import is_path
from mjxroll.scene.loading.shape_files import FILE_KEYS
from mjxroll.scene.scene import Part, Scene
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import PathLike
from mjxroll.support.paths import resolve_path
from mjxroll.support.settings import located
from mjxroll.task.task import SECTIONS, Origin, Task
from mjxroll.task.term import Term, TermFactory
from mjxroll.task.term_modules import import_beside, import_reference
from mjxroll.taskfile.asset_paths import with_full_paths
from mjxroll.taskfile.config import Overrides, check_version, load_tree
from mjxroll.taskfile.yaml_tree import Place, Table

_BUILT_IN = "mjxroll.terms"


def load_task(what: PathLike, overrides: Overrides = ()) -> Task:
    """Loads a `Task` from a built-in task's name, a task file or a model file.

    A task file can import Python modules, so load only files that you would trust as a script.

    Args:
        what: A built-in task's name, such as "cartpole"; the path of a YAML task file; or a model's
            path, URL or XML text, which gives a task with default settings.
        overrides: Changes to the task, applied in order: a mapping such as
            `{"rewards.alive.weight": 0.5}`, or a list of "path=value" strings whose values are
            YAML. A path is the file's keys joined by dots, as in `tune`. None (`null`) removes a
            term or restores a default.

    Returns:
        The task. Pass it to `Env` to simulate it.

    Raises:
        InputError: If the file is missing or invalid. The message gives the line where it can.
    """
    return build_task(load_tree(what, overrides))


def build_task(tree: Table) -> Task:
    """Builds the `Task` from a tree whose `extends` has been resolved."""
    check_version(tree)
    _check_keys(tree, Task, "", also=("extends", "version"))
    if "model" not in tree:
        where = tree.places.get("model") or next(iter(tree.places.values()))
        raise InputError(f"{where}: the task has no model. Add `model: ...`, or `extends: ...`.")
    values: dict[str, Any] = {}
    for key, value in tree.items():
        place = tree.places[key]
        if key in SECTIONS:
            values[key] = _each(value, key, place, _term)
        elif key == "observations":
            values[key] = _each(value, key, place, _group)
        elif key in ("settle_until", "total_reward"):
            values[key] = _term(value, key, place)
        elif key == "model" and isinstance(value, Table):
            values[key] = _scene(Scene, value, key, place)
        else:
            values[key] = _path(value, place) if key in ("model", "starts") else _plain(value)
    values.pop("version", None)
    origins = {key: _origin(tree.places[key]) for key in tree}
    return Task(**values, _origins=origins | dict(_origins_below("train", tree.get("train"))))


def _origin(place: Place) -> str:
    origin = Origin(place)
    origin.folder = place.folder
    return origin


def _origins_below(path: str, table: Any) -> Iterator[tuple[str, str]]:
    for key, value in table.items() if isinstance(table, Table) else ():
        yield f"{path}.{key}", _origin(table.places[key])
        yield from _origins_below(f"{path}.{key}", value)


def _each(table: Any, path: str, place: Place, build: Callable[..., Any]) -> dict[str, Any]:
    if not isinstance(table, Table):
        raise InputError(
            f"{place}: {path} is {table!r:.200}. Give a mapping, with a name for each entry."
        )
    return {
        name: build(value, f"{path}.{name}", table.places[name]) for name, value in table.items()
    }


def _group(table: Any, path: str, place: Place) -> dict[str, Term]:
    if isinstance(table, Table) and isinstance(table.get("term"), str):
        raise InputError(
            f"{place}: {path} is a term, and must be a group of them. Write "
            "`observations: {policy: {name: {term: ...}}}`."
        )
    return _each(table, path, place, _term)


def _term(table: Any, path: str, place: Place) -> Term:
    if isinstance(table, Term):
        return table
    if not isinstance(table, Table) or not isinstance(table.get("term"), str):
        example = table if isinstance(table, str) else "NAME"
        raise InputError(f"{place}: {path} names no term. Write {{term: {example}, ...}}.")
    with located(f"{table.places['term']}: {path}"):
        factory = _factory(table["term"], table.places["term"].folder)
    known = [*factory.__signature__.parameters, "weight"]
    arguments, table.assets = {}, set(factory._assets)
    for name in (name for name in table.places if name != "term"):
        if name not in known:
            raise InputError(
                f"{table.places[name]}: {path}: {factory.__name__} has no argument {name!r}. "
                + suggest(name, known)
            )
        if table.get(name) is not None:
            value = with_full_paths(table, name) if name in factory._assets else table[name]
            arguments[name] = _argument(value, f"{path}.{name}", table.places[name])
    with located(f"{place}: {path}"):
        term = factory(**arguments)
    origins = {name: str(table.places[name]) for name in arguments}
    return dataclasses.replace(term, _origin=str(place), _argument_origins=origins)


def _argument(value: Any, path: str, place: Place) -> Any:
    if isinstance(value, list):
        return [_argument(item, f"{path}.{i}", place) for i, item in enumerate(value)]
    if isinstance(value, Table):
        return (
            _term(value, path, place) if "term" in value else _each(value, path, place, _argument)
        )
    return value


def _factory(name: str, folder: Path) -> TermFactory:
    module_name, _, function = name.rpartition(":")
    is_built_in = module_name in ("", _BUILT_IN)
    module = (
        importlib.import_module(_BUILT_IN) if is_built_in else import_beside(module_name, folder)
    )
    found = getattr(module, function, None)
    if isinstance(found, TermFactory):
        return found
    if module_name and callable(found):
        raise InputError(f"{name} is not a term. Decorate it with @mjxroll.term.")
    known = [key for key, value in vars(module).items() if isinstance(value, TermFactory)]
    own = "" if module_name else " A term of your own is written module:function."
    raise InputError(f"There is no term {name!r}. {suggest(function, known)}{own}")


def _scene(kind: Any, table: Any, path: str, place: Place) -> Any:
    if not isinstance(table, Table):
        return kind(model=_path(table, place))
    _check_keys(table, kind, f"{path}: ")
    values = {}
    for key, value in table.items():
        if key == "parts":
            values[key] = _each(value, f"{path}.parts", place, lambda *entry: _scene(Part, *entry))
        elif key == "add_geoms":
            values[key] = _each(value, f"{path}.{key}", place, lambda geom, _, at: _path(geom, at))
        elif key == "terrain":
            values[key] = _terrain(value, f"{path}.terrain")
        else:
            values[key] = (
                _path(value, table.places[key]) if key in ("model", "variants") else _plain(value)
            )
    return kind(**values)


def _terrain(table: Any, path: str) -> Any:
    """Returns a terrain's fields, with the files and functions that its kinds name."""
    fields, kinds = _plain(table), table.get("kinds") if isinstance(table, Table) else None
    for name, kind in kinds.items() if isinstance(kinds, Table) else ():
        for key, value in kind.items() if isinstance(kind, Table) else ():
            place = kind.places[key]
            if key == "heights":
                fields["kinds"][name][key] = _path(value, place)
            elif key == "function" and isinstance(value, str):
                with located(f"{place}: {path}.kinds.{name}.function"):
                    fields["kinds"][name][key] = import_reference(value, [place.folder])
    return fields


def _check_keys(table: Table, kind: Any, where: str, also: tuple[str, ...] = ()) -> None:
    known = [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"] + [*also]
    for key in table.places:
        if key not in known:
            raise InputError(
                f"{table.places[key]}: {where}there is no key {key!r}. {suggest(key, known)}"
            )


def _path(value: Any, place: Place) -> Any:
    if isinstance(value, list):
        return [_path(item, place) for item in value]
    if isinstance(value, Table):  # a geom's attributes
        files = {key: _path(value[key], value.places[key]) for key in FILE_KEYS if key in value}
        return _plain(value) | files
    if not isinstance(value, str) or not value.strip() or not is_path(value):
        return value
    return str(resolve_path(place.folder, value))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, Table) else value
