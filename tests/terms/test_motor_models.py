"""Gains, limits and delays of motor models and servos, and the warnings about them."""

import warnings

import mujoco
import numpy as np
import pytest
from episodes import step_episode
from toys import ARM, BACKENDS, KEY, SERVO_ARM, forwarded, run, watching

import mjxroll as mr
from mjxroll import terms as T

DEFAULT = np.array([0.1, -0.5, 0.9])
MIXED_ARM = ARM.replace('<motor name="b"', '<position kp="20" kv="0.5" name="b"')


@pytest.mark.parametrize("backend", BACKENDS)
def test_setpoints_are_late_by_each_episodes_own_substeps_with_each_envs_own_gains(backend):
    actions = {
        "pd": T.pd(T.delay_substeps(T.position_action("a"), (0, 6)), 30.0, 0.5, effort_limit=9.0),
        "servo": T.delay_substeps(T.position_action("b"), 3),
    }
    events = {"gains": T.randomize_gains("a", kp=(0.5, 2.0), kv=(0.5, 2.0))}
    task = mr.Task(MIXED_ARM, dt=0.02, episode_seconds=0.08, actions=actions, events=events)
    env, goals = mr.Env(task, backend), np.random.default_rng(0).uniform(-0.5, 0.5, (4, 2))

    def simulated(lag, kp, kv):
        data = forwarded(env.model, DEFAULT)
        for substep in range(16):
            a, b = (
                DEFAULT[joint] + (goals[(substep - late) // 4, joint] if substep >= late else 0)
                for joint, late in enumerate((lag, 3))
            )
            torque = 30 * kp * (a - data.qpos[0]) - 0.5 * kv * data.qvel[0]
            data.ctrl[:] = 0, np.clip(torque, -9, 9) / 2, b
            mujoco.mj_step(env.model, data)
        return data.qpos

    state, lags = env.reset(KEY, 24), []
    for _ in range(2):
        factors = np.asarray(state.model["jnt_gain_scale"][:, 0])
        assert factors.std(axis=0).min() > 0.2
        for goal in goals:
            state, step = env.transition(state, np.tile(goal, (24, 1)))
        for qpos, (kp, kv) in zip(np.asarray(step.next_qpos), factors, strict=True):
            errors = [np.abs(qpos - simulated(lag, kp, kv)).max() for lag in range(7)]
            assert min(errors) < 1e-5
            lags.append(int(np.argmin(errors)))
    assert set(lags) == set(range(7)) and lags[:24] != lags[24:]


def test_a_curve_for_some_joints_leaves_the_others_free():
    motor = T.dc_motor(T.effort_action(), {"a|b": 4.0}, {"a|c": 10.0}, effort_limit={"c": 7.0})
    env = watching(ARM, {"torque": T.joint_torque()}, actions={"arm": motor})
    speeds = np.array([[5.0, 5.0, 10.0], [-5.0, 30.0, 30.0], [15.0, 0.0, -30.0]])
    state = env.set_state(env.reset(KEY, 3), qvel=speeds)
    state = step_episode(
        env, state, np.array([[9.0, 9.0, 6.0], [9.0, 9.0, 9.0], [9.0, -9.0, -1.0]])
    )
    expected = [[2, 4, 6], [6, 4, 7], [-2, -4, -1]]
    np.testing.assert_allclose(state.obs["seen"]["torque"], expected, atol=1e-5)


def servos(attributes):
    return SERVO_ARM.replace('joint="c" gear="3"', f'joint="c" {attributes}')


PD = T.pd(T.position_action(), 5.0, 0.1)
SERVO = {"a": T.position_action()}
SECOND_SERVO = SERVO_ARM.replace("</actuator>", '<position joint="c"/></actuator>')
INTEGRATING = ARM.replace("<motor", "<intvelocity")
SPEEDS = {"a": T.velocity_action("b")}
WARNINGS = [
    (INTEGRATING, SPEEDS, None, "'b' will not.*first pull it"),
    (mr.Scene(INTEGRATING, pose={"b": 0.2}), SPEEDS, T.reset_joints(pos=(0, 1)), "first pull it"),
    (ARM, {"a": T.delay(PD, (0, 2))}, None, r"feedback too.*pd\(delay_substeps\(..., \(0, 2\)"),
    (ARM, {"a": T.delay_substeps(T.dc_motor(PD, 5, 5), 2)}, None, r"around pd\(...\)"),
    (ARM, {"a": T.delay(T.dc_motor(T.effort_action(), 5, 5), 2)}, None, "around dc_motor"),
    (mr.Scene(ARM, actuators={"b": {"delay": 0.01}}), {"a": PD}, None, "'b' have a `delay`"),
    (ARM, {"a": T.pd(T.position_action(), {"a": 5}, 0.1)}, None, "kp leaves out 'b', 'c'"),
    (ARM, {"a": T.pd(T.velocity_action(), 0, {"a|b": 1})}, None, "kv leaves out 'c'"),
    (ARM, {}, T.randomize_gains(kv=(0.5, 2)), "kv has no effect"),
    (ARM, {"a": T.pd(T.velocity_action(), 0, 1)}, T.randomize_gains(kp=(1, 2)), "kp has no effect"),
    (servos('gear="3" inheritrange="1"'), SERVO, None, r"'c' will not.*to \[-6, 6\]"),
    (SECOND_SERVO, SERVO, None, "'c' will not.*Only the first"),
    (mr.Scene(SERVO_ARM, actuators={"c": {"biasprm": [2]}}), SERVO, None, "constant force of 2"),
    (mr.Scene(servos('group="2"'), options={"actuatorgroupdisable": [2]}), SERVO, None, "disabled"),
]


@pytest.mark.parametrize(("model", "actions", "event", "message"), WARNINGS)
def test_what_would_not_work_as_written_is_named_once(model, actions, event, message):
    task = mr.Task(model, actions=actions, events={} if event is None else {"gains": event})
    with pytest.warns(UserWarning, match=message) as said:
        mr.Env(task)
    assert len(said) == 1


def test_a_warning_is_not_repeated_by_the_first_step_and_an_enabled_servo_is_preferred():
    scene = mr.Scene(
        SECOND_SERVO.replace('gear="3"', 'group="2"'),
        actuators={"b": {"biasprm": [2]}},
        options={"actuatorgroupdisable": [2]},
    )
    with pytest.warns(UserWarning, match="constant force"):
        env = mr.Env(mr.Task(scene, actions=SERVO))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        state, _ = run(env, env.reset(KEY), 1)
    np.testing.assert_allclose(np.asarray(state.sim["ctrl"])[[0, 3]], [0, 0.9])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"actions": {"a": T.pd(T.effort_action(), 1, 1)}}, "needs position or velocity"),
        ({"actions": {"a": T.dc_motor(T.position_action(), 1, 1)}}, "needs effort"),
        ({"actions": {"a": T.velocity_action()}}, "has a motor"),
        ({"actions": {"a": T.dc_motor(T.effort_action(), 1, {"a": 0})}}, "no_load_speed is 0"),
        ({"actions": {"a": T.pd(T.position_action(), 1, 1, effort_limit=-5)}}, "limit is -5"),
        ({"actions": {"a": T.delay_substeps(T.effort_action(), (3, 1))}}, "substeps is 1"),
        ({"actions": {"a": T.delay(T.delay_substeps(T.effort_action(), 1), 2)}}, "Swap the two"),
        ({"actions": {"a": T.smooth(T.delay_substeps(T.effort_action(), 1), 0.5)}}, "Swap the"),
        ({"events": {"e": T.randomize_gains(kp=(-0.2, 0.2))}}, "Give factors"),
    ],
)
def test_refusals_name_only_terms_that_exist(fields, message):
    with pytest.raises(mr.InputError, match=message) as refusal:
        mr.Env(mr.Task(ARM, **fields))
    named = {word.split("(")[0] for word in str(refusal.value).split() if "(...)" in word}
    assert named <= set(T.__all__)


def test_a_scenes_delay_can_be_drawn_for_each_env():
    scene = mr.Scene(SERVO_ARM, actuators={"a": {"delay": 0.02}})
    events = {"late": T.randomize("actuator_delay", "a", set=(0.0, 0.02))}
    task = mr.Task(scene, dt=0.03, actions={"a": T.position_action("a")}, events=events)
    env = mr.Env(task)
    state = step_episode(env, env.reset(KEY, 16), np.ones((16, 1)))
    lags = np.ceil(np.asarray(state.model["actuator_delay"][:, 1]) / 0.005)
    assert set(lags) == {1, 2, 3, 4}
    model = mujoco.MjModel.from_xml_string(SERVO_ARM)
    for lag, qpos in zip(lags, np.asarray(state.qpos), strict=True):
        data = forwarded(model, DEFAULT)
        for substep in range(6):
            data.ctrl[1] = 2 * (DEFAULT[0] + (substep >= lag))
            mujoco.mj_step(model, data)
        np.testing.assert_allclose(qpos, data.qpos, atol=1e-5)
