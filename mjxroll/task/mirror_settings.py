"""A task's `mirror` settings, which say how its model's left and right sides pair up."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError
from mjxroll.support.settings import known_keys, located


@dataclasses.dataclass(frozen=True)
class MirrorSettings:
    axis: Literal["x", "y"] | None = None
    pairs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tolerance: float = 0.1

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "MirrorSettings":
        fields, values = cls.__dataclass_fields__, {}
        for name, value in known_keys(given or {}, fields).items():
            with located(name):
                values[name] = convert(fields[name].type, value)
        found = cls(**values)
        if not 0 < found.tolerance < 1:
            raise InputError(f"tolerance is {found.tolerance}. Give a fraction between 0 and 1.")
        if not all((*found.pairs, *found.pairs.values())):
            raise InputError("pairs has an empty text. Give parts of names, as in {left: right}.")
        return found
