"""Arithmetic terms combine other terms, so that a task file can build new ones without Python."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.support.errors import InputError
from mjxroll.task.term import Term, term
from mjxroll.terms.helpers.argument_types import Floats
from mjxroll.view.view import View


@term
def constant(s: View, value: Floats = 1.0) -> jax.Array:
    """Returns a constant, which can be tuned like any other float argument.

    Args:
        value: A number or a list.
    """
    return value


@term
def scale(s: View, x: jax.Array, by: Floats = 1.0, offset: Floats = 0.0) -> jax.Array:
    """Returns `x * by + offset`.

    Args:
        x: A term that gives one array.
        by, offset: Numbers, or lists that broadcast with `x`.
    """
    return x * by + offset


@term
def clip(s: View, x: jax.Array, low: Floats = -np.inf, high: Floats = np.inf) -> jax.Array:
    """Returns `x` with each entry clipped to a range.

    Args:
        x: A term that gives one array.
        low, high: The ends of the range: numbers, or lists that broadcast with `x`.
    """
    return jnp.clip(x, low, high)


@term
def pick(s: View, x: jax.Array, index: int | Sequence[int]) -> jax.Array:
    """Selects entries along the last axis: `x[..., index]`.

    Args:
        x: A term that gives one array.
        index: One index, which removes the axis, or a list. Negative indices count from the end.
    """
    size = jnp.shape(x)[-1]
    if not all(-size <= one < size for one in np.atleast_1d(index)):
        raise InputError(f"index is {index}, but x has {size} entries. Indices count from 0.")
    return x[..., np.asarray(index)]


@term
def sin_cos(s: View, x: jax.Array) -> jax.Array:
    """Encodes angles as sines and cosines, which do not jump at a full turn.

    Args:
        x: A term that gives angles, in rad.

    Returns:
        `[2, ...]`: the sines, then the cosines.
    """
    return jnp.stack([jnp.sin(x), jnp.cos(x)])


@term
def difference(s: View, a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns `a - b`.

    Args:
        a, b: Terms whose shapes broadcast.
    """
    return a - b


@term
def distance(s: View, a: jax.Array, b: jax.Array = 0.0) -> jax.Array:  # type: ignore[assignment]
    """Returns the Euclidean norm of `a - b` over all its entries, a scalar.

    Args:
        a, b: Terms whose shapes broadcast. Without `b`, the result is the norm of `a`.
    """
    return rotations.norm(jnp.ravel(a - b))


