"""The `gym/` tasks, against Gymnasium itself."""

import functools

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from episodes import without_resets
from scipy.stats import ks_2samp
from toys import KEY

import mjxroll as mr

pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass", "ignore:Bodies overlap")
EXACT = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "InvertedPendulum-v5"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Gymnasium lets MuJoCo write its log into the working folder."""
    monkeypatch.chdir(tmp_path)


@functools.cache
def ours(name):
    return without_resets(mr.make(f"gym/{name}", "native", auto_reset=False))


def place(theirs, state):
    theirs.unwrapped.set_state(np.array(state.qpos, float), np.array(state.qvel, float))
    theirs.unwrapped.data.qacc_warmstart[:] = np.array(state.sim["qacc_warmstart"])


@pytest.mark.parametrize("name", [*EXACT, "Swimmer-v5", "Pusher-v5"])
def test_each_step_matches_through_many_episodes_and_a_time_out(name):
    env, theirs = ours(name), gymnasium.make(name)
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    np.testing.assert_array_equal(env.action_low, theirs.action_space.low)
    np.testing.assert_array_equal(env.action_high, theirs.action_space.high)
    assert env.max_steps == theirs.spec.max_episode_steps
    state, ends = env.reset(KEY), 0
    for _ in range(1000):
        action = theirs.action_space.sample()
        place(theirs, state)
        state = env.step(state, action)
        obs, reward, terminated, truncated, _ = theirs.step(action)
        assert (bool(state.terminated), bool(state.truncated)) == (terminated, truncated)
        np.testing.assert_allclose(state.final_obs["policy"], obs, rtol=0, atol=1e-4)
        if abs(theirs.unwrapped.data.qpos[0]) < 10:
            assert abs(float(state.reward) - reward) < 1e-4
        if terminated or truncated:
            state, ends = env.reset_where(state, True), ends + 1
            theirs.reset()
    assert ends


@pytest.mark.parametrize("name", EXACT)
def test_a_hundred_free_steps_match_in_float64(name, optimized):
    theirs = gymnasium.make(name)
    theirs.reset(seed=0)
    theirs.action_space.seed(1)
    with jax.enable_x64():
        env = without_resets(ours(name).replace(ignore_terminations=True))
        state = env.reset(KEY)
        place(theirs, state)
        for _ in range(100):
            action = theirs.action_space.sample().astype(float)
            state, step = jax.device_get(env.transition(state, action))
            obs, reward, terminated, _, _ = theirs.step(action)
            assert any(step.ended_by.values()) == terminated
            np.testing.assert_allclose(state.obs["policy"], obs, rtol=0, atol=1e-6)
            # With terminations ignored, ours still pays for being alive.
            assert abs(state.reward - terminated - reward) < 1e-6


def steps_beside_gymnasium(name, count):
    """Yields our state and Gymnasium's env and results, after a step from the same state."""
    env, theirs = ours(name), gymnasium.make(name)
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    assert env.max_steps == theirs.spec.max_episode_steps
    np.testing.assert_array_equal(np.float32(env.action_high), theirs.action_space.high)
    state = env.reset(KEY)
    for _ in range(count):
        action = theirs.action_space.sample()
        place(theirs, state)
        state = env.step(state, action)
        obs, reward, terminated, truncated, info = theirs.step(action)
        assert (bool(state.terminated), bool(state.truncated)) == (terminated, truncated)
        yield state, theirs.unwrapped, obs, reward, info
        if terminated or truncated:
            state = env.reset_where(state, True)
            theirs.reset()


@pytest.mark.parametrize("name", ["Reacher-v5", "InvertedDoublePendulum-v5"])
def test_tips_that_gymnasium_reads_at_the_last_runge_kutta_stage_match_closely(name):
    gaps, ends = [], 0
    for state, theirs, obs, reward, _ in steps_beside_gymnasium(name, 300):
        got, ends = np.asarray(state.final_obs["policy"]), ends + bool(state.done)
        gaps.append(max(abs(got - obs).max(), abs(float(state.reward) - reward)))
        mujoco.mj_kinematics(theirs.model, theirs.data)
        np.testing.assert_allclose(got, theirs._get_obs(), rtol=0, atol=1e-5)
    assert ends > 5 and np.quantile(gaps, 0.9) < 1e-4 and max(gaps) < 1e-2


def test_the_double_pendulum_feels_the_end_of_its_rail():
    env, theirs = ours("InvertedDoublePendulum-v5"), gymnasium.make("InvertedDoublePendulum-v5")
    theirs.reset(seed=0)
    place(theirs, state := env.set_state(env.reset(KEY), [0.98, 0.0, 0.0], [0.0, 0.0, 0.0]))
    obs = theirs.step(action := np.ones(1, np.float32))[0]
    np.testing.assert_allclose(env.step(state, action).final_obs["policy"], obs, atol=1e-4)
    assert obs[-1] == -10


