"""Casts rays at chosen geoms in JAX, since MuJoCo's rangefinder can leave out only its own body."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rays
from mjxroll.ops.height_fields import HeightField
from mjxroll.support.errors import InputError
from mjxroll.view.frames import Geoms
from mjxroll.view.world import World

MAX_TRIANGLE_TESTS = 2_000_000
"""For one env: each ray is tested against every triangle of every mesh that it can see."""

_PRIMITIVES = {
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{shape.__name__.upper()}")): shape
    for shape in (rays.plane, rays.sphere, rays.capsule, rays.ellipsoid, rays.cylinder, rays.box)
}
_MESH, _HFIELD = int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_HFIELD)


def cast(world: World, origins: jax.Array, directions: jax.Array, unseen: np.ndarray) -> jax.Array:
    """Returns `[ray]` distances, or -1, for world-frame rays that pass through `unseen` bodies."""
    model = world.setup.compiled.model
    alphas = np.append(model.mat_rgba[:, 3], 0)[model.geom_matid]
    is_visible = np.where(model.geom_matid < 0, model.geom_rgba[:, 3], alphas) > 0
    ids = np.flatnonzero(is_visible & ~np.isin(model.geom_bodyid, unseen))
    _check_can_be_seen(world, ids, len(origins))
    nearest = jnp.full(len(origins), jnp.inf)
    for kind in np.unique(model.geom_type[ids]).tolist():
        geoms = Geoms(world, "geom", ids[model.geom_type[ids] == kind])
        axes = geoms.xmat.reshape(-1, 1, 3, 3)
        starts = jnp.sum((origins - geoms.xpos[:, None])[..., None] * axes, axis=-2)
        ways = jnp.sum(directions[..., None] * axes, axis=-2)
        if kind in _PRIMITIVES:
            hits = _PRIMITIVES[kind](starts, ways, geoms.size[:, None])
        else:
            asset = _mesh if kind == _MESH else _height_field
            each = zip(geoms.ids, starts, ways, strict=True)
            hits = jnp.stack([asset(world, *one) for one in each])
        nearest = jnp.minimum(nearest, hits.min(axis=0))
    return jnp.where(jnp.isinf(nearest), -1, nearest)


def _mesh(world: World, geom: int, origins: jax.Array, directions: jax.Array) -> jax.Array:
    model = world.setup.compiled.model
    mesh = model.geom_dataid[geom]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return rays.triangles(origins, directions, model.mesh_vert[model.mesh_vertadr[mesh] + faces])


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


def _check_can_be_seen(world: World, ids: np.ndarray, count: int) -> None:
    compiled, model = world.setup.compiled, world.setup.compiled.model
    types, fix = model.geom_type[ids], "Leave `exclude` out."
    if model.nflex or not np.isin(types, [*_PRIMITIVES, _MESH, _HFIELD]).all():
        raise InputError(f"Rays that exclude bodies cannot see flexes or SDF geoms. {fix}")
    if _MESH in types and "geom_dataid" in compiled.variant_fields:
        raise InputError(f"Rays that exclude bodies cannot see meshes that vary by env. {fix}")
    faces = int(model.mesh_facenum[model.geom_dataid[ids[types == _MESH]]].sum())
    if count * faces > MAX_TRIANGLE_TESTS:
        raise InputError(
            f"{count:,} rays would each be tested against {faces:,} triangles, and the limit is "
            f"{MAX_TRIANGLE_TESTS:,} tests. Cast fewer rays, or exclude the bodies with meshes."
        )
