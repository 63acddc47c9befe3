"""Cutting trajectories into episodes, and choosing among them."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from render_helpers import BALL, SPEEDS, TABLE, run, table_env, table_recording, table_run

from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.env.env import Env
from mjxroll.support.errors import InputError
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task
from mjxroll.trajectory import Trajectory


def from_flags(*rows, reward=None):
    """Per step: F first, . ordinary, T terminated, - not valid, s settling, d diverged."""
    code = np.array([list(row) for row in rows])
    time = np.broadcast_to(np.arange(code.shape[1], dtype=float), code.shape)[..., None]
    valid = np.isin(code, list("F.T"))
    traj = Trajectory(
        obs=time,
        action=time,
        reward=valid * (1.0 if reward is None else np.array(reward, float)[:, None]),
        next_obs=time + 0.5,
        terminated=code == "T",
        truncated=np.zeros_like(valid),
        valid=valid,
        first=code == "F",
        qpos=time,
        next_qpos=time + 0.5,
        settling=code == "s",
        diverged=code == "d",
    )
    return Recording(table_env(), traj)


def poses(episodes):
    return [episode.qpos[:, 0].tolist() for episode in episodes]


def test_an_episode_of_t_steps_has_t_plus_one_poses_from_its_start_to_its_terminal_one():
    episode = table_recording().episode(env=1, index=1)
    assert episode.length == len(episode.action) == len(episode.reward) == 4
    assert episode.obs["policy"].tolist() == [[1, 1, step] for step in range(5)]
    assert episode.qpos[0, 0] == 0 and episode.qpos[-2, 0] < 0.5 < episode.qpos[-1, 0]
    assert (episode.terminated, episode.truncated, episode.complete) == (True, False, True)
    assert (episode.ended_by, episode.success) == (("success",), True)


def test_every_valid_step_is_in_exactly_one_episode_with_the_env_s_own_return():
    traj, recording = table_run()[1], table_recording()
    valid, done = np.asarray(traj.valid), np.asarray(traj.done)
    rewards = np.concatenate([episode.reward for episode in recording])
    np.testing.assert_array_equal(rewards, np.asarray(traj.reward)[valid])
    returns = [episode.episode_return for episode in recording if episode.complete]
    np.testing.assert_allclose(returns, np.asarray(traj.episode_return)[done], rtol=1e-5)


def test_settling_is_left_out_unless_asked_for():
    plain = table_recording().episode(env=1, index=1)
    whole = table_recording().episode(env=1, index=1, settling=True)
    assert (plain.settle_steps, whole.settle_steps, whole.length) == (0, 2, 6)
    np.testing.assert_array_equal(whole.qpos[2:], plain.qpos)
    assert whole.episode_return == plain.episode_return


def test_an_episode_holds_its_own_env_s_sizes_and_mocap_poses():
    small, large = (table_recording().episode(env).scene for env in (0, 2))
    np.testing.assert_allclose(large["geom_size"][:, BALL, 0], 2 * small["geom_size"][:, BALL, 0])
    np.testing.assert_allclose(small["mocap_pos"][:, 0, 0], -0.9 + 0.2 * np.arange(7), atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "expected", "complete"),
    [
        ("F.TF.", [[0, 1, 2, 2.5], [3, 4, 4.5]], [True, False]),
        (".T--FT", [[0, 1, 1.5], [4, 5, 5.5]], [False, True]),
        ("F.F.T", [[0, 1, 1.5], [2, 3, 4, 4.5]], [False, True]),
        ("F.dsF", [[0, 1, 1.5], [4, 4.5]], [True, False]),
        ("ss-d", [], []),
    ],
    ids=["reset", "waiting", "set_state", "diverged", "nothing"],
)
def test_episodes_break_at_every_kind_of_boundary(flags, expected, complete):
    recording = from_flags(flags)
    assert poses(recording) == expected
    assert [episode.complete for episode in recording] == complete


def test_no_episode_runs_on_into_the_next_env():
    assert poses(from_flags("F..", "..s", "F.T")) == [[0, 1, 2, 2.5], [0, 1, 1.5], [0, 1, 2, 2.5]]


def test_a_diverged_episode_ends_on_its_last_good_pose_and_is_no_success():
    actions = np.tile(SPEEDS, (19, 1, 1))
    actions[4, 1] = np.nan
    episode = Recording(table_env(), run(table_env(), actions)[1]).episode(env=1)
    assert (episode.length, episode.diverged, episode.success) == (2, True, False)
    assert np.isfinite(episode.qpos).all() and episode.qpos[-1, 0] > episode.qpos[-2, 0]


def test_a_metric_can_say_what_succeeded():
    traj = table_run()[1]
    traj = traj.replace(ended_by={}, metrics={"success": traj.next_qpos[..., 0] + 0.3})
    failed = Recording(table_env(), traj).episodes(success=False)
    assert [(episode.env, episode.index) for episode in failed] == [(2, 0), (2, 1)]


def test_returns_are_those_of_the_terms_before_a_total_reward_changes_them():
    traj = table_run()[1]
    clipped = Recording(table_env(), traj.replace(reward=traj.reward.clip(0))).worst()
    assert clipped.episode_return == table_recording().worst().episode_return < 0
    assert clipped.reward.min() == 0


def test_best_and_worst_go_by_return():
    recording = table_recording()
    assert (recording.best().env, recording.worst().env, recording.best(env=0).env) == (1, 2, 0)
    assert [e.env for e in recording.episodes(order="worst", limit=3)] == [2, 2, 0]
    assert {e.env for e in recording.episodes(success=True)} == {1}
    assert [(e.env, e.index) for e in recording.episodes([2, 0], limit=4)][2:] == [(2, 2), (0, 0)]


def test_a_stub_is_neither_best_nor_worst_but_an_env_that_never_fell_may_be():
    assert from_flags("F..TF", reward=[-1]).best().length == 4
    assert from_flags("F..TF", reward=[1]).worst().length == 4
    assert from_flags("F.TFT", "F....").best().env == 1


def test_metadata_names_the_run_and_each_episode():
    given = {"seed": np.int64(3), "checkpoint": Path("run"), "scale": jnp.ones(2)}
    facts = json.loads(
        json.dumps(Recording(table_env(), table_run()[1], metadata=given).describe())
    )
    assert (facts["task"], facts["backend"], facts["seed"]) == ("table", "native", 3)
    assert (facts["checkpoint"], facts["scale"]) == ("run", [1, 1])
    assert facts["versions"].keys() == {"mjxroll", "mujoco", "jax"}
    assert facts["episodes"][0]["length"] == 6
    assert facts["episodes"][0]["return"] == pytest.approx(0.06)


def test_each_episode_has_the_instruction_of_its_start():
    bank = StartBank([[0.1], [0.2]], ids=[5, 9], instructions=["near", "far"])
    env = Env(Task(TABLE, 0.1, 0.2, starts=bank, start_order="shuffle"), backend="native")
    recording = Recording(env, run(env, np.zeros((4, 2, 1)))[1])
    found = {(e.start_id, e.instruction, round(float(e.qpos[0, 0]), 3)) for e in recording}
    assert found == {(5, "near", 0.1), (9, "far", 0.2)}


def test_one_env_with_no_env_axis_is_env_0():
    recording = Recording(table_env(), jax.tree.map(lambda leaf: leaf[1], table_run()[1]))
    assert recording.num_envs == 1
    assert poses(recording) == poses(table_recording().episodes(1))


def test_a_plain_array_becomes_an_episode():
    episode = Episode.from_qpos(TABLE, [[0], [1], [2]])
    assert (episode.length, episode.dt, episode.episode_return) == (2, 0.01, None)
    assert Episode.from_qpos(table_env(), np.zeros((2, 1))).dt == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r, t: r.episode(env=3), "no env 3: it has 3. Choose from 0 to 2"),
        (lambda r, t: r.episode(env=0, index=7), "Env 0 has no episode 7: it has 3"),
        (lambda r, t: r.episode(env="best"), "no env 'best'"),
        (lambda r, t: r.episodes(order="top"), "order is 'top'"),
        (lambda r, t: r.episodes(limit=0), "limit is 0"),
        (lambda r, t: from_flags("ss").best(), "every step was settling"),
        (lambda r, t: from_flags("FT").episodes(success=True), "named 'success'"),
        (lambda r, t: Recording(t, t), "takes an Env first"),
        (lambda r, t: Recording(table_env(), (None, t)), "takes a Trajectory, not tuple"),
        (lambda r, t: Recording(table_env(), t.replace(qpos=None)), "has no qpos"),
        (
            lambda r, t: Recording(table_env(), t, metadata={"f": print}),
            "cannot be written as JSON",
        ),
        (lambda r, t: jax.jit(lambda t: Recording(table_env(), t))(t), "under jit"),
        (lambda r, t: Episode.from_qpos(TABLE, np.zeros((5, 3))), "is 3 wide.* is 1 wide"),
        (lambda r, t: Episode.from_qpos(TABLE, np.zeros((2, 5, 1))), r"as \[time, nq\]"),
        (lambda r, t: Episode.from_qpos(TABLE, [[0]], dt=0), "dt is 0"),
        (lambda r, t: Episode.from_qpos(TABLE, [[0]], scene={"mocap_pos": [1, 2]}), "1 poses"),
    ],
)
def test_bad_input_is_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(table_recording(), table_run()[1])
