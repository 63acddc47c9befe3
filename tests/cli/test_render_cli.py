"""`mjxroll render`."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from render_helpers import TABLE, invoke, names_in, read_video, table_recording

from mjxroll.cli.render import render_command
from mjxroll.render.video.progress import progress_bar
from mjxroll.support.errors import InputError

QUICK = ("--width", 64, "--renderer", "rays")


@pytest.fixture(autouse=True)
def beside_a_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table_recording().save("run.npz")


def test_by_default_the_best_episode_goes_to_an_mp4_of_the_same_name():
    said = invoke(render_command, "run.npz", *QUICK)
    assert said.startswith("Wrote run.mp4: env 1, episode 0, 4 steps, return")
    assert read_video("run.mp4")[0].shape == (5, 48, 64, 3)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--episode worst", [(2, 0)]),
        ("--episode worst --limit 3", [(2, 0), (2, 1), (0, 0)]),
        ("--env 0 --env 2", [(0, 0), (2, 0)]),
        ("--env 2 --episode -1", [(2, 2)]),
        ("--episode 1 --limit 2", [(0, 1), (1, 1)]),
        ("--env 0 --episode all", [(0, 0), (0, 1), (0, 2)]),
    ],
)
def test_flags_choose_the_episodes(flags, expected):
    said = json.loads(
        invoke(render_command, "run.npz", "--out", "x.jsonl", "--json", *flags.split())
    )
    assert [(episode["env"], episode["index"]) for episode in said["episodes"]] == expected
    assert said["files"] == ["x.jsonl"]


def test_flags_choose_the_cameras_and_the_picture():
    flags = "--camera 1 --track ball --layout separate --settling --caption --fps 20"
    invoke(render_command, "run.npz", "--out", "v/x.mp4", *QUICK, *flags.split())
    assert names_in(Path("v"))[::2] == ["x_top.mp4", "x_track_ball.mp4"]
    assert len(read_video("v/x_top.mp4")[0]) == 13


def test_a_bare_model_and_an_array_render():
    Path("table.xml").write_text(TABLE)
    np.save("poses.npy", np.zeros((3, 1)))
    assert "2 steps" in invoke(
        render_command, "poses.npy", "--model", "table.xml", "--dt", 0.5, *QUICK
    )
    assert read_video("poses.mp4")[1] == 2
    with pytest.raises(InputError, match="--env picks from a recording"):
        invoke(render_command, "poses.npy", "--model", "table.xml", "--env", 0, "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npz", "no file missing.npz"),
        ("missing.npz --out x.avi", "is not a supported format"),
        ("run.npz --out run.npz --overwrite", "the recording itself"),
        ("run.npz --episode first", "--episode is 'first'"),
        ("run.npz --env 7", "no env 7"),
        ("run.npz --camera side", "'front', 'top'"),
        ("run.npz --out a.jsonl --width 5", "--width is for pictures"),
        ("poses.npy", "needs --model"),
        ("poses.npy --model table.xml", "Cannot read poses.npy"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        invoke(render_command, *arguments.split())
    assert names_in(Path()) == ["run.npz"]


@pytest.mark.parametrize("shell", [SimpleNamespace(), SimpleNamespace(kernel=None)])
def test_a_terminal_has_a_bar_and_a_notebook_none(shell, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as ipykernel does
    monkeypatch.setenv("TERM", "xterm-color")
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    with progress_bar("run.mp4", 2, show=True) as count:
        assert list(count("ab")) == ["a", "b"]
    assert (capsys.readouterr().err == "") == hasattr(shell, "kernel")


def test_a_folder_is_not_said_to_be_missing():
    Path("trained").mkdir()
    with pytest.raises(InputError, match=r"trained is a folder\. Give .* recording"):
        invoke(render_command, "trained")


def test_an_html_is_one_file_that_is_not_overwritten_unasked():
    said = json.loads(invoke(render_command, "run.npz", "--out", "x.html", "--json"))
    assert said["files"] == ["x.html"] and names_in(Path()) == ["run.npz", "x.html"]
    first = Path("x.html").read_bytes()
    with pytest.raises(InputError, match="already exists"):
        invoke(render_command, "run.npz", "--out", "x.html")
    invoke(render_command, "run.npz", "--out", "x.html", "--no-overlays", "--overwrite")
    assert Path("x.html").read_bytes() != first
    invoke(render_command, *"run.npz --out y.html --limit 2 --layout separate".split())  # noqa: SIM905
    assert len(list(Path().glob("y_env*.html"))) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--width 64", "--width is for pictures"),
        ("--mode depth", "--mode is for pictures"),
        ("--layout row", "--layout is for pictures"),
        ("--limit 2", "this is 2 episodes"),
        ("--camera top --camera front", "this is 2 cameras"),
        ("--quality best", "no quality 'best'"),
    ],
)
def test_what_an_html_cannot_show_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        invoke(render_command, "run.npz", "--out", "x.html", *flags.split())
    assert names_in(Path()) == ["run.npz"]
