"""`LiveLoop`: steps a session at the wall clock's pace, and keeps the page up to date."""

import contextlib
import threading
import time

import viser

from mjxroll.viewer.env_view import EnvView
from mjxroll.viewer.inbox import Inbox
from mjxroll.viewer.panel import Panel
from mjxroll.viewer.session import Session

# All in seconds.
_FRAME, _FRAME_WHEN_LATE = 1 / 60, 1 / 15
_PANEL_PERIOD, _PACE_PERIOD, _IDLE = 0.2, 1.0, 0.05
_MAX_LAG = 0.25  # a longer delay is dropped, as catching up would look like fast-forwarding


class LiveLoop:
    """Builds the page. `run` then owns the session, in whichever thread calls it."""

    def __init__(self, server: viser.ViserServer, session: Session) -> None:
        self._server, self._session, self._inbox = server, session, Inbox()
        self._view = EnvView(server, session.env.model, session.state)
        self._panel = Panel(server.gui, self._inbox, session, self._view)
        self._view.draw(session.state)
        self._panel.refresh(0.0)

    def run(self, stop: threading.Event) -> None:
        """Runs until `stop` is set. With no page open nothing is simulated, to spare the CPU."""
        session, panel = self._session, self._panel
        due = drawn = refreshed = time.perf_counter()
        pace, is_stale = _Pace(), False
        with contextlib.closing(session):
            while not stop.is_set():
                is_running = bool(self._server.get_clients()) and not panel.paused
                wait = min(due - time.perf_counter(), _IDLE) if is_running else _IDLE
                is_stale |= self._inbox.run(wait)
                now = time.perf_counter()
                if not is_running or panel.paused:
                    self._view.drag(session.state, 0.0)  # so that the mouse's events do not pile up
                    due, pace = now, _Pace()
                elif now >= due:
                    seconds = self._step()
                    due, is_stale = max(due, now - _MAX_LAG) + seconds / panel.speed, True
                    pace.add(seconds)
                now = time.perf_counter()
                # When time is short, frames give way to steps.
                if is_stale and now - drawn >= (_FRAME if now < due else _FRAME_WHEN_LATE):
                    self._view.draw(session.state)
                    self._server.flush()
                    drawn, is_stale = now, False
                if now - refreshed >= _PANEL_PERIOD and self._server.get_clients():
                    panel.refresh(pace.factor)
                    refreshed = now

    def _step(self) -> float:
        session, view = self._session, self._view
        if (change := view.drag(session.state, session.env.dt)) is not None:
            session.add_velocity(view.index, change)
        return session.step()


class _Pace:
    """Measures `factor`, the simulated seconds per second."""

    def __init__(self) -> None:
        self._since, self._simulated, self._is_first = time.perf_counter(), 0.0, True
        self.factor = 0.0

    def add(self, seconds: float) -> None:
        now = time.perf_counter()
        if self._is_first or now - self._since >= _PACE_PERIOD:
            self.factor = self._simulated / (now - self._since)
        if now - self._since >= _PACE_PERIOD:
            self._since, self._simulated, self._is_first = now, 0.0, False
        self._simulated += seconds
