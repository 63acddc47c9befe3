"""What a robot's controller must know to feed a policy and to apply its actions.

A run stores this when it begins. `stored_metadata.py` reads it back for an export.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mjxroll import terms
from mjxroll.env.env import Env
from mjxroll.scene.names import names_of
from mjxroll.task.compiled import Compiled
from mjxroll.task.setup import Setup
from mjxroll.task.term import Term
from mjxroll.training.deployment.action_formulas import NO_FORMULA, formula, setpoint_path
from mjxroll.training.provenance import facts


def deployment(env: Env, group: str) -> dict[str, Any]:
    """The metadata of a policy that observes `group`, as plain values for JSON."""
    setup = env._setup
    return {
        "task": env.task.name,
        "dt": env.dt,
        "joints": names_of(env.model, "joint"),
        "default_qpos": default_qpos(setup.compiled),
        "observation_group": group,
        "observations": _observations(setup, group),
        "actions": _actions(setup),
        "action_terms": {name: written_term(term) for name, term in env.task.actions.items()},
    }


def default_qpos(compiled: Compiled) -> list[list[float] | None]:
    """Each joint's default position; None for a joint on which the variants disagree."""
    by_joint = np.split(compiled.start["qpos"], compiled.model.jnt_qposadr, axis=1)[1:]
    return [each[0].tolist() if (each == each[0]).all() else None for each in by_joint]


def _observations(setup: Setup, group: str) -> list[dict[str, Any]]:
    """Each term's place in the policy's flat input."""
    nodes, entries, stop = setup.program.observations[group], [], 0
    for name in sorted(nodes) if setup.is_dict(group) else nodes:
        value, start, parts = setup.shapes[nodes[name].path], stop, []
        for keys, leaf in jax.tree.leaves_with_path(value):
            label = jax.tree_util.keystr(keys, simple=True, separator=".")
            place = {"start": stop, "stop": stop + math.prod(leaf.shape), "shape": list(leaf.shape)}
            parts.append({"name": label, **place})
            stop += math.prod(leaf.shape)
        is_array = isinstance(value, jax.ShapeDtypeStruct)
        layout = {"shape": list(value.shape)} if is_array else {"shape": None, "parts": parts}
        term = written_term(nodes[name].term) if setup.task.observations else None
        entries.append({"name": name, "start": start, "stop": stop, **layout, "term": term})
    return entries


def _actions(setup: Setup) -> list[dict[str, Any]]:
    """Each slice of the action, with the outermost term that it feeds."""
    roots = setup.program.actions.values()
    owners = {node.path: (node, root) for root in roots for node in root.walk()}
    entries = []
    for (path, _), claim in setup.claims.items():
        # Where no term claims a slice, every action term reads the whole vector.
        node, root = owners.get(path) or 2 * (next(iter(roots)),)
        term = written_term(root.term)
        is_setpoint = node.path == setpoint_path(root.path, term)
        entries.append(
            {
                "name": node.path,
                "start": claim.offset,
                "stop": claim.offset + len(claim.names),
                "names": list(claim.names),
                "bins": claim.bins.tolist(),
                "term": term if setup.task.actions else None,
                **(formula(setup, root, node, claim) if is_setpoint else NO_FORMULA),
            }
        )
    return entries


def written_term(value: Any) -> Any:
    """Like `facts.written`, but adds the module to a user's term with a built-in term's name."""
    return _qualified(value, facts.written(value))


def _qualified(value: Any, plain: Any) -> Any:
    if isinstance(value, Term):
        factory, plain = value.factory, _qualified(value.arguments, plain)
        if factory.__name__ in terms.__all__ and factory is not getattr(terms, factory.__name__):
            plain["term"] = f"{factory.__module__}:{factory.__name__}"
        return plain
    if isinstance(value, Mapping):
        given = {str(key): item for key, item in value.items()}
        return {key: _qualified(given.get(key), item) for key, item in plain.items()}
    if isinstance(value, list | tuple) and isinstance(plain, list):
        return list(map(_qualified, value, plain))
    return plain
