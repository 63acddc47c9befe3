"""Policies keep an action's only bound, and invent no other. With none, they span -1 to 1."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import MODEL

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.distributions import Squashed
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.training import run_files

LOW = np.array([0, -np.inf, -np.inf, -2, 3.3, -np.inf])
HIGH = np.array([np.inf, 5, np.inf, 4, np.inf, -7])
REACH = np.where(np.isinf(LOW) & np.isinf(HIGH), [[-1], [1]], [LOW, HIGH])
QUIET = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}
TINY = {"num_envs": 2, "rollout_steps": 4, "minibatches": 1, "epochs": 1, "hidden": ()}


@mr.term
def push(s):
    return s.take_action(len(LOW), LOW, HIGH)[:2]


@pytest.fixture(scope="module")
def env():
    return mr.Env(mr.Task(MODEL, actions={"push": push()}, rewards={"alive": T.alive()}))


@pytest.fixture(scope="module")
def run(env, tmp_path_factory):
    return mr.train(env, tmp_path_factory.mktemp("run"), steps=8, **TINY, **QUIET)


def linear_policy(env, **network):
    """A policy whose every mean is its first observation."""
    group = ObservationGroup.of(env, "policy", "")
    own = Architecture.of(env, group=group, hidden=(), activation="tanh", **network)
    like = jax.eval_shape(lambda: mr.Policy._untrained(own, jax.random.key(0)))
    policy = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
    policy.params["params"]["mlp"]["layer_0"]["kernel"][0, : len(LOW)] = 40
    policy.normalizer.variance[:] = 1
    return policy


@pytest.mark.parametrize("squashed", [False, True], ids=["ppo", "sac"])
def test_a_policy_and_its_export_reach_far_on_an_open_side_and_stop_at_a_bound(
    env, run, squashed, tmp_path, monkeypatch
):
    onnxruntime = pytest.importorskip("onnxruntime")
    policy = linear_policy(env, squashed=squashed, clip=not squashed)
    obs = np.zeros((7, 4), np.float32)
    obs[:, 0] = -5, -0.05, -0.01, 0, 0.01, 0.05, 5
    act = jax.jit(mr.Policy.__call__)
    action = np.asarray(act(policy, obs))
    assert (action >= np.float32(LOW)).all() and (action <= np.float32(HIGH)).all()
    np.testing.assert_allclose(action[0].clip(-100, None), REACH[0].clip(-100, None), atol=1e-5)
    np.testing.assert_allclose(action[-1].clip(None, 100), REACH[1].clip(None, 100), atol=1e-5)
    np.testing.assert_allclose(action[3], [1, 0, 0, 1, 4.3, -8], atol=1e-5)

    monkeypatch.setattr(mr.Run, "policy", lambda self: policy)
    mr.export_onnx(tmp_path / "policy.onnx", run)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    np.testing.assert_allclose(exported, action, rtol=1e-5, atol=1e-5)


def test_without_clipping_an_unbounded_entry_is_the_sample_itself(env):
    own = linear_policy(env, squashed=False, clip=False)._architecture
    np.testing.assert_array_equal(own.to_action(jnp.full(6, -3.0)), [-3, -3, -3, -8, -3, -3])


def test_the_density_of_each_kind_of_entry_is_that_of_its_samples():
    mean, log_std = jnp.array([0.3, -0.5, 1.0, 0.2]), jnp.array([-0.2, 0.1, 0.0, -1.0])
    key = jax.random.key(0)

    def draw(mean):
        return Squashed(mean, log_std, (1, 2), (0,)).sample_and_log_prob(key)

    slopes, log_prob = jax.jit(jax.jacfwd(draw, has_aux=True))(mean)
    noise = np.asarray(jax.random.normal(key, (4,)))
    density = np.exp(-(noise**2) / 2 - log_std) / np.sqrt(2 * np.pi) / np.diag(slopes)
    np.testing.assert_allclose(log_prob, np.log(density).sum(), rtol=1e-5)


def test_a_run_keeps_its_open_sides(run):
    low, high = run.policy()._architecture.bounds()
    np.testing.assert_array_equal([low, high], REACH)


def test_a_policy_that_was_stored_with_bounds_of_one_acts_and_resumes_with_them(env, run):
    record = run_files.read_json(run.path / run_files.RECORD)
    old = {key: value for key, value in record["policy"].items() if not key.startswith("open_")}
    old |= {"low": [-1, -1, -1, -2, -1, -1], "high": [1, 1, 1, 4, 1, 1]}
    own = Architecture.from_json(old)
    np.testing.assert_array_equal(own.to_action(jnp.full(6, 9.0)), old["high"])
    policy = run.policy()
    assert policy._as_trained(old)._architecture == own
    with pytest.warns(UserWarning, match=r"entries \[0, 1, 4, 5\].*train in a new folder"):
        own.warn_if_bounds_differ(policy._architecture)
    same = policy._as_trained(dataclasses.asdict(policy._architecture))
    assert same._architecture == policy._architecture
