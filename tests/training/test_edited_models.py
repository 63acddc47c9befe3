"""A run notices every edit of its model's physics, and none that changes only pictures."""

import re
import shutil
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
from learn_helpers import write_task
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.env.building.probe import probe
from mjxroll.training import run_files
from mjxroll.training.provenance import fingerprints, model_record

pytestmark = pytest.mark.filterwarnings("ignore:The joint .a. mimics")
KEPT = Path(__file__).parents[1] / "kept" / "run_format_1"
RIG = """<mujoco>
  <asset>
    <hfield name="ground" nrow="2" ncol="2" size="1 1 .1 .1" elevation="0 .5 1 .2"/>
    <mesh name="wedge" vertex="0 0 0  .1 0 0  0 .2 0  0 0 .3"/>
    <texture name="tiles" type="2d" builtin="checker" width="4" height="4" rgb1="1 0 0"/>
    <material name="paint" texture="tiles" specular=".2"/>
  </asset>
  <worldbody>
    <light pos="0 0 3"/><camera name="eye" pos="0 0 2"/>
    <geom name="ground" type="hfield" hfield="ground" material="paint" pos="0 0 -1"/>
    <site name="left" pos="0 1 1"/><site name="right" pos="0 -1 1"/>
    <body name="arm" pos="0 0 1">
      <joint name="a" axis="0 1 0" range="-60 60" actuatorfrcrange="-1 1"/>
      <geom name="arm" type="mesh" mesh="wedge" rgba="1 1 0 1" group="1"/>
      <site name="tip" pos=".1 0 0"/>
      <body pos=".5 0 0"><joint name="b" axis="0 1 0"/><geom name="hand" size=".02"/></body>
    </body>
    <flexcomp name="rope" type="grid" count="2 1 1" spacing=".1 .1 .1" dim="1" pos="3 0 1">
      <edge equality="true"/>
    </flexcomp>
  </worldbody>
  <contact><pair geom1="hand" geom2="ground" friction="1 1"/></contact>
  <equality><joint joint1="a" joint2="b"/></equality>
  <tendon><spatial stiffness="3"><site site="left"/><site site="tip"/></spatial></tendon>
  <actuator><motor joint="a"/></actuator>
  <sensor><jointpos joint="a"/></sensor>
  <keyframe><key name="home"/></keyframe>
</mujoco>"""


def record(model, **task):
    return model_record.of(probe(mr.Task(model, **task), "native")[0])


def edits(old, new):
    certain, doubtful = model_record.differences(old, new)
    return "; ".join(certain + doubtful)


@pytest.fixture(scope="module")
def rig():
    return record(RIG)


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ('actuatorfrcrange="-1 1"', 'actuatorfrcrange="-9 9"', "jnt_actfrcrange has changed"),
        ('stiffness="3"', 'stiffness="3.001"', "tendon_stiffness"),
        ('friction="1 1"', 'friction="1 .9"', "pair_friction"),
        ("<contact>", '<contact><exclude body1="world" body2="arm"/>', "exclude_signature had 0"),
        ("0 .5 1 .2", "0 .5 1 .21", "hfield_data"),
        ("0 0 .3", "0 0 .301", "mesh_vert"),
        ('<jointpos joint="a"/>', '<jointvel joint="a"/>', "sensor_type"),
        ("<asset>", '<option noslip_iterations="2"/><asset>', "noslip_iterations was 0"),
        (
            '"left" pos="0 1 1"/><site name="right"',
            '"right" pos="0 1 1"/><site name="left"',
            "wrap_objid",
        ),
    ],
)
def test_an_edit_of_the_xml_is_named(rig, old, new, name):
    assert old in RIG and name in edits(rig, record(RIG.replace(old, new)))


def test_every_float_array_and_option_that_mujoco_lists_is_noticed(rig):
    setup = probe(mr.Task(RIG), "native")[0]
    model, edited = setup.compiled.model, set()
    for owner in (model, model.opt):
        for name in (name for name in dir(owner) if not name.startswith("_")):
            value = getattr(owner, name)
            if isinstance(value, np.ndarray) and value.size and value.dtype.kind == "f":
                value.flat[-1] += 0.01 * (1 + abs(value.flat[-1]))
            elif owner is not model:
                setattr(owner, name, value + 1)
            else:
                continue
            edited.add(name)
    missed = edited - set(re.findall(r"the model's (\w+)", edits(rig, model_record.of(setup))))
    for_pictures = {name for name in missed if name.startswith(("cam_", "light_", "mat_"))}
    assert {name for name in missed - for_pictures if not name.endswith("_rgba")} == {
        "bvh_aabb",
        "mesh_normal",
        "tendon_width",
    }


def test_edits_of_pictures_and_a_terms_own_sensors_are_no_difference(rig):
    edited = RIG
    for old, new in {
        'rgba="1 1 0 1" group="1"': 'rgba="0 0 1 .5" group="2" material="paint"',
        'rgb1="1 0 0"': 'rgb1="0 1 0"',
        'width="4"': 'width="8"',
        'specular=".2"/>': 'specular=".9"/><material name="new"/>',
        '<light pos="0 0 3"/>': '<light pos="1 0 3"/><light/><camera name="second"/>',
        'name="eye" pos="0 0 2"': 'name="eye" pos="1 0 2" fovy="20"',
        'stiffness="3"': 'stiffness="3" width=".02"',
        '<site name="right"': '<site name="renamed"',
        "<asset>": '<statistic extent="9"/><visual><map znear=".2"/></visual><asset>',
    }.items():
        assert old in edited
        edited = edited.replace(old, new)
    assert edits(rig, record(edited)) == ""

    @mr.term
    def pushed(s):
        return s.bodies("arm").cfrc_ext.sum()

    setup = probe(mr.Task(RIG, rewards={"pushed": pushed()}), "native")[0]
    assert setup.compiled.model.nsensor == 2 and edits(rig, model_record.of(setup)) == ""


