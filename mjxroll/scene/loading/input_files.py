"""Finds the file of an asset, a mesh or an image, checks its size, and decodes an image."""

import os
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from mjxroll.scene.loading.model_source import package_file
from mjxroll.support.errors import InputError
from mjxroll.support.files import as_path, check_readable
from mjxroll.support.paths import suggest_files

MAX_PIXELS = 70_000_000
"""An image or a height map of 8,193 by 8,193 fits."""

_PACKAGE_URL = "package://"


def find(location: Any, suffixes: tuple[str, ...] = ()) -> Path:
    """Returns the readable file at a path or `package://` URL.

    For a missing one, it suggests files with `suffixes`, or by default with the same suffix.
    """
    if isinstance(location, str) and location.startswith(_PACKAGE_URL):
        location = package_file(location.removeprefix(_PACKAGE_URL))
    path = as_path(location)
    if not os.path.isfile(path):
        is_folder = os.path.isdir(path)
        fault = f"{path} is a folder, not a file" if is_folder else f"There is no file {path}"
        folder, name = (path, "") if is_folder else (path.parent, path.name)
        suffixes = suffixes or (Path(name).suffix.lower(),)
        raise InputError(f"{fault}. {suggest_files(folder, name, suffixes)}")
    check_readable(path)
    return path


def read_bytes(path: Path, limit: int, fix: str) -> bytes:
    """Returns a file's content, unless it has over `limit` bytes. `fix` ends that message."""
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size:,} bytes, and the limit is {limit:,}. {fix}")
    return path.read_bytes()


def read_image(path: Path) -> Image.Image:
    """Decodes an image the way up that a viewer shows it.

    `info["has_lost_bits"]` is whether it had 16 bits for each colour, of which Pillow keeps 8.
    """
    try:
        # Given a path, Pillow would ignore the orientation of an uncompressed TIFF.
        with path.open("rb") as file:
            image = Image.open(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.info["has_lost_bits"] = image.mode.startswith("RGB") and ";16" in str(image.tile)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
        ) from None
    except Exception as error:  # bad bytes make Pillow raise many kinds
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "it is damaged, or of an unknown format" if is_unknown else f"{error!s:.200}"
        raise InputError(f"Cannot read the image {path} ({cause}). Save it as a PNG.") from error
    return image
