"""Resuming from a checkpoint whose env state has other arrays than today's `State`.

A later mjxroll, or an edited term, may add, remove, rename or reshape an array. The durable part of
the checkpoint is then put into a new state, and the episodes that were under way start again.

Arrays are named as in a checkpoint: by their path in the learner's state, joined with colons.
"""

import collections
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp

from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.learn.actor_critic import ActorCriticState
from mjxroll.physics import model_fields
from mjxroll.training.checkpoints.leaves import by_name, plain_spec
from mjxroll.training.provenance.facts import some

Specs = Mapping[str, Any]
"""An array's name -> something with its `shape` and `dtype`. Empty arrays are left out."""

TOTAL_STEPS = "env_state:clock:total_steps"
_VARIANT = "env_state:clock:own_variant"
_FOR_LIFE = (
    TOTAL_STEPS,
    "env_state:clock:episode",
    "env_state:clock:env_index",
    "env_state:clock:groups",
    "env_state:clock:root_key",
    "env_state:numbers",
    "env_state:counts",
)
_OF_THE_EPISODE = ("return_normalizer:running", "buffer:ring:running")
"""What a learner knows about each env's current episode."""
_LEARNED = {*(name.lstrip("_") for name in ActorCriticState.__dataclass_fields__), "buffer"}


def fits(saved: Any, wanted: Any) -> bool:
    """Returns whether a stored array matches the current one. Only its precision may differ."""

    def form(spec: Any) -> tuple[Any, ...]:
        kinds = (jnp.floating, jnp.integer)
        return tuple(spec.shape), *(jnp.issubdtype(spec.dtype, kind) for kind in kinds)

    return saved is not None and form(saved) == form(wanted)


def differences(saved: Specs, wanted: Specs) -> dict[str, str]:
    """Returns the name of each array that differs between the two -> how it has changed."""

    def shown(spec: Any) -> str:
        return f"{jnp.dtype(spec.dtype).name}{list(spec.shape)}"

    found = {name: "is gone" for name in saved if name not in wanted}
    for name, spec in wanted.items():
        if name not in saved:
            found[name] = "is new"
        elif not fits(saved[name], spec):
            found[name] = f"was {shown(saved[name])}, and is now {shown(spec)}"
    return found


def renewable(like: Any) -> set[str]:
    """The arrays that may start anew: the envs', and what a learner keeps beside each env.

    The rest was learned, so a checkpoint in which some of it does not fit is refused.
    """
    fields: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, spec in by_name(like).items():
        fields[name.partition(":")[0]][name] = spec
    found, envs = {*fields["env_state"], *_OF_THE_EPISODE}, like.env_state.reward.shape
    for field, specs in fields.items():
        if field not in _LEARNED and all(spec.shape[:1] == envs for spec in specs.values()):
            found.update(specs)
    return found


def durable(env: Env, like: Any, changed: Collection[str]) -> tuple[set[str], list[str]]:
    """The arrays to take from the checkpoint, and the durable values that must start anew."""
    state, names = like.env_state, by_name(like)
    kept = {name for name in names if not name.startswith(("env_state:", *_OF_THE_EPISODE))}
    kept.update(_FOR_LIFE, _names("curricula", state.curricula))
    kept.update(_model_arrays(env, state, changed))
    lost = [name for name in names if name in kept and name in changed and name != TOTAL_STEPS]
    if not _is_touched("last_episode", changed):
        kept.update(_names("last_episode", state.last_episode))
    for node in env._setup.program.walk():
        if node.path in state.carries and node.carry_persists:
            place = f"carries:{node.path}".replace("/", "|")
            for part, value in _named_parts(place, state.carries[node.path]):
                if _is_touched(part, changed):
                    lost.append(f"env_state:{part}")
                else:
                    kept.update(_names(part, value))
    return kept.difference(changed), lost


def restart(env: Env, state: State) -> State:
    """Begins each env's next episode, from a new `state` into which the durable part was put.

    The episode that it replaces has no steps, so no curriculum moves. Its time limit stays, so that
    episodes are staggered as the learner asked.
    """
    restarted = env.reset_where(state, True)
    clock = restarted._clock.replace(time_limit=state._clock.time_limit)
    return restarted.replace(_clock=clock, final_obs=restarted.obs)


def explain(checkpoint: Path, changed: Mapping[str, str], lost: Collection[str]) -> str:
    """The warning that the episodes were restarted."""
    clauses = [f"{name} {how}" for name, how in changed.items()]
    exception = f", except that these are reinitialised: {some(list(lost))}" if lost else ""
    return (
        f"The env state in {checkpoint} differs from the current one, after an upgrade or an edit "
        f"of a term's code: {some(clauses)}. So the episodes that were under way are restarted, "
        "and the run will not match an uninterrupted one bit for bit. The networks, optimisers, "
        "normalisers, buffer, counters, curricula, persistent carries and tuned numbers are "
        f"restored{exception}."
    )


def specs_of(tree: Any) -> dict[str, Any]:
    """What a checkpoint of `tree` would hold."""
    return {name: plain_spec(leaf) for name, leaf in by_name(tree).items() if leaf.size}


def _model_arrays(env: Env, state: State, changed: Collection[str]) -> list[str]:
    """The per-env model fields to keep.

    A new env samples the same startup values from the same seed. So where stored fields would be
    at odds with the constants or the variant of a new env, the new env's are used.
    """
    fields = list(state.model)
    if _is_touched("model", changed) or _VARIANT in changed:
        if state._clock.own_variant is not None:
            return []
        setup = env._setup
        fields = [
            field
            for field in fields
            if field not in setup.constants
            and not model_fields.constants_of(setup.compiled.model, [field])
        ]
    names = [f"env_state:model:{field}" for field in fields]
    return [name for name in (*names, _VARIANT) if name not in changed]


def _named_parts(place: str, carry: Any) -> Iterable[tuple[str, Any]]:
    """A carry's entries, if it is a dict. A tuple stays whole, since its entries may have moved."""
    if not isinstance(carry, dict):
        return [(place, carry)]
    return [
        found
        for key, value in carry.items()
        for found in _named_parts(f"{place}:{key}".replace("/", "|"), value)
    ]


def _names(part: str, value: Any) -> list[str]:
    return list(by_name({f"env_state:{part}": value}))


def _is_touched(part: str, changed: Iterable[str]) -> bool:
    return any(f"{name}:".startswith(f"env_state:{part}:") for name in changed)
