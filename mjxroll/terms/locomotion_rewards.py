"""These are rewards for legged robots. Each returns a scalar.

A velocity command is `[forward, left, yaw rate]` in the base's own frame, in m/s and rad/s, as the
term `velocity` gives it. A command whose norm is 0.05 or less means "stand still". A foot is on the
ground when its contact load is over 1 N.
"""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.helpers.quantities import command_vector, in_contact, steps_since
from mjxroll.terms.helpers.selectors import select_sites_or_bodies
from mjxroll.terms.rewards import joint_deviation_cost
from mjxroll.view.view import View

_STANDING_NORM = 0.05
"""A velocity command whose norm is at most this means "stand still"."""
_CONTACT_NEWTONS = 1.0


@term
def linvel_error(s: View, body: str, command: str) -> jax.Array:
    """Returns the norm of the error in the base's forward and left velocity, in m/s.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
    """
    return rotations.norm(
        s.bodies(body).one().linvel_local[0, :2] - _velocity_command(s, command)[:2]
    )


@term
def yaw_rate_error(s: View, body: str, command: str) -> jax.Array:
    """Returns the absolute error in the base's angular velocity about its own z axis, in rad/s.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
    """
    return jnp.abs(s.bodies(body).one().angvel_local[0, 2] - _velocity_command(s, command)[2])


@term
def track_linvel(s: View, body: str, command: str, std: float = 0.5) -> jax.Array:
    """Rewards tracking the commanded linear velocity: `exp(-(linvel_error / std)²)`.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        std: The error at which the reward falls to `1/e`, in m/s.
    """
    return jnp.exp(-((linvel_error.function(s, body, command) / std) ** 2))


@term
def track_yaw_rate(s: View, body: str, command: str, std: float = 0.5) -> jax.Array:
    """Rewards tracking the commanded yaw rate: `exp(-(yaw_rate_error / std)²)`.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        std: The error at which the reward falls to `1/e`, in rad/s.
    """
    return jnp.exp(-((yaw_rate_error.function(s, body, command) / std) ** 2))


@term
def bounce_cost(s: View, body: str) -> jax.Array:
    """Penalises vertical motion: the squared velocity along the base's own z axis, in (m/s)².

    Args:
        body: The robot's base.
    """
    return s.bodies(body).one().linvel_local[0, 2] ** 2


@term
def wobble_cost(s: View, body: str) -> jax.Array:
    """Penalises roll and pitch rates: `wx² + wy²` in the base's own frame, in (rad/s)².

    Args:
        body: The robot's base.
    """
    return jnp.sum(s.bodies(body).one().angvel_local[0, :2] ** 2)


@term
def stand_still_cost(s: View, command: str, joints: Pattern | None = None) -> jax.Array:
    """Penalises leaving the default pose while the command is to stand still.

    It returns `sum(|qpos - default|)` then, in rad or m, and otherwise 0.

    Args:
        command: The name of a velocity command.
        joints: The hinges and slides. By default, all that have an actuator.
    """
    return jnp.where(_is_commanded_to_move(s, command), 0, joint_deviation_cost.function(s, joints))


@term(scale_by_dt=False)
def feet_air_time(
    s: View,
    carry: Any,
    geoms: Pattern,
    *,
    least: float = 0.1,
    most: float = 0.5,
    command: str | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Rewards long steps: `min(air time, most) - least`, summed over the feet that land.

    The value is in seconds, and is not multiplied by `dt`.

    Args:
        geoms: The feet.
        least: The air time below which a landing is penalised, in s.
        most: The air time beyond which the reward stops growing, in s.
        command: The name of a velocity command. If given, the reward is 0 while it says to stand.
    """
    down = _feet_down(s, geoms)
    steps = steps_since(carry, down)
    before = steps if carry is None else carry
    reward = jnp.where(down & (before > 0), jnp.minimum(before * s.dt, most) - least, 0)
    return jnp.where(_is_commanded_to_move(s, command), jnp.sum(reward), 0), steps


@term
def feet_alternate(
    s: View, geoms: Pattern, others: Pattern, *, command: str | None = None
) -> jax.Array:
    """Rewards two groups of feet for alternating: `(down(geoms) - down(others))²`.

    `down` is the fraction of a group's feet that are on the ground. So the reward is 1 when one
    whole group is on the ground and the other is in the air. Diagonal pairs give a trot.

    Args:
        geoms: The geoms of the first group of feet.
        others: The geoms of the second group.
        command: The name of a velocity command. If given, the reward is 0 while it says to stand.
    """
    down = [_feet_down(s, feet) for feet in (geoms, others)]
    return jnp.where(_is_commanded_to_move(s, command), (down[0].mean() - down[1].mean()) ** 2, 0)


@term
def feet_clearance_cost(s: View, sites: Pattern, target: float = 0.1) -> jax.Array:
    """Penalises moving feet at the wrong height: `sum(|z - target| * horizontal speed)`, in m²/s.

    Args:
        sites: The feet: sites, or bodies if no site matches.
        target: The z coordinate of a swinging foot in the world frame, in m.
    """
    feet = select_sites_or_bodies(s, sites)
    return jnp.sum(jnp.abs(feet.xpos[:, 2] - target) * rotations.norm(feet.linvel_world[:, :2]))


@term
def feet_slip_cost(s: View, geoms: Pattern) -> jax.Array:
    """Penalises slipping: `sum(horizontal speed²)` of the feet on the ground, in (m/s)².

    Only contacts in the last substep count. The speed is that of the geom's centre, in the world
    frame.

    Args:
        geoms: The feet.
    """
    feet = s.geoms(geoms)
    down = feet.contacts().load[-1] > _CONTACT_NEWTONS
    return jnp.sum(jnp.where(down[:, None], feet.linvel_world[:, :2] ** 2, 0))


def _feet_down(s: View, geoms: Pattern) -> jax.Array:
    return in_contact(s.geoms(geoms).contacts(), _CONTACT_NEWTONS)


def _velocity_command(s: View, command: str) -> jax.Array:
    return command_vector(s, command, "a velocity")


def _is_commanded_to_move(s: View, command: str | None) -> Any:
    return command is None or rotations.norm(_velocity_command(s, command)) > _STANDING_NORM
