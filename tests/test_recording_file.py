"""Recordings on disk."""

import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from PIL import Image
from render_helpers import (
    SMALL,
    coloured,
    names_in,
    renderer_fixture,  # noqa: F401
    table_env,
    table_recording,
    table_run,
)

from mjxroll.data.recording import Recording
from mjxroll.errors import InputError
from mjxroll.files import load_archive, save_archive
from mjxroll.render import Renderer
from mjxroll.trajectory import Trajectory

ASSETS = """
<mujoco>
  <compiler passthrough="textures"/>
  <visual><global fovy="30"/><headlight ambient=".3 .2 .1"/></visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0 0 1" rgb2="1 1 1" width="16"/>
    <texture name="picture" type="2d" file="picture.png"/>
    <material name="picture" texture="picture" texrepeat="3 3"/>
    <mesh name="wedge" file="wedge.obj"/>
    <hfield name="hill" nrow="2" ncol="3" size=".5 .5 .4 .1" elevation="0 1 0 1 .3 0"/>
  </asset>
  <worldbody>
    <light pos="0 -2 3" dir="0 1 -1" diffuse="1 .7 .7"/>
    <camera name="follow" mode="targetbody" target="arm" pos="1 -3 2" fovy="40"/>
    <geom type="plane" size="2 2 .1" material="picture"/>
    <geom type="hfield" hfield="hill" pos="-1 0 0"/>
    <site name="anchor" pos="1 0 1.2" size=".08" rgba="1 1 0 1"/>
    <body name="arm" pos="0 0 .8" euler="10 20 30">
      <joint ref="25" pos=".1 0 0" axis="0 1 0"/>
      <geom name="wedge" type="mesh" mesh="wedge" material="picture" pos=".1 .2 0"/>
      <site name="hook" type="box" size=".05 .1 .05" pos="0 0 .3"/>
    </body>
  </worldbody>
  <tendon>
    <spatial width=".03" rgba="0 1 1 1"><site site="anchor"/><site site="hook"/></spatial>
  </tendon>
</mujoco>
"""
WEDGE = """v 0 0 0\nv .9 0 0\nv 0 .4 0\nv .1 .1 .6\nvt 0 0\nvt 1 0\nvt 0 1\nvt 1 1
f 1/1 3/3 2/2\nf 1/1 2/2 4/4\nf 1/1 4/4 3/3\nf 2/2 3/3 4/4\n"""
CLOTH = """
<mujoco><worldbody>
  <flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2">
    <edge equality="true"/>
  </flexcomp>
</worldbody></mujoco>
"""


def still(model, scene=None):
    """A recording of one step, of a model that no env runs."""
    qpos, yes = (model.qpos0 + 0.2)[None, None], np.ones((1, 1), bool)
    scene = {name: value[None, None] for name, value in (scene or {}).items()}
    poses = {"qpos": qpos, "next_qpos": qpos, "scene": scene, "next_scene": scene}
    traj = Trajectory(qpos, qpos, yes * 1.0, qpos, ~yes, ~yes, yes, yes, **poses)
    task = SimpleNamespace(name="")
    env = SimpleNamespace(model=model, dt=0.1, backend="", task=task, instruction=lambda _: "")
    return Recording(env, traj)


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
        jax.tree.map(np.testing.assert_array_equal, old, new)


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
    (source / "model.xml").write_text(ASSETS)
    (source / "wedge.obj").write_text(WEDGE)
    pixels = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(source / "picture.png")
    model = mujoco.MjModel.from_xml_path(str(source / "model.xml"))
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
    with pytest.warns(UserWarning, match="ray caster leaves out flexes"):
        Renderer(CLOTH, **SMALL)
    monkeypatch.setattr(mujoco, "__version__", "99.0.0")
    with pytest.warns(UserWarning, match="flexes and skins"):
        assert Recording.load(tmp_path / "cloth.npz").model.nq == 27


def test_a_recording_of_format_1_still_plays():
    recording = Recording.load(Path(__file__).parent / "data" / "recording_format_1.npz")
    best = recording.best()
    assert (len(recording), best.env, best.length, best.success) == (9, 1, 4, True)
    assert best.instruction == "Roll the ball to the right."
    frames = Renderer(recording, overlays=True, **SMALL).render(best, "front")
    assert all(coloured(frame, channel).any() for frame in frames for channel in range(3))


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


def test_a_cut_off_file_says_so(saved):
    saved.write_bytes(saved.read_bytes()[:-500])
    with pytest.raises(InputError, match="cut off"):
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
