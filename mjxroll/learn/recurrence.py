"""Runs a network with its carry as one flat array: for one step, or along sequences."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.support.errors import InputError
from mjxroll.trajectory import masked, tree_where


def is_recurrent(network: nn.Module) -> bool:
    return hasattr(type(network), "initial_carry")


def initial_carry(network: Any) -> jax.Array:
    """Returns one env's initial carry as a flat vector, which is empty if there is no memory."""
    leaves = jax.tree.leaves(network.initial_carry()) if is_recurrent(network) else []
    if not all(jnp.issubdtype(jnp.result_type(leaf), jnp.floating) for leaf in leaves):
        raise InputError("initial_carry must return arrays of floats.")
    return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, leaves)])


def carry_size(network: nn.Module) -> int:
    return jax.eval_shape(lambda: initial_carry(network)).size


def step(network: Any, x: jax.Array, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Calls a bound network of either kind, with its carry as one `[..., size]` array."""
    if not is_recurrent(network):
        return network(x), carry
    leaves, structure = jax.tree.flatten(network.initial_carry())
    batch, ends = x.shape[:-1], np.cumsum([np.size(leaf) for leaf in leaves])[:-1]
    pairs = zip(jnp.split(carry, ends, axis=-1), leaves, strict=True)
    parts = (part.reshape(*batch, *np.shape(leaf)) for part, leaf in pairs)
    new, y = network(jax.tree.unflatten(structure, parts), x)
    flat = [x.reshape(*batch, math.prod(x.shape[len(batch) :])) for x in jax.tree.leaves(new)]
    return y, jnp.concatenate(flat, axis=-1)


def unroll(
    apply: Callable[[jax.Array, jax.Array], tuple[Any, jax.Array]],
    inputs: jax.Array,
    carry: jax.Array,
    initial: jax.Array,
    first: jax.Array,
    valid: jax.Array,
) -> tuple[Any, jax.Array]:
    """Runs `apply(inputs, carry) -> (result, carry)` along sequences, as `rollout` does.

    The carry restarts from `initial` at each `first` step, and a step that is not `valid` leaves it
    as it was.

    Args:
        inputs, first, valid: `[env, time, ...]`.
        carry: `[env, size]`, before the first step.

    Returns:
        The `[env, time, ...]` results, and the `[env, time, size]` carry after each step.
    """
    inputs = masked(valid, inputs)
    if not initial.size:
        return apply(inputs, jnp.zeros((*valid.shape, 0)))

    def one(carry: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, Any]:
        x, first, valid = now
        carry = jnp.where(first[:, None], initial, carry)
        result, new = apply(x, carry)
        carry = tree_where(valid, new, carry)
        return carry, (result, carry)

    def swapped(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)

    return swapped(jax.lax.scan(one, carry, swapped((inputs, first, valid)))[1])


def checked_carry(who: str, carry: Any, batch: tuple[int, ...], size: int) -> jax.Array:
    """Returns `carry` as `[*batch, size]`. One env's is repeated; None needs no memory."""
    if carry is None and size:
        raise InputError(
            f"This {who} is recurrent, so it needs its carry. Begin each episode with "
            f"carry={who}.initial_carry, and pass on the carry that it returns."
        )
    carry = jnp.zeros(0) if carry is None else jnp.asarray(carry, float)
    if carry.shape not in ((size,), (*batch, size)):
        raise InputError(
            f"The {who}'s carry has shape {list(carry.shape)}. Give shape {[*batch, size]}, or "
            f"{who}.initial_carry."
        )
    return jnp.broadcast_to(carry, (*batch, size))
