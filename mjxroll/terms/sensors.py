"""Sensor readings."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mjxroll.scene.names import Pattern
from mjxroll.task.term import Static, term
from mjxroll.view.view import View

Vectors = Static[Sequence[float] | Sequence[Sequence[float]]]


@term
def sensor(s: View, sensors: Pattern) -> jax.Array:
    """`[size]`: the readings of the model's own sensors, joined, in MuJoCo's units."""
    return s.sensor(sensors)


@term
def measure(
    s: View, type: str, on: Pattern, *, kind: str = "site", reference: str | None = None
) -> jax.Array:
    """`[element, size]` from a MuJoCo sensor `type`, such as "accelerometer", added to the model.

    `on` and `reference` name elements of one `kind`: "site", "body", "geom", "joint", ...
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
) -> jax.Array:
    """`[ray]` metres to the nearest geom of any other body, for rays fixed in `body`'s frame."""
    distances = s.rays(body, origins, directions)
    return jnp.where(distances < 0, max_distance, jnp.minimum(distances, max_distance))
