"""Where rays enter MuJoCo's primitive shapes, and the normals and texture coordinates there.

As in OpenGL, only the outside of a shape is seen, so a camera inside one sees out of it. Rays and
points are in the shape's own frame, and a size is the half-extent along each of its axes.
"""

from collections.abc import Callable, Collection
from typing import Any

import jax.numpy as jnp
import mujoco

from mjxroll.view.camera.vectors import TINY, Vector, along, dot, reciprocal, select

PLANE, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH, HFIELD = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH", "HFIELD")
)


def _plane(origin: Vector, direction: Vector, size: Vector) -> Any:
    t = -origin[2] * reciprocal(direction[2])
    x, y, _ = along(origin, direction, t)
    is_within = ((size[0] <= 0) | (abs(x) <= size[0])) & ((size[1] <= 0) | (abs(y) <= size[1]))
    return jnp.where((direction[2] < 0) & is_within, t, jnp.inf)


def _ellipsoid(origin: Vector, direction: Vector, size: Vector) -> Any:
    scale = tuple(1 / x for x in size)
    origin, direction = (tuple(map(jnp.multiply, each, scale)) for each in (origin, direction))
    near, _, is_real = _through_ball(origin, direction, 1.0)
    return jnp.where(is_real, near, jnp.inf)


def _capsule(origin: Vector, direction: Vector, size: Vector) -> Any:
    # A ray enters a capsule where it enters the ball that is nearest to where it enters the tube.
    tube, _, _ = _through_ball(origin[:2], direction[:2], size[0])
    centre = jnp.clip(origin[2] + tube * direction[2], -size[2], size[2])
    near, _, is_real = _through_ball((*origin[:2], origin[2] - centre), direction, size[0])
    return jnp.where(is_real, near, jnp.inf)


def _cylinder(origin: Vector, direction: Vector, size: Vector) -> Any:
    near, far, is_real = _through_ball(origin[:2], direction[:2], size[0])
    first, last = through_box(origin[2:], direction[2:], size[2:])
    near = jnp.maximum(near, first)
    return jnp.where(is_real & (near <= jnp.minimum(far, last)), near, jnp.inf)


def _box(origin: Vector, direction: Vector, size: Vector) -> Any:
    near, far = through_box(origin, direction, size)
    return jnp.where(near <= far, near, jnp.inf)


ENTRY: dict[int, Callable[[Vector, Vector, Vector], Any]] = {
    PLANE: _plane,
    ELLIPSOID: _ellipsoid,
    CAPSULE: _capsule,
    CYLINDER: _cylinder,
    BOX: _box,
}
"""Type -> the depth at which a ray's line enters the shape, or infinity."""
EXTENTS = {SPHERE: (0, 0, 0), CAPSULE: (0, 0, 1), CYLINDER: (0, 0, 1)}
"""Type -> the entries of MuJoCo's size that are its half-extents, if not the three in order."""


def normal(kind: Any, kinds: Collection[int], point: Vector, size: Vector) -> Vector:
    """Returns normals, of any length, on shapes whose `kind` is among `kinds`. Others face up."""
    x, y, z = point
    scaled = _scaled(point, size)
    on_x, on_y = _on_sides(scaled)
    normals = {
        ELLIPSOID: tuple(map(jnp.divide, scaled, size)),
        CAPSULE: (x, y, z - jnp.clip(z, -size[2], size[2])),
        CYLINDER: select(_on_tube(scaled), (x, y, 0.0), (0.0, 0.0, z)),
        BOX: select(on_x, (x, 0.0, 0.0), select(on_y, (0.0, y, 0.0), (0.0, 0.0, z))),
    }
    return _by_kind(kind, kinds, normals, (0.0, 0.0, 1.0))


def texture_coordinates(kind: Any, kinds: Collection[int], point: Vector, size: Vector) -> Vector:
    """Returns MuJoCo's (u, v) on shapes whose `kind` is among `kinds`, and else a plane's."""
    x, y, z = scaled = _scaled(point, size)
    on_x, on_y = _on_sides(scaled)
    around = jnp.arctan2(y, x) / (2 * jnp.pi) % 1
    side = around, (1 - z) / 2
    cap = jnp.arcsin(jnp.clip((point[2] - jnp.sign(z) * size[2]) / size[0], -1, 1))
    coordinates = {
        ELLIPSOID: (around, 0.5 - jnp.arcsin(jnp.clip(z, -1, 1)) / jnp.pi),
        CAPSULE: select(abs(z) <= 1, side, (around, (z > 0) - 2 * cap / jnp.pi)),
        CYLINDER: select(_on_tube(scaled), side, ((1 + x) / 2, (1 + y) / 2)),
        BOX: ((1 + jnp.where(on_x, y, x)) / 2, (1 - jnp.where(on_x | on_y, z, y)) / 2),
    }
    return _by_kind(kind, kinds, coordinates, (x / 2, -y / 2))


def through_box(origin: Vector, direction: Vector, size: Vector) -> tuple[Any, Any]:
    """Returns where a line enters and leaves a box, of any number of dimensions."""
    near, far = jnp.array(-jnp.inf), jnp.array(jnp.inf)
    for start, step, half in zip(origin, direction, size, strict=True):
        rate = reciprocal(step)
        near = jnp.maximum(near, -start * rate - half * abs(rate))
        far = jnp.minimum(far, -start * rate + half * abs(rate))
    return near, far


def _through_ball(origin: Vector, direction: Vector, radius: Any) -> tuple[Any, Any, Any]:
    """Returns both crossings, and whether they exist. Float32 needs them from the closest point."""
    slowness = 1 / (dot(direction, direction) + TINY)
    closest = -dot(origin, direction) * slowness
    miss = along(origin, direction, closest)
    room = radius**2 - dot(miss, miss)
    half = jnp.sqrt(jnp.maximum(room * slowness, TINY))  # a finite gradient, even for a miss
    return closest - half, closest + half, room > 0


def _scaled(point: Vector, size: Vector) -> Vector:
    return tuple(x / jnp.where(half > 0, half, 1) for x, half in zip(point, size, strict=True))


def _on_sides(scaled: Vector) -> tuple[Any, Any]:
    x, y, z = map(abs, scaled)
    return (x >= y) & (x >= z), (y > x) & (y >= z)


def _on_tube(scaled: Vector) -> Any:
    return dot(scaled[:2], scaled[:2]) > scaled[2] ** 2


def _by_kind(kind: Any, kinds: Collection[int], values: dict[int, Vector], other: Vector) -> Vector:
    for each, value in values.items():
        if each in kinds:
            other = select(kind == each, value, other)
    return other
