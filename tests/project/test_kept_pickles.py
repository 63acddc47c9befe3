"""Pickles that a release wrote still load, although their classes have moved, and can be used."""

import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from keep_pickles import RUN, experience

import mjxroll as mr

PICKLES = Path(__file__).parents[1] / "kept" / "pickles_0_1"
KEY = jax.random.key(3)


def load(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module")
def fresh():
    return experience()


def test_a_state_steps_as_one_made_today(fresh):
    env, state, _ = fresh
    action = np.ones((2, env.action_size), np.float32)
    step = jax.jit(env.step)
    chex.assert_trees_all_close(step(load("state"), action), step(state, action), atol=1e-5)


def test_a_trajectory_and_a_buffer_have_their_values_and_take_more(fresh):
    *_, trajectory = fresh
    chex.assert_trees_all_close(load("trajectory"), trajectory, atol=1e-5)
    buffer = mr.Buffer.like(trajectory, 8, alpha=0.5).add(trajectory)
    chex.assert_trees_all_close(load("buffer").add(trajectory), buffer.add(trajectory), atol=1e-5)


def test_a_recording_and_an_episode_have_their_poses_and_can_be_saved(fresh, tmp_path):
    env, _, trajectory = fresh
    expected = mr.Recording(env, trajectory)
    load("recording").save(tmp_path / "again.npz")
    again = mr.Recording.load(tmp_path / "again.npz")
    assert len(again) == len(expected)
    for episode in (again[0], load("episode")):
        np.testing.assert_allclose(episode.qpos, expected[0].qpos, atol=1e-5)


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_a_policy_acts_as_that_of_its_run(fresh, learner):
    obs, policy = fresh[1].obs, mr.load_policy(RUN / learner)
    assert np.abs(policy(obs, KEY)).min() > 0
    np.testing.assert_array_equal(load(f"{learner}_policy")(obs, KEY), policy(obs, KEY))


def test_results_and_errors_keep_their_classes():
    evaluation, calibration, error = map(load, ("evaluation", "calibration", "error"))
    assert isinstance(evaluation, mr.Evaluation) and evaluation.summary()["episodes"] == 2
    assert isinstance(calibration, mr.Calibration) and calibration.width == 8
    assert isinstance(error, mr.InputError) and str(error) == "Give a number."
