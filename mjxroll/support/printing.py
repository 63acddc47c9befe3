"""Text for a terminal, in which names stay text, and strict JSON for other programs."""

import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

# Controls but for tab and newline, overrides of the writing direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def printable(text: str) -> str:
    """`text` with what a terminal would obey spelled out, as in a Python string."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def note(text: str) -> None:
    """Prints progress, a warning or an error, to standard error."""
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        write(text, sys.stderr)


def write(text: str, stream: TextIO | None) -> None:
    """Prints a line. A closed pipe loses only the text."""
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


def as_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN or infinity: those become null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
