"""Robot-learning simulation in JAX: MuJoCo tasks as pure, composable terms."""

import importlib.metadata
import sys
from typing import TYPE_CHECKING, Any

from mjxroll import command_start as _command_start  # noqa: F401 (it must come first)
from mjxroll import overlay, terms
from mjxroll.adapters import gymnasium_ids as _gymnasium_ids
from mjxroll.data.buffer import Buffer
from mjxroll.data.chunks import fold_chunks
from mjxroll.data.episode import Episode
from mjxroll.data.evaluate import evaluate
from mjxroll.data.foreign import Simulator
from mjxroll.data.recording import Recording
from mjxroll.data.returns import NStep, advantages, n_step
from mjxroll.data.rollout import random_policy, rollout
from mjxroll.data.scores import Evaluation
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.state import State
from mjxroll.errors import InputError
from mjxroll.render import Calibration, Camera, Film, Renderer, save_video, show_video
from mjxroll.task.patch import Command, Patch
from mjxroll.task.scene import Part, Scene
from mjxroll.task.start_bank import StartBank
from mjxroll.task.tally import Tally
from mjxroll.task.targets import JointTarget
from mjxroll.task.task import Task
from mjxroll.task.task_file import load_task
from mjxroll.task.term import Static, Term, TermFactory, term
from mjxroll.task.view import View
from mjxroll.trajectory import Trajectory

if TYPE_CHECKING:
    from mjxroll.adapters.gymnasium import GymEnv, GymVectorEnv
    from mjxroll.adapters.lerobot import export_lerobot
    from mjxroll.adapters.lightzero import LightZeroEnv
    from mjxroll.adapters.onnx import export_onnx
    from mjxroll.adapters.search import SearchModel, branch
    from mjxroll.distributed import connect
    from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer
    from mjxroll.learn.policy import Policy
    from mjxroll.learn.ppo import PPO
    from mjxroll.learn.run import Run, load_policy
    from mjxroll.learn.sac import SAC
    from mjxroll.learn.training import train

# Imported on first use: flax, optax and Orbax are slow to load, and most programs need none.
_LAZY = {
    "GymEnv": "adapters.gymnasium",
    "GymVectorEnv": "adapters.gymnasium",
    "LightZeroEnv": "adapters.lightzero",
    "Normalizer": "learn.normalizers",
    "PPO": "learn.ppo",
    "Policy": "learn.policy",
    "ReturnNormalizer": "learn.normalizers",
    "Run": "learn.run",
    "SAC": "learn.sac",
    "SearchModel": "adapters.search",
    "branch": "adapters.search",
    "connect": "distributed",
    "export_lerobot": "adapters.lerobot",
    "export_onnx": "adapters.onnx",
    "load_policy": "learn.run",
    "train": "learn.training",
}

__version__ = importlib.metadata.version(__name__)

_gymnasium_ids.register()

__all__ = [
    "PPO",
    "SAC",
    "Buffer",
    "Calibration",
    "Camera",
    "Command",
    "Env",
    "Episode",
    "Evaluation",
    "Film",
    "InputError",
    "JointTarget",
    "NStep",
    "Normalizer",
    "Part",
    "Patch",
    "Policy",
    "Recording",
    "Renderer",
    "ReturnNormalizer",
    "Run",
    "Scene",
    "SearchModel",
    "Simulator",
    "StartBank",
    "State",
    "Static",
    "Tally",
    "Task",
    "Term",
    "TermFactory",
    "Trajectory",
    "View",
    "advantages",
    "branch",
    "connect",
    "evaluate",
    "export_lerobot",
    "export_onnx",
    "fold_chunks",
    "load_policy",
    "load_task",
    "make",
    "n_step",
    "overlay",
    "random_policy",
    "rollout",
    "save_video",
    "show_video",
    "term",
    "terms",
    "train",
]
if sys.modules.get("gymnasium"):  # without it, these would break `import *` and `help`
    __all__ += ["GymEnv", "GymVectorEnv", "LightZeroEnv"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
