"""`Settings`: a dataclass that converts and validates its own values."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, suggest


def number(default: Any, least: float = 0, most: float = math.inf, strict: bool = False) -> Any:
    """Declares a field of finite numbers from `least` (exclusive if `strict`) to `most`."""
    return dataclasses.field(default=default, metadata={"range": (least, most, strict)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass that converts its values to their annotations, and checks their ranges."""

    _path: ClassVar[str]
    """The settings' path in a task file, for error messages."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            try:
                value = convert(field.type, getattr(self, field.name))
            except InputError as error:
                raise InputError(f"{self._path}.{field.name}: {error}") from None
            object.__setattr__(self, field.name, value)
            if "range" in field.metadata and value is not None:
                _check_range(f"{self._path}.{field.name}", value, *field.metadata["range"])

    @classmethod
    def _from_mapping(cls, values: Any, also: tuple[str, ...] = ()) -> Self:
        """Builds the settings from a task file's mapping, and ignores the keys in `also`."""
        if not isinstance(values, Mapping):
            raise InputError(f"{cls._path} is {values!r}. Give a mapping of names to values.")
        known = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in (*known, *also):
                raise InputError(
                    f"There is no setting {cls._path}.{name}. {suggest(name, [*known, *also])}"
                )
        return cls(**{name: value for name, value in values.items() if name in known})

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some settings changed."""
        return self._from_mapping({**self._as_mapping(), **changes})

    def _as_mapping(self) -> dict[str, Any]:
        """Returns the settings as plain values, as a task file would hold them."""
        values = dataclasses.asdict(self)
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}


def _check_range(path: str, value: Any, least: float, most: float, strict: bool) -> None:
    for each in value if isinstance(value, tuple) else (value,):
        if not (math.isfinite(each) and least <= each <= most) or (strict and each == least):
            lower = "" if math.isinf(least) else f" {'above' if strict else 'from'} {least:g}"
            upper = "" if math.isinf(most) else f" to {most:g}"
            raise InputError(f"{path} is {value}. Give a finite number{lower}{upper}.")
