"""The `train:` block of a task file: the run's own settings, and each learner's."""

import dataclasses
import inspect
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from mjxroll.learn.clone import Clone
from mjxroll.learn.learner import Learner
from mjxroll.learn.ppo import PPO
from mjxroll.learn.sac import SAC
from mjxroll.learn.settings import Settings, setting
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import as_path
from mjxroll.support.paths import resolve_path
from mjxroll.support.settings import located
from mjxroll.task.task import Task
from mjxroll.task.term_modules import import_reference, reference_to
from mjxroll.task.train_block import ACCELERATOR
from mjxroll.taskfile.config import is_built_in
from mjxroll.training import protocol
from mjxroll.training.distill import Distill

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "sac": SAC, "distill": Distill, "clone": Clone}
LearnerChoice = str | Learner | type[Learner] | None

_KEPT_ON_RESUMING = ("init", "wandb")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The settings of a run that do not belong to its learner.

    Attributes:
        learner: A built-in learner's name, or "module:Class".
        init: A run whose policy, critic and normalisers this one starts from.
        stop_at: Stop early once an evaluation shows that the mean return is at least this.
        checkpoint_seconds: The wall time between checkpoints. There is always one at the end.
        keep_checkpoints: How many of the newest checkpoints to keep, beside the best.
        eval_episodes: The number of episodes in each evaluation; 0 skips the final one.
        video_seconds: The maximum simulated time in the final video; 0 skips the video.
        wandb: The Weights & Biases project that gets the log's rows.
    """

    _path = "train"

    learner: str = "ppo"
    seed: int = setting(0, 0, 2**31 - 1)
    stop_at: float | None = setting(None, -math.inf)
    checkpoint_seconds: float = setting(60.0)
    eval_episodes: int = setting(32)
    video_seconds: float = setting(10.0)
    tensorboard: bool = True
    init: Path | None = None
    keep_checkpoints: int = setting(1, 1)
    wandb: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learner not in LEARNERS and ":" not in self.learner:
            raise InputError(
                f"train.learner: {self.learner!r} is not valid here. "
                f"{suggest(self.learner, LEARNERS)} A learner of your own is written module:Class."
            )
        if self.stop_at is not None and self.eval_episodes < 2:
            raise InputError(
                f"train.eval_episodes is {self.eval_episodes}, but stop_at needs a confidence "
                "interval for the mean return. Give 2 or more."
            )


@dataclasses.dataclass(frozen=True)
class _Finder:
    """Finds the modules and the files that settings name, starting where each was written."""

    task: Task
    modules: Sequence[Path]

    def folders(self, path: str) -> list[Path]:
        origins = self.task._origins
        beside_task = (getattr(x, "folder", Path.cwd()) for x in origins.values())
        return [getattr(origins.get(path), "folder", Path.cwd()), *self.modules, *beside_task]

    def learner(self, name: str, path: str) -> type[Learner]:
        if name in LEARNERS:
            return LEARNERS[name]
        with located("train.learner"):
            return protocol.check_class(import_reference(name, self.folders(path)), name)

    def values(self, kind: type[Settings], block: Any, path: str) -> Any:
        """Returns a block of settings, with its code imported and its paths complete."""
        if not isinstance(block, Mapping):
            return block
        found, paths, code = dict(block), kind._paths(), kind._code()
        for name, value in block.items():
            folders = self.folders(f"{path}.{name}")
            with located(f"{path or kind._path}.{name}"):
                if name in code and isinstance(value, str) and ":" in value:
                    found[name] = import_reference(value, folders)
                elif name in code and isinstance(value, Mapping):
                    found[name] = self._with_network(value, f"{path}.{name}")
                elif name in paths and isinstance(value, str):
                    found[name] = resolve_path(folders[0], str(as_path(value)))
        return found

    def _with_network(self, choice: Mapping[str, Any], path: str) -> Mapping[str, Any]:
        if not (isinstance(name := choice.get("network"), str) and ":" in name):
            return choice
        return {**choice, "network": import_reference(name, self.folders(f"{path}.network"))}


def resolve(
    task: Task,
    learner: LearnerChoice,
    given: Mapping[str, Any],
    accelerated: bool = False,
    earlier: Mapping[str, Any] | None = None,
    modules: Sequence[Path] = (),
) -> tuple[RunSettings, Learner]:
    """Returns the task's run settings and learner, with the `given` settings overriding both.

    Args:
        accelerated: Whether the task's settings for an accelerator apply.
        earlier: The `train` block of the run that is being resumed, less what overrides set.
        modules: The folders of that run's own learner and networks.
    """
    given = {name: value for name, value in given.items() if value is not None}
    finder, earlier = _Finder(task, modules), earlier or {}
    kind = None
    if learner is not None:
        given["learner"], kind = _named(learner, finder, earlier.get("learner", ""))
    try:
        settings, kind, learners, on_accelerator = _of_the_task(finder, kind, learner)
    except InputError as error:
        named = re.search(r"train(\.\w+)+", str(error))
        origin = (named and task._origins.get(named[0])) or task._origins.get("train")
        raise InputError(f"{origin}: {error}" if origin else str(error)) from None
    own = settings._values()
    kept = {x: earlier[x] for x in _KEPT_ON_RESUMING if x in earlier and x not in task.train}
    # Or resuming without the keyword that the run began with would delete checkpoints.
    kept["keep_checkpoints"] = max(earlier.get("keep_checkpoints", 1), settings.keep_checkpoints)
    settings = settings.replace(**kept | {name: given[name] for name in given if name in own})
    changes = finder.values(kind, {name: given[name] for name in given if name not in own}, "")
    _refuse_of_another_learner(changes, kind)
    if isinstance(learner, Learner):
        chosen = learner
    else:
        chosen = (on_accelerator if accelerated else learners)[kind._name]
        kept = _of_the_run(task, chosen, accelerated, earlier, changes)
        if "steps" in kept:  # so that a short trial can be continued
            budget = learners[kind._name].steps
            kept["steps"] = max(kept["steps"], budget) if len(kept) > 1 else chosen.steps
        unset = (name for name in kind._paths() if getattr(chosen, name) is None)
        kept |= {name: earlier.get(kind._name, {}).get(name) for name in unset}
        changes = finder.values(kind, kept, "") | changes
    chosen = chosen._from_mapping({**chosen._values(), **changes}, also=tuple(own))
    if settings.learner not in LEARNERS:
        protocol.check_values(chosen)
    return settings, chosen


def warn_of_unused(overridden: Collection[str], learner: Learner) -> None:
    """Warns of an override of a built-in learner's setting, when another learner is to run."""
    for path in sorted(overridden):
        others = LEARNERS.keys() - {learner._name}
        if any(f"{path}.".startswith(f"train.{name}.") for name in others):
            warnings.warn(
                f"{path} has no effect, as the learner is {learner._name}. Its settings are under "
                f"{learner._path}.",
                stacklevel=3,
            )


