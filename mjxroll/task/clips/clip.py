"""`Clip`: a motion for a robot to track, as joint positions at a fixed frame rate."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from mjxroll.support.archive import save_archive
from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import PathLike
from mjxroll.support.settings import located
from mjxroll.task.clips import files
from mjxroll.task.clips.columns import ROOT, ROOT_WIDTH

JointNames = Sequence[str] | Mapping[str, int]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Clip:
    """A motion for the `motion` command to track. It needs no model until a task uses it.

    The task resamples it to its own `dt`, and computes velocities and the poses of bodies.

    Args:
        qpos: `[frame, column]` positions in m and rad, with MuJoCo's (w, x, y, z) quaternions.
        fps: Frames per second.
        joints: The names of the columns' joints. A list names hinges and slides, which may follow
            the 7 columns of a floating base, with or without a name for that. A mapping gives each
            joint's number of columns: 1, 4 for a ball joint, or 7 for a free one. By default, the
            columns are in the model's order.
        body_pos: `[frame, body, 3]` world positions of the bodies in any order, if the source has
            them. They serve only to check the order of columns that have no names.

    Attributes:
        qpos, fps, body_pos: As above.
        joints: Name -> number of columns, or None. A floating base with no name is under "".
    """

    qpos: np.ndarray
    fps: float
    joints: Mapping[str, int] | None
    body_pos: np.ndarray | None
    _source: str = ""
    """The file, for error messages."""
    _has_base: bool = False
    """Whether its first columns were read as a floating base, and reordered, with no header."""

    def __init__(
        self, qpos: Any, fps: float, *, joints: JointNames | None = None, body_pos: Any = None
    ) -> None:
        qpos = _frames("qpos", qpos, 2)
        with located("fps"):
            fps = convert(float, fps)
        if not isinstance(fps, float) or not 0 < fps < math.inf:
            raise InputError(f"fps is {fps!r}. Give the frames per second, a number above 0.")
        if body_pos is not None:
            body_pos = _frames("body_pos", body_pos, 3)
            if (len(body_pos), body_pos.shape[2]) != (len(qpos), 3):
                raise InputError(
                    f"body_pos has shape {body_pos.shape}. Give [{len(qpos)}, body, 3]."
                )
        widths = None if joints is None else _widths(joints, qpos.shape[1])
        vars(self).update(qpos=qpos, fps=fps, joints=widths, body_pos=body_pos)

    @classmethod
    def from_episode(cls, episode: Any) -> "Clip":
        """Returns the motion in an `Episode`, or in a `Recording` of one, with joint names."""
        return cls(**files.of_episode(episode))

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        fps: float | None = None,
        joints: JointNames | None = None,
        quat: Literal["xyzw", "wxyz"] | None = None,
        episode: int | None = None,
    ) -> "Clip":
        """Reads a clip from a file.

        Args:
            path: A CSV file of the base's position, its (x, y, z, w) quaternion and the joints,
                with or without a header; a BeyondMimic `.npz`; an `.npz` with `qpos`; a saved
                `Recording`; or a file that `save` wrote.
            fps: The frame rate, for a file that does not state it. A CSV file's default is 30.
            joints: The names of the columns' joints, as for `Clip`. They replace the file's own.
            quat: The order of the base's quaternion, if the file does not say it. By default,
                "xyzw" in a CSV file and "wxyz" in an `.npz`.
            episode: Which episode of a recording to take, if it has several.
        """
        fields = files.read(path, fps=fps, joints=joints, quat=quat, episode=episode)
        has_base = fields.pop("has_base", False)
        with located(str(path)):
            clip = cls(**fields)
        vars(clip).update(_source=str(path), _has_base=has_base)
        return clip

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes an `.npz` file atomically. It replaces an existing file only with `overwrite`."""
        header = {"fps": self.fps, "joints": self.joints}
        arrays = {"qpos": self.qpos} | (
            {} if self.body_pos is None else {"body_pos": self.body_pos}
        )
        save_archive(
            path, files.KIND, files.VERSION, header, arrays, overwrite=overwrite, compress=True
        )

    @property
    def seconds(self) -> float:
        """The time from the first frame to the last."""
        return (len(self) - 1) / self.fps

    def __len__(self) -> int:
        return len(self.qpos)

    def __repr__(self) -> str:
        return f"Clip({len(self)} frames of {self.qpos.shape[1]} columns at {self.fps:g} fps)"


def _frames(name: str, value: Any, axes: int) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers ({error}). Give one.") from None
    if array.ndim != axes or len(array) < 2 or not array.size:
        raise InputError(
            f"{name} has shape {array.shape}. Give {axes} axes, the first with 2 or more frames."
        )
    if not np.isfinite(array).all():
        frame = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(
            f"{name} is not finite in frame {frame}. Fill it in, or cut the clip there."
        )
    array.flags.writeable = False
    return array


def _widths(joints: JointNames, columns: int) -> dict[str, int]:
    with located("joints"):
        given = convert(Sequence[str] | Mapping[str, int], joints)
    if isinstance(given, Mapping):
        widths = dict(given)
    else:
        if repeated := [name for name, count in collections.Counter(given).items() if count > 1]:
            raise InputError(f"The joints {listing(repeated)} repeat. Name each column once.")
        widths = dict.fromkeys(given, 1)
        if len(widths) + ROOT_WIDTH == columns:
            widths = {ROOT: ROOT_WIDTH, **widths}
        elif given and len(given) - 1 + ROOT_WIDTH == columns:  # as a MuJoCo model lists its joints
            widths[given[0]] = ROOT_WIDTH
    if not set(widths.values()) <= {1, 4, ROOT_WIDTH}:
        raise InputError(f"joints is {widths}. Give each joint 1, 4 or 7 columns.")
    if sum(widths.values()) != columns:
        raise InputError(
            f"joints names {sum(widths.values())} columns, but there are {columns}. Name every "
            f"column, except for the first {ROOT_WIDTH} if they hold a floating base."
        )
    return widths
