"""Checks that a process leaks nothing when it trains on and rolls out many new envs.

    python benchmarks/soak_envs.py

It fails if resident memory, the count of threads or the count of memory mappings grows. Linux
allows a process 65,530 mappings by default, and XLA crashes when it runs out. It reads `/proc`.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax

import mjxroll as mr

Reading = dict[str, float]

TASK = str(Path(__file__).parent / "tasks" / "soak.yaml")
TRAINING = {"steps": 64, "num_envs": 4, "rollout_steps": 8, "minibatches": 2, "hidden": (8,)}
ALLOWED_GROWTH = {"megabytes": 0.1, "threads": 0.1, "mappings": 0.1}
"""As fractions, from the median of the second fifth of a part's readings to that of the last."""


def reading() -> Reading:
    lines = Path("/proc/self/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return {
        "megabytes": round(int(status["VmRSS"].split()[0]) * 1024 / 1e6),
        "threads": int(status["Threads"]),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
    }


def train_once(task: str, backend: str, seed: int) -> None:
    """Runs a complete training, with its log, checkpoint, evaluation, curve and video."""
    with tempfile.TemporaryDirectory() as folder:
        ending = {"eval_episodes": 2, "video_seconds": 0.1, "progress": False}
        mr.train(task, folder, learner="ppo", backend=backend, seed=seed, **TRAINING, **ending)


def roll_out_once(task: str, backend: str, seed: int) -> None:
    env, key = mr.make(task, backend), jax.random.key(seed)
    jax.block_until_ready(mr.rollout(env, env.reset(key, 16), mr.random_policy(env), key, 10))


def repeat(name: str, work: Callable[[int], None], count: int) -> list[Reading]:
    """Returns a reading after each call. Like a user, it never calls the garbage collector."""
    readings = []
    for index in range(count):
        work(index)
        readings.append(reading())
        print(json.dumps({name: index + 1, **readings[-1]}), flush=True)
    return readings


def faults(name: str, readings: list[Reading]) -> list[str]:
    """Lists what grew, ignoring the first fifth, in which imports and JAX's caches fill up."""
    fifth, found = len(readings) // 5, []
    for what, allowed in ALLOWED_GROWTH.items():
        early, late = (
            statistics.median(each[what] for each in part)
            for part in (readings[fifth : 2 * fifth], readings[-fifth:])
        )
        if late > early * (1 + allowed):
            found.append(f"Over the {name}, {what} grew from {early:g} to {late:g}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trainings", type=int, default=100, help="0, or at least 5")
    parser.add_argument("--envs", type=int, default=100, help="0, or at least 5")
    parser.add_argument("--task", default=TASK, help="the task to train")
    parser.add_argument(
        "--robot", default="menagerie://unitree_g1/scene", help="the model to roll out"
    )
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    if any(count and count < 5 for count in (options.trainings, options.envs)):
        parser.error("Growth cannot be judged from fewer than 5 readings.")
    found = []
    for name, work, count in (
        ("trainings", lambda i: train_once(options.task, options.backend, i), options.trainings),
        ("envs", lambda i: roll_out_once(options.robot, options.backend, i), options.envs),
    ):
        if count:
            found += faults(name, repeat(name, work, count))
    sys.exit("; ".join(found) or 0)


if __name__ == "__main__":
    main()
