"""Runs of every released format open and resume; damaged ones are explained.

`keep_runs.py` wrote them, and says what to do when one of these fails.
"""

import codecs
import contextlib
import json
import random
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from keep_runs import restored, values
from learn_helpers import arrays

import mjxroll as mr
from mjxroll import cli
from mjxroll.training import run_files, run_folder
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.run_settings import resolve

DATA = Path(__file__).parents[1] / "kept"
OWN_TERMS_LEFT_OUT = {"rewards.near": None, "actions.push": None}


def copy_of(version, folder):
    return shutil.copytree(DATA / f"run_format_{version}", folder / "mes tâches [1] *")


def assert_close(found, wanted, **tolerance):
    for name, value in wanted.items():
        pair = (np.array(x, float) for x in (found[name], value))  # None is NaN
        np.testing.assert_allclose(*pair, err_msg=name, **tolerance)


def edit(file, change):
    content = run_files.read_json(file)
    change(content)
    run_files.write_json(file, content)


@pytest.fixture
def run(tmp_path):
    return copy_of(run_files.FORMAT, tmp_path) / "ppo"


@pytest.mark.parametrize("learner", ["ppo", "sac"])
@pytest.mark.parametrize("version", range(1, run_files.FORMAT + 1))
def test_a_kept_run_has_its_values_and_resumes_in_another_place(version, learner, tmp_path):
    project = copy_of(version, tmp_path)
    expected = json.loads((project / "expected.json").read_text())[learner]
    run = mr.Run(project / learner)
    assert (run.result["stopped"], len(run.history), run.total_steps) == ("callback", 2, 16)
    assert_close(values(restored(run)[1]), expected["values"], atol=1e-6)
    action = mr.load_policy(run.path)(np.array(expected["values"]["obs"]))
    np.testing.assert_allclose(action, expected["values"]["action"], atol=1e-6)
    assert mr.load_task(run.path / "config.yaml", OWN_TERMS_LEFT_OUT).settle_steps == 1

    with jax.default_matmul_precision("highest"):
        run = mr.train(None, run.path, resume=True, progress=False)
    for row, wanted in zip(run.history, expected["rows"], strict=True):
        assert_close(row, wanted, rtol=1e-3, atol=1e-4)
    assert run.total_steps == 32 and run.policy().normalizer.count > 32


