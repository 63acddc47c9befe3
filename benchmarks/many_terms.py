"""Times building and compiling a large task: the terms of `quadruped`, each used many times.

    python benchmarks/many_terms.py --terms 300

Half of the terms are observations, most of them with noise, and half are rewards.
"""

import argparse
import itertools
import json
import time

import jax
import numpy as np

import mjxroll as mr

ENVS = 256


def repeated(terms: dict[str, mr.Term], count: int) -> dict[str, mr.Term]:
    return {f"term{i}": x for i, x in zip(range(count), itertools.cycle(terms.values()))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--terms", type=int, default=300)
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    task, half = mr.load_task("quadruped"), options.terms // 2
    observations = {"policy": repeated(task.observations["policy"], half)}
    task = task.replace(observations=observations, rewards=repeated(task.rewards, half))

    times = [time.perf_counter()]
    env = mr.Env(task, options.backend)
    times.append(time.perf_counter())
    state = jax.block_until_ready(env.reset(jax.random.key(0), ENVS))
    times.append(time.perf_counter())
    jax.block_until_ready(env.step(state, np.zeros((ENVS, env.action_size))))
    times.append(time.perf_counter())
    seconds = dict(zip(("build", "reset", "step"), np.diff(times).round(1).tolist(), strict=True))
    print(json.dumps({**seconds, "total": round(times[-1] - times[0], 1)}))


if __name__ == "__main__":
    main()
