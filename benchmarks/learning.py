"""Trains each task from scratch with the `mjxroll` command, and times the whole process.

    python benchmarks/learning.py                      # every row
    python benchmarks/learning.py cartpole hopper-ppo  # selected rows
    python benchmarks/learning.py --report             # only print the stored results

A row runs three seeds if its first takes under five minutes, and otherwise one. The time includes
imports, compiling, the final evaluation and the video. Each policy is then evaluated on new
episodes, in Gymnasium's own env for `gym/` tasks. Each result is appended to a JSON Lines file at
once. The report also says whether each row is within its time limit and reaches its threshold.
"""

import argparse
import dataclasses
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
THREE_SEEDS_UNDER = 300
EVALUATION_SEED = 1000

Figures = dict[str, float]


def mjxroll(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "mjxroll", *map(str, arguments), "--json"]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # every seed compiles again
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=cold, check=True).stdout)


def evaluate(run: Path, episodes: int, backend: str = "native") -> dict[str, Any]:
    options = "--episodes", episodes, "--backend", backend, "--seed", EVALUATION_SEED
    return mjxroll("eval", run, *options)


def mean_return(run: Path) -> Figures:
    return {"return": evaluate(run, 100)["return_mean"]}


def return_in_gymnasium(run: Path, episodes: int = 30) -> Figures:
    import gymnasium
    import jax

    import mjxroll as mr

    saved = mr.Run(run)
    policy, act = saved.policy(), jax.jit(mr.Policy.__call__)
    envs = gymnasium.make_vec(saved.result["task"].removeprefix("gym/"), episodes, "sync")
    obs, _ = envs.reset(seed=EVALUATION_SEED)
    returns, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():  # only each env's first episode, or short episodes would dominate
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(act(policy, obs)))
        returns += np.where(running, reward, 0)
        running &= ~(terminated | truncated)
    envs.close()
    return {"return": float(returns.mean())}


def walking(run: Path, backend: str = "native", episodes: int = 256) -> Figures:
    found = evaluate(run, episodes, backend)
    # An episode that did not last to its time limit fell or diverged.
    falls = 1 - found["ended_by"]["time_out"] / found["episodes"]
    return {"linvel_error": found["metrics"]["linvel_error"], "falls": falls}


def walking_on_both(run: Path) -> Figures:
    """Evaluates on `native` and, with fewer episodes as it is slow on a CPU, on `mjx`."""
    on_mjx = walking(run, "mjx", episodes=64)
    return walking(run) | {f"mjx_{name}": value for name, value in on_mjx.items()}


def success(run: Path) -> Figures:
    found = evaluate(run, 256)
    return {"success": found["success_at_end"], "success_once": found["success_once"]}


@dataclasses.dataclass(frozen=True)
class Row:
    arguments: str
    seconds: int
    measure: Callable[[Path], Figures]
    least: Figures = dataclasses.field(default_factory=dict)
    under: Figures = dataclasses.field(default_factory=dict)

    def is_met(self, seconds: float, figures: Figures) -> bool:
        high = all(figures[name] >= value for name, value in self.least.items())
        low = all(figures[name] < value for name, value in self.under.items())
        return high and low and seconds <= self.seconds


def in_gymnasium(task: str, learner: str, target: int, seconds: int) -> Row:
    # The 5% margin allows for noise in the separate evaluation.
    arguments = f"gym/{task} --learner {learner} --stop-at {1.05 * target:g}"
    return Row(arguments, seconds, return_in_gymnasium, least={"return": target})


WALKS = {"linvel_error": 0.2, "falls": 0.05}
ROWS = {
    "cartpole": Row("cartpole", 60, mean_return, least={"return": 400}),
    "cheetah-ppo": in_gymnasium("HalfCheetah-v5", "ppo", 3000, 300),
    "hopper-ppo": in_gymnasium("Hopper-v5", "ppo", 2400, 300),
    "cheetah-sac": in_gymnasium("HalfCheetah-v5", "sac", 5000, 1200),
    "quadruped": Row("quadruped", 600, walking_on_both, under=WALKS),
    "go1": Row("go1", 1200, walking, under=WALKS),
    "arm_lift": Row("arm_lift", 1200, success, least={"success": 0.8}),
}


def measure(name: str, seed: int, runs: Path) -> dict[str, Any]:
    row, out = ROWS[name], runs / f"{name}-{seed}"
    arguments = f"train {row.arguments} --seed {seed}"
    began = time.perf_counter()
    result = mjxroll(*arguments.split(), "--out", out)
    seconds = time.perf_counter() - began
    if not (out / "video.mp4").is_file():
        sys.exit(f"{out} has no video, so its time is too low. See the warning above.")
    figures = row.measure(out)
    return {
        "version": FORMAT,
        "row": name,
        "seed": seed,
        "command": f"mjxroll {arguments}",
        "seconds": seconds,
        "learning_seconds": result["seconds"],
        "steps": result["steps"],
        "figures": figures,
        "met": row.is_met(seconds, figures),
        "run": str(out),
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "versions": json.loads((out / "run.json").read_text())["versions"],
    }


def report(results: Path) -> None:
    """Prints medians over the seeds, using the newest result for each seed."""
    newest = {(x["row"], x["seed"]): x for x in map(json.loads, results.read_text().splitlines())}
    print("| Row | Seeds | Steps | Time (s) | Limit (s) | Reached | Met |\n" + "|---" * 7 + "|")
    for name, row in ROWS.items():
        if not (found := [result for (other, _), result in newest.items() if other == name]):
            continue
        steps, seconds = (statistics.median(x[key] for x in found) for key in ("steps", "seconds"))
        figures = {
            k: statistics.median(x["figures"][k] for x in found) for k in found[0]["figures"]
        }
        reached = ", ".join(f"{key} {value:.4g}" for key, value in figures.items())
        verdict = "yes" if row.is_met(seconds, figures) else "no"
        met = f"{verdict} ({sum(x['met'] for x in found)} of {len(found)})"
        cells = name, len(found), f"{steps:,.0f}", f"{seconds:.0f}", row.seconds, reached, met
        print("| " + " | ".join(map(str, cells)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", help="run exactly these seeds")
    parser.add_argument("--results", type=Path, default=Path("runs/learning.jsonl"))
    parser.add_argument("--report", action="store_true", help="only report the stored results")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    if options.report and not options.results.is_file():
        parser.error(f"there is no {options.results}; run a row first")
    if not options.report:
        options.results.parent.mkdir(parents=True, exist_ok=True)
        runs = Path(tempfile.mkdtemp(prefix="learning-", dir=options.results.parent))
        for name in options.rows or ROWS:
            for seed in options.seeds or range(3):
                result = measure(name, seed, runs)
                with options.results.open("a") as file:
                    print(json.dumps(result), file=file)
                print(
                    f"{name}, seed {seed}: {result['seconds']:.0f} s, {result['figures']}",
                    flush=True,
                )
                if not options.seeds and seed == 0 and result["seconds"] >= THREE_SEEDS_UNDER:
                    break
    report(options.results)


if __name__ == "__main__":
    main()
