"""`Panel`: the controls beside the scene. Names go only where viser shows plain text."""

import colorsys
import functools
from typing import Any

import numpy as np
import viser

from mjxroll.env.state import State
from mjxroll.support.printing import printable
from mjxroll.viewer.env_view import EnvView
from mjxroll.viewer.inbox import Inbox
from mjxroll.viewer.newest_policy import NewestPolicy
from mjxroll.viewer.session import Session
from mjxroll.viewer.sliders import CommandSliders, TuningSliders

_SPEEDS = {f"{speed:g}x": speed for speed in (0.1, 0.25, 0.5, 1, 2, 4)}
_DIRECTIONS = {"+x": (1, 0, 0), "-x": (-1, 0, 0), "+y": (0, 1, 0), "-y": (0, -1, 0)}
_MAX_POINTS = 250


class Panel:
    """Builds the controls, and acts on them when `inbox` is run.

    Attributes:
        paused, speed: What the user has asked for.
    """

    def __init__(self, gui: viser.GuiApi, inbox: Inbox, session: Session, view: EnvView) -> None:
        self._gui, self._inbox, self._session, self._view = gui, inbox, session, view
        self.paused, self.speed = False, 1.0
        gui.set_panel_label(printable(session.env.task.name or "mjxroll"))
        gui.main_panel.dock_right()
        self._add_playback()
        tabs = gui.add_tab_group()
        with tabs.add_tab("Steer"):
            self._commands = [
                CommandSliders(gui, inbox, session, name) for name in session.command_samples
            ]
            self._add_push()
        with tabs.add_tab("Tune"):
            TuningSliders(gui, inbox, session)
        with tabs.add_tab("Show"):
            self._add_switches()
        with gui.add_folder("Reward per step"):
            self._add_plot()

    def refresh(self, real_time_factor: float) -> None:
        """Updates the status, the plot, and the sliders of the commands that are not held."""
        session, index = self._session, self._view.index
        pace = "paused" if self.paused else f"{real_time_factor:.2f}x real time"
        self._status.value = f"{_progress(session.state, index, session.env.dt)}, {pace}"
        counts = {cause: np.asarray(x)[index] for cause, x in session.state.divergences.items()}
        self._divergences.value = ", ".join(f"{cause}: {n}" for cause, n in counts.items() if n)
        self._divergences.visible = any(counts.values())
        if isinstance(session.source, NewestPolicy):
            self._checkpoint.value = f"{session.source.steps:,} steps"
        for command in self._commands:
            command.refresh(index)
        if session.rewards:
            stride = -(-len(session.rewards) // _MAX_POINTS)
            values = np.array(session.rewards)[::stride, index]
            times = (np.arange(-len(session.rewards), 0)[::stride] + 1) * session.env.dt
            self._plot.data = (times, *values.T)

    def _add_playback(self) -> None:
        gui, connect, session = self._gui, self._inbox.connect, self._session
        self._status: Any = gui.add_text("Episode", "", disabled=True)
        self._divergences: Any = gui.add_text("Divergences", "", disabled=True, visible=False)
        if isinstance(session.source, NewestPolicy):
            self._checkpoint: Any = gui.add_text("Checkpoint", "", disabled=True)
        connect(gui.add_button_group("Playback", ("Run", "Pause", "Step", "Reset")), self._press)
        speed = gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        connect(speed, lambda name: setattr(self, "speed", _SPEEDS[name]))
        if (count := len(session.state.reward)) > 1:
            choice = gui.add_dropdown("Env", list(map(str, range(count))))
            connect(choice, lambda name: setattr(self._view, "index", int(name) % count))

    def _press(self, button: str) -> None:
        if button == "Reset":
            self._session.reset()
            return
        self.paused = button != "Run"
        if button == "Step":
            self._session.step()

    def _add_push(self) -> None:
        gui, session, view = self._gui, self._session, self._view
        with gui.add_folder("Push"):
            speed = gui.add_slider("m/s", 0.0, 3.0, 0.05, 0.5)
            buttons = gui.add_button_group(
                "Towards", list(_DIRECTIONS), hint="Or pull a body: Ctrl and the right button."
            )

        def push(direction: str) -> None:
            velocity = speed.value * np.array(_DIRECTIONS[direction])
            session.add_velocity(view.index, view.push(session.state, velocity))

        self._inbox.connect(buttons, push)

    def _add_switches(self) -> None:
        view = self._view
        switches: list[tuple[str, Any, str]] = [
            ("Contacts", view, "contacts"),
            ("Overlays", view, "overlays"),
        ]
        if view.stage.follows:
            switches.append(("Follow", view.stage, "follows"))
        for label, owner, name in switches:
            checkbox = self._gui.add_checkbox(label, getattr(owner, name))
            self._inbox.connect(checkbox, functools.partial(setattr, owner, name))

    def _add_plot(self) -> None:
        names = self._session.reward_names
        series: list[Any] = [{"label": "seconds"}, {"label": names[0], "stroke": "black"}]
        for number, name in enumerate(names[1:]):
            # Steps of the golden ratio keep any number of hues apart.
            rgb = colorsys.hsv_to_rgb(0.618 * number % 1, 0.8, (0.9, 0.65)[number // 5 % 2])
            colour = "#" + bytes(round(255 * x) for x in rgb).hex()
            series.append({"label": printable(name), "stroke": colour})
        self._plot: Any = self._gui.add_uplot(
            tuple(np.zeros(1) for _ in series),
            tuple(series),
            scales={"x": {"time": False}},
            height=180,
        )


def _progress(state: State, index: int, dt: float) -> str:
    """Describes one env's episode, or says why its clock stands still."""
    if np.asarray(state.waiting)[index]:
        return "Frozen until Reset"
    if np.asarray(state.settling)[index]:
        return "Settling"
    episode = state.this_episode
    steps, total = np.asarray(episode.length)[index], np.asarray(episode.episode_return)[index]
    return f"{steps * dt:.2f} s, return {total:.3g}"
