"""`Film`: episodes and cameras as one stream of frames, at real-time speed."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mjxroll.data.recording.episode import Episode, check_positive
from mjxroll.data.recording.recording import Recording
from mjxroll.render import cameras, limits
from mjxroll.render.cameras import CameraLike
from mjxroll.render.renderer import MODES, Mode, check_options, choose
from mjxroll.render.video import layout
from mjxroll.render.video.renderer_pool import RendererPool, Shot
from mjxroll.support.errors import InputError

Caption = bool | str | Callable[[Episode, int], str]

_FASTEST_FPS = 60
_RESAMPLED_FPS = 50
_SHEET = 1280  # pixels, the longest side that tiles are shrunk to by default
_EMPTY = {"rgb": 0, "depth": 0, "segmentation": -1}


class Film:
    """A video of episodes, whose frames are rendered as it is iterated.

    `len(film)` is the number of frames, and `np.stack(list(film))` holds them all.

    Args:
        episodes: An `Episode`, several of them, or a `Recording`, which means its best episode.
            Shorter episodes hold their last frame.
        camera: A name, an id, "auto", a `Camera`, or a list of these. By default, the model's first
            camera that sees the robot from outside, or else "auto".
        width, height: The size of each tile in pixels. By default it is 640x480, and smaller when
            there are many tiles. If only one is given, the aspect ratio is 4:3.
        fps: Frames per second. By default there is one frame per step, or 50 fps if that would be
            over 60. The playback speed is the same at any fps, since each frame shows the nearest
            pose.
        speed: Simulated seconds per second of video; 0.25 is slow motion.
        layout: How tiles are arranged: "grid", "row" or "column".
        mode: "rgb", "depth" or "segmentation", as for `Renderer.render`.
        false_color: Whether to turn depth and segmentation into colour images.
        quality, renderer: As for `Renderer`.
        overlays: Whether to show the task's markers, such as the commanded velocity and the goal.
        caption: True to show the step, reward and return; or a string; or a function `f(episode,
            step) -> str`.

    Attributes:
        fps: Frames per second.
        times: `[frames]`, each frame's simulated time in seconds.
        shape, dtype: Those of one frame: uint8 `[height, width, 3]`, or `[height, width]` depths or
            ids.
    """

    def __init__(
        self,
        episodes: Episode | Iterable[Episode] | Recording,
        camera: CameraLike | Sequence[CameraLike] = None,
        *,
        width: int | None = None,
        height: int | None = None,
        fps: float | None = None,
        speed: float = 1.0,
        layout: str = "grid",
        mode: Mode = "rgb",
        false_color: bool = False,
        quality: str = "default",
        renderer: str = "auto",
        overlays: bool = True,
        caption: Caption = False,
    ) -> None:
        self._episodes, self._cameras = as_episodes(episodes), cameras.as_list(camera)
        self._labels = [cameras.labels(each.model, self._cameras) for each in self._episodes]
        if not (callable(caption) or isinstance(caption, bool | str | None)):
            raise InputError(f"caption is {caption!r}. Give True, a string, or f(episode, step).")
        choose("mode", mode, MODES)
        self._mode, self._caption = mode, caption
        self._coloured = mode == "rgb" or false_color
        if caption and not self._coloured:
            raise InputError(f"A caption would overwrite values of the {mode}. Leave it out.")
        self._grid, width, height = _grid_and_tile_size(
            layout, len(self._episodes), len(self._cameras), width, height
        )
        check_options(width, height, quality, renderer)
        self._options: dict[str, Any] = {
            "width": width,
            "height": height,
            "quality": quality,
            "renderer": renderer,
            "overlays": overlays,
        }
        channels, self.dtype = MODES["rgb" if self._coloured else mode]
        self.shape = (self._grid[0] * height, self._grid[1] * width, *channels)
        fix = "Choose fewer tiles, smaller ones, or a file for each with the layout 'separate'."
        limits.check_frame(self.shape[1], self.shape[0], fix)

        self._speed = check_positive("Video", "speed", speed)
        native = self._speed / min(episode.dt for episode in self._episodes)
        usual = native if native <= _FASTEST_FPS + 1e-6 else _RESAMPLED_FPS
        self.fps = usual if fps is None else check_positive("Video", "fps", fps)
        seconds = max(episode.seconds for episode in self._episodes)
        intervals = seconds * self.fps / self._speed
        limits.check_timing(self.fps, intervals + 1)
        count = math.floor(intervals + 1e-6) + 1
        self.times = np.arange(max(count, 2 if seconds else 1)) * self._speed / self.fps
        self.times[-1] = seconds  # how it ended is never skipped
        self._renderer_name: str | None = None

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Generator[np.ndarray, None, None]:
        shots = [(episode, camera) for episode in self._episodes for camera in self._cameras]
        labels = [label for each in self._labels for label in each]
        tiles = [_Tile(self, shot[0], label) for shot, label in zip(shots, labels, strict=True)]
        pictures = sum(min(len(self), episode.length + 1) for episode, _ in shots)
        empty = 0 if self._coloured else _EMPTY[self._mode]
        with RendererPool(shots, self._mode, self._options, pictures) as pool:
            self._renderer_name = pool.renderer_name
            images = pool.render(itertools.chain.from_iterable(self._changes(shots)))
            for changes in self._changes(shots):
                for index, step in changes:
                    tiles[index].show(next(images), step)
                yield layout.tile([tile.image for tile in tiles], *self._grid, empty)

    def describe(self) -> dict[str, Any]:
        """Returns the video's settings for JSON. `renderer` is None until a frame is rendered."""
        return {
            "frames": len(self),
            "fps": self.fps,
            "speed": self._speed,
            "width": self.shape[1],
            "height": self.shape[0],
            "grid": list(self._grid),
            "cameras": self._labels[0],
            "mode": self._mode,
            "quality": self._options["quality"],
            "renderer": self._renderer_name,
        }

    def _changes(self, shots: list[Shot]) -> Iterator[list[tuple[int, int]]]:
        """For each frame, the tiles that move on and their steps. A held pose is rendered once."""
        shown = [-1] * len(shots)
        for time in self.times:
            steps = [step_at(episode, time) for episode, _ in shots]
            yield [(index, step) for index, step in enumerate(steps) if step != shown[index]]
            shown = steps

    def _text(self, episode: Episode, step: int, camera: str) -> str:
        if callable(self._caption):
            return str(self._caption(episode, step))
        if isinstance(self._caption, str):
            return self._caption
        who = [f"env {episode.env}", f"episode {episode.index}"] if len(self._episodes) > 1 else []
        who += [camera] if len(self._cameras) > 1 else []
        settle = episode.settle_steps
        what = ["settling" if step < settle else f"step {step - settle}/{episode.length - settle}"]
        raw = episode.raw_reward
        if raw is not None and step > settle:
            what += [f"reward {raw[step - 1]:z.3f}", f"return {raw[settle:step].sum():z.2f}"]
        return "\n".join(layout.FIELD_GAP.join(line) for line in (who, what) if line)


