"""`export_lerobot`: episodes as a LeRobot dataset. It needs neither LeRobot nor PyTorch."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mjxroll.adapters import lerobot_files as files
from mjxroll.adapters import lerobot_pictures
from mjxroll.adapters import lerobot_stats as stats
from mjxroll.adapters.lerobot_observations import (
    ENVIRONMENT_STATE,
    IMAGES,
    STATE,
    Observations,
    group_of,
)
from mjxroll.adapters.lerobot_pictures import Pictures
from mjxroll.data.demos.from_lerobot import INFO, PROVENANCE, PROVENANCE_VERSION, arrow
from mjxroll.data.recording import columns
from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.render.cameras import CameraLike
from mjxroll.render.policy_images import named_cameras
from mjxroll.render.renderer import Renderer, check_options
from mjxroll.render.video.film import as_episodes
from mjxroll.render.video.folders import atomic_folder, check_folder
from mjxroll.render.video.progress import progress_bar
from mjxroll.support.errors import InputError
from mjxroll.support.files import PathLike
from mjxroll.support.printing import as_json

_KIND = "mjxroll dataset"  # of meta/mjxroll.json; the rest is LeRobot's format


def export_lerobot(
    path: PathLike,
    episodes: Recording | Episode | Iterable[Episode],
    camera: CameraLike | Sequence[CameraLike] = None,
    *,
    videos: bool = True,
    depth: bool = False,
    calibration: bool = False,
    state: str | Sequence[str] | None = None,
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
        camera: The camera to render, or a list of them, as for `Renderer.render`. By default, none
            if the `state` groups have recorded images, which are stored as they are; otherwise all
            of the model's cameras, or else "auto".
        videos: Whether to store any pictures. Without them, the state is also stored as
            `observation.environment_state`, since LeRobot's policies need one of the two.
        depth: Whether to store each rendered camera's depth too, in metres.
        calibration: Whether to store each rendered camera's intrinsics and pose in every row.
        state: The observation group for `observation.state`, or "qpos". By default, "policy" or the
            only group. In a list, each further group becomes `observation.GROUP`.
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
    instructions, kept = instructions_of(given, instruction), selected(given, successes_only)
    chosen, texts = [given[i] for i in kept], [instructions[i] for i in kept]
    model, fps = chosen[0].model, _frame_rate(chosen[0].dt)
    seen = Observations.of(chosen[0], state, videos)
    views = (
        named_cameras(model, camera) if videos and (camera is not None or not seen.images) else {}
    )
    if views:
        check_options(width, height, quality, renderer)
        if width % 2 or height % 2:
            raise InputError(f"A dataset's videos cannot be {width}x{height}. Give even sizes.")
    elif depth or calibration:
        fix = "Name one with --camera (camera=)." if videos else "Leave videos on."
        raise InputError(f"Depth and calibration are a rendered camera's, and there is none. {fix}")

    tasks = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    tables, total = [], 0
    for number, (episode, text) in enumerate(zip(chosen, texts, strict=True)):
        tables.append(_columns(episode, seen, fps, number, total, tasks[text]))
        total += episode.length - episode.settle_steps
        if not videos:
            tables[-1].setdefault(ENVIRONMENT_STATE, tables[-1][STATE])
    forms = [_form(episode, seen, table) for episode, table in zip(chosen, tables, strict=True)]
    if any(form != forms[0] for form in forms):
        raise InputError(
            "These episodes differ in their state, action or success. Export each task by itself."
        )
    pictures = {
        key: Pictures(functools.partial(_recorded, *where), forms[0][key])
        for key, where in seen.images.items()
    }
    origin = {**chosen[0].metadata, "kind": _KIND, "version": PROVENANCE_VERSION, "video": None}
    origin |= {"dt": chosen[0].dt, "observation_groups": seen.by_group()}
    origin["episodes"] = [episode.describe() for episode in chosen]

    with contextlib.ExitStack() as stack:
        root = stack.enter_context(atomic_folder(path, overwrite, files.is_export))
        if views:
            options: dict[str, Any] = {"quality": quality, "overlays": overlays}
            painter = Renderer(model, width=width, height=height, renderer=renderer, **options)
            origin["video"] = {"renderer": stack.enter_context(painter).name, **options}
            rendered = _rendered(painter, views, depth)
            for key in rendered.keys() & pictures.keys():
                if len(rendered[key].shape) != len(pictures[key].shape):
                    raise InputError(
                        f"{key} would be both a depth and a colour image: one recorded, and one "
                        "rendered. Rename the term, or the camera with Camera(name=...)."
                    )
            pictures |= rendered
            for name, view in views.items() if calibration else ():
                for episode, table in zip(chosen, tables, strict=True):
                    table |= lerobot_pictures.calibration(painter, name, view, episode)
        shown = progress and bool(pictures)
        count = stack.enter_context(progress_bar(Path(path).name, total * len(pictures), shown))
        entries = [_entry(table, text) for table, text in zip(tables, texts, strict=True)]

        def with_pictures(episode: Episode, table: files.Columns, entry: dict) -> files.Table:
            whole: files.Table = {key: values for key, (values, _) in table.items()}
            for key, each in pictures.items():
                whole |= each.write(root, key, count(each.frames(episode)), entry, fps)
            return whole

        _write_data(root, map(with_pictures, chosen, tables, entries), entries)
        overall = {x: stats.of_rows(np.concatenate([t[x][0] for t in tables])) for x in tables[0]}
        overall |= {key: each.statistics(total) for key, each in pictures.items()}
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
            "features": {key: _feature(*column) for key, column in tables[0].items()}
            | {key: each.feature(fps) for key, each in pictures.items()},
        }
        documents = {INFO: info, "meta/stats.json": overall, PROVENANCE: origin}
        files.write_meta(
            root, entries, list(tasks), {k: as_json(v, 2) for k, v in documents.items()}
        )
    return info


def check_destination(path: PathLike, overwrite: bool) -> None:
    """Raises, before any work, if the folder is taken or PyArrow is missing."""
    arrow()
    check_folder(path, overwrite, files.is_export)


def instructions_of(episodes: list[Episode], given: Any) -> list[str]:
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


def selected(found: list[Episode], successes_only: bool) -> list[int]:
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


def _columns(
    episode: Episode, seen: Observations, fps: int, number: int, start: int, task: int
) -> files.Columns:
    steps = slice(episode.settle_steps, episode.length)
    frame = np.arange(steps.stop - steps.start, dtype=np.int64)[:, None]
    last = frame == len(frame) - 1
    named = {key: group_of(episode, name)[:2] for key, name in seen.states.items()}
    named["action"] = columns.action_of(episode)
    table: files.Columns = {}
    for key, (values, names) in named.items():
        stem = key.rpartition(".")[2]
        if not values.size:
            raise InputError(f"The episodes' {stem} is empty. A dataset needs a task that has one.")
        table[key] = values[steps], names or [f"{stem}_{i}" for i in range(values.shape[1])]
    rows = {
        "next.reward": columns.as_matrix(episode.reward, episode.length)[steps],
        "next.done": last & (episode.terminated or episode.truncated),
    }
    if episode.success is not None:
        rows["next.success"] = last & episode.success
    rows |= {
        "timestamp": (frame / fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": np.full_like(frame, number),
        "index": frame + start,
        "task_index": np.full_like(frame, task),
    }
    return table | {key: (values, None) for key, values in rows.items()}


def _form(episode: Episode, seen: Observations, table: files.Columns) -> dict[str, Any]:
    """Returns what all episodes must share: the columns' names, and the images' shapes."""
    return {key: names for key, (_, names) in table.items()} | {
        key: np.shape(group_of(episode, name).images.get(label, ()))[1:]
        for key, (name, label) in seen.images.items()
    }


def _recorded(name: str, label: str, episode: Episode) -> np.ndarray:
    return group_of(episode, name).images[label][episode.settle_steps : episode.length]


def _rendered(painter: Renderer, views: dict[str, CameraLike], depth: bool) -> dict[str, Pictures]:
    found = {name: lerobot_pictures.rendered(painter, view, "rgb") for name, view in views.items()}
    for name, view in views.items() if depth else ():
        if f"{name}_depth" in views:
            raise InputError(
                f"The depth of the camera {name!r} would have the key of the camera "
                f"'{name}_depth'. Leave one out, with --camera (camera=)."
            )
        found[f"{name}_depth"] = lerobot_pictures.rendered(painter, view, "depth")
    return {f"{IMAGES}.{name}": each for name, each in found.items()}


def _entry(table: files.Columns, text: str) -> dict[str, Any]:
    index = table["index"][0]
    entry = {
        "episode_index": int(table["episode_index"][0][0, 0]),
        "tasks": [text],
        "length": len(index),
        "dataset_from_index": int(index[0, 0]),
        "dataset_to_index": int(index[-1, 0]) + 1,
        **files.prefixed("meta/episodes", files.place(0)),
    }
    for key, (values, _) in table.items():
        entry |= files.prefixed(f"stats/{key}", stats.of_rows(values))
    return entry


def _write_data(root: Path, tables: Iterable[files.Table], entries: list[dict]) -> None:
    """Fills one file at a time, so that no more than a file's images are in memory."""
    group, size, number = [], 0, 0
    for table, entry in zip(tables, entries, strict=True):
        group.append(table)
        size += sum(sum(map(len, x)) if isinstance(x, list) else x.nbytes for x in table.values())
        entry |= files.prefixed("data", files.place(number))
        if size > files.DATA_MEGABYTES << 20 or entry is entries[-1]:
            files.write_data(root, number, group)
            group, size, number = [], 0, number + 1


def _feature(values: np.ndarray, names: list[str] | None) -> dict[str, Any]:
    shape = [values.shape[1]]
    return {"dtype": values.dtype.name, "shape": shape, "names": names and list(map(_text, names))}
