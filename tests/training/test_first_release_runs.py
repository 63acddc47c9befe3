"""A run of the first release survives a corrected model, and its export states nothing false."""

import warnings

import numpy as np
import pytest
from learn_helpers import Idle

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.env.building.probe import probe
from mjxroll.training import run_files
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.deployment.stored_metadata import stored_deployment
from mjxroll.training.provenance import facts, first_release

ARM = """<mujoco><compiler angle="radian"/><worldbody><body name="arm">
  <joint name="a" range="-1 1" armature="1"/><geom size=".1" mass="1"/>
  <body name="tool" pos="1 0 0"><geom size=".1"/></body>
  <body pos="0 1 0"><joint name="b"/><geom size=".1"/></body>
</body></worldbody></mujoco>"""
FUSED = ARM.replace("<compiler", '<compiler fusestatic="true"')
COUPLED = ARM.replace(
    "</mujoco>", '<equality><joint joint1="b" joint2="a" polycoef=".3 1"/></equality></mujoco>'
)
CLOTH = ARM.replace(
    "</worldbody>",
    """<geom name="floor" type="plane" size="1 1 1" pos="0 0 -1"/>
    <flexcomp name="rope" type="grid" count="2 1 1" spacing=".1 .1 .1" dim="1" pos="3 0 1">
    <edge equality="true"/></flexcomp></worldbody>""",
)
SERVO = {"type": "position", "kp": 1, "gear": 4}
CUT_SHORT = {**SERVO, "ctrlrange": [-1, 1]}  # what that release made of SERVO
PPO = mr.PPO(
    num_envs=4, rollout_steps=2, minibatches=1, epochs=1, hidden=(), normalize_returns=False
)
QUIET = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}


def geared(model=ARM, servo=SERVO):
    return mr.Scene(model, add_actuators={"a": servo})


@pytest.mark.parametrize(
    ("trained", "scene", "terms", "correction"),
    [
        (lambda x: geared(x, CUT_SHORT), geared, {}, "actuator_ctrlrange"),
        (lambda x: x, lambda x: x, {"metrics": {"x": T.height("tool")}}, "fixed links"),
    ],
)
def test_a_correction_is_told_from_an_edit(trained, scene, terms, correction):
    def differences(model):
        return first_release.differences(record, probe(mr.Task(scene(model), **terms), "native")[0])

    model = probe(mr.Task(trained(FUSED)), "native")[0].compiled.model
    record = {"backend": "native", "model_facts": facts.of_model(model)}
    edits, (corrected,) = differences(FUSED)
    assert not edits and correction in corrected
    assert "body_mass" in differences(FUSED.replace('mass="1"', 'mass="2"'))[0][0]


@pytest.mark.parametrize(
    ("scene", "corrections"),
    [
        (COUPLED, ["coupled"]),
        (COUPLED.replace(".3 1", "0 1"), []),
        (mr.Scene(CLOTH, collisions={"arm_geom0": "tool_geom0", "floor": "rope"}), ["flexes"]),
        (mr.Scene(CLOTH, collisions={".*": ".*"}), []),
    ],
)
def test_a_correction_that_changes_no_checksum_is_named(scene, corrections):
    setup = probe(mr.Task(scene), "native")[0]
    record = {"backend": "native", "model_facts": facts.of_model(setup.compiled.model)}
    edits, corrected = first_release.differences(record, setup)
    assert not edits and [clause.split()[0] for clause in corrected] == corrections


def as_first_release(run):
    record = run_files.read_json(run.path / run_files.RECORD)
    del record["fingerprints"], record["learner_class"], record["deployment"]["action_terms"]
    run_files.write_json(run.path / run_files.RECORD, record)
    return mr.Run(run.path)


def test_a_corrected_model_is_resumed_and_recorded_once_it_has_been_trained_on(tmp_path):
    def train(env, steps):
        return mr.train(env, tmp_path, learner=PPO, steps=steps, resume=True, **QUIET)

    events = {"reach": T.at_startup(T.randomize("actuator_ctrlrange", scale=(1.0, 1.0)))}
    old, new = (
        mr.Env(mr.Task(geared(servo=servo), events=events, episode_seconds=0.01))
        for servo in (CUT_SHORT, SERVO)
    )
    before = as_first_release(train(old, 8))._record
    with pytest.warns(UserWarning) as caught:
        assert train(new, 8)._record == before
        run = train(new, 16)
    said = " ".join(str(warning.message) for warning in caught)
    assert "model now differs" in said and "keeps them from [-1.0] to [1.0]" in said
    assert "fingerprints" in run._record and run.policy()._architecture.high == (1.0,)
    ranges = checkpoints.per_env_model(checkpoints.latest(tmp_path))["actuator_ctrlrange"]
    np.testing.assert_array_equal(ranges, np.tile([-4, 4], (4, 1, 1)))


@pytest.fixture(scope="module")
def of_variants(tmp_path_factory):
    def variant(default):
        keyframe = f'<keyframe><key qpos="{default} 0"/></keyframe></mujoco>'
        return ARM.replace("</mujoco>", keyframe).replace('mass="1"', f'mass="{1 + default}"')

    servos = {"a": CUT_SHORT, "b": {"type": "motor", "ctrlrange": [-1, 1]}}
    task = mr.Task(
        mr.Scene(variants=[variant(0.1), variant(0.2)], add_actuators=servos),
        actions={"a": T.position_action("a"), "b": T.ctrl("b", normalized=True)},
        events={"reach": T.randomize("actuator_ctrlrange", "b", scale=(0.1, 0.2))},
    )
    with pytest.warns(UserWarning, match="cuts targets short"):
        run = mr.train(
            task,
            tmp_path_factory.mktemp("run"),
            learner=Idle(**PPO._as_mapping()),
            steps=8,
            **QUIET,
        )
    run = as_first_release(run)
    entries = run._record["deployment"]["actions"]
    for entry, target in zip(entries, ("position", "ctrl"), strict=True):
        entry |= {"target": target, "scale": [1], "offset": [0.1], "clip": None}
    return run


def test_one_envs_model_is_not_taken_for_that_of_all(of_variants):
    with pytest.warns(UserWarning, match="states no formula") as caught:
        assert [x["target"] for x in stored_deployment(of_variants)["actions"]] == [None, None]
    assert "default pose" in str(caught[0].message) and "ctrlrange" in str(caught[1].message)


@pytest.mark.parametrize(
    ("scene", "target"),
    [(geared(servo=CUT_SHORT), "position"), (geared(), None), (geared("gone.xml"), None)],
)
def test_targets_that_a_gear_cut_short_are_not_stated(of_variants, scene, target, monkeypatch):
    tree = {"model": scene.model, "add_actuators": dict(scene.add_actuators)}
    task = {"tree": {"version": 1, "model": tree}, "module_folders": {}, "written_in": "."}
    trained = facts.of_model(geared(servo=CUT_SHORT).build()[0].compile())
    monkeypatch.setitem(of_variants._record, "task", task)
    monkeypatch.setitem(of_variants._record, "model_facts", trained)
    with warnings.catch_warnings(action="ignore"):
        assert stored_deployment(of_variants)["actions"][0]["target"] == target
