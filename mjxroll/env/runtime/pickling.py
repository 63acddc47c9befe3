"""An `Env` is pickled as its arguments, and built again where it is loaded."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import mujoco
import numpy as np

from mjxroll.support.errors import InputError, listing

_ROUNDING = 1e-6  # another machine may compile a model with different rounding


def reduce(env: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Implements `Env.__reduce__`."""
    devices = env.devices and [(device.platform, device.id) for device in env.devices]
    arguments = env.task, env.backend, env.auto_reset, env.threads
    return _build, (type(env), arguments, devices, _checksums(env._setup.compiled.model))


def _build(
    kind: type,
    arguments: tuple[Any, ...],
    devices: list[tuple[str, int]] | None,
    checksums: dict[str, float],
) -> Any:
    env = kind(*arguments, devices=devices and [_device(*each) for each in devices])
    found = _checksums(env._setup.compiled.model)
    if changed := [
        name
        for name in sorted(found.keys() & checksums.keys())
        if not np.isclose(found[name], checksums[name], rtol=_ROUNDING)
    ]:
        warnings.warn(
            f"The unpickled {env!r} has a different model from the env that was pickled: "
            f"{listing(changed)} differ. Its model was loaded again, so leave the model's files "
            "or MjSpec as they were when that env was made.",
            stacklevel=2,
        )
    return env


def _device(platform: str, number: int) -> Any:
    for device in jax.devices():
        if (device.platform, device.id) == (platform, number):
            return device
    raise InputError(
        f"The pickled Env runs on {platform}:{number}, which this process does not have. Send "
        "env.replace(devices=None)."
    )


def _checksums(model: mujoco.MjModel) -> dict[str, float]:
    """Returns a checksum of each float array, which depends on every entry's index and sign."""
    found = {}
    for prefix, owner in (("", model), ("opt.", model.opt)):
        for name in dir(owner):
            value = getattr(owner, name)
            if isinstance(value, float | np.ndarray) and np.result_type(value).kind == "f":
                entries = np.nan_to_num(np.ravel(value), posinf=1, neginf=-1)
                found[prefix + name] = float(
                    np.sum(entries * (2 + np.cos(np.arange(entries.size))))
                )
    return found
