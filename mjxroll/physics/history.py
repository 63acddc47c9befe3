"""MuJoCo's history buffers, which hold the past samples of delayed actuators and sensors.

MuJoCo finds a sample by comparing timestamps, almost exactly. A `State` stores float32, so a
rounded timestamp would select the neighbouring sample. Every timestamp is a whole number of steps
from a known origin, which is how the back ends recover it.
"""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics import data_fields
from mjxroll.physics.interface import Fields

_MAX_TICKS = 2**23
"""Beyond this many steps, float32 cannot tell one timestamp from the next."""
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)


@dataclasses.dataclass(frozen=True)
class Ring:
    """Where one actuator's or sensor's buffer lies in `MjData.history`.

    Its entries are the time of the last sample, a cursor, the timestamps, and the samples.
    """

    element: int
    address: int
    samples: int
    width: int

    @property
    def cursor(self) -> int:
        """The entry that holds the index of the newest sample."""
        return self.address + 1

    @property
    def times(self) -> slice:
        return slice(self.address + 2, self.address + 2 + self.samples)

    @property
    def values(self) -> slice:
        return slice(self.times.stop, self.times.stop + self.samples * self.width)


def rings(model: mujoco.MjModel, kind: str) -> list[Ring]:
    """The buffers of the model's elements of a `kind`, which is "actuator" or "sensor"."""
    widths = model.actuator_ctrlnum if kind == "actuator" else model.sensor_dim
    samples, addresses = (getattr(model, f"{kind}_{name}") for name in ("history", "historyadr"))
    return [
        Ring(int(index), int(addresses[index]), int(samples[index, 0]), int(widths[index]))
        for index in np.flatnonzero(samples[:, 0] > 0)
    ]


class _Clock:
    """The times `origin`, `origin + step`, ..., rounded as C MuJoCo's running sum rounds them."""

    def __init__(self, origin: float, step: float) -> None:
        self.origin, self.step = origin, step
        self._times = np.array([origin])

    def exact(self, stored: np.ndarray) -> np.ndarray:
        """The float64 times that were stored as `stored`. Any other time is left as it is."""
        ticks = np.nan_to_num(np.round((stored - self.origin) / self.step))
        ticks = ticks.clip(-_MAX_TICKS, _MAX_TICKS).astype(int)
        if (needed := ticks.max(initial=0) + 1) > len(self._times):
            self._times = np.cumsum(np.r_[self.origin, np.full(2 * needed, self.step)])
        times = np.where(ticks < 0, self.origin + ticks * self.step, self._times[ticks.clip(0)])
        return _unless_far(np, times, stored, 0.0)


class Timestamps:
    """Undoes the rounding of a model's timestamps, so that delays are those of `mj_step`."""

    def __init__(self, model: mujoco.MjModel) -> None:
        start = data_fields.start_state(model)
        sensors = rings(model, "sensor")
        self._steps = _Clock(float(start["time"]), model.opt.timestep)
        entries = np.arange(model.nhistory)
        stamps = [entries[ring.times] for ring in (*rings(model, "actuator"), *sensors)]
        self._stamps = np.concatenate([entries[:0], *stamps])
        self._intervals = {
            ring.address: _Clock(start["history"][ring.address], period)
            for ring in sensors
            if (period := model.sensor_interval[ring.element, 0])
        }

    def restore(self, view: Callable[[str], np.ndarray], loaded: Collection[str]) -> None:
        """For C MuJoCo: corrects in place the `[env, size]` views of the `loaded` fields."""
        if "history" not in loaded:
            return
        time, history = view("time"), view("history")
        time[:] = self._steps.exact(time)
        history[:, self._stamps] = self._steps.exact(history[:, self._stamps])
        for address, clock in self._intervals.items():
            history[:, address] = clock.exact(history[:, address])
        for name in {"actuator_delay", "sensor_delay"}.intersection(loaded):
            delay, step = view(name), self._steps.step
            delay[:] = _unless_far(np, np.round(delay / step) * step, delay, 0.0)

    def without_drift(self, state: Fields) -> Fields:
        """For a float32 engine: one env's state, less the error that its running sums gather."""
        if "history" not in state:
            return state

        def nearest(clock: _Clock, time: jax.Array) -> jax.Array:
            ticks = jnp.round((time - clock.origin) / clock.step)
            return _unless_far(jnp, clock.origin + ticks * clock.step, time, clock.step)

        history = state["history"]
        for address, clock in self._intervals.items():
            history = history.at[address].set(nearest(clock, history[address]))
        return {**state, "time": nearest(self._steps, state["time"]), "history": history}


def _unless_far(xp: Any, exact: Any, stored: Any, scale: float) -> Any:
    """`exact` where it differs from `stored` by rounding alone; a term may have set the rest."""
    is_near = abs(exact - stored) <= _FLOAT32_ROUNDING * (abs(stored) + scale)
    return xp.where(is_near, exact, stored)
