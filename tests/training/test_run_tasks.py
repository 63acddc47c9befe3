"""A run keeps its task, however that was written, and commands take it up where it was left."""

import json
import sys

import numpy as np
import pytest
from learn_helpers import write_task
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll.training import monitor

OVERRIDES = {
    "model": {"model": None, "parts": {"toy": "puck.xml"}},
    "episode_seconds": np.float32(0.5),
    "terminations.far": {"term": "outside", "x": {"term": "joint_pos"}, "high": np.inf},
    "rewards.near": {
        "term": "constant",
        "value": {"term": "ramp", "start": 0, "end": 1, "steps": 8},
    },
    "scale_rewards_by_dt": False,
    "description": 'To "Infinity"',
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "run").mkdir()
    (folder / "run" / ".DS_Store").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        options = {"overrides": OVERRIDES, "steps": 128, "progress": False}
        return mr.train(write_task(folder), folder / "run", **options)


def test_it_keeps_a_part_that_is_just_a_file_numpys_numbers_and_infinity(run):
    json.loads((run.path / "run.json").read_text(), parse_constant=pytest.fail)
    env = run.env()
    assert env.model.body(1).name == "toy/puck" and env.task.episode_seconds == 0.5
    assert env.task.terminations["far"].arguments["high"] == np.inf
    assert env.task.description == 'To "Infinity"'


def test_a_rollout_of_its_policy_finds_schedules_where_training_left_them(run, cli):
    _, said, _ = cli("rollout", "--policy", run.path, "--steps", 3, "--json")
    assert json.loads(said)["return_mean"] == 3


def test_check_reads_the_training_settings_too(cli):
    code, _, errors = cli("check", "cartpole", "--set", "train.ppo.entopy=1")
    assert code == 2 and "Did you mean 'entropy'" in errors


def test_a_setting_that_cannot_take_effect_is_traced_to_its_override(cli, monkeypatch):
    errors = cli("train", "cartpole", "--set", "train.ppo.window=8", "--out", "run")[2]
    assert "cartpole.yaml" not in errors and "'_path'" not in errors and "window=8" in errors
    monkeypatch.setattr("mjxroll.training.loop.Monitor", lambda *_: sys.exit(0))  # before training
    errors = cli("train", "cartpole", "--set", "train.sac.discount=0.5", "--out", "run")[2]
    assert "train.sac.discount has no effect, as the learner is ppo" in errors


def test_a_rollout_takes_zero_actions(cli):
    arguments = "--policy", "zero", "--num-envs", 1, "--steps", 3, "--out", "still.npz"
    assert cli("rollout", "cartpole", *arguments)[0] == 0
    assert mr.Recording.load("still.npz")[0].action.tolist() == [[0]] * 3


def test_the_progress_line_has_the_reward_and_the_latest_metrics():
    row = {"steps": 8, "steps_per_second": 2, "reward_mean": 0.25, "episodes": 1}
    rows = [row | {"return_mean": x, "metrics/error": x} for x in (3.0, None)]
    assert monitor._line(rows) == "8 steps, 2 steps/s, return 3, reward 0.25 a step, error 3"
