"""Reads YAML into plain values that record their file and line. Tags never run code."""

import copy
import dataclasses
import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from mjxroll.support.errors import InputError
from mjxroll.support.files import unreadable
from mjxroll.support.text import UNDECODED, decode
from mjxroll.taskfile import yaml_syntax

MAX_BYTES = 1_000_000
"""The largest size of one file or one override."""
MAX_DEPTH, MAX_VALUES, MAX_CHARACTERS = 50, 50_000, 10_000_000
"""The limits for a task with its bases and overrides, with every YAML alias expanded."""

_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INFINITIES = {f"{sign}.inf": float(f"{sign}inf") for sign in ("", "+", "-")}
_LONGEST_NUMBER = 100
_MINUSES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_INT = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DECIMALS = re.compile(r"\d+([eE][-+]?\d+)?", re.ASCII)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_UNTAGGED = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a key was written, and the folder that its relative paths start from."""

    label: str
    folder: Path

    def __str__(self) -> str:
        return self.label


class Table(dict[str, Any]):
    """A YAML mapping, with the place of each key. A key that was removed keeps its place."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, Place] = {}
        self.item_places: dict[str, dict[str, Place]] = {}
        """A list's key -> the index of an item that an override has set -> that override."""
        self.assets: set[str] = set()
        """The keys that are a term's `Asset` arguments. Building the task finds them."""

    def put(self, key: str, value: Any, place: Place) -> None:
        self[key], self.places[key] = value, place
        self.item_places.pop(key, None)


class _PastLimitError(InputError):
    """The text is over a size limit, so there is no point in retrying with another tab width."""


class Budget:
    """Counts the values and characters read for one task, and raises once past a limit."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def spend(self, value: Any, depth: int, place: Place) -> None:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if depth > MAX_DEPTH:
            raise InputError(
                f"{place}: this nests over {MAX_DEPTH} levels deep. Flatten it, and check for an "
                "alias that contains itself."
            )
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise _PastLimitError(
                f"{place}: with its aliases expanded, the task has over {MAX_VALUES:,} values or "
                f"{MAX_CHARACTERS:,} characters. Use fewer aliases, and keep data in files."
            )


def read_file(path: Path, budget: Budget) -> Any:
    """Reads a file that contains a single YAML document."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES:,} bytes, the limit for a task file. Keep models and "
            "stored starts in files of their own."
        )
    return _Reader(Place(str(path), path.absolute().parent), budget, True).read(decode(content), 0)


