"""What is pressed from opposite sides is in contact, although the net force on it is zero."""

import mujoco
import numpy as np
import pytest
from episodes import run_episode
from toys import BACKENDS, KEY, box, watching

import mjxroll as mr
from mjxroll import terms as T

FINGER = """
<body name="{0}" pos="{1} 0 0">
  <joint name="{0}" type="slide" axis="{2} 0 0" damping="20"/>
  <geom name="{0}" type="box" size=".01 .01 .01" mass=".1"/>
</body>"""
VICE = f"""
<mujoco>
  <option gravity="0 0 0" timestep="0.004"/>
  <worldbody>
    <body name="cube">
      <joint type="slide" axis="1 0 0" damping="200"/>
      <geom name="cube" type="box" size=".02 .02 .02" mass="1"/>
    </body>
    <geom name="far" pos="0 0 1" size=".01"/>
    {FINGER.format("left", -0.03, 1)}{FINGER.format("right", 0.03, -1)}
  </worldbody>
  <actuator><motor joint="left"/><motor joint="right"/></actuator>
</mujoco>"""


@mr.term
def load(s, kind: str, name: str, against: str | None = None):
    others = None if against is None else s.select(kind, against)
    return s.select(kind, name).contacts(others).load[-1]


def side_forces(model, ctrl, substeps):
    """From C MuJoCo: the summed normal force of each finger."""
    data = mujoco.MjData(model)
    data.ctrl[:] = ctrl
    mujoco.mj_step(model, data, substeps)
    sums, force = dict.fromkeys(("left", "right"), 0.0), np.zeros(6)
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, force)
        (finger,) = {model.geom(geom).name for geom in contact.geom} - {"cube"}
        sums[finger] += force[0]
    return sums


@pytest.mark.parametrize("backend", [*BACKENDS, pytest.param("warp", marks=pytest.mark.warp)])
def test_the_load_of_a_pinch_is_the_force_of_its_stronger_side(backend):
    terms = {
        "geom": load("geom", "cube"),
        "body": load("body", "cube"),
        "fingers": load("geom", "cube", "left|right|far"),
        "bodies": load("body", "cube", "left|right"),
        "right": load("geom", "cube", "right"),
        "net": T.contact_force_world("cube"),
        # Each of the eight contacts is far below this threshold.
        "touching": T.touching(["cube", "far"], threshold=8.0),
        "harder": T.touching(bodies="cube", threshold=12.0),
        "illegal": T.illegal_contact("cube", against="left|right"),
        "cost": T.contact_cost("cube|left|right"),
    }
    env = watching(VICE, terms, backend, dt=0.04)
    ctrl = np.array([[10, 10], [10, 4], [-1, -1]], np.float32)
    seen = run_episode(env, env.reset(KEY, 3), 10, ctrl)[0].obs["seen"]
    sides = [side_forces(env.model, each, 100) for each in ctrl]
    assert sides[0]["left"] == pytest.approx(10, abs=0.01)
    for name in ("geom", "body", "fingers", "bodies"):
        want = [max(side.values()) for side in sides]
        np.testing.assert_allclose(seen[name][:, 0], want, atol=0.1, err_msg=name)
    np.testing.assert_allclose(seen["right"][:, 0], [side["right"] for side in sides], atol=0.1)
    np.testing.assert_allclose(seen["net"][0], 0, atol=0.05)
    assert seen["touching"].tolist() == [[True, False], [True, False], [False, False]]
    assert not seen["harder"].any()
    assert seen["illegal"].tolist() == [True, True, False] and seen["cost"].tolist() == [3, 3, 0]


def test_a_pinched_foot_is_not_in_the_air():
    rewards = {"trot": T.feet_alternate("cube", "far")}
    env = mr.Env(mr.Task(VICE, 0.04, rewards=rewards, scale_rewards_by_dt=False), "native")
    assert run_episode(env, env.reset(KEY, 1), 10, np.full((1, 2), 10.0))[0].reward == 1


def test_on_a_flat_floor_the_load_is_the_net_force_and_needs_no_more_sensors():
    terms = {"load": load("geom", "box"), "net": T.contact_force_world("box")}
    env = watching(box(), terms)
    seen = run_episode(env, env.reset(KEY, 1), 100)[0].obs["seen"]
    assert seen["load"][0, 0] == pytest.approx(np.linalg.norm(seen["net"]), rel=1e-6)
    assert seen["load"][0, 0] == pytest.approx(2 * 9.81, rel=1e-2)
    assert len(env._setup.contacts) == 1
