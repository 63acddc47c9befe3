"""These terms observe a `motion` command: the frame to reach by the end of the coming step."""

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.ops.masks import take
from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.helpers.selectors import select_joints
from mjxroll.terms.tracking.reference import anchor_target, reference, relative_targets
from mjxroll.view.view import View


@term
def motion_joint_pos(s: View, command: str, joints: Pattern | None = None) -> jax.Array:
    """Returns the clip's `[joint]` positions, in rad or m.

    As the `offset` of a `position_action` about "zero", it lets the action correct the clip.

    Args:
        command: The name of a `motion` command.
        joints: The hinges and slides. By default, all that have an actuator.
    """
    return take(reference(s, command).qpos, select_joints(s, joints).qposadr)


@term
def motion_joint_vel(s: View, command: str, joints: Pattern | None = None) -> jax.Array:
    """Returns the clip's `[joint]` velocities, in rad/s or m/s.

    Args:
        command: The name of a `motion` command.
        joints: The hinges and slides. By default, all that have an actuator.
    """
    return take(reference(s, command).qvel, select_joints(s, joints).dofadr)


@term
def motion_anchor_pos(s: View, command: str) -> jax.Array:
    """Returns `[3]`: the anchor's target position in the frame of the robot's anchor, in m.

    Args:
        command: The name of a `motion` command.
    """
    anchor = anchor_target(s, command)
    return rotations.to_local(anchor.robot.xquat, anchor.xpos - anchor.robot.xpos)[0]


@term
def motion_anchor_orientation(s: View, command: str) -> jax.Array:
    """Returns `[6]`: the x and y axes of the anchor's target, in the frame of the robot's anchor.

    Args:
        command: The name of a `motion` command.
    """
    anchor = anchor_target(s, command)
    turn = rotations.multiply(rotations.inverse(anchor.robot.xquat), anchor.xquat)
    return rotations.to_6d(turn[0])


@term
def motion_anchor_vel(s: View, command: str) -> jax.Array:
    """Returns `[6]`: the anchor's target velocity in m/s and rad/s, along the target's own axes.

    Args:
        command: The name of a `motion` command.
    """
    anchor = anchor_target(s, command)
    return rotations.to_local(anchor.xquat, jnp.concatenate([anchor.linvel, anchor.angvel])).ravel()


@term
def motion_body_offsets(s: View, command: str, bodies: Pattern | None = None) -> jax.Array:
    """Returns `[body, 3]`: from each body to its anchor-relative target, along the anchor's axes.

    Args:
        command: The name of a `motion` command.
        bodies: Some of its bodies. By default, all.
    """
    anchor, targets = anchor_target(s, command), relative_targets(s, command, bodies)
    return rotations.to_local(anchor.robot.xquat, targets.xpos - targets.robot.xpos)


@term
def motion_progress(s: View, command: str) -> jax.Array:
    """Returns how much of the clip has been played, a scalar from 0 to 1.

    Args:
        command: The name of a `motion` command.
    """
    motion = reference(s, command)
    return motion.frame / motion.last_frame
