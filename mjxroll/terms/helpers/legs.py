"""What the terms for legged robots have in common: feet on the ground, and velocity commands."""

from typing import Any

import jax

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.terms.helpers.quantities import command_vector, contacts_against, in_contact
from mjxroll.view.frames import Frames
from mjxroll.view.view import View

CONTACT_NEWTONS = 1.0
_STANDING_NORM = 0.05
"""A velocity command whose norm is at most this means "stand still"."""


def feet_down(s: View, feet: Frames, against: Pattern | None = None) -> jax.Array:
    """Returns `[foot]`: whether each was in contact in any substep."""
    return in_contact(contacts_against(s, feet, against), CONTACT_NEWTONS)


def velocity_command(s: View, command: str) -> jax.Array:
    return command_vector(s, command, "a velocity")


def is_commanded_to_move(s: View, command: str | None) -> Any:
    return command is None or rotations.norm(velocity_command(s, command)) > _STANDING_NORM
