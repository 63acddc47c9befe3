"""Trains each task from scratch with the `mjxroll` command, and times the whole process.

    python benchmarks/learning.py                      # every row
    python benchmarks/learning.py cartpole hopper-ppo  # selected rows
    python benchmarks/learning.py --report             # only print the stored results

A row runs three seeds if its first takes under five minutes, and otherwise one. The time includes
imports, compiling, the final evaluation and the video. Each policy is then evaluated on new
episodes, in Gymnasium's own env for `gym/` tasks. Each result is appended to a JSON Lines file at
once. A row that builds on another row's run trains that first, unless it is stored. The report also
says whether each row is within its time limit and reaches its threshold.
"""

import argparse
import dataclasses
import json
import os
import platform
import shlex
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
Result = dict[str, Any]


def mjxroll(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "mjxroll", *map(str, arguments), "--json"]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # every seed compiles again
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=cold, check=True).stdout)


def evaluate(run: Path, episodes: int, backend: str = "native", sets: str = "") -> dict[str, Any]:
    options = "--episodes", episodes, "--backend", backend, "--seed", EVALUATION_SEED
    return mjxroll("eval", run, *options, *shlex.split(sets))


def mean_return(run: Path) -> Figures:
    return {"return": evaluate(run, 256)["return_mean"]}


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


def walking(run: Path, backend: str = "native", episodes: int = 256, sets: str = "") -> Figures:
    found = evaluate(run, episodes, backend, sets)
    # An episode that did not last to its time limit, or to the map's edge, fell or diverged.
    lasted = found["ended_by"]["time_out"] + found["ended_by"].get("off_terrain", 0)
    falls = 1 - lasted / found["episodes"]
    return {"linvel_error": found["metrics"]["linvel_error"], "falls": falls}


def prefixed(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}_{name}": value for name, value in figures.items()}


def on_two_legs(run: Path) -> Figures:
    """Evaluates as trained, and with half the time step on `native` and on `mjx`."""
    fine = prefixed("fine", walking(run, sets=FINE))
    return walking(run) | fine | prefixed("mjx", walking(run, "mjx", sets=FINE))


def on_rough_ground(run: Path) -> Figures:
    """Evaluates on all kinds and levels, and then on the highest stairs alone, up and down."""
    return walking(run) | prefixed("stairs", walking(run, sets=HIGHEST_STAIRS))


def on_two_legs_and_rough_ground(run: Path, flat: Result) -> Figures:
    return on_rough_ground(run) | prefixed("fine", walking(run, sets=FINE))


def tracking(run: Path) -> Figures:
    own, fine = (evaluate(run, 256, sets=each)["metrics"] for each in ("", FINE))
    return own | prefixed("fine", fine)


def walking_on_both(run: Path) -> Figures:
    """Evaluates on `native` and, with fewer episodes as it is slow on a CPU, on `mjx`."""
    return walking(run) | prefixed("mjx", walking(run, "mjx", episodes=64))


def distilled(run: Path, teacher: Result) -> Figures:
    own = walking(run)
    return own | {"gap": own["linvel_error"] - teacher["figures"]["linvel_error"]}


