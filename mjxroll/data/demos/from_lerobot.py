"""A LeRobot dataset, of format v2.0 to v3.0, as a `Dataset`. It needs PyArrow, and not LeRobot."""

import contextlib
import functools
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.data.demos import lerobot_images
from mjxroll.data.demos.dataset import Dataset, Feature, Size
from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import check_format, check_readable

INFO, PROVENANCE = "meta/info.json", "meta/mjxroll.json"
PROVENANCE_VERSION = 1

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_PICTURES = ("image", "video")
_FPS_TOLERANCE = 0.02  # a real robot's clock jitters, and files round their timestamps


def arrow() -> Any:
    """The `pyarrow` module, with `parquet` loaded."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            "A LeRobot dataset needs the Python package 'pyarrow', which is not installed. "
            "Run: pip install pyarrow"
        ) from None
    return pyarrow


def read(root: Path) -> Dataset:
    """Opens a dataset's folder. Its observations are read later, and only if they are needed.

    LeRobot stores no observation after an episode's last action. That step is therefore left out,
    unless it is terminal, so that nothing depends on what follows it.
    """
    arrow()
    info, origin = _info(root), _origin(root)
    with _reading(root, INFO):
        specs, fps = info["features"], float(info["fps"])
        if not 0 < fps < math.inf:
            raise ValueError(f"its fps is {info['fps']}")
        expected = int(info["total_episodes"]), int(info["total_frames"])
        if "action" not in specs:
            raise InputError(f"it has no feature 'action', only {listing(specs)}. Rename one.")
    frames = _Frames(root, specs, expected)
    if "timestamp" in specs:
        _check_timestamps(frames, fps)
    last = frames.last
    terminated, truncated = _endings(frames, specs, origin)
    is_step = np.ones(len(frames.episode), bool)
    is_step[last[~terminated]] = False
    lengths = np.diff(last, prepend=-1) - ~terminated
    # A terminal step's next observation is never used, and repeats its own.
    seen = np.sort(np.concatenate([np.arange(len(is_step)), last[terminated]]))
    seen = seen[np.repeat(lengths > 0, lengths + 1)]
    if not lengths.any():
        raise InputError("no episode has more than one frame. Record longer ones.")
    with _reading(root, INFO):
        features = {
            key: _feature(frames, info, key, seen)
            for key, spec in specs.items()
            if key.startswith("observation") and _is_array(key, spec)
        }
        action_names = _names("action", specs["action"])
    with _reading(root, PROVENANCE):
        groups = _groups(origin)
        # Our exports round their fps, but a tool may have resampled one since.
        is_rounded = "dt" in origin and max(1, round(1 / origin["dt"])) == fps
    has_reward = "next.reward" in specs
    return Dataset(
        dt=origin["dt"] if is_rounded else 1 / fps,
        lengths=lengths[lengths > 0],
        terminated=terminated[lengths > 0],
        truncated=truncated[lengths > 0],
        action=frames.numbers("action")[is_step].astype(np.float32),
        action_names=action_names,
        reward=frames.numbers("next.reward")[is_step, 0] if has_reward else None,
        features=features,
        groups=groups,
    )


class _Frames:
    """The rows of a dataset's tables, in the order of their episodes and frames."""

    def __init__(self, root: Path, specs: dict[str, Any], expected: tuple[int, int]) -> None:
        self.root, self._specs = root, specs
        self._order: Any = slice(None)
        self._files = _tables(root / "data")
        if not self._files:
            raise InputError("it has no table under data/. Download or copy all of it again.")
        episode, frame = (self.numbers(key)[:, 0] for key in ("episode_index", "frame_index"))
        order = np.lexsort((frame, episode))
        self._order, self.episode, self.frame = order, episode[order], frame[order]
        is_last = np.diff(self.episode, append=-1) != 0
        self.last = np.flatnonzero(is_last)
        if (found := (len(self.last), len(episode))) != expected:
            raise InputError(
                f"{INFO} lists {expected[0]} episodes of {expected[1]} frames, but data/ holds "
                f"{found[0]} of {found[1]}. Remove any stray copy of a table, or download or copy "
                "all of it again."
            )
        if len(gaps := np.flatnonzero((np.diff(self.frame) != 1) & ~is_last[:-1])):
            before, after = self.frame[gaps[0] : gaps[0] + 2]
            raise InputError(
                f"in episode {self.episode[gaps[0]]}, frame {after} follows frame {before}. An "
                "episode's frames must be consecutive: split it there, or remove it."
            )

    def numbers(self, key: str) -> np.ndarray:
        """Returns a column as `[frame, size]`."""
        parts = []
        for name, column in self._columns(key):
            with _reading(self.root, name):
                values, rows = column.combine_chunks(), len(column)
                values = getattr(values, "storage", values)
                is_even = True
                while hasattr(values.type, "value_type"):
                    is_even &= len(values.value_lengths().unique()) <= 1
                    values = values.flatten()
                size = math.prod(self._specs[key]["shape"])
                if not is_even or values.null_count or len(values) != rows * size:
                    raise ValueError(f"not every row of {key!r} has the {size} values of {INFO}")
                array = values.to_numpy(zero_copy_only=False)
                if array.dtype.kind not in "biuf":
                    raise ValueError(f"{key!r} does not hold numbers")
                parts.append(array.reshape(rows, size))
        return np.concatenate(parts)[self._order]

    def images(self, key: str, size: Size | None) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each frame's number and picture, for a column of image files."""
        numbers = iter(np.argsort(self._order))
        for name, column in self._columns(key):
            with _reading(self.root, name):
                for cell in column:
                    content = cell["bytes"].as_py()
                    yield next(numbers), lerobot_images.decoded(content, self._specs[key], size)

    def _columns(self, key: str) -> Iterator[tuple[str, Any]]:
        for file in self._files:
            name = file.relative_to(self.root).as_posix()
            with _reading(self.root, name), file.open("rb") as stream:
                column = arrow().parquet.ParquetFile(stream).read([key])[key]
            yield name, column


