"""Writes an ONNX file, and opens a controller's with ONNX Runtime."""

import importlib
import json
import zlib
from collections.abc import Mapping
from typing import Any

from mjxroll.data.recording.recording import versions
from mjxroll.support.errors import InputError
from mjxroll.support.files import (
    PathLike,
    as_path,
    atomic_file,
    check_format,
    check_readable,
    check_writable,
)

FORMAT, KIND, METADATA_KEY = 1, "controller", "mjxroll"
CHECKSUM_KEY = "mjxroll_checksum"
MAX_BYTES = 2**31


def require(package: str) -> Any:
    """Imports a package of the `onnx` or the `controller` extra."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(f"This needs {package}. Run: pip install {package}") from None


def check_destination(path: PathLike, kind: str, overwrite: bool) -> None:
    """Raises, before any work, if a "policy" or a "controller" cannot be written there."""
    if as_path(path).suffix.lower() != ".onnx":
        raise InputError(f"{path}: a {kind} is exported as .onnx. Use that suffix.")
    check_writable(path, overwrite)
    require("onnx")


def write_model(path: PathLike, model: Any, properties: Mapping[str, str], overwrite: bool) -> None:
    """Writes a `ModelProto` with its metadata, atomically."""
    model.producer_name, model.producer_version = "mjxroll", versions()["mjxroll"]
    require("onnx").helper.set_model_props(model, properties)
    with atomic_file(path, overwrite) as scratch:
        scratch.write_bytes(model.SerializeToString())


def open_session(model: bytes) -> Any:
    """Returns an `InferenceSession` on one thread, which is the fastest for so small a model."""
    onnxruntime = require("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def checksum(text: str) -> str:
    """Returns what shows that the metadata is as it was written."""
    return f"{zlib.crc32(text.encode()):08x}"


def open_controller(path: PathLike) -> tuple[Any, dict[str, Any]]:
    """Returns a controller's session and its metadata."""
    fix = "Give the file that mjxroll export RUN --controller writes."
    require("onnxruntime")
    check_readable(as_path(path))
    if as_path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 2 GB, the most that an ONNX file holds. {fix}")
    try:
        session = open_session(as_path(path).read_bytes())
        properties = session.get_modelmeta().custom_metadata_map
        metadata = json.loads(properties.get(METADATA_KEY, "{}"))
        kind = metadata.get("kind")
    except Exception as error:  # ONNX Runtime's exceptions have no base class of their own
        raise InputError(f"{path} is damaged, or is not an ONNX model. {fix}") from error
    if kind != KIND:
        what = "holds a policy alone" if kind == "policy" else "has no controller's metadata"
        raise InputError(f"{path} {what}. {fix}")
    if properties.get(CHECKSUM_KEY) != checksum(properties[METADATA_KEY]):
        raise InputError(f"{path}: its metadata has changed since it was written. Export it again.")
    check_format(str(path), metadata["version"], FORMAT)
    return session, metadata
