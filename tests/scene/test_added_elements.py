"""Added sites, geoms and lights, and parts that are one shape, against MJCF written by hand."""

import json
import shutil

import mujoco
import numpy as np
import pytest
from PIL import Image

import mjxroll as mr
from mjxroll.taskfile.config import load_tree
from mjxroll.taskfile.loader import build_task
from mjxroll.training.provenance import task_record

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ARM = """<mujoco>{}<worldbody>{}
  <body name="hand" pos="1 0 1" quat="1 0 0 1"><joint/>
    <geom name="palm" type="sphere" size=".1" density="1000"/>{}</body>
</worldbody></mujoco>"""
ODD_DEFAULTS = """<compiler angle="degree" eulerseq="ZYX"/><default>
  <site type="box" group="4" euler="40 0 0" size=".3 .3 .3"/><mesh scale="9 9 9"/>
  <geom type="capsule" friction="3" density="1" group="3" rgba="1 0 0 1" solref=".1 2"/>
  <light type="directional" diffuse="0 1 0" active="false" mode="track"/>
</default>"""
ODD_ARM = ARM.format(ODD_DEFAULTS, "", "")
URDF = """<robot name="r"><mujoco><compiler strippath="true"/></mujoco><link name="base"/>
  <link name="arm"><collision><geometry><mesh filename="elsewhere/wedge.obj"/></geometry>
  </collision></link><link name="hand"/>
  <joint name="a" type="continuous"><parent link="base"/><child link="arm"/></joint>
  <joint name="b" type="fixed"><parent link="arm"/><child link="hand"/><origin xyz="1 0 1"/></joint>
</robot>"""
WEDGE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
BOX = {"type": "box", "size": [0.1, 0.2, 0.3]}


@pytest.fixture
def files(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "wedge.obj").write_text(WEDGE)
    (folder / "broken.stl").write_text("not a mesh")
    (folder / "broken.png").write_text("not an image")
    Image.new("RGB", (12, 8), (0, 0, 255)).save(folder / "blue.jpg")
    monkeypatch.chdir(folder)
    return folder


def built(*model, **fields):
    return mr.Scene(*model, **fields).build()[0].compile()


def posed(model):
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    return data


def test_added_elements_are_those_of_plain_mjcf_whatever_the_models_defaults(files):
    ours = built(
        ODD_ARM,
        add_sites={"tip": {"body": "hand", "pos": [0, 0, 0.2], "euler": [0.1, 0.2, 0.3]}},
        add_geoms={
            "ball": {"size": 0.2, "pos": [3, 0, 0], "friction": 0.4},
            "tool": {"body": "hand", "mesh": "wedge.obj", "xyaxes": [0, 1, 0, 0, 0, 1]},
        },
        add_lights={
            "lamp": {"pos": [0, 0, 2], "lookat": [1, 0, 1], "cutoff": 30, "castshadow": False},
            "torch": {"body": "hand", "dir": [0, 2, 0], "type": "directional"},
            "follow": {"pos": [0, 0, 3], "target": "hand", "diffuse": [1, 0, 0]},
        },
    )
    theirs = mujoco.MjModel.from_xml_string(
        ARM.format(
            '<compiler angle="radian"/><asset><mesh file="wedge.obj"/></asset>',
            """<geom name="ball" size=".2" pos="3 0 0" friction=".4"/>
            <light pos="0 0 2" dir="1 0 -1" cutoff="30" castshadow="false"/>
            <light pos="0 0 3" mode="targetbody" target="hand" diffuse="1 0 0"/>""",
            """<site pos="0 0 .2" euler=".1 .2 .3"/><light dir="0 1 0" type="directional"/>
            <geom name="tool" type="mesh" mesh="wedge" xyaxes="0 1 0 0 0 1"/>""",
        )
    )
    for field in dir(ours):
        if field.startswith(("site_", "light_", "geom_", "body_mass", "mesh_vert")):
            rows = [0, 2] if field.startswith("geom_") else slice(None)  # the palm has the defaults
            mine, plain = (getattr(model, field)[rows] for model in (ours, theirs))
            np.testing.assert_allclose(mine, plain, atol=1e-9, err_msg=field)


def test_a_part_is_mounted_on_an_added_site_of_the_model_or_of_an_earlier_part():
    model = built(
        ODD_ARM,
        add_sites={
            "end": {"body": "rod", "pos": [0, 0, 0.3]},
            "tip": {"body": "hand", "pos": [0.5, 0, 0], "euler": [0, np.pi / 2, 0]},
            "centre": {"body": "ball"},
        },
        parts={"rod": mr.Part(BOX, site="tip"), "ball": mr.Part({"size": 0.1}, site="end")},
    )
    np.testing.assert_allclose(posed(model).site("centre").xpos, [1, 0.8, 1], atol=1e-9)


