"""Decides which terms are a controller's inputs, and which run inside it."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from mjxroll.controller import kinematics
from mjxroll.controller.needs import Need, Needs, needs_of
from mjxroll.support.errors import InputError, listing
from mjxroll.task.binding import Node
from mjxroll.view.conditions import conditions_in
from mjxroll.view.world import World

_FROM_JOINTS = frozenset(("qpos", "qvel", *kinematics.FIELDS))


@dataclasses.dataclass(frozen=True)
class Reading:
    """A term whose value the robot, or its operator, gives to the controller."""

    node: Node
    name: str | None
    """The name of the command, or of the observation if that is made from it alone."""
    needs: Needs


class Wiring:
    """The terms that a policy's observations and actions go through, sorted.

    Attributes:
        readings: The inputs: the outermost terms that read physics, and the commands.
        kinematic: The terms that read physics but also need the action, or a clock. They run
            inside, from the joints' positions and velocities.
        clocks: The paths of the terms that advance by themselves. They run inside.
    """

    def __init__(self, example: World, group: str, actions: Iterable[Node]) -> None:
        self.readings: list[Reading] = []
        self.kinematic: list[Node] = []
        self.clocks: list[str] = []
        self._needs = functools.cache(functools.partial(needs_of, example))
        self._inner_commands: set[str] = set()
        program, goals = example.setup.program, []
        for name, node in sorted(program.commands.items(), key=lambda x: not x[1].before_events):
            if conditions_in(node) or not self._is_clock(node):
                goals.append(Reading(node, name, self._needs(node, whole=True, steps=1)))
            else:
                self._inner_commands.add(name)
                self.clocks.append(node.path)
        for name, node in program.observations[group].items():
            self._sort(node, name)
        for node in actions:
            self._sort(node, None, is_action=True)
        self.readings += goals

    def _is_clock(self, node: Node) -> bool:
        """Whether it follows the time, or other commands, and is random only in where it starts."""
        later = self._needs(node, whole=True, steps=1)
        if later.is_outside:
            return False
        start = self._needs(node, whole=True, steps=0)
        if start.fields or start.model:
            return False
        if later.advances or Need.STEPS in self._needs(node, whole=True).others:
            return True
        return bool(later.commands or Need.ACTION in later.others) and not start.is_outside

    def _sort(self, node: Node, name: str | None, is_action: bool = False) -> None:
        own = self._needs(node)
        if node.term.factory._has_carry or node.term.factory._may_carry:
            start = self._needs(node, steps=0)
            if start.is_outside and not node.children and not is_action and self._is_clock(node):
                self.clocks.append(node.path)
                return
            own = dataclasses.replace(
                own,
                fields=own.fields | start.fields,
                model=own.model | start.model,
                others=own.others | start.others,
            )
        if own.is_outside:
            whole = self._needs(node, whole=True) if node.children else own
            lacks = _lacking(own)
            is_mixed = bool(
                whole.others & {Need.ACTION, Need.STEPS} or whole.commands & self._inner_commands
            )
            # What an action term makes of the action is the controller's own job.
            must_run = is_action or (
                node.section == "actions" and {Need.ACTION, Need.CHANCE} & whole.others
            )
            if must_run and lacks:
                raise InputError(_why_not(node, lacks))
            if lacks or not (must_run or is_mixed):
                needs = dataclasses.replace(whole, selected=own.selected)
                self.readings.append(Reading(node, name, needs))
                return
            self.kinematic.append(node)
        for child in node.children:
            self._sort(child, name if len(node.children) == 1 else None)


def _lacking(own: Needs) -> list[Any]:
    """Returns what a term needs that the joints' positions and velocities do not give."""
    return [*sorted(own.fields - _FROM_JOINTS), *own.others & {Need.CHANCE, Need.EPISODE}]


def _why_not(node: Node, lacks: list[Any]) -> str:
    where = f"{node.where}: {node.term.factory.__name__}"
    if Need.CHANCE in lacks:
        return (
            f"{where} samples random numbers, and a controller does not. Multiply them by s.noise, "
            "which is 0 in a controller, or leave the term out with --set."
        )
    what = Need.EPISODE.value if Need.EPISODE in lacks else listing(lacks)
    return (
        f"{where} reads {what}, which a controller cannot compute. Read that in a term of its own, "
        "and pass it to this one as an argument. It then becomes an input."
    )
