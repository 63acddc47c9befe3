"""What is drawn, on both renderers."""

import copy
from pathlib import Path
from types import SimpleNamespace

import jax
import mujoco
import numpy as np
import pytest
from render_helpers import (
    BALL,
    SMALL,
    TABLE,
    TARGET,
    centre,
    coloured,
    renderer_fixture,  # noqa: F401
    table_env,
    table_recording,
    table_run,
    usable,
)

import mjxroll
from mjxroll import Camera, Renderer, overlay
from mjxroll.data.recording.episode import Episode, as_model
from mjxroll.render.opengl import meshes
from mjxroll.render.raycast import rays
from mjxroll.support.errors import InputError

MODELS = sorted(Path(mjxroll.__file__).with_name("models").glob("*.xml"))
POINT = np.array([0.31, -0.12, 0.23])
OPTICS = """
<mujoco>
  <statistic extent="2"/>
  <worldbody>
    <camera name="plain" pos=".3 -2 1" xyaxes="1 .2 .1 0 .4 1" fovy="50"/>
    <camera name="shifted" pos="0 -2 .3" xyaxes="1 0 0 0 0 1" resolution="640 480"
      sensorsize=".008 .006" focal=".007 .009" principal=".0009 -.0006"/>
    <camera name="flat" pos="0 -2 1" xyaxes="1 0 0 0 .4 1" projection="orthographic" fovy="1.5"/>
    <geom type="plane" size="0 0 1" pos="0 0 -.5"/>
    <body name="dot"><freejoint/><geom name="dot" size=".03" rgba="1 0 0 1"/></body>
    <body name="head" pos="0 -1.5 0">
      <joint/><geom size=".2"/><camera name="inside" xyaxes="1 0 0 0 0 1"/>
    </body>
  </worldbody>
</mujoco>
"""
BARE = """
<mujoco><worldbody>
  <body name="stick" pos="{0} {0} 0">
    <freejoint/><geom type="capsule" fromto="0 0 0 {0} 0 {0}" size="{1}" rgba=".2 .2 .2 1"/>
  </body>
</worldbody></mujoco>
"""


@pytest.mark.parametrize(
    "camera",
    [
        "plain",
        "shifted",
        "flat",
        "inside",
        Camera.at((1.5, 1, 1), (0, 0, 0), fovy=35),
        Camera(track="dot", lookat=(0.2, 0, 0.1), distance=1.5),
    ],
    ids=["plain", "shifted", "flat", "inside", "free", "tracking"],
)
def test_a_known_point_lands_where_the_calibration_says_at_the_depth_it_says(renderer, camera):
    qpos = np.array([*POINT, 1, 0, 0, 0, 0.1])
    with Renderer(OPTICS, width=301, height=200, renderer=renderer) as painter:
        view = painter.calibration(qpos, camera)
        rgb, depth, ids = (
            painter.render(qpos, camera, mode=kind) for kind in ("rgb", "depth", "segmentation")
        )
    *pixel, distance = view.project(POINT)
    assert np.abs(centre(coloured(rgb, 0)) - pixel).max() < 0.5
    assert np.abs(centre(ids == 1) - pixel).max() < 0.5
    assert depth[round(pixel[1]), round(pixel[0])] == pytest.approx(distance - 0.03, rel=0.005)
    # Half a pixel's error would lift the far floor off its plane.
    points = view.unproject(depth)
    np.testing.assert_allclose(points[(ids == 0) & (depth < 6), 2], -0.5, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(points[ids == 1] - POINT, axis=1), 0.03, atol=1e-3)
    np.testing.assert_allclose(depth[ids == -1], view.far, rtol=1e-5)


