"""Shards the env axis over devices. Each device steps its own envs, with no communication."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mjxroll.support.errors import InputError

AXIS = "env"
Devices = Sequence[Any] | Mesh | None


def as_device_tuple(devices: Devices) -> tuple[Any, ...] | None:
    """Returns the devices in order, after checking that there are some and that none repeats."""
    if devices is None:
        return None
    found = np.ravel(devices.devices if isinstance(devices, Mesh) else np.array(devices, object))
    are_devices = all(isinstance(device, jax.Device) for device in found)
    if not (found.size and are_devices and len(set(found)) == found.size):
        raise InputError(
            f"devices is {devices!r}. Give a Mesh, or a list of distinct devices such as "
            "jax.devices()."
        )
    return tuple(found)


def every_device() -> Devices:
    """Returns the devices of all processes, or None if there is only one device."""
    return jax.devices() if jax.device_count() > 1 else None


def env_sharding(devices: tuple[Any, ...] | None) -> NamedSharding | None:
    """Returns the sharding that splits an array's first axis over `devices`."""
    if devices is None:
        return None
    return NamedSharding(Mesh(np.array(devices), AXIS), PartitionSpec(AXIS))


def check_divides(count: int, sharding: NamedSharding | None, group_size: int = 1) -> None:
    if sharding is None or not count % sharding.num_devices:
        return
    step = int(np.lcm(sharding.num_devices, group_size))
    nearest = sorted({max(count // step, 1) * step, -(-count // step) * step})
    raise InputError(
        f"{count} envs cannot be split evenly over {sharding.num_devices} devices. "
        f"Use {' or '.join(map(str, nearest))} (num_envs, --num-envs)."
    )


def on_each_device(function: Callable[..., Any], sharding: NamedSharding | None) -> Any:
    """Wraps a function of arrays with a leading env axis, to run on each device's shard.

    Without this, XLA would synchronise all devices in each iteration of a solver's loop, and gather
    every env onto one device for a callback.
    """
    if sharding is None:
        return function
    rows = sharding.spec
    return jax.shard_map(
        function, mesh=sharding.mesh, in_specs=rows, out_specs=rows, check_vma=False
    )
