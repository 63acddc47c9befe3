"""An exported policy's metadata says what the env does with an action, or says nothing."""

import json
import shutil

import jax
import mujoco
import numpy as np
import pytest
from learn_helpers import Idle

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.training import run_files
from mjxroll.training.deployment.metadata import deployment
from mjxroll.training.provenance import facts

FORMULA = ("target", "scale", "offset", "clip_action", "clip", "limits")
QUIET = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}
TINY = {"num_envs": 2, "rollout_steps": 4, "minibatches": 1, "epochs": 1, "hidden": ()}
SERVO, MOTOR = 'position kp="4"', "motor"


def wheels(actuators, default=0.2):
    """A wheel on its own hinge for each name, with an actuator of that name."""
    bodies = "".join(
        f'<body><joint name="{name}" actuatorfrcrange="-50 {1.5 if name == "capped" else 50}"/>'
        '<geom size=".1" contype="0"/></body>'
        for name in actuators
    )
    drives = "".join(f'<{kind} name="{name}" joint="{name}"/>' for name, kind in actuators.items())
    return f"""<mujoco><option gravity="0 0 0" timestep="0.01"/><worldbody>{bodies}</worldbody>
    <actuator>{drives}</actuator>
    <keyframe><key qpos="{f"{default} " * len(actuators)}"/></keyframe></mujoco>"""


def commanded(entry, action, position):
    """What a controller that follows the manual sends to the motor."""
    value = action[..., entry["start"] : entry["stop"]]
    value = entry["offset"] + entry["scale"] * (
        value.clip(-1, 1) if entry["clip_action"] else value
    )

    def within(value, ranges):
        low, high = np.array(ranges or [[None, None]], float).T
        return np.fmin(np.fmax(value, low), high)

    value = within(value, entry["clip"]) + (entry["target"] == "position_change") * position
    return within(value, entry["limits"])[..., 0]


def has_formula(entry):
    (stated,) = {entry[key] is not None for key in FORMULA[:4]}
    assert stated or not any(entry[key] for key in FORMULA)
    return stated


@mr.term
def halved(s, x):
    return jax.tree.map(lambda value: value / 2, x)


@mr.term
def pd(s, target, kp: float, kv: float):
    """Not the built-in term."""
    return halved.function(s, target)


# Name -> the actuator, the term, and the joint's torque as a function of the stated target.
# Every joint is at rest at 0.2.
SIMPLE = {
    "plain": (SERVO, T.position_action("plain", scale=0.5), lambda x: 4 * (x - 0.2)),
    "geared": (
        f'{SERVO} gear="-2" ctrlrange="-1 3"',
        T.position_action("geared", scale={"gea.*": 0.7}, offset=0.1, about="zero"),
        lambda x: 16 * (x - 0.2),
    ),
    "counts": (
        'general gainprm="0.02" biastype="affine" biasprm="-1 -4 0" ctrlrange="0 255"',
        T.position_action("counts"),
        lambda x: 4 * (x - 0.2),
    ),
    "clipped": (
        f'{SERVO} ctrlrange="-9 0.4"',
        T.position_action("clipped", clip={".*": (-0.3, np.inf)}, clip_action="true"),
        lambda x: 4 * (x - 0.2),
    ),
    "unclipped": (SERVO, T.position_action("unclipped", clip_action="no"), lambda x: 4 * (x - 0.2)),
    "relative": (
        f'{SERVO} ctrlrange="0.1 1"',
        T.position_action("relative", scale=0.3, about="current"),
        lambda x: 4 * (x - 0.2),
    ),
    "binned": (SERVO, T.position_action("binned", scale=0.5, bins=4), lambda x: 4 * (x - 0.2)),
    "speed": (
        'velocity kv="0.1" gear="3" ctrlrange="-6 3"',
        T.velocity_action("speed", scale=2.0),
        lambda x: 0.9 * x,
    ),
    "torque": (
        'general gainprm="2" gear="-5" ctrlrange="-0.1 1" forcerange="-9 0.8"',
        T.effort_action("torque", scale=3.0),
        lambda x: x,
    ),
    "capped": (MOTOR, T.effort_action("capped", scale=2.0), lambda x: x),
    "raw": ('motor gear="2" ctrlrange="-1 2"', T.ctrl("raw"), lambda x: 2 * x),
    "spanned": (
        'motor ctrlrange="1 5"',
        T.ctrl("spanned", normalized=True, scale=0.8, offset=0.1),
        lambda x: x,
    ),
    "looped": (
        MOTOR,
        T.pd(T.position_action("looped", scale=0.5), kp={"l.*": 7.0}, kv=0.1),
        lambda x: 7 * (x - 0.2),
    ),
    "dc": (
        MOTOR,
        T.dc_motor(T.pd(T.velocity_action("dc"), kp=0.0, kv=2.0), 40.0, 30.0),
        lambda x: 2 * x,
    ),
}
NOT_SIMPLE = {
    "smooth": (SERVO, T.smooth(T.position_action("smooth", scale={"s.*": 0.5}), share=0.2)),
    "delay": (SERVO, T.delay(T.position_action("delay", clip={"d.*y": (-1.0, 1.0)}), (1, 2))),
    "noise": (SERVO, T.noise(T.position_action("noise"), std=0.1)),
    "own.term": (SERVO, halved(T.position_action("own.term"))),
    "inside": (MOTOR, T.pd(T.smooth(T.position_action("inside")), kp={"i.*": 3.0}, kv=0.1)),
    "outside": (MOTOR, T.smooth(T.pd(T.position_action("outside"), kp=3.0, kv=0.1))),
    "late": (MOTOR, T.pd(T.delay_substeps(T.position_action("late"), 1), kp=3.0, kv=0.1)),
    "weak": (MOTOR, T.dc_motor(T.effort_action("weak"), 0.5, 10.0)),
    "ramped": (SERVO, T.position_action("ramped", scale=T.scale(T.height("world"), 0.1))),
    "bounded": (SERVO, T.position_action("bounded", about="current", clip=(0.0, 1.0))),
}


