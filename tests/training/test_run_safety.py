"""Runs that are resumed as something else, copied in part, or sent to a URL."""

import dataclasses
import json
import os
import shutil
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import assert_same, write_task
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll.support import distributed
from mjxroll.support.files import as_path
from mjxroll.training import logs, run_files, run_folder
from mjxroll.training import loop as training
from mjxroll.training.checkpoints import storage

KEPT = Path(__file__).parents[1] / "kept" / "run_format_1"
RESUME = {"resume": True, "progress": False}
OLDER = "older checkpoint at 128 steps.*incomplete"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tagged(mr.PPO):
    tag: float = 1.0

    def learn(self, env, state, traj):
        state, log = super().learn(env, state, traj)
        return state, {**log, "tag": jnp.array(self.tag)}


LEARNER = Tagged(
    steps=256, num_envs=8, rollout_steps=16, epochs=1, minibatches=2, hidden=[8], tag=7.0
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An env, and a subclass's run of two updates that has both checkpoints, as a mirror would."""
    folder = tmp_path_factory.mktemp("project")
    env, run, first = mr.make(write_task(folder), "native"), folder / "run", folder / "first"

    def copy_the_first(row, policy):
        if row["update"] == 2:
            shutil.copytree(run, first)

    options = {"learner": LEARNER, "checkpoint_seconds": 0, "progress": False}
    mr.train(env, run, callback=copy_the_first, **options)
    shutil.copytree(first / "checkpoints/128", run / "checkpoints/128")
    return env, run, first


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained[1], tmp_path / "run")


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder): file.read_bytes() for file in files}


def largest(folder):
    return max((x for x in folder.rglob("d/*") if x.is_file()), key=lambda x: x.stat().st_size)


def test_a_subclass_never_resumes_as_the_plain_learner(trained, run, cli):
    before = contents(run)
    for learner in (None, "ppo", mr.PPO()):
        with pytest.raises(mr.InputError, match=r"Tagged, a subclass of PPO.*learner=Tagged\("):
            mr.train(trained[0], run, learner=learner, **RESUME)
    code, _, errors = cli("train", "--resume", "--out", run)
    assert code == 2 and "Tagged" in errors and contents(run) == before
    assert "subclass Tagged" in (run / "config.yaml").read_text()
    with pytest.raises(mr.InputError, match="tag was 7, and is now 8"):
        mr.train(trained[0], run, learner=LEARNER.replace(tag=8), **RESUME)
    with pytest.warns(UserWarning, match="trained with Tagged, and is resumed with Other"):
        run_folder.check_learner(run, type("Other", (mr.PPO,), {})())


def test_a_run_that_did_not_note_its_subclass_is_known_by_its_log(run):
    rows = mr.Run(run).history
    logged = [name for name in rows[0] if name not in ("tag", "seconds")]
    with pytest.warns(UserWarning, match="has logged 'tag', which this learner does not report"):
        logs.warn_of_lost_columns(run, 256, logged)


def test_a_subclass_with_its_own_settings_resumes_from_the_runs_own_task(tmp_path):
    run = shutil.copytree(KEPT, tmp_path / "project") / "sac"

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Patient(mr.SAC):
        patience: int = 1

    record = run_files.read_json(run / "run.json")
    record["train"]["sac"] |= {"patience": 3, "steps": 32}
    run_files.write_json(run / "run.json", record)
    mr.train(None, run, learner=Patient(**record["train"]["sac"]), **RESUME)
    with pytest.raises(mr.InputError, match="Patient, a subclass of SAC"):
        mr.train(None, run, **RESUME)


@pytest.mark.parametrize(
    "cut",
    [
        lambda path: (path / "progress.json").unlink(),
        lambda path: (path / "progress.json").write_text('{"version": 1, "sec'),
        lambda path: shutil.rmtree(path / "policy"),
        lambda path: os.truncate(largest(path / "policy"), 10),
    ],
)
def test_a_policy_comes_from_the_older_checkpoint_if_the_newest_is_half_copied(trained, run, cut):
    cut(run / "checkpoints/256")
    before = contents(run)
    with pytest.warns(UserWarning, match=OLDER):
        assert_same(mr.load_policy(run), mr.load_policy(trained[2]))
    assert mr.Run(run).total_steps == 16 and contents(run) == before
    shutil.rmtree(run / "checkpoints/128/policy")
    with pytest.raises(mr.InputError, match=r"256.*Copy the whole run again"):
        mr.load_policy(run)


