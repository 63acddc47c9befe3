"""Warp's own options, which a model carries as custom numerics that only this back end reads."""

from collections.abc import Mapping

import mujoco

from mjxroll.support.errors import InputError

PREFIX = "warp_"


def store(source: mujoco.MjSpec | mujoco.MjModel, options: Mapping[str, int]) -> None:
    """Writes `options` into a model in place."""
    for name, value in options.items():
        if isinstance(source, mujoco.MjSpec):
            numeric = source.numeric(PREFIX + name) or source.add_numeric(name=PREFIX + name)
            numeric.data, numeric.size = [value], 1
        elif stored(source, name) is not None:
            source.numeric(PREFIX + name).data[0] = value
        else:
            raise InputError(
                f"{name} cannot be added to a compiled MjModel. Give the model as a path, XML text "
                f"or an MjSpec, or compile it with a custom numeric named '{PREFIX}{name}'."
            )


def stored(model: mujoco.MjModel, name: str) -> float | None:
    """The model's value for an option, or None."""
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, PREFIX + name)
    return None if index < 0 else float(model.numeric(index).data[0])
