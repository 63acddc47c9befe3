"""mjxroll, and bare physics on the same model."""

import importlib
import os
import resource
import sys
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
import serving

import mjxroll as mr
from mjxroll import terms as T

sys.path.append(str(Path(__file__).parents[1]))


def _task(name: str, playground: str | None = None, menagerie: str | None = None) -> mr.Task:
    """Loads a built-in task. With `playground`, uses the model from that package's folder."""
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
        state_bytes=sum(leaf.nbytes for leaf in jax.tree.leaves(ours.state)) // num_envs,
        peak_megabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    )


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
    serving.main(rollouts, python_loop, first_step, ppo)
