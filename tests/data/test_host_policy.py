"""`host_policy` against the same policy in JAX, and what `evaluate` keeps."""

import json
import os
import pickle
import signal
import threading
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from render_helpers import TABLE, cli_fixture, renderer_fixture  # noqa: F401
from test_foreign_env import Counter, two
from toys import KEY, assert_same, counter_task

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.render.video import ffmpeg

GOALS = {7: 2, 5: 3, 9: 99, 2: 1, 4: 99}
"""Start id -> the step in which its episode succeeds. The time limit is 5 steps."""
TEXTS = {start: f"reach {goal}" for start, goal in GOALS.items()}


@mr.term
def at_goal(s):
    return s.steps == jnp.zeros(10).at[np.array([*GOALS])].set([*GOALS.values()])[s.start_id]


@mr.term
def paid(s):
    return s.action[0]


def banked_task():
    bank = mr.StartBank(
        np.arange(5.0)[:, None] / 10,
        ids=[*GOALS],
        task_ids=[0, 0, 0, 1, 1],
        instructions=[*TEXTS.values()],
    )
    return counter_task(
        5,
        starts=bank,
        start_order="once",
        terminations={"success": at_goal()},
        rewards={"paid": paid()},
    )


@pytest.fixture(scope="module")
def env():
    """Its episodes run in the bank's order, so that `evaluate` need not build another env."""
    return mr.Env(banked_task())


@pytest.fixture(scope="module")
def start(env):
    return env.reset(KEY, 2)


def single(obs, key=None):
    """Works on NumPy's arrays and on JAX's. The action tells the env, the episode and the step."""
    counters = obs["policy"]
    return counters @ np.array([[1.0], [0.25], [0.03125]], np.float32), {"step": counters[:, 2]}


def chunked(obs, key=None):
    action, extras = single(obs)
    return action[:, None] + np.arange(2, dtype=np.float32)[:, None] / 32, extras


@pytest.mark.parametrize("f", [single, chunked])
def test_a_rollout_is_that_of_the_same_policy_in_jax(env, start, f):
    calls = []

    def on_host(obs):
        assert type(obs["policy"]) is np.ndarray and obs["policy"].flags.writeable
        calls.append(threading.get_ident())
        return f(obs)

    state, traj = mr.rollout(env, start, mr.host_policy(on_host), KEY, 10)
    assert_same((state, traj), mr.rollout(env, start, f, KEY, 10), atol=1e-6)
    assert calls == [threading.get_ident()] * (10 if f is single else 5)
    assert isinstance(traj.reward, jax.Array) and traj.done.sum() >= 4
    # Each action was chosen for the episode and the step that it was played in.
    expected = traj.obs["policy"] @ np.array([1.0, 0.25, 0.03125])
    np.testing.assert_array_equal(traj.action[traj.valid][:, 0], expected[traj.valid])


def test_a_last_chunk_is_cut_short(env, start):
    _, whole = mr.rollout(env, start, mr.host_policy(chunked), KEY, 4)
    state, cut = mr.rollout(env, start, mr.host_policy(chunked), KEY, 3)
    assert_same(cut, jax.tree.map(lambda leaf: leaf[:, :3], whole))
    assert state.total_steps.tolist() == [3, 3]


@pytest.mark.parametrize("backend", ["mjx", "warp"])
def test_other_back_ends_give_the_same_results(env, start, backend):
    if backend == "warp":
        pytest.importorskip("warp")
    other, policy = env.replace(backend=backend), mr.host_policy(single)
    _, traj = mr.rollout(other, other.reset(KEY, 2), policy, KEY, 6)
    assert_same(traj, mr.rollout(env, start, policy, KEY, 6)[1], atol=1e-5)


def test_the_function_gets_the_inputs_that_it_names(env, start):
    seen = []

    def f(obs, first, key, *, start_ids, instructions, other="left alone"):
        seen.append((first, start_ids, instructions, float(jax.random.uniform(key)), other))
        return single(obs)

    _, traj = mr.rollout(env, start, mr.host_policy(f), KEY, 4)
    first, ids, texts, draws, others = zip(*seen, strict=True)
    np.testing.assert_array_equal(np.transpose(first), traj.first)
    np.testing.assert_array_equal(np.transpose(ids), traj.start_id)
    assert list(texts) == [[TEXTS[i] for i in step] for step in traj.start_id.T.tolist()]
    assert len(np.unique(ids)) == 4 and len(set(draws)) == 4 and set(others) == {"left alone"}


