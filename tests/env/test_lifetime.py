"""An env owns its compiled programs: it compiles each once, and all go when it is dropped."""

import functools
import gc
import runpy
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend
from toys import KEY, SLIDER, assert_same, counter_task

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.env.runtime.lifetime import MAX_PROGRAMS

TINY = {"steps": 8, "num_envs": 2, "rollout_steps": 4, "minibatches": 1, "hidden": (4,)}
QUIET = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}


class Wrapper:
    """Another simulator, with an env inside."""

    def __init__(self, env):
        self.reset, self.step = env.reset, env.step


def roll_out(env, folder):
    def policy(obs, key):  # it refers to the env, as a user's often does
        return jnp.ones((2, env.action_size))

    mr.Recording(env, mr.rollout(env, env.reset(KEY, 2), policy, KEY, 2)[1])


def use_everything(env, folder):
    roll_out(env, folder)
    state, policy = env.reset(KEY, 2), mr.random_policy(env)
    mr.rollout(Wrapper(env), state, policy, KEY, 2)
    mr.evaluate(env, policy, KEY, 2, episode_seconds=0.04)
    jax.jit(lambda env, state: mr.SearchModel(env).step(state, jnp.zeros(2, int)))(env, state)
    gym = mr.GymEnv(env)
    gym.reset(seed=0)
    gym.step(0)
    mr.train(env, folder, **TINY, **QUIET)
    return gym.inner_env


@pytest.mark.parametrize(
    ("backend", "use"),
    [
        ("native", use_everything),
        pytest.param("mjx", roll_out, marks=pytest.mark.mjx),
        pytest.param("warp", roll_out, marks=pytest.mark.warp),
    ],
)
def test_a_dropped_env_is_freed_with_its_physics_and_its_programs(backend, use, tmp_path):
    if backend == "warp":
        pytest.importorskip("warp")
    env = mr.Env(counter_task(actions={"a": T.ctrl(normalized=True, bins=3)}), backend)
    derived = use(env, tmp_path / "run") or env
    alive = [weakref.ref(x) for x in (env, derived, env._setup.physics)]
    programs = len(get_backend().live_executables())
    del env, derived
    gc.collect()
    gc.collect()  # JAX drops a freed program's callbacks at the next collection
    assert [each() for each in alive] == [None] * 3
    assert len(get_backend().live_executables()) <= programs - 2


def test_a_pytree_that_outlives_its_env_still_unflattens():
    env = mr.Env(counter_task(), auto_reset=False)
    leaves, structure = jax.tree.flatten(env)
    assert leaves == [] and structure.unflatten([]) is env
    del env
    gc.collect()
    again = structure.unflatten([])
    assert (again.max_steps, again.auto_reset) == (4, False)
    assert jax.tree.structure(again) == structure


def test_the_same_calls_on_a_live_env_compile_nothing(caplog):
    env = mr.Env(counter_task())

    def use():
        mr.rollout(env, env.reset(KEY, 2), mr.random_policy(env), KEY, 2)
        mr.evaluate(env, mr.random_policy(env), KEY, 2, episode_seconds=0.04)
        gym = mr.GymEnv(env)
        gym.reset(seed=0)
        gym.step(np.zeros(1))

    for compiles in (True, False):
        caplog.clear()
        with jax.log_compiles():
            use()
        assert ("Compiling" in caplog.text) == compiles


def test_a_live_env_lets_go_of_the_oldest_policy_functions():
    env = mr.Env(counter_task())
    state, alive = env.reset(KEY, 1), []
    for _ in range(MAX_PROGRAMS + 1):
        policy = functools.partial(lambda obs, key: jnp.zeros((1, 1)))
        jax.eval_shape(lambda policy=policy: mr.rollout(env, state, policy, KEY, 1))
        alive.append(weakref.ref(policy))
    gc.collect()
    assert alive[0]() is None and alive[1]() is not None


@mr.term
def bounded(s):
    return s.take_action(4, [3, -np.inf, -np.inf, -2], [np.inf, -3, np.inf, 5])[:1]


def test_random_actions_are_finite_and_within_whichever_bounds_there_are():
    env = mr.Env(mr.Task(SLIDER, actions={"a": bounded()}))
    action = mr.random_policy(env)({"policy": jnp.zeros((64, 2))}, KEY)
    fraction = jax.random.uniform(KEY, (64, 4))
    assert_same(action, np.array([3, -5, -1, -2]) + fraction * np.array([2, 2, 2, 7]))


def test_the_soak_tells_growth_from_a_warm_up():
    soak = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soak_envs.py"))
    flat = [{"megabytes": 600 if i else 300, "threads": 30, "mappings": 1200} for i in range(10)]
    assert soak["faults"]("envs", flat) == []
    leaking = [{**each, "mappings": 1200 + 100 * i} for i, each in enumerate(flat)]
    assert soak["faults"]("envs", leaking) == ["Over the envs, mappings grew from 1450 to 2050"]
