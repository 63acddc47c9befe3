"""These are the terminations and the metrics for following a `motion` command."""

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.tracking.reference import (
    anchor_target,
    body_targets,
    position_errors,
    reference,
    relative_targets,
)
from mjxroll.view.view import View


@term(ends="time_out")
def motion_end(s: View, command: str) -> jax.Array:
    """Truncates the episode at the clip's last frame. The task then needs no `episode_seconds`.

    Args:
        command: The name of a `motion` command.
    """
    motion = reference(s, command)
    return motion.frame >= motion.last_frame


@term
def motion_height_outside(
    s: View, command: str, bodies: Pattern | None = None, *, distance: float = 0.25
) -> jax.Array:
    """Returns whether a body is too far above or below its height in the clip.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, the anchor.
        distance: The largest difference in height that is allowed, in m.
    """
    targets = anchor_target(s, command) if bodies is None else body_targets(s, command, bodies)
    return jnp.any(jnp.abs(targets.xpos[:, 2] - targets.robot.xpos[:, 2]) > distance)


@term
def motion_tilt_outside(s: View, command: str, *, angle: float = 0.8) -> jax.Array:
    """Returns whether the anchor's tilt is too far from the clip's. Its yaw does not count.

    Args:
        command: The name of a `motion` command.
        angle: The largest angle that is allowed between the two directions of gravity in the
            anchor's frame, in rad.
    """
    anchor, up = anchor_target(s, command), jnp.array([0.0, 0.0, 1.0])
    wanted, actual = (rotations.to_local(x[0], up) for x in (anchor.xquat, anchor.robot.xquat))
    return jnp.arctan2(rotations.norm(jnp.cross(wanted, actual)), wanted @ actual) > angle


@term
def motion_body_error(s: View, command: str, bodies: Pattern | None = None) -> jax.Array:
    """Returns the bodies' mean distance from their anchor-relative targets, in m.

    The targets are the clip's, moved to the anchor's xy and yaw. Wrap it in `episode_mean`.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, all.
    """
    return jnp.mean(position_errors(relative_targets(s, command, bodies)))


@term
def motion_finished(s: View, command: str) -> jax.Array:
    """Returns whether the episode reached the clip's last frame without terminating, as a metric.

    Args:
        command: The name of a `motion` command.
    """
    return motion_end.function(s, command) & ~s.terminated_early
