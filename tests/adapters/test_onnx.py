"""Exported policies against onnxruntime, and their metadata against the env."""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from learn_helpers import MODEL

import mjxroll as mr
from mjxroll import cli
from mjxroll import terms as T
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.policy import Architecture
from mjxroll.training.deployment.metadata import deployment

onnxruntime = pytest.importorskip("onnxruntime")

RUN = Path(__file__).parents[1] / "kept" / "run_format_1" / "ppo"
PLAIN = Architecture(
    ObservationGroup("policy", ((4,),)),
    (8, 8),
    "tanh",
    False,
    True,
    (-1, 0, -3),
    (1, 4, 5),
    (0, 0, 0),
)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"activation": "relu", "squashed": True, "clip": False},
        {"activation": "elu", "clip": False, "bins": (0, 5, 0)},
        {"activation": "silu", "bins": (2, 5, 3), "low": (0, 0, 0), "high": (1, 4, 2)},
    ],
)
def test_onnxruntime_gives_the_policys_actions(changes, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    like = jax.eval_shape(dataclasses.replace(PLAIN, **changes).init, jax.random.key(0))
    policy = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), like)
    variance = np.array([1e-3, 0.1, 1, 9], np.float32)  # the first is clipped
    policy = policy.replace(normalizer=dataclasses.replace(policy.normalizer, variance=variance))
    monkeypatch.setattr(mr.Run, "policy", lambda self: policy)
    mr.export_onnx(tmp_path / "policy.onnx", RUN)
    obs = rng.normal(size=(200, 4)).astype(np.float32)
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], {"obs": obs})
    np.testing.assert_allclose(action, jax.jit(mr.Policy.__call__)(policy, obs), atol=1e-4)


def test_the_command_writes_one_file_with_its_metadata(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for code in (0, 2):
        with pytest.raises(SystemExit) as stop:
            cli.main(["export", str(RUN), "--format", "onnx"])
        assert stop.value.code == code
    assert "already exists" in capsys.readouterr().err
    session = onnxruntime.InferenceSession("ppo.onnx")
    expected = json.loads((RUN.parent / "expected.json").read_text())["ppo"]["values"]
    (action,) = session.run(None, {"obs": np.float32(expected["obs"])})
    np.testing.assert_allclose(action, expected["action"], atol=1e-5)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["mjxroll"])
    assert (metadata["version"], metadata["dt"], metadata["joints"]) == (1, 0.05, ["x", "y"])


def test_the_metadata_turns_actions_into_the_controls_that_the_env_applies():
    model = MODEL.replace('<velocity name="x" joint="x"/>', '<position name="x" joint="x"/>')
    model = model.replace("</mujoco>", '<keyframe><key qpos="0.3 0"/></keyframe></mujoco>')
    actions = {
        "y": T.ctrl("y", scale=[0.5], normalized=True, bins=5),
        "x": T.position_action("x", scale={"x": 0.4}, offset=0.2),
    }
    observations = {"policy": {"vel": T.joint_vel("y"), "pos": T.joint_pos()}}
    env = mr.Env(mr.Task(model, actions=actions, observations=observations))
    facts = deployment(env, "policy")
    assert [(x["name"], x["start"], x["stop"]) for x in facts["observations"]] == [
        ("vel", 0, 1),
        ("pos", 1, 3),
    ]
    action = np.array([3.0, -0.5])
    ctrl = env.step(env.reset(jax.random.key(0)), action).sim["ctrl"]
    for part, applied in zip(facts["actions"], ctrl[::-1], strict=True):
        target = part["offset"] + part["scale"] * action[part["start"] : part["stop"]]
        np.testing.assert_allclose(target, applied, atol=1e-6)
    assert [part["target"] for part in facts["actions"]] == ["ctrl", "position"]
    assert facts["observations"][0]["term"] == {"term": "joint_vel", "joints": "y"}


def test_a_missing_extra_or_a_wrong_suffix_is_explained(tmp_path, monkeypatch):
    with pytest.raises(mr.InputError, match=r"exported as \.onnx"):
        mr.export_onnx(tmp_path / "policy.pt", RUN)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(mr.InputError, match="pip install onnx"):
        mr.export_onnx(tmp_path / "policy.onnx", RUN)
