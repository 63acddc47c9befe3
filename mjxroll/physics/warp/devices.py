"""Where Warp runs. It follows JAX, so with a JAX that has no CUDA it runs on the CPU."""

import functools
import subprocess
from pathlib import Path

import jax
import jax.extend.backend

_DEVICE_FILES = Path("/dev")


def own_device() -> jax.Device:
    """A device that Warp can use. MJX would pick the job's first, which only process 0 reaches."""
    platform = "cuda" if "cuda" in jax.extend.backend.backends() else "cpu"
    return jax.local_devices(backend=platform)[0]


def unused_gpu() -> list[str]:
    """A warning if Warp is about to run on the CPU of a machine that has an NVIDIA GPU."""
    if jax.default_backend() != "cpu" or not _has_nvidia_gpu():
        return []
    fix = "Install a CUDA JAX: pip install 'jax[cuda13]'. Warp needs a driver for CUDA 13 too."
    if platforms := jax.config.values["jax_platforms"]:
        fix = f"JAX_PLATFORMS is {platforms!r}: unset it. If that is not enough: {fix}"
    return [
        "Warp will run on the CPU, which is very slow, although this machine has an NVIDIA GPU: it "
        f"runs where JAX does, and JAX is not using CUDA. {fix}"
    ]


@functools.cache
def _has_nvidia_gpu() -> bool:
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return True
    try:  # Windows and WSL have no such files.
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.stdout.startswith(b"GPU ")
