"""Finds a task's action and observations in a `Dataset`, or says how the two differ."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mjxroll import terms
from mjxroll.data.demos.dataset import Dataset, Feature, is_picture
from mjxroll.data.recording import columns
from mjxroll.env.env import Env
from mjxroll.support.errors import InputError, listing


def check_rate(data: Dataset, env: Env) -> None:
    if not math.isclose(data.dt, env.dt, rel_tol=1e-3):
        raise InputError(
            f"it has {1 / data.dt:.6g} frames a second, but the task has {1 / env.dt:.6g}. Give "
            f"the task dt={data.dt:.6g}, or record at its rate."
        )


def action(data: Dataset, env: Env) -> np.ndarray:
    """Returns the `[step, action_size]` actions, in the task's order if their names tell it."""
    if (size := data.action.shape[1]) != env.action_size:
        raise InputError(
            f"its action has {size} entries, but the task's has {env.action_size}. Use a task "
            "with the action terms that the demonstrations were made with."
        )
    wanted, values = columns.layout(env)["action"], data.action
    if (order := _order(data.action_names, wanted)) is not None:
        values = values[:, order]
    elif data.groups is not None and data.action_names is not None:
        warnings.warn(
            f"The demonstrations' action is {listing(data.action_names)}, but the task's is "
            f"{listing(wanted)}. They are matched by position.",
            stacklevel=2,
        )
    for entry in np.flatnonzero(env.action_bins):
        if len(others := np.setdiff1d(values[:, entry], np.arange(env.action_bins[entry]))):
            raise InputError(
                f"its action has {others[0]:g} for {wanted[entry]!r}, which in the task is a bin "
                f"from 0 to {env.action_bins[entry] - 1}. Remove `bins` from the task's action."
            )
    return values


def observations(data: Dataset, env: Env, group: str) -> Any:
    """Returns one of the task's groups, with `[observation, ...]` leaves."""
    spec = env.observation_spec[group]
    if not isinstance(spec, dict):
        return _numbers(data, group, columns.layout(env)["observations"][group]).astype(spec.dtype)
    leaves = columns.leaves_of(spec, env.images.get(group, ()), 0)
    sizes = [(leaf.label, leaf.value.size) for leaf in leaves if not leaf.is_image]
    ends = np.cumsum([size for _, size in sizes], dtype=int)[:-1]
    parts = iter(np.split(_numbers(data, group, sizes), ends, axis=1))

    def read(leaf: columns.Leaf) -> np.ndarray:
        values = _images(data, env, group, leaf) if leaf.is_image else next(parts)
        return values.reshape(len(values), *leaf.value.shape).astype(leaf.value.dtype, copy=False)

    return jax.tree.unflatten(jax.tree.structure(spec), map(read, leaves))


def _numbers(data: Dataset, group: str, sizes: Sequence[Any]) -> np.ndarray:
    """Returns the `[observation, column]` values of the (label, size) pairs, side by side."""
    wanted, rows = columns.names_of(sizes), int(np.sum(data.lengths + 1))
    vectors = {key: each for key, each in data.features.items() if not each.is_image}
    by_term = {f"observation.{label}": size for label, size in sizes}
    if not wanted:
        return np.zeros((rows, 0))
    fits = (key in vectors and math.prod(vectors[key].shape) == n for key, n in by_term.items())
    if data.groups is None and all(fits):
        return columns.as_matrix([vectors[key].read(None) for key in by_term], rows)
    own = (data.groups or {}).get(group, {}).get("state")
    key = next((x for x in (own, f"observation.{group}", "observation.state") if x in vectors), "")
    if not key:
        raise InputError(
            f"it has nothing for the task's observation group {group!r}, only "
            f"{listing(data.features) or 'actions'}. Choose another group, as with policy_group."
        )
    _warn_of_another_group(data, key, group)
    values, names = vectors[key].read(None).reshape(rows, -1), vectors[key].names
    if data.groups is not None and names is not None:
        return values[:, _by_name(key, names, group, sizes)]
    if values.shape[1] != len(wanted):
        raise InputError(
            f"its {key!r} has {values.shape[1]} numbers, but the task's group {group!r} has "
            f"{len(wanted)} ({', '.join(f'{label} {size}' for label, size in sizes)}). Give the "
            "task a group that observes what the dataset holds, and choose it with policy_group."
        )
    order = _order(names, wanted)
    return values if order is None else values[:, order]


