"""`mjxroll render`, and the writing of `mjxroll rollout --out`."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from mjxroll.cli.flags import AsJson, Overwrite
from mjxroll.data.episode import Episode
from mjxroll.data.recording import Recording
from mjxroll.errors import InputError
from mjxroll.files import PathLike
from mjxroll.render import Camera, save_video
from mjxroll.render.cameras import CameraLike
from mjxroll.render.video import check_suffix, check_target

_GRID_EPISODES = 64


def option(text: str, panel: str | None = None, *names: str, **more: Any) -> Any:
    """A flag, with its help and the panel of `--help` that shows it."""
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


_WHICH, _VIEW, _PICTURE = "Episodes", "Cameras", "Picture"

Cameras = Annotated[
    list[str] | None, option("A camera of the model, or 'auto'. Repeat for several.", _VIEW)
]
Quality = Annotated[str, option("draft, default or high.", _PICTURE)]
RendererName = Annotated[str, option("auto, opengl or rays (needs no OpenGL).", _PICTURE)]


def render(
    recording: Annotated[
        Path, typer.Argument(help="A saved recording (.npz), or an .npy of qpos with --model.")
    ],
    out: Annotated[
        Path | None,
        option(
            ".mp4, .gif, .png (a folder of frames), .npz (frames as an array) or .jsonl.",
            show_default="the recording's name with .mp4",
        ),
    ] = None,
    env: Annotated[list[int] | None, option("Only this env. Repeat for several.", _WHICH)] = None,
    episode: Annotated[
        str, option("best, worst, all, or an env's episode by its number, from 0.", _WHICH)
    ] = "best",
    count: Annotated[int | None, option("Draw this many episodes.", _WHICH, min=1)] = None,
    settling: Annotated[bool, option("Show the settling steps too.", _WHICH)] = False,
    model: Annotated[str | None, option("The model of an .npy of qpos.", _WHICH)] = None,
    dt: Annotated[float | None, option("Seconds between the rows of an .npy.", _WHICH)] = None,
    camera: Cameras = None,
    track: Annotated[str | None, option("Add a camera that follows this body.", _VIEW)] = None,
    distance: Annotated[float | None, option("That camera's, in metres.", _VIEW)] = None,
    azimuth: Annotated[float | None, option("Degrees; 90 looks along y.", _VIEW)] = None,
    elevation: Annotated[float | None, option("Degrees; -90 looks down.", _VIEW)] = None,
    width: Annotated[int | None, option("Of each tile.", _PICTURE, show_default="640")] = None,
    height: Annotated[int | None, option("Of each tile.", _PICTURE, show_default="480")] = None,
    fps: Annotated[float | None, option("Frames a second; the speed stays.", _PICTURE)] = None,
    speed: Annotated[float, option("0.25 is slow motion.", _PICTURE)] = 1.0,
    layout: Annotated[str, option("grid, row, column or separate (files).", _PICTURE)] = "grid",
    output: Annotated[str, option("rgb, depth or segmentation.", _PICTURE)] = "rgb",
    quality: Quality = "default",
    renderer: RendererName = "auto",
    overlays: Annotated[bool, option("Draw commands and goals.", _PICTURE)] = True,
    caption: Annotated[bool, option("Write the step and reward on it.", _PICTURE)] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Turn a recording into a video, frames or JSON Lines. Nothing is simulated."""
    out = check_suffix(out or Path(f"{recording.stem}.mp4"))
    if out.exists() and recording.exists() and out.samefile(recording):
        raise InputError(f"--out {out} is the recording itself. Choose another name.")
    if layout != "separate":
        check_target(out, overwrite)
    if model is not None or dt is not None or recording.suffix.lower() == ".npy":
        episodes = [_from_array(recording, model, dt)]
    else:
        episodes = _pick(Recording.load(recording), env or None, episode, count, settling)
    tiled = layout != "separate" and out.suffix.lower() != ".jsonl"
    if tiled and count is None and len(episodes) > _GRID_EPISODES:
        raise InputError(
            f"That is {len(episodes)} episodes in one picture. Choose fewer with --env or --count, "
            "or pass --layout separate."
        )
    views: list[CameraLike] = list(camera or [])
    if any(value is not None for value in (track, distance, azimuth, elevation)):
        views.append(Camera(track=track, distance=distance, azimuth=azimuth, elevation=elevation))
    written = save_video(
        out,
        episodes,
        views or None,
        width=width,
        height=height,
        fps=fps,
        speed=speed,
        layout=layout,
        output=output,  # type: ignore[arg-type]
        quality=quality,
        renderer=renderer,
        overlays=overlays,
        caption=caption,
        overwrite=overwrite,
    )
    if as_json:
        facts = [episode.describe() for episode in episodes]
        typer.echo(json.dumps({"files": list(map(str, written)), "episodes": facts}))
    else:
        typer.echo(_wrote(written, episodes))


def check_output(out: PathLike, overwrite: bool) -> None:
    """Refuses a suffix that names no format, or a name that is taken, before any work."""
    out = check_suffix(out)
    check_target(out, overwrite, sidecar=out.suffix.lower() != ".npz")


def write_output(
    recording: Recording, out: PathLike, overwrite: bool, camera: Any = None, **options: Any
) -> str:
    """Saves the whole recording as `.npz`, or its best episode in any other format.

    Returns a sentence that says what was written. `options` are those of `save_video`.
    """
    out = check_suffix(out)
    if out.suffix.lower() == ".npz":
        recording.save(out, overwrite=overwrite)
        return f"Wrote {out}: {counted(len(recording), 'episode')}."
    episodes = [recording.best()]
    written = save_video(out, episodes, camera or None, overwrite=overwrite, **options)
    return _wrote(written, episodes, f" (the best of {len(recording)})" * (len(recording) > 1))


def counted(count: int, noun: str) -> str:
    """Such as "1 episode" or "2 episodes"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def _pick(
    recording: Recording, envs: list[int] | None, which: str, count: int | None, settling: bool
) -> list[Episode]:
    if which in ("best", "worst"):
        first = recording.best if which == "best" else recording.worst
        if count is None:
            return [first(env, settling=settling) for env in envs or [None]]  # type: ignore[list-item]
        return recording.episodes(envs, order=which, limit=count, settling=settling)  # type: ignore[arg-type]
    if which == "all":
        return recording.episodes(envs, limit=count, settling=settling)
    try:
        index = int(which)
    except ValueError:
        raise InputError(
            f"--episode is {which!r}. Give best, worst, all, or a number such as 0."
        ) from None
    chosen = (envs or list(range(min(count or 1, recording.num_envs))))[:count]
    return [recording.episode(env, index, settling=settling) for env in chosen]


def _from_array(path: Path, model: str | None, dt: float | None) -> Episode:
    if model is None or path.suffix.lower() != ".npy":
        raise InputError(
            f"{path}: --model and --dt go with an .npy of [time, nq] poses, which needs --model. "
            "A recording holds its own."
        )
    try:
        qpos = np.load(path.expanduser(), allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} ({error}). Save it with numpy.save.") from None
    return Episode.from_qpos(model, qpos, dt)


def _wrote(paths: list[Path], episodes: list[Episode], note: str = "") -> str:
    where = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    first = episodes[0]
    if len(episodes) > 1:
        return f"Wrote {where}: {len(episodes)} episodes."
    steps = counted(first.length, "step")
    if first.reward is None:
        return f"Wrote {where}: {steps}."
    return (
        f"Wrote {where}: env {first.env}, episode {first.index}{note}, {steps}, "
        f"return {first.episode_return:.4g}."
    )
