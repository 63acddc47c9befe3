"""Stored starts, groups and orders."""

import jax
import numpy as np
import pytest
from toys import KEY, SLIDER, assert_same, at_step, box, counter_task, envs, run, watching

import mjxroll as mr
from mjxroll import terms as T

IDS = [10, 70, 20, 60, 30, 50, 40]
BANK = mr.StartBank(np.array(IDS)[:, None], ids=IDS, instructions=[f"go to {i}" for i in IDS])


def started(traj):
    """Each env's start ids, in order."""
    return [ids[first].tolist() for ids, first in zip(traj.start_id, traj.first, strict=True)]


def test_a_bank_saved_from_states_opens_whole_and_gives_those_states_back(tmp_path):
    events = {
        "drop": T.reset_root("box", pos=(0.0, 1.0)),
        "mark": T.move_mocap("marker", T.pos_world("box")),
    }
    env = mr.Env(mr.Task(box(), events=events))
    state, _ = run(env, env.reset(KEY, 3), 2)
    labels = {"ids": [5, 9, 2], "task_ids": [1, 1, 0], "instructions": ["a", "é <b>", "c"]}
    mr.StartBank.from_states(state, **labels).save(tmp_path / "starts.npz")

    env = mr.Env(mr.Task(box(), starts=tmp_path / "starts.npz"))
    again = env.reset(KEY, 3, start_ids=[5, 9, 2])
    assert_same((again.qpos, again.qvel, again.scene), (state.qpos, state.qvel, state.scene))
    assert env.instruction(9) == "é <b>" and env.starts.task_ids.tolist() == [1, 1, 0]
    with pytest.raises(mr.InputError, match="already exists"):
        env.starts.save(tmp_path / "starts.npz")


def test_envs_can_be_reset_by_id_also_under_jit_and_random_order_uses_all():
    env = mr.Env(counter_task(1, starts=BANK))
    state = env.reset(KEY, 3, start_ids=30)
    for reset in (env.reset_where, jax.jit(env.reset_where)):
        moved = reset(state, np.array([True, False, True]), np.array([70, 70, 10]))
        assert moved.start_id.tolist() == moved.qpos[:, 0].tolist() == [70, 30, 10]
    assert set(run(env, state, 40)[1].start_id.ravel()) == set(IDS)
    with pytest.raises(mr.InputError, match="no id 11"):
        env.reset(KEY, 3, start_ids=[10, 11, 20])


def test_shuffling_uses_every_start_before_any_repeats_and_differs_by_round():
    env = mr.Env(counter_task(1, starts=BANK, start_order="shuffle"))
    rounds = run(env, env.reset(KEY, 3), 70)[1].start_id.T.reshape(30, 7)
    assert all(sorted(one) == sorted(IDS) for one in rounds.tolist())
    assert len({tuple(one) for one in rounds.tolist()}) > 25 and set(rounds[:, 0]) == set(IDS)


def test_once_uses_each_start_once_over_all_processes_and_then_stops():
    env = mr.Env(counter_task(2, starts=BANK, start_order="once"))
    parts = [run(env, env.reset(KEY, 2, first_index=i, total_envs=4), 8) for i in (0, 2)]
    assert sorted(i for _, traj in parts for row in started(traj) for i in row) == sorted(IDS)
    with pytest.raises(mr.InputError, match="Give total_envs"):
        env.reset(KEY, 2, first_index=2)
    assert all(state.waiting.all() and not traj.valid[:, 4:].any() for state, traj in parts)


def test_a_group_shares_each_episodes_draws_even_when_its_envs_end_at_different_times():
    env = watching(
        SLIDER,
        {"goal": T.command("goal"), "mass": T.model_field("body_mass"), "pos": T.joint_pos()},
        group_size=2,
        starts=BANK,
        start_order="shuffle",
        commands={"goal": T.resample(T.uniform(0.0, 1.0))},
        events={
            "mass": T.randomize_mass("cart", scale=(1, 2)),
            "start": T.reset_joints(pos=(0, 1)),
        },
        terminations={"end": at_step(1.0)},
    )
    _, traj = run(env, env.reset(KEY, 4, tune={"terminations.end.step": [1.0, 3.0, 2.0, 2.0]}), 9)
    firsts = [envs(traj.obs, (i, np.flatnonzero(traj.first[i])[:3])) for i in range(4)]
    assert_same(firsts[0], firsts[1])
    assert_same(firsts[2], firsts[3])
    assert len({*firsts[0]["seen"]["goal"], *firsts[2]["seen"]["goal"]}) == 6
    with pytest.raises(mr.InputError, match="whole groups of 2"):
        env.reset(KEY, 3)


def test_with_a_fixed_seed_every_episode_of_an_env_starts_alike():
    env = mr.Env(counter_task(1, fixed_seed=True, events={"start": T.reset_joints(pos=(0, 1))}))
    starts = run(env, env.reset(KEY, 2), 4)[1].qpos[..., 0]
    assert (starts == starts[:, :1]).all() and starts[0, 0] != starts[1, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mr.StartBank([1.0, 2.0]), r"Give \[start, \.\.\.\]"),
        (lambda: mr.StartBank([[1.0], [2.0]], ids=[4, 4]), "ids 4 repeat"),
        (lambda: mr.StartBank([[1.0], [2.0]], instructions=["a"]), "1 entries"),
        (lambda: mr.StartBank([[1.0], [np.nan]]), "start 1 is not finite"),
        (lambda: mr.StartBank([[1.0]], qvle=[[0.0]]), "Did you mean 'qvel'"),
        (lambda: mr.Env(mr.Task(box(), starts=BANK)), r"shape \(1,\), but the model's has \(7,\)"),
        (lambda: mr.Env(mr.Task(box(), start_order="once")), "Set starts too"),
    ],
)
def test_a_wrong_bank_is_explained(make, message):
    with pytest.raises(mr.InputError, match=message):
        make()
