"""One of two processes that train, stop and resume. `test_processes_on_backends.py` starts both.

Arguments: the coordinator, this process's number, a folder, and the back ends.
"""

import sys
from pathlib import Path

import jax
from learn_helpers import task

import mjxroll as mr

SETTINGS = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}
STEPS = 16


def train(backend, out, stops, devices=None):
    """Trains up to each number of steps in turn."""
    env = mr.Env(task(), backend, devices=devices)
    learner = mr.PPO(
        num_envs=2, rollout_steps=4, epochs=1, minibatches=1, hidden=(4,), schedule="constant"
    )
    for steps in stops:
        # A new budget would be a new learner, whose programs are traced again.
        options = {"steps": STEPS, "callback": lambda row, _, stop=steps: row["steps"] == stop}
        run = mr.train(env, out, learner=learner, resume=steps != stops[0], **options, **SETTINGS)
    return run


if __name__ == "__main__":
    coordinator, number, folder, *backends = sys.argv[1:]
    mr.connect(coordinator, num_processes=2, process_id=int(number))
    if "warp" in backends:
        import warp

        warp.config.optimization_level = 0
    for backend in backends:
        train(backend, Path(folder, backend), (STEPS // 2, STEPS), jax.devices())
