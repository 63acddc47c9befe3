"""Takes what an earlier run learned, as a new run's start or its teacher, if that fits."""

import collections
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjxroll.env.env import Env
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.critic import Critic
from mjxroll.learn.learner import Learner, marked
from mjxroll.learn.networks import BUILT_IN
from mjxroll.learn.policy import Policy
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located
from mjxroll.training import run_files
from mjxroll.training.added_observations import Arrays, kept_inputs, widened
from mjxroll.training.checkpoints import state_change, storage
from mjxroll.training.checkpoints.leaves import by_name, name_of
from mjxroll.training.deployment.metadata import deployment
from mjxroll.training.distill import Distill
from mjxroll.training.provenance import facts
from mjxroll.training.run import Run, learner_block

_INPUTS = "the number of observations"
_OF_VALUES = ("critic_group", "normalize_returns", "atoms", "value_range")
"""The settings that change what a critic's outputs mean."""


def learned_arrays(source: Path, env: Env, learner: Learner, like: Any) -> Arrays:
    """Returns the arrays to take from the run `source`, by their names in the state `like`.

    It raises if the policy does not fit. It warns of anything else that does not, which then starts
    anew.
    """
    with located("train.init"):
        run = Run(source)
        checkpoint = run._required_checkpoint()
        found = {f"policy:{k}": v for k, v in storage.checked(checkpoint, "policy").items()}
    fields, kept = _learned_fields(like), _kept(run, env, like.policy)
    found = widened(found, fields["policy"], kept)
    _check_policy(run, env, like.policy._architecture, _misfits(found, fields.pop("policy")), kept)
    prefixes = tuple(fields)
    try:
        stored = storage.checked(checkpoint, "state", prefixes) if fields else {}
    except run_files.Damaged as error:
        warnings.warn(f"Only the policy of {source} is taken, since {error}", stacklevel=2)
        return found
    per_env, notes = by_name(marked(like, "per_env")), []
    critic = getattr(like, "critic", None)
    kept = _kept(run, env, critic) if isinstance(critic, Critic) else None
    for field, specs in fields.items():
        saved = {k: v for k, v in stored.items() if _field(k) == field and not per_env.get(k)}
        saved = widened(saved, specs, kept) if "critic" in field.split("_") else saved
        if misfits := _misfits(saved, specs):
            notes.append(f"{field} ({misfits[0] if saved else 'that run has none'})")
        else:
            found |= saved
    if notes:
        warnings.warn(
            f"These do not fit what {source} has learned, so they start anew: {facts.some(notes)}.",
            stacklevel=2,
        )
    if "critic" in fields_of(found) and (changes := _of_the_critic(run, env, learner, kept)):
        warnings.warn(
            f"The critic of {source} fits, but its values will be wrong until it has adapted: "
            f"{facts.some(changes)}.",
            stacklevel=2,
        )
    return found


def check_teacher(learner: Distill, env: Env) -> None:
    """Raises or warns if the teacher's observations or actions have other meanings in `env`."""
    run = Run(learner.teacher or "")
    with located("train.distill.teacher"):
        moved = _moved(run, env, run._record["deployment"]["observation_group"])
    if moved:
        warnings.warn(
            f"The teacher {run.path} fits, but may act differently here: {facts.some(moved)}.",
            stacklevel=2,
        )


