"""A user's learner and network, in modules beside the task file."""

import ast
import dataclasses
import json
import math
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warm_python
from learn_helpers import assert_same, task, write_task
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll.learn.learner import marked
from mjxroll.training import distill, protocol
from mjxroll.training.checkpoints import checkpoints, storage
from mjxroll.training.checkpoints.leaves import by_name
from mjxroll.training.run_settings import resolve

KEY = jax.random.key(0)
MANUAL = (Path(__file__).parents[2] / "docs" / "learners.md").read_text("utf-8")
TD3 = re.search(r"^# td3\.py\n(.*?)^```", MANUAL, re.M | re.S)[1]
NETS = """
import pathlib
import flax.linen as nn
import jax.numpy as jnp

pathlib.Path(__file__).with_name("imported").touch()

class Leaky(nn.Module):
    outputs: int
    memory_size: int

    def initial_carry(self):
        return {"trace": jnp.ones((2, self.memory_size)), "age": jnp.zeros(())}

    @nn.compact
    def __call__(self, carry, x):
        trace = 0.5 * carry["trace"] + nn.Dense(self.memory_size)(x)[..., None, :]
        y = nn.Dense(self.outputs)(nn.LayerNorm()(trace.sum(-2)) + carry["age"][..., None])
        return {"trace": trace, "age": carry["age"] + 0.1}, y
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_task(tmp_path_factory.mktemp("project")).parent
    (folder / "td3.py").write_text(TD3)
    (folder / "own_nets.py").write_text(NETS)
    own = "{learner: 'td3:TD3', td3: {steps: 6144, gradient_steps: 64, discount: 0.8}}"
    (folder / "td3.yaml").write_text(f"extends: puck.yaml\nscale_rewards_by_dt: no\ntrain: {own}")
    return folder


@pytest.fixture(scope="module")
def env():
    return mr.Env(task())


def test_the_manuals_td3_learns_and_resumes_exactly_after_its_project_has_moved(project, tmp_path):
    def copy_halfway(row, policy):
        if row["update"] == 11:
            shutil.copytree(project, tmp_path / "moved")

    assert len(TD3.splitlines()) < 80
    options = {"eval_episodes": 16, "video_seconds": 0.1, "checkpoint_seconds": 0}
    run = mr.train(project / "td3.yaml", project / "td3_run", callback=copy_halfway, **options)
    assert run.result["evaluation"]["return_mean"] > 20  # doing nothing returns about 9.4
    assert run.result["learner"] == "td3:TD3" and (run.path / "video.mp4").exists()
    assert "learner/loss" in run.history[-1] and run.total_steps == 384

    (project / "td3.py").rename(project / "gone")
    out, rest = tmp_path / "moved" / "td3_run", ["--no-video", "--set", "train.eval_episodes=0"]
    done = warm_python.run("-m", "mjxroll", "train", "--resume", "--out", out, *rest)
    (project / "gone").rename(project / "td3.py")
    assert done.returncode == 0 and "Resuming at 5,120" in done.stderr, done.stderr
    assert_same(*(storage.read(checkpoints.latest(x), "state") for x in (out, run.path)))


def test_a_learner_is_found_by_flag_class_or_object_and_has_its_fields_marked(project, env):
    own = mr.load_task(project / "puck.yaml")
    settings, learner = resolve(own, "td3:TD3", {"discount": "0.5"})
    assert (settings.learner, learner.discount) == ("td3:TD3", 0.5)
    for given in (learner, type(learner)):
        assert resolve(own, given, {})[0].learner == "td3:TD3"
    with pytest.raises(mr.InputError, match=r"train\.td3\.discount is 2\.0.*0 to 1"):
        resolve(own, "td3:TD3", {"discount": 2})
    with pytest.raises(mr.InputError, match=r"no td3:TD4.*'TD3'"):
        resolve(own, "td3:TD4", {})
    like = jax.eval_shape(learner.init, env, KEY)
    per_env, learned = (
        {name.partition(":")[0] for name, is_so in by_name(marked(like, mark)).items() if is_so}
        for mark in ("per_env", "learned")
    )
    assert (per_env, learned) == ({"env_state", "buffer"}, {"policy", "critic", "targets"})


def test_a_runs_own_network_is_imported_only_when_asked(project, cli, tmp_path):
    network = "--set", "train.ppo.network=own_nets:Leaky", "--set", "train.ppo.memory_size=3"
    assert cli("train", project / "puck.yaml", "--out", "run", *network)[0] == 0
    assert json.loads(Path("run/run.json").read_text())["policy"]["network"] == "own_nets:Leaky"
    del sys.modules["own_nets"]
    (project / "imported").unlink()
    with pytest.raises(mr.InputError, match=r"own_nets:Leaky.*trust_code=True"):
        mr.load_policy("run")
    for command in (["export", "run"], ["eval", "run", "--task", project / "puck.yaml"]):
        assert "--trust-code" in cli(*command)[2]
    assert not (project / "imported").exists()

    assert cli("eval", "run", "--episodes", 2)[0] == 0
    assert cli("export", "run/checkpoints/best", "--trust-code")[0] == 0
    policy, obs = mr.load_policy("run", trust_code=True), np.ones((1, 4), np.float32)
    assert policy.initial_carry.tolist() == [0, 1, 1, 1, 1, 1, 1]
    session = pytest.importorskip("onnxruntime").InferenceSession("run.onnx")
    found = session.run(None, {"obs": obs, "carry": np.float32([policy.initial_carry])})
    wanted = jax.jit(policy.__call__)(obs, carry=policy.initial_carry)[::2]
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


class Batched(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.BatchNorm(use_running_average=True)(x))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Dense, r"Cannot create the network.*must take `outputs`"),
        (lambda outputs: nn.Dense(outputs + 1), r"returned \[3\].*Return one array, \[2\]"),
        (lambda outputs: outputs, r"is a int.*flax\.linen\.Module"),
        (lambda outputs: nn.GRUCell(outputs), r"raised TypeError.*`initial_carry`"),
        (lambda outputs: nn.Dropout(0.1, deterministic=False), "no dropout"),
        (Batched, "variables 'batch_stats'"),
        (Batched(2), "Give a Flax module's class"),
    ],
)
def test_a_network_that_breaks_the_protocol_is_told_how(env, network, message):
    with pytest.raises(mr.InputError, match=message):
        jax.eval_shape(mr.PPO(network=network).init, env, KEY)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Idle(mr.Learner):
    fault: str = ""
    steps_per_update = 1

    def init(self, env, key):
        fields = {"policy": mr.Policy.create(env, key), "env_state": self.reset_envs(env, key)}
        return fields if self.fault == "dict" else mr.LearnerState(**fields)

    def update(self, env, state):
        stats = dict.fromkeys(("episodes", "valid_steps", "return_mean", "reward_mean"), 0)
        return {
            "bare": state,
            "silent": (state, {}),
            "vector": (state, {**stats, "loss": jnp.zeros(3)}),
            "grown": (state.replace(updates=jnp.zeros(2, int)), stats),
        }[self.fault]


class Undecorated(Idle):
    rate: float = 1.0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dict", r"Idle\.init returned a dict.*LearnerState"),
        ("bare", "must return the new state and a dict"),
        ("silent", r"'episodes'.*self\.episode_stats"),
        ("vector", "'loss' is not a scalar"),
        ("grown", "changed the structure.*updates"),
    ],
)
def test_a_learner_that_breaks_the_protocol_is_told_how(env, fault, message):
    def both(learner):
        return protocol.update(env, learner, protocol.init(env, learner, KEY))

    with pytest.raises(mr.InputError, match=message):
        jax.eval_shape(lambda: both(Idle(fault=fault, num_envs=2)))


def test_a_learners_class_is_checked(env):
    for kind, message in (
        (Undecorated, "not settings. Decorate it"),
        (type("Half", (mr.Learner,), {"steps_per_update": 1}), "does not define 'init', 'update'"),
        (type("Ppo", (mr.Learner,), dict.fromkeys(mr.Learner.__abstractmethods__)), "Rename"),
    ):
        with pytest.raises(mr.InputError, match=message):
            resolve(env.task, kind, {})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Configured(Idle):
    shape: Callable = abs
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    other: Any = None


def test_a_learners_settings_come_back_from_a_run_as_they_were_or_are_refused(env):
    _, learner = resolve(env.task, Configured, {"shape": math.sqrt, "weights": {"a": 2}})
    stored = json.loads(json.dumps(learner._as_mapping()))
    assert resolve(task(train={"idle": stored}), Configured, {})[1] == learner
    protocol.jitted(protocol.init, env, learner).trace(KEY)  # although a dict has no hash
    for value in (math.sqrt, Idle(), np.ones(2)):
        with pytest.raises(mr.InputError, match=r"idle\.other is a .*cannot store"):
            resolve(env.task, Configured(other=value), {})
    seeded = dataclasses.make_dataclass("Seeded", [("seed", int, 0)], bases=(Idle,), frozen=True)
    with pytest.raises(mr.InputError, match="'seed', which is also a run's"):
        resolve(env.task, seeded, {})


def test_an_object_of_any_subclass_of_ppo_is_taken_as_it_is(env):
    class Annotated(mr.PPO):
        bonus: float = 1.0

    class Constant(mr.PPO):
        bonus: ClassVar[float] = 1.0

    options = {"bases": (mr.PPO,), "frozen": True, "kw_only": True}
    required = dataclasses.make_dataclass("Required", [("bonus", float)], **options)
    for learner in (Annotated(), Constant, required(bonus=1)):
        assert resolve(env.task, learner, {})[1].bonus == 1


def test_distillation_uses_only_public_names():
    nodes = list(ast.walk(ast.parse(Path(distill.__file__).read_text("utf-8"))))
    imports = [x for x in nodes if isinstance(x, ast.ImportFrom) and x.module.startswith("mjxroll")]
    assert imports and {alias.name for x in imports for alias in x.names} <= set(mr.__all__)
    attributes = {x.attr for x in nodes if isinstance(x, ast.Attribute)}
    own = {*vars(distill.Distill), *distill.DistillState.__annotations__}
    own -= {*dir(mr.Learner), *mr.LearnerState.__dataclass_fields__}
    assert {name for name in attributes - own if name.startswith("_")} == {"__post_init__"}
