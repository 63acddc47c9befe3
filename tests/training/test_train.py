"""Runs: their files, stopping, resuming, and the commands around them."""

import gc
import json
import os
import shutil
import signal
import sys
import threading
import types
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
import warm_python
from learn_helpers import MODEL, assert_same, near, task, write_task
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mjxroll as mr
from mjxroll import cli
from mjxroll import terms as T
from mjxroll.training import assessment, job
from mjxroll.training.checkpoints import checkpoints, ranking, storage
from mjxroll.training.provenance import facts
from mjxroll.training.run_settings import RunSettings

SMALL = mr.PPO(steps=2048, num_envs=8, rollout_steps=16, epochs=1, minibatches=2, hidden=[8])
BARE = {"learner": SMALL, "eval_episodes": 0, "video_seconds": 0, "progress": False}
LEAN = BARE | {"hidden": [], "normalize_returns": False}
"""For a test with a task of its own, which has to compile its own programs."""
TRACES = []


@mr.term
def traced(s):
    TRACES.append(None)
    return 0.0


@mr.term
def age(s):
    return s.total_steps


@pytest.fixture(scope="module")
def env():
    return mr.Env(task(rewards={"near": near(), "traced": traced()}))


@pytest.fixture(scope="module")
def task_file(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="module")
def finished(task_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    return mr.train(task_file, out, eval_episodes=4, video_seconds=0.2, progress=False)


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


def after(updates):
    return lambda row, policy: row["update"] == updates


def saved(folder):
    """Every array of the newest checkpoint."""
    return [storage.read(checkpoints.latest(folder), item) for item in ("policy", "state")]


def kept_by(run):
    """The newest checkpoint and the best, of a run that saved one after each update."""
    scores = ranking.scores([row["steps"] for row in run.history], run.history)
    return {str(max(scores)), str(ranking.best(scores))}


def untimed(run):
    return [{k: v for k, v in row.items() if "second" not in k} for row in run.history]


def test_a_run_writes_its_logs_config_curve_result_and_video(finished):
    names = {path.name for path in finished.path.iterdir()}
    assert {"config.yaml", "curve.png", "video.mp4", "log.jsonl", "result.json"} <= names
    assert [row["steps"] for row in finished.history] == [128, 256, 384, 512]
    last = finished.history[-1]
    assert {"rewards/near", "endings/time_out", "divergences/state", "learner/kl"} <= last.keys()
    assert finished.history[0]["return_mean"] is None  # those episodes were cut by the stagger
    assert (finished.result["stopped"], finished.result["evaluation"]["episodes"]) == ("steps", 4)
    board = EventAccumulator(str(finished.path / "tensorboard")).Reload()
    event = board.Scalars("rewards/near")[-1]
    assert (event.step, event.value) == (512, pytest.approx(last["rewards/near"]))


def test_the_resolved_config_is_a_task_file(finished, task_file, monkeypatch):
    monkeypatch.syspath_prepend(task_file.parent)
    again = mr.load_task(finished.path / "config.yaml")
    assert task_file.with_suffix(".xml").samefile(again.model)
    assert again.rewards["near"].weight == 2
    assert "\nversion: 1\n" in (finished.path / "config.yaml").read_text()
    assert mr.PPO(**again.train["ppo"]).rollout_steps == 16


def test_four_sac_updates_equal_two_and_two_more_in_a_new_process(task_file, tmp_path):
    def copy_halfway(row, policy):
        if row["update"] == 3:  # the second's checkpoint, and a log that has run ahead of it
            shutil.copytree(tmp_path / "whole", tmp_path / "parts")

    options = {"learner": "sac", "checkpoint_seconds": 0, "progress": False}
    whole = mr.train(task_file, tmp_path / "whole", callback=copy_halfway, **options)
    assert int(checkpoints.latest(tmp_path / "parts").name) == whole.history[1]["steps"]
    resume = "-m", "mjxroll", "train", "--resume", "--out", "parts", "--json"
    done = warm_python.run(*resume, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == whole.result["steps"]
    assert_same(saved(tmp_path / "parts"), saved(whole.path))
    assert untimed(mr.Run(tmp_path / "parts")) == untimed(whole)


def test_a_restored_checkpoint_is_not_traced_again(env, tmp_path, capsys):
    mr.train(env, tmp_path, callback=after(2), **BARE)
    before = len(TRACES)
    run = mr.train(env, tmp_path, resume=True, callback=after(4), **BARE | {"progress": True})
    assert "Resuming at 256 steps." in capsys.readouterr().err
    assert len(TRACES) == before
    assert (run.result["stopped"], run.result["steps"]) == ("callback", 512)

    like = jax.eval_shape(SMALL.init, env, jax.random.key(0))
    restored, _ = checkpoints.restore(checkpoints.latest(tmp_path), env, like)
    kinds = jax.tree.map(jax.typeof, (restored.env_state, env.reset(jax.random.key(0), 8)))
    assert jax.tree.leaves(kinds[0]) == jax.tree.leaves(kinds[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_and_exits(env, tmp_path, number, request):
    handler, policies = signal.default_int_handler, []
    inherited = signal.signal(number, handler)  # a shell's background job ignores SIGINT
    request.addfinalizer(lambda: signal.signal(number, inherited))

    def interrupt(row, policy):
        policies.append(policy)
        if row["update"] == 3:
            signal.raise_signal(number)

    with pytest.raises(KeyboardInterrupt, match=r"384 steps.*--resume"):
        mr.train(env, tmp_path, callback=interrupt, **BARE)
    assert signal.getsignal(number) is handler
    assert mr.Run(tmp_path).result is None
    assert_same(mr.load_policy(tmp_path), policies[-1])
    assert policies[0].normalizer.count == 128  # an earlier policy is still usable


def test_ppo_killed_while_saving_resumes_bit_for_bit(finished, task_file, tmp_path):
    code = f"""
import os, signal, mjxroll as mr, orbax.checkpoint as ocp
def arm(row, policy):
    if row["update"] == 3:
        die = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        ocp.PyTreeCheckpointHandler.finalize = die
mr.train({str(task_file)!r}, {str(tmp_path)!r}, checkpoint_seconds=0, callback=arm)
"""
    assert warm_python.run("-c", code).returncode == -signal.SIGKILL
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2
    assert mr.load_policy(tmp_path).normalizer.count == 256
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"update": 4, "ste')
    resumed = mr.train(task_file, tmp_path, resume=True, progress=False)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == kept_by(resumed)
    assert_same(saved(tmp_path), saved(finished.path))
    assert untimed(resumed) == untimed(finished)


def test_stop_at_needs_an_evaluation_that_shows_it(env, tmp_path):
    options = {**BARE, "eval_episodes": 16}
    easy = mr.train(env, tmp_path / "easy", stop_at=-5, **options)
    assert (easy.result["stopped"], len(easy.history)) == ("stop_at", 1)
    check = easy.history[0]
    assert -5 <= check["eval/return_low"] < check["eval/return_mean"]
    assert easy.result["evaluation"]["return_mean"] != check["eval/return_mean"]

    lucky = mr.train(env, tmp_path / "lucky", stop_at=check["eval/return_mean"], **options)
    assert len(lucky.history) > 1
    assert lucky.history[0]["reward_mean"] == check["reward_mean"]


def test_evaluations_are_rare_until_the_target_is_near():
    env = types.SimpleNamespace(max_steps=100)
    row = {"update": 2, "valid_steps": 1000, "reward_mean": 1.0, "episodes": 0}
    assert assessment.check_is_due(env, [row], 110, total_updates=100)
    assert not assessment.check_is_due(env, [{**row, "episodes": 50}], 110, total_updates=100)
    assert assessment.check_is_due(env, [{**row, "update": 10}], 1e6, total_updates=100)


def test_a_notebook_gets_one_picture_that_is_updated(env, tmp_path, monkeypatch):
    display, shown, updated = pytest.importorskip("IPython.display"), [], []
    handle = types.SimpleNamespace(update=updated.append)
    monkeypatch.setattr(display, "display", lambda picture, **_: shown.append(picture) or handle)
    mr.train(env, tmp_path, plot=True, callback=after(2), **BARE)
    assert len(shown) == 1
    assert updated[-1].data.startswith(b"\x89PNG")


@pytest.mark.parametrize("eval_episodes", [3, 32])
def test_nothing_large_compiles_after_learning_and_the_video_is_an_evaluated_episode(
    tmp_path, monkeypatch, eval_episodes
):
    env, compiled, filmed = mr.Env(task(episode_seconds=10.0, terminations={})), [], []
    monkeypatch.setattr(assessment, "film", lambda path, env, traj, _: filmed.append(traj))

    def note(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            compiled.append((fun_name, threading.current_thread() is threading.main_thread()))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        options = {"eval_episodes": eval_episodes, "video_seconds": 10.0}
        run = mr.train(env, tmp_path, callback=after(1), **LEAN | options)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    loops = ["_rollout"] if eval_episodes == 3 else ["_begin", "_segment"]
    first = ["init", "update", "create_envs"]
    ours = {f"jit({name})" for name in (*first, "_rollout", "_begin", "_segment")}
    in_order = [(f"jit({name})", False) for name in (*first, *loops)]
    assert [each for each in compiled if each[0] in ours] == in_order
    expected = mr.evaluate(
        env, run.policy(), job.key_of(RunSettings(), job._EVALUATION), eval_episodes
    )
    assert run.result["evaluation"]["return_mean"] == pytest.approx(expected.returns.mean())
    assert filmed[0].valid.shape == (1, env.max_steps)
    assert filmed[0].reward.sum() == pytest.approx(expected.returns[0], rel=1e-4)


def test_a_failed_video_loses_nothing(env, tmp_path, monkeypatch):
    monkeypatch.setattr(assessment, "film", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match=r"has no video\.mp4"):
        run = mr.train(env, tmp_path, callback=after(1), **{**BARE, "video_seconds": 1})
    assert run.result["steps"] == 128
    with pytest.raises(mr.InputError, match="built in Python"):
        run.env()


def test_a_folder_in_use_is_left_alone(env, finished, tmp_path):
    before = (finished.path / "run.json").read_text()
    with pytest.raises(mr.InputError, match=r"already holds a run.*--resume"):
        mr.train(env, finished.path, **BARE)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(mr.InputError, match="Another proc"):
        mr.train(env, tmp_path, resume=True, **BARE)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(mr.InputError, match="not a run's"):
        mr.train(env, tmp_path, resume=True, **BARE)
    assert (finished.path / "run.json").read_text() == before


def test_resuming_as_something_else_names_the_differences(finished, task_file, command):
    changes = "--set", "rewards.near.weight=3", "--num-envs", 16, "--steps", 9999
    error = command("train", task_file, "--out", finished.path, "--resume", *changes, code=2)
    assert "rewards.near.weight was 2, and is now 3" in error
    assert "train.ppo.num_envs was 8, and is now 16" in error
    assert "9999" not in error


def test_facts_hold_what_was_written_and_in_which_order(env):
    def of(**changes):
        return facts.of_task(types.SimpleNamespace(task=env.task.replace(**changes), starts=None))

    swapped = dict(reversed(env.task.rewards.items()))
    (difference,) = facts.differences(of(), of(rewards=swapped))
    assert difference == "the order of rewards was near, traced, and is now traced, near"
    assert facts.differences(of(), of(noise=0.5)) == ["noise was not set, and is now 0.5"]
    table = np.linspace(0, 1, 1000)
    forms = table, table.tolist(), np.float32(table), table[::-1]
    first, *others = (of(commands={"goal": T.uniform(0, high)}) for high in forms)
    assert [len(facts.differences(first, other)) for other in others] == [0, 0, 1]


def test_eval_and_rollout_take_a_moved_run(finished, task_file, tmp_path, command, monkeypatch):
    shutil.copytree(finished.path, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    doubled = "--set", "rewards.near.weight=4"
    report = json.loads(command("eval", "moved", "--episodes", 4, "--json", *doubled))
    wanted = mr.evaluate(mr.make(task_file), finished.policy(), jax.random.key(0), 4).return_mean
    assert report["return_mean"] == pytest.approx(2 * wanted, rel=1e-5)

    command("rollout", task_file, "--policy", "moved", "--num-envs", 2, "--out", "likeliest.npz")
    episode, act = mr.Recording.load("likeliest.npz")[0], jax.jit(finished.policy().__call__)
    np.testing.assert_allclose(episode.action, np.array(act(episode.obs))[:-1], atol=1e-6)
    command("rollout", task_file, "--policy", "moved", "--sample", "--out", "drawn.npz")
    drawn = mr.Recording.load("drawn.npz")[0]
    assert np.std(drawn.action - np.array(act(drawn.obs))[:-1]) > 0.5
    assert "observations and" in command("rollout", "cartpole", "--policy", "moved", code=2)
    assert "--policy" in command("rollout", task_file, "--sample", code=2)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's threads
@pytest.mark.parametrize("when", ["asking", "saving", "logging"])
def test_a_full_disk_is_explained_and_loses_only_the_last_steps(env, tmp_path, monkeypatch, when):
    resource = pytest.importorskip("resource")
    limit, save = resource.getrlimit(resource.RLIMIT_FSIZE), checkpoints.save
    options, out = {**BARE, "checkpoint_seconds": 0, "callback": after(4)}, tmp_path / "my run"

    def fill_disk_and_save(folder, steps, *rest):
        if (when, steps) == ("saving", 384):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limit[1]))
        if (when, steps) == ("asking", 384):
            patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=9, free=1))
        save(folder, steps, *rest)
        if (when, steps) == ("logging", 256):  # room for a part of a row
            size = (out / "log.jsonl").stat().st_size
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, limit[1]))

    with monkeypatch.context() as patch, pytest.raises(mr.InputError) as refusal:
        patch.setattr(checkpoints, "save", fill_disk_and_save)
        try:
            mr.train(env, out, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    refusal.match(
        "(too large|1 are free). The checkpoint at 256 steps is intact.*--resume --out '.*my run'"
    )
    del refusal
    gc.collect()  # or Orbax's failed tasks would complain after the last test
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["256"]
    assert mr.load_policy(out).normalizer.count == 256
    (out / "checkpoints" / "256-best").mkdir()
    run = mr.train(env, out, resume=True, **options)
    assert [row["steps"] for row in run.history] == [128, 256, 384, 512]
    assert {path.name for path in (out / "checkpoints").iterdir()} == {"256-best", *kept_by(run)}
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("reward_mean")] == [128, 256, 384, 512]


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_stay_text(tmp_path, monkeypatch, command):
    names = ["$\\frac{a$ b", "_[bold]x[/y]", "歩く {0}", "\x1b[2J", "1E3", "\N{MINUS SIGN}1"]
    rewards = {name: {"term": "episode_last", "x": {"term": "joint_pos"}} for name in names}
    tree = {"model": MODEL, "name": "../$\\x$ [/é] {0}", "description": "1e3", "rewards": rewards}
    tree["train"] = {"ppo": SMALL._as_mapping(), "eval_episodes": 2, "video_seconds": 0}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FORCE_COLOR", "1")  # draw the bar, as on a terminal
    Path("odd.yaml").write_text(json.dumps(tree))
    Path("runs", "x-é-0").mkdir(parents=True)
    printed = command("train", "odd.yaml", "--steps", 128)
    assert all(name.replace("\x1b", "\\x1b") in printed for name in (tree["name"], *names))
    run = mr.Run("runs/x-é-0-2")
    tags = EventAccumulator(str(run.path / "tensorboard")).Reload().Tags()["scalars"]
    assert {f"rewards/{name}" for name in names} <= set(tags)
    labels = {label.get_text() for label in run.plot().legends[0].get_texts()}
    assert labels == {name.replace("\x1b", " ") for name in names}
    again = mr.load_task(run.path / "config.yaml")
    assert (again.name, again.description, [*again.rewards]) == (tree["name"], "1e3", names)
    onnx = pytest.importorskip("onnx")
    mr.export_onnx("odd.onnx", run)
    assert json.loads(onnx.load("odd.onnx").metadata_props[0].value)["task"] == tree["name"]


