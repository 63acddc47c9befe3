"""A small floating robot, and motions for it."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

# Depth first, its joints are hip, knee, neck. Breadth first, they are hip, neck, knee.
ROBOT = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.01" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0" size="0.05"/><joint range="-2 2"/></default>
  <worldbody>
    <body name="base" pos="0 0 1">
      <freejoint/>
      <geom/>
      <body name="thigh" pos="0.1 0 -0.1">
        <joint name="hip" axis="0 1 0"/><geom pos="0 0 -0.2"/>
        <body name="shin" pos="0 0 -0.4"><joint name="knee" axis="1 0 0"/><geom pos="0 0 -0.2"/>
          <body name="foot" pos="0 0 -0.4"><geom/></body>
        </body>
      </body>
      <body name="head" pos="0 0 0.3"><joint name="neck" axis="0 0 1"/><geom pos="0.1 0 0"/></body>
    </body>
  </worldbody>
  <actuator><motor joint="neck"/><motor joint="hip"/><motor joint="knee"/></actuator>
</mujoco>
"""
MODEL = mujoco.MjModel.from_xml_string(ROBOT)
JOINTS = ["hip", "knee", "neck"]


def dance(seconds=1.0, fps=50):
    """Returns `[frame, nq]`: every coordinate moves, and the base turns at a constant rate."""
    time = np.arange(round(seconds * fps) + 1)[:, None] / fps
    turn = Rotation.from_rotvec(time * [0.2, 0.3, 4.0]).as_quat(canonical=True, scalar_first=True)
    return np.hstack(
        [[0.3, -0.2, 1] + time * [1, 0.5, 0.2], turn, 0.6 * np.sin(time * [2, 3, 4] + [1, -1, 0])]
    )


def same_poses(found, wanted, atol=1e-6):
    """Compares `[frame, nq]` poses, whose quaternions may differ in sign."""
    found = np.array(found)
    found[:, 3:7] *= np.sign(np.sum(found[:, 3:7] * wanted[:, 3:7], axis=1, keepdims=True))
    np.testing.assert_allclose(found, wanted, atol=atol)
