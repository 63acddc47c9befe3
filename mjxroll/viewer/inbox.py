"""`Inbox`: carries a page's requests from viser's thread to the one that simulates."""

import contextlib
import functools
import queue
from collections.abc import Callable
from typing import Any


class Inbox:
    """A queue of calls, so that only one thread touches the session and the scene."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def connect(self, control: Any, action: Callable[[Any], None]) -> None:
        """Queues `action(value)` whenever a user clicks or changes a viser control."""

        async def post(event: Any) -> None:  # viser keeps the order of async callbacks only
            if event.client_id is not None:  # else the viewer has set the value itself
                self._calls.put(functools.partial(action, control.value))

        (control.on_click if hasattr(type(control), "on_click") else control.on_update)(post)

    def run(self, wait: float) -> bool:
        """Makes the queued calls, and waits `wait` seconds for one. Returns whether any came."""
        calls = []
        with contextlib.suppress(queue.Empty):
            calls.append(self._calls.get(timeout=max(wait, 0)))
            while True:
                calls.append(self._calls.get_nowait())
        for call in calls:
            call()
        return bool(calls)
