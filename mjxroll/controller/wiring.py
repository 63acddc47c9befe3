"""Decides which terms are a controller's inputs, and which run inside it."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from mjxroll import terms
from mjxroll.controller import kinematics
from mjxroll.controller.needs import Need, Needs, needs_of
from mjxroll.support.errors import InputError, listing
from mjxroll.task.binding import Node
from mjxroll.view.conditions import conditions_in
from mjxroll.view.world import World

_FROM_JOINTS = frozenset(("qpos", "qvel", *kinematics.FIELDS))
_UNKNOWN = frozenset((Need.CHANCE, Need.EPISODE))
READ_APART = "Read the physics in a term of its own, and pass that to it as an argument."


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
        cautions: A term's path -> how the controller may differ from what its author meant.
    """

    def __init__(self, example: World, group: str, actions: Iterable[Node]) -> None:
        self.readings: list[Reading] = []
        self.kinematic: list[Node] = []
        self.clocks: list[str] = []
        self.cautions: dict[str, str] = {}
        self._needs = functools.cache(functools.partial(needs_of, example))
        program, goals = example.setup.program, []
        for name, node in program.commands_in_order():
            if conditions_in(node) or not self._take_if_a_clock(node):
                goals.append(Reading(node, name, self._needs(node, whole=True, step=1)))
        self._clock_commands = {
            k for k, node in program.commands.items() if node.path in self.clocks
        }
        for name, node in program.observations[group].items():
            self._sort(node, name)
        for node in actions:
            self._sort(node, None, is_action=True)
        self.readings += goals

    def _take_if_a_clock(self, node: Node) -> bool:
        """A clock follows the time, or other commands, and is random only in where it starts."""
        later = self._needs(node, whole=True, step=1)
        if later.needs_the_world:
            return False
        start = self._needs(node, whole=True, step=0)
        ticks = later.advances or Need.STEPS in self._needs(node, whole=True).others
        follows = (later.commands or Need.ACTION in later.others) and not start.needs_the_world
        if start.fields or start.model or not (ticks or follows):
            return False
        self.clocks.append(node.path)
        if Need.CHANCE in start.others and node.term.factory not in (
            terms.gait_clock,
            terms.motion,
        ):
            self.cautions[node.path] = (
                "starts at random and then advances by itself, so it runs inside the controller, "
                "always from the same sample. If it is a goal to give from outside, export with "
                f"--set {node.path}='{{term: constant, value: [...]}}'."
            )
        return True

    def _sort(self, node: Node, name: str | None, is_action: bool = False) -> None:
        needs = self._needs(node)
        if Need.CARRY in needs.others:
            start = self._needs(node, step=0)
            is_alone = not (node.children or is_action)
            if start.needs_the_world and is_alone and self._take_if_a_clock(node):
                return
            parts = ("fields", "model", "others")
            joined: dict[str, Any] = {x: getattr(needs, x) | getattr(start, x) for x in parts}
            needs = dataclasses.replace(needs, **joined)
        if needs.needs_the_world:
            whole = self._needs(node, whole=True) if node.children else needs
            lacks = [*sorted(needs.fields - _FROM_JOINTS), *needs.others & _UNKNOWN]
            mixes = bool(
                whole.others & {Need.ACTION, Need.STEPS} or whole.commands & self._clock_commands
            )
            # What an action term makes of the action is the controller's own job.
            must_run = is_action or (
                node.section == "actions" and whole.others & {Need.ACTION, *_UNKNOWN}
            )
            if must_run and lacks:
                raise InputError(_why_not(node, lacks, is_action))
            if lacks or not (must_run or mixes):
                self.readings.append(
                    Reading(node, name, dataclasses.replace(whole, selected=needs.selected))
                )
                if mixes or Need.CARRY in whole.others:
                    self.cautions[node.path] = (
                        "is an input as a whole, so the robot must also compute what it remembers, "
                        f"or takes from the action or the time. {READ_APART}"
                    )
                return
            self.kinematic.append(node)
        if Need.TRAINING_STEPS in needs.others and node.term.factory not in (
            terms.ramp,
            terms.stages,
        ):
            self.cautions[node.path] = (
                "reads s.total_steps, which stays at its value from the end of training. For a "
                "clock, use s.steps."
            )
        for child in node.children:
            self._sort(child, name if len(node.children) == 1 else None)


def _why_not(node: Node, lacks: list[Any], is_action: bool) -> str:
    where = f"{node.where}: {node.term.factory.__name__}"
    if Need.CHANCE in lacks:
        return (
            f"{where} samples random numbers, and a controller does not. Multiply them by s.noise, "
            "which is 0 in a controller, or leave the term out with --set."
        )
    if Need.EPISODE in lacks:
        fix = (
            "Make that an argument"
            if is_action
            else f"Give its value, with --set {node.path}=VALUE"
        )
        return f"{where} reads {Need.EPISODE.value}. {fix}."
    return f"{where} reads {listing(lacks)}, which a controller cannot compute. {READ_APART}"
