"""A policy with attention is exported with `onnx` alone, and gives JAX's actions."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mjxroll as mr
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.inputs import ObservationGroup

onnxruntime = pytest.importorskip("onnxruntime")

RUN = Path(__file__).parents[1] / "kept" / "run_format_1" / "ppo"


class Attention(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        tokens = nn.Dense(6)(x[..., None]) + self.param("places", nn.initializers.zeros, (4, 6))
        tokens += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(tokens))
        head = self.param("head", nn.initializers.zeros, (self.outputs, 6))
        return jnp.einsum("...i,ji->...j", nn.gelu(tokens).mean(-2) + tokens.max(-2), head)


def test_onnxruntime_gives_an_attention_policys_actions(tmp_path, monkeypatch):
    group, rng = ObservationGroup("policy", ((4,),)), np.random.default_rng(0)
    own = Architecture(group, (), "tanh", False, False, (-1, -1), (1, 1), (0, 0), network=Attention)
    like = jax.eval_shape(lambda: mr.Policy._untrained(own, jax.random.key(0)))
    policy = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), like)
    policy = policy.replace(normalizer=mr.Normalizer.create(4))
    monkeypatch.setattr(mr.Run, "policy", lambda self: policy)
    mr.export_onnx(tmp_path / "policy.onnx", RUN)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    obs = rng.normal(size=(5, 4)).astype(np.float32)
    wanted = jax.jit(mr.Policy.__call__)(policy, obs)
    for batch in (1, 5):
        (action,) = session.run(None, {"obs": obs[:batch]})
        np.testing.assert_allclose(action, wanted[:batch], atol=1e-4)
