"""Films, the files that they are written to, and notebooks."""

import base64
import dataclasses
import json
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageSequence
from render_helpers import (
    BALL,
    SMALL,
    TABLE,
    centre,
    coloured,
    names_in,
    python,
    read_video,
    sweep,
    table_recording,
)

from mjxroll import Film, Renderer, save_video, show_video
from mjxroll.data.recording.episode import Episode
from mjxroll.render.video import ffmpeg, layout
from mjxroll.support.errors import InputError

FORMATS = [".mp4", ".gif", ".png", ".npz"]


def frames_of(*arguments, **options):
    return np.stack(list(Film(*arguments, **SMALL | options)))


def snapshot(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(Renderer, "__init__", lambda *_, **__: pytest.fail("work was begun"))


@pytest.mark.parametrize(
    ("hertz", "fps"), [(15, None), (50, None), (200, None), (15, 40), (50, 24)]
)
def test_two_simulated_seconds_give_a_file_of_two_seconds(tmp_path, hertz, fps):
    save_video(tmp_path / "x.mp4", sweep(2 * hertz, 1 / hertz), fps=fps, **SMALL)
    frames, rate = read_video(tmp_path / "x.mp4")
    assert rate == (fps or min(hertz, 50))
    assert abs(len(frames) - 2 * rate) <= 1
    halfway = centre(coloured(frames[round(rate)], 0))
    np.testing.assert_allclose(halfway, (31.5, 23.5), atol=1)


def test_a_gif_plays_at_real_time_too(tmp_path):
    save_video(tmp_path / "x.gif", sweep(100, 0.02), **SMALL)
    with Image.open(tmp_path / "x.gif") as gif:
        assert sum(f.info["duration"] for f in ImageSequence.Iterator(gif)) == 2040
        assert centre(coloured(np.array(gif.convert("RGB")), 0))[0] > 45


def test_slow_motion_and_a_low_fps_still_end_on_the_terminal_pose():
    every = frames_of(sweep(7))
    slow, sparse = Film(sweep(7), speed=0.5, fps=10), frames_of(sweep(7), fps=4)
    assert (len(every), len(slow), len(sparse)) == (8, 15, 3)
    np.testing.assert_array_equal(sparse[[0, -1]], every[[0, -1]])


def test_an_odd_size_is_padded_and_keeps_its_colours(tmp_path):
    options = SMALL | {"width": 65, "height": 47}
    save_video(tmp_path / "x.mp4", sweep(3), **options)
    frames, _ = read_video(tmp_path / "x.mp4")
    assert frames.shape == (4, 48, 66, 3)
    assert np.abs(frames[:, :47, :65].astype(int) - frames_of(sweep(3), **options)).mean() < 4


@pytest.mark.parametrize("suffix", [".mp4", ".gif", ".npz"])
def test_peak_memory_is_the_same_for_100_and_2000_frames(tmp_path, suffix):
    def peak(frames):
        tracemalloc.start()
        # Held poses make the frames cheap; each is still a new array.
        save_video(tmp_path / f"{frames}{suffix}", sweep(4, frames / 100), fps=25, **SMALL)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)
    assert peak(2000) < peak(100) + 20 * 64 * 48 * 3


def test_png_frames_and_arrays_are_exact(tmp_path):
    expected = frames_of(sweep(2))
    assert save_video(tmp_path / "x.PNG", sweep(2), **SMALL) == [tmp_path / "x"]
    assert names_in(tmp_path / "x") == ["000000.png", "000001.png", "000002.png"]
    np.testing.assert_array_equal(Image.open(tmp_path / "x" / "000002.png"), expected[2])
    save_video(tmp_path / "x.npz", sweep(2), **SMALL)
    with np.load(tmp_path / "x.npz") as file:
        np.testing.assert_array_equal(file["rgb"], expected)
        np.testing.assert_allclose(file["time"], [0, 0.1, 0.2])


def test_depth_and_segmentation_are_values_in_arrays_and_colours_in_videos(tmp_path):
    for mode, value in (("depth", 2.85), ("segmentation", BALL)):
        save_video(tmp_path / f"{mode}.npz", sweep(2), mode=mode, **SMALL)
        with np.load(tmp_path / f"{mode}.npz") as file:
            assert file[mode][1, 24, 32] == pytest.approx(value, abs=0.01)
        save_video(tmp_path / f"{mode}.mp4", sweep(2), mode=mode, **SMALL)
        middle = read_video(tmp_path / f"{mode}.mp4")[0][1]
        assert middle[24, 32].mean() > 100 > middle[47, 0].mean()


def test_json_lines_pair_each_pose_with_the_action_taken_from_it(tmp_path, no_drawing):
    episode = table_recording().best()
    episode = dataclasses.replace(episode, extras={"value": np.full(4, np.nan)})
    save_video(tmp_path / "x.jsonl", episode)
    rows = [json.loads(line) for line in (tmp_path / "x.jsonl").read_text().splitlines()]
    assert [row["obs"]["policy"][2] for row in rows] == [row["step"] for row in rows]
    assert [row["qpos"] for row in rows] == episode.qpos.tolist()
    assert [row["reward"] for row in rows] == [*episode.reward.tolist(), None]
    assert [row["terminated"] for row in rows] == [False, False, False, True, False]
    assert rows[0]["extras"] == {"value": None}


