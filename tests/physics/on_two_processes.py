"""One of two processes that train, stop and resume. `test_processes_on_backends.py` starts both.

Arguments: the coordinator, this process's number, a folder, and the back ends.
"""

import gc
import sys
from pathlib import Path

import jax
import quick_warp
import speed_ups
from learn_helpers import task

import mjxroll as mr

SETTINGS = {"eval_episodes": 0, "video_seconds": 0, "tensorboard": False, "progress": False}
STEPS = 16


@speed_ups.with_deep_stack
def train(backend, out, stops, devices=None):
    """Trains up to each number of steps in turn."""
    no_solver = {"warp": {"constraint": False}}  # the puck has no constraints to solve
    env = mr.Env(task(backend_options=no_solver), backend, devices=devices)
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
        quick_warp.prepare()
    for backend in backends:
        train(backend, Path(folder, backend), (STEPS // 2, STEPS), jax.devices())
    gc.freeze()  # or the collections at exit take a second
