"""What a robot's controller must know to feed a policy and to apply its actions."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mjxroll.env.describe import observation_layout
from mjxroll.env.env import Env
from mjxroll.learn.facts import written
from mjxroll.task.names import names_of
from mjxroll.task.program import raw_ctrl
from mjxroll.task.term import Term
from mjxroll.terms import actions
from mjxroll.terms.kinds import per_name

_TARGETS = {
    actions.position_action: "position",
    actions.velocity_action: "velocity",
    actions.effort_action: "effort",
    actions.ctrl: "ctrl",
}
_NOT_AFFINE = dict.fromkeys(("target", "scale", "offset", "clip_action", "clip"))


def deployment(env: Env, group: str) -> dict[str, Any]:
    """Plain values for JSON, about a policy that sees `group`."""
    setup, model = env._setup, env.model
    shapes, terms = observation_layout(setup)[group], setup.program.observations[group]
    observations, start, is_written = [], 0, bool(env.task.observations)
    for name in sorted(shapes) if group in env.task.keep_as_dict else shapes:
        stop = start + math.prod(shapes[name])
        part = {"name": name, "start": start, "stop": stop, "shape": list(shapes[name])}
        observations.append({**part, "term": written(terms[name].term) if is_written else None})
        start = stop

    joints, qpos = names_of(model, "joint"), setup.compiled.start["qpos"][0]
    bounds = [*model.jnt_qposadr, model.nq]
    default = [qpos[bounds[i] : bounds[i + 1]].tolist() for i in range(model.njnt)]
    by_joint = dict(zip(joints, default, strict=True))
    nodes, parts = {node.path: node for node in setup.program.walk()}, []
    for (path, _), claim in setup.claims.items():
        # Where no term claims a share, the one action term takes the whole vector.
        node = nodes.get(path) or next(iter(setup.program.actions.values()))
        names, term = list(claim.names), node.term
        part = {"name": node.path, "start": claim.offset, "stop": claim.offset + len(names)}
        part |= {"names": names, "bins": claim.bins.tolist()}
        part["term"] = written(term) if env.task.actions else None
        parts.append(part | _affine(env, term, names, claim.bins, by_joint))
    return {
        "task": env.task.name,
        "dt": env.dt,
        "joints": joints,
        "default_qpos": default,
        "observation_group": group,
        "observations": observations,
        "actions": parts,
    }


def _affine(
    env: Env, term: Term, names: list[str], bins: np.ndarray, default: dict[str, list[float]]
) -> dict[str, Any]:
    """`target = offset + scale * action`; all None if the term is not that simple."""
    if term.factory is raw_ctrl:
        term = actions.ctrl()
    given, target = term.arguments, _TARGETS.get(term.factory)
    if target is None or any(isinstance(x, Term) for x in jax.tree.leaves(dict(given))):
        return _NOT_AFFINE
    scale = _each(given["scale"], names, 1.0)
    offset = _each(given["offset"], names, 0.0)
    if given.get("about") == "default":
        offset = offset + [default[name][0] for name in names]
    elif given.get("about") == "current":
        target = "position_change"
    if given.get("normalized"):
        spans = {env.model.actuator(i).name: x for i, x in enumerate(env.model.actuator_ctrlrange)}
        if len(spans) != env.model.nu or not set(names) <= spans.keys():
            return _NOT_AFFINE
        low, high = np.array([spans[name] for name in names]).T
        scale, offset = scale * (high - low) / 2, low + (offset + 1) * (high - low) / 2
    if bins.any():
        scale, offset = 2 * scale / (bins - 1), offset - scale
    clip = given.get("clip")
    if clip is not None:
        limits = _each(clip, names, (-np.inf, np.inf))
        clip = [[x if math.isfinite(x) else None for x in pair] for pair in limits.tolist()]
    return {
        "target": target,
        "scale": scale.tolist(),
        "offset": offset.tolist(),
        "clip_action": bool(given["clip_action"]) and not bins.any(),
        "clip": clip,
    }


def _each(value: Any, names: list[str], default: Any) -> np.ndarray:
    """An argument as it was written, for each name."""
    if not isinstance(value, Mapping):
        value = np.asarray(default if value is None else value, float)
    return np.asarray(per_name(value, names, default), float)
