"""Shapes for a replay to draw. They cost physics nothing."""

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
    """A sphere of `radius` metres at the world position that `x` begins with, such as a goal."""
    return overlay.sphere(jnp.ravel(x)[:3], radius, jnp.array(rgba))


@term
def draw_velocity(
    s: View, body: str, command: str, *, height: Static[float] = 0.2, scale: Static[float] = 0.5
) -> jax.Array:
    """Arrows for the commanded planar velocity, in green, and the real one, in blue.

    They are `height` metres above the body, and `scale` metres long for each m/s.
    """
    base, flat = s.bodies(body).one(), jnp.array([1.0, 1.0, 0.0])
    wanted = rotations.to_world(base.xquat[0], command_vector(s, command, "a velocity") * flat)
    origin = base.xpos[0] + jnp.array([0.0, 0.0, height])
    arrows = ((wanted, _GREEN), (base.linvel_world[0], _BLUE))
    return jnp.stack(
        [overlay.arrow(origin, v * flat * scale, _ARROW_RADIUS, jnp.array(c)) for v, c in arrows]
    )
