"""The target that SAC's critics regress on, against plain NumPy."""

import types

import jax
import numpy as np
import pytest
from learn_helpers import task
from scipy import stats

import mjxroll as mr
from mjxroll import terms as T

DISCOUNT, TEMPERATURE, FLOOR = 0.8, 0.3, -20.0
SIZES = {"policy": 2, "critic": 4}
# A window each. In a step the episode goes on (.), terminates (T), times out (O) or does both (B);
# or the step is not valid (x).
WINDOWS = [*["..."] * 6, "T..", ".T.", "..T", "O..", ".O.", "..O", "B..", ".B.", ".x.", "x.."]


@pytest.fixture(scope="module")
def env():
    critic = {"pos": T.joint_pos(), "vel": T.joint_vel()}
    return mr.Env(task(observations={"policy": {"pos": T.joint_pos()}, "critic": critic}))


def random_state(sac, env, rng):
    """Random networks and normalisers. The online critics return FLOOR, below every target."""

    def random(tree):
        return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), tree)

    def normalizer(size):
        return mr.Normalizer(0.0, rng.normal(size=size), rng.uniform(0.5, 2, size))

    like = jax.eval_shape(sac.init, env, jax.random.key(0))
    like = like.replace(env_state=None, _buffer=None, _key=None)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
    for critic in state._critic["params"].values():
        critic["layer_1"]["bias"][:] = FLOOR
    return state.replace(
        policy=state.policy.replace(params=random(like.policy.params), normalizer=normalizer(2)),
        _target_critic=random(like._critic),
        _critic_normalizer=normalizer(4),
        _log_temperature=np.float32(np.log(TEMPERATURE)),
        _key=jax.random.key(1),
    )


def mlp(layers, x):
    first, last = layers["layer_0"], layers["layer_1"]
    return np.maximum(x @ first["kernel"] + first["bias"], 0) @ last["kernel"] + last["bias"]


def soft_value(state, obs, noise):
    """min(Q1, Q2) - temperature * log pi, and which target critic gave the minimum."""

    def normalized(x, normalizer):
        return (x - normalizer.mean) / np.sqrt(normalizer.variance + 1e-4)

    policy = state.policy
    out = mlp(policy.params["params"]["mlp"], normalized(obs["policy"], policy.normalizer))
    mean, std = out[:2], np.exp(-5 + 7 / (1 + np.exp(-out[2:] - 0.75)))
    gaussian = mean + std * noise
    log_prob = np.sum(stats.norm.logpdf(gaussian, mean, std) + 2 * np.log(np.cosh(gaussian)))
    inputs = np.append(normalized(obs["critic"], state._critic_normalizer), np.tanh(gaussian))
    values = [mlp(critic, inputs)[0] for critic in state._target_critic["params"].values()]
    return min(values) - TEMPERATURE * log_prob, np.argmin(values)


@pytest.mark.parametrize("n_step", [1, 3])
def test_the_critics_target_is_the_soft_n_step_return(env, n_step):
    rng, batch = np.random.default_rng(0), len(WINDOWS)
    sizes = {"num_envs": 2, "buffer_size": 16, "batch_size": batch, "hidden": [8]}
    sac = mr.SAC(**sizes, discount=DISCOUNT, n_step=n_step, priority_alpha=1)
    state = random_state(sac, env, rng)
    codes, reward = np.array([*map(list, WINDOWS)]), rng.normal(size=(batch, 3))
    obs, next_obs = ({k: rng.normal(size=(batch, 3, n)) for k, n in SIZES.items()} for _ in "12")
    flags = {"terminated": "TB", "truncated": "OB", "valid": ".TOB", "first": ""}
    flags = {name: np.isin(codes, list(letters)) for name, letters in flags.items()}
    steps = mr.Trajectory.from_arrays(obs, np.zeros((batch, 3, 2)), reward, next_obs, **flags)

    def sample(key, size, length, beta):
        return jax.tree.map(lambda x: x[:size, :length], steps), np.ones(size), np.arange(size)

    @jax.jit
    def learn(state):
        # This buffer gives the windows above, and turns into the TD errors that it is handed.
        buffer = types.SimpleNamespace(sample_prioritized=sample, update_priorities=lambda _, e: e)
        state, metrics = sac._learn(env, state.replace(_buffer=buffer))
        return FLOOR + state._buffer, metrics

    targets, metrics = learn(state)

    next_key = jax.random.split(jax.random.split(state._key, 3)[2])[1]
    noise = np.asarray(jax.random.normal(next_key, (batch, 2)), float)
    wanted, lower = [], set()
    for row, window in enumerate(WINDOWS[:-1]):
        total = 0.0
        for t, code in enumerate(window[:n_step].partition("x")[0]):
            total += DISCOUNT**t * reward[row, t]
            if code != ".":
                break
        if code not in "TB":
            last = {name: values[row, t] for name, values in next_obs.items()}
            value, critic = soft_value(state, last, noise[row])
            total += DISCOUNT ** (t + 1) * value
            lower.add(critic)
        wanted.append(total)

    assert lower == {0, 1}  # or one critic alone would pass
    np.testing.assert_allclose(targets[:-1], wanted, atol=1e-4)
    # The last window begins with an invalid step, so it is in neither mean.
    np.testing.assert_allclose(metrics["value"], np.mean(wanted), atol=1e-4)
    squares = (np.array(wanted) - FLOOR) ** 2
    np.testing.assert_allclose(metrics["critic_loss"], np.mean(squares), rtol=1e-5)
