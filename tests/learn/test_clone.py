"""Learning from demonstrations: policies with action chunks, `Clone`, and SAC's mixed batches."""

import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import MODEL, assert_same, task
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.learn import clone, sac

KEY = jax.random.key(0)
SMALL = {"num_envs": 4, "rollout_steps": 100, "hidden": (32,), "batch_size": 32, "chunk": 4}
QUIET = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}


@functools.cache
def puck():
    """Its x is continuous, and its y has three bins. Episodes settle for a step, and last seven."""
    actions = {"x": T.ctrl("x"), "y": T.ctrl("y", normalized=True, bins=3)}
    return mr.Env(task(actions=actions, settle_steps=1, episode_seconds=0.35))


def plan(pos):
    """The `[..., 4, 2]` actions that the demonstrations take from a position."""
    x = pos[..., :1] * 0.7 ** np.arange(4)
    return np.stack(np.broadcast_arrays(x, 2.0 * (pos[..., 1:] > 0)), axis=-1)


def demonstration(env, pos, **changes):
    """An episode that is not physical: x shrinks by 0.7 a step, and the action repeats it."""
    path = pos * np.stack([0.7 ** np.arange(5), np.ones(5)], axis=1)
    fields = {"obs": {"policy": path}, "action": plan(pos), "reward": np.ones(4), **changes}
    return mr.Episode(env.model, env.dt, path, **fields)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    pytest.importorskip("pyarrow")
    folder, starts = (
        tmp_path_factory.mktemp("demos"),
        np.random.default_rng(0).uniform(-1, 1, (150, 2)),
    )
    mr.export_lerobot(
        folder, [demonstration(puck(), x, terminated=True) for x in starts], videos=False
    )
    return folder


@pytest.fixture(scope="module")
def run(demos, tmp_path_factory):
    learner = mr.Clone(demos=demos, steps=1600, learning_rate=0.01, action_steps=3, **SMALL)
    folder = tmp_path_factory.mktemp("run")
    every = {"checkpoint_seconds": 0, "keep_checkpoints": 2}
    return mr.train(puck(), folder, learner=learner, **every, **QUIET), learner


def test_it_learns_every_action_of_a_chunk_and_its_checkpoints_hold_no_dataset(run):
    pos = np.array([[0.8, 0.5], [-0.6, -0.5], [0.1, 0.7]])
    policy = mr.load_policy(run[0])
    np.testing.assert_allclose(jax.jit(mr.Policy.action_chunk)(policy, pos), plan(pos), atol=0.04)
    assert np.exp(policy.params["params"]["log_std"]) < 0.05
    assert all(row["episodes"] for row in run[0].history)
    assert b"demos" not in (run[0].path / "checkpoints/1600/state/_METADATA").read_bytes()


def test_each_env_takes_its_chunk_s_first_actions_and_starts_a_new_one_with_each_episode(run):
    policy, state = run[0].policy(), puck().reset(KEY, 3, stagger=True)
    traj = jax.device_get(mr.rollout(puck(), state, policy, KEY, 20)[1])
    chunks = np.asarray(jax.jit(mr.Policy.action_chunk)(policy, traj.obs))
    assert len({tuple(row) for row in traj.first}) > 1
    for env, time in np.argwhere(traj.valid):
        age = (traj.episode_length[env, time] - 1) % 3
        np.testing.assert_allclose(traj.action[env, time], chunks[env, time - age, age], atol=1e-5)
    np.testing.assert_allclose(jax.jit(policy.__call__)(traj.obs), chunks[:, :, 0], atol=1e-5)


