"""`save_video`: episodes to files, in the format that the suffix names."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording, versions
from mjxroll.render import cameras
from mjxroll.render.browser.replay import Replay
from mjxroll.render.browser.server import check_installed
from mjxroll.render.cameras import CameraLike
from mjxroll.render.renderer import Mode, choose
from mjxroll.render.video import ffmpeg, writers
from mjxroll.render.video.film import Caption, Film, as_episodes
from mjxroll.render.video.folders import atomic_folder, check_folder, safe_name
from mjxroll.render.video.layout import LAYOUTS
from mjxroll.render.video.progress import progress_bar
from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import PathLike, as_path, atomic_file, check_writable
from mjxroll.support.printing import as_json

SUFFIXES = (".mp4", ".gif", ".png", ".npz", ".jsonl", ".html")
NOT_FOR_HTML = "is for pictures, and an .html is a 3D scene that the browser draws. Leave it out."

_SIDECAR, _SIDECAR_VERSION = "mjxroll video", 1
_GIF_FPS = 25


def save_video(
    path: PathLike,
    episodes: Episode | Iterable[Episode] | Recording,
    camera: CameraLike | Sequence[CameraLike] = None,
    *,
    width: int | None = None,
    height: int | None = None,
    fps: float | None = None,
    speed: float = 1.0,
    layout: str = "grid",
    mode: Mode = "rgb",
    quality: str = "default",
    renderer: str = "auto",
    overlays: bool = True,
    caption: Caption = False,
    overwrite: bool = False,
    sidecar: bool = True,
    progress: bool = True,
) -> list[Path]:
    """Renders episodes to a file, one frame at a time.

    Everything is checked before the first frame. A failure leaves no partial file, and an existing
    file unchanged. The arguments that are not listed here are those of `Film`.

    Args:
        path: The output, whose suffix chooses the format: `.mp4` or `.gif`; `name.png`, for a
            folder `name/` of numbered frames; `.npz`, for one array of frames, with true depths and
            ids; `.jsonl`, for each step's numbers; or `.html`, for a 3D replay of one episode,
            which has no sidecar and takes no `width`, `height`, `mode`, `renderer` or `caption`.
        layout: "grid", "row", "column", or "separate" for one file per episode and camera.
        overwrite: Whether to replace an existing file.
        sidecar: Whether to write metadata beside the output, under its name with `.json` added.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The paths that were written.
    """
    path = check_suffix(path)
    suffix = path.suffix.lower()
    choose("layout", layout, (*LAYOUTS, "separate"))
    found, views = as_episodes(episodes), cameras.as_list(camera)
    jobs = [(path, found, views)]
    if layout == "separate":
        jobs = _separate(path, found, views[:1] if suffix == ".jsonl" else views)
    targets = [check_target(name, overwrite, sidecar) for name, _, _ in jobs]
    if suffix == ".html":
        for_pixels = {
            "width": width is not None,
            "height": height is not None,
            "layout": layout not in ("grid", "separate"),
            "mode": mode != "rgb",
            "renderer": renderer != "auto",
            "caption": caption,
        }
        for option in filter(for_pixels.get, for_pixels):
            raise InputError(f"{path}: {option} {NOT_FOR_HTML}")
        replays = [
            Replay(*job[1:], fps=fps, speed=speed, quality=quality, overlays=overlays)
            for job in jobs
        ]
        with progress_bar(path.name, sum(map(len, replays)), progress) as count:
            for target, replay in zip(targets, replays, strict=True):
                page = replay.html(count)
                with atomic_file(target, overwrite) as scratch:
                    scratch.write_text(page, "utf-8")
        return targets

    def plan(chosen: list[Episode], seen_by: list[CameraLike], rate: float | None) -> Film:
        film = Film(
            chosen,
            seen_by,
            width=width,
            height=height,
            fps=rate,
            speed=speed,
            layout="grid" if layout == "separate" else layout,
            mode=mode,
            false_color=suffix != ".npz",
            quality=quality,
            renderer=renderer,
            overlays=overlays,
            caption=caption,
        )
        if suffix == ".gif" and rate is None and film.fps > _GIF_FPS:
            return plan(chosen, seen_by, _GIF_FPS)
        if suffix == ".gif" and film.fps > ffmpeg.GIF_FASTEST:
            raise InputError(
                f"{path}: a GIF cannot play at {film.fps:g} fps. "
                f"Choose {ffmpeg.GIF_FASTEST} or fewer, or .mp4."
            )
        return film

    films = [None if suffix == ".jsonl" else plan(*job[1:], fps) for job in jobs]
    total = sum(map(len, filter(None, films))) or sum(len(episode.qpos) for episode in found)
    with progress_bar(path.name, total, progress) as count:
        for (name, chosen, _), target, film in zip(jobs, targets, films, strict=True):
            # Both are written before either takes its name, so a full disk cannot part them.
            with contextlib.ExitStack() as stack:
                facts = sidecar and stack.enter_context(atomic_file(_sidecar(name), overwrite=True))
                if suffix == ".png":
                    place = atomic_folder(target, overwrite, writers.holds_only_frames)
                else:
                    place = atomic_file(target, overwrite)
                _write(stack.enter_context(place), suffix, chosen, film, count)
                if facts:
                    facts.write_text(as_json(_facts(chosen, film), indent=2) + "\n")
    return targets


def check_suffix(path: PathLike) -> Path:
    """Returns `path`, after checking that its suffix names a supported format."""
    path = as_path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"{path}: the suffix {path.suffix!r} is not a supported format. Use one of "
            f"{listing(SUFFIXES)}."
        )
    return path


def check_target(path: PathLike, overwrite: bool, sidecar: bool = True) -> Path:
    """Returns the file or folder to write for `path`, after checking that it is free."""
    path = check_suffix(path)
    if path.suffix.lower() == ".html":
        check_installed()
        sidecar = False
    if path.suffix.lower() == ".png":
        target = check_folder(path.with_suffix(""), overwrite, writers.holds_only_frames)
    else:
        target = check_writable(path, overwrite)
    beside = _sidecar(path)
    if sidecar:
        # One that outlived its video is no reason to refuse.
        check_writable(beside, overwrite or _is_sidecar(beside))
    for file in [path] * (target == path) + [beside] * sidecar:
        if file.is_dir():
            raise InputError(f"{file} is a folder. Choose another name.")
    return target


def _separate(
    path: Path, episodes: list[Episode], views: list[CameraLike]
) -> list[tuple[Path, list[Episode], list[CameraLike]]]:
    names, jobs = [], []
    for episode in episodes:
        for view, label in zip(views, cameras.labels(episode.model, views), strict=True):
            parts = [f"env{episode.env}_episode{episode.index}"] if len(episodes) > 1 else []
            parts += [safe_name(label)] if len(views) > 1 else []
            names.append("_".join([path.stem, *parts]))
            jobs.append(([episode], [view]))
    paths = [path.with_name(name + path.suffix) for name in cameras.unique_names(names)]
    return [(name, *job) for name, job in zip(paths, jobs, strict=True)]


def _write(
    scratch: Path,
    suffix: str,
    episodes: list[Episode],
    film: Film | None,
    count: Callable[[Iterable], Iterator],
) -> None:
    if film is None:
        writers.write_lines(scratch, count(itertools.chain(*map(writers.rows, episodes))))
        return
    with contextlib.closing(iter(film)) as drawn:
        if suffix == ".png":
            writers.write_pngs(scratch, count(drawn))
        elif suffix == ".npz":
            writers.write_arrays(scratch, count(drawn), film)
        else:
            encode = ffmpeg.write_gif if suffix == ".gif" else ffmpeg.write_mp4
            encode(scratch, count(drawn), film.fps)


def _facts(episodes: list[Episode], film: Film | None) -> dict[str, Any]:
    return {
        "versions": versions(),
        **episodes[0].metadata,
        "kind": _SIDECAR,
        "version": _SIDECAR_VERSION,
        "dt": episodes[0].dt,
        "episodes": [episode.describe() for episode in episodes],
        "video": film and film.describe(),
    }


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _is_sidecar(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes())["kind"] == _SIDECAR)
    except (OSError, ValueError, LookupError, TypeError):
        return False
