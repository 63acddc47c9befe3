"""The `train:` block of a task file: the run's own settings, and each learner's."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

from mjxroll.learn.learner import Learner
from mjxroll.learn.ppo import PPO
from mjxroll.learn.sac import SAC
from mjxroll.learn.settings import Settings, number
from mjxroll.support.errors import InputError
from mjxroll.task.task import Task

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "sac": SAC}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The settings of a run that do not belong to its learner.

    Attributes:
        stop_at: Stop early once an evaluation shows that the mean return is at least this.
        checkpoint_seconds: The wall time between checkpoints. There is always one at the end.
        eval_episodes: The number of episodes in each evaluation; 0 skips the final one.
        video_seconds: The maximum simulated time in the final video; 0 skips the video.
    """

    _path = "train"

    learner: Literal["ppo", "sac"] = "ppo"
    seed: int = number(0, 0, 2**31 - 1)
    stop_at: float | None = number(None, -math.inf)
    checkpoint_seconds: float = number(60.0)
    eval_episodes: int = number(32)
    video_seconds: float = number(10.0)
    tensorboard: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stop_at is not None and self.eval_episodes < 2:
            raise InputError(
                f"train.eval_episodes is {self.eval_episodes}, but stop_at needs a confidence "
                "interval for the mean return. Give 2 or more."
            )


def resolve(
    task: Task, learner: str | Learner | None, given: Mapping[str, Any]
) -> tuple[RunSettings, Learner]:
    """Returns the task's run settings and learner, with the `given` settings overriding both."""
    given = {name: value for name, value in given.items() if value is not None}
    if learner is not None:
        given["learner"] = learner._name if isinstance(learner, Learner) else learner
    try:
        _refuse_misplaced(task.train)
        settings = RunSettings._from_mapping(task.train, also=tuple(LEARNERS))
        learners = {
            name: kind._from_mapping(task.train.get(name, {}), also=_added_settings(kind, learner))
            for name, kind in LEARNERS.items()
        }
    except InputError as error:
        origin = task._origins.get("train")
        raise InputError(f"{origin}: {error}" if origin else str(error)) from None
    own = settings._as_mapping()
    settings = settings.replace(**{name: given[name] for name in given if name in own})
    chosen = learner if isinstance(learner, Learner) else learners[settings.learner]
    changes = {name: given[name] for name in given if name not in own}
    return settings, chosen._from_mapping({**chosen._as_mapping(), **changes}, also=tuple(own))


def _added_settings(kind: type[Learner], learner: str | Learner | None) -> tuple[str, ...]:
    """Returns the settings that a subclass of `kind` adds, which its run's task stores too."""
    own = learner.__dataclass_fields__ if isinstance(learner, kind) else ()
    return tuple(name for name in own if name not in kind.__dataclass_fields__)


def _refuse_misplaced(train: Mapping[str, Any]) -> None:
    for name in train:
        homes = [kind._path for kind in LEARNERS.values() if name in kind.__dataclass_fields__]
        if homes:
            fix = " or ".join(f"{home}.{name}" for home in homes)
            raise InputError(f"train.{name} is a learner's own setting. Write {fix}.")
