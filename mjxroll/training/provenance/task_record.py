"""How a run keeps its task's tree, so that it can build the task again.

Files are named from the run's folder, so a project can move with its runs. For a run that has moved
alone, `written_in` is where that folder was.
"""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll.scene.loading.model_source import is_path
from mjxroll.scene.loading.shape_files import FILE_KEYS
from mjxroll.support.paths import resolve_path
from mjxroll.task.term_modules import holds
from mjxroll.taskfile.asset_paths import map_paths
from mjxroll.taskfile.config import FORMAT_VERSION
from mjxroll.taskfile.yaml_tree import Place, Table

_Keys = tuple[str, ...]
_KINDS = ("model", "terrain", "kinds")


def pack(tree: Table, run: Path) -> dict[str, Any] | None:
    """The tree as JSON, for the run in the folder `run`; None if it holds Python objects."""
    run, modules, assets = run.resolve(), {}, []

    def asset_file(keys: _Keys, path: Path) -> str:
        assets.append(".".join(keys))
        return relative(path.parent.resolve() / path.name, run)

    def plain(value: Any, keys: _Keys, folder: Path, is_file: bool) -> Any:
        if isinstance(value, Table):
            if module := _module(value, keys):
                beside = value.places[_code_key(keys)].folder.resolve()
                if holds(beside, module):  # else it is installed
                    modules[".".join(keys)] = relative(beside, run)
            items = dict(value)
            for key in items.keys() & value.assets:
                items[key] = map_paths(value, key, asset_file, keys)
            return {
                key: plain(item, (*keys, key), value.places[key].folder, _is_file(keys, key))
                for key, item in items.items()
            }
        if isinstance(value, list):
            return [plain(x, (*keys, str(i)), folder, is_file) for i, x in enumerate(value)]
        if is_file and _names_a_file(value):
            path = resolve_path(folder, os.fspath(value))
            return relative(path.parent.resolve() / path.name, run)
        return value.tolist() if isinstance(value, np.generic | np.ndarray | jax.Array) else value

    packed = plain(tree, (), Path.cwd(), False)
    packed.pop("train", None)
    try:
        whole = {
            "tree": {"version": FORMAT_VERSION, **packed},
            "module_folders": modules,
            "written_in": str(run),
            **({"asset_files": sorted(assets)} if assets else {}),
        }
        return json.loads(json.dumps(whole))
    except TypeError:
        return None


def unpack(packed: Mapping[str, Any], file: Path) -> Table:
    """The tree that `pack` took. `file` is in the run's folder, and errors will name it."""
    here = file.parent.resolve()

    places = functools.partial(candidates, here, packed["written_in"])
    assets = packed.get("asset_files", ())

    def placed(value: Any, keys: _Keys, is_file: bool) -> Any:
        if isinstance(value, list):
            return [placed(item, (*keys, str(i)), is_file) for i, item in enumerate(value)]
        if (is_file and _names_a_file(value)) or ".".join(keys) in assets:
            return str(next(filter(os.path.exists, places(value)), places(value)[-1]))
        if not isinstance(value, dict):
            return value
        table, folder = Table(), here
        if (name := packed["module_folders"].get(".".join(keys))) is not None:
            folder = next((x for x in places(name) if holds(x, _module(value, keys))), here)
        for key, item in value.items():
            item = placed(item, (*keys, key), _is_file(keys, key))
            table.put(key, item, Place(str(file), folder))
            # So that packing the tree again needs none of its terms' modules.
            prefix = ".".join((*keys, key, ""))
            if "term" in value and any(f"{x}.".startswith(prefix) for x in assets):
                table.assets.add(key)
        return table

    return placed(packed["tree"], (), False)


def relative(path: Path, run: Path) -> str:
    try:
        return Path(os.path.relpath(path, run)).as_posix()
    except ValueError:  # on another of Windows' drives
        return path.as_posix()


def candidates(run: Path, written_in: str, name: str) -> list[Path]:
    """Returns where a `relative` name leads: from the run's folder now, and from where it was."""
    return [Path(os.path.normpath(folder / name)) for folder in (run, Path(written_in))]


def _is_file(parents: _Keys, key: str) -> bool:
    match parents:
        case ():
            return key in ("model", "starts")
        case ("model", "parts"):  # a part may be just its file
            return True
        case ("model",) | ("model", "parts", _):
            return key in ("model", "variants")
        case ("model", "parts", _, "model" | "variants", *_) | ("model", "add_geoms", _):
            return key in FILE_KEYS
    return parents[:-1] == _KINDS and key == "heights"


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and is_path(os.fspath(value))


def _code_key(keys: _Keys) -> str:
    """The key under which the table at `keys` may name a user's own code."""
    return "function" if keys[:-1] == _KINDS else "term"


def _module(table: Mapping[str, Any], keys: _Keys) -> str:
    """The top module of a user's own term or terrain; empty for anything else."""
    code = table.get(_code_key(keys))
    return code.rpartition(":")[0].partition(".")[0] if isinstance(code, str) else ""
