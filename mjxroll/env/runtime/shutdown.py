"""Lets a process end while JAX is still running or compiling a program.

Warp's physics calls back into Python, which stops answering once it has begun to shut down, and
JAX then waits for that program forever. So work in flight is finished first. After Ctrl-C it is
abandoned instead.
"""

import atexit
import contextlib
import functools
import gc
import io
import os
import sys
import time
import traceback
from collections.abc import Iterable
from typing import Any, NoReturn

import jax
import numpy as np

from mjxroll.env.runtime.forks import has_lost_threads
from mjxroll.support.command_start import INTERRUPTED

_SECONDS_AFTER_CTRL_C, _POLL_SECONDS = 2.0, 0.005

_devices: set[Any] = set()


def watch(devices: Iterable[Any] | None) -> None:
    """Notes that envs run on these devices; None for the default one."""
    _register()
    _devices.update(jax.local_devices()[:1] if devices is None else devices)


def abandon_work() -> NoReturn:
    """Exits as interrupted, without Python's shutdown, which would wait for JAX or crash in it."""
    atexit.unregister(_finish_work)
    # JAX's handlers wait for its programs. Those of other libraries may have something to save.
    for module, name in (("jax._src.api", "clean_up"), ("jax._src.dispatch", "wait_for_tokens")):
        atexit.unregister(getattr(sys.modules.get(module), name, _finish_work))
    try:
        atexit._run_exitfuncs()
        for file in gc.get_objects():
            if issubclass(type(file), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
                with contextlib.suppress(OSError, ValueError):
                    file.flush()
    finally:
        os._exit(INTERRUPTED)


@functools.cache
def _register() -> None:
    atexit.register(_finish_work)  # later than JAX's handlers, so it runs before them


def _finish_work() -> None:
    if has_lost_threads():
        return
    error = getattr(sys, "last_value", None)  # what ended a script; at a prompt, any earlier error
    was_interrupted = isinstance(error, KeyboardInterrupt) and not hasattr(sys, "ps1")
    try:
        if was_interrupted and _was_compiling(error):
            abandon_work()
        # A device runs its programs in order, so these are ready when all earlier work is done.
        local = _devices.intersection(jax.local_devices())
        markers = [-jax.device_put(np.int32(0), device) for device in local]
        began = time.monotonic()
        while not all(marker.is_ready() for marker in markers):
            if was_interrupted and time.monotonic() - began > _SECONDS_AFTER_CTRL_C:
                abandon_work()
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        abandon_work()


def _was_compiling(error: Any) -> bool:
    """XLA goes on compiling in a thread of its own after Ctrl-C."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name.startswith("backend_compile") for frame, _ in frames)
