"""The names of the files in a run's folder, and their format's version and checksum."""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mjxroll.support.errors import InputError
from mjxroll.support.files import atomic_file, check_format, unreadable

FORMAT = 1
"""Each file states its own version, since a run that a later version resumes holds a mixture."""

RECORD, CONFIG, RESULT, LOG = "run.json", "config.yaml", "result.json", "log.jsonl"
CURVE, VIDEO, CHECKPOINTS, TENSORBOARD = "curve.png", "video.mp4", "checkpoints", "tensorboard"
WANDB = ".wandb"  # hidden, since it is written before the record, which makes a folder a run

_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')


class Damaged(InputError):
    """Raised when a run's file is missing, truncated or changed. An older checkpoint may work."""


def run_of(path: Path) -> Path:
    """Returns the run's folder, given it or one of its checkpoints."""
    is_inside = path.parent.name == CHECKPOINTS
    return path.parents[1] if is_inside and (path.parents[1] / RECORD).is_file() else path


def versioned(content: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": FORMAT, **content}


def unversioned(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `versioned`. Migrations from older formats belong here."""
    check_format(f"{path} is", content["version"], FORMAT)
    return {name: value for name, value in content.items() if name != "version"}


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        content = unversioned(path, json.loads(path.read_bytes()))
        if content.pop("checksum") != _checksum(content):
            raise ValueError("it has changed since it was written")
        return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Writes JSON with a checksum, since a corrupted digit could end up driving a robot."""
    whole = versioned({**content, "checksum": _checksum(json.loads(json.dumps(content)))})
    # JSON has no word for infinity, and every reader takes this number for it.
    text = _TEXT_OR_INFINITY.sub(lambda found: found[1] or "1e999", json.dumps(whole, indent=1))
    write_text(path, text + "\n")


def _checksum(content: Mapping[str, Any]) -> int:
    """Returns a checksum of the values, so that line endings do not affect it."""
    return zlib.crc32(json.dumps(content).encode())


def write_text(path: Path, text: str) -> None:
    with atomic_file(path, overwrite=True) as scratch:
        scratch.write_text(text, "utf-8")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Converts any error in the block into a `Damaged` error that names `path`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise unreadable(path, error) from None
    except FileNotFoundError:
        raise Damaged(f"{path} is missing. Copy the whole run again.") from None
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise Damaged(
            f"{path} is truncated or damaged ({what[:200]}). Copy the whole run again."
        ) from error