def with_arrays(state: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Returns `state` with the `arrays` in place of the leaves that they name."""

    def leaf(path: Any, new: jax.Array) -> jax.Array:
        if (old := arrays.get(name_of(path))) is None:
            return new
        return jax.device_put(old.astype(new.dtype), new.sharding if new.committed else None)

    return jax.tree.map_with_path(leaf, state)


def fields_of(arrays: Mapping[str, np.ndarray]) -> list[str]:
    return list(dict.fromkeys(_field(name).replace("_", " ") for name in arrays))


def _field(name: str) -> str:
    return name.partition(":")[0]


def _learned_fields(like: Any) -> dict[str, dict[str, Any]]:
    learned, per_env = (by_name(marked(like, mark)) for mark in ("learned", "per_env"))
    fields: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, spec in state_change.specs_of(like).items():
        if _field(name) == "policy" or (learned[name] and not per_env[name]):
            fields[_field(name)][name] = spec
    return fields


def _kept(run: Run, env: Env, network: Policy | Critic) -> np.ndarray | None:
    """Returns which of a network's inputs the run had, if it has gained some and can be widened."""
    own: Any = network._architecture
    is_built_in = (own.blueprint if isinstance(network, Critic) else own).network in BUILT_IN
    return (
        kept_inputs(run._record, env, own.group.name)
        if is_built_in and not own.group.images
        else None
    )


def _misfits(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    return [f"{name} {how}" for name, how in state_change.differences(saved, wanted).items()]


def _check_policy(
    run: Run, env: Env, new: Architecture, misfits: list[str], kept: np.ndarray | None
) -> None:
    """Raises if the weights would not compute the same function, and warns if it means another."""
    old = Architecture.from_json(run._record["policy"])
    same_inputs = {} if kept is None else {_INPUTS: int(kept.sum())}
    changes = facts.differences(_structure(old), _structure(new) | same_inputs)
    with located("train.init"):
        moved = _moved(run, env, new.group.name, places=kept is None)
    if changes or misfits:
        raise InputError(
            f"train.init: the policy of {run.path} does not fit: "
            f"{facts.some(changes + moved if changes else misfits)}. Use that run's settings, "
            "observations and actions; a built-in network with no images may also observe more "
            "terms. To learn from it with others, use --learner distill --teacher RUN."
        )
    if not np.allclose([*old.bounds(), *old.affine()], [*new.bounds(), *new.affine()]):
        moved.append("the action's bounds have changed")
    if old.copies != new.copies:
        moved.append(f"symmetric was {old.copies > 1}, and is now {new.copies > 1}")
    if moved:
        warnings.warn(
            f"The policy of {run.path} fits, but may act differently here: {facts.some(moved)}.",
            stacklevel=3,
        )


def _moved(run: Run, env: Env, group: str, places: bool = True) -> list[str]:
    """Returns how a policy's inputs and actions differ in `env`. Raises if any were reordered."""
    both = run._record["deployment"], deployment(env, group)
    for what, (old, new) in {
        "observations": ([x["name"] for x in each["observations"]] for each in both),
        "actions": ([name for x in each["actions"] for name in x["names"]] for each in both),
    }.items():
        if old != new and sorted(old) == sorted(new):
            raise InputError(
                f"the policy of {run.path} has its {what} in another order. Give the task's in "
                f"that one: {', '.join(old)}."
            )
    return facts.differences(*(_layout(each, places) for each in both))


def _of_the_critic(run: Run, env: Env, learner: Learner, kept: np.ndarray | None) -> list[str]:
    """Returns how the critic's inputs, or the units of its values, differ from the run's."""
    now = learner._as_mapping()
    order = f"the order of observations.{now.get('critic_group') or 'critic'}"
    compared = (*_OF_VALUES, order) if kept is None else _OF_VALUES
    old, new = (
        {name: str(values[name]) for name in compared if name in values}
        for values in (
            learner_block(run._record)[1] | run._record["task_facts"],
            now | facts.of_task(env),
        )
    )
    return facts.shared_differences(old, new)


def _structure(own: Architecture) -> facts.Facts:
    network = own.to_json()["network"]
    found = {
        _INPUTS: own.group.size,
        "the number of actions": len(own.bins),
        "the action's bins": str(list(own.bins)) if any(own.bins) else "none",
        "the actor": "SAC's" if own.squashed else "PPO's",
        "network": network.rpartition(":")[2],  # a script's module differs from an import's
        "activation": own.activation,
        "max_std": own.max_std,
        "chunk": own.chunk,
        **{f"network.{name}": str(value) for name, value in own.arguments.items()},
    }
    if own.group.images:
        shapes = (f"{kind}{list(own.group.shapes[index])}" for index, kind in own.group.images)
        found["the images"] = ", ".join(shapes)
        found["conv_channels"] = str(list(own.conv_channels))
    if ":" not in network:
        found |= {"hidden": str(list(own.hidden)), "layer_norm": own.layer_norm}
    return found | ({"memory_size": own.memory_size} if network in ("gru", "lstm") else {})


def _layout(metadata: Mapping[str, Any], places: bool) -> facts.Facts:
    """Returns where each observation term is in the input, and what the action's entries drive."""
    found: facts.Facts = {
        f"the place of the observation {x['name']!r}": f"[{x['start']}:{x['stop']}]"
        for x in metadata["observations"]
        if places
    }
    names = [name for entry in metadata["actions"] for name in entry["names"]]
    return found | {f"action[{index}]": name for index, name in enumerate(names)}
