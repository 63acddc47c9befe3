"""The mass and inertia of the fluid that an ellipsoid drags along, as MuJoCo's compiler has them.

The formulas are those of "Added mass" in MuJoCo's chapter on fluid forces. MuJoCo integrates with a
15-point rule, whose error reaches a percent for a thin plate, so the same rule is used here.
"""

import jax
import jax.numpy as jnp
import numpy as np

# The Gauss-Kronrod rule on [-1, 1]: the nodes that are not negative, and their weights.
_NODES = np.array(
    [0.99145537, 0.94910791, 0.86486442, 0.74153119, 0.58608724, 0.40584515, 0.20778496, 0.0]
)
_WEIGHTS = np.array(
    [0.02293532, 0.06309209, 0.10479001, 0.14065326, 0.16900473, 0.19035058, 0.20443294, 0.20948214]
)
_X = (1 + np.r_[-_NODES, _NODES[-2::-1]]) / 2
# The substitution x ** 3 / (1 - x) ** 2 maps [0, 1) to [0, infinity).
_POINTS = _X**3 / (1 - _X) ** 2
_STEPS = np.r_[_WEIGHTS, _WEIGHTS[-2::-1]] / 2 * _X**2 * (3 - _X) / (1 - _X) ** 3
_TINY = 1e-15


def added_mass(semi_axes: jax.Array) -> jax.Array:
    """`[6]`: the added mass along each axis and the added inertia about it, per unit density."""
    longest, volume = semi_axes.max(), 4 / 3 * np.pi * semi_axes.prod()
    axes = semi_axes / longest  # float32 would underflow for a small body
    squares = axes**2
    scale = (squares * axes.prod()) ** 0.4
    # Copies, because JAX remembers an array's precision from the first trace that used it.
    points, steps = _POINTS.astype(axes.dtype), _STEPS.astype(axes.dtype)
    stretch = 1 + scale[:, None, None] * points[:, None] / squares  # [axis, point, axis]
    along = 1 + (scale / squares)[:, None] * points
    kappa = scale / squares * jnp.sum(steps / (along * jnp.sqrt(stretch).prod(axis=2)), axis=1)

    first, second = jnp.roll(squares, -1), jnp.roll(squares, -2)
    gap, difference = first - second, jnp.roll(kappa, -1) - jnp.roll(kappa, -2)
    divisor = jnp.maximum(abs(2 * gap + (first + second) * difference), _TINY)
    inertia = longest**2 * gap**2 * abs(difference) / divisor / 5
    return volume * jnp.concatenate([kappa / jnp.maximum(2 - kappa, _TINY), inertia])
