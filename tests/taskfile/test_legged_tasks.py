"""The tasks for legged robots fit another robot, and a task file names its own terrain."""

import shutil

import numpy as np
import pytest
from biped import BIPED
from toys import KEY, run

import mjxroll as mr

MINE = """
extends: {base}
model: {{inherit: [terrain], model: biped.xml, geoms: {{".*_(heel|toe)": {{priority: 1}}}}}}
names:
  pelvis: hips
  torso_link: hips
  ".*_foot._collision": ".*_(heel|toe)"
"""
WALKING = """
  ".*_ankle_roll_link": ".*_sole"
  ".*_(hip|knee|ankle)_.*": ".*"
  ".*_(roll|yaw)_joint": ".*_roll"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "biped.xml").write_text(BIPED)
    return tmp_path


def written(folder, text):
    (folder / "mine.yaml").write_text(text)
    return "mine.yaml"


@pytest.mark.filterwarnings("error::UserWarning")
def test_another_biped_needs_only_its_model_and_its_names(folder):
    env = mr.make(written(folder, MINE.format(base="g1_rough") + WALKING))
    _, traj = run(env, env.reset(KEY, 4), 5)
    assert (
        env.action_size == 8 and "stairs" in env.terrain.kinds and env.model.opt.timestep == 0.005
    )
    assert traj.valid.all() and not traj.done.any()
    assert env.task.rewards["posture"].arguments["std"].keys() == {".*", ".*_roll"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: g1\nnames: {pelvs: hips}", r"mine.yaml:2: names: .*'pelvs'.*'pelvis'"),
        ("extends: g1\nnames: [hips]", "mapping from old to new"),
        ("extends: g1\nmodel: {inherit: [option]}", r"model.inherit: .*'options'"),
        ("model:\n  terrain:\n    kinds:\n      flat:\n      rough: {}", "write `flat: {}`"),
        ("model: {terrain: {kinds: {a: {function: 'absent:f'}}}}", r"kinds.a.function: .*absent"),
    ],
)
def test_mistakes_are_refused_with_their_line(folder, text, message):
    with pytest.raises(mr.InputError, match=message):
        mr.load_task(written(folder, text))


def test_a_run_moves_with_its_terrains_files_and_notices_an_edit(folder):
    (project := folder / "project").mkdir()
    (project / "own_ground.py").write_text("def mound(x, y, difficulty, rng):\n    return 0.3\n")
    np.save(project / "pit.npy", np.full((2, 2), -0.2))
    written(
        project,
        """
model:
  model: ../biped.xml
  terrain:
    {kinds: {a: {function: "own_ground:mound"}, b: {heights: pit.npy}}, levels: 1, patch_size: 1}
train:
  eval_episodes: 0
  video_seconds: 0
  tensorboard: false
  ppo: {steps: 8, num_envs: 2, rollout_steps: 4, epochs: 1, minibatches: 1, hidden: [2]}
""",
    )
    assert mr.train("project/mine.yaml", project / "run", progress=False).history[-1].keys() >= {
        "terrain_levels/a",
        "terrain_levels/b",
    }
    shutil.move(project, "moved")
    heights = mr.Run("moved/run").env().terrain.origins[:, 0, 2]
    np.testing.assert_allclose(heights, [0.3, -0.2], atol=1e-6)
    np.save("moved/pit.npy", np.array([[-0.2, -0.2], [-0.2, 0]]))
    with pytest.warns(UserWarning, match="hfield_data"):
        mr.Run("moved/run").env()
