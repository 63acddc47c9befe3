"""Turns MuJoCo's list of what to draw into instances of a few meshes."""

import copy
import functools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
import trimesh
from mjviser import conversions
from PIL import Image

from mjxroll.render.opengl import meshes
from mjxroll.render.quality import Quality
from mjxroll.view.camera.textures import texture_image

_GEOM = mujoco.mjtGeom
SPHERE, BOX, CYLINDER, CAPSULE, ELLIPSOID, ARROW, MESH, SDF, HFIELD, PLANE = (
    int(getattr(_GEOM, f"mjGEOM_{name}"))
    for name in "SPHERE BOX CYLINDER CAPSULE ELLIPSOID ARROW MESH SDF HFIELD PLANE".split()  # noqa: SIM905
)
CONE = -1

_TILE_CELLS = 64  # a height field is sent in square tiles, as the robot comes near them
_TILE_REACH = 3  # tiles
_ONES = np.ones(3)


class Form(NamedTuple):
    """Names a mesh, which the browser is sent once.

    Attributes:
        kind: A geom type, or `CONE`.
        asset: The id of a mesh or a height field.
        material: The material whose texture it has, or -1 if each instance has its own colour.
        tint: The colour of a textured mesh or of the ground, which is part of the mesh.
        tile: The first row and column of a part of a height field.
        translucent: Whether it is blended, which browsers do after drawing the rest.
    """

    kind: int
    asset: int = -1
    material: int = -1
    tint: tuple[float, ...] | None = None
    tile: tuple[int, int] = (0, 0)
    translucent: bool = False


class Instance(NamedTuple):
    """One use of a mesh: `[3]` metres, a `[3, 3]` rotation, `[3]` factors and `[4]` from 0 to 1."""

    pos: np.ndarray
    mat: np.ndarray
    scale: np.ndarray
    rgba: np.ndarray


