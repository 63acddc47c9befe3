"""Casts rays at chosen geoms in JAX, since MuJoCo's rangefinder can leave out only its own body."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rays
from mjxroll.ops.height_fields import HeightField
from mjxroll.physics import geom_forms
from mjxroll.scene.compiled_assets import mesh_triangles
from mjxroll.support.errors import InputError
from mjxroll.view.camera.primitives import ELLIPSOID, ENTRY, EXTENTS, HFIELD, MESH, PLANE, SPHERE
from mjxroll.view.camera.vectors import split
from mjxroll.view.frames import Geoms
from mjxroll.view.world import World

MAX_TRIANGLE_TESTS = 2_000_000
"""For one env: each ray is tested against every triangle of every mesh that it can see."""

_PRIMITIVES = (SPHERE, *ENTRY)


def cast(world: World, origins: jax.Array, directions: jax.Array, unseen: np.ndarray) -> jax.Array:
    """Returns `[ray]` distances, or -1, for world-frame rays that pass through `unseen` bodies."""
    model, variants = world.setup.compiled.model, world.setup.compiled.variant_fields
    forms = geom_forms.forms(model, variants)
    ids, materials = forms[:, 0], forms[:, 3]
    alphas = variants.get("geom_rgba", model.geom_rgba[None])[:, ids, 3].max(axis=0)
    is_visible = (
        np.where(materials < 0, alphas, np.append(model.mat_rgba[:, 3], [0])[materials]) > 0
    )
    forms = np.unique(forms[is_visible & ~np.isin(model.geom_bodyid[ids], unseen), :3], axis=0)
    _check_can_be_seen(model, forms, len(origins))
    nearest = jnp.full(len(origins), jnp.inf)
    for kind in np.unique(forms[:, 1]).tolist():
        ids, _, assets = forms[forms[:, 1] == kind].T
        geoms = Geoms(world, "geom", ids)
        axes = geoms.xmat.reshape(-1, 1, 3, 3)
        starts = jnp.sum((origins - geoms.xpos[:, None])[..., None] * axes, axis=-2)
        ways = jnp.sum(directions[..., None] * axes, axis=-2)
        if kind in _PRIMITIVES:
            hits = _primitive(kind, starts, ways, geoms.size[:, None])
        else:
            asset, which = (_mesh, assets) if kind == MESH else (_height_field, ids)
            hits = jnp.stack([asset(world, *one) for one in zip(which, starts, ways, strict=True)])
        if variants.keys() & geom_forms.FIELDS:
            hits = jnp.where(
                ((geoms.type == kind) & (geoms.dataid == assets))[:, None], hits, jnp.inf
            )
        nearest = jnp.minimum(nearest, hits.min(axis=0))
    return jnp.where(jnp.isinf(nearest), -1, nearest)


@functools.partial(jax.jit, static_argnums=0)  # so that a reset and a step share one trace
def _primitive(kind: int, origins: jax.Array, directions: jax.Array, size: jax.Array) -> jax.Array:
    """Returns the distances to the first surface ahead. Unlike a camera, a ray sees the inside."""
    entry = ENTRY[ELLIPSOID if kind == SPHERE else kind]
    half = tuple(size[..., axis] for axis in EXTENTS.get(kind, range(3)))
    t = entry(split(origins), split(directions), half)
    if kind != PLANE:  # a line leaves a convex shape where its reverse enters
        t = jnp.where(t >= 0, t, -entry(split(origins), split(-directions), half))
    return jnp.where(t >= 0, t, jnp.inf)


def _mesh(world: World, mesh: int, origins: jax.Array, directions: jax.Array) -> jax.Array:
    return rays.triangles(origins, directions, mesh_triangles(world.setup.compiled.model, mesh))


def _height_field(world: World, geom: int, origins: jax.Array, directions: jax.Array) -> jax.Array:
    compiled = world.setup.compiled
    asset = compiled.model.hfield(compiled.model.geom_dataid[geom])
    cell = 2 * asset.size[:2] / (np.array(asset.data.shape[::-1]) - 1)
    if compiled.ground is not None and compiled.ground._geom == geom:
        field = compiled.ground._field
    else:
        field = HeightField(asset.data * asset.size[2], cell)
    follow = functools.partial(rays.height_field, size=asset.size, field=field)
    return jax.vmap(follow)(origins, directions)


def _check_can_be_seen(model: mujoco.MjModel, forms: np.ndarray, count: int) -> None:
    types, fix = forms[:, 1], "Leave `exclude` out."
    if model.nflex or not np.isin(types, [*_PRIMITIVES, MESH, HFIELD]).all():
        raise InputError(f"Rays that exclude bodies cannot see flexes or SDF geoms. {fix}")
    faces = int(model.mesh_facenum[forms[types == MESH, 2]].sum())
    if count * faces > MAX_TRIANGLE_TESTS:
        raise InputError(
            f"{count:,} rays would each be tested against {faces:,} triangles, and the limit is "
            f"{MAX_TRIANGLE_TESTS:,} tests. Cast fewer rays, or exclude the bodies with meshes."
        )
