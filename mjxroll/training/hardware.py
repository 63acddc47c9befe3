"""What `train` tells a user with an accelerator about the back end that it runs on."""

from collections.abc import Iterator

import jax

from mjxroll import physics
from mjxroll.env.building.backend_choice import runs_on_warp
from mjxroll.env.env import Env
from mjxroll.learn.learner import Learner

_FEW_ENVS = 1024


def is_accelerated(env: Env) -> bool:
    """Returns whether the env's physics runs on an accelerator."""
    return env.backend != "native" and jax.default_backend() != "cpu"


def advice(env: Env, learner: Learner) -> Iterator[str]:
    """Yields where the physics runs, and what would probably be faster. On a CPU, nothing."""
    if jax.default_backend() == "cpu":
        return
    device = jax.devices()[0].device_kind
    if not is_accelerated(env):
        yield f"Physics runs on native, on the CPU. The learner runs on {device}."
        return
    yield f"Physics runs on {env.backend}, with {learner.num_envs:,} envs on {device}."
    if learner.num_envs < _FEW_ENVS * len(env.devices or [None]):
        yield (
            "An accelerator is far faster with thousands of envs. Set num_envs and the settings "
            f"that depend on it in the task's train.accelerator.{learner._name}."
        )
    if env.backend != "mjx" or not physics.has_cuda():
        return
    faster = "Warp is usually faster on an NVIDIA GPU, above all with many contacts"
    if not physics.is_installed("warp"):
        yield f"{faster}: pip install 'mujoco-mjx[warp]', and use --backend warp."
    elif runs_on_warp(env.task):
        yield f"{faster}, and it can run this task: use --backend warp."