def _warn_of_another_group(data: Dataset, key: str, group: str) -> None:
    """Terms of one name may be scaled differently, or use different cameras, in two groups."""
    for owner, keys in (data.groups or {}).items():
        if owner != group and key in (keys.get("state"), *keys.get("images", {}).values()):
            warnings.warn(
                f"The demonstrations lack the task's group {group!r}, so it is read from their "
                f"group {owner!r}, by the terms' names. Unless those are the same terms, record "
                f"{group!r} and export it with --state (state=).",
                stacklevel=2,
            )


def _by_name(key: str, names: list[str], group: str, sizes: Sequence[Any]) -> list[int]:
    """Returns the columns of a feature that mjxroll named. It may have more terms, in any order."""
    held: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        held.setdefault(name.rpartition(".")[0] or name, []).append(index)
    for label, size in sizes:
        if (found := len(held.get(label, ()))) != size:
            raise InputError(
                f"its {key!r} has {found} numbers for the term {label!r}, but "
                f"observations.{group}.{label} has {size}. It holds {listing(held)}. Record and "
                "export the group that the policy sees, or choose another with policy_group."
            )
    return [index for label, _ in sizes for index in held.get(label, ())]


def _order(names: list[str] | None, wanted: list[str]) -> list[int] | None:
    """Returns where each wanted name is, if all are there. LeRobot's robots append ".pos"."""
    for known in (names or [], [name.removesuffix(".pos") for name in names or ()]):
        if sorted(known) == sorted(wanted):
            return [known.index(name) for name in wanted]
    return None


def _images(data: Dataset, env: Env, group: str, leaf: columns.Leaf) -> np.ndarray:
    """Returns the pictures that are named after the term, or else after its camera."""
    pictures = {key: each for key, each in data.features.items() if each.is_image}
    keys = [(data.groups or {}).get(group, {}).get("images", {}).get(leaf.label)]
    keys += [f"observation.images.{leaf.label}", f"observation.{leaf.label}"]
    term = env.task.observations.get(group, {}).get(leaf.label)
    if term is not None and term.factory is terms.camera:
        suffix = "" if leaf.value.ndim == 3 else "_depth"
        keys.append(f"observation.images.{term.arguments['name']}{suffix}")
    where = f"observations.{group}.{leaf.label}"
    if not (found := [key for key in keys if key in pictures]):
        fix = "Name the term after one of them." if pictures else "Record or export with images."
        others = f"only {listing(pictures)}" if pictures else "or any others"
        raise InputError(f"it has no images for {where}, {others}. {fix}")
    key = next((x for x in found if _is_same_kind(pictures[x], leaf.value)), found[0])
    _warn_of_another_group(data, key, group)
    feature, shape = pictures[key], leaf.value.shape
    if _is_same_kind(feature, leaf.value):
        if feature.shape == shape:
            return feature.read(None)
        is_similar = math.isclose(
            feature.shape[0] * shape[1], feature.shape[1] * shape[0], rel_tol=0.01
        )
        if is_similar and is_picture(shape, feature.dtype):
            return feature.read(shape[:2])
    raise InputError(
        f"its {key!r} is {_shown(feature)}, but {where} is {_shown(leaf.value)}. Pictures are only "
        "resized: give the term the same mode, and the same ratio of width to height."
    )


def _is_same_kind(feature: Feature, spec: Any) -> bool:
    kinds = {np.dtype(each.dtype).kind for each in (feature, spec)}
    return len(kinds) == 1 and len(feature.shape) == spec.ndim


def _shown(spec: Any) -> str:
    return f"{np.dtype(spec.dtype).name}{list(spec.shape)}"
