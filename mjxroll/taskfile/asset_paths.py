"""Finds the paths in an `Asset` argument of a task file. Each starts where it was written."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mjxroll.scene.loading.model_source import is_path
from mjxroll.support.paths import resolve_path
from mjxroll.task.assets import FILE
from mjxroll.taskfile.yaml_tree import Place, Table

Keys = tuple[str, ...]


def with_full_paths(term: Table, argument: str) -> Any:
    """Returns a term's asset argument, with paths that do not depend on the working folder."""
    return map_paths(term, argument, lambda _, path: str(path))


def map_paths(
    table: Table, key: str, change: Callable[[Keys, Path], str], parents: Keys = ()
) -> Any:
    """Returns a copy of the asset `table[key]`, with `change(keys, path)` in place of each path."""

    def changed(value: Any, keys: Keys, place: Place) -> Any:
        if isinstance(value, Table) and FILE in value and "term" not in value:
            copy = Table()
            for name, item in value.items():
                new = map_paths(value, name, change, keys) if name == FILE else item
                copy.put(name, new, value.places[name])
            return copy
        text = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
        if not text.strip() or not is_path(text):
            return value
        return change(keys, resolve_path(place.folder, text))

    value, keys, place = table[key], (*parents, key), table.places[key]
    if not isinstance(value, list):
        return changed(value, keys, place)
    places = table.item_places.get(key, {})
    return [changed(x, (*keys, str(i)), places.get(str(i), place)) for i, x in enumerate(value)]
