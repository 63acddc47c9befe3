"""Measures how the CPU time and the peak memory of reading each input grow with its size.

    python benchmarks/inputs.py [WORD ...]

Words choose the inputs whose names contain them. Each input is read at its usual size and at ten
times that, in a process of its own, after a tiny one has paid for the imports. Time includes
ffmpeg's. Memory is how far the process's peak rises, so it includes MuJoCo's and Arrow's. Each
figure is a median. The processes are forked, and the peak is read as Linux reports it.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import mujoco
import numpy as np
import psutil
from PIL import Image
from scipy.spatial import ConvexHull

import mjxroll as mr
from mjxroll.controller.runtime import open_controller
from mjxroll.data.demos import loading
from mjxroll.task.clips import frames

ROUNDS, JOINTS, STEPS = 3, 29, 200
LINK = '<body pos="0 0 0.1"><joint/><geom size="0.01"/>'
ROBOT = f"""<mujoco><worldbody><body><freejoint/><geom size="0.1"/>
  {JOINTS * LINK}{JOINTS * "</body>"}</body></worldbody></mujoco>"""
RNG = np.random.default_rng(0)


def poses(*shape: int) -> np.ndarray:
    qpos = RNG.uniform(-0.5, 0.5, (*shape, 7 + JOINTS))
    qpos[..., 3:7] = 0.5  # a unit quaternion in either order
    return qpos


def write_clip(path: Path, count: int) -> None:
    if path.suffix == ".csv":
        np.savetxt(path, poses(count), "%.6f", ",")
    else:
        np.savez(path, qpos=poses(count), fps=30)


def read_clip(path: Path) -> None:
    model = mujoco.MjModel.from_xml_string(ROBOT)
    frames.fit([mr.Clip.load(path)], model, 0.02, range(model.njnt), range(1, 15))


def write_heights(path: Path, count: int) -> None:
    heights = RNG.random((round(count**0.5),) * 2, np.float32)
    if path.suffix == ".png":
        Image.fromarray((heights * 65_535).astype(np.uint16)).save(path, compress_level=1)
    else:
        np.save(path, heights)


def read_heights(path: Path) -> None:
    mr.Scene(ROBOT, terrain=mr.Terrain({"own": {"heights": path}}, levels=1)).build()


def write_mesh(path: Path, triangles: int) -> None:
    """A ball, which has every vertex on its hull. The OBJ file has two groups."""
    points = RNG.normal(size=(triangles // 2 + 2, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    faces = ConvexHull(points).simplices
    with path.open("wb") as file:
        if path.suffix == ".obj":
            np.savetxt(file, points, "v %.6f %.6f %.6f")
            for half in np.array_split(faces + 1, 2):
                np.savetxt(file, half, "f %d %d %d", header="g half", comments="")
        else:
            rows = np.zeros(len(faces), "3f4, (3,3)f4, u2")
            rows["f1"] = points[faces]
            file.write(bytes(80) + np.uint32(len(faces)).tobytes() + rows.tobytes())


def read_mesh(path: Path) -> None:
    mr.Scene(parts={"ball": mr.Part({"mesh": path})}).build()[0].compile()


def write_demos(path: Path, episodes: int, side: int = 0) -> None:
    """With a `side`, the observations include a picture, which an export stores as a video."""
    qpos, yes = poses(episodes, STEPS), np.ones((episodes, STEPS), bool)
    first = yes & (np.arange(STEPS) == 0)
    obs = {"state": qpos.astype(np.float32)}
    if side:
        obs["eye"] = np.zeros((episodes, STEPS, side, side, 3), np.uint8)
    traj = mr.Trajectory(
        obs={"policy": obs}, next_obs={"policy": obs}, action=obs["state"][..., 7:],
        reward=1.0 * yes, terminated=first[:, ::-1], truncated=~yes, valid=yes, first=first,
        qpos=qpos, next_qpos=qpos,
    )  # fmt: skip
    env = SimpleNamespace(
        model=mujoco.MjModel.from_xml_string(ROBOT), dt=0.02, backend="", instruction=lambda _: "",
        task=SimpleNamespace(name=""), images={"policy": ["eye"]} if side else {},
    )  # fmt: skip
    if path.suffix == ".npz":
        mr.Recording(env, traj).save(path)
    else:
        mr.export_lerobot(path, mr.Recording(env, traj), videos=bool(side))


def read_demos(path: Path) -> None:
    """`Buffer.from_demos` but for the copy to the device, whose compiling would hide the rest."""
    data, obs, action = loading.load(path, None, None, False)
    rows = loading.Rows(data.lengths, 1)
    rows.steps(data, action)
    for leaf in jax.tree.leaves(obs):
        rows.observations(leaf, rows.slots)


def write_controller(path: Path, weights: int) -> None:
    settings = {
        "steps": 64,
        "num_envs": 4,
        "rollout_steps": 16,
        "hidden": (round(weights**0.5),) * 2,
    }
    quiet = {"eval_episodes": 0, "video_seconds": 0, "progress": False}
    mr.export_controller(path, mr.train("cartpole", path.with_suffix(""), **settings, **quiet))


write_filmed = functools.partial(write_demos, side=32)
INPUTS: dict[str, tuple[Callable[..., None], Callable[[Path], Any], str, int, str]] = {
    "Clip, CSV": (write_clip, read_clip, ".csv", 3_000, "frames"),
    "Clip, npz": (write_clip, read_clip, ".npz", 3_000, "frames"),
    "Terrain, 16-bit PNG": (write_heights, read_heights, ".png", 2**20, "pixels"),
    "Terrain, npy": (write_heights, read_heights, ".npy", 2**20, "heights"),
    "Mesh, OBJ": (write_mesh, read_mesh, ".obj", 20_000, "triangles"),
    "Mesh, STL": (write_mesh, read_mesh, ".stl", 20_000, "triangles"),
    "Demonstrations, recording": (write_demos, read_demos, ".npz", 100, "episodes"),
    "Demonstrations, LeRobot": (write_demos, read_demos, "", 100, "episodes"),
    "Demonstrations, LeRobot with video": (write_filmed, read_demos, "", 20, "episodes"),
    "Controller": (write_controller, open_controller, ".onnx", 1_000_000, "weights"),
}


def cpu_seconds() -> float:
    return sum(
        sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


def cost(read: Callable[[Path], None], tiny: Path, path: Path) -> tuple[float, float]:
    """Returns the CPU seconds and the megabytes of reading `path`."""
    read(tiny)
    seconds, held = cpu_seconds(), psutil.Process().memory_info().rss
    read(path)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return cpu_seconds() - seconds, (peak - held) / 1e6


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    words = parser.parse_args().words
    print("| Input | Usual size | CPU time (s) | Ratio | Peak memory (MB) | Ratio |")
    print("|---|---|---|---|---|---|")
    for name, (write, read, suffix, usual, unit) in INPUTS.items():
        if not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            paths = {x: Path(folder, f"{x}{suffix}") for x in (usual // 100 + 1, usual, 10 * usual)}
            for size, path in paths.items():
                apart(write, path, size)
            tiny, *others = paths.values()
            rounds = [[apart(cost, read, tiny, x) for x in others] for _ in range(ROUNDS)]
        (time, memory), (more_time, more_memory) = np.median(rounds, axis=0)
        print(
            f"| {name} | {usual:,} {unit} | {time:.2f} | {more_time / time:.1f} | {memory:.0f} "
            f"| {more_memory / memory:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
