"""Markers to render over a replay, stored as rows of numbers that a trajectory can hold."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mjxroll.support.errors import InputError

__all__ = ["arrow", "sphere"]

SPHERE = 1
ARROW = 2

# The columns of a row. Recordings store rows, so this layout is part of their format.
KIND = 0
POS = slice(1, 4)
VECTOR = slice(4, 7)
RADIUS = 7
RGBA = slice(8, 12)
WIDTH = 12


def sphere(pos: ArrayLike, radius: ArrayLike, rgba: ArrayLike) -> jax.Array:
    """Builds a sphere marker. An overlay term returns one marker, or a stack of them.

    Args:
        pos: `[3]`, the centre in the world frame, in m.
        radius: The radius, in m.
        rgba: `[4]`, the colour and opacity, each from 0 to 1.

    Returns:
        `[12]`, one overlay row.
    """
    return _row(SPHERE, pos=pos, vector=jnp.zeros(3), radius=radius, rgba=rgba)


def arrow(pos: ArrayLike, vector: ArrayLike, radius: ArrayLike, rgba: ArrayLike) -> jax.Array:
    """Builds an arrow marker from `pos` to `pos + vector`.

    Args:
        pos, vector: `[3]` each, in the world frame, in m.
        radius: The radius of the shaft, in m.
        rgba: `[4]`, the colour and opacity, each from 0 to 1.

    Returns:
        `[12]`, one overlay row.
    """
    return _row(ARROW, pos=pos, vector=vector, radius=radius, rgba=rgba)


def _row(kind: int, **parts: ArrayLike) -> jax.Array:
    flat = {name: jnp.ravel(jnp.asarray(part, float)) for name, part in parts.items()}
    for name, size in {"pos": 3, "vector": 3, "radius": 1, "rgba": 4}.items():
        if len(flat[name]) != size:
            raise InputError(f"{name} has {len(flat[name])} numbers. Give {size}.")
    return jnp.concatenate([jnp.full(1, kind, float), *flat.values()])
