"""An env's observations and actions as Gymnasium spaces, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mjxroll.adapters.gymnasium_import import gymnasium
from mjxroll.env.env import Env
from mjxroll.support.errors import InputError, suggest

Groups = str | tuple[str, ...]
"""One observation group, which is given bare, or several, which are given as a dict."""


def choose_groups(env: Env, groups: str | Sequence[str] | None) -> Groups:
    """By default "policy", so that what is meant for a critic does not reach a policy."""
    known = tuple(env.observation_spec)
    if groups is None:
        return "policy" if "policy" in known else known[0] if len(known) == 1 else known
    names = (groups,) if isinstance(groups, str) else tuple(groups)
    if not names:
        raise InputError(f"groups is empty. {suggest('', known)}")
    for name in names:
        if name not in known:
            raise InputError(f"groups: the task has no group {name!r}. {suggest(name, known)}")
    return groups if isinstance(groups, str) else names


def pick(obs: Mapping[str, Any], groups: Groups) -> Any:
    return obs[groups] if isinstance(groups, str) else {name: obs[name] for name in groups}


def observation_space(spec: Any) -> gymnasium.Space:
    """A `Box` for each array of `spec`, as wide as its dtype."""
    if isinstance(spec, Mapping):
        return gymnasium.spaces.Dict({name: observation_space(x) for name, x in spec.items()})
    dtype = np.dtype(spec.dtype)
    low, high = (0.0, 1.0) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return gymnasium.spaces.Box(low, high, spec.shape, dtype.type)


def action_space(env: Env) -> gymnasium.Space:
    spaces, binned = gymnasium.spaces, env.action_bins > 0
    low, high = (bound[~binned].astype(np.float32) for bound in (env.action_low, env.action_high))
    if not binned.any():
        return spaces.Box(low, high)
    bins = env.action_bins[binned]
    if binned.all():
        return spaces.Discrete(int(bins[0])) if len(bins) == 1 else spaces.MultiDiscrete(bins)
    return spaces.Dict(binned=spaces.MultiDiscrete(bins), continuous=spaces.Box(low, high))


def action_vector(env: Env, action: Any, envs: tuple[int, ...]) -> np.ndarray:
    """`[*envs, action_size]`, from a member of the action's space, or a batch of them."""
    if np.count_nonzero(env.action_bins) in (0, env.action_size):
        return _part("the action", action, envs, env.action_bins)
    binned = env.action_bins > 0
    parts = {"binned": binned, "continuous": ~binned}
    if not isinstance(action, Mapping) or action.keys() != parts.keys():
        raise InputError(
            f"step: the action is {action!r}, but this task mixes two kinds. Give a dict of "
            "'binned' and 'continuous', as action_space.sample() does."
        )
    vector = np.empty((*envs, env.action_size))
    for name, entries in parts.items():
        bins = env.action_bins[entries]
        vector[..., entries] = _part(f"action[{name!r}]", action[name], envs, bins)
    return vector


def _part(what: str, value: Any, envs: tuple[int, ...], bins: np.ndarray) -> np.ndarray:
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        raise InputError(f"step: {what} is {value!r}. Give an array of numbers.") from None
    shape = (*envs, len(bins))
    if len(bins) == 1 and array.shape == envs:
        array = array[..., None]
    if array.shape != shape:
        raise InputError(f"step: {what} has shape {array.shape}. Give shape {shape}.")
    if not np.count_nonzero(bins):
        return array
    if not ((array >= 0) & (array < bins) & (array == np.floor(array))).all():
        raise InputError(
            f"step: {what} is {value!r}. Give whole numbers from 0 to {(bins - 1).tolist()}."
        )
    return array
