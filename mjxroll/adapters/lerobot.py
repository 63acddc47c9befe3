"""`export_lerobot`: episodes as a LeRobot dataset. It needs neither LeRobot nor PyTorch."""

import contextlib
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll.adapters import lerobot_files as files
from mjxroll.adapters import lerobot_stats as stats
from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import IMAGES, Recording
from mjxroll.render.cameras import CameraLike
from mjxroll.render.policy_images import named_cameras
from mjxroll.render.renderer import Renderer, check_options, pose_at
from mjxroll.render.video import ffmpeg
from mjxroll.render.video.film import as_episodes
from mjxroll.render.video.folders import atomic_folder, check_folder
from mjxroll.render.video.progress import progress_bar
from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import PathLike
from mjxroll.support.printing import as_json

_KIND, _VERSION = "mjxroll dataset", 1  # of meta/mjxroll.json; the rest is LeRobot's format
_KEYFRAMES = 2  # as LeRobot's own videos have it, since training reads frames at random

Rows = dict[str, np.ndarray]


def export_lerobot(
    path: PathLike,
    episodes: Recording | Episode | Iterable[Episode],
    camera: CameraLike | Sequence[CameraLike] = None,
    *,
    videos: bool = True,
    state: str | None = None,
    instruction: str | Sequence[str] | None = None,
    successes_only: bool = False,
    width: int = 320,
    height: int = 240,
    quality: str = "default",
    renderer: str = "auto",
    overlays: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Writes episodes as a LeRobot dataset, atomically.

    Each row holds an action, the state and images from before it, and the reward that followed.

    Args:
        path: The folder to create.
        episodes: A `Recording`, for all of its episodes, or a list of episodes.
        camera: A camera or a list of them, as for `Renderer.render`. By default, all of the model's
            cameras, or else "auto".
        videos: Whether to render the cameras. Without videos, the state is also stored as
            `observation.environment_state`, since LeRobot's policies need one of the two.
        state: The observation group for `observation.state`, or "qpos". By default, "policy" or the
            only group.
        instruction: A language instruction to use instead of the episodes' own: one string for all,
            or a list with one per episode. LeRobot calls this the task.
        successes_only: Whether to leave out the episodes that did not succeed.
        width, height, quality, renderer, overlays: As for `Renderer`. Use the same values to give a
            trained policy the same images.
        overwrite: Whether to replace an earlier export.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The contents of the dataset's `info.json`.
    """
    check_destination(path, overwrite)
    given = as_episodes(list(episodes) if isinstance(episodes, Recording) else episodes)
    instructions, kept = _instructions(given, instruction), _select(given, successes_only)
    chosen, texts = [given[i] for i in kept], [instructions[i] for i in kept]
    model, fps = chosen[0].model, _frame_rate(chosen[0].dt)
    views: dict[str, CameraLike] = {}
    if videos:
        check_options(width, height, quality, renderer)
        if width % 2 or height % 2:
            raise InputError(f"A dataset's videos cannot be {width}x{height}. Give even sizes.")
        views = {f"observation.images.{n}": c for n, c in named_cameras(model, camera).items()}

    tasks = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    tables, total = [], 0
    for number, (episode, text) in enumerate(zip(chosen, texts, strict=True)):
        tables.append(_rows(episode, state, fps, number, total, tasks[text]))
        total += len(tables[-1]["index"])
        if not views:
            tables[-1]["observation.environment_state"] = tables[-1]["observation.state"]
    if len({tuple((key, rows.shape[1]) for key, rows in t.items()) for t in tables}) > 1:
        raise InputError(
            "These episodes differ in their state, action or success. Export each task by itself."
        )
    entries = [_entry(rows, text) for rows, text in zip(tables, texts, strict=True)]
    overall = {key: stats.of_rows(np.concatenate([t[key] for t in tables])) for key in tables[0]}
    info = {
        "codebase_version": files.VERSION,
        "robot_type": _text(chosen[0].metadata.get("task") or "") or None,
        "total_episodes": len(chosen),
        "total_frames": total,
        "total_tasks": len(tasks),
        "chunks_size": files.FILES_PER_CHUNK,
        "data_files_size_in_mb": files.DATA_MEGABYTES,
        "video_files_size_in_mb": 200,
        "fps": fps,
        "splits": {"train": f"0:{len(chosen)}"},
        "data_path": files.DATA_PATH,
        "video_path": files.VIDEO_PATH if views else None,
        "features": {key: _feature(key, rows) for key, rows in tables[0].items()}
        | {key: _video_feature(width, height, fps) for key in views},
    }
    origin = {**chosen[0].metadata, "kind": _KIND, "version": _VERSION, "video": None}
    origin["dt"] = chosen[0].dt
    origin["episodes"] = [episode.describe() for episode in chosen]

    with contextlib.ExitStack() as stack:
        root = stack.enter_context(atomic_folder(path, overwrite, files.is_export))
        _write_data(root, tables, entries)
        if views:
            painter = Renderer(
                model,
                width=width,
                height=height,
                quality=quality,
                renderer=renderer,
                overlays=overlays,
            )
            stack.enter_context(painter)
            count = stack.enter_context(progress_bar(Path(path).name, total * len(views), progress))
            origin["video"] = {"renderer": painter.name, "quality": quality, "overlays": overlays}
            for key, view in views.items():
                films = (count(_frames(painter, episode, view)) for episode in chosen)
                overall[key] = _write_videos(root, key, films, entries, fps)
        documents = {"meta/info.json": info, "meta/stats.json": overall, files.PROVENANCE: origin}
        files.write_meta(
            root, entries, list(tasks), {k: as_json(v, 2) for k, v in documents.items()}
        )
    return info


def check_destination(path: PathLike, overwrite: bool) -> None:
    """Raises, before any work, if the folder is taken or PyArrow is missing."""
    files.arrow()
    check_folder(path, overwrite, files.is_export)


def _instructions(episodes: list[Episode], given: Any) -> list[str]:
    """Each episode's text: the one given, else its own, else its task's name."""
    texts = given.tolist() if isinstance(given, np.ndarray) else given
    if texts is None or isinstance(texts, str):
        texts = [texts] * len(episodes)
    elif not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise InputError(
            f"instruction is {given!r:.100}. Give one string, or a list with one for each episode."
        )
    elif len(texts) != len(episodes):
        raise InputError(
            f"instruction is a list of {len(texts)}, for {len(episodes)} episodes. Give one "
            "string, or one for each episode, counting those that successes_only leaves out."
        )
    return [
        _text(text or episode.instruction or episode.metadata.get("task") or "task")
        for text, episode in zip(texts, episodes, strict=True)
    ]


def _frame_rate(dt: float) -> int:
    """LeRobot's `fps` is a whole number."""
    fps = max(1, round(1 / dt))
    if abs(fps * dt - 1) > 1e-6:
        warnings.warn(
            f"The episodes have {1 / dt:.6g} steps a second, and LeRobot's fps is a whole number. "
            f"The dataset says {fps}, so its timestamps are {abs(1 / (fps * dt) - 1):.2%} off. "
            f"Run a policy that is trained on it every {dt:g} s, or record with a dt that divides "
            "a second.",
            stacklevel=3,
        )
    return fps


def _select(found: list[Episode], successes_only: bool) -> list[int]:
    """The positions of the episodes to export."""
    if any(episode.action is None or episode.reward is None for episode in found):
        raise InputError("A dataset needs actions, and these are only poses. Export a Recording.")
    if len({(e.dt, e.model.nq, e.model.nbody, e.model.ngeom) for e in found}) > 1:
        raise InputError("These episodes differ in model or dt. Export each task by itself.")
    if not successes_only:
        return list(range(len(found)))
    if all(episode.success is None for episode in found):
        raise InputError(
            "Cannot keep only successes: the task has no termination or metric named 'success'. "
            "Add one and record again, or export every episode."
        )
    if not any(episode.success for episode in found):
        raise InputError(
            f"None of the {len(found)} episodes succeeded. Record more, or export every episode."
        )
    return [index for index, episode in enumerate(found) if episode.success]


def _text(name: Any) -> str:
    """Parquet holds UTF-8, which a name that came from a file's name may not be."""
    return str(name).encode(errors="replace").decode()


def _rows(
    episode: Episode, state: str | None, fps: int, number: int, start: int, task: int
) -> Rows:
    steps = slice(episode.settle_steps, episode.length)
    frame = np.arange(steps.stop - steps.start, dtype=np.int64)[:, None]
    last = frame == len(frame) - 1
    rows = {
        "observation.state": _matrix("state", _state(episode, state), steps),
        "action": _matrix("action", episode.action, steps),
        "next.reward": _matrix("reward", episode.reward, steps),
        "next.done": last & (episode.terminated or episode.truncated),
    }
    if episode.success is not None:
        rows["next.success"] = last & episode.success
    return rows | {
        "timestamp": (frame / fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": np.full_like(frame, number),
        "index": frame + start,
        "task_index": np.full_like(frame, task),
    }


def _state(episode: Episode, name: str | None) -> Any:
    groups = episode.obs if isinstance(episode.obs, dict) else {"policy": episode.obs}
    choices: dict[str, Any] = {"qpos": episode.qpos}
    choices |= {k: v for k, v in groups.items() if v is not None}
    if name is None:
        name = next(iter(groups)) if len(groups) == 1 else "policy"
    if images := episode.metadata.get(IMAGES, {}).get(name):
        # A dataset's pictures are its videos.
        others = {k: v for k, v in choices.get(name, {}).items() if k not in images}
        if not others:
            raise InputError(
                f"The observation group {name!r} holds only images, which are not a dataset's "
                f"state. Choose from {listing(k for k in choices if k != name)}, with --state "
                "(state=)."
            )
        return others
    if name not in choices:
        raise InputError(
            f"There is no observation group {name!r} for the dataset's state. "
            f"Choose from {listing(choices)}, with --state (state=)."
        )
    return choices[name]


def _matrix(what: str, tree: Any, steps: slice) -> np.ndarray:
    leaves = [leaf[steps] for leaf in jax.tree.leaves(tree) if leaf.size]
    if not leaves:
        raise InputError(f"The episodes' {what} is empty. A dataset needs a task that has one.")
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves], dtype=np.float32)


