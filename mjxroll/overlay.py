"""Markers to render over a replay, stored as rows of numbers that a trajectory can hold."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mjxroll.support.errors import InputError

__all__ = ["arrow", "ghost", "sphere"]

SPHERE = 1
ARROW = 2
GHOST = 3
GHOST_QPOS = 4

# The columns of a row. Recordings store rows, so this layout is part of their format.
KIND = 0
POS = slice(1, 4)
VECTOR = slice(4, 7)
RADIUS = 7
RGBA = slice(8, 12)
WIDTH = 12
# A GHOST row has these two columns and RGBA. GHOST_QPOS rows follow it, filled with its `qpos`.
GHOST_BODY = 1
GHOST_NQ = 2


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


def ghost(qpos: ArrayLike, rgba: ArrayLike, *, body: int = 0) -> jax.Array:
    """Builds a copy of the model in another pose and in one colour, such as a reference motion.

    Args:
        qpos: `[nq]`, the pose of the whole model.
        rgba: `[4]`, the colour and opacity, each from 0 to 1.
        body: The id of the body to show, with all that it carries. By default, all that moves.

    Returns:
        `[row, 12]` overlay rows, which must stay together and in order.
    """
    qpos = jnp.asarray(qpos, float)
    if qpos.ndim != 1:
        raise InputError(f"qpos has shape {qpos.shape}. Give one pose, as [nq].")
    first = _row(
        GHOST, pos=jnp.array([body, len(qpos), 0]), vector=jnp.zeros(3), radius=0, rgba=rgba
    )
    numbers = jnp.pad(qpos, (0, -len(qpos) % (WIDTH - 1))).reshape(-1, WIDTH - 1)
    return jnp.vstack([first, jnp.pad(numbers, ((0, 0), (1, 0)), constant_values=GHOST_QPOS)])


def _row(kind: int, **parts: ArrayLike) -> jax.Array:
    flat = {name: jnp.ravel(jnp.asarray(part, float)) for name, part in parts.items()}
    for name, size in {"pos": 3, "vector": 3, "radius": 1, "rgba": 4}.items():
        if len(flat[name]) != size:
            raise InputError(f"{name} has {len(flat[name])} numbers. Give {size}.")
    return jnp.concatenate([jnp.full(1, kind, float), *flat.values()])
