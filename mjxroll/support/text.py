"""Decodes the bytes of a task file or a model."""

import json

UNDECODED = "\N{REPLACEMENT CHARACTER}"


def decode(content: bytes, encoding: str | None = None) -> str:
    """Decodes `content` with `encoding`, or by default as UTF-8, UTF-16 or UTF-32.

    An invalid byte becomes `UNDECODED`, so that callers can allow it in a comment and reject it
    elsewhere. PyYAML and Python's XML parser would reject the whole file.
    """
    return content.decode(encoding or json.detect_encoding(content), errors="replace")
