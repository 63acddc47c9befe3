"""Observation terms, against MuJoCo's own functions."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from episodes import run_episode
from toys import (
    ARM,
    BACKENDS,
    KEY,
    SLIDER,
    box,
    counter_task,
    forwarded,
    run,
    step_number,
    watching,
)

import mjxroll as mr
from mjxroll import terms as T

# The centre of mass is away from the body's origin, and a second body hangs from the first.
TUMBLER = """
<mujoco>
  <worldbody>
    <body name="base" pos="0 0 1">
      <freejoint name="root"/>
      <geom type="box" pos="0.2 0.1 -0.1" size="0.1 0.2 0.3" contype="0"/>
      <site name="imu" pos="0.3 0 0.1" euler="20 30 40"/>
      <body name="limb" pos="0 0.4 0">
        <joint name="hinge"/><geom pos="0.1 0 0" size="0.1" contype="0"/>
      </body>
    </body>
  </worldbody>
</mujoco>
"""
QPOS = np.array([0.1, 0.2, 1.0, *(np.array([3.0, 1, -2, 1]) / np.sqrt(15)), 0.4])
QVEL = np.array([1.0, -2.0, 0.5, 3.0, -1.0, 2.0, 1.5])


def test_velocities_in_each_frame_match_mj_object_velocity():
    elements = {"base": ("bodies", "XBODY"), "limb": ("bodies", "XBODY"), "imu": ("sites", "SITE")}
    names = (
        "angvel_world",
        "linvel_world",
        "angvel_local",
        "linvel_local",
        "pos_world",
        "quat_world",
        "projected_gravity",
    )
    terms = {f"{e} {n}": getattr(T, n)(**{k: e}) for e, (k, _) in elements.items() for n in names}
    terms["seen from imu"] = T.pos_in_frame(T.pos_world("limb"), site="imu")
    terms["turned from imu"] = T.quat_in_frame(T.quat_world("limb"), site="imu")
    terms["sensed pos"] = T.measure("framepos", "limb", kind="body", reference="base")
    terms["sensed gyro"] = T.measure("gyro", "imu")
    terms["com"] = T.com_world("base")
    env = watching(TUMBLER, terms)
    seen = jax.device_get(env.set_state(env.reset(KEY), QPOS, QVEL).obs["seen"])
    data = forwarded(env.model, QPOS, QVEL)

    def check(name, expected):
        np.testing.assert_allclose(seen[name].ravel(), expected, atol=1e-5, err_msg=name)

    def quat_of(matrix):
        quat = np.zeros(4)
        mujoco.mju_mat2Quat(quat, matrix.ravel())
        return quat * np.sign(quat[0])

    for name, (kind, object_type) in elements.items():
        element = data.body(name) if kind == "bodies" else data.site(name)
        for local, frame in enumerate(("world", "local")):
            velocity, mj_type = np.zeros(6), getattr(mujoco.mjtObj, f"mjOBJ_{object_type}")
            mujoco.mj_objectVelocity(env.model, data, mj_type, element.id, velocity, local)
            check(f"{name} angvel_{frame}", velocity[:3])
            check(f"{name} linvel_{frame}", velocity[3:])
        check(f"{name} pos_world", element.xpos)
        check(f"{name} quat_world", quat_of(element.xmat))
        check(f"{name} projected_gravity", -element.xmat[6:])
    imu, base, limb = data.site("imu"), data.body("base"), data.body("limb")
    check("seen from imu", (limb.xpos - imu.xpos) @ imu.xmat.reshape(3, 3))
    check("turned from imu", quat_of(imu.xmat.reshape(3, 3).T @ limb.xmat.reshape(3, 3)))
    check("sensed pos", (limb.xpos - base.xpos) @ base.xmat.reshape(3, 3))
    check("sensed gyro", seen["imu angvel_local"][0])
    check("com", base.subtree_com)


@pytest.mark.parametrize("frame", ["world", "local"])
def test_writing_back_what_was_read_changes_nothing(frame):
    @mr.term(when="reset")
    def tumble(s):
        return mr.Patch(qpos=QPOS, qvel=QVEL)

    @mr.term(when="reset")
    def write_back(s):
        base = s.bodies("base")
        names = ("xpos", "xquat", f"linvel_{frame}", f"angvel_{frame}")
        return mr.Patch(qvel=s.qvel.at[:6].set(0)) | base.set(
            **{n: getattr(base, n) for n in names}
        )

    state = mr.Env(mr.Task(TUMBLER, events={"a": tumble(), "b": write_back()})).reset(KEY)
    np.testing.assert_allclose(state.obs["policy"], [*QPOS, *QVEL], atol=1e-5)


def test_a_pattern_skips_a_free_joint_which_its_name_reaches():
    seen = watching(TUMBLER, {"all": T.joint_pos(), "root": T.joint_pos("root")}).observation_spec
    assert (seen["seen"]["all"].shape, seen["seen"]["root"].shape) == ((1,), (1, 7))


def test_groups_are_joined_in_the_order_written():
    groups = {
        "policy": {"z": T.constant([1.0, 2.0]), "a": step_number()},
        "critic": {"x": T.constant()},
    }
    obs = mr.Env(mr.Task(SLIDER, observations=groups)).reset(KEY).obs
    assert obs["policy"].tolist() == [1, 2, 0] and obs["critic"].tolist() == [1]


def test_history_and_delay_start_full_and_advance_once_a_step_in_every_episode():
    groups = {
        "history": {"x": T.history(step_number(), 3)},
        "delay": {"x": T.delay(step_number(), 2)},
    }
    env = mr.Env(counter_task(5, observations=groups))
    _, traj = run(env, env.reset(KEY), 10)
    assert (
        traj.obs["history"].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]] * 2
    )
    assert traj.obs["delay"][:, 0].tolist() == [0, 0, 0, 1, 2] * 2
    assert traj.next_obs["history"][4].tolist() == [3, 4, 5]


def test_a_random_delay_is_drawn_for_each_episode_and_then_kept():
    env = mr.Env(counter_task(6, observations={"policy": {"x": T.delay(step_number(), (1, 3))}}))
    _, traj = run(env, env.reset(KEY, 40), 12)
    lags = np.arange(1, 7) - traj.next_obs["policy"].reshape(40, 2, 6)
    assert (lags[..., 3:] == lags[..., 3:4]).all() and set(lags[..., -1].ravel()) == {1, 2, 3}
    assert (lags[:, 0, -1] != lags[:, 1, -1]).any()


def test_noise_has_its_distribution_a_bias_lasts_an_episode_and_one_switch_stops_all():
    zero = T.constant(0.0)
    terms = {name: T.noise(zero, **{name: 0.5}) for name in ("std", "uniform", "bias")}
    env = watching(SLIDER, terms, episode_seconds=0.03)
    state = env.reset(KEY, 1000)
    seen = run(env, state, 6)[1].obs["seen"]
    assert seen["std"].std() == pytest.approx(0.5, rel=0.05) and abs(seen["std"].mean()) < 0.03
    assert (seen["uniform"].min(), seen["uniform"].max()) == pytest.approx((-0.5, 0.5), abs=0.01)
    assert (np.diff(seen["std"]) != 0).all() and abs(seen["bias"]).max() <= 0.5
    assert ((np.diff(seen["bias"]) != 0) == [False, False, True, False, False]).all()
    silent = run(env, env.reset(KEY, 1000, tune={"noise": 0}), 2)[1].obs["seen"]
    assert not any(values.any() for values in silent.values())


def test_a_models_own_sensor_and_this_envs_model_can_be_seen():
    terms = {
        "elbow": T.sensor("elbow"),
        "mass": T.model_field("body_mass", 3),
        "t": T.episode_progress(),
    }
    env = watching(
        ARM, terms, episode_seconds=0.02, events={"m": T.randomize_mass("hand", set=(3.0, 3.0))}
    )
    state, _ = run_episode(env, env.reset(KEY), 1)
    assert [x.item() for x in state.obs["seen"].values()] == pytest.approx(
        [float(state.qpos[1]), 3, 0.25]
    )


@pytest.fixture(scope="module", params=BACKENDS)
def dropped(request):
    touching = T.touching(geoms="box")
    terms = {
        "touching": touching,
        "force": T.contact_force_world(bodies="box", against="floor"),
        "on floor": T.contact_force_world(geoms="floor"),
        "air": T.air_time(touching),
        "down": T.contact_time(touching),
        "rays": T.ray_distances(
            "box", directions=[[0, 0, -1], [1, 0, -1], [0, 0, 1]], max_distance=4
        ),
    }
    return watching(box(), terms, request.param, dt=0.1)


def test_a_resting_two_kilogram_box_presses_with_its_weight(dropped):
    seen = run_episode(dropped, dropped.reset(KEY), 4)[0].obs["seen"]
    np.testing.assert_allclose(seen["force"], [[0, 0, 19.62]], atol=0.02)
    np.testing.assert_allclose(seen["on floor"], [[0, 0, -19.62]], atol=0.02)


def test_air_and_contact_time_count_whole_steps(dropped):
    state = dropped.set_state(dropped.reset(KEY), qpos=[0, 0, 0.7, 1, 0, 0, 0])
    seen = run_episode(dropped, state, 5)[1].next_obs["seen"]
    np.testing.assert_allclose(seen["air"][:, 0], [0.1, 0.2, 0.3, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(seen["down"][:, 0], [0, 0, 0, 0.1, 0.2], rtol=1e-6)


def test_rays_measure_to_other_bodies_and_stop_at_their_limit(dropped):
    state = dropped.set_state(dropped.reset(KEY), qpos=[2, 0, 1, 1, 0, 0, 0])
    np.testing.assert_allclose(state.obs["seen"]["rays"], [1, np.sqrt(2), 4], atol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("split", [False, True], ids=["one call", "substep by substep"])
def test_a_bounce_wholly_inside_one_control_step_is_seen(backend, split):
    @mr.term
    def last_force(s):
        return jnp.linalg.norm(s.geoms("box").contacts().force)

    bouncy = box(height=0.15, geom='solref="-20000 0" priority="1"').replace('type="box"', "")
    env = watching(
        bouncy,
        {"touching": T.touching(geoms="box"), "last": last_force()},
        backend,
        dt=0.1,
        events={"throw": T.reset_root("box", linvel=([0, 0, -2], [0, 0, -2]))},
        metrics={"peak": T.episode_max(last_force(), per_substep=split)},
    )
    state, _ = run_episode(env, env.reset(KEY), 1)
    assert (
        state.obs["seen"]["touching"][0] and state.obs["seen"]["last"] == 0 and state.qpos[2] > 0.12
    )
    assert (state.this_episode.metrics["peak"] > 100) == split
