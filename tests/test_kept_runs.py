"""Runs of every released format open and resume; damaged ones are explained.

`keep_runs.py` wrote them, and says what to do when one of these fails.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from keep_runs import restored, values

import mjxroll as mr
from mjxroll.learn import checkpoints, run_folder, stored
from mjxroll.learn.run_settings import resolve

DATA = Path(__file__).parent / "data"
OWN_TERMS_LEFT_OUT = {"rewards.near": None, "actions.push": None}


def copy_of(version, folder):
    return shutil.copytree(DATA / f"run_format_{version}", folder / "mes tâches [1] *")


def assert_close(found, wanted, **tolerance):
    for name, value in wanted.items():
        pair = (np.array(x, float) for x in (found[name], value))  # None is NaN
        np.testing.assert_allclose(*pair, err_msg=name, **tolerance)


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.fixture
def run(tmp_path):
    return copy_of(stored.FORMAT, tmp_path) / "ppo"


@pytest.mark.parametrize("learner", ["ppo", "sac"])
@pytest.mark.parametrize("version", range(1, stored.FORMAT + 1))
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

    def resume(learner, **changes):
        settings, learner = resolve(env.task, learner, {})
        record = run_folder.describe(run, env, None, settings, learner, state.policy._architecture)
        record["model_facts"] |= changes
        with run_folder.claimed(run, record, learner, resume=True):
            return learner

    learner = resume(None)
    with pytest.raises(mr.InputError, match=r"gae_lambda was 0\.95, and is now 0\.5\. Leave"):
        resume(learner.replace(gae_lambda=0.5))
    edit(run / "run.json", lambda record: record["versions"].update(mujoco="1.0"))
    with pytest.warns(UserWarning, match=r"another version.*ngeom was 1, and is now 2"):
        resume(None, **{"the model's ngeom": 2})


def test_every_file_of_a_newer_format_is_refused(run):
    progress = checkpoints.latest(run) / "progress" / "metadata"
    (run / "log.jsonl").write_text('{"version": 99}\n')
    for file, read in (
        (run / "log.jsonl", lambda: mr.Run(run).history),
        (run / "result.json", lambda: mr.Run(run).result),
        (progress, lambda: mr.load_policy(run)),
        (run / "run.json", lambda: mr.Run(run)),
    ):
        edit(file, lambda content: content.update(version=99))
        with pytest.raises(mr.InputError, match=rf"{file.name} is of format 99.*Upgrade"):
            read()


def test_a_damaged_record_is_explained(run):
    whole = (run / "run.json").read_text()
    parts = set(json.loads(whole))
    texts = [whole[:cut] for cut in (0, len(whole) // 2)] + ["[]", "[" * 100_000]
    texts += [json.dumps({**json.loads(whole), part: [1]}) for part in parts]
    texts += [json.dumps({**json.loads(whole), part: {}}) for part in ("train", "policy", "task")]
    for text in texts:
        (run / "run.json").write_text(text)
        with pytest.raises(mr.InputError, match=r"run\.json is cut off or damaged"):
            mr.load_policy(run), mr.Run(run).env()
    with pytest.raises(mr.InputError, match=r"not a run.*such as .*ppo"):
        mr.load_policy(run.parent)


# Orbax closes its event loop on the first bad file, while other reads are under way.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_damaged_checkpoint_is_explained_and_never_trained_over(run):
    policy = checkpoints.latest(run) / "policy"
    for file in policy.glob("**/d/*"):
        file.write_bytes(file.read_bytes()[:10])
    for remove in (lambda: None, (policy / "manifest.ocdbt").unlink, lambda: shutil.rmtree(policy)):
        remove()
        with pytest.raises(mr.InputError, match="cut off or damaged"):
            mr.load_policy(run)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(mr.InputError, match=r"has ended, but .* holds no checkpoint"):
        mr.train(None, run, resume=True)
    assert len(mr.Run(run).history) == 2
    (run / "result.json").unlink()
    with pytest.raises(mr.InputError, match="no checkpoint yet"):
        mr.load_policy(run)
