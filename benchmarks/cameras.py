"""Measures the frames a second of `T.camera`, in colour at 64 x 64, beside bare `Batch.ray`.

    python benchmarks/cameras.py [SCENE ...]

A row times whole control steps of a task whose only observation is the picture, so it includes the
physics. `Batch.ray` casts the same rays at the same poses on all cores, and returns distances,
geoms and normals with no colours. Each figure is the median of interleaved rounds.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch

import mjxroll as mr
from mjxroll import physics
from mjxroll import terms as T

SIDE, STEPS = 64, 8
GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)
PANDA = mr.Scene(
    "menagerie://franka_emika_panda/scene",
    add_cameras={
        "front": {"pos": [1.6, -0.6, 0.8], "lookat": [0.2, 0, 0.35]},
        "wrist": {"body": "hand", "pos": [0.07, 0, 0], "lookat": [0, 0, 0.25], "fovy": 80},
    },
)
SCENES = {
    "cartpole": (lambda: mr.make("cartpole").task.model, "front", physics.BACKENDS),
    "arm_lift": (lambda: mr.make("arm_lift").task.model, "front", physics.BACKENDS),
    "panda": (lambda: PANDA, "front", ["native"]),
    "panda-wrist": (lambda: PANDA, "wrist", ["native"]),
    "terrain": (lambda: mr.make("quadruped_rough").task.model, "tracking", ["native"]),
}


def stepper(env: mr.Env, state: mr.State) -> Callable[[], int]:
    """Returns a function that takes some steps, and returns the number of frames."""
    action = state.sim["ctrl"]

    @jax.jit
    def steps(state: mr.State) -> mr.State:
        # Each picture is a result, or XLA would render only the last.
        return jax.lax.scan(lambda s, _: (env.step(s, action), s.obs), state, length=STEPS)

    def run() -> int:
        jax.block_until_ready(steps(state))
        return STEPS * len(action)

    return run


def bare_rays(env: mr.Env, state: mr.State, camera: str) -> Callable[[], int]:
    view = mr.Renderer(env, width=SIDE, height=SIDE, renderer="rays").calibration(state, camera)
    origins = view.camera_to_world[:, None, :3, 3]
    directions = view.unproject(np.ones((SIDE, SIDE))).reshape(-1, SIDE**2, 3) - origins
    batch = Batch(env.model, len(origins), physics.usable_cores())
    batch.bind("qpos")[:] = state.qpos

    def run() -> int:
        batch.ray(origins, directions, GROUPS, normal=True)
        return len(origins)

    return run


def rate(run: Callable[[], int], seconds: float) -> float:
    start, frames = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        frames += run()
    return frames / elapsed


def measure(name: str, envs: int, rounds: int, seconds: float) -> None:
    model, camera, backends = SCENES[name]
    seen = {"policy": {"picture": T.camera(camera, SIDE, SIDE)}}
    task = mr.Task(model(), observations=seen, events={"start": T.reset_joints(pos=(-0.2, 0.2))})
    runs = {}
    for backend in filter(physics.is_installed, backends):
        env = mr.Env(task, backend)
        state = env.reset(jax.random.key(0), envs)
        if backend == "native":
            runs["Batch.ray"] = bare_rays(env, state, camera)
        runs[backend] = stepper(env, state)
    for run in runs.values():
        run()
    rates = [{side: rate(run, seconds) for side, run in runs.items()} for _ in range(rounds)]
    for side in runs:
        ratio = statistics.median(each[side] / each["Batch.ray"] for each in rates)
        frames = statistics.median(each[side] for each in rates)
        print(f"| {name} | {side} | {frames:,.0f} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenes", nargs="*", metavar="SCENE", help=", ".join(SCENES))
    parser.add_argument("--envs", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each side in a round")
    options = parser.parse_args()
    if unknown := set(options.scenes) - SCENES.keys():
        parser.error(f"there is no scene {min(unknown)!r}; choose from {', '.join(SCENES)}")
    print(f"MuJoCo {mujoco.__version__}, JAX {jax.__version__}, {physics.usable_cores()} cores")
    print("| Scene | Side | Frames/s | Ratio to Batch.ray |\n|---|---|---|---|")
    for name in options.scenes or SCENES:
        measure(name, options.envs, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
