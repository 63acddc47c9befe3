"""Cameras inside the step, against MuJoCo's own ray caster and its OpenGL renderer."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from camera_helpers import SHOP, with_ramp_texture
from render_helpers import TABLE, usable
from toys import KEY

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.view.camera import pictures

SIZE = {"width": 56, "height": 40}
VARIED = {
    "pose": T.reset_joints(pos=(-0.4, 0.4)),
    "size": T.randomize_size("egg|link|can", (0.6, 1.4)),
    "colour": T.randomize_color("can|ring"),
    "material": T.randomize_material("paint", rgb=(0.2, 1), emission=(0, 0.3)),
    "light": T.randomize_light(direction=(-0.5, 0.5), brightness=(0.5, 1.3), ambient=(0, 0.2)),
    "camera": T.randomize_camera(".*", pos=(-0.04, 0.04), euler=(-0.1, 0.1), fovy=(0.8, 1.2)),
}
CAMERAS, GEOMETRY = ("lens", "flat", "wrist"), ("depth", "segmentation")


@functools.cache
def shop(cameras, modes, backend="native"):
    """An env with a group of observations for each camera, and its first state."""
    seen = {name: {mode: T.camera(name, mode=mode, **SIZE) for mode in modes} for name in cameras}
    marker = T.draw_point(T.constant([0.0, -1.5, 1.0]), radius=0.4)
    task = mr.Task(SHOP, observations=seen, events=VARIED, overlays={"marker": marker})
    env = mr.Env(task, backend)
    return env, jax.device_get(env.reset(KEY, 3))


def assert_same_geometry(env, state, camera):
    renderer = mr.Renderer(env, renderer="rays", **SIZE)
    depth, ids = (np.asarray(state.obs[camera][mode]) for mode in GEOMETRY)
    assert depth.dtype == np.float32 and ids.dtype == np.int32
    same = ids == renderer.render(state, camera, mode="segmentation")
    same &= np.isclose(depth, renderer.render(state, camera, mode="depth"), atol=1e-3)
    assert same.mean() > 0.999
    return renderer, depth, ids


@pytest.mark.parametrize("camera", CAMERAS)
def test_depth_and_segmentation_are_those_of_mujocos_rays_in_each_env(camera):
    env, state = shop(CAMERAS, GEOMETRY)
    renderer, depth, ids = assert_same_geometry(env, state, camera)
    assert (ids[0] != ids[1]).mean() > 0.05
    seen = {env.model.geom(i).name for i in np.unique(ids[ids >= 0])}
    assert seen >= {"floor", "hills", "ring", "dice"} and not seen & {"unseen", "clear"}
    assert ("head" in seen) == (camera != "wrist")  # which is inside it
    view = renderer.calibration(state, camera)
    assert (depth[ids < 0] == np.float32(view.far)).all() and (ids < 0).any()
    assert view.unproject(depth[0]).shape == (3, 40, 56, 3)  # one image, for every pose
    np.testing.assert_allclose(view.unproject(depth)[ids == 0][:, 2], 0, atol=1e-4)


@pytest.mark.parametrize("backend", ["mjx", "warp"])
def test_every_back_end_gives_the_same_pictures(backend):
    _, state = shop(("tracking",), ("rgb",), backend)
    _, native = shop(("tracking",), ("rgb", *GEOMETRY))
    difference = np.abs(np.int32(state.obs["tracking"]["rgb"]) - native.obs["tracking"]["rgb"])
    assert (difference <= 1).mean() > 0.999


def test_colours_are_those_of_opengl_without_shadows_in_each_env():
    env, state = shop(("tracking",), ("rgb", *GEOMETRY))
    assert_same_geometry(env, state, "tracking")
    ours, ids = (state.obs["tracking"][mode] for mode in ("rgb", "segmentation"))
    assert ours.dtype == np.uint8 and ours.shape == (3, 40, 56, 3)
    with mr.Renderer(env, renderer=usable("opengl"), quality="high", **SIZE) as renderer:
        error = np.abs(np.int32(ours) - renderer.render(state, "tracking")).max(axis=-1)
    assert (error > 40).mean() < 0.005 and len(np.unique(ids)) == 9
    for geom in np.unique(ids):
        is_smoothed = geom == env.model.geom("ring").id  # by OpenGL, where ours has flat facets
        assert np.median(error[ids == geom]) < (12 if is_smoothed else 4), geom
    egg = [np.mean(ours[i][ids[i] == env.model.geom("egg").id], axis=0) for i in range(2)]
    assert np.abs(egg[0] - egg[1]).max() > 20


STUDIO = """<mujoco>
  <visual><headlight active="0"/><quality numquads="16" offsamples="0"/></visual>
  <asset>
    <material name="ramp" specular="0"/><material name="ramp2" texrepeat="2 1" texuniform="true"/>
    <texture name="flat" type="2d" colorspace="sRGB"
      builtin="flat" rgb1=".5 .7 .3" width="8" height="8"/>
    <texture name="cube" colorspace="sRGB"
      builtin="flat" rgb1=".5 .7 .3" rgb2=".5 .7 .3" width="8"/>
    <texture type="skybox" colorspace="sRGB"
      builtin="flat" rgb1=".4 .5 .7" rgb2=".4 .5 .7" width="8"/>
    <material name="flat" texture="flat"/><material name="cube" texture="cube"/>
    <material name="gloss" specular="1" shininess=".1" rgba=".2 .2 .2 1"/>
    <mesh name="bare" vertex="-.4 -.4 0  .4 -.4 0  0 .4 0  0 0 .3"/>
    <mesh name="mapped" vertex="-.4 -.4 0  .4 -.4 0  0 .4 0  0 0 .3"
      texcoord="0 0  1 0  .5 1  .9 .8" face="0 2 1  0 1 3  1 2 3  2 0 3"/>
  </asset>
  <worldbody>
    <camera name="above" pos="0 -1.2 3.4" xyaxes="1 0 0 0 1 .35"/>
    <light type="directional" ambient=".4 .4 .4" diffuse="0 0 0" specular="0 0 0"
      castshadow="false"/>
    <light pos="0 -1 5" dir="0 .2 -1" cutoff="60" exponent="3" attenuation="1 .05 .01"
      diffuse=".5 .3 .3" specular=".5 .5 .5" castshadow="false"/>
    <geom type="plane" size="1.9 1.2 .1" pos="0 0 -.4" material="ramp2"/>
    <geom size=".35" pos="-1.3 .7 0" euler="70 0 0" material="ramp"/>
    <geom type="box" size=".3 .25 .2" pos="-.4 .7 0" euler="30 30 0" material="ramp"/>
    <geom type="cylinder" size=".3 .2" pos=".4 .7 0" euler="-30 20 0" material="ramp"/>
    <geom type="capsule" size=".27 .15" pos="1.3 .7 0" euler="100 0 30" material="ramp"/>
    <geom type="mesh" mesh="bare" pos="-1.2 -.4 0" material="ramp"/>
    <geom type="mesh" mesh="mapped" pos="-.4 -.4 0" material="ramp"/>
    <geom size=".35" pos=".4 -.4 0" material="gloss"/>
    <geom type="box" size=".3 .3 .1" pos="1.2 -.4 0" rgba="0 0 1 .3"/>
    <geom type="box" size=".2 .2 .1" pos="-1 -1.1 0" material="flat"/>
    <geom type="box" size=".2 .2 .1" pos="0 -1.1 0" material="cube"/>
    <body pos="3 0 0"><joint/><geom size=".01"/>
      <light mode="track" pos="0 0 4" dir="-.6 0 -1" diffuse="0 .2 .2" castshadow="false"/>
    </body>
  </worldbody>
