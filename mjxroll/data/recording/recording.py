"""`Recording`: a trajectory split into episodes, with everything needed to render them later."""

import importlib.metadata
import json
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import jax
import mujoco
import numpy as np

from mjxroll.data.recording import tables as recording_tables
from mjxroll.data.recording import visible_model
from mjxroll.data.recording.columns import IMAGES, LAYOUT, layout
from mjxroll.data.recording.episode import Episode, as_qpos, check_positive
from mjxroll.data.recording.tables import Tables, nest
from mjxroll.env.env import Env
from mjxroll.support.archive import damaged, load_archive, save_archive
from mjxroll.support.errors import InputError, check_count
from mjxroll.support.files import PathLike, check_writable
from mjxroll.trajectory import Trajectory

_KIND, _VERSION = "recording", 1
_MODEL = "model/"
_SCENE = "poses/scene/"


class Recording:
    """The episodes of a rollout, on the host. It saves to one self-contained file.

    `len`, iteration and `recording[i]` cover all episodes, ordered by env and then by time. Invalid
    steps are dropped, except for settling steps, which are returned only with `settling=True`.

    Args:
        env: The `Env` that produced `traj`.
        traj: A trajectory from `rollout` or `chunk_step`.
        metadata: A JSON-serialisable dict, with entries such as the seed or a checkpoint's hash.
        images: Whether to keep the observations that are a camera's images. They are most of a
            recording's size, and videos do not need them.

    Attributes:
        model: The env's `MjModel`. After `load` it has only the visible elements (bodies, joints,
            geoms, materials, lights and cameras, with the same ids and names): do not simulate it.
        dt: The duration of a step, in seconds.
        num_envs: The number of envs in the rollout.
        metadata: The given metadata, plus `task`, `backend`, `versions` and `column_layout`, and
            `Env.images` as `image_observations` if there are any.
    """

    def __init__(
        self,
        env: Any,
        traj: Trajectory,
        *,
        metadata: Mapping[str, Any] | None = None,
        images: bool = True,
    ) -> None:
        if not isinstance(getattr(env, "model", None), mujoco.MjModel):
            raise InputError(
                f"Recording takes an Env first, not {type(env).__name__}. Write "
                "Recording(env, traj), or Episode.from_qpos(model, qpos) for a bare model."
            )
        tables = recording_tables.split(traj, {} if images else env.images)
        as_qpos("Recording", env.model, tables["poses/qpos"])
        ids = np.unique(tables["episodes/start_id"]) if "episodes/start_id" in tables else [None]
        starts = [None if start is None else int(start) for start in ids]
        known = {"task": env.task.name, "backend": env.backend, "versions": versions()}
        if seen := getattr(env, "images", None):
            known[IMAGES] = dict(seen)
        if isinstance(env, Env):
            known[LAYOUT] = layout(env)
        header: dict[str, Any] = {
            "dt": float(env.dt),
            "num_envs": int(np.prod(np.shape(traj.reward)[:-1])),
            "instructions": {str(start): env.instruction(start) or "" for start in starts},
            "metadata": _as_json(known, metadata or {}),
        }
        try:
            recording_tables.check(tables, header["num_envs"])  # or its file would not load
        except ValueError as error:
            raise InputError(f"Recording: {error}. Give a trajectory from rollout.") from None
        self._fill(env.model, header, tables)

    def _fill(self, model: mujoco.MjModel, header: dict[str, Any], tables: Tables) -> None:
        self.model = model
        self.dt: float = header["dt"]
        self.num_envs: int = header["num_envs"]
        self.metadata: dict[str, Any] = header["metadata"]
        self._instructions: dict[str, str] = header["instructions"]
        for table in tables.values():
            table.flags.writeable = False  # episodes are views of them
        self._tables = tables
        self._columns = nest("episodes", tables, slice(None))
        self._ends = np.cumsum(self._columns["length"] + self._columns["settle_steps"])

    def episode(self, env: int = 0, index: int = 0, *, settling: bool = False) -> Episode:
        """Returns one episode of one env.

        Args:
            env: The env's index in the batch.
            index: The episode's position among that env's episodes; -1 is the last.
            settling: If true, include the settling steps before the episode.
        """
        rows = self._rows([env])
        if not len(rows):
            raise InputError(self._no_episode_message(f"Env {env}"))
        index = _index(f"Env {env}", "episode", index, len(rows))
        return self._episode(rows[index], settling)

    def best(self, env: int | None = None, *, settling: bool = False) -> Episode:
        """Returns the episode with the highest return, from one env or all. See `episodes`."""
        return self._first("best", env, settling)

    def worst(self, env: int | None = None, *, settling: bool = False) -> Episode:
        """Returns the episode with the lowest return, from one env or all. See `episodes`."""
        return self._first("worst", env, settling)

    def episodes(
        self,
        env: int | Iterable[int] | None = None,
        *,
        order: Literal["time", "best", "worst"] = "time",
        limit: int | None = None,
        success: bool | None = None,
        settling: bool = False,
    ) -> list[Episode]:
        """Returns a filtered and sorted list of episodes.

        Args:
            env: One env index or several. Default: all envs.
            order: "time" sorts by env and then by time; "best" and "worst" sort by return. When
                sorting by return, an episode that the start or end of the recording cut off comes
                last, unless it is its env's only episode.
            limit: The maximum number of episodes.
            success: True keeps only the successful episodes, and False only the others.
            settling: If true, include the settling steps before each episode.
        """
        if order not in ("time", "best", "worst"):
            raise InputError(f"episodes: order is {order!r}. Choose 'time', 'best' or 'worst'.")
        if limit is not None:
            check_count("episodes: limit", limit)
        columns = self._columns
        rows = np.arange(len(self)) if env is None else self._rows(np.ravel(_as_list(env)).tolist())
        if success is not None:
            if "success" not in columns:
                raise InputError(
                    "This recording does not know which episodes succeeded. Give its task a "
                    "termination or a metric named 'success', and record again."
                )
            rows = rows[columns["success"][rows] == success]
        if order != "time":
            partial = ~columns["complete"] & (np.bincount(columns["env"])[columns["env"]] > 1)
            rank = columns["return"] * (-1 if order == "best" else 1)
            rows = rows[np.lexsort((-columns["length"][rows], rank[rows], partial[rows]))]
        return [self._episode(row, settling) for row in rows[:limit]]

    def describe(self) -> dict[str, Any]:
        """Returns the metadata and each episode's `describe()`, as a JSON-serialisable dict."""
        episodes = [episode.describe() for episode in self]
        return {**self.metadata, "dt": self.dt, "num_envs": self.num_envs, "episodes": episodes}

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the recording to one self-contained `.npz`. A failure leaves `path` unchanged.

        Args:
            path: The file to write.
            overwrite: If true, replace an existing file.
        """
        path = check_writable(path, overwrite)
        model_header, model_arrays = visible_model.pack(self.model)
        header = {
            "dt": self.dt,
            "num_envs": self.num_envs,
            "instructions": self._instructions,
            "metadata": _as_json({}, self.metadata),
            "model": model_header,
        }
        arrays = self._tables | {_MODEL + name: array for name, array in model_arrays.items()}
        save_archive(path, _KIND, _VERSION, header, arrays, overwrite=overwrite, compress=True)

    @classmethod
    def load(cls, path: PathLike) -> "Recording":
        """Loads a file written by `save`, on any machine or later MuJoCo. Nothing is unpickled."""
        header, arrays = load_archive(path, _KIND, _VERSION)
        tables = {key: array for key, array in arrays.items() if not key.startswith(_MODEL)}
        recording = cls.__new__(cls)
        try:
            _check_header(header)
            recording_tables.check(tables, header["num_envs"])
            scene = _with_prefix(_SCENE, tables)
            model = visible_model.unpack(header["model"], _with_prefix(_MODEL, arrays), scene)
            as_qpos("its poses", model, tables["poses/qpos"])
            recording._fill(model, header, tables | {_SCENE + k: v for k, v in scene.items()})
        except KeyError as error:
            raise damaged(path, f"it lacks {error}") from error
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise damaged(path, error) from error
        return recording

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: int) -> Episode:
        return self._episode(_index("The recording", "episode", index, len(self)), False)

    def __iter__(self) -> Iterator[Episode]:
        return (self._episode(row, False) for row in range(len(self)))

    def __repr__(self) -> str:
        task = self.metadata.get("task")
        return f"Recording(task={task!r}, envs={self.num_envs}, episodes={len(self)})"

    def _rows(self, envs: list[int]) -> np.ndarray:
        envs = [_index("The recording", "env", env, self.num_envs) for env in envs]
        bounds = [np.searchsorted(self._columns["env"], [env, env + 1]) for env in envs]
        return np.array([row for start, stop in bounds for row in range(start, stop)], int)

    def _first(self, order: Literal["best", "worst"], env: int | None, settling: bool) -> Episode:
        found = self.episodes(env, order=order, limit=1, settling=settling)
        if not found:
            raise InputError(
                self._no_episode_message("The recording" if env is None else f"Env {env}")
            )
        return found[0]

    def _no_episode_message(self, who: str) -> str:
        return (
            f"{who} has no episode: every step was settling, waiting for a reset or diverged. "
            "Record more steps, and check that the actions are finite."
        )

    def _episode(self, row: int, settling: bool) -> Episode:
        fields = {name: column[row].item() for name, column in self._columns.items()}
        settle_steps = fields["settle_steps"] if settling else 0
        stop = self._ends[row]
        start = stop - fields["length"] - settle_steps
        steps = nest("steps", self._tables, slice(start, stop))
        poses = nest("poses", self._tables, slice(start + row, stop + row + 1))
        return Episode(
            model=self.model,
            dt=self.dt,
            qpos=poses["qpos"],
            scene=poses.get("scene", {}),
            obs=poses.get("obs"),
            action=steps.get("action"),
            reward=steps["reward"],
            reward_terms=steps.get("reward_terms", {}),
            metrics=steps.get("metrics", {}),
            extras=steps.get("extras", {}),
            env=fields["env"],
            index=fields["index"],
            settle_steps=settle_steps,
            terminated=fields["terminated"],
            truncated=fields["truncated"],
            diverged=fields["diverged"],
            complete=fields["complete"],
            ended_by=tuple(name for name, fired in steps.get("ended_by", {}).items() if fired[-1]),
            success=fields.get("success"),
            start_id=fields.get("start_id"),
            variant=fields.get("variant"),
            instruction=self._instructions.get(str(fields.get("start_id")), ""),
            metadata=self.metadata,
        )


def versions() -> dict[str, str]:
    """Returns the versions of the packages that determine a simulation's results."""
    own = importlib.metadata.version("mjxroll")
    return {"mjxroll": own, "mujoco": mujoco.__version__, "jax": jax.__version__}


