"""Saving each format on a full disk, under `kill -9`, and under ordinary names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from keep_files import KEPT
from render_helpers import SMALL, names_in

import mjxroll as mr

resource = pytest.importorskip("resource")
pytest.importorskip("pyarrow")

LOADERS = {"recording": mr.Recording.load, "buffer": mr.Buffer.load, "starts": mr.StartBank.load}
FORMATS = [*LOADERS, "dataset"]

# Each save stops halfway, in a thread of its own, and waits to be killed.
HALFWAY = """
import sys, threading
import numpy as np
import test_saving
from mjxroll.adapters import lerobot_files

everyone = threading.Barrier(len(test_saving.FORMATS), lambda: print("halfway", flush=True))

def stall(*_, **__):
    everyone.wait(60)
    sys.stdin.read()

np.lib.format.write_array = lerobot_files.write_meta = stall
for name in test_saving.FORMATS:
    threading.Thread(target=test_saving.save, args=(name, f"{sys.argv[1]}/{name}.npz")).start()
"""


def save(name, path, videos=False):
    if name in LOADERS:
        return LOADERS[name](KEPT[name]).save(path, overwrite=True)
    episode = mr.Recording.load(KEPT["recording"]).best()
    mr.export_lerobot(
        path, episode, "front", videos=videos, overwrite=True, progress=False, **SMALL
    )


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", FORMATS)
def test_a_full_disk_is_explained_and_leaves_the_old_file_and_no_scratch(tmp_path, name):
    save(name, tmp_path / "x.npz")
    old, limits = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    largest = max(map(len, old.values()))
    for room in (0, largest // 2, largest - 10):
        with pytest.raises(mr.InputError, match=r"Cannot write .*x\.npz: .*Free some space"):
            try:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
                save(name, tmp_path / "x.npz")
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert files_in(tmp_path) == old and names_in(tmp_path) == ["x.npz"]


def test_a_killed_save_leaves_the_old_file_and_the_next_save_clears_up(tmp_path):
    for name in FORMATS:
        save(name, tmp_path / f"{name}.npz")
    old, names = files_in(tmp_path), names_in(tmp_path)
    paths = os.pathsep.join(sys.path)
    with subprocess.Popen(
        [sys.executable, "-c", HALFWAY, tmp_path],
        env={**os.environ, "PYTHONPATH": paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as child:
        said = child.stdout.readline()
        child.kill()
    assert said == b"halfway\n"
    assert old.items() < files_in(tmp_path).items()
    for name in FORMATS:
        save(name, tmp_path / f"{name}.npz")
    assert names_in(tmp_path) == names


@pytest.mark.parametrize("name", FORMATS)
def test_spaces_other_letters_and_upper_case_suffixes_are_ordinary(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    save(name, path := "~/mes données [1]/-実験 {a}%d.NPZ", videos=True)
    assert names_in(tmp_path / "mes données [1]") == ["-実験 {a}%d.NPZ"]
    if name in LOADERS:
        assert repr(LOADERS[name](path)) == repr(LOADERS[name](KEPT[name]))
    else:
        assert len(list(Path(path).expanduser().rglob("*.mp4"))) == 1


@pytest.mark.parametrize("name", LOADERS)
def test_an_archive_is_not_saved_under_another_formats_suffix(tmp_path, name):
    with pytest.raises(mr.InputError, match=r"is saved as \.npz"):
        save(name, tmp_path / "a.mp4")
    assert names_in(tmp_path) == []
