"""Colours the surfaces that a camera sees, from their materials, their textures and the lights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.view.camera import lights, primitives, textures, vectors
from mjxroll.view.camera.lens import Frame, Lens
from mjxroll.view.camera.primitives import HFIELD, MESH, PLANE
from mjxroll.view.camera.scenery import BACKDROP, Scenery
from mjxroll.view.camera.vectors import Vector, look_up_all, select, split, stored
from mjxroll.view.camera.visibility import Hits, Shapes


class _Surface(NamedTuple):
    """How a shape looks. Its (u, v) are multiplied by `repeat`, and then `shift` is added."""

    frame: Frame
    size: Vector
    kind: Any
    rgba: Vector
    emission: Any
    specular: Any
    shininess: Any
    face: Any
    is_cube: Any
    has_own_uv: Any
    stretch: Vector
    repeat: Vector
    shift: Vector
    per_metre: Any


class Shader:
    """One env's materials and lights, for a camera at `eye` with the columns of `axes` as axes."""

    def __init__(
        self,
        scenery: Scenery,
        lens: Lens,
        shapes: Shapes,
        fields: Mapping[str, Any],
        eye: jax.Array,
        axes: jax.Array,
    ) -> None:
        self._scenery, self._lens, self._axes = scenery, lens, axes
        self._lights = lights.in_view(scenery.model, fields, eye, axes)
        model, kinds = scenery.model, scenery.kinds
        is_flat = np.append(model.tex_type, [0])[scenery.textures] == int(
            mujoco.mjtTexture.mjTEXTURE_2D
        )
        is_cube = ~is_flat & ~scenery.has_own_uv
        self._wrapped = {*kinds[is_flat & (scenery.textures >= 0)].tolist()}
        self._has_cubes = bool(is_cube.any())

        size = jnp.stack(shapes.sizes, axis=1)
        size = jnp.where(size > 0, size, 1)
        is_uniform = np.append(model.mat_texuniform, False)[scenery.materials, None]
        repeat = scenery.material(fields, "texrepeat")
        repeat = jnp.where(repeat > 0, repeat, 1) * jnp.where(is_uniform, size[:, :2], 1)
        # A plane's texture starts at its edge, if it has one, and that of an asset at its centre.
        has_edge = (kinds == PLANE)[:, None] & (jnp.stack(shapes.sizes[:2], axis=1) > 0)
        is_centred = np.isin(kinds, (MESH, HFIELD)) & ~scenery.has_own_uv
        is_centred |= (kinds == PLANE) & ~has_edge.all(axis=1)
        stretch = jnp.where((kinds == MESH)[:, None], 1, 1 / size) * jnp.where(is_uniform, size, 1)
        self._surfaces = _Surface(
            shapes.frames,
            shapes.sizes,
            kinds,
            split(scenery.colours(fields)),
            emission=scenery.material(fields, "emission"),
            specular=scenery.material(fields, "specular"),
            shininess=scenery.material(fields, "shininess"),
            face=np.array([scenery.atlas.first_face[x] for x in scenery.textures], np.int32),
            is_cube=is_cube,
            has_own_uv=scenery.has_own_uv,
            stretch=split(stretch),
            repeat=split(repeat),
            shift=split(has_edge * repeat / 2 - is_centred[:, None] / 2),
            per_metre=jnp.where(is_cube, 1 / size.max(1), (repeat / size[:, :2]).min(1)) / 2,
        )

    def colours(self, hits: Hits) -> tuple[Vector, jax.Array]:
        """Returns the red, green and blue of each pixel, from 0 to 1, and its alpha."""
        scenery, lens = self._scenery, self._lens
        is_sky = hits.shape == len(scenery.ids)
        own = look_up_all(self._surfaces, jnp.where(is_sky, 0, hits.shape))
        local = stored(vectors.along(*lens.rays(own.frame, lens.grid), hits.depth))
        normal = primitives.normal(own.kind, {*scenery.kinds.tolist()}, local, own.size)
        if hits.slope is not None:
            normal = select(own.kind == HFIELD, hits.slope, normal)
        if scenery.meshes is not None and hits.triangle is not None:
            normal = select(own.kind == MESH, scenery.meshes.normal(hits.triangle), normal)
        normal = stored(vectors.unit(stored(normal)))
        point, normal = lens.point(hits.depth), stored(vectors.rotate(own.frame.axes, normal))

        matte, gloss = lights.shine(self._lights, point, normal, own.shininess)
        lit = tuple(
            own.rgba[i] * (own.emission + matte[i]) + own.specular * gloss[i] for i in range(3)
        )
        lit = select(is_sky, (1.0,) * 3 if scenery.sky >= 0 else tuple(BACKDROP), lit)
        if len(scenery.atlas.first_face) > 1:
            texel = self._texels(hits, own, is_sky, local, vectors.dot(normal, vectors.unit(point)))
            lit = tuple(map(jnp.multiply, lit, texel))
        return lit, jnp.where(is_sky, 1, own.rgba[3])

    def _texels(self, hits: Hits, own: _Surface, is_sky: Any, local: Vector, cosine: Any) -> Vector:
        scenery, lens = self._scenery, self._lens
        uv = primitives.texture_coordinates(own.kind, self._wrapped, local, own.size)
        if scenery.meshes is not None and hits.triangle is not None and scenery.has_own_uv.any():
            uv = select(
                own.has_own_uv, scenery.meshes.texture_coordinates(hits.triangle, local), uv
            )
        uv = tuple(
            x * scale + shift for x, scale, shift in zip(uv, own.repeat, own.shift, strict=True)
        )
        # A slanted pixel is long and thin, so its size is a compromise between blur and flicker.
        slant = jax.lax.rsqrt(abs(cosine) + 1e-6)
        span = lens.pixel_width(hits.depth) * own.per_metre * slant * jnp.sqrt(slant)

        x, y, z = vectors.rotate(vectors.rows(self._axes), lens.point(hits.depth))
        direction, is_cube = (x, z, -y), is_sky & (scenery.sky >= 0)
        if self._has_cubes:
            direction = select(is_sky, direction, tuple(map(jnp.multiply, local, own.stretch)))
            is_cube |= ~is_sky & own.is_cube
        side, on_side = textures.on_cube(direction)
        face = jnp.where(is_sky, scenery.atlas.first_face[scenery.sky], own.face)
        return scenery.atlas.sample(
            face + jnp.where(is_cube, side, 0),
            select(is_cube, on_side, uv),
            jnp.where(is_sky, 0, span),
        )