def _named(learner: LearnerChoice, finder: _Finder, earlier: str) -> tuple[str, type[Learner]]:
    """Returns the name under which a run records a learner, and the learner's class."""
    if isinstance(learner, str):
        return learner, finder.learner(RunSettings(learner=learner).learner, "")
    kind: Any = learner if inspect.isclass(learner) else type(learner)
    is_recorded = earlier.rpartition(":")[2] == kind.__qualname__  # a script's module differs
    if kind in LEARNERS.values() or (_is_built_on_ours(learner) and not is_recorded):
        return kind._name, kind
    kind = protocol.check_class(kind, kind.__name__)
    return earlier if is_recorded else reference_to(kind), kind


def _is_built_on_ours(learner: LearnerChoice) -> bool:
    """Returns whether it is an object of a built-in learner or a subclass, recorded as that one."""
    return isinstance(learner, tuple(LEARNERS.values()))


def _of_the_task(
    finder: _Finder, kind: type[Learner] | None, learner: LearnerChoice
) -> tuple[RunSettings, type[Learner], dict[str, Learner], dict[str, Learner]]:
    """Returns the task's run settings, the learner's class, and the settings of all its learners.

    Those are by name: first as they are on a CPU, and then on an accelerator.
    """
    train, kinds = finder.task.train, dict(LEARNERS)
    written = RunSettings(learner=train.get("learner", "ppo")).learner
    if kind is None or written.rpartition(":")[2] != kind.__qualname__:
        own = finder.learner(written, "train.learner")
        kind, kinds[own._name] = kind or own, own
    taken = {*RunSettings.__dataclass_fields__, ACCELERATOR}
    if kind._name in taken or not issubclass(kind, LEARNERS.get(kind._name, Learner)):
        raise InputError(
            f"The settings of {kind.__name__} would be in {kind._path}, which has another meaning. "
            "Rename the class."
        )
    if not _is_built_on_ours(learner) and (shared := taken & kind._annotations().keys()):
        raise InputError(
            f"{kind.__name__} has the setting {min(shared)!r}, which is also a run's. Rename it."
        )
    kinds[kind._name] = kind
    _refuse_misplaced(train, kinds)
    values = finder.values(RunSettings, train, "train")
    settings = RunSettings._from_mapping(values, also=(*kinds, ACCELERATOR))
    if isinstance(learner, Learner):  # its block is only checked, so its class need not be built
        kinds[kind._name] = LEARNERS.get(kind._name, kind)
    learners = {
        name: each._from_mapping(
            finder.values(each, train.get(name, {}), each._path),
            also=tuple(kind.__dataclass_fields__) if name == kind._name else (),
        )
        for name, each in kinds.items()
    }
    return settings, kind, learners, _on_accelerator(finder, learners)