def test_progress_that_cannot_be_printed_does_not_end_a_run(env, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", closed)
        run = mr.train(env, tmp_path, callback=after(1), **{**BARE, "progress": True})
    assert run.result["steps"] == 128


def test_a_run_that_reached_its_target_resumes_only_for_a_higher_one(env, tmp_path):
    options = {**BARE, "eval_episodes": 16, "resume": True}
    for _ in range(2):
        run = mr.train(env, tmp_path, stop_at=-5, **options)
        assert (run.result["stopped"], run.result["steps"]) == ("stop_at", 128)
    assert mr.train(env, tmp_path, stop_at=-4, **options).result["steps"] == 256


def test_a_run_is_judged_with_its_own_time_out_and_where_its_schedule_stands(tmp_path):
    rewards = {"age": age()}
    env = mr.Env(task(episode_seconds=None, terminations={"end": T.time_out(0.1)}, rewards=rewards))
    run = mr.train(env, tmp_path, callback=after(2), **LEAN | {"eval_episodes": 2})
    found = run.result["evaluation"]
    assert (run.total_steps, found["length_mean"], found["return_mean"]) == (32, 2, 33 + 34)


def test_resuming_with_an_env_keeps_the_stored_task_and_notices_a_changed_model(finished, tmp_path):
    copy = shutil.copytree(finished.path, tmp_path / "run")
    env, options = finished.env(), {"resume": True, "progress": False}
    mr.train(env, copy, **options)
    assert mr.Run(copy).env().task.model == env.task.model
    for old, new, name in (("-2 2", "-9 9", "ctrlrange"), ('"1 0 0"', '"-1 0 0"', "jnt_axis")):
        with pytest.raises(mr.InputError, match=name):
            mr.train(env.replace(model=MODEL.replace(old, new)), copy, **options)


def test_starts_that_run_out_are_refused(tmp_path):
    once = task(starts=mr.StartBank(qpos=np.zeros((3, 2))), start_order="once")
    with pytest.raises(mr.InputError, match="Use 'shuffle'"):
        mr.train(once, tmp_path, **BARE)


def test_resuming_amiss_says_what_would_work(env, tmp_path, capsys, command):
    mr.train(env, tmp_path, callback=after(1), **BARE)
    assert f"--resume --out {tmp_path}" in command("train", "--resume", tmp_path, code=2)
    with pytest.raises(mr.InputError, match="Give the task and settings that the run began with"):
        mr.train(env, tmp_path, resume=True, seed=1, **BARE)
    mr.train(env, tmp_path, resume=True, steps=128, **BARE | {"progress": True})
    assert "had ended, at 128 steps. To continue, raise --steps" in capsys.readouterr().err


def test_a_run_given_to_rollout_as_its_task_is_pointed_to_its_flag(finished, command):
    assert f"--policy {finished.path}" in command("rollout", finished.path, code=2)
