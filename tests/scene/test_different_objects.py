"""Variants of different types, meshes and materials, each against its own model in C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest
from episodes import step_episode
from toys import BACKENDS, KEY, run

import mjxroll as mr
from mjxroll import terms as T

WEDGE = "0 0 0  .12 0 0  0 .08 0  .12 .08 0  0 0 .07  0 .08 .07"
ASSETS = {
    "wedge": f'<mesh name="shape" vertex="{WEDGE}"/>',
    "cone": '<mesh name="shape" builtin="cone" params="5 .4" scale=".06 .05 .04"/>',
    "checks": """<texture name="skin" type="cube" builtin="checker" width="8" height="8"
        rgb1="1 1 0" rgb2="0 0 1"/><material name="skin" texture="skin"/>""",
    "green": """<texture name="skin" type="2d" builtin="flat" width="8" height="8" rgb1="0 1 0"/>
        <material name="skin" texture="skin"/>""",
}
MESH = 'type="mesh" mesh="shape"'


def toy(geom, *assets, more=""):
    return f"""<mujoco><asset>{"".join(ASSETS[name] for name in assets)}</asset><worldbody>
      <body name="toy"><geom name="toy" {geom}/>{more}</body></worldbody></mujoco>"""


TOYS = [
    toy('type="box" size=".05 .04 .03" material="skin"', "checks"),
    toy('size=".04" mass="2" rgba="1 0 0 1"'),
    toy(f'{MESH} material="skin"', "wedge", "green"),
    toy(f'{MESH} euler="20 0 0" density="300"', "cone"),
    toy('type="capsule" size=".02 .04"', more='<geom name="knob" size=".03" pos=".04 0 0"/>'),
]


def scene(**part):
    return mr.Scene(
        parts={"toy": mr.Part(**part, prefix="", free=True, pos=(0, 0, 0.1), quat=(9, 1, 2, 0))},
        floor=True,
        options={"timestep": 0.004},
        add_cameras={"eye": {"pos": [0.1, -0.3, 0.25], "lookat": [0, 0, 0.08]}},
    )


def task(model, **fields):
    seen = {
        "force": T.contact_force_world(geoms="toy"),
        "on_floor": T.contact_force_world(geoms="floor", against="toy"),
    }
    return mr.Task(model, dt=0.02, observations={"seen": seen}, keep_as_dict="seen", **fields)


@pytest.fixture(scope="module")
def alone():
    """Each toy's own model, and its qpos after 0.4 s in C MuJoCo."""
    models, ends = [scene(model=each).build()[0].compile() for each in TOYS], []
    for model in models:
        data = mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, data, 0)
        mujoco.mj_step(model, data, 100)
        ends.append(data.qpos.copy())
    return models, np.array(ends)


@pytest.mark.parametrize("backend", [*BACKENDS, "warp"])
def test_each_env_drops_its_own_object(backend, alone):
    env = mr.Env(task(scene(variants=TOYS)), backend=backend)
    state, traj = run(env, env.reset(KEY, len(TOYS)), 20)
    models, ends = alone
    # MJX and Warp choose other points on a face than C MuJoCo does.
    compared, tolerance = (7, 1e-4) if backend == "native" else (3, 0.01)
    np.testing.assert_allclose(state.qpos[:, :compared], ends[:, :compared], atol=tolerance)
    np.testing.assert_allclose(state.qpos[:, 2], ends[:, 2], atol=3e-3)
    masses = [model.body("toy").mass[0] for model in models]
    np.testing.assert_allclose(state.model["body_mass"][:, 1], masses, rtol=1e-5)
    forces = {name: np.array(x[:4, :, 0]) for name, x in traj.next_obs["seen"].items()}
    np.testing.assert_allclose(forces["force"], -forces["on_floor"], atol=1e-3)
    assert (forces["force"][..., 2].max(axis=1) > 9 * np.array(masses[:4])).all()


def test_a_new_object_each_episode_and_stored_starts_know_which(alone):
    changing = task(scene(variants=TOYS), episode_seconds=0.4, variant_order="random", group_size=2)
    env = mr.Env(changing)
    state, seen = env.reset(KEY, 16), []
    for _ in range(3):
        seen.append(np.array(state.variant))
        state, traj = run(env, state, 20)
        np.testing.assert_allclose(traj.next_qpos[:, -1], alone[1][seen[-1]], atol=1e-4)
        np.testing.assert_array_equal(traj.variant[:, -1], seen[-1])
    seen = np.array(seen)
    assert (seen[:, ::2] == seen[:, 1::2]).all() and (seen[0] != seen[1]).any()
    assert set(seen.ravel()) == set(range(len(TOYS)))

    results = mr.evaluate(env, mr.random_policy(env), KEY, 10, num_envs=10, episode_seconds=0.02)
    assert {k: len(part) for k, part in results.per_variant().items()} == dict.fromkeys(range(5), 2)

    again = mr.Env(changing.replace(starts=mr.StartBank.from_states(state)))
    restored = again.reset(jax.random.key(5), 16, start_ids=np.arange(16))
    for name in ("geom_type", "geom_dataid", "geom_matid", "body_inertia"):
        np.testing.assert_array_equal(restored.model[name], state.model[name])


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    """The toys' pictures from inside the step, and a recording that was saved and loaded."""
    eye = {mode: T.camera("eye", 48, 48, mode) for mode in ("rgb", "depth")}
    env = mr.Env(mr.Task(scene(variants=TOYS), 0.02, 0.02))  # a step with cameras compiles slowly
    pictures = env.replace(observations={"eye": eye}).reset(KEY, len(TOYS)).obs["eye"]
    path = tmp_path_factory.mktemp("toys") / "toys.npz"
    mr.Recording(env, run(env, env.reset(KEY, len(TOYS)), 1)[1]).save(path)
    return pictures, mr.Recording.load(path)


