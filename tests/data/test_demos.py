"""Recordings and LeRobot datasets as buffers. LeRobot itself wrote those in `by_lerobot`."""

import dataclasses
import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
import write_with_lerobot as theirs
from learn_helpers import MODEL
from render_helpers import table_env, table_recording, table_run

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.data.buffer import ring
from mjxroll.data.demos import loading

pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

BY_LEROBOT = Path(__file__).parent / "by_lerobot"
TABLE = "data/chunk-000/file-000.parquet"
CAMERA = MODEL.replace("<worldbody>", '<worldbody><camera name="front" pos="0 0 3"/>')


@functools.partial(jax.jit, static_argnums=1)
def every_window(buffer, length=1):
    env, slot = np.indices((buffer.num_envs, buffer.capacity)).reshape(2, -1)
    return ring.read(buffer._ring, env, slot, np.ones(len(env), bool), length)


def transitions(traj):
    """The valid steps, as rows in an order that does not depend on where they were stored."""
    fields = traj.obs, traj.next_obs, traj.action, traj.reward, traj.terminated, traj.truncated
    valid = np.asarray(traj.valid)
    rows = np.hstack(
        [np.asarray(x)[valid].reshape(valid.sum(), -1) for x in jax.tree.leaves(fields)]
    )
    return sorted(map(tuple, rows.tolist()))


def puck(seen, dt=0.05, **changes):
    return mr.Env(mr.Task(CAMERA, dt, observations={"policy": seen}, **changes))


def loaded(source, env=None):
    return loading.load(source, env, None, False)


@pytest.fixture(name="copy")
def copy_fixture(tmp_path):
    return Path(shutil.copytree(BY_LEROBOT / "v3.0", tmp_path / "é {0} [x]"))


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def edit_table(root, change):
    table = parquet.ParquetFile(root / TABLE).read()
    parquet.write_table(change(table), root / TABLE)


def test_a_buffer_holds_every_step_of_a_recording_and_goes_on_to_take_rollouts():
    traj, episodes = table_run()[1], table_recording().episodes(settling=True)
    buffer = mr.Buffer.from_demos(episodes, table_env(), num_envs=3, capacity=60)
    assert transitions(every_window(buffer)) == transitions(traj)
    assert np.ptp(buffer.counts) <= 6
    assert transitions(every_window(buffer.add(traj))) == sorted(2 * transitions(traj))


def test_one_row_is_just_large_enough_and_no_window_joins_two_episodes(tmp_path):
    table_recording().save(tmp_path / "a.npz")
    buffer, lengths = (
        mr.Buffer.from_demos(tmp_path / "a.npz"),
        [e.length for e in table_recording()],
    )
    assert (buffer.size, buffer.capacity) == (sum(lengths), sum(lengths) + len(lengths))
    windows = every_window(buffer, 8)
    assert windows.valid.sum(1).tolist() == [n for x in lengths for n in range(x, -1, -1)]
    assert windows.first[:, 0].sum() == len(lengths)
    with pytest.raises(mr.InputError, match=f"capacity is 9. .* {buffer.capacity} or more"):
        mr.Buffer.from_demos(table_recording(), capacity=9)


def test_our_dataset_gives_every_step_whose_outcome_it_holds(tmp_path):
    episodes = table_recording().episodes()
    with pytest.warns(UserWarning, match="says 67"):
        mr.export_lerobot(
            tmp_path, [dataclasses.replace(e, dt=0.015) for e in episodes], videos=False
        )
    data, obs, action = loaded(tmp_path)
    kept = [e if e.terminated else e.trim(stop=-1) for e in episodes if e.length > 1]
    assert data.dt == 0.015 and data.lengths.tolist() == [e.length for e in kept]
    assert data.terminated.tolist() == [e.terminated for e in kept] and data.truncated.any()
    np.testing.assert_array_equal(action, np.concatenate([e.action for e in kept]))
    np.testing.assert_array_equal(data.reward, np.concatenate([e.reward for e in kept]))
    wanted = [e.obs["policy"][[*range(e.length), e.length - e.terminated]] for e in kept]
    np.testing.assert_array_equal(obs["observation.state"], np.concatenate(wanted))


def assert_is_what_lerobot_was_given(root, is_old=False):
    data, obs, action = loaded(root)
    steps = [0, 1, 3, 4, 5, 6, *[7] * (not is_old), 8]
    seen = np.array(sorted([*range(10), *[7] * (not is_old)]))
    assert data.dt == 0.05 and data.terminated.tolist() == [False, not is_old, False]
    np.testing.assert_array_equal(action[:, 0], steps)
    np.testing.assert_array_equal(obs["observation.state"][:, 1], -seen)
    np.testing.assert_array_equal(obs["observation.grid"][:, 1, 0], seen + 3)
    colours = np.array([theirs.colour(x) for x in seen])
    np.testing.assert_array_equal(obs["observation.images.top"][:, 63, 95], colours)
    np.testing.assert_allclose(obs["observation.images.front"][:, 63, 95], colours, atol=4)
    if not is_old:
        np.testing.assert_array_equal(data.reward, 2 * np.array(steps))
        for camera in ("front", "top"):
            depth = obs[f"observation.images.{camera}_depth"][:, 63, 95]
            np.testing.assert_allclose(depth, theirs.metres(seen), atol=0.002)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_dataset_that_lerobot_wrote(version):
    assert_is_what_lerobot_was_given(BY_LEROBOT / version, version == "v2.1")


