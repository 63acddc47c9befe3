"""Reads each kind of file that holds a motion into the arguments of `Clip`."""

import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mjxroll.scene.loading.input_files import find
from mjxroll.support import memory
from mjxroll.support.archive import damaged, load_archive
from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import PathLike
from mjxroll.support.settings import located
from mjxroll.support.text import decode
from mjxroll.task.clips import csv_file
from mjxroll.task.clips.columns import ROOT_WIDTH, frame_rate, has_base, joint_widths, scalar_first

KIND, VERSION = "clip", 1
CSV_FPS = 30.0

Fields = dict[str, Any]

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SUFFIXES = (*_TEXT_SUFFIXES, ".npz")
_NPZ_ARRAYS = (
    "qpos", "joint_pos", "body_pos_w", "body_quat_w", "joint_names", "fps", "dt", "times", "time",
)  # fmt: skip

_load_recording: Callable[[Path], Any]


def read_recordings_with(load: Callable[[Path], Any]) -> None:
    """Sets the reader of recordings, whose package imports this one. Importing mjxroll calls it."""
    global _load_recording
    _load_recording = load


def read(path: PathLike, *, fps: Any, joints: Any, quat: Any, episode: Any) -> Fields:
    """Returns the arguments of `Clip`, and a CSV file's `has_base`. Options are `Clip.load`'s."""
    path = find(path, _SUFFIXES)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"{path} is not a clip's file: its suffix is none of {listing(_SUFFIXES)}. Convert it, "
            "or read it yourself and give Clip(qpos, fps)."
        )
    is_text = path.suffix.lower() in _TEXT_SUFFIXES
    kind = None if is_text else _archive_kind(path)
    with located(f"{path}: quat"):
        if convert(Literal["xyzw", "wxyz"] | None, quat) is not None and kind is not None:
            raise InputError("A file that mjxroll saved has a known order. Leave this option out.")
    if episode is not None and kind != "recording":
        raise InputError(f"{path} is not a recording, so it has no episodes. Leave episode out.")
    if kind == "recording":
        recording = _load_recording(path)
        with located(str(path)):
            fields = of_episode(recording if episode is None else recording[episode])
    elif kind is not None:
        fields = _read_saved(path)
    else:
        fields = csv_file.read(path, quat) if is_text else _read_npz(path, quat)
    with located(str(path)):
        rate = _agreed_rate(fields.get("fps"), fps, CSV_FPS if is_text else None)
    return fields | {"fps": rate} | ({} if joints is None else {"joints": joints})


def of_episode(episode: Any) -> Fields:
    """Returns the arguments of `Clip` for an `Episode`, or a `Recording` that has just one."""
    if hasattr(episode, "episodes"):
        if len(episode) != 1:
            raise InputError(
                f"The recording has {len(episode)} episodes. Choose one: give recording[0] or "
                "recording.best(), or for a file the option episode."
            )
        episode = episode[0]
    if not all(hasattr(episode, name) for name in ("qpos", "dt", "model")):
        raise InputError(f"A {type(episode).__name__} is not valid here. Give an Episode.")
    return {"qpos": episode.qpos, "fps": 1 / episode.dt, "joints": joint_widths(episode.model)}


def _agreed_rate(stated: Any, given: Any, default: float | None) -> Any:
    with located("fps"):
        given = convert(float | None, given)
    if (
        isinstance(stated, float)
        and given is not None
        and not math.isclose(stated, given, rel_tol=0.02)
    ):
        raise InputError(f"fps is {given:g}, but the file states {stated:g}. Leave fps out.")
    for rate in (given, stated, default):
        if rate is not None:
            return rate
    raise InputError(
        "The file has no `fps`, `dt` or `times`. Give its frame rate: {file: PATH, fps: 50} in a "
        "task file, or Clip.load(path, fps=50)."
    )


