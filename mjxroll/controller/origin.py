"""The run that a controller comes from: its policy, and its task as the checkpoint had it."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.learn.policy import Policy
from mjxroll.support.errors import InputError
from mjxroll.support.files import PathLike
from mjxroll.task.task import Task
from mjxroll.taskfile.config import Overrides, overridden_paths
from mjxroll.training import run_files
from mjxroll.training.deployment.stored_metadata import tuned_in_training
from mjxroll.training.run import Run


@dataclasses.dataclass(frozen=True)
class Origin:
    """One checkpoint of a run.

    Attributes:
        env: The env that the run trained on, with the overrides.
        tuned: Path -> the numbers that a learner changed with `State.tune`.
    """

    run: Run
    policy: Policy
    env: Env
    tuned: Mapping[str, Any]

    @classmethod
    def of(
        cls, run: PathLike, env: Env | None, overrides: Overrides, steps: str | None = None
    ) -> "Origin":
        """Loads the checkpoint at `steps`, or else the one that `run` names."""
        if env is not None and not isinstance(env, Env):
            raise InputError(f"env is {env!r}. Give the Env that the run was trained on.")
        if env is not None and overrides:
            raise InputError("overrides change the run's own task. Leave them out, or env.")
        saved = Run(run, trust_code=True)
        # Named in full, as a run that is still training may add a newer one.
        saved._given = (
            saved.path / run_files.CHECKPOINTS / (steps or saved._required_checkpoint().name)
        )
        policy, env = saved.policy(), env or saved.env("native", overrides=overrides)
        policy.check(env)
        numbers = {number.path: number for number in env._setup.program.layout.numbers}
        changed, tuned = overridden_paths(overrides), {}
        for path, values in tuned_in_training(saved).items():
            if path not in numbers or any(f"{path}.".startswith(f"{x}.") for x in changed):
                continue
            if values is None:
                raise InputError(
                    f"{saved.path}: the learner tuned {path} to another value in each env, and a "
                    f"controller has one. Choose it, with --set {path}=VALUE."
                )
            tuned[path] = np.array(values, float).reshape(numbers[path].shape)
        return cls(saved, policy, env, tuned)

    @property
    def fingerprint(self) -> str:
        """Identifies the policy's weights and its normaliser."""
        arrays = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(self.policy))
        return hashlib.sha256(b"".join(arrays)).hexdigest()[:16]

    def start(self, task: Task, seed: int = 0) -> tuple[Env, State]:
        """Builds a changed task, and returns it with one env's start at the end of training."""
        env = Env(task, "native", auto_reset=False, threads=1)
        known = {number.path for number in env._setup.program.layout.numbers}
        tune = {path: value for path, value in self.tuned.items() if path in known}
        return env, env.reset(jax.random.key(seed), tune=tune, total_steps=self.run.total_steps)
