"""One call for a whole batch, from code that is written for one env under any nesting of `vmap`.

Warp keeps the contacts of all envs in one buffer, so its caller must know how many envs there are.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.physics.unsupported import no_gradients


def for_one_env(batched: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of `[env, ...]` arrays into one of a single env's, with no gradients."""
    # A step calls this in several places; under jit they share one trace for each batch size.
    folded = jax.custom_batching.custom_vmap(jax.jit(batched))

    @folded.def_vmap
    def fold(size: int, is_batched: list[Any], *inputs: Any) -> tuple[Any, Any]:
        def merge(x: jax.Array, has_axis: bool) -> jax.Array:
            x = x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            return x.reshape(size * x.shape[1], *x.shape[2:])

        outputs = folded(*jax.tree.map(merge, list(inputs), list(is_batched)))
        outputs = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    @jax.custom_jvp
    def call(*inputs: Any) -> Any:
        outputs = folded(*jax.tree.map(lambda x: jnp.asarray(x)[None], inputs))
        return jax.tree.map(lambda x: x[0], outputs)

    call.defjvp(no_gradients("warp"))
    return call
