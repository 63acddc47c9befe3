"""An `.npz` whose quaternions are (x, y, z, w) is never read as (w, x, y, z) in silence."""

import numpy as np
import pytest
from motion_helpers import dance
from scipy.spatial.transform import Rotation

import mjxroll as mr

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def save(path, form, heading, scalar_first):
    """Saves an upright motion, and returns its true `qpos`."""
    qpos = dance(0.1)
    turns = Rotation.from_euler("ZYX", [[heading + i, 5, -i] for i in range(6)], degrees=True)
    qpos[:, 3:7] = turns.as_quat(scalar_first=True)
    pos, quat, joints = qpos[:, :3], turns.as_quat(scalar_first=scalar_first), qpos[:, 7:]
    arrays = {"joint_pos": joints, "body_pos_w": pos[:, None], "body_quat_w": quat[:, None]}
    np.savez(path, fps=50, **{"qpos": np.hstack([pos, quat, joints])} if form == "qpos" else arrays)
    return qpos


@pytest.mark.parametrize("form", ["qpos", "BeyondMimic"])
def test_at_any_heading_the_cause_is_named_and_the_option_gives_the_motion(tmp_path, form):
    for heading in range(-180, 180, 10):
        qpos = save(path := tmp_path / "a.npz", form, heading, scalar_first=False)
        with pytest.raises((mr.InputError, UserWarning), match="option quat: wxyz or xyzw"):
            mr.Clip.load(path)
        np.testing.assert_array_equal(mr.Clip.load(path, quat="xyzw").qpos, qpos)


def test_a_sound_file_is_read_as_it_is_and_warned_of_only_if_it_faces_backwards(tmp_path):
    for heading in range(-130, 140, 10):
        qpos = save(path := tmp_path / "a.npz", "qpos", heading, scalar_first=True)
        np.testing.assert_array_equal(mr.Clip.load(path).qpos, qpos)
    qpos = save(path, "qpos", 180, scalar_first=True)
    with pytest.warns(UserWarning, match="faces backwards"):
        np.testing.assert_array_equal(mr.Clip.load(path).qpos, qpos)
    mr.Clip.load(path, quat="wxyz").save(saved := tmp_path / "saved.npz")
    np.testing.assert_array_equal(mr.Clip.load(saved).qpos, qpos)
    with pytest.raises(mr.InputError, match="has a known order"):
        mr.Clip.load(saved, quat="xyzw")
