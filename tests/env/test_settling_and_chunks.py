"""Steps that are not experience: settling, and the rest of a chunk."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import (
    BACKENDS,
    KEY,
    SERVO_ARM,
    assert_same,
    at_step,
    box,
    counter_task,
    counters,
    envs,
    run,
    step_number,
    watching,
)

import mjxroll as mr
from mjxroll import terms as T


@pytest.fixture(scope="module")
def settles():
    observations = {"policy": {"at": counters()}, "past": {"steps": T.history(step_number(), 2)}}
    task = counter_task(
        3, settle_steps=2, observations=observations, terminations={"early": at_step(9.0)}
    )
    return mr.Env(task)


@pytest.fixture(scope="module")
def chunked():
    return mr.Env(counter_task(None, terminations={"early": at_step(9.0)}))


def test_settling_steps_are_not_valid_and_the_episode_begins_after_them(settles):
    state = settles.reset(KEY, 2, tune={"terminations.early.step": [9.0, 1.0]})
    state, traj = run(settles, state, 10)
    assert traj.valid.astype(int).tolist() == [[0, 0, 1, 1, 1] * 2, [0, 0, 1] * 3 + [0]]
    assert (traj.settling == ~traj.valid).all() and (traj.reward == traj.valid).all()
    assert not traj.done[~traj.valid].any() and traj.first[0].tolist() == [0, 0, 1, 0, 0] * 2
    assert traj.obs["past"][0, traj.valid[0]].tolist() == [[0, 0], [0, 1], [1, 2]] * 2
    assert mr.Buffer.like(traj, 20).add(traj).counts.tolist() == [6, 3]


def test_a_settling_env_holds_the_neutral_action_whatever_the_policy_says():
    for actions in ({"arm": T.position_action(bins=4)}, {"raw": T.ctrl()}, {}):
        model = SERVO_ARM.replace("<key ", '<key ctrl="2.7 0.2 -0.5" ')
        env = mr.Env(mr.Task(model, actions=actions, settle_steps=3))
        state, traj = run(env, env.reset(KEY, 2), 3, np.array([[3.0] * 3, [np.nan] * 3]))
        np.testing.assert_allclose(state.sim["ctrl"], [[2.7, 0.2, -0.5]] * 2, rtol=1e-6)
        assert not traj.diverged.any() and not state.action.any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_env_settles_until_it_is_at_rest_or_at_the_cap_and_then_feels_its_weight(backend):
    env = watching(
        box(),
        {
            "force": T.contact_force_world("box"),
            "heights": T.history(T.height("box"), 2),
            "where": T.command("where"),
        },
        backend,
        dt=0.05,
        settle_steps=20,
        settle_until=T.at_rest(),
        commands={"where": T.resample(T.height("box"))},
        rewards={"fall": T.rate(T.height("box"))},
        events={"drop": T.reset_root("box", pos=([0, 0, 0], [0, 0, 0]))},
    )
    drops = np.zeros((3, 2, 3))
    drops[..., 2] = [[0.01], [0.5], [50.0]]
    _, traj = run(env, env.reset(KEY, 3, tune={"events.drop.pos": drops}), 22)
    began = traj.valid.argmax(axis=1)
    assert 0 < began[0] < began[1] < began[2] == 20
    for i in (0, 1):
        seen = envs(traj.obs["seen"], (i, began[i]))
        assert seen["force"][0, 2] == pytest.approx(19.62, rel=0.1)
        np.testing.assert_allclose([*seen["heights"], seen["where"]], 0.1, atol=2e-3)
        assert abs(traj.reward[i, began[i]]) < 1e-3


def test_a_chunk_stops_at_the_episodes_end_and_restarts_after_it(chunked):
    start = chunked.reset(KEY, 2, tune={"terminations.early.step": [2.0, 9.0]})
    actions = np.ones((2, 4, 1), np.float32)
    state, traj = chunked.chunk_step(start, actions)
    assert state.reward.tolist() == [2, 4] == state.reward_terms["one"].tolist()
    assert traj.valid.astype(int).tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert state.terminated.tolist() == [True, False] and state.valid.all()
    assert state.final_obs["policy"].tolist() == [[0, 0, 2], [1, 0, 4]]
    assert state.obs["policy"].tolist() == [[0, 1, 0], [1, 0, 4]]
    assert traj.obs["policy"][1, :, 2].tolist() == [0, 1, 2, 3]
    assert_same(envs(traj, 1), envs(run(chunked, start, 4, actions[:, 0])[1], 1), atol=1e-7)

    actions[0, 2:] = [[np.nan], [-5]]
    assert_same(chunked.chunk_step(start, actions)[0], state)


def test_a_chunk_folds_into_one_transition_that_a_buffer_takes(chunked):
    start = chunked.reset(KEY, 2, tune={"terminations.early.step": [2.0, 9.0]})
    folded = mr.fold_chunks(chunked.chunk_step(start, np.ones((2, 4, 1)))[1], discount=0.5)
    assert folded.reward.tolist() == [[1.5], [1.875]] and folded.terminated.tolist() == [
        [True],
        [False],
    ]
    assert folded.next_obs["policy"][:, 0, 2].tolist() == [2, 4] and folded.first.all()
    assert folded.action[:, 0, :, 0].tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert mr.Buffer.like(folded, 8).add(folded).sample(KEY, 3).action.shape == (3, 1, 4, 1)


def test_an_env_that_begins_a_chunk_settling_is_not_valid_for_any_of_it(settles):
    state, traj = settles.chunk_step(settles.reset(KEY, 2), np.ones((2, 4, 1)))
    assert not traj.valid.any() and not state.valid.any() and not state.qpos.any()
    assert settles.chunk_step(state, np.ones((2, 4, 1)))[1].valid[0].tolist() == [1, 1, 1, 0]


def test_rollout_takes_a_policy_that_returns_chunks_and_counts_control_steps(chunked):
    def policy(obs, key):
        return jnp.ones((2, 3, 1)), {"asked at": obs["policy"][:, 2]}

    start = chunked.reset(KEY, 2, tune={"terminations.early.step": [4.0, 99.0]})
    _, traj = jax.device_get(mr.rollout(chunked, start, policy, KEY, 9))
    assert traj.valid[0].astype(int).tolist() == [1, 1, 1, 1, 0, 0, 1, 1, 1]
    assert traj.extras["asked at"][1].tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6]
    assert mr.fold_chunks(traj, 3).reward.tolist() == [[3, 1, 3], [3, 3, 3]]


def test_a_divergence_in_a_chunk_keeps_the_extras_of_the_steps_before_it(chunked):
    def policy(obs, key):
        return jnp.ones((2, 3, 1)).at[0, 1].set(jnp.nan), {"log": jnp.full(2, -3.0)}

    _, traj = mr.rollout(chunked, chunked.reset(KEY, 2), policy, KEY, 3)
    assert traj.valid[0].tolist() == [1, 0, 0] and (traj.extras["log"][traj.valid] == -3).all()


def test_an_observation_that_only_makes_sense_once_settled_restarts_nothing():
    @mr.term
    def direction(s):
        force = s.geoms("box").contacts().force
        return force / jnp.linalg.norm(force)

    env = watching(box(), {"up": direction()}, dt=0.02, settle_steps=2)
    assert run(env, env.reset(KEY), 3)[1].valid.tolist() == [0, 0, 1]
