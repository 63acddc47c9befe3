"""A LeRobot dataset's pictures: videos, lossless images in its tables, and their calibration."""

import dataclasses
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mjxroll.adapters import lerobot_files as files
from mjxroll.adapters import lerobot_stats as stats
from mjxroll.data.recording.episode import Episode
from mjxroll.render.cameras import CameraLike
from mjxroll.render.renderer import Mode, Renderer, pose_at
from mjxroll.render.video import ffmpeg

_KEYFRAMES = 2  # as LeRobot's own videos have it, since training reads frames at random
_AXES = ["height", "width", "channels"]


@dataclasses.dataclass
class Pictures:
    """One feature of pictures, which is written episode by episode.

    Attributes:
        frames: Returns an episode's pictures, one for each row.
        shape: One picture's: `[height, width, 3]` for colour, and `[height, width]` for depth.
        is_video: Whether they go to a video. If not, they are files inside the table, with no loss.
    """

    frames: Callable[[Episode], Iterable[np.ndarray]]
    shape: tuple[int, ...]
    is_video: bool = False
    _tallies: list[np.ndarray] = dataclasses.field(default_factory=list)

    def write(
        self, root: Path, key: str, frames: Iterable[np.ndarray], entry: dict[str, Any], fps: int
    ) -> dict[str, Any]:
        """Adds the pictures to the episode's `entry`, and returns what they add to its table."""
        tallies: list[np.ndarray] = []
        frames, column = stats.tallied(frames, tallies), {}
        if self.is_video:
            place = files.place(entry["episode_index"])
            file = files.new_file(root, files.VIDEO_PATH.format(video_key=key, **place))
            ffmpeg.write_mp4(file, frames, fps, _KEYFRAMES)
            span = {"from_timestamp": 0.0, "to_timestamp": entry["length"] / fps}
            entry |= files.prefixed(f"videos/{key}", place | span)
        else:
            column[key] = list(map(_encoded, frames))
        self._tallies.append(stats.merged(tallies))
        entry |= files.prefixed(f"stats/{key}", stats.of_tally(self._tallies[-1], entry["length"]))
        return column

    def statistics(self, frames: int) -> stats.Stats:
        """Of all that were written."""
        return stats.of_tally(stats.merged(self._tallies), frames)

    def feature(self, fps: int) -> dict[str, Any]:
        """Returns its entry in `info.json`."""
        height, width, *colours = self.shape
        info: dict[str, Any] = {"is_depth_map": not colours} | (
            {} if colours else {"depth_unit": "m"}
        )
        if self.is_video:
            video = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p"}
            video |= {"fps": fps, "channels": 3, "is_depth_map": False}
            info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False}
        kind = "video" if self.is_video else "image"
        return {
            "dtype": kind,
            "shape": [height, width, *(colours or [1])],
            "names": _AXES,
            "info": info,
        }


def rendered(painter: Renderer, view: CameraLike, mode: Mode) -> Pictures:
    """Returns a camera's colour video, or its depth images."""
    # Framed on the model and not on the episode, as a live policy's pictures will be.
    fitted = painter.fit(view)

    def frames(episode: Episode) -> Iterator[np.ndarray]:
        for step in range(episode.settle_steps, episode.length):
            yield painter.render(pose_at(episode, step), fitted, mode=mode)

    is_colour = mode == "rgb"
    return Pictures(frames, (painter.height, painter.width, *[3] * is_colour), is_colour)


def calibration(painter: Renderer, name: str, view: CameraLike, episode: Episode) -> files.Columns:
    """Returns a camera's matrices, row by row. Their keys are not a policy's inputs in LeRobot."""
    steps = slice(episode.settle_steps, episode.length)
    found = painter.calibration(episode, painter.fit(view), envs=steps)
    result: files.Columns = {}
    for part in ("intrinsics", "camera_to_world"):
        matrices = getattr(found, part).astype(np.float32)
        cells = itertools.product(*map(range, matrices.shape[1:]))
        names = [f"{part}.{row}.{column}" for row, column in cells]
        result[f"calibration.{name}.{part}"] = matrices.reshape(len(matrices), -1), names
    return result


def _encoded(picture: np.ndarray) -> bytes:
    """Colour as PNG, and depth as a TIFF of floats, as LeRobot stores them."""
    file = io.BytesIO()
    if picture.ndim == 3:
        Image.fromarray(picture).save(file, "PNG")
    else:
        Image.fromarray(picture.astype(np.float32)).save(file, "TIFF", compression="tiff_deflate")
    return file.getvalue()
