"""The `gym/` tasks, against Gymnasium itself."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from toys import KEY

import mjxroll as mr

pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass")
EXACT = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "InvertedPendulum-v5"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Gymnasium lets MuJoCo write its log into the working folder."""
    monkeypatch.chdir(tmp_path)


@functools.cache
def ours(name):
    return mr.make(f"gym/{name}", "native", auto_reset=False)


def place(theirs, state):
    theirs.unwrapped.set_state(np.array(state.qpos, float), np.array(state.qvel, float))
    theirs.unwrapped.data.qacc_warmstart[:] = np.array(state.sim["qacc_warmstart"])


@pytest.mark.parametrize("name", EXACT)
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
        env = ours(name).replace(ignore_terminations=True)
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
        np.testing.assert_allclose(state.obs["policy"][:joints], obs[:joints], atol=1e-4)
        terms = jax.device_get(state.reward_terms)
        assert terms["healthy"] == info["reward_survive"]
        assert terms["control"] == pytest.approx(info["reward_ctrl"], rel=1e-5)
        # Gymnasium's own formula, on the forces that we read at another Runge-Kutta stage.
        forces = theirs.unwrapped.data.cfrc_ext
        forces[1:] = np.reshape(state.obs["policy"][-forces[1:].size :], (-1, 6))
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