@pytest.mark.skipif("MJXROLL_LEROBOT_PYTHON" not in os.environ, reason="needs LeRobot")
def test_a_dataset_that_the_installed_lerobot_writes(tmp_path):
    command = [os.environ["MJXROLL_LEROBOT_PYTHON"], theirs.__file__, tmp_path / "data"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    subprocess.run(command, env=os.environ | offline, check=True)
    assert_is_what_lerobot_was_given(tmp_path / "data")


def test_shuffled_rows_a_byte_order_mark_and_hidden_files_change_nothing(copy):
    edit_table(copy, lambda table: table.take(np.random.default_rng(0).permutation(10)))
    info = copy / "meta/info.json"
    info.write_bytes(b"\xef\xbb\xbf" + info.read_bytes())
    (copy / TABLE).with_name("._file-000.parquet").write_text("Mac OS X")
    assert_is_what_lerobot_was_given(copy)


def test_another_s_dataset_is_laid_out_as_the_task_observes_it():
    seen = {"pos": T.joint_pos(), "eye": T.camera("front", 12, 8), "top": T.camera("front", 3, 2)}
    env = puck(seen | {"far": T.camera("front", 6, 4, "depth")})
    _, obs, action = loaded(BY_LEROBOT / "v3.0", env)
    forms = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), obs)
    assert forms == env.observation_spec
    assert action[1].tolist() == [0.5, 1]  # the dataset has y before x
    assert obs["policy"]["pos"][2].tolist() == [2, -2]
    np.testing.assert_allclose(obs["policy"]["eye"][2, 0, 0], theirs.colour(2), atol=4)
    np.testing.assert_allclose(obs["policy"]["far"][2], theirs.metres(2), atol=0.002)


def test_terms_may_be_named_after_features():
    grid = T.uniform(low=np.zeros(6), high=np.ones(6))
    _, obs, _ = loaded(BY_LEROBOT / "v2.1", puck({"grid": grid, "state": T.joint_pos()}))
    assert obs["policy"][1].tolist() == [1, 2, 3, 4, 5, 6, 1, -1]


def test_our_columns_are_found_by_name_in_any_order(tmp_path):
    rng, terms = np.random.default_rng(0), {"v": T.joint_vel(), "p": T.joint_pos()}
    seen = {"p": rng.random((4, 2)), "a": rng.random((4, 1)), "v": rng.random((4, 2))}
    episode = dataclasses.replace(
        table_recording()[0].trim(stop=3), dt=0.05, obs={"policy": seen}, action=np.zeros((3, 2))
    )
    mr.export_lerobot(tmp_path, episode, videos=False)
    env, other = puck(terms), puck({"p": T.joint_pos(joints="x"), "v": T.joint_vel()})
    for source, rows in (episode, 4), (tmp_path, 3):
        wanted = np.hstack([seen["v"], seen["p"]])[:rows]
        np.testing.assert_allclose(loaded(source, env)[1]["policy"], wanted, rtol=1e-6)
        with pytest.raises(mr.InputError, match=r"2 numbers for the term 'p', but .*\.p has 1"):
            loaded(source, other)


def test_each_of_our_groups_is_read_from_its_own_feature_or_else_with_a_warning(tmp_path):
    seen = {"policy": {"state": np.zeros((4, 2))}, "critic": {"state": np.ones((4, 2))}}
    episode = table_recording()[0].trim(stop=3)
    episode = dataclasses.replace(episode, dt=0.05, obs=seen, action=np.zeros((3, 2)))
    groups = {"policy": {"state": T.joint_pos()}, "critic": {"state": T.joint_vel()}}
    env = mr.Env(mr.Task(CAMERA, 0.05, observations=groups))
    mr.export_lerobot(tmp_path, episode, videos=False, state=["policy", "critic"])
    assert (loaded(tmp_path, env)[1]["critic"] == 1).all()
    mr.export_lerobot(tmp_path, episode, videos=False, overwrite=True)
    with pytest.warns(UserWarning, match="group 'critic', so it is read from their group 'policy'"):
        loaded(tmp_path, env)