def test_the_metadata_goes_beside_a_video(tmp_path):
    save_video(tmp_path / "x.mp4", table_recording(), "top", **SMALL)
    facts = json.loads((tmp_path / "x.mp4.json").read_text())
    assert (facts["task"], facts["seed"], facts["backend"]) == ("table", 0, "native")
    assert (facts["kind"], facts["version"]) == ("mjxroll video", 1)
    assert facts["episodes"] == [table_recording().best().describe()]
    assert (facts["video"]["cameras"], facts["video"]["renderer"]) == (["top"], "rays")


@pytest.mark.parametrize(
    ("layout", "grid"), [("grid", (2, 2)), ("row", (1, 4)), ("column", (4, 1))]
)
def test_tiles_go_by_episode_then_camera_and_a_short_one_holds_its_last_frame(layout, grid):
    short, long = table_recording().episode(env=1), table_recording().episode(env=2)
    sheets = frames_of([short, long], ["front", "top"], layout=layout)
    tiles = sheets.reshape(7, grid[0], 48, grid[1], 64, 3).swapaxes(2, 3).reshape(7, 4, 48, 64, 3)
    np.testing.assert_array_equal(tiles[:, 1], frames_of(short, "top")[[0, 1, 2, 3, 4, 4, 4]])
    np.testing.assert_array_equal(tiles[:, 2], frames_of(long, "front"))


def test_many_tiles_are_made_smaller_by_default():
    assert Film(sweep(1)).shape == (480, 640, 3)
    assert Film([sweep(1)] * 14).shape == (960, 1280, 3)


def test_a_caption_changes_only_its_corner():
    episode, seen = table_recording().best(), []
    plain, captioned = (
        frames_of(episode, caption=on, width=240, height=120) for on in (False, True)
    )
    assert (plain[:, 30:] == captioned[:, 30:]).all() and (plain[0] != captioned[0]).any()
    assert (captioned[1, :12] != captioned[2, :12]).any()
    frames_of(episode, caption=lambda _, step: seen.append(step) or "\0<b>字")
    assert seen == [0, 1, 2, 3, 4]


def test_a_long_caption_is_wrapped_to_the_picture():
    blank = np.full((60, 120, 3), 255, np.uint8)
    for text in ("step 100/500   reward -0.123   return -12.34", "several words " * 4):
        covered = (layout.captioned(blank, text) != 255).any(axis=-1)
        assert covered[18].any() and not covered[:, -1].any()
    assert (layout.captioned(blank, "") == 255).all()


def test_nothing_is_printed_without_a_terminal(tmp_path, capsys):
    save_video(tmp_path / "quiet.npz", sweep(2), **SMALL)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [*FORMATS, ".jsonl"])
def test_an_existing_file_is_refused_before_any_work(tmp_path, suffix, request):
    save_video(tmp_path / f"x{suffix}", sweep(3), **SMALL)
    old = snapshot(tmp_path)
    save_video(tmp_path / f"x{suffix}", sweep(1), overwrite=True, **SMALL)
    new = snapshot(tmp_path)
    assert new != old and tmp_path / "x" / "000003.png" not in new
    request.getfixturevalue("no_drawing")
    with pytest.raises(InputError, match=r"already exists.*--overwrite"):
        save_video(tmp_path / f"x{suffix}", sweep(3), **SMALL)
    assert snapshot(tmp_path) == new


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    def caption(episode, step):
        if step == 2:
            raise KeyboardInterrupt
        return ""

    save_video(tmp_path / f"x{suffix}", sweep(1), **SMALL)
    old = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        save_video(tmp_path / f"x{suffix}", sweep(5), caption=caption, overwrite=True, **SMALL)
    assert snapshot(tmp_path) == old


