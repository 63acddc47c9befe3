"""Decodes a LeRobot dataset's pictures: colour as bytes, and depth in metres."""

import io
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mjxroll.data.demos.dataset import Size, resized

Spec = dict[str, Any]
"""A feature's entry in `info.json`."""

_DEPTH_LEVELS = 4095
_VIDEO_SIZE = re.compile(rb"Stream #.*Video: .*, ([0-9]+)x([0-9]+)")


def form(spec: Spec) -> tuple[tuple[int, ...], Any]:
    """Returns the shape and dtype of a decoded picture. Some datasets list the channels first."""
    shape, names = tuple(spec["shape"]), spec.get("names") or [""]
    is_first = len(shape) == 3 and shape[0] <= 4 and (shape[2] > 4 or "channel" in str(names[0]))
    size = shape[1:] if is_first else shape[:2]
    return (size, np.float32) if _is_depth(spec) else ((*size, 3), np.uint8)


def decoded(content: bytes, spec: Spec, size: Size | None) -> np.ndarray:
    """Decodes an image file."""
    image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "TIFF", "WEBP"))
    _check_size(image.size, spec)
    is_wide = image.mode.startswith(("I", "F"))
    if is_wide != _is_depth(spec):
        wanted = (
            "8-bit pictures, as is_depth_map is not set" if is_wide else "16-bit or float depth"
        )
        raise ValueError(f"a feature has pictures of mode {image.mode}, but must have {wanted}")
    if not is_wide:
        return resized(np.asarray(image.convert("RGB")), size)
    unit = _facts(spec).get("depth_unit") or ("m" if image.mode == "F" else "mm")
    return resized(np.asarray(image, np.float32) / {"m": 1, "mm": 1000}[unit], size)


def played(
    path: Path, spec: Spec, fps: float, wanted: Mapping[int, int], size: Size | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields `wanted[position]` and the picture, for each of those positions in a video."""
    import imageio_ffmpeg

    is_depth, shape, last = _is_depth(spec), form(spec)[0], max(wanted)
    pixels, dtype = ("gray12le", "<u2") if is_depth else ("rgb24", "u1")
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-noautorotate"]
    # With the format stated, ffmpeg cannot take the file for a playlist of other addresses.
    command += ["-f", "mp4", "-i", f"file:{path}"]
    # The filter goes by timestamps. Where LeRobot has joined episodes, the durations are wrong.
    command += f"-vf fps={fps} -frames:v {last + 1} -f rawvideo -pix_fmt {pixels} -".split()
    length = math.prod(shape) * np.dtype(dtype).itemsize
    with (
        tempfile.TemporaryDirectory(prefix="mjxroll-") as folder,
        Path(folder, "log").open("wb") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdout is not None
        for position in range(last + 1):
            content = process.stdout.read(length)
            if not position and (found := _VIDEO_SIZE.search(Path(log.name).read_bytes())):
                _check_size((int(found[1]), int(found[2])), spec)
            if len(content) < length:
                raise ValueError(f"ffmpeg finds {position} frames, and {last + 1} are needed")
            if position in wanted:
                picture = np.frombuffer(content, dtype).reshape(shape)
                yield (
                    wanted[position],
                    resized(_metres(picture, spec) if is_depth else picture, size),
                )


def _facts(spec: Spec) -> dict[str, Any]:
    return {**(spec.get("video_info") or {}), **(spec.get("info") or {})}


def _is_depth(spec: Spec) -> bool:
    return any(_facts(spec).get(name) for name in ("is_depth_map", "video.is_depth_map"))


def _check_size(found: tuple[int, int], spec: Spec) -> None:
    height, width = form(spec)[0][:2]
    if tuple(found) != (width, height):
        raise ValueError("its pictures are {}x{}, not {}x{}".format(*found, width, height))


def _metres(levels: np.ndarray, spec: Spec) -> np.ndarray:
    """A depth video's levels are evenly spaced in the depth, or in log(depth + shift)."""
    facts, fraction = _facts(spec), levels / np.float32(_DEPTH_LEVELS)
    near, far = facts["video.depth_min"], facts["video.depth_max"]
    if not facts["video.use_log"]:
        return near + (far - near) * fraction
    shift = facts["video.shift"]
    return (near + shift) * ((far + shift) / (near + shift)) ** fraction - shift
