"""`Run` and `load_policy`: read back the folder that training writes."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from mjxroll.env.env import Env
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.networks import BUILT_IN
from mjxroll.learn.policy import Policy
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import PathLike, as_path
from mjxroll.support.settings import located
from mjxroll.task.task import Task
from mjxroll.task.term_modules import import_reference
from mjxroll.taskfile.config import Overrides, apply_overrides, load_tree
from mjxroll.taskfile.loader import build_task
from mjxroll.taskfile.yaml_tree import Table
from mjxroll.training import logs, run_files
from mjxroll.training.checkpoints import checkpoints, ranking
from mjxroll.training.provenance import model_record, task_record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run:
    """A folder that `train` wrote, whether or not training has finished.

    The folder may be moved or copied. Only `env` runs code that the folder names, and `policy` if
    you allow it; everything else only reads data. A `Run` is path-like, so `load_policy`,
    `export_onnx` and `train(out=...)` accept it.

    Args:
        path: The folder. For a policy other than the newest, give `FOLDER/checkpoints/best` or
            `FOLDER/checkpoints/STEPS`.
        trust_code: Whether `policy` may import the module of the run's own network, if it has one.

    Attributes:
        path: The folder, as a `Path`.
    """

    def __init__(self, path: PathLike, *, trust_code: bool = False) -> None:
        self._trusts_code: bool = trust_code or (isinstance(path, Run) and path._trusts_code)
        self._network: Any = path._network if isinstance(path, Run) else None
        """The run's own network, if this process has trained it."""
        self._given = as_path(path)
        self.path: Path = run_files.run_of(self._given)
        self._file = file = self.path / run_files.RECORD
        if not file.is_file():
            inside = sorted(str(found.parent) for found in self.path.glob(f"*/{run_files.RECORD}"))
            fix = f"one in it, such as {inside[0]}" if inside else "the folder that training wrote"
            raise InputError(f"{self.path} is not a run: there is no {file}. Give {fix}.")
        self._record = run_files.read_json(file)

    @property
    def checkpoints(self) -> dict[int, float | None]:
        """Each kept checkpoint's steps -> the mean return of the 100 training episodes before it.

        The one with the highest is `checkpoints/best`. It is None if no episode had ended.
        """
        return ranking.scores(checkpoints.steps_of(self.path), self.history)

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
        """Each env's `state.total_steps` at the policy's checkpoint.

        Pass it to `evaluate` or `env.reset`, so that schedules continue from where training left
        them.
        """
        path = self._chosen() or checkpoints.policy_source(self.path)
        return 0 if path is None else int(path.name) // learner_block(self._record)[1]["num_envs"]

    def policy(self, *, deterministic: bool = True) -> Policy:
        """Loads the policy, by default from the newest intact checkpoint, as `load_policy` does."""
        architecture = self._architecture()
        like = jax.eval_shape(lambda: Policy._untrained(architecture, jax.random.key(0)))
        load = functools.partial(checkpoints.restore_policy, like=like)
        if (path := self._chosen()) is not None:
            return load(path).replace(deterministic=bool(deterministic))
        while (path := self._latest()) is not None:
            try:
                _, policy = checkpoints.newest_intact(self.path, load)
                return policy.replace(deterministic=bool(deterministic))
            except InputError:
                if checkpoints.latest(self.path) == path:  # else training has just replaced it
                    raise
        raise self._no_checkpoint()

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
        """Returns a Matplotlib figure of the return, episode length, reward terms and metrics."""
        from mjxroll.training.plots import learning_curve

        return learning_curve(self.history, self._record["name"])

    def __fspath__(self) -> str:
        return str(self._given)

    def __repr__(self) -> str:
        return f"Run({str(self._given)!r})"

    def _architecture(self) -> Architecture:
        """Returns the policy's architecture, with the run's own network imported if it has one."""
        stored = Architecture.from_json(self._record["policy"])
        if stored.network in BUILT_IN:
            return stored
        if self._network is None and not self._trusts_code:
            raise InputError(
                f"The policy of {self.path} has its own network, {stored.network}, and importing "
                "that runs code. If you trust the run, give --trust-code (trust_code=True)."
            )
        with located(f"{self._file}: the policy's network"):
            folders = [self.path, *self._module_folders(), Path.cwd()]
            network = self._network or import_reference(str(stored.network), folders)
        return dataclasses.replace(stored, network=network)

    def _module_folders(self) -> list[Path]:
        """Returns where the modules of the run's own learner and networks may be."""
        code, here = self._record.get("code") or {"folders": []}, self.path.resolve()
        places = (task_record.candidates(here, code["written_in"], x) for x in code["folders"])
        return [folder for each in places for folder in each]

    def _chosen(self) -> Path | None:
        """Returns the checkpoint that the run's path names, if it names one."""
        if self._given == self.path:
            return None
        name, found = self._given.name, self.checkpoints
        if not found:
            raise self._no_checkpoint()
        if name == "best":
            return self._given.with_name(str(ranking.best(found)))
        if name not in map(str, found):
            fix = suggest(name, ["best", *map(str, found)])
            raise InputError(f"{self.path} has no checkpoint {name!r}. {fix}")
        return self._given

    def _no_checkpoint(self) -> InputError:
        return InputError(f"{self.path} has no checkpoint yet. Wait for one, or resume the run.")

    def _env(self, task: PathLike | None, backend: str, overrides: Overrides) -> Env:
        """Builds an env from a task's name or file, or from the run's own task if that is None."""

        def build(overrides: Overrides = ()) -> Task:
            return build_task(self._tree(overrides) if task is None else load_tree(task, overrides))

        env = Env(build(overrides), backend)
        model_record.warn_if_edited(self.path, self._record, env, build if overrides else None)
        return env

    def _checkpoint(self) -> Path | None:
        """Returns the checkpoint that `policy` reads, or None if there is none yet."""
        return self._chosen() or (self._latest() and checkpoints.policy_source(self.path))

    def _required_checkpoint(self) -> Path:
        if (path := self._checkpoint()) is None:
            raise self._no_checkpoint()
        return path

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


def learner_block(record: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the name and the values of the learner's settings, in a run's record."""
    return next(item for item in record["train"].items() if isinstance(item[1], dict))


def load_policy(path: PathLike, *, deterministic: bool = True, trust_code: bool = False) -> Policy:
    """Loads the trained `Policy` from a run. It builds no env and runs no code from the folder.

    Args:
        path: The folder that `train` wrote, or a `Run`. For a policy other than the newest, give
            `FOLDER/checkpoints/best` or `FOLDER/checkpoints/STEPS`.
        deterministic: Whether the policy takes the most likely action instead of sampling one.
        trust_code: Whether to import the module of the run's own network, if it has one. That does
            run code, so without this such a run is refused.
    """
    return Run(path, trust_code=trust_code).policy(deterministic=deterministic)
