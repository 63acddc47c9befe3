"""Splitting the env axis over devices. Each device steps its own envs, and sends nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mjxroll.support.errors import InputError

AXIS = "env"
Devices = Sequence[Any] | Mesh | None


def listed(devices: Devices) -> tuple[Any, ...] | None:
    """The devices in order, once they are seen to be some, and all different."""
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
    """Those of all processes; None if there is only one."""
    return jax.devices() if jax.device_count() > 1 else None


def rows_over(devices: tuple[Any, ...] | None) -> NamedSharding | None:
    """The sharding that splits an array's first axis."""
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
    """`function` of arrays with a leading env axis, run on each device's share of them.

    Left to itself the compiler would join all devices at each turn of a solver's loop, and gather
    every env onto one device for a callback.
    """
    if sharding is None:
        return function
    rows = sharding.spec
    return jax.shard_map(
        function, mesh=sharding.mesh, in_specs=rows, out_specs=rows, check_vma=False
    )
