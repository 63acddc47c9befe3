"""Keeps the EGL contexts of closed renderers for the next ones.

Software OpenGL compiles its shaders for each context, which takes longer than a short video.
"""

import atexit
import collections
import functools
from typing import Any

_MAX_IDLE = 4

_idle: collections.deque[Any] = collections.deque()  # it takes no lock, so a finalizer may use it


def take(context_class: Any) -> Any:
    """Returns a `GLContext` that no renderer is using."""
    try:
        return _idle.pop()
    except IndexError:
        context = context_class(8, 8)  # its own surface is never drawn to
    _free_idle_at_exit()
    return context


def give_back(context: Any) -> None:
    """Keeps or frees a context from `take`, whose textures and buffers have been deleted."""
    if type(context).__module__ == "mujoco.egl" and len(_idle) < _MAX_IDLE:
        _idle.append(context)
    else:
        context.free()


@functools.cache
def _free_idle_at_exit() -> None:
    """Called after making a context, so that this runs before the display's own exit handler."""

    @atexit.register
    def free() -> None:
        while _idle:
            _idle.pop().free()
