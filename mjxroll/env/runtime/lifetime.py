"""What an `Env` owns, so that it is freed with the env.

JAX keeps the static arguments and tree structures of recent calls in global caches. An env, or a
function that closes over one, must therefore never be a static argument of `jax.jit`.
"""

import collections
import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax

_T = TypeVar("_T")

MAX_PROGRAMS = 16
"""The limit for each env. It bounds memory in a loop that keeps creating new policy functions."""


class Cache:
    """A thread-safe LRU cache of at most `size` values."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.RLock()
        self._values: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()

    def get(self, key: Hashable, create: Callable[[], _T]) -> _T:
        with self._lock:
            if key not in self._values:
                self._values[key] = create()
            self._values.move_to_end(key)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
            return self._values[key]


def jit_for(
    owner: Callable[[], Any],
    function: Callable[..., Any],
    static: tuple[Any, ...],
    options: tuple[tuple[str, Any], ...],
) -> Any:
    """Returns `jax.jit` of `function(owner(), *static, ...)`. `owner` is a weak reference."""

    def bound(*args: Any) -> Any:
        return function(owner(), *static, *args)

    bound.__name__ = bound.__qualname__ = function.__name__
    return jax.jit(bound, **dict(options))


class Handle(Generic[_T]):
    """Stands for an object in a pytree's structure, without keeping it alive.

    A structure that outlives the object still unflattens, to one that `rebuild` makes.
    """

    def __init__(self, target: _T, rebuild: functools.partial[_T]) -> None:
        self._target, self._rebuild = weakref.ref(target), rebuild

    def get(self) -> _T:
        if (target := self._target()) is None:
            target = self._rebuild()
            self._target = weakref.ref(target)
            # The new object takes this handle over, so that it has the old one's structure.
            vars(target)["_handle"] = self
        return target


def return_free_memory() -> None:
    """Asks glibc to give its free pages back to the system. Elsewhere it does nothing.

    MuJoCo compiles meshes on many threads, and each thread's heap keeps what it has freed. A
    process that makes one env after another would otherwise grow by tens of megabytes with each.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
