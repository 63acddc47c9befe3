"""Trajectories built from plain arrays."""

import re

import jax
import numpy as np
import pytest
from buffer_model import assert_same

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.support.errors import InputError
from mjxroll.trajectory import Trajectory

OBS = np.arange(6.0)[None]


def build(**changes):
    arrays = {"obs": OBS, "action": OBS, "reward": np.ones((1, 6), int), "next_obs": OBS + 1}
    return Trajectory.from_arrays(**arrays | changes)


def where(flags):
    return np.flatnonzero(flags).tolist()


def test_by_default_the_arrays_are_one_valid_run():
    traj = build()
    assert traj.reward.dtype == traj.obs.dtype == np.float32
    assert traj.valid.all()
    assert where(traj.first) == where(traj.done) == []
    assert where(traj.continues) == [0, 1, 2, 3, 4]
    assert traj.extras == {}


def test_first_follows_an_end_or_an_invalid_step():
    traj = build(truncated=[[1, 0, 0, 0, 0, 0]], valid=[[1, 1, 1, 0, 1, 1]])
    assert where(traj.first) == [1, 4]
    assert where(traj.continues) == [1, 4]


def test_a_given_first_is_kept():
    assert where(build(first=OBS == 2, next_obs=-OBS).first) == [2]


def test_an_invalid_step_has_no_reward_and_no_flags():
    bad = OBS == 2
    traj = build(reward=np.where(bad, np.nan, 1), terminated=bad, truncated=bad, valid=~bad)
    assert traj.reward.tolist() == [[1, 1, 0, 1, 1, 1]]
    assert where(traj.done) == []


def test_unrelated_transitions_keep_their_own_next_obs_in_a_buffer():
    after = np.array([[1, 2, 30, 4, 50, 60.0]])
    traj = build(next_obs=after)
    assert where(traj.first) == [3, 5]
    batch = jax.device_get(Buffer.like(traj, 16).add(traj).sample(jax.random.key(0), 128))
    assert set(zip(batch.obs.flat, batch.next_obs.flat, strict=True)) == set(enumerate(after.flat))


def test_a_sensor_that_reads_nan_breaks_no_run():
    blind = np.full((1, 6), np.nan)
    assert where(build(obs=(OBS, blind), next_obs=(OBS + 1, blind)).first) == []


def test_time_major_arrays_under_jit_give_the_same_trajectory():
    arrays = {"obs": OBS, "action": OBS, "reward": OBS, "next_obs": OBS + 1, "terminated": OBS == 3}
    arrays["extras"] = {"value": OBS}
    convert = jax.jit(lambda arrays: Trajectory.from_arrays(**arrays, time_major=True))
    assert_same(convert(jax.tree.map(np.transpose, arrays)), build(**arrays))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"reward": np.ones(6)}, "reward has shape (6,), not [env, time]"),
        ({"action": OBS.T}, "action has shape (6, 1)"),
        ({"terminated": np.zeros((1, 5))}, "terminated has shape (1, 5)"),
        ({"obs": {"arm": OBS}}, "next_obs['arm'] is missing"),
        ({"next_obs": OBS[..., None]}, "next_obs is float32[env, time, 1]"),
        ({"extras": {"note": np.full((1, 6), "hi")}}, "extras['note'] is not an array of numbers"),
        ({"extras": {"ns": np.full((1, 6), 2**40)}}, "extras['ns'] holds integers that do not fit"),
    ],
)
def test_bad_arrays_are_refused_by_name(changes, words):
    with pytest.raises(InputError, match=re.escape(f"Trajectory.from_arrays: {words}")):
        build(**changes)


def test_it_prints_as_shapes():
    traj = build(extras={"value": OBS})
    assert repr(traj) == (
        "Trajectory(obs=(1, 6), action=(1, 6), reward=(1, 6), extras={'value': (1, 6)})"
    )
    assert "reward=0" in repr(jax.tree.map(lambda leaf: 0, traj))  # as vmap's axes
