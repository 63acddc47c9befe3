"""How a run remembers its task: a tree to build it again, and facts to tell whether it changed."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll.env.env import Env
from mjxroll.task.model_source import is_path
from mjxroll.task.start_bank import StartBank
from mjxroll.task.term import Term
from mjxroll.task.yaml_tree import Place, Table

_FILES = ("model", "variants", "starts")
_NOT_DYNAMICS = ("model", "starts", "train", "_origins", "name", "description", "overlays")
_MODEL_SIZES = ("nq", "nv", "nu", "nbody", "ngeom")
_MODEL_ARRAYS = (
    "body_mass", "body_inertia", "body_pos", "body_quat", "body_ipos", "body_gravcomp", "geom_type",
    "geom_size", "geom_pos", "geom_quat", "geom_friction", "geom_solref", "geom_solimp",
    "geom_margin", "geom_condim", "geom_contype", "geom_conaffinity", "site_pos", "jnt_type",
    "jnt_pos", "jnt_axis", "jnt_range", "jnt_stiffness", "dof_damping", "dof_armature",
    "dof_frictionloss", "actuator_trnid", "actuator_gainprm", "actuator_biasprm", "actuator_dynprm",
    "actuator_gear", "actuator_ctrlrange", "actuator_forcerange", "eq_data", "qpos0", "key_qpos",
)  # fmt: skip
_OPTIONS = (
    "timestep", "integrator", "cone", "solver", "iterations", "ls_iterations", "gravity", "wind",
    "impratio", "density", "viscosity", "disableflags",
)  # fmt: skip
_LONGEST_LIST = 64


def pack(tree: Table) -> dict[str, Any] | None:
    """The tree as JSON, whose files are found from anywhere; None if it holds Python objects."""
    folders: dict[str, str] = {}

    def plain(value: Any, path: tuple[str, ...], folder: Path, is_file: bool) -> Any:
        if isinstance(value, Table):
            if ":" in str(value.get("term", "")):
                folders[".".join(path)] = str(value.places["term"].folder)
            return {
                key: plain(item, (*path, key), value.places[key].folder, _is_file(path, key))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [plain(x, (*path, str(i)), folder, is_file) for i, x in enumerate(value)]
        if is_file and isinstance(value, str | os.PathLike) and is_path(os.fspath(value)):
            return os.path.abspath(folder / os.path.expanduser(value))
        return value

    packed = {"tree": plain(tree, (), Path.cwd(), False), "module_folders": folders}
    packed["tree"].pop("train", None)
    try:
        return json.loads(json.dumps(packed))
    except TypeError:
        return None


def unpack(packed: Mapping[str, Any], file: Path) -> Table:
    """The tree that `pack` took; errors in it will name `file`."""

    def placed(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [placed(item, (*path, str(i))) for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        table, folder = Table(), packed["module_folders"].get(".".join(path), file.parent)
        for key, item in value.items():
            table.put(key, placed(item, (*path, key)), Place(str(file), Path(folder)))
        return table

    return placed(packed["tree"], ())


def facts(env: Env) -> dict[str, str]:
    """Path -> value as text, for all that decides what the env does, however it was built.

    An argument at its default is left out, so that a term may gain one.
    """
    found, model = {"backend": env.backend}, env.model
    for field in dataclasses.fields(env.task):
        if field.name not in _NOT_DYNAMICS:
            found.update(_flat(field.name, getattr(env.task, field.name)))
    for path, terms in (("actions", env.task.actions), *env.task.observations.items()):
        found[f"the order of {path}"] = ", ".join(terms)
    found |= {f"the model's {name}": str(getattr(model, name)) for name in _MODEL_SIZES}
    found |= {f"the model's {name}": str(getattr(model.opt, name)) for name in _OPTIONS}
    for name in _MODEL_ARRAYS:
        found[f"the checksum of the model's {name}"] = _checksum(getattr(model, name))
    if isinstance(env.starts, StartBank):
        found["the number of starts"] = str(len(env.starts))
        for name, table in env.starts.fields.items():
            found[f"the checksum of the starts' {name}"] = _checksum(table)
    return found


def _checksum(array: Any) -> str:
    """A weighted sum, so that signs and order count; rounded, so that another machine agrees."""
    values = np.ravel(array).astype(float)
    return f"{round(float(values @ np.linspace(1, 2, values.size)), 6) + 0.0:.6g}"


def _is_file(path: tuple[str, ...], key: str) -> bool:
    return key in _FILES and path[:1] in ((), ("model",))


def _flat(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Term):
        yield f"{path}.term", value.factory.__name__
        parameters = value.factory.__signature__.parameters
        for name, given in value.arguments.items():
            texts = list(_flat(f"{path}.{name}", given))
            if texts != list(_flat(f"{path}.{name}", parameters[name].default)):
                yield from texts
        yield from _flat(f"{path}.weight", value.weight)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flat(f"{path}.{key}", item)
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.size <= _LONGEST_LIST:
            yield from _flat(path, value.tolist())
        else:
            yield path, f"an array with hash {hashlib.sha256(value.tobytes()).hexdigest()[:8]}"
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _flat(f"{path}.{index}", item)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield path, f"{value:.12g}"
    elif value is not None:
        yield path, str(value) if isinstance(value, str | bool) else f"a {type(value).__name__}"
