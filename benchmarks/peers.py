"""Compares the speed of mjxroll with other libraries (peers) and with bare physics.

    python benchmarks/peers.py                 # every row, then the table and the chart
    python benchmarks/peers.py cheetah go1     # selected rows
    python benchmarks/peers.py --report --chart docs/speed.png

Each peer gets its own virtual environment, created on first use. Each side of a comparison is a
process, and the sides run in turn. They use the same model, timestep, substeps and solver settings,
and compute observations, rewards and resets. Each result is appended to a JSON Lines file at once.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from peers_report import chart, table
from processes import OUR_VERSIONS, Command, NotInstalled, Peers, menagerie, started

FORMAT = 1
PPO = {"num_envs": 256, "rollout_steps": 32, "epochs": 4, "minibatches": 8}
SMALL = {"hidden": [64, 64], "critic_hidden": [64, 64], "activation": "tanh"}
BRAX_DEFAULT = {"hidden": [32] * 4, "critic_hidden": [256] * 5, "activation": "silu"}


@dataclasses.dataclass(frozen=True)
class Row:
    """One comparison. `sides` maps each side to its command, and `baselines` to its label."""

    title: str
    sides: dict[str, Command]
    baselines: dict[str, str]
    restarts: bool = False
    """Whether each repeat starts a new process, and times it until its first answer."""


def against_envpool(peers: Peers, name: str, steps: int) -> Row:
    size = {"num_envs": 512, "steps": steps}
    ours = peers.side(None, "our.rollouts", name=f"gym/{name}", backend="native", bare=True, **size)
    theirs = peers.side("envpool", "gym.envpool", task=name, **size)
    baselines = {"bare": "bare `mujoco.batch`", "peer": "EnvPool"}
    return Row(f"{name}, 512 envs", {"ours": ours, "bare": ours, "peer": theirs}, baselines)


def go1(peers: Peers, backend: str, steps: int) -> Row:
    size = {"num_envs": 512, "steps": steps}
    task = peers.playgrounds("go1")
    ours = peers.side(None, "our.rollouts", backend=backend, bare=True, **task, **size)
    theirs = peers.side(
        "playground", "playground.rollouts", task="Go1JoystickFlatTerrain", **menagerie(), **size
    )
    engine = "bare `mujoco.batch`" if backend == "native" else "bare MJX"
    baselines = {"bare": engine, "peer": "Playground"}
    sides = {"ours": ours, "bare": ours, "peer": theirs}
    return Row(f"Go1, 512 envs, `{backend}`", sides, baselines)


def cartpole(peers: Peers, num_envs: int) -> Row:
    size = {"num_envs": num_envs, "steps": 200_000 // num_envs}
    sides = {
        "ours": peers.side(
            None, "our.rollouts", backend="mjx", **peers.playgrounds("cartpole"), **size
        ),
        "peer": peers.side("playground", "playground.rollouts", task="CartpoleSwingup", **size),
    }
    return Row(f"Cart-pole, {num_envs:,} envs, `mjx`", sides, {"peer": "Playground"})


def python_loop(peers: Peers, num_envs: int | None, steps: int) -> Row:
    size = {"num_envs": num_envs, "steps": steps}
    sides = {
        "ours": peers.side(None, "our.python_loop", name="gym/HalfCheetah-v5", **size),
        "peer": peers.side(None, "gym.gymnasium", task="HalfCheetah-v5", **size),
    }
    title = f"HalfCheetah-v5, {f'{num_envs} envs' if num_envs else 'one env'}, Python loop"
    return Row(title, sides, {"peer": "Gymnasium"})


def gym_env(peers: Peers) -> Row:
    sides = {
        "ours": peers.side(None, "our.gym_env", name="gym/HalfCheetah-v5", steps=2000),
        "peer": peers.side(None, "gym.gymnasium", task="HalfCheetah-v5", num_envs=None, steps=2000),
    }
    return Row("HalfCheetah-v5, one `GymEnv`", sides, {"peer": "Gymnasium"})


def first_step(peers: Peers) -> Row:
    task = {"task": "Go1JoystickFlatTerrain", **menagerie()}
    sides = {
        "ours": peers.side(None, "our.first_step", num_envs=512, **peers.playgrounds("go1")),
        "peer": peers.side("playground", "playground.first_step", num_envs=512, **task),
    }
    return Row("Go1, process start to first step", sides, {"peer": "Playground"}, True)


def first_step_again(peers: Peers) -> Row:
    """Start-up time with the compile cache, which the first of the five starts fills."""
    work = {"name": "go1", "num_envs": 512}
    sides = {
        "ours": peers.side(None, "our.first_step", cache=str(peers.folder / "cache"), **work),
        "peer": peers.side(None, "our.first_step", **work),
    }
    return Row("`go1`, the same with the compile cache", sides, {"peer": "no cache"}, True)


def ppo(peers: Peers, title: str, networks: dict[str, Any], updates: int) -> Row:
    work = {"updates": updates, "settings": PPO | networks}
    sides = {
        "ours": peers.side(None, "our.ppo", backend="mjx", **peers.playgrounds("cartpole"), **work),
        "peer": peers.side("brax", "playground.ppo", task="CartpoleSwingup", **work),
    }
    return Row(f"PPO on the cart-pole, {title}", sides, {"peer": "Brax"})


def many_envs(peers: Peers, num_envs: int) -> Row:
    def of(count: int, steps: int) -> Command:
        size = {"num_envs": count, "steps": steps}
        return peers.side(None, "our.rollouts", name="go1", backend="native", **size)

    steps = max(32_768 // num_envs, 2)
    sides = {"ours": of(num_envs, steps), "peer": of(512, 64)}
    return Row(f"`go1`, {num_envs:,} envs", sides, {"peer": "itself at 512"})


ROWS: dict[str, Callable[[Peers], Row]] = {
    "cheetah": lambda peers: against_envpool(peers, "HalfCheetah-v5", 70),
    "hopper": lambda peers: against_envpool(peers, "Hopper-v5", 25),
    "ant": lambda peers: against_envpool(peers, "Ant-v5", 10),
    "go1": lambda peers: go1(peers, "native", 15),
    "go1-mjx": lambda peers: go1(peers, "mjx", 10),
    "cartpole-512": lambda peers: cartpole(peers, 512),
    "cartpole-4096": lambda peers: cartpole(peers, 4096),
    "loop-1": lambda peers: python_loop(peers, None, 2000),
    "gym-env": gym_env,
    "loop-16": lambda peers: python_loop(peers, 16, 300),
    "first-step": first_step,
    "first-step-again": first_step_again,
    "ppo-small": lambda peers: ppo(peers, "64 x 64", SMALL, 8),
    "ppo-large": lambda peers: ppo(peers, "Brax's networks", BRAX_DEFAULT, 2),
    "envs-4096": lambda peers: many_envs(peers, 4096),
    "envs-32768": lambda peers: many_envs(peers, 32_768),
}


def cold_start(command: Command, log: Any) -> dict[str, Any]:
    began = time.perf_counter()
    with started(command, log) as ask:
        ask(None)
        return {"speed": 1 / (time.perf_counter() - began)}


def measure(row: Row, repeats: int, log: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        if row.restarts:
            rounds = [{k: cold_start(v, log) for k, v in row.sides.items()} for _ in range(5)]
        else:
            asks: dict[tuple[str, ...], Any] = {}
            for side, command in row.sides.items():
                if tuple(command) not in asks:
                    ask = asks[tuple(command)] = stack.enter_context(started(command, log))
                    facts[side] = ask(None)
            requests = {k: "ours" if "our_side" in v[1] else k for k, v in row.sides.items()}
            requests |= {"bare": "bare"}
            rounds = [
                {k: asks[tuple(v)](requests[k]) for k, v in row.sides.items()}
                for _ in range(repeats)
            ]
    speeds = {side: np.array([each[side]["speed"] for each in rounds]) for side in row.sides}
    return {
        "version": FORMAT,
        "title": row.title,
        "is_start": row.restarts,
        "repeats": len(rounds),
        "speeds": {side: float(np.median(values)) for side, values in speeds.items()},
        "ended": {side: sum(each[side].get("ended", 0) for each in rounds) for side in row.sides},
        "ratios": [
            {
                "side": side,
                "against": name,
                "quartiles": np.percentile(speeds["ours"] / speeds[side], [25, 50, 75]).tolist(),
            }
            for side, name in row.baselines.items()
        ],
        "facts": facts,
        "setup": [*OUR_VERSIONS, f"{os.cpu_count()} cores"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--repeats", type=int, default=15, help="start-up rows always use 5")
    parser.add_argument("--folder", type=Path, default=Path("runs/peers"), help="output folder")
    parser.add_argument("--chart", type=Path, help="default: speed.png in that folder")
    parser.add_argument("--report", action="store_true", help="only report the stored results")
    options = parser.parse_args()
    results = options.folder / "results.jsonl"
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    if options.report and not results.is_file():
        parser.error(f"there is no {results}; run a row first")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in [] if options.report else options.rows or ROWS:
        try:
            row = ROWS[name](Peers(options.folder))
        except NotInstalled as error:
            print(f"Leaving out {name}: {error}", file=sys.stderr)
            continue
        with (options.folder / "sides.log").open("a") as log:
            result = {"row": name, **measure(row, options.repeats, log)}
        with results.open("a") as file:
            print(json.dumps(result), file=file)
        print(*table([result])[2:], sep="\n", file=sys.stderr)
    if not results.is_file():
        sys.exit("No row could be measured.")
    newest = {x["row"]: x for x in map(json.loads, results.read_text().splitlines())}
    found = [newest[name] for name in ROWS if name in newest]
    print(*table(found), sep="\n")
    chart(found, options.chart or options.folder / "speed.png")


if __name__ == "__main__":
    main()
