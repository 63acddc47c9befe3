"""`Compiler`: compiles programs on a thread, while the caller traces the next one or learns."""

import concurrent.futures
from typing import Self

import jax


class Compiler:
    """Compiles one program at a time, since a large model's can take gigabytes.

    JAX keeps each result, so calling the jitted function later compiles nothing. Leaving the
    context waits for the program in hand, which XLA cannot abandon, and drops the others.
    """

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "mjxroll-compiler")
        self._started: list[concurrent.futures.Future[jax.stages.Compiled]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def start(self, program: jax.stages.Lowered) -> concurrent.futures.Future[jax.stages.Compiled]:
        self._started.append(self._thread.submit(program.compile))
        return self._started[-1]

    def wait(self) -> None:
        """Returns once every program has compiled, or failed to."""
        concurrent.futures.wait(self._started)
