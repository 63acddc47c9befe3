"""The one exception for bad input, and helpers that word it."""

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
    """Something the caller gave is wrong; the message says where, what, and the fix."""


def listing(names: Iterable[str]) -> str:
    """Quotes `names`, cutting a long list short."""
    quoted = [repr(name) for name in names]
    hidden = len(quoted) - _MAX_NAMES_SHOWN
    return ", ".join(quoted[:_MAX_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or all of them when none is near."""
    known = [candidate for candidate in known if candidate]
    plain = unicodedata.normalize("NFKC", str(name)).casefold()
    same = [candidate for candidate in known if candidate.casefold() == plain and candidate != name]
    if nearest := same or difflib.get_close_matches(str(name), known, n=3, cutoff=0.5):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from {listing(known)}." if known else "There are none to choose from."


def check_count(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, once it is seen to be a whole number of at least `least`."""
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape, so jit cannot trace it. Make it a static argument.")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)


def is_key(array: Any) -> bool:
    """Whether an array, or its spec, holds JAX's typed random keys."""
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def check_key(where: str, key: Any) -> jax.Array:
    """`key`, once it is seen to be one JAX random key, in the new or the old form."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and is_key(key) and shape == ():
        return key
    if dtype == jnp.uint32 and shape in ((2,), (4,)):
        return key
    given = repr(key) if shape is None else f"{dtype}{list(shape)}"
    raise InputError(f"{where} takes one random key, not {given}. Give jax.random.key(seed).")
