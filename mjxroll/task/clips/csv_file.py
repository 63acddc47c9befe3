"""Reads a motion from a CSV file: a base's position, its (x, y, z, w) quaternion, and joints."""

import collections
import csv
import itertools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.scene.loading.input_files import read_bytes
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located
from mjxroll.support.text import decode
from mjxroll.task.clips.columns import ROOT_WIDTH, frame_rate, has_base, scalar_first

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

MAX_BYTES = 100_000_000

_ORDER = "xyzw"
_TIME = re.compile(
    r"(t|times?|timestamp|seconds)([ _]*[(\[]?(?P<prefix>[mun]?)s(ec)?[)\]]?)?", re.IGNORECASE
)
_SECONDS = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_COUNTER = re.compile(r"|frames?([ _]?(id|index|number))?|index|step|unnamed: 0", re.IGNORECASE)
# The last letter of a name such as qw, root_rot_x or "pos.z (m)" says which component it is.
_COMPONENT = re.compile(r"(.*?)([wxyz])(\W*\(.*\))?", re.IGNORECASE)
_OF_THE_BASE = re.compile(r"(root|base|pelvis|position|pos|p|[\W_])*", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #REF!
_BLANK = ' \t,;|"\x1a'
_MINUSES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def read(path: Path, quat: str | None) -> dict[str, Any]:
    """Returns the arguments of `Clip`, and `has_base` if no header says that the file has a base.

    Args:
        quat: The order of the base's quaternion, if the user has stated it.
    """
    content = read_bytes(path, MAX_BYTES, "Split the motion, or save it as .npz.")
    with located(str(path)):
        rows = _rows(decode(content))
        first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
        if first is None:
            raise InputError("It has no rows of numbers. Give one line for each frame.")
        data = rows[first:]
        # Spreadsheets add empty columns.
        used = sorted({i for _, cells in data for i, cell in enumerate(cells) if cell})
        header = _header(rows[:first], used)
        if header is not None:  # a column of remarks is no joint
            is_numeric = [
                any(_number("".join(x[i : i + 1])) is not None for _, x in data) for i in used
            ]
            header = list(itertools.compress(header, is_numeric))
            used = list(itertools.compress(used, is_numeric))
        table = np.array([_numbers(row, used, header) for row in data])
        return _unnamed(table, quat) if header is None else _named(header, table, quat)


def _rows(text: str) -> list[Row]:
    """Splits the lines that are not blank, at the separator that the middle one has."""
    lines = [(i, x.strip(" ")) for i, x in enumerate(text.splitlines(), 1) if x.strip(_BLANK)]
    body = [(i, line) for i, line in lines if not _COMMENT.match(line)]
    if not body:
        return []
    separator = next((x for x in "\t;|," if x in body[len(body) // 2][1].strip()), " ")
    try:
        # NumPy writes a header as a comment.
        above = [(i, _cells(line.lstrip("# "), separator)) for i, line in lines if i < body[0][0]]
        rows = [(i, _cells(line, separator)) for i, line in body]
        return [row for row in above if not _is_data(row[1])] + rows
    except csv.Error as error:
        raise InputError(f"It is not CSV text ({error}). Save it as CSV, in UTF-8.") from None


def _cells(line: str, separator: str) -> list[str]:
    cells: list[str] = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _number(cell: str) -> float | None:
    try:
        # A comma that is left in a cell is a decimal one: no position is in the thousands.
        return float(cell.translate(_MINUSES).replace(",", "."))
    except ValueError:
        return None


def _is_data(cells: list[str]) -> bool:
    """Most cells decide, so that a first frame with a typo is an error, and not a header."""
    filled = [cell for cell in cells if cell]
    return 2 * sum(_number(cell) is not None for cell in filled) > len(filled) and not _counts(
        filled
    )


def _counts(cells: list[str]) -> bool:
    """Returns whether the cells are 0, 1, 2 and so on: pandas's header for unnamed columns."""
    return len(cells) > 2 and cells == list(map(str, range(len(cells))))


def _header(rows: list[Row], used: list[int]) -> list[str] | None:
    """Returns the names of the `used` columns, from the one line above the data that has them."""
    found = [row for row in rows if 2 * sum(map(bool, row[1])) > len(used) and len(row[1]) > 1]
    if not found:
        return None
    if len(found) > 1:
        raise InputError(
            f"Lines {found[0][0]} and {found[1][0]} both look like a header. Keep the one that "
            "names the columns. Positions must be in m, and angles in rad."
        )
    line, cells = found[0]
    names = [cells[i] if i < len(cells) else "" for i in used]
    if sum(map(bool, cells)) > sum(map(bool, names)) or not all(names[1:]):
        raise InputError(
            f"The header in line {line} names {sum(map(bool, cells))} columns, but "
            f"{len(used)} hold numbers. Give each column a name and a number in every frame."
        )
    return names


def _numbers(row: Row, used: list[int], header: list[str] | None) -> list[float]:
    line, cells = row
    values = []
    for index, column in enumerate(used):
        cell = cells[column] if column < len(cells) else ""
        if (value := _number(cell)) is None or not math.isfinite(value):
            name = f" ({header[index]})" if header else ""
            shown = f"{cell!r:.40}" if cell else "empty"
            raise InputError(
                f"Line {line}, column {column + 1}{name} is {shown}. "
                f"Give each frame {len(used)} finite numbers, and remove any other line."
            )
        values.append(value)
    return values


def _named(header: list[str], table: np.ndarray, quat: str | None) -> dict[str, Any]:
    fps, kept = None, []
    for column, (name, values) in enumerate(zip(header, table.T, strict=True)):
        if time := _TIME.fullmatch(name):
            fps = fps or frame_rate(values * _SECONDS[(time["prefix"] or "").lower()])
        elif _COUNTER.fullmatch(name):
            _check_counter(name, values)
        else:
            kept.append(column)
    names, table = [header[i] for i in kept], table[:, kept]
    if _counts(names):
        return _unnamed(table, quat) | {"fps": fps}
    if base := _base_columns(names):
        if quat is not None:
            raise InputError("The header gives the order of the quaternion. Leave quat out.")
        joints = [i for i in range(len(names)) if i not in base]
        return {"qpos": table[:, base + joints], "fps": fps, "joints": [names[i] for i in joints]}
    if quat is None:
        return {"qpos": table, "fps": fps, "joints": names}
    return {"qpos": scalar_first(table, quat, _ORDER), "fps": fps, "joints": names[ROOT_WIDTH:]}


def _check_counter(name: str, values: np.ndarray) -> None:
    """Rejects rows that were sorted by another column, or partly deleted."""
    steps = np.diff(values)
    if (wrong := np.flatnonzero((steps <= 0) | ~np.isclose(steps, steps[:1], rtol=0.1))).size:
        before, after = values[wrong[0] : wrong[0] + 2]
        raise InputError(
            f"In the column {name!r}, {before:g} is followed by {after:g}. Give every frame in "
            "order, or remove that column."
        )


def _base_columns(names: list[str]) -> list[int]:
    """Returns the columns of the base's x, y and z, and its quaternion's w, x, y and z, if any."""
    vectors: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for column, name in enumerate(names):
        if found := _COMPONENT.fullmatch(name):
            vectors[found[1]][found[2].lower()] = column
    quats = [parts for parts in vectors.values() if len(parts) == 4]
    # Joints such as hip_x, hip_y and hip_z look like a position too.
    positions = [
        parts
        for prefix, parts in vectors.items()
        if parts.keys() == set("xyz") and (parts["x"] == 0 or _OF_THE_BASE.fullmatch(prefix))
    ]
    if len(quats) != 1 or len(positions) != 1:
        return []
    return [positions[0][x] for x in "xyz"] + [quats[0][x] for x in "wxyz"]


def _unnamed(table: np.ndarray, quat: str | None) -> dict[str, Any]:
    """A table with no quaternion in its place is a fixed robot's."""
    if quat is None and not has_base(table):
        return {"qpos": table}
    return {"qpos": scalar_first(table, quat, _ORDER), "has_base": True}
