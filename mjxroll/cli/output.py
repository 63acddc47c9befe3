"""Prints command results, with control characters escaped. A closed pipe is not an error."""

import sys
from typing import Any

from mjxroll.support.files import writing
from mjxroll.support.printing import as_json, write


def say(text: str) -> None:
    """Prints a result, to standard output."""
    with writing("the standard output"):
        write(text, sys.stdout)


def say_json(value: Any) -> None:
    """Prints a result as one line of strict JSON."""
    say(as_json(value).replace("\x7f", "\\u007f"))  # the one control that JSON leaves as it is


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 episode" or "2 episodes"."""
    return f"{count} {noun}{'s' * (count != 1)}"
