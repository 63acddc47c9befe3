"""Envs on a terrain: where they start, what they see, the curriculum and evaluation."""

import collections

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import BACKENDS, KEY, box, forwarded, run

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.cli.eval import format_evaluation

KINDS = {"stairs": {"platform": 0.5, "share": 2}, "slope_down": {"platform": 0.5}, "rough": {}}
TERRAIN = mr.Terrain(KINDS, levels=3, patch_size=3.0, border=1.0)
BALL = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body name="ball" pos="0 0 0.06">
      <freejoint/><geom name="ball" size="0.06"/>
      <body pos="0.2 0 0"><geom size="0.03" contype="0" conaffinity="0" mass="1e-6"/></body>
    </body>
  </worldbody>
</mujoco>"""
ANYWHERE = {"pos": [[-1, -1, 0], [1, 1, 0]], "euler": [[0, 0, -3], [0, 0, 3]]}


def on_terrain(model=BALL, backend="native", terrain=TERRAIN, **fields):
    return mr.Env(mr.Task(mr.Scene(model, terrain=terrain), 0.02, **fields), backend)


def ground(model, xy):
    data, down = forwarded(model, model.qpos0), np.array([0, 0, -1.0])
    floor = model.geom("floor").id
    rays = [mujoco.mj_rayHfield(model, data, floor, np.array([x, y, 9.0]), down) for x, y in xy]
    return 9 - np.array(rays)


def idle(obs, key):
    return jnp.zeros((len(obs["policy"]), 0))


def test_each_episode_starts_at_a_patchs_centre_by_the_shares_with_its_mocap_bodies():
    env = on_terrain(box(), episode_seconds=0.02)
    first = env.reset(KEY, 400)
    second = run(env, first, 1)[0]
    first, second = jax.device_get((first, second))
    for state in (first, second):
        origins = env.terrain.origins[state.terrain_kind, state.terrain_level]
        np.testing.assert_allclose(state.qpos[:, :2], origins[:, :2], atol=1e-6)
        np.testing.assert_allclose(
            state.qpos[:, :3] - state.sim["mocap_pos"][:, 0], [[0, 0, 0.1]] * 400, atol=1e-5
        )
        level = np.asarray(state.terrain_kind < 2)
        np.testing.assert_allclose(state.qpos[level, 2], origins[level, 2] + 0.1, atol=1e-5)
        np.testing.assert_allclose(
            np.bincount(state.terrain_kind) / 400, [0.5, 0.25, 0.25], atol=0.07
        )
        assert np.bincount(state.terrain_level).min() > 100
    assert (first.terrain_level != second.terrain_level).mean() > 0.5


def test_bodies_rise_together_only_if_they_may_rest_on_one_another():
    others = "".join(
        f'<body pos="{pos}"><freejoint/><geom size="0.06"/></body>'
        for pos in ("1.3 0 0.06", "1.2 0 0.18")
    )
    model = BALL.replace("</worldbody>", f"{others}</worldbody>")
    seen = {"policy": {"origin": T.origin()}}
    env = on_terrain(
        model, terrain=mr.Terrain({"slope": {"platform": 1}}, 1, 4.0), observations=seen
    )
    state = jax.device_get(env.reset(KEY))
    robot, lower, upper = state.qpos.reshape(3, 7)[:, 2] - state.obs["policy"][2]
    assert (robot, upper - lower) == pytest.approx((0.06, 0.12), abs=1e-5) and 0.38 < lower < 0.45


def test_under_a_curriculum_each_variant_meets_each_kind_and_a_lone_env_any():
    terrain = mr.Terrain(["stairs", "stairs_down"], 1, 3.0, border=0)
    scene = mr.Scene(variants=[BALL, BALL.replace('size="0.06"', 'size="0.05"')], terrain=terrain)
    env = mr.Env(mr.Task(scene, curricula={"terrain": T.constant(0.0)}))
    states = [env.reset(jax.random.key(seed), 4) for seed in range(8)]
    assert (
        len(set(zip(states[0].variant.tolist(), states[0].terrain_kind.tolist(), strict=True))) == 4
    )
    assert {int(state.terrain_kind[0]) for state in states} == {0, 1}


def test_a_robot_that_reset_root_moves_stands_on_the_ground_and_not_in_it():
    task = mr.load_task("quadruped_rough")
    scene = mr.Scene(task.model.model, terrain=TERRAIN)
    env = mr.Env(mr.Task(scene, events={"root": T.reset_root("trunk", **ANYWHERE)}))
    flat = forwarded(mr.make("quadruped").model, env.model.key_qpos[0]).contact.dist.min(initial=0)
    model, deepest, lowered = env.model, [], []
    for qpos in np.array(env.reset(KEY, 200).qpos):
        deepest.append(forwarded(model, qpos).contact.dist.min(initial=0))
        qpos[2] -= 0.13  # a foot may be beside a 10 cm step
        lowered.append(forwarded(model, qpos).ncon)
    assert min(deepest) > flat - 1e-3 and min(lowered) > 0


def test_a_flat_terrain_gives_what_a_floor_does_and_adds_eight_bytes_to_an_env():
    terms = {
        "events": {"root": T.reset_root("box", **ANYWHERE)},
        "observations": {"policy": {"z": T.height("box"), "scan": T.height_scan("box")}},
    }
    flat = mr.Terrain(["flat"], 1, 4.0)
    envs = mr.Env(mr.Task(box(), 0.02, **terms)), on_terrain(box(), terrain=flat, **terms)
    floor, terrain = (env.reset(KEY, 1) for env in envs)
    np.testing.assert_allclose(terrain.qpos, floor.qpos, atol=1e-6)
    np.testing.assert_allclose([floor.obs["policy"], terrain.obs["policy"]], 0.1, atol=1e-6)
    sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(state)) for state in (floor, terrain)]
    assert sizes[1] - sizes[0] == 8 and floor.terrain_kind is None


@pytest.mark.parametrize("backend", [*BACKENDS, pytest.param("warp", marks=pytest.mark.warp)])
def test_the_scan_and_the_heights_equal_mujocos_rays_and_the_ground_holds(backend):
    seen = {
        "scan": T.height_scan("ball"),
        "points": T.draw_height_scan("ball"),
        "z": T.height("ball"),
        "cost": T.height_cost("ball", 0.5),
        "low": T.height_outside("ball", 0.05, 0.5),
    }
    events = {"root": T.reset_root("ball", pos=ANYWHERE["pos"], euler=[[-1, -1, -3], [1, 1, 3]])}
    env = on_terrain(
        backend=backend, observations={"policy": seen}, keep_as_dict="policy", events=events
    )
    state, traj = run(env, env.reset(KEY, 6), 20)
    state = jax.device_get(state)
    assert traj.valid.all() and np.ptp(state.qpos[:, 2]) > 0.2
    grid = np.dstack(
        np.meshgrid(np.linspace(-0.8, 0.8, 17), np.linspace(-0.5, 0.5, 11), indexing="ij")
    )
    for index, qpos in enumerate(state.qpos):
        obs = jax.tree.map(lambda leaf, index=index: leaf[index], state.obs["policy"])
        x, y = forwarded(env.model, qpos).body("ball").xmat[[0, 3]]
        xy = qpos[:2] + grid.reshape(-1, 2) @ np.array([[x, y], [-y, x]]) / np.hypot(x, y)
        heights = ground(env.model, xy)
        np.testing.assert_allclose(obs["scan"], qpos[2] - heights.reshape(17, 11), atol=1e-4)
        np.testing.assert_allclose(obs["points"][:, 1:4], np.c_[xy, heights], atol=1e-4)
        z = qpos[2] - ground(env.model, [qpos[:2]])[0]
        np.testing.assert_allclose([obs["z"][0], obs["cost"]], [z, (z - 0.5) ** 2], atol=1e-4)
        assert 0.05 < z < 0.2 and not obs["low"]


def test_a_compiled_step_holds_the_heights_once():
    scans = {name: T.height_scan("ball") for name in "abc"}
    env = on_terrain(observations={"policy": scans}, events={"root": T.reset_root("ball")})
    state = jax.eval_shape(lambda: env.reset(KEY, 2))
    text = jax.jit(env.step).lower(state, np.zeros((2, 0))).as_text()
    assert text.count(f"> : tensor<{env.model.nhfielddata}xf32>") == 1


@mr.term
def script(s, column: int):
    """By env: succeed, fall, track badly, track so-so, and succeed without leaving the platform."""
    rows = jnp.array([[0.1, 0, 1], [0.1, 1, 1], [0.6, 0, 1], [0.4, 0, 1], [0.1, 0, 0]])
    return rows[s.env_index % 5, column]


@mr.term
def walk(s):
    ball = s.bodies("ball")
    return ball.set(xpos=s.origin + jnp.array([script.function(s, 2), 0, 2]))


@pytest.fixture(scope="module")
def schooled():
    return on_terrain(
        episode_seconds=0.02,
        events={"walk": walk()},
        metrics={"linvel_error": script(0), "kind": kind(), "level": level()},
        terminations={"fall": script(1), "off": T.off_terrain("ball")},
        curricula={
            "terrain": T.terrain_level("ball", distance=0.9, start=1.0),
            "speed": T.speed_level(start=0.3, step=0.25),
        },
        commands={"go": T.velocity(forward=(2, 2), scale=T.curriculum("speed"))},
    )


@mr.term
def kind(s):
    return s.terrain_kind


@mr.term
def level(s):
    return s.terrain_level


def test_the_curriculum_moves_each_env_by_its_own_result_and_keeps_its_kind(schooled):
    state = jax.device_get(schooled.reset(KEY, 100))
    assert np.bincount(state.terrain_kind).tolist() == [50, 25, 25]
    change, after_the_top = np.tile([1, -1, -1, 0, 0], 20), []
    for episode in range(1, 5):
        before, (state, traj) = state, jax.device_get(run(schooled, state, 1))
        expected = np.maximum(before.terrain_level + change, 0)
        np.testing.assert_array_equal(state.terrain_level[expected < 3], expected[expected < 3])
        np.testing.assert_array_equal(state.terrain_kind, before.terrain_kind)
        after_the_top += state.terrain_level[expected == 3].tolist()
        rising = min(0.3 + 0.25 * episode, 1)
        speeds = 2 * np.array([rising, 0.3, 0.3, 0.3, rising])
        np.testing.assert_allclose(state.commands["go"][:5, 0], speeds, atol=1e-6)
    assert set(after_the_top) == {0, 1, 2}
    logged = jax.jit(mr.PPO().episode_stats)(schooled, before, state, traj)
    on_stairs = state.terrain_level[state.terrain_kind == 0].mean()
    assert logged["terrain_levels/stairs"] == pytest.approx(on_stairs) and on_stairs > 0


def test_an_evaluation_visits_every_patch_equally_and_labels_its_episodes(schooled):
    results = mr.evaluate(schooled, idle, KEY, 20, num_envs=4)
    names = np.array(list(KINDS))[results.metrics["kind"].astype(int)]
    np.testing.assert_array_equal(results.terrain_kinds, names)
    np.testing.assert_array_equal(results.terrain_levels, results.metrics["level"])
    visits = collections.Counter(zip(names, results.terrain_levels, strict=True))
    assert (names[0], results.terrain_levels[0]) == ("stairs", 2)  # what a run's video shows
    assert len(visits) == 9 and set(visits.values()) == {2, 3}
    assert (results.per_terrain()["rough"][2].metrics["level"] == 2).all()
    summary = mr.Evaluation.merge([results, results]).summary()
    assert summary["per_terrain"]["slope_down"]["0"]["episodes"] == 4
    assert format_evaluation(summary).splitlines()[-1].split() == ["rough", "0", "0", "0"]
    with pytest.raises(mr.InputError, match="per_terrain"):
        mr.evaluate(schooled, idle, KEY, 20, num_envs=4, tune={"curricula.terrain.start": 0})


def test_leaving_the_map_truncates(schooled):
    qpos = np.tile([0, 0, 3.0, 1, 0, 0, 0], (100, 1))
    qpos[[0, 5, 10], :2] = [4.4, -4.4], [4.6, 0], [0, -4.6]
    state = schooled.set_state(schooled.reset(KEY, 100), qpos, np.zeros(6))
    ended = jax.device_get(run(schooled, state, 1)[0])
    assert np.flatnonzero(ended.last_episode.ended_by["off"]).tolist() == [5, 10]
    assert not ended.terminated[np.array([5, 10])].any()


def test_a_stored_start_stays_where_it_was_and_knows_its_patch():
    env = on_terrain()
    start = env.reset(KEY, 8)
    bank = mr.StartBank(qpos=start.qpos, qvel=start.qvel)
    again = env.replace(starts=bank).reset(KEY, 8, start_ids=bank.ids)
    for name in ("qpos", "terrain_kind", "terrain_level"):
        np.testing.assert_array_equal(getattr(again, name), getattr(start, name))


def test_a_scan_mirrors_from_left_to_right():
    task = mr.load_task("quadruped_rough", {"model.terrain.levels": 1})
    seen = {"scan": T.height_scan("trunk", (0.2, 0.3)), "z": T.height("trunk")}
    mirror = mr.Mirror(mr.Env(task.replace(observations={"policy": seen})))
    image = mirror.obs({"policy": jnp.arange(13.0)})["policy"]
    np.testing.assert_allclose(
        image, [*np.arange(12).reshape(3, 4)[:, ::-1].ravel(), 12], atol=1e-4
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {
                "curricula": {"levels": T.terrain_level("ball")},
                "metrics": {"linvel_error": T.constant()},
            },
            "Put this term at curricula.terrain",
        ),
        ({"events": {"a": T.randomize("geom_pos", "floor", add=(0, 1))}}, "all envs share"),
        ({"recorders": {"a": T.height_scan("ball", spacing=1e-3)}}, "limit is 10,000"),
        ({"recorders": {"a": T.height_scan("ball", spacing=0)}}, "positive spacing"),
    ],
)
def test_mistakes_are_refused(fields, message):
    with pytest.raises(mr.InputError, match=message):
        on_terrain(**fields)


def test_a_term_that_needs_a_terrain_says_so():
    with pytest.raises(mr.InputError, match="has no terrain"):
        mr.Env(mr.Task(BALL, terminations={"off": T.off_terrain("ball")}))


def test_a_saved_recording_shows_the_terrain_and_the_scans_points(tmp_path):
    overlays = {"scan": T.draw_height_scan("ball", (0.8, 0.4), 0.4, radius=0.05)}
    env = on_terrain(terrain=mr.Terrain(["waves"], 1, 4.0, border=0), overlays=overlays)
    mr.Recording(env, run(env, env.reset(KEY, 1), 1)[1]).save(tmp_path / "walk.npz")
    episode = mr.Recording.load(tmp_path / "walk.npz").episode(0)
    above = mr.Camera(lookat=episode.qpos[0, :3], distance=3, azimuth=90, elevation=-90)
    with mr.Renderer(
        episode.model, width=41, height=41, renderer="rays", overlays=True
    ) as renderer:
        depth, rgb = (renderer.render(episode, above, mode=x, envs=0) for x in ("depth", "rgb"))
    slopes = np.linspace(-20, 20, 41) / 20.5 * np.tan(np.radians(22.5))
    xy = episode.qpos[0, :2] + np.c_[slopes * depth[5], slopes[35] * depth[5]]
    np.testing.assert_allclose(episode.qpos[0, 2] + 3 - depth[5], ground(env.model, xy), atol=1e-3)
    assert np.ptp(depth[5]) > 0.02 and (rgb[..., 0] > 2.0 * rgb[..., 2]).sum() >= 6


def test_a_model_whose_terrain_has_a_newer_format_is_refused():
    (spec,) = mr.Scene(box(), terrain=mr.Terrain(["flat"], levels=1, patch_size=1.0)).build()
    (layout,) = spec.texts
    layout.data = layout.data.replace('"version": 1', '"version": 2, "tilt": 0.1')
    with pytest.raises(mr.InputError, match=r"terrain of format 2.*Upgrade mjxroll"):
        mr.Env(mr.Task(spec))
