"""Lets a task be pickled and deep-copied when it holds an `MjSpec`, which supports neither."""

import copy
import io
import tempfile
import warnings
from pathlib import Path
from typing import Any

import mujoco

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.scene.scene import Part, Scene
from mjxroll.support.errors import InputError

# MuJoCo applies these to a spec as it writes it, so they are pickled separately.
_EDITS = ("fusestatic", "discardvisual")


def picklable(model: Any) -> Any:
    """Returns `model` with each `MjSpec` in a wrapper, which unpickling or `deepcopy` removes."""
    if isinstance(model, mujoco.MjSpec):
        return _PicklableSpec(model)
    if isinstance(model, Scene | Part):
        model = copy.copy(model)
        vars(model).update(picklable(vars(model)))
    elif type(model) is dict:
        return {name: picklable(item) for name, item in model.items()}
    elif type(model) in (list, tuple):
        return type(model)(map(picklable, model))
    return model


class _PicklableSpec:
    def __init__(self, spec: mujoco.MjSpec) -> None:
        self._spec = spec

    def __deepcopy__(self, memo: dict[int, Any]) -> mujoco.MjSpec:
        return self._spec.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        spec = self._spec.copy()
        # Save the values as written, at full precision, rather than as compiled.
        spec.compiler.savecompiled = spec.compiler.savecanonical = False
        edits = {name: getattr(spec.compiler, name) for name in _EDITS}
        for name in _EDITS:
            setattr(spec.compiler, name, False)
        pixels = {}
        for index, texture in enumerate(spec.textures):
            has_source = texture.file or any(texture.cubefiles) or int(texture.builtin)
            if len(texture.data) and not has_source:
                pixels[index] = bytes(texture.data)  # XML cannot store raw pixels
                texture.data, texture.builtin = b"", mujoco.mjtBuiltin.mjBUILTIN_FLAT
        return _read_spec, (_as_archive(spec), edits, pixels)


def _as_archive(spec: mujoco.MjSpec) -> bytes:
    """Returns the spec as the bytes of an `.mjz` file, which includes meshes and textures."""
    with tempfile.TemporaryDirectory() as folder, quiet, warnings.catch_warnings(action="ignore"):
        file = Path(folder, "model.mjz")
        try:
            spec.compile()  # which resolves the keyframes of attached models
            spec.to_xml()  # whose errors say what is wrong, unlike those of `encode`
            spec.encode(str(file))
        except (ValueError, mujoco.FatalError) as error:
            raise InputError(
                f"Cannot pickle the MjSpec {spec.modelname!r}, which MuJoCo cannot write: {error} "
                "Give the task spec.compile(), or build the task in the worker."
            ) from None
        return file.read_bytes()


def _read_spec(archive: bytes, edits: dict[str, bool], pixels: dict[int, bytes]) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_zip(io.BytesIO(archive))
    for name, value in edits.items():
        setattr(spec.compiler, name, value)
    for index, data in pixels.items():
        texture = spec.textures[index]
        texture.data, texture.builtin = data, mujoco.mjtBuiltin.mjBUILTIN_NONE
    return spec
