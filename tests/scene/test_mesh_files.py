"""The meshes of parts and added geoms as people save them, damaged, and past their limits."""

import os
import pickle
import struct

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from input_helpers import LFS_POINTER, damaged, refused_or, seeded
from scipy.spatial.transform import Rotation

import mjxroll as mr
from mjxroll.scene.loading import shape_files

CORNERS = np.array([[0.25, 0.5, 0.75], [1.5, 0, 0.5], [0, 2.25, 0.5], [0.5, 0, 3.75]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
VERTEX_LINES = [f"v {x} {y} {z}" for x, y, z in CORNERS]
OBJ = "\n".join([*VERTEX_LINES, *(f"f {a} {b} {c}" for a, b, c in FACES + 1)])


def stl(header=b""):
    triangles = (struct.pack("<12x9f2x", *CORNERS[face].flat) for face in FACES)
    return struct.pack("<80sI", header, len(FACES)) + b"".join(triangles)


def built(path):
    return mr.Scene(parts={"a": mr.Part({"mesh": path})}).build()[0]


def triangles(spec, scale=1):
    """In the file's frame."""
    model = spec.compile()
    assert model.body_mass[1] == pytest.approx(
        scale**3 * 1000 / 6 * np.linalg.det(CORNERS[1:] - CORNERS[0]), rel=1e-5
    )
    turn = Rotation.from_quat(model.mesh_quat[0], scalar_first=True)
    return (turn.apply(model.mesh_vert) + model.mesh_pos[0])[model.mesh_face] / scale


@seeded
@given(
    between=st.lists(
        st.sampled_from(["", "o part", " g\tpièce", "usemtl red", "s off", "# C:\\1\\"]),
        min_size=4,
        max_size=4,
    ),
    space=st.sampled_from([" ", "\t", "  ", " \\\n"]),
    colour=st.sampled_from(["", " 1 0 0"]),
    first=st.sampled_from([1, -4]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
)
def test_any_spelling_of_an_obj_file_is_the_same_mesh(
    tmp_path_factory, between, space, colour, first, newline, encoding
):
    lines = [line.replace(" ", space) + colour for line in VERTEX_LINES]
    for line, face in zip(between, FACES + first, strict=True):
        lines += [line, space.join(["f", *map(str, face)])]
    path = tmp_path_factory.mktemp("mesh") / "my wédge 楔.OBJ"
    path.write_text("\n".join([*lines, "mtllib absent.mtl"]), encoding, newline=newline)
    np.testing.assert_allclose(triangles(built(path)), CORNERS[FACES], atol=1e-6)


def test_a_mesh_of_two_objects_keeps_its_normals_and_texture_and_is_scaled_and_pickled(tmp_path):
    lines = [*VERTEX_LINES, "vt 0.1 0.2", "vt 0.3 0.9", "vn 0 0.6 0.8", "vn 1 0 0"]
    lines += [f"f {a}/1/2 {b}/2/1 {c}/1/1" for a, b, c in FACES + 1]
    (tmp_path / "one.obj").write_text("\n".join(lines))
    (tmp_path / "two.obj").write_text("\n".join([*lines[:-2], "o other", *lines[-2:]]))
    one, two = (
        mr.Scene(parts={"a": mr.Part({"mesh": tmp_path / name, "scale": 2})}).build()[0]
        for name in ("one.obj", "two.obj")
    )
    copied = pickle.loads(pickle.dumps(mr.Task(two))).model
    np.testing.assert_allclose(triangles(copied, 2), CORNERS[FACES], atol=1e-6)
    looks = []
    for model in one.compile(), two.compile():
        turn = Rotation.from_quat(model.mesh_quat[0], scalar_first=True)
        normals = turn.apply(model.mesh_normal)[model.mesh_facenormal]
        looks.append(np.dstack([normals, model.mesh_texcoord[model.mesh_facetexcoord]]))
    np.testing.assert_allclose(*looks, atol=1e-5)


@pytest.mark.parametrize("header", [b"", b"solid wedge"])
def test_a_binary_stl_file_may_begin_as_a_text_one_does(tmp_path, header):
    (path := tmp_path / "my wédge 楔.STL").write_bytes(stl(header))
    np.testing.assert_allclose(triangles(built(path)), CORNERS[FACES], atol=1e-6)


@seeded
@given(text=damaged(OBJ.encode()), binary=damaged(stl()))
def test_a_damaged_file_is_refused_or_gives_a_mesh(tmp_path_factory, text, binary):
    folder = tmp_path_factory.mktemp("mesh")
    for path, content in (folder / "a.obj", text), (folder / "a.stl", binary):
        path.write_bytes(content)
        spec = mujoco.MjSpec()
        if refused_or(lambda x, spec=spec: shape_files.add_mesh(spec, "a", x), path):
            assert np.isfinite(spec.compile().mesh_vert).all()


REFUSED = {
    "commas.obj": (OBJ.replace(".", ",").encode(), "'v 0,25 0,5 0,75'.*decimal points"),
    "undefined.obj": (OBJ.replace("3.75", "-1.#IND").encode(), "three finite numbers"),
    "short.obj": (OBJ.replace(" 3.75", "").encode(), "three finite numbers"),
    "text.stl": (b"solid a\n" + b"facet normal 0 0 0\n" * 9, "binary STL only"),
    "pointer.obj": (LFS_POINTER, "Git LFS pointer"),
    "pointer.stl": (LFS_POINTER, "Git LFS pointer"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_misread_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(REFUSED[name][0])
    with pytest.raises(mr.InputError, match=f"{name}.*{REFUSED[name][1]}"):
        built(tmp_path / name)


@pytest.mark.parametrize(("name", "limit"), [("a.obj", 100_000_000), ("a.stl", 10_000_084)])
def test_a_file_past_the_limit_is_refused(tmp_path, name, limit):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, limit + 1)
    with pytest.raises(mr.InputError, match=f"limit is {limit:,}"):
        built(tmp_path / name)