def read_value(text: str, place: Place, budget: Budget, depth: int) -> Any:
    """Reads the YAML value of an override, which sits `depth` levels deep in its task."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{place} is over {MAX_BYTES:,} bytes. Keep data in files.")
    return _Reader(place, budget, False).read(text, depth)


@dataclasses.dataclass(frozen=True)
class _Reader:
    source: Place
    budget: Budget
    has_lines: bool

    def read(self, text: str, depth: int) -> Any:
        text = re.sub(r"\r\n?", "\n", text)
        early = copy.copy(self.budget)  # parsing is the slow part, so it stops at a limit too
        try:
            node = yaml_syntax.compose(
                text, lambda level, mark: early.spend(None, depth + level, self._place(mark))
            )
        except InputError:
            raise
        except yaml.MarkedYAMLError as error:
            place = self._place(error.problem_mark or error.context_mark)
            if yaml_syntax.is_about_a_tab(error):
                return self._read_with_tabs(text, depth, place)
            if "'`'" in (error.problem or ""):
                raise InputError(
                    f"{place}: backticks are Markdown, not YAML. Remove them."
                ) from None
            what = "; ".join(filter(None, (error.context, error.problem)))
            raise InputError(
                f"{place}: this is not valid YAML ({what}). Check its indentation, put a space "
                "after each colon, and quote text that contains * : # [ or {."
            ) from None
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            what = str(error).split("\n")[0]
            raise InputError(
                f"{self.source} is not YAML text ({what}). Save it as UTF-8."
            ) from None
        return None if node is None else self._value(node, depth)

    def _read_with_tabs(self, text: str, depth: int, place: Place) -> Any:
        """Reads text that is indented with tabs, if the width of a tab makes no difference."""
        texts = [yaml_syntax.without_tabs(text, width) for width in yaml_syntax.TAB_WIDTHS]
        meanings = {}
        for spaced in (one for one in texts if one != text):
            try:
                value = dataclasses.replace(self, budget=copy.copy(self.budget)).read(spaced, depth)
            except _PastLimitError:
                raise
            except InputError:
                continue
            meanings[spaced] = "".join(repr(value).split())  # inline XML may be indented too
        is_mixed = yaml_syntax.indents_with_spaces(text)
        is_clear = len(set(meanings.values())) <= 1 and (
            meanings.keys() == set(texts) or not is_mixed
        )
        if not is_clear or texts[0] == text:
            raise InputError(
                f"{place}: this line is indented with a tab, and what the file means depends on "
                "how wide a tab is. YAML does not allow tabs here; indent with spaces."
            )
        return self.read(next(iter(meanings), texts[0]), depth)

    def _place(self, mark: Any) -> Place:
        if not self.has_lines or mark is None:
            return self.source
        return Place(f"{self.source}:{mark.line + 1}", self.source.folder)

    def _value(self, node: yaml.Node, depth: int) -> Any:
        place = self._check(node, depth)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else unquoted(node.value)
        if isinstance(node, yaml.MappingNode):
            return self._table(node, depth)
        if number := _decimal_comma(node.value):
            raise InputError(
                f"{place}: {number} may be one number or two. Write decimals with a point, and a "
                "space after each comma of a list."
            )
        return [self._value(item, depth + 1) for item in node.value]

    def _check(self, node: yaml.Node, depth: int) -> Place:
        place = self._place(node.start_mark)
        self.budget.spend(node.value, depth, place)
        if node.tag not in _UNTAGGED:
            raise InputError(
                f"{place}: the tag {node.tag!r} is not supported. Remove it; a term of your own "
                "is written `term: module:function`."
            )
        if isinstance(node.value, str) and UNDECODED in node.value:
            raise InputError(f"{place}: {node.value!r:.200} is not UTF-8. Save the file as UTF-8.")
        if isinstance(node.value, str) and (found := _NOT_TEXT.search(node.value)):
            raise InputError(
                f"{place}: {found[0]!r} is not a valid character in a name. Within double quotes "
                "a backslash begins an escape, so use single quotes."
            )
        return place

    def _table(self, node: yaml.MappingNode, depth: int) -> Table:
        table, own = Table(), set()
        for key_node, value_node in node.value:
            key, place = key_node.value, self._check(key_node, depth)
            if not isinstance(key, str):
                raise InputError(f"{place}: a key is a list or a mapping. Write it as plain text.")
            if key in own:
                first = f" (first at {table.places[key]})" if key in table else ""
                raise InputError(f"{place}: the key {key!r} is repeated{first}. Remove one.")
            # To YAML, {std: 0,5} has a key 5 whose value is null, which would vanish silently.
            if node.flow_style and value_node.value == "" and not value_node.style:
                raise InputError(f"{place}: {key!r} has no value in {{...}}. {_lone_key_fix(key)}")
            own.add(key)
            value = self._value(value_node, depth + 1)
            if key != "<<" or key_node.style:
                table.put(key, value, place)
                continue
            for shared in value if isinstance(value, list) else [value]:
                if not isinstance(shared, Table):
                    raise InputError(f"{place}: << merges mappings only. Give it an alias of one.")
                for name in (name for name in shared if name not in table):
                    table.put(name, shared[name], shared.places[name])
        return table


def unquoted(text: str) -> Any:
    """Converts an unquoted scalar. YAML 1.1 would read 1e-3 as text, and the name `on` as true."""
    if len(text) > _LONGEST_NUMBER:
        return text
    if (word := text.lower().translate(_MINUSES)) in _KEYWORDS:
        return _KEYWORDS[word]
    if _INT.fullmatch(word):
        # 01 may be a name. Where a number is wanted, the text is converted later.
        return text if re.match(r"0\d", word) else int(word)
    return float(word) if _FLOAT.fullmatch(word) else _INFINITIES.get(word, text)


def _lone_key_fix(key: str) -> str:
    if _DECIMALS.fullmatch(key):
        return "Write decimals with a point, and a list in [square brackets]."
    if ":" in key:
        return "Put a space after the colon."
    return "Give it a value, put a list in [square brackets], or quote text that contains a comma."


def _decimal_comma(items: list[yaml.Node]) -> str:
    """Returns the first number of a list written like [0,8, 1,2], or "" for any other list."""
    runs = [items[:1]]
    for before, item in itertools.pairwise(items):
        if item.start_mark.index - before.end_mark.index == 1:
            runs[-1].append(item)
        else:
            runs.append([item])
    joined = [run for run in runs if len(run) > 1]
    if len(runs) == 1 or not joined or not all(map(_is_one_number, joined)):
        return ""
    return ",".join(item.value for item in joined[0])


def _is_one_number(run: list[yaml.Node]) -> bool:
    if len(run) != 2 or not all(isinstance(n, yaml.ScalarNode) and not n.style for n in run):
        return False
    return type(unquoted(run[0].value)) is int and _DECIMALS.fullmatch(run[1].value) is not None
