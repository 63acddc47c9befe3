"""Action terms and motor models."""

import mujoco
import numpy as np
import pytest
from episodes import run_episode, step_episode
from toys import ARM, BACKENDS, KEY, SERVO_ARM, SLIDER, forwarded, run, watching

import mjxroll as mr
from mjxroll import terms as T

DEFAULT = np.array([0.1, -0.5, 0.9])


def controls(model, actions, action, **fields):
    """The env, and `ctrl` after one step, by the name of the joint that it drives."""
    env = mr.Env(mr.Task(model, actions=actions, **fields))
    ctrl = step_episode(env, env.reset(KEY), np.array(action, float)).sim["ctrl"]
    return env, {env.model.actuator(i).name: float(value) for i, value in enumerate(ctrl)}


def test_action_and_observation_i_are_the_lists_joint_i_whatever_the_models_orders():
    order = ["c", "b", "a"]
    terms = {"pos": T.joint_pos(order), "torque": T.joint_torque(order), "all": T.joint_pos(".*")}
    env = watching(ARM, terms, actions={"arm": T.effort_action(order)})
    state = step_episode(env, env.reset(KEY), np.array([1.0, 2.0, 3.0]))
    seen = state.obs["seen"]
    np.testing.assert_allclose(seen["torque"], [1, 2, 3], atol=1e-6)
    assert (
        seen["pos"].tolist() == state.qpos[::-1].tolist()
        and seen["all"].tolist() == state.qpos.tolist()
    )


def test_terms_share_the_action_in_the_order_written_with_values_by_pattern():
    actions = {
        "z": T.position_action("c", about="zero", scale=2.0, offset=0.5, clip_action=True),
        "a": T.position_action("a|b", scale={".*": 0.1, "b": 3.0}, clip={"b": (-1.0, 1.0)}),
    }
    env, ctrl = controls(SERVO_ARM, actions, [-7.0, 2.0, 1.0])
    assert ctrl == pytest.approx({"c": 3 * -1.5, "a": 2 * (0.1 + 0.2), "b": 1.0})  # times the gear
    assert "[0:1] c" in env.describe() and "[1:3] a, b" in env.describe()


def test_relative_targets_start_from_where_the_joint_is():
    env = mr.Env(mr.Task(SERVO_ARM, actions={"b": T.position_action("b", about="current")}))
    state = env.set_state(env.reset(KEY), qpos=[0.0, 0.7, 0.0])
    assert step_episode(env, state, np.array([0.2])).sim["ctrl"][2] == pytest.approx(0.9)


def test_velocity_targets_and_normalised_ctrl():
    servos = ARM.replace("<motor", '<velocity kv="1" ctrlrange="-4 8"')
    actions = {"a": T.velocity_action("a", scale=1.5), "rest": T.ctrl(["b", "c"], normalized=True)}
    assert controls(servos, actions, [1, -1, 0.5])[1] == pytest.approx({"a": 3, "b": -4, "c": 5})


def test_bin_k_of_n_gives_two_k_over_n_minus_one_less_one():
    env = mr.Env(mr.Task(ARM, actions={"all": T.ctrl(bins=[2, 3, 5])}))
    assert env.action_bins.tolist() == [2, 3, 5] and env.action_high.tolist() == [1, 2, 4]
    state = step_episode(env, env.reset(KEY, 2), np.array([[0, 1, 1], [1, 2, 3]]))
    assert state.sim["ctrl"].tolist() == [[-1, 0, -0.5], [1, 1, 0.5]]
    drawn = mr.random_policy(env)({"policy": np.zeros((500, 6))}, KEY)
    assert [set(column.tolist()) for column in drawn.T] == [set(range(n)) for n in (2, 3, 5)]