@pytest.mark.parametrize("renderer", ["opengl", "rays"])
def test_cameras_and_recordings_show_each_envs_object(renderer, alone, filmed):
    (inside, recording), modes = filmed, ("depth", "rgb")
    assert [episode.variant for episode in recording] == list(range(len(TOYS)))
    options = {"width": 48, "height": 48, "renderer": renderer, "quality": "draft"}
    with mr.Renderer(recording.model, **options) as shared:
        for i, (model, episode) in enumerate(zip(alone[0], recording, strict=True)):
            with mr.Renderer(model, **options) as own:
                depth, rgb = (own.render(episode.qpos[0], "eye", mode=mode) for mode in modes)
            replayed = [shared.render(episode, "eye", mode=mode, envs=0) for mode in modes]
            rgb = rgb.astype(int)
            is_toy = depth < 0.37
            assert is_toy.sum() > 60
            assert (np.abs(replayed[0] - depth) > 1e-3).sum() <= 2
            assert np.abs(replayed[1] - rgb)[is_toy].mean() < 3
            assert (np.abs(inside["depth"][i] - depth)[is_toy] > 3e-3).mean() < 0.1
            if renderer == "opengl":
                assert np.median(np.abs(inside["rgb"][i] - rgb)[is_toy]) < 12


def test_rays_meet_each_envs_object(alone):
    origins = np.array([[x, 0.01, 0.5] for x in np.linspace(-0.06, 0.1, 9)])

    @mr.term
    def rays(s):
        return s.rays("mast", origins, [0, 0, -1], exclude="mast")

    mast = mr.Part('<mujoco><worldbody><body name="mast"/></worldbody></mujoco>', prefix="")
    base = scene(variants=TOYS)
    model = mr.Scene(parts={**base.parts, "mast": mast}, floor=True)
    env = mr.Env(mr.Task(model, observations={"seen": {"rays": rays()}}))
    for own, seen in zip(alone[0], env.reset(KEY, len(TOYS)).obs["seen"], strict=True):
        data, down = mujoco.MjData(own), np.array([0.0, 0, -1])
        mujoco.mj_forward(own, data)
        want = [mujoco.mj_ray(own, data, at, down, None, 1, -1, None) for at in origins]
        assert min(want) < 0.45
        np.testing.assert_allclose(seen, want, atol=1e-5)


@pytest.mark.filterwarnings("ignore:add_geoms.x can touch nothing")
def test_padding_follows_a_scenes_edits_and_adds_no_mass_or_friction():
    plate = 'type="box" size=".04 .03 .004"'
    toys = [toy(plate), toy(plate, more=f'<geom pos="0 0 .01" {plate}/>')]
    fields = {
        "floor": True,
        "options": {"gravity": [3, 0, -9.81]},
        "add_geoms": {"x": {"body": "toy", "size": 0.003, "pos": [0, 0, 0.02]}},
        "geoms": {"floor|toy": {"friction": 0.1}, "toy.*": {"mass": 0.1}},
        "exclude": {"floor": "x"},
    }
    part = {"prefix": "", "free": True, "pos": (0, 0, 0.1)}
    env = mr.Env(mr.Task(mr.Scene(parts={"a": mr.Part(variants=toys, **part)}, **fields), 0.4))
    own = mr.Scene(parts={"a": mr.Part(toys[0], **part)}, **fields).build()[0].compile()
    data, state = mujoco.MjData(own), step_episode(env, env.reset(KEY), np.zeros(0))
    mujoco.mj_step(own, data, 200)
    assert state.model["body_mass"][1] == pytest.approx(own.body_mass[1])
    np.testing.assert_allclose(state.qpos[:3], data.qpos[:3], atol=1e-3)


def test_a_materials_name_selects_it_in_every_variant():
    toys = [toy('size=".1" material="skin"', name) for name in ("checks", "green")]
    events = {"paint": T.randomize_material("skin", rgb=(0.25, 0.25))}
    model = mr.Env(mr.Task(mr.Scene(variants=toys), events=events)).reset(KEY, 2).model
    assert model["geom_matid"][:, 0].tolist() == [0, 1]
    assert (model["mat_rgba"][..., :3] == 0.25).all()


@pytest.mark.filterwarnings("ignore:Bodies overlap")
def test_what_cannot_follow_the_objects_shape_is_refused():
    with pytest.raises(mr.InputError, match="'toy' is a mesh, which cannot be resized"):
        mr.Env(task(scene(variants=TOYS), events={"size": T.randomize_size("toy", (0.9, 1.1))}))
    pair = '<worldbody><body name="b"><geom name="b" size=".01"/></body></worldbody><contact>'
    pair += '<pair geom1="b" geom2="toy"/></contact></mujoco>'
    toys = [
        each.replace("</mujoco>", pair).replace('<geom name="toy', '<freejoint/><geom name="toy')
        for each in TOYS
    ]
    paired = mr.Scene(variants=toys, floor=True)
    with pytest.raises(mr.InputError, match="geom 'toy' differs between variants, so an explicit"):
        mr.Env(task(paired), backend="mjx")
    env = mr.Env(task(scene(variants=TOYS)))
    wrong = {"geom_type": [[0, 7, 2]], "geom_dataid": [[-1, 9, -1]]}
    episode = mr.Episode.from_qpos(env.model, env.model.qpos0[None], scene=wrong)
    with pytest.raises(mr.InputError, match="that this model lacks"):
        mr.Renderer(env.model, renderer="rays").render(episode)
