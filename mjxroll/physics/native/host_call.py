"""One call to NumPy code for a whole batch, from inside `jit` and any nesting of `vmap`."""

import math
from collections.abc import Callable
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

    `inputs` and `outputs` describe one env, and `inputs["active"]` is a scalar.
    """
    in_sizes = {name: value.size for name, value in inputs.items()}
    out_sizes = {name: math.prod(value.shape) for name, value in outputs.items()}

    def run(results: dict[str, Any], arguments: dict[str, Any]) -> None:
        ctrl_c.install()  # in case the caller has put Python's handler back since tracing
        envs = math.prod(arguments["active"].shape)
        fill(
            {k: np.asarray(v).reshape(envs, out_sizes[k]) for k, v in results.items()},
            {k: np.asarray(v).reshape(envs, in_sizes[k]) for k, v in arguments.items()},
        )

    def run_copying(arguments: dict[str, Any]) -> Rows:
        batch = arguments["active"].shape
        results = {k: np.empty(batch + v.shape, v.dtype) for k, v in outputs.items()}
        run(results, arguments)
        return results

    @jax.custom_jvp
    def call(arguments: Fields) -> Fields:
        if not _buffers_are_on_host():
            return jax.pure_callback(run_copying, outputs, arguments, vmap_method="broadcast_all")
        return buffer_callback(
            lambda _, results, arguments: run(results, arguments),
            outputs,
            vmap_method="broadcast_all",
        )(arguments)

    call.defjvp(no_gradients("native"))
    return call(inputs)


def _buffers_are_on_host() -> bool:
    return jax.default_backend() == "cpu"
