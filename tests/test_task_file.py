"""Task files: what they can say, how they are really saved, and what is wrong with bad ones."""

import textwrap

import numpy as np
import pytest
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


def meaning(path, **how):
    env = mr.make(path, **how)
    program = env._setup.program
    return env.dt, env.max_steps, program.layout, program.values, env.observation_spec


@pytest.mark.parametrize(
    "saved",
    [
        BASE.encode("utf-8-sig"),
        BASE.encode("utf-16"),
        BASE.replace("\n", "\r\n").encode(),
        ("# caf\xe9\n" + BASE).encode("cp1252"),
        BASE.replace("0.001", "1e-3").replace("-1.0", "-1").replace("0.02", "2E-2").encode(),
        BASE.replace("0.5", '"0.5"')
        .replace("length: 2", "length: 2.0")
        .replace("0.02", "'.02'")
        .encode(),
        BASE.replace("models/", "models\\").encode(),
        ("---\n" + BASE.replace("\n", "  \n").replace(": 0.02", ":\t0.02").rstrip()).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cp1252", "exponents", "quoted", "backslash", "whitespace"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(write, saved):
    assert meaning(write(saved, "Saved.YML")) == meaning(write(BASE))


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


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)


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
        (BASE.replace("0.5", "high"), r":9: rewards\.alive\.weight: 'high' does not fit"),
        (BASE.replace("0.02", "0,02"), r":2: dt: .*decimals with a point"),
        (BASE.replace("0.02", "0.025"), r":2: dt is 0\.025, which is not a multiple"),
        (BASE.replace("slider.xml", "slidr.xml"), r":1: model: .*Did you mean 'slider\.xml'"),
        (BASE.replace("joint_vel}", "joint_vel, joints: slid}"), r":6: observations.*'slide'"),
        (BASE.replace("{term: joint_vel}", "joint_vel"), r":6: .*Write \{term: joint_vel"),
        (BASE.replace("term: alive", "term: 'nowhere:f'"), r"Put nowhere\.py beside"),
        (BASE.replace("term: alive", "term: 'os:getcwd'"), "is not a term"),
        (BASE.replace("  alive", "\talive"), ":9: .*no tabs"),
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
        ("model: &a [*a]", "alias that contains itself"),
        (BOMB, "200,000 values"),
        ("model: " + "[" * 5000 + "]" * 5000, "50 levels"),
        ("#" * 1_000_001, "1,000,000 bytes"),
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
        ("dt.x=1", "nothing inside"),
        ("td=1", "no key 'td'"),
    ],
)
def test_a_bad_override_is_explained(write, override, message):
    with pytest.raises(mr.InputError, match=message):
        mr.make(write(BASE), overrides=[override])