def _archive_kind(path: Path) -> str | None:
    """Tells a recording and any other archive of ours from a plain `.npz`, which has no header."""
    try:
        with zipfile.ZipFile(path) as members:
            names, size = members.namelist(), sum(x.file_size for x in members.infolist())
    except Exception as error:  # bad bytes make zipfile raise many kinds
        raise damaged(path, error) from None
    if "header.json" in names:
        return "recording" if "poses/qpos.npy" in names else KIND
    memory.check_host(f"Unpacking {path}", size, "Split the motion into shorter clips.")
    return None


def _read_saved(path: Path) -> Fields:
    header, arrays = load_archive(path, KIND, VERSION)
    try:
        found = {"qpos": arrays["qpos"], "fps": header["fps"], "joints": header["joints"]}
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from None
    return found | {"body_pos": arrays.get("body_pos")}


def _read_npz(path: Path, quat: str | None) -> Fields:
    try:
        with np.load(path, allow_pickle=False) as file:
            names, arrays = file.files, {x: file[x] for x in _NPZ_ARRAYS if x in file}
    except Exception as error:  # bad bytes make zipfile and NumPy raise a dozen kinds
        raise InputError(
            f"Cannot read {path} ({type(error).__name__}: {error!s:.200}). Save it again with "
            "numpy.savez, as arrays of numbers or text and not of Python objects."
        ) from error
    with located(str(path)):
        for name, array in arrays.items():
            if array.dtype.kind not in ("US" if name == "joint_names" else "iuf"):
                wanted = "text" if name == "joint_names" else "numbers"
                raise InputError(f"{name} holds {array.dtype}. Save it as {wanted}.")
        if "qpos" in arrays:
            fields: Fields = {"qpos": arrays["qpos"]}
        elif {"joint_pos", "body_pos_w", "body_quat_w"} <= arrays.keys():
            fields = _of_beyond_mimic(arrays)
        else:
            raise InputError(
                f"It holds {listing(names) or 'nothing'}. A clip needs `qpos`, or else "
                "`joint_pos`, `body_pos_w` and `body_quat_w`."
            )
        if quat is not None or has_base(fields["qpos"]):
            fields["qpos"] = scalar_first(fields["qpos"], quat, "wxyz")
        if "joint_names" in arrays:
            given = arrays["joint_names"].ravel().tolist()
            fields["joints"] = [decode(x, "utf-8") if isinstance(x, bytes) else x for x in given]
        return fields | {"fps": _stated_rate(arrays, fields["qpos"].shape[:1])}


def _of_beyond_mimic(arrays: Mapping[str, np.ndarray]) -> Fields:
    """The first body is the base."""
    joints, pos, quat = (arrays[name] for name in ("joint_pos", "body_pos_w", "body_quat_w"))
    bodies = (*joints.shape[:1], *pos.shape[1:2])
    if joints.ndim != 2 or (pos.shape, quat.shape) != ((*bodies, 3), (*bodies, 4)) or not pos.size:
        raise InputError(
            f"joint_pos, body_pos_w and body_quat_w have shapes {joints.shape}, {pos.shape} and "
            f"{quat.shape}. Give [frame, joint], [frame, body, 3] and [frame, body, 4]."
        )
    if "joint_names" in arrays and joints.shape[1] == arrays["joint_names"].size + ROOT_WIDTH:
        return {"qpos": joints}  # it already begins with the base
    return {"qpos": np.hstack([pos[:, 0], quat[:, 0], joints]), "body_pos": pos}


def _stated_rate(arrays: Mapping[str, np.ndarray], frames: tuple[int, ...]) -> float | None:
    name = next((x for x in ("fps", "dt", "times", "time") if x in arrays), None)
    if name is None:
        return None
    array = arrays[name].astype(float)
    if name in ("times", "time"):
        if array.shape != frames:
            raise InputError(f"{name} has shape {array.shape}. Give one time for each frame.")
        return frame_rate(array)
    if array.size != 1 or not array.item() > 0:
        raise InputError(f"{name} is {array!s:.80}. Save it as one number above 0.")
    return array.item() if name == "fps" else 1 / array.item()