</mujoco>"""


def test_textures_spotlights_highlights_and_transparency_are_those_of_opengl():
    size = {"width": 144, "height": 96}
    seen = {"eye": {"rgb": T.camera("above", **size)}}
    turn = {"turn": T.reset_joints(pos=(1.0, 2.0))}
    env = mr.Env(mr.Task(with_ramp_texture(STUDIO), observations=seen, events=turn))
    state = env.reset(KEY)
    with mr.Renderer(env, renderer=usable("opengl"), quality="high", **size) as renderer:
        error = np.abs(np.int32(state.obs["eye"]["rgb"]) - renderer.render(state, "above"))
        ids = renderer.render(state, "above", mode="segmentation")
    errors = [np.quantile(error.max(axis=-1)[ids == geom], 0.7) for geom in range(-1, 11)]
    meshes = errors.pop(6), errors.pop(6)  # OpenGL smooths their normals
    assert max(errors) < 7 and max(meshes) < 20, (errors, meshes)


def test_a_mesh_site_is_where_mujoco_draws_it_also_in_a_saved_recording(tmp_path):
    wedge = '<asset><mesh name="wedge" vertex="0 0 .5  .6 0 .5  0 .3 .5  0 0 .8"/></asset>'
    site = '<site type="mesh" mesh="wedge" euler="0 20 50" pos="0 -.3 0" rgba="1 0 0 1"/>'
    task = mr.Task(body(site, wedge), observations={"policy": {"rgb": T.camera("eye", **SIZE)}})
    env = mr.Env(task)
    state = env.reset(KEY)
    still = mr.Trajectory.from_arrays(
        *np.zeros((2, 1, 1, 1)), np.zeros((1, 1)), np.zeros((1, 1, 1))
    )
    qpos = np.zeros((1, 1, 1))
    mr.Recording(env, still.replace(qpos=qpos, next_qpos=qpos)).save(tmp_path / "saved.npz")
    ours = np.asarray(state.obs["policy"]["rgb"])[..., 1] < 50
    for model in env, mr.Recording.load(tmp_path / "saved.npz"):
        with mr.Renderer(model, renderer=usable("opengl"), quality="draft", **SIZE) as renderer:
            theirs = renderer.render(state.qpos, "eye")[..., 1] < 50
        assert ours.sum() > 50 and (ours != theirs).sum() < 5


def test_a_terrain_is_seen_as_mujocos_rays_see_it():
    terrain = {"kinds": {"stairs": {}, "rough": {}}, "levels": 2, "patch_size": 4}
    scene = mr.Scene("package://mjxroll/models/quadruped.xml", terrain=terrain)
    seen = {mode: T.camera("tracking", mode=mode, **SIZE) for mode in GEOMETRY}
    env = mr.Env(mr.Task(scene, observations={"tracking": seen}))
    assert_same_geometry(env, env.reset(KEY, 4), "tracking")


@mr.term
def past(s, x: float):
    return s.qpos[0] > x


def table(**changes):
    picture = T.camera("front", 16, 12)
    groups = {
        "policy": {"frames": T.history(picture, 2), "x": T.joint_pos()},
        "again": {"picture": picture, "depth": T.camera("front", 16, 12, "depth")},
        "mean": {"colour": mean_colour(picture)},
    }
    ends = {"past": past(0.3)}
    return mr.Task(TABLE, 0.05, observations=groups, terminations=ends, **changes)


@mr.term
def mean_colour(s, image):
    return image.mean(axis=(0, 1))


@pytest.fixture(scope="module")
def counted():
    """An env with a count of the colour pictures that it renders, and a rollout of it."""
    count, render = [], pictures.render

    def counting(scenery, shot, fields):
        if shot.in_colour:
            jax.debug.callback(count.append, fields["geom_xpos"])
        return render(scenery, shot, fields)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures, "render", counting)
        patch.setattr(pictures, "_PIXELS_ON_A_CPU", 1)
        env = mr.Env(table(events={"start": T.reset_joints(pos=(0, 1e-3))}))
        state = env.reset(KEY, 3)
        forces = jnp.array([[0.0], [1.0], [2.0]])
        _, traj = mr.rollout(env, state, lambda obs, key: forces, KEY, steps=10)
    jax.effects_barrier()
    return env, traj, len(count)


def test_an_env_renders_once_a_step_and_once_for_a_reset(counted):
    _, traj, count = counted
    assert traj.done.sum(axis=1).tolist() == [0, 1, 2]
    assert count == 3 + 3 * 10 + 3


def test_a_step_shows_its_own_end_and_the_next_one_the_new_episode(counted):
    env, traj, _ = counted
    renderer = mr.Renderer(env, width=16, height=12, renderer="rays")
    for obs, qpos in (traj.obs, traj.qpos), (traj.next_obs, traj.next_qpos):
        wanted = renderer.render(qpos, "front", mode="depth")
        np.testing.assert_allclose(obs["again"]["depth"], wanted, atol=1e-3)
        assert (obs["policy"]["frames"][:, :, 1] == obs["again"]["picture"]).all()
    assert (traj.next_obs["policy"]["frames"][:, :, 0] == traj.obs["again"]["picture"]).all()


def test_images_stay_bytes_and_a_recording_can_leave_them_out(counted, tmp_path):
    env, traj, _ = counted
    assert env.images == {"policy": ("frames",), "again": ("picture", "depth")}
    assert env.observation_spec["mean"].shape == (3,)
    batch = mr.Buffer.like(traj, 20).add(traj).sample(KEY, 4, length=2)
    assert (
        batch.obs["policy"]["frames"].dtype == batch.next_obs["again"]["picture"].dtype == "uint8"
    )
    mr.Recording(env, traj).save(tmp_path / "all.npz")
    assert mr.Recording.load(tmp_path / "all.npz")[0].obs["policy"]["frames"].dtype == np.uint8
    mr.Recording(env, traj, images=False).save(tmp_path / "light.npz")
    light = mr.Recording.load(tmp_path / "light.npz")[0]
    assert {*light.obs} == {"policy", "mean"} and {*light.obs["policy"]} == {"x"}


def test_a_dataset_has_no_pixels_in_its_state(counted, tmp_path):
    pytest.importorskip("pyarrow")
    recording = mr.Recording(*counted[:2])
    info = mr.export_lerobot(tmp_path / "data", recording, videos=False)
    assert info["features"]["observation.state"]["shape"] == [1]
    with pytest.raises(mr.InputError, match="'again' holds only images"):
        mr.export_lerobot(tmp_path / "other", recording, videos=False, state="again")


@mr.term
def picture_and_qpos(s):
    return {"picture": s.camera("front", 9, 5), "qpos": s.qpos}


def test_an_image_inside_a_terms_dict_is_encoded_too():
    seen = {"policy": {"both": picture_and_qpos()}}
    env = mr.Env(mr.Task(TABLE, observations=seen, keep_as_dict=["policy"]))
    assert "with images [5, 9, 3])" in repr(jax.eval_shape(lambda: mr.Policy.create(env, KEY)))


def test_lens_distortion_is_refused_when_an_event_sets_it():
    bent = {"bent": T.randomize("cam_distortion", add=(0.2, 0.3))}
    with pytest.raises(mr.InputError, match="lens distortion"):
        mr.Env(mr.Task(body(), observations={"eye": {"it": T.camera("eye")}}, events=bent))


def test_gymnasium_has_a_space_of_bytes():
    pytest.importorskip("gymnasium")
    seen = {"policy": {"picture": T.camera("front", 16, 12)}}
    env = mr.GymEnv(mr.Env(mr.Task(TABLE, observations=seen)))
    space = env.observation_space["picture"]
    assert space.dtype == np.uint8 and space.shape == (12, 16, 3)
    assert (space.low == 0).all() and (space.high == 255).all()
    assert env.observation_space.contains(env.reset(seed=0)[0])


@pytest.mark.mjx
def test_mjx_lowers_for_a_gpu_and_a_tpu_with_no_callback(monkeypatch):
    seen = {"eye": {"rgb": T.camera("wrist")}}
    env = mr.Env(mr.Task(SHOP, observations=seen, events=VARIED), "mjx")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # as it is traced there
    state = jax.eval_shape(lambda: env.reset(KEY, 4))
    step = jax.export.export(jax.jit(env.step), platforms=["cuda", "tpu"])
    text = step(state, jnp.zeros((4, 1))).mlir_module()
    assert "4x64x64x3xui8" in text and not re.search(r"custom_call @\w*callback", text)


def test_a_batch_whose_pictures_cannot_fit_is_refused_before_it_compiles(monkeypatch):
    monkeypatch.setattr("mjxroll.support.memory._free_on_host", lambda: 2**30)
    env = mr.Env(mr.Task(TABLE, observations={"eye": {"rgb": T.camera("front", 1024, 1024)}}))
    with pytest.raises(mr.InputError, match=r"64 envs needs .* smaller width and height"):
        env.reset(KEY, 64)


def body(beside="", after="", camera=""):
    return f"""<mujoco><worldbody><camera name="eye" pos="0 0 2" {camera}/>
      <site name="a"/><body><joint/><geom size=".1"/><site name="b" pos="1 0 0"/></body>{beside}
    </worldbody>{after}</mujoco>"""


ROPE = '<tendon><spatial name="rope"><site site="a"/><site site="b"/></spatial></tendon>'
CLOTH = '<flexcomp name="cloth" count="2 2 1" spacing=".1 .1 .1"><edge equality="true"/></flexcomp>'
FISHEYE = 'projection="fisheye" sensorsize=".01 .01" focal=".004 .004" resolution="9 9"'
AIMED = '<camera name="aimed" mode="targetbody" target="world"/>'


@pytest.mark.parametrize(
    ("model", "term", "message"),
    [
        (body(), T.camera("eyes"), "no camera 'eyes'. Use one of 'eye'"),
        (body(), T.camera("eye", 0), "width is 0"),
        (body(), T.camera("eye", 64, 5000), "height is 5,000, and the limit is 2,048"),
        (body(camera=FISHEYE), T.camera("eye"), "'eye' has a fisheye projection"),
        (body(after=ROPE), T.camera("eye"), "cannot draw the tendon 'rope'"),
        (body(CLOTH), T.camera("eye", mode="depth"), "cannot draw the flex 'cloth'"),
        (body().replace("<geom", '<geom group="3"'), T.camera(0, mode="depth"), "see nothing"),
        (body(), T.randomize_camera("eye"), "Give bounds for pos or euler or fovy"),
        (body(), T.randomize_camera("eye", fovy=(1.2, 0.8)), "low bound first"),
        (body(), T.randomize_camera("eye", fovy=(-1, 0)), "Give factors above 0"),
        (body(AIMED), T.randomize_camera(".*", euler=(0, 1)), "cannot turn the camera 'aimed'"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(model, term, message):
    is_event = term.factory is not T.camera
    terms = {"events": {"it": term}} if is_event else {"observations": {"eye": {"it": term}}}
    with pytest.raises(mr.InputError, match=rf"\.it: .*{re.escape(message)}"):
        mr.Env(mr.Task(model, **terms))


def test_the_field_of_view_is_scaled_alike_for_every_kind_of_camera():
    wider = {"wider": T.randomize_camera("tracking|lens|flat", fovy=(1.25, 1.25))}
    env = mr.Env(mr.Task(SHOP, events=wider))
    state, renderer = env.reset(KEY), mr.Renderer(env, renderer="rays", **SIZE)
    for camera in "tracking", "lens", "flat":
        new, old = (renderer.calibration(x, camera).intrinsics[1, 1] for x in (state, state.qpos))
        angle = (lambda f: 20 / f) if camera == "flat" else (lambda f: np.arctan(20 / f))
        assert angle(new) / angle(old) == pytest.approx(1.25, rel=1e-4)
