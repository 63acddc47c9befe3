"""How episodes end and begin."""

import dataclasses
import gc

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import (
    ARM,
    BACKENDS,
    KEY,
    SERVO_ARM,
    SLIDER,
    assert_same,
    at_step,
    counter_task,
    counters,
    envs,
    forwarded,
    idle,
    one,
    run,
    step_number,
    watching,
)

import mjxroll as mr
from mjxroll import terms as T

GIMBAL = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <body pos="0 0 1">
      <joint name="a" axis="0 0 1"/><joint name="b" axis="0 1 0"/>
      <geom type="capsule" fromto="0 0 0 0.8 0 0" size="0.02" contype="0" conaffinity="0"/>
      <site name="tip" pos="0.8 0 0"/>
    </body>
  </worldbody>
  <actuator><motor joint="a"/><motor joint="b"/></actuator>
</mujoco>
"""


@pytest.fixture(scope="module")
def counter():
    return mr.Env(counter_task(terminations={"early": at_step(99.0)}))


@pytest.fixture(scope="module")
def busy():
    """A task with every kind of memory and randomness."""
    task = mr.Task(
        SERVO_ARM,
        dt=0.02,
        episode_seconds=0.2,
        actions={"arm": T.delay(T.position_action(scale=0.5), steps=(0, 2))},
        commands={"goal": T.resample(T.uniform([-1.0], [1.0]), seconds=(0.04, 0.1))},
        observations={
            "policy": {
                "pos": T.history(T.delay(T.noise(T.joint_pos(), 0.1, bias=0.1), (1, 2)), 3),
                "tip": T.pos_world(sites="tip"),
                "torque": T.joint_torque(),
                "goal": T.command("goal"),
                "action": T.last_action(),
            }
        },
        rewards={"rate": T.action_rate_cost(weight=-1.0)},
        terminations={"early": at_step(99.0)},
        events={
            "start": T.reset_joints(pos=(-0.2, 0.2)),
            "mass": T.randomize_mass("hand", scale=(0.5, 2.0)),
            "shove": T.every(T.push("a", (-1.0, 1.0)), seconds=(0.04, 0.08)),
            "wind": T.impulse("hand", seconds=0.02, duration=1.0, force=(-1.0, 1.0)),
        },
        metrics={"speed": T.episode_max(T.joint_vel())},
    )
    return mr.Env(task)


def test_the_design_example_runs():
    @mr.term
    def near_goal(s, body: str, std: float = 0.5):
        error = s.bodies(body).xpos[0, 0] - s.commands["goal"][0]
        return jnp.exp(-((error / std) ** 2))

    @mr.term
    def jerk(s, carry):
        last = s.action if carry is None else carry
        return jnp.sum((s.action - last) ** 2), s.action

    env = mr.Env(
        mr.Task(
            model="package://mjxroll/models/cartpole.xml",
            dt=0.02,
            episode_seconds=10.0,
            commands={"goal": T.resample(T.uniform([-1.0], [1.0]), seconds=(2.0, 4.0))},
            observations={"policy": {"pos": T.history(T.noise(T.joint_pos(".*"), std=0.01), 3)}},
            rewards={"goal": near_goal("cart", weight=1.0), "jerk": jerk(weight=-0.1)},
            terminations={"fell": T.joint_outside("slide", limit=0.8)},
            events={
                "mass": T.at_reset(T.randomize_mass("pole", scale=(0.8, 1.2))),
                "shove": T.every(T.push("slide", (-0.5, 0.5)), seconds=(1.0, 3.0)),
            },
        )
    )
    _, traj = mr.rollout(env, env.reset(KEY, num_envs=8), mr.random_policy(env), KEY, steps=200)
    batch = mr.Buffer.like(traj, capacity=300).add(traj).sample(KEY, batch_size=32, length=16)
    assert traj.terminated.any() and batch.obs["policy"].shape == (32, 16, 6)
    assert (
        mr.Recording(env, traj).episode(env=0).length
        == np.argmax([*np.asarray(traj.done)[0, :-1], True]) + 1
    )


def test_a_bare_model_takes_ctrl_and_shows_its_state_from_its_first_keyframe():
    env = mr.Env(mr.Task(ARM))
    np.testing.assert_allclose(env.reset(KEY).obs["policy"], [0.1, -0.5, 0.9, 0, 0, 0])
    assert (env.dt, env.action_size, env.max_steps) == (0.005, 3, None)
    assert mr.Env(mr.Task(SLIDER)).action_high.tolist() == [5]


def test_every_episode_draws_its_own_start_and_the_seed_repeats_them():
    env = mr.Env(mr.Task(SLIDER, 0.02, 0.04, events={"start": T.reset_joints(pos=(-1.0, 1.0))}))
    policy = mr.random_policy(env)

    def starts(seed):
        _, traj = mr.rollout(env, env.reset(jax.random.key(seed), 1), policy, KEY, 40)
        return np.asarray(traj.qpos)[np.asarray(traj.first), 0].tolist()

    assert len(set(starts(0))) == 20
    assert starts(0) == starts(0) and not set(starts(0)) & set(starts(1))


def test_the_last_observation_is_kept_beside_the_first_of_the_next_episode(counter):
    state, traj = run(counter, counter.reset(KEY, 2), 4)
    assert state.obs["policy"].tolist() == [[0, 1, 0], [1, 1, 0]]
    assert state.final_obs["policy"].tolist() == [[0, 0, 4], [1, 0, 4]]
    assert state.truncated.all() and not state.terminated.any()
    assert traj.obs["policy"][0, :, 2].tolist() == [0, 1, 2, 3]
    assert traj.next_obs["policy"][0, :, 2].tolist() == [1, 2, 3, 4]
    assert (
        state.last_episode.episode_return.tolist() == state.last_episode.length.tolist() == [4, 4]
    )
    state = counter.step(state, idle(counter, state))
    assert_same(state.obs, state.final_obs)


def test_both_flags_can_be_true_and_ends_are_counted_by_term(counter):
    state = counter.reset(KEY, 2, tune={"terminations.early.step": [2.0, 4.0]})
    state, traj = run(counter, state, 4)
    assert traj.terminated.tolist() == [[0, 1, 0, 1], [0, 0, 0, 1]]
    assert traj.truncated.tolist() == [[0, 0, 0, 0], [0, 0, 0, 1]]
    assert traj.first.tolist() == [[1, 0, 1, 0], [1, 0, 0, 0]]
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(state.endings)) == {
        "early": [2, 1],
        "time_out": [0, 1],
    }


def test_a_finite_horizon_turns_a_time_out_but_no_other_truncation_into_a_termination():
    task = counter_task(2, finite_horizon=True, terminations={"cut": T.truncation(at_step(9.0))})
    env = mr.Env(task)
    _, traj = run(env, env.reset(KEY, 2, tune={"terminations.cut.x.step": [9.0, 1.0]}), 2)
    assert traj.terminated.tolist() == [[0, 1], [0, 0]]
    assert traj.truncated.tolist() == [[0, 0], [1, 1]]


def test_with_no_auto_reset_an_ended_env_is_frozen_until_it_is_reset():
    env = mr.Env(counter_task(2), auto_reset=False)
    ended, _ = run(env, env.reset(KEY, 2), 2, np.ones((2, 1)))
    state, traj = run(env, ended, 2, np.full((2, 1), np.nan))
    assert not (traj.valid | traj.done | traj.diverged).any() and not traj.reward.any()
    assert_same((state.obs, state.final_obs, state.qpos), (ended.obs, ended.obs, ended.qpos))
    state = env.reset_where(state, np.array([False, True]))
    assert state.obs["policy"].tolist() == [[0, 0, 2], [1, 1, 0]]
    assert env.step(state, idle(env, state)).valid.tolist() == [False, True]


def test_an_automatic_reset_equals_a_step_and_then_reset_where(busy):
    manual, action = busy.replace(auto_reset=False), np.full((3, 3), 0.7)
    state, _ = run(
        busy, busy.reset(KEY, 3, tune={"terminations.early.step": [4.0, 99, 4]}), 3, action
    )
    stepped = manual.step(state, action)
    assert stepped.done.tolist() == [True, False, True]
    automatic, _ = busy.transition(state, action)
    assert_same(automatic, manual.reset_where(stepped, stepped.done), atol=1e-6)


def test_nothing_of_one_episode_leaks_into_the_next(busy):
    calm, wild = (run(busy, busy.reset(KEY, 3), 10, np.full((3, 3), a))[0] for a in (0.0, 1.0))
    assert not np.allclose(calm.final_obs["policy"], wild.final_obs["policy"])
    reports = dict.fromkeys(("final_obs", "reward", "_reward_parts"))
    assert_same(*(x.replace(**reports, last_episode=None) for x in (calm, wild)))


def test_one_envs_resets_leave_the_others_bit_identical(busy):
    plain = busy.reset(KEY, 3)
    hasty = plain.tune({"terminations.early.step": [3.0, 99.0, 99.0]})
    expected, got = (run(busy, state, 25, np.full((3, 3), 0.3))[1] for state in (plain, hasty))
    assert got.terminated[0].sum() == 8
    assert_same(envs(got, slice(1, 3)), envs(expected, slice(1, 3)))


def test_an_env_depends_on_its_index_and_not_on_its_batch(busy):
    first, second = (run(busy, busy.reset(KEY, 3, first_index=i), 12)[1] for i in (0, 2))
    assert_same(envs(first, 2), envs(second, 0), atol=1e-6)
    assert not np.allclose(first.qpos[0], first.qpos[1])


def test_adding_a_term_changes_no_other_terms_draws():
    drawn = {"kept": T.uniform(0.0, 1.0)}
    alone = watching(SLIDER, drawn).reset(KEY, 4).obs["seen"]
    beside = watching(SLIDER, {"added": T.uniform(0.0, 1.0), **drawn}).reset(KEY, 4).obs["seen"]
    assert_same(alone["kept"], beside["kept"])
    assert not np.allclose(beside["added"], beside["kept"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_positions_are_current_mid_episode_at_the_end_and_after_a_reset_or_event(backend):
    env = watching(
        GIMBAL,
        {"tip": T.pos_world(sites="tip")},
        backend,
        dt=0.02,
        episode_seconds=0.06,
        scale_rewards_by_dt=False,
        rewards={"height": T.height(sites="tip")},
        events={
            "start": T.reset_joints(pos=(-0.5, 0.5)),
            "swing": T.every(T.reset_joints("a", pos=(0.5, 1.0)), seconds=0.04),
        },
    )
    _, traj = run(env, env.reset(KEY), 7, np.ones(2))

    def tips(poses):
        return np.array([forwarded(env.model, qpos).site_xpos for qpos in poses])

    np.testing.assert_allclose(traj.obs["seen"]["tip"], tips(traj.qpos), atol=1e-5)
    np.testing.assert_allclose(traj.next_obs["seen"]["tip"], tips(traj.next_qpos), atol=1e-5)
    # The event turns the arm about the vertical, so the height is the same before and after it.
    np.testing.assert_allclose(traj.reward, tips(traj.next_qpos)[:, 0, 2], atol=1e-5)


def test_the_step_is_traced_once_through_resets_tuning_and_a_restored_state():
    @mr.term
    def python_floats(s, carry, gain: float = 1.0):
        return 1.0, 0.0 if carry is None else carry + gain

    env = mr.Env(counter_task(2, rewards={"r": python_floats()}, commands={"c": one()}))

    @jax.jit
    @chex.assert_max_traces(n=1)
    def step(state):
        return env.step(state, jnp.zeros((2, 1)))

    state = step(step(step(env.reset(KEY, 2))))
    state = step(state.tune({"rewards.r.gain": 3}))
    state = step(env.set_state(env.reset_where(state, state.valid), qpos=[1.0]))
    step(jax.tree.map(lambda leaf: jnp.asarray(np.array(leaf)), state))


def test_set_state_refills_history_and_delay_and_keeps_the_clock_and_the_report():
    terms = {
        "past": T.history(T.joint_pos(), 3),
        "late": T.delay(T.joint_pos(), 2),
        "at": counters(),
    }
    env = watching(
        SLIDER, terms, rewards={"speed": T.rate(T.joint_pos())}, metrics={"n": T.episode_sum(one())}
    )
    before, _ = run(env, env.reset(KEY, 2), 3, np.ones((2, 1)))
    state = env.set_state(before, qpos=[7.0], qvel=[[0.0], [0.0]], mask=np.array([True, False]))
    assert state.obs["seen"]["past"][0, :, 0].tolist() == [7, 7, 7]
    assert state.obs["seen"]["late"][0, 0] == 7 and state.obs["seen"]["at"][0, 2] == 3
    assert_same(envs(state, 1), envs(before, 1))
    assert_same(*((x.reward, x.valid, x.done, x.final_obs) for x in (state, before)))
    _, traj = run(env, state, 1)
    assert traj.first[:, 0].tolist() == [True, False]
    assert traj.reward[0, 0] == 0 and traj.metrics["n"][0, 0] == 4


def test_a_carry_starts_on_the_start_state_and_that_first_value_is_not_paid():
    @mr.term
    def remembers_start(s, carry):
        start = jnp.stack([s.steps + 100.0, s.action[0], s.qpos[0]]) if carry is None else carry
        return start.sum(), start

    events = {"start": T.reset_joints(pos=(2.0, 2.0))}
    env = mr.Env(counter_task(2, rewards={"r": remembers_start()}, events=events))
    _, traj = run(env, env.reset(KEY), 4, np.ones(1))
    assert traj.episode_return.tolist() == [102, 204, 102, 204]


def test_rewards_see_the_command_that_the_policy_saw():
    env = mr.Env(
        counter_task(
            commands={"goal": step_number()},
            observations={"policy": {"goal": T.command("goal")}},
            rewards={"goal": T.command("goal")},
        )
    )
    _, traj = run(env, env.reset(KEY), 6)
    assert traj.reward.tolist() == traj.obs["policy"][:, 0].tolist() == [0, 1, 2, 3, 0, 1]


def test_counters_go_past_two_to_the_thirty_first(counter):
    state, near = counter.reset(KEY, 2), np.full(2, 2**31 - 2, np.uint32)
    clock = state._clock.replace(total_steps=near, episode=near, tick=near)
    state = state.replace(_clock=clock, _counts=state._counts + near[:, None])
    state, traj = run(counter, state, 12)
    assert state.total_steps.tolist() == [2**31 + 10] * 2 and traj.valid.all()
    assert state.episode.tolist() == state.endings["time_out"].tolist() == [2**31 + 1] * 2


def test_staggering_spreads_the_first_time_outs_only():
    env = mr.Env(counter_task(8))
    _, traj = run(env, env.reset(KEY, 200, stagger=True), 16)
    first = traj.truncated.argmax(axis=1)
    assert set(first) == set(range(8))
    assert (
        traj.truncated[np.arange(200), first + 8].all() and (traj.truncated.sum(axis=1) == 2).all()
    )


def test_no_tracer_leaks_while_one_env_serves_several_batch_sizes():
    gc.freeze()  # the check collects after each trace, and need not search what is there already
    with jax.checking_leaks():
        events = {"mass": T.randomize_mass("cart", scale=(1.0, 2.0))}
        env = mr.Env(counter_task(events=events))
        for size in (8, 2, None):
            state = jax.jit(env.reset, static_argnums=1)(KEY, size)
            assert jax.jit(env.step)(state, idle(env, state)).valid.all()


def test_envs_and_states_cannot_be_changed(counter):
    with pytest.raises(AttributeError, match=r"env\.replace"):
        counter.dt = 1.0
    with pytest.raises(dataclasses.FrozenInstanceError):
        counter.reset(KEY, 2).reward = 1.0


def test_a_finite_horizon_is_no_fall_and_a_staggered_cut_is_no_horizon():
    rewards = {"alive": T.alive(), "fall": T.termination_cost(weight=-5.0)}
    env = mr.Env(counter_task(4, finite_horizon=True, rewards=rewards))
    _, traj = run(env, env.reset(KEY, 20, stagger=True), 8)
    assert (traj.reward == 1).all() and traj.truncated.any()
    assert (traj.terminated == (traj.episode_length == 4)).all()
    assert not (traj.terminated & traj.truncated).any()
