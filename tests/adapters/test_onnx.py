"""Exported policies against onnxruntime, and their metadata against the env."""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import MODEL

import mjxroll as mr
from mjxroll import cli
from mjxroll import terms as T
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.training.deployment.metadata import deployment

onnxruntime = pytest.importorskip("onnxruntime")
onnx_graph = pytest.importorskip("mjxroll.adapters.onnx_graph")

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
        {"layer_norm": True, "squashed": True, "clip": False, "max_std": 1.0},
        {"group": ObservationGroup("policy", ((1, 3), ())), "hidden": ()},
    ],
)
def test_onnxruntime_gives_the_policys_actions(changes, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    own = dataclasses.replace(PLAIN, **changes)
    like = jax.eval_shape(lambda: mr.Policy._untrained(own, jax.random.key(0)))
    policy = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), like)
    variance = np.array([1e-3, 0.1, 1, 9], np.float32)  # the first is clipped
    policy = policy.replace(normalizer=dataclasses.replace(policy.normalizer, variance=variance))
    monkeypatch.setattr(mr.Run, "policy", lambda self: policy)
    mr.export_onnx(tmp_path / "policy.onnx", RUN)
    obs = rng.normal(size=(200, 4)).astype(np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    parts = [obs[:, None, :3], obs[:, 3]] if "group" in changes else obs
    wanted = jax.jit(mr.Policy.__call__)(policy, parts)
    for batch in (1, 200):
        (action,) = session.run(["action"], {"obs": obs[:batch]})
        np.testing.assert_allclose(action, wanted[:batch], atol=1e-4)


def test_the_file_has_fixed_ports_and_versions_and_is_float32_in_64_bit_mode(tmp_path):
    with jax.enable_x64():
        mr.export_onnx(tmp_path / "policy.onnx", RUN)
    model = pytest.importorskip("onnx").load(tmp_path / "policy.onnx")
    assert (model.ir_version, [x.version for x in model.opset_import]) == (7, [13])
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    ports = [(x.name, x.type, x.shape[0]) for x in session.get_inputs() + session.get_outputs()]
    assert ports == [("obs", "tensor(float)", "batch"), ("action", "tensor(float)", "batch")]


def test_constants_are_folded_and_unused_results_are_dropped():
    def function(x):
        jnp.tanh(x)
        return jax.nn.elu(x * jnp.sin(np.arange(4.0)))

    graph = onnx_graph.to_graph(function, "test", {"x": 4}, ["y"])
    assert [node.op_type for node in graph.node] == ["Mul", "Elu", "Identity"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sin, "primitive 'sin', which"),
        (lambda x: jax.lax.scan(lambda y, _: (y * x, None), x, length=3)[0], "primitive 'scan'"),
        (lambda x: jax.nn.elu(x, 0.5), "primitive 'gt'"),  # it must not pass for the default
        (lambda x: x / x.shape[0], "primitive 'dim_as_value'"),
        (lambda x: x.reshape(-1, 2, 2)[:, np.array([1, 0])], "'gather' for more than"),
        (lambda x: x[:, np.array([9])], "'gather' with an index out of range"),
    ],
)
def test_what_cannot_be_converted_is_rejected_by_name(function, message):
    with pytest.raises(mr.InputError, match=message):
        onnx_graph.to_graph(function, "test", {"x": 4}, ["y"])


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
