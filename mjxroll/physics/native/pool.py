"""`Pool`: a `mujoco.batch.Batch` of one size, and the copies to and from it."""

import collections
import ctypes
import itertools
import math
import threading
from collections.abc import Callable, Collection, Mapping

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from mjxroll.physics import data_fields
from mjxroll.physics.history import Timestamps
from mjxroll.physics.interface import Fault

Index = np.ndarray | slice
Ids = np.ndarray | None
"""The envs of a `Batch` call; None for all."""

_DATA = {*data_fields.STATE, *data_fields.KINEMATIC, *data_fields.FORCES, "sensordata"}
_OVERFLOWS = [int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_CNSTRFULL)]
_POOLS_KEPT = 8
# Any C function that returns a constant double would do.
_STOPPED_CLOCK = ctypes.cast(ctypes.pythonapi.PyFloat_GetMin, ctypes.CFUNCTYPE(ctypes.c_double))


class StateLayout:
    """Where some of MuJoCo's state fields lie, when packed into one row and in a `Batch`'s row.

    Attributes:
        packed: Name -> its slice of the packed row.
        runs: Pairs of slices, of the packed row and of the `Batch`'s, that one copy can move.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], names: Collection[str]) -> None:
        self.packed: dict[str, slice] = {}
        self.runs: list[tuple[slice, slice]] = []
        self.size = address = 0
        stored = [name for name in data_fields.STATE if math.prod(shapes[name]) or name in names]
        for is_packed, group in itertools.groupby(stored, names.__contains__):
            starts = self.size, address
            for name in group:
                size = math.prod(shapes[name])
                address += size
                if is_packed:
                    self.packed[name] = slice(self.size, self.size + size)
                    self.size += size
            if is_packed:
                self.runs.append((slice(starts[0], self.size), slice(starts[1], address)))


class Pool:
    """A `Batch`, with each field that is used as an `[env, size]` view."""

    def __init__(self, model: mujoco.MjModel, envs: int, threads: int) -> None:
        self.batch = Batch(model, envs, min(threads, envs))
        self._data = mujoco.MjData(model)
        self._timestamps = Timestamps(model)
        self._views: dict[str, np.ndarray] = {}
        self._records: dict[tuple[str, int], np.ndarray] = {}

    def view(self, name: str) -> np.ndarray:
        """A data or model field. A `Batch` copies out only the fields viewed before the call."""
        if name not in self._views:
            array = self.batch.bind(name) if name in _DATA else self.batch.expand(name)
            self._views[name] = array.reshape(self.batch.nsim, -1)
        return self._views[name]

    def record(self, name: str, substeps: int) -> np.ndarray:
        """Room for a data field at every substep, kept because fresh pages are slow to touch."""
        if (name, substeps) not in self._records:
            shape = self.batch.nsim, substeps, *getattr(self._data, name).shape
            self._records[name, substeps] = np.zeros(shape)
        return self._records[name, substeps]

    def load(
        self, rows: Index, layout: StateLayout, state: np.ndarray, model: Mapping[str, np.ndarray]
    ) -> None:
        """Writes the packed `state` and the `model` fields of some envs."""
        for packed, own in layout.runs:
            self.batch.state[rows, own] = state[rows, packed]
        for name, values in model.items():
            self.view(name)[rows] = values[rows]
        if "history" in layout.packed:
            self._timestamps.restore(self.view, ("history", *model))

    def run(self, call: Callable[..., object], *args: object, **kwargs: object) -> list[int]:
        """Makes a call on the `Batch`, and returns the envs in which MuJoCo raised an error."""
        try:
            without_profiler(call, self.batch, *args, **kwargs)
        except SimulationError as error:
            return list(error.ids)
        return []

    def take_faults(self, failed: list[int]) -> np.ndarray | int:
        """Each env's `Fault`. It clears the warnings, so the next call finds none."""
        if not failed and not np.count_nonzero(self.batch.warning):
            return int(Fault.NONE)
        warned = self.batch.warning[:, :, 1] > 0
        self.batch.warning[:] = 0
        faults = np.where(warned.any(axis=1), Fault.INSTABILITY, Fault.NONE)
        faults[failed] = Fault.INSTABILITY
        faults[warned[:, _OVERFLOWS].any(axis=1)] = Fault.OVERFLOW
        return faults


def without_profiler(call: Callable[..., object], *args: object, **kwargs: object) -> None:
    """Makes a call with MuJoCo's clock stopped, unless the user has installed their own.

    MuJoCo times every stage of a step, which takes a small model as long as the stages do.
    """
    is_default_clock = mujoco.get_mjcb_time() is None
    try:
        if is_default_clock:
            mujoco.set_mjcb_time(_STOPPED_CLOCK)
        call(*args, **kwargs)
    finally:
        if is_default_clock:
            mujoco.set_mjcb_time(None)


class Pools:
    """The idle pools of one model. Calls from several threads or devices each borrow their own."""

    def __init__(self, model: mujoco.MjModel, threads: int) -> None:
        self._model, self._threads, self._lock = model, threads, threading.Lock()
        self._idle: collections.deque[Pool] = collections.deque(maxlen=_POOLS_KEPT)

    def take(self, envs: int) -> Pool:
        """Returns a pool of this size, which no other caller has until it is given back."""
        with self._lock:
            for pool in reversed(self._idle):
                if pool.batch.nsim == envs:
                    self._idle.remove(pool)
                    return pool
            return Pool(self._model, envs, self._threads)

    def give_back(self, pool: Pool) -> None:
        with self._lock:
            self._idle.append(pool)
