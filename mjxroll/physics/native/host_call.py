"""One call to NumPy code for a whole batch, from inside `jit` and any nesting of `vmap`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from mjxroll.physics.interface import Fields
from mjxroll.physics.unsupported import no_gradients
from mjxroll.support import ctrl_c

Rows = dict[str, np.ndarray]
"""Arrays of shape `[env, size]`."""


def host_call(
    fill: Callable[[Rows, Rows], None], outputs: dict[str, jax.ShapeDtypeStruct], inputs: Fields
) -> Fields:
    """Runs `fill(outputs, inputs)` once, with every batch axis folded into one.

    `inputs` and `outputs` describe one env. The last of the inputs must not be empty.
    """
    in_sizes = [(name, value.size) for name, value in inputs.items()]
    out_sizes = [(name, math.prod(value.shape)) for name, value in outputs.items()]
    shapes, axes = list(outputs.values()), list(inputs.values())[-1].ndim

    def run(_: Any, results: Sequence[Any], *arguments: Any) -> None:
        ctrl_c.install()  # in case the caller has put Python's handler back since tracing
        envs = math.prod(arguments[-1].shape) // in_sizes[-1][1]
        fill(_rows(envs, out_sizes, results), _rows(envs, in_sizes, arguments))

    def run_copying(*arguments: Any) -> list[np.ndarray]:
        batch = arguments[-1].shape[: arguments[-1].ndim - axes]
        results = [np.empty(batch + one.shape, one.dtype) for one in shapes]
        run(None, results, *arguments)
        return results

    @jax.custom_jvp
    def call(*arguments: jax.Array) -> list[jax.Array]:
        if _buffers_are_on_host():
            return buffer_callback(run, shapes, vmap_method="broadcast_all")(*arguments)
        return jax.pure_callback(run_copying, shapes, *arguments, vmap_method="broadcast_all")

    call.defjvp(no_gradients("native"))
    return dict(zip(outputs, call(*inputs.values()), strict=True))


def _rows(envs: int, sizes: list[tuple[str, int]], buffers: Sequence[Any]) -> Rows:
    pairs = zip(sizes, buffers, strict=True)
    return {name: np.asarray(buffer).reshape(envs, size) for (name, size), buffer in pairs}


def _buffers_are_on_host() -> bool:
    return jax.default_backend() == "cpu"
