"""Seeded property tests of the readers of recordings, buffers and start banks."""

import copy
import functools
import io
import json
import tracemalloc
import zipfile

import jax
import numpy as np
import pytest
from buffer_model import Model, assert_same
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from keep_files import KEPT, contents, still
from render_helpers import table_env

import mjxroll as mr
from mjxroll.support import archive, memory

READERS = {"recording": mr.Recording.load, "buffer": mr.Buffer.load, "starts": mr.StartBank.load}
KINDS = {"recording": "recording", "buffer": "buffer", "starts": "start bank"}
ODD_VALUES = [None, True, -1, 0, 1, 2**70, 0.5, float("nan"), "", "x", [], [1], {}, {"x": 1}]
NAMES = st.text(st.characters(), max_size=6) | st.sampled_from(["..", "a/b", "%2F", "\udcff", "\\"])

each_format = pytest.mark.parametrize("name", READERS)
seeded = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def values(item):
    if not isinstance(item, mr.Buffer):
        return contents(item)
    leaves, structure = jax.tree.flatten(item)
    is_key = lambda leaf: jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)  # noqa: E731
    return structure, [
        np.asarray(jax.random.key_data(x) if is_key(x) else x).tobytes() for x in leaves
    ]


@functools.cache
def parts(name):
    """A kept file's header, arrays and zip members."""
    with zipfile.ZipFile(KEPT[name]) as file:
        members = {member: file.read(member) for member in file.namelist()}
    return *archive.load_archive(KEPT[name], KINDS[name], 1), members


def zipped(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as file:
        for member, content in members.items():
            file.writestr(member, content)
    return path


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def refused_or(reader, path):
    """What `reader` gives, or None once its error is seen to name the file and a fix."""
    try:
        return reader(path)
    except mr.InputError as error:
        assert str(path) in str(error) and str(error).endswith(".") and len(str(error)) < 1000
        return None


def draw_change(data, stored):
    """The name of an array, and another to stand under it: None for none."""
    # A recording's two hundred model fields would crowd out its tables.
    group = data.draw(st.sampled_from(sorted({key.split("/")[0] for key in stored})))
    key = data.draw(st.sampled_from([key for key in stored if key.split("/")[0] == group]))
    old = stored[key]
    changes = {
        "missing": lambda: (key, None),
        "extra": lambda: (key + data.draw(st.sampled_from(["1", "/x"])), old),
        "more axes": lambda: (key, old[..., None]),
        "longer": lambda: (key, np.append(old, old.ravel()[:1])[..., None]),
        "shorter": lambda: (key, old[:-1] if old.size > 1 else np.zeros(2)),
        "scalar": lambda: (key, np.float16(1)),
        "text": lambda: (key, np.full(old.shape, "text")),
    }
    return changes[data.draw(st.sampled_from(list(changes)))]()


@each_format
@seeded
@given(data=st.data())
def test_a_cut_off_file_is_refused(tmp_path, name, data):
    whole, path = KEPT[name].read_bytes(), tmp_path / "x.npz"
    path.write_bytes(whole[: -data.draw(st.integers(1, len(whole)))])
    assert refused_or(READERS[name], path) is None


@each_format
@seeded
@given(random=st.randoms(use_true_random=False), flips=st.integers(1, 3), late=st.booleans())
def test_flipped_bits_give_the_right_values_or_a_refusal(tmp_path, name, random, flips, late):
    content, path = bytearray(KEPT[name].read_bytes()), tmp_path / "x.npz"
    directory = content.index(b"PK\x01\x02")  # no checksum covers it
    for _ in range(flips):
        content[random.randrange(directory * late, len(content))] ^= 1 << random.randrange(8)
    path.write_bytes(content)
    if (found := refused_or(READERS[name], path)) is not None:
        assert values(found) == values(READERS[name](KEPT[name]))


@each_format
@seeded
@given(data=st.data())
def test_a_missing_extra_or_reshaped_member_is_refused(tmp_path, name, data):
    _, stored, members = parts(name)
    key, array = draw_change(data, stored)
    members = {k: v for k, v in members.items() if k != f"{key}.npy"}
    members |= {} if array is None else {f"{key}.npy": npy(array)}
    assert refused_or(READERS[name], zipped(tmp_path / "x.npz", members)) is None


@each_format
@seeded
@given(data=st.data())
def test_a_sound_archive_of_odd_contents_is_refused_or_works(tmp_path, name, data):
    """As another program might write it: the header lists exactly the arrays that are there."""
    header, stored, _ = parts(name)
    header, path = copy.deepcopy(header), tmp_path / "x.npz"
    if data.draw(st.booleans()):
        key, array = draw_change(data, stored)
        stored = {k: v for k, v in (stored | {key: array}).items() if v is not None}
    else:
        node, key = header, data.draw(st.sampled_from(sorted(header.keys() - {"kind", "version"})))
        while isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4)):
            node = node[key]
            key = data.draw(st.sampled_from(list(node if type(node) is dict else range(len(node)))))
        node[key] = data.draw(st.sampled_from(ODD_VALUES))
    archive.save_archive(path, KINDS[name], 1, header, stored, overwrite=True)
    found = refused_or(READERS[name], path)
    if isinstance(found, mr.Buffer):
        assert found.sample(jax.random.key(0), 4).valid.all()
    elif isinstance(found, mr.Recording):
        assert [len(e["reward"]) for e in contents(found)["episodes"]] == [
            e.length for e in found.episodes(settling=True)
        ]
    elif found is not None:
        assert {len(column or "ab") for column in contents(found).values()} == {2}


