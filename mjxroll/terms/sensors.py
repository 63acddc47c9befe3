"""Sensor terms read the model's own sensors, or add a MuJoCo sensor or rays to the model."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mjxroll.scene.names import Pattern
from mjxroll.task.term import Static, term
from mjxroll.view.view import View

Vectors = Static[Sequence[float] | Sequence[Sequence[float]]]


@term
def sensor(s: View, sensors: Pattern) -> jax.Array:
    """Returns the readings of sensors that the model defines.

    Args:
        sensors: The sensors to read.

    Returns:
        `[size]`, the readings concatenated, in MuJoCo's units and frames.
    """
    return s.sensor(sensors)


@term
def measure(
    s: View, type: str, on: Pattern, *, kind: str = "site", reference: str | None = None
) -> jax.Array:
    """Adds a MuJoCo sensor to each of some elements, and returns the readings.

    Args:
        type: The type of sensor, such as "accelerometer", "gyro" or "framepos".
        on: The elements that get a sensor.
        kind: What `on` and `reference` name: "site", "body", "geom", "joint", "actuator", "tendon"
            or "camera".
        reference: The element that the sensor measures relative to, for types that take one.

    Returns:
        `[element, size]`, in the units and the frame that MuJoCo gives that type of sensor.
    """
    other = None if reference is None else s.select(kind, reference)
    return s.measure(type, s.select(kind, on), reference=other)


@term
def ray_distances(
    s: View,
    body: str,
    *,
    origins: Vectors = (0.0, 0.0, 0.0),
    directions: Vectors = (0.0, 0.0, -1.0),
    max_distance: float = 10.0,
    exclude: Pattern | None = None,
) -> jax.Array:
    """Casts rays from a body, and returns the distance to the nearest geom of any other body.

    Args:
        body: The body that the rays are fixed to.
        origins: `[3]` or `[ray, 3]`, where the rays start, in m, in the body's frame.
        directions: `[3]` or `[ray, 3]`, in the body's frame.
        max_distance: The reading of a ray that hits nothing within this distance, in m.
        exclude: Bodies that the rays also pass through, with all their descendants: the base leaves
            out the whole robot. Such rays are cast in JAX, and so see height fields on `mjx` too.

    Returns:
        `[ray]`, in m.
    """
    distances = s.rays(body, origins, directions, exclude=exclude)
    return jnp.where(distances < 0, max_distance, jnp.minimum(distances, max_distance))
