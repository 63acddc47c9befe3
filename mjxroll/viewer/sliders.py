"""The sliders that hold a task's commands, and those that tune its numbers."""

import functools
import math
from typing import Any

import numpy as np
import viser

from mjxroll import terms
from mjxroll.support.printing import printable
from mjxroll.viewer.inbox import Inbox
from mjxroll.viewer.session import Session

_VELOCITY_ENTRIES = ("forward", "left", "yaw rate")


class CommandSliders:
    """One command. Its sliders follow the task's value, and hold it once one is moved."""

    def __init__(self, gui: viser.GuiApi, inbox: Inbox, session: Session, name: str) -> None:
        self._session, self._name = session, name
        samples = session.command_samples[name]
        self._value = samples[0]
        self._is_whole = samples.dtype.kind != "f"
        is_velocity = session.env.task.commands[name].factory is terms.velocity
        labels = _VELOCITY_ENTRIES if is_velocity else [f"[{i}]" for i in range(samples.shape[1])]
        self._sliders = []
        with gui.add_folder(printable(name), expand_by_default=len(labels) <= 4):
            self._hold: Any = gui.add_checkbox("Hold", False, hint="Untick to let the task choose.")
            inbox.connect(self._hold, lambda held: self._set(self._value if held else None))
            for entry, (label, values) in enumerate(zip(labels, samples.T, strict=True)):
                finite = values[np.isfinite(values)].tolist() or [0.0]
                low, high = min(finite), max(finite)
                if self._is_whole:  # such as an index, which must stay among the task's own
                    slider: Any = gui.add_slider(label, low, high, 1, low)
                else:
                    margin = (high - low) / 2 or max(abs(high), 1.0)
                    scale = _scale(low - margin, high + margin)
                    slider = gui.add_slider(label, *scale, initial_value=scale[0])
                inbox.connect(slider, functools.partial(self._move, entry))
                self._sliders.append(slider)

    def refresh(self, index: int) -> None:
        """Shows the command of env `index`, unless it is held."""
        if self._name not in self._session.held:
            self._value = np.asarray(self._session.state.commands[self._name])[index].ravel()
            self._show()

    def _move(self, entry: int, value: float) -> None:
        moved = self._value.copy()
        moved[entry] = value
        self._set(moved)

    def _set(self, value: np.ndarray | None) -> None:
        was_held = self._name in self._session.held
        self._session.hold(self._name, value)
        self._hold.value = value is not None
        if value is not None:
            self._value = value
            if not was_held:  # the task's value may have overwritten the user's first move
                self._show()

    def _show(self) -> None:
        for slider, value in zip(self._sliders, self._value.tolist(), strict=True):
            if not math.isfinite(value):
                continue
            if not slider.min <= value <= slider.max:
                slider.min = min(slider.min, math.floor(value))
                slider.max = max(slider.max, math.ceil(value))
            slider.value = round(value, slider.precision)


class TuningSliders:
    """A slider for each tunable number, one term at a time: a task has hundreds."""

    def __init__(self, gui: viser.GuiApi, inbox: Inbox, session: Session) -> None:
        self._gui, self._inbox, self._session = gui, inbox, session
        tunable = session.state.tunable
        self._original = {path: np.array(value)[0, ...] for path, value in tunable.items()}
        self._values = {path: value.copy() for path, value in self._original.items()}
        self._terms: dict[str, dict[str, str]] = {}
        for path in tunable:
            parts = printable(path).split(".")
            depth = min(3 if parts[0] == "observations" else 2, max(1, len(parts) - 1))
            term, name = ".".join(parts[:depth]), ".".join(parts[depth:]) or parts[-1]
            self._terms.setdefault(term, {})[path] = name
        first = next((term for term in self._terms if term.startswith("commands.")), "noise")
        self._choice = gui.add_dropdown("Term", list(self._terms), initial_value=first)
        self._folder, self._sliders = gui.add_folder(None), list[Any]()
        inbox.connect(self._choice, self._show)
        inbox.connect(gui.add_button("Restore the task's numbers"), self._restore)
        self._show(first)

    def _show(self, term: str) -> None:
        while self._sliders:
            self._sliders.pop().remove()
        with self._folder:
            for path, name in self._terms.get(term, {}).items():
                original = self._original[path]
                for index in map(tuple, np.argwhere(np.isfinite(original)).tolist()):
                    label = name + "".join(f"[{i}]" for i in index)
                    slider = self._gui.add_slider(
                        label,
                        *_scale(*_tuning_range(original, index)),
                        float(f"{self._values[path][index]:.6g}"),  # without float32's last digits
                        hint=printable(path),
                    )
                    self._inbox.connect(slider, functools.partial(self._move, path, index))
                    self._sliders.append(slider)

    def _move(self, path: str, index: tuple[int, ...], value: float) -> None:
        self._values[path][index] = value
        self._session.tune(path, self._values[path].copy())

    def _restore(self, _: Any) -> None:
        for path, original in self._original.items():
            if not np.array_equal(self._values[path], original):
                self._values[path] = original.copy()
                self._session.tune(path, original)
        self._show(self._choice.value)


def _tuning_range(original: np.ndarray, index: tuple[int, ...]) -> tuple[float, float]:
    """A number keeps its sign, and goes to three times its size. Zeros and mixed signs get both."""
    finite, value = original[np.isfinite(original)], float(original[index])
    if value and ((finite > 0).all() or (finite < 0).all()):
        return min(0, 3 * value), max(0, 3 * value)
    reach = 3 * float(np.abs(finite).max()) or 1.0
    return -reach, reach


def _scale(low: float, high: float) -> tuple[float, float, float]:
    """Returns round ends that include `low` and `high`, and a step for hundreds of values."""
    digits = 1 - math.floor(math.log10(high - low))
    unit = 10.0**-digits
    ends = math.floor(low / unit + 1e-4) * unit, math.ceil(high / unit - 1e-4) * unit
    return round(ends[0], digits), round(ends[1], digits), round(unit / 10, digits + 1)
