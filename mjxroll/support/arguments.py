"""Converts a value to its annotated type, so that `1`, `1.0` and `"1"` give the same float."""

import collections.abc
import contextlib
import numbers
import os
import types
import typing
from typing import Annotated, Any, Literal

import jax
import numpy as np

from mjxroll.support.errors import InputError, suggest

STATIC = "mjxroll.Static"
"""What `Static[...]` adds to an annotation."""
ASSET = "mjxroll.Asset"
"""What `Asset[...]` adds to an annotation."""

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SEQUENCES = (collections.abc.Sequence, list, tuple)
_MAPPINGS = (collections.abc.Mapping, dict)
_ARRAYS = (jax.Array, np.ndarray)
_TYPE_NAMES = {float: "a number", int: "a whole number", bool: "true or false", str: "text"}


class Computed:
    """The base class of `Term`: a value computed on each step, so it is valid for any type."""


class _MismatchError(Exception):
    pass


def convert(annotation: Any, value: Any) -> Any:
    """Returns `value` as the annotated type, with sequences as tuples. A term is kept as is."""
    try:
        return _convert(annotation, value)
    except _MismatchError:
        if typing.get_origin(annotation) is Literal:
            fix = suggest(value, map(str, typing.get_args(annotation)))
        else:
            fix = f"Give {_describe_type(annotation)}."
            if isinstance(value, str) and "," in value and _mentions(annotation, float):
                fix += " Write decimals with a point, and a list in [square brackets]."
            if isinstance(value, float) and _mentions(annotation, str):
                fix += " Put a name that looks like a number in quotes."
        raise InputError(f"{value!r:.200} is not valid here. {fix}") from None


def is_static(annotation: Any) -> bool:
    """Returns whether `Static` appears anywhere in the annotation."""
    return _mentions(annotation, STATIC)


def is_asset(annotation: Any) -> bool:
    """Returns whether `Asset` appears anywhere in the annotation."""
    return _mentions(annotation, ASSET)


def takes_floats(annotation: Any) -> bool:
    """Returns whether `float` appears anywhere in the annotation."""
    return _mentions(annotation, float)


def members(annotation: Any) -> tuple[Any, ...]:
    """Returns the alternatives of a union, or a tuple of just the annotation."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _mentions(annotation: Any, part: Any) -> bool:
    return annotation is part or any(_mentions(a, part) for a in typing.get_args(annotation))


def _convert(annotation: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Annotated:
        if isinstance(value, Computed) and STATIC in inner:
            raise _MismatchError
        return _convert(inner[0], value)
    if len(members(annotation)) > 1:
        # A value that already has one of the types keeps it: 1 is an int in `int | float`.
        for member in sorted(members(annotation), key=lambda member: member is not type(value)):
            with contextlib.suppress(_MismatchError):
                return _convert(member, value)
        raise _MismatchError
    if isinstance(value, Computed) and origin not in (type(None), Literal):
        return value
    if origin is Literal:
        return _require(value, isinstance(value, str | int) and value in inner)
    if origin is type(None):
        return _require(value, value is None)
    if origin in _TYPE_NAMES:
        return _scalar(origin, value)
    if origin in _SEQUENCES:
        return _sequence(inner, value, fixed_length=origin is tuple)
    if origin in _MAPPINGS:
        _require(value, isinstance(value, collections.abc.Mapping))
        return {str(k): _convert(inner[1] if inner else Any, v) for k, v in value.items()}
    if origin in _ARRAYS:
        return _convert(float | collections.abc.Sequence[origin], value)  # type: ignore[valid-type]
    if origin is os.PathLike:
        return _require(value, isinstance(value, os.PathLike))
    return value


def _require(value: Any, fits: bool) -> Any:
    if not fits:
        raise _MismatchError
    return value


def _sequence(inner: tuple[Any, ...], value: Any, fixed_length: bool) -> tuple[Any, ...]:
    if isinstance(value, _ARRAYS) and value.ndim:
        value = np.asarray(value).tolist()
    _require(value, isinstance(value, list | tuple | range))
    if fixed_length and inner and inner[-1] is not Ellipsis:
        _require(value, len(value) == len(inner))
        return tuple(map(_convert, inner, value))
    return tuple(_convert(inner[0] if inner else Any, item) for item in value)


def _scalar(kind: type, value: Any) -> Any:
    if isinstance(value, (*_ARRAYS, np.generic)) and not value.ndim:
        value = value.item()
    if kind is bool:
        value = _BOOLEANS.get(value.strip().lower()) if isinstance(value, str) else value
        return bool(_require(value, isinstance(value, int) and value in (0, 1)))
    _require(value, isinstance(value, str | numbers.Real) and not isinstance(value, bool))
    if kind is str:  # a float has lost its spelling: 1.10 would become "1.1"
        return str(_require(value, isinstance(value, str | numbers.Integral)))
    if kind is int and isinstance(value, int):
        return value
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise _MismatchError from None
    _require(number, not np.isnan(number) and (kind is float or number.is_integer()))
    return kind(number)


def _describe_type(annotation: Any) -> str:
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Annotated:
        return _describe_type(inner[0])
    if len(members(annotation)) > 1:
        options = (_describe_type(member) for member in inner if member is not type(None))
        return " or ".join(dict.fromkeys(options))
    if origin is Literal:
        return " or ".join(map(repr, inner))
    if origin in _SEQUENCES:
        fixed = origin is tuple and inner and inner[-1] is not Ellipsis
        kinds = {float: "numbers", int: "whole numbers", str: "names"}
        kind = kinds.get(inner[0]) if inner else None
        return f"a list of {f'{len(inner)} ' if fixed else ''}{kind or 'values'}"
    if origin in _MAPPINGS:
        return "a mapping of names to values"
    return "numbers, or a term" if origin in _ARRAYS else _TYPE_NAMES.get(origin, "a path")