def _check_timestamps(frames: _Frames, fps: float) -> None:
    steps = np.diff(frames.numbers("timestamp")[:, 0].astype(float))
    steps = np.delete(steps, frames.last[:-1])  # those from one episode to the next
    if steps.size and not math.isclose(period := steps.mean(), 1 / fps, rel_tol=_FPS_TOLERANCE):
        raise InputError(
            f"the fps in {INFO} is {fps:g}, which is a frame every {1 / fps:.4g} s, but its "
            f"timestamps are {period:.4g} s apart on average. Correct whichever is wrong."
        )


def _tables(folder: Path) -> list[Path]:
    """Leaves out hidden files, such as those that macOS adds beside each file on a USB drive."""
    return sorted(folder.rglob("[!.]*.parquet"))


def _info(root: Path) -> dict[str, Any]:
    if not (root / INFO).is_file():
        inside = sorted(str(found.parents[1]) for found in root.glob(f"*/{INFO}"))
        fix = f"one in it, such as {inside[0]}" if inside else "the folder with meta/ and data/"
        raise InputError(f"it is not a LeRobot dataset, since it has no {INFO}. Give {fix}.")
    with _reading(root, INFO):
        info = json.loads((root / INFO).read_bytes())
        if (version := info["codebase_version"]) not in _VERSIONS:
            raise InputError(
                f"it has LeRobot's format {version!r}, and mjxroll reads {listing(_VERSIONS)}. "
                "Convert it with LeRobot, or upgrade mjxroll."
            )
    return info


def _origin(root: Path) -> dict[str, Any]:
    """Returns what our export adds to LeRobot's files, which is nothing for another's dataset."""
    if not (root / PROVENANCE).is_file():
        return {}
    with _reading(root, PROVENANCE):
        origin = json.loads((root / PROVENANCE).read_bytes())
        check_format(f"{PROVENANCE} is", origin.get("version", 1), PROVENANCE_VERSION)
    return origin


def _groups(origin: dict[str, Any]) -> dict[str, dict[str, Any]] | None:
    if (groups := origin.get("observation_groups")) is None:
        return None
    for name, group in groups.items():
        keys = group.get("state"), *group.get("images", {}).values()
        if not all(isinstance(key, str | None) for key in keys):
            raise ValueError(f"the observation group {name!r} does not name features")
    return groups