def test_what_a_sensor_sees_is_not_only_a_picture():
    sensors = '<sensor><camprojection site="tip" camera="eye"/><rangefinder site="tip"/>'
    seeing = RIG.replace("<sensor>", sensors)
    edited = seeing.replace('pos="0 0 2"', 'pos="0 0 3"').replace("1 1 0 1", "1 1 0 0")
    found = edits(record(seeing), record(edited))
    assert "cam_pos has changed" in found and "invisible geoms" in found


def test_swapped_names_and_a_later_variant_are_noticed():
    sites = '<mujoco><worldbody><site name="{}" pos="1 0 0"/><site name="{}"/></worldbody></mujoco>'
    found = edits(record(sites.format("a", "b")), record(sites.format("b", "a")))
    assert "the name 'a' now belongs to another site" in found

    ball = (
        '<mujoco><worldbody><body><joint damping="{}"/><geom size="1"/></body></worldbody></mujoco>'
    )
    first, *others = (
        record(mr.Scene(variants=[ball.format(damping) for damping in dampings]))
        for dampings in ((1, 2), (1, 2), (1, 3), (1, 1), (1, 2, 2))
    )
    assert ["dof_damping" in edits(first, other) for other in others] == [False, True, True, True]


def test_one_cell_of_a_large_array_is_noticed_and_rounding_is_not():
    def differs(old, new):
        records = ({"arrays": {"x": fingerprints._fingerprint(x)}, "names": {}} for x in (old, new))
        return any(fingerprints.differences(*records))

    rng = np.random.default_rng(0)
    heights = rng.random(1_000_000)
    edited = heights.copy()
    edited[654_321] *= 1.001
    assert differs(heights, edited) and not differs(heights, np.float32(heights))
    limits = np.array([[1e10, np.inf], [1e-5, 0]])
    assert differs(limits, limits * [[1], [1.01]]) and differs(limits, limits[::-1])
    assert not differs(limits, np.pad(limits, [(0, 0), (0, 3)]) + 1e-15)
    assert differs(np.array([2**30, 0]), np.array([2**30 + 1, 0]))
    assert not differs(np.zeros(3), np.full(3, 1e-17))
    # Runs store these, so they must be the same in every version.
    assert fingerprints._fingerprint(np.array([[0.5, -2.0]])) == "1 -18.53265004"
    assert fingerprints._fingerprint(np.array([0, 7])) == "2 673293854"


def test_one_entry_of_a_large_argument_or_of_the_starts_is_noticed():
    def of(table):
        ball = '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
        return record(ball, commands={"goal": T.constant(table[:, 0])}, starts=mr.StartBank(table))

    table = np.linspace(1, 2, 20_000)[:, None]
    edited = table.copy()
    edited[777] += 1e-3
    assert edits(of(table), of(edited)).split("; ") == [
        "the starts' qpos has changed",
        "commands.goal.value has changed",
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    other = {"backend_options": {"mjx": {"iterations": 3}}}
    mr.train(write_task(folder), folder / "run", overrides=other, progress=False)
    return folder


@pytest.fixture
def project(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project")


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_resuming_refuses_an_edit_and_takes_new_colours_and_new_fields(project):
    def as_if_older(content):
        del content["fingerprints"]["arrays"]["the model's jnt_margin"]
        content["fingerprints"]["arrays"]["the model's jnt_retired"] = "2 0.5"
        return content

    file, options = project / "run/run.json", {"resume": True, "progress": False}
    run_files.write_json(file, as_if_older(run_files.read_json(file)))
    replace_in(project / "puck.xml", 'mass="1"', 'mass="1" rgba="1 0 0 1"')
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        mr.train(None, project / "run", **options)
    replace_in(project / "puck.xml", 'name="x" axis', 'name="x" actuatorfrcrange="-1 1" axis')
    with pytest.raises(mr.InputError, match=r"jnt_actfrcrange has changed\. Undo the edit"):
        mr.train(None, project / "run", **options)


def test_rebuilding_the_task_warns_of_an_edit_but_not_of_what_was_asked_for(project, cli):
    run, slower = mr.Run(project / "run"), {"model.options.gravity": [0, 0, -1]}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert run.env("native", overrides=slower).model.opt.gravity[2] == -1
        elsewhere = probe(run.env("native").task, "mjx")[0]
        env = types.SimpleNamespace(_setup=elsewhere, backend="mjx", task=elsewhere.task)
        model_record.warn_if_edited(run.path, run._record, env, None)
    replace_in(project / "puck.xml", 'mass="1"', 'mass="2"')
    with pytest.warns(UserWarning, match="a different model.*body_mass has changed") as said:
        run.env("native", overrides=slower)
    assert "gravity" not in str(said[0].message)
    for command in (
        ("eval", run.path, "--episodes", 1, "--task", project / "puck.yaml"),
        ("rollout", project / "puck.yaml", "--policy", run.path, "--steps", 1),
    ):
        code, _, errors = cli(*command)
        assert code == 0 and errors.count("body_mass has changed") == 1


def test_a_run_of_the_first_release_notices_what_it_noted(tmp_path):
    project = shutil.copytree(KEPT, tmp_path / "project")
    replace_in(project / "puck.xml", 'mass="1"', 'mass="2"')
    mr.StartBank(np.zeros((3, 2)), ids=[7, 8, 9]).save(project / "starts.npz", overwrite=True)
    with pytest.warns(UserWarning, match="model's body_mass was.*the starts' qpos was"):
        mr.Run(project / "ppo").env("native")