def test_an_encoder_that_fails_is_reported(tmp_path):
    frames = [np.zeros((480, 640, 3), np.uint8)] * 20
    with pytest.raises(InputError, match=r"ffmpeg could not write.*No such file"):
        ffmpeg.write_mp4(tmp_path / "missing" / "x.mp4", frames, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_the_encoder_gives_a_full_disk_as_any_writer_does():
    with pytest.raises(OSError, match="No space left"):
        ffmpeg.write_gif(Path("/dev/full"), [np.zeros((8, 8, 3), np.uint8)] * 2, 10)


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_a_full_disk_is_one_line_and_leaves_the_older_files_whole(tmp_path):
    table_recording().save(tmp_path / "run.npz")
    names = [f"x{suffix}" for suffix in (*FORMATS, ".jsonl")]
    for name in names:
        save_video(tmp_path / name, sweep(1), **SMALL)
    old = snapshot(tmp_path)
    # With the last flags the frames fit, and only the metadata beside them does not.
    code = f"""
import resource
from mjxroll.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))
for flags in [*{names}, "x.png --width 4"]:
    picture = "" if "jsonl" in flags else "--renderer rays --width 160"
    try:
        main(f"render run.npz {{picture}} --overwrite --out {{flags}}".split())
    except SystemExit as end:
        assert end.code == 2
"""
    lines = python(code, tmp_path).stderr.splitlines()
    assert len(lines) == 6
    assert all(re.match("Error: Cannot write .*File too large. Free some", line) for line in lines)
    assert snapshot(tmp_path) == old


def test_overwriting_never_deletes_a_folder_of_other_things(tmp_path, no_drawing):
    (tmp_path / "x").mkdir()
    (tmp_path / "x" / "notes.txt").write_text("mine")
    for overwrite in (False, True):
        with pytest.raises(InputError, match=r"did not write.*Choose another name\.$"):
            save_video(tmp_path / "x.png", sweep(1), overwrite=overwrite)


def test_only_a_leftover_sidecar_is_replaced_unasked(tmp_path):
    save_video(tmp_path / "x.npz", sweep(1), **SMALL)[0].unlink()
    save_video(tmp_path / "x.npz", sweep(1), **SMALL)[0].unlink()
    (tmp_path / "x.npz.json").write_text("[1]")
    with pytest.raises(InputError, match=r"x\.npz\.json already exists"):
        save_video(tmp_path / "x.npz", sweep(1), **SMALL)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x.avi", {}, r"'\.avi' is not a supported format. Use one of '\.mp4'"),
        ("x.mp4", {"camera": "side"}, "'front', 'top'"),
        ("x.mp4", {"fps": 0}, "fps is 0"),
        ("x.mp4", {"speed": float("nan")}, "speed is nan"),
        ("x.mp4", {"width": "wide"}, "width is 'wide'"),
        ("x.mp4", {"layout": "seperate"}, "Did you mean 'separate'"),
        ("x.mp4", {"width": 9000, "camera": [0, 1]}, "too large"),
        ("x.mp4", {"width": 8000, "height": 8000}, "8000x8000 pixels is too large"),
        ("x.mp4", {"episodes": [Episode.from_qpos(TABLE, [[0]])] * 2000}, "too large.*fewer tiles"),
        ("x.mp4", {"width": 10**400}, "from 1 to 16384"),
        ("x.mp4", {"fps": 1e9}, "cannot play at 1e.09 fps"),
        ("x.mp4", {"speed": 1e-9}, "cannot play at 1e-08 fps"),
        ("x.mp4", {"speed": 1e-6, "fps": 50}, "5,000,001 frames, and the limit is 1,000,000"),
        ("x.mp4", {"speed": 5e-324, "fps": 50}, "the limit is 1,000,000"),
        ("x.mp4", {"caption": ["a"]}, "caption is"),
        ("x.gif", {"fps": 60}, "cannot play at 60 fps"),
        ("x.npz", {"mode": "depth", "caption": True}, "would overwrite values"),
        ("x.mp4", {"episodes": []}, "no episode"),
        ("x.mp4", {"episodes": np.zeros((4, 1))}, r"Episode\.from_qpos"),
    ],
)
def test_bad_input_is_explained_before_any_work(tmp_path, no_drawing, name, options, message):
    with pytest.raises(InputError, match=message):
        save_video(tmp_path / "new" / name, **{"episodes": sweep(1)} | options)
    assert names_in(tmp_path) == []


@pytest.mark.filterwarnings("ignore:No OpenGL")
def test_an_episode_shows_itself_in_a_notebook_with_its_names_as_text(tmp_path):
    episode = table_recording().best()
    terms = {"_$\\bad$": episode.reward}
    page = dataclasses.replace(episode, metadata={"task": "<script>"}, reward_terms=terms)
    page = page._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "data:image/png" in page
    (tmp_path / "x.mp4").write_bytes(
        base64.b64decode(re.search('video/mp4;base64,([^"]+)', page)[1])
    )
    assert read_video(tmp_path / "x.mp4")[0].shape == (5, 360, 480, 3)


def test_show_displays_a_video_with_the_given_options(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    sweep(2).show(camera=["front", "top"], **SMALL)
    show_video([sweep(2)] * 3, layout="row", **SMALL)
    assert 'width="128"' in shown[0].data and 'width="192"' in shown[1].data


def test_reward_terms_are_plotted_over_time():
    episode = table_recording().best()
    axes = episode.plot_rewards(Figure().subplots())
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    lines = dict(zip(labels, axes.lines, strict=True))
    assert lines.keys() == {"reward", "progress", "alive"}
    np.testing.assert_allclose(lines["progress"].get_xdata(), [0.1, 0.2, 0.3, 0.4])
    np.testing.assert_array_equal(lines["progress"].get_ydata(), episode.reward_terms["progress"])
    with pytest.raises(InputError, match="poses only"):
        sweep(1).plot_rewards()
