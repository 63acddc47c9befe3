"""Tests that need two devices. `test_devices.py` runs them in a process that has two."""

import functools
import math
import re

import jax
import numpy as np
import pytest
from checkpoint_helpers import rewrite
from learn_helpers import arrays, task
from toys import KEY, SLIDER, assert_same, at_step, counter_task

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.training import plots, protocol
from mjxroll.training.checkpoints import checkpoints, storage

TRANSFER = re.compile(r"= (.*?) (all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(")
PPO = mr.PPO(steps=2048, num_envs=8, rollout_steps=64, epochs=2, minibatches=2, hidden=[4])
SAC = mr.SAC(
    num_envs=4, rounds=4, gradient_steps=1, batch_size=8, buffer_size=8000, warmup_steps=0,
    hidden=[4], n_step=2, priority_alpha=0.6,
)  # fmt: skip
BARE = {"learner": PPO, "eval_episodes": 0, "video_seconds": 0, "progress": False}


def transfers(compiled):
    """The number of values in each array that crosses devices."""
    results = [shapes for shapes, _ in TRANSFER.findall(compiled.as_text())]
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(results))
    return [math.prod(map(int, filter(None, shape.split(",")))) for shape in shapes]


def in_a_run(env, learner):
    """The first state, the compiled update and a step with it: the programs that `train` keeps."""
    state = protocol.jitted(protocol.init, env, learner)(KEY)
    update = protocol.jitted(protocol.update, env, learner, donate_argnums=0)
    compiled = update.lower(state, None).compile()
    return state, compiled, lambda state: compiled(state, None)


def in_a_users_loop(env, learner):
    state = jax.jit(learner.init)(env, KEY)
    compiled = jax.jit(learner.update).lower(env, state).compile()
    return state, compiled, functools.partial(compiled, env)


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """No test here looks at one, and each takes longer to draw than its training."""
    monkeypatch.setattr(plots, "as_png", lambda figure: b"")


@pytest.fixture(scope="module")
def puck():
    whole = mr.Env(task())
    return whole, whole.replace(devices=jax.devices())


@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_a_split_rollout_sends_nothing_and_equals_the_whole_one(backend):
    # The limit brings in MJX's solver, whose loop would otherwise join the devices.
    limited = SLIDER.replace('axis="1 0 0"', 'axis="1 0 0" range="-0.1 0.1"')
    noisy = {"pos": T.noise(T.joint_pos(), std=0.1), "vel": T.joint_vel()}
    events = {"start": T.reset_joints(pos=(-0.1, 0.1), vel=(-2.0, 2.0))}
    whole = mr.Env(
        mr.Task(limited, 0.02, 0.08, observations={"policy": noisy}, events=events), backend
    )
    found = []
    for env in (whole, whole.replace(devices=jax.make_mesh((2,), ("hosts",)))):
        state = env.reset(KEY, 6, stagger=True)
        run = jax.jit(lambda s, env=env: mr.rollout(env, s, mr.random_policy(env), KEY, 10))
        compiled = run.lower(state).compile()
        found.append(compiled(state))
    assert transfers(compiled) == []
    traj = found[1][1]
    assert [shard.data.shape for shard in traj.reward.addressable_shards] == [(3, 10)] * 2
    assert traj.truncated.any()
    np.testing.assert_array_equal(found[0][1].action, traj.action)
    assert_same(*found, atol=2e-4)


def test_an_env_count_that_does_not_divide_names_the_nearest_that_do(puck):
    with pytest.raises(mr.InputError, match=r"7 envs .* over 2 devices. Use 6 or 8"):
        puck[1].reset(KEY, 7)
    with pytest.raises(mr.InputError, match=r"9 envs .* Use 6 or 12"):
        mr.Env(counter_task(group_size=3), devices=jax.devices()).reset(KEY, 9)
    with pytest.raises(mr.InputError, match="a list of distinct devices"):
        puck[0].replace(devices=2)


def test_evaluation_splits_the_starts_and_runs_each_once():
    bank = mr.StartBank(qpos=np.arange(7.0)[:, None])
    env = mr.Env(counter_task(starts=bank, terminations={"early": at_step(3)}))
    split = env.replace(devices=jax.devices())
    found = mr.evaluate(split, mr.random_policy(env), KEY)
    assert sorted(found.start_ids) == list(range(7))
    assert list(found.lengths) == [3] * 7


@pytest.mark.parametrize(
    ("learner", "how"), [(PPO, in_a_run), (SAC, in_a_users_loop)], ids=["PPO", "SAC"]
)
def test_a_split_update_equals_the_whole_one_and_sends_no_experience_in_bulk(puck, learner, how):
    found = []
    for env in puck:
        state, compiled, update = how(env, learner)
        for _ in range(2):
            state, _ = update(state)
        found.append(arrays(state))
    for name, values in found[0].items():
        np.testing.assert_allclose(found[1][name], values, rtol=1e-3, atol=1e-4, err_msg=name)
    assert state.env_state.qpos.sharding.is_equivalent_to(env.sharding, 2)
    # Gradients, statistics and one sampled batch: far less than a device's trajectory or buffer.
    assert 0 < max(transfers(compiled)) <= 128


def test_a_recurrent_policy_is_split_with_its_memory(puck):
    # The test above has the layers and the normalisers, which memory does not change.
    bare = {"hidden": [], "normalize_observations": False, "normalize_returns": False}
    learner, found = PPO.replace(network="gru", memory_size=2, **bare), []
    for env in puck:
        state = jax.jit(learner.init)(env, KEY)
        state, _ = jax.jit(learner.update)(env, state)
        found.append(state.policy)
    assert_same(*found, atol=1e-4)
    assert state._carry.sharding.is_equivalent_to(env.sharding, 2)


def test_training_takes_every_device_and_resumes_on_fewer(puck, tmp_path):
    with pytest.raises(mr.InputError, match="Use 4 or 6"):
        mr.train(task(), tmp_path / "odd", num_envs=5, **BARE)
    assert not (tmp_path / "odd").exists()
    whole = mr.train(puck[0], tmp_path / "whole", **BARE)
    halfway = {
        "callback": lambda row, _: row["update"] == 2,
        "eval_episodes": 3,
        "video_seconds": 0.1,
    }
    first = mr.train(puck[1], tmp_path / "parts", **BARE | halfway)
    assert (first.path / "video.mp4").exists()
    parts = mr.train(puck[0], first.path, resume=True, **BARE)
    assert len(parts.history) == 4
    assert_same(parts.policy(), whole.policy(), atol=1e-4)


def test_a_split_run_resumes_when_the_envs_state_has_changed(puck, tmp_path):
    def as_another_version(held):
        held["env_state:clock:tick"] = np.zeros(3, np.uint32)  # which two devices cannot share

    options = BARE | {"resume": True}
    mr.train(puck[1], tmp_path, callback=lambda row, _: row["update"] == 2, **options)
    rewrite(checkpoints.latest(tmp_path), tmp_path, as_another_version)
    with pytest.warns(UserWarning, match="clock:tick was.*restarted"):
        run = mr.train(puck[1], tmp_path, **options)
    held = storage.read(checkpoints.latest(tmp_path), "state")
    assert held["env_state:clock:total_steps"].tolist() == [256] * 8
    assert [row["length_mean"] for row in run.history] == [20] * 4  # no cut episode is counted