class Shapes:
    """The meshes of one model, and how its geoms, sites, tendons and markers use them."""

    def __init__(self, model: mujoco.MjModel, quality: Quality) -> None:
        self._model = copy.copy(model)
        if quality.triangles is not None:
            meshes.simplify(self._model, quality.triangles)
        self._textured: dict[tuple[int, int, int], bool] = {}
        self._texture_colours: dict[int, np.ndarray] = {}

    def instances(
        self, shape: mujoco.MjvGeom, focus: np.ndarray
    ) -> Iterator[tuple[Form, Instance]]:
        """Yields the parts of one shape. Of a height field, those around the point `focus`."""
        kind, pos, mat, size = int(shape.type), shape.pos, shape.mat, shape.size
        kind, asset = (MESH, shape.dataid // 2) if kind in (MESH, SDF) else (kind, -1)
        scale, blended = _ONES if kind == MESH else size, bool(shape.rgba[3] < 1)
        if kind in (MESH, BOX) and self._has_texture(kind, asset, shape.matid):
            form = Form(kind, asset, shape.matid, tuple(shape.rgba.tolist()))
            yield form, Instance(pos, mat, scale, shape.rgba)
            return
        rgba, axis = self.colour(shape), mat[:, 2]
        parts = []
        if kind == HFIELD:
            for tile in self._tiles(shape.dataid, (focus - pos) @ mat):
                form = Form(kind, shape.dataid, tint=tuple(rgba.tolist()), tile=tile)
                yield form, Instance(pos, mat, _ONES, rgba)
        elif kind == CAPSULE:
            ends = [(SPHERE, pos + side * size[2] * axis, size[[0, 0, 0]]) for side in (-1, 1)]
            parts = [(CYLINDER, pos, size), *ends]
        elif kind == ARROW:
            radius, length = size[0], size[2] / 2  # as MuJoCo draws it
            head = min(length / 3, 6 * radius)
            shaft = length - head
            parts = [
                (CYLINDER, pos + shaft / 2 * axis, np.array([radius, radius, shaft / 2])),
                (CONE, pos + shaft * axis, np.array([2 * radius, 2 * radius, head])),
            ]
        elif kind in (SPHERE, ELLIPSOID, CYLINDER, BOX, MESH):
            parts = [(SPHERE if kind == ELLIPSOID else kind, pos, scale)]
        for part, centre, factors in parts:
            yield Form(part, asset, translucent=blended), Instance(centre, mat, factors, rgba)

    def colour(self, shape: mujoco.MjvGeom) -> np.ndarray:
        """Returns `[4]`: the shape's colour, times the mean colour of any texture."""
        if shape.matid < 0:
            return shape.rgba
        if shape.matid not in self._texture_colours:
            self._texture_colours[shape.matid] = _mean_texture(self._model, shape.matid)
        return shape.rgba * self._texture_colours[shape.matid]

    def mesh(self, form: Form) -> trimesh.Trimesh:
        """Builds a form's mesh. A primitive reaches from -1 to 1, and a cone from 0 to 1."""
        if form.kind == HFIELD:
            return self._ground(form)
        if form.kind not in (MESH, BOX):
            return _round_mesh(form.kind)
        model = self._as_first_geom(form.kind, form.asset, form.material)
        if form.tint is not None:
            model.mat_rgba[form.material] = form.tint
        if form.kind == BOX:
            return conversions.create_primitive_mesh(model, 0)
        mesh = conversions.mujoco_mesh_to_trimesh(model, 0)
        if form.tint is None:
            mesh.merge_vertices()  # which also drops those that simplifying left unused
        return mesh

    def _has_texture(self, kind: int, asset: int, material: int) -> bool:
        key = kind, asset, material
        if material >= 0 and key not in self._textured and self._model.ngeom:
            self._textured[key] = conversions.get_geom_texture_id(self._as_first_geom(*key), 0) >= 0
        return self._textured.get(key, False)

    def _as_first_geom(self, kind: int, asset: int, material: int) -> mujoco.MjModel:
        """mjviser converts a model's geoms, and a variant's shape may be on none of them."""
        model = self._model
        model.geom_type[0], model.geom_dataid[0], model.geom_matid[0] = kind, asset, material
        model.geom_size[0] = model.geom_rgba[0] = 1
        return model

    def _tiles(self, field: int, local: np.ndarray) -> list[tuple[int, int]]:
        model = self._model
        cells = np.array([model.hfield_nrow[field], model.hfield_ncol[field]]) - 1
        fraction = (local[1::-1] / model.hfield_size[field, 1::-1] + 1).clip(0, 2) / 2
        rows, columns = (
            [x for x in range(0, count, _TILE_CELLS) if abs(x // _TILE_CELLS - at) <= _TILE_REACH]
            for count, at in zip(cells, fraction * cells // _TILE_CELLS, strict=True)
        )
        return [(row, column) for row in rows for column in columns]

    def _ground(self, form: Form) -> trimesh.Trimesh:
        """Returns a tile with MuJoCo's triangles, in a chequer of half-metre squares."""
        model, field = self._model, form.asset
        count = model.hfield_nrow[field], model.hfield_ncol[field]
        half_x, half_y, top, _ = model.hfield_size[field]
        rows, columns = (slice(first, first + _TILE_CELLS + 1) for first in form.tile)
        heights = model.hfield_data[model.hfield_adr[field] :][: count[0] * count[1]]
        z = top * heights.reshape(count)[rows, columns]
        x, y = np.meshgrid(
            np.linspace(-half_x, half_x, count[1])[columns],
            np.linspace(-half_y, half_y, count[0])[rows],
        )
        vertices, width = np.stack([x, y, z], axis=-1).reshape(-1, 3), z.shape[1]
        corners = np.arange(z.size).reshape(z.shape)[:-1, :-1].reshape(-1, 1)
        faces = (corners + np.array([0, 1, width + 1, 0, width + 1, width])).reshape(-1, 3)
        shades = np.kron([[1, 0.85], [0.85, 1]], np.ones((32, 32)))[..., None]
        image = Image.fromarray(as_bytes(shades * np.array(form.tint)[:3]))
        material = trimesh.visual.material.PBRMaterial(
            baseColorTexture=image, metallicFactor=0.0, roughnessFactor=1.0
        )
        visual = trimesh.visual.TextureVisuals(uv=vertices[:, :2], material=material)
        return trimesh.Trimesh(vertices, faces, visual=visual, process=False)


def as_bytes(colours: np.ndarray) -> np.ndarray:
    """Converts colours from 0 to 1 into uint8."""
    return (255 * np.clip(colours, 0, 1)).round().astype(np.uint8)


@functools.cache
def _round_mesh(kind: int) -> trimesh.Trimesh:
    if kind == SPHERE:
        return trimesh.creation.icosphere(subdivisions=2)
    mesh = trimesh.creation.cone(1, 1, 20) if kind == CONE else trimesh.creation.cylinder(1, 2, 20)
    # The caps get vertices of their own, so that the rims are shaded as sharp edges.
    is_cap = np.abs(mesh.face_normals[:, 2]) > 0.99
    return mesh.submesh([is_cap, ~is_cap], append=True)  # type: ignore[return-value]


def _mean_texture(model: mujoco.MjModel, material: int) -> np.ndarray:
    texture = model.mat_texid[material, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]
    if texture < 0:
        return np.ones(4)
    return np.append(texture_image(model, texture).mean(axis=(0, 1)) / 255, 1)
