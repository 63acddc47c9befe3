"""Shows episodes in Jupyter and Colab. mediapy and Matplotlib are imported on first use."""

import base64
import contextlib
import html
import io
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.render.browser.replay import Replay
from mjxroll.render.cameras import CameraLike
from mjxroll.render.video import ffmpeg
from mjxroll.render.video.film import Film, as_episodes
from mjxroll.support.errors import InputError
from mjxroll.support.files import writing
from mjxroll.support.printing import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH = 480
_FPS = 25  # half the wait and half the notebook's size, against a frame a step at 50 Hz


def show_video(
    episodes: Episode | Iterable[Episode] | Recording,
    camera: CameraLike | Sequence[CameraLike] = None,
    **options: Any,
) -> None:
    """Plays one episode, or several as tiles, in a notebook.

    The arguments are those of `Film`. By default, one episode is 480x360 pixels, and the frame rate
    is at most 25 fps.
    """
    from IPython import display

    display.display(display.HTML(_video_html(episodes, camera=camera, **options)))


def show_3d(episode: Episode, camera: CameraLike = None, **options: Any) -> None:
    """Shows an episode's 3D replay in a notebook, in a frame that holds the whole page."""
    from IPython import display

    page = html.escape(Replay([episode], camera, **options).html())
    frame = f'<iframe srcdoc="{page}" width="100%" height="480" style="border:none"></iframe>'
    display.display(display.HTML(f"<div>{frame}</div>"))  # IPython warns of a bare iframe


def _video_html(episodes: Any, **options: Any) -> str:
    """A `<video>` element that holds its own data."""
    import mediapy

    episodes = as_episodes(episodes)
    if len(episodes) == 1 and options.get("width") is options.get("height") is None:
        options["width"] = _WIDTH
    options["false_color"] = True
    if options.get("fps") is None:
        options["fps"] = min(_FPS, Film(episodes, **options).fps)
    film = Film(episodes, **options)
    # Encoded here, since mediapy's own writer needs an ffmpeg on PATH.
    with tempfile.TemporaryDirectory(prefix="mjxroll-") as folder:
        path = Path(folder, "episode.mp4")
        with writing(path), contextlib.closing(iter(film)) as frames:
            ffmpeg.write_mp4(path, frames, film.fps)
        data = path.read_bytes()
    title = html.escape(_title(episodes[0])) if len(episodes) == 1 else None
    return str(mediapy.html_from_compressed_video(data, film.shape[1], film.shape[0], title=title))


def episode_html(episode: Episode) -> str:
    """The video, and beside it the reward terms."""
    parts = [_video_html(episode)]
    if episode.reward is not None:
        from matplotlib.figure import Figure

        # Not through pyplot, which would show the figure a second time.
        figure, image = Figure(figsize=(5.6, 3.6), layout="constrained"), io.BytesIO()
        plot_rewards(episode, figure.subplots())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
            figure.savefig(image, format="png", dpi=100)
        data = base64.b64encode(image.getvalue()).decode()
        parts.append(f'<img alt="Reward terms over time" src="data:image/png;base64,{data}"/>')
    style = "display:flex; flex-wrap:wrap; gap:1em; align-items:flex-end"
    return f'<div style="{style}">{"".join(parts)}</div>'


def plot_rewards(episode: Episode, axes: "Axes | None" = None) -> "Axes":
    """Plots the reward and each reward term against time, on `axes` or on new ones."""
    if episode.reward is None:
        raise InputError(
            "This episode holds poses only. Take one from a Recording to plot rewards."
        )
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    seconds = (np.arange(episode.length) + 1 - episode.settle_steps) * episode.dt
    marker = "." if episode.length == 1 else None
    lines = axes.plot(seconds, episode.reward, color="black", linewidth=2, marker=marker)
    for i, values in enumerate(episode.reward_terms.values()):
        dashes = ("-", "--", ":")[i // 10 % 3]  # there are ten colours
        lines += axes.plot(seconds, values, linewidth=1, linestyle=dashes, marker=marker)
    # Named afterwards: Matplotlib drops a label that starts with "_", and reads "$" as mathematics.
    blank = [" "] * len(lines)
    legend = axes.legend(lines, blank, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    for text, name in zip(legend.get_texts(), ["reward", *episode.reward_terms], strict=True):
        text.set(text=printable(name), parse_math=False)
    axes.set(xlabel="time (s)", ylabel="reward per step")
    return axes


def _title(episode: Episode) -> str:
    if episode.reward is None:
        return f"{episode.length} steps"
    task = episode.metadata.get("task")
    return (
        f"{f'{task}: ' if task else ''}env {episode.env}, episode {episode.index}, "
        f"{episode.length} steps, return {episode.episode_return:.4g}"
    )
