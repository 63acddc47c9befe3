"""Kills `mjxroll train` ten times, resumes it each time, and compares with an uninterrupted run.

    python benchmarks/soak_kills.py [--learner ppo|sac] [--seed N]

Each `kill -9` waits until the run folder shows a given phase, and then for a random delay. The
phase that it really interrupted is inferred from the files left behind. The script fails unless the
final checkpoint, the log, the TensorBoard events, the evaluation and the video equal those of the
uninterrupted run, and no extra file remains.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mjxroll as mr
from mjxroll.training import logs
from mjxroll.training.checkpoints import checkpoints, ranking, storage

TASK = Path(__file__).parent / "tasks" / "soak.yaml"
MIDDLE = ["training"] * 2 + ["saving"] * 4


def start(learner: str, out: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "mjxroll", "train", str(TASK), "--learner", learner]
    command += ["--backend", "native", "--resume", "--out", str(out)]
    own_cache = os.environ | {"XDG_CACHE_HOME": str(out.parent), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(
        command, env=own_cache, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def finish(process: subprocess.Popen[str]) -> None:
    errors = process.communicate()[1]
    if process.returncode or "Warning" in errors:
        sys.exit(f"Training ended with {process.returncode}:\n{errors}")


def saved_steps(out: Path) -> int:
    return int(path.name) if (path := checkpoints.latest(out)) else 0


def is_saving(out: Path) -> bool:
    return any(out.glob("checkpoints/*.partial"))


def extra_checkpoints(out: Path) -> list[str]:
    """Returns all but the newest and the best. Which is the best depends on when saves fell due."""
    scores = ranking.scores(checkpoints.steps_of(out), logs.read(out))
    kept = {str(ranking.best(scores)), str(max(scores))} if scores else set()
    return sorted({path.name for path in out.glob("checkpoints/*")} - kept)


def phases(out: Path, budget: int) -> dict[str, tuple[Callable[[], bool], float]]:
    """Maps each phase to a test of whether it has begun, and the longest delay in seconds."""
    before = saved_steps(out)
    return {
        "importing": (lambda: True, 3.0),
        "compiling": ((out / ".lock").exists, 2.0),
        "training": (lambda: saved_steps(out) > before, 0.3),
        "saving": (lambda: saved_steps(out) > before and is_saving(out), 0.1),
        "evaluating": (lambda: saved_steps(out) == budget, 0.5),
        "rendering": (lambda: any(out.glob(".partial-*.mp4")), 0.02),
    }


def interrupted_phase(out: Path, budget: int) -> str:
    if extra_checkpoints(out):
        return "a checkpoint's write"
    if not logs.read(out):
        return "the first start-up"
    if saved_steps(out) < budget:
        return "training"
    return "the video" if (out / "result.json").exists() else "the last evaluation"


def kill_once(learner: str, out: Path, budget: int, phase: str, rng: random.Random) -> None:
    (has_begun, max_delay), process = phases(out, budget)[phase], start(learner, out)
    try:
        while not has_begun() and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, max_delay))
        if process.poll() is not None:
            finish(process)
            sys.exit(f"The run ended before it could be killed while {phase}. Raise its steps.")
    finally:
        process.kill()
        process.wait()
    if saved_steps(out):
        arrays(out)  # the checkpoint must be readable
    print(f"Killed in {interrupted_phase(out, budget)}, with {saved_steps(out):,} steps saved.")


def arrays(out: Path) -> dict[str, bytes]:
    items = {item: storage.read(checkpoints.latest(out), item) for item in ("policy", "state")}
    return {f"{k}/{name}": np.asarray(x).tobytes() for k in items for name, x in items[k].items()}


def outcome(out: Path) -> dict[str, Any]:
    rows = map(json.loads, (out / "log.jsonl").read_text().splitlines())  # raises on a cut line
    board = EventAccumulator(str(out / "tensorboard"), {"scalars": 0}).Reload()
    return {
        "arrays": arrays(out),
        "log rows": [{k: v for k, v in row.items() if "second" not in k} for row in rows],
        "TensorBoard points": [(x.step, x.value) for x in board.Scalars("reward_mean")],
        "evaluation figures": mr.Run(out).result["evaluation"],
        "video bytes": (out / "video.mp4").read_bytes(),
        "files": sorted(path.name for path in out.glob("*")),
        "extra checkpoints": extra_checkpoints(out),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--learner", choices=("ppo", "sac"), default="ppo")
    parser.add_argument("--seed", type=int, default=0, help="for the timing of the kills")
    options = parser.parse_args()
    learner, rng = options.learner, random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        whole, killed = Path(scratch, "whole"), Path(scratch, "killed [10] é")
        finish(start(learner, whole))
        middle = rng.sample(MIDDLE, len(MIDDLE))
        for phase in ("importing", "compiling", *middle, "evaluating", "rendering"):
            kill_once(learner, killed, saved_steps(whole), phase, rng)
        finish(start(learner, killed))
        wanted, found = outcome(whole), outcome(killed)
    for name in wanted:
        print(f"{len(found[name]):,} {name}: {'same' if found[name] == wanted[name] else 'DIFFER'}")
    sys.exit(found != wanted or bool(found["extra checkpoints"]))


if __name__ == "__main__":
    main()
