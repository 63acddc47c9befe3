"""Training settings for an accelerator, which is pretended here, and what `train` says of it."""

import json

import jax
import pytest
from toys import SLIDER, box

import mjxroll as mr
from mjxroll import physics
from mjxroll.cli.tasks import check_command
from mjxroll.training import hardware
from mjxroll.training.run_settings import resolve

needs_warp = pytest.mark.skipif(not physics.is_installed("warp"), reason="needs mujoco-mjx[warp]")


@pytest.fixture
def nvidia(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(physics, "has_cuda", lambda: True)


def learner(task, overrides=(), accelerated=True, earlier=None, **given):
    return resolve(mr.load_task(task, overrides), None, given, accelerated, earlier)[1]


@pytest.mark.parametrize("name", ["quadruped", "go1", "arm_lift"])
def test_each_built_in_robot_has_thousands_of_envs_and_a_larger_network_on_an_accelerator(name):
    small, large = learner(name, accelerated=False), learner(name)
    assert small.num_envs < 1000 < large.num_envs and sum(small.hidden) < sum(large.hidden)
    assert large.entropy == small.entropy != mr.PPO().entropy


def test_a_setting_that_the_user_gives_wins_on_every_device(tmp_path):
    (tmp_path / "own.yaml").write_text("extends: quadruped\ntrain: {ppo: {num_envs: 64}}")
    stock = learner("quadruped")
    for found in (
        learner(tmp_path / "own.yaml"),
        learner("quadruped", ["train.ppo.num_envs=64"]),
        learner("quadruped", ["train={ppo: {num_envs: 64}}"]),
        learner("quadruped", {"train.ppo": {"num_envs": 64}}),
        learner("quadruped", ["train.accelerator.ppo.num_envs=64"]),
        learner("quadruped", num_envs=64),
    ):
        assert found == stock.replace(num_envs=64)
    both = ["train.accelerator.ppo.num_envs=8192", "train.ppo.num_envs=64"]
    assert learner("quadruped", both).num_envs == learner("quadruped", both[::-1]).num_envs == 8192
    task = mr.load_task("quadruped")
    task = task.replace(train={**task.train, "ppo": {**task.train["ppo"], "num_envs": 64}})
    assert resolve(task, None, {}, accelerated=True)[1] == stock.replace(num_envs=64)
    assert learner("quadruped", ["train.ppo=null"]) == mr.PPO()
    assert learner("quadruped", ["train.accelerator=null"]) == learner("quadruped", (), False)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.accelerator.ppo.num_env=8", r"train\.accelerator\.ppo\.num_env\b.*num_envs"),
        ("train.accelerator.ppo.num_envs=0", r"train\.accelerator\.ppo\.num_envs is 0"),
        ("train.accelerator.num_envs=8", r"no learner train\.accelerator\.num_envs"),
        ("train.accelerator.sac=8", r"train\.accelerator\.sac is 8"),
        ("train.accelerator=8", r"train\.accelerator is 8"),
    ],
)
def test_a_mistake_in_the_accelerators_settings_is_found_on_a_cpu(override, message):
    with pytest.raises(mr.InputError, match=message):
        learner("quadruped", [override], accelerated=False)


@pytest.mark.parametrize("accelerated", [False, True])
def test_a_run_of_the_first_release_resumes_under_the_tasks_name_as_it_began(accelerated):
    first = mr.PPO(
        steps=3_000_000, rollout_steps=24, minibatches=6, hidden=(128, 128), discount=0.97,
        entropy=0.003, clip_actions=False,
    )  # fmt: skip
    earlier = {"ppo": first._as_mapping()}
    assert learner("go1", (), accelerated, earlier) == first
    assert learner("go1", (), accelerated, earlier, steps=7) == first.replace(steps=7)
    task = mr.load_task("go1")
    task = task.replace(train={**task.train, "eval_episodes": 8})
    assert resolve(task, None, {}, accelerated, earlier)[1] == first
    trial, budget = {"ppo": first.replace(steps=10)._as_mapping()}, task.train["ppo"]["steps"]
    assert learner("go1", (), accelerated, trial) == first.replace(steps=budget)
    # A change that the user asks for stays, so that the run can refuse it.
    assert learner("go1", ["train.ppo.discount=0.5"], accelerated, earlier).discount == 0.5


def test_a_short_trial_of_a_built_in_task_resumes_to_the_tasks_budget():
    stock = learner("go1")
    assert learner("go1", earlier={"ppo": stock.replace(steps=10)._as_mapping()}) == stock


@pytest.mark.mjx
@needs_warp
def test_auto_falls_to_warp_only_for_a_task_that_mjx_refuses(nvidia, tmp_path, capsys):
    (tmp_path / "discrete.xml").write_text(box(options='integrator="discrete"'))
    assert mr.Env(mr.Task(SLIDER)).backend == "mjx"
    assert mr.make(tmp_path / "discrete.xml").backend == "warp"
    with pytest.raises(mr.InputError, match="MJX cannot run"):
        mr.make(tmp_path / "discrete.xml", "mjx")
    with pytest.raises(mr.InputError, match="MJX cannot run"):
        mr.Env(mr.Task(box(options='solver="PGS"')))
    capsys.readouterr()
    check_command(str(tmp_path / "discrete.xml"), as_json=True)
    assert json.loads(capsys.readouterr().out)["auto"] == "warp"


@pytest.mark.mjx
@needs_warp
def test_train_says_which_back_end_it_took_and_what_would_be_faster(nvidia, monkeypatch):
    def said(backend, num_envs):
        return " ".join(
            hardware.advice(mr.Env(mr.Task(SLIDER), backend), mr.PPO(num_envs=num_envs))
        )

    few, many = said("auto", 256), said("auto", 4096)
    assert "runs on mjx, with 256 envs" in few and "train.accelerator.ppo" in few
    assert "train.accelerator" not in many and "this task: use --backend warp" in many
    assert "--backend" not in said("warp", 4096)
    assert "native, on the CPU. The learner runs on" in said("native", 256)
    monkeypatch.setattr(physics, "is_installed", lambda name: name != "warp")
    assert "pip install 'mujoco-mjx[warp]'" in said("auto", 4096)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert not said("auto", 256)


def test_native_physics_trains_with_the_cpus_settings_beside_an_accelerator(
    nvidia, tmp_path, capsys
):
    small = {"steps": 8, "num_envs": 2, "rollout_steps": 4, "minibatches": 1, "hidden": [4]}
    task = mr.Task(SLIDER, train={"ppo": small, "accelerator": {"ppo": {"num_envs": 4096}}})
    run = mr.train(task, tmp_path, backend="native", eval_episodes=0, video_seconds=0)
    assert run.result["steps"] == 8 and "The learner runs on" in capsys.readouterr().err
