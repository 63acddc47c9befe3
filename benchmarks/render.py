"""Measures frames per second for each renderer and quality, compared with `mujoco.Renderer`.

    python benchmarks/render.py [TASK ...]

A TASK is anything that `mjxroll.make` takes. Each figure is the median of interleaved rounds, so
that the ratios hold on a busy machine. Real time is the default frame rate of the task's videos.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import jax
import mujoco
from mujoco.rendering.classic import gl_context as mujoco_gl

import mjxroll as mr
from mjxroll.render.opengl import gl_context
from mjxroll.render.renderer import pose_at

STOCK = "mujoco.Renderer"
CASES = [
    (STOCK, "defaults", 640),
    *(("opengl", quality, 640) for quality in ("high", "default", "draft")),
    ("opengl", "draft", 320),
    ("rays", "default", 640),
    ("rays", "draft", 320),
]


@contextlib.contextmanager
def frame_renderer(episode: mr.Episode, name: str, quality: str, width: int) -> Iterator[Callable]:
    """Yields a function that renders the pose at a given step."""
    model, height = episode.model, width * 3 // 4
    if name != STOCK:
        with mr.Renderer(model, width=width, height=height, renderer=name, quality=quality) as ours:
            camera = ours.fit(None, episode)
            yield lambda step: ours.render(pose_at(episode, step), camera)
        return
    mujoco_gl.GLContext = gl_context.context_class()  # the same OpenGL as ours
    data = mujoco.MjData(model)
    with mujoco.Renderer(model, height, width) as stock:

        def render(step: int) -> None:
            data.qpos[:] = episode.qpos[step]
            mujoco.mj_fwdKinematics(model, data)
            stock.update_scene(data, 0 if model.ncam else -1)
            stock.render()

        yield render


def frames_per_second(render: Callable, poses: int, seconds: float) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        render(count % poses)
        count += 1
    return count / elapsed


def measure(task: str, cases: list, rounds: int, seconds: float) -> None:
    env = mr.make(task)
    state = env.reset(jax.random.key(0), num_envs=1)
    _, traj = mr.rollout(env, state, mr.random_policy(env), jax.random.key(1), steps=50)
    episode = mr.Recording(env, traj).best()
    with contextlib.ExitStack() as stack:
        renderers = {case: stack.enter_context(frame_renderer(episode, *case)) for case in cases}
        for render in renderers.values():
            render(0)
        runs = [
            [frames_per_second(render, len(episode.qpos), seconds) for render in renderers.values()]
            for _ in range(rounds)
        ]
    fps = mr.Film(episode).fps
    rates = dict(zip(cases, map(statistics.median, zip(*runs, strict=True)), strict=True))
    for (name, quality, width), rate in rates.items():
        stock = rates.get((STOCK, "defaults", width))
        ratio = f"{rate / stock:.1f}" if stock else ""
        size = f"{width}x{width * 3 // 4}"
        print(f"| {task} | {name} | {quality} | {size} | {rate:.1f} | {ratio} | {rate / fps:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=["cartpole", "quadruped", "arm_lift"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="per case and round")
    arguments = parser.parse_args()
    cases = CASES
    try:
        gl_context.context_class()
    except gl_context.NoOpenGL:
        cases = [case for case in CASES if case[0] == "rays"]
    print("| Task | Renderer | Quality | Size | Frames/s | Times MuJoCo's | Times real time |")
    print("|---|---|---|---|---|---|---|")
    for task in arguments.tasks:
        measure(task, cases, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
