"""MuJoCo's own delays and intervals, against `mj_step`."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, run, watching

import mjxroll as mr
from mjxroll import terms as T

SUBSTEPS = 5
HINGE = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"><flag constraint="disable"/></option>
  <worldbody>
    <body name="b">
      <joint name="j" axis="0 0 1" armature=".05" damping="1"/><geom size=".05"/>
    </body>
  </worldbody>
  <actuator>{}</actuator><sensor>{}</sensor><keyframe>{}</keyframe>
</mujoco>"""
LATE = HINGE.format(
    """<motor joint="j" delay="0.01" nsample="8"/><motor joint="j" delay="0.005" nsample="4"/>
    <motor joint="j" delay="0.007" nsample="6" interp="linear"/>""",
    """<clock interval="0.02" nsample="2"/><clock interval="0.005" nsample="2"/>
    <clock delay="0.004" interval="0.03 -0.004" nsample="3"/>
    <jointvel joint="j" delay="0.006" nsample="5"/>""",
    "",
)


@mr.term
def forces(s):
    return s.data.actuator_force


def stepped_in_c(model, actions):
    data, found = mujoco.MjData(model), []
    for action in actions:
        data.ctrl[:] = action
        mujoco.mj_step(model, data, SUBSTEPS)
        force = data.actuator_force.copy()
        mujoco.mj_forward(model, data)
        found.append(np.r_[force, data.sensordata])
    return np.array(found)


def random_rollout(env, steps):
    state, env = env.reset(KEY, 1), env._for_one_episode()  # which compiles no restart
    _, traj = mr.rollout(env, state, mr.random_policy(env), KEY, steps)
    traj = jax.device_get(traj)
    seen = traj.next_obs["seen"]
    return traj.action[0], np.hstack([seen["forces"][0], seen["sensors"][0]])


def test_delayed_forces_and_readings_are_those_of_mj_step():
    env = watching(LATE, {"forces": forces(), "sensors": T.sensor(".*")}, dt=0.01)
    actions, ours = random_rollout(env, 3000)
    np.testing.assert_allclose(ours, stepped_in_c(env.model, actions), atol=1e-5)


@pytest.mark.warp
def test_on_warp_delays_match_mj_step_and_intervals_follow_the_exact_schedule():
    pytest.importorskip("warp")
    with pytest.warns(UserWarning, match="sensors '#0', '#1', '#2' exactly on the `interval`"):
        env = watching(LATE, {"forces": forces(), "sensors": T.sensor(".*")}, "warp", dt=0.01)
    actions, ours = random_rollout(env, 240)
    in_c = stepped_in_c(env.model, actions)
    delayed, clocks = [0, 1, 2, 6], [3, 4, 5]
    np.testing.assert_allclose(ours[:, delayed], in_c[:, delayed], atol=5e-4)

    ms = 10 * np.arange(1, 241)
    schedule = np.stack([ms // 20 * 20, ms, np.maximum(ms // 30 * 30 - 4, 0)], axis=1) / 1000
    np.testing.assert_allclose(ours[:, clocks], schedule, atol=1e-5)
    # C MuJoCo follows the same schedule until its clock drifts, which is what the warning names.
    np.testing.assert_allclose(in_c[ms < 2000][:, clocks], schedule[ms < 2000], atol=1e-9)
    assert (abs(in_c[:, clocks] - schedule).max(axis=0) > env.model.opt.timestep / 2).all()


def test_a_delay_that_an_event_sets_is_the_one_that_would_be_compiled():
    xml = HINGE.format('<motor joint="j" delay="{}" nsample="9"/>', "<clock/>", "")
    late = T.randomize("actuator_delay", set=(0.008, 0.008))  # float32 rounds this one up
    terms = {"forces": forces(), "sensors": T.sensor(".*")}
    env = watching(xml.format(0.002), terms, dt=0.01, events={"late": late})
    actions, ours = random_rollout(env, 50)
    want = stepped_in_c(mujoco.MjModel.from_xml_string(xml.format(0.008)), actions)
    np.testing.assert_allclose(ours, want, atol=1e-5)


SERVO = HINGE.format(
    '<position joint="j" kp="20" delay="0.04" nsample="30"/>',
    """<jointpos joint="j" delay="0.04" nsample="30"/>
    <framequat objtype="xbody" objname="b" interval="0.05 -0.01" nsample="2"/>""",
    '<key qpos="0.5" {}/>',
)
MOVED = {"events": {"start": T.reset_joints(pos=(-1.0, 1.0))}}


@pytest.mark.parametrize(
    ("ctrl", "fields"),
    [
        ("", {"actions": {"a": T.position_action()}}),
        ("", {"actions": {"a": T.position_action(about="current")}, **MOVED}),
        ('ctrl="0.5"', {}),
    ],
)
def test_a_delayed_servo_holds_every_start_and_its_sensors_read_it(ctrl, fields):
    terms = {"sensors": T.sensor(".*")}
    env = watching(SERVO.format(ctrl), terms, dt=0.02, episode_seconds=0.06, **fields)
    state = env.reset(KEY, 3)
    _, traj = run(env, state, 7, np.full((3, 1), 0.5 if ctrl else 0.0))
    np.testing.assert_allclose(traj.next_qpos, traj.qpos, atol=1e-6)
    angle = traj.qpos[..., 0]
    want = np.stack([angle, np.cos(angle / 2), 0 * angle, 0 * angle, np.sin(angle / 2)], axis=-1)
    np.testing.assert_allclose(traj.obs["seen"]["sensors"], want, atol=1e-6)


def test_placing_an_env_refills_its_history():
    actions = {"a": T.position_action(about="current")}
    env = watching(SERVO.format(""), {"sensors": T.sensor(".*")}, dt=0.02, actions=actions)
    state = env.set_state(run(env, env.reset(KEY, 2), 3)[0], jnp.array([-1.0]), mask=[True, False])
    np.testing.assert_allclose(state.obs["seen"]["sensors"][:, 0], [-1, 0.5], atol=1e-6)
    np.testing.assert_allclose(run(env, state, 3)[0].qpos[:, 0], [-1, 0.5], atol=1e-6)


def test_a_history_too_short_for_its_delay_is_named():
    xml = HINGE.format("", '<jointpos name="late" joint="j" delay="0.02" nsample="4"/>', "")
    with pytest.warns(UserWarning, match="sensor 'late' keeps 4 samples.* nsample to 10"):
        mr.Env(mr.Task(xml), "native")
