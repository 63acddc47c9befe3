"""The namespaces of a `View`. For an unknown name, each suggests the closest one."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import mujoco
import numpy as np

from mjxroll.physics import data_fields, model_fields
from mjxroll.scene import names
from mjxroll.support.errors import InputError, suggest
from mjxroll.view.conditions import conditions_in, is_met
from mjxroll.view.world import World

_INTERNAL = (*data_fields.SENSORS, "contact_force")
DATA = [
    f
    for f in (*data_fields.STATE, *data_fields.KINEMATIC, *data_fields.FORCES)
    if f not in _INTERNAL
]


class Named(dict[str, Any]):
    """A dict that suggests the closest key when one is missing."""

    def __init__(self, what: str, values: Mapping[str, Any], note: str = "") -> None:
        super().__init__(values)
        self._what, self._note = what, note

    def __missing__(self, name: str) -> Any:
        fix = "" if self._note and not self else suggest(name, self)
        raise InputError(f"There is no {self._what} {name!r}{self._note}. {fix}".rstrip())


class DataFields:
    """Implements `s.data`."""

    def __init__(self, world: World) -> None:
        self._world = world

    def __getattr__(self, name: str) -> jax.Array:
        if name == "sensordata":
            model = self._world.setup.compiled.model
            return self._world.sensors(names.matching_ids(model, "sensor", ".*"))
        if name not in DATA:
            raise AttributeError(f"Terms cannot read data.{name}. {suggest(name, DATA)}")
        return self._world.read(name)


class ModelFields:
    """Implements `s.model` and `s.nominal`, and their `opt`."""

    def __init__(self, model: mujoco.MjModel, read: Callable[[str], Any], part: str = "") -> None:
        vars(self).update(_model=model, _read=read, _part=part)

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(f"s.model is read-only. Return Patch({name}=...) from an event.")

    def __getattr__(self, name: str) -> Any:
        if name == "opt":
            return ModelFields(self._model, self._read, "opt.")
        if name in model_fields.FOR_TERMS:
            return self._read(name)
        holder = self._model.opt if self._part else self._model
        if not hasattr(holder, name):
            raise AttributeError(f"The model has no field {name!r}. {suggest(name, dir(holder))}")
        value = getattr(holder, name)
        is_number = isinstance(value, np.ndarray | float) and name != "timestep"
        return self._read(self._part + name) if is_number else value


def named_commands(world: World) -> Named:
    pending = world.setup.program.commands.keys() - world.commands.keys()
    note = (
        " yet: at a start, commands are sampled in the order written, after reset events. A "
        "command can set the start itself, with start_at"
    )
    return Named("command", world.commands, note if pending else "")


def named_reached(world: World) -> Named:
    found = {name: conditions_in(node) for name, node in world.setup.program.commands.items()}
    flags = {name: is_met(world, *conditions) for name, conditions in found.items() if conditions}
    return Named("command", flags, " with a condition, such as resample's `when`")
