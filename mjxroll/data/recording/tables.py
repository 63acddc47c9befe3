"""Splits `[env, time]` arrays into episodes, concatenated in flat tables.

The tables are one dict of arrays, the same in memory and in a file:

    episodes/NAME   one row per episode, ordered by env and then by time
    steps/PATH      `settle_steps + length` rows per episode
    poses/PATH      `settle_steps + length + 1` rows per episode
"""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np

from mjxroll.support.errors import InputError, is_key, listing
from mjxroll.trajectory import Trajectory, succeeded

Tables = dict[str, np.ndarray]

# Each column's NumPy kind. All but the last three, which depend on the task, are always there.
_COLUMNS = {
    **dict.fromkeys(("env", "index", "length", "settle_steps"), "i"),
    **dict.fromkeys(("complete", "terminated", "truncated", "diverged"), "b"),
    "return": "f",
    "success": "b",
    "start_id": "i",
    "variant": "i",
}
# The other arrays, each with its number of axes after the row axis; None allows any.
_ALWAYS = {"poses/qpos": 1, "steps/reward": 0}
_BY_NAME = {
    "poses/scene": None,
    "steps/reward_terms": 0,
    "steps/metrics": None,
    "steps/ended_by": 0,
}
_TREES = ("poses/obs", "steps/action", "steps/extras")

_ANY_TEXT = "surrogatepass"  # a name that came from a file's name may not be UTF-8


def split(traj: Trajectory, left_out: Mapping[str, Collection[str]] | None = None) -> Tables:
    """Returns the tables of the valid steps of `traj`, and of the settling steps before them.

    `left_out` maps an observation group to the terms of it that the tables do not get.
    """
    if left_out and isinstance(traj, Trajectory):
        obs, next_obs = (without(each, left_out) for each in (traj.obs, traj.next_obs))
        traj = traj.replace(obs=obs, next_obs=next_obs)
    traj = _on_host(traj)
    valid, first = np.asarray(traj.valid), np.asarray(traj.first)
    done, never = np.asarray(traj.done), np.zeros_like(valid)
    continues = valid & ~done & _shifted(valid & ~first, -1)
    env, start = np.nonzero(valid & ~_shifted(continues, 1))
    end = np.nonzero(valid & ~continues)[1]

    settling = never if traj.settling is None else np.asarray(traj.settling)
    diverged = never if traj.diverged is None else np.asarray(traj.diverged)
    time = np.arange(valid.shape[1])
    last_other = np.maximum.accumulate(np.where(settling & ~diverged, -1, time), axis=1)
    lead = np.where(start > 0, last_other[env, start - 1] + 1, 0)

    ends_diverged = (_shifted(diverged, -1) & ~done)[env, end]
    columns = {
        "env": env,
        "index": np.arange(len(env)) - np.searchsorted(env, env),
        "length": end - start + 1,
        "settle_steps": start - lead,
        "complete": first[env, start] & (done[env, end] | ends_diverged),
        "terminated": traj.terminated[env, end],
        "truncated": traj.truncated[env, end],
        "diverged": ends_diverged,
    }
    if (success := succeeded(traj.ended_by, traj.metrics)) is not None:
        columns["success"] = success[env, end] & ~ends_diverged
    for name in ("start_id", "variant"):
        if (labels := getattr(traj, name)) is not None:
            columns[name] = labels[env, start].astype(int)

    counts = end - lead + 1
    rows = np.repeat(env, counts), _ranges(lead, counts)
    per_step = ("action", "reward", "reward_terms", "metrics", "ended_by", "extras")
    steps = _flatten("steps", {name: getattr(traj, name) for name in per_step})
    tables = {key: leaf[rows] for key, leaf in steps.items()}
    owner = np.repeat(np.arange(len(env)), counts)
    terms = [leaf for key, leaf in tables.items() if key.startswith("steps/reward_terms/")]
    raw = np.sum(terms or [tables["steps/reward"]], axis=0)
    columns["return"] = np.bincount(owner, np.where(valid[rows], raw, 0), len(env)).astype(float)

    before = _flatten("poses", {"qpos": traj.qpos, "scene": traj.scene, "obs": traj.obs})
    after = _flatten(
        "poses", {"qpos": traj.next_qpos, "scene": traj.next_scene, "obs": traj.next_obs}
    )
    last = np.cumsum(counts + 1) - 1
    rows = np.repeat(env, counts + 1), np.minimum(_ranges(lead, counts + 1), valid.shape[1] - 1)
    for key, leaf in before.items():
        tables[key] = leaf[rows]
        tables[key][last] = after.get(key, leaf)[env, end]
    return tables | {f"episodes/{name}": np.asarray(column) for name, column in columns.items()}