def task_of(cases, **fields):
    model = wheels({name: case[0] for name, case in cases.items()})
    return mr.Task(model, actions={name: case[1] for name, case in cases.items()}, **fields)


def entries_of(task):
    return deployment(mr.Env(task), "policy")["actions"]


def test_a_stated_formula_gives_the_torque_that_mujoco_applies():
    torques = {"policy": {"torque": T.joint_torque()}}
    env = mr.Env(task_of(SIMPLE, observations=torques))
    action = np.tile([[-3.0], [-0.6], [0.4], [3.0]], len(SIMPLE))
    action[:, env.action_bins > 0] = np.arange(4)[:, None]
    applied = env.step(env.reset(jax.random.key(0), 4), action).obs["policy"]
    entries = deployment(env, "policy")["actions"]
    for entry, (name, case), torque in zip(entries, SIMPLE.items(), applied.T, strict=True):
        stated = case[2](commanded(entry, action, 0.2))
        np.testing.assert_allclose(stated, torque, atol=1e-4, err_msg=name)
        assert entry["term"] == facts.written(case[1])


def test_a_position_target_is_what_a_biased_encoder_comes_to_read():
    task = mr.Task(
        wheels({"j": 'position kp="4" dampratio="1"'}),
        actions={"j": T.position_action(scale=0.5)},
        observations={"policy": {"read": T.joint_pos(), "true": T.joint_pos(encoder=False)}},
        events={"bias": T.randomize_encoder_bias(".*", (0.1, 0.2))},
        dt=2.0,
    )
    env, action = mr.Env(task), np.array([0.6])
    read, true = env.step(env.reset(jax.random.key(0)), action).obs["policy"].tolist()
    (entry,) = deployment(env, "policy")["actions"]
    assert commanded(entry, action, read) == pytest.approx(read, abs=1e-4) and read - true > 0.09


def test_any_other_action_has_no_formula_and_is_written_whole():
    cases = NOT_SIMPLE | {"shadow": (SERVO, pd(T.position_action("shadow"), 1.0, 1.0))}
    *entries, shadow = entries_of(task_of(cases))
    for entry, (name, case) in zip(entries, NOT_SIMPLE.items(), strict=True):
        assert not has_formula(entry), name
        assert entry["term"] == facts.written(case[1])
    assert not has_formula(shadow) and shadow["term"]["term"] == f"{__name__}:pd"


def test_two_terms_that_set_one_control_have_no_formula():
    actions = {"a": T.position_action("a"), "b": T.position_action("b"), "again": T.ctrl("a")}
    with pytest.warns(UserWarning, match="both set ctrl"):
        entries = entries_of(mr.Task(wheels({"a": SERVO, "b": SERVO}), actions=actions))
    assert list(map(has_formula, entries)) == [False, True, False]


def test_what_differs_between_variants_is_not_stated():
    def variant(default, reach):
        ranged = f'motor ctrlrange="-1 {reach}"'
        return wheels({"a": SERVO, "b": SERVO, "c": ranged}, default)

    actions = {
        "a": T.position_action("a"),
        "b": T.position_action("b", about="zero"),
        "c": T.ctrl("c", normalized=True),
    }
    scene = mr.Scene(variants=[variant(0.2, 1), variant(0.5, 2)])
    metadata = deployment(mr.Env(mr.Task(scene, actions=actions)), "policy")
    assert list(map(has_formula, metadata["actions"])) == [False, True, False]
    assert metadata["default_qpos"] == [None] * 3 and metadata["actions"][1]["limits"] is None


def test_unnamed_joints_and_a_task_without_action_terms():
    spec = mujoco.MjSpec.from_string(wheels({"a": f'{SERVO} ctrlrange="-2 3"'}))
    spec.actuators[0].name = ""
    (entry,) = entries_of(mr.Task(spec))
    assert [entry[key] for key in FORMULA] == ["ctrl", [1], [0], False, None, [[-2, 3]]]
    (entry,) = entries_of(mr.Task(spec, actions={"a": T.ctrl(normalized=True)}))
    assert (entry["scale"], entry["offset"]) == ([2.5], [0.5])