def _frames(painter: Renderer, episode: Episode, view: CameraLike) -> Iterable[np.ndarray]:
    # Framed on the model and not on the episode, as a live policy's pictures will be.
    fitted = painter.fit(view)
    for step in range(episode.settle_steps, episode.length):
        yield painter.render(pose_at(episode, step), fitted)


def _entry(rows: Rows, text: str) -> dict[str, Any]:
    entry = {
        "episode_index": int(rows["episode_index"][0, 0]),
        "tasks": [text],
        "length": len(rows["index"]),
        "dataset_from_index": int(rows["index"][0, 0]),
        "dataset_to_index": int(rows["index"][-1, 0]) + 1,
        **_prefixed("meta/episodes", files.place(0)),
    }
    for key, values in rows.items():
        entry |= _prefixed(f"stats/{key}", stats.of_rows(values))
    return entry


def _write_data(root: Path, tables: list[Rows], entries: list[dict]) -> None:
    groups: list[list[Rows]] = [[]]
    size = 0
    for rows, entry in zip(tables, entries, strict=True):
        if size > files.DATA_MEGABYTES << 20:
            groups.append([])
            size = 0
        size += sum(values.nbytes for values in rows.values())
        groups[-1].append(rows)
        entry |= _prefixed("data", files.place(len(groups) - 1))
    for number, group in enumerate(groups):
        files.write_data(root, number, group)


