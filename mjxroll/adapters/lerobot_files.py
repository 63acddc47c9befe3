"""The files of a LeRobot dataset, format v3.0, written with PyArrow alone."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.data.demos.from_lerobot import PROVENANCE, arrow

VERSION = "v3.0"
FILES_PER_CHUNK = 1000
DATA_MEGABYTES = 100

_PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_PATH = f"data/{_PLACE}.parquet"
VIDEO_PATH = f"videos/{{video_key}}/{_PLACE}.mp4"

Columns = dict[str, tuple[np.ndarray, list[str] | None]]
"""Key -> an episode's `[row, width]` values, and the names of those columns."""
Table = dict[str, np.ndarray | list[bytes]]
"""Key -> an episode's `[row, width]` values, or an image file for each row."""

# LeRobot looks tasks up in a pandas index, which a Parquet file declares in its metadata.
_TASK_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": a, "numpy_type": b, "metadata": None}
        for name, a, b in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def is_export(folder: Path) -> bool:
    """Whether `folder` is a dataset that was written here, with nothing added beside it."""
    names = {file.name for file in folder.iterdir()}
    return (folder / PROVENANCE).is_file() and names <= {"data", "meta", "videos"}


def place(number: int) -> dict[str, int]:
    """Where the file of that number goes."""
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}


def new_file(root: Path, name: str) -> Path:
    """`root / name`, with its folder made."""
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name


def write_data(root: Path, number: int, episodes: list[Table]) -> None:
    """A row group for each episode. LeRobot keeps a feature of width 1 as a plain value."""
    pa = arrow()

    def column(rows: np.ndarray | list[bytes]) -> Any:
        if isinstance(rows, list):
            image = pa.struct({"bytes": pa.binary(), "path": pa.string()})
            return pa.array([{"bytes": content} for content in rows], image)
        flat, width = pa.array(rows.ravel()), rows.shape[1]
        return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)

    tables = [pa.table({k: column(rows) for k, rows in each.items()}) for each in episodes]
    path = new_file(root, DATA_PATH.format(**place(number)))
    with path.open("wb") as file, pa.parquet.ParquetWriter(file, tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)


def write_meta(
    root: Path, episodes: list[dict], tasks: list[str], documents: dict[str, str]
) -> None:
    """The tables of episodes and of tasks, and JSON `documents` by path."""
    pa = arrow()
    tables = {
        f"meta/episodes/{_PLACE.format(**place(0))}.parquet": pa.Table.from_pylist(episodes),
        "meta/tasks.parquet": pa.table(
            {"task_index": range(len(tasks)), "task": tasks},
            metadata={"pandas": json.dumps(_TASK_INDEX)},
        ),
    }
    for name, table in tables.items():
        with new_file(root, name).open("wb") as file:
            pa.parquet.write_table(table, file)
    for name, text in documents.items():
        new_file(root, name).write_text(text, encoding="utf-8")
