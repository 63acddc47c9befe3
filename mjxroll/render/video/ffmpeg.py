"""Streams frames to the ffmpeg that `imageio-ffmpeg` ships, so that none need be installed."""

import contextlib
import errno
import itertools
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from mjxroll.support.errors import InputError
from mjxroll.support.files import writing

GIF_FASTEST = 50
"""Browsers slow down a GIF whose frames are under a fiftieth of a second."""


def write_mp4(
    path: Path, frames: Iterable[np.ndarray], fps: float, keyframes: int | None = None
) -> None:
    """H.264 that any browser plays. That needs even sides, so an odd one repeats its last line."""

    def even(frame: np.ndarray) -> np.ndarray:
        odd = (0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)
        return np.pad(frame, odd, mode="edge") if np.any(odd) else frame

    options = "-c:v libx264 -preset veryfast -crf 18 -pix_fmt yuv420p -movflags +faststart"
    # Untagged, a player guesses the colour matrix from the picture's size.
    options += " -colorspace smpte170m -color_range tv"
    options += f" -g {keyframes} -bf 0" if keyframes else ""
    _encode(map(even, frames), fps, [*options.split(), "-f", "mp4", _file(path)])


def write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """One palette for all frames, found from a lossless copy on disk rather than in memory."""
    with tempfile.TemporaryDirectory(prefix="mjxroll-") as folder:
        copy, palette = _file(Path(folder, "frames.nut")), _file(Path(folder, "palette.nut"))
        with writing(f"the GIF's frames to {Path(folder).parent} (TMPDIR)"):
            _encode(frames, fps, ["-c:v", "libx264rgb", "-qp", "0", "-preset", "ultrafast", copy])
            _run(["-i", copy, "-vf", "palettegen", "-c:v", "rawvideo", palette])
        paint = ["-lavfi", "paletteuse=dither=bayer:bayer_scale=5:diff_mode=rectangle"]
        _run(["-i", copy, "-i", palette, *paint, "-f", "gif", _file(path)])


def _encode(frames: Iterable[np.ndarray], fps: float, output: list[str]) -> None:
    frames = iter(frames)
    first = next(frames)
    rate = Fraction(fps).limit_denominator(100_000)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -framerate {rate}"
    _run([*source.split(), "-i", "pipe:0", *output], itertools.chain([first], frames))


def _run(arguments: list[str], frames: Iterable[np.ndarray] = ()) -> None:
    # The log is a file, since a pipe that nobody reads would fill and stall the encoder.
    with tempfile.TemporaryFile() as log:
        command = [_executable(), "-y", "-nostdin", "-loglevel", "error", *arguments]
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        except OSError as error:
            raise InputError(
                f"Cannot run ffmpeg at {command[0]}: {error.strerror}. Unset IMAGEIO_FFMPEG_EXE, "
                "or reinstall imageio-ffmpeg."
            ) from None
        assert process.stdin is not None
        try:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                for frame in frames:
                    process.stdin.write(np.ascontiguousarray(frame).data)
            process.wait()
        finally:
            process.kill()  # does nothing once it has ended
            process.wait()
        if process.returncode:
            log.seek(0)
            raise _failure(process.returncode, log.read().decode(errors="replace"))


def _failure(status: int, log: str) -> Exception:
    """A full disk as the `OSError` that any other writer gives; else ffmpeg's own words."""
    if -status == getattr(signal, "SIGXFSZ", None):
        return OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    for code in (errno.ENOSPC, errno.EDQUOT):
        # ffmpeg exits with the negated code, which tells even if there was no room for its log.
        if status == 256 - code or os.strerror(code) in log:
            return OSError(code, os.strerror(code))
    said = " ".join(log.split())[-400:] or f"status {status}"
    return InputError(f"ffmpeg could not write the video ({said}). Write .png frames instead.")


def _executable() -> str:
    import imageio_ffmpeg

    try:
        return str(imageio_ffmpeg.get_ffmpeg_exe())
    except RuntimeError:
        raise InputError(
            "imageio-ffmpeg has no ffmpeg for this platform. Install ffmpeg, or write .png frames."
        ) from None


def _file(path: Path) -> str:
    """Returns `path` as a `file:` URL, so that ffmpeg cannot read it as an option or a protocol."""
    return f"file:{path.absolute()}"
