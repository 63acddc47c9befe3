"""MJX, imported without the lines that it prints when Warp, which is optional, is absent."""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver

__all__ = ["collision_driver", "mjx"]
