"""`Asset` arguments exist once, come from files, and are recorded and fingerprinted by runs."""

import pickle
import shutil
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pytest
from learn_helpers import MODEL
from toys import KEY, SLIDER, watching

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.task.program import Program
from mjxroll.training.provenance import fingerprints

TERMS = """
from collections.abc import Sequence
import jax
import mjxroll as mr

@mr.term
def total(s, tables: mr.Asset[Sequence[jax.Array]], name: str = ""):
    return sum(table.sum() for table in tables) * s.qpos[0]
"""
TASK = """
model: puck.xml
episode_seconds: 0.2
rewards:
  total: {term: "asset_terms:total", tables: [data/a.npy, {file: data/b.npy}], name: data/a.npy}
train:
  eval_episodes: 0
  video_seconds: 0
  tensorboard: false
  ppo: {steps: 8, num_envs: 2, rollout_steps: 4, epochs: 1, minibatches: 1, hidden: [2]}
"""


class Words:
    def __init__(self, words):
        self.words = words

    @classmethod
    def load(cls, path, upper=False):
        return cls((path.read_text().upper() if upper else path.read_text()).split())


@mr.term
def row(s, table: mr.Asset[jax.Array]):
    return table[s.env_index, :2]


@mr.term
def count(s, texts: mr.Asset[Sequence[Words]] | None = None):
    return len(texts or ())


def loaded(task, name):
    return Program(task).rewards["total"].written[name]


@pytest.fixture(name="project")
def project_fixture(tmp_path, monkeypatch):
    project = tmp_path / "project"
    (project / "data").mkdir(parents=True)
    for name, text in {"asset_terms.py": TERMS, "puck.xml": MODEL, "task.yaml": TASK}.items():
        (project / name).write_text(text)
    for value, name in enumerate(["project/data/a", "project/data/b", "c"], 1):
        np.save(tmp_path / name, np.full((40, 3), float(value)))
    monkeypatch.chdir(tmp_path)
    return project


def test_an_array_adds_nothing_to_the_state_and_survives_a_pickle():
    table = np.arange(3000 * 70.0).reshape(3000, 70)
    large, small = (watching(SLIDER, {"row": row(x)}) for x in (table, table[:3, :2]))
    state = pickle.loads(pickle.dumps(large)).reset(KEY, 3)
    np.testing.assert_array_equal(state.obs["seen"]["row"], table[:3, :2])
    like = jax.eval_shape(lambda: small.reset(KEY, 3))
    assert [x.shape for x in jax.tree.leaves(state)] == [x.shape for x in jax.tree.leaves(like)]


def test_paths_start_at_the_task_file_and_those_of_an_override_at_the_working_folder(project):
    def values(*overrides):
        task = mr.load_task("project/task.yaml", overrides)
        assert loaded(task, "name") == "data/a.npy"  # only an asset is a path
        return [float(table[0, 0]) for table in loaded(task, "tables")]

    assert values() == [1, 2]
    assert values("rewards.total.tables=c.npy") == [3]
    assert values("rewards.total.tables.0=c.npy") == [3, 2]
    assert values("rewards.total.tables.1.file=c.npy") == [1, 3]


def test_a_class_of_ones_own_is_loaded_with_options_and_fingerprinted(project):
    def setup(texts):
        return mr.Env(mr.Task(SLIDER, rewards={"total": count(texts)}))._setup

    Path("a.txt").write_text("left right")
    old = setup({"file": "a.txt", "upper": True})
    assert loaded(old.task, "texts")[0].words == ["LEFT", "RIGHT"]
    assert "<mujoco" in loaded(setup("package://mjxroll/models/arm.xml").task, "texts")[0].words
    for texts, edits in [
        (Words(["LEFT", "RIGHT"]), []),
        (Words(["LEFT", "NIGHT"]), ["rewards.total.texts.0.words.1 has changed"]),
        ([Words(["LEFT", "RIGHT"])] * 2, ["rewards.total.texts had 1 rows, and now has 2"]),
    ]:
        assert fingerprints.differences(*map(fingerprints.of, (old, setup(texts))))[0] == edits


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_moves_with_its_assets_and_notices_an_edit(project):
    mr.train("project/task.yaml", project / "run", progress=False)
    moved = Path(shutil.move(project, "moved"))
    assert "- ../data/a.npy" in (moved / "run/config.yaml").read_text()
    # Resuming with an Env has no task file, and packs the run's own tree again.
    mr.train(mr.Run(moved / "run").env(), moved / "run", resume=True, progress=False)
    assert "- {file: ../data/b.npy}" in (moved / "run/config.yaml").read_text()

    table = np.load(moved / "data/b.npy")
    table[17, 1] += 1e-3
    np.save(moved / "data/b.npy", table)
    with pytest.warns(UserWarning, match="rewards.total.tables.1 has changed"):
        mr.Run(moved / "run").env()
    with pytest.raises(mr.InputError, match=r"Cannot resume.*: rewards.total.tables.1 has changed"):
        mr.train(None, moved / "run", resume=True, progress=False)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (row("project/data/c.npy"), "no file project/data/c.npy. Did you mean"),
        (row("project/puck.xml"), "Cannot read project/puck.xml .* a .npy array"),
        (row("https://example.com/a.npy"), "is a URL"),
        (row([[1.0], [1.0, 2.0]]), "not an array of numbers"),
        (row(T.constant()), "a term is not valid here"),
        (count(np.zeros(3)), "Give a Words"),
        (count([]), "The list is empty"),
        (count({"file": "c.npy", "uper": True}), "no option 'uper'.* Did you mean 'upper'"),
    ],
)
def test_a_wrong_asset_is_refused_under_its_path(project, term, message):
    with pytest.raises(mr.InputError, match=rf"^rewards\.total\.t.*{message}"):
        mr.Env(mr.Task(SLIDER, rewards={"total": term}))
