"""Estimates the size of arrays before they are allocated, and rejects those that cannot fit."""

import collections
import contextlib
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import psutil

from mjxroll.support.errors import InputError

# psutil does not see a container's limit. For cgroup v2 and v1: the file with the limit, and the
# line of `memory.stat` that counts the memory that cannot be reclaimed.
_CGROUPS = (
    (Path("/sys/fs/cgroup/memory.max"), "anon"),
    (Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"), "total_rss"),
)


def nbytes(tree: Any) -> int:
    """Returns the size in bytes of a pytree of arrays or `ShapeDtypeStruct`s."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def check_fits(what: str, tree: Any, sharding: jax.sharding.Sharding | None, fix: str) -> None:
    """Raises if `tree` would not fit in the free memory of its devices.

    A device that does not report its memory is not checked. The message reads "`what` needs ..."
    and ends with `fix`.
    """
    needed = nbytes(tree)
    probe = jnp.zeros(1)
    devices: list[Any]
    if sharding is not None:
        devices = list(sharding.addressable_devices)
        per_device = sum(
            math.prod(sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
            for leaf in jax.tree.leaves(tree)
        )
    elif isinstance(probe, jax.core.Tracer):
        # Placement is not known yet, so reject only what would not fit even if split evenly.
        devices, per_device = jax.local_devices(), needed // jax.device_count()
    else:
        devices, per_device = list(probe.devices()), needed
    # CPU devices all use the host's memory.
    pools = collections.Counter(None if device.platform == "cpu" else device for device in devices)
    for device, count in pools.items():
        free = _free_on_host() if device is None else _free_on(device)
        if free is not None and per_device * count > free:
            split = f", {_size(per_device * count)} of it here" if sharding is not None else ""
            raise InputError(
                f"{what} needs {_size(needed)}{split}, but "
                f"{device or 'this machine'} has {_size(free)} free. {fix}"
            )


def check_host(what: str, needed: int, fix: str) -> None:
    """Raises as `check_fits` does, if `needed` bytes would not fit in the host's free memory."""
    if needed > (free := _free_on_host()):
        raise InputError(
            f"{what} needs {_size(needed)}, but this machine has {_size(free)} free. {fix}"
        )


def largest(tree: Any) -> Any:
    """Returns the largest leaf. Code that works leaf by leaf needs room for a copy of it."""
    return max(jax.tree.leaves(tree), key=nbytes)


def _size(count: int) -> str:
    if count >= 2**80:  # a float may not hold it
        return "more bytes than any machine has"
    power = min(max(count.bit_length() - 1, 10) // 10, 5)
    return f"{count:,} bytes ({count / 1024**power:.1f} {'KMGTP'[power - 1]}iB)"


def _free_on(device: Any) -> int | None:
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if "bytes_limit" in stats else None


def _free_on_host() -> int:
    """Returns the bytes that the system has available, or fewer if a container limits them."""
    bounds = [psutil.virtual_memory().available]
    for path, line in _CGROUPS:
        with contextlib.suppress(ValueError, OSError):  # no such cgroup, or its limit is "max"
            bounds.append(limit := int(path.read_text()))
            words = path.with_name("memory.stat").read_text().split()
            bounds.append(max(limit - int(words[words.index(line) + 1]), 0))
    return min(bounds)
