"""Whatever a task file holds, it gives a `Task` or an `InputError`; and it means what YAML says."""

import contextlib
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import mjxroll as mr
from mjxroll import terms
from mjxroll.task.program import Program
from mjxroll.taskfile.config import built_in_tasks
from mjxroll.taskfile.yaml_tree import Budget, read_file

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "task.yaml"


def is_a_word(text):
    """PyYAML leaves 1e3 and nULL unquoted, as text, and here they are a number and null."""
    return not re.fullmatch(r"(?i)[-+]?[\d_.]+(e[-+]?\d+)?|[-+]?\.inf|null|true|false", text)


def trees(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=12,
    )


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufffd"))
NUMBERS = st.integers(-(10**30), 10**30) | st.floats(allow_nan=False)
SCALARS = st.none() | st.booleans() | NUMBERS | TEXT.filter(is_a_word)


@seeded
@given(
    tree=trees(SCALARS, TEXT),
    style=st.fixed_dictionaries(
        {
            "default_flow_style": st.sampled_from([True, False, None]),
            "line_break": st.sampled_from(["\n", "\r\n"]),
            "encoding": st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
            "indent": st.integers(2, 8),
            "width": st.integers(20, 100),
        }
    ),
)
def test_what_pyyaml_writes_is_read_back(file, tree, style):
    twice = {"a": tree, "b": tree}  # so that it writes an alias
    file.write_bytes(yaml.safe_dump(twice, sort_keys=False, **style))
    assert repr(read_file(file, Budget())) == repr(twice)


def loads_or_is_refused(file, content, overrides=()):
    """Binding converts each argument, which is all that happens before the model is loaded."""
    file.write_bytes(content if isinstance(content, bytes) else content.encode(errors="replace"))
    with contextlib.suppress(mr.InputError):
        task = mr.load_task(file, overrides)
        assert isinstance(task, mr.Task) and Program(task).observations


PIECES = st.sampled_from(
    [
        *"{}[],:-?&*!|>'\"%@`#~\\/.\t\n \xa0\0\x85", ": ", "- ", "<<: ", "&a ", "*a", "---\n",
        "1e999", "0,5", "9" * 400, "\\U99999999", "\\ud800", "%YAML 1.", "!!", "term: ", "model: ",
        "extends: ", "version: ", "parts: ", "a.yaml", "null",
    ]
)  # fmt: skip


@seeded
@given(st.binary() | st.text() | st.lists(PIECES, max_size=20).map("".join))
def test_any_text(file, content):
    loads_or_is_refused(file, content)


@seeded
@given(
    name=st.sampled_from(["cartpole", "arm_lift", "go1", "gym/Hopper-v5"]),
    edits=st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 12), PIECES), max_size=3),
)
def test_any_slip_in_a_real_file(file, name, edits):
    text = built_in_tasks()[name].read_text("utf-8")
    for place, removed, added in edits:
        place %= len(text)
        text = text[:place] + added + text[place + removed :]
    loads_or_is_refused(file, text)


KEYS = st.sampled_from(
    [
        *mr.Task.__dataclass_fields__, *mr.Scene.__dataclass_fields__, "extends", "version", "term",
        "x", "weight", "policy", "balance", "factors", "start", "pos", "0", "", ".*",
    ]
)  # fmt: skip
VALUES = trees(SCALARS | PIECES | st.sampled_from(terms.__all__), KEYS)
PATHS = st.lists(KEYS, min_size=1, max_size=4).map(".".join) | st.sampled_from(
    ["rewards.balance.factors.1", "rewards.balance.factors.1.x", "events.start.pos", "model.parts"]
)


@seeded
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.dictionaries(PATHS, VALUES, max_size=1))
def test_any_tree_and_override(file, tree, overrides):
    loads_or_is_refused(file, yaml.safe_dump({"extends": "cartpole", **tree}), overrides)
