"""Reasons for an episode to end, or for settling to. Each gives one flag."""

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
    command_vector,
    contact_forces,
    in_contact,
    steps_since,
    world_up_in_body,
)
from mjxroll.view.view import View


@term(ends="time_out")
def time_out(s: View, seconds: float) -> jax.Array:
    """A time limit that can be tuned or scheduled, as `episode_seconds` cannot."""
    return s.steps + 1e-3 >= seconds / s.dt * (1 - 1e-6)


@term(ends="truncation")
def truncation(s: View, x: jax.Array) -> jax.Array:
    """Makes the condition `x` count as a truncation, from which a learner still bootstraps."""
    return x


@term(ends="termination")
def termination(s: View, x: jax.Array) -> jax.Array:
    """Makes the condition `x` count as a termination, even if it has a `time_out` inside."""
    return x


@term
def tilted(s: View, body: str, angle: float = 1.0) -> jax.Array:
    """The body's z axis is over `angle` radians from the vertical."""
    return world_up_in_body(s, body)[2] < jnp.cos(angle)


@term
def height_outside(s: View, body: str, low: float = -np.inf, high: float = np.inf) -> jax.Array:
    """The body is below `low` or above `high`, in metres."""
    height = s.bodies(body).one().xpos[0, 2]
    return (height < low) | (height > high)


@term
def joint_outside(s: View, joints: Pattern = ".*", limit: PerName | None = None) -> jax.Array:
    """A joint is beyond ±`limit`, in rad or m; with no `limit`, beyond its range in the model."""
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
    threshold: float = 1.0,
) -> jax.Array:
    """One of the geoms or bodies was pressed with over `threshold` newtons, in any substep."""
    return jnp.any(in_contact(contact_forces(s, geoms, bodies, against), threshold))


@term
def at_goal(s: View, body: str, command: str, distance: float = 0.05) -> jax.Array:
    """The body is within `distance` metres of the position that a command begins with."""
    offset = s.bodies(body).one().xpos[0] - command_vector(s, command, "a position")
    return rotations.norm(offset) < distance


@term
def held(s: View, carry: Any, x: jax.Array, steps: int) -> tuple[jax.Array, jax.Array]:
    """The condition `x` has held for `steps` steps in a row."""
    streak = steps_since(carry, ~jnp.all(x))
    return streak >= count("steps", steps, 1), streak


@term
def at_rest(s: View, joints: Pattern | None = None, speed: float = 0.01) -> jax.Array:
    """No joint (of `joints`, if given) is faster than `speed` rad/s or m/s; for settling."""
    return jnp.all(jnp.abs(s.qvel if joints is None else s.joints(joints).qvel) < speed)
