"""`rollout` and `tune`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, SLIDER, assert_same, at_step, counter_task, run, step_number, watching

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.support import memory


@pytest.fixture(scope="module")
def env():
    task = counter_task(3, terminations={"early": at_step(9.0)}, recorders={"at": step_number()})
    return mr.Env(task)


@pytest.fixture(scope="module")
def start(env):
    return env.reset(KEY, 2, tune={"terminations.early.step": [2.0, 9.0]})


def counting(obs, key, carry):
    return jnp.zeros((len(carry), 1)), {"carry": carry}, carry + 1


def test_a_rollout_is_the_python_loop_with_the_policys_and_recorders_extras(env, start):
    def policy(obs, key):
        return jnp.ones((2, 1)), {"noise": jax.random.normal(key, (2,))}

    state, traj = mr.rollout(env, start, policy, KEY, 7)
    assert len(set(traj.extras.pop("noise").ravel().tolist())) == 14
    assert traj.extras["at"][1].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert_same((state, traj), run(env, start, 7, np.ones((2, 1))), atol=1e-7)


def test_a_recurrent_carry_restarts_with_each_episode_and_joins_across_calls(env, start):
    how = {"carry": jnp.zeros(2), "initial_carry": 10.0}
    state, first, carry = mr.rollout(env, start, counting, KEY, 4, **how)
    assert first.extras["carry"].tolist() == [[10, 11, 10, 11], [10, 11, 12, 10]]
    assert carry.tolist() == [10, 11]
    _, second, _ = mr.rollout(env, state, counting, KEY, 4, **{**how, "carry": carry})
    assert second.extras["carry"][1].tolist() == [11, 12, 10, 11]
    placed = env.set_state(state, qpos=[1.0])
    _, second, _ = mr.rollout(env, placed, counting, KEY, 4, **{**how, "carry": carry})
    assert second.extras["carry"][1].tolist() == [10, 11, 10, 11]


def test_new_weights_in_a_pytree_policy_trace_nothing(env, start):
    @chex.assert_max_traces(n=1)
    def act(gain, obs, key):
        return gain * jnp.ones((2, 1))

    for gain in (1.0, 2.0):
        _, traj = mr.rollout(env, start, jax.tree_util.Partial(act, jnp.float32(gain)), KEY, 2)
        assert (traj.action == gain).all()


def test_a_buffer_joins_real_rollouts_and_keeps_each_last_observation(env, start):
    policy = mr.random_policy(env)
    state, first = mr.rollout(env, start, policy, KEY, 4)
    _, second = mr.rollout(env, state, policy, KEY, 4)
    buffer = mr.Buffer.like(first, 32).add(first).add(second)
    batch = jax.device_get(buffer.sample(KEY, 256, length=3))
    obs, after = batch.obs["policy"], batch.next_obs["policy"]
    assert buffer.size == 16
    assert (after - obs)[batch.valid].tolist() == [[0, 0, 1]] * batch.valid.sum()
    # Env 1's second episode began in one rollout and ended in the next.
    assert batch.valid[(obs[:, 0] == [1, 1, 0]).all(axis=1)].all()


@pytest.mark.parametrize(
    ("policy", "how", "message"),
    [
        (lambda obs, key: jnp.zeros(2), {}, r"action has shape \(2,\). Give shape \(2, 1\)"),
        (lambda obs, key: (1, 2, 3), {}, "returned 3 values"),
        (lambda obs, key: (jnp.zeros((2, 1)), {"at": jnp.zeros(2)}), {}, "both called 'at'"),
        (lambda obs, key: (jnp.zeros((2, 1)), {"x": 1.0}), {}, r"extras\['x'\] has shape \(\)"),
        (counting, {"carry": jnp.zeros(5)}, r"carry has shape \(5,\)"),
        (lambda obs, key: jnp.zeros((2, 3, 1)), {}, "chunks of 3.*such as 6"),
        (None, {}, "Give a function"),
    ],
)
def test_a_wrong_policy_is_explained(env, start, policy, how, message):
    with pytest.raises(mr.InputError, match=message):
        mr.rollout(env, start, policy, KEY, 4, **how)


@mr.term
def kinds(
    s, gain: float, pair: tuple[float, float], count: int, size: mr.Static[float], bare=2.0, n=1
):
    assert isinstance(count, int) and isinstance(size, float) and isinstance(n, int)
    return gain * pair * count * size * bare


@pytest.fixture(scope="module")
def tunable():
    return watching(
        SLIDER,
        {"x": kinds(1, (1, 2), 1, 1)},
        episode_seconds=0.02,
        rewards={"r": T.constant(weight=T.ramp(0.0, 1.0, steps=10))},
        events={"start": T.reset_joints(pos=(0.0, 0.0))},
    )


def test_tuning_is_per_env_reaches_the_first_episode_and_survives_resets(tunable):
    path = "observations.seen.x"
    state = tunable.reset(KEY, 3, tune={"events.start.pos": [5.0, 5.0], f"{path}.bare": 1})
    assert state.qpos.tolist() == [[5]] * 3
    state = state.tune({f"{path}.gain": [1, 2, 3], f"{path}.pair": [1, 10]})
    state, traj = run(tunable, state, 5)
    assert traj.done.any() and state.obs["seen"]["x"].tolist() == [[1, 10], [2, 20], [3, 30]]
    assert state.tunable[f"{path}.gain"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("observations.seen.x.gian", 1, "Did you mean 'observations.seen.x.gain'"),
        ("observations.seen.x.count", 1, "it is static"),
        ("observations.seen.x.size", 1, "it is static"),
        ("rewards.r.weight", 1, "a term computes its value.*rewards.r.weight.end"),
        ("observations.seen.x.pair", [1, 2, 3], r"Give shape \(2,\), or \(3, 2\)"),
        ("noise", "loud", "Give numbers"),
    ],
)
def test_what_cannot_be_tuned_says_why(tunable, path, value, message):
    with pytest.raises(mr.InputError, match=message):
        tunable.reset(KEY, 3, tune={path: value})


def test_an_initial_carry_alone_is_one_envs_whatever_its_size(env, start):
    assert mr.rollout(env, start, counting, KEY, 1, initial_carry=jnp.zeros(2))[2].shape == (2, 2)


def test_a_rollout_or_evaluation_that_cannot_fit_is_refused_before_it_runs(monkeypatch):
    env = mr.Env(counter_task(3))
    state, policy = env.reset(KEY, 64), mr.random_policy(env)
    with pytest.raises(mr.InputError, match=r"64 envs for 2,000,000,000 steps needs .*TiB"):
        mr.rollout(env, state, policy, KEY, 2 * 10**9)
    with pytest.raises(mr.InputError, match="The limit is 2,147,483,647"):
        mr.rollout(env, state, policy, KEY, 10**30)
    with pytest.raises(mr.InputError, match="1,000,000,000,000,000 episodes needs"):
        mr.evaluate(env, policy, KEY, 10**15)

    mr.rollout(env, state, policy, KEY, 2)
    monkeypatch.setattr(memory, "_free_on_host", lambda: 1)
    mr.rollout(env, state, policy, KEY, 2)  # compiled, so it is not asked again
    jax.jit(lambda s: mr.rollout(env, s, policy, KEY, 3)[0]).trace(state)  # stores no trajectory
