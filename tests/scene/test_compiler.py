"""The field `compiler` of a scene and a part, and OBJ files of several objects."""

import warnings

import mujoco
import numpy as np
import pytest

import mjxroll as mr
from mjxroll.scene.names import names_of

SPHERE = '<geometry><sphere radius=".1"/></geometry>'
INERTIAL = """<inertial><mass value="1"/>
  <inertia ixx="1" iyy="1" izz="{}" ixy="0" ixz="0" iyz="0"/></inertial>"""
VALID = INERTIAL.format(1)
MJCF = '<mujoco><worldbody><body name="a"><geom size=".1"/></body></worldbody></mujoco>'
VISUALS = {"discardvisual": False}


def urdf(extension="", inertial=VALID):
    return f"""<?xml version="1.0"?><!-- <robot name="old"><mujoco/> -->
    <robot name="a>b">{extension}
      <link name="base"><visual name="shell">{SPHERE}</visual>
        <collision name="shell">{SPHERE}</collision></link>
      <link name="arm">{inertial}<visual>{SPHERE}</visual><collision>{SPHERE}</collision></link>
      <link name="tool"/>
      <joint name="turn" type="continuous"><parent link="base"/><child link="arm"/>
        <origin xyz="0 0 1"/></joint>
      <joint name="mount" type="fixed"><parent link="arm"/><child link="tool"/></joint>
    </robot>"""


def compiled(*model, **fields):
    return mr.Scene(*model, **fields).build()[0].compile()


def groups(model):
    return dict(zip(names_of(model, "geom"), model.geom_group.tolist(), strict=True))


@pytest.mark.parametrize(
    "extension",
    [
        "",
        "<mujoco/>",
        "<mujoco>\n</mujoco>",
        "<mujoco><compiler/></mujoco>",
        "<mujoco><compiler strippath='false'\n discardvisual = 'true'/></mujoco>",
    ],
)
def test_a_urdf_keeps_its_visuals_and_its_collision_geoms_keep_their_names(extension):
    assert groups(compiled(urdf(extension))) == {"shell": 0, "arm_geom0": 0}
    kept = groups(compiled(urdf(extension), compiler=VISUALS))
    assert kept == {"base_visual0": 1, "shell": 3, "arm_visual0": 1, "arm_geom0": 3}


def test_a_urdf_that_keeps_its_own_visuals_is_unchanged_unless_asked():
    text = urdf('<mujoco><compiler discardvisual="false"/></mujoco>').replace(' name="shell"', "")
    own = {"base_geom0": 1, "base_geom1": 0, "arm_geom0": 1, "arm_geom1": 0}
    assert groups(compiled(text)) == groups(compiled(text, compiler={"boundmass": 0})) == own
    assert compiled(text, compiler={"discardvisual": True}).ngeom == 2


def test_hidden_collision_geoms_still_give_a_link_its_mass():
    text = urdf('<mujoco><compiler inertiagrouprange="0 0"/></mujoco>', inertial="")
    np.testing.assert_allclose(compiled(text, compiler=VISUALS).body_mass, compiled(text).body_mass)


def test_the_fix_in_a_load_error_works_in_a_task_file(tmp_path):
    (tmp_path / "bad.urdf").write_text(urdf(inertial=INERTIAL.format(5)))
    (tmp_path / "light.urdf").write_text(urdf(inertial="").replace("collision", "visual"))
    for name in ("bad.urdf", "light.urdf"):
        with pytest.raises(mr.InputError, match="the field `compiler`") as error:
            compiled(tmp_path / name)
        fix = str(error.value).partition("as in ")[2].rstrip(".").replace("FILE", name)
        for model in (fix, f"{{parts: {{robot: {fix}}}}}"):
            (tmp_path / "task.yaml").write_text(f"model: {model}")
            assert mr.load_task(tmp_path / "task.yaml").model.build()[0].compile().nv == 1


