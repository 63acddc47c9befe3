"""Tells the delays that stand for a real robot's latency from those that are a policy's memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mjxroll import terms
from mjxroll.controller.inputs import raw_term
from mjxroll.controller.needs import needs_of
from mjxroll.task.binding import Node
from mjxroll.task.program import Program
from mjxroll.view.world import World


def kept_delays(example: World, trained: Program, group: str) -> dict[str, int]:
    """Returns the path of each `delay` around the policy -> the steps that a controller keeps.

    The real robot delays its targets, and each reading by as much as the policy's freshest copy of
    it was delayed. Any longer delay stays, and so does that of a value which is not a reading.

    Args:
        example: A world of the task without its delays.
        trained: The task with them.
    """
    steps = {
        node.path: round(np.mean(node.written["steps"]))
        for node in trained.walk()
        if node.term.factory is terms.delay
    }
    program, acting = example.setup.program, {path for path, _ in example.setup.claims}
    roots = (*program.observations[group].values(), *program.actions.values())
    chains = [chain for root in roots for chain in _chains(root, (), acting)]
    kept: dict[str, int] = {}
    for leaf, delays in chains:
        latency = 0
        if delays and leaf.path in acting:
            latency = sum(map(steps.__getitem__, delays))
        elif delays and needs_of(example, leaf).needs_the_world:
            copies = (others for one, others in chains if raw_term(one) == raw_term(leaf))
            latency = min(sum(map(steps.__getitem__, others)) for others in copies)
        for path in delays:
            kept[path] = min(kept.get(path, steps[path]), max(steps[path] - latency, 0))
            latency = max(latency - steps[path], 0)
    return kept


def _chains(node: Node, delays: tuple[str, ...], acting: set[str]) -> Iterator[tuple[Node, Any]]:
    """Yields each innermost term and each that takes the action, with the delays around it."""
    if node.path in acting or not node.children:
        yield node, delays
    for child in node.children:
        yield from _chains(
            child, (*delays, node.path) if node.term.factory is terms.delay else delays, acting
        )
