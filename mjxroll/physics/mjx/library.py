"""MJX, imported without the lines that it prints when Warp, which is optional, is absent."""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx import warp as mjx_warp
    from mujoco.mjx._src import collision_driver
    from mujoco.mjx._src import math as mjx_math
    from mujoco.mjx._src import mesh as mjx_mesh
    from mujoco.mjx._src import passive as mjx_passive

__all__ = ["collision_driver", "mjx", "mjx_math", "mjx_mesh", "mjx_passive", "mjx_warp"]
