"""Saving and loading buffers."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from buffer_model import Model, assert_same
from keep_files import KEPT

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.support import archive, memory
from mjxroll.support.errors import InputError

KEY = jax.random.key(0)

FORMAT_1 = KEPT["buffer"]


class Reading(NamedTuple):
    angle: jax.Array


def filled():
    """A prioritised buffer that has wrapped, with its model."""
    model, buffer = Model(2, 37), Buffer.like(Model(2, 37).play(".", "."), 37, alpha=0.5)
    for _ in range(8):
        buffer = buffer.add(model.play("......", ".tx.rc"))
    return model, buffer


def nested(obs):
    """A trajectory of `obs`, and a buffer for it whose observations are not zero."""
    traj = Model(2, 3).play(".", ".").replace(obs=obs, next_obs=obs)
    buffer = Buffer.like(traj, 3)
    stored = jax.tree.map(lambda leaf: jnp.concatenate([leaf] * 3, axis=1), obs)
    return traj, dataclasses.replace(buffer, _ring=buffer._ring._replace(obs=stored))


@pytest.mark.parametrize("compress", [False, True])
def test_a_loaded_buffer_samples_and_grows_as_the_original(tmp_path, compress):
    model, buffer = filled()
    buffer.save(tmp_path / "replay.npz", compress=compress)
    loaded = Buffer.load(tmp_path / "replay.npz")
    assert_same(loaded, buffer)
    traj = model.play("......", "......")
    assert_same(*(each.add(traj).sample(KEY, 4096, 3) for each in (loaded, buffer)))


def test_containers_and_unusual_dtypes_come_back_from_the_path_alone(tmp_path):
    ones = np.ones((2, 1, 2))
    obs = {
        "z": [ones.astype(jnp.bfloat16), (ones.astype(np.uint8), None)],
        "a/b": {3: ones.astype(bool), 1: jax.random.split(KEY, (2, 1))},
    }
    _, buffer = nested(obs)
    buffer.save(tmp_path / "replay.npz")
    assert_same(Buffer.load(tmp_path / "replay.npz"), buffer)


def test_a_class_of_container_comes_back_from_like(tmp_path):
    traj, buffer = nested(Reading(np.ones((2, 1), np.float32)))
    path = tmp_path / "replay.npz"
    buffer.save(path)
    assert_same(Buffer.load(path, like=traj), buffer)
    with pytest.raises(InputError, match=r"keeps obs in a Reading.*like=traj"):
        Buffer.load(path)
    with pytest.raises(InputError, match=r"differ at obs\.angle"):
        Buffer.load(path, like=nested(Reading(np.ones((2, 1, 2), np.float32)))[0])


def test_a_file_of_64_bit_numbers_is_not_narrowed_in_silence(tmp_path):
    with jax.enable_x64(True):
        nested(np.ones((2, 1)))[1].save(tmp_path / "replay.npz")
    with pytest.raises(InputError, match=r"holds obs as float64.*jax_enable_x64"):
        Buffer.load(tmp_path / "replay.npz")


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "replay.npz"
    path.write_text("precious")
    buffer = Buffer.load(FORMAT_1)
    with pytest.raises(InputError, match="already exists"):
        buffer.save(path)
    assert path.read_text() == "precious"
    buffer.save(path, overwrite=True)
    assert_same(Buffer.load(path), buffer)
    assert list(tmp_path.iterdir()) == [path]


def test_a_traced_or_donated_buffer_is_not_saved(tmp_path):
    buffer = Buffer.load(FORMAT_1)
    with pytest.raises(InputError, match="cannot run under jit"):
        jax.jit(lambda buffer: buffer.save(tmp_path / "replay.npz"))(buffer)
    jax.jit(lambda buffer: buffer, donate_argnums=0)(buffer)
    with pytest.raises(InputError, match="was donated"):
        buffer.save(tmp_path / "replay.npz")
    assert not list(tmp_path.iterdir())


def test_a_missing_or_cut_off_file_is_refused(tmp_path):
    path = tmp_path / "replay.npz"
    with pytest.raises(InputError, match="There is no file"):
        Buffer.load(path)
    path.write_bytes(FORMAT_1.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        Buffer.load(path)


@pytest.mark.parametrize(
    ("kind", "version", "header_changes", "array_changes", "words"),
    [
        ("recording", 1, {}, {}, "holds a recording, not a buffer"),
        ("buffer", 2, {}, {}, "format 2.*Upgrade mjxroll"),
        ("buffer", 1, {"leaves": {}}, {}, "damaged .its header"),
        ("buffer", 1, {"num_envs": "two"}, {}, "damaged .its header"),
        ("buffer", 1, {}, {"marks.0": np.zeros(3)}, "damaged .its header"),
        ("buffer", 1, {}, {"slots.0": np.zeros(3)}, r"damaged .'slots\.0'"),
        ("buffer", 1, {}, {"obs.1": np.zeros(3)}, r"damaged .'obs\.1'"),
        ("buffer", 1, {"alpha": None}, {}, r"damaged .'highest\.0'"),
        ("buffer", 1, {}, {"cursor.0": np.int32([0, 37])}, "cursor.0 holds values that are"),
    ],
)
def test_a_foreign_newer_or_damaged_file_is_refused(
    tmp_path, kind, version, header_changes, array_changes, words
):
    header, arrays = archive.load_archive(FORMAT_1, "buffer", 1)
    path = tmp_path / "replay.npz"
    archive.save_archive(path, kind, version, header | header_changes, arrays | array_changes)
    with pytest.raises(InputError, match=words):
        Buffer.load(path)


def test_a_file_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    needed = Buffer.load(FORMAT_1).nbytes
    monkeypatch.setattr(memory, "_free_on_host", lambda: 100)
    with pytest.raises(InputError, match=f"needs {needed:,} bytes"):
        Buffer.load(FORMAT_1)
