"""Clips' files as people save them, damaged, and past their limits."""

import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from input_helpers import LFS_POINTER, damaged, refused_or, seeded
from motion_helpers import JOINTS, MODEL, dance, same_poses

import mjxroll as mr
from mjxroll.task.clips import csv_file, frames

QPOS = dance(0.2, 60)
NAMES = ["x", "y", "z", "qw", "qx", "qy", "qz", *JOINTS]
COUNT = np.arange(len(QPOS))


def fitted(path):
    clip = mr.Clip.load(path)
    return frames.fit([clip], MODEL, 1 / 60, range(MODEL.njnt), [1]).qpos


def rows(**columns):
    columns = dict(zip(NAMES, QPOS.T, strict=True)) | columns
    return [list(columns), *np.transpose([*columns.values()]).astype(str).tolist()]


def csv(**columns):
    return "\n".join(map(",".join, rows(**columns))).encode()


def npz(save=np.savez, **arrays):
    save(out := io.BytesIO(), **{"qpos": QPOS, "fps": 60} | arrays)
    return out.getvalue()


@seeded
@given(
    order=st.permutations(range(12)),
    time=st.sampled_from([("t", 1), ("Time (ms)", 1e3), ("time_us", 1e6), ("timestamp [ns]", 1e9)]),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " ."]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_spelling_of_a_csv_file_is_the_same_clip(
    tmp_path, order, time, marks, newline, encoding
):
    table = rows(frame=COUNT + 1, **{time[0]: COUNT / 60 * time[1]})
    lines = [marks[0].join(f'"{row[i]}"' for i in order).replace(".", marks[1]) for row in table]
    (path := tmp_path / "my dancé 踊.CSV").write_bytes(newline.join(lines).encode(encoding))
    same_poses(fitted(path), QPOS)


@seeded
@given(
    save=st.sampled_from([np.savez, np.savez_compressed]),
    dtype=st.sampled_from(["<f4", "<f8", ">f8"]),
    order=st.sampled_from("CF"),
    names=st.sampled_from([JOINTS, ["räumlich", *JOINTS], ["", *JOINTS]]),
    as_bytes=st.booleans(),
)
def test_any_form_of_an_npz_file_is_the_same_clip(tmp_path, save, dtype, order, names, as_bytes):
    names = [name.encode() for name in names] if as_bytes else names
    content = npz(save, qpos=np.array(QPOS, dtype, order=order), joint_names=names, notes={})
    (path := tmp_path / "my dancé 踊.NPZ").write_bytes(content)
    same_poses(fitted(path), QPOS)


@seeded
@given(text=damaged(csv(t=COUNT / 60)), archive=damaged(npz(np.savez_compressed)))
def test_a_damaged_file_is_refused_or_gives_a_motion(tmp_path, text, archive):
    (path := tmp_path / "a.csv").write_bytes(text)
    assert (found := refused_or(fitted, path)) is None or np.isfinite(found).all()
    (path := tmp_path / "a.npz").write_bytes(archive)
    if (found := refused_or(fitted, path)) is not None:
        same_poses(found, QPOS)


REFUSED = {
    "times are 16.6667 apart": ("a.csv", csv(time=COUNT * 1000 / 60)),
    "times are 1 apart": ("a.npz", npz(times=COUNT).replace(b"fps", b"xyz")),
    "'frame', 12 is followed by 11": ("a.csv", csv(frame=COUNT[::-1])),
    "'frame', 5 is followed by 9": ("a.csv", csv(frame=np.r_[:6, 9:16])),
    "a.csv is a Git LFS pointer": ("a.csv", LFS_POINTER),
    "a.npz is a Git LFS pointer": ("a.npz", LFS_POINTER),
    "limit is 1,000,000 steps": ("a.npz", npz(fps=1e-4)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_be_misread_is_refused(tmp_path, message):
    name, content = REFUSED[message]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(mr.InputError, match=message):
        fitted(tmp_path / name)


def test_a_base_in_millimetres_gets_a_warning(tmp_path):
    (tmp_path / "a.csv").write_bytes(csv(z=1000 * QPOS[:, 2]))
    with pytest.warns(UserWarning, match="never below 1000 m"):
        fitted(tmp_path / "a.csv")


def test_a_csv_file_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "a.csv").touch()
    os.truncate(path, csv_file.MAX_BYTES + 1)
    with pytest.raises(mr.InputError, match="limit is 100,000,000"):
        mr.Clip.load(path)