def test_resuming_falls_back_and_keeps_the_half_copied_checkpoint(trained, run):
    env, whole, _ = trained
    largest(run / "checkpoints/256/state").unlink()
    (run / "checkpoints/384").mkdir()
    half = contents(run / "checkpoints/256")
    with pytest.warns(UserWarning, match=OLDER):
        resumed = mr.train(env, run, learner=LEARNER, **RESUME)
    assert [(row["steps"], row["tag"]) for row in resumed.history] == [
        (128, 7),
        (256, 7),
    ]
    for item in ("policy", "state"):
        assert_same(*(storage.read(x / "checkpoints/256", item) for x in (run, whole)))
    names = {path.name for path in (run / "checkpoints").iterdir()}
    assert names == {"256", "256.incomplete", "384.incomplete"}
    assert contents(run / "checkpoints/256.incomplete") == half


def test_a_later_format_or_no_whole_checkpoint_is_refused_and_nothing_is_removed(trained, run):
    def assert_refused(message):
        before = contents(run)
        with pytest.raises(mr.InputError, match=message):
            mr.train(trained[0], run, learner=LEARNER, **RESUME)
        assert contents(run) == before

    (run / "checkpoints/256/progress.json").write_text('{"version": 99}')
    assert_refused("Upgrade mjxroll")
    for steps in ("128", "256"):
        (run / "checkpoints" / steps / "progress.json").unlink()
    assert_refused(r"256.progress\.json is missing")


def test_eval_falls_back_too(tmp_path, cli):
    run = shutil.copytree(KEPT, tmp_path / "project") / "ppo"
    (run / "checkpoints/48/policy").mkdir(parents=True)
    code, said, errors = cli("eval", run, "--episodes=3", "--backend=native", "--json")
    wanted = json.loads((KEPT / "expected.json").read_text())["ppo"]["return_mean"]
    assert code == 0 and "Warning: Using the older checkpoint at 32 steps" in errors
    assert json.loads(said)["return_mean"] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("scheme", ["gs", "s3", "HTTPS", "file", "simplecache::s3"])
def test_any_scheme_makes_a_url(scheme):
    with pytest.raises(mr.InputError, match="is a URL"):
        as_path(f"{scheme}://127.0.0.1/name")  # it only parses text


def test_a_url_is_refused_before_any_work(trained, tmp_path, monkeypatch, cli):
    # No library knows this scheme, so a writer that missed the check could reach nothing.
    env, run, _ = trained
    key, url = jax.random.key(0), "bucket://127.0.0.1/name"
    _, traj = mr.rollout(env, env.reset(key, 2), mr.random_policy(env), key, 2)
    recording, saved = mr.Recording(env, traj), tmp_path / "saved.npz"
    recording.save(saved)
    monkeypatch.chdir(tmp_path)
    for module, name in ((training, "_build"), (distributed, "connect"), (mr.Env, "__init__")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("The work has begun."))
    for suffix, write in (
        ("", lambda out: mr.train("cartpole", out)),
        ("", lambda out: mr.train(None, out, resume=True)),
        (".npz", recording.save),
        (".npz", mr.Buffer.like(traj, 4).save),
        (".npz", mr.StartBank(np.zeros((1, 2))).save),
        (".mp4", lambda out: mr.save_video(out, recording)),
        (".png", lambda out: mr.save_video(out, recording, layout="separate")),
        (".onnx", lambda out: mr.export_onnx(out, run)),
        ("", lambda out: mr.export_lerobot(out, recording)),
    ):
        for out in (url + suffix, Path(url + suffix)):
            with pytest.raises(mr.InputError, match=f"^{url}{suffix} is a URL"):
                write(out)
    for *command, suffix in (
        ("train", "cartpole", "--distributed", ""),
        ("rollout", "cartpole", ".npz"),
        ("render", saved, ".mp4"),
        ("export", saved, ""),
        ("export", run, ".onnx"),
    ):
        code, _, errors = cli(*command, "--out", url + suffix)
        assert code == 2 and f"{url}{suffix} is a URL" in errors
    assert os.listdir() == [saved.name]


def test_a_colon_alone_makes_no_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("lr:0.1/a.npz", "c:/a.npz", "runs/gs:/a.npz", tmp_path / "gs:/a.npz"):
        mr.StartBank(np.zeros((1, 2))).save(name)
        assert len(mr.StartBank.load(name)) == 1


def test_the_help_says_what_runs_code_and_the_rest_runs_none(tmp_path, cli):
    for command in ("check", "rollout", "train", "eval"):
        assert "runs code" in " ".join(cli(command, "--help")[1].split())
    project, mark = shutil.copytree(KEPT, tmp_path / "project"), tmp_path / "imported"
    with (project / "kept_terms.py").open("a") as terms:
        terms.write(f"open({str(mark)!r}, 'w').close()\n")
    run = mr.Run(project / "ppo")
    assert run.history and run.result and run.total_steps and mr.load_policy(run)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert cli("export", run.path, "--out", tmp_path / "policy.onnx")[0] == 0
    assert not mark.exists()
    run.env("native")
    assert mark.exists()
