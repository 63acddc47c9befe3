"""Prints text safely to a terminal, and formats strict JSON for other programs."""

import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

# Control characters except tab and newline, text-direction overrides, and undecodable bytes.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def printable(text: str) -> str:
    """Returns `text` with control characters escaped as in a Python string literal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def note(text: str) -> None:
    """Prints progress, a warning or an error, to standard error."""
    with contextlib.suppress(OSError):  # a failure of stderr cannot be reported
        write(text, sys.stderr)


def write(text: str, stream: TextIO | None) -> None:
    """Prints a line. If the pipe is closed, the line is dropped and no error is raised."""
    if stream is None:  # the process was started with it closed
        return
    encoding = stream.encoding or "utf-8"
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    with contextlib.suppress(BrokenPipeError), _dropped_if_it_fails(stream):
        print(text, file=stream, flush=True)


@contextlib.contextmanager
def _dropped_if_it_fails(stream: TextIO) -> Iterator[None]:
    """Redirects a failed stream to the null device, or Python would retry the write at exit."""
    try:
        yield
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def as_json(value: Any, indent: int | None = None) -> str:
    """Returns `value` as strict JSON, in which NaN and infinity become null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