def test_onnx_keeps_the_chunk_in_its_carry(run, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    metadata = mr.export_onnx(tmp_path / "a.onnx", run[0])
    session, carry = runtime.InferenceSession(tmp_path / "a.onnx"), [metadata["initial_carry"]] * 3
    obs = np.random.default_rng(0).uniform(-1, 1, (5, 3, 2)).astype(np.float32)
    chunks = np.asarray(jax.jit(mr.Policy.action_chunk)(run[0].policy(), obs))
    for time, now in enumerate(obs):
        action, carry = session.run(None, {"obs": now, "carry": np.float32(carry)})
        np.testing.assert_allclose(action, chunks[time - time % 3, :, time % 3], atol=1e-5)


def test_a_run_resumes_exactly_and_only_on_the_same_demonstrations(run, demos, tmp_path):
    copy = shutil.copytree(run[0].path, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/1600")
    moved = demos.rename(tmp_path / "moved")
    try:
        mr.export_lerobot(demos, demonstration(puck(), np.ones(2)), videos=False)
        with pytest.raises(mr.InputError, match="demonstrated steps was 600, and is now 3"):
            mr.train(puck(), copy, learner=run[1], resume=True, **QUIET)
        shutil.rmtree(demos)
        again = mr.train(puck(), copy, learner=run[1], demos=moved, resume=True, **QUIET)
    finally:
        shutil.rmtree(demos, ignore_errors=True)
        moved.rename(demos)
    assert_same(again.policy().params, run[0].policy().params)


def test_a_batch_s_images_go_with_its_actions_and_are_shifted_by_a_few_pixels():
    model = MODEL.replace("<worldbody>", '<worldbody><camera name="top" pos="0 0 3"/>')
    env = mr.Env(mr.Task(model, observations={"policy": {"eye": T.camera("top", 9, 7)}}))
    images = np.zeros((5, 7, 9, 3), np.uint8)
    images[:, 3, 4] = np.arange(1, 6)[:, None]
    shown = {"obs": {"policy": {"eye": images}}, "action": np.arange(1.0, 5)[:, None] * [1, 1]}
    shown["metadata"] = {"image_observations": {"policy": ["eye"]}}
    demos = mr.Buffer.from_demos(demonstration(env, np.ones(2), **shown), env)
    learner, group = mr.Clone(batch_size=512), clone.ObservationGroup.of(env, "policy", "")
    obs, chunks = jax.device_get(jax.jit(lambda: learner._batch(env, demos, group, KEY))())
    (seen,) = obs["policy"]
    np.testing.assert_array_equal(seen.max(axis=(1, 2, 3)), chunks.action[:, 0, 0])
    np.testing.assert_array_equal(chunks.valid.sum(1), 5 - chunks.action[:, 0, 0])
    places = {tuple(place[1:]) for place in np.argwhere(seen[..., 0])}
    assert places == {(row, column) for row in range(1, 6) for column in range(2, 7)}


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_sac_takes_a_fraction_of_each_batch_from_the_demonstrations(alpha, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    env = mr.Env(task())
    shown = demonstration(env, np.ones(2), action=np.full((4, 2), 3.0), reward=np.full(4, 7.0))
    mr.export_lerobot(tmp_path, shown, videos=False)
    sizes = {"num_envs": 2, "batch_size": 8, "buffer_size": 8, "hidden": (2,)}
    learner = mr.SAC(demos=tmp_path, demo_fraction=0.25, priority_alpha=alpha, **sizes)
    with pytest.warns(UserWarning, match=r"entries \[0, 1\] of the action go beyond"):
        demos = learner.load_demos(env)
    state = jax.tree.map(
        lambda x: KEY if x.dtype == KEY.dtype else np.zeros(x.shape, x.dtype),
        jax.eval_shape(lambda: learner.init(env, KEY)),
    )

    def spy(self, state, batch, weight, *_):
        return state, jnp.ones(8), (batch.reward, batch.action, weight)

    monkeypatch.setattr(sac.SAC, "_update_networks", spy)
    learn = jax.jit(lambda state: learner._learn(env, state)[1])
    reward, action, weight = jax.device_get(learn(state.replace(demos=demos)))
    assert reward.tolist() == [0] * 6 + [7] * 2 and weight[6:].tolist() == [1, 1]
    assert (action[6:] == 1.5).all()  # in units of the bounds, which are 2
    with pytest.raises(mr.InputError, match="load_demos"):
        learn(state)
    wide = mr.Buffer.from_demos(demonstration(env, np.ones(2), action=np.zeros((4, 3))))
    for unfit in (wide, mr.Buffer.from_demos(tmp_path)):
        with pytest.raises(mr.InputError, match=r"from_demos\(source, env\)"):
            learn(state.replace(demos=unfit))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--learner", "clone"], "Cloning needs demonstrations"),
        (["--demos", "DEMOS"], "--learner sac or clone"),
        (["--learner", "clone", "--demos", "DEMOS"], "20 frames a second, but the task has 50"),
        (["--learner", "clone", "--demos", "DEMOS", "--set", "train.clone.network=gru"], "history"),
        (["--set", "train.clone.action_steps=9"], "action_steps is 9, but a chunk has 8"),
    ],
)
def test_the_command_refuses_before_it_makes_a_run(cli, demos, tmp_path, flags, message):
    code, _, errors = cli("train", "cartpole", *(demos if x == "DEMOS" else x for x in flags))
    assert code == 2 and message in errors and not any(tmp_path.iterdir())


def test_what_cannot_have_chunks_or_demonstrations_is_refused():
    with pytest.raises(mr.InputError, match="chunks of 2 cannot be"):
        mr.Policy.create(puck(), KEY, network="gru", chunk=2)
    with pytest.raises(mr.InputError, match="no room for SAC's own experience"):
        mr.SAC(demos="a", demo_fraction=1)
