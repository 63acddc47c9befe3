"""Maps the functions of one env over a batch, and over the devices that share it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding

from mjxroll.env import episodes
from mjxroll.env.runtime.devices import (
    on_each_device,
)
from mjxroll.env.state import State
from mjxroll.ops.tiles import batch_of
from mjxroll.task.setup import Setup


# By default a GPU multiplies float32 matrices with 10 bits, and a TPU with 7: too few for physics,
# and enough to make a term's rotations differ from a CPU's.
@jax.default_matmul_precision("highest")
def create_envs(
    setup: Setup,
    sharding: NamedSharding | None,
    stagger: bool,
    key: jax.Array,
    groups: Any,
    total_steps: Any,
    *each: jax.Array,
) -> State:
    root_key = jax.random.bits(key, (2,), jnp.uint32)
    create = functools.partial(episodes.create, setup, stagger, root_key, groups, total_steps)
    return (on_each_device(jax.vmap(create), sharding) if each[0].ndim else create)(*each)


def for_any_batch(
    sharding: NamedSharding | None, function: Callable[..., Any], *fixed: Any
) -> Callable[..., Any]:
    """Jits a function of one env, mapped over all the leading axes that the state has."""

    @jax.default_matmul_precision("highest")
    def batched(state: State, *args: Any) -> Any:
        mapped: Callable[..., Any] = functools.partial(function, *fixed)
        for _ in state.reward.shape:
            mapped = jax.vmap(mapped)
        if not state.reward.ndim:
            return mapped(state, *args)
        with batch_of(state.reward.shape[-1] // (sharding.num_devices if sharding else 1)):
            return on_each_device(mapped, sharding)(state, *args)

    batched.__name__ = function.__name__
    return jax.jit(batched)
