"""Reads YAML into plain values that remember their file and line. No tag ever runs code."""

import codecs
import dataclasses
import re
from pathlib import Path
from typing import Any

import yaml

from mjxroll.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1_000_000, 50, 200_000

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INFINITIES = {f"{sign}.inf": float(f"{sign}inf") for sign in ("", "+", "-")}
_INT = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# YAML allows a tab after a key and at a line's end, and PyYAML does not.
_SPACING_TAB = re.compile(r"(?<=[:,])\t|\t(?=[ \t]{0,80}(#|\r?$))", re.MULTILINE)
_UNTAGGED = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a key was written, and the folder that its relative paths start from."""

    label: str
    folder: Path

    def __str__(self) -> str:
        return self.label


class Table(dict[str, Any]):
    """A YAML mapping, with the place of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, Place] = {}

    def put(self, key: str, value: Any, place: Place) -> None:
        self[key], self.places[key] = value, place


def read_file(path: Path) -> Any:
    """The one document in a file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES:,} bytes, the limit for a task file. Keep models and "
            "stored starts in files of their own."
        )
    return read_text(_decoded(content), str(path), path.absolute().parent, lines=True)


def read_text(text: str, label: str, folder: Path, lines: bool = False) -> Any:
    """The one document in `text`; with `lines`, each key's place has its line too."""
    reader = _Reader(label, folder, lines)
    try:
        return reader.value(yaml.compose(_SPACING_TAB.sub(" ", text), yaml.BaseLoader), 0)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        fix = "Check its indentation, and quote text that holds * : # [ or {."
        if "'\\t'" in (error.problem or ""):
            fix = "YAML takes no tabs here; use spaces."
        what = "; ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{reader.place(mark)}: this is not valid YAML ({what}). {fix}") from None
    except yaml.YAMLError as error:
        what = str(error).split("\n")[0]
        raise InputError(f"{label} is not YAML text ({what}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{label} nests over {MAX_DEPTH} levels deep. Flatten it.") from None


class _Reader:
    def __init__(self, label: str, folder: Path, lines: bool) -> None:
        self._label, self._folder, self._lines, self._count = label, folder, lines, 0

    def place(self, mark: Any) -> Place:
        line = f":{mark.line + 1}" if self._lines and mark is not None else ""
        return Place(self._label + line, self._folder)

    def value(self, node: yaml.Node | None, depth: int) -> Any:
        if node is None:
            return None
        place, self._count = self.place(node.start_mark), self._count + 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise InputError(
                f"{place}: with its aliases written out, this is over {MAX_DEPTH} levels deep or "
                f"has over {MAX_VALUES:,} values. Check for an alias that contains itself."
            )
        if node.tag not in _UNTAGGED:
            raise InputError(
                f"{place}: the tag {node.tag!r} is not supported. Remove it; a term of your own "
                "is written `term: module:function`."
            )
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        return self._table(node, depth)

    def _table(self, node: yaml.Node, depth: int) -> Table:
        table, own = Table(), set()
        for key_node, value_node in node.value:
            key, place = key_node.value, self.place(key_node.start_mark)
            if not isinstance(key, str):
                raise InputError(f"{place}: a key is a list or a mapping. Write it as plain text.")
            if key in own:
                first = f" (first at {table.places[key]})" if key in table else ""
                raise InputError(f"{place}: the key {key!r} is repeated{first}. Remove one.")
            own.add(key)
            value = self.value(value_node, depth + 1)
            if key != "<<" or key_node.style:
                table.put(key, value, place)
                continue
            for shared in value if isinstance(value, list) else [value]:
                if not isinstance(shared, Table):
                    raise InputError(f"{place}: << merges mappings only. Give it an alias of one.")
                for name in (name for name in shared if name not in table):
                    table.put(name, shared[name], shared.places[name])
        return table


def _plain(text: str) -> Any:
    """An unquoted scalar. YAML 1.1 would take 1e-3 for text, and a joint called `on` for true."""
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    if _INT.fullmatch(text) and len(text) < 100:
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _INFINITIES.get(word, text)


def _decoded(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")
