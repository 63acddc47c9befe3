"""Robot-learning simulation in JAX: MuJoCo tasks as pure, composable terms."""

import importlib.metadata
import sys
from typing import TYPE_CHECKING, Any

from mjxroll.support import command_start as _command_start  # noqa: F401 (it must come first)

# isort: split
from mjxroll import overlay, terms
from mjxroll.adapters import gymnasium_ids as _gymnasium_ids
from mjxroll.adapters.host_policy import host_policy
from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.chunks import fold_chunks
from mjxroll.data.evaluate import evaluate
from mjxroll.data.evaluation_results import Evaluation
from mjxroll.data.other_simulators import Simulator
from mjxroll.data.recording import episode as _episode
from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.data.returns import NStep, advantages, n_step
from mjxroll.data.rollout import random_policy, rollout
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.state import State
from mjxroll.render import notebook as _notebook
from mjxroll.render.calibration import Calibration
from mjxroll.render.cameras import Camera
from mjxroll.render.notebook import show_video
from mjxroll.render.renderer import Renderer
from mjxroll.render.video.film import Film
from mjxroll.render.video.save import save_video
from mjxroll.scene.scene import Part, Scene
from mjxroll.scene.terrain.terrain import Terrain
from mjxroll.support import old_pickles as _old_pickles
from mjxroll.support.errors import InputError
from mjxroll.task.clips import files as _clip_files
from mjxroll.task.clips.clip import Clip
from mjxroll.task.patch import Command, Patch
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task
from mjxroll.task.term import Asset, Static, Term, TermFactory, term
from mjxroll.taskfile.loader import load_task
from mjxroll.trajectory import Trajectory
from mjxroll.view.tally import Tally
from mjxroll.view.targets import JointTarget
from mjxroll.view.view import View

if TYPE_CHECKING:
    from mjxroll.adapters.gymnasium import GymEnv, GymVectorEnv
    from mjxroll.adapters.lerobot import export_lerobot
    from mjxroll.adapters.lightzero import LightZeroEnv
    from mjxroll.adapters.onnx import export_onnx
    from mjxroll.adapters.search import SearchModel, branch
    from mjxroll.controller.export import export_controller
    from mjxroll.controller.sim2sim import sim2sim
    from mjxroll.learn.clone import Clone
    from mjxroll.learn.critic import Critic
    from mjxroll.learn.learner import Learner, LearnerState
    from mjxroll.learn.networks import Network
    from mjxroll.learn.normalizers import Normalizer, ReturnNormalizer
    from mjxroll.learn.policy import Policy
    from mjxroll.learn.ppo import PPO
    from mjxroll.learn.sac import SAC
    from mjxroll.learn.settings import setting
    from mjxroll.support.distributed import connect
    from mjxroll.symmetry.mirror import Mirror
    from mjxroll.training.distill import Distill
    from mjxroll.training.loop import train
    from mjxroll.training.run import Run, load_policy
    from mjxroll.viewer.play import Viewer, play

# Imported on first use: flax, optax and Orbax are slow to load, and most programs need none.
_LAZY = {
    "Clone": "learn.clone",
    "Critic": "learn.critic",
    "Distill": "training.distill",
    "GymEnv": "adapters.gymnasium",
    "GymVectorEnv": "adapters.gymnasium",
    "Learner": "learn.learner",
    "LearnerState": "learn.learner",
    "LightZeroEnv": "adapters.lightzero",
    "Mirror": "symmetry.mirror",
    "Network": "learn.networks",
    "Normalizer": "learn.normalizers",
    "PPO": "learn.ppo",
    "Policy": "learn.policy",
    "ReturnNormalizer": "learn.normalizers",
    "Run": "training.run",
    "SAC": "learn.sac",
    "SearchModel": "adapters.search",
    "Viewer": "viewer.play",
    "branch": "adapters.search",
    "connect": "support.distributed",
    "export_controller": "controller.export",
    "export_lerobot": "adapters.lerobot",
    "export_onnx": "adapters.onnx",
    "load_policy": "training.run",
    "play": "viewer.play",
    "setting": "learn.settings",
    "sim2sim": "controller.sim2sim",
    "train": "training.loop",
}

__version__ = importlib.metadata.version(__name__)

_clip_files.read_recordings_with(Recording.load)
_episode.display_with(_notebook)
_gymnasium_ids.register()
_old_pickles.register()

__all__ = [
    "PPO",
    "SAC",
    "Asset",
    "Buffer",
    "Calibration",
    "Camera",
    "Clip",
    "Clone",
    "Command",
    "Critic",
    "Distill",
    "Env",
    "Episode",
    "Evaluation",
    "Film",
    "InputError",
    "JointTarget",
    "Learner",
    "LearnerState",
    "Mirror",
    "NStep",
    "Network",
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
    "Terrain",
    "Trajectory",
    "View",
    "Viewer",
    "advantages",
    "branch",
    "connect",
    "evaluate",
    "export_controller",
    "export_lerobot",
    "export_onnx",
    "fold_chunks",
    "host_policy",
    "load_policy",
    "load_task",
    "make",
    "n_step",
    "overlay",
    "play",
    "random_policy",
    "rollout",
    "save_video",
    "setting",
    "show_video",
    "sim2sim",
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