@pytest.mark.parametrize("learner", ["ppo", "sac"])
@pytest.mark.parametrize("version", range(1, run_files.FORMAT + 1))
def test_a_kept_run_is_evaluated_and_exported(version, learner, tmp_path, capsys):
    project = copy_of(version, tmp_path)
    expected = json.loads((project / "expected.json").read_text())[learner]
    with pytest.raises(SystemExit, match="0"):
        cli.main(["eval", str(project / learner), "--episodes=3", "--backend=native", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert report["return_mean"] == pytest.approx(expected["return_mean"], rel=1e-3)

    onnxruntime = pytest.importorskip("onnxruntime")
    mr.export_onnx(tmp_path / "policy.onnx", mr.Run(project / learner))
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (action,) = session.run(None, {"obs": np.float32(expected["values"]["obs"])})
    np.testing.assert_allclose(action, expected["values"]["action"], atol=1e-5)


def test_kept_runs_name_no_real_folder():
    files = [file for file in DATA.glob("run_format_*/**/*") if file.is_file()]
    pattern = re.compile(rb"(?<![\w.])/(?:\w[\w.-]+/){2,}[\w.-]+")
    found = {path for file in files for path in pattern.findall(file.read_bytes())}
    assert found == {b"/an/earlier/place"}


def test_a_run_resumes_when_a_later_version_has_more_settings_and_arguments(run):
    def as_if_older(record):
        del record["train"]["ppo"]["gae_lambda"], record["model_facts"]["the model's nbody"]

    edit(run / "run.json", as_if_older)
    terms = run.parent / "kept_terms.py"
    terms.write_text(terms.read_text().replace("carry, std", "carry, gain: float = 3.0, std"))
    saved = mr.Run(run)
    env, state, _ = restored(saved)
    numbers = state.env_state.tunable
    assert numbers["rewards.near.gain"].tolist() == [3, 3]
    assert numbers["rewards.near.std"].tolist() == [0.5, 2]

    def resume(learner):
        settings, learner = resolve(env.task, learner, {})
        record = run_folder.describe(run, env, None, settings, learner, state.policy._architecture)
        with run_folder.claimed(run, record, learner, env, resume=True):
            return learner

    learner = resume(None)
    with pytest.raises(mr.InputError, match=r"gae_lambda was 0\.95, and is now 0\.5\. Leave"):
        resume(learner.replace(gae_lambda=0.5))
    edit(run / "run.json", lambda record: record["versions"].update(mujoco="1.0"))
    edit(run / "run.json", lambda record: record["model_facts"].update({"the model's ngeom": 2}))
    with pytest.warns(UserWarning, match=r"another version.*ngeom was 2, and is now 1"):
        resume(None)


def test_every_file_of_a_newer_format_is_refused(run):
    progress = checkpoints.latest(run) / "progress.json"
    for file, read in (
        (run / "log.jsonl", lambda: mr.Run(run).history),
        (run / "result.json", lambda: mr.Run(run).result),
        (progress, lambda: mr.load_policy(run)),
        (run / "run.json", lambda: mr.Run(run)),
    ):
        file.write_text('{"version": 99}\n')
        with pytest.raises(mr.InputError, match=rf"{file.name} is of format 99.*Upgrade"):
            read()


def damaged(content, rng):
    """`content` cut, changed or replaced; None for a lost file."""
    at = rng.randrange(len(content))
    digit = rng.choice([found.start() for found in re.finditer(rb"[0-8]", content)] or [at])
    before, after = content[:at], content[at + 1 :]
    return rng.choice(
        [
            before,
            before + rng.randbytes(1) + after,
            before + rng.randbytes(8) + after,
            before + bytes(len(after) + 1),
            content[:digit] + b"9" + content[digit + 1 :],
            rng.choice([b"", b"[]", b"null", b'{"version": 1}', b"[" * 100_000]),
            None,
        ]
    )


def test_damage_to_any_file_is_named_or_changes_nothing(run):
    env, state, _ = restored(mr.Run(run))
    checkpoint, rng, refused = checkpoints.latest(run), random.Random(0), 0
    readers = {
        "run.json": lambda: mr.Run(run)._record,
        "result.json": lambda: mr.Run(run).result,
        "policy": lambda: arrays(mr.load_policy(run)),
        "checkpoints": lambda: arrays(checkpoints.restore(checkpoint, env, state)[0]),
    }
    whole = {name: read() for name, read in readers.items()}
    for file in sorted(file for file in run.rglob("*") if file.is_file() and file.stat().st_size):
        name = next((name for name in readers if name in file.relative_to(run).parts), None)
        content = file.read_bytes()
        for _ in range(0 if name is None else 60 if file.suffix == ".json" else 6):
            changed = damaged(content, rng)
            file.unlink() if changed is None else file.write_bytes(changed)
            try:
                if (found := readers[name]()) is not None:  # a run with no result is unfinished
                    np.testing.assert_equal(found, whole[name])
            except mr.InputError as error:
                assert file.name in str(error)
                refused += 1
            file.write_bytes(content)
    assert refused > 250


def test_a_damaged_log_loses_only_rows_and_a_damaged_config_raises_only_input_errors(run):
    log, config, rng = run / "log.jsonl", run / "config.yaml", random.Random(0)
    rows, text = log.read_bytes(), config.read_bytes()
    for _ in range(15):
        log.write_bytes((damaged(rows, rng) or b"") + b"\n" + rows)
        config.write_bytes(damaged(text, rng) or b"")
        try:
            history = mr.Run(run).history
        except mr.InputError as error:
            assert "log.jsonl is of format" in str(error)
        else:
            assert [row["steps"] for row in history[-2:]] == [16, 32]
            assert all(isinstance(row["valid_steps"], int) for row in history)
        with contextlib.suppress(mr.InputError):
            mr.load_task(config, OWN_TERMS_LEFT_OUT)


def test_a_run_survives_other_line_ends(run):
    for file in run.rglob("*.json*"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    saved = mr.Run(run)
    assert (len(saved.history), saved.result["steps"]) == (2, 32)
    assert saved.policy().normalizer.count > 0


def test_a_run_without_its_checkpoint_is_never_trained_over(run):
    with pytest.raises(mr.InputError, match=r"not a run.*such as .*ppo"):
        mr.load_policy(run.parent)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(mr.InputError, match=r"has ended, but .* holds no checkpoint"):
        mr.train(None, run, resume=True)
    assert len(mr.Run(run).history) == 2
    (run / "result.json").unlink()
    with pytest.raises(mr.InputError, match="no checkpoint yet"):
        mr.load_policy(run)
