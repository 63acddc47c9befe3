"""mjlab's velocity tasks with random actions, and their models for the other sides."""

import shutil
import types
from pathlib import Path
from typing import Any

import serving


def _settings(task: str, num_envs: int) -> Any:
    import mjlab.tasks  # noqa: F401  (it registers the tasks)
    from mjlab.tasks.registry import load_env_cfg

    settings = load_env_cfg(task)
    settings.scene.num_envs = num_envs
    return settings


def export(task: str, folder: str) -> None:
    """Writes the task's model, with its solver settings, as `scene.xml` in `folder`."""
    from mjlab.scene import Scene

    settings = _settings(task, 1)
    scene = Scene(settings.scene, "cpu")
    settings.sim.mujoco.apply(types.SimpleNamespace(opt=scene.spec.option))
    robot = settings.scene.entities["robot"].spec_fn()  # mjlab does not export its meshes
    meshes = Path(robot.modelfiledir, robot.meshdir)
    shutil.copytree(meshes, Path(folder, "assets"), dirs_exist_ok=True)
    scene.write(Path(folder))
    serving.answer()


def rollouts(task: str, num_envs: int, steps: int) -> None:
    import torch
    from mjlab.envs import ManagerBasedRlEnv

    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    env = ManagerBasedRlEnv(_settings(task, num_envs), device)
    env.reset(seed=0)
    # Staggered, as ours are.
    env.episode_length_buf = torch.randint_like(env.episode_length_buf, env.max_episode_length)

    @torch.inference_mode()
    def repeat() -> tuple[int, int]:
        ended = torch.zeros((), dtype=torch.int64, device=device)
        for _ in range(steps):
            action = 2 * torch.rand(env.action_space.shape, device=device) - 1
            _, _, terminated, truncated, _ = env.step(action)
            ended += (terminated | truncated).sum()
        return num_envs * steps, int(ended)

    serving.serve({"peer": repeat}, on_cpu=device == "cpu")


if __name__ == "__main__":
    serving.main(export, rollouts)
