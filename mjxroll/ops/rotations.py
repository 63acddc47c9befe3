"""Quaternions in MuJoCo's convention: `[..., 4]`, scalar first, from the local to world frame.

The functions are jitted, so that a task with many terms traces each only once.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def norm(vector: jax.Array) -> jax.Array:
    """Returns the Euclidean norm along the last axis, with a finite gradient at zero."""
    squared = _dot(vector, vector)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


@jax.jit
def normalize(quat: jax.Array) -> jax.Array:
    """Scales a quaternion or a vector to unit length. Zero stays zero."""
    return quat / jnp.maximum(norm(quat), 1e-15)[..., None]


def positive(quat: jax.Array) -> jax.Array:
    """Returns the same rotation, with a scalar part that is not negative."""
    return jnp.where(quat[..., :1] < 0, -quat, quat)


def inverse(quat: jax.Array) -> jax.Array:
    """Returns the inverse of a unit quaternion."""
    return quat * np.array([1, -1, -1, -1], quat.dtype)


@jax.jit
def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns the product `a * b`: the rotation `b`, followed by `a`."""
    scalar = a[..., :1] * b[..., :1] - _dot(a[..., 1:], b[..., 1:])[..., None]
    vector = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + jnp.cross(a[..., 1:], b[..., 1:])
    return jnp.concatenate([scalar, vector], axis=-1)


@jax.jit
def to_world(quat: jax.Array, vector: jax.Array) -> jax.Array:
    """Rotates a `[..., 3]` vector from the local frame to the world frame."""
    twice_cross = 2 * jnp.cross(quat[..., 1:], vector)
    return vector + quat[..., :1] * twice_cross + jnp.cross(quat[..., 1:], twice_cross)


@jax.jit
def to_local(quat: jax.Array, vector: jax.Array) -> jax.Array:
    """Rotates a `[..., 3]` vector from the world frame to the local frame."""
    return to_world(inverse(quat), vector)


@jax.jit
def to_rotation_vector(quat: jax.Array) -> jax.Array:
    """Returns the axis times the angle, with the angle from 0 to pi."""
    quat = positive(quat)
    angle = 2 * jnp.arctan2(norm(quat[..., 1:]), quat[..., 0])
    return 2 * quat[..., 1:] / jnp.sinc(angle / (2 * np.pi))[..., None]


@jax.jit
def from_rotation_vector(vector: jax.Array) -> jax.Array:
    """Converts a `[..., 3]` axis times an angle to a quaternion."""
    angle = norm(vector)[..., None]
    return jnp.concatenate([jnp.cos(angle / 2), vector * jnp.sinc(angle / (2 * np.pi)) / 2], -1)


@jax.jit
def from_euler(angles: jax.Array) -> jax.Array:
    """Converts `[..., 3]` roll, pitch and yaw, about the fixed x, y and z axes in that order."""
    (cr, cp, cy), (sr, sp, sy) = (jnp.moveaxis(f(angles / 2), -1, 0) for f in (jnp.cos, jnp.sin))
    parts = (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )
    return jnp.stack(parts, axis=-1)


@jax.jit
def heading(quat: jax.Array) -> jax.Array:
    """Returns the angle about the world's z axis at which the local x axis points."""
    forward = to_world(quat, jnp.array([1.0, 0.0, 0.0]))
    return jnp.arctan2(forward[..., 1], forward[..., 0])


@jax.jit
def yaw_only(quat: jax.Array) -> jax.Array:
    """Returns the rotation about the world's z axis that has the same heading."""
    half = heading(quat) / 2
    zero = jnp.zeros_like(half)
    return jnp.stack([jnp.cos(half), zero, zero, jnp.sin(half)], axis=-1)


@jax.jit
def to_6d(quat: jax.Array) -> jax.Array:
    """Returns `[..., 6]`: the local x axis in the world frame, then the local y axis."""
    return jnp.concatenate([to_world(quat, axis) for axis in jnp.eye(3)[:2]], axis=-1)


def wrap(angle: jax.Array) -> jax.Array:
    """Wraps an angle to [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """Sums over the last axis. Short sums are unrolled, as XLA gives a reduction its own kernel."""
    products = a * b
    if not 0 < products.shape[-1] <= 4:
        return jnp.sum(products, axis=-1)
    return functools.reduce(jnp.add, (products[..., i] for i in range(products.shape[-1])))
