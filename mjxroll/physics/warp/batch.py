"""One call for a whole batch, from code that is written for one env under any nesting of `vmap`.

Warp keeps the contacts of all envs in one buffer, so its caller must know how many envs there are.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from mjxroll.ops.tiles import promised_envs
from mjxroll.physics.unsupported import no_gradients


def for_one_env(batched: Callable[..., Any], always_mapped: bool = False) -> Callable[..., Any]:
    """Turns a function of `[env, ...]` arrays into one of a single env's, with no gradients.

    `always_mapped` says that in a batch, some input always differs from env to env.
    """
    # A step calls this in several places; under jit they share one trace for each batch size.
    batched = jax.jit(batched)

    def of_one(*inputs: Any) -> Any:
        if not always_mapped or (envs := promised_envs()) < 2:
            return batched(*inputs)
        # `fold` will replace this, so it only gives shapes. The batch's own trace can give those.
        copies = jax.tree.map(lambda x: jnp.broadcast_to(x, (envs, *x.shape[1:])), inputs)
        return jax.tree.map(lambda x: x[:1], batched(*copies))

    def fold(size: int, is_batched: list[Any], *inputs: Any) -> tuple[Any, Any]:
        def merge(x: jax.Array, has_axis: bool) -> jax.Array:
            x = x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            return x.reshape(size * x.shape[1], *x.shape[2:])

        outputs = folded(*jax.tree.map(merge, list(inputs), list(is_batched)))
        outputs = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    single, folded = custom_vmap(of_one), custom_vmap(batched)
    single.def_vmap(fold)
    folded.def_vmap(fold)

    @jax.custom_jvp
    def call(*inputs: Any) -> Any:
        outputs = single(*jax.tree.map(lambda x: jnp.asarray(x)[None], inputs))
        return jax.tree.map(lambda x: x[0], outputs)

    call.defjvp(no_gradients("warp"))
    return call