def test_the_calibration_is_in_opencv_s_axes():
    view = Renderer(TABLE, width=200, height=100, renderer="rays").calibration([0], "front")
    focal = 50 / np.tan(np.radians(22.5))
    expected = [[focal, 0, 99.5], [0, focal, 49.5], [0, 0, 1]]
    np.testing.assert_allclose(view.intrinsics, expected, rtol=1e-5)
    expected = [[1, 0, 0, 0], [0, 0, 1, -3], [0, -1, 0, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(view.camera_to_world, expected, atol=1e-6)
    extent = table_env().model.stat.extent
    assert (view.near, view.far) == pytest.approx((0.01 * extent, 50 * extent))


def test_a_moving_mocap_body_moves_in_the_video(renderer):
    episode = table_recording().episode(env=0)
    painter = Renderer(episode, width=160, height=120, renderer=renderer)
    drawn = [centre(coloured(frame, 1)) for frame in painter.render(episode, "front")]
    expected = painter.calibration(episode, "front").project(episode.scene["mocap_pos"][:, 0])
    np.testing.assert_allclose(drawn, expected[:, :2], atol=1)
    assert drawn[-1][0] - drawn[0][0] > 50


def test_a_sphere_randomised_to_twice_the_radius_covers_four_times_the_pixels(renderer):
    painter = Renderer(table_env(), width=320, height=240, renderer=renderer)
    small, large = (table_recording().episode(env) for env in (0, 2))
    sources = [small, large, small, large.qpos]
    areas = [coloured(painter.render(each, "front", envs=0), 0).sum() for each in sources]
    assert areas[1] / areas[0] == pytest.approx(4, rel=0.06)
    assert areas[2] == areas[3] == areas[0]


def test_each_env_shows_its_own_variant():
    other = TABLE.replace('size="0.15" rgba="1 0 0 1"', 'size="0.3" rgba="0 0 1 1"')
    env = mjxroll.Env(mjxroll.Task(mjxroll.Scene(variants=[TABLE, other])), backend="native")
    images = Renderer(env, **SMALL).render(env.reset(jax.random.key(0), num_envs=2), "front")
    red, blue = (coloured(images, channel).sum(axis=(1, 2)) for channel in (0, 2))
    assert red[1] == blue[0] == 0 and blue[1] > 3 * red[0] > 0


def test_an_env_s_own_colours_and_camera_offsets_are_drawn(renderer):
    model = as_model(
        TABLE.replace(
            '<joint name="x"', '<camera name="on" mode="track" pos="0 0 3"/><joint name="x"'
        )
    )
    scene = {
        "geom_rgba": model.geom_rgba[:, [2, 1, 0, 3]],
        "cam_pos": model.cam_pos + np.array([0.5, 0, 0]),
    }
    state = SimpleNamespace(qpos=[0.0], scene=scene)
    painter = Renderer(model, width=80, height=60, renderer=renderer)
    assert centre(coloured(painter.render(state, "on"), 2))[0] == pytest.approx(27.4, abs=1)
    assert centre(coloured(painter.render([0.0], "on"), 0))[0] == pytest.approx(39.5, abs=1)


def test_overlays_are_drawn_only_when_asked_for_and_only_in_colour(renderer):
    arrow = overlay.arrow([-1.0, 0, -0.7], [1.5, 0, 0], 0.04, [0, 0, 1, 1])
    blank = np.stack([np.zeros(12), np.full(12, np.nan)])
    state = SimpleNamespace(qpos=[0.0], scene={"overlays": np.vstack([arrow, blank])})
    on, off = (
        Renderer(TABLE, width=200, height=150, renderer=renderer, overlays=shown)
        for shown in (True, False)
    )
    columns = np.flatnonzero(coloured(on.render(state, "front"), 2).any(axis=0))
    ends = on.calibration(state, "front").project(np.array([[-1, 0, -0.7], [0.5, 0, -0.7]]))
    np.testing.assert_allclose(columns[[0, -1]], ends[:, 0], atol=5)
    assert not coloured(off.render(state, "front"), 2).any()
    np.testing.assert_array_equal(*(r.render(state, "front", mode="depth") for r in (on, off)))


def test_sites_and_tendons_are_drawn_and_glass_is_seen_through(renderer):
    extra = """
        <geom type="box" size=".4 .01 .4" pos="0 -.5 0" rgba="1 1 1 .1"/>
        <site name="a" pos="-1 0 -.7" size=".01"/><site name="b" pos="0 0 -.7" size=".01"/>
        <site type="box" pos="1 0 -.7" size=".1 .1 .1" rgba="0 0 1 1"/></worldbody>
        <tendon>
          <spatial width=".05" rgba="0 0 1 1"><site site="a"/><site site="b"/></spatial>
        </tendon>
    """
    painter = Renderer(
        TABLE.replace("</worldbody>", extra), width=160, height=120, renderer=renderer
    )
    image = painter.render([0], "front")
    pixels = painter.calibration([0], "front").project(np.array([[-0.5, 0, -0.7], [1, 0, -0.7]]))
    assert all(coloured(image, 2)[round(row), round(column)] for column, row, _ in pixels)
    assert coloured(image, 0).sum() > 20


def test_chosen_envs_of_a_live_state_are_drawn_from_several_cameras(renderer):
    state = table_run()[0]
    painter = Renderer(table_env(), width=64, height=48, renderer=renderer)
    images = painter.render(state, ["front", "top"], envs=[2, 0])
    assert {name: x.shape for name, x in images.items()} == dict.fromkeys(images, (2, 48, 64, 3))
    one = jax.tree.map(lambda leaf: leaf[2], state)
    np.testing.assert_array_equal(painter.render(one, "top"), images["top"][0])
    np.testing.assert_array_equal(painter.render(state, "front")[0], images["front"][1])
    assert painter.render(state, envs=[]).shape == (0, 48, 64, 3)
    assert set(np.unique(painter.render(state, mode="segmentation"))) == {-1, BALL, TARGET}
    assert painter.calibration(state, envs=[2, 0]).camera_to_world.shape == (2, 4, 4)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize("travel", [0, 50], ids=["stays", "leaves"])
def test_a_model_with_no_camera_or_light_is_framed_and_lit(renderer, scale, travel):
    model = as_model(BARE.format(scale, scale / 10))
    qpos = np.tile(model.qpos0, (3, 1))
    qpos[:, 0] += np.linspace(0, travel * scale, 3)
    painter = Renderer(model, width=96, height=72, renderer=renderer)
    for source in (Episode.from_qpos(model, qpos), qpos):
        stick = painter.render(source, mode="segmentation") == 0
        assert not stick[:, [0, -1]].any() and not stick[:, :, [0, -1]].any()
        assert stick.any(axis=2).sum(axis=1).min() > 72 / 3
        rgb = painter.render(source)
        assert 25 < rgb[stick].mean() < rgb[~stick].mean() - 100


def test_a_cloth_is_framed_whole():
    cloth = """<mujoco><worldbody><geom type="plane" size="3 3 .1"/>
        <flexcomp name="c" type="grid" count="4 4 1" spacing=".2 .2 .2" pos="1 0 .9" dim="2">
          <edge equality="true"/>
        </flexcomp></worldbody></mujoco>"""
    model = as_model(cloth)
    view = Renderer(model, **SMALL).calibration(Episode.from_qpos(model, [model.qpos0]))
    pixels = view.project(model.body_pos[1:])[:, :2]
    assert (pixels > 0).all() and (pixels < (63, 47)).all() and np.ptp(pixels[:, 0]) > 20


def test_rays_cast_in_bands_give_the_same_picture(monkeypatch):
    episode = table_recording().best()
    painter = Renderer(episode, overlays=True, **SMALL)
    whole = [painter.render(episode, mode=mode) for mode in ("rgb", "depth", "segmentation")]
    monkeypatch.setattr(rays, "_BAND", 64 * 5)
    for mode, expected in zip(("rgb", "depth", "segmentation"), whole, strict=True):
        np.testing.assert_array_equal(painter.render(episode, mode=mode), expected)


def test_the_default_camera_is_not_one_on_a_wrist():
    wrist = TABLE.replace("<camera", "<site").replace('<joint name="x"', '<camera/><joint name="x"')
    assert isinstance(Renderer(wrist, **SMALL).fit(None), Camera)
    assert Renderer(TABLE, **SMALL).fit(None) == 0


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_two_renderers_agree_on_the_built_in_models(path):
    model = as_model(path)
    ours, theirs = (
        Renderer(model, width=160, height=120, renderer=usable(name)) for name in ("rays", "opengl")
    )
    qpos = model.key_qpos[0] if model.nkey else model.qpos0
    ids = [painter.render(qpos, mode="segmentation") for painter in (ours, theirs)]
    assert (ids[0] == ids[1]).mean() > 0.97 and len(np.unique(ids[0])) > 5
    assert np.abs(ours.render(qpos).astype(int) - theirs.render(qpos)).mean() < 6


@pytest.mark.parametrize("quality", ["draft", "high"])
def test_every_quality_draws_the_same_scene_at_any_size(renderer, quality):
    for width, height in [(1, 1), (81, 61)]:
        painter = Renderer(TABLE, width=width, height=height, renderer=renderer, quality=quality)
        image = painter.render([0.5], "front")
        assert image.shape == (height, width, 3)
    expected = painter.calibration([0.5], "front").project(np.array([0.5, 0, 0]))[:2]
    np.testing.assert_allclose(centre(coloured(image, 0)), expected, atol=1)
    assert (painter.render([0.5], "front", mode="segmentation") == BALL).sum() < 55


def test_a_dense_mesh_is_thinned_and_keeps_its_surface():
    model = as_model("""<mujoco><asset><mesh name="m" builtin="sphere" params="4"/></asset>
        <worldbody><geom type="mesh" mesh="m"/></worldbody></mujoco>""")
    assert model.mesh_facenum[0] > 5000
    meshes.simplify(model, 1500)
    assert 500 < model.mesh_facenum[0] <= 1500
    a, b, c = model.mesh_vert[model.mesh_face[: model.mesh_facenum[0]]].transpose(1, 0, 2)
    assert (np.cross(a, b) * c).sum() / 6 == pytest.approx(4 / 3 * np.pi, rel=0.05)


def test_large_then_small_then_large_frames_match_and_the_model_is_unchanged(renderer):
    model = mujoco.MjModel.from_xml_string(TABLE)
    before, episode = copy.copy(model), table_recording().episode(env=2)
    large = Renderer(model, width=1280, height=720, renderer=renderer)
    first = large.render(episode, envs=0)
    with Renderer(model, width=64, height=64, renderer=renderer) as small:
        assert coloured(small.render(episode, envs=0), 0).any()
        np.testing.assert_array_equal(large.render(episode, envs=0), first)
    np.testing.assert_array_equal(large.render(episode, envs=0), first)
    assert coloured(first, 0).any() and first.shape == (720, 1280, 3)
    assert model.__getstate__() == before.__getstate__()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: r.render([0], "side"), "no camera 'side'. Its cameras are 'front', 'top'"),
        (lambda r: r.render([0], 2), "no camera 2"),
        (lambda r: r.render([0], []), "list of cameras is empty"),
        (lambda r: r.render([0], Camera(track="bal")), "Did you mean 'ball'"),
        (lambda r: r.render([0, 1, 2]), "is 3 wide.* is 1 wide"),
        (lambda r: r.render([np.nan]), "NaN"),
        (lambda r: r.render("home"), "not an array of numbers"),
        (lambda r: jax.jit(r.render)(np.zeros(1)), "outside jit"),
        (lambda r: r.render([0], mode="deph"), "Did you mean 'depth'"),
        (lambda r: r.render(np.zeros((2, 1)), envs=[2]), "there are 2 envs"),
        (lambda r: r.render([0], envs=0), "no env axis"),
        (lambda r: r.render(SimpleNamespace(qpos=[0], scene={"geom_sise": 1})), "'geom_size'"),
        (lambda r: r.render(SimpleNamespace(qpos=[0], scene={"geom_size": [1]})), r"is \(2, 3\)"),
        (lambda r: r.render(SimpleNamespace(qpos=[0], scene={"geom_matid": [9, 9]})), "lacks"),
        (lambda r: r.render(SimpleNamespace(qpos=[0], scene={"geom_group": [9, 9]})), "structure"),
        (lambda r: (r.close(), r.render([0])), "was closed"),
        (lambda r: Renderer(TABLE, width=0), "width is 0"),
        (lambda r: Renderer(TABLE, width=True), "width is True"),
        (lambda r: Renderer(TABLE, width=9000, height=9000), "33,554,432 in all"),
        (lambda r: r.render(np.broadcast_to(0.0, (10**10, 1))), "pictures of shape .* needs"),
        (lambda r: r.calibration([0]).unproject(np.zeros((64, 48))), r"Give \[..., 48, 64\]"),
        (lambda r: r.calibration([0]).project([1, 2]), r"Give \[..., 3\]"),
        (lambda r: Camera(name=3), "name is 3"),
        (lambda r: Camera.at((1, 2, 3), (1, 2, 3)), "the same point"),
        (lambda r: Renderer(TABLE, quality="best"), "no quality 'best'"),
        (lambda r: Renderer(TABLE, renderer="gl"), "no renderer 'gl'"),
        (lambda r: Camera(distance=-1), "distance is -1"),
        (lambda r: Camera(lookat=(1, 2)), "three numbers"),
    ],
)
def test_bad_input_is_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(Renderer(TABLE, **SMALL))
