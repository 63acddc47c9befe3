"""`evaluate`, on tasks whose true results are known."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from toys import KEY, counter_task

import mjxroll as mr
from mjxroll import terms as T


def still(obs, key):
    return jnp.zeros((len(obs["policy"]), 1))


@mr.term
def at_start_number(s):
    """Holds in one step only: the one whose number is the start's position."""
    return s.steps == s.qpos[0]


@pytest.fixture(scope="module")
def banked():
    bank = mr.StartBank(
        [[1.0], [2.0], [5.0], [99.0], [3.0]], ids=[4, 3, 2, 1, 0], task_ids=[0, 0, 1, 1, 1]
    )
    task = counter_task(5, starts=bank, settle_steps=1, terminations={"success": at_start_number()})
    return mr.Env(task)


def test_short_episodes_are_not_counted_more_often():
    half = {"start": T.reset_joints(pos=(-1.0, 1.0))}
    env = mr.Env(
        counter_task(20, events=half, terminations={"left": T.outside(T.joint_pos(), low=0.0)})
    )
    result = mr.evaluate(env, still, KEY, episodes=401, num_envs=200)
    short = (result.lengths == 1).mean()
    assert len(result) == 401 and set(result.lengths) == {1, 20} and 0.42 < short < 0.58
    assert (result.returns == result.lengths).all() and (
        result.reward_terms["one"] == result.returns
    ).all()
    summary = json.loads(json.dumps(result.summary()))
    expected = stats.t.interval(0.95, 400, result.returns.mean(), stats.sem(result.returns))
    assert (
        summary["return_ci"] == pytest.approx(expected, rel=1e-5) and "success_once" not in summary
    )
    assert summary["ended_by"] == {"left": round(short * 401), "time_out": round((1 - short) * 401)}


def test_every_stored_start_runs_once_with_results_by_task(banked):
    result = mr.evaluate(banked, still, KEY, num_envs=2)
    assert result.start_ids.tolist() == [4, 3, 2, 1, 0] and result.lengths.tolist() == [
        1,
        2,
        5,
        5,
        3,
    ]
    summary = result.summary()
    assert summary["success_once"] == summary["success_at_end"] == 0.8
    assert summary["success_once_ci"] == pytest.approx(
        stats.binomtest(4, 5).proportion_ci(method="wilson")
    )
    assert [task["success_once"] for task in summary["per_task"].values()] == pytest.approx(
        [1, 2 / 3]
    )


def test_processes_split_the_starts_between_them(banked):
    parts = [
        mr.evaluate(banked, still, KEY, num_envs=2, first_index=i, total_envs=4) for i in (0, 2)
    ]
    assert [len(part) for part in parts] == [3, 2]
    assert sorted(mr.Evaluation.merge(parts).start_ids) == [0, 1, 2, 3, 4]


def test_ignoring_terminations_runs_on_and_still_records_success(banked):
    result = mr.evaluate(banked, still, KEY, ignore_terminations=True)
    assert result.lengths.tolist() == [5] * 5
    assert result.success_once.tolist() == [True, True, True, False, True]
    assert result.success_at_end.tolist() == [False, False, True, False, False]


def test_an_episode_that_diverges_counts_as_failed():
    def breaks_env_0(obs, key, carry):
        action = jnp.where((obs["policy"][:, :1] == 0) & (carry == 2), jnp.nan, 0.0)
        return action, {}, carry + 1

    env = mr.Env(counter_task(4, metrics={"success": T.constant()}), auto_reset=False)
    result = mr.evaluate(env, breaks_env_0, KEY, episodes=4, num_envs=2, initial_carry=np.zeros(1))
    assert result.diverged.tolist() == [True, False] * 2 and result.returns.tolist() == [2, 4] * 2
    assert result.success_once.tolist() == result.success_at_end.tolist() == [False, True] * 2


def test_noise_can_be_turned_off_and_a_task_with_no_time_limit_needs_one():
    noisy = {"policy": {"x": T.noise(T.constant(0.0), std=1.0)}}
    env = mr.Env(counter_task(None, observations=noisy, rewards={"effort": T.action_cost()}))
    echo = jax.tree_util.Partial(lambda obs, key: obs["policy"])
    with pytest.raises(mr.InputError, match="Give episode_seconds"):
        mr.evaluate(env, echo, KEY)
    loud, silent = (
        mr.evaluate(env, echo, KEY, 2, episode_seconds=0.1, noise=n) for n in (True, False)
    )
    assert loud.return_mean > 0 == silent.return_mean


def test_fewer_episodes_than_starts_are_a_sample_of_the_whole_bank(banked):
    drawn = [mr.evaluate(banked, still, jax.random.key(i), 2).start_ids.tolist() for i in range(12)]
    assert all(a != b for a, b in drawn) and set(np.ravel(drawn)) == {0, 1, 2, 3, 4}


def test_levels_are_frozen_schedules_can_be_set_and_a_time_out_term_is_a_limit():
    task = counter_task(
        None,
        terminations={"time_out": T.time_out(0.04)},
        curricula={"skill": T.level(up=T.constant())},
        metrics={"skill": T.curriculum("skill"), "ramp": T.ramp(0.0, 1.0, steps=1000)},
    )
    how = {"num_envs": 1, "tune": {"curricula.skill.start": 0.5}, "total_steps": 5000}
    result = mr.evaluate(mr.Env(task), still, KEY, 3, **how)
    assert result.metrics["skill"].tolist() == [0.5] * 3 and (result.metrics["ramp"] == 1).all()
    assert result.lengths.tolist() == [2] * 3
    assert mr.evaluate(mr.Env(task), still, KEY, 1, episode_seconds=0.1).lengths == 5
