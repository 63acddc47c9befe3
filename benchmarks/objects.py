"""Measures a step of `panda_pick` with 20 candidate objects, beside a step with one.

    python benchmarks/objects.py [BACKEND ...]

The candidates are four each of boxes, spheres, capsules and two meshes, all of different sizes. The
one object is the first box. Actions are random, and resets are included. Each figure is the median
of interleaved rounds.
"""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import mjxroll as mr

ROUNDS = 5
ENVS_AND_STEPS = {"native": (256, 100), "mjx": (16, 10), "warp": (32, 10)}


def candidates() -> list[dict[str, Any]]:
    return [
        shape
        for scale in np.linspace(1, 0.7, 4).tolist()
        for shape in (
            {"type": "box", "size": [0.02 * scale] * 3},
            {"type": "sphere", "size": 0.024 * scale},
            {"type": "capsule", "size": [0.017 * scale, 0.025], "euler": [0, np.pi / 2, 0]},
            {"mesh": "package://mjxroll/models/nut.obj", "scale": scale},
            {"mesh": "package://mjxroll/models/cup.obj", "scale": scale},
        )
    ]


def timer(objects: list[dict[str, Any]], backend: str) -> Callable[[], float]:
    """Returns a function that takes some steps, and returns the microseconds for one env's."""
    task, (envs, steps) = mr.load_task("panda_pick"), ENVS_AND_STEPS[backend]
    part = dataclasses.replace(task.model.parts["object"], variants=objects)
    scene = dataclasses.replace(task.model, parts={"object": part})
    env = mr.Env(task.replace(model=scene), backend)
    key = jax.random.key(0)
    start, policy = env.reset(key, envs, stagger=True), mr.random_policy(env)

    def run() -> float:
        began = time.perf_counter()
        jax.block_until_ready(mr.rollout(env, start, policy, key, steps))
        return 1e6 * (time.perf_counter() - began) / (envs * steps)

    run()
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["native"])
    print("| Back end | One object (us) | 20 candidates (us) | Ratio |\n|---|---|---|---|")
    for backend in parser.parse_args().backends:
        timers = [timer(objects, backend) for objects in (candidates()[:1], candidates())]
        rounds = [[each() for each in timers] for _ in range(ROUNDS)]
        one, many = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{backend}` | {one:,.0f} | {many:,.0f} | {many / one:.2f} |", flush=True)


if __name__ == "__main__":
    main()
