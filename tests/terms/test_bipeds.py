"""The terms for bipeds, against C MuJoCo stepping the same flailing robot."""

import jax
import mujoco
import numpy as np
import pytest
from biped import BIPED
from episodes import without_resets
from toys import KEY, box, forwarded

import mjxroll as mr
from mjxroll import terms as T

FEET, STEPS = ["l_sole", "r_sole"], 45
VELOCITY = np.array([0.5, -0.2, 0.3])
TERMS = {
    "clock": T.command("clock"),
    "contact": T.gait_contact("clock", bodies=FEET, duty=0.6),
    "together": T.gait_contact("clock", bodies=FEET, offsets=[0.25, 0.25], duty=0.6),
    "swing": T.gait_swing("clock", FEET, height=0.1, std=0.2, duty=0.6),
    "air": T.feet_air_time(bodies=FEET, least=0.0, most=1.0),
    "landing": T.feet_landing_cost(bodies=FEET, allowed=20.0),
    "slip": T.feet_slip_cost(bodies=FEET),
    "alternate": T.feet_alternate(*FEET, kind="body"),
    "floor": T.gait_contact("clock", bodies=FEET, against="floor", duty=0.6),
    "self": T.self_collision_cost("hips"),
    "on_right": T.contact_force_world(bodies="l_sole|l_shin", against_subtree="r_thigh"),
    "heading": T.linvel_heading("hips"),
    "error": T.linvel_error("hips", "go", frame="heading"),
    "yaw": T.track_yaw_rate("hips", "go", frame="heading"),
    "6d": T.rotation_6d(T.quat_world("hips|l_sole")),
}


def actions():
    time, result = np.arange(STEPS) * 0.02, np.zeros((STEPS, 8))
    for leg, wave in enumerate((np.sin(20 * time), -np.sin(20 * time))):
        result[:, 4 * leg : 4 * leg + 3] = np.outer(np.maximum(wave, 0), [-0.5, 0, 1.0])
        result[25:, 4 * leg + 1] = (-0.5, 0.5)[leg]  # the legs then knock together
    return result


def forces_in(model, qpos, qvel, ctrl):
    """From C MuJoCo: the `[substep, on body, from body, 3]` forces of one control step."""
    data, force = mujoco.MjData(model), np.zeros(6)
    data.qpos[:], data.qvel[:], data.ctrl[:] = qpos, qvel, ctrl
    forces = np.zeros((4, model.nbody, model.nbody, 3))
    for substep in forces:
        mujoco.mj_step(model, data)
        for index, contact in enumerate(data.contact):
            mujoco.mj_contactForce(model, data, index, force)
            first, second = model.geom_bodyid[contact.geom]
            substep[second, first] += (world := force[:3] @ contact.frame.reshape(3, 3))
            substep[first, second] -= world
    return forces


def flailed(terms, backend="native"):
    commands = {"go": T.constant(VELOCITY.tolist()), "clock": T.gait_clock(0.5, command="go")}
    env = mr.Env(
        mr.Task(BIPED, 0.02, commands=commands, recorders=terms | {"qvel": T.data_field("qvel")}),
        backend,
    )
    _, traj = jax.device_get(without_resets(env).chunk_step(env.reset(KEY), actions()))
    got = traj.extras
    before = zip(traj.qpos, [np.zeros(env.model.nv), *got["qvel"]], actions(), strict=False)
    return env.model, traj, got, np.array([forces_in(env.model, *each) for each in before])


@pytest.fixture(scope="module")
def flailing():
    return flailed(TERMS)


def test_feet_of_several_geoms_land_once_and_keep_to_the_clock(flailing):
    model, traj, got, forces = flailing
    feet = [model.body(name).id for name in FEET]
    net = np.linalg.norm(forces[:, :, feet].sum(axis=3), axis=-1)
    down, aloft, was_down = net.max(axis=1) > 1, np.zeros(2), np.ones(2, bool)
    on_floor = np.linalg.norm(forces[:, :, feet, 0], axis=-1).max(axis=1) > 1
    assert (on_floor != down).any()
    cycles = np.arctan2(*got["clock"].T) / (2 * np.pi)
    np.testing.assert_allclose(np.diff(cycles) % 1, 0.02 / 0.5, atol=1e-5)
    for step, now in enumerate(down):
        data = forwarded(model, traj.next_qpos[step], got["qvel"][step])
        phase = (cycles[step] + np.array([0, 0.5])) % 1
        target = 0.05 + 0.1 * np.sin(np.pi * np.maximum(phase - 0.6, 0) / 0.4)
        velocities = np.zeros((2, 6))
        for foot, velocity in zip(feet, velocities, strict=True):
            mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, foot, velocity, 0)
        expected = {
            "contact": np.mean(now == (phase < 0.6)),
            "floor": np.mean(on_floor[step] == (phase < 0.6)),
            "together": np.mean(now == ((cycles[step] + 0.25) % 1 < 0.6)),
            "swing": np.exp(-np.sum((data.xpos[feet, 2] - target) ** 2) / 0.04),
            "air": np.sum(aloft[now]),
            "landing": np.sum(np.maximum(net[step].max(axis=0) - 20, 0)[now & ~was_down]),
            "slip": np.sum(velocities[net[step, -1] > 1, 3:5] ** 2),
            "alternate": now[0] != now[1],
        }
        for name, value in expected.items():
            assert got[name][step] == pytest.approx(float(value), rel=2e-3, abs=1e-4), (name, step)
        aloft, was_down = np.where(now, 0, aloft + 0.02), now
    assert all(np.ptp(got[name]) > 0.01 for name in expected)


