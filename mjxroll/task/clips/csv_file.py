"""Reads a motion from a CSV file: a base's position, its (x, y, z, w) quaternion, and joints."""

import csv
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.support.errors import InputError, listing
from mjxroll.support.settings import located
from mjxroll.support.text import decode
from mjxroll.task.clips.columns import ROOT_WIDTH, UNIT_TOLERANCE, frame_rate

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

_TIME = re.compile(r"(t|times?|timestamp|seconds)([ _]*[(\[]?s(ec)?[)\]]?)?", re.IGNORECASE)
_COUNTER = re.compile(r"|frames?([ _]?(id|index|number))?|index|step|unnamed: 0", re.IGNORECASE)
# The last letter of a name such as qw, root_rot_x or "quat.z" says which component it is.
_COMPONENT = re.compile(r".*([wxyz])(\W*\(.*\))?", re.IGNORECASE)
_MINUSES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def read(path: Path) -> dict[str, Any]:
    """Returns the arguments of `Clip`. `fps` is None unless the file has a column of times."""
    with located(str(path)):
        rows = _rows(decode(path.read_bytes()))
        first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
        if first is None:
            raise InputError("It has no rows of numbers. Give one line for each frame.")
        data = rows[first:]
        # Spreadsheets pad every line to the widest one.
        used = [
            i
            for i in range(max(len(x) for _, x in data))
            if any(x[i : i + 1] > [""] for _, x in data)
        ]
        header = _header(rows[:first], used)
        table = np.array([_numbers(row, used, header) for row in data])
        if header is None:
            return {"qpos": _scalar_first(table, "xyzw")}
        return _named(header, table)


def _rows(text: str) -> list[Row]:
    """Splits the lines that are not blank, at whichever separator the last lines have."""
    lines = [(i, line) for i, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;|\x1a"')]
    body = [line for _, line in lines if not line.lstrip().startswith("#")]
    sample = body[len(body) // 2] if body else ""
    separator = next((x for x in "\t;|," if x in sample.strip()), " ")
    try:
        return [
            (number, [cell.strip() for cell in _cells(line, separator)])
            for number, line in lines
            # NumPy writes a header as a comment, so those before the data are kept.
            if not (line.lstrip().startswith("#") and number > _first_number(lines))
        ]
    except csv.Error as error:
        raise InputError(f"It is not CSV text ({error}). Save it as CSV, in UTF-8.") from None


def _first_number(lines: list[tuple[int, str]]) -> int:
    return next((i for i, line in lines if not line.lstrip().startswith("#")), 0)


def _cells(line: str, separator: str) -> list[str]:
    line = line.lstrip("# ").rstrip(" ")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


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


def _named(header: list[str], table: np.ndarray) -> dict[str, Any]:
    times = [i for i, name in enumerate(header) if _TIME.fullmatch(name)]
    kept = [i for i, name in enumerate(header) if i not in times and not _COUNTER.fullmatch(name)]
    fps = frame_rate(table[:, times[0]]) if times else None
    names, table = [header[i] for i in kept], table[:, kept]
    if _counts(names):
        return {"qpos": _scalar_first(table, "xyzw"), "fps": fps}
    letters = "".join(
        found[1].lower() if (found := _COMPONENT.fullmatch(name)) else "?"
        for name in names[:ROOT_WIDTH]
    )
    if letters[:3] == "xyz" and sorted(letters[3:]) == sorted("wxyz"):
        return {"qpos": _scalar_first(table, letters[3:]), "fps": fps, "joints": names[ROOT_WIDTH:]}
    if len(names) >= ROOT_WIDTH and _is_unit(table[:, 3:ROOT_WIDTH]):
        raise InputError(
            f"The columns {listing(names[:ROOT_WIDTH])} hold a floating base, but their names do "
            "not say in which order. End them in x, y, z, and then qx, qy, qz, qw in any order."
        )
    return {"qpos": table, "fps": fps, "joints": names}


def _scalar_first(table: np.ndarray, order: str) -> np.ndarray:
    """Reorders the base's quaternion for MuJoCo. A table with none is a fixed robot's."""
    if table.shape[1] < ROOT_WIDTH or not _is_unit(table[:, 3:ROOT_WIDTH]):
        return table
    quat = table[:, [3 + order.index(letter) for letter in "wxyz"]]
    return np.hstack([table[:, :3], quat, table[:, ROOT_WIDTH:]])


def _is_unit(quat: np.ndarray) -> bool:
    return bool(np.median(np.abs(np.linalg.norm(quat, axis=1) - 1)) < UNIT_TOLERANCE)
