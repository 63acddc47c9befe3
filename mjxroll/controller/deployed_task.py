"""The changes that turn a training task into the one that a controller follows."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp

from mjxroll import terms
from mjxroll.task.task import Task
from mjxroll.task.term import Term, TermFactory
from mjxroll.view.tally import Clock
from mjxroll.view.view import View

_LATENCIES = {terms.delay: "steps", terms.delay_substeps: "substeps"}


def deployed(task: Task, delays: Mapping[str, int], clocks: Collection[str] = ()) -> Task:
    """Returns the task with no noise and no simulated latency. Every term keeps its path.

    Args:
        delays: The path of a delay -> the steps of it to keep. Any other becomes 0.
        clocks: The paths of the terms that are to start as they do in a controller, whatever the
            env's random key is.
    """

    def change(term: Term, path: str) -> Term:
        if term.factory in _LATENCIES:
            if path.startswith("commands."):
                return term
            arguments = {**term.arguments, _LATENCIES[term.factory]: delays.get(path, 0)}
            return dataclasses.replace(term, arguments=arguments)
        if any(f"{path}.".startswith(f"{clock}.") for clock in clocks):
            return dataclasses.replace(term, factory=_unseeded(term.factory))
        return term

    sections = ("actions", "observations", "commands")
    changed = {name: _each_term(getattr(task, name), name, change) for name in sections}
    return task.replace(**changed, noise=0.0, freeze_curricula=True)


def without_keys(clock: Clock) -> Clock:
    """Returns the clock with a controller's random keys, which are always the same."""
    zeros = jnp.zeros(2, jnp.uint32)
    return clock.replace(root_key=zeros, episode_key=zeros)


def _unseeded(factory: TermFactory) -> TermFactory:
    @functools.wraps(factory.function)
    def function(s: View, *args: Any, **kwargs: Any) -> Any:
        world = s._world.fork()
        world.clock = without_keys(world.clock)
        return factory.function(View(world, s.path), *args, **kwargs)

    return TermFactory(function, factory._traits)


def _each_term(value: Any, path: str, change: Callable[[Term, str], Term]) -> Any:
    if isinstance(value, Term):
        arguments = _each_term(value.arguments, path, change)
        return change(dataclasses.replace(value, arguments=arguments), path)
    if isinstance(value, Mapping):
        return {key: _each_term(item, f"{path}.{key}", change) for key, item in value.items()}
    if type(value) in (list, tuple):
        items = [_each_term(item, f"{path}.{i}", change) for i, item in enumerate(value)]
        # A default is known by its identity.
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else type(value)(items)
    return value
