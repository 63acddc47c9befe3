"""`mjxroll list`, `check` and `rollout`, and what all commands share."""

import errno
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import imageio_ffmpeg
import jax
import pytest
import typer
from render_helpers import cli_fixture, names_in  # noqa: F401
from toys import SLIDER, box

import mjxroll as mr
from mjxroll.cli import app, cache, tasks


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
@pytest.mark.parametrize(("device", "auto"), [("cpu", "native"), ("gpu", "mjx")])
def test_check_says_why_a_back_end_cannot_run_a_model(cli, tmp_path, monkeypatch, device, auto):
    monkeypatch.setattr(jax, "default_backend", lambda: device)
    (tmp_path / "pgs.xml").write_text(box(options='solver="PGS"'))
    code, out, _ = cli("check", "pgs.xml")
    assert code == 0 and "mjx: cannot run" in out and "PGS" in out and "joint order" in out
    verdict = "runs" if auto == "native" else "cannot run it. Use --backend native."
    assert f"auto: picks {auto} on this machine, which {verdict}" in out
    assert json.loads(cli("check", "pgs.xml", "--json")[1])["auto"] == auto
    assert cli("check", "pgs.xml", "--backend", "auto")[0] == (0 if auto == "native" else 2)
    code, _, err = cli("check", "pgs.xml", "--backend", "mjx")
    assert code == 2 and "--backend native" in err


def test_rollout_makes_a_video_in_real_time_and_never_overwrites_unasked(cli, tmp_path):
    command = ("rollout", "cartpole", "--num-envs", "2", "--steps", "10", "--out", "x.mp4")
    code, out, err = cli(*command)
    assert code == 0 and "steps/s" in out and "Mean return" in out and "Compiling" in err
    assert "(the best of 2)" in out and names_in(tmp_path) == ["x.mp4", "x.mp4.json"]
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
    assert report["out"] == "x.npz" and names_in(tmp_path) == ["wild.xml", "x.npz"]
    assert report["endings"] == {"time_out": 3} and report["return_mean"] == pytest.approx(
        sum(returns) / 3
    )


def test_bad_input_exits_with_2_and_one_line_in_which_names_stay_text(tmp_path):
    command = [sys.executable, "-m", "mjxroll", "rollout", "[bold]nowhere.xml"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "[bold]nowhere.xml" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rollout cartpole --out x", "is not a supported format"),
        ("rollout cartpole --out taken.npz", "already exists"),
        ("rollout cartpole --out folder.npz --overwrite", "is a folder"),
        ("rollout cartpole --out x.mp4 --camera nowhere", "no camera 'nowhere'"),
        ("rollout cartpole --out x.npz --camera auto", "--camera is for pictures"),
        ("rollout cartpole --record-envs 2", "--record-envs is for --out"),
        ("export nowhere", "There is no nowhere"),
        ("export folder.npz --camera top", "--camera is for a dataset"),
        ("export folder.npz --width 64", "--width is for a dataset"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, tmp_path, arguments, message):
    (tmp_path / "taken.npz").touch()
    (tmp_path / "folder.npz").mkdir()
    code, out, err = cli(*arguments.split())
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err
    assert names_in(tmp_path) == ["folder.npz", "taken.npz"]


def test_a_recording_that_cannot_fit_in_memory_is_refused(cli):
    code, _, err = cli("rollout", "cartpole", "--steps", 10**12, "--out", "x.npz")
    assert code == 2 and "The recording needs" in err and "fewer --steps" in err


def test_version_and_help_are_plain_text(cli):
    assert cli("--version")[1].startswith(f"mjxroll {mr.__version__} (mujoco ")
    for command in ("list", "check", "rollout", "render", "train", "eval", "export"):
        code, out, _ = cli(command, "-h")
        assert code == 0 and out.isascii() and "--json" in out and command in cli("--help")[1]
    assert "\nCameras:\n  --camera NAME" in cli("render", "--help")[1]


def test_the_manual_has_each_flag_of_each_command_and_no_other():
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    sections = dict(re.findall(r"^## `(\w+).*?\n(.*?)(?=^## )", page, re.M | re.S))
    commands = typer.main.get_command(app).commands
    assert sections.keys() == commands.keys()
    for name, command in commands.items():
        flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
        cells = "".join(re.findall(r"^\| (`--.*?) \|", sections[name], re.M))
        assert set(re.findall(r"--[\w-]+", cells)) == {f for f in flags if f[0] == "-"} - {"--json"}


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.EROFS, "Read-only file system", "x"), "Error: x: Read-only file system.\n"),
        (OSError("no temporary folder"), "Error: no temporary folder.\n"),
        (MemoryError(), "Error: Out of memory. Ask for fewer envs, steps or pixels.\n"),
    ],
)
def test_a_refusal_by_the_system_is_one_line(cli, monkeypatch, error, message):
    def fail():
        raise error

    monkeypatch.setattr(tasks, "built_in_tasks", fail)
    assert cli("list") == (2, "", message)


def test_a_device_that_runs_out_of_memory_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(tasks, "built_in_tasks", lambda: list(jax.numpy.ones((2**25, 2**25))[0]))
    code, _, message = cli("list")
    assert code == 2 and re.fullmatch(r"Error: Out of memory .*\. Ask for fewer envs.*\n", message)


def test_a_missing_home_is_not_made_for_the_compile_cache(tmp_path, monkeypatch):
    changes = {}
    settings = {"jax_compilation_cache_dir": None, "jax_enable_compilation_cache": True}
    config = SimpleNamespace(values=settings, update=changes.__setitem__)
    monkeypatch.setattr(cache, "jax", SimpleNamespace(config=config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cache.keep_compiled_programs()
    assert not changes and not names_in(tmp_path)
    (tmp_path / "home").mkdir()
    cache.keep_compiled_programs()
    assert changes["jax_compilation_cache_dir"] == str(tmp_path / "home" / ".cache" / "mjxroll")


def test_a_joint_with_no_name_does_not_read_as_a_count(tmp_path):
    ball = '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
    (tmp_path / "ball.xml").write_text(ball)
    assert "joint order: (unnamed joint 0)\n" in mr.make(tmp_path / "ball.xml").describe()
