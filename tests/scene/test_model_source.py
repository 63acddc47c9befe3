"""Every way to name a model, and what is said when one is wrong."""

import sys

import mujoco
import numpy as np
import pytest

from mjxroll.scene.loading.model_source import compile_model, is_path, load_model
from mjxroll.support.errors import InputError

XML = """<mujoco>
  <worldbody>
    <body name="café"><freejoint/><geom size="0.1" mass="2"/></body>
  </worldbody>
</mujoco>"""


def mass_of(source):
    model = load_model(source)
    return (compile_model(model) if isinstance(model, mujoco.MjSpec) else model).body("café").mass


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", XML.encode()),
        ("A.XML", XML.encode()),
        ("a.mjcf", XML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.xml", XML.encode("utf-16")),
        ("a.xml", f'<?xml version="1.0" encoding="ISO-8859-1"?>{XML}'.encode("latin-1")),
    ],
    ids=["plain", "upper-case", "bom-crlf", "utf-16", "latin-1"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert mass_of(tmp_path / name) == mass_of(str(tmp_path / name)) == 2


def test_text_and_saved_models_load(tmp_path):
    spec = mujoco.MjSpec.from_string(XML)
    mujoco.mj_saveModel(spec.compile(), str(tmp_path / "a.mjb"))
    spec.encode(str(tmp_path / "a.mjz"))
    assert mass_of(f"\n{XML}") == mass_of(tmp_path / "a.mjb") == mass_of(tmp_path / "a.mjz") == 2


def test_objects_are_copied():
    spec = mujoco.MjSpec.from_string(XML)
    model = spec.compile()
    load_model(spec).option.timestep = load_model(model).opt.timestep = 1
    assert spec.option.timestep == model.opt.timestep == 0.002


def test_includes_are_found_after_the_working_folder_changes(tmp_path, monkeypatch):
    (tmp_path / "part.xml").write_text(XML, encoding="utf-8")
    (tmp_path / "all.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    monkeypatch.chdir(tmp_path)
    spec = load_model("all.xml")
    monkeypatch.chdir(tmp_path.parent)
    assert mass_of(spec) == 2


@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_a_total_mass_gives_the_masses_that_mujoco_gives():
    xml = XML.replace("<worldbody>", '<compiler settotalmass="9"/><worldbody>').replace(
        "</worldbody>", '<body><joint/><geom type="box" size="0.1 0.2 0.1"/></body></worldbody>'
    )
    ours, theirs = compile_model(load_model(xml)), compile_model(mujoco.MjSpec.from_string(xml))
    np.testing.assert_allclose(ours.body_mass, theirs.body_mass)
    np.testing.assert_allclose(ours.body_inertia, theirs.body_inertia)


@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_a_total_mass_leaves_an_aligned_free_body_where_mujoco_puts_it():
    xml = """<mujoco><compiler settotalmass="9" alignfree="true"/><worldbody>
      <body pos="0 0 1"><freejoint/><geom size="0.1" pos="0.1 0.2 0.3"/></body>
    </worldbody></mujoco>"""
    ours, theirs = compile_model(load_model(xml)), compile_model(mujoco.MjSpec.from_string(xml))
    np.testing.assert_allclose(ours.qpos0, theirs.qpos0)
    np.testing.assert_allclose(ours.geom_pos, theirs.geom_pos, atol=1e-12)


def test_only_files_are_paths():
    assert all(map(is_path, ["a.xml", r"C:\robots\a.xml"]))
    assert not any(map(is_path, [XML, "menagerie://unitree_go1", "package://a/b.xml"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (XML.replace("</body>", ""), r"line \d: malformed XML"),
        (XML.replace("mass=", "weight="), "line 3: .*weight"),
        (XML.replace("0.1", "0"), "line 3: size 0 must be positive"),
        ('<mujoco><asset><mesh file="gone.stl"/></asset></mujoco>', r"gone\.stl.*meshdir"),
    ],
    ids=["empty", "unclosed", "attribute", "value", "mesh"],
)
def test_a_broken_file_is_named_and_mujoco_stays_quiet(
    tmp_path, monkeypatch, capfd, content, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "robot.xml").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=rf"robot\.xml.*{message}"):
        load_model("robot.xml")
    assert capfd.readouterr() == ("", "")
    assert [file.name for file in tmp_path.iterdir()] == ["robot.xml"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "is not a model"),
        ("package://mjxroll/models/cartpol.xml", r"Did you mean 'cartpole\.xml'"),
        ("package://mjxroll/models", "is a folder"),
        ("package://mjxroll/__init__.py", "not a model file"),
        ("package://no_such_package/a.xml", "not installed"),
        ("ftp://robots/a.xml", "the only URLs are"),
    ],
)
def test_a_wrong_source_gets_the_fix(source, message):
    with pytest.raises(InputError, match=message):
        load_model(source)


def test_menagerie_robots_load_by_name(tmp_path, monkeypatch):
    pytest.importorskip("mujoco_menagerie")
    (tmp_path / "unitree_go1").mkdir()
    (tmp_path / "unitree_go1/scene.xml").write_text(XML, encoding="utf-8")
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    assert mass_of("menagerie://unitree_go1/scene") == 2
    with pytest.raises(InputError, match="Did you mean 'unitree_go1'"):
        load_model("menagerie://unitree_go1x")
    with pytest.raises(InputError, match="Did you mean 'scene'"):
        load_model("menagerie://unitree_go1/scen")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_menagerie", None)
    with pytest.raises(InputError, match="pip install mujoco-menagerie"):
        load_model("menagerie://unitree_go1")