@pytest.mark.parametrize(
    ("seen", "changes", "message"),
    [
        ({}, {"dt": 0.1}, "v3.0: it has 20 frames a second, but the task has 10"),
        ({}, {"actions": {"a": T.ctrl("x")}}, "action has 2 entries, but the task's has 1"),
        ({}, {"actions": {"a": T.ctrl(bins=9)}}, "0.5 for 'x', which in the task is a bin"),
        ({"v": T.joint_vel()}, {}, r"has 2 numbers, but .* has 4 \(p 2, v 2\)"),
        ({"front": T.camera(0, 8, 8)}, {}, r"uint8\[64, 96, 3\], but .* is uint8\[8, 8, 3\]"),
        ({"eye": T.camera(0, 6, 4)}, {}, "no images for observations.policy.eye, only 'obs"),
    ],
)
def test_a_dataset_that_does_not_fit_the_task_is_refused(seen, changes, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Buffer.from_demos(BY_LEROBOT / "v3.0", puck({"p": T.joint_pos(), **seen}, **changes))


def with_column(name, values):
    return lambda table: table.drop_columns(name).append_column(name, pyarrow.array(values))


VIDEO = "videos/observation.images.front/chunk-000/file-000.mp4"
DAMAGES = {
    "no meta/info.json": lambda root: shutil.rmtree(root / "meta"),
    "format 'v1.6'": lambda root: edit_info(root, lambda x: x.update(codebase_version="v1.6")),
    "its fps is 0": lambda root: edit_info(root, lambda x: x.update(fps=0)),
    "no feature 'action'": lambda root: edit_info(root, lambda x: x["features"].pop("action")),
    "is outside it": lambda root: edit_info(root, lambda x: x.update(video_path="../{file_index}")),
    "of 10 frames, but data/ holds 2 of 8": lambda root: edit_table(root, lambda x: x[:8]),
    "frame 3 follows frame 1": lambda root: edit_table(
        root, with_column("frame_index", [0, 1, 3, 0, 1, 2, 3, 4, 0, 1])
    ),
    "action is not finite at step 1 of episode 1": lambda root: edit_table(
        root, with_column("action", [[np.nan if x == 4 else 0.0, 0.0] for x in range(10)])
    ),
    "'action' has the 2 values": lambda root: edit_table(
        root, with_column("action", [[0.0], [0.0] * 3] * 5)
    ),
    "finds 10 frames, and 209 are needed": lambda root: edit_table(
        root, with_column("timestamp", np.arange(10) / 20 + 9.55)
    ),
    "pictures are 96x64, not 64x96": lambda root: edit_info(
        root, lambda x: x["features"]["observation.images.front"].update(shape=[96, 64, 3])
    ),
    f"{TABLE} .*git lfs pull": lambda root: (root / TABLE).write_text("version https://git-lfs"),
    f"{VIDEO} .it does not exist": lambda root: (root / VIDEO).unlink(),
    f"cannot read {VIDEO}": lambda root: (root / VIDEO).write_text("not a video"),
    "of format 2": lambda root: (root / "meta/mjxroll.json").write_text('{"version": 2}'),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_dataset_is_refused(copy, message):
    DAMAGES[message](copy)
    with pytest.raises(mr.InputError, match=message):
        mr.Buffer.from_demos(copy, groups=["observation.images.front"])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (lambda r: "lerobot/pusht", {}, "must be downloaded first"),
        (lambda r: BY_LEROBOT, {}, "one in it, such as .*v2.1"),
        (lambda r: BY_LEROBOT / "v2.1", {"require_rewards": True}, "no rewards"),
        (lambda r: table_run()[1], {}, "a Trajectory holds no demonstrations"),
        (lambda r: [], {}, "no episodes"),
        (lambda r: dataclasses.replace(r[0], action=None), {}, "only poses"),
        (lambda r: [r[0], dataclasses.replace(r[1], dt=1)], {}, "episode 1 differs"),
        (lambda r: r, {"groups": ["polcy"]}, "Did you mean 'policy'"),
    ],
)
def test_bad_input_is_explained(source, options, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Buffer.from_demos(source(table_recording()), **options)


def test_a_trimmed_episode_keeps_its_steps_with_their_poses_and_only_the_ending_that_it_has():
    whole = table_recording().best(settling=True)
    assert (whole.length, whole.settle_steps, whole.success) == (6, 2, True)
    late, early = whole.trim(3), whole.trim(1, -1)
    np.testing.assert_array_equal(early.qpos, whole.qpos[1:-1])
    np.testing.assert_array_equal(early.scene["mocap_pos"], whole.scene["mocap_pos"][1:-1])
    np.testing.assert_array_equal(late.obs["policy"], whole.obs["policy"][3:])
    assert late.episode_return == pytest.approx(whole.reward[3:].sum())
    assert (late.settle_steps, late.terminated, late.success) == (0, True, True)
    assert (early.settle_steps, early.terminated, early.success) == (1, False, False)
    assert whole.trim(2).complete and not (late.complete or early.complete or early.ended_by)
    measured = dataclasses.replace(whole, metrics={"success": np.array([0, 0, 0, 1, 0, 1])})
    assert [measured.trim(stop=stop).success for stop in (3, 4, 5)] == [False, True, False]
    for bounds, message in (
        ((0, 2), "no step in 0:2 after"),
        ((4, 4), "no step"),
        ((0.5,), "whole num"),
    ):
        with pytest.raises(mr.InputError, match=message):
            whole.trim(*bounds)
