"""`against` names a flex in the feet terms, as it does in the other contact terms."""

import numpy as np
import pytest
from episodes import step_episode
from toys import KEY

import mjxroll as mr
from mjxroll import terms as T

MAT = """<mujoco><worldbody>
  <geom name="floor" type="plane" size="1 1 1"/>
  <flexcomp name="mat" type="grid" dim="2" count="2 2 1" spacing=".2 .2 .2" pos="0 0 .0099"
    radius=".01" mass="1"><edge equality="true"/></flexcomp>
  <body name="on" pos="0 0 .038"><freejoint/><geom size=".02" mass="1"/></body>
  <body name="off" pos=".5 0 .018"><freejoint/><geom size=".02" mass="1"/></body>
</worldbody></mujoco>"""


def test_only_the_foot_on_the_flex_is_down():
    down = {foot: T.gait_contact("clock", bodies=foot, against="mat") for foot in ("on", "off")}
    task = mr.Task(MAT, commands={"clock": T.constant([0.0, 0.0])}, observations={"policy": down})
    env = mr.Env(task, "native")
    assert step_episode(env, env.reset(KEY), np.zeros(0)).obs["policy"] == pytest.approx([1, 0])
