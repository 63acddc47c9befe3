"""A user's network takes arguments of its own from a task file, an override or Python."""

import pickle
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest
from learn_helpers import task, write_task

import mjxroll as mr
from mjxroll.training.run_settings import resolve

NETS = """
from __future__ import annotations
import flax.linen as nn

class Scaled(nn.Module):
    outputs: int
    widths: tuple[int, ...]
    gain: float = 1.0
    negate: bool = True

    @nn.compact
    def __call__(self, x):
        for width in self.widths:
            x = nn.Dense(width)(x)
        return 0 * nn.Dense(self.outputs)(x) + (-self.gain if self.negate else self.gain)
"""
TASK_FILE = """
extends: puck.yaml
train: {ppo: {steps: 128, network: {network: "scaled_nets:Scaled", widths: [3, 5], negate: no}}}
"""


def sized(outputs, hidden, width: int = 1, **others):
    return nn.Sequential([nn.Dense(width), nn.Dense(outputs)])


def plain(outputs, width=1):
    return nn.Dense(outputs)


def keyed(outputs, gains: dict[int, float], each: list[dict[int, float]] = ()):
    return nn.Dense(outputs)


@pytest.fixture(scope="module")
def env():
    return mr.Env(task())


def test_arguments_survive_loading_exporting_and_resuming_in_a_moved_project(tmp_path):
    (old := tmp_path / "old").mkdir()
    write_task(old)
    (old / "scaled_nets.py").write_text(NETS)
    (old / "own.yaml").write_text(TASK_FILE)
    mr.train(old / "own.yaml", old / "run", overrides=["train.ppo.network.gain=0.25"])
    run = shutil.move(old, tmp_path / "new") / "run"

    policy, obs = mr.load_policy(run, trust_code=True), np.ones((1, 4), np.float32)
    layers = policy.params["params"]["network"].values()
    assert [layer["bias"].size for layer in layers] == [3, 5, 2]
    assert pickle.loads(pickle.dumps(policy))(obs).tolist() == [[0.5, 0.5]]  # the bounds are ±2

    assert mr.train(None, run, resume=True).result["steps"] == 128
    with pytest.raises(mr.InputError, match=r"ppo\.network\.gain was 0\.25, and is now 2"):
        mr.train(None, run, resume=True, overrides=["train.ppo.network.gain=2"])
    with pytest.raises(mr.InputError, match=r"network\.gain was 0\.25, and is now not set"):
        mr.train(run.parent / "own.yaml", tmp_path / "tuned", init=run)

    onnxruntime = pytest.importorskip("onnxruntime")
    mr.export_onnx(path := tmp_path / "a.onnx", mr.Run(run, trust_code=True))
    assert onnxruntime.InferenceSession(path).run(None, {"obs": obs})[0].tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("name", ["ppo", "sac", "clone", "distill"])
def test_every_learner_takes_them_and_stores_them_as_written(env, name):
    choice = {"network": sized, "width": 7, "more": {"sizes": [1, 2]}}
    learner = resolve(env.task, name, {"network": choice})[1]
    stored = learner._as_mapping()
    assert stored["network"] == choice | {"network": f"{__name__}:sized"}
    assert resolve(task(train={name: stored}), name, {})[1] == learner
    like = jax.eval_shape(lambda: mr.Policy.create(env, jax.random.key(0), network=learner.network))
    assert (2, 7) in [leaf.shape for leaf in jax.tree.leaves(like.params)]


@pytest.mark.parametrize("setting", ["network", "critic_network"])
def test_another_network_does_not_inherit_the_arguments_of_the_one_that_it_replaces(
    tmp_path, setting
):
    def after(*choices):
        overrides = [f"train.ppo.{setting}={choice}" for choice in choices]
        return mr.load_task(write_task(tmp_path), overrides).train["ppo"][setting]

    first = '{network: "a:One", depth: 2}'
    assert after(first, '{network: "a:Two", width: 3}') == {"network": "a:Two", "width": 3}
    assert after(first, "{width: 3}") == {"network": "a:One", "depth": 2, "width": 3}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"width": 2}, "names no network"),
        ({"network": plain, "widht": 2}, "plain has no argument 'widht'. Did you mean 'width'"),
        ({"network": sized, "width": 1.5}, "width: 1.5 is not valid here. Give a whole number"),
        ({"network": plain, "width": np.tanh}, "a run cannot store"),
        ({"network": plain, "width": [{0: 0.25}]}, "with text as keys"),
        ({"network": keyed, "gains": {0: 0.25}}, "with text as keys"),
        ({"network": keyed, "each": [{0: 0.25}]}, "with text as keys"),
        ({"network": sized, "hidden": [2]}, "'hidden' is not valid here"),
        ({"network": "gru", "width": 2}, "Only a network of your own takes arguments"),
    ],
)
def test_a_wrong_argument_is_refused(choice, message):
    with pytest.raises(mr.InputError, match=f"train.ppo.critic_network: .*{message}"):
        mr.PPO(critic_network=choice)
