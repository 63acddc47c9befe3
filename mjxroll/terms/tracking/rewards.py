"""Rewards for following a `motion` command. Each is `exp(-mean(error²) / std²)`, from 0 to 1."""

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.tracking.reference import (
    anchor_target,
    angle_errors,
    body_targets,
    position_errors,
    relative_targets,
)
from mjxroll.view.view import View


@term
def track_anchor_pos(s: View, command: str, *, std: float = 0.3) -> jax.Array:
    """Rewards keeping the anchor at the clip's position in the world.

    Args:
        command: The name of a `motion` command.
        std: The error at which the reward falls to `1/e`, in m.
    """
    return _closeness(position_errors(anchor_target(s, command)), std)


@term
def track_anchor_orientation(s: View, command: str, *, std: float = 0.4) -> jax.Array:
    """Rewards keeping the anchor at the clip's orientation in the world.

    Args:
        command: The name of a `motion` command.
        std: The error at which the reward falls to `1/e`, in rad.
    """
    return _closeness(angle_errors(anchor_target(s, command)), std)


@term
def track_body_pos(
    s: View, command: str, bodies: Pattern | None = None, *, std: float = 0.3
) -> jax.Array:
    """Rewards the bodies' positions, after moving the clip to the anchor's xy and yaw.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, all.
        std: The error at which the reward falls to `1/e`, in m.
    """
    return _closeness(position_errors(relative_targets(s, command, bodies)), std)


@term
def track_body_orientation(
    s: View, command: str, bodies: Pattern | None = None, *, std: float = 0.4
) -> jax.Array:
    """Rewards the bodies' orientations, after turning the clip to the anchor's yaw.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, all.
        std: The error at which the reward falls to `1/e`, in rad.
    """
    return _closeness(angle_errors(relative_targets(s, command, bodies)), std)


@term
def track_body_linvel(
    s: View, command: str, bodies: Pattern | None = None, *, std: float = 1.0
) -> jax.Array:
    """Rewards the bodies' linear velocities, in the world frame.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, all.
        std: The error at which the reward falls to `1/e`, in m/s.
    """
    targets = body_targets(s, command, bodies)
    return _closeness(rotations.norm(targets.linvel - targets.robot.linvel_world), std)


@term
def track_body_angvel(
    s: View, command: str, bodies: Pattern | None = None, *, std: float = 3.14
) -> jax.Array:
    """Rewards the bodies' angular velocities, in the world frame.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, all.
        std: The error at which the reward falls to `1/e`, in rad/s.
    """
    targets = body_targets(s, command, bodies)
    return _closeness(rotations.norm(targets.angvel - targets.robot.angvel_world), std)


def _closeness(errors: jax.Array, std: float) -> jax.Array:
    return jnp.exp(-jnp.mean(errors**2) / std**2)
