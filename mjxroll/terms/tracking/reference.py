"""`Reference`: the value of a `motion` command, and how it compares with the robot."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.ops.masks import take
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError, listing
from mjxroll.view.frames import Bodies
from mjxroll.view.view import View


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Reference:
    """The frame of a clip that the robot should reach at the end of the coming step.

    Commands update after rewards and terminations, so those see the frame of the step that has just
    run, and observations and actions see the next one.

    Attributes:
        clip: The index of the clip.
        frame, last_frame: The frame's index in that clip, and its last one's, in control steps.
        qpos, qvel: `[nq]` and `[nv]`. Joints that the clip does not drive are at their default.
        previous_qpos: `[nq]`, one frame earlier: where the robot should be when it is observed.
        xpos, xquat, linvel, angvel: `[body, 3 or 4]`, in the world frame, for `body_ids`.
        body_ids: The tracked bodies, and then the anchor unless it is among them.
        anchor_id: The anchor body.
        tracked: How many of `body_ids` are tracked.
    """

    clip: jax.Array
    frame: jax.Array
    last_frame: jax.Array
    qpos: jax.Array
    qvel: jax.Array
    previous_qpos: jax.Array
    xpos: jax.Array
    xquat: jax.Array
    linvel: jax.Array
    angvel: jax.Array
    body_ids: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    anchor_id: int = dataclasses.field(metadata={"static": True})
    tracked: int = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True)
class Targets:
    """Some of the robot's bodies, and the `[body, 3 or 4]` targets that a clip has for them."""

    robot: Bodies
    xpos: jax.Array
    xquat: jax.Array
    linvel: jax.Array
    angvel: jax.Array


def reference(s: View, command: str) -> Reference:
    if not isinstance(value := s.commands[command], Reference):
        raise InputError(f"The command {command!r} is not a motion. Name one that is.")
    return value


def anchor_target(s: View, command: str) -> Targets:
    """Returns the anchor, and its target in the world."""
    motion = reference(s, command)
    return _targets(s, motion, np.array([motion.anchor_id]))


def body_targets(s: View, command: str, bodies: Pattern | None) -> Targets:
    """Returns some or all of the tracked bodies, and their targets in the world."""
    motion = reference(s, command)
    ids = np.array(motion.body_ids[: motion.tracked]) if bodies is None else s.bodies(bodies).ids
    if (untracked := np.setdiff1d(ids, motion.body_ids)).size:
        raise InputError(
            f"The command {command!r} does not track {listing(s.select('body', untracked).names)}. "
            "Add them to its bodies, or leave them out here."
        )
    return _targets(s, motion, ids)


def relative_targets(s: View, command: str, bodies: Pattern | None) -> Targets:
    """Like `body_targets`, with the poses moved to the anchor's xy and yaw. Heights are kept."""
    anchor, targets = anchor_target(s, command), body_targets(s, command, bodies)
    # The yaw of the difference, which unlike a difference of yaws holds for a body that leans over.
    turn = rotations.yaw_only(
        rotations.multiply(anchor.robot.xquat, rotations.inverse(anchor.xquat))
    )
    origin = jnp.concatenate([anchor.robot.xpos[:, :2], anchor.xpos[:, 2:]], axis=1)
    return dataclasses.replace(
        targets,
        xpos=origin + rotations.to_world(turn, targets.xpos - anchor.xpos),
        xquat=rotations.multiply(turn, targets.xquat),
    )


def position_errors(targets: Targets) -> jax.Array:
    """Returns `[body]` distances to the targets, in m."""
    return rotations.norm(targets.xpos - targets.robot.xpos)


def angle_errors(targets: Targets) -> jax.Array:
    """Returns `[body]` angles to the target orientations, in rad."""
    turn = rotations.multiply(targets.xquat, rotations.inverse(targets.robot.xquat))
    return 2 * jnp.arctan2(rotations.norm(turn[:, 1:]), jnp.abs(turn[:, 0]))


def _targets(s: View, motion: Reference, ids: np.ndarray) -> Targets:
    rows = np.array([motion.body_ids.index(body) for body in ids])
    parts = (motion.xpos, motion.xquat, motion.linvel, motion.angvel)
    return Targets(s.select("body", ids), *(take(part, rows) for part in parts))
