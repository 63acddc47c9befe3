"""Delays Ctrl-C while a compiled program is inside a Python callback for its physics.

Python raises `KeyboardInterrupt` wherever the main thread happens to be. Inside such a callback,
XLA turns it into a `ValueError`, and Warp's `ctypes` drops it along with the step's result. The
handler here waits until the callback has returned, and otherwise acts as Python's own does.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would add 15 us to a step
import _thread
import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from jax.extend.core import get_opaque_trace_state

from mjxroll.support.printing import in_notebook

# The last one holds JAX's garbage-collector callback, in which Python ignores exceptions.
_CALLBACK_MODULES = ("jax._src.buffer_callback", "warp.", "jax._src.lib")
_NOT_TRACING = get_opaque_trace_state()


def is_tracing() -> bool:
    """Returns whether the caller runs under `jit`, `vmap`, `grad` or another transformation."""
    return get_opaque_trace_state() != _NOT_TRACING


def install() -> bool:
    """Installs the handler, unless a custom one is already set. Returns whether it did."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return False
    signal.signal(signal.SIGINT, _handle)
    return True


@contextlib.contextmanager
def outside_callbacks() -> Iterator[None]:
    """Installs the handler for a block that runs physics.

    If the block is only being traced, the handler stays: the caller will run the program later.
    """
    was_installed = install()
    try:
        yield
    finally:
        if was_installed and is_tracing():
            _install_in_each_cell()
        elif was_installed and signal.getsignal(signal.SIGINT) is _handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@functools.cache
def _install_in_each_cell() -> None:
    """Reinstalls the handler before each notebook cell, since the kernel restores Python's."""
    if in_notebook():
        sys.modules["IPython"].get_ipython().events.register("pre_run_cell", lambda *_: install())


class _Retry:
    """Signals again when Python discards it, which is just after the handler has returned.

    A handler that signalled again by itself would be re-entered at once, without end.
    """

    __del__ = staticmethod(_thread.interrupt_main)


def _handle(number: int, frame: FrameType | None) -> _Retry:
    if frame is not None and any(_is_callback(each) for each, _ in traceback.walk_stack(frame)):
        return _Retry()
    raise KeyboardInterrupt


def _is_callback(frame: FrameType) -> bool:
    if not frame.f_code.co_name.endswith("_callback"):
        return False
    return frame.f_globals.get("__name__", "").startswith(_CALLBACK_MODULES)
