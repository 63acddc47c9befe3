"""Writes the small runs that `test_kept_runs.py` opens and resumes in every later version.

    python tests/helpers/keep_runs.py

Run it once after raising `training.run_files.FORMAT`, and commit the new folder in `tests/kept`.
Never write a released format's folder again: if a change breaks it, teach `stored.unversioned` or
`checkpoints.restore` to read the old form. The task fills every field of a `State`.
"""

import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from learn_helpers import MODEL

import mjxroll as mr
from mjxroll.training import run_files
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.run_settings import resolve

TERMS = """\
import jax.numpy as jnp

import mjxroll as mr


@mr.term
def near(s, carry, std: float = 1.0):
    error = jnp.linalg.norm(s.qpos - s.commands["goal"][:2])
    last = error if carry is None else carry
    return jnp.exp(-error / std) + last - error, error


@mr.term
def place(s):
    return s.bodies("puck").xpos[0, :2]
"""

TASK_FILE = """\
model: puck.xml
starts: starts.npz
episode_seconds: 0.3
settle_steps: 1
actions:
  push: {term: ctrl, offset: {term: "kept_terms:place"}}
commands:
  goal: {term: resample, x: {term: uniform, low: [-1, -1, 0], high: [1, 1, 0]}, seconds: [0.1, 0.2]}
observations:
  policy:
    pos: {term: history, length: 2, x: {term: noise, std: 0.01, x: {term: joint_pos}}}
    goal: {term: command, name: goal}
  critic:
    vel: {term: joint_vel}
rewards:
  near: {term: "kept_terms:near", weight: 2}
  rate: {term: action_rate_cost, weight: -0.01}
terminations:
  far: {term: joint_outside, joints: x, limit: 0.6}
events:
  mass: {term: randomize_mass, bodies: puck, scale: [0.5, 2]}
curricula:
  skill: {term: level, up: {term: ended_by, name: time_out}}
metrics:
  speed: {term: episode_max, x: {term: joint_vel}}
overlays:
  goal: {term: draw_point, x: {term: command, name: goal}}
train:
  eval_episodes: 0
  video_seconds: 0
  tensorboard: false
  ppo: {steps: 64, num_envs: 2, rollout_steps: 8, epochs: 1, minibatches: 2, hidden: [4],
        learning_rate: 0.03}
  sac: {steps: 64, num_envs: 2, rounds: 8, gradient_steps: 1, batch_size: 8, buffer_size: 48,
        warmup_steps: 16, hidden: [4], learning_rate: 0.03, priority_alpha: 0.6,
        normalize_returns: true}
"""
TUNED = {"rewards.near.std": np.array([0.5, 2.0])}


def restored(run):
    """The env, and the learner's state in the run's checkpoint."""
    env = run.env("native")
    like = jax.eval_shape(resolve(env.task, None, {})[1].init, env, jax.random.key(0))
    return env, *checkpoints.restore(checkpoints.latest(run.path), env, like)


def values(state):
    """Some of a state, read by public names, so that renaming what is private changes none."""
    envs = state.env_state
    found = {
        "action": state.policy(envs.obs),
        "obs": envs.obs["policy"],
        "qpos": envs.qpos,
        "goal": envs.commands["goal"],
        "carry": envs.carries["rewards.near"],
        "mass": envs.model["body_mass"],
        "skill": envs.curricula["skill"],
        "std": envs.tunable["rewards.near.std"],
        "weight": envs.tunable["rewards.near.weight"],
        "time_outs": envs.endings["time_out"],
        "last_return": envs.last_episode.episode_return,
        "total_steps": envs.total_steps,
        "start_id": envs.start_id,
        "updates": state.updates,
    }
    return {name: np.asarray(value).tolist() for name, value in found.items()}


def mean_return(run):
    options = {"total_steps": run.total_steps}
    return mr.evaluate(run.env("native"), run.policy(), jax.random.key(0), 3, **options).return_mean


def keep(folder, learner):
    """Half a run, and what it must give: its values now, and the rows of its other half."""
    options = {"backend": "native", "progress": False}
    halfway = {"learner": learner, "callback": lambda row, _: row["update"] == 2}
    run = mr.train(folder / "puck.yaml", folder / learner, **halfway, **options)
    env, state, progress = restored(run)
    state = state.replace(env_state=state.env_state.tune(TUNED))
    for field in dataclasses.fields(mr.State):
        leaves = jax.tree.leaves(getattr(state.env_state, field.name))
        assert any(leaf.size for leaf in leaves), f"Give the task a term that fills {field.name}."
    shutil.rmtree(last := checkpoints.latest(run.path))
    checkpoints.save(run.path, int(last.name), env, state, progress)

    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(run.path, Path(scratch, "run"))
        rows = mr.train(None, copy, resume=True, **options).history
    record = run_files.read_json(run.path / run_files.RECORD)
    record["task"]["written_in"] = "/an/earlier/place"
    run_files.write_json(run.path / run_files.RECORD, record)
    for name in (".lock", run_files.CURVE):
        (run.path / name).unlink(missing_ok=True)
    for note in run.path.glob("**/commit_success.txt"):  # Orbax notes the path, and never reads it
        note.write_text("")
    untimed = [{k: v for k, v in row.items() if "second" not in k} for row in rows]
    return {"values": values(state), "rows": untimed, "return_mean": mean_return(run)}


def main():
    folder = Path(__file__).parents[1] / "kept" / f"run_format_{run_files.FORMAT}"
    if folder.exists():
        sys.exit(f"{folder} exists. Raise the format's version first.")
    folder.mkdir()
    sys.dont_write_bytecode = True
    for name, text in (("puck.xml", MODEL), ("kept_terms.py", TERMS), ("puck.yaml", TASK_FILE)):
        (folder / name).write_text(text)
    mr.StartBank([[0.5, 0], [-0.3, 0.2], [0, -0.4]], ids=[7, 8, 9]).save(folder / "starts.npz")
    expected = {learner: keep(folder, learner) for learner in ("ppo", "sac")}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
