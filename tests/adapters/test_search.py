"""Branching a `State`, tree search with the real mctx, and the form that LightZero takes."""

import functools
import itertools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest
from toys import ARM, KEY, SLIDER, assert_same, counter_task, counters, envs

import mjxroll as mr
from mjxroll import terms as T

LEFT, STAY, RIGHT = range(3)


@mr.term
def lure(s):
    """A little for pushing left, at once; and much for being far right, which takes 3 steps."""
    return 0.1 * (s.action[0] == LEFT) + 10.0 * (s.qpos[0] > 0.15)


@mr.term
def chose(s, index: int):
    return s.action[0] == index


@mr.term
def breaks(s):
    return jnp.where(s.action[0] == RIGHT, jnp.nan, 0.0)


@mr.term
def draws(s):
    return jnp.array([jax.random.uniform(s.key), jax.random.uniform(s.episode_key)])


def push():
    return {"push": T.ctrl(normalized=True, bins=3)}


@functools.cache
def lured():
    task = mr.Task(
        SLIDER, 0.1, 0.5, actions=push(), rewards={"lure": lure()}, scale_rewards_by_dt=False
    )
    return mr.Env(task)


@functools.cache
def perilous(auto_reset):
    """Pays 1 a step, for 2 steps. Left terminates, and right diverges."""
    task = counter_task(
        2,
        actions=push(),
        observations={"policy": {"counters": counters(), "breaks": breaks()}},
        terminations={"left": chose(LEFT)},
    )
    return mr.Env(task, auto_reset=auto_reset)


@functools.partial(jax.jit, static_argnums=(0, 2))
def search(model, state, simulations):
    # mctx's default stretches the smallest difference in value, and so never looks past a lure.
    broad = functools.partial(
        mctx.qtransform_completed_by_mix_value, value_scale=0.01, rescale_values=False
    )
    root = model.root(None, state)
    return mctx.gumbel_muzero_policy(
        None, KEY, root, model.recurrent_fn, simulations, qtransform=broad, gumbel_scale=0.0
    )


def test_search_finds_the_best_plan_where_greed_does_not():
    env, model = lured(), mr.SearchModel(lured(), discount=1.0)
    state = env.reset(KEY, 1)
    plans = np.array(list(itertools.product(range(3), repeat=5)))
    _, steps = env.chunk_step(mr.branch(state, len(plans)), plans[None, ..., None])
    rewards = np.asarray(steps.reward[0])
    greedy, best = max(map(tuple, rewards)), rewards.sum(axis=1).max()
    assert sum(greedy) == pytest.approx(0.5) and best > 30
    for _ in range(5):
        state = model.step(state, search(model, state, 200).action)
    assert state.last_episode.episode_return[0] == pytest.approx(best)


def test_a_search_counts_nothing_from_the_next_episode():
    model = mr.SearchModel(perilous(True), discount=1.0)
    result = search(model, model.env.reset(KEY, 1), 60)
    qvalues = np.asarray(jax.jit(mctx.Tree.summary)(result.search_tree).qvalues)[0]
    result = jax.device_get(result)
    assert result.search_tree.children_visits[0, 0].min() > 5
    assert qvalues[LEFT] == pytest.approx(1) and qvalues[RIGHT] == 0
    assert 1 < qvalues[STAY] <= 2 and result.action[0] == STAY


@pytest.mark.parametrize("auto_reset", [True, False])
def test_an_edge_bootstraps_only_from_a_truncation(auto_reset):
    def network(scale, obs):
        steps = obs["policy"][:, 2]
        return jnp.zeros((len(steps), 3)), scale * steps

    model = mr.SearchModel(
        perilous(auto_reset), discount=0.5, network=network, diverged_reward=-7.0
    )
    expand = jax.jit(model.recurrent_fn)
    state = model.env.reset(KEY, 3)
    out, state = expand(10.0, KEY, jnp.array([LEFT, STAY, RIGHT]), state)
    assert_same(
        [out.reward, out.discount, out.value], list(np.c_[[1, 0, 0], [1, 0.5, 10], [-7, 0, 0]])
    )
    out, _ = expand(10.0, KEY, jnp.array([STAY] * 3), state)
    assert (out.reward[1], out.discount[1]) == (1 + 0.5 * 20, 0)
    assert (out.reward[0], out.discount[0]) == ((1, 0.5) if auto_reset else (0, 0))


