"""A small arm, and controllers of untrained policies, which need no training to compile."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import mjxroll as mr

onnxruntime = pytest.importorskip("onnxruntime")

RUN = Path(__file__).parents[1] / "kept" / "run_format_1" / "ppo"
ARM = """
<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <compiler angle="radian"/>
  <default><joint armature="0.02" damping="0.3"/><geom size="0.03" contype="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 1" contype="1" conaffinity="0"/>
    <body name="upper" pos="0 0 1">
      <joint name="shoulder" axis="0 1 0"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0"/>
      <body name="lower" pos="0.3 0 0" euler="0.2 0 0">
        <joint name="elbow" axis="0 1 0" range="-2 2"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0"/>
        <body name="hand" pos="0.3 0 0">
          <joint name="wrist" axis="0 0 1"/>
          <geom type="capsule" fromto="0 0 0 0.1 0 0"/>
          <site name="tip" pos="0.1 0 0"/>
        </body>
      </body>
    </body>
    <body name="ball" pos="1 1 0.03"><freejoint/><geom name="ball"/></body>
  </worldbody>
  <actuator>
    <position name="wrist" joint="wrist" kp="5"/>
    <position name="shoulder" joint="shoulder" kp="10" kv="1" gear="2" forcerange="-4 4"/>
    <position name="elbow" joint="elbow" kp="30" kv="2" ctrlrange="0.3 0.9"/>
  </actuator>
  <keyframe><key qpos="-0.2 0.6 0.1 1 1 0.03 1 0 0 0" ctrl="0.1 -0.4 0.6"/></keyframe>
</mujoco>
"""


def lively_policy(env, **settings):
    """An untrained policy whose actions are large, and follow every observation."""
    like = jax.eval_shape(lambda: mr.Policy.create(env, jax.random.key(0), hidden=(8,), **settings))
    rng = np.random.default_rng(0)
    policy = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), like)
    return policy.replace(normalizer=jax.tree.map(lambda x: 1 + abs(x), policy.normalizer))


def export(monkeypatch, path, env, policy):
    """Exports `policy` as if a run had trained it. Returns the session and the metadata."""
    monkeypatch.setattr(mr.Run, "policy", lambda self: policy)
    metadata = mr.export_controller(path, RUN, env=env)
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["mjxroll"]) == metadata
    return session, metadata
