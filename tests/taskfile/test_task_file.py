"""Task files: what they can say, how they are really saved, and what is wrong with bad ones."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
from episodes import run_episode
from toys import ARM, KEY, SLIDER

import mjxroll as mr

BASE = """\
model: models/slider.xml
dt: 0.02
episode_seconds: 1
observations:
  policy:
    vel: {term: joint_vel}
    pos: {term: history, length: 2, x: {term: noise, std: 0.001, x: {term: joint_pos}}}
rewards:
  alive: {term: alive, weight: 0.5}
  effort: {term: action_cost, weight: -1.0}
"""


@pytest.fixture
def write(tmp_path):
    folder = tmp_path / "tâches à faire"
    (folder / "models").mkdir(parents=True)
    (folder / "models" / "slider.xml").write_text(SLIDER)
    (folder / "base.yaml").write_text(BASE)

    def write(text, name="task.yaml"):
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write


def test_a_file_of_format_1_still_means_what_it_did():
    env = mr.make(Path(__file__).parents[1] / "kept" / "task_format_1" / "task.yaml")
    task, model = env.task, env.model
    assert (task.name, task.description) == ("task", "Most of what format 1 can say.")
    assert (env.dt, env.max_steps, task.settle_steps, task.group_size) == (0.02, 50, 2, 2)
    assert task.train == {"ppo": {"steps": 2e6, "hidden": [64, 64]}}
    assert task.backend_options == {"mjx": {"iterations": 4}}
    assert model.opt.timestep == 0.005 and model.dof_damping[:2].tolist() == [0.25, 0.25]
    assert model.actuator_gainprm[:, 0].tolist() == [20, 20] and model.geom("floor")
    assert model.body("ball/ball").pos.tolist() == [1, 0, 0.1]
    assert list(task.observations["policy"]) == ["pos", "vel", "goal"]

    state = env.reset(KEY)
    assert state.tunable["observations.policy.vel.std"] == np.float32(0.001)
    assert state.tunable["actions.arm.scale.2"] == 0.5 and state.model["body_mass"][1] == 3
    assert state.tunable["events.start.vel"].tolist() == [0, 0]
    np.testing.assert_allclose(state.obs["policy"], [0, 0, 0, 0, 1, 2])
    np.testing.assert_allclose(state.obs["critic"]["elbow"], [[0, 0.5]] * 3)
    state, traj = run_episode(env, state, 3)
    assert traj.valid.tolist() == [False, True, True] and state.reward == 12.5
    assert state.reward_terms == {"alive": 2, "effort": 6, "late": 3, "half": 1.5}
    assert state.this_episode.metrics["height"] == 1
    assert traj.extras["steps"][-1] == np.float32(2 / 50)


def test_extending_merges_replaces_and_removes_with_paths_from_each_file(write):
    child = """
    extends: ../base.yaml
    episode_seconds: null
    observations: {policy: {vel: null, pos: {x: {std: 0.5}}}}
    rewards:
      alive: {term: constant}
      effort: ~
    """
    task = mr.load_task(write(child, "deeper/child.yaml"))
    assert (task.name, task.dt, task.episode_seconds) == ("child", 0.02, None)
    assert repr(task.rewards) == "{'alive': constant()}"
    assert (
        repr(task.observations)
        == "{'policy': {'pos': history(x=noise(x=joint_pos(), std=0.5), length=2)}}"
    )
    assert mr.Env(task).action_size == 1


def test_overrides_take_tunes_paths_and_can_add_remove_and_reach_the_model(write):
    overrides = [
        "rewards.alive.weight=2",
        "rewards.effort=null",
        "observations.policy.pos.length=3",
        "events.start={term: reset_joints, pos: [0, 1]}",
        "events.start.pos.0=0.25",
        "model.options.timestep=0.005",
    ]
    env = mr.make(write(BASE), overrides=overrides)
    numbers = {path: value.tolist() for path, value in env.reset(KEY).tunable.items()}
    assert numbers["rewards.alive.weight"] == 2 and numbers["events.start.pos"] == [0.25, 1]
    assert list(env.task.rewards) == ["alive"] and env.model.opt.timestep == 0.005
    assert env.observation_spec["policy"].shape == (4,)
    as_values = {"rewards.alive.weight": 2, "rewards.more": mr.terms.alive(), "dt": 0.04}
    task = mr.load_task(write(BASE), as_values)
    assert (task.dt, task.rewards["alive"].weight, len(task.rewards)) == (0.04, 2, 3)


def test_a_replaced_setting_is_not_blamed_on_the_file(write):
    with pytest.raises(mr.InputError, match=r"^dt is 0\.025"):
        mr.make(write(BASE)).replace(dt=0.025)


def test_scene_settings_go_around_a_model_that_is_not_text(write):
    path = write(BASE)
    overrides = {"model": path.parent / "models" / "slider.xml", "model.options.timestep": 0.004}
    assert mr.make(path, overrides=overrides).model.opt.timestep == 0.004


def test_an_alias_is_a_copy_so_changing_one_use_leaves_the_other(write):
    text = """
    extends: base.yaml
    metrics:
      a: &it {term: constant, value: 1}
      b: *it
      c: {<<: *it, value: 3}
    """
    metrics = mr.load_task(write(text), ["metrics.b.value=2"]).metrics
    assert [term.arguments["value"] for term in metrics.values()] == [1, 2, 3]


def test_a_term_of_ones_own_comes_from_beside_its_own_file(write):
    for number, folder in enumerate(("first", "second")):
        write(
            f"import mjxroll\n@mjxroll.term\ndef mine(s, k: float):\n    return k + {number}",
            f"{folder}/own_terms.py",
        )
        text = "extends: ../base.yaml\nobservations: {own: {x: {term: 'own_terms:mine', k: 1}}}"
        assert mr.make(write(text, f"{folder}/task.yaml")).reset(KEY).obs["own"] == number + 1


@pytest.mark.filterwarnings("ignore:.*sets the option timestep")
def test_a_scene_and_stored_starts_can_be_written_in_a_file(write):
    write(ARM, "arm.xml")
    text = """
    model:
      floor: true
      parts:
        left: {model: arm.xml, pos: [0, 1, 0]}
        cart: models/slider.xml
      pose: {left/a: 0.7}
    starts: starts.npz
    """
    path = write(text)
    mr.StartBank(np.ones((1, 4))).save(path.parent / "starts.npz")
    env = mr.make(path)
    assert env.model.key_qpos[0].tolist() == [0.7, -0.5, 0.9, 0] and len(env.starts) == 1
    assert env.model.body("left/upper").pos.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "reward: {}", r"task\.yaml:11: there is no key 'reward'. Did you mean 'rewards'"),
        (BASE + "dt: 0.04", r"task\.yaml:11: the key 'dt' is repeated \(first at .*:2\)"),
        (BASE.replace("term: alive", "term: alvie"), r":9: rewards\.alive: .*Did you mean 'alive'"),
        (
            BASE.replace("length", "lenght"),
            r":7: observations\.policy\.pos: .*Did you mean 'length'",
        ),
        (BASE.replace("0.5", "high"), r":9: rewards\.alive\.weight: 'high' is not valid"),
        (BASE.replace("0.02", "0,02"), r":2: dt: .*decimals with a point"),
        (BASE.replace("0.02", "0.025"), r":2: dt is 0\.025, which is not a multiple"),
        (BASE.replace("slider.xml", "slidr.xml"), r":1: model: .*Did you mean 'slider\.xml'"),
        (BASE.replace("joint_vel}", "joint_vel, joints: slid}"), r":6: observations.*'slide'"),
        (BASE.replace("{term: joint_vel}", "joint_vel"), r":6: .*Write \{term: joint_vel"),
        (BASE.replace("term: alive", "term: 'nowhere:f'"), r"Put nowhere\.py beside"),
        (BASE.replace("term: alive", "term: 'os:getcwd'"), "is not a term"),
        (BASE.replace("  alive", "\talive"), ":9: .*does not allow tabs"),
        (
            BASE.replace("0.02", "!!python/object/apply:os.getcwd []"),
            ":2: the tag .* not supported",
        ),
        (BASE + "events: [", "not valid YAML"),
        ("", "is empty"),
        ("dt: 1", "has no model"),
        ("extends: task.yaml", r"extend each other \(task\.yaml -> task\.yaml\)"),
        ("extends: base.yaml\nrewards: {efort: null}", r":2: .*no rewards\.efort.*'effort'"),
        ("model: {modle: a.xml}", "model: there is no key 'modle'"),
        ("version: 2\nnew_key: 1", r":1: version: .*format 2.*Upgrade mjxroll"),
        ("version: 0\n" + BASE, ":1: version: .*1 or more"),
        ("version: new\n" + BASE, ":1: version: 'new' is not valid"),
        ("extends: base.yaml\nepisode_secs: null", ":2: .*Did you mean 'episode_seconds'"),
        ("extends: base.yaml\nrewards: {alive: {wieght: null}}", ":2: .*Did you mean 'weight'"),
        ("extends: Base.yaml", "Did you mean 'base.yaml'. Upper and lower"),
        (BASE.replace("weight: 0.5", "weight:0.5"), ":9: .*space after the colon"),
        (BASE.replace("joint_vel}", "joint_vel, joints: a, b}"), ":6: 'b' has no value"),
        (BASE.replace("term: alive", "term: '../own.py:f'"), "is a path, not a module"),
        ('model: "C:\\0\\robot.xml"', ":1: .*use single quotes"),
    ],
    ids=lambda value: value[-24:].strip(),
)
def test_a_bad_file_is_explained_with_its_line(write, text, message):
    with pytest.raises(mr.InputError, match=message):
        mr.make(write(text.encode()))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dt", "write path=value"),
        ("rewards.alvie.weight=1", r"no rewards\.alvie. Did you mean 'alive'"),
        ("rewards.alive.wieght=1", "--set rewards.alive.wieght=1: .*Did you mean 'weight'"),
        ("dt.x=1", "no keys inside"),
        ("dt=", "or path=null"),
        ("extends=cartpole", "only a file can extend"),
        ("version=2", "Upgrade mjxroll"),
        (("dt", 1), "Give a dict from paths to values"),
        ("td=1", "no key 'td'"),
    ],
)
def test_a_bad_override_is_explained(write, override, message):
    with pytest.raises(mr.InputError, match=message):
        mr.make(write(BASE), overrides=[override])