def check(tables: Tables, num_envs: int) -> None:
    """Raises `KeyError` or `ValueError` unless `split` could have made `tables`."""
    if bad := [key for key, leaf in tables.items() if not _is_known(key, leaf, tables)]:
        raise ValueError(f"{listing(bad)}: not an array that a recording can hold")
    columns = {name: tables[f"episodes/{name}"] for name in list(_COLUMNS)[:-3]}
    env, length, settle_steps = (columns[name] for name in ("env", "length", "settle_steps"))
    steps = sum(length.tolist()) + sum(settle_steps.tolist())
    rows = {"episodes": len(env), "steps": steps, "poses": steps + len(env)}
    if bad := [key for key in (*_ALWAYS, *tables) if len(tables[key]) != rows[key.split("/")[0]]]:
        raise ValueError(f"{listing(dict.fromkeys(bad))}: wrong number of rows for the episodes")
    in_order = (np.diff(env, prepend=0) >= 0).all() and (env < num_envs).all()
    if not in_order or (length < 1).any() or (settle_steps < 0).any():
        raise ValueError("its episodes have invalid env indices or lengths")


def _is_known(key: str, leaf: np.ndarray, tables: Tables) -> bool:
    table, *path = key.split("/")
    if not path or not leaf.ndim or leaf.dtype.kind not in "biufc":
        return False
    if table == "episodes":
        return leaf.ndim == 1 and leaf.dtype.kind == _COLUMNS.get("/".join(path))
    if (field := f"{table}/{path[0]}") in _TREES:
        return not any("/".join([table, *path[:end]]) in tables for end in range(1, len(path)))
    axes = _ALWAYS.get(key, -1) if len(path) == 1 else _BY_NAME.get(field, -1)
    return len(path) <= 2 and leaf.dtype.kind != "c" and axes in (None, leaf.ndim - 1)


def without(obs: Any, left_out: Mapping[str, Collection[str]]) -> Any:
    """Returns `obs` without the terms that `left_out` lists for each group."""
    return obs and {
        group: {k: v for k, v in value.items() if k not in left_out[group]}
        if group in left_out
        else value
        for group, value in obs.items()
    }


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenates `arange(start, start + count)` for each pair."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def _flatten(prefix: str, tree: Any) -> Tables:
    """Keys each leaf by `prefix/its/path`, percent-encoding names so that any string is safe."""
    flat = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        names = (jax.tree_util.keystr((key,), simple=True) for key in path)
        parts = (quote(name, safe="", errors=_ANY_TEXT).replace(".", "%2E") for name in names)
        flat["/".join([prefix, *parts])] = leaf
    return flat


def nest(prefix: str, tables: Tables, rows: slice) -> dict[str, Any]:
    """Inverts `_flatten`: returns nested dicts that hold the given `rows` of each leaf."""
    tree: dict[str, Any] = {}
    for key, leaf in tables.items():
        table, *path = (unquote(part, errors=_ANY_TEXT) for part in key.split("/"))
        if table == prefix:
            node = tree
            for name in path[:-1]:
                node = node.setdefault(name, {})
            node[path[-1]] = leaf[rows]
    return tree


def _shifted(flags: np.ndarray, by: int) -> np.ndarray:
    """Shifts flags one step later (1) or earlier (-1) in time, padding with False."""
    moved = np.roll(flags, by, axis=1)
    moved[:, 0 if by > 0 else -1] = False
    return moved


def _on_host(traj: Trajectory) -> Trajectory:
    if not isinstance(traj, Trajectory):
        raise InputError(
            f"Recording takes a Trajectory, not {type(traj).__name__}. Give the second value "
            "that rollout returns, or use Episode.from_qpos for a plain array."
        )
    if traj.qpos is None or traj.next_qpos is None:
        raise InputError(
            "Recording: the trajectory has no qpos, as a buffer's samples have none. "
            "Give one from rollout or chunk_step."
        )
    traj = jax.tree.map(_numpy, traj)
    if traj.reward.ndim == 1:
        traj = jax.tree.map(lambda leaf: leaf[None], traj)
    if traj.reward.ndim != 2 or not traj.reward.size:
        raise InputError(
            f"Recording: the trajectory's reward has shape {traj.reward.shape}. "
            "Give [env, time] arrays with at least one step."
        )
    return traj


def _numpy(leaf: Any) -> np.ndarray:
    if isinstance(leaf, jax.core.Tracer):
        raise InputError("Recording cannot be made under jit. Return the trajectory, then record.")
    if isinstance(leaf, jax.Array) and is_key(leaf):
        leaf = jax.random.key_data(leaf)
    array = np.asarray(leaf)
    # bfloat16 and other non-NumPy dtypes would be saved as raw bytes.
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
