"""Rewards for legged robots. A velocity command is `[forward, left, yaw rate]`, for the base."""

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
"""A velocity command shorter than this means: stand."""
_CONTACT_NEWTONS = 1.0


@term
def linvel_error(s: View, body: str, command: str) -> jax.Array:
    """How far the body's planar velocity is from the command, in m/s."""
    return rotations.norm(
        s.bodies(body).one().linvel_local[0, :2] - _velocity_command(s, command)[:2]
    )


@term
def yaw_rate_error(s: View, body: str, command: str) -> jax.Array:
    """How far the body's yaw rate is from the command, in rad/s."""
    return jnp.abs(s.bodies(body).one().angvel_local[0, 2] - _velocity_command(s, command)[2])


@term
def track_linvel(s: View, body: str, command: str, std: float = 0.5) -> jax.Array:
    """`exp(-(linvel_error / std)^2)`, with `std` in m/s."""
    return jnp.exp(-((linvel_error.function(s, body, command) / std) ** 2))


@term
def track_yaw_rate(s: View, body: str, command: str, std: float = 0.5) -> jax.Array:
    """`exp(-(yaw_rate_error / std)^2)`, with `std` in rad/s."""
    return jnp.exp(-((yaw_rate_error.function(s, body, command) / std) ** 2))


@term
def bounce_cost(s: View, body: str) -> jax.Array:
    """The squared velocity along the body's own z axis, in (m/s)²."""
    return s.bodies(body).one().linvel_local[0, 2] ** 2


@term
def wobble_cost(s: View, body: str) -> jax.Array:
    """The squared roll and pitch rates, in (rad/s)²."""
    return jnp.sum(s.bodies(body).one().angvel_local[0, :2] ** 2)


@term
def stand_still_cost(s: View, command: str, joints: Pattern | None = None) -> jax.Array:
    """The joints' summed distance from the default pose, while the command is to stand."""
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
    """Each foot's seconds in the air (up to `most`) less `least`, paid as it lands.

    It is not scaled by `dt`. Nothing is paid while the `command` is to stand.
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
    """1 while all of one set of feet are down and all of the other up, and less in between.

    Diagonal pairs make a trot. Nothing is paid while the `command` is to stand.
    """
    down = [_feet_down(s, feet) for feet in (geoms, others)]
    return jnp.where(_is_commanded_to_move(s, command), (down[0].mean() - down[1].mean()) ** 2, 0)


@term
def feet_clearance_cost(s: View, sites: Pattern, target: float = 0.1) -> jax.Array:
    """Each foot's distance from the height `target` (m), times its planar speed, summed."""
    feet = select_sites_or_bodies(s, sites)
    return jnp.sum(jnp.abs(feet.xpos[:, 2] - target) * rotations.norm(feet.linvel_world[:, :2]))


@term
def feet_slip_cost(s: View, geoms: Pattern) -> jax.Array:
    """The squared planar speed of the feet that are on the ground at the step's end, summed."""
    feet = s.geoms(geoms)
    down = feet.contacts().load[-1] > _CONTACT_NEWTONS
    return jnp.sum(jnp.where(down[:, None], feet.linvel_world[:, :2] ** 2, 0))


def _feet_down(s: View, geoms: Pattern) -> jax.Array:
    return in_contact(s.geoms(geoms).contacts(), _CONTACT_NEWTONS)


def _velocity_command(s: View, command: str) -> jax.Array:
    return command_vector(s, command, "a velocity")


def _is_commanded_to_move(s: View, command: str | None) -> Any:
    return command is None or rotations.norm(_velocity_command(s, command)) > _STANDING_NORM
