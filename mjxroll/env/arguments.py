"""Checks and converts the arguments of an `Env`'s methods."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.typing import ArrayLike

from mjxroll.env import episodes
from mjxroll.env.runtime.devices import check_divides
from mjxroll.support.errors import MAX_COUNT, InputError, check_count
from mjxroll.task.start_bank import StartBank
from mjxroll.task.task import Task


def batch(
    task: Task,
    sharding: NamedSharding | None,
    num_envs: int | None,
    first_index: int | jax.Array,
    total_envs: int | None,
) -> tuple[tuple[int, ...], int | jax.Array]:
    """Returns a new batch's leading axes, and the number of groups in all batches together."""
    envs = () if num_envs is None else (check_count("num_envs", num_envs),)
    count, size = num_envs or 1, task.group_size
    if envs:
        check_divides(count, sharding, size)
    if isinstance(first_index, numbers.Integral) and first_index < 0:
        raise InputError(f"first_index is {first_index}. Give 0 or more.")
    is_partial_batch = not isinstance(first_index, numbers.Integral) or first_index > 0
    if is_partial_batch and total_envs is None and task.start_order != "random":
        raise InputError(
            f"The order {task.start_order!r} divides the starts among all envs. Give "
            "total_envs with first_index, the same in every part."
        )
    total = first_index + count if total_envs is None else check_count("total_envs", total_envs)
    if num_envs is not None and (total_envs or num_envs) % size:
        raise InputError(
            f"{total_envs or num_envs} envs do not make whole groups of {size}. "
            "Use a multiple of the task's group_size."
        )
    last = first_index + count if isinstance(first_index, numbers.Integral) else count
    if (highest := max(last, total_envs or 0)) > MAX_COUNT:
        raise InputError(f"That makes {highest:,} envs. The limit is {MAX_COUNT:,}.")
    if total_envs is not None and last > total_envs:
        raise InputError(
            f"These envs are numbered up to {last - 1}, and total_envs is {total_envs}. "
            "Give the number of envs over all batches."
        )
    return envs, -(-total // size)


def start_rows(starts: StartBank | None, ids: ArrayLike | None, envs: tuple[int, ...]) -> ArrayLike:
    """Returns the bank's row for each env, from the ids of stored starts."""
    if ids is None:
        return np.full(envs, episodes.NEXT_IN_ORDER, np.int32)
    if starts is None:
        raise InputError("start_ids needs stored starts. Give the task some, with starts=.")
    if np.shape(ids) not in ((), envs):
        raise InputError(f"start_ids has shape {np.shape(ids)}. Give one id, or shape {envs}.")
    if isinstance(ids, jax.core.Tracer):
        # Under jit nothing can be raised, so an unknown id takes the next start in order.
        order = np.argsort(starts.ids)
        known = jnp.asarray(starts.ids[order])
        at = jnp.searchsorted(known, ids).clip(max=len(known) - 1)
        rows = jnp.where(known[at] == ids, jnp.asarray(order)[at], episodes.NEXT_IN_ORDER)
    else:
        rows = jnp.asarray(starts.rows(ids))
    return jnp.broadcast_to(rows.astype(jnp.int32), envs)


def floats(what: str, value: Any, shape: tuple[Any, ...]) -> Any:
    try:
        # Converting costs more than a small env's physics, and `jit` takes NumPy's arrays.
        is_ready = isinstance(value, np.ndarray) and value.dtype == jnp.result_type(float)
        array = value if is_ready else jnp.asarray(value, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} is {type(value).__name__}. Give an array of numbers.") from None
    if array.shape != shape:
        raise InputError(
            f"{what} has shape {array.shape}. Give shape {shape}: the state's env axes first."
        )
    return array


def env_mask(mask: ArrayLike, envs: tuple[int, ...]) -> jax.Array:
    mask = jnp.asarray(mask)
    if mask.dtype != bool or mask.shape not in ((), envs):
        raise InputError(
            f"The mask is {mask.dtype}{list(mask.shape)}. Give booleans of shape {envs}, true for "
            "the chosen envs; for indices, use jnp.isin(state.env_index, indices)."
        )
    return jnp.broadcast_to(mask, envs)
