"""The facts that decide an env's behaviour, as plain values, to detect a changed task on resume.

Later versions must find the same facts in the same task. So a setting or an argument at its default
is left out, which lets a later version add one, and no fact is a repr or a hash.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import mujoco
import numpy as np

from mjxroll.env.env import Env
from mjxroll.task.setup import Setup
from mjxroll.task.task import SECTIONS
from mjxroll.task.term import Term

Facts = dict[str, Any]
"""A name, as an error shows it -> a number, a string, a bool or None."""

_NOT_BEHAVIOUR = ("model", "starts", "train", "name", "description", "mirror")
_MODEL_SIZES = ("nq", "nv", "nu", "nbody", "ngeom")
# All that the first release noted of a model's arrays. Its runs have no fingerprints.
_MODEL_ARRAYS = (
    "body_mass", "body_inertia", "body_pos", "body_quat", "body_ipos", "body_gravcomp", "geom_type",
    "geom_size", "geom_pos", "geom_quat", "geom_friction", "geom_solref", "geom_solimp",
    "geom_margin", "geom_condim", "geom_contype", "geom_conaffinity", "site_pos", "jnt_type",
    "jnt_pos", "jnt_axis", "jnt_range", "jnt_stiffness", "dof_damping", "dof_armature",
    "dof_frictionloss", "actuator_trnid", "actuator_gainprm", "actuator_biasprm", "actuator_dynprm",
    "actuator_gear", "actuator_ctrlrange", "actuator_forcerange", "eq_data", "qpos0", "key_qpos",
)  # fmt: skip
MODEL_CHECKSUM = "the checksum of the model's "
OF_STARTS = ("the number of starts", "the checksum of the starts")
"""The prefix of the names of the facts about stored starts."""
OPTIONS = tuple(name for name in dir(mujoco.MjOption) if not name.startswith("_"))
_LONGEST_LIST, _MOST_CLAUSES = 256, 8
_TOLERANCE = {"rel_tol": 1e-6, "abs_tol": 1e-9}
"""Enough for another machine's rounding, and for a float32 in place of a float64."""


def of_task(env: Env | Setup) -> Facts:
    """The terms, their order, the settings and the stored starts, however the task was built."""
    task = env.task
    found: Facts = {}
    for field in dataclasses.fields(task):
        if field.name not in _NOT_BEHAVIOUR and not field.name.startswith("_"):
            default = {} if field.default is dataclasses.MISSING else field.default
            if (value := written(getattr(task, field.name))) != written(default):
                found.update(flat(field.name, value))
    groups = {f"observations.{name}": terms for name, terms in task.observations.items()}
    for path, terms in ({name: getattr(task, name) for name in SECTIONS} | groups).items():
        if len(terms) > 1:
            found[f"the order of {path}"] = ", ".join(terms)
    if env.starts is not None:
        found["the number of starts"] = len(env.starts)
        for name, table in env.starts.fields.items():
            found[f"the checksum of the starts' {name}"] = checksum(table)
    return found


def of_model(model: mujoco.MjModel) -> Facts:
    """Returns the compiled model's facts. Another version of MuJoCo may change them slightly."""
    found = {f"the model's {name}": int(getattr(model, name)) for name in _MODEL_SIZES}
    for name in OPTIONS:
        found.update(flat(f"the model's {name}", written(np.asarray(getattr(model.opt, name)))))
    checksums = {name: checksum(getattr(model, name)) for name in _MODEL_ARRAYS}
    return found | {MODEL_CHECKSUM + k: v for k, v in checksums.items()}


def differences(old: Facts, new: Facts) -> list[str]:
    """A clause for each fact that is not the same in both."""

    def shown(facts: Facts, name: str) -> str:
        value = facts.get(name, "not set")
        return f"{value:.8g}" if isinstance(value, float) else str(value)

    def is_same(one: Any, other: Any) -> bool:
        if float in (type(one), type(other)) and {type(one), type(other)} <= {int, float}:
            return math.isclose(one, other, **_TOLERANCE)
        return one == other

    return [
        f"{name} was {shown(old, name)}, and is now {shown(new, name)}"
        for name in old | new
        if not (name in old and name in new and is_same(old[name], new[name]))
    ]


