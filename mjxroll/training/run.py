"""`Run` and `load_policy`: read back the folder that training writes."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from mjxroll.env.env import Env
from mjxroll.learn.policy import Architecture, Policy
from mjxroll.support.errors import InputError
from mjxroll.support.files import PathLike, as_path
from mjxroll.task.task import Task
from mjxroll.taskfile.config import Overrides, apply_overrides, load_tree
from mjxroll.taskfile.loader import build_task
from mjxroll.taskfile.yaml_tree import Table
from mjxroll.training import logs, run_files
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.provenance import model_record, task_record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run:
    """A folder that `train` wrote, whether or not training has finished.

    The folder may be moved or copied. Only `env` runs code that the folder names; everything else
    only reads data. A `Run` is path-like, so `load_policy`, `export_onnx` and `train(out=...)`
    accept it.

    Args:
        path: The folder.

    Attributes:
        path: The folder, as a `Path`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path: Path = as_path(path)
        self._file = file = self.path / run_files.RECORD
        if not file.is_file():
            inside = sorted(str(found.parent) for found in self.path.glob(f"*/{run_files.RECORD}"))
            fix = f"one in it, such as {inside[0]}" if inside else "the folder that training wrote"
            raise InputError(f"{self.path} is not a run: there is no {file}. Give {fix}.")
        self._record = run_files.read_json(file)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The log: for each update, a dict of numbers such as `steps` and `return_mean`."""
        return logs.read(self.path)

    @property
    def result(self) -> dict[str, Any] | None:
        """The final `stopped` (the reason), `steps`, `seconds` and `evaluation`, or None.

        It is None until the run has ended.
        """
        file = self.path / run_files.RESULT
        return run_files.read_json(file) if file.is_file() else None

    @property
    def total_steps(self) -> int:
        """Each env's `state.total_steps` at the newest checkpoint.

        Pass it to `evaluate` or `env.reset`, so that schedules continue from where training left
        them.
        """
        path, train = checkpoints.policy_source(self.path), self._record["train"]
        return 0 if path is None else int(path.name) // train[train["learner"]]["num_envs"]

    def policy(self, *, deterministic: bool = True) -> Policy:
        """Loads the policy from the newest intact checkpoint, as `load_policy` does."""
        architecture = Architecture.from_json(self._record["policy"])
        like = jax.eval_shape(architecture.init, jax.random.key(0))
        load = functools.partial(checkpoints.restore_policy, like=like)
        while (path := self._latest()) is not None:
            try:
                _, policy = checkpoints.newest_intact(self.path, load)
                return policy.replace(deterministic=bool(deterministic))
            except InputError:
                if checkpoints.latest(self.path) == path:  # else training has just replaced it
                    raise
        raise InputError(f"{self.path} has no checkpoint yet. Wait for one, or resume the run.")

    def env(self, backend: str = "auto", *, overrides: Overrides = ()) -> Env:
        """Rebuilds the env that the run was trained on, even if the task file has changed since.

        The model's files are read from their original paths, and a warning names anything that has
        been edited in them.

        This runs code. Like a task file, a run names the Python modules of its own terms, which may
        lie inside its folder, and they are imported. Call it only on a run that you trust.

        Args:
            backend, overrides: As for `make`.
        """
        return self._env(None, backend, overrides)

    def plot(self) -> "Figure":
        """Returns a Matplotlib figure of the learning curves of the return and each reward term."""
        from mjxroll.training.plots import learning_curve

        return learning_curve(self.history, self._record["name"])

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _env(self, task: PathLike | None, backend: str, overrides: Overrides) -> Env:
        """Builds an env from a task's name or file, or from the run's own task if that is None."""

        def build(overrides: Overrides = ()) -> Task:
            return build_task(self._tree(overrides) if task is None else load_tree(task, overrides))

        env = Env(build(overrides), backend)
        model_record.warn_if_edited(self.path, self._record, env, build if overrides else None)
        return env

    def _checkpoint(self) -> Path | None:
        """Returns the checkpoint that `policy` reads, or None if there is none yet."""
        return self._latest() and checkpoints.policy_source(self.path)

    def _latest(self) -> Path | None:
        """Returns the newest checkpoint, or None if there is none yet."""
        has_ended, path = (self.path / run_files.RESULT).exists(), checkpoints.latest(self.path)
        if has_ended and path is None:
            raise InputError(
                f"{self.path} has ended, but {self.path / run_files.CHECKPOINTS} holds no "
                "checkpoint. Copy the whole run again."
            )
        return path

    def _tree(self, overrides: Overrides = ()) -> Table:
        """The task's tree, with the run's settings as its `train`."""
        if (packed := self._record["task"]) is None:
            raise InputError(
                f"The task of {self.path} was built in Python, so the run cannot rebuild it. Give "
                "the task too: your Env in Python, or on the command line a file (--task for eval)."
            )
        whole = {**packed, "tree": {**packed["tree"], "train": self._record["train"]}}
        return apply_overrides(task_record.unpack(whole, self._file), overrides)


def load_policy(path: PathLike, *, deterministic: bool = True) -> Policy:
    """Loads the trained `Policy` from a run. It builds no env and runs no code from the folder.

    Args:
        path: The folder that `train` wrote, or a `Run`.
        deterministic: Whether the policy takes the most likely action instead of sampling one.
    """
    return Run(path).policy(deterministic=deterministic)
