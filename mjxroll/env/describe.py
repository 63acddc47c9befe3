"""`Env.describe`: a summary of the resolved task, as text."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.scene.names import names_of
from mjxroll.task.binding import Node
from mjxroll.task.setup import Setup


class Description(str):
    """A string that a notebook displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def describe(setup: Setup, backend: str) -> Description:
    return Description("\n".join(_lines(setup, backend)))


def observation_layout(setup: Setup) -> dict[str, dict[str, tuple[int, ...]]]:
    """Returns group -> term -> shape, in the order in which the terms are concatenated."""
    return {
        group: {name: getattr(setup.shapes[node.path], "shape", ()) for name, node in terms.items()}
        for group, terms in setup.program.observations.items()
    }


def observation_spec(setup: Setup) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    for group, shapes in observation_layout(setup).items():
        if setup.is_dict(group):
            terms = setup.program.observations[group]
            # Mapping copies any dict in a term's shapes, so that the user cannot edit the setup's.
            spec[group] = {
                name: jax.tree.map(lambda x: x, setup.shapes[node.path])
                for name, node in terms.items()
            }
        else:
            size = sum(map(math.prod, shapes.values()))
            spec[group] = jax.ShapeDtypeStruct((size,), jnp.result_type(float))
    return spec


def _lines(setup: Setup, backend: str) -> Iterator[str]:
    task, program, model = setup.task, setup.program, setup.compiled.model
    limit = "none" if setup.max_steps is None else f"{setup.max_steps} steps"
    yield f"{task.name or 'task'} on {backend}" + (task.description and f": {task.description}")
    yield f"  dt {setup.dt:g} s = {setup.substeps} x {model.opt.timestep:g} s; time limit {limit}"
    if task.settle_steps:
        until = "" if task.settle_until is None else f" at most, until {task.settle_until!r}"
        yield f"  settles for {task.settle_steps} steps{until}"
    if setup.starts is not None:
        yield f"  starts: {setup.starts!r}, order {task.start_order}"
    if setup.compiled.ground is not None:
        yield f"  terrain: {setup.compiled.ground!r}"
    yield f"model: nq {model.nq}, nv {model.nv}, nu {model.nu}, variants {setup.compiled.variants}"
    for kind in ("joint", "actuator"):
        names = (name or f"(unnamed {kind} {i})" for i, name in enumerate(names_of(model, kind)))
        yield f"  {kind} order: {', '.join(names) or 'none'}"
    yield f"  bodies: {', '.join(filter(None, names_of(model, 'body')[1:])) or 'none with a name'}"
    if setup.compiled.fused.names:
        yield f"  links fused into their parents: {', '.join(setup.compiled.fused.names)}"
    if setup.model_fields:
        yield f"  per env: {', '.join(setup.model_fields)}"

    yield from _section(f"actions: shape ({setup.action_size},)", program.actions)
    for claim in setup.claims.values():
        yield f"  [{claim.offset}:{claim.offset + len(claim.names)}] {', '.join(claim.names)}"
    for group, shapes in observation_layout(setup).items():
        terms, joined = program.observations[group], not setup.is_dict(group)
        size, offset = sum(map(math.prod, shapes.values())), 0
        yield f"observations.{group}: " + (f"shape ({size},)" if joined else "a dict")
        for name, shape in shapes.items():
            span = f"[{offset}:{offset + math.prod(shape)}] " if joined else ""
            yield f"  {span}{name} {shape}: {terms[name].term!r}"
            offset += math.prod(shape)
    yield from _section("rewards" + ": times dt" * task.scale_rewards_by_dt, program.rewards)
    if program.total_reward is not None:
        yield f"total_reward: {program.total_reward.term!r}"
    for name, node in program.commands.items():
        shapes = jax.tree.map(lambda leaf: leaf.shape, setup.shapes[node.path])
        yield f"commands.{name} {shapes}: {node.term!r}"
    for when in ("startup", "reset", "step", "observation"):
        events = {k: node for k, node in program.events.items() if node.traits.when == when}
        yield from _section(f"events at {when}", events)
    for section in ("terminations", "curricula", "metrics", "recorders", "overlays"):
        yield from _section(section, getattr(program, section))


def _section(title: str, nodes: Mapping[str, Node]) -> Iterator[str]:
    if nodes:
        yield title
        yield from (f"  {name}: {node.term!r}" for name, node in nodes.items())
