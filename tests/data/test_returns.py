"""n-step returns and advantages."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from buffer_model import LETTERS, Model

from mjxroll.data import returns
from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.chunks import fold_chunks
from mjxroll.support.errors import InputError

n_step, advantages = jax.jit(returns.n_step), jax.jit(returns.advantages)


def play(*scripts):
    return Model(len(scripts), 2).play(*scripts)


@pytest.mark.parametrize(("end", "last_discount"), [("c", 0.25), ("t", 0), ("b", 0)])
def test_n_step_returns_discount_by_the_steps_taken(end, last_discount):
    traj = play(f"....{end}...").replace(reward=np.ones((1, 8), np.float32))
    windows = Buffer.like(traj, 16).add(traj).sample(jax.random.key(0), 128, 3)
    folded = jax.device_get(n_step(windows, 0.5))

    def starting_at(action):
        at = folded.action.tolist().index(action)
        return folded.reward[at], folded.discount[at], folded.next_obs[at], folded.steps[at]

    assert starting_at(1) == (1.75, 0.125, traj.next_obs[0, 2], 3)
    assert starting_at(4) == (1.5, last_discount, traj.next_obs[0, 4], 2)
    assert starting_at(8) == (1, 0.5, traj.next_obs[0, 7], 1)  # the newest transition


def test_n_step_stops_at_resets_and_gaps_of_a_raw_trajectory():
    traj = play(".r.", ".x.", "c..", "x..")
    folded = n_step(traj, 0.5)
    assert folded.steps.tolist() == [1, 1, 1, 0]
    assert folded.valid.tolist() == [True, True, True, False]
    assert folded.reward.tolist() == [*traj.reward[:3, 0], 0]
    assert folded.discount.tolist() == [0.5, 0.5, 0.5, 0]
    assert folded.next_obs.tolist() == [*traj.next_obs[:3, 0], 0]


def test_n_step_does_not_round_the_discount_to_a_narrow_reward_type():
    folded = n_step(play("...").replace(reward=np.ones((1, 3), jnp.bfloat16)), 0.999)
    np.testing.assert_allclose(folded.discount, 0.999**3, rtol=1e-6)


@pytest.mark.parametrize(("end", "target"), [("c", 3), ("t", 0), ("b", 0)])
def test_advantages_bootstrap_at_a_time_limit_but_not_at_a_termination(end, target):
    traj = play(f"..{end}..{end}").replace(reward=np.zeros((1, 6), np.float32))
    value = np.array([[0, 1, 2, 0, 1, 2]], np.float32)
    advantage, targets = advantages(traj, value, value + 1, discount=1.0, gae_lambda=1.0)
    np.testing.assert_array_equal(targets, np.full((1, 6), target))
    np.testing.assert_array_equal(advantage, target - value)


def test_advantages_match_their_definition_under_random_masks_and_ends():
    rng = np.random.default_rng(0)
    model = Model(8, 2)
    traj = model.play(*rng.choice(list("." * 8 + LETTERS), (8, 30)))
    value, next_value = np.where(traj.valid, rng.normal(size=(2, 8, 30)), np.nan)
    expected = np.zeros((8, 30))
    for env, runs in enumerate(model.runs):
        for run in runs:
            times = [traj.action[env].tolist().index(step.action) for step in run]
            future = np.where(traj.terminated[env, times], 0, next_value[env, times])
            errors = traj.reward[env, times] + 0.9 * future - value[env, times]
            for k, time in enumerate(times):
                expected[env, time] = errors[k:] @ (0.9 * 0.8) ** np.arange(len(run) - k)
    advantage, target = advantages(traj, value, next_value, discount=0.9, gae_lambda=0.8)
    np.testing.assert_allclose(advantage, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(target, np.nan_to_num(expected + value), rtol=1e-5, atol=1e-5)


def test_nan_in_an_invalid_step_reaches_no_gradient():
    traj = play(".x.")
    value = np.array([[1, np.nan, 2]], np.float32)
    gradient = jax.jit(jax.grad(lambda v: jnp.sum(advantages(traj, v, v)[0] ** 2)))(value)
    assert np.isfinite(gradient).all()
    assert gradient[0, 1] == 0


def test_a_chunk_that_lost_its_last_steps_is_not_continued_by_the_next():
    folded = fold_chunks(play(".r...."), 2)
    assert folded.first.tolist() == [[True, True, False]]
    assert folded.continues.tolist() == [[False, True, False]]


def test_folding_keeps_64_bit_extras():
    stamps = 1_700_000_000_123_456_789 + np.arange(4)[None]
    folded = fold_chunks(play("....").replace(extras={"time": stamps}), 2)
    assert folded.extras["time"].tolist() == stamps[:, ::2].tolist()


def test_bad_arguments_are_refused():
    traj, value = play("..."), np.zeros((1, 3))
    with pytest.raises(InputError, match=r"n_step: discount is 1\.5"):
        returns.n_step(traj, 1.5)
    with pytest.raises(InputError, match="the windows have no steps"):
        returns.n_step(jax.tree.map(lambda leaf: leaf[:, :0], traj), 0.9)
    with pytest.raises(InputError, match="advantages: gae_lambda is None"):
        returns.advantages(traj, value, value, gae_lambda=None)
    with pytest.raises(InputError, match=r"next_value has shape \(1, 3, 1\)"):
        returns.advantages(traj, value, value[..., None])
