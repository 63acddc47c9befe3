"""An identity that forward-mode derivatives pass through, and that stops `jax.grad` with a reason.

`jax.custom_vjp` would stop both modes.
"""

from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from mjxroll.support.errors import InputError

_identity = Primitive("forward_only")


def forward_only(tree: Any, reason: str) -> Any:
    """Returns `tree` unchanged. Reverse-mode differentiation through it raises with `reason`."""
    return jax.tree.map(lambda leaf: _guarded(leaf, reason), tree)


def _guarded(value: jax.Array, reason: str) -> jax.Array:
    # Only tangents meet the primitive, so a program without derivatives never holds it.
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, dx: (x[0], _identity.bind(dx[0], reason=reason)))
    return identity(value)


def _refuse(*_: Any, reason: str) -> NoReturn:
    raise InputError(reason)


_identity.def_impl(lambda x, reason: x)
_identity.def_abstract_eval(lambda x, reason: x)
mlir.register_lowering(_identity, lambda context, x, reason: [x])
batching.defvectorized(_identity)
ad.deflinear2(_identity, _refuse)
