"""The learners' parts against NumPy and SciPy, and their settings."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import assert_same, task
from scipy import special, stats

import mjxroll as mr
from mjxroll.learn import losses
from mjxroll.learn.adam import Adam
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.distributions import IMPOSSIBLE, Independent, Squashed
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.taskfile.config import built_in_tasks, load_tree
from mjxroll.training.run_settings import resolve

KEY = jax.random.key(0)


def test_importing_the_package_loads_no_learning_library():
    code = (
        "import sys, mjxroll.cli; "
        "print({'flax', 'optax', 'orbax', 'matplotlib', 'tensorboardX', 'onnx', 'viser'}"
        " & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_normalizer_has_the_moments_of_the_valid_samples():
    rng = np.random.default_rng(0)
    samples, valid = rng.normal([100, -3], [2, 0.5], (3, 4, 5, 2)), rng.random((3, 4, 5)) < 0.7
    valid[0] = False
    normalizer, update = mr.Normalizer.create(2), jax.jit(mr.Normalizer.update)
    for part, flags in zip(np.where(valid[..., None], samples, np.nan), valid, strict=True):
        normalizer = update(normalizer, part, flags)
    assert normalizer.count == valid.sum()
    np.testing.assert_allclose(normalizer.mean, samples[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, samples[valid].var(0), rtol=1e-4)
    np.testing.assert_allclose(normalizer(samples[valid]).std(0), 1, rtol=1e-3)


def test_a_huge_sample_does_not_ruin_a_normalizer():
    normalizer = jax.jit(mr.Normalizer.update)(mr.Normalizer.create(), np.array([1e30, 0.0]))
    assert (normalizer.mean, normalizer.variance) == (0, 1)
    with pytest.raises(mr.InputError, match=r"ending in \(3,\)"):
        mr.Normalizer.create(3).update(np.zeros((5, 2)))


def test_returns_restart_with_episodes_and_skip_invalid_steps():
    blank = np.zeros((1, 6, 1))
    flags = {"truncated": [[0, 0, 1, 0, 0, 0]], "valid": [[1, 1, 1, 0, 1, 1]]}
    traj = mr.Trajectory.from_arrays(blank, blank, np.ones((1, 6)), blank, **flags)
    scale = jax.jit(lambda: mr.ReturnNormalizer.create(1).update(traj, 0.5))()
    returns = np.array([1, 1.5, 1.75, 1, 1.5])
    assert scale.running == 1.5
    np.testing.assert_allclose(scale(np.array([0.0, 1.0])), [0, 1 / returns.std()], rtol=2e-3)


def test_mixed_actions_keep_their_order_and_probabilities():
    logits = np.array([[0.0, 1.0, IMPOSSIBLE], [0.5, 0.0, -1.0]])
    each = (np.tile(x, (4000,) + (1,) * x.ndim) for x in (np.array([3.0]), logits))
    drawn = Independent(next(each), np.log([0.5]), next(each), bins=(2, 0, 3))
    sample, mode, entropy = jax.jit(lambda: (drawn.sample(KEY), drawn.mode(), drawn.entropy()))()
    chance, index = special.softmax(logits, axis=1), np.asarray(sample, int)
    np.testing.assert_array_equal(mode[0], [1, 3, 0])
    np.testing.assert_allclose(np.bincount(index[:, 0]) / 4000, chance[0, :2], atol=0.03)
    log_prob = stats.norm.logpdf(sample[:, 1], 3, 0.5)
    log_prob += np.log(chance[0, index[:, 0]] * chance[1, index[:, 2]])
    np.testing.assert_allclose(jax.jit(drawn.log_prob)(sample), log_prob, atol=1e-4)
    wanted = stats.norm.entropy(3, 0.5) + stats.entropy(chance, axis=1).sum()
    np.testing.assert_allclose(entropy, wanted, rtol=1e-5)


def test_a_squashed_sample_has_the_density_of_its_change_of_variable():
    drawn = Squashed(np.array([[0.3], [-0.5], [40.0]]), np.full((3, 1), -1.0))
    sample, log_prob = map(np.asarray, jax.jit(drawn.sample_and_log_prob)(KEY))
    x = sample[:2, 0].astype(float)
    wanted = stats.norm.logpdf(np.arctanh(x), [0.3, -0.5], np.exp(-1)) - np.log(1 - x**2)
    np.testing.assert_allclose(log_prob[:2], wanted, atol=1e-4)
    assert np.isfinite(log_prob[2])
    np.testing.assert_allclose(jax.jit(drawn.log_prob)(sample)[:2], wanted, atol=1e-4)
    one_sided = Squashed(np.full((9, 3), 0.4), np.zeros((9, 3)), (0,), (2,))
    sample, log_prob = jax.jit(one_sided.sample_and_log_prob)(KEY)
    np.testing.assert_allclose(jax.jit(one_sided.log_prob)(sample), log_prob, atol=1e-3)


def test_the_adaptive_rate_follows_the_kl_within_its_limits():
    rates, kl = np.array([1e-3, 1e-3, 1e-3, 1.2e-5, 9e-3]), np.array([0.021, 0.01, 0.004, 1, 0])
    wanted = [1e-3 / 1.5, 1e-3, 1.5e-3, 1e-5, 1e-2]
    np.testing.assert_allclose(losses.adapted_rate(rates, kl, 0.01, 1e-3), wanted, rtol=1e-6)


def test_explained_variance_is_that_of_the_valid_steps():
    value, target = np.random.default_rng(0).normal(size=(2, 20))
    valid, value = np.arange(20) < 15, value / 2 + target
    found = jax.jit(losses.explained_variance)(np.where(valid, value, np.nan), target, valid)
    assert found == pytest.approx(1 - np.var((target - value)[:15]) / np.var(target[:15]), rel=1e-5)


def test_a_projection_splits_each_probability_between_the_nearest_atoms():
    values, chances = np.array([[-9, 0.25, 1, 2], [0.5, 0.5, 9, -1]]), np.array([[1, 2, 3, 4]] * 2)
    found = jax.jit(losses.projected)(values, chances / 10, np.array([-1.0, 0, 1, 2]))
    np.testing.assert_allclose(found, [[0.1, 0.15, 0.35, 0.4], [0.4, 0.15, 0.15, 0.3]], atol=1e-6)


def test_the_surrogate_stops_rewarding_past_the_clip_and_ignores_invalid_steps():
    log_ratio, advantage = np.log([1.1, 1.5, 1.5, np.nan]), np.array([1, 1, -1, np.nan])
    loss = jax.jit(jax.grad(losses.clipped_surrogate, has_aux=True))
    grad, moved = loss(log_ratio, advantage, np.array([True, True, True, False]), 0.2)
    np.testing.assert_allclose(grad, [-1.1 / 3, 0, 1.5 / 3, 0], rtol=1e-5)
    assert moved["clipped"] == pytest.approx(2 / 3)


def test_a_gradient_that_is_not_finite_moves_nothing():
    params, step = {"w": jnp.ones(2)}, jax.jit(Adam.step)
    adam = Adam.create(params, 1.0)
    assert_same(step(adam, params, {"w": np.array([1, np.nan])}, 0.1), (params, adam))
    np.testing.assert_allclose(step(adam, params, {"w": np.ones(2)}, 0.1)[0]["w"], 0.9, rtol=1e-4)


def test_a_group_of_arrays_is_joined_by_sorted_key():
    group = ObservationGroup("policy", ((2, 2), ()))
    obs = {"policy": {"b": np.full(3, 9), "a": np.ones((3, 2, 2))}}
    np.testing.assert_array_equal(group.flat(obs), [[1, 1, 1, 1, 9]] * 3)
    with pytest.raises(mr.InputError, match="Give the group 'policy'"):
        group.flat({"policy": np.ones((3, 5))})


def test_a_policy_multiplies_at_full_precision_on_any_device():
    shape = Architecture(
        ObservationGroup("policy", ((4,),)), (8,), "tanh", False, True, (-1,), (1,), (0,)
    )
    like = jax.eval_shape(lambda: mr.Policy._untrained(shape, KEY))
    traced = jax.jit(mr.Policy.__call__).trace(like, np.zeros((3, 4)))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert program.count("dot_general") == program.count("[HIGHEST, HIGHEST]") == 2


@pytest.mark.parametrize("name", built_in_tasks())
def test_built_in_settings_are_valid(name):
    given = dict(load_tree(name).get("train", {}))
    assert resolve(task(train=given), None, {})[0].learner == given.get("learner", "ppo")


def test_given_settings_go_over_the_tasks():
    own = task(train={"seed": 3, "learner": "sac", "sac": {"steps": 1e3, "n_step": 3}})
    settings, learner = resolve(own, None, {"steps": 50, "stop_at": 2, "seed": None})
    assert (settings.seed, settings.stop_at, learner) == (3, 2, mr.SAC(steps=50, n_step=3))
    assert resolve(own, mr.PPO(epochs=1), {})[1] == mr.PPO(epochs=1)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"learner": "dqn"}, r"train\.learner.*'ppo'"),
        ({"stopat": 3}, r"train\.stopat.*'stop_at'"),
        ({"steps": 3}, r"train\.steps.*train\.ppo\.steps"),
        ({"ppo": 3}, r"train\.ppo is 3"),
        ({"ppo": {"epoch": 3}}, r"train\.ppo\.epoch\..*'epochs'"),
        ({"ppo": {"discount": 1.5}}, r"discount is 1\.5.*from 0 to 1"),
        ({"ppo": {"learning_rate": 0}}, "above 0"),
        ({"ppo": {"hidden": [64, 0]}}, r"hidden is \(64, 0\)"),
        ({"ppo": {"minibatches": 5}}, "does not divide.*such as 4"),
        ({"sac": {"batch_size": "many"}}, r"train\.sac\.batch_size.*whole number"),
        ({"sac": {"buffer_size": 10}}, "Give 64 or more"),
        ({"ppo": {"network": "gur"}}, r"train\.ppo\.network.*'gru'.*module:name"),
        ({"ppo": {"network": "no_such:Net"}}, r"train\.ppo\.network.*Put no_such\.py beside"),
        ({"ppo": {"network": "math:pi"}}, r"train\.ppo\.network"),
        ({"learner": "json:JSONDecoder"}, "not a learner"),
        ({"sac": {"schedule": "adaptive"}}, r"train\.sac\.schedule"),
        ({"sac": {"value_range": [2, 1]}}, "lower end first"),
        ({"distill": {"minibatches": 5}}, "does not divide num_envs"),
        ({"teacher": "runs/a"}, r"Write train\.distill\.teacher"),
        ({"keep_checkpoints": 0}, "from 1"),
        ({"init": "gs://bucket/run"}, r"train\.init.*URL"),
        ({"stop_at": 1, "eval_episodes": 0}, "Give 2 or more"),
    ],
)
def test_a_bad_setting_is_named(train, message):
    with pytest.raises(mr.InputError, match=message):
        resolve(task(train=train), None, {})


def test_sizes_that_cannot_fit_are_refused_before_a_folder_is_made(tmp_path):
    env, sizes = mr.Env(task()), {"ppo": ("num_envs", "rollout_steps", "epochs")}
    sizes["sac"] = "buffer_size", "batch_size", "rounds"
    for learner, names in sizes.items():
        for name, value in {**dict.fromkeys(names, 10**13), "hidden": [10**7] * 2}.items():
            with pytest.raises(mr.InputError, match=rf"free\. Lower train\.{learner}\..*{name}"):
                mr.train(env, tmp_path / "run", learner=learner, progress=False, **{name: value})
    assert not (tmp_path / "run").exists()
