"""Simplified meshes look like whole ones: no holes, specks, cracks or distorted textures."""

import copy
import dataclasses
import os
from pathlib import Path

import mujoco
import numpy as np
from menagerie_helpers import needs_menagerie
from render_helpers import usable

import mjxroll as mr
from mjxroll.render.opengl import meshes
from mjxroll.render.quality import QUALITIES

BUDGET = QUALITIES["default"].triangles
CAMERAS = [mr.Camera(lookat=(0, 0, 0), distance=3, azimuth=a, elevation=-20) for a in (10, 200)]


def band(radius, top=0.3, bottom=2.8, rows=50, columns=100):
    """Returns the `[face, 3, 3]` corners of a sphere between two polar angles, facing outwards."""
    polar, around = np.meshgrid(
        np.linspace(top, bottom, rows + 1), np.arange(columns) * 2 * np.pi / columns, indexing="ij"
    )
    x, y, z = np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)
    grid = radius * np.stack([x, y, z], axis=-1)
    right = np.roll(grid, -1, axis=1)
    a, b, c, d = grid[:-1], grid[1:], right[1:], right[:-1]
    return np.stack([[a, b, c], [a, c, d]]).transpose(0, 2, 3, 1, 4).reshape(-1, 3, 3)


def model_of(*parts, textured=False):
    """A geom of its own colour for each part. As in many files, no two faces share a vertex."""
    spec = mujoco.MjSpec()
    spec.add_texture(
        name="checks",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=(0, 0, 0),
        rgb2=(1, 1, 1),
        width=16,
        height=16,
    )
    spec.add_material(name="checks").textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "checks"
    for index, corners in enumerate(parts):
        points = corners.reshape(-1, 3)
        spec.add_mesh(
            name=str(index),
            uservert=points.ravel(),
            usernormal=points.ravel(),
            usertexcoord=np.sin(9 * points[:, 1:]).ravel(),
            userface=np.arange(len(points)),
            inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
        )
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname=str(index),
            material="checks" if textured else "",
            rgba=(1, 1 - index % 2, 1 - index % 2, 1),
            contype=0,
            conaffinity=0,
        )
    return spec.compile()


def differences(model, cameras, budget, monkeypatch, size=200):
    """Returns the fractions of the meshes' pixels that show another geom, and another colour."""
    usable("opengl")
    ids, colours = [], []
    for triangles in (None, budget):
        quality = dataclasses.replace(QUALITIES["default"], triangles=triangles)
        monkeypatch.setitem(QUALITIES, "default", quality)
        with mr.Renderer(model, width=size, height=size) as renderer:
            for found, mode in ((ids, "segmentation"), (colours, "rgb")):
                images = renderer.render(model.qpos0, cameras, mode=mode)
                found.append(np.array([*images.values()], int))
    on_mesh = (ids[0] >= 0) & (model.geom_type[ids[0]] == int(mujoco.mjtGeom.mjGEOM_MESH))
    specks = np.abs(colours[0] - colours[1]).max(axis=-1) > 40
    return (ids[0] != ids[1]).sum() / on_mesh.sum(), specks.sum() / on_mesh.sum()


def triangles_left(model, budget):
    model = copy.copy(model)
    meshes.simplify(model, budget)
    drawn = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)) & (model.geom_group < 3)
    return model.mesh_facenum[model.geom_dataid[drawn]].sum()


def test_a_thin_shell_stays_closed_and_under_its_decal(monkeypatch):
    outside, inside = band(1.0), band(0.99)[:, ::-1]
    model = model_of(np.concatenate([outside, inside]), band(1.005, 1.2, 1.6, 25))
    assert triangles_left(model, 10_000) <= 10_000 < model.nmeshface / 2
    assert max(differences(model, CAMERAS, 10_000, monkeypatch)) < 0.005


def test_meshes_that_meet_keep_their_borders_and_a_textured_one_stays_whole():
    halves = band(1.0, 0.3, 1.5, 40), band(1.0, 1.5, 2.8, 40)
    model, textured = model_of(*halves), model_of(*halves, textured=True)
    rims = [
        model.mesh_vert[model.mesh_vertadr[i] :][: model.mesh_vertnum[i]].copy() for i in (0, 1)
    ]
    for each in (model, textured):
        meshes.simplify(each, 4000)
    assert model.mesh_facenum.sum() <= 4000 and textured.mesh_facenum.tolist() == [8000] * 2
    for index, before in enumerate(rims):
        faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
        edges = np.sort(np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1).reshape(-1, 2))
        edges, uses = np.unique(edges, axis=0, return_counts=True)
        border = model.mesh_vert[model.mesh_vertadr[index] + np.unique(edges[uses == 1])]
        assert len(border) == 2 * 100 and uses.max() == 2
        assert {*map(tuple, border)} <= {*map(tuple, before)}


@needs_menagerie
def test_the_g1_looks_whole_with_a_fifth_of_its_triangles(monkeypatch):
    model = mujoco.MjModel.from_xml_path(
        str(Path(os.environ["MENAGERIE_ROOT"], "unitree_g1", "g1.xml"))
    )
    torso = [dataclasses.replace(camera, lookat=(0, 0, 1), distance=0.9) for camera in CAMERAS]
    other_geom, specks = differences(model, torso, BUDGET, monkeypatch, size=320)
    assert other_geom < 0.01 and specks < 0.02
    assert triangles_left(model, BUDGET) < model.nmeshface / 5
