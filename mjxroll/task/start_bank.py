"""`StartBank`: stored initial states for episodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mjxroll.support.archive import damaged, load_archive, save_archive
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.support.files import PathLike

FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")
"""The fields that a start may hold. Any others come from the model's own initial state."""

_KIND, _VERSION = "start bank", 1


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class StartBank:
    """Initial states for `Task(starts=...)`, each with an id, a task id and an instruction.

    Args:
        qpos: `[start, nq]` positions, in m and rad.
        ids: `[start]` distinct non-negative integers. By default, 0, 1, 2 and so on.
        task_ids: `[start]` integers, by which `evaluate` groups its results. By default, all 0.
        instructions: A language instruction for each start, or one for all.
        variants: `[start]`, the scene variant to run each start with. By default, each env keeps
            its own.
        **fields: Any of `qvel`, `act`, `ctrl`, `mocap_pos` and `mocap_quat`, each `[start, ...]`.

    Attributes:
        fields: Name -> `[start, ...]`, for `qpos` and the other fields that were given.
        ids, task_ids, instructions, variants: As above. The last two are None if they were not
            given.
    """

    fields: Mapping[str, np.ndarray]
    ids: np.ndarray
    task_ids: np.ndarray
    instructions: tuple[str, ...] | None
    variants: np.ndarray | None = None

    def __init__(
        self,
        qpos: Any,
        *,
        ids: Any = None,
        task_ids: Any = None,
        instructions: Sequence[str] | None = None,
        variants: Any = None,
        **fields: Any,
    ) -> None:
        arrays = {name: _field(name, value) for name, value in {"qpos": qpos, **fields}.items()}
        count = len(arrays["qpos"])
        ids = _integers("ids", np.arange(count) if ids is None else ids)
        task_ids = _integers("task_ids", np.zeros(count, int) if task_ids is None else task_ids)
        given = {**arrays, "ids": ids, "task_ids": task_ids}
        if variants is not None:
            given["variants"] = variants = _integers("variants", variants)
        texts = None
        if instructions is not None:
            texts = (instructions,) * count if isinstance(instructions, str) else instructions
            texts = tuple(map(str, texts))
        lengths = {name: len(value) for name, value in given.items()}
        for name, length in {
            **lengths,
            "instructions": count if texts is None else len(texts),
        }.items():
            if length != count:
                raise InputError(
                    f"StartBank: {name} has {length} entries, but qpos has {count}. Give one for "
                    "each start."
                )
        values, repeats = np.unique(ids, return_counts=True)
        if repeats.max() > 1:
            repeated = listing(values[repeats > 1].tolist())
            raise InputError(f"StartBank: the ids {repeated} repeat. Give each start its own.")
        for array in given.values():
            array.flags.writeable = False
        self.__dict__.update(
            fields=arrays, ids=ids, task_ids=task_ids, instructions=texts, variants=variants
        )

    @classmethod
    def from_states(
        cls,
        state: Any,
        *,
        ids: Any = None,
        task_ids: Any = None,
        instructions: Sequence[str] | None = None,
    ) -> "StartBank":
        """Returns a bank with one start for each env of a `State`, including its variant.

        `ids`, `task_ids` and `instructions` are as for `StartBank`.
        """
        held = {"qpos": state.qpos, "qvel": state.qvel, **state.sim}
        envs = state.reward.ndim
        fields: dict[str, Any] = {
            name: np.reshape(held[name], (-1, *held[name].shape[envs:]))
            for name in FIELDS
            if name in held
        }
        if state._clock.assignment.variants > 1:
            fields["variants"] = np.ravel(state.variant)
        return cls(**fields, ids=ids, task_ids=task_ids, instructions=instructions)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes an `.npz` file atomically. It replaces an existing file only with `overwrite`."""
        arrays = {**self.fields, "ids": self.ids, "task_ids": self.task_ids}
        header: dict[str, Any] = {"instructions": self.instructions}
        if self.variants is not None:
            header["variants"] = self.variants.tolist()
        save_archive(path, _KIND, _VERSION, header, arrays, overwrite=overwrite, compress=True)

    @classmethod
    def load(cls, path: PathLike) -> "StartBank":
        """Reads a start bank from the `.npz` file that `save` wrote."""
        header, arrays = load_archive(path, _KIND, _VERSION)
        try:
            ids, task_ids, texts = arrays.pop("ids"), arrays.pop("task_ids"), header["instructions"]
            if texts is not None and texts != list(map(str, texts)):
                raise TypeError("its instructions are not a list of strings")
            if any(field.dtype.kind != "f" for field in arrays.values()):
                raise TypeError("its fields are not all floats")
            variants = header.get("variants")
            return cls(**arrays, ids=ids, task_ids=task_ids, instructions=texts, variants=variants)
        except KeyError as error:
            raise damaged(path, f"it lacks {error}") from None
        except (TypeError, ValueError) as error:
            raise damaged(path, error) from None

    def rows(self, ids: Any) -> np.ndarray:
        """Returns the index of each id along the `[start]` axis, in the shape of `ids`."""
        ids, order = np.asarray(ids), np.argsort(self.ids)
        rows = order[np.searchsorted(self.ids[order], ids).clip(max=len(self) - 1)]
        if (unknown := np.unique(ids[self.ids[rows] != ids])).size:
            raise InputError(
                f"The start bank has no id {listing(unknown.tolist())}. "
                f"Choose from {listing(self.ids.tolist())}."
            )
        return rows

    def _take(self, rows: np.ndarray) -> "StartBank":
        """Returns a bank of these rows. A row may repeat, so unlike a user's bank, its ids may."""
        texts = self.instructions
        bank = object.__new__(StartBank)
        bank.__dict__.update(
            fields={name: table[rows] for name, table in self.fields.items()},
            ids=self.ids[rows],
            task_ids=self.task_ids[rows],
            instructions=None if texts is None else tuple(texts[row] for row in rows),
            variants=None if self.variants is None else self.variants[rows],
        )
        return bank

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"StartBank({len(self)} starts of {', '.join(self.fields)})"


def _field(name: str, value: Any) -> np.ndarray:
    if name not in FIELDS:
        raise InputError(f"StartBank cannot hold {name!r}. {suggest(name, FIELDS)}")
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"StartBank: {name} is not an array of numbers ({error}).") from None
    if array.ndim < 2 or not len(array):
        raise InputError(
            f"StartBank: {name} has shape {array.shape}. Give [start, ...], with at least one."
        )
    if not np.isfinite(array).all():
        start = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"StartBank: {name} of start {start} is not finite. Leave that start out.")
    return array


def _integers(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.ndim != 1 or array.dtype.kind not in "iu" or ((array < 0) | (array >= 2**31)).any():
        raise InputError(
            f"StartBank: {name} is {value!r}. Give a list of whole numbers from 0 to 2**31 - 1."
        )
    return array.astype(np.int32)
