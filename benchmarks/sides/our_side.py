"""mjxroll, and bare physics on the same model."""

import collections
import importlib
import os
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
import serving

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.taskfile.config import load_tree

sys.path.append(str(Path(__file__).parents[1]))


def _task(
    name: str, playground: str | None = None, menagerie: str | None = None, **robot: Any
) -> mr.Task:
    """Loads a built-in task. With `playground`, uses the model from that package's folder."""
    if robot:
        return _walking(name, menagerie, **robot)
    if playground is None:
        return mr.load_task(name)
    source, task = Path(playground, "_src"), mr.load_task(name)
    if name == "cartpole":
        spec = mujoco.MjSpec.from_file(str(source / "dm_control_suite/xmls/cartpole.xml"))
        spec.joint("slider").name, spec.joint("hinge_1").name = "slide", "hinge"
        spec.actuator("slide").target = "slide"
        spec.add_key(name="hanging", qpos=[0, np.pi])
        return task.replace(model=spec, dt=0.01)
    scene = source / "locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"
    spec = mujoco.MjSpec.from_file(str(scene))
    for mesh in spec.meshes:
        mesh.file = str(Path(menagerie or "", "unitree_go1/assets", Path(mesh.file).name))
    # Only its feet collide. The terms for the trunk and the knees still run, and read no force.
    return task.replace(model=mr.Scene(spec, geoms=_names_only(task.model.geoms)))


def _walking(name: str, menagerie: str | None, model: str, feet: str, sites: str) -> mr.Task:
    """A quadruped's terms on any legged robot, less those that name its knees or count its legs."""
    spec = mujoco.MjSpec.from_file(model)
    for mesh in spec.meshes:
        if inside := mesh.file.partition("mujoco_menagerie/")[2]:
            mesh.file = str(Path(menagerie or "", inside))
    root = next(x for x in spec.joints if x.type == mujoco.mjtJoint.mjJNT_FREE).parent.name

    def renamed(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {inner: renamed(item, inner) for inner, item in value.items()}
        return root if value == "trunk" else {"geoms": feet, "sites": sites}.get(key, value)

    tree = renamed(load_tree(name))
    del tree["rewards"]["trot"], tree["rewards"]["knees"], tree["terminations"]["trunk_down"]
    tree["rewards"]["posture"]["std"] = 0.5
    tree["terminations"]["low"] = {"term": "outside", "x": {"term": "height", "bodies": root}}
    tree["terminations"]["low"]["low"] = 0.15
    return mr.load_task(model, tree | {"model": model}).replace(model=spec)


def _names_only(geoms: dict[str, Any]) -> dict[str, Any]:
    return {pattern: edits for pattern, edits in geoms.items() if "name" in edits}


def rollouts(backend: str, num_envs: int, steps: int, bare: bool = False, **task: Any) -> None:
    from steps import Ours, bare_physics

    env = mr.Env(_task(**task).replace(recorders={"ctrl": T.data_field("ctrl")}), backend)
    ours, physics = Ours(env, num_envs, steps), bare_physics(env, num_envs) if bare else None

    def repeat() -> tuple[int, int]:
        before = ours.ended
        ours()
        return round(num_envs * steps * ours.valid[-1]), ours.ended - before

    def replay() -> tuple[int, int]:
        physics(ours)
        return num_envs * steps, 0

    repeat()
    serving.serve(
        {"ours": repeat} | ({"bare": replay} if bare else {}),
        lambda: _kernels(ours, steps),
        first_repeat_ended=time.time(),
        state_bytes=sum(leaf.nbytes for leaf in jax.tree.leaves(ours.state)) // num_envs,
        peak_megabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    )


def _kernels(rollout: Callable[[], None], steps: int) -> list[tuple[str, float, float]]:
    """Each kernel's name, microseconds and launches in one control step, the slowest first."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            rollout()
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    times: dict[str, list[float]] = collections.defaultdict(list)
    on_cpu = jax.default_backend() == "cpu"
    for plane in data.planes:
        for line in plane.lines if on_cpu or plane.name.startswith("/device") else ():
            for event in line.events:
                # A CPU has no kernels of its own, but its threads note each of XLA's operations.
                is_kernel = "hlo_op" in dict(event.stats) if on_cpu else "Stream" in line.name
                if is_kernel and not event.name.startswith(("while", "cond", "call")):
                    times[re.sub(r"\.\d+$", "", event.name)].append(event.duration_ns / 1e3)
    found = [(name, sum(each) / steps, len(each) / steps) for name, each in times.items()]
    return sorted(found, key=lambda kernel: -kernel[1])


def gym_env(name: str, steps: int) -> None:
    env = mr.GymEnv(name, backend="native")
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, *env.action_space.shape))
    serving.serve({"ours": serving.gym_loop(env, actions)})


def python_loop(name: str, num_envs: int | None, steps: int) -> None:
    """Steps from Python and copies each result to NumPy, as a non-JAX policy would need."""
    env = mr.make(name, "native")
    step, state = jax.jit(env.step), env.reset(jax.random.key(0), num_envs)
    shape = steps, *state.reward.shape, env.action_size
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)

    def repeat() -> tuple[int, int]:
        nonlocal state
        before = np.sum(np.asarray(state.episode))
        for action in actions:
            state = step(state, action)
            for result in (state.obs["policy"], state.reward, state.terminated, state.truncated):
                np.asarray(result)
        return steps * (num_envs or 1), int(np.sum(np.asarray(state.episode)) - before)

    serving.serve({"ours": repeat})


def first_step(num_envs: int, cache: str | None = None, **task: Any) -> None:
    if cache is not None:
        os.environ["XDG_CACHE_HOME"] = cache
        importlib.import_module("mjxroll.cli.cache").keep_compiled_programs()
    env = mr.Env(_task(**task))
    state = env.reset(jax.random.key(0), num_envs)
    jax.block_until_ready(env.step(state, np.zeros((num_envs, env.action_size))))
    serving.answer()


def ppo(backend: str, updates: int, settings: dict[str, Any], **task: Any) -> None:
    env, learner = mr.Env(_task(**task), backend), mr.PPO(**settings, schedule="constant")
    state = jax.jit(learner.init)(env, jax.random.key(0))
    update = jax.jit(learner.update, donate_argnums=1)

    def repeat() -> tuple[int, int]:
        nonlocal state
        for _ in range(updates):
            state, _ = update(env, state)
        jax.block_until_ready(state)
        return updates * learner.steps_per_update, 0

    serving.serve({"ours": repeat})


if __name__ == "__main__":
    serving.main(rollouts, gym_env, python_loop, first_step, ppo)