def _endings(
    frames: _Frames, specs: dict[str, Any], origin: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each episode was terminated, and whether it was truncated."""

    def at_end(key: str) -> np.ndarray:
        never = np.zeros(len(frames.last), bool)
        return frames.numbers(key)[frames.last, 0] > 0 if key in specs else never

    done, truncated = at_end("next.done"), at_end("next.truncated")
    terminated = done & ~truncated
    with _reading(frames.root, PROVENANCE):
        if len(listed := origin.get("episodes", ())) == len(done):
            terminated = np.array([episode["terminated"] for episode in listed])
            if terminated.dtype != bool or terminated.ndim != 1:
                raise ValueError("an episode's 'terminated' is not true or false")
        elif origin:
            warnings.warn(
                f"{frames.root} has {len(done)} episodes, but its {PROVENANCE} lists "
                f"{len(listed)}, so each that ends with next.done counts as terminated, even at a "
                "time limit. Export the episodes that you want again.",
                stacklevel=2,
            )
    return terminated, (done | truncated) & ~terminated


def _is_array(key: str, spec: dict[str, Any]) -> bool:
    """Returns whether a feature is numbers or pictures of a fixed shape."""
    if spec["dtype"] in ("string", "language") or None in (shape := list(spec["shape"])):
        return False
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"the shape of {key!r} is {spec['shape']!r}, not a list of whole numbers")
    return True


def _feature(frames: _Frames, info: dict[str, Any], key: str, seen: np.ndarray) -> Feature:
    spec = info["features"][key]
    if spec["dtype"] in _PICTURES:
        shape, dtype = lerobot_images.form(spec)
        read = functools.partial(_pictures, frames, info, key, seen)
        return Feature(shape, dtype, read, is_image=True)
    shape, dtype = tuple(spec["shape"]), np.dtype(spec["dtype"])
    return Feature(
        shape, dtype, lambda _: frames.numbers(key)[seen].reshape(-1, *shape), _names(key, spec)
    )


def _names(key: str, spec: dict[str, Any]) -> list[str] | None:
    """Many datasets give them as {"motors": [...]}, and some only number them or name the axis."""
    names = spec.get("names") or []
    if isinstance(names, dict):
        names = [x for key, part in names.items() for x in (part if type(part) is list else [key])]
    is_numbered = names == [f"{key.rpartition('.')[2]}_{index}" for index in range(len(names))]
    return None if is_numbered or len(names) != math.prod(spec["shape"]) else list(map(str, names))


def _pictures(
    frames: _Frames, info: dict[str, Any], key: str, seen: np.ndarray, size: Size | None
) -> np.ndarray:
    spec = info["features"][key]
    shape, dtype = lerobot_images.form(spec)
    result = np.zeros((len(seen), *(size or shape[:2]), *shape[2:]), dtype)
    found = (
        frames.images(key, size) if spec["dtype"] == "image" else _filmed(frames, info, key, size)
    )
    for number, picture in found:
        result[slice(*np.searchsorted(seen, [number, number + 1]))] = picture
    return result


def _filmed(
    frames: _Frames, info: dict[str, Any], key: str, size: Size | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each frame's number and picture. Each video is decoded once, from start to end."""
    times, wanted = frames.numbers("timestamp")[:, 0].astype(float), dict[str, dict[int, int]]()
    with _reading(frames.root, "meta"):
        places = _video_places(frames, info, key)
        for number, episode in enumerate(frames.episode):
            name, start = places[episode]
            position = round((start + times[number]) * float(info["fps"]))
            if position < 0 or wanted.setdefault(name, {}).setdefault(position, number) != number:
                raise ValueError(f"two frames have the same time in {name}, or one is before 0")
    for name, numbers in wanted.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"its video {name} is outside it. Fix video_path in {INFO}.")
        with _reading(frames.root, name):
            yield from lerobot_images.played(
                frames.root / name, info["features"][key], float(info["fps"]), numbers, size
            )


def _video_places(frames: _Frames, info: dict[str, Any], key: str) -> dict[int, tuple[str, float]]:
    """Returns each episode's video file, and the time in it at which the episode begins."""
    path = functools.partial(info["video_path"].format, video_key=key)
    if info["codebase_version"].startswith("v2"):
        return {
            x: (path(episode_chunk=x // info["chunks_size"], episode_index=x), 0.0)
            for x in frames.episode[frames.last].tolist()
        }
    places = {}
    wanted = [f"videos/{key}/{name}" for name in ("chunk_index", "file_index", "from_timestamp")]
    for file in _tables(frames.root / "meta" / "episodes"):
        with _reading(frames.root, file.relative_to(frames.root)), file.open("rb") as stream:
            table = arrow().parquet.ParquetFile(stream).read(["episode_index", *wanted])
        for row in table.to_pylist():
            chunk, number, start = (row[name] for name in wanted)
            places[row["episode_index"]] = path(chunk_index=chunk, file_index=number), start
    return places


@contextlib.contextmanager
def _reading(root: Path, name: str | Path) -> Iterator[None]:
    """Converts any error in the block into one that names the dataset's file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # PyArrow, Pillow and ffmpeg each raise their own kinds
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        if (root / name).is_file():
            check_readable(root / name)
        elif not (root / name).exists():
            what = "it does not exist"
        raise InputError(
            f"cannot read {name} ({what[:200]}). Correct it, or download or copy all of the "
            "dataset again."
        ) from error
