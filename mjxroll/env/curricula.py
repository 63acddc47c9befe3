"""Updates an env's curricula when one of its episodes has ended."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env import stages
from mjxroll.env.state import WORLD_RULES
from mjxroll.ops.masks import tree_where
from mjxroll.view.world import World


def advance_curricula(world: World) -> None:
    """Updates the curricula, unless the episode diverged or took no step.

    After an episode that staggering cut short, only the schedules are updated.
    """
    if world.setup.task.freeze_curricula or not world.curricula:
        return
    ran = (world.tally.length > 0) & ~world.tally.diverged
    has_result, reads_outcome = ran & ~_was_cut(world), _reads_outcome(world)
    values, carries = dict(world.curricula), dict(world.carries)
    stages.update_curricula(world)
    world.carries = tree_where(has_result, world.carries, carries)
    world.curricula = {
        name: tree_where(has_result if reads_outcome[name] else ran, new, values[name])
        for name, new in world.curricula.items()
    }


def _was_cut(world: World) -> jax.Array:
    """Returns whether only staggering ended the episode, which says nothing about the policy."""
    setup, tally = world.setup, world.tally
    ignored, nodes = setup.task.ignore_terminations, setup.program.terminations.values()
    can_end = [node.traits.ends == "time_out" or not ignored for node in nodes]
    can_end += [True] * (setup.max_steps is not None)
    return tally.truncated & ~jnp.any(tally._fired & np.array(can_end, bool))


def _reads_outcome(world: World) -> dict[str, bool]:
    """Returns whether each curriculum reads the episode's result. A schedule reads the clock."""

    def update(outcome: dict[str, Any]) -> dict[str, jax.Array]:
        other = world.fork()
        vars(other).update(outcome)
        stages.update_curricula(other)
        return other.curricula

    results = {k: getattr(world, k) for k, rule in WORLD_RULES.items() if rule.episode_result}
    jaxpr = jax.make_jaxpr(update)(results).jaxpr
    reached = set(map(id, jaxpr.invars))
    for equation in jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    names = sorted(world.curricula)  # the order in which JAX flattens a dict
    return {name: id(out) in reached for name, out in zip(names, jaxpr.outvars, strict=True)}
