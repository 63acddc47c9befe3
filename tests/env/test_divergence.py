"""One env that goes wrong is restarted alone, and says why."""

import chex
import jax.numpy as jnp
import numpy as np
import pytest
from toys import BACKENDS, KEY, SLIDER, assert_same, counter_task, counters, envs, idle, run

import mjxroll as mr
from mjxroll import terms as T


@pytest.fixture(scope="module", params=BACKENDS)
def env(request):
    task = counter_task(
        limit=10,
        observations={"policy": {"at": counters(), "x": T.history(T.constant(), 2)}},
        rewards={"x": T.constant()},
        recorders={"speed": T.joint_vel(), "nothing": T.scale(np.inf, 0.0)},
    )
    return mr.Env(task, request.param)


def spoil_state(env, state, action):
    return state.replace(qvel=state.qvel.at[1].set(jnp.nan)), action


def place_badly(env, state, action):
    return env.set_state(state, qpos=[jnp.inf], mask=state.env_index == 1), action


def spoil_action(env, state, action):
    return state, jnp.asarray(action).at[1].set(jnp.nan)


def spoil_observation(env, state, action):
    return state.tune({"observations.policy.x.x.value": [1, jnp.nan, 1]}), action


def spoil_reward(env, state, action):
    return state.tune({"rewards.x.value": [1, jnp.inf, 1]}), action


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (spoil_state, "state"),
        (place_badly, "state"),
        (spoil_action, "action"),
        (spoil_observation, "observation"),
        (spoil_reward, "reward"),
    ],
)
def test_a_nan_restarts_that_env_alone_and_reaches_no_trajectory(env, spoil, cause):
    state, _ = run(env, env.reset(KEY, 3), 2, np.ones((3, 1)))
    clean = env.transition(state, idle(env, state))
    state, step = env.transition(*spoil(env, state, idle(env, state)))
    assert state.diverged.tolist() == [False, True, False] == (~state.valid).tolist()
    assert state.reward[1] == 0 and not state.done[1]
    assert state.obs["policy"][1, :3].tolist() == [1, 1, 0]
    assert {k: v.tolist() for k, v in state.divergences.items() if v.any()} == {cause: [0, 1, 0]}
    assert state.last_episode.diverged[1] and state.last_episode.length[1] == 2
    chex.assert_tree_all_finite((step, state.obs, state.final_obs))
    assert_same(envs((state, step), [0, 2]), envs(clean, [0, 2]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_instability_is_counted_and_leaves_no_log_or_message(
    backend, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    strong = SLIDER.replace('ctrlrange="-5 5"', 'gear="1e6"')
    env = mr.Env(mr.Task(strong, dt=0.02), backend, auto_reset=False)
    state, traj = run(env, env.reset(KEY, 2), 1, np.array([[0.0], [1e5]]))
    assert state.divergences["instability"].tolist() == [0, 1]
    assert traj.valid[:, 0].tolist() == [True, False]
    assert run(env, state, 1)[1].first[:, 0].tolist() == [False, True]
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


def test_a_bad_first_observation_never_reaches_the_policy(env):
    state = env.reset(KEY, 3, tune={"observations.policy.x.x.value": [1, jnp.nan, 1]})
    assert np.isfinite(state.obs["policy"]).all()
    state = state.tune({"observations.policy.x.x.value": 1.0})
    assert run(env, state, 3)[1].valid[1].tolist() == [False, True, True]


def test_a_nan_in_a_reward_of_weight_zero_is_harmless(env):
    state = env.reset(KEY, 3, tune={"rewards.x.value": jnp.nan, "rewards.x.weight": 0.0})
    assert run(env, state, 2)[1].valid.all()
