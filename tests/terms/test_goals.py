"""Goals that are redrawn on success, and their markers."""

import jax
import mujoco
import numpy as np
import pytest
from episodes import run_episode, step_episode
from menagerie_helpers import needs_menagerie
from toys import KEY, at_step, run

import mjxroll as mr
from mjxroll import terms as T

# The cart coasts along x, under a camera that sees only the marker.
COASTER = """
<mujoco>
  <option timestep="0.1" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <camera name="above" pos="0 0 5"/>
    <body name="marker" mocap="true" pos="0 9 0"><geom size="3"/></body>
    <body name="cart"><joint type="slide" axis="1 0 0"/><geom size="0.01"/></body>
  </worldbody>
  <keyframe><key qvel="1"/></keyframe>
</mujoco>
"""
GOAL = T.command("goal")
AHEAD = T.scale(T.pos_world("cart"), offset=T.uniform([0.2, 0, 0], [0.5, 0, 0]))
ARRIVED = T.at_goal("cart", "goal", distance=0.06)


def chasing(goal, observed=None, **fields):
    seen = {"goal": GOAL, "reached": T.reached("goal"), **(observed or {})}
    task = mr.Task(
        COASTER,
        commands={"goal": goal},
        observations={"seen": seen},
        keep_as_dict=["seen"],
        metrics={"goals": T.episode_sum(T.reached("goal"))},
        **fields,
    )
    return mr.Env(task)


@pytest.fixture(scope="module")
def chase():
    env = chasing(
        T.resample(AHEAD, when=ARRIVED),
        {"marker": T.pos_world("marker"), "depth": T.camera("above", 1, 1, "depth")},
        episode_seconds=1.5,
        settle_steps=2,
        rewards={
            "bonus": T.one_off(T.reached("goal")),
            "error": T.one_off(T.distance(T.pos_world("cart"), GOAL)),
            "progress": T.progress_reward(T.distance(T.pos_world("cart"), GOAL), "goal"),
        },
        events={"marker": T.at_observation(T.move_mocap("marker", GOAL))},
        overlays={"goal": T.draw_point(GOAL)},
    )
    return run(env, env.reset(KEY, 8), 40)[1]


def test_the_step_that_reaches_a_goal_is_paid_against_it_once_and_then_shows_the_next(chase):
    old, new = (obs["seen"]["goal"][..., 0, 0] for obs in (chase.obs, chase.next_obs))
    valid, paid = chase.valid, chase.reward_terms
    before, error = (np.abs(qpos[..., 0] - old) for qpos in (chase.qpos, chase.next_qpos))
    arrived = valid & (error < 0.06)
    assert arrived.sum() > 40
    np.testing.assert_array_equal(paid["bonus"], arrived)
    np.testing.assert_array_equal((new != old)[valid], arrived[valid])
    np.testing.assert_array_equal(chase.next_obs["seen"]["reached"][valid], arrived[valid])
    np.testing.assert_allclose(paid["error"][valid], error[valid], atol=1e-6)
    follows_a_goal = np.roll(arrived, 1, axis=1) & ~chase.first
    progress = np.where(follows_a_goal, 0, before - error)
    np.testing.assert_allclose(paid["progress"][valid], progress[valid], atol=1e-6)
    assert chase.truncated[:, [16, 33]].all()
    np.testing.assert_array_equal(chase.metrics["goals"][:, 33], arrived[:, 17:34].sum(axis=1))
    assert not chase.obs["seen"]["reached"][chase.first].any()


@pytest.mark.parametrize("side", ["", "next_"])
def test_markers_show_the_observed_goal_at_a_reset_after_settling_and_on_every_step(chase, side):
    seen, scene = getattr(chase, f"{side}obs")["seen"], getattr(chase, f"{side}scene")
    goal = seen["goal"]
    np.testing.assert_array_equal(seen["marker"], goal)
    np.testing.assert_array_equal(scene["mocap_pos"], goal)
    np.testing.assert_array_equal(scene["overlays"][..., :1, 1:4], goal)
    np.testing.assert_allclose(seen["depth"], 5 - np.sqrt(9 - goal[..., :1] ** 2), atol=1e-3)