def test_a_delayed_action_is_neutral_at_first_in_every_episode():
    env = watching(
        SLIDER,
        {"ctrl": T.data_field("ctrl")},
        episode_seconds=0.04,
        actions={"push": T.delay(T.effort_action(bins=3), 2)},
    )
    _, traj = run(env, env.reset(KEY), 8, np.array([2]))
    assert traj.next_obs["seen"]["ctrl"][:, 0].tolist() == [0, 0, 1, 1] * 2


def test_a_smoothed_action_moves_a_share_of_the_way_each_step():
    env = watching(
        SLIDER,
        {"ctrl": T.data_field("ctrl")},
        actions={"a": T.smooth(T.noise(T.effort_action(), std=0.0))},
    )
    _, traj = run_episode(env, env.reset(KEY), 3, np.array([4.0]))
    assert traj.next_obs["seen"]["ctrl"][:, 0].tolist() == [2, 3, 3.5]


@pytest.mark.parametrize("backend", BACKENDS)
def test_pd_and_a_dc_motor_run_on_every_substep_with_a_target_delayed_by_whole_steps(backend):
    target = T.delay(T.position_action(), 1)
    motor = T.dc_motor(T.pd(target, kp=30.0, kv={".*": 0.5, "c": 0.1}), 8.0, 4.0, effort_limit=6.0)
    env = mr.Env(mr.Task(ARM, dt=0.02, actions={"arm": motor}), backend)
    action = np.array([1.0, 0.4, -1.0])
    state, _ = run_episode(env, env.reset(KEY), 10, action)

    data = forwarded(env.model, DEFAULT)
    for substep in range(40):
        goal = DEFAULT + (action if substep >= 4 else 0)
        torque = 30 * (goal - data.qpos) - np.array([0.5, 0.5, 0.1]) * data.qvel
        low, high = (np.clip(8 * (side - data.qvel / 4), -6, 6) for side in (-1, 1))
        data.ctrl[:] = (np.clip(torque, low, high) / [2, 1, 3])[[2, 0, 1]]
        mujoco.mj_step(env.model, data)
    np.testing.assert_allclose(state.qpos, data.qpos, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*will sink")
def test_task_space_control_is_damped_least_squares_on_mujocos_jacobian():
    actions = {"tip": T.task_space("tip", scale=0.05, rotation_scale=0.1, damping=0.1)}
    action = np.array([1.0, -0.5, 0.3, 0.0, 0.4, -0.2])
    env, ctrl = controls(SERVO_ARM, actions, action)
    jacobian = np.zeros((6, 3))
    mujoco.mj_jacSite(env.model, forwarded(env.model, DEFAULT), jacobian[:3], jacobian[3:], 0)
    error = action * np.repeat([0.05, 0.1], 3)
    change = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 0.01 * np.eye(6), error)
    np.testing.assert_allclose([ctrl[j] for j in "abc"], (DEFAULT + change) * [2, 1, 3], atol=1e-4)


def test_a_term_of_ones_own_can_give_the_whole_ctrl_or_claim_entries():
    @mr.term
    def doubled(s):
        return 2 * s.action

    @mr.term
    def together(s):
        return s.actuators("a|b").set(ctrl=s.take_action(1, low=0.0, high=9.0))

    assert controls(ARM, {"x": doubled()}, [1, 2, 3])[1] == {"c": 2, "a": 4, "b": 6}
    env, ctrl = controls(ARM, {"x": together()}, [4])
    assert ctrl == {"c": 0, "a": 4, "b": 4} and env.action_high.tolist() == [9]


def test_two_terms_on_one_actuator_warn_and_raw_ctrl_reports_its_range():
    with pytest.warns(UserWarning, match=r"actions\.arm and actions\.hand both set ctrl\[0\]"):
        mr.Env(mr.Task(ARM, actions={"arm": T.effort_action(), "hand": T.effort_action("c")}))
    env = mr.Env(mr.Task(SLIDER, actions={"raw": T.ctrl()}))
    assert (env.action_low.tolist(), env.action_high.tolist()) == ([-5], [5])