def shared_differences(old: Facts, new: Facts) -> list[str]:
    """Like `differences`, but ignores a fact that only one of the two has."""
    shared = [name for name in new if name in old]
    return differences(*({name: known[name] for name in shared} for known in (old, new)))


def some(clauses: list[str]) -> str:
    """The first few clauses, joined for a message."""
    hidden = len(clauses) - _MOST_CLAUSES
    return "; ".join(clauses[:_MOST_CLAUSES]) + (f"; and {hidden} more" if hidden > 0 else "")


def written(value: Any) -> Any:
    """Converts `value` for JSON. A term is written as in a task file, without its defaults."""
    if isinstance(value, Term):
        parameters = value.factory.__signature__.parameters
        table: dict[str, Any] = {}
        for name, given in value.arguments.items():
            default = parameters[name].default
            if name in value.factory._assets:
                # Its path may change, and its contents have fingerprints.
                table |= {} if given is None else {name: {"asset": True}}
            elif default is parameters[name].empty or written(given) != written(default):
                table[name] = written(given)
        weight = {} if value.weight is None else {"weight": written(value.weight)}
        return {"term": value.factory.__name__, **table, **weight}
    if isinstance(value, Mapping):
        return {str(key): written(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | jax.Array | list | tuple):
        return _written_sequence(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else "a Python object"


def flat(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The facts in what `written` gave."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flat(f"{path}.{key}", item)
    else:
        yield path, "empty" if isinstance(value, dict | list) else value


def below(known: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The facts at or under `path`, named by the rest of their path, with its leading dot."""
    return {k.removeprefix(path): v for k, v in known.items() if f"{k}.".startswith(f"{path}.")}


def nested(known: Mapping[str, Any]) -> Any:
    """The inverse of `flat`, for what `below` gives."""
    if "" in known:
        return known[""]
    heads = list(dict.fromkeys(path.split(".")[1] for path in known))
    if heads and heads == list(map(str, range(len(heads)))):
        return [nested(below(known, f".{head}")) for head in heads]
    if ".term" in known:
        return {head: nested(below(known, f".{head}")) for head in heads}
    # A mapping's key may hold dots, as a pattern does. It ends where a term or a list begins.
    table: dict[str, dict[str, Any]] = {}
    for path, value in known.items():
        prefixes = itertools.accumulate(f".{part}" for part in path.split(".")[1:])
        key = next((x for x in prefixes if f"{x}.term" in known or f"{x}.0" in known), path)
        table.setdefault(key[1:], {})[path.removeprefix(key)] = value
    return {key: nested(inside) for key, inside in table.items()}


def as_large_array(value: Any) -> np.ndarray | None:
    """`value`, if it holds too many numbers for a fact about each."""
    if not isinstance(value, np.ndarray | jax.Array | list | tuple):
        return None
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):  # ragged
        return None
    return array if array.size > _LONGEST_LIST and array.dtype.kind in "biuf" else None


def _written_sequence(value: Any) -> Any:
    if (array := as_large_array(value)) is not None:
        return {"shape": list(array.shape), "checksum": checksum(array)}
    if isinstance(value, list | tuple):
        return list(map(written, value))
    try:
        return written(np.asarray(value).tolist())
    except TypeError:  # a random key
        return None


def checksum(array: Any) -> float:
    """Returns a sum that depends on signs and positions, but not on added columns of zeros."""
    if not np.size(array):
        return 0.0
    table = np.reshape(array, (len(array), -1)).astype(float)
    row, column = np.arange(table.shape[0])[:, None], np.arange(table.shape[1])
    weights = 1 + (row * math.sqrt(2) + column * math.sqrt(3)) % 1
    return float(np.sum(weights * np.nan_to_num(table, posinf=1, neginf=-1)))