def test_pusher_matches_while_it_pushes():
    env, theirs = ours("Pusher-v5"), gymnasium.make("Pusher-v5")
    theirs.reset(seed=0)
    qpos = np.r_[0, 0.4, np.zeros(5), -0.585, 0.39, 0, 0]  # a finger is about to hit the cylinder
    place(theirs, state := env.set_state(env.reset(KEY), qpos, np.r_[1.0, np.zeros(10)]))
    obs, reward, *_ = theirs.step(action := np.zeros(7, np.float32))
    state = env.step(state, action)
    assert np.abs(state.qvel[7:9]).max() > 0.01  # so a substep moves it by ten times the tolerance
    np.testing.assert_allclose(state.obs["policy"], obs, atol=1e-5)
    assert float(state.reward) == pytest.approx(reward, abs=1e-5)


def test_humanoid_standup_matches_in_physics_state_layout_and_formulas():
    for state, theirs, obs, _, info in steps_beside_gymnasium("HumanoidStandup-v5", 60):
        got, forces = np.asarray(state.obs["policy"]), theirs.data.cfrc_ext
        np.testing.assert_allclose(got[:45], obs[:45], atol=1e-4)
        height = float(state.reward_terms["height"])
        assert height == pytest.approx(info["reward_linup"], rel=1e-5)
        # Gymnasium's own formulas, on current poses and on the forces of our Runge-Kutta stage.
        mujoco.mj_forward(theirs.model, theirs.data)
        forces[1:] = got[-forces[1:].size :].reshape(-1, 6)
        np.testing.assert_allclose(got, theirs._get_obs(), atol=1e-4)
        reward, _ = theirs._get_rew(theirs.data.qpos[2], theirs.data.ctrl)
        assert float(state.reward) == pytest.approx(reward, abs=1e-4)


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5"])
def test_ant_and_humanoid_match_in_physics_state_flags_and_layout(name):
    env, theirs = ours(name), gymnasium.make(name)
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    state, joints, gaps = env.reset(KEY), env.model.nq + env.model.nv - 2, []
    for _ in range(150):
        action = theirs.action_space.sample()
        place(theirs, state)
        state = env.step(state, action)
        obs, _, terminated, _, info = theirs.step(action)
        assert state.obs["policy"].shape == obs.shape and bool(state.terminated) == terminated
        np.testing.assert_allclose(state.qpos, theirs.unwrapped.data.qpos, atol=1e-4)
        got = np.asarray(state.obs["policy"])
        np.testing.assert_allclose(got[:joints], obs[:joints], atol=1e-4)
        terms = jax.device_get(state.reward_terms)
        assert terms["healthy"] == info["reward_survive"]
        assert terms["control"] == pytest.approx(info["reward_ctrl"], rel=1e-5)
        # Gymnasium's own formula, on the forces that we read at another Runge-Kutta stage.
        forces = theirs.unwrapped.data.cfrc_ext
        forces[1:] = got[-forces[1:].size :].reshape(-1, 6)
        assert -terms["contact"] == pytest.approx(theirs.unwrapped.contact_cost, rel=1e-4)
        gaps.append(abs(terms["forward"] - info["reward_forward"]))
        state = env.reset_where(state, terminated)
    assert np.mean(gaps) < 0.05


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "Hopper-v5"])
def test_starts_are_spread_as_gymnasiums_are(name):
    theirs = gymnasium.make(name)
    expected = np.stack([theirs.reset(seed=seed)[0] for seed in range(1000)])
    got = np.asarray(ours(name).reset(KEY, 1000).obs["policy"])
    np.testing.assert_allclose(got.std(axis=0), expected.std(axis=0), rtol=0.12)
    assert (abs(got.mean(axis=0) - expected.mean(axis=0)) < 0.2 * expected.std(axis=0)).all()


@pytest.mark.parametrize(
    "name", ["Swimmer", "Reacher", "Pusher", "InvertedDoublePendulum", "HumanoidStandup"]
)
def test_starts_have_gymnasiums_distribution(name):
    theirs, expected = gymnasium.make(f"{name}-v5").unwrapped, []
    state = jax.device_get(ours(f"{name}-v5").reset(KEY, 1000))
    for seed in range(1000):
        theirs.reset(seed=seed)
        expected.append(np.r_[theirs.data.qpos, theirs.data.qvel])
    # The norm of the positions shows the shape of a disc or a ring, which no coordinate does.
    got, expected = (
        np.c_[x, np.linalg.norm(x[:, : theirs.model.nq], axis=1)].round(6)
        for x in (np.c_[state.qpos, state.qvel].astype(float), np.array(expected))
    )
    assert ks_2samp(got, expected).pvalue.min() > 1e-4
    theirs.set_state(np.array(state.qpos[0], float), np.array(state.qvel[0], float))
    np.testing.assert_allclose(state.obs["policy"][0], theirs._get_obs(), atol=1e-5)
