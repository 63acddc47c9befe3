"""Validates the plain values in task and scene settings, and says where an invalid one is."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from mjxroll.support.arguments import convert
from mjxroll.support.errors import MAX_COUNT, InputError, check_count, suggest


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Prefixes `where` to the message of an `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error.__cause__


def count(name: str, value: Any, least: int = 1, most: int = MAX_COUNT) -> int:
    """Validates that `value` is a whole number from `least` to `most`, and returns it."""
    if check_count(name, value, least) > most:
        raise InputError(f"{name} is {value:,}, and the limit is {most:,}. Give a smaller number.")
    return int(value)


def scalar(kind: type, value: Any) -> Any:
    """Converts `value` to `kind`, which is `float`, `int`, `bool` or `str`."""
    converted = convert(kind, value)
    if not isinstance(converted, kind):
        raise InputError("A scene is built once, so a term is not valid here. Give a plain value.")
    if isinstance(converted, float) and not math.isfinite(converted):
        raise InputError(f"{value!r} is not valid here. Give a finite number.")
    return converted


def numbers(value: Any, lengths: Collection[int]) -> list[float]:
    """Converts a number, a list or MJCF's "1 2 3" to a list whose length is in `lengths`."""
    items = convert(float | Sequence[float], value.split() if isinstance(value, str) else value)
    items = items if isinstance(items, tuple) else (items,)
    if len(items) not in lengths:
        is_run = isinstance(lengths, range) and len(lengths) > 1
        wanted = f"{min(lengths)} to {max(lengths)}" if is_run else " or ".join(map(str, lengths))
        raise InputError(
            f"{value!r} is not valid here. Give {wanted} number{'' if wanted == '1' else 's'}."
        )
    return [scalar(float, item) for item in items]


def quaternion(values: Sequence[float]) -> list[float]:
    """Returns `values` normalised to unit length."""
    if (norm := math.hypot(*values)) < 1e-9:
        raise InputError(
            f"{list(values)} is not a valid quaternion. Give w, x, y, z, such as [1, 0, 0, 0]."
        )
    return [value / norm for value in values]


def word(value: Any, words: Collection[str]) -> str:
    """Returns the entry of `words` that equals `value`, ignoring case."""
    if (lowered := str(value).strip().lower()) not in words:
        raise InputError(f"{value!r} is not valid here. {suggest(lowered, words)}")
    return lowered


def mapping(value: Any) -> dict[str, Any]:
    """Converts `value` to a dict with string keys, leaving out entries that are None."""
    if not isinstance(value, Mapping):
        raise InputError(f"{value!r} is not valid here. Give a mapping of names to values.")
    return {str(key): item for key, item in value.items() if item is not None}


def known_keys(value: Any, keys: Collection[str]) -> dict[str, Any]:
    """Converts `value` as `mapping` does, and checks that it has only `keys`."""
    given = mapping(value)
    for key in given:
        if key not in keys:
            raise InputError(f"There is no key {key!r}. {suggest(key, keys)}")
    return given