def fine_tuned(run: Path, old: Result) -> Figures:
    """Compares with the steps that a new run under the changed reward needs for the old error.

    That run's policy is evaluated at each tenth of its budget, from the end, until it fails.
    """
    import jax

    import mjxroll as mr

    saved, wanted, policies = mr.Run(run), SAME_ERROR * old["figures"]["linvel_error"], {}
    env, key = saved.env(), jax.random.key(EVALUATION_SEED)
    changed = mr.make("quadruped", overrides=CHANGED_REWARD)
    quiet = {"eval_episodes": 0, "video_seconds": 0, "progress": False, "seed": old["seed"]}
    mr.train(
        changed, f"{run}-anew", callback=lambda row, x: policies.update({row["steps"]: x}), **quiet
    )

    def evaluated(policy: Any) -> dict[str, Any]:
        return mr.evaluate(env, policy, key, 256).summary()

    needed = max(policies)  # a lower bound, if it never gets there
    for steps in sorted(policies)[:: -(len(policies) // 10)]:
        if evaluated(policies[steps])["metrics"]["linvel_error"] > wanted:
            break
        needed = steps
    before, after = evaluated(mr.load_policy(old["run"])), evaluated(saved.policy())
    return {
        "error_ratio": after["metrics"]["linvel_error"] / old["figures"]["linvel_error"],
        "steps_ratio": saved.result["steps"] / needed,
        "return_before": before["return_mean"],
        "return": after["return_mean"],
    }


def share_of_return(run: Path, from_state: Result) -> Figures:
    own = mean_return(run)
    return own | {"share": own["return"] / from_state["figures"]["return"]}


def success(run: Path, teacher: Result | None = None) -> Figures:
    found = evaluate(run, 256)
    return {"success": found["success_at_end"], "success_once": found["success_once"]}


def success_by_object(run: Path) -> Figures:
    """Evaluates on `native`, and with fewer episodes, as it is slow on a CPU, on `warp`."""
    found, on_warp = evaluate(run, 512), evaluate(run, 96, "warp")
    worst = min(each["success_at_end"] for each in found["per_variant"].values())
    figures = {"success": found["success_at_end"], "worst_object": worst}
    return figures | prefixed("warp", {"success": on_warp["success_at_end"]})


def against_holding_still(run: Path) -> Figures:
    """Evaluates the policy, and on the same episodes the zero action, which holds still."""
    import jax

    import mjxroll as mr

    saved = mr.Run(run)
    env, key = saved.env(), jax.random.key(EVALUATION_SEED)

    def figures(policy: Any) -> Figures:
        found = mr.evaluate(env, policy, key, 256).summary()
        return found["metrics"] | {"drops": 1 - found["ended_by"]["time_out"] / found["episodes"]}

    def hold_still(obs: Any, _: Any) -> np.ndarray:
        return np.zeros((len(obs["policy"]), env.action_size), np.float32)

    return figures(saved.policy()) | prefixed("still", figures(hold_still))


@dataclasses.dataclass(frozen=True)
class Row:
    arguments: str
    seconds: int
    measure: Callable[..., Figures]
    least: Figures = dataclasses.field(default_factory=dict)
    under: Figures = dataclasses.field(default_factory=dict)
    builds_on: str | None = None
    """The row whose run is `{run}` in the arguments, and whose result `measure` also takes."""

    def is_met(self, seconds: float, figures: Figures) -> bool:
        high = all(figures[name] >= value for name, value in self.least.items())
        low = all(figures[name] < value for name, value in self.under.items())
        return high and low and seconds <= self.seconds


def in_gymnasium(task: str, learner: str, target: int, seconds: int) -> Row:
    # The 5% margin allows for noise in the separate evaluation.
    arguments = f"gym/{task} --learner {learner} --stop-at {1.05 * target:g}"
    return Row(arguments, seconds, return_in_gymnasium, least={"return": target})


def sets(*overrides: str) -> str:
    return " ".join(f"--set {each}" for each in overrides)


CUE = shlex.quote(str(Path(__file__).parent / "tasks" / "cue.yaml"))
WRIST = shlex.quote(str(Path(__file__).parent / "tasks" / "arm_lift_camera.yaml"))
CHANGED_REWARD = ["rewards.clearance.target=0.12", "rewards.action_rate.weight=-0.04"]
FINE_TUNING = "train.ppo.learning_rate=5e-4"
ADAPTIVE = "train.ppo.schedule=adaptive"
SAME_ERROR = 1.05
"""Two evaluations of one policy on 256 episodes differ by up to this factor."""
STUDENT = sets(
    "observations.policy.linvel=null",
    "train.distill.network=gru",
    "train.distill.memory_size=64",
    "train.distill.steps=300000",
)
WALKS = {"linvel_error": 0.12, "falls": 0.03}
FINE = sets("model.options.timestep=0.005")
NOT_STAIRS = "flat", "rough", "slope", "slope_down", "waves", "obstacles"
HIGHEST_STAIRS = sets(
    "model.terrain.levels=1", *(f"model.terrain.kinds.{kind}=null" for kind in NOT_STAIRS)
)


def also(figures: Figures, *prefixes: str) -> Figures:
    """Returns the same thresholds for the figures with these prefixes too."""
    return figures | {k: v for prefix in prefixes for k, v in prefixed(prefix, figures).items()}


ROWS = {
    "cartpole": Row("cartpole", 60, mean_return, least={"return": 400}),
    "cheetah-ppo": in_gymnasium("HalfCheetah-v5", "ppo", 3000, 300),
    "hopper-ppo": in_gymnasium("Hopper-v5", "ppo", 2400, 300),
    "cheetah-sac": in_gymnasium("HalfCheetah-v5", "sac", 5000, 1200),
    "quadruped": Row("quadruped", 600, walking_on_both, under=WALKS),
    "go1": Row("go1", 1200, walking, under=WALKS),
    "arm_lift": Row("arm_lift", 1200, success, least={"success": 0.8}),
    "panda_pick": Row("panda_pick", 1200, success_by_object, least=also({"success": 0.8}, "warp")),
    "leap_reorient": Row(
        "leap_reorient",
        1200,
        against_holding_still,
        least={"goals": 1.0},
        under={"orientation_error": 1.5},
    ),
    "g1": Row(
        "g1", 900, on_two_legs, under=also({"linvel_error": 0.25, "falls": 0.05}, "fine", "mjx")
    ),
    "quadruped_rough": Row(
        "quadruped_rough", 900, on_rough_ground, under={"linvel_error": 0.2, "falls": 0.1}
    ),
    "go1_rough": Row("go1_rough", 900, on_rough_ground, under={"linvel_error": 0.2, "falls": 0.1}),
    "g1_rough": Row(
        "g1_rough --init {run}",
        1200,
        on_two_legs_and_rough_ground,
        under=also({"linvel_error": 0.3, "falls": 0.15}, "fine"),
        builds_on="g1",
    ),
    "g1_tracking": Row(
        "g1_tracking",
        1800,
        tracking,
        least=also({"finished": 0.9}, "fine"),
        under=also({"body_error": 0.06}, "fine"),
    ),
    "cartpole_pixels": Row(
        "cartpole_pixels", 900, share_of_return, least={"share": 0.8}, builds_on="cartpole"
    ),
    "arm_lift-camera": Row(
        f"{WRIST} --learner distill --teacher {{run}}",
        1800,
        success,
        least={"success": 0.7},
        builds_on="arm_lift",
    ),
    "cue-gru": Row(f"{CUE} {sets('train.ppo.network=gru')}", 120, mean_return, {"return": 0.9}),
    "cue-mlp": Row(CUE, 120, mean_return, under={"return": 0.6}),
    "teacher": Row(f"quadruped {sets('train.ppo.policy_group=critic')}", 600, walking, under=WALKS),
    "student": Row(
        f"quadruped --learner distill --teacher {{run}} {STUDENT}",
        600,
        distilled,
        under={"gap": 0.03, "time_ratio": 1},
        builds_on="teacher",
    ),
    "fine-tuned": Row(
        f"quadruped --init {{run}} --steps 190000 {sets(*CHANGED_REWARD, FINE_TUNING)}",
        600,
        fine_tuned,
        under={"error_ratio": SAME_ERROR, "steps_ratio": 0.2},
        builds_on="quadruped",
    ),
    "quadruped-sac": Row(
        "quadruped --learner sac", 1200, walking, under={"linvel_error": 0.2, "falls": 0.05}
    ),
    "go1-symmetric": Row(f"go1 {sets('train.ppo.symmetric=true')}", 1200, walking, under=WALKS),
    "go1-adaptive": Row(f"go1 {sets(ADAPTIVE)}", 1200, walking, under=WALKS),
    "go1-adaptive-wide": Row(
        f"go1 {sets(ADAPTIVE, 'train.ppo.target_kl=0.04')}", 1200, walking, under=WALKS
    ),
}


def stored(results: Path) -> dict[tuple[str, int], Result]:
    """Returns the newest result for each row and seed."""
    lines = results.read_text().splitlines() if results.exists() else []
    return {(x["row"], x["seed"]): x for x in map(json.loads, lines)}


def measure(name: str, seed: int, runs: Path, results: Path, overrides: str = "") -> Result:
    """Trains and evaluates one seed of a row, and appends the result to `results`."""
    row, out, base = ROWS[name], runs / f"{name}-{seed}", None
    if row.builds_on is not None:
        base = stored(results).get((row.builds_on, seed))
        if base is None or not Path(base["run"]).exists():
            base = measure(row.builds_on, seed, runs, results)
    arguments = f"train {row.arguments} --seed {seed} {overrides}".strip()
    arguments = arguments.replace("{run}", shlex.quote(base["run"]) if base else "")
    began = time.perf_counter()
    result = mjxroll(*shlex.split(arguments), "--out", out)
    seconds = time.perf_counter() - began
    if not (out / "video.mp4").is_file():
        sys.exit(f"{out} has no video, so its time is too low. See the warning above.")
    figures = row.measure(out) if base is None else row.measure(out, base)
    figures |= {} if base is None else {"time_ratio": seconds / base["seconds"]}
    found = {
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
    with results.open("a") as file:
        print(json.dumps(found), file=file)
    print(f"{name}, seed {seed}: {seconds:.0f} s, {figures}", flush=True)
    return found


def report(results: Path) -> None:
    """Prints medians over the seeds, using the newest result for each seed."""
    newest = stored(results)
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
    parser.add_argument("--set", action="append", default=[], help="an override, such as a clip")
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
        overrides = sets(*map(shlex.quote, options.set))
        for name in options.rows or ROWS:
            for seed in options.seeds or range(3):
                result = measure(name, seed, runs, options.results, overrides)
                if not options.seeds and seed == 0 and result["seconds"] >= THREE_SEEDS_UNDER:
                    break
    report(options.results)


if __name__ == "__main__":
    main()
