"""Demonstrations as people save and copy them, damaged, and past their limit."""

import functools
import io
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from input_helpers import LFS_POINTER, damaged, refused_or, seeded
from PIL import Image

import mjxroll as mr
from mjxroll.data.demos import lerobot_images, loading
from mjxroll.support import memory

pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

SOUND = Path(__file__).parent / "by_lerobot" / "v3.0"
TABLE, INFO, OURS = "data/chunk-000/file-000.parquet", "meta/info.json", "meta/mjxroll.json"
ORIGIN = {
    "dt": 0.05,
    "observation_groups": {"policy": {"state": "observation.state", "images": {}}},
    "episodes": [{"terminated": x} for x in (False, True, False)],
}
GROUPS = ["observation.state", "observation.grid", "observation.images.top_depth"]
FILMED = ["observation.images.front"]


def values(root, groups=GROUPS):
    data, obs, action = loading.load(root, None, groups, False)
    arrays = data.lengths, data.terminated, action, *obs.values()
    return [(array.shape, array.tobytes()) for array in arrays]


@functools.cache
def expected():
    return values(SOUND)


@pytest.fixture(name="root")
def root_fixture(tmp_path):
    root = Path(shutil.copytree(SOUND, tmp_path / "my démos 手"))
    (root / OURS).write_text(json.dumps(ORIGIN))
    return root


@settings(seeded, max_examples=15)
@given(
    order=st.permutations(range(10)),
    cut=st.integers(0, 10),
    compression=st.sampled_from(["none", "snappy", "zstd"]),
    row_group_size=st.integers(1, 10),
    lists=st.sampled_from([pyarrow.list_, pyarrow.large_list, lambda x: pyarrow.list_(x, 2)]),
    floats=st.sampled_from([pyarrow.float32(), pyarrow.float64()]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_layout_of_the_tables_is_the_same_dataset(
    root, order, cut, compression, row_group_size, lists, floats, encoding
):
    table = parquet.ParquetFile(SOUND / TABLE).read().take(order)
    table = table.drop_columns("action").append_column(
        "action", pyarrow.array(table["action"].to_pylist(), lists(floats))
    )
    for number, part in enumerate([table[:cut], table[cut:]]):
        path = root / TABLE.replace("file-000", f"file-00{number}")
        parquet.write_table(part, path, row_group_size, compression=compression)
    (root / INFO).write_text((SOUND / INFO).read_text(), encoding)
    assert values(root) == expected()


def test_the_links_of_the_hubs_cache_and_the_files_of_macos_change_nothing(root, tmp_path):
    for number, file in enumerate([x for x in root.rglob("*") if x.is_file()]):
        file.symlink_to(file.replace(tmp_path / f"blob{number}"))
        for name in f"._{file.name}", ".DS_Store":
            file.with_name(name).write_bytes(b"\0\5\26\7")
    assert values(root, FILMED) == values(SOUND, FILMED)


@seeded
@given(content=damaged((SOUND / TABLE).read_bytes()))
def test_a_damaged_table_is_refused_or_works(root, content):
    (root / TABLE).write_bytes(content)
    refused_or(values, root)


@pytest.mark.parametrize("name", [INFO, OURS])
@seeded
@given(
    random=st.randoms(use_true_random=True),
    value=st.sampled_from([None, -1, 0.5, "x", [], {"x": 1}]),
)
def test_an_odd_value_in_the_metadata_is_refused_or_changes_nothing(root, name, random, value):
    node = whole = json.loads((SOUND / INFO).read_text() if name == INFO else json.dumps(ORIGIN))
    key = random.choice(list(node))
    if name == INFO and random.random() < 0.8:
        node, key = node["features"], random.choice(["action", *GROUPS[:2]])
    while isinstance(node[key], dict | list) and node[key] and random.random() < 0.8:
        node = node[key]
        key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
    node[key] = value
    (root / name).write_text(json.dumps(whole))
    assert refused_or(values, root) in (None, expected())


@pytest.mark.parametrize(
    "name",
    [
        INFO,
        TABLE,
        "meta/episodes/chunk-000/file-000.parquet",
        f"videos/{FILMED[0]}/chunk-000/file-000.mp4",
    ],
)
def test_a_git_lfs_pointer_is_named(root, name):
    (root / name).write_bytes(LFS_POINTER)
    for source in root, root / name:  # as a dataset's file, and as a recording
        with pytest.raises(mr.InputError, match=f"{name} is a Git LFS pointer"):
            values(source, FILMED)


def test_an_export_that_has_lost_episodes_since_gets_a_warning(root):
    (root / OURS).write_text(json.dumps(ORIGIN | {"episodes": 2 * ORIGIN["episodes"]}))
    with pytest.warns(UserWarning, match="has 3 episodes, but .* lists 6"):
        values(root)


@pytest.mark.parametrize(("mode", "is_depth"), [("I;16", False), ("RGB", True), ("L", True)])
def test_depth_is_not_taken_for_colour_or_colour_for_depth(mode, is_depth):
    Image.new(mode, (8, 8)).save(out := io.BytesIO(), "png")
    spec = {"shape": [8, 8, 1], "info": {"is_depth_map": is_depth}}
    with pytest.raises(ValueError, match=f"pictures of mode {mode[0]}"):
        lerobot_images.decoded(out.getvalue(), spec, None)


def test_a_dataset_larger_than_memory_is_refused_before_any_video_is_opened(root, monkeypatch):
    shutil.rmtree(root / "videos")
    monkeypatch.setattr(memory, "_free_on_host", lambda: 10 * 64 * 96 * 3)
    with pytest.raises(mr.InputError, match=r"loading it needs .* fewer episodes"):
        values(root, FILMED)
