"""Loads the arguments that are annotated with `Asset`, and lists their contents for a run."""

import collections.abc
import dataclasses
import inspect
import os
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.scene.loading.input_files import find
from mjxroll.support.arguments import ASSET, Computed, members
from mjxroll.support.errors import InputError, suggest

FILE = "file"
"""In a mapping, the key of the path. The other keys are options of the class's `load`."""

_ARRAYS = (jax.Array, np.ndarray)


def load(annotation: Any, value: Any) -> Any:
    """Returns what a term gets for an `Asset` argument that was given as `value`."""
    kind, takes_several, is_optional = _understood(annotation)
    if value is None and is_optional:
        return None
    if not takes_several:
        return _load_one(kind, value)
    given = value if isinstance(value, list | tuple) else [value]
    if not given:
        raise InputError("The list is empty. Give at least one file.")
    return tuple(_load_one(kind, item) for item in given)


def contents(name: str, asset: Any, _parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields a name and an array for each number, text and array that a loaded asset holds.

    Those of an object are its public attributes. A container also yields its size or its keys, so
    that an added entry shows.
    """
    parts: Mapping[Any, Any] = {}
    if isinstance(asset, str | bytes):
        yield name, np.frombuffer(asset.encode() if isinstance(asset, str) else asset, np.uint8)
    elif asset is None:
        yield name, np.zeros(0)
    elif not _holds_arrays(asset) and (array := _as_numbers(asset)) is not None:
        yield name, np.atleast_1d(array).astype(float)
    elif isinstance(asset, Mapping):
        yield from contents(name, "\n".join(map(str, asset)))
        parts = asset
    elif isinstance(asset, list | tuple):
        yield name, np.zeros(len(asset))
        parts = dict(enumerate(asset))
    elif dataclasses.is_dataclass(asset) or hasattr(asset, "__dict__"):
        fields = dataclasses.fields(asset) if dataclasses.is_dataclass(asset) else ()
        names = [field.name for field in fields] or vars(asset)
        parts = {key: getattr(asset, key) for key in names if not key.startswith("_")}
    for key, part in parts.items():
        if id(part) not in _parents:
            yield from contents(f"{name}.{key}", part, (*_parents, id(asset)))


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, _ARRAYS) for item in value)


def _understood(annotation: Any) -> tuple[type, bool, bool]:
    """Returns an asset's class, whether it is a sequence of them, and whether it may be None."""
    (outer, *others), is_optional = _without_none(annotation)
    if not others and typing.get_origin(outer) is Annotated and ASSET in typing.get_args(outer):
        (kind, *others), may_be_none = _without_none(typing.get_args(outer)[0])
        takes_several = typing.get_origin(kind) is collections.abc.Sequence
        kind = typing.get_args(kind)[0] if takes_several else kind
        kind = typing.get_origin(kind) or kind  # as for NDArray[np.float32]
        if not others and isinstance(kind, type) and kind is not Any:
            return kind, takes_several, is_optional or may_be_none
    raise InputError(
        "The term's annotation is not valid. Write Asset[jax.Array], Asset[np.ndarray], "
        "Asset[SomeClass] or Asset[Sequence[SomeClass]], with `| None` if it is optional."
    )


def _without_none(annotation: Any) -> tuple[list[Any], bool]:
    options = members(annotation)
    return [x for x in options if x is not type(None)] or [None], type(None) in options


def _load_one(kind: type, value: Any) -> Any:
    if isinstance(value, Computed):
        raise InputError("An asset is loaded once, so a term is not valid here. Give a file.")
    if isinstance(value, str | os.PathLike):
        value = _read(kind, find(value), {})
    elif isinstance(value, Mapping) and FILE in value:
        value = _read(kind, find(value[FILE]), {k: v for k, v in value.items() if k != FILE})
    if kind in _ARRAYS:
        return _shared_array(kind, value)
    if not isinstance(value, kind):
        raise InputError(
            f"A {type(value).__name__} is not valid here. Give a {kind.__name__}, the path of its "
            f"file, or {{{FILE}: PATH}} with that file's options."
        )
    return value


def _read(kind: type, path: Path, options: Mapping[str, Any]) -> Any:
    reader = _read_array if kind in _ARRAYS else getattr(kind, "load", None)
    if reader is None:
        raise InputError(
            f"A {kind.__name__} cannot be read from {path}. Give the object itself, or add a class "
            "method load(path) to its class."
        )
    parameters = list(inspect.signature(reader).parameters.values())[1:]
    known = [parameter.name for parameter in parameters]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for name in options.keys() - set(known):
            raise InputError(f"There is no option {name!r} for {path}. {suggest(name, known)}")
    try:
        return reader(path, **options)
    except InputError:
        raise
    except Exception as error:  # a user's `load`, or NumPy's, may raise anything on bad bytes
        raise InputError(
            f"Cannot read {path} ({type(error).__name__}: {error!s:.200}). Check that it holds "
            f"{'a .npy array' if kind in _ARRAYS else f'a {kind.__name__}'}."
        ) from error


def _read_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _shared_array(kind: type, value: Any) -> Any:
    """Returns a copy that cannot be edited, so that the env and its fingerprint stay in step."""
    if (array := _as_numbers(value)) is None:
        raise InputError(
            f"{value!r:.80} is not an array of numbers. Give one, or the path of a .npy file."
        )
    if kind is jax.Array:
        with jax.ensure_compile_time_eval():
            return jnp.array(array)
    array = array.copy()
    array.flags.writeable = False
    return array


def _as_numbers(value: Any) -> np.ndarray | None:
    if not isinstance(value, (*_ARRAYS, np.generic, int, float, list, tuple)):
        return None
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):  # ragged
        return None
    return array if array.dtype.kind in "biuf" else None
