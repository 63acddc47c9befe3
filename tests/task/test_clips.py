"""Clips: their files, their columns' match with a model, and their frames against C MuJoCo."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from motion_helpers import JOINTS, MODEL, ROBOT, dance, same_poses
from toys import ARM, forwarded

import mjxroll as mr
from mjxroll.task.clips import frames

QPOS = dance(0.4, 30)
XYZW = QPOS[:, [0, 1, 2, 4, 5, 6, 3, 7, 8, 9]]
HEADER = "x,y,z,qx,qy,qz,qw,hip,knee,neck"


def fitted(clip, dt=None, model=MODEL, joints=None):
    joints = range(model.njnt) if joints is None else joints
    return frames.fit([clip], model, dt or 1 / clip.fps, joints, range(1, model.nbody))


def csv(table, header=None, separator=","):
    lines = [",".join(f"{x:.8f}" for x in row) for row in table]
    return "\n".join([header, *lines] if header else lines).replace(",", separator) + "\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("fps", [30, 50, 120])
def test_any_frame_rate_is_resampled_to_the_step_with_a_slerp(fps):
    found = fitted(mr.Clip(dance(1, fps), fps), 0.02)
    wanted = dance(1, 50)
    assert (np.sum(wanted[1:, 3:7] * wanted[:-1, 3:7], axis=1) < 0).any()  # its sign flips
    same_poses(found.qpos[:, :7], wanted[:, :7], 1e-9)
    np.testing.assert_allclose(found.qpos[:, 7:], wanted[:, 7:], atol=2e-3)
    np.testing.assert_allclose(found.qvel[:, :6], [[1, 0.5, 0.2, 0.2, 0.3, 4]] * 51, atol=1e-8)
    speeds = (
        0.6 * np.array([2, 3, 4]) * np.cos(np.arange(51)[:, None] * [0.04, 0.06, 0.08] + [1, -1, 0])
    )
    np.testing.assert_allclose(found.qvel[1:-1, 6:], speeds[1:-1], atol=0.05)


def test_bodies_move_as_in_mujoco():
    found = fitted(mr.Clip(QPOS, 30))
    for qpos, qvel, bodies in zip(found.qpos, found.qvel, found.bodies, strict=True):
        data, velocity = forwarded(MODEL, qpos, qvel), np.zeros(6)
        for body, row in enumerate(bodies, 1):
            mujoco.mj_objectVelocity(MODEL, data, mujoco.mjtObj.mjOBJ_XBODY, body, velocity, 0)
            wanted = [*data.xpos[body], *data.xquat[body], *velocity[3:], *velocity[:3]]
            np.testing.assert_allclose(row, wanted, atol=1e-9)


ORDINARY = {
    "bare": csv(XYZW),
    "header": csv(XYZW, HEADER),
    "scalar first": csv(QPOS, "root_x,root_y,root_z,rot_w,rot_x,rot_y,rot_z,hip,knee,neck"),
    "columns reversed": csv(XYZW[:, ::-1], ",".join(HEADER.split(",")[::-1])),
    "decimal commas": csv(XYZW, HEADER, ";").replace(".", ","),
    "spreadsheet": "\ufeffMy dance,,\r\n,,\r\n" + csv(XYZW, HEADER).replace("\n", ",,\r\n"),
    "numpy": "# 30\n# " + csv(XYZW, HEADER, " "),
    "tabs": csv(XYZW, None, "\t"),
    "pandas": csv(np.c_[np.arange(13), XYZW], "," + ",".join(map(str, range(10)))),
    "remarks": csv(XYZW, HEADER).replace("\n", ",ok\n"),
}


@pytest.mark.parametrize("text", ORDINARY.values(), ids=ORDINARY)
def test_a_csv_file_is_read_as_people_save_it(text):
    Path("a.csv").write_bytes(text.encode())
    clip = mr.Clip.load("a.csv")
    assert clip.fps == 30
    same_poses(fitted(clip).qpos, QPOS)


def test_the_frame_rate_comes_from_times_or_an_option():
    times = np.round(np.arange(13) / 60, 4)
    Path("timed.csv").write_text(csv(np.c_[times, XYZW], f"Time (s),{HEADER}"))
    Path("bare.csv").write_text(csv(QPOS))
    np.savez("timed.npz", qpos=QPOS, times=times)
    clips = [*map(mr.Clip.load, ["timed.csv", "timed.npz"])]
    for clip in [*clips, mr.Clip.load("bare.csv", fps=60, quat="wxyz")]:
        assert clip.fps == pytest.approx(60)
        same_poses(fitted(clip).qpos, QPOS)
    with pytest.raises(mr.InputError, match="fps is 30, but the file states 60"):
        mr.Clip.load("timed.npz", fps=30)


def beyond_mimic(order, **more):
    poses = [forwarded(MODEL, qpos) for qpos in QPOS]
    bodies = [1, 5, 2, 3, 4]
    np.savez(
        "a.npz",
        fps=[30],
        joint_pos=QPOS[:, 7:][:, order],
        body_pos_w=[data.xpos[bodies] for data in poses],
        body_quat_w=[data.xquat[bodies] for data in poses],
        **more,
    )
    return "a.npz"


def test_the_bodies_in_a_beyond_mimic_file_decide_the_order_of_its_joints():
    for order in ([0, 1, 2], [0, 2, 1]):
        same_poses(fitted(mr.Clip.load(beyond_mimic(order))).qpos, QPOS)
    with pytest.raises(mr.InputError, match=r"a\.npz: .*cm on average.*option joints"):
        fitted(mr.Clip.load(beyond_mimic([1, 2, 0])))
    without_foot = mujoco.MjModel.from_xml_string(
        ROBOT.replace('pos="0 0 -0.4"><geom/>', "><geom/>")
    )
    with pytest.raises(mr.InputError, match="as well as Isaac Lab's"):
        bodies = [forwarded(without_foot, qpos).xpos[1:] for qpos in QPOS]
        fitted(mr.Clip(QPOS, 30, body_pos=bodies), model=without_foot)
    names = ["knee", "neck", "hip"]
    same_poses(fitted(mr.Clip.load("a.npz", joints=names)).qpos, QPOS)
    same_poses(fitted(mr.Clip.load(beyond_mimic([1, 2, 0], joint_names=names))).qpos, QPOS)


def test_an_episode_of_another_scene_is_matched_by_name():
    crowded = ROBOT.replace("<worldbody>", '<worldbody><body><joint name="door"/><geom/></body>')
    episode = mr.Episode.from_qpos(crowded, np.c_[np.ones(13), QPOS], 1 / 30)
    with pytest.warns(UserWarning, match="no joints 'door'"):
        same_poses(fitted(mr.Clip.from_episode(episode)).qpos, QPOS)


def test_a_fixed_robot_needs_no_base_and_undriven_joints_keep_their_default():
    Path("arm.csv").write_text("c,a\n0.1,0.2\n0.3,0.4\n")
    found = fitted(mr.Clip.load("arm.csv"), None, mujoco.MjModel.from_xml_string(ARM), [0, 2])
    np.testing.assert_allclose(found.qpos, [[0.2, -0.5, 0.1], [0.4, -0.5, 0.3]])


def test_a_saved_clip_and_one_of_format_1_load():
    mr.Clip(QPOS, 30, joints=JOINTS).save("a.npz")
    for path in ("a.npz", Path(__file__).parents[1] / "kept" / "clip_format_1.npz"):
        clip = mr.Clip.load(path)
        assert clip.fps == 30 and list(clip.joints) == ["", *JOINTS] and clip.seconds == 0.4
        np.testing.assert_allclose(clip.qpos, QPOS, atol=1e-12)


BAD = {
    "Line 3, column 1 .* is '#REF!'": csv(XYZW, HEADER).replace("\n0.33333333", "\n#REF!"),
    "Line 1, column 1 is 'O.3": "O" + csv(XYZW)[1:],
    "Line 14, column 3 is empty": csv(XYZW) + "1,2\n",
    "no rows of numbers": HEADER,
    "both look like a header": csv(XYZW, f"{HEADER}\nm,m,m,-,-,-,-,deg,deg,deg"),
    "option quat": csv(QPOS),
    "has 9 columns and no names, but the robot needs 10": csv(XYZW[:, :9]),
    "lacks the joints 'knee'.*Did you mean 'Knee'": csv(XYZW, HEADER.replace("knee", "Knee")),
    "no floating bases": csv(QPOS[:, 7:], "hip,knee,neck"),
    "'hip' is at .* Convert degrees": csv(np.c_[XYZW[:, :7], np.degrees(XYZW[:, 7:])]),
    "has length 2 in frame 0": csv(XYZW * [1, 1, 1, 2, 2, 2, 2, 1, 1, 1], HEADER),
    "uneven: 5 is followed by 9": csv(np.c_[np.r_[:6, 9:16], XYZW], f"t,{HEADER}"),
    "'hip' repeat": csv(XYZW, HEADER.replace("knee", "hip")),
    "2 or more frames": csv(XYZW[:1]),
}


@pytest.mark.parametrize("message", BAD)
def test_a_file_that_does_not_fit_is_refused_with_its_name_and_the_cause(message):
    Path("a.csv").write_text(BAD[message])
    with pytest.raises(mr.InputError, match=rf"^a\.csv: .*{message}"):
        fitted(mr.Clip.load("a.csv"))


def test_other_archives_are_refused():
    np.savez("no_rate.npz", qpos=QPOS)
    np.savez("other.npz", poses=QPOS)
    np.savez("objects.npz", qpos=np.array([{}]))
    mr.StartBank(QPOS).save("starts.npz")
    Path("cut.npz").write_bytes(Path("other.npz").read_bytes()[:200])
    messages = {
        "no_rate": "Give its frame rate",
        "other": "holds 'poses'",
        "objects": "not of Python objects",
        "starts": "holds a start bank, not a clip",
        "cut": "is damaged",
        "othr": "Did you mean 'other.npz'",
    }
    for name, message in messages.items():
        with pytest.raises(mr.InputError, match=message):
            mr.Clip.load(f"{name}.npz")