def _on_accelerator(finder: _Finder, learners: Mapping[str, Learner]) -> dict[str, Learner]:
    """Returns the learners with the changes in `train.accelerator`, which any machine checks."""
    path, changed = f"train.{ACCELERATOR}", dict(learners)
    if not isinstance(block := finder.task.train.get(ACCELERATOR, {}), Mapping):
        raise InputError(
            f"{path} is {block!r}. Give a mapping, such as {{ppo: {{num_envs: 4096}}}}."
        )
    for name, values in block.items():
        if name not in learners:
            raise InputError(f"There is no learner {path}.{name}. {suggest(name, learners)}")
        own = learners[name]
        values = finder.values(type(own), values, f"{path}.{name}")
        try:
            is_mapping = isinstance(values, Mapping)
            changed[name] = own._from_mapping({**own._values(), **values} if is_mapping else values)
        except InputError as error:
            raise InputError(str(error).replace(own._path, f"{path}.{name}")) from None
    return changed


def _of_the_run(
    task: Task,
    learner: Learner,
    accelerated: bool,
    earlier: Mapping[str, Any],
    given: Mapping[str, Any],
) -> dict[str, Any]:
    """Returns a resumed run's values for the settings that come from a built-in task's file.

    Those improve from version to version, and a run must go on as it began. A setting that is
    newer than the run was at its default.
    """
    if learner._name not in earlier:
        return {}
    blocks = [f"train.{ACCELERATOR}.{learner._name}"] * accelerated + [learner._path]
    now, kept = learner._as_mapping(), {}
    for name, value in (type(learner)()._as_mapping() | earlier[learner._name]).items():
        origins = filter(None, (task._origins.get(f"{block}.{name}") for block in blocks))
        if name not in given and is_built_in(next(origins, "")) and now.get(name) != value:
            kept[name] = value
    return kept


def _refuse_misplaced(train: Mapping[str, Any], kinds: Mapping[str, type[Learner]]) -> None:
    for name in train.keys() - RunSettings.__dataclass_fields__.keys():
        homes = [kind._path for kind in kinds.values() if name in kind.__dataclass_fields__]
        if homes:
            fix = " or ".join(f"{home}.{name}" for home in homes)
            raise InputError(f"train.{name} is a learner's own setting. Write {fix}.")


def _refuse_of_another_learner(given: Mapping[str, Any], kind: type[Learner]) -> None:
    for name in given.keys() - kind.__dataclass_fields__.keys():
        if homes := [key for key, each in LEARNERS.items() if name in each.__dataclass_fields__]:
            raise InputError(
                f"There is no setting {kind._path}.{name}. Leave it out, or use the learner that "
                f"has it: --learner {' or '.join(homes)} (learner=)."
            )
