"""The page is sent each env's own shapes, where MuJoCo puts them."""

import html

import mujoco
import numpy as np
import pytest
from render_helpers import sweep

import mjxroll as mr
from mjxroll.render.browser import shapes, stage
from mjxroll.render.browser.server import serving
from mjxroll.render.posed_model import PosedModel
from mjxroll.render.quality import QUALITIES

MODEL = """
<mujoco>
  <asset>
    <mesh name="wedge" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/>
    <texture name="faces" type="cube" builtin="checker" width="4" rgb1="1 1 1" rgb2="0 0 0"/>
    <material name="green" rgba="0 1 0 1"/>
    <material name="dice" texture="faces"/>
  </asset>
  <worldbody>
    <body mocap="true"><geom size="0.1"/></body>
    <geom type="mesh" mesh="wedge" group="3"/>
  </worldbody>
</mujoco>
"""


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


def stage_of(server, model):
    posed = PosedModel(mujoco.MjModel.from_xml_string(model) if isinstance(model, str) else model)
    posed.pose(posed.model.qpos0, {})
    own = stage.Stage(server, posed, QUALITIES["default"])
    own.look_through(mr.Camera(lookat=(0, 0, 0), distance=1, azimuth=0, elevation=0))

    def draw(qpos=posed.model.qpos0, **scene):
        posed.pose(qpos, scene)
        own.draw()
        return {form: handle for form, handle in own._handles.items() if handle.visible}

    return own, posed.model, draw


def test_a_geom_changes_its_place_size_colour_shape_and_material(server):
    own, model, draw = stage_of(server, MODEL)

    def changed(**values):
        scene = {name: getattr(model, name).copy() for name in values}
        for name, value in values.items():
            scene[name][1] = value
        ((form, handle),) = draw(**scene, mocap_pos=[[1, 2, 3]]).items()
        return form, handle

    form, handle = changed(geom_size=0.3, geom_rgba=[1, 0, 0, 0.5])
    assert form.kind == shapes.SPHERE and np.allclose(handle.batched_scales, 0.3)
    assert handle.batched_positions.tolist() == [[1, 2, 3]]
    assert (handle.batched_colors.tolist(), handle.batched_opacities) == ([[255, 0, 0]], [0.5])
    form, handle = changed(geom_type=shapes.MESH, geom_dataid=0, geom_matid=0)
    assert form.kind == shapes.MESH and handle.batched_colors.tolist() == [[0, 255, 0]]
    assert np.allclose(np.sort(handle.vertices, axis=0), np.sort(model.mesh_vert, axis=0))
    form, handle = changed(geom_type=shapes.BOX, geom_dataid=-1, geom_matid=1)
    assert form.kind == shapes.BOX and b"PNG" in handle.glb_data
    for red in np.linspace(0, 1, stage._MAX_SPARE + 20):
        changed(geom_type=shapes.BOX, geom_matid=1, geom_rgba=[red, 0, 0, 1])
    assert len(own._handles) <= stage._MAX_SPARE + 3


def test_a_followed_body_keeps_still_by_its_own_pose_while_the_ground_moves(server):
    ball = '<geom type="plane" size="0 0 1"/><body name="b"><freejoint/><geom size="0.1"/></body>'
    own, _, draw = stage_of(server, f"<mujoco><worldbody>{ball}</worldbody></mujoco>")
    own.look_through(mr.Camera(track="b", lookat=(0, 0, 0), distance=1, azimuth=0, elevation=0))
    floor, sphere = draw([1, 2, 3, 1, 0, 0, 0]).values()
    assert sphere.name.startswith("/world/") and not own._world.position.any()
    assert np.allclose(sphere.batched_positions, 0)
    assert floor.name.startswith("/ground/") and np.allclose(own._ground.position, [-1, -2, -3])


def test_an_arrow_overlay_ends_at_its_vector(server):
    draw = stage_of(server, MODEL)[2]
    drawn = draw(
        overlays=mr.overlay.arrow(np.array([1, 0, 0]), np.array([0, 0, 2]), 0.01, np.ones(4))
    )
    head = drawn[shapes.Form(shapes.CONE)]
    assert np.allclose(head.batched_positions + head.batched_scales * [0, 0, 1], [1, 0, 2])


def test_a_height_field_has_mujocos_surface_and_is_sent_only_near_the_robot(server):
    spec = mujoco.MjSpec()
    heights = np.random.default_rng(0).random(70 * 700)
    spec.add_hfield(name="h", nrow=70, ncol=700, size=[35, 3.5, 0.3, 1], userdata=heights)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname="h")
    body = spec.worldbody.add_body()
    body.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[1, 0, 0])
    body.add_geom(size=[0.1, 0, 0], group=3)
    own, model, draw = stage_of(server, spec.compile())
    for x in (-30, 30):
        corners = np.concatenate([own._shapes.mesh(form).triangles for form in draw([x])])
        assert corners[..., 0].min() < x < corners[..., 0].max() and (corners[..., 0] * x > 0).all()
    for centre in corners.mean(axis=1)[::997]:
        down = mujoco.mj_rayHfield(model, own._posed.data, 0, centre + np.eye(3)[2], [0, 0, -1])
        assert down == pytest.approx(1, abs=1e-4)


def test_a_flex_moves_with_its_vertices(server):
    cloth = '<flexcomp name="c" type="grid" count="2 2 1" spacing=".1 .1 .1" dim="2">'
    cloth = f'<mujoco><worldbody>{cloth}<edge equality="true"/></flexcomp></worldbody></mujoco>'
    draw = stage_of(server, cloth)[2]
    for height in (0, 1):
        (handle,) = draw(np.tile([0.0, 0, height], 4)).values()
        assert np.allclose(handle.vertices[:, 2], height, atol=0.01)


def test_a_notebook_gets_the_whole_page_in_a_frame(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    sweep(2).show_3d("top")
    page = html.unescape(shown[0].data.split('srcdoc="')[1].split('"')[0])
    assert "__VISER_EMBED_DATA__" in page and page.rstrip().endswith("</html>")


def test_options_for_pixels_are_refused_by_name(tmp_path):
    with pytest.raises(mr.InputError, match=r"a\.html: caption is for pictures"):
        mr.save_video(tmp_path / "a.html", sweep(2), caption=True)
