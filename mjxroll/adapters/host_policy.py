"""`host_policy`: NumPy or PyTorch code as a policy."""

from collections.abc import Callable, Sequence
from typing import Any

from mjxroll.data.host_policy import HostPolicy, inputs_of
from mjxroll.data.rollout import PolicyFunction
from mjxroll.render.cameras import CameraLike
from mjxroll.render.policy_images import LiveCameras
from mjxroll.render.renderer import check_options
from mjxroll.support.errors import InputError


def host_policy(
    f: Callable[..., Any],
    camera: CameraLike | Sequence[CameraLike] = None,
    *,
    width: int = 320,
    height: int = 240,
    quality: str = "default",
    renderer: str = "auto",
    overlays: bool = False,
) -> PolicyFunction:
    """Makes `f(obs) -> action`, on NumPy arrays, a policy for `rollout` and `evaluate`.

    `f` is ordinary Python: it is called on your thread, once for each step or chunk, with all envs.
    It is also given each of these that it has a parameter for, by name:

    - `instructions`: a list with each env's language instruction, from `Env.instruction`.
    - `images`: camera's name -> `[env, height, width, 3]` uint8, from a `Renderer`. They are black
      for an env that is waiting for a reset, whose action is ignored.
    - `first`: `[env]`, true until the env's episode has had a step, for clearing a memory.
    - `start_ids`: `[env]`, the id of each env's stored start.
    - `key`: a new JAX random key.

    Args:
        f: Takes the env's `obs`, as NumPy arrays with their own dtypes. Returns `[env, action]`, an
            action chunk `[env, chunk, action]`, or either as `(action, extras)`. PyTorch tensors
            are converted. An env whose episode ends drops the rest of its chunk, and resets before
            the next call.
        camera, width, height, quality, renderer, overlays: The `images`. The names, defaults and
            pixels are those of `export_lerobot`, so give the values that the dataset was made with.

    Returns:
        A policy. It cannot be used under `jit`, `vmap` or `grad`.
    """
    if isinstance(f, HostPolicy):
        f = f.function
    inputs = inputs_of(f)
    check_options(width, height, quality, renderer)
    cameras = LiveCameras(camera, width, height, quality, renderer, overlays)
    if "images" not in inputs and cameras != LiveCameras():
        raise InputError(
            "host_policy: the cameras' options have no effect, since the function takes no images. "
            "Write f(obs, images)."
        )
    return HostPolicy(f, inputs, cameras)
