"""How every command prints: names stay text, and a closed pipe loses only the text."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from mjxroll.files import writing
from mjxroll.render.progress import printable
from mjxroll.render.writers import as_json


def say(text: str) -> None:
    """Prints a result, to standard output."""
    with writing("the standard output"):
        _print(text, sys.stdout)


def say_json(value: Any) -> None:
    """Prints a result as one line of strict JSON."""
    say(as_json(value).replace("\x7f", "\\u007f"))  # the one control that JSON leaves as it is


def note(text: str) -> None:
    """Prints progress, a warning or an error, to standard error."""
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        _print(text, sys.stderr)


def counted(count: int, noun: str) -> str:
    """Such as "1 episode" or "2 episodes"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def _print(text: str, stream: TextIO | None) -> None:
    if stream is None:  # the process was started with it closed
        return
    encoding = stream.encoding or "utf-8"
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    with contextlib.suppress(BrokenPipeError), _dropped_if_it_fails(stream):
        print(text, file=stream, flush=True)


@contextlib.contextmanager
def _dropped_if_it_fails(stream: TextIO) -> Iterator[None]:
    """Python would otherwise try the unwritten text again as it exits, and complain."""
    try:
        yield
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise
