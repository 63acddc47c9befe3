"""`mjxroll list`, `check` and `rollout`."""

import json
import subprocess
import sys

import imageio_ffmpeg
import pytest
from toys import SLIDER, box

import mjxroll as mr
from mjxroll.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(list(arguments))
        return (exit_.value.code, *capsys.readouterr())

    return call


def test_list_names_the_built_in_tasks(cli):
    code, out, _ = cli("list", "--json")
    assert code == 0 and {"cartpole", "quadruped", "go1", "arm_lift", "gym/Ant-v5"} <= set(
        json.loads(out)
    )
    assert "Swing the pole up" in cli("list")[1]


@pytest.mark.mjx
def test_check_shows_order_shapes_and_that_humanoid_takes_newton_on_mjx(cli):
    code, out, err = cli("check", "gym/Humanoid-v5")
    assert (code, err) == (0, "")
    for part in (
        "joint order: root, abdomen_z",
        "shape (348,)",
        "native: runs",
        "mjx: runs, with solver = newton",
    ):
        assert part in out
    facts = json.loads(cli("check", "cartpole", "--json", "--set", "dt=0.04")[1])
    assert (facts["substeps"], facts["joints"]) == (4, ["slide", "hinge"])


@pytest.mark.mjx
def test_check_says_why_a_back_end_cannot_run_a_model(cli, tmp_path):
    (tmp_path / "pgs.xml").write_text(box(options='solver="PGS"'))
    code, out, _ = cli("check", "pgs.xml")
    assert code == 0 and "mjx: cannot run" in out and "PGS" in out
    code, _, err = cli("check", "pgs.xml", "--backend", "mjx")
    assert code == 2 and "--backend native" in err


def test_rollout_makes_a_video_in_real_time_and_never_overwrites_unasked(cli, tmp_path):
    command = ("rollout", "cartpole", "--num-envs", "2", "--steps", "10", "--out", "x.mp4")
    code, out, err = cli(*command)
    assert code == 0 and "steps/s" in out and "Mean return" in out and "Compiling" in err
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "x.mp4")[1] == pytest.approx(
        0.2, abs=0.04
    )
    code, _, err = cli(*command)
    assert code == 2 and "--overwrite" in err and "Compiling" not in err


def test_rollout_reports_divergences_and_saves_a_recording(cli, tmp_path):
    (tmp_path / "wild.xml").write_text(SLIDER.replace('ctrlrange="-5 5"', 'gear="1e15"'))
    report = json.loads(cli("rollout", "wild.xml", "--num-envs", "2", "--steps", "3", "--json")[1])
    assert report["divergences"]["instability"] == 6

    how = ("--num-envs", "3", "--seed", "4", "--set", "episode_seconds=0.1", "--json")
    report = json.loads(cli("rollout", "cartpole", *how, "--out", "x.npz")[1])
    returns = [episode.episode_return for episode in mr.Recording.load(tmp_path / "x.npz")]
    assert report["endings"] == {"time_out": 3} and report["return_mean"] == pytest.approx(
        sum(returns) / 3
    )


def test_bad_input_exits_with_2_and_one_line_in_which_names_stay_text(tmp_path):
    command = [sys.executable, "-m", "mjxroll", "rollout", "[bold]nowhere.xml"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "[bold]nowhere.xml" in result.stderr
