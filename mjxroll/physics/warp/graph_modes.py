"""Chooses how Warp captures its kernels in a CUDA graph.

In the mode `warp`, a graph is replayed only while XLA's buffers keep their addresses. They do
within one compiled call, but not from call to call of a Python loop. `warp_staged` captures once,
and pays for that with copies to and from buffers of its own.
"""

from typing import Any

import jax
import mujoco

from mjxroll.physics.warp.numerics import PREFIX, stored
from mjxroll.support.errors import listing

OPTION = "graph_mode"
NAMES = ("none", "jax", "warp", "warp_staged", "warp_staged_ex")
"""A model's numeric holds an index into these, which is also Warp's own number for the mode."""


def problems(model: mujoco.MjModel) -> list[str]:
    """What is wrong with the mode that the model carries."""
    if (index := stored(model, OPTION)) is None or index in range(len(NAMES)):
        return []
    return [
        f"The numeric '{PREFIX}{OPTION}' is {index:g}. Give 0 to {len(NAMES) - 1}, for "
        f"{listing(NAMES)}."
    ]


def choose(model: mujoco.MjModel, device: jax.Device, in_loop: bool) -> Any:
    """The model's own mode, or else the best one inside or outside a compiled loop."""
    import warp

    if not _has_graphs(device):
        name = "jax"  # on a CPU, Warp refuses the modes in which it would capture
    elif (index := stored(model, OPTION)) is not None:
        name = NAMES[int(index)]
    else:
        name = "warp" if in_loop else "warp_staged"
    return warp.JaxCallableGraphMode[name.upper()]


def _has_graphs(device: jax.Device) -> bool:
    return device.platform != "cpu"