class Tensor:
    """As much of a PyTorch tensor that requires grad as a conversion touches."""

    dtype = "torch.float32"

    def __init__(self, array, attached=True):
        self.array, self.attached = array, attached

    def detach(self):
        return Tensor(self.array, attached=False)

    def cpu(self):
        return self

    def numpy(self):
        if self.attached:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return self.array


def test_tensors_are_converted_and_a_reused_output_is_copied(env, start):
    output = np.zeros((2, 1), np.float32)

    def f(obs):
        output[:], extras = single(obs)
        obs["policy"][:] = -1
        return Tensor(output), {"step": Tensor(extras["step"] * 0 + output[:, 0] % 0.25 * 32)}

    found = mr.rollout(env, start, mr.host_policy(f), KEY, 4)
    assert_same(found, mr.rollout(env, start, mr.host_policy(single), KEY, 4))


def test_it_can_be_pickled_and_called_like_any_policy(start):
    policy = pickle.loads(pickle.dumps(mr.host_policy(single)))
    assert_same(policy(start.obs, KEY), single(start.obs))


def test_another_simulator_takes_one():
    env = Counter([2, 3])
    found = mr.evaluate(env, mr.host_policy(lambda obs: np.full((2, 1), 2)), KEY, 4, num_envs=2)
    assert found.returns.tolist() == [4, 6, 4, 6]


def test_camera_observations_stay_uint8_and_are_recorded_only_if_asked():
    terms = {"front": T.camera("front", 8, 8), "x": T.joint_pos()}
    env, seen = mr.Env(mr.Task(TABLE, 0.05, 0.05, observations={"policy": terms})), []
    policy = mr.host_policy(lambda obs: seen.append(obs["policy"]) or np.ones((1, 1)))
    light, full = (
        mr.evaluate(env, policy, KEY, 1, record="all", record_images=images).recording[0]
        for images in (False, True)
    )
    assert seen[0]["front"].dtype == np.uint8 and seen[0]["front"].std() > 0
    np.testing.assert_array_equal(full.obs["policy"]["front"][:1], seen[0]["front"], strict=True)
    assert [*light.obs["policy"]] == ["x"]


@pytest.mark.parametrize("kind", [ZeroDivisionError, StopIteration, KeyboardInterrupt])
def test_an_exception_comes_out_as_itself(env, start, kind):
    error = kind("mine")

    def fails_later(obs):
        if obs["policy"][0, 2] == 1:
            raise error
        return single(obs)

    policy = mr.host_policy(fails_later)
    for call in (
        lambda: mr.rollout(env, start, policy, KEY, 4),
        lambda: mr.evaluate(env, policy, KEY, num_envs=2, record="all"),
    ):
        with pytest.raises(kind) as caught:
            call()
        assert caught.value is error
        assert traceback.extract_tb(error.__traceback__)[-1].name == "fails_later"


def test_ctrl_c_stops_a_rollout(env, start, hears_ctrl_c):
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))

    def f(obs):
        if timer.ident is None:
            timer.start()
        return single(obs)

    with pytest.raises(KeyboardInterrupt):
        mr.rollout(env, start, mr.host_policy(f), KEY, 100_000)
    assert mr.rollout(env, start, mr.host_policy(single), KEY, 1)[1].valid.all()


@pytest.mark.parametrize(
    "policy",
    [
        lambda obs, key: np.asarray(obs["policy"]),
        lambda obs, key: float(obs["policy"][0, 0]),
        lambda obs, key: 1 if obs["policy"][0, 0] > 0 else 0,
        lambda obs, key: obs["policy"][obs["policy"] > 0],
        lambda obs, key: [0, 1][obs["policy"][0, 0].astype(int)],
        lambda obs, key: obs["policy"].tolist(),
        lambda obs: obs["policy"],
    ],
)
def test_a_function_that_cannot_be_traced_is_pointed_to_host_policy(env, start, policy):
    with pytest.raises(mr.InputError, match="host_policy"):
        mr.rollout(env, start, policy, KEY, 2)


