"""Small sums and tests, from which a task file can build what no other term gives."""

from collections.abc import Sequence
from typing import Literal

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
    """A number that can be tuned."""
    return value


@term
def scale(s: View, x: jax.Array, by: Floats = 1.0, offset: Floats = 0.0) -> jax.Array:
    """`x * by + offset`."""
    return x * by + offset


@term
def clip(s: View, x: jax.Array, low: Floats = -np.inf, high: Floats = np.inf) -> jax.Array:
    """`x`, kept within `low` and `high`."""
    return jnp.clip(x, low, high)


@term
def pick(s: View, x: jax.Array, index: int | Sequence[int]) -> jax.Array:
    """Some entries of the last axis of `x`."""
    size = jnp.shape(x)[-1]
    if not all(-size <= one < size for one in np.atleast_1d(index)):
        raise InputError(f"index is {index}, and x has {size} entries. Count from 0.")
    return x[..., np.asarray(index)]


@term
def sin_cos(s: View, x: jax.Array) -> jax.Array:
    """`[2, ...]`: angles with no jump at a full turn."""
    return jnp.stack([jnp.sin(x), jnp.cos(x)])


@term
def difference(s: View, a: jax.Array, b: jax.Array) -> jax.Array:
    """`a - b`."""
    return a - b


@term
def distance(s: View, a: jax.Array, b: jax.Array = 0.0) -> jax.Array:  # type: ignore[assignment]
    """The length of `a - b`, over all its entries."""
    return rotations.norm(jnp.ravel(a - b))


@term
def angle_between(s: View, a: jax.Array, b: jax.Array) -> jax.Array:
    """The angle in radians between two quaternions, or two poses that end in them."""
    turn = rotations.multiply(jnp.ravel(a)[-4:], rotations.inverse(jnp.ravel(b)[-4:]))
    return rotations.norm(rotations.to_rotation_vector(rotations.normalize(turn)))


@term
def sum_squares(s: View, x: jax.Array) -> jax.Array:
    """The sum of the squares of the entries of `x`."""
    return jnp.sum(jnp.square(x))


@term
def product(s: View, factors: Sequence[Term]) -> jax.Array:
    """The product of all entries of all `factors`; of flags, whether all hold."""
    return jnp.prod(_concatenate(factors))


@term
def any_of(s: View, conditions: Sequence[Term]) -> jax.Array:
    """Whether any entry of any of `conditions` holds."""
    return jnp.any(_concatenate(conditions))


@term
def inside(s: View, x: jax.Array, low: Floats = -np.inf, high: Floats = np.inf) -> jax.Array:
    """Whether every entry of `x` is within `low` and `high`."""
    return jnp.all((x >= low) & (x <= high))


@term
def outside(s: View, x: jax.Array, low: Floats = -np.inf, high: Floats = np.inf) -> jax.Array:
    """Whether any entry of `x` is below `low` or above `high`."""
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
    """1 within `low` and `high`, falling smoothly to `at_margin` at `margin` beyond them.

    It is averaged over the entries of `x`, then squeezed to between `floor` and 1.
    """
    beyond = jnp.maximum(jnp.maximum(low - x, x - high), 0) / jnp.maximum(margin, 1e-9)
    if shape == "gaussian":
        value = at_margin ** (beyond**2)
    elif shape == "long_tail":
        value = at_margin / (at_margin + (1 - at_margin) * beyond**2)
    else:
        value = jnp.maximum(1 - (1 - at_margin) * beyond, 0)
    return floor + (1 - floor) * jnp.mean(value)


def _concatenate(values: Sequence[object]) -> jax.Array:
    if not len(values):
        raise InputError("The list is empty. Give it at least one term.")
    return jnp.concatenate([jnp.ravel(jnp.asarray(value, float)) for value in values])