def test_each_attribute_takes_effect():
    for source in (urdf(), mujoco.MjSpec.from_string(urdf())):
        arm = compiled(source, compiler={"boundmass": 2, "boundinertia": 3, "fusestatic": False})
        assert arm.body("tool").mass == 2 and arm.body("arm").inertia.tolist() == [3, 3, 3]
    arm = compiled(urdf(), compiler={"inertiafromgeom": True}).body("arm")
    np.testing.assert_allclose(arm.mass, 4 / 3 * np.pi)
    assert compiled(parts={"p": mr.Part(MJCF)}, compiler={"fusestatic": True}).nbody == 1


def test_a_part_has_its_own_settings():
    own = mr.Part(urdf(), compiler=VISUALS | {"boundmass": 7})
    model = compiled(parts={"own": own, "plain": mr.Part(urdf(), pos=(1, 0, 0))})
    assert (model.body("own/arm").mass, model.body("plain/arm").mass) == (7, 1)
    assert (groups(model)["own/arm_geom0"], groups(model)["plain/arm_geom0"]) == (3, 0)


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (mr.Scene(MJCF, compiler={"angle": "radian"}), r"compiler\.angle: A scene can set only"),
        (mr.Scene(MJCF, compiler={"boundmas": 1}), "Did you mean 'boundmass'"),
        (mr.Scene(MJCF, compiler={"boundmass": -1}), r"compiler\.boundmass: -1 is out of range"),
        (mr.Scene(MJCF, compiler={"inertiafromgeom": "maybe"}), r"compiler\.inertiafromgeom"),
        (mr.Scene(MJCF, compiler=True), "compiler: True is not valid"),
        (mr.Scene(MJCF, compiler={"discardvisual": True}), "only for a URDF"),
        (mr.Scene(mujoco.MjSpec.from_string(urdf()), compiler=VISUALS), "dropped this model's"),
        (mr.Scene(parts={"p": mr.Part(urdf())}, compiler=VISUALS), "the part's own `compiler`"),
        (mr.Scene(parts={"p": mr.Part(MJCF, compiler={"fusestatic": True})}), "a whole scene"),
        (
            mr.Scene(parts={"p": mr.Part({"size": 1}, compiler=VISUALS)}),
            r"parts\.p: .*single shape",
        ),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(scene, message):
    with pytest.raises(mr.InputError, match=message):
        scene.build()


def test_a_description_lists_bodies_and_fused_links():
    lines = "  bodies: arm\n  links fused into their parents: base, tool\n"
    assert lines in mr.Env(mr.Task(urdf())).describe()


def tetrahedron(number):
    corners = np.vstack([np.zeros(3), np.eye(3)]) + 2 * number
    faces = np.array([[1, 3, 2], [1, 2, 4], [1, 4, 3], [2, 3, 4]]) + 4 * number
    lines = [f"{kind} {x} {y} {z}" for kind, a in (("v", corners), ("f", faces)) for x, y, z in a]
    return "\n".join([*lines, ""])


def test_obj_files_of_several_objects_get_one_warning(tmp_path):
    first, second = tetrahedron(0), tetrahedron(1)
    files = {
        "objects": f"o a\n{first}o b\n{second}",
        "groups": f"{first}g b\n{second}",
        "whole": f"o a\ng a\n{first}{second}g empty\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.obj").write_text(text)
    meshes = "".join(f'<mesh file="{name}.obj"/>' for name in files)
    geoms = "".join(f'<geom type="mesh" mesh="{name}"/>' for name in files)
    file = tmp_path / "model.xml"
    file.write_text(f"<mujoco><asset>{meshes}</asset><worldbody>{geoms}</worldbody></mujoco>")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = compiled(file, parts={"p": mr.Part(variants=[MJCF, MJCF])})
    (warning,) = caught
    assert "several: 'objects.obj', 'groups.obj'. " in str(warning.message)
    assert model.mesh_facenum.tolist() == [4, 4, 8]
    assert len(set(model.mesh_graph[model.mesh_graphadr])) == 1  # each hull has both pieces
