"""The one exception for bad input, and helpers that word it."""

import difflib
from collections.abc import Iterable

_MOST_NAMES_SHOWN = 12


class InputError(ValueError):
    """Something the caller gave is wrong; the message says where, what, and the fix."""


def listing(names: Iterable[str]) -> str:
    """Quotes `names`, cutting a long list short."""
    quoted = [repr(name) for name in names]
    hidden = len(quoted) - _MOST_NAMES_SHOWN
    return ", ".join(quoted[:_MOST_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or all of them when none is near."""
    known = [candidate for candidate in known if candidate]
    if nearest := difflib.get_close_matches(str(name), known, n=3, cutoff=0.5):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from {listing(known)}." if known else "There are none to choose from."