def test_a_new_goal_restarts_the_timer_and_the_conditions_memory():
    # The timer alone would fire at steps 4, 8 and 12; a streak that went on, at each from 6.
    goal = T.resample(T.uniform(0.0, 1.0), 0.4, when=T.held(at_step(4.0), 3))
    env = chasing(T.mirrors_as(goal))
    _, traj = run_episode(env, env.reset(KEY), 13)
    redrawn = traj.next_obs["seen"]["goal"] != traj.obs["seen"]["goal"]
    assert (1 + np.flatnonzero(redrawn)).tolist() == [4, 7, 10, 13]
    assert traj.metrics["goals"][-1] == 3


def test_a_streak_goes_on_under_a_command_that_moves_with_the_robot():
    goal = T.resample(T.uniform(0.0, 1.0), when=T.held(at_step(1.0), 3))
    env = chasing(T.scale(goal, offset=T.pos_world("cart")))
    reached = run_episode(env, env.reset(KEY), 7)[1].next_obs["seen"]["reached"]
    assert (1 + np.flatnonzero(reached)).tolist() == [3, 6]


def test_a_random_condition_is_drawn_once_for_the_reward_and_the_redraw():
    coin = T.inside(T.uniform(0.0, 1.0), high=0.5)
    env = chasing(T.resample(T.uniform(0.0, 1.0), when=coin), rewards={"a": T.reached("goal")})
    before = env.reset(KEY, 64)
    after = step_episode(env, before, np.zeros((64, 0)))
    redrawn = np.asarray(after.commands["goal"] != before.commands["goal"])
    assert 16 < redrawn.sum() < 48
    np.testing.assert_array_equal(after.reward > 0, redrawn)


def test_uniform_orientations_have_the_angles_and_axes_of_the_haar_measure():
    task = mr.Task(COASTER, commands={"goal": T.uniform_orientation()})
    quat = np.asarray(mr.Env(task).reset(jax.random.key(1), 4096).commands["goal"], float)
    angles = np.sort(2 * np.arccos(quat[:, 0]))
    assert np.abs((angles - np.sin(angles)) / np.pi - np.linspace(0, 1, 4096)).max() < 0.03
    np.testing.assert_allclose(quat[:, 1:].T @ quat[:, 1:] / 4096, np.eye(3) / 4, atol=0.02)


def test_a_cubes_orientation_is_the_same_after_each_of_its_symmetries():
    quats = np.random.default_rng(0).normal(size=(200, 4))
    quats /= np.linalg.norm(quats, axis=1, keepdims=True)
    least, relative, matrix = (
        np.asarray(jax.jit(T.modulo_cube.function)(None, quats), float),
        np.zeros(4),
        np.zeros(9),
    )
    for quat, reduced in zip(quats, least, strict=True):
        mujoco.mju_mulQuat(relative, quat * [1, -1, -1, -1], reduced)
        mujoco.mju_quat2Mat(matrix, relative)
        np.testing.assert_allclose(matrix, matrix.round(), atol=1e-5)
    assert np.degrees(2 * np.arccos(least[:, 0])).max() < 62.8  # the cubic group's widest angle


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        (T.resample(AHEAD), "no command 'goal' with a condition"),
        (T.resample(AHEAD, when=GOAL), "commands.goal.when.*must return a scalar"),
    ],
)
def test_a_missing_or_misshapen_condition_is_refused(goal, message):
    with pytest.raises(mr.InputError, match=message):
        chasing(goal)


@needs_menagerie
def test_leap_reorient_holds_its_cube_counts_a_goal_and_ends_on_a_drop():
    env = mr.make("leap_reorient")
    state, traj = run(env, env.reset(KEY, 3), 20)
    assert traj.valid.all() and not traj.terminated.any()
    qpos, goals = np.array(state.qpos), np.asarray(state.commands["goal"])
    qpos[1, 16:] = 0, 0, 0.5, *goals[1]
    qpos[2, 16:19] = 0.3, 0, 0.105
    state, traj = run(env, env.set_state(state, qpos, 0 * state.qvel), 1)
    assert traj.metrics["goals"][:, 0].tolist() == [0, 1, 0]
    assert traj.terminated[:, 0].tolist() == [False, False, True]
    assert (state.commands["goal"] != goals).any(axis=1).tolist() == [False, True, True]
    np.testing.assert_allclose(state.sim["mocap_quat"][:, 0], state.commands["goal"], atol=1e-6)