@mr.term
def joint_state(s):
    return {"velocity": s.qvel + 5, "position": s.qpos[:1]}


def test_each_observation_is_where_the_policy_takes_it():
    terms = {"z": T.history(T.joint_pos(), 3), "state": joint_state(), "a": T.joint_vel("a")}
    model = wheels({"a": SERVO, "b": SERVO})
    env = mr.Env(mr.Task(model, observations={"policy": terms}, keep_as_dict=["policy"]))
    obs = env.reset(jax.random.key(0)).obs["policy"]
    flat = ObservationGroup.of(env, "policy", "").flat(obs)
    a, state, z = deployment(env, "policy")["observations"]
    places = [(a, obs), (z, obs), *((part, obs["state"]) for part in state["parts"])]
    for entry, values in places:
        found = flat[entry["start"] : entry["stop"]].reshape(entry["shape"])
        np.testing.assert_array_equal(found, values[entry["name"]])
    assert (state["start"], state["stop"], z["stop"]) == (1, 4, len(flat))
    assert z["term"] == {"term": "history", "x": {"term": "joint_pos"}, "length": 3}


class Tuning(Idle):
    def init(self, env, key):
        state = super().init(env, key)
        values = {"actions.raw.scale": 0.25, "actions.smooth.share": np.array([0.2, 0.9])}
        values["actions.looped.kv"], values["actions.binned.offset"] = 0.3, 0.5
        return state.replace(env_state=state.env_state.tune(values))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pytest.importorskip("onnx")
    cases = {name: SIMPLE[name] for name in ("plain", "binned", "looped", "dc")} | NOT_SIMPLE
    task = task_of(cases | {"raw": (MOTOR, T.ctrl("raw", scale=2.0))}, rewards={"r": T.alive()})
    return mr.train(task, tmp_path_factory.mktemp("run"), learner=Tuning(steps=8, **TINY), **QUIET)


def test_numbers_that_a_learner_has_tuned_are_listed_and_end_a_formula(run, tmp_path):
    metadata = mr.export_onnx(tmp_path / "policy.onnx", run)
    assert metadata["tuned"] == {
        "actions.binned.offset": [0.5],
        "actions.looped.kv": [pytest.approx(0.3)],
        "actions.smooth.share": None,
        "actions.raw.scale": [0.25],
    }
    stated = [entry["names"][0] for entry in metadata["actions"] if has_formula(entry)]
    assert stated == ["plain", "looped", "dc"]


def first_form(run, folder, change=lambda record: None):
    """A copy of the run as the first release stored it: a formula for each innermost term."""
    file = shutil.copytree(run.path, folder / "old") / run_files.RECORD
    record = run_files.read_json(file)
    del record["deployment"]["action_terms"]
    for entry in record["deployment"]["actions"]:
        del entry["limits"]
        while inner := _inner(entry["term"]):
            entry["term"] = inner
        if entry["target"] is None and entry["names"] != ["ramped"]:
            entry |= {"target": "position", "scale": [1], "offset": [0.2], "clip_action": False}
        if entry["names"] == ["bounded"]:
            entry |= {"target": "position_change", "clip": [[0, 1]]}
    change(record)
    run_files.write_json(file, record)
    return file.parent


def _inner(term):
    return next((term[name] for name in ("x", "target", "effort") if name in term), None)


def test_a_run_that_stored_formulas_for_wrapped_terms_is_exported_without_them(run, tmp_path):
    wanted = mr.export_onnx(tmp_path / "new.onnx", run)
    for entry in wanted["actions"]:
        entry["limits"] = None
    found = mr.export_onnx(tmp_path / "old.onnx", first_form(run, tmp_path))
    assert json.loads(json.dumps(found)) == json.loads(json.dumps(wanted))


def test_a_run_that_stored_one_variants_default_pose_is_exported_without_it(run, tmp_path):
    def with_variants(record):
        joints = dict.fromkeys(record["deployment"]["joints"], SERVO)
        tree = {"version": 1, "model": {"variants": [wheels(joints), wheels(joints, 0.5)]}}
        record["task"] = {"tree": tree, "module_folders": {}, "written_in": str(tmp_path)}

    with pytest.warns(UserWarning, match="variants may differ in their default pose"):
        metadata = mr.export_onnx(tmp_path / "old.onnx", first_form(run, tmp_path, with_variants))
    assert [x["names"] for x in metadata["actions"] if has_formula(x)] == [["dc"]]
    assert not any(metadata["default_qpos"])


def test_a_run_that_stored_a_wrong_layout_of_observations_is_refused(run, tmp_path):
    def shorten(record):
        record["deployment"]["observations"][-1]["stop"] -= 1

    with pytest.raises(mr.InputError, match=r"wrong layout.*Resume the run"):
        mr.export_onnx(tmp_path / "old.onnx", first_form(run, tmp_path, shorten))
