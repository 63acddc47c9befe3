"""Imports a user's term, network or learner: from beside a task file, or in another process."""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from mjxroll.support.errors import InputError, suggest

_PACKAGE = __name__.partition(".")[0]
_FOLDER_PACKAGE_PREFIX = "mjxroll_folder_"


def import_beside(name: str, folder: Path) -> ModuleType:
    """Imports a module from `folder` if it is there, or else an installed one."""
    name = name.removesuffix(".py")
    if "/" in name or "\\" in name or name.startswith("."):
        raise InputError(
            f"{name!r} is a path, not a module. Write folder.module:function, for a file that is "
            "beside the task file or below it."
        )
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


def import_reference(reference: str, folders: Sequence[Path]) -> Any:
    """Returns what "module:name" names, from the first of `folders` that has it, or installed."""
    module, _, name = reference.rpartition(":")
    top = module.removesuffix(".py").partition(".")[0]
    if not module or not name:
        raise InputError(f"{reference!r} is not valid here. Write module:name.")
    found: Any = import_beside(module, next((x for x in folders if holds(x, top)), folders[0]))
    for part in name.split("."):
        if not hasattr(found, part):
            fix = suggest(
                part, [x for x in vars(found) if x[0] != "_" and callable(vars(found)[x])]
            )
            if module == "__main__" or "<" in reference:
                fix = "It was defined in a script or a function. Move it to the top of a module."
            raise InputError(f"There is no {reference}. {fix}")
        found = getattr(found, part)
    return found


def reference_to(code: Any) -> str:
    """Returns the "module:name" of a class or a function."""
    top, _, rest = (module := code.__module__).partition(".")
    name = getattr(code, "__qualname__", type(code).__qualname__)
    return f"{rest if top.startswith(_FOLDER_PACKAGE_PREFIX) else module}:{name}"


def folder_of(code: Any) -> Path | None:
    """Returns the folder from which a class or function is imported, unless it is installed."""
    module = reference_to(code).partition(":")[0]
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    if file is None or module == "__main__" or module.partition(".")[0] == _PACKAGE:
        return None
    folder = Path(file).resolve().parents[module.count(".") + (Path(file).stem == "__init__")]
    installed = (Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib"))
    return None if folder in installed else folder


def holds(folder: Path, module: str) -> bool:
    """Returns whether a top-level module is in `folder`."""
    return any(os.path.exists(folder / name) for name in (module, f"{module}.py"))


def address(module: str) -> tuple[str, str | None]:
    """Returns a loaded module's import name, and its folder unless `import` would find it."""
    top, _, rest = module.partition(".")
    if top.startswith(_FOLDER_PACKAGE_PREFIX):
        return rest, os.fsdecode(bytes.fromhex(top.removeprefix(_FOLDER_PACKAGE_PREFIX)))
    loaded = getattr(sys.modules[top], "__spec__", None)
    if loaded is None or top == _PACKAGE:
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
