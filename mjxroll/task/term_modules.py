"""Imports the module of a user's term: from beside a task file, or again in another process."""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from mjxroll.support.errors import InputError

_FOLDER_PACKAGE_PREFIX = "mjxroll_folder_"


def import_beside(name: str, folder: Path) -> ModuleType:
    """Imports a module from `folder` if it is there, or else an installed one."""
    top = name.partition(".")[0]
    importlib.invalidate_caches()
    beside = importlib.machinery.PathFinder.find_spec(top, [str(folder)]) if top else None
    loaded = getattr(sys.modules.get(top), "__spec__", None)
    sys.path.insert(0, str(folder))
    try:
        if (
            beside
            and beside.origin
            and top in sys.modules
            and getattr(loaded, "origin", "") != beside.origin
        ):
            return _import_under_unique_name(name, folder)
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {name!r} ({error}). Put {top}.py beside the task file, or install it."
        ) from error
    except Exception as error:
        raise InputError(f"Importing {name!r} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))


def address(module: str) -> tuple[str, str | None]:
    """Returns a loaded module's import name, and its folder unless `import` would find it."""
    top, _, rest = module.partition(".")
    if top.startswith(_FOLDER_PACKAGE_PREFIX):
        return rest, os.fsdecode(bytes.fromhex(top.removeprefix(_FOLDER_PACKAGE_PREFIX)))
    loaded = getattr(sys.modules[top], "__spec__", None)
    if loaded is None or top == __name__.partition(".")[0]:
        return module, None
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    if found is not None and found.origin == loaded.origin:
        return module, None
    place = next(iter(loaded.submodule_search_locations or ()), loaded.origin)
    return module, None if place is None else os.path.dirname(place)


def load(module: str, folder: str | None, name: str) -> Any:
    """Imports the module at an `address`, and returns its attribute `name`, which may be dotted."""
    found = (
        importlib.import_module(module) if folder is None else import_beside(module, Path(folder))
    )
    return functools.reduce(getattr, name.split("."), found)


def _import_under_unique_name(name: str, folder: Path) -> ModuleType:
    """Imports from `folder` a name that another module has taken, as two tasks' `terms.py` do."""
    package = _FOLDER_PACKAGE_PREFIX + os.fsencode(folder).hex()
    if package not in sys.modules:
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{package}.{name}")
