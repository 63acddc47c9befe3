"""Widens what a run has learned, for a task that observes more terms than that run's did.

The new inputs get weights of zero, so each network starts as exactly the function that it was.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn.learner import placed
from mjxroll.learn.normalizers import Normalizer
from mjxroll.training.deployment.metadata import deployment

Arrays = dict[str, np.ndarray]

_UNMEASURED = np.inf
"""The variance of a new input until `measured` has run, which normalises it to zero."""
_STEPS_TO_MEASURE = 100


def kept_inputs(record: Mapping[str, Any], env: Env, group: str) -> np.ndarray | None:
    """Returns `[input]`: which inputs the run had. None unless the group has only gained terms."""
    path, known = f"observations.{group}", record["task_facts"]
    sizes = _sizes(deployment(env, group))
    old = [name for name in env.task.observations.get(group, ()) if f"{path}.{name}.term" in known]
    order = known.get(f"the order of {path}", ", ".join(old))
    if not old or len(old) == len(sizes) or order != ", ".join(old):
        return None
    trained = record["deployment"]
    if trained["observation_group"] == group and not _sizes(trained).items() <= sizes.items():
        return None
    return np.repeat([name in old for name in sizes], list(sizes.values()))


def widened(saved: Arrays, wanted: Mapping[str, Any], kept: np.ndarray | None) -> Arrays:
    """Returns `saved`, with rows for the new inputs in each array that has a row for each input."""
    if kept is None:
        return saved
    result = dict(saved)
    for name in saved.keys() & wanted.keys():
        old, shape = saved[name], wanted[name].shape
        has_inputs = old.ndim and len(old) >= kept.sum()
        if has_inputs and shape == (len(old) + np.sum(~kept), *old.shape[1:]):
            # Any further rows are for what follows the observation, such as a critic's action.
            rows = np.pad(kept, (0, shape[0] - len(kept)), constant_values=True)
            result[name] = np.full(shape, _new_value(name, saved), old.dtype)
            result[name][rows] = old
    return result


def measured(env: Env, state: Any, learned: Arrays, key: jax.Array) -> Any:
    """Returns a learner's state whose normalisers know the new inputs, from a short rollout.

    The old statistics stand for millions of samples, so training would take as long to find them.
    """
    if not any(np.isinf(x).any() for name, x in learned.items() if name.endswith(":variance")):
        return state

    def measure(state: Any) -> Any:
        traj = rollout(env, state.env_state, state.policy, key, _STEPS_TO_MEASURE)[1]
        for field in filter(lambda name: hasattr(state, name), ("policy", "critic")):
            network = getattr(state, field)
            old = network.normalizer
            new = network.replace(normalizer=Normalizer.create(old.mean.shape))
            new = new.update_normalizer(traj.obs, traj.valid).normalizer
            is_new = jnp.isinf(old.variance)
            mean = jnp.where(is_new, new.mean, old.mean)
            merged = Normalizer(old.count, mean, jnp.where(is_new, new.variance, old.variance))
            state = state.replace(**{field: network.replace(normalizer=merged)})
        return placed(env, state)

    with env._running():
        return jax.jit(measure)(state)


def _sizes(metadata: Mapping[str, Any]) -> dict[str, int]:
    return {term["name"]: term["stop"] - term["start"] for term in metadata["observations"]}


def _new_value(name: str, saved: Arrays) -> float:
    if not name.endswith(":variance"):
        return 0.0
    is_in_use = saved[name.removesuffix("variance") + "count"] > 0
    return _UNMEASURED if is_in_use else 1.0
