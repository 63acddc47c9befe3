"""Robot-learning simulation in JAX: MuJoCo tasks as pure, composable terms."""

import importlib.metadata

from mjxroll import overlay, terms
from mjxroll.data.buffer import Buffer
from mjxroll.data.chunks import fold_chunks
from mjxroll.data.episode import Episode
from mjxroll.data.evaluate import evaluate
from mjxroll.data.recording import Recording
from mjxroll.data.returns import advantages, n_step
from mjxroll.data.rollout import random_policy, rollout
from mjxroll.data.scores import Evaluation
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.state import State
from mjxroll.errors import InputError
from mjxroll.render import Calibration, Camera, Film, Renderer, save_video
from mjxroll.task.patch import Command, Patch
from mjxroll.task.scene import Part, Scene
from mjxroll.task.start_bank import StartBank
from mjxroll.task.targets import JointTarget
from mjxroll.task.task import Task
from mjxroll.task.task_file import load_task
from mjxroll.task.term import Static, Term, term
from mjxroll.task.view import View
from mjxroll.trajectory import Trajectory

__version__ = importlib.metadata.version(__name__)

__all__ = [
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
    "Part",
    "Patch",
    "Recording",
    "Renderer",
    "Scene",
    "StartBank",
    "State",
    "Static",
    "Task",
    "Term",
    "Trajectory",
    "View",
    "advantages",
    "evaluate",
    "fold_chunks",
    "load_task",
    "make",
    "n_step",
    "overlay",
    "random_policy",
    "rollout",
    "save_video",
    "term",
    "terms",
]
