"""`Task`: a model and its named terms."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from mjxroll.physics import BACKENDS
from mjxroll.scene.loading.model_source import ModelSource
from mjxroll.scene.scene import Scene
from mjxroll.scene.spec_pickle import picklable
from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import count, located
from mjxroll.task import train_block
from mjxroll.task.mirror_settings import MirrorSettings
from mjxroll.task.start_bank import StartBank
from mjxroll.task.term import Term

Terms = Mapping[str, Term]
StartOrder = Literal["random", "shuffle", "once"]

MAX_SETTLE_STEPS = 100_000

SECTIONS = (
    "actions", "rewards", "terminations", "commands", "events", "curricula", "metrics",
    "recorders", "overlays",
)  # fmt: skip
"""The fields that map names to terms. `observations` has one level more."""

_SETTINGS = (
    "dt", "episode_seconds", "scale_rewards_by_dt", "finite_horizon", "settle_steps", "noise",
    "keep_as_dict", "ignore_terminations", "start_order", "group_size", "fixed_seed", "name",
    "description", "backend_options", "train", "freeze_curricula", "mirror", "variant_order",
)  # fmt: skip


class Origin(str):
    """The file and line that set a value. Its paths and modules are looked up from `folder`."""

    folder: Path


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A model, and the terms that make it a learning problem. `Env(task)` runs it.

    The sections, from `actions` to `overlays`, map names to terms.

    Attributes:
        model: A path, XML text, an `MjSpec`, an `MjModel` or a `Scene`.
        dt: Seconds per control step. It must be a multiple of the model's timestep, which is the
            default.
        episode_seconds: The time limit in seconds, or None for no limit.
        actions: Terms that turn the action into controls. They divide the action vector in the
            order written. By default, the action is the raw `ctrl`.
        observations: Group -> name -> term. The terms of a group are flattened and concatenated in
            the order written. By default, the group "policy" holds `qpos`, then `qvel`.
        rewards: Scalar terms. Each is multiplied by its `weight`, and they are summed.
        terminations: Boolean terms that end the episode.
        commands: Terms for goals, such as a target velocity. Other terms read them from
            `s.commands`.
        events: Terms that return a `Patch` of the state or the model, as for domain randomisation.
            Each runs at startup, at each reset, or after each step.
        curricula: Scalar terms that are updated when an episode ends. Other terms read them from
            `s.curricula`.
        metrics: Scalar terms that are reported for each episode.
        recorders: Terms whose values are stored in a trajectory's `extras`.
        overlays: Terms that return markers to show in videos.
        scale_rewards_by_dt: Whether to multiply rewards by `dt`, so that a weight is a reward per
            second.
        finite_horizon: Whether the time limit is part of the problem. If so, a time-out is a
            termination and not a truncation.
        settle_steps: The number of control steps to run with a neutral action after each reset,
            before the episode starts.
        settle_until: A boolean term that ends settling early. `settle_steps` is then the upper
            limit.
        total_reward: A term that computes the final reward from the summed raw reward, `s.reward`.
        noise: The scale of all observation noise; 0 turns it off. It can be tuned, as "noise".
        keep_as_dict: The observation groups to keep as a dict of arrays, and not concatenate. A
            group with a camera's image always is one.
        ignore_terminations: Whether only time-outs end an episode. The other terminations are still
            recorded.
        freeze_curricula: Whether curricula keep their initial values.
        starts: A `StartBank`, or the path of one. Episodes start from its states, and then the
            reset events run.
        start_order: How starts are chosen: "random"; "shuffle", with no repeats until all are used;
            or "once", after which an env stops.
        group_size: The number of consecutive envs that share all random numbers, episode by
            episode.
        fixed_seed: Whether every episode of an env repeats the random numbers of its first.
        backend_options: Back end's name -> the MuJoCo options that differ on it.
        name: The task's name in logs and recordings.
        description: One line that says what to do. It is a dataset's default language instruction.
        train: The settings for `train` and its learners.
        mirror: How the model's two sides pair up, if `Mirror` cannot find that itself: its `axis`,
            `pairs` of parts of names, and a `tolerance`.
        variant_order: How the scene's variants are assigned to envs: "fixed", round-robin and
            permanently, or "random", sampled for each episode.
    """

    model: ModelSource | Scene
    dt: float | None = None
    episode_seconds: float | None = None
    _: dataclasses.KW_ONLY
    actions: Terms = dataclasses.field(default_factory=dict)
    observations: Mapping[str, Terms] = dataclasses.field(default_factory=dict)
    rewards: Terms = dataclasses.field(default_factory=dict)
    terminations: Terms = dataclasses.field(default_factory=dict)
    commands: Terms = dataclasses.field(default_factory=dict)
    events: Terms = dataclasses.field(default_factory=dict)
    curricula: Terms = dataclasses.field(default_factory=dict)
    metrics: Terms = dataclasses.field(default_factory=dict)
    recorders: Terms = dataclasses.field(default_factory=dict)
    overlays: Terms = dataclasses.field(default_factory=dict)
    scale_rewards_by_dt: bool = True
    finite_horizon: bool = False
    settle_steps: int = 0
    settle_until: Term | None = None
    total_reward: Term | None = None
    noise: float = 1.0
    keep_as_dict: Sequence[str] = ()
    ignore_terminations: bool = False
    freeze_curricula: bool = False
    starts: StartBank | str | os.PathLike | None = None
    start_order: StartOrder = "random"
    group_size: int = 1
    fixed_seed: bool = False
    backend_options: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    name: str = ""
    description: str = ""
    train: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    mirror: Mapping[str, Any] | None = None
    variant_order: Literal["fixed", "random"] = "fixed"
    _origins: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """A field, or the path of a `train` setting -> the file and line that set it."""
    _variants_take_turns: bool = dataclasses.field(default=False, repr=False)
    """For `evaluate`: the variant follows the episode's number, and not the env's."""
    _patches_take_turns: bool = dataclasses.field(default=False, repr=False)
    """For `evaluate`: the terrain's patch follows the episode's number, and no curriculum."""

    def __post_init__(self) -> None:
        for name in _SETTINGS:
            object.__setattr__(self, name, self._setting(name))
        for name in (*SECTIONS, "observations"):
            object.__setattr__(self, name, self._named(name, getattr(self, name)))
        groups = {k: self._named(f"observations.{k}", v) for k, v in self.observations.items()}
        object.__setattr__(self, "observations", groups)

        for name in ("dt", "episode_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{self._where(name)} is {value}. Give a positive, finite number.")
        if not 0 <= self.noise < math.inf:
            raise InputError(f"{self._where('noise')} is {self.noise}. Give 0 or more, and finite.")
        count(self._where("group_size"), self.group_size)
        count(self._where("settle_steps"), self.settle_steps, 0, MAX_SETTLE_STEPS)
        for name in self.backend_options.keys() - set(BACKENDS):
            raise InputError(
                f"{self._where('backend_options')}: there is no back end {name!r}. "
                + suggest(name, BACKENDS)
            )
        with located(self._where("mirror")):
            MirrorSettings.of(self.mirror)
        if self.settle_until is not None and not self.settle_steps:
            raise InputError(
                f"{self._where('settle_until')} needs an upper limit. Set settle_steps to the "
                "maximum number of settling steps."
            )

    def replace(self, **changes: Any) -> "Task":
        """Returns a copy with some fields changed."""
        known = [name for name in self.__dataclass_fields__ if name[0] != "_"]
        for name in changes.keys() - set(known):
            raise InputError(f"A Task has no {name!r}. {suggest(name, known)}")
        origins = {name: place for name, place in self._origins.items() if name not in changes}
        if "train" in changes:
            changes["train"], origins = train_block.replaced(self.train, changes["train"], origins)
        return dataclasses.replace(self, **changes, _origins=origins)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "model": picklable(self.model)}

    def __copy__(self) -> "Task":
        return dataclasses.replace(self)

    def _where(self, field: str) -> str:
        """Returns a field's name for an error message, with its file and line if it has them."""
        return f"{self._origins[field]}: {field}" if self._origins.get(field) else field

    def _setting(self, name: str) -> Any:
        value = getattr(self, name)
        if isinstance(value, Term):
            raise InputError(f"{self._where(name)} is fixed, so it cannot be a term. Give a value.")
        if name == "noise" and isinstance(value, bool):
            return float(value)
        if name == "keep_as_dict" and isinstance(value, str):
            return (value,)
        with located(self._where(name)):
            return convert(self.__dataclass_fields__[name].type, value)

    def _named(self, path: str, terms: Any) -> dict[str, Any]:
        terms = {} if terms is None else terms
        if not isinstance(terms, Mapping) or not all(isinstance(name, str) for name in terms):
            raise InputError(
                f"{self._where(path)} is {terms!r}. Give a dict from names to terms"
                + (", in a group: {'policy': {'name': term}}." if "observations" in path else ".")
            )
        return dict(terms)
