"""`rollout`, `Buffer` and `evaluate` on a simulator that is not ours."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY

import mjxroll as mr


class Count(NamedTuple):
    obs: Any
    final_obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    valid: Any


class Counter:
    """Env i counts to `limits[i]`, and is paid its action."""

    def __init__(self, limits):
        self.limits = jnp.array(limits)

    def reset(self, key, num_envs):
        zero, no = jnp.zeros(num_envs), jnp.zeros(num_envs, bool)
        return Count(zero, zero, zero, no, no, no)

    def step(self, state, action):
        count = state.obs + 1
        ended, yes = count >= self.limits, jnp.ones_like(state.valid)
        return Count(jnp.where(ended, 0, count), count, action[:, 0], ~yes, ended, yes)


def two(obs, key):
    return jnp.full((len(obs), 1), 2.0)


def test_its_rollout_has_true_successors_and_fills_a_buffer():
    env = Counter([2, 3])
    state, traj = mr.rollout(env, env.reset(KEY, 2), two, KEY, 4)
    assert traj.next_obs.tolist() == [[1, 2, 1, 2], [1, 2, 3, 1]]
    assert traj.first.tolist() == [[1, 0, 1, 0], [1, 0, 0, 1]]
    _, more = mr.rollout(env, state, two, KEY, 4)
    assert more.first[:, 0].tolist() == [True, False]
    batch = mr.Buffer.like(traj, 20).add(traj).add(more).sample(KEY, 256, 3, full_windows=True)
    assert np.unique(batch.next_obs, axis=0).tolist() == [[1, 2, 3]]


def test_a_recurrent_policys_carry_restarts_with_its_episodes():
    env = Counter([2, 3])

    def counting(obs, key, carry):
        return carry[:, None], {}, carry + 1

    _, traj, _ = mr.rollout(env, env.reset(KEY, 2), counting, KEY, 4, initial_carry=10.0)
    assert traj.reward.tolist() == [[10, 11, 10, 11], [10, 11, 12, 10]]


def test_its_evaluation_does_not_favour_short_episodes():
    found = mr.evaluate(Counter([1, 130]), two, KEY, 4, num_envs=2)
    assert (found.lengths.tolist(), found.returns.tolist()) == ([1, 130] * 2, [2, 260] * 2)
    assert found.summary()["return_mean"] == 131


def test_what_it_lacks_is_named(monkeypatch):
    env = Counter([2, 3])
    state = env.reset(KEY, 2)
    with pytest.raises(mr.InputError, match="no method 'reset', 'step'"):
        mr.rollout("cartpole", state, two, KEY, 4)
    with pytest.raises(mr.InputError, match="no attribute 'obs'"):
        mr.rollout(env, state._asdict(), two, KEY, 4)
    with pytest.raises(mr.InputError, match=r"Count.valid is float32\[2\]"):
        mr.rollout(env, state._replace(valid=state.obs), two, KEY, 4)
    with pytest.raises(mr.InputError, match="no chunk_step"):
        mr.rollout(env, state, lambda obs, key: jnp.zeros((2, 2, 1)), KEY, 4)
    with pytest.raises(mr.InputError, match="takes only episodes"):
        mr.evaluate(env, two, KEY, 2, noise=False)
    monkeypatch.setattr("mjxroll.data.evaluate._MAX_SIMULATOR_STEPS", 150)
    with pytest.raises(mr.InputError, match="has not ended in 150 steps"):
        mr.evaluate(Counter([2, 10**6]), two, KEY, 2)
