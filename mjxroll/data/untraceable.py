"""Points to `host_policy` when a policy fails because JAX cannot trace it."""

import inspect
from collections.abc import Callable
from typing import Any

import jax

from mjxroll.support.errors import InputError

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
# Other libraries raise their own errors when they meet a tracer, and mention it only in the text.
_SIGNS_OF_A_TRACER = ("Tracer", "traced array", "JAX arrays are immutable")
_FIX = (
    "For NumPy, PyTorch or other Python code, give mjxroll.host_policy(f), with f(obs) -> action."
)


def call_traced(policy: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a policy on tracers. Errors that have nothing to do with tracing pass unchanged."""
    try:
        return policy(*arguments)
    except _NEEDS_VALUES as error:
        raise InputError(
            f"The policy is compiled, but it needs its input's values ({type(error).__name__}). "
            f"{_FIX} Or write it with jax.numpy."
        ) from error
    except Exception as error:
        if isinstance(error, TypeError) and _takes_only_obs(policy):
            raise InputError(
                f"The policy takes one argument, but a compiled one is policy(obs, key). {_FIX}"
            ) from None
        causes = (str(each) for each in (error, error.__cause__, error.__context__))
        if any(sign in text for text in causes for sign in _SIGNS_OF_A_TRACER):
            error.add_note(f"The policy is compiled, so its inputs are JAX's tracers. {_FIX}")
        raise


def _takes_only_obs(policy: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(policy).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    return len(positional) == 1 and positional[0].kind is not inspect.Parameter.VAR_POSITIONAL