def _write_videos(
    root: Path, key: str, films: Iterable[Iterable[np.ndarray]], entries: list[dict], fps: int
) -> stats.Stats:
    """A file for each episode; returns the statistics of them all."""
    overall = np.zeros((3, 256), np.int64)
    for number, (frames, entry) in enumerate(zip(films, entries, strict=True)):
        histogram, place = np.zeros_like(overall), files.place(number)
        file = files.new_file(root, files.VIDEO_PATH.format(video_key=key, **place))
        ffmpeg.write_mp4(file, stats.counted(frames, histogram), fps, _KEYFRAMES)
        span = {"from_timestamp": 0.0, "to_timestamp": entry["length"] / fps}
        entry |= _prefixed(f"videos/{key}", place | span)
        entry |= _prefixed(f"stats/{key}", stats.of_pixels(histogram, entry["length"]))
        overall += histogram
    return stats.of_pixels(overall, sum(entry["length"] for entry in entries))


def _feature(key: str, rows: np.ndarray) -> dict[str, Any]:
    width, stem = rows.shape[1], key.rpartition(".")[2]
    names = [f"{stem}_{i}" for i in range(width)] if stem.endswith(("state", "action")) else None
    return {"dtype": rows.dtype.name, "shape": [width], "names": names}


def _video_feature(width: int, height: int, fps: int) -> dict[str, Any]:
    video = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p", "fps": fps}
    info = {f"video.{name}": value for name, value in video.items()}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": info | {"video.channels": 3, "video.is_depth_map": False, "has_audio": False},
    }


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
