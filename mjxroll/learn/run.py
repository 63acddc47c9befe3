"""`Run`: the folder that training writes, and all that can be read back from it."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from mjxroll.env.env import Env
from mjxroll.errors import InputError
from mjxroll.files import PathLike
from mjxroll.learn import checkpoints, logs, task_record
from mjxroll.learn.policy import Architecture, Policy
from mjxroll.task.config import Overrides, apply_overrides
from mjxroll.task.task_file import build_task
from mjxroll.task.yaml_tree import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND, FORMAT = "run", 1
RECORD, CONFIG, RESULT, CURVE, VIDEO = (
    "run.json",
    "config.yaml",
    "result.json",
    "curve.png",
    "video.mp4",
)

_PARTS = ("name", "task", "facts", "train", "policy", "deployment")


class Run:
    """A run's folder, finished or not. It may be moved or copied.

    Attributes:
        path: The folder.
        record: Its `run.json`: the task, the settings, the policy's shape and `deployment`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        file = self.path / RECORD
        if not file.is_file():
            inside = sorted(str(found.parent) for found in self.path.glob(f"*/{RECORD}"))
            fix = (
                f"Give one in it, such as {inside[0]}."
                if inside
                else "Give the folder that training wrote."
            )
            raise InputError(f"{self.path} is not a run: there is no {file}. {fix}")
        try:
            self.record: dict[str, Any] = json.loads(file.read_text("utf-8"))
            if self.record["kind"] != KIND:
                raise ValueError(f"it holds a {self.record['kind']}")
            is_newer = self.record["version"] > FORMAT
            if not is_newer and (missing := [x for x in _PARTS if x not in self.record]):
                raise ValueError(f"it lacks {missing[0]}")
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{file} is damaged or not mjxroll's ({error}). Copy the run again."
            ) from None
        if is_newer:
            raise InputError(
                f"{self.path} is a run of format {self.record['version']}, and this mjxroll reads "
                f"up to format {FORMAT}. Upgrade mjxroll."
            )

    @property
    def history(self) -> list[logs.Row]:
        """The log: one dict for each update."""
        return logs.read(self.path)

    @property
    def result(self) -> dict[str, Any] | None:
        """Why and when it ended, and its last `evaluation`; None unless it finished."""
        file = self.path / RESULT
        return json.loads(file.read_text("utf-8")) if file.is_file() else None

    @property
    def total_steps(self) -> int:
        """Each env's control steps at the newest checkpoint, which is where schedules stand."""
        train, path = self.record["train"], checkpoints.latest(self.path)
        return 0 if path is None else int(path.name) // train[train["learner"]]["num_envs"]

    def policy(self, deterministic: bool = True) -> Policy:
        """That of the newest checkpoint."""
        architecture = Architecture.from_json(self.record["policy"])
        like = jax.eval_shape(architecture.init, jax.random.key(0))
        while (path := checkpoints.latest(self.path)) is not None:
            try:
                policy = checkpoints.restore_policy(path, like)
                return dataclasses.replace(policy, deterministic=bool(deterministic))
            except InputError:
                if checkpoints.latest(self.path) == path:  # else training has just replaced it
                    raise
        raise InputError(f"{self.path} has no checkpoint yet. Wait for one, or resume the run.")

    def tree(self, overrides: Overrides = ()) -> Table:
        """The task's tree, with the run's settings as its `train`."""
        if (packed := self.record["task"]) is None:
            raise InputError(
                f"The task of {self.path} was built in Python, so the run cannot rebuild it. Give "
                "the task too: a file on the command line, or your Env in Python."
            )
        whole = {**packed, "tree": {**packed["tree"], "train": self.record["train"]}}
        return apply_overrides(task_record.unpack(whole, self.path / RECORD), overrides)

    def env(self, backend: str = "auto", overrides: Overrides = ()) -> Env:
        """The task as it was trained on, even if its file has changed since.

        Like a task file, this imports the modules of the task's own terms.
        """
        return Env(build_task(self.tree(overrides)), backend)

    def plot(self) -> "Figure":
        """The learning curve, and each reward term's."""
        from mjxroll.learn.plots import learning_curve

        return learning_curve(self.history, self.record["name"])

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def load_policy(path: PathLike, *, deterministic: bool = True) -> Policy:
    """The trained policy in a run's folder. It builds no env and runs no code from the folder.

    Args:
        deterministic: Take the likeliest action, rather than draw one.
    """
    return Run(path).policy(deterministic)
