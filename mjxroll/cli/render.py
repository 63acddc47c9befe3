"""`mjxroll render`, which renders a saved recording."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from mjxroll.cli import flags
from mjxroll.cli.flags import CAMERAS, PICTURE, option, refuse_unused
from mjxroll.cli.output import counted, say, say_json
from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.render.cameras import Camera, CameraLike
from mjxroll.render.video.save import NOT_FOR_HTML, check_suffix, check_target, save_video
from mjxroll.support.errors import InputError
from mjxroll.support.files import as_path

_GRID_EPISODES = 64
_FOR_PIXELS = ("--width", "--height", "--layout", "--mode", "--renderer", "--caption")
_EPISODES, _POSES = "Episodes", "Poses from an .npy"


def render_command(
    context: typer.Context,
    recording: Annotated[
        Path,
        typer.Argument(
            metavar="RECORDING", help="A saved recording (.npz), or an .npy of [time, nq] poses."
        ),
    ],
    out: Annotated[
        Path | None,
        option(
            "PATH",
            "The output file: .mp4, .gif, .png (a folder of frames), .npz (frames as an array), "
            ".jsonl, or .html (a 3D replay).",
            show_default="the recording's name with .mp4",
        ),
    ] = None,
    env: Annotated[
        list[int] | None,
        option("N", "Use only this env's episodes. Can be repeated.", section=_EPISODES),
    ] = None,
    episode: Annotated[
        str,
        option(
            "WHICH",
            "Which episodes: best or worst by return, all, or an episode's index within its env.",
            section=_EPISODES,
        ),
    ] = "best",
    limit: Annotated[
        int | None, option("N", "Render at most this many episodes.", section=_EPISODES, min=1)
    ] = None,
    settling: Annotated[
        bool,
        option(
            None, "Include the settling steps before each episode.", "--settling", section=_EPISODES
        ),
    ] = False,
    camera: flags.Cameras = None,
    track: Annotated[
        str | None, option("BODY", "Add a camera that follows this body.", section=CAMERAS)
    ] = None,
    distance: Annotated[
        float | None,
        option("METRES", "The added camera's distance from its target.", section=CAMERAS),
    ] = None,
    azimuth: Annotated[
        float | None,
        option(
            "DEGREES",
            "The added camera's heading: 0 looks along x, and 90 along y.",
            section=CAMERAS,
        ),
    ] = None,
    elevation: Annotated[
        float | None,
        option("DEGREES", "The added camera's tilt: -90 looks straight down.", section=CAMERAS),
    ] = None,
    width: Annotated[
        int | None,
        option(
            "PIXELS",
            "The width of each tile.",
            section=PICTURE,
            show_default="640, or less for many tiles",
        ),
    ] = None,
    height: Annotated[
        int | None,
        option(
            "PIXELS", "The height of each tile.", section=PICTURE, show_default="3/4 of the width"
        ),
    ] = None,
    fps: Annotated[
        float | None,
        option(
            "RATE", "Frames per second. It does not change the playback speed.", section=PICTURE
        ),
    ] = None,
    speed: Annotated[
        float,
        option(
            "FACTOR",
            "The playback speed: 1 is real time, and 0.25 is slow motion.",
            section=PICTURE,
        ),
    ] = 1.0,
    layout: Annotated[
        str,
        option(
            "NAME",
            "How to arrange the tiles: grid, row, column, or separate for one file each.",
            section=PICTURE,
        ),
    ] = "grid",
    mode: Annotated[
        str, option("NAME", "The image type: rgb, depth or segmentation.", section=PICTURE)
    ] = "rgb",
    quality: flags.QualityFlag = "default",
    renderer: flags.RendererName = "auto",
    overlays: flags.Overlays = True,
    caption: Annotated[
        bool, option(None, "Show the step, reward and return.", "--caption", section=PICTURE)
    ] = False,
    model: Annotated[
        str | None, option("FILE", "The model that the poses in an .npy belong to.", section=_POSES)
    ] = None,
    dt: Annotated[
        float | None,
        option(
            "SECONDS",
            "The time between poses.",
            section=_POSES,
            show_default="the model's timestep",
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Render a recording as a video, frames, a 3D replay or JSON Lines. Nothing is simulated."""
    recording = as_path(recording)
    out = check_suffix(out or Path(f"{recording.stem}.mp4"))
    if out.exists() and recording.exists() and out.samefile(recording):
        raise InputError(f"--out {out} is the recording itself. Choose another name.")
    if out.suffix.lower() == ".jsonl":
        picture_flags = flags.changed(context, CAMERAS, PICTURE)
        picture_flags["--layout"] &= layout != "separate"
        refuse_unused(picture_flags, "is for pictures, and a .jsonl holds numbers. Leave it out.")
    if out.suffix.lower() == ".html":
        picture_flags = flags.changed(context, PICTURE)
        picture_flags["--layout"] &= layout != "separate"
        refuse_unused({flag: picture_flags[flag] for flag in _FOR_PIXELS}, NOT_FOR_HTML)
    if layout != "separate":
        check_target(out, overwrite)
    if model is not None or dt is not None or recording.suffix.lower() == ".npy":
        picks = {
            "--env": env,
            "--episode": episode != "best",
            "--limit": limit,
            "--settling": settling,
        }
        episodes = [_from_array(recording, model, dt)]
        refuse_unused(picks, "picks from a recording, and an .npy is one episode. Leave it out.")
    else:
        episodes = _pick(Recording.load(recording), env or None, episode, limit, settling)
    tiled = layout != "separate" and out.suffix.lower() not in (".jsonl", ".html")
    if tiled and limit is None and len(episodes) > _GRID_EPISODES:
        raise InputError(
            f"That is {len(episodes)} episodes in one picture. Choose fewer with --env or --limit, "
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
        mode=mode,  # type: ignore[arg-type]
        quality=quality,
        renderer=renderer,
        overlays=overlays,
        caption=caption,
        overwrite=overwrite,
    )
    if as_json:
        facts = [episode.describe() for episode in episodes]
        say_json({"files": list(map(str, written)), "episodes": facts})
    else:
        say(wrote(written, episodes))


def _pick(
    recording: Recording, envs: list[int] | None, which: str, limit: int | None, settling: bool
) -> list[Episode]:
    if which in ("best", "worst"):
        first = recording.best if which == "best" else recording.worst
        if limit is None:
            return [first(env, settling=settling) for env in envs or [None]]  # type: ignore[list-item]
        return recording.episodes(envs, order=which, limit=limit, settling=settling)  # type: ignore[arg-type]
    if which == "all":
        return recording.episodes(envs, limit=limit, settling=settling)
    try:
        index = int(which)
    except ValueError:
        raise InputError(
            f"--episode is {which!r}. Give best, worst, all, or a number such as 0."
        ) from None
    chosen = (envs or list(range(min(limit or 1, recording.num_envs))))[:limit]
    return [recording.episode(env, index, settling=settling) for env in chosen]


def _from_array(path: Path, model: str | None, dt: float | None) -> Episode:
    if model is None or path.suffix.lower() != ".npy":
        raise InputError(
            f"{path}: --model and --dt go with an .npy of [time, nq] poses, which needs --model. "
            "A recording contains its own model and dt."
        )
    try:
        qpos = np.lib.format.open_memmap(path, "r")  # so a false header allocates nothing
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} ({error}). Save it with numpy.save.") from None
    return Episode.from_qpos(model, np.array(qpos), dt)


def wrote(paths: list[Path], episodes: list[Episode], note: str = "") -> str:
    """Returns a sentence that says which episodes were written to which files."""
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
