"""What counts as an episode's result, and what a wrapper does to the term inside it."""

import numpy as np
import pytest
from toys import KEY, at_step, counter_task, one, run

import mjxroll as mr
from mjxroll import terms as T


def test_a_staggered_cut_is_no_time_out_and_moves_no_curriculum():
    curricula = {"level": T.level(T.ended_by("time_out"), one(), start=0.5)}
    curricula |= {"ramp": T.ramp(0.0, 5.0, 5), "score": T.episode_return()}
    curricula |= {"copy": T.curriculum("ramp")}
    env = mr.Env(counter_task(8, curricula=curricula, terminations={"fell": at_step(5.0)}))
    state, traj = run(env, env.reset(KEY, 64, stagger=True), 5)
    fell, cut = traj.terminated.any(axis=1), traj.truncated[:, :4].any(axis=1)
    assert cut.sum() > 16 and (fell == ~cut).all()
    assert not traj.ended_by["time_out"].any() and not state.endings["time_out"].any()
    np.testing.assert_allclose(state.curricula["level"], np.where(fell, 0.4, 0.5))
    assert ((state.curricula["score"] > 0) == fell).all()
    # A schedule says nothing about the policy, so it moves at the end of any episode.
    for name in ("ramp", "copy"):
        np.testing.assert_allclose(state.curricula[name], 1 + traj.done.argmax(axis=1), rtol=1e-6)


def test_levels_read_themselves_and_each_other():
    bar = T.curriculum("first", 0.5, 10.5)  # 0.5, 1.5, ...; an episode's return is 3
    curricula = {
        "second": T.level(T.outside(T.curriculum("first"), high=0.15)),
        "first": T.level(T.outside(T.episode_return(), high=bar)),
    }
    env = mr.Env(counter_task(3, curricula=curricula))
    state, first, second = env.reset(KEY, 1), 0, 0
    for _ in range(5):
        state = run(env, state, 3)[0]
        first, second = first + (first + 0.5 < 3), second + (first > 1.5)
        assert state.curricula["first"] == pytest.approx(first / 10)
        assert state.curricula["second"] == pytest.approx(second / 10)
    assert (first, second) == (3, 3)


@mr.term
def unchanged(s, x):
    return x


LIMIT, COST, START = T.time_out(0.02), T.termination_cost(), T.reset_joints(pos=(1.0, 1.0))


@pytest.mark.parametrize(
    ("section", "term", "message"),
    [
        ("terminations", T.any_of([LIMIT]), "terminations.t counts as a termination.* time_out"),
        ("terminations", T.held(unchanged(T.truncation(one())), 2), "the truncation inside"),
        ("rewards", T.scale(COST), r"rewards.t is multiplied by dt = 0\.02.* termination_cost"),
        ("rewards", T.clip(T.one_off(one())), "the one_off inside"),
        ("events", unchanged(START), "events.t runs after every step.* at_reset"),
    ],
)
def test_a_wrapper_that_overrides_its_term_is_named(section, term, message):
    with pytest.warns(UserWarning, match=message):
        mr.Env(counter_task(scale_rewards_by_dt=True, **{section: {"t": term}}))


@pytest.mark.filterwarnings("error")
def test_a_wrapper_that_says_what_it_means_is_obeyed_in_silence():
    rewards = {"fall": T.one_off(T.scale(COST, 3.0))}
    events = {"once": T.at_reset(unchanged(START)), "always": T.every_step(START)}
    for wrapper, terminates in ((T.truncation, False), (T.termination, True)):
        ends = {"t": wrapper(T.any_of([LIMIT]))}
        fields = {"terminations": ends, "rewards": rewards, "scale_rewards_by_dt": True}
        env = mr.Env(counter_task(events=events, **fields))
        _, step = env.transition(env.reset(KEY), np.zeros(1))
        assert (step.terminated, step.truncated) == (terminates, not terminates)
        assert step.reward == 3 * terminates and (step.qpos, step.next_qpos) == (1, 2)
