"""PPO and SAC on a real, small task."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import arrays, assert_same, spoiled, task

import mjxroll as mr
from mjxroll import terms as T

KEY = jax.random.key(0)
OBSERVATIONS = {
    "policy": {"pos": spoiled(T.joint_pos())},
    "critic": {"pos": T.joint_pos(), "vel": T.joint_vel()},
}
MIXED = {"x": T.ctrl("x", normalized=True, bins=5), "y": T.ctrl("y", normalized=True)}


def _compiled(learner, **changes):
    env = mr.Env(task(observations=OBSERVATIONS, settle_steps=2, **changes))
    start, update = jax.jit(learner.init)(env, KEY), jax.jit(learner.update)

    def run(state, updates):
        for _ in range(updates):
            state, metrics = update(env, state)
        return state, jax.device_get(metrics)

    return types.SimpleNamespace(env=env, learner=learner, start=start, run=run)


@pytest.fixture(scope="module")
def ppo():
    learner = mr.PPO(steps=60_000, num_envs=64, hidden=[32], learning_rate=1e-2, discount=0.9)
    return _compiled(learner, actions=MIXED)


@pytest.fixture(scope="module")
def sac():
    sizes = {"steps": 8000, "num_envs": 16, "rounds": 25, "gradient_steps": 3, "batch_size": 64}
    replay = {"warmup_steps": 400, "buffer_size": 4000, "n_step": 3, "priority_alpha": 0.6}
    rest = {"hidden": [32], "learning_rate": 5e-3, "discount": 0.9, "normalize_returns": True}
    return _compiled(mr.SAC(**sizes, **replay, **rest))


def test_fast_sac_learns_and_its_critic_knows_what_an_action_is_worth():
    sizes = {"steps": 6000, "num_envs": 16, "rounds": 25, "gradient_steps": 5, "batch_size": 64}
    critics = {"atoms": 21, "value_range": (-6, 6), "twin_critics": "mean", "target_rate": 0.125}
    rest = {"layer_norm": True, "max_std": 1, "actor_interval": 2, "initial_temperature": 0.01}
    rest |= {"warmup_steps": 400, "buffer_size": 4000, "hidden": [16], "learning_rate": 1e-2}
    fast = _compiled(mr.SAC(**sizes, **critics, **rest, discount=0.8, target_entropy=0))
    state, metrics = fast.run(fast.start, fast.learner.total_updates)
    assert metrics["return_mean"] > 13 and 0 < metrics["learner/action_std"] <= 1
    assert (state._critic_adam.count, state._actor_adam.count) == (14 * 25 * 5, 14 * 25 * 3)
    assert metrics["learner/out_of_range"] == 0
    obs = np.array([[0, 0, 0, 0], [0.8, 0, 0, 0], [0.8, 0, 0, 0]])
    values = jax.jit(mr.Critic.__call__)(state.critic, obs, np.array([[0, 0], [-2, 0], [2, 0]]))
    at_goal, towards, away = np.mean(jax.device_get(values), axis=-1)
    assert at_goal == pytest.approx(1 / (1 - 0.8), abs=0.8) and at_goal > towards > away


def test_sac_warns_of_returns_outside_its_critics_range(tmp_path):
    sizes = {"steps": 64, "num_envs": 4, "rounds": 8, "gradient_steps": 1, "batch_size": 8}
    sac = mr.SAC(**sizes, warmup_steps=1, buffer_size=64, hidden=[], atoms=3, value_range=(9, 10))
    quiet = {"eval_episodes": 0, "video_seconds": 0, "progress": False}
    with pytest.warns(UserWarning, match=r"100% of .* outside train\.sac\.value_range"):
        mr.train(task(), tmp_path, learner=sac, discount=0.5, **quiet)


@pytest.fixture(params=["ppo", "sac"])
def each(request):
    return request.getfixturevalue(request.param)


def test_it_learns_and_reports_raw_returns(each):
    state, metrics = each.run(each.start, each.learner.total_updates)
    reached = mr.evaluate(each.env, state.policy, KEY, 64).return_mean
    assert reached > 14
    assert metrics["return_mean"] == pytest.approx(reached, abs=3)
    assert metrics["rewards/near"] == pytest.approx(metrics["reward_mean"])
    assert metrics["length_mean"] == 20


def test_settling_steps_reach_no_normalizer(each):
    state, metrics = each.run(each.start, 1)
    assert metrics["valid_steps"] < each.learner.steps_per_update
    counted = state.policy.normalizer, state._critic_normalizer, state._return_normalizer.spread
    assert [int(normalizer.count) for normalizer in counted] == [metrics["valid_steps"]] * 3
    assert (state.policy.normalizer.mean.shape, state._critic_normalizer.mean.shape) == ((2,), (4,))


@pytest.mark.parametrize("chance", [0.05, 1.0])
def test_it_stays_finite_when_envs_diverge(each, chance):
    state, _ = each.run(each.start, 1)
    paths = "rewards.near.chance", "observations.policy.pos.chance"
    envs = state.env_state.tune(dict.fromkeys(paths, chance))
    envs = envs.replace(qvel=envs.qvel.at[:2].set(jnp.nan))
    state, metrics = each.run(state.replace(env_state=envs), 3)
    assert metrics["divergences/observation"] > 0
    assert state.env_state.divergences["state"].sum() == 2
    learned = arrays((state.replace(env_state=None), metrics))
    assert [name for name, array in learned.items() if not np.isfinite(array).all()] == []


def test_ppo_ignores_invalid_steps_and_bootstraps_only_at_a_time_out(ppo):
    state, traj = jax.jit(ppo.learner.collect)(ppo.env, ppo.start)
    learn = jax.jit(lambda traj: ppo.learner.learn(ppo.env, state, traj)[0])

    def filled(where, value, trajectory, *fields):
        def fill(leaf):
            return np.where(np.reshape(where, where.shape + (1,) * (leaf.ndim - 2)), value, leaf)

        return trajectory.replace(**{x: jax.tree.map(fill, getattr(trajectory, x)) for x in fields})

    assert not traj.valid.all()
    garbage = filled(~traj.valid, np.nan, traj, "obs", "next_obs", "action", "reward", "extras")
    assert_same(learn(garbage), learn(traj))

    fell = traj.replace(terminated=traj.truncated)
    assert_same(learn(filled(traj.done, 5.0, fell, "next_obs")), learn(fell))
    with pytest.raises(AssertionError):
        assert_same(learn(filled(traj.done, 5.0, traj, "next_obs"))._critic, learn(traj)._critic)


def test_sac_stores_only_valid_steps_and_waits_for_its_warm_up(sac):
    state, metrics = sac.run(sac.start, 1)
    assert state._buffer.size == metrics["valid_steps"]
    assert_same(state.policy.params, sac.start.policy.params)
    assert sac.run(state, 1)[1]["learner/critic_loss"] > 0


def test_a_policy_samples_whole_bins_within_bounds(ppo):
    policy, obs = ppo.start.policy.replace(deterministic=False), np.zeros((500, 2))
    action = np.asarray(jax.jit(mr.Policy.__call__)(policy, obs, KEY))
    assert set(action[:, 0]) == {0, 1, 2, 3, 4}
    assert (action[:, 1].min(), action[:, 1].max()) == (-1, 1)
    with pytest.raises(mr.InputError, match="needs a key"):
        policy(obs)


def test_an_env_that_does_not_fit_is_refused(ppo, sac):
    with pytest.raises(mr.InputError, match="binned"):
        mr.SAC().init(ppo.env, KEY)
    with pytest.raises(mr.InputError, match=r"critic_group.*'critic'"):
        mr.PPO(critic_group="critc").init(ppo.env, KEY)
    with pytest.raises(mr.InputError, match=r"with bins \[5, 0\]"):
        ppo.start.policy.check(sac.env)


@pytest.mark.mjx
def test_updates_on_mjx_need_no_host():
    env = mr.Env(task(), "mjx")
    for learner in (mr.PPO(num_envs=4), mr.SAC(num_envs=4, buffer_size=100)):
        traced = jax.jit(learner.update).trace(env, jax.eval_shape(learner.init, env, KEY))
        program = traced.lower(lowering_platforms=("tpu",)).as_text()
        assert "callback" not in program
        assert "f64" not in program
