"""These are rewards for legged robots. Each returns a scalar.

A velocity command is `[forward, left, yaw rate]` in the base's own frame, in m/s and rad/s, as the
term `velocity` gives it. A command whose norm is 0.05 or less means "stand still". A foot is on the
ground when its contact load is over 1 N. Give a foot that has several geoms as a body.
"""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.task.term import term
from mjxroll.terms.helpers.legs import (
    CONTACT_NEWTONS,
    feet_down,
    is_commanded_to_move,
    velocity_command,
)
from mjxroll.terms.helpers.quantities import above_ground, contacts_against, steps_since
from mjxroll.terms.helpers.selectors import select_feet, select_frames
from mjxroll.terms.rewards import joint_deviation_cost
from mjxroll.view.view import View

Frame = Literal["local", "heading"]


@term
def linvel_error(s: View, body: str, command: str, *, frame: Frame = "local") -> jax.Array:
    """Returns the norm of the error in the base's forward and left velocity, in m/s.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        frame: "local" for the base's own axes, or "heading" for level ones that follow its yaw.
    """
    base = s.bodies(body).one()
    linvel = base.linvel_local if frame == "local" else base.linvel_heading
    return rotations.norm(linvel[0, :2] - velocity_command(s, command)[:2])


@term
def yaw_rate_error(s: View, body: str, command: str, *, frame: Frame = "local") -> jax.Array:
    """Returns the absolute error in the base's angular velocity about the z axis, in rad/s.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        frame: "local" for the base's own axes, or "heading" for level ones that follow its yaw.
    """
    base = s.bodies(body).one()
    angvel = base.angvel_local if frame == "local" else base.angvel_world
    return jnp.abs(angvel[0, 2] - velocity_command(s, command)[2])


@term
def track_linvel(
    s: View, body: str, command: str, std: float = 0.5, *, frame: Frame = "local"
) -> jax.Array:
    """Rewards tracking the commanded linear velocity: `exp(-(linvel_error / std)²)`.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        std: The error at which the reward falls to `1/e`, in m/s.
        frame: "local" for the base's own axes, or "heading" for level ones that follow its yaw.
    """
    return jnp.exp(-((linvel_error.function(s, body, command, frame=frame) / std) ** 2))


@term
def track_yaw_rate(
    s: View, body: str, command: str, std: float = 0.5, *, frame: Frame = "local"
) -> jax.Array:
    """Rewards tracking the commanded yaw rate: `exp(-(yaw_rate_error / std)²)`.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        std: The error at which the reward falls to `1/e`, in rad/s.
        frame: "local" for the base's own axes, or "heading" for level ones that follow its yaw.
    """
    return jnp.exp(-((yaw_rate_error.function(s, body, command, frame=frame) / std) ** 2))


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
    return jnp.where(is_commanded_to_move(s, command), 0, joint_deviation_cost.function(s, joints))


@term(scale_by_dt=False)
def feet_air_time(
    s: View,
    carry: Any,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    least: float = 0.1,
    most: float = 0.5,
    command: str | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Rewards long steps: `min(air time, most) - least`, summed over the feet that land.

    The value is in seconds, and is not multiplied by `dt`.

    Args:
        geoms, bodies: The feet. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        least: The air time below which a landing is penalised, in s.
        most: The air time beyond which the reward stops growing, in s.
        command: The name of a velocity command. If given, the reward is 0 while it says to stand.
    """
    down = feet_down(s, select_frames(s, geoms=geoms, bodies=bodies), against)
    steps = steps_since(carry, down)
    before = steps if carry is None else carry
    reward = jnp.where(down & (before > 0), jnp.minimum(before * s.dt, most) - least, 0)
    return jnp.where(is_commanded_to_move(s, command), jnp.sum(reward), 0), steps


@term
def feet_alternate(
    s: View,
    geoms: Pattern,
    others: Pattern,
    *,
    command: str | None = None,
    kind: Literal["geom", "body"] = "geom",
) -> jax.Array:
    """Rewards two groups of feet for alternating: `(down(geoms) - down(others))²`.

    `down` is the fraction of a group's feet that are on the ground. So the reward is 1 when one
    whole group is on the ground and the other is in the air. Diagonal pairs give a trot.

    Args:
        geoms: The first group of feet.
        others: The second group.
        command: The name of a velocity command. If given, the reward is 0 while it says to stand.
        kind: What the two groups name: "geom" or "body".
    """
    down = [feet_down(s, s.select(kind, feet)) for feet in (geoms, others)]
    return jnp.where(is_commanded_to_move(s, command), (down[0].mean() - down[1].mean()) ** 2, 0)


@term
def feet_clearance_cost(s: View, sites: Pattern, target: float = 0.1) -> jax.Array:
    """Penalises moving feet at the wrong height: `sum(|z - target| * horizontal speed)`, in m²/s.

    Args:
        sites: The feet: sites, or else the bodies or the geoms that match.
        target: The height `z` of a swinging foot above the ground under it, in m.
    """
    feet = select_feet(s, sites)
    error = jnp.abs(above_ground(s, feet.xpos) - target)
    return jnp.sum(error * rotations.norm(feet.linvel_world[:, :2]))


@term
def feet_slip_cost(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
) -> jax.Array:
    """Penalises slipping: `sum(horizontal speed²)` of the feet on the ground, in (m/s)².

    Only contacts in the last substep count. The speed is that of the geom's centre or the body's
    origin, in the world frame.

    Args:
        geoms, bodies: The feet. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
    """
    feet = select_frames(s, geoms=geoms, bodies=bodies)
    down = contacts_against(s, feet, against).load[-1] > CONTACT_NEWTONS
    return jnp.sum(jnp.where(down[:, None], feet.linvel_world[:, :2] ** 2, 0))


@term(scale_by_dt=False)
def feet_landing_cost(
    s: View,
    carry: Any,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    allowed: float = 0.0,
) -> tuple[jax.Array, jax.Array]:
    """Penalises hard landings: the contact force beyond `allowed`, summed over landing feet.

    It takes the largest force of any substep, in the control step in which a foot comes down. The
    value is in N, and is not multiplied by `dt`.

    Args:
        geoms, bodies: The feet. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        allowed: The force that costs nothing, in N.
    """
    feet = select_frames(s, geoms=geoms, bodies=bodies)
    if carry is None:  # a foot that starts on the ground has not landed
        return jnp.zeros(()), jnp.ones(len(feet), bool)
    excess = jnp.maximum(contacts_against(s, feet, against).peak - allowed, 0)
    down = feet_down(s, feet, against)
    return jnp.sum(jnp.where(down & ~carry, excess, 0)), down
