"""`Settings`: a dataclass that converts and validates its own values."""

import builtins
import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from mjxroll.support.arguments import convert, members
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import as_path
from mjxroll.support.settings import located
from mjxroll.task.term_modules import reference_to


def setting(default: Any, least: float = 0, most: float = math.inf, strict: bool = False) -> Any:
    """Declares a learner's setting that is a finite number, or a tuple of them, within a range.

    Args:
        default: The setting's default. None is always allowed if its annotation allows it.
        least, most: The ends of the range.
        strict: Whether `least` itself is refused.
    """
    return dataclasses.field(default=default, metadata={"range": (least, most, strict)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass that converts its values to their annotations, and checks their ranges."""

    _path: ClassVar[str]
    """The settings' path in a task file, for error messages."""

    def __post_init__(self) -> None:
        annotations, paths = self._annotations(), self._paths()
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            with located(f"{self._path}.{field.name}"):
                if field.name in paths and value is not None:
                    value = as_path(value).absolute()
                value = convert(annotations[field.name], value)
            object.__setattr__(self, field.name, value)
            if "range" in field.metadata and value is not None:
                _check_range(f"{self._path}.{field.name}", value, *field.metadata["range"])

    @classmethod
    def _annotations(cls) -> dict[str, Any]:
        def owner(name: str) -> type:
            return next(base for base in cls.__mro__ if name in inspect.get_annotations(base))

        return {x.name: evaluated(x.type, owner(x.name)) for x in dataclasses.fields(cls)}

    @classmethod
    def _paths(cls) -> list[str]:
        """Returns the names of the settings that are annotated as a `Path`."""
        return [name for name, kind in cls._annotations().items() if Path in members(kind)]

    @classmethod
    def _code(cls) -> list[str]:
        """Returns the names of the settings that are annotated as a function or a class."""
        kinds = {name: members(kind) for name, kind in cls._annotations().items()}
        return [
            name
            for name, each in kinds.items()
            if any((typing.get_origin(kind) or kind) in (Callable, type) for kind in each)
        ]

    @classmethod
    def _from_mapping(cls, values: Any, also: tuple[str, ...] = ()) -> Self:
        """Builds the settings from a task file's mapping, and ignores the keys in `also`."""
        if not isinstance(values, Mapping):
            raise InputError(f"{cls._path} is {values!r}. Give a mapping of names to values.")
        known = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in (*known, *also):
                public = [x for x in dict.fromkeys([*known, *also]) if not x.startswith("_")]
                raise InputError(f"There is no setting {cls._path}.{name}. {suggest(name, public)}")
        return cls(**{name: value for name, value in values.items() if name in known})

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some settings changed."""
        return self._from_mapping({**self._values(), **changes})

    def _values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _as_mapping(self) -> dict[str, Any]:
        """Returns the settings as plain values, as a task file would hold them."""
        return as_written(dataclasses.asdict(self))


def as_written(value: Any) -> Any:
    """Returns a setting's value as a task file would hold it."""
    if isinstance(value, Mapping):
        return {key: as_written(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(as_written, value))
    if isinstance(value, Path):
        return str(value)
    return reference_to(value) if callable(value) else value


def is_plain(value: Any) -> bool:
    """Returns whether a value is numbers and text, which a run can store and read back."""
    if isinstance(value, Mapping):  # JSON would turn any other key into text
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return isinstance(value, int | float | str | None)


def evaluated(annotation: Any, owner: Any) -> Any:
    """Returns an annotation's type, which is text under `from __future__ import annotations`."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, dict(vars(inspect.getmodule(owner) or builtins)))
    except NameError:
        return Any


def _check_range(path: str, value: Any, least: float, most: float, strict: bool) -> None:
    for each in value if isinstance(value, tuple) else (value,):
        if not (math.isfinite(each) and least <= each <= most) or (strict and each == least):
            lower = "" if math.isinf(least) else f" {'above' if strict else 'from'} {least:g}"
            upper = "" if math.isinf(most) else f" to {most:g}"
            raise InputError(f"{path} is {value}. Give a finite number{lower}{upper}.")
