"""Recordings on disk."""

import shutil
import zipfile

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from keep_files import model_with_assets, still
from render_helpers import (
    SMALL,
    names_in,
    renderer_fixture,  # noqa: F401
    table_env,
    table_recording,
    table_run,
)

from mjxroll import Renderer
from mjxroll.data.recording.recording import Recording
from mjxroll.support.archive import load_archive, save_archive
from mjxroll.support.errors import InputError

CLOTH = """
<mujoco><worldbody>
  <flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2">
    <edge equality="true"/>
  </flexcomp>
</worldbody></mujoco>
"""


@pytest.fixture
def saved(tmp_path):
    table_recording().save(tmp_path / "run.npz")
    return tmp_path / "run.npz"


def rewrite(path, version=1, change=None):
    header, arrays = load_archive(path, "recording", 1)
    if change:
        change(header, arrays)
    save_archive(path, "recording", version, header, arrays, overwrite=True)


def test_a_loaded_recording_has_the_same_episodes(saved):
    before, after = table_recording(), Recording.load(saved)
    assert after.describe() == before.describe()
    for name in ("qpos", "scene", "obs", "action", "reward", "reward_terms"):
        old, new = (getattr(r.episode(2, 1, settling=True), name) for r in (before, after))
        chex.assert_trees_all_equal(old, new)


def test_numpy_reads_a_recording_with_no_pickle(saved):
    with np.load(saved, allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file if name != "header.json")
        assert file["episodes/length"].tolist() == [e.length for e in table_recording()]


@pytest.mark.parametrize("moved", [False, True], ids=["nominal", "mesh moved per env"])
def test_a_recording_looks_the_same_with_no_asset_files_and_under_another_mujoco(
    tmp_path, monkeypatch, renderer, moved
):
    source = tmp_path / "source"
    source.mkdir()
    model = model_with_assets(source)
    turned = np.tile([0.8, 0.0, 0.0, 0.6], (model.ngeom, 1))
    recording = still(model, {"geom_quat": turned} if moved else {})
    options = {"width": 160, "height": 120, "renderer": renderer}
    expected = Renderer(recording, **options).render(recording[0]).astype(int)

    recording.save(tmp_path / "once.npz")
    shutil.rmtree(source)
    monkeypatch.setattr(mujoco, "__version__", "99.0.0")
    Recording.load(tmp_path / "once.npz").save(tmp_path / "twice.npz")
    loaded = Recording.load(tmp_path / "twice.npz")
    found = Renderer(loaded, **options).render(loaded[0])
    assert expected.std() > 20
    assert (np.abs(found - expected) > 3).mean() < 0.002
    assert loaded.model.geom("wedge").id == model.geom("wedge").id


def test_flexes_are_kept_and_their_loss_under_another_mujoco_is_announced(tmp_path, monkeypatch):
    still(mujoco.MjModel.from_xml_string(CLOTH)).save(tmp_path / "cloth.npz")
    assert Recording.load(tmp_path / "cloth.npz").model.nflex == 1
    with Renderer(Recording.load(tmp_path / "cloth.npz"), **SMALL) as renderer:
        assert (renderer.render(np.zeros(27), mode="segmentation") == 0).any()
    monkeypatch.setattr(mujoco, "__version__", "99.0.0")
    with pytest.warns(UserWarning, match="flexes and skins"):
        assert Recording.load(tmp_path / "cloth.npz").model.nq == 27


def test_any_names_and_dtypes_of_extras_survive(tmp_path):
    traj = table_run()[1]
    keys = jax.random.split(jax.random.key(0), traj.reward.shape)
    extras = {"../a/b": {"%2F é": traj.reward.astype(jnp.bfloat16)}, "key": keys}
    Recording(table_env(), traj.replace(extras=extras)).save(tmp_path / "x.npz")
    episode = Recording.load(tmp_path / "x.npz").best()
    np.testing.assert_allclose(episode.extras["../a/b"]["%2F é"], episode.reward, rtol=0.01)
    assert episode.extras["key"].shape == (4, 2)
    with zipfile.ZipFile(tmp_path / "x.npz") as archive:
        assert not any(".." in name for name in archive.namelist())


def test_what_could_not_be_loaded_again_is_not_recorded():
    traj = table_run()[1]
    with pytest.raises(InputError, match="'steps/extras/note': not an array that a recording"):
        Recording(table_env(), traj.replace(extras={"note": np.full(traj.reward.shape, "text")}))


def test_a_cut_off_file_says_so(saved):
    saved.write_bytes(saved.read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        Recording.load(saved)


def test_a_newer_format_says_so(saved):
    rewrite(saved, version=2)
    with pytest.raises(InputError, match=r"format 2.*Upgrade mjxroll"):
        Recording.load(saved)


@pytest.mark.parametrize(
    "change",
    [
        lambda header, arrays: arrays.pop("poses/qpos"),
        lambda header, arrays: arrays.pop("model/geom_size"),
        lambda header, arrays: header.pop("dt"),
        lambda header, arrays: arrays.update({"steps/action": arrays["steps/action"][1:]}),
        lambda header, arrays: arrays.pop("model/geom_rgba"),
        lambda header, arrays: arrays["model/geom_matid"].fill(7),
        lambda header, arrays: arrays["episodes/env"].fill(3),
        lambda header, arrays: header.update(dt=0),
    ],
)
def test_a_file_with_parts_missing_says_that_it_is_damaged(saved, change):
    rewrite(saved, change=change)
    with pytest.raises(InputError, match="is damaged"):
        Recording.load(saved)


def test_saving_refuses_a_taken_name_and_another_suffix(saved):
    with pytest.raises(InputError, match="already exists"):
        table_recording().save(saved)
    with pytest.raises(InputError, match=r"saved as \.npz"):
        table_recording().save(saved.with_suffix(".mp4"))


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    old = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        table_recording().save(saved, overwrite=True)
    assert saved.read_bytes() == old and names_in(saved.parent) == ["run.npz"]
