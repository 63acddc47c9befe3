"""Commands, events, curricula and metrics."""

import jax.numpy as jnp
import numpy as np
import pytest
from episodes import run_episode
from toys import ARM, KEY, SLIDER, at_step, box, counter_task, one, run, step_number, watching

import mjxroll as mr
from mjxroll import terms as T

KICK = T.push("slide", (1.0, 1.0))
FLOATING = box(height=5, options='gravity="0 0 0"')


def kicks(event, steps, limit, envs=None, stagger=False):
    """Whether `event` fired in each step."""
    observations = {"policy": {"vel": T.joint_vel()}}
    env = mr.Env(counter_task(limit, events={"e": event}, observations=observations))
    _, traj = run(env, env.reset(KEY, envs, stagger=stagger), steps)
    return (traj.next_obs["policy"] - traj.obs["policy"])[..., 0] > 0.5


def test_a_command_is_held_for_its_drawn_time_or_for_the_episode(optimized):
    commands = {
        "timed": T.resample(T.uniform([0.0, 5.0], [1.0, 6.0]), seconds=(0.04, 0.08)),
        "kept": T.resample(T.gaussian(3.0, 0.1)),
    }
    env = watching(
        SLIDER,
        {name: T.command(name) for name in commands},
        dt=0.02,
        episode_seconds=0.4,
        commands=commands,
    )
    seen = run(env, env.reset(KEY, 50), 40)[1].obs["seen"]
    changes = [np.flatnonzero(np.diff(row[:20, 0])) + 1 for row in seen["timed"]]
    assert {int(gap) for row in changes for gap in np.diff(row, prepend=0)} == {2, 3, 4}
    assert (seen["timed"] // 1 == [0, 5]).all() and abs(seen["kept"].mean() - 3) < 0.05
    assert ((np.diff(seen["kept"]) != 0) == (np.arange(39) == 19)).all()


def test_a_velocity_command_steers_toward_its_heading_and_a_share_of_envs_stand():
    command = T.velocity(
        forward=(1, 2), body="box", heading=(3, 3), heading_gain=2.0, standing_share=0.25
    )
    events = {"turn": T.reset_root("box", euler=([0, 0, -np.pi], [0, 0, np.pi]))}
    state = mr.Env(mr.Task(FLOATING, commands={"v": command}, events=events)).reset(KEY, 2000)
    value = np.asarray(state.commands["v"])
    stands, yaw = ~value.any(axis=1), 2 * np.arctan2(state.qpos[:, 6], state.qpos[:, 3])
    error = np.angle(np.exp(1j * (3 - np.asarray(yaw))))
    assert stands.mean() == pytest.approx(0.25, abs=0.03) and (value[~stands, 0] // 1 == 1).all()
    np.testing.assert_allclose(value[~stands, 2], np.clip(2 * error, -1, 1)[~stands], atol=1e-4)


def test_commands_see_the_reset_events_start_and_may_overwrite_it_at_the_start_only():
    commands = {
        "found": T.resample(T.pos_world("box")),
        "pose": T.start_at(
            T.uniform_pose(([1, 2, 3], [1, 2, 4]), euler=([0, 0, 1], [0, 0, 1])), body="box"
        ),
    }
    events = {
        "first": T.reset_root("box", pos=(1.0, 1.0)),
        "then": T.reset_root("box", pos=(0.5, 0.5)),
    }
    env = watching(
        FLOATING, {"corner": T.pos_world(sites="corner")}, commands=commands, events=events
    )
    start = env.reset(KEY)
    assert start.commands["found"].tolist() == [[1.5, 1.5, 6.5]]
    np.testing.assert_allclose(start.qpos, start.commands["pose"], atol=1e-6)
    np.testing.assert_allclose(start.qpos[3:], [np.cos(0.5), 0, 0, np.sin(0.5)], atol=1e-6)
    assert start.obs["seen"]["corner"][0, 2] == pytest.approx(start.qpos[2] + 0.1)
    state, _ = run_episode(env, start, 1)
    assert state.commands["pose"][2] != start.qpos[2] == state.qpos[2]


def test_an_interval_restarts_with_the_episode_or_runs_on_the_envs_clock():
    assert np.flatnonzero(kicks(T.every(KICK, 0.06), 16, limit=8)).tolist() == [2, 5, 10, 13]
    assert np.flatnonzero(kicks(T.every(KICK, 0.1, clock="env"), 16, limit=3)).tolist() == [
        4,
        9,
        14,
    ]


def test_a_shared_clock_hits_all_envs_together_and_their_own_clocks_do_not():
    shared, own = (
        kicks(T.every(KICK, (0.04, 0.2), clock), 60, limit=7, envs=4, stagger=True)
        for clock in ("shared", "env")
    )
    assert (shared == shared[0]).all() and len(set(np.diff(np.flatnonzero(shared[0])))) > 2
    assert own.any() and not (own == own[0]).all()


def test_an_interval_that_outlasts_the_episode_warns():
    with pytest.warns(UserWarning, match=r"events\.late never fires.*clock='env'"):
        mr.Env(counter_task(4, events={"late": T.every(KICK, (1.0, 2.0))}))


def test_a_reset_event_can_wait_a_least_number_of_steps():
    events = {"moved": T.at_reset(T.reset_joints(pos=(1.0, 1.0)), min_steps=5)}
    env = mr.Env(counter_task(2, events=events))
    assert run(env, env.reset(KEY), 14)[1].qpos[::2, 0].tolist() == [1, 0, 0, 1, 0, 0, 1]


def test_joint_resets_stay_within_the_joints_ranges():
    events = {"start": T.reset_joints(pos=(-3.0, 3.0), vel=([0, 1, 2], [1, 2, 3]))}
    state = mr.Env(mr.Task(ARM, events=events)).reset(KEY, 300)
    assert abs(state.qpos).max(axis=0).tolist() == pytest.approx([3.1, 1.5, 2], abs=0.1)
    assert (state.qvel // 1 == np.arange(3)).all()


def test_wrenches_pushes_and_mocap_moves_do_what_physics_says():
    events = {
        "lift": T.apply_wrench("box", force=([0, 0, 4], [0, 0, 4])),
        "push": T.every(T.push("box", ([1, 0, 0], [1, 0, 0]), angvel=([0, 0, 2], [0, 0, 2])), 0.2),
        "follow": T.move_mocap("marker", T.pos_world("box")),
    }
    env = watching(FLOATING, {"marker": T.pos_world("marker")}, dt=0.1, events=events)
    state, traj = run_episode(env, env.reset(KEY), 3)
    np.testing.assert_allclose(state.qvel, [1, 0, 0.6, 0, 0, 2], atol=1e-5)
    np.testing.assert_allclose(state.obs["seen"]["marker"][0], state.qpos[:3], atol=1e-6)
    np.testing.assert_allclose(traj.next_scene["mocap_pos"][:, 0], traj.next_qpos[:, :3])


def test_an_impulse_pushes_for_its_duration_and_then_lets_go():
    event = T.impulse("cart", seconds=0.06, duration=0.04, force=([50, 0, 0], [50, 0, 0]))
    assert np.flatnonzero(kicks(event, 11, limit=None)).tolist() == [3, 4, 8, 9]


def test_schedules_drive_any_number_by_total_steps_across_resets():
    rewards = {
        "ramp": one(weight=T.ramp(1.0, 3.0, steps=4, after=1)),
        "stages": T.constant(T.stages([5.0, 6.0, 7.0], [2, 5])),
    }
    env = mr.Env(counter_task(2, rewards=rewards))
    terms = run(env, env.reset(KEY), 6)[1].reward_terms
    assert terms["ramp"].tolist() == [1, 1.5, 2, 2.5, 3, 3]
    assert terms["stages"].tolist() == [5, 6, 6, 6, 7, 7]


def test_a_level_moves_with_the_finished_episode_and_reaches_the_next_start():
    good = T.inside(T.episode_return("one"), low=3.0)
    task = counter_task(
        3,
        terminations={"fell": at_step(9.0)},
        curricula={"skill": T.level(up=good, down=T.ended_by("fell"), start=0.5, step=0.25)},
        events={"start": T.reset_joints(pos=[T.curriculum("skill", 0.0, 8.0)] * 2)},
    )
    env = mr.Env(task)
    state = env.reset(KEY, 2, tune={"terminations.fell.step": [9.0, 2.0]})
    state, traj = run(env, state, 10)
    assert traj.qpos[0, traj.first[0], 0].tolist() == [4, 6, 8, 8]
    assert traj.qpos[1, traj.first[1], 0].tolist() == [4, 2, 0, 0, 0]
    assert state.curricula["skill"].tolist() == [1, 0]


def test_a_curriculum_reads_the_last_pose_and_skips_an_episode_that_diverged():
    @mr.term(persistent=True)
    def seen(s, carry):
        count = 0 if carry is None else carry + 1
        return count * 100 + s.sites("top").xpos[0, 0], count

    env = mr.Env(counter_task(2, curricula={"seen": seen()}))
    state, traj = run(env, env.reset(KEY), 2, np.ones(1))
    assert state.curricula["seen"] == pytest.approx(100 + traj.next_qpos[-1, 0])
    after, _ = run(env, run(env, state, 1)[0], 1, np.full(1, np.nan))
    assert after.episode == 2 and after.curricula["seen"] == state.curricula["seen"]


def test_metrics_reduce_over_each_episode_and_over_substeps_if_asked():
    @mr.term
    def falling(s):
        return jnp.float32(-s.steps)

    metrics = {
        "mean": T.episode_mean(step_number()),
        "sum": T.episode_sum(step_number()),
        "max": T.episode_max(falling()),
        "last": T.episode_last(step_number()),
        "bare": step_number(),
        "substeps": T.episode_sum(one(), per_substep=True),
        "rate": T.episode_mean(T.rate(T.joint_pos()), per_substep=True),
        "speed": T.episode_mean(T.joint_vel(), per_substep=True),
    }
    env = mr.Env(counter_task(4, metrics=metrics))
    state, _ = run(env, env.reset(KEY), 8, np.ones(1))
    expected = {
        "mean": 2.5,
        "sum": 10,
        "max": -1,
        "last": 4,
        "bare": 4,
        "substeps": 8,
        "speed": 0.045,
        "rate": 0.045,
    }
    assert {k: float(v) for k, v in state.last_episode.metrics.items()} == pytest.approx(expected)


def test_a_command_can_place_a_mocap_body_at_the_start():
    commands = {"goal": T.start_at(T.resample(T.uniform([0.0] * 3, 1.0)), body="marker")}
    state = watching(FLOATING, {"at": T.pos_world("marker")}, commands=commands).reset(KEY)
    np.testing.assert_allclose(state.obs["seen"]["at"][0], state.commands["goal"])
