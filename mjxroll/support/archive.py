"""Reads and writes the `.npz` of a recording, buffer or start bank: a JSON header and arrays.

The header gives the kind of archive and its format version, and lists every array's dtype and
shape. Zip checksums cover only the contents of each member, so that list is what detects a missing
or replaced member. It also gives the unpacked size before anything is unpacked.
"""

import contextlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from mjxroll.support import memory
from mjxroll.support.errors import InputError, listing
from mjxroll.support.files import (
    PathLike,
    as_path,
    atomic_file,
    check_format,
    check_readable,
    unreadable,
)

MAX_HEADER_BYTES = 64 << 20

_HEADER = "header.json"
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile unpacks the others with no bound
_PLAIN_KINDS = "biufcU"


def save_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, Any],
    *,
    overwrite: bool = False,
    compress: bool = False,
) -> None:
    """Writes the archive atomically, copying one array at a time to the host."""
    if as_path(path).suffix.lower() != ".npz":
        other = ", or save_video for a video" if kind == "recording" else ""
        raise InputError(f"{path}: a {kind} is saved as .npz. Use that suffix{other}.")
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic_file(path, overwrite) as scratch, zipfile.ZipFile(scratch, "w", method) as out:
        listed = {name: _write(out, name, np.asarray(array)) for name, array in arrays.items()}
        text = json.dumps({**header, "kind": kind, "version": version, "arrays": listed})
        if len(text) > MAX_HEADER_BYTES:
            raise InputError(
                f"Cannot write {path}: its names, instructions and metadata take {len(text):,} "
                f"bytes, and the limit is {MAX_HEADER_BYTES:,}. Shorten them."
            )
        out.writestr(_HEADER, text)


def load_archive(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the header and all the arrays. Raises if they would not fit in memory."""
    with open_archive(path, kind, version) as archive:
        fix = "Free some memory, or open it on a larger machine."
        memory.check_host(f"Unpacking {path}", memory.nbytes(archive.specs), fix)
        return archive.header, {name: archive.read(name) for name in archive.specs}


@contextlib.contextmanager
def open_archive(path: PathLike, kind: str, version: int) -> Iterator["Archive"]:
    """Opens a `kind` of archive, of format `version` or older."""
    with _reading(path, kind):
        if not as_path(path).is_file():
            fault = f"{path} is a folder" if as_path(path).is_dir() else f"There is no file {path}"
            raise InputError(f"{fault}. Give the path of a saved {kind}.")
        check_readable(as_path(path))
        members = zipfile.ZipFile(as_path(path))
    with members:
        with _reading(path, kind):
            archive = Archive(path, kind, version, members)
        yield archive


def damaged(path: PathLike, fault: object) -> InputError:
    """Returns the error for an archive that is readable but whose contents are invalid."""
    return InputError(f"{path} is damaged ({fault!s:.300}). Copy or save it again.")


class Archive:
    """An open archive, whose members have been validated against its header.

    Attributes:
        header: The saved header, including its `kind` and `version`.
        specs: Name -> each array's shape and dtype.
    """

    def __init__(self, path: PathLike, kind: str, version: int, members: zipfile.ZipFile) -> None:
        self.path, self._kind, self._members = path, kind, members
        if any(member.compress_type not in _METHODS for member in members.infolist()):
            raise ValueError("it is compressed by a method other than deflate")
        self.header = self._read_header(version)
        self.specs = {name: _spec(**entry) for name, entry in self.header.pop("arrays").items()}
        found, wanted = members.namelist(), {_HEADER, *(f"{name}.npy" for name in self.specs)}
        if missing := wanted.difference(found):
            raise damaged(path, f"it lacks {listing(sorted(missing))}")
        if len(found) > len(wanted):
            extra = listing(sorted(set(found) - wanted)) or "a member twice"
            raise damaged(path, f"it holds {extra}, which its header does not list")

    def read(self, name: str) -> np.ndarray:
        """Unpacks one array."""
        spec, entry = self.specs[name], self._members.getinfo(f"{name}.npy")
        with _reading(self.path, self._kind), self._members.open(entry) as member:
            # NumPy allocates whatever a member claims, and zipfile checks it only at its very end.
            if np.lib.format.read_magic(member) != (1, 0):
                raise damaged(self.path, f"{name} is not in version 1.0 of the .npy format")
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            claimed = shape, dtype, entry.file_size - member.tell()
            if claimed != (spec.shape, spec.dtype, memory.nbytes(spec)):
                listed = f"{spec.dtype}{list(spec.shape)}"
                raise damaged(self.path, f"{name} is not the {listed} that its header lists")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)

    def _read_header(self, version: int) -> dict[str, Any]:
        path, kind = self.path, self._kind
        header = None
        if _HEADER in self._members.namelist():
            with self._members.open(_HEADER) as member:
                text = member.read(MAX_HEADER_BYTES + 1)
            if len(text) > MAX_HEADER_BYTES:
                raise damaged(path, f"its header is over the limit of {MAX_HEADER_BYTES:,} bytes")
            header = json.loads(text)
        if not isinstance(header, dict) or not isinstance(header.get("kind"), str):
            raise InputError(f"{path} is damaged, or not a {kind}. Give the path of a saved one.")
        if header["kind"] != kind:
            raise InputError(
                f"{path} holds a {header['kind']:.40}, not a {kind}. "
                f"Give the path of a saved {kind}."
            )
        if type(found := header.get("version")) is not int or found < 1:
            raise damaged(path, f"its version is {found!r}")
        check_format(f"{path} is a {kind}", found, version)
        return header


@contextlib.contextmanager
def _reading(path: PathLike, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise unreadable(path, error) from error
    except MemoryError as error:
        raise InputError(
            f"Unpacking {path} ran out of memory. Free some memory and try again."
        ) from error
    except Exception as error:  # bad bytes make zipfile, json and NumPy raise a dozen kinds
        raise InputError(
            f"{path} is truncated, damaged or not a {kind} ({type(error).__name__}: "
            f"{error!s:.200}). Copy or save it again."
        ) from error


def _write(out: zipfile.ZipFile, name: str, array: np.ndarray) -> dict[str, Any]:
    with out.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
    return {"dtype": array.dtype.str, "shape": array.shape}


def _spec(dtype: str, shape: list[int]) -> jax.ShapeDtypeStruct:
    is_plain = np.dtype(dtype).kind in _PLAIN_KINDS
    if not is_plain or any(type(size) is not int or not 0 <= size < 2**63 for size in shape):
        raise ValueError(f"it lists an array of {dtype}{shape}")
    return jax.ShapeDtypeStruct(tuple(shape), np.dtype(dtype))