def test_a_compiled_policy_s_other_errors_keep_their_type(env, start):
    def writes(obs, key):
        obs["policy"][0] = 0

    with pytest.raises(TypeError, match="host_policy"):
        mr.rollout(env, start, writes, KEY, 2)
    with pytest.raises(KeyError) as caught:
        mr.rollout(env, start, lambda obs, key: obs["missing"], KEY, 2)
    assert "host_policy" not in str(getattr(caught.value, "__notes__", ""))


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (3, {}, "takes a function"),
        (lambda: 0, {}, "takes no observation"),
        (lambda obs, instruction: 0, {}, "Did you mean 'instructions'"),
        (single, {"width": 64}, r"Write f\(obs, images\)"),
        (lambda obs, images: 0, {"quality": "best"}, "no quality 'best'"),
        (lambda obs, images: 0, {"camera": "wrist"}, "no camera 'wrist'"),
        (lambda obs: None, {}, "action is None"),
        (lambda obs: {"action": 0}, {}, "Return a NumPy array"),
        (lambda obs: np.zeros(1), {}, r"shape \(1,\).*\[2, 1\], or \[2, chunk, 1\]"),
        (lambda obs: np.zeros((2, 0, 1)), {}, r"shape \(2, 0, 1\)"),
        (lambda obs: (0, 0, 0), {}, "returned 3 values"),
        (lambda obs: (np.zeros((2, 1)), {"why": "text"}), {}, r"extras\['why'\] is 'text'"),
        (lambda obs: (np.zeros((2, 1)), {"loss": 1.0}), {}, "env axes"),
        (lambda obs, first: single(obs)[: 1 + first.all()], {}, "Return the same arrays"),
    ],
)
def test_a_bad_function_is_explained(env, start, f, options, message):
    with pytest.raises(mr.InputError, match=message):
        mr.rollout(env, start, mr.host_policy(f, **options), KEY, 2)


