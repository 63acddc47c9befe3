"""The tasks that ship with the package."""

import contextlib
import functools

import jax
import numpy as np
import pytest
from episodes import run_episode
from menagerie_helpers import needs_menagerie
from toys import KEY, envs, forwarded, run

import mjxroll as mr
from mjxroll.taskfile.config import built_in_tasks


def cases(names):
    return [
        pytest.param(
            name, marks=[needs_menagerie] * name.startswith(("go1", "g1", "leap", "panda"))
        )
        for name in names
    ]


@functools.cache
def started(name):
    """A task on `native`, and the first state of eight envs."""
    env = mr.make(name, "native")
    return env, jax.device_get(env.reset(KEY, 8))


@pytest.mark.mjx
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", cases(built_in_tasks()))
def test_every_task_builds_on_mjx_with_no_warning(name):
    is_sunk = name == "gym/HumanoidStandup-v5"  # Gymnasium starts it with its arms in the floor
    with pytest.warns(match="Bodies overlap") if is_sunk else contextlib.nullcontext():
        env = mr.make(name, "mjx")
    assert env.task.description and env.action_size
    assert env.max_steps or "clip_end" in env.task.terminations


@pytest.mark.mjx
@pytest.mark.parametrize("name", cases(["quadruped", "go1", "arm_lift"]))
def test_a_task_agrees_on_both_back_ends_over_a_short_horizon(name):
    native, start = started(name)
    steps, two = 8 + native.task.settle_steps, slice(2)
    action = 0.3 * np.array(jax.random.normal(KEY, (2, native.action_size)))
    ours = envs(run_episode(native, start, steps, np.tile(action, (4, 1)))[1], two)
    theirs = run_episode(mr.make(name, "mjx"), envs(start, two), steps, action)[1]
    assert ours.valid[:, -8:].all() and (ours.valid == theirs.valid).all()
    np.testing.assert_allclose(theirs.next_qpos, ours.next_qpos, atol=5e-3)
    np.testing.assert_allclose(theirs.reward, ours.reward, atol=5e-3)
    assert np.abs(theirs.next_obs["policy"] - ours.next_obs["policy"]).mean() < 0.01


def test_cartpole_pays_from_nothing_hanging_to_one_upright_for_500_steps():
    env = mr.make("cartpole")
    state = env.set_state(env.reset(KEY, 2), [0.0, 0.0], [0.0, 0.0], mask=np.array([False, True]))
    _, traj = run(env, state, 500)
    assert traj.reward[0].min() >= 0 and traj.reward[0].max() < 0.01 and (traj.reward[1] == 1).all()
    assert np.flatnonzero(traj.truncated[0]).tolist() == [499] and not traj.terminated.any()


def test_arm_lift_drops_its_cube_settles_and_can_be_solved_by_a_script():
    env, state = started("arm_lift")
    assert (state.qpos[:, 9] > 0.039).all()
    state, traj = run_episode(env, state, env.task.settle_steps)
    began = traj.valid.argmax(axis=1)
    assert traj.valid.any(axis=1).all() and (began > 1).all()
    np.testing.assert_allclose(traj.qpos[np.arange(8), began, 9], 0.02, atol=2e-3)

    for step in range(80):
        cube, goal = state.qpos[:, 7:10], state.commands["goal"]
        hand = np.array([_grip(env.model, qpos) for qpos in state.qpos])
        wanted = goal + hand - cube if step >= 45 else cube + np.array([0, 0, 0.08]) * (step < 20)
        fingers = np.full((8, 1), 1.0 if step < 38 else -1.0)
        state, _ = run_episode(env, state, 1, np.hstack([15 * (wanted - hand), fingers]))
        assert state.valid.all()
    assert state.this_episode.metrics["success"].all()


def _grip(model, qpos):
    return forwarded(model, qpos).site("grip").xpos.copy()