def test_a_shape_is_one_body_and_one_geom_named_as_its_part(files):
    shapes = [BOX | {"mass": 0.1}, {"mesh": "wedge.obj", "scale": 0.5, "density": 480}, "wedge.obj"]
    part = mr.Part(variants=shapes, free=True, pos=(0, 0, 3))
    scene = mr.Scene(ODD_ARM, parts={"toy": part}, geoms={"toy": {"condim": 4}})
    for spec, mass in zip(scene.build(), [0.1, 10, 1000 / 6], strict=True):
        model = spec.compile()
        body, geom = model.body("toy"), model.geom("toy")
        assert (model.nbody, model.ngeom, model.nv, geom.bodyid) == (3, 2, 7, body.id)
        assert body.mass == pytest.approx(mass) and body.pos[2] == 3
        assert geom.condim == 4 and geom.friction[0] == 1 and geom.group == 0


@pytest.mark.parametrize("shape", [BOX, {"mesh": "wedge.obj"}], ids=["box", "mesh"])
@pytest.mark.parametrize("as_part", [True, False])
def test_a_urdf_keeps_what_is_added_to_a_fused_link_and_shows_its_texture(files, shape, as_part):
    (files / "robot.urdf").write_text(URDF)
    shape = shape | {"texture": "blue.jpg", "contype": 0, "conaffinity": 0}
    toy = {"add_geoms": {"toy": shape | {"body": "hand"}}}
    model = built(
        "robot.urdf",
        **({"parts": {"toy": mr.Part(shape, site="hand")}} if as_part else toy),
        add_sites={"tip": {"body": "hand", "pos": [0, 1, 0]}},
        add_lights={"lamp": {"body": "hand", "pos": [0, 0, 2]}},
        add_cameras={"above": {"pos": [1.05, 0.1, 4], "fovy": 1}},
    )
    data = posed(model)
    np.testing.assert_allclose([data.site("tip").xpos, data.light_xpos[0]], [[1, 1, 1], [1, 0, 3]])
    renderer = mr.Renderer(model, width=8, height=8, renderer="rays")
    red, green, blue = renderer.render(model.qpos0, camera="above")[4, 4].astype(int)
    assert blue > 60 + max(red, green)


def test_files_are_found_from_the_task_file_and_again_after_a_run_has_moved(files, monkeypatch):
    (files / "task.yaml").write_text("""model:
      add_geoms: {ramp: {mesh: wedge.obj, texture: blue.jpg}}
      parts:
        a: wedge.obj
        b: {model: {mesh: wedge.obj, scale: 2}}
        c: {variants: [{size: 0.1, texture: blue.jpg}, {mesh: wedge.obj}, wedge.obj]}""")
    monkeypatch.chdir(files.parent)
    tree = load_tree("project/task.yaml", ["model.parts.b.model.scale=3"])
    assert build_task(tree).model.build()[0].compile().body("b").mass == pytest.approx(4500)
    packed = task_record.pack(tree, files / "run")
    assert str(files) not in json.dumps(packed["tree"])
    moved = shutil.move(files, files.parent / "moved")
    scene = build_task(task_record.unpack(packed, moved / "run" / "run.json")).model
    models = [spec.compile() for spec in scene.build()]
    assert [(model.nmesh, model.ntex) for model in models] == [(3, 2), (4, 1), (4, 1)]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"type": "cube"}, "type: 'cube' is not valid"),
        ({"type": "box", "size": 0.1}, r"size: \[0.1\] is not the size of a box. Give \[half of x"),
        ({"size": 0}, "above 0"),
        ({"size": 1, "colour": 1}, "no key 'colour'"),
        ({"size": 1, "scale": 2}, "'scale' is for a `mesh`"),
        ({"size": 1, "mass": 1, "density": 1}, "Give only one"),
        ({"size": 1, "mass": -1}, "mass: -1 is negative"),
        ({"size": 1, "texture": "broken.png"}, "texture: Cannot read the image"),
        ({"mesh": "wedge.obj", "size": 1}, "give a `scale`"),
        ({"mesh": "wedge.obj", "scale": 0}, "flattens"),
        ({"mesh": "wedge.ply"}, "Give a file: '.obj', '.stl'"),
        ("wedg.obj", "Did you mean 'wedge.obj'"),
        ("broken.stl", "broken.stl"),
    ],
)
def test_a_bad_shape_is_refused(files, shape, message):
    with pytest.raises(mr.InputError, match=f"parts.toy: .*{message}"):
        built(parts={"toy": mr.Part(shape)})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"add_geoms": {"palm": BOX}}, "add_geoms.palm: The model already has a geom"),
        ({"add_geoms": {"x": BOX | {"body": "hand", "mass": 1}}}, "has an <inertial>.*as a part"),
        ({"add_sites": {"x": {"body": "hnd"}}}, "add_sites.x: body: .*Did you mean 'hand'"),
        ({"add_sites": {"x": {"quat": [1, 0, 0, 0], "euler": [0, 0, 1]}}}, "Give only one"),
        ({"add_lights": {"x": {"dir": [0, 0, 0]}}}, "add_lights.x: dir: .*not zero"),
        ({"add_lights": {"x": {"cutoff": 100}}}, "up to 90"),
        ({"parts": {"hand": mr.Part(BOX)}}, "already has bodies called 'hand'"),
    ],
)
def test_a_bad_addition_is_refused(fields, message):
    with pytest.raises(mr.InputError, match=message):
        built(ARM.format("", "", '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'), **fields)
