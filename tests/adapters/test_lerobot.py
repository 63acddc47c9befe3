"""LeRobot datasets.

The last tests use LeRobot itself. They run when MJXROLL_LEROBOT_PYTHON is the path of a Python that
has `lerobot[training]`. MJXROLL_LEROBOT_DATASET may name a dataset for ACT, such as notebook 8's.
"""

import dataclasses
import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from render_helpers import (
    SMALL,
    centre,
    coloured,
    invoke,
    names_in,
    read_video,
    sweep,
    table_recording,
    table_run,
)

from mjxroll import Buffer, Calibration, Camera, Renderer
from mjxroll.adapters import lerobot_files
from mjxroll.adapters.lerobot import export_lerobot
from mjxroll.cli.export import export_command
from mjxroll.support.errors import InputError

parquet = pytest.importorskip("pyarrow.parquet")


def table(root, name):
    files = sorted((root / name).rglob("*.parquet")) or [root / name]
    return [row for file in files for row in parquet.ParquetFile(file).read().to_pylist()]


def column(rows, name):
    return np.array([row[name] for row in rows])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot")
    export_lerobot(root, table_recording(), **SMALL)
    return root


def test_each_row_pairs_an_action_with_the_observation_before_it_and_no_masked_step_appears(
    dataset,
):
    rows, traj = table(dataset, "data"), table_run()[1]
    valid = np.asarray(traj.valid)
    assert not valid.all()
    np.testing.assert_array_equal(column(rows, "observation.state"), traj.obs["policy"][valid])
    np.testing.assert_array_equal(column(rows, "action"), traj.action[valid][:, 0])
    np.testing.assert_array_equal(column(rows, "next.reward"), traj.reward[valid])
    np.testing.assert_array_equal(column(rows, "next.done"), traj.done[valid])
    np.testing.assert_array_equal(column(rows, "next.success"), traj.ended_by["success"][valid])
    np.testing.assert_array_equal(column(rows, "frame_index"), traj.obs["policy"][valid][:, 2])
    np.testing.assert_array_equal(column(rows, "index"), np.arange(valid.sum()))