@seeded
@given(
    qpos=arrays.arrays(float, (3, 2), elements=st.floats(allow_nan=False, allow_infinity=False)),
    ids=st.lists(st.integers(0, 2**31 - 1), min_size=3, max_size=3, unique=True),
    texts=st.none() | st.lists(NAMES, min_size=3, max_size=3),
)
def test_any_start_bank_comes_back(tmp_path, qpos, ids, texts):
    bank = mr.StartBank(qpos, ids=ids, task_ids=ids[::-1], instructions=texts)
    bank.save(tmp_path / "x.npz", overwrite=True)
    assert contents(mr.StartBank.load(tmp_path / "x.npz")) == contents(bank)


def trees(*containers):
    """Of `[1, 1, ...]` arrays, under any names."""
    dtypes = st.sampled_from([bool, np.uint8, np.int32, np.float16, np.float32, np.complex64])
    leaves = arrays.arrays(dtypes, st.sampled_from([(1, 1), (1, 1, 2), (1, 1, 0)]))
    named = lambda inner: st.dictionaries(NAMES, inner, min_size=1, max_size=3)  # noqa: E731
    nest = lambda inner: st.one_of(named(inner), *(c(inner) for c in containers))  # noqa: E731
    return st.recursive(leaves, nest, max_leaves=4)


@settings(seeded, max_examples=6)  # each compiles an add
@given(extras=trees(st.tuples, functools.partial(st.lists, max_size=2)), compress=st.booleans())
def test_any_buffer_comes_back(tmp_path, extras, compress):
    traj = Model(1, 2).play(".").replace(extras=extras)
    buffer = mr.Buffer.like(traj, 2).add(traj)
    buffer.save(tmp_path / "x.npz", overwrite=True, compress=compress)
    assert_same(mr.Buffer.load(tmp_path / "x.npz"), buffer)


@settings(seeded, max_examples=12)
@given(extras=trees(), metadata=st.dictionaries(NAMES, NAMES, max_size=2))
def test_any_recording_comes_back(tmp_path, extras, metadata):
    recording = still(table_env().model, extras=extras)
    recording.metadata.update(metadata)
    recording.save(tmp_path / "x.npz", overwrite=True)
    loaded = mr.Recording.load(tmp_path / "x.npz")
    assert_same(loaded[0].extras, jax.tree.map(lambda leaf: leaf[0], extras))
    assert loaded.metadata == json.loads(json.dumps(recording.metadata))


def assert_refused_lightly(name, path, words):
    tracemalloc.start()
    try:
        with pytest.raises(mr.InputError, match=words):
            READERS[name](path)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@each_format
def test_a_member_that_claims_a_huge_shape_is_not_allocated(tmp_path, name):
    _, stored, members = parts(name)
    key, claim = next(iter(stored)), {"descr": "<f4", "fortran_order": False, "shape": (2**30,)}
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), claim)
    path = zipped(tmp_path / "x.npz", members | {f"{key}.npy": out.getvalue()})
    assert_refused_lightly(name, path, "is not the .* that its header lists")


def test_a_member_that_unpacks_to_more_than_it_claims_is_not_unpacked(tmp_path):
    members = parts("starts")[2]
    padded = members | {"qpos.npy": members["qpos.npy"] + bytes(16 << 20)}
    path = zipped(tmp_path / "x.npz", padded, zipfile.ZIP_DEFLATED)
    assert_refused_lightly("starts", path, r"qpos is not the float64\[2, 1\]")
    path = zipped(tmp_path / "x.npz", members, zipfile.ZIP_BZIP2)
    assert_refused_lightly("starts", path, "a method other than deflate")


def test_an_archive_larger_than_memory_is_refused_unopened(tmp_path, monkeypatch):
    mr.StartBank(np.zeros((2, 1 << 20))).save(tmp_path / "starts.npz")
    mr.Buffer.like(Model(1, 2).play("."), 1 << 20).save(tmp_path / "buffer.npz", compress=True)
    monkeypatch.setattr(memory, "_free_on_host", lambda: 8 << 20)
    assert_refused_lightly("starts", tmp_path / "starts.npz", r"needs .*\(16.0 MiB\), but")
    assert_refused_lightly("buffer", tmp_path / "buffer.npz", r"needs .*\(20.0 MiB\), but")


def test_a_header_over_the_limit_is_neither_written_nor_read(tmp_path, monkeypatch):
    bank = mr.StartBank([[0]], instructions=["x" * 1000])
    bank.save(tmp_path / "before.npz")
    monkeypatch.setattr(archive, "MAX_HEADER_BYTES", 1000)
    with pytest.raises(mr.InputError, match="the limit is 1,000"):
        bank.save(tmp_path / "after.npz")
    assert_refused_lightly("starts", tmp_path / "before.npz", "over the limit of 1,000 bytes")
