"""Recurrent PPO, on a task whose cue is shown only at the start."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from learn_helpers import assert_same
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll.training.checkpoints import checkpoints, storage

KEY = jax.random.key(0)
CUE = Path(__file__).parents[2] / "benchmarks" / "tasks" / "cue.yaml"
SHORT = {"episode_seconds": 0.25, "settle_steps": 1}
SMALL = {"num_envs": 32, "rollout_steps": 16, "minibatches": 2, "hidden": [8], "memory_size": 8}
GRU = mr.PPO(steps=20_480, network="gru", learning_rate=0.02, schedule="adaptive", **SMALL)
QUIET = {"learner": GRU, "eval_episodes": 64, "video_seconds": 0, "progress": False}


@pytest.fixture(scope="module")
def env():
    return mr.make(CUE, overrides=SHORT)


@pytest.fixture(scope="module")
def run(env, tmp_path_factory):
    return mr.train(env, tmp_path_factory.mktemp("gru"), **QUIET)


def test_a_gru_remembers_the_cue_and_cannot_answer_without_its_memory(env, run):
    assert run.result["evaluation"]["return_mean"] > 0.95
    policy, last = run.policy(), run.history[-1]

    def forgetful(obs, key):
        return policy(obs, carry=policy.initial_carry)[0]

    assert mr.evaluate(env, forgetful, KEY, 64).return_mean < 0.7
    assert 0 < last["learner/action_std"] < 0.6 and last["learner/explained_variance"] <= 1
    with pytest.raises(mr.InputError, match=r"recurrent.*carry=policy\.initial_carry"):
        policy(np.zeros(2))


def test_the_adaptive_rate_moves_once_in_each_update(run):
    rate, factors = GRU.learning_rate, set()
    for row in run.history:
        assert row["learner/learning_rate"] == pytest.approx(rate, rel=1e-4)
        kl = row["learner/kl"]
        factors.add(factor := 1 / 1.5 if kl > 0.02 else 1.5 if kl < 0.005 else 1)
        rate = np.clip(rate * factor, 1e-5, GRU.learning_rate)
    assert len(factors) == 3


def test_resuming_in_mid_episode_is_exact(env, run, tmp_path):
    mr.train(env, tmp_path, callback=lambda row, _: row["update"] == 3, **QUIET)
    assert storage.read(checkpoints.latest(tmp_path), "state")["critic_carry"].any()
    assert_same(mr.train(env, tmp_path, resume=True, **QUIET).policy(), run.policy())


def test_learning_sees_the_sequences_as_they_were_collected(env):
    ppo = mr.PPO(network="lstm", epochs=1, **SMALL | {"minibatches": 1})
    collect, learn = jax.jit(ppo.collect), jax.jit(ppo.learn)
    state = jax.jit(ppo.init)(env, KEY)
    large = jax.tree.map(lambda x: 30 * x, state.policy.params["params"]["network"])
    params = {"params": {**state.policy.params["params"], "network": large}}
    state = state.replace(policy=state.policy.replace(params=params))
    state, traj = collect(env, collect(env, state)[0])
    assert traj.first.any() and not traj.valid.all() and (traj.valid & ~traj.first)[:, 0].any()
    learned, metrics = learn(env, state, traj)
    assert metrics["learner/kl"] < 1e-7

    def spoiled(leaf):
        return np.where(traj.valid[..., None] if leaf.ndim > 2 else traj.valid, leaf, np.nan)

    fields = {x: getattr(traj, x) for x in ("obs", "next_obs", "extras")}
    assert_same(learn(env, state, traj.replace(**jax.tree.map(spoiled, fields)))[0], learned)

    # The critic's memory, against a plain loop.
    critic, carry, step = state.critic, state._critic_carry, jax.jit(mr.Critic.__call__)
    for time in range(16):
        carry = np.where(traj.first[:, time, None], 0, carry)
        _, new = step(critic, traj.obs["policy"][:, time], carry=carry)
        carry = np.where(traj.valid[:, time, None], new, carry)
    np.testing.assert_allclose(learned._critic_carry, carry, atol=1e-5)


def test_rollouts_the_command_and_onnx_give_the_same_actions(env, run, cli, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    task = shutil.copytree(CUE.parent, tmp_path / "tasks") / CUE.name
    # 53 is prime, so the command runs it in 53 blocks.
    arguments = "--policy", run.path, "--steps", 53, "--num-envs", 2, "--out", "a.npz"
    assert cli("rollout", task, "--set", "episode_seconds=0.25", *arguments)[0] == 0
    state, traj = mr.rollout(env, env.reset(KEY, 2), run.policy(), KEY, 15)
    with pytest.warns(UserWarning, match="mid-episode with an empty memory"):
        mr.rollout(env, state, run.policy(), KEY, 15)

    mr.export_onnx("gru.onnx", run)
    session = onnxruntime.InferenceSession("gru.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["mjxroll"])
    for episode in (*mr.Recording.load("a.npz"), *mr.Recording(env, traj)):
        carry, start = np.float32([metadata["initial_carry"]]), episode.settle_steps
        for obs, wanted in zip(episode.obs["policy"][start:], episode.action[start:], strict=False):
            action, carry = session.run(
                ["action", "next_carry"], {"obs": obs[None], "carry": carry}
            )
            np.testing.assert_allclose(action[0], wanted, atol=1e-5)


def test_what_cannot_be_recurrent_is_refused(env):
    with pytest.raises(mr.InputError, match=r"cannot be recurrent.*history"):
        mr.SAC(critic_network="gru").init(env, KEY)
    with pytest.raises(mr.InputError, match=r"minibatches is 8.*num_envs = 12.*such as 6"):
        jax.eval_shape(mr.PPO(network="gru", num_envs=12).init, env, KEY)