def test_each_camera_s_frame_shows_the_pose_before_the_action_and_no_overlay(dataset):
    entry, episode = table(dataset, "meta/episodes")[3], table_recording()[3]
    for camera in ("front", "top"):
        key = f"observation.images.{camera}"
        place = {name: entry[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        frames, _ = read_video(dataset / lerobot_files.VIDEO_PATH.format(video_key=key, **place))
        expected = Renderer(episode, **SMALL).render(episode, camera)[:-1]
        found, wanted = ([centre(coloured(x, 0)) for x in film] for film in (frames, expected))
        np.testing.assert_allclose(found, wanted, atol=0.7)
        assert not coloured(frames, 2).any()


def test_the_metadata_and_statistics_describe_the_rows(dataset):
    rows, entries = table(dataset, "data"), table(dataset, "meta/episodes")
    info, stats = (json.loads((dataset / f"meta/{n}.json").read_text()) for n in ("info", "stats"))
    assert (info["fps"], info["total_frames"], info["total_episodes"]) == (10, len(rows), 9)
    assert stats.keys() == info["features"].keys()
    for entry in entries:
        own = rows[entry["dataset_from_index"] : entry["dataset_to_index"]]
        assert column(own, "episode_index").tolist() == [entry["episode_index"]] * entry["length"]
    states = column(rows, "observation.state")
    np.testing.assert_allclose(stats["observation.state"]["std"], states.std(axis=0))
    painter = Renderer(table_recording(), **SMALL)
    pixels = np.concatenate([painter.render(e, "top")[:-1] for e in table_recording()]) / 255
    for name in ("mean", "std"):
        expected = getattr(pixels, name)(axis=(0, 1, 2)).reshape(3, 1, 1)
        np.testing.assert_allclose(stats["observation.images.top"][name], expected, atol=0.02)
    assert table(dataset, "meta/tasks.parquet") == [
        {"task_index": 0, "task": "Roll the ball to the right."}
    ]


def test_episodes_keep_their_own_instructions_lose_their_settling_and_fill_several_files(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(lerobot_files, "DATA_MEGABYTES", 0)
    monkeypatch.setattr(lerobot_files, "FILES_PER_CHUNK", 2)
    episode = table_recording().best(settling=True)
    episodes = [dataclasses.replace(episode, instruction=text) for text in ("b", "a", "b")]
    export_lerobot(tmp_path, episodes, videos=False, state="qpos")
    rows, last = table(tmp_path, "data"), table(tmp_path, "meta/episodes")[-1]
    assert column(rows, "task_index").tolist() == [0] * 4 + [1] * 4 + [0] * 4
    np.testing.assert_array_equal(column(rows[:4], "observation.state"), episode.qpos[2:-1, 0])
    assert (last["data/chunk_index"], last["data/file_index"]) == (1, 0)
    assert table(tmp_path, "data/chunk-001/file-000.parquet") == rows[8:]


def test_a_list_of_instructions_follows_the_episodes_through_a_selection(tmp_path):
    episodes = list(table_recording())
    texts = [f"text {index}" for index in range(len(episodes))]
    export_lerobot(tmp_path, episodes, videos=False, instruction=texts, successes_only=True)
    wanted = [text for text, episode in zip(texts, episodes, strict=True) if episode.success]
    assert column(table(tmp_path, "meta/episodes"), "tasks")[:, 0].tolist() == wanted != texts[:3]
    tasks, rows = column(table(tmp_path, "meta/tasks.parquet"), "task"), table(tmp_path, "data")
    assert tasks[column(rows, "task_index")].tolist() == np.repeat(wanted, 4).tolist()


def test_without_videos_there_is_the_environment_state_that_policies_then_need(tmp_path, dataset):
    key = "observation.environment_state"
    info = export_lerobot(tmp_path, table_recording(), videos=False)
    rows, stats = table(tmp_path, "data"), json.loads((tmp_path / "meta/stats.json").read_text())
    np.testing.assert_array_equal(column(rows, key), column(rows, "observation.state"))
    assert info["features"][key]["shape"] == [len(rows[0][key])]
    assert stats[key] == stats["observation.state"]
    assert key not in table(dataset, "data")[0]


@pytest.mark.parametrize(("dt", "fps", "error"), [(0.015, 67, "0.50%"), (4.0, 1, "75.00%")])
def test_a_fractional_rate_is_rounded_with_a_warning(tmp_path, dt, fps, error):
    episode = dataclasses.replace(table_recording().best(), dt=dt)
    with pytest.warns(UserWarning, match=f"says {fps}, so its timestamps are {error} off"):
        info = export_lerobot(tmp_path, episode, videos=False)
    assert (info["fps"], type(info["fps"])) == (fps, int)
    np.testing.assert_allclose(column(table(tmp_path, "data"), "timestamp"), np.arange(4) / fps)
    assert json.loads((tmp_path / "meta/mjxroll.json").read_text())["dt"] == dt


def test_the_command_keeps_successes_only_and_replaces_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table_recording().save("run.npz")
    flags = ["run.npz", "--format", "lerobot", "--no-videos"]
    said = invoke(export_command, *flags, "--successes-only")
    assert said == "Wrote run_lerobot: 3 episodes, 12 frames.\n"
    assert set(column(table(tmp_path / "run_lerobot", "data"), "observation.state")[:, 0]) == {1}
    with pytest.raises(InputError, match="already exists"):
        invoke(export_command, *flags)
    said = invoke(export_command, *flags, "--complete-only", "--overwrite", "--json")
    assert json.loads(said)["total_episodes"] == 7
    with pytest.raises(InputError, match="Did you mean 'lerobot'"):
        invoke(export_command, "run.npz", "--format", "robot")
    with pytest.raises(InputError, match="--camera is for videos"):
        invoke(export_command, *flags, "--camera", "top")
    with pytest.raises(InputError, match="made from a recording"):
        invoke(export_command, ".", "--format", "lerobot")
    (tmp_path / "run_lerobot" / "README.md").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        invoke(export_command, *flags, "--overwrite")


def test_the_command_trims_and_takes_several_groups_and_instructions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table_recording().save("run.npz")
    flags = ["run.npz", "--no-videos", "--successes-only", "--state", "qpos", "--state", "policy"]
    texts = [word for index in range(9) for word in ("--instruction", f"text {index}")]
    with pytest.warns(UserWarning, match="the terminal step off 3 episodes"):
        info = json.loads(invoke(export_command, *flags, *texts, "--trim", "1:-1", "--json"))
    rows, names = (
        table(tmp_path / "run_lerobot", "data"),
        {k: v["names"] for k, v in info["features"].items()},
    )
    assert column(rows, "observation.policy")[:, 2].tolist() == [1, 2] * 3
    assert names["observation.policy"] == ["clock.0", "clock.1", "clock.2"]
    assert names["observation.state"] == ["x"] and names["action"] == ["actuator0"]
    tasks = column(table(tmp_path / "run_lerobot", "meta/tasks.parquet"), "task").tolist()
    assert tasks == [f"text {i}" for i, episode in enumerate(table_recording()) if episode.success]
    for bounds, message in ("3", "Give START:STOP"), ("4:", "has no step in 4:"):
        with pytest.raises(InputError, match=message):
            invoke(export_command, *flags, "--trim", bounds, "--overwrite")


def test_depth_and_calibration_put_the_ball_s_pixels_on_the_ball(tmp_path):
    episode = table_recording().best(settling=True)
    export_lerobot(tmp_path, episode, "top", depth=True, calibration=True, **SMALL)
    rows, key = table(tmp_path, "data"), "observation.images.top_depth"
    for row, x in zip(rows, episode.qpos[2:-1, 0], strict=True):
        depth = np.asarray(Image.open(io.BytesIO(row[key]["bytes"])))
        matrices = {
            name: np.reshape(row[f"calibration.top.{name}"], (size, size))
            for name, size in (("intrinsics", 3), ("camera_to_world", 4))
        }
        points = Calibration(**matrices, near=0, far=9, width=64, height=48).unproject(depth)
        on_ball = points[(depth > 2.8) & (depth < 3)]
        assert len(on_ball) > 9
        np.testing.assert_allclose(np.linalg.norm(on_ball - [x, 0, 0], axis=1), 0.15, atol=2e-3)
    stats = json.loads((tmp_path / "meta/stats.json").read_text())[key]
    assert np.shape(stats["mean"]) == (1, 1, 1) and stats["max"] == [[[depth.max()]]]


def with_images(episode):
    """As if its group `policy` had cameras: for colour, for depth, and one with a history."""
    rng, count = np.random.default_rng(episode.env), len(episode.qpos)
    images = {"eye": rng.integers(0, 256, (count, 33, 47, 3), np.uint8)}
    images |= {"far": rng.random((count, 5, 7), np.float32), "past": np.zeros((count, 2, 5, 7))}
    return dataclasses.replace(
        episode,
        obs={"policy": {"clock": episode.obs["policy"], **images}},
        metadata={"image_observations": {"policy": list(images)}},
    )


def test_recorded_images_are_stored_with_no_loss_in_place_of_rendered_ones(tmp_path):
    episode = with_images(table_recording().best())
    with pytest.warns(UserWarning, match=r"policy.past is float64\[2, 5, 7\]"):
        info = export_lerobot(tmp_path, episode)
        with pytest.raises(InputError, match="Name one with --camera"):
            export_lerobot(tmp_path, episode, depth=True, overwrite=True)
        with pytest.raises(InputError, match="far would be both a depth and a colour image"):
            export_lerobot(tmp_path, episode, Camera(name="far"), overwrite=True, **SMALL)
    assert names_in(tmp_path) == ["data", "meta"]
    assert info["features"]["observation.state"]["names"] == ["clock.0", "clock.1", "clock.2"]
    stored = Buffer.from_demos(tmp_path)._ring.obs
    for name in ("eye", "far"):
        wanted = episode.obs["policy"][name][:-1]
        np.testing.assert_array_equal(stored[f"observation.images.{name}"][0, :-1], wanted)


def test_a_camera_s_name_stays_inside_the_dataset(tmp_path):
    export_lerobot(tmp_path / "a", table_recording().best(), Camera(name="../../{x}"), **SMALL)
    assert names_in(tmp_path) == ["a"]
    assert names_in(tmp_path / "a" / "videos") == ["observation.images.x"]


def test_any_group_name_and_instruction_stay_text_and_the_export_has_a_version(tmp_path):
    best, name = table_recording().best(), "../é {x}/%2F"
    odd = dataclasses.replace(best, obs={name: best.qpos, "other": best.obs["policy"]})
    export_lerobot(tmp_path, odd, videos=False, state=name, instruction="<b>é\n\udcff")
    rows = table(tmp_path, "data")
    np.testing.assert_array_equal(column(rows, "observation.state"), best.qpos[:-1, 0])
    assert table(tmp_path, "meta/tasks.parquet")[0]["task"] == "<b>é\n?"
    origin = json.loads((tmp_path / "meta" / "mjxroll.json").read_text())
    assert (origin["kind"], origin["version"], origin["seed"]) == ("mjxroll dataset", 1, 0)


def test_a_failed_export_leaves_the_old_one(tmp_path):
    export_lerobot(tmp_path / "a", table_recording(), videos=False)
    best = table_recording().best()
    broken = dataclasses.replace(best, qpos=best.qpos * np.nan)
    with pytest.raises(InputError, match="NaN"):
        export_lerobot(tmp_path / "a", [best, broken], overwrite=True, **SMALL)
    assert names_in(tmp_path) == ["a"] and len(table(tmp_path / "a", "meta/episodes")) == 9


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        (lambda r: [r[0], dataclasses.replace(r[1], success=None)], {}, "differ in their state"),
        (lambda r: r, {"state": "critic"}, "Choose from 'qpos', 'policy'"),
        (lambda r: r, {"state": []}, "Give a group's name"),
        (lambda r: r, {"calibration": True, "videos": False}, "Leave videos on"),
        (lambda r: r, {"camera": "side"}, "'front', 'top'"),
        (lambda r: r, {"instruction": ["a", "b"]}, "a list of 2, for 9 episodes"),
        (lambda r: r, {"instruction": {0: "a"}}, "Give one string, or a list"),
        (lambda r: r[0], {"instruction": [["a"]]}, "Give one string, or a list"),
        (lambda r: r, {"width": 33}, "even sizes"),
        (lambda r: r.episodes(0), {"successes_only": True}, "None of the 3 episodes"),
        (lambda r: dataclasses.replace(r[0], success=None), {"successes_only": True}, "'success'"),
        (lambda r: [r[0], dataclasses.replace(r[0], dt=1)], {}, "differ in model or dt"),
        (lambda r: sweep(2), {}, "needs actions"),
    ],
)
def test_bad_input_is_explained(tmp_path, episodes, options, message):
    with pytest.raises(InputError, match=message):
        export_lerobot(tmp_path / "a", episodes(table_recording()), **options)
    assert names_in(tmp_path) == []


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        export_lerobot(tmp_path, table_recording())


LOAD = """
import sys, numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
root, out, fps = sys.argv[1:]
steps = {"action": [0, 1 / float(fps)]}
data = LeRobotDataset("local/table", root=root, delta_timestamps=steps, video_backend="pyav")
rows = [data[i] for i in range(len(data))]
assert len(LeRobotDataset("local/table", root=root, episodes=[3], video_backend="pyav")) == 4
assert data.meta.stats["observation.images.top"]["mean"].shape == (3, 1, 1)
np.savez(out, **{key: np.stack([np.asarray(row[key]) for row in rows]) for key in rows[0]})
"""


needs_lerobot = pytest.mark.skipif(
    "MJXROLL_LEROBOT_PYTHON" not in os.environ, reason="needs LeRobot"
)


def with_lerobot(folder, *arguments):
    result = subprocess.run(
        [os.environ["MJXROLL_LEROBOT_PYTHON"], *arguments],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@needs_lerobot
@pytest.mark.parametrize("dt", [0.02, 0.015])
def test_lerobot_itself_loads_the_dataset(tmp_path, dt):
    episodes = [dataclasses.replace(episode, dt=dt) for episode in table_recording()]
    info = export_lerobot(tmp_path / "data", episodes, **SMALL)
    arguments = [tmp_path / "data", tmp_path / "rows.npz", str(info["fps"])]
    with_lerobot(tmp_path, "-c", LOAD, *arguments)
    traj, painter = table_run()[1], Renderer(table_recording(), **SMALL)
    valid = np.asarray(traj.valid)
    expected = np.concatenate([painter.render(episode, "front")[:-1] for episode in episodes])
    with np.load(tmp_path / "rows.npz") as rows:
        np.testing.assert_array_equal(rows["observation.state"], traj.obs["policy"][valid])
        np.testing.assert_array_equal(rows["action"][:, 0].ravel(), traj.action[valid].ravel())
        assert rows["action_is_pad"][:, 1].sum() == len(episodes)
        assert set(rows["task"]) == {"Roll the ball to the right."}
        images = rows["observation.images.front"].transpose(0, 2, 3, 1) * 255
    found, wanted = ([centre(coloured(x, 0)) for x in film] for film in (images, expected))
    np.testing.assert_allclose(found, wanted, atol=0.7)


FIRST_ROW = """
import sys, numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
row = LeRobotDataset("local/a", root=sys.argv[1], depth_output_unit="m", video_backend="pyav")[1]
np.savez(sys.argv[2], **{key: np.asarray(value) for key, value in row.items()})
"""


@needs_lerobot
@pytest.mark.filterwarnings("ignore:.*policy.past")
def test_lerobot_itself_loads_images_depth_calibration_and_further_groups(tmp_path):
    episode = with_images(table_recording().best())
    extras = {"depth": True, "calibration": True, "state": ["policy", "qpos"]}
    export_lerobot(tmp_path / "data", episode, "top", **extras, **SMALL)
    with_lerobot(tmp_path, "-c", FIRST_ROW, tmp_path / "data", tmp_path / "row.npz")
    painter, seen = Renderer(episode, **SMALL), episode.obs["policy"]
    wanted = {
        "observation.images.eye": seen["eye"][1].transpose(2, 0, 1) / 255,
        "observation.images.far": seen["far"][1:2],
        "observation.images.top_depth": painter.render(episode, "top", mode="depth")[1:2],
        "calibration.top.intrinsics": painter.calibration(episode, "top").intrinsics[1].ravel(),
        "observation.qpos": episode.qpos[1, 0],
    }
    with np.load(tmp_path / "row.npz") as row:
        for key, values in wanted.items():
            np.testing.assert_allclose(row[key], values, rtol=1e-6, err_msg=key)


ACT = """
--dataset.repo_id=local/a --dataset.video_backend=pyav --policy.type=act --policy.device=cpu
--policy.chunk_size=4 --policy.n_action_steps=4 --steps=10 --log_freq=1 --batch_size=8
--num_workers=0 --save_checkpoint=false
--policy.pretrained_backbone_weights=null --policy.push_to_hub=false --trackio.enable=false
"""  # with the last line, nothing is downloaded or uploaded


@needs_lerobot
def test_lerobot_itself_trains_act_on_the_dataset(tmp_path):
    if (root := os.environ.get("MJXROLL_LEROBOT_DATASET")) is None:
        episodes = [
            dataclasses.replace(each, action=np.hstack([each.action, each.qpos[:-1]]))
            for each in table_recording()
        ]
        export_lerobot(root := tmp_path / "data", episodes, **SMALL)
    flags = [*ACT.split(), f"--dataset.root={root}", f"--output_dir={tmp_path / 'act'}"]
    log = with_lerobot(tmp_path, "-m", "lerobot.scripts.lerobot_train", *flags)
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", log)]
    print(losses)
    assert len(losses) == 10 and losses[-1] < losses[0]
