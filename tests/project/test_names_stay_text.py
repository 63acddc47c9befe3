"""Names from a user's files are text to a terminal, a notebook, a plot, a folder and ffmpeg."""

import dataclasses
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from render_helpers import (
    SMALL,
    TABLE,
    cli_fixture,  # noqa: F401
    names_in,
    read_video,
    sweep,
    table_recording,
)

import mjxroll as mr
from mjxroll.render.video import layout
from mjxroll.training import plots

MARKUP = "[bold]é字[/x]:smile:{0}%s"
ESCAPES = "\x1b[2J\x1b]0;title\x07\r\x9b\u202e"
SPELLED = r"\x1b[2J\x1b]0;title\x07\r\x9b\u202e"
MATH = r"_$\bad$"
QUICK = ("--width", 64, "--renderer", "rays")


@pytest.fixture
def task_file(tmp_path):
    """Every name in it, and its folder's, is one that something might read as a command."""
    folder = tmp_path / "[red] é %d"
    folder.mkdir()
    model = TABLE.replace('"x"', '"[b]x"').replace('"front"', '"../../up"')
    (folder / "model.xml").write_text(model.replace('"top"', '"[i]a/b"'), "utf-8")
    task = {
        "name": MARKUP + ESCAPES,
        "description": MARKUP + ESCAPES,
        "model": "model.xml",
        "episode_seconds": 0.03,
        "rewards": {MATH: {"term": "alive"}},
        "terminations": {MARKUP + ESCAPES: {"term": "joint_outside", "joints": ".*", "limit": 0}},
    }
    (folder / "task.yaml").write_text(json.dumps(task))
    return folder / "task.yaml"


def is_plain(text):
    return text.replace("\n", "").isprintable()


@pytest.mark.mjx
def test_check_shows_names_as_they_are_and_spells_out_escapes(cli, task_file):
    code, out, err = cli("check", task_file)
    assert (code, err) == (0, "") and is_plain(out)
    assert out.count(MARKUP + SPELLED) == 3 and "[b]x" in out and MATH in out
    assert json.loads(cli("check", task_file, "--json")[1])["task"] == MARKUP + ESCAPES


def test_a_rollout_its_videos_and_its_dataset_keep_names_as_text(cli, task_file, tmp_path):
    code, out, _ = cli("rollout", task_file, "--num-envs", 1, "--out", "[b]\x1b.NPZ")
    assert code == 0 and is_plain(out) and out.count(MARKUP + SPELLED) == 2
    assert r"Wrote [b]\x1b.NPZ" in out

    cameras = "--camera", "../../up", "--camera", "[i]a/b"
    how = *cameras, *QUICK, "--limit", 1, "--layout", "separate", "--caption"
    assert cli("render", "[b]\x1b.NPZ", "--out", "a/b/x.mp4", *how)[0] == 0
    assert names_in(tmp_path / "a" / "b")[::2] == ["x_i_a_b.mp4", "x_up.mp4"]
    facts = json.loads((tmp_path / "a" / "b" / "x_up.mp4.json").read_text())
    assert (facts["task"], facts["video"]["cameras"]) == (MARKUP + ESCAPES, ["../../up"])

    code, out, _ = cli("export", "[b]\x1b.NPZ", "--width", 16, "--height", 16, "--renderer", "rays")
    assert code == 0 and out.startswith(r"Wrote [b]\x1b_lerobot: ")
    videos = names_in(tmp_path / "[b]\x1b_lerobot" / "videos")
    assert videos == ["observation.images.i_a_b", "observation.images.up"]


def test_an_error_spells_out_escapes_and_undecodable_bytes(cli):
    code, _, err = cli("render", f"{MARKUP}{ESCAPES}\udcff.npz")
    assert code == 2 and is_plain(err) and rf"{MARKUP}{SPELLED}\udcff.npz" in err


@pytest.mark.parametrize(
    ("encoding", "shown"), [("ascii", rb"\xe9\u5b57"), ("cp1252", b"\xe9\\u5b57")]
)
def test_a_terminal_s_encoding_need_not_hold_a_name(cli, monkeypatch, encoding, shown):
    table_recording().save("run.npz")
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        codes = [cli("render", "run.npz", "--out", "é字.jsonl")[0] for _ in range(2)]
    assert codes == [0, 2]
    assert out.buffer.getvalue().startswith(b"Wrote " + shown + b".jsonl")
    assert err.buffer.getvalue().startswith(b"Error: " + shown + b".jsonl already exists")


def test_a_closed_pipe_loses_only_the_text(tmp_path):
    table_recording().save(tmp_path / "run.npz")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "mjxroll", "render", "run.npz", "--out", "x.jsonl"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"") and (tmp_path / "x.jsonl").exists()


def test_the_progress_bar_shows_the_name_as_it_is(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    mr.save_video(tmp_path / "[red]\x1b[2Jx.npz", sweep(2), **SMALL)
    assert re.search(r"\[red\]\\x1b\[2Jx\.npz.*3/3", capsys.readouterr().err)


@pytest.mark.parametrize(
    "name",
    ["-i.MP4", "pipe:1 %d 'x' [red].gif", "50%03d/é;字.mp4", "-a:b,c=%d/x.GIF", "~draft.mp4"],
)
def test_a_file_s_name_means_nothing_to_ffmpeg(cli, tmp_path, name):
    table_recording().save("run.npz")
    assert mr.save_video(name, sweep(2), **SMALL) == [Path(name)]
    assert len(read_video((tmp_path / name).rename(tmp_path / "plain"))[0]) == 3
    code, out, _ = cli("render", "run.npz", f"--out={name}", *QUICK)
    assert code == 0 and out.startswith(f"Wrote {name}: ")
    assert len(read_video((tmp_path / name).replace(tmp_path / "plain"))[0]) == 5


def test_separate_files_stay_in_their_folder_whatever_the_cameras_are_called(tmp_path):
    model = TABLE.replace('"front"', '"../../up"').replace('"top"', '"/UP"')
    episodes = [mr.Episode.from_qpos(model, [[0], [1]])] * 2
    out = tmp_path / "a" / "b"
    options = SMALL | {"layout": "separate", "sidecar": False}
    written = mr.save_video(out / "x.mp4", episodes, ["../../up", "/UP"], **options)
    assert sorted(written) == sorted(tmp_path.rglob("*.*"))
    assert len(written) == 4 and {file.parent for file in written} == {out}


def test_a_caption_has_letters_beyond_ascii():
    blank = np.zeros((30, 60, 3), np.uint8)
    assert len({layout.captioned(blank, letter).tobytes() for letter in "éüЖλ"}) == 4


def test_a_notebook_shows_a_task_s_name_as_text(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    name = '"><img src=x onerror=f()>'
    mr.show_video(dataclasses.replace(table_recording().best(), metadata={"task": name}), **SMALL)
    assert (
        "&quot;&gt;&lt;img src=x onerror=f()&gt;" in shown[0].data and "<img" not in shown[0].data
    )


@pytest.mark.filterwarnings("error")
def test_plots_show_names_that_matplotlib_would_parse_or_drop():
    episode = table_recording().best()
    episode = dataclasses.replace(
        episode, reward_terms={MATH: episode.reward, "\x1b": episode.reward}
    )
    axes = episode.plot_rewards(Figure().subplots())
    assert [text.get_text() for text in axes.get_legend().texts] == ["reward", MATH, r"\x1b"]
    assert plots.as_png(axes.figure).startswith(b"\x89PNG")