def test_a_bad_use_is_explained(env, start):
    policy, reads = mr.host_policy(single), mr.host_policy(lambda obs, instructions: 0)
    other, plain = Counter([2, 3]), mr.Env(counter_task())
    for call, message in [
        (lambda: jax.jit(lambda s: mr.rollout(env, s, policy, KEY, 2))(start), "under jit"),
        (lambda: mr.rollout(env, start, lambda o, k: policy(o, k), KEY, 2), "under jit"),
        (lambda: mr.rollout(env, start, policy, KEY, 2, carry=np.zeros(2)), "takes no carry"),
        (lambda: mr.rollout(env, start, policy, KEY, 2**31 - 1), "fewer steps"),
        (lambda: reads(start.obs), "only rollout and evaluate"),
        (lambda: mr.evaluate(other, reads, KEY, 2), "another simulator does not have"),
        (lambda: mr.evaluate(other, two, KEY, record="all"), "no poses"),
        (lambda: mr.evaluate(env, policy, KEY, record=True), "Choose 'all', 'failures'"),
        (lambda: mr.evaluate(env, policy, KEY, record_images=True), "Give record too"),
        (lambda: mr.evaluate(plain, policy, KEY, record="failures"), "named 'success'"),
        (lambda: mr.evaluate(plain, policy, KEY, start_ids=[0]), "needs stored starts"),
        (lambda: mr.evaluate(env, policy, KEY, start_ids=[7, 8]), "no id 8"),
        (lambda: mr.evaluate(env, policy, KEY, start_ids=[]), "one or more ids"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            call()


def test_chosen_starts_run_in_their_order_and_the_policy_is_not_called_after_the_last(env):
    ids, calls = [4, 7, 7, 2], []

    def f(obs, instructions):
        calls.append(instructions)
        return single(obs)

    result = mr.evaluate(env, mr.host_policy(f), KEY, start_ids=ids)
    assert result.start_ids.tolist() == ids and result.task_ids.tolist() == [1, 0, 0, 1]
    assert result.lengths.tolist() == [5, 2, 2, 1] and result.recording is None
    assert calls == [[TEXTS[i] for i in ids]] * 5


def test_another_list_of_starts_compiles_nothing_and_may_be_split_over_jobs(env):
    traces = []

    def policy(obs, key):
        traces.append(key)
        return jnp.ones((len(obs["policy"]), env.action_size))

    mr.evaluate(env, policy, KEY, start_ids=[4, 7])
    traces.clear()
    result = mr.evaluate(env, policy, KEY, start_ids=[5, 2])
    assert not traces and result.start_ids.tolist() == [5, 2] and result.lengths.tolist() == [3, 1]
    job = {"start_ids": [9, 7, 5, 2], "num_envs": 2, "first_index": 2, "total_envs": 4}
    assert mr.evaluate(env, policy, KEY, **job).start_ids.tolist() == [5, 2]
    in_turn = mr.evaluate(env, policy, KEY, start_ids=[5, 2], num_envs=1)
    assert in_turn.start_ids.tolist() == [5, 2] and in_turn.lengths.tolist() == [3, 1]


@pytest.fixture(scope="module")
def recorded(env):
    return mr.evaluate(env, mr.host_policy(single), KEY, num_envs=2, record="all")


def arrays(episode):
    return episode.qpos, episode.obs, episode.action, episode.reward, episode.extras


@pytest.mark.parametrize("policy", [mr.host_policy(single), mr.host_policy(chunked), chunked])
def test_recorded_episodes_are_those_of_a_rollout(env, start, policy):
    result = mr.evaluate(env, policy, KEY, num_envs=2, record="all")
    rolled = mr.Recording(env, mr.rollout(env, start, mr.host_policy(single), KEY, 12)[1])
    expected = {episode.start_id: episode for episode in rolled}
    assert [episode.start_id for episode in result.recording] == [*GOALS]
    for index, episode in enumerate(result.recording):
        assert episode.env == index and episode.complete
        assert episode.instruction == TEXTS[episode.start_id]
        assert episode.success == result.success_at_end[index] == (GOALS[episode.start_id] < 5)
        assert episode.episode_return == result.returns[index]
        assert_same(arrays(episode)[:4], arrays(expected[episode.start_id])[:4], atol=1e-6)


def test_failures_are_kept_by_task_and_survive_a_merge_and_a_file(env, recorded, tmp_path):
    def breaks_start_5(obs, start_ids):
        action, extras = single(obs)
        action[(start_ids == 5) & (extras["step"] == 2)] = np.nan
        return action, extras

    result = mr.evaluate(env, mr.host_policy(breaks_start_5), KEY, num_envs=2, record="failures")
    failed = [(e.env, e.start_id, e.length, e.diverged) for e in result.recording]
    assert failed == [(1, 5, 2, True), (2, 9, 5, False), (4, 4, 5, False)]
    tasks = result.per_task()
    assert [(e.env, e.start_id) for e in tasks[1].recording] == [(1, 4)]
    assert_same(arrays(tasks[1].recording[0]), arrays(recorded.recording[4]))
    merged = mr.Evaluation.merge([tasks[1], tasks[0]])
    merged.recording.save(tmp_path / "failures.npz")
    loaded = mr.Recording.load(tmp_path / "failures.npz")
    assert [e.start_id for e in loaded] == [merged.start_ids[e.env] for e in loaded] == [4, 5, 9]
    assert json.dumps(merged.summary()) and merged.summary()["success_at_end"] == 0.4
    with pytest.raises(mr.InputError, match="did not record the same"):
        mr.Evaluation.merge([result, type(result)(**vars(result) | {"recording": None})])


def test_with_no_failure_the_recording_is_empty(env, tmp_path):
    # The envs of a second job, whose only episode is start 2.
    how = {"num_envs": 1, "first_index": 3, "total_envs": 5, "record": "failures"}
    result = mr.evaluate(env, mr.host_policy(single), KEY, **how)
    result.recording.save(tmp_path / "none.npz")
    assert result.start_ids.tolist() == [2] and not len(mr.Recording.load(tmp_path / "none.npz"))


@pytest.fixture(scope="module")
def table():
    events = {
        "colour": T.randomize("geom_rgba", "ball", scale=(0.3, 1.0)),
        "x": T.reset_joints(pos=(-0.5, 0.5)),
    }
    ends = {"right": T.outside(T.joint_pos(), high=0.3)}
    return mr.Env(mr.Task(TABLE, 0.05, 0.2, events=events, terminations=ends, settle_steps=1))


@pytest.mark.parametrize("camera", [None, ["top", mr.Camera(lookat=(0, 0, 0), name="side/view")]])
def test_images_are_those_of_a_lerobot_export(table, renderer, camera, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    seen, exported = [], {}
    options = {"width": 48, "height": 32, "renderer": renderer}

    def f(obs, images):
        seen.append(images)
        return np.array([[1.0], [-1.0], [4.0]])

    def keep_frames(file, frames, *_):  # before H.264 changes them
        exported.setdefault(file.parts[-3], []).append(np.stack(list(frames)))

    result = mr.evaluate(table, mr.host_policy(f, camera, **options), KEY, 3, record="all")
    monkeypatch.setattr(ffmpeg, "write_mp4", keep_frames)
    mr.export_lerobot(tmp_path / "dataset", result.recording, camera, **options)
    assert [f"observation.images.{name}" for name in seen[0]] == [*exported]
    assert len(seen[0]) == 2 and result.lengths.min() < result.lengths.max()
    for name, films in zip(seen[0], exported.values(), strict=True):
        live = np.stack([images[name] for images in seen], axis=1)[:, 1:]  # after settling
        for index, film in enumerate(films):
            np.testing.assert_array_equal(live[index, : len(film)], film)
            assert not live[index, len(film) :].any()
        assert len(np.unique(np.concatenate(films), axis=0)) > 4


def test_the_commands_take_a_policy_from_a_module(env, recorded, cli, tmp_path, monkeypatch):
    for module in ("eval", "rollout"):  # so that nothing compiles again
        monkeypatch.setattr(f"mjxroll.cli.{module}.make", lambda *_, **__: env)
    (tmp_path / "my_host_policies.py").write_text(
        "import mjxroll as mr\nfrom test_host_policy import chunked, single\n"
        "one, many = mr.host_policy(single), mr.host_policy(chunked)\nplain = lambda obs: obs\n"
    )
    flags = ("--num-envs", 2, "--json", "--policy")
    failures = ("--out", "failures.npz", "--failures-only")
    code, out, errors = cli("eval", "task", *flags, "my_host_policies:one", *failures)
    assert code == 0, errors
    assert json.loads(out).items() >= recorded.summary().items()
    assert [episode.start_id for episode in mr.Recording.load("failures.npz")] == [9, 4]
    for name in ("many", "chunked"):
        saved = ("--steps", 6, "--out", f"{name}.npz")
        code, out, errors = cli("rollout", "task", *flags, f"my_host_policies:{name}", *saved)
        assert code == 0, errors
        assert json.loads(out)["return_mean"] == recorded.returns[:2].mean()
        assert_same(
            arrays(mr.Recording.load(f"{name}.npz")[0])[:4], arrays(recorded.recording[0])[:4]
        )
    for words, message in [
        (("rollout", "task", "--policy", "my_host_policies:plain"), "host_policy(f)"),
        (("rollout", "task", "--policy", "my_host_policies:on"), "Did you mean 'one'"),
        (("rollout", "--policy", "my_host_policies:one"), "Give a TASK"),
        (("eval", "task", "--policy", "my_host_policies:mr"), "not a policy"),
        (("eval", "task", "--policy", "runs/task"), "mjxroll eval RUN"),
        (("eval", "task", "--policy", "my_host_policies:one", "--start-id", 8), "no id 8"),
        (("eval", "task", "--out", "video.mp4"), "Give a .npz"),
    ]:
        code, _, errors = cli(*words, "--num-envs", 2)
        assert code == 2 and message in errors