@term
def angle_between(s: View, a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns the angle of the rotation between two orientations, a scalar from 0 to π rad.

    Args:
        a, b: Terms whose last 4 numbers are a quaternion `[w, x, y, z]`, so poses work too.
    """
    return rotations.norm(rotation_between.function(s, a, b))


@term
def rotation_between(s: View, a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns the shortest rotation that turns the orientation `b` into `a`, like `a - b`.

    Args:
        a, b: Terms whose last 4 numbers are a quaternion `[w, x, y, z]`, so poses work too.

    Returns:
        `[3]`: its axis in the world frame, times its angle in rad.
    """
    turn = rotations.multiply(jnp.ravel(a)[-4:], rotations.inverse(jnp.ravel(b)[-4:]))
    return rotations.to_rotation_vector(rotations.normalize(turn))


@term
def sum_squares(s: View, x: jax.Array) -> jax.Array:
    """Returns `sum(x²)` over all entries, a scalar.

    Args:
        x: A term that gives one array.
    """
    return jnp.sum(jnp.square(x))


@term
def product(s: View, factors: Sequence[Term]) -> jax.Array:
    """Returns the product of all entries of several terms. For booleans, this is a logical AND.

    Args:
        factors: A list of terms.
    """
    return jnp.prod(_concatenate(factors))


@term
def any_of(s: View, conditions: Sequence[Term]) -> jax.Array:
    """Returns whether any entry of several terms is true: a logical OR.

    Args:
        conditions: A list of terms that give booleans.
    """
    return jnp.any(_concatenate(conditions))


@term
def inside(s: View, x: jax.Array, low: Floats = -np.inf, high: Floats = np.inf) -> jax.Array:
    """Returns whether `low <= x <= high` for every entry of `x`.

    Args:
        x: A term that gives one array.
        low, high: The ends of the range: numbers, or lists that broadcast with `x`.
    """
    return jnp.all((x >= low) & (x <= high))


@term
def outside(s: View, x: jax.Array, low: Floats = -np.inf, high: Floats = np.inf) -> jax.Array:
    """Returns whether `x < low` or `x > high` for any entry of `x`.

    Args:
        x: A term that gives one array.
        low, high: The ends of the range: numbers, or lists that broadcast with `x`.
    """
    return jnp.any((x < low) | (x > high))


@term
def tolerance(
    s: View,
    x: jax.Array,
    margin: Floats,
    *,
    low: Floats = 0.0,
    high: Floats = 0.0,
    at_margin: float = 0.1,
    shape: Literal["gaussian", "long_tail", "linear"] = "gaussian",
    floor: float = 0.0,
) -> jax.Array:
    """Returns 1 while `x` is within a range, and less the further it is outside.

    With `d` an entry's distance from the range divided by `margin`, the entry scores
    `at_margin^(d²)` for "gaussian", `at_margin / (at_margin + (1 - at_margin) d²)` for "long_tail",
    and `max(1 - (1 - at_margin) d, 0)` for "linear".

    Args:
        x: A term that gives one array.
        margin: The distance from the range at which the score is `at_margin`, in the units of `x`.
        low, high: The ends of the range: numbers, or lists that broadcast with `x`.
        at_margin: The score at that distance, between 0 and 1.
        shape: How the score falls: "gaussian", "long_tail" or "linear".
        floor: The lowest result.

    Returns:
        The scalar `floor + (1 - floor) * mean(score)`.
    """
    beyond = jnp.maximum(jnp.maximum(low - x, x - high), 0) / jnp.maximum(margin, 1e-9)
    if shape == "gaussian":
        value = at_margin ** (beyond**2)
    elif shape == "long_tail":
        value = at_margin / (at_margin + (1 - at_margin) * beyond**2)
    else:
        value = jnp.maximum(1 - (1 - at_margin) * beyond, 0)
    return floor + (1 - floor) * jnp.mean(value)


def _reordered(value: jax.Array, _: Any, x: Any, signs: Any, order: Any) -> jax.Array:
    flat = jnp.ravel(value)
    return (flat[np.array(order or range(len(flat)))] * np.array(signs)).reshape(jnp.shape(value))


@term(mirror=_reordered)
def mirrors_as(
    s: View, x: jax.Array, signs: int | Sequence[int] = 1, order: Sequence[int] | None = None
) -> jax.Array:
    """Returns `x` unchanged, and declares its left-right mirror image as `signs * x[order]`.

    Only a value that the state does not decide needs it, such as a `uniform` goal or a gait's
    phase.

    Args:
        x: A term that gives one array. Its entries are counted in flat order.
        signs: 1 or -1, for all entries or for each. A position across a y axis has `[1, -1, 1]`.
        order: The index of each entry's partner. By default, each entry is its own.
    """
    size = jnp.size(x)
    if np.shape(signs) not in ((), (size,)) or not np.isin(signs, (1, -1)).all():
        raise InputError(f"signs is {signs}. Give 1 or -1, or a list of {size} of those.")
    if order is not None and sorted(order) != list(range(size)):
        raise InputError(f"order is {list(order)}. Give each index from 0 to {size - 1} once.")
    return x


def _concatenate(values: Sequence[object]) -> jax.Array:
    if not len(values):
        raise InputError("The list is empty. Give it at least one term.")
    return jnp.concatenate([jnp.ravel(jnp.asarray(value, float)) for value in values])