def test_an_edge_can_hold_its_action_and_stops_at_the_episodes_end():
    model = mr.SearchModel(perilous(True), repeat=3)
    after = model.step(model.env.reset(KEY, 2), jnp.array([LEFT, STAY]))
    assert after.reward.tolist() == [1, 2] and after.steps.tolist() == [0, 0]


def test_futures_share_the_envs_draws_unless_given_a_key():
    env = mr.Env(mr.Task(SLIDER, observations={"policy": {"draws": draws()}}))
    state = env.reset(KEY, 2)
    real = jax.device_get(env.step(state, np.ones((2, 1))))
    same = jax.device_get(env.step(mr.branch(state, 4), np.ones((2, 4, 1))))
    assert_same(envs(same, np.s_[:, 3]), real)
    other = env.step(mr.branch(state, 4, KEY), np.ones((2, 4, 1)))
    each_step, each_episode = np.moveaxis(np.asarray(other.obs["policy"]), -1, 0)
    assert len({*each_step.ravel(), *np.asarray(real.obs["policy"][:, 0])}) == 10
    assert_same((each_episode, other.qpos), (same.obs["policy"][..., 1], same.qpos))
    hidden = mr.SearchModel(lured()).root(None, lured().reset(KEY, 1), KEY).embedding
    assert hidden._clock.tick[0] != 0


@functools.cache
def two_joints():
    task = mr.Task(
        ARM,
        0.01,
        0.03,
        actions={"both": T.effort_action(["a", "b"], bins=[2, 3])},
        observations={"policy": {"action": T.last_action(), "draws": draws()}},
        rewards={"cost": T.action_cost()},
    )
    return mr.Env(task, auto_reset=False)


def test_one_number_stands_for_a_combination_of_bins():
    model, game = mr.SearchModel(two_joints()), mr.LightZeroEnv(two_joints())
    combinations = [list(pair) for pair in itertools.product(range(2), range(3))]
    assert model.num_actions == game.action_space.n == 6
    assert model.action(jnp.arange(6)).tolist() == combinations
    for index, entries in enumerate(combinations):
        game.reset()
        assert game.step(np.array([index])).obs["observation"][:2].tolist() == entries


def test_lightzeros_form():
    game = mr.LightZeroEnv(two_joints())
    game.seed(3)
    first = game.reset()
    assert first.keys() == {"observation", "action_mask", "to_play", "timestep"}
    assert first["observation"] in game.observation_space and first["to_play"] == -1
    assert first["action_mask"].dtype == np.int8 and first["action_mask"].tolist() == [1] * 6
    steps = [game.step(5), game.step(game.random_action()), game.step(np.int64(1))]
    assert [(step.obs["timestep"], step.done) for step in steps] == [(1, 0), (2, 0), (3, 1)]
    assert ["eval_episode_return" in step.info for step in steps] == [False, False, True]
    # LightZero pads rewards with scalars, and fails to stack them with arrays of shape (1,).
    assert all(type(step.reward) is float for step in steps)
    total = sum(step.reward for step in steps)
    assert steps[-1].info["eval_episode_return"] == pytest.approx(total) and total > 0
    assert (game.reset()["observation"] != first["observation"]).any()
    game.seed(3, dynamic_seed=False)
    assert_same([game.reset(), game.reset()], [first, first])
    with pytest.raises(mr.InputError, match="whole number below 6"):
        game.step(6)


def test_a_continuous_action_has_no_mask():
    game = mr.LightZeroEnv(mr.Task(SLIDER))
    assert game.reset()["action_mask"] is None and game.random_action() in game.action_space
    with pytest.raises(mr.InputError, match="Give every action term bins="):
        mr.SearchModel(game.inner_env)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env, state: mr.branch(state, 0), "count"),
        (lambda env, state: mr.branch(state.obs, 2), "takes a State"),
        (lambda env, state: mr.branch(state, 2, 0), "random key"),
        (lambda env, state: mr.SearchModel("cartpole"), "takes an Env"),
        (lambda env, state: mr.SearchModel(env, discount=2), "from 0 to 1"),
        (lambda env, state: mr.SearchModel(env, repeat=0), "repeat"),
        (lambda env, state: mr.SearchModel(env).root(None, envs(state, 0)), r"branch\(state, 1\)"),
        (
            lambda env, state: mr.SearchModel(env, network=lambda *_: 0.0).root(None, state),
            r"Return \(prior logits, value\)",
        ),
        (
            lambda *_: mr.SearchModel(mr.Env(mr.Task(ARM, actions={"a": T.ctrl(bins=99)}))),
            "970299 actions",
        ),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(mr.InputError, match=message):
        call(lured(), lured().reset(KEY, 1))
