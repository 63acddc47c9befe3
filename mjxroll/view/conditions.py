"""Whether each command's goal was reached, which one step decides once and every term can read.

The flags are kept among the carries, so that a task without conditions stores nothing more.
"""

import jax
import jax.numpy as jnp

from mjxroll.task.binding import Node
from mjxroll.view.world import World


def conditions_in(command: Node) -> list[Node]:
    """Returns the conditions of a command and of the terms inside it."""
    return [node.condition for node in command.walk() if node.condition is not None]


def is_met(world: World, *conditions: Node) -> jax.Array:
    """Returns whether any of `conditions` was true after the latest physics."""
    return jnp.array([world.carries.get(_slot(one), False) for one in conditions], bool).any()


def set_met(world: World, condition: Node, value: jax.Array) -> None:
    world.carries[_slot(condition)] = value


def goal_slot(condition: Node) -> str:
    """Returns the key of the carry that holds the latest value of the term that has `condition`."""
    return f"{condition.path}:goal"


def _slot(condition: Node) -> str:
    return f"{condition.path}:met"
