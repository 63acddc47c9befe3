"""Joins recordings, and selects from them, along the env axis."""

from collections.abc import Sequence

import numpy as np

from mjxroll.data.recording.recording import Recording
from mjxroll.data.recording.tables import Tables


def are_alike(parts: Sequence[Recording]) -> bool:
    """Returns whether the recordings hold the same arrays, so that they can be concatenated."""
    shapes = [{key: table.shape[1:] for key, table in part._tables.items()} for part in parts]
    return all(each == shapes[0] for each in shapes)


def concatenate(parts: Sequence[Recording]) -> Recording:
    """Returns one recording of a task, whose envs are those of all the `parts` in turn."""
    offsets = np.cumsum([0, *(part.num_envs for part in parts)])
    tables = {
        key: np.concatenate([part._tables[key] for part in parts]) for key in parts[0]._tables
    }
    tables["episodes/env"] += np.repeat(offsets[:-1], [len(part) for part in parts])
    instructions = {start: text for part in parts for start, text in part._instructions.items()}
    return _like(parts[0], int(offsets[-1]), instructions, tables)


def select(recording: Recording, chosen: np.ndarray) -> Recording:
    """Returns the envs where the `[env]` mask `chosen` is true, numbered from 0."""
    columns = recording._columns
    kept, steps = chosen[columns["env"]], columns["length"] + columns["settle_steps"]
    rows = {"episodes": kept, "steps": np.repeat(kept, steps), "poses": np.repeat(kept, steps + 1)}
    tables = {key: table[rows[key.split("/")[0]]] for key, table in recording._tables.items()}
    tables["episodes/env"] = (np.cumsum(chosen) - 1)[tables["episodes/env"]]
    return _like(recording, int(chosen.sum()), recording._instructions, tables)


def _like(
    original: Recording, num_envs: int, instructions: dict[str, str], tables: Tables
) -> Recording:
    header = {
        "dt": original.dt,
        "num_envs": num_envs,
        "instructions": instructions,
        "metadata": dict(original.metadata),
    }
    recording = Recording.__new__(Recording)
    recording._fill(original.model, header, tables)
    return recording
