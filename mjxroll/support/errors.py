"""`InputError`, the one exception for bad input, and helpers that build its messages."""

import difflib
import numbers
import unicodedata
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

MAX_COUNT = 2**31 - 1
"""Counters and ids have 32 bits."""

_MAX_NAMES_SHOWN = 12


class InputError(ValueError):
    """Raised when an argument, a file or a model is invalid, or a request is over a limit.

    The message says where the problem is, what is wrong, and how to fix it.
    """


def listing(names: Iterable[str]) -> str:
    """Returns `names` quoted and joined by commas. A long list is truncated."""
    quoted = [repr(name) for name in names]
    hidden = len(quoted) - _MAX_NAMES_SHOWN
    return ", ".join(quoted[:_MAX_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def suggest(name: object, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest of `known`, or lists them if none is close."""
    known = [candidate for candidate in known if candidate]
    plain = unicodedata.normalize("NFKC", str(name)).casefold()
    same = [candidate for candidate in known if candidate.casefold() == plain and candidate != name]
    if nearest := same or difflib.get_close_matches(str(name), known, n=3, cutoff=0.5):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from {listing(known)}." if known else "There are none to choose from."


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Validates that `value` is a whole number of at least `least`, and returns it as an int."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(
            f"{name} must be a Python int, so jit cannot trace it. Make it a static argument."
        )
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)


def is_key(array: Any) -> bool:
    """Returns whether an array or a `ShapeDtypeStruct` has the dtype of JAX's typed random keys."""
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def check_key(where: str, key: Any) -> jax.Array:
    """Validates that `key` is a single JAX random key, typed or legacy, and returns it."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and is_key(key) and shape == ():
        return key
    if dtype == jnp.uint32 and shape in ((2,), (4,)):
        return key
    given = repr(key) if shape is None else f"{dtype}{list(shape)}"
    raise InputError(f"{where} takes one random key, not {given}. Give jax.random.key(seed).")
