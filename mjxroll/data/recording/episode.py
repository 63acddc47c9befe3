"""`Episode`: one episode of one env, as NumPy arrays."""

import dataclasses
import math
import numbers
from typing import TYPE_CHECKING, Any, Protocol

import jax
import mujoco
import numpy as np

from mjxroll.scene.loading.model_source import compile_model, load_model
from mjxroll.support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Display(Protocol):
    """Shows episodes in a notebook. It is injected, since the render package imports this one."""

    def show_video(self, episodes: "Episode", **options: Any) -> None: ...

    def show_3d(self, episode: "Episode", camera: Any, **options: Any) -> None: ...

    def plot_rewards(self, episode: "Episode", axes: "Axes | None") -> "Axes": ...

    def episode_html(self, episode: "Episode") -> str: ...


_display: Display


def display_with(display: Display) -> None:
    """Sets the `Display` that episodes use. Importing mjxroll calls this."""
    global _display
    _display = display


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """One episode: T steps and their T+1 poses, from the initial pose to the terminal one.

    As the last value of a notebook cell, it is displayed as a video.

    Attributes:
        model: The `MjModel` that the poses belong to.
        dt: The time between poses, in seconds.
        qpos: `[T+1, nq]`, the joint positions.
        scene: Name -> `[T+1, ...]`: mocap poses, this env's visible model fields and overlays.
        obs: The observations, with `[T+1, ...]` leaves. `action[t]` was chosen from `obs[t]`.
        action, reward: `[T, ...]` and `[T]`.
        reward_terms, metrics, extras: Name -> `[T, ...]`, as in the `Trajectory`.
        env, index: The env's index, and the episode's position among that env's recorded episodes.
        settle_steps: How many of the T steps, at the start, are settling steps.
        terminated, truncated, diverged: How it ended. All are false if the recording stopped first.
        complete: True if the recording holds both the start and the end of the episode.
        ended_by: The names of the terminations that fired in the last step.
        success: True if the termination, or else the metric, named "success" was true in the last
            step. None if the task has neither.
        start_id: The id of the episode's stored start, if the task has a start bank.
        instruction: The task's natural-language instruction.
        metadata: The recording's metadata.
        variant: The index of the episode's scene variant, if the scene has several.
    """

    model: mujoco.MjModel
    dt: float
    qpos: np.ndarray
    _: dataclasses.KW_ONLY
    scene: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    obs: Any = None
    action: Any = None
    reward: np.ndarray | None = None
    reward_terms: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    metrics: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    extras: Any = dataclasses.field(default_factory=dict)
    env: int = 0
    index: int = 0
    settle_steps: int = 0
    terminated: bool = False
    truncated: bool = False
    diverged: bool = False
    complete: bool = False
    ended_by: tuple[str, ...] = ()
    success: bool | None = None
    start_id: int | None = None
    instruction: str = ""
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    variant: int | None = None

    @classmethod
    def from_qpos(
        cls, model: Any, qpos: Any, dt: float | None = None, *, scene: dict[str, Any] | None = None
    ) -> "Episode":
        """Builds an episode from joint positions alone, so that they can be rendered.

        Args:
            model: An `Env`, an `MjModel`, an `MjSpec`, a path or XML text.
            qpos: `[time, nq]`, the joint positions.
            dt: The time between poses, in seconds. Default: the env's `dt` or the model's timestep.
            scene: `mocap_pos`, `mocap_quat` or model fields, as name -> `[time, ...]`.
        """
        where = "Episode.from_qpos"
        compiled = as_model(model)
        qpos = as_qpos(where, compiled, qpos)
        if qpos.ndim != 2 or not len(qpos):
            raise InputError(
                f"{where}: qpos has shape {qpos.shape}. Give one env's poses, as [time, nq]."
            )
        scene = {name: np.asarray(value) for name, value in (scene or {}).items()}
        for name, value in scene.items():
            if value.shape[:1] != qpos.shape[:1]:
                raise InputError(
                    f"{where}: scene[{name!r}] has shape {value.shape}, but there are "
                    f"{len(qpos)} poses. Give it a leading time axis of that length."
                )
        dt = getattr(model, "dt", compiled.opt.timestep) if dt is None else dt
        return cls(compiled, check_positive(where, "dt", dt), qpos, scene=scene)

    @property
    def length(self) -> int:
        """T, the number of steps."""
        return len(self.qpos) - 1

    @property
    def seconds(self) -> float:
        """The simulated time from the first pose to the last, in seconds."""
        return self.length * self.dt

    @property
    def raw_reward(self) -> np.ndarray | None:
        """`[T]`, the sum of the reward terms. Without a `total_reward`, it equals `reward`."""
        return np.sum([*self.reward_terms.values()], axis=0) if self.reward_terms else self.reward

    @property
    def episode_return(self) -> float | None:
        """The sum of `raw_reward`, excluding settling steps. None if the episode has only poses."""
        raw = self.raw_reward
        return None if raw is None else float(raw[self.settle_steps :].sum(dtype=np.float64))

    def trim(self, start: int | None = None, stop: int | None = None) -> "Episode":
        """Returns the steps from `start` up to `stop`, which count as in a slice, with their poses.

        A trimmed episode is not `complete`. If it loses its last step, it has no ending, and its
        `success` is that of the metric at its new last step, or else false.
        """
        given = ":".join("" if bound is None else str(bound) for bound in (start, stop))
        try:
            start, stop, _ = slice(start, stop).indices(self.length)
        except TypeError:
            raise InputError(
                f"trim: start is {start!r}, and stop is {stop!r}. Give whole numbers of steps."
            ) from None
        if stop <= max(start, self.settle_steps):
            given += " after settling" if self.settle_steps else ""
            raise InputError(
                f"trim: {self!r} has no step in {given}. Keep at least one, or leave out such "
                "episodes, as --complete-only may."
            )

        def cut(names: tuple[str, ...], end: int) -> dict[str, Any]:
            return {x: jax.tree.map(lambda v: v[start:end], getattr(self, x)) for x in names}

        changes = cut(("qpos", "scene", "obs"), stop + 1)
        changes |= cut(("action", "reward", "reward_terms", "metrics", "extras"), stop)
        if stop < self.length:
            changes |= dict.fromkeys(("terminated", "truncated", "diverged"), False)
            held = bool(np.all(changes["metrics"].get("success", [0])[-1] > 0))
            changes |= {"ended_by": (), "success": None if self.success is None else held}
        is_whole = start <= self.settle_steps and stop == self.length
        return dataclasses.replace(
            self,
            settle_steps=max(self.settle_steps - start, 0),
            complete=self.complete and is_whole,
            **changes,
        )

    def describe(self) -> dict[str, Any]:
        """Returns the episode's indices, length, return and outcome, as a dict of plain values."""
        return {
            "env": self.env,
            "index": self.index,
            "length": self.length,
            "return": self.episode_return,
            "settle_steps": self.settle_steps,
            "complete": self.complete,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "diverged": self.diverged,
            "ended_by": list(self.ended_by),
            "success": self.success,
            "start_id": self.start_id,
            "instruction": self.instruction,
            **({} if self.variant is None else {"variant": self.variant}),
        }

    def __repr__(self) -> str:
        total = "" if self.reward is None else f", return={self.episode_return:.4g}"
        return f"Episode(env={self.env}, index={self.index}, length={self.length}{total})"

    def show(self, **options: Any) -> None:
        """Plays the episode as a video in a notebook. Takes the options of `Film`."""
        _display.show_video(self, **options)

    def show_3d(
        self,
        camera: Any = None,
        *,
        fps: float | None = None,
        speed: float = 1.0,
        quality: str = "default",
        overlays: bool = True,
    ) -> None:
        """Shows a 3D replay in a notebook, to orbit and scrub. It needs the `viewer` extra.

        The arguments are those of `Film`. `camera` is the view that it opens with.
        """
        _display.show_3d(self, camera, fps=fps, speed=speed, quality=quality, overlays=overlays)

    def plot_rewards(self, axes: "Axes | None" = None) -> "Axes":
        """Plots the reward and each term against time, on `axes` or new ones, and returns them."""
        return _display.plot_rewards(self, axes)

    def _repr_html_(self) -> str:
        return _display.episode_html(self)


def as_model(source: Any) -> mujoco.MjModel:
    """Returns the `MjModel` of an env, recording or episode, or loads one from a model source."""
    source = getattr(source, "model", source)
    if not isinstance(source, mujoco.MjModel):
        source = load_model(source)
    return source if isinstance(source, mujoco.MjModel) else compile_model(source)


def as_qpos(where: str, model: mujoco.MjModel, qpos: Any) -> np.ndarray:
    """Validates `qpos`, and returns it as a `[..., nq]` NumPy array."""
    try:
        array = np.asarray(qpos)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or not array.ndim:
        raise InputError(
            f"{where}: qpos is a {type(qpos).__name__}, not an array of numbers. Give "
            "[..., nq] values, outside jit and vmap: rendering runs on the host."
        )
    if array.shape[-1] != model.nq:
        raise InputError(
            f"{where}: qpos is {array.shape[-1]} wide, but the model's is {model.nq} wide. "
            "Give the model that these poses came from."
        )
    return array


def check_positive(where: str, name: str, value: Any) -> float:
    """Returns `value` as a float, or raises unless it is a finite number above zero."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{where}: {name} is {value!r}. Give a number above 0.")
    return float(value)
