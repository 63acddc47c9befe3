"""`HostPolicy`: a Python function on NumPy arrays, and the checks of what it takes and returns."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.support.ctrl_c import is_tracing
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.trajectory import PyTree

INPUTS = ("instructions", "images", "first", "start_ids", "key")
"""What a function is given besides `obs`, if it has a parameter of that name."""

RenderImages = Callable[[State], dict[str, np.ndarray]]

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


@dataclasses.dataclass(frozen=True, eq=False)
class HostPolicy:
    """What `host_policy` returns.

    Attributes:
        function: The user's function.
        inputs: Those of `INPUTS` that it takes.
        open_cameras: Opens the renderer of its `images`. It is injected, since the render package
            imports this one.
    """

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    open_cameras: Callable[[Env], AbstractContextManager[RenderImages]]

    def __call__(self, obs: PyTree, key: jax.Array | None = None) -> Any:
        """Calls the function once, like any other policy, for a loop of your own."""
        refuse_tracing()
        if needed := [name for name in self.inputs if name != "key"]:
            raise InputError(
                f"host_policy: the function takes {listing(needed)}, which only rollout and "
                "evaluate can give it. Use one of them, or call the function itself."
            )
        action, extras = self.act(obs, dict.fromkeys(self.inputs, key))
        return action if extras is None else (action, extras)

    def act(self, obs: PyTree, inputs: Mapping[str, Any]) -> tuple[np.ndarray, PyTree]:
        """Returns the function's action, and its extras or None, as NumPy arrays."""
        # Copies, since a function may write to its input, and PyTorch warns of read-only arrays.
        result = self.function(jax.tree.map(np.array, jax.device_get(obs)), **inputs)
        parts = result if isinstance(result, tuple) else (result,)
        if len(parts) not in (1, 2):
            raise InputError(
                f"host_policy: the function returned {len(parts)} values. Return action or "
                "(action, extras)."
            )
        action, extras = (*parts, None)[:2]
        return _as_array("action", action), jax.tree.map_with_path(
            lambda path, leaf: _as_array("extras" + jax.tree_util.keystr(path), leaf), extras
        )


def refuse_tracing() -> None:
    """Raises under a JAX transformation, where there are no values to give to Python code."""
    if is_tracing():
        raise InputError(
            "A host_policy runs in Python, so it cannot be used under jit, vmap, scan or grad, or "
            "inside a compiled policy. Give it directly to rollout or evaluate, outside them."
        )


def inputs_of(function: Any) -> tuple[str, ...]:
    """Returns those of `INPUTS` that `function` names after its first parameter."""
    if not callable(function):
        raise InputError(f"host_policy takes a function, f(obs) -> action, not {function!r}.")
    parameters = _parameters(function)
    if parameters is None:
        return ()
    if not parameters or parameters[0].kind in (_Parameter.KEYWORD_ONLY, _Parameter.VAR_KEYWORD):
        raise InputError("host_policy: the function takes no observation. Write f(obs) -> action.")
    bound = function.keywords if isinstance(function, functools.partial) else {}
    inputs = []
    for parameter in parameters[1:]:
        if parameter.kind in _VARIADIC or parameter.name in bound:
            continue
        if parameter.name in INPUTS and parameter.kind is not _Parameter.POSITIONAL_ONLY:
            inputs.append(parameter.name)
        elif parameter.default is _Parameter.empty:
            raise InputError(
                f"host_policy: there is no value for the function's parameter {parameter.name!r}. "
                f"Those after obs are passed by name. {suggest(parameter.name, INPUTS)}"
            )
    return tuple(inputs)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # as for some functions that are written in C
        return None
    # A PyTorch module takes any arguments, and passes them to `forward`.
    forward = getattr(function, "forward", None)
    if callable(forward) and all(parameter.kind in _VARIADIC for parameter in parameters):
        return _parameters(forward)
    return parameters


def _as_array(name: str, value: Any) -> np.ndarray:
    """Returns a copy, since a function may reuse its output's memory while the step still runs."""
    plain = _without_tensors(value)
    try:
        array = np.array(plain)
    except (TypeError, ValueError):
        array = np.array(None)
    if not jax.dtypes.issubdtype(array.dtype, np.number) and array.dtype != bool:
        raise InputError(
            f"host_policy: the function's {name} is {value!r:.100}. Return a NumPy array or a "
            "PyTorch tensor of numbers."
        )
    return array


def _without_tensors(value: Any) -> Any:
    """Converts PyTorch's tensors, on any device and with any gradient, without importing it."""
    if isinstance(value, list):
        return [_without_tensors(item) for item in value]
    if not all(hasattr(value, name) for name in ("detach", "cpu", "numpy")):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
