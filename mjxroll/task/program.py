"""`Program`: a task's terms, bound to their paths. `Layout`: the names that a `State` keeps."""

import dataclasses
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import jax

from mjxroll.support.errors import InputError, suggest
from mjxroll.task.binding import Binder, Node, Number
from mjxroll.task.task import Task, Terms
from mjxroll.task.term import term

TIME_OUT = "time_out"
"""The name under which `episode_seconds` ends episodes."""


@term
def raw_ctrl(s: Any) -> jax.Array:
    return s.action


@term
def raw_state(s: Any, field: str) -> jax.Array:
    return getattr(s, field)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The names of the entries in a `State`'s packed vectors, the same on every back end."""

    numbers: tuple[Number, ...]
    scheduled: tuple[str, ...]
    # Only for error messages. Left out, so a pickled State still fits when a term gains an option.
    static: tuple[str, ...] = dataclasses.field(compare=False)
    rewards: tuple[str, ...]
    terminations: tuple[str, ...]
    metrics: tuple[str, ...]


class Program:
    """Every term of a task as a `Node`, by section and in the order written."""

    def __init__(self, task: Task) -> None:
        binder = Binder()

        def bind(section: str, terms: Terms, group: str | None = None) -> Mapping[str, Node]:
            prefix = section if group is None else f"{section}.{group}"
            weighted = section == "rewards"
            return MappingProxyType(
                {k: binder.node(section, f"{prefix}.{k}", v, weighted) for k, v in terms.items()}
            )

        def optional(field: str) -> Node | None:
            given = getattr(task, field)
            return None if given is None else binder.node(field, field, given)

        default = {"policy": {"qpos": raw_state("qpos"), "qvel": raw_state("qvel")}}
        groups = task.observations or default
        self.noise: Number = binder.number("noise", task.noise)
        self.actions = bind("actions", task.actions or {"ctrl": raw_ctrl()})
        self.observations = MappingProxyType(
            {group: bind("observations", terms, group) for group, terms in groups.items()}
        )
        self.rewards = bind("rewards", task.rewards)
        self.weights = MappingProxyType(
            {name: binder.weight(node) for name, node in self.rewards.items()}
        )
        self.total_reward = optional("total_reward")
        self.terminations = bind("terminations", task.terminations)
        self.commands = bind("commands", task.commands)
        self.events = bind("events", task.events)
        self.curricula = bind("curricula", task.curricula)
        self.metrics = bind("metrics", task.metrics)
        self.recorders = bind("recorders", task.recorders)
        self.overlays = bind("overlays", task.overlays)
        self.settle_until = optional("settle_until")
        self._check(task)

        self.values = tuple(binder.values)
        dynamic = {number.path for number in binder.numbers}.union(binder.scheduled)
        arguments = (f"{node.path}.{name}" for node in self.walk() for name in node.arguments)
        timed = () if task.episode_seconds is None else (TIME_OUT,)
        self.layout = Layout(
            numbers=tuple(binder.numbers),
            scheduled=tuple(binder.scheduled),
            static=tuple(path for path in arguments if path not in dynamic),
            rewards=tuple(self.rewards),
            terminations=(*self.terminations, *timed),
            metrics=tuple(self.metrics),
        )

    @property
    def per_substep(self) -> bool:
        """Whether any term runs between substeps."""
        return any(node.per_substep for node in (*self.actions.values(), *self.metrics.values()))

    def commands_in_order(self) -> list[tuple[str, Node]]:
        """Returns the commands that come before the reset events, and then the others."""
        return sorted(self.commands.items(), key=lambda item: not item[1].before_events)

    def events_at(self, when: str) -> list[Node]:
        return [node for node in self.events.values() if node.traits.when == when]

    def post_step_terms(self) -> list[Node]:
        """Returns the terms that read a step's result. Their values at a reset are unused."""
        weights = [weight for weight in self.weights.values() if isinstance(weight, Node)]
        total = [] if self.total_reward is None else [self.total_reward]
        return [
            *self.terminations.values(), *self.rewards.values(), *weights, *total,
            *self.metrics.values(), *self.recorders.values(),
        ]  # fmt: skip

    def walk(self) -> Iterator[Node]:
        """Yields every node, including nested ones."""
        sections = (self.actions, self.commands, self.events, self.curricula, self.overlays)
        named = (
            node for terms in (*sections, *self.observations.values()) for node in terms.values()
        )
        for root in (*named, *self.post_step_terms(), *filter(None, [self.settle_until])):
            yield from root.walk()

    def _check(self, task: Task) -> None:
        for group, terms in self.observations.items():
            if not terms:
                raise InputError(f"observations.{group} is empty. Add a term, or remove the group.")
        for group in task.keep_as_dict:
            if group not in self.observations:
                raise InputError(
                    f"{task._where('keep_as_dict')}: there is no observation group {group!r}. "
                    + suggest(group, self.observations)
                )
        if TIME_OUT in self.terminations and task.episode_seconds is not None:
            raise InputError(
                f"{self.terminations[TIME_OUT].where}: episode_seconds already ends episodes under "
                "this name. Remove one of the two, or rename the term."
            )
        seen = set()
        for node in self.walk():
            if node.path in seen:
                raise InputError(
                    f"{node.where}: two terms have this path. Rename one, without dots."
                )
            seen.add(node.path)
            if node.per_substep and node.section not in ("actions", "metrics"):
                raise InputError(
                    f"{node.where}: only actions and metrics run on every substep. Move it there."
                )
