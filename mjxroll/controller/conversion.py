"""Converts a `Controller` to ONNX with jax2onnx, and checks that the result computes the same."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mjxroll.controller.inputs import MEMORY
from mjxroll.controller.program import OUTPUTS, Controller
from mjxroll.controller.runtime import open_session, require
from mjxroll.controller.tracing import Traced
from mjxroll.support.errors import InputError

OPSET, IR_VERSION = 18, 8  # ONNX Runtime has had them since 1.14
_CHECKED_STEPS = 4
_TOLERANCE = 1e-3


def to_onnx(controller: Controller, readings: Mapping[str, np.ndarray]) -> Any:
    """Returns the `ModelProto`. `readings` are a plausible value for each input, to check it on."""
    given = {**readings, MEMORY: np.zeros(controller.memory_size, np.float32)}
    # Traced first, as jax2onnx replaces much of `jax.numpy` and flax while it traces.
    traced = Traced.of(controller, given)
    try:
        model = require("jax2onnx").to_onnx(
            lambda *arrays: traced(dict(zip(given, arrays, strict=True))),
            list(given.values()),
            model_name="controller",
            opset=OPSET,
            input_names=list(given),
            output_names=OUTPUTS,
        )
        model.ir_version = IR_VERSION
        session = open_session(model.SerializeToString())
    except InputError:
        raise
    except Exception as error:
        why = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot convert the controller to ONNX: {why}. Write the term or the network without "
            "that operation."
        ) from error
    _compare(controller, session, given)
    return model


@jax.default_matmul_precision("highest")
def _compare(controller: Controller, session: Any, first: dict[str, np.ndarray]) -> None:
    """Raises if ONNX Runtime, or another of the scene's variants, gives other outputs than JAX."""
    run, rng, given = jax.jit(controller.unclipped), np.random.default_rng(0), first
    for _ in range(_CHECKED_STEPS):
        expected = run(given, 0)
        is_finite = all(np.isfinite(x).all() for x in expected)  # else the two may rightly differ
        for variant in range(1, controller.variants):
            if _first_difference(expected, run(given, variant)):
                raise InputError(
                    f"The controller for variant {variant} differs from that for variant 0, as "
                    "when their default poses differ. Keep only the robot's variant, with --set."
                )
        expected = controller.motors.clipped(expected[0]), *expected[1:]
        if is_finite and (name := _first_difference(expected, session.run(None, given))):
            raise InputError(
                f"The ONNX model's {name} differs from JAX's, so nothing was written. An operation "
                "in a term or a network of your own may be converted wrongly: write it another way."
            )
        given = {name: _near(value, rng) for name, value in first.items()}
        given[MEMORY] = np.asarray(expected[-1]) if is_finite else first[MEMORY]


def _first_difference(expected: Any, found: Any) -> str | None:
    for name, one, other in zip(OUTPUTS, expected, found, strict=True):
        if not np.allclose(one, other, _TOLERANCE, _TOLERANCE, equal_nan=True):
            return name
    return None


def _near(value: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if value.dtype == np.uint8:
        return rng.integers(0, 256, value.shape, np.uint8)
    return np.asarray(value + rng.normal(0, 0.05, value.shape), np.float32)