def test_the_heading_frame_is_level_and_six_numbers_are_two_columns(flailing):
    model, traj, got, _ = flailing
    for step, qvel in enumerate(got["qvel"]):
        data = forwarded(model, traj.next_qpos[step])
        axes = np.array([data.body(name).xmat.reshape(3, 3) for name in ("hips", "l_sole")])
        x, y = axes[0, :2, 0] / np.linalg.norm(axes[0, :2, 0])
        heading = np.array([[x, y, 0], [-y, x, 0], [0, 0, 1]]) @ qvel[:3]
        expected = {
            "heading": [heading],
            "error": np.linalg.norm((heading - VELOCITY)[:2]),
            "yaw": np.exp(-4 * ((axes[0] @ qvel[3:6])[2] - VELOCITY[2]) ** 2),
            "6d": np.hstack([axes[:, :, 0], axes[:, :, 1]]),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(got[name][step], value, atol=1e-5, err_msg=name)
    assert axes[0, 2, 2] < 0.95  # it has tilted, so that its own frame differs


@pytest.mark.parametrize("backend", ["native", "mjx", "warp"])
def test_contacts_within_the_robot_leave_out_the_floor(backend, flailing):
    terms = {name: TERMS[name] for name in ("self", "on_right")}
    model, _, got, forces = flailing if backend == "native" else flailed(terms, backend)
    own = np.linalg.norm(forces[:, :, 1:, 1:], axis=-1).sum(axis=3).max(axis=1)
    is_clear = ((own == 0) | (own > 5)).all(axis=1)
    np.testing.assert_array_equal(got["self"][is_clear], (own > 1).sum(axis=1)[is_clear])
    left = [model.body(name).id for name in ("l_shin", "l_sole")]
    expected = forces[:, :, left, model.body("r_thigh").id :].sum(axis=3).mean(axis=1)
    np.testing.assert_allclose(got["on_right"], expected, atol=0.5, rtol=0.02)
    assert got["self"][:20].max() == 0 and got["self"].max() >= 2 and np.abs(expected).max() > 20


def test_the_clock_starts_at_random_stops_for_standing_and_mirrors_by_half_a_cycle():
    commands = {"go": T.velocity(standing_share=0.5), "clock": T.gait_clock(command="go")}
    seen = {"policy": {"clock": T.command("clock")}, "swing": {"x": T.gait_swing("clock", FEET)}}
    seen["own"] = {"x": T.touching(bodies=FEET, against_subtree="hips")}
    env = mr.Env(mr.Task(BIPED, 0.02, commands=commands, observations=seen))
    state = jax.device_get(env.reset(KEY, 64))
    clock, moving = np.array(state.obs["policy"]), np.array(state.commands["go"]).any(axis=1)
    np.testing.assert_allclose(np.linalg.norm(clock, axis=1), moving, atol=1e-6)
    np.testing.assert_allclose(state.obs["swing"][~moving], 1, atol=1e-6)
    assert clock[moving].std(axis=0).min() > 0.5 and 16 < moving.sum() < 48
    image = mr.Mirror(env).obs({"policy": clock, "own": np.array([1.0, 0.0])})
    np.testing.assert_allclose(image["policy"], -clock, atol=1e-6)
    np.testing.assert_allclose(image["own"], [0, 1], atol=1e-6)


def test_a_foot_rests_at_its_start_height_over_a_terrain_whose_floor_is_lower():
    low = BIPED.replace('size="0 0 1"', 'size="0 0 1" pos="0 0 -1"').replace("0 0 0.7", "0 0 -0.3")
    commands = {"go": T.constant([0.0] * 3), "clock": T.gait_clock(command="go")}
    terms = {"commands": commands, "observations": {"policy": {"x": T.gait_swing("clock", FEET)}}}
    env = mr.Env(mr.Task(mr.Scene(low, terrain=mr.Terrain(["stairs"], 1, 4.0, border=0)), **terms))
    assert env.reset(KEY).obs["policy"] == pytest.approx(1, abs=1e-5)
    with pytest.raises(mr.InputError, match="Give `rest`"):
        mr.Env(mr.Task(mr.Scene(variants=[BIPED, BIPED.replace("0 0 0.7", "0 0 0.8")]), **terms))


@pytest.mark.parametrize(
    ("model", "feet", "is_level"),
    [
        (mr.Scene(BIPED, pose={".*_(hip|ankle)_pitch": -0.3, ".*_knee_pitch": 0.6}), FEET, True),
        (BIPED.replace('knee_pitch" axis', 'knee_pitch" range="-130 0" axis'), FEET, True),
        (mr.load_task("quadruped").model, ["FL", "FR", "RL", "RR"], False),
        (
            mr.Scene(BIPED, pose={".*_(hip|ankle)_pitch": -0.3, ".*_knee_pitch": 0.6}),
            ["l_heel", "r_heel"],
            False,
        ),
    ],
    ids=["bent", "straight", "point feet", "geoms"],
)
def test_a_lift_takes_each_foot_straight_up_along_the_arc(model, feet, is_level):
    seen = {"policy": {"x": T.gait_lift("clock", feet, height=0.06, duty=0.6)}}
    env = mr.Env(mr.Task(model, 0.02, commands={"clock": T.gait_clock()}, observations=seen))
    state, data = jax.device_get(env.reset(KEY, 64)), mujoco.MjData(env.model)
    kind = data.body if is_level else data.site if env.model.nsite else data.geom
    frames = list(map(kind, feet))

    def poses(offsets):
        data.qpos[:] = state.qpos[0]
        data.qpos[7:] += offsets
        mujoco.mj_kinematics(env.model, data)
        low, high = env.model.jnt_range[1:].T
        assert np.all((low == high) | ((low <= data.qpos[7:]) & (data.qpos[7:] <= high + 1e-6)))
        return np.array([[*each.xpos, *each.xmat] for each in frames])

    moved = np.array([poses(each) for each in np.array(state.obs["policy"])]) - poses(0)
    phase = np.arctan2(*np.array(state.commands["clock"]).T) / (2 * np.pi)
    cycles = (phase[:, None] + np.arange(len(feet)) / len(feet)) % 1
    arc = 0.06 * np.sin(np.pi * np.maximum(cycles - 0.6, 0) / 0.4)
    assert arc.max(axis=0).min() > 0.055
    np.testing.assert_allclose(moved[..., 2], arc, atol=4e-3)
    np.testing.assert_allclose(moved[..., :2], 0, atol=2e-3)
    assert not is_level or np.abs(moved[..., 3:]).max() < 0.02


def test_a_start_before_the_events_keeps_their_noise():
    def started(**order):
        command = T.start_at(T.constant([0.3]), joints="l_knee_pitch", **order)
        events = {"noise": T.reset_joints("l_knee_pitch", pos=(0.1, 0.1))}
        return mr.Env(mr.Task(BIPED, commands={"knee": command}, events=events)).reset(KEY).qpos[9]

    assert (started(), started(before_events=True)) == pytest.approx((0.3, 0.4))


@pytest.mark.parametrize(
    ("model", "term", "message"),
    [
        (BIPED, T.gait_contact("go", bodies=FEET), "not a gait_clock"),
        (BIPED, T.gait_contact("clock", bodies=FEET, duty=60), "between 0 and 1"),
        (BIPED, T.gait_swing("clock", FEET, offsets=[0, 0.3, 0.6]), "3 values for 2"),
        (BIPED, T.gait_lift("clock", FEET, "l_.*"), "cannot raise 'r_sole'"),
        (BIPED, T.gait_lift("clock", FEET, height=8), "cannot raise 'l_sole'"),
        (BIPED, T.gait_lift("clock", FEET, height=0), "above 0"),
        (mr.Scene(variants=[BIPED, BIPED]), T.gait_lift("clock", FEET), "different legs"),
        (BIPED, T.gait_clock(0.0), "two control steps"),
        (BIPED, T.feet_slip_cost(), "exactly one of geoms, bodies"),
        (BIPED, T.touching("l_toe", against="floor", against_subtree="hips"), "at most one"),
        (BIPED, T.rotation_6d(T.pos_world("hips")), "Give quaternions"),
        (box(), T.self_collision_cost("box"), "would always be 0"),
    ],
    ids=range(12),
)
def test_mistakes_are_refused(model, term, message):
    commands = {"go": T.velocity(), "clock": T.gait_clock()}
    with pytest.raises(mr.InputError, match=message):
        mr.Env(mr.Task(model, commands=commands, recorders={"x": term}))