class _Tile:
    """One episode through one camera, and its latest image."""

    def __init__(self, film: Film, episode: Episode, label: str) -> None:
        self._film, self._episode, self._label = film, episode, label
        self.image, self._typical_depth = np.zeros(0), 0.0

    def show(self, image: np.ndarray, step: int) -> None:
        film = self._film
        if film._coloured and film._mode == "depth":
            # Fixed by the first frame, so that a grey means one distance throughout.
            self._typical_depth = self._typical_depth or _typical(image)
            image = layout.depth_colours(image, self._typical_depth)
        elif film._coloured and film._mode == "segmentation":
            image = layout.segment_colours(image)
        if film._caption:
            image = layout.captioned(image, film._text(self._episode, step, self._label))
        self.image = image


def step_at(episode: Episode, time: float) -> int:
    """Returns the index of the episode's pose that is nearest to `time`, in seconds."""
    return min(math.floor(time / episode.dt + 0.5), episode.length)


def as_episodes(episodes: Any) -> list[Episode]:
    """One episode or several, as a list."""
    if isinstance(episodes, Recording):
        return [episodes.best()]
    found = list(episodes) if isinstance(episodes, Iterable) else [episodes]
    if not found:
        raise InputError("There is no episode to render. Give at least one.")
    if not all(isinstance(episode, Episode) for episode in found):
        raise InputError(
            f"Cannot render a {type(episodes).__name__}. Give Recording(env, "
            "traj).episode(env=0), a list of episodes, or Episode.from_qpos(model, qpos) for a "
            "plain array."
        )
    return found


def _grid_and_tile_size(
    name: str, episodes: int, views: int, width: int | None, height: int | None
) -> tuple[tuple[int, int], int, int]:
    """The rows and columns, and a tile's width and height."""
    choose("layout", name, layout.LAYOUTS)
    rows, columns = grid = layout.grid_shape(name, episodes, views)
    if height is not None:
        height = limits.check_side("height", height)
        return grid, limits.check_side("width", height * 4 // 3 if width is None else width), height
    if width is None:
        scale = min(1, _SHEET / (640 * columns), _SHEET / (480 * rows))
        width = max(160, int(80 * scale) * 8)
    width = limits.check_side("width", width)
    return grid, width, max(1, width * 3 // 4)


def _typical(depth: np.ndarray) -> float:
    nearer = depth[depth < depth.max()]
    return float(np.median(nearer if nearer.size else depth))
