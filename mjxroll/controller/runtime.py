"""Opens a controller's file with ONNX Runtime."""

import importlib
import json
from typing import Any

from mjxroll.support.errors import InputError
from mjxroll.support.files import PathLike, as_path, check_format, unreadable

FORMAT, KIND, METADATA_KEY = 1, "controller", "mjxroll"


def require(package: str) -> Any:
    """Imports a package of the `controller` extra."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(f"Controllers need {package}. Run: pip install {package}") from None


def open_session(model: bytes) -> Any:
    """Returns an `InferenceSession` on one thread, which is the fastest for so small a model."""
    onnxruntime = require("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def open_controller(path: PathLike) -> tuple[Any, dict[str, Any]]:
    """Returns a controller's session and its metadata."""
    fix = "Give the file that mjxroll export RUN --controller writes."
    require("onnxruntime")
    try:
        session = open_session(as_path(path).read_bytes())
        metadata = json.loads(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
    except OSError as error:
        raise unreadable(path, error) from None
    except Exception as error:  # ONNX Runtime's exceptions have no base class of their own
        raise InputError(f"{path} is damaged, or is not an ONNX model. {fix}") from error
    if metadata.get("kind") != KIND:
        what = "holds a policy alone" if metadata.get("kind") == "policy" else "is not a controller"
        raise InputError(f"{path} {what}. {fix}")
    check_format(str(path), metadata["version"], FORMAT)
    return session, metadata
