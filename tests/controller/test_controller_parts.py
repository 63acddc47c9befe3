"""The kinematics against C MuJoCo, the plain loop's drives against its actuators, and tracing."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.controller import kinematics
from mjxroll.controller.motors import Motors
from mjxroll.controller.plain_robot import PlainRobot
from mjxroll.controller.tracing import Traced
from mjxroll.env import episodes
from mjxroll.support.printing import as_json
from mjxroll.view.world import Moment, World

EVERY_JOINT = """
<mujoco>
  <default><geom size="0.1" pos="0.1 0.05 0" euler="10 20 30"/></default>
  <worldbody>
    <body pos="0 0 1"><freejoint/><geom type="box" size="0.1 0.2 0.3"/>
      <body pos="0.3 0 0" euler="30 0 40"><joint type="ball" pos="0 0.1 0"/><geom/>
        <body pos="0 0.2 0">
          <joint type="slide" axis="1 1 0" ref="0.1"/><joint axis="0 1 1" pos="0.1 0 0" ref="20"/>
          <geom/><site pos="0.1 0.2 0.3" euler="0 50 0"/><body pos="0 0 0.1"/>
        </body>
      </body>
    </body>
    <body mocap="true"><body pos="0.2 0 0"><joint/><geom/></body></body>
  </worldbody>
</mujoco>
"""
DRIVES = """
<mujoco>
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint armature="0.05" damping="0.2"/><geom size="0.1" pos="0.1 0 0" contype="0"/>
  </default>
  <worldbody>
    <body><joint name="geared"/><geom/></body>
    <body><joint name="own_units"/><geom/></body>
    <body><joint name="lagging"/><geom/></body>
    <body><joint name="wheel"/><geom/></body>
    <body><joint name="weak" actuatorfrcrange="-0.5 0.3"/><geom/></body>
    <body><joint name="pulled"/><geom/></body>
  </worldbody>
  <tendon><fixed name="cord"><joint joint="pulled" coef="0.5"/></fixed></tendon>
  <actuator>
    <position name="cord" tendon="cord" kp="8" ctrlrange="-0.5 0.5"/>
    <position joint="geared" kp="3" kv="0.1" gear="-2" ctrlrange="-0.4 1" forcerange="-1 2"/>
    <general joint="own_units" biastype="affine" gainprm="2" biasprm="0.5 -10 -0.3"/>
    <position joint="lagging" kp="10" timeconst="0.05" damping="0.4" armature="0.1"/>
    <damper name="brake" joint="lagging" kv="1" ctrlrange="0 1"/>
    <velocity joint="wheel" kv="0.5" gear="1.5"/>
    <motor joint="weak" gear="3"/>
  </actuator>
</mujoco>
"""


def test_the_kinematics_are_mujocos():
    model = mujoco.MjModel.from_xml_string(EVERY_JOINT)
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    state = {name: getattr(data, name) for name in ("qpos", "qvel", "mocap_pos", "mocap_quat")}
    for value in state.values():
        value[:] = rng.normal(size=value.shape)

    def run(state):
        return kinematics.kinematics(model, lambda x: state[x] if x in state else getattr(model, x))

    found = jax.jit(run)(state)
    mujoco.mj_forward(model, data)
    assert found.keys() == set(kinematics.FIELDS)
    for name, value in found.items():
        wanted = getattr(data, name).reshape(value.shape)
        np.testing.assert_allclose(value, wanted, atol=1e-5, err_msg=name)


def plain_robot(env):
    world = World(env._setup, episodes.example_fields(env._setup))
    world.moment = Moment.START
    motors = Motors(world)
    described = json.loads(as_json(list(map(dataclasses.asdict, motors.motors))))
    model = env._setup.compiled.variant_model(0)
    return motors, PlainRobot(model, env.model, {"dt": env.dt, "motors": described})


def test_drives_made_from_the_metadata_move_as_the_models_own_actuators_do():
    env = mr.Env(mr.Task(DRIVES, dt=0.02))
    motors, robot = plain_robot(env)
    assert [(motor.name, motor.quantity) for motor in motors.motors] == [
        ("geared", "position"), ("own_units", "position"), ("lagging", "position"),
        ("wheel", "velocity"), ("weak", "effort"), ("cord", "ctrl"), ("brake", "ctrl"),
    ]  # fmt: skip
    geared = motors.motors[0]
    assert (geared.kp, geared.kd, geared.passive_damping) == pytest.approx((12, 0.6, 0.2))
    assert (*geared.target_limits, *geared.effort_limits) == pytest.approx((-0.5, 0.2, -4, 2))
    data, rng = mujoco.MjData(env.model), np.random.default_rng(0)
    for step in range(30):
        data.ctrl[:] = rng.uniform(-1.5, 1.5, 7) * (step > 0)
        mujoco.mj_step(env.model, data, 10)
        assert robot.step(np.asarray(motors.clipped(motors.targets(data.ctrl, {}))))
    assert np.abs(data.qpos).min() > 0.01
    np.testing.assert_allclose(robot.data.qpos, data.qpos, atol=4e-3)


def test_pd_and_dc_motor_become_the_drives_gains_and_curve():
    scene = mr.Scene(DRIVES, joints={"weak": {"actuatorfrcrange": [-9, 9]}})
    servo = T.pd(T.delay_substeps(T.position_action("weak"), 0), 20.0, 0.1, effort_limit=5.0)
    env = mr.Env(mr.Task(scene, dt=0.02, actions={"a": T.dc_motor(servo, 4.0, 6.0)}))
    motors, robot = plain_robot(env)
    weak = motors.motors[4]
    assert (weak.quantity, weak.kp, weak.effort_limits) == ("position", 20, (-5, 5))
    assert [motor.name for motor in motors.motors if motor.driven] == ["weak"]
    state = env.reset(jax.random.key(0))
    for target in [2.0] * 15 + [-1.0] * 10:
        state = env.step(state, np.array([target]))
        robot.step(np.array([target if motor.driven else motor.held for motor in motors.motors]))
    np.testing.assert_allclose(robot.data.qpos, state.qpos, atol=0.01)


@pytest.mark.parametrize(
    ("function", "sources"),
    [
        (lambda x: jnp.concatenate([x["a"], x["b"], x["c"]])[2:4] ** 2, "b"),
        (lambda x: jnp.stack([x["a"], x["b"], x["c"]]).T[:, np.array([2, 0, 0])], "ac"),
        (lambda x: jnp.concatenate([x["a"], x["b"]])[np.int32(3)], "b"),
        (lambda x: jnp.concatenate([x["a"], x["b"]])[x["c"].astype(int)], "abc"),
        (lambda x: x["a"] + jnp.zeros(()) * jnp.exp(x["b"]), "a"),
        (lambda x: x["a"] + np.array([0, 1]) * x["b"], "ab"),
        (lambda x: jnp.where(jnp.ones(2) > 0, x["a"], x["b"]), "a"),
        (lambda x: jnp.where(x["c"] > 9, x["a"], x["b"]), "abc"),
        (lambda x: jax.lax.fori_loop(0, 3, lambda i, y: y + x["b"], x["a"]), "ab"),
    ],
)
def test_a_trace_keeps_the_value_and_knows_its_sources(function, sources):
    inputs = {"a": jnp.array([1.0, 2]), "b": jnp.array([3.0, 4]), "c": jnp.array([0.0, 3])}
    traced = Traced.of(function, inputs)
    assert traced.sources() == set(sources)
    np.testing.assert_allclose(traced(inputs), function(inputs))
