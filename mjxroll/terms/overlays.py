"""Overlays are markers that are rendered over a replay. They do not affect the physics."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mjxroll import overlay
from mjxroll.ops import rotations
from mjxroll.task.term import Static, term
from mjxroll.terms.helpers.quantities import command_vector
from mjxroll.view.view import View

Color = Static[Sequence[float]]

_GREEN, _BLUE = (0.1, 0.8, 0.3, 0.6), (0.15, 0.4, 0.95, 0.8)
_ARROW_RADIUS = 0.012


@term
def draw_point(
    s: View, x: jax.Array, *, radius: Static[float] = 0.03, rgba: Color = _GREEN
) -> jax.Array:
    """Marks a position, such as a goal, with a sphere.

    Args:
        x: A term whose first 3 numbers are a position in the world frame, in m.
        radius: The sphere's radius, in m.
        rgba: Its colour and opacity, each from 0 to 1.

    Returns:
        `[12]`, one overlay row.
    """
    return overlay.sphere(jnp.ravel(x)[:3], radius, jnp.array(rgba))


@term
def draw_velocity(
    s: View, body: str, command: str, *, height: Static[float] = 0.2, scale: Static[float] = 0.5
) -> jax.Array:
    """Shows the commanded horizontal velocity as a green arrow, and the actual one as a blue arrow.

    Args:
        body: The robot's base.
        command: The name of a velocity command.
        height: How far above the base the arrows start, in m.
        scale: The length of an arrow for 1 m/s, in m.

    Returns:
        `[2, 12]`, two overlay rows.
    """
    base, flat = s.bodies(body).one(), jnp.array([1.0, 1.0, 0.0])
    wanted = rotations.to_world(base.xquat[0], command_vector(s, command, "a velocity") * flat)
    origin = base.xpos[0] + jnp.array([0.0, 0.0, height])
    arrows = ((wanted, _GREEN), (base.linvel_world[0], _BLUE))
    return jnp.stack(
        [overlay.arrow(origin, v * flat * scale, _ARROW_RADIUS, jnp.array(c)) for v, c in arrows]
    )
