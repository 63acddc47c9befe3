"""The scene field `options`: physics options, named as in MJCF's `<option>` and `<flag>`."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.support.errors import MAX_COUNT, InputError, suggest
from mjxroll.support.settings import located, mapping, numbers, scalar, word

_ENUMS = {
    name: {key.partition("_")[2].lower(): int(value) for key, value in enum.__members__.items()}
    for name, enum in {
        "integrator": mujoco.mjtIntegrator,
        "cone": mujoco.mjtCone,
        "jacobian": mujoco.mjtJacobian,
        "solver": mujoco.mjtSolver,
        "fricmix": mujoco.mjtFricMix,
        "solmix": mujoco.mjtSolMix,
    }.items()
}
# Flag -> the field that holds it, and its bit.
_FLAGS = {
    key.partition("_")[2].lower(): (field, int(bit))
    for field, enum in (
        ("disableflags", mujoco.mjtDisableBit),
        ("enableflags", mujoco.mjtEnableBit),
    )
    for key, bit in enum.__members__.items()
    if "_" in key
}
_GROUPS = "actuatorgroupdisable"
_GROUP_COUNT = 31
_NUMBERS = tuple(
    name
    for name in dir(mujoco.MjOption)
    if not name.startswith("_")
    and name not in {*_ENUMS, "disableflags", "enableflags", "disableactuator"}
)
_POSITIVE = {"timestep", "impratio", "iterations", "ls_iterations"}


def apply_options(model: mujoco.MjSpec | mujoco.MjModel, options: Mapping[str, Any]) -> None:
    """Sets `options` in place: `{"solver": "newton", "timestep": 0.005, "eulerdamp": False}`.

    `gravity` is both an option and a flag: three numbers set the vector, and a bool sets the flag.
    """
    option = model.option if isinstance(model, mujoco.MjSpec) else model.opt
    with located("options"):
        options = mapping(options)
    for name, value in options.items():
        with located(f"options.{name}"):
            _set(option, name, value)


def authored_options(spec: mujoco.MjSpec) -> dict[str, Any]:
    """Returns the options that differ from MuJoCo's defaults, as `apply_options` takes them."""
    own, default = _read(spec.option), _read(mujoco.MjOption())
    changed = {name: value for name, value in own.items() if value != default[name]}
    # One name cannot carry both the vector and the flag; a zero vector has the flag's effect.
    if spec.option.disableflags & _FLAGS["gravity"][1]:
        changed["gravity"] = [0.0, 0.0, 0.0]
    return changed


def _read(option: mujoco.MjOption) -> dict[str, Any]:
    values: dict[str, Any] = {
        name: bool(getattr(option, field) & bit) == (field == "enableflags")
        for name, (field, bit) in _FLAGS.items()
    }
    for name, words in _ENUMS.items():
        values[name] = next(key for key, value in words.items() if value == getattr(option, name))
    values[_GROUPS] = [
        group for group in range(_GROUP_COUNT) if option.disableactuator >> group & 1
    ]
    return values | {name: np.asarray(getattr(option, name)).tolist() for name in _NUMBERS}


def _set(option: mujoco.MjOption, name: str, value: Any) -> None:
    if name in _ENUMS:
        setattr(option, name, _ENUMS[name][word(value, _ENUMS[name])])
    elif name in _FLAGS and (name not in _NUMBERS or _is_flag_value(value)):
        field, bit = _FLAGS[name]
        if isinstance(value, str):
            value = {"enable": True, "disable": False}.get(value.strip().lower(), value)
        is_set = scalar(bool, value) == (field == "enableflags")
        setattr(option, field, getattr(option, field) & ~bit | (bit if is_set else 0))
    elif name == _GROUPS:
        groups = {scalar(int, group) for group in numbers(value, range(_GROUP_COUNT + 1))}
        if not groups <= set(range(_GROUP_COUNT)):
            raise InputError(f"{value!r} is out of range. Give groups from 0 to 30.")
        option.disableactuator = sum(1 << group for group in groups)
    elif name in _NUMBERS:
        _set_number(option, name, value)
    else:
        known = [*_NUMBERS, *_ENUMS, *_FLAGS, _GROUPS]
        fix = "Put each flag among the options, as in `eulerdamp: false`."
        raise InputError(
            f"MuJoCo has no option {name!r}. {fix if name == 'flag' else suggest(name, set(known))}"
        )


def _is_flag_value(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.strip().isalpha())


def _set_number(option: mujoco.MjOption, name: str, value: Any) -> None:
    current = getattr(option, name)
    if isinstance(current, np.ndarray):
        current[:] = numbers(value, [current.size])
        return
    number = scalar(type(current), value)
    most = MAX_COUNT if isinstance(current, int) else math.inf
    if not 0 <= number < most or (name in _POSITIVE and not number):
        least = "above 0" if name in _POSITIVE else "of 0 or more"
        raise InputError(f"{value!r} is out of range. Give a finite number {least}.")
    setattr(option, name, number)
