"""Past its no-load speed, a DC motor brakes harder than the `pd` inside it may ask."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.controller.motors import Motors
from mjxroll.controller.plain_robot import PlainRobot
from mjxroll.env import episodes
from mjxroll.support.printing import as_json
from mjxroll.view.world import World

WHEEL = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <worldbody><body><joint name="a" type="slide"/><geom size="0.1" mass="1"/></body></worldbody>
  <actuator><motor joint="a" forcerange="-5 9"/></actuator>
</mujoco>
"""


def test_the_plain_robots_efforts_are_those_of_training_at_any_speed():
    servo = T.pd(T.position_action("a"), 100.0, 0.0, effort_limit=1.0)
    motor = T.dc_motor(servo, stall_effort=4.0, no_load_speed=2.0, effort_limit=7.0)
    env = mr.Env(mr.Task(WHEEL, dt=0.01, actions={"a": motor}))
    motors = Motors(World(env._setup, episodes.example_fields(env._setup))).motors
    metadata = json.loads(as_json({"dt": env.dt, "motors": list(map(dataclasses.asdict, motors))}))
    robot = PlainRobot(env._setup.compiled.variant_model(0), env.model, metadata)

    # Each is decided by another limit: pd's, the curve twice, the actuator's, and dc_motor's.
    speeds, efforts = np.array([[0, 1.75, 3.5, 20, -20], [1, 0.5, -3, -5, 7]])
    state = env.set_state(env.reset(jax.random.key(0), 5), qvel=speeds[:, None])
    trained = env.step(state, np.ones((5, 1))).qvel[:, 0]
    for speed, effort, after in zip(speeds, efforts, trained, strict=True):
        robot.place([0], [speed])
        robot.step(np.ones(1))
        assert [robot.data.qvel[0], after] == pytest.approx([speed + 0.01 * effort] * 2, abs=1e-5)
