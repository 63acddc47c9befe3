"""Resolves the paths that task files and models contain, and suggests a fix for a wrong one."""

import os
from pathlib import Path

from mjxroll.support.errors import suggest


def resolve_path(folder: Path, text: str) -> Path:
    """Resolves a path written in a file in `folder`. Windows backslashes are accepted too."""
    path = folder / os.path.expanduser(text)
    return path if os.path.exists(path) else folder / os.path.expanduser(text.replace("\\", "/"))


def suggest_files(folder: Path, name: str, suffixes: tuple[str, ...]) -> str:
    """Returns a sentence that suggests files in `folder` in place of the missing file `name`."""
    try:
        files = sorted(file for file in os.listdir(folder) if file.lower().endswith(suffixes))
    except (OSError, ValueError):
        files = []
    if same := [file for file in files if file.lower() == name.lower() and file != name]:
        return f"Did you mean {same[0]!r}? Upper and lower case differ here."
    return suggest(name, files) if files else "Check the path."
