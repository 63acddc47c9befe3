"""Warnings about a task that runs, but probably not as its author meant."""

import itertools
import warnings
from collections.abc import Iterator, Mapping

from mjxroll.physics.history import rings
from mjxroll.scene.couplings import soft_couplings
from mjxroll.support.errors import listing
from mjxroll.task.binding import Node
from mjxroll.task.field_warnings import incomplete_writes
from mjxroll.task.setup import Setup, whole_steps


def warn_of_likely_mistakes(setup: Setup, skipped_links: Mapping[str, list[str]]) -> None:
    """Gives each warning. `skipped_links` are the fused links that each term's pattern missed."""
    for message in (
        *_shared_controls(setup),
        *incomplete_writes(setup.compiled.model, setup.compiled.spec, setup.writers),
        *_overridden_options(setup),
        *_unused_variants(setup),
        *_short_history(setup),
        *soft_couplings(setup.compiled.model),
        *_skipped_links(skipped_links),
    ):
        warnings.warn(message, stacklevel=2)


def _shared_controls(setup: Setup) -> Iterator[str]:
    paths = [node.path for node in setup.program.actions.values()]
    for first, second in itertools.combinations(paths, 2):
        rows = [setup.writers.get(("ctrl", path), frozenset()) for path in (first, second)]
        if shared := sorted(rows[0] & rows[1]):
            yield (
                f"{first} and {second} both set ctrl{shared}, and only one takes effect. Give "
                "each its own joints."
            )


def _overridden_options(setup: Setup) -> Iterator[str]:
    """Yields a warning where an outer term's default overrides the option of a term inside it."""
    program = setup.program
    for outer in program.terminations.values():
        if inner := _overridden(outer, "ends"):
            yield (
                f"{outer.where} counts as a termination, so learners do not bootstrap from it, "
                f"although the {_name(inner)} inside it would not. Make that a termination term of "
                "its own, or say which you mean: wrap the whole in truncation or in termination."
            )
    for outer in program.rewards.values() if setup.task.scale_rewards_by_dt else ():
        if inner := _overridden(outer, "scale_by_dt"):
            yield (
                f"{outer.where} is multiplied by dt = {setup.dt:g}, although the {_name(inner)} "
                "inside it would not be. Wrap the whole in one_off to leave it unscaled; to keep "
                f"its current size, also multiply its weight by {setup.dt:g}."
            )
    for outer in program.events.values():
        if inner := _overridden(outer, "when"):
            yield (
                f"{outer.where} runs after every step, although the {_name(inner)} inside it would "
                f"run at {inner.traits.when}. Say which you mean: wrap the whole in "
                f"at_{inner.traits.when} or in every_step."
            )


def _overridden(outer: Node, option: str) -> Node | None:
    """Returns a term inside `outer` whose own `option` is overridden by `outer`'s default."""
    if option in outer.traits.given:
        return None
    for child in outer.children:
        if getattr(child.traits, option) != getattr(outer.traits, option):
            return child
        if inner := _overridden(child, option):
            return inner
    return None


def _unused_variants(setup: Setup) -> Iterator[str]:
    variants = None if setup.starts is None else setup.starts.variants
    if variants is not None and variants.max() >= setup.compiled.variants:
        yield (
            f"{setup.task._where('starts')}: the stored starts are for variants up to "
            f"{variants.max()}, and the scene has {setup.compiled.variants}, so each env keeps its "
            "own variant. Use the scene that the starts were saved from."
        )


def _short_history(setup: Setup) -> Iterator[str]:
    """Yields a warning for a delay buffer that is too short, which makes MuJoCo cut the delay."""
    model = setup.compiled.model
    for kind in ("actuator", "sensor"):
        for ring in rings(model, kind):
            delay = getattr(model, f"{kind}_delay")[ring.element]
            period = model.sensor_interval[ring.element, 0] if kind == "sensor" else 0
            needed = whole_steps(delay, max(period, model.opt.timestep))
            if ring.samples < needed:
                name = getattr(model, kind)(ring.element).name or ring.element
                yield (
                    f"The {kind} {name!r} keeps {ring.samples} samples, too few for its delay of "
                    f"{delay:g} s, so the delay is shorter. Set its nsample to {needed} or more."
                )


def _skipped_links(skipped: Mapping[str, list[str]]) -> Iterator[str]:
    for path, links in skipped.items():
        yield (
            f"{path} does not select the links {listing(links)}, which its pattern matches: they "
            "are on fixed joints, and fused into their parents. To select them, add them to a list "
            "of names, or give the scene `bodies`: {PATTERN: {fuse: false}}."
        )


def _name(node: Node) -> str:
    return node.term.factory.__name__
