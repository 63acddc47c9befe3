"""A program written against release 0.1. It is never edited, but for additions.

    python program_0_1.py write FOLDER   # makes one of each stored file, and notes its results
    python program_0_1.py read FOLDER    # does it all again, and opens those files

`.ci/release` writes with that release, and reads with this one.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime

import mjxroll as mr
from mjxroll import terms as T

KEY = jax.random.key(0)
TASKS = "cartpole", "quadruped", "arm_lift", "go1", "gym/Hopper-v5", "gym/Ant-v5"
TASK_FILE = """
extends: cartpole
episode_seconds: 1
starts: starts.npz
observations:
  policy:
    vel: {term: history, length: 2, x: {term: noise, std: 0.1, x: {term: joint_vel}}}
train:
  eval_episodes: 4
  video_seconds: 0
  ppo: {steps: 4096, num_envs: 16, rollout_steps: 16}
  sac: {steps: 512, num_envs: 4, warmup_steps: 64, batch_size: 16, buffer_size: 1000, hidden: [16]}
"""


@mr.term
def progress(s, carry, gain: float = 1.0):
    position = s.joints("slide").qpos[0]
    return gain * (position - (position if carry is None else carry)), position


def command(*words):
    subprocess.run([sys.executable, "-m", "mjxroll", *map(str, words)], check=True)


def simulate():
    found = {}
    for name in TASKS:
        env = mr.make(name)
        _, traj = mr.rollout(env, env.reset(KEY, 4), mr.random_policy(env), KEY, 14)
        found |= {f"{name} obs": traj.obs["policy"], f"{name} reward": traj.reward}
    return found


def own_env():
    events = {
        "start": T.reset_joints(pos=(-0.5, 0.5)),
        "mass": T.randomize_mass("pole", scale=(1, 2)),
    }
    task = mr.load_task("cartpole").replace(rewards={"go": progress(weight=2.0)}, events=events)
    return mr.Env(task.replace(episode_seconds=0.2))


def store(folder):
    env = own_env()
    state = env.reset(KEY, 4).tune({"rewards.go.gain": 3.0})
    _, traj = mr.rollout(env, state, mr.random_policy(env), KEY, 25)
    mr.Recording(env, traj).save(folder / "recording.npz")
    mr.Buffer.like(traj, capacity=64).add(traj).save(folder / "buffer.npz")
    mr.StartBank([[0.0, 0.1], [0.5, 3.0]]).save(folder / "starts.npz")
    (folder / "task.yaml").write_text(TASK_FILE)
    for learner in ("ppo", "sac"):
        command("train", folder / "task.yaml", "--learner", learner, "--out", folder / learner)
    command("export", folder / "ppo", "--out", folder / "policy.onnx")


def contents(folder):
    recording, buffer = (
        mr.Recording.load(folder / "recording.npz"),
        mr.Buffer.load(folder / "buffer.npz"),
    )
    sample, obs = buffer.sample(KEY, 8, length=2), jnp.linspace(-1, 1, 14).reshape(2, 7)
    found = {
        "poses": np.concatenate([episode.qpos for episode in recording]),
        "returns": [episode.episode_return for episode in recording],
        "sampled obs": sample.obs["policy"],
        "sampled reward": sample.reward,
        "starts": mr.make(folder / "task.yaml").reset(KEY, 2, start_ids=[0, 1]).qpos,
    }
    for learner in ("ppo", "sac"):
        run = mr.Run(folder / learner)
        found[f"{learner} action"] = run.policy()(obs)
        found[f"{learner} log"] = [row["steps"] for row in run.history]
        found[f"{learner} return"] = mr.evaluate(run.env(), run.policy(), KEY, 2).summary()[
            "return_mean"
        ]
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    return found | {"onnx": session.run(None, {"obs": np.asarray(obs)})[0]}


def compare(found, expected):
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)
    print(f"{len(found)} results are the same.")


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    if sys.argv[1] == "write":
        folder.mkdir()
        store(folder)
        np.savez(folder / "results.npz", **simulate(), **contents(folder))
    else:
        expected = np.load(folder / "results.npz")
        compare(simulate() | contents(folder), expected)
        for learner, steps in (("ppo", 8192), ("sac", 1024)):
            command("train", "--resume", "--out", folder / learner, "--steps", steps)
            assert mr.Run(folder / learner).result["steps"] >= steps
        command("render", folder / "recording.npz", "--out", folder / "video.mp4")
        with tempfile.TemporaryDirectory() as again:
            store(Path(again))
            # A learner's settings and arithmetic may improve, so its weights may differ.
            found = contents(Path(again))
            compare({name: found[name] for name in list(found)[:5]}, expected)