def _check_header(header: dict[str, Any]) -> None:
    check_positive("its header", "dt", header["dt"])
    check_count("num_envs", header["num_envs"])
    texts = header["instructions"].values()
    if not isinstance(header["metadata"], dict) or not all(isinstance(x, str) for x in texts):
        raise TypeError("its metadata is not a dict, or its instructions are not strings")


def _as_list(env: Any) -> list:
    return list(env) if isinstance(env, Iterable) else [env]


def _index(who: str, what: str, index: Any, count: int) -> int:
    if isinstance(index, np.ndarray | jax.Array) and not index.ndim:
        index = index.item()
    if not isinstance(index, numbers.Integral) or not -count <= int(index) < count:
        choice = f"Choose from 0 to {count - 1}." if count else "Record more steps."
        raise InputError(f"{who} has no {what} {index!r}: it has {count}. {choice}")
    return int(index) % count


def _with_prefix(prefix: str, arrays: Tables) -> Tables:
    return {key[len(prefix) :]: array for key, array in arrays.items() if key.startswith(prefix)}


def _as_json(known: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Round-trips metadata through JSON, so that saving can neither fail on it nor change it."""

    def plain(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()

    try:
        return json.loads(json.dumps({**known, **given}, default=plain))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Recording: metadata cannot be written as JSON ({error}). "
            "Give a dict of strings, numbers, lists and dicts."
        ) from None
