"""What would take hours, all the memory or the whole process is refused, with the limit."""

import zipfile

import numpy as np
import pytest
from toys import ARM, one

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.scene.loading import model_files
from mjxroll.taskfile import yaml_tree


def doubling(first, template, levels=40):
    """A flow mapping in which each entry holds the one before, twice."""
    entries = [f"a{i}: &a{i} " + template.replace("@", f"*a{i - 1}") for i in range(1, levels)]
    return "{" + ", ".join([f"a0: &a0 {first}", *entries]) + "}"


TEXTS = {
    "self": ("&a [*a]", "alias that contains itself"),
    "self, merged": ("&a {<<: *a}", "alias that contains itself"),
    "aliases": (doubling("[x]", "[@, @]"), "50,000 values"),
    "long text": (doubling("x" * 100_000, "[@, @]", 9), "10,000,000 characters"),
    "deep": ("[" * 51 + "]" * 51, "50 levels"),
    "deeper than the stack": ("[" * 5000 + "]" * 5000, "50 levels"),
    "large": ("#" * 1_000_001, "1,000,000 bytes"),
}


@pytest.mark.parametrize("how", TEXTS)
def test_a_file_past_a_limit_is_refused(tmp_path, how):
    text, message = TEXTS[how]
    (tmp_path / "task.yaml").write_text(f"model: a.xml\ntrain: {text}")
    with pytest.raises(mr.InputError, match=rf"task\.yaml.*{message}"):
        mr.load_task(tmp_path / "task.yaml")


@pytest.fixture
def few_values(monkeypatch):
    monkeypatch.setattr(yaml_tree, "MAX_VALUES", 1000)


def holding_itself():
    values = []
    values.append(values)
    return values


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train=" + doubling("{x: 1}", "{<<: [@, @]}")], "1,000 values"),
        ([f"train.a{i}=" + doubling("[x]", "[@, @]", 7) for i in range(5)], "1,000 values"),
        (["train=" + TEXTS["large"][0]], "1,000,000 bytes"),
        (["train" + ".a" * 5000 + "=1"], "50 levels"),
        ({"train" + ".a" * 5000: 1}, "50 levels"),
        ({"train.a": holding_itself()}, "50 levels"),
    ],
    ids=["merges", "together", "large", "long path", "long key", "self"],
)
def test_overrides_have_the_same_limits(few_values, overrides, message):
    with pytest.raises(mr.InputError, match=message) as caught:
        mr.load_task("cartpole", overrides)
    assert len(str(caught.value)) < 500


def chain(folder, bases, text=""):
    for i in range(bases + 1):
        first = f"extends: {i - 1}.yaml" if i else "model: a.xml"
        (folder / f"{i}.yaml").write_text(f"{first}\n{text}")
    return folder / f"{bases}.yaml"


def test_bases_have_a_limit_and_share_one_budget(tmp_path, few_values):
    assert mr.load_task(chain(tmp_path, 20)).model.endswith("a.xml")
    with pytest.raises(mr.InputError, match="over 20 files"):
        mr.load_task(chain(tmp_path, 21))
    bulk = "train: " + doubling("[x]", "[@, @]", 7)
    assert len(mr.load_task(chain(tmp_path, 0, bulk)).train) == 7
    with pytest.raises(mr.InputError, match="1,000 values"):
        mr.load_task(chain(tmp_path, 4, bulk))


def test_a_circle_of_bases_is_found_through_a_link(tmp_path):
    top = chain(tmp_path, 2)
    (tmp_path / "0.yaml").unlink()
    (tmp_path / "0.yaml").symlink_to(top)
    with pytest.raises(mr.InputError, match=r"2\.yaml -> 1\.yaml -> 0\.yaml"):
        mr.load_task(top)


def included(*files):
    return "<mujoco>" + "".join(f'<include file="{file}"/>' for file in files) + "</mujoco>"


def as_assets(*files):
    models = "".join(f"<model name='m{i}' file='{file}'/>" for i, file in enumerate(files))
    return f"<mujoco><asset>{models}</asset></mujoco>"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([included("1.xml"), included("./0.xml")], r"include each other \(1\.xml -> 0\.xml"),
        ([as_assets("0.xml")], "include each other"),  # MuJoCo would overflow the stack
        ([included("1.xml"), as_assets("0.xml")], "include each other"),
        ([as_assets(*[f"{i + 1}.xml"] * 2) for i in range(40)], "over 1,000 files"),
        ([included(f"{i + 1}.xml") for i in range(60)], "nests includes over 50 deep"),
    ],
)
def test_models_that_include_without_end_are_refused(tmp_path, texts, message):
    for i, text in enumerate(texts):
        (tmp_path / f"{i}.xml").write_text(text)
    with pytest.raises(mr.InputError, match=message):
        mr.make(tmp_path / "0.xml")


def test_a_model_archive_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "MAX_UNPACKED_BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "a.mjz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.xml", ARM + " " * 100_000)
    with pytest.raises(mr.InputError, match="the limit is 100,000"):
        mr.make(tmp_path / "a.mjz")


@mr.term
def greedy(s):
    return s.take_action(10**9)


def seeing(term):
    return {"observations": {"policy": {"x": term}}}


def doubled(term, levels):
    return doubled(T.difference(term, term), levels - 1) if levels else term


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (seeing(T.history(one(), 1e9)), "x: .*limit is 1,000,000 numbers"),
        (seeing(T.history(T.history(one(), 2000), 2000)), "limit is 1,000,000 numbers"),
        (seeing(T.delay(one(), (0, 10**9))), "limit is 1,000,000 numbers"),
        (seeing(T.held(one(), 1e12)), "steps is 1,000,000,000,000, and the limit"),
        (seeing(T.stages([0.0, 1.0], [-1])), "steps is -1"),
        (seeing(T.ray_distances("hand", origins=np.zeros((101**2, 3)))), "limit is 10,000"),
        (seeing(doubled(one(), 40)), "over 5,000 terms"),
        (seeing(T.joint_pos("(.*)*_joint")), r"has a nested quantifier, \(\.\*\)\*"),
        (seeing(T.joint_pos(r"(\w+_?)+x")), "has a nested quantifier"),
        (seeing(T.joint_pos("a{99999999999}")), "nor a regular expression"),
        ({"actions": {"a": greedy()}}, "limit is 100,000"),
        ({"actions": {"a": T.ctrl(bins=1e30)}}, "2 to 1,000,000"),
        ({"dt": 1e308}, "more than 10,000 times the model's timestep"),
        ({"settle_steps": 1e9}, "limit is 100,000"),
        ({"group_size": 1e12}, "limit is 2,147,483,647"),
        ({"model": mr.Scene(variants=[ARM] * 10_001)}, "limit is 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_task_is_refused(fields, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Env(mr.Task(**{"model": ARM, **fields}))


def test_a_repeated_group_with_a_separator_is_an_ordinary_pattern():
    env = mr.Env(mr.Task(ARM, episode_seconds=1e308, **seeing(T.joint_pos(r"(\w+_)*[ab]"))))
    assert env.observation_spec["policy"].shape == (2,) and env.max_steps == 2**31 - 1
