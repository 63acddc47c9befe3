"""What can be shown of GPUs and TPUs without one: the programs that they would be given."""

import re

import jax
import pytest
from learn_helpers import task
from toys import KEY

import mjxroll as mr

pytestmark = pytest.mark.mjx

LEARNERS = [
    mr.PPO(num_envs=4, rollout_steps=4, epochs=1, minibatches=2, hidden=[7]),
    mr.SAC(
        num_envs=4, rounds=2, gradient_steps=1, batch_size=8, buffer_size=64, warmup_steps=0,
        hidden=[7], priority_alpha=0.6,
    ),
]  # fmt: skip


@pytest.fixture(scope="module")
def puck():
    return mr.Env(task(), "mjx")


def programs(function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    return [traced.lower(lowering_platforms=(name,)).as_text() for name in ("cuda", "tpu")]


def host_calls_and_doubles(program):
    return re.findall(r"callback|infeed|outfeed|stablehlo\.send|lapack|[<x]f64>", program)


def products(program):
    return [line for line in program.splitlines() if "stablehlo.dot_general" in line]


def test_the_search_finds_the_native_back_ends_callback():
    env = mr.Env(task(), "native")
    assert host_calls_and_doubles(jax.jit(env.step).lower(env.reset(KEY), env.action_low).as_text())


def test_a_quadruped_rollout_lowers_with_no_callback_no_float64_and_exact_products():
    env = mr.make("quadruped", "mjx")

    def run(key):
        return mr.rollout(env, env.reset(key, 4), mr.random_policy(env), key, 2)

    for program in programs(run, KEY):
        assert not host_calls_and_doubles(program)
        assert products(program)
        assert not [line for line in products(program) if "[HIGHEST, HIGHEST]" not in line]


@pytest.mark.parametrize("learner", LEARNERS, ids=["ppo", "sac"])
def test_an_update_lowers_likewise_and_leaves_the_networks_precision_alone(puck, learner):
    for program in programs(learner.update, puck, jax.eval_shape(learner.init, puck, KEY)):
        assert not host_calls_and_doubles(program)
        in_networks = [line for line in products(program) if re.search(r"[<x]7x", line)]
        assert in_networks and not any("HIGHEST" in line for line in in_networks)


@pytest.mark.parametrize("learner", LEARNERS, ids=["ppo", "sac"])
def test_training_iterations_make_no_implicit_transfer(puck, learner, tmp_path):
    guard, rows = jax.transfer_guard("disallow"), []

    def guard_the_middle(row, policy):
        rows.append(row)
        if len(rows) == 1:
            guard.__enter__()
        elif len(rows) == 3:
            with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):
                jax.numpy.sin(1.0)
            guard.__exit__(None, None, None)
        return len(rows) == 3

    options = {"eval_episodes": 0, "video_seconds": 0, "progress": False}
    run = mr.train(puck, tmp_path, learner=learner, callback=guard_the_middle, **options)
    assert run.result["stopped"] == "callback"
