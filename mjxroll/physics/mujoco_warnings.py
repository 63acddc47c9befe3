"""Keeps MuJoCo's own warnings off the console, and `MUJOCO_LOG.TXT` out of the working folder."""

import threading

import mujoco


class _Quiet:
    """A context that threads can share. The setting is global, so the last one out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = mujoco.MjLogConfig.get()
                silent = mujoco.MjLogConfig.get()
                silent.logto_console = silent.logto_file = False
                silent.set()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._before is not None:
                self._before.set()


quiet = _Quiet()
