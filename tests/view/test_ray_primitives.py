"""Rays along a primitive's own axes, where the formulas divide by zero."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjxroll.view import ray_casting


@pytest.mark.parametrize("kind", ray_casting._PRIMITIVES)
def test_distances_are_mujocos_and_their_gradients_are_finite(kind):
    size, points = np.array([0.3, 0.5, 0.7]), itertools.product((-2, 0.02, 0.1), repeat=3)
    rays = np.array(list(itertools.product(points, [*np.eye(3), *-np.eye(3)])))
    shape = np.zeros(3), np.eye(3).ravel(), size
    expected = [mujoco.mju_rayGeom(*shape, *ray, kind) for ray in rays]

    def total(rays):
        hits = ray_casting._primitive(kind, rays[:, 0], rays[:, 1], jnp.asarray(size))
        hits = jnp.where(jnp.isinf(hits), -1, hits)
        return hits.sum(), hits

    gradient, hits = jax.jit(jax.grad(total, has_aux=True))(rays)
    np.testing.assert_allclose(hits, expected, atol=1e-5)
    assert np.isfinite(gradient).all()
