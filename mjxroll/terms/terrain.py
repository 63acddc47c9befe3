"""These terms are for rough ground. Give the scene a `terrain` to use them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import overlay
from mjxroll.ops import rng, rotations
from mjxroll.scene.terrain.ground import CURRICULUM
from mjxroll.support.errors import InputError
from mjxroll.task.term import Static, term
from mjxroll.view.view import View

MAX_SCAN_POINTS = 10_000

Size = Static[tuple[float, float]]


@term
def height_scan(
    s: View, body: str, size: Size = (1.6, 1.0), spacing: Static[float] = 0.1
) -> jax.Array:
    """Returns a body's height above each point of a grid on the ground around it.

    The grid is centred under the body, and turns with its yaw alone. It sees the terrain, or the
    plane z = 0 if there is none, and never the robot or any other geom.

    Args:
        body: The robot's base.
        size: The grid's extent along the body's heading and across it, in m.
        spacing: The distance between two points, in m.

    Returns:
        `[forward, left]`, in m, from the rear right corner: `[17, 11]` by default.
    """
    base = s.bodies(body).one()
    return base.xpos[0, 2] - _scanned(s, body, size, spacing)[..., 2]


@term
def draw_height_scan(
    s: View,
    body: str,
    size: Size = (1.6, 1.0),
    spacing: Static[float] = 0.1,
    *,
    radius: Static[float] = 0.015,
) -> jax.Array:
    """Marks the points on the ground that a `height_scan` with these arguments reads.

    Args:
        body, size, spacing: As for `height_scan`.
        radius: The radius of a marker, in m.

    Returns:
        `[point, 12]`, one overlay row for each.
    """
    points, red = _scanned(s, body, size, spacing).reshape(-1, 3), jnp.array([0.9, 0.2, 0.15, 1])
    return jax.vmap(lambda point: overlay.sphere(point, radius, red))(points)


@term
def origin(s: View) -> jax.Array:
    """Returns the centre of this episode's patch: the `offset` for a goal in the world frame.

    Returns:
        `[3]`, on the ground, in m. It is zero with no terrain.
    """
    return s.origin


@term(ends="truncation")
def off_terrain(s: View, body: str, margin: float = 1.0) -> jax.Array:
    """Returns whether a body is about to leave the map. It counts as a truncation, not a fall.

    Args:
        body: The robot's base.
        margin: How near the map's edge the body may come, in m.
    """
    return jnp.any(jnp.abs(s.bodies(body).one().xpos[0, :2]) > s.terrain.size / 2 - margin)


def _check_is_the_curriculum(s: View, **_: Any) -> None:
    if not f"{s.path}.".startswith(f"curricula.{CURRICULUM}."):
        raise InputError(
            f"Only the curriculum called {CURRICULUM!r} chooses the level. Put this term at "
            f"curricula.{CURRICULUM}."
        )


@term(persistent=True, check=_check_is_the_curriculum)
def terrain_level(
    s: View,
    carry: Any,
    body: str,
    metric: str = "linvel_error",
    *,
    error: float = 0.25,
    distance: float = 2.0,
    start: float = 0.5,
) -> tuple[jax.Array, jax.Array]:
    """Returns the terrain level of an env's next episode. Put it at `curricula.terrain`.

    The level rises after an episode that did not terminate, whose metric is below `error`, and that
    ended `distance` or more from the patch's centre. It falls after a termination, or a metric over
    twice `error`. An env that passes the top level goes to a random one, so none is forgotten.

    Args:
        body: The robot's base.
        metric: The name of a metric that measures the tracking error.
        error: The value of that metric below which an episode is a success.
        distance: How far the robot must get from its origin along x or y, in m.
        start: The fraction of the levels, from the easiest up, on which envs begin at random.
    """
    levels, random = s.terrain.levels, rng.uniform(s.key, ())
    if carry is None:
        first = jnp.floor(random * jnp.clip(start, 0, 1) * levels)
        return first, first
    is_far = jnp.abs(s.bodies(body).one().xpos[0] - s.origin)[:2].max() >= distance
    down = s.terminated_early | (s.metrics[metric] > 2 * error)
    up = is_far & (s.metrics[metric] < error)
    moved = jnp.maximum(carry + jnp.where(down, -1, up), 0)
    moved = jnp.where(moved < levels, moved, jnp.floor(random * levels))
    return moved, moved


def _scanned(s: View, body: str, size: tuple[float, float], spacing: float) -> jax.Array:
    """Returns `[forward, left, 3]`: the grid's points on the ground, in the world frame."""
    if not (0 < spacing < np.inf and all(0 <= side < np.inf for side in size)):
        raise InputError(
            f"size is {list(size)} and spacing is {spacing:g}. Give a finite size of 0 or more, "
            "and a positive spacing."
        )
    counts = np.floor(np.array(size) / spacing + 1e-6) + 1
    if counts.prod() > MAX_SCAN_POINTS:
        raise InputError(
            f"The scan would have {counts.prod():,.0f} points, and the limit is "
            f"{MAX_SCAN_POINTS:,}. Give a smaller size, or a larger spacing."
        )
    lines = ((np.arange(n) - (n - 1) / 2) * spacing for n in counts)
    forward, left = np.meshgrid(*lines, indexing="ij")
    base = s.bodies(body).one()
    cos, sin, _ = rotations.to_world(rotations.yaw_only(base.xquat[0]), jnp.array([1.0, 0, 0]))
    x = base.xpos[0, 0] + cos * forward - sin * left
    y = base.xpos[0, 1] + sin * forward + cos * left
    return jnp.stack([x, y, s.ground_height(jnp.stack([x, y], axis=-1))], axis=-1)
