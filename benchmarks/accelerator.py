"""Measures `mjx` and `warp` on one accelerator, beside bare physics, Playground and mjlab.

    python benchmarks/accelerator.py             # on a CPU, it runs at a tiny size
    python benchmarks/accelerator.py go1-warp    # selected rows
    python benchmarks/accelerator.py --install   # only install the peers, which takes minutes

Each row runs the terms of `quadruped` on a peer's own Go1 or G1 model, with that peer's timestep
and solver settings: Playground's on `mjx`, and mjlab's on `warp`. It prints control steps per
second with random actions, the time to the first rollout's end, PPO's speed, and a kernel profile.

Each side is a process. With enough cores they all compile at once, and are then timed in turn. A
side that fails is reported and left out, as is a row whose peer cannot be installed.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from processes import OUR_VERSIONS, Command, NotInstalled, Peers, SideFailed, menagerie, started

import mjxroll as mr
from mjxroll.physics import is_installed, usable_cores

FORMAT = 1
KERNELS_SHOWN, CORES_FOR_ALL_AT_ONCE = 12, 10
TARGETS = {("warp", "bare"): 0.85, ("warp", "peer"): 2.0}
# Robot -> its folder in Menagerie, and patterns for the geoms and the sites of its feet.
ROBOTS = {
    "go1": ("unitree_go1", "(robot/)?[FR][LR](_foot_collision)?", "(robot/)?[FR][LR]"),
    "g1": (
        "unitree_g1",
        r"(robot/)?(left|right)_foot(\d_collision)?",
        "(robot/)?(left|right)_foot",
    ),
}
ROWS = [f"{robot}-{backend}" for robot in ROBOTS for backend in ("mjx", "warp")]
DEVICE = "import jax; print(jax.default_backend(), jax.devices()[0].device_kind)"

Ask = Callable[[str | None], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Size:
    envs: int
    steps: int
    repeats: int
    ppo: dict[str, Any]
    is_tiny: bool = False


def size_for(platform: str) -> Size:
    settings = mr.load_task("quadruped").train
    ppo = {**settings["ppo"], **settings["accelerator"]["ppo"]}
    if platform != "cpu":
        return Size(ppo["num_envs"], steps=50, repeats=7, ppo=ppo)
    return Size(4, steps=2, repeats=2, ppo=ppo | {"num_envs": 4, "rollout_steps": 2}, is_tiny=True)


def sides_of(row: str, peers: Peers, size: Size, log: Any) -> dict[str, Command]:
    """Returns the commands of "ours", which also runs the bare engine, "peer" and "ppo"."""
    robot, backend = row.split("-")
    folder, feet, sites = ROBOTS[robot]
    work, meshes = {"num_envs": size.envs, "steps": size.steps}, menagerie(folder)
    if backend == "mjx":
        models = peers.playground_folder() / "_src/locomotion" / robot / "xmls"
        model, task = models / "scene_mjx_feetonly_flat_terrain.xml", "JoystickFlatTerrain"
        peer = peers.side(
            "playground", "playground.rollouts", task=robot.capitalize() + task, **meshes, **work
        )
    else:
        model = peers.folder / f"mjlab-{robot}" / "scene.xml"
        task = f"Mjlab-Velocity-Flat-Unitree-{robot.capitalize()}"
        peer = peers.side("mjlab", "mjlab.rollouts", task=task, **work)
        if not model.is_file():
            export = peers.side("mjlab", "mjlab.export", task=task, folder=str(model.parent))
            with started(export, log) as ask:
                ask(None)
    own = {"name": "quadruped", "model": str(model), "feet": feet, "sites": sites, **meshes}
    ours = peers.side(None, "our.rollouts", backend=backend, bare=True, **own, **work)
    ppo = peers.side(None, "our.ppo", backend=backend, updates=2, settings=size.ppo, **own)
    return {"ours": ours, "peer": peer} | ({"ppo": ppo} if robot == "go1" else {})


def measure(rows: dict[str, dict[str, Command]], size: Size, log: Any) -> Iterator[dict[str, Any]]:
    """Starts the sides of `rows` together, and times each row once all are ready."""
    with contextlib.ExitStack() as stack:
        began, asks = time.time(), {row: {} for row in rows}
        first_steps: dict[str, dict[str, float]] = {row: {} for row in rows}
        for row, sides in rows.items():
            asks[row] = {name: stack.enter_context(started(x, log)) for name, x in sides.items()}
        for row, sides in asks.items():
            for name, ask in list(sides.items()):
                with leaving_out(row, name, sides):
                    facts = ask(None)
                    if facts.get("on_cpu") and not size.is_tiny:
                        raise SideFailed("it runs on the CPU, so its CUDA support is missing.")
                    first_steps[row][name] = facts["first_repeat_ended"] - began
        for row in rows:
            yield {
                "row": row,
                "first_step_seconds": first_steps[row],
                **timed(row, asks[row], size),
            }


def timed(row: str, sides: dict[str, Ask], size: Size) -> dict[str, Any]:
    requests = {"ours": "ours", "bare": "bare", "peer": "peer", "ppo": "ours"}
    asks = {**sides, "bare": sides["ours"]} if "ours" in sides else dict(sides)
    speeds: dict[str, list[float]] = {name: [] for name in asks}
    for _ in range(size.repeats):
        for name, ask in list(asks.items()):
            with leaving_out(row, name, asks):
                speeds[name].append(ask(requests[name])["speed"])
    result = {"speeds": {name: speeds[name] for name in asks}, "kernels": []}
    if "ours" in asks:
        with leaving_out(row, "the profile", {}):
            result["kernels"] = asks["ours"]("profile")["profile"]
    return result


@contextlib.contextmanager
def leaving_out(row: str, name: str, sides: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except SideFailed as error:
        print(f"Leaving out {name} of {row}: {error}", file=sys.stderr)
        sides.pop(name, None)


def report(result: dict[str, Any], judged: bool) -> None:
    backend, speeds = result["row"].split("-")[1], result["speeds"]
    peer = "Playground" if backend == "mjx" else "mjlab"
    titles = {"ours": "mjxroll", "bare": "Bare physics", "peer": peer, "ppo": "mjxroll's PPO"}
    print(f"\n## {result['row']}\n")
    print("| Side | Steps/s | mjxroll's ratio to it | First rollout (s) |\n" + "|---" * 4 + "|")
    for name in filter(speeds.__contains__, titles):
        ratio, first = "", result["first_step_seconds"].get(name)
        if name in ("bare", "peer") and "ours" in speeds:
            low, median, high = np.percentile(np.divide(speeds["ours"], speeds[name]), [25, 50, 75])
            ratio = f"{median:.2f} ({low:.2f} to {high:.2f})"
            if judged and (target := TARGETS.get((backend, name))):
                ratio += f"; {'meets' if median >= target else 'misses'} the target of {target}"
        cells = (
            titles[name],
            f"{np.median(speeds[name]):,.0f}",
            ratio,
            f"{first:.0f}" if first else "",
        )
        print(f"| {' | '.join(cells)} |")
    if kernels := result["kernels"]:
        total, launches = (sum(kernel[column] for kernel in kernels) for column in (1, 2))
        print(f"\nA control step has {launches:,.0f} launches, which take {total:,.0f} us.\n")
        print("| Kernel | Share | Launches |\n|---|---|---|")
        for name, microseconds, count in kernels[:KERNELS_SHOWN]:
            print(f"| `{name[:70]}` | {microseconds / total:.1%} | {count:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--folder", type=Path, default=Path("runs/peers"), help="output folder")
    parser.add_argument("--install", action="store_true", help="only install the peers")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sides share the card's memory
    platform, kind = subprocess.check_output([sys.executable, "-c", DEVICE], text=True).split(
        " ", 1
    )
    options.folder.mkdir(parents=True, exist_ok=True)
    peers, size, rows = Peers(options.folder), size_for(platform), {}
    with (options.folder / "sides.log").open("a") as log:
        for row in options.rows or ROWS:
            try:
                if not is_installed(row.split("-")[1]):
                    raise NotInstalled("Warp is missing. Run: pip install 'mujoco-mjx[warp]'")
                rows[row] = sides_of(row, peers, size, log)
            except (NotInstalled, SideFailed) as error:
                print(f"Leaving out {row}: {error}", file=sys.stderr)
        if options.install:
            return
        began, complete = time.time(), len(rows) == len(options.rows or ROWS)
        print(f"# {kind.strip()}, {size.envs:,} envs, {', '.join(OUR_VERSIONS)}")
        at_once = usable_cores() >= CORES_FOR_ALL_AT_ONCE
        for group in [rows] if at_once else [{row: sides} for row, sides in rows.items()]:
            for result in measure(group, size, log):
                facts = {"version": FORMAT, "device": kind.strip(), "envs": size.envs}
                with (options.folder / "accelerator.jsonl").open("a") as file:
                    print(json.dumps(facts | result), file=file)
                report(result, judged=platform != "cpu")
                complete &= rows[result["row"]].keys() <= result["speeds"].keys()
    print(f"\nThat took {time.time() - began:.0f} s.")
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()
