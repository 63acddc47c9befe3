"""Each termination term returns one boolean, and the episode ends when it is true.

The same terms serve as a task's `settle_until`, which ends the settling before an episode.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.settings import count
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import PerName, per_name
from mjxroll.terms.helpers.quantities import (
    above_ground,
    command_vector,
    contact_forces,
    in_contact,
    steps_since,
    world_up_in_body,
)
from mjxroll.view.view import View


@term(ends="time_out")
def time_out(s: View, seconds: float) -> jax.Array:
    """Returns whether the episode has reached a time limit.

    Unlike the task's `episode_seconds`, this limit can be tuned or scheduled. It counts as a
    truncation, or as a termination if the task has `finite_horizon`.

    Args:
        seconds: The time limit, in s.
    """
    return s.steps + 1e-3 >= seconds / s.dt * (1 - 1e-6)


@term(ends="truncation")
def truncation(s: View, x: jax.Array) -> jax.Array:
    """Returns `x`, and makes it count as a truncation, after which a learner still bootstraps.

    Args:
        x: A term that gives one boolean.
    """
    return x


@term(ends="termination")
def termination(s: View, x: jax.Array) -> jax.Array:
    """Returns `x`, and makes it count as a termination, even if it contains a `time_out`.

    Args:
        x: A term that gives one boolean.
    """
    return x


@term
def tilted(s: View, body: str, angle: float = 1.0) -> jax.Array:
    """Returns whether a body is tilted by more than an angle.

    Args:
        body: The body. Its tilt is the angle between its z axis and the world's.
        angle: The largest tilt allowed, in rad.
    """
    return world_up_in_body(s, body)[2] < jnp.cos(angle)


@term
def height_outside(s: View, body: str, low: float = -np.inf, high: float = np.inf) -> jax.Array:
    """Returns whether a body is too low or too high.

    Args:
        body: The body whose origin is measured.
        low, high: The allowed range of its height above the ground under it, in m.
    """
    height = above_ground(s, s.bodies(body).one().xpos[0])
    return (height < low) | (height > high)


@term
def joint_outside(s: View, joints: Pattern = ".*", limit: PerName | None = None) -> jax.Array:
    """Returns whether any joint is beyond its limits.

    Args:
        joints: The hinges and slides to check.
        limit: The largest `|qpos|` allowed, in rad or m, for all joints or per joint. By default,
            the joints' ranges in the model are the limits.
    """
    chosen = s.joints(joints).scalar()
    if limit is not None:
        return jnp.any(jnp.abs(chosen.qpos) > per_name(limit, chosen.names, np.inf))
    low, high = chosen.limits
    return jnp.any((chosen.qpos < low) | (chosen.qpos > high))


@term
def illegal_contact(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    against_subtree: Pattern | None = None,
    threshold: float = 1.0,
) -> jax.Array:
    """Returns whether any of some geoms or bodies was in contact in any substep.

    Args:
        geoms, bodies: The elements whose contacts count. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        against_subtree: Instead, counts only contacts with these bodies and their descendants.
        threshold: The contact load above which an element is in contact, in N.
    """
    return jnp.any(
        in_contact(contact_forces(s, geoms, bodies, against, against_subtree), threshold)
    )


@term
def at_goal(s: View, body: str, command: str, distance: float = 0.05) -> jax.Array:
    """Returns whether a body is near a goal position.

    Args:
        body: The body whose origin is measured.
        command: The name of a command whose first 3 numbers are the goal, in the world frame, in m.
        distance: The distance below which the goal is reached, in m.
    """
    offset = s.bodies(body).one().xpos[0] - command_vector(s, command, "a position")
    return rotations.norm(offset) < distance


@term
def held(s: View, carry: Any, x: jax.Array, steps: int) -> tuple[jax.Array, jax.Array]:
    """Returns whether a condition has been true for a number of consecutive steps.

    Args:
        x: A term that gives booleans, all of which must be true.
        steps: The number of control steps.
    """
    streak = steps_since(carry, ~jnp.all(x))
    return streak >= count("steps", steps, 1), streak


@term
def at_rest(s: View, joints: Pattern | None = None, speed: float = 0.01) -> jax.Array:
    """Returns whether all joints are nearly still. It is meant for `settle_until`.

    Args:
        joints: The joints to check. By default, all of `qvel`, which includes free joints.
        speed: The speed that every joint must be below, in rad/s or m/s.
    """
    return jnp.all(jnp.abs(s.qvel if joints is None else s.joints(joints).qvel) < speed)
