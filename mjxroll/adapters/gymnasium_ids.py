"""Puts the built-in tasks in Gymnasium's registry, if Gymnasium is installed."""

import re

from mjxroll.taskfile.config import built_in_tasks


def gymnasium_id(name: str) -> str:
    """A built-in task's id: "mjxroll/cartpole-v0", or for "gym/Hopper-v5", "mjxroll/Hopper-v5"."""
    name = name.rpartition("/")[2]
    return f"mjxroll/{name}" if re.search(r"-v\d+$", name) else f"mjxroll/{name}-v0"


def register() -> None:
    """Gymnasium has no plug-in hook, so `import mjxroll` calls this. It builds no task."""
    try:
        import gymnasium
    except ImportError:
        return
    for name in built_in_tasks():
        if gymnasium_id(name) not in gymnasium.registry:
            # No max_episode_steps: a task keeps its own time limit, which may be a termination.
            gymnasium.register(
                gymnasium_id(name),
                entry_point="mjxroll.adapters.gymnasium:GymEnv",
                vector_entry_point="mjxroll.adapters.gymnasium:GymVectorEnv",
                kwargs={"task": name},
            )
