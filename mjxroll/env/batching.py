"""Maps the functions of one env over a batch, and over the devices that share it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from mjxroll.env import episodes
from mjxroll.env.runtime.devices import on_each_device
from mjxroll.env.state import State
from mjxroll.ops.tiles import batch_of
from mjxroll.support import memory
from mjxroll.task.setup import Setup
from mjxroll.view.camera.pictures import bytes_per_env

# A step holds the state, the next one, and at least as much again on the way.
_STATES_PER_STEP = 4
_MIN_ENVS_CHECKED = 256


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


def check_fits(
    setup: Setup, sharding: NamedSharding | None, count: int, create: Any, shared: tuple[Any, ...]
) -> None:
    """Raises if a step of `count` envs cannot fit in memory, before anything is allocated.

    `create` is the jitted `create_envs`, which keeps this trace, and `shared` its first arguments.
    """
    if count < _MIN_ENVS_CHECKED and not setup.pixels:
        return
    index = jax.ShapeDtypeStruct((count,), jnp.int32)
    numbers = jax.ShapeDtypeStruct((count, len(setup.program.values)), jnp.result_type(float))
    needed = [create.eval_shape(*shared, index, numbers, index)] * _STATES_PER_STEP
    fix = "Use fewer envs (num_envs, --num-envs), or split them over more devices."
    if setup.pixels:
        fix += " Or give the cameras a smaller width and height."
        needed.append(jax.ShapeDtypeStruct((count, bytes_per_env(count, setup.pixels)), np.uint8))
    memory.check_fits(f"A step of {count:,} envs", needed, sharding, fix)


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
