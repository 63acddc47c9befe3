"""A model on which every physics option shows, and a few steps of it on each back end."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll import physics
from mjxroll.ops.tiles import batch_of
from mjxroll.physics import data_fields
from mjxroll.physics.interface import Plan
from mjxroll.scene.fields.options import apply_options

# Each body is an experiment of its own, far from the others.
SERVOS_AND_BOX = """
<worldbody>
  <body pos="0 1 1"><joint name="own_limit"/><geom/></body>
  <body pos="0 2 1"><joint name="joint_limit" actuatorfrcrange="-2 2"/><geom/></body>
  <body pos="0 9 1">
    <joint name="sprung" stiffness="5" springref="1" damping="2"/><geom pos=".1 0 0"/>
  </body>
  <body name="box" pos="0 7 1">
    <freejoint/><geom type="box" size=".02 .1 .2"/><site name="lid" pos="0 .1 .1"/>
  </body>
</worldbody>
<actuator>
  <position joint="own_limit" kp="100" kv="1" forcerange="-4 4"/>
  <position joint="joint_limit" kp="100" kv="1"/>
  <motor joint="sprung" ctrlrange="-.1 .1"/>
  <motor joint="sprung" group="1"/>
</actuator>
"""
TRANSMISSIONS = """
<worldbody>
  <body pos="0 3 1"><joint name="tendon_limit"/><geom/></body>
  <body pos="0 4 1"><joint name="muscle"/><geom/></body>
  <body pos="0 5 1">
    <joint name="spring" stiffness="5" springref="1" damping="2"/><geom pos=".1 0 0"/>
    <site name="palm"/>
    <body pos="0 .2 0"><joint name="left"/><geom/><site name="left" pos=".1 0 0"/></body>
    <body pos="0 -.2 0"><joint name="right"/><geom/><site name="right" pos="0 0 .1"/></body>
  </body>
  <body pos="0 6 1">
    <joint name="x" type="slide" axis="1 0 0" armature="0"/>
    <joint name="y" type="slide" axis="0 1 0" armature="0"/><geom/>
  </body>
  <body name="hammer" pos="0 8 1" euler=".3 .2 .1">
    <joint type="free" damping=".05"/><geom type="box" size=".1 .02 .03" pos=".1 0 0"/>
    <site name="handle" pos="0 .05 0"/>
    <body pos=".2 .1 0" euler="1 0 .4"><geom type="box" size=".03 .06 .04"/></body>
  </body>
</worldbody>
<tendon>
  <fixed name="limited" actuatorfrcrange="-3 3"><joint joint="tendon_limit" coef="1"/></fixed>
  <fixed name="fork" damping=".5">
    <joint joint="left" coef="1"/><joint joint="right" coef="-.5"/>
  </fixed>
  <fixed damping="1"><joint joint="spring" coef="1"/><joint joint="left" coef="2"/></fixed>
  <fixed damping="30"><joint joint="x" coef="1"/><joint joint="y" coef="1"/></fixed>
</tendon>
<actuator>
  <position tendon="limited" kp="100" kv="1"/>
  <velocity tendon="limited" kv="1"/>
  <muscle joint="muscle" lengthrange="-1 1" force="20"/>
  <position tendon="fork" kp="5" kv=".5"/>
  <damper joint="right" kv="4" ctrlrange="0 .2"/>
  <velocity site="left" refsite="right" gear="1 0 1 0 0 0" kv="30"/>
  <velocity site="left" refsite="palm" gear="0 0 1 0 0 0" kv="100"/>
  <velocity site="handle" gear="1 0 .5 0 0 0" kv="50"/>
</actuator>
<sensor><magnetometer site="palm"/></sensor>
"""
TETHERS = """
<worldbody><site name="hook" pos=".3 7 2.5"/></worldbody>
<tendon>
  <spatial name="cable" springlength="0 .9" stiffness="20" damping="20">
    <site site="lid"/><site site="hook"/>
  </spatial>
  <spatial name="between" damping="5"><site site="lid"/><site site="handle"/></spatial>
</tendon>
<actuator><velocity name="winch" tendon="between" kv="5"/></actuator>
"""
CONSTRAINED = """
<worldbody>
  <geom type="plane" size="0 0 1" conaffinity="1" friction=".9" solref=".04 1"/>
  <body pos="1 0 .049">
    <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
    <geom contype="1" friction=".3" solref=".006 1"/>
  </body>
  <body pos="2 0 .049" euler="0 .2 0">
    <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
    <geom contype="1" friction=".9" solref=".04 1"/>
  </body>
  <body pos="3 0 1"><joint range=".01 1" solreflimit=".008 1"/><geom/></body>
  <body pos="4 0 1"><joint frictionloss="1"/><geom/></body>
  <body pos="5 0 1">
    <joint name="tied"/><geom contype="2"/>
    <body pos=".09 0 0"><joint type="slide" axis="1 0 0"/><geom conaffinity="2"/></body>
  </body>
</worldbody>
<equality><joint joint1="tied" polycoef=".1 0 0 0 0"/></equality>
"""
HULLS = """
<asset><mesh name="wedge" vertex="0 0 0  .1 0 0  0 .1 0  0 0 .1"/></asset>
<worldbody>
  <geom name="table" type="box" size=".2 .2 .1" pos="9 0 0" conaffinity="4"/>
  <body pos="9 0 .099"><freejoint/><geom name="wedge" type="mesh" mesh="wedge" contype="4"/></body>
</worldbody>
"""
ENVS, SUBSTEPS = 6, 4


def model_of(parts, options):
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <compiler angle="radian"/>
      <option timestep="0.005"/>
      <default>
        <joint axis="0 1 0" armature=".01"/><geom size=".05" contype="0" conaffinity="0"/>
      </default>
      {parts}
    </mujoco>""")
    apply_options(model, options)
    return model


def plan_of(model):
    return Plan(model, None, (), (), ("kinematic_sensors",) if model.nsensor else (), (), ())


def starts(model):
    """Free bodies tumble at about 30 rad/s. The servos saturate both ways, and in some envs not."""
    random = np.random.default_rng(0)
    state = {name: np.stack([x] * ENVS) for name, x in data_fields.start_state(model).items()}
    size = np.array([1, 1, 1, 0.1, 0.01, 0.01])[:, None]
    state["qvel"] = size * random.uniform(-1, 1, (ENVS, model.nv))
    state["ctrl"] = size * random.uniform(-1, 1, (ENVS, model.nu))
    state["act"] = random.uniform(0, 1, (ENVS, model.na))
    for dof in model.jnt_dofadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]:
        state["qvel"][:, dof + 3 : dof + 6] = random.normal(0, 17, (ENVS, 3))
    return state


def stepped(backend, model):
    """`[env, ...]`: qpos, qvel, act and the sensors, a few steps after `starts`."""
    if backend == "mj_step":
        return np.stack([_in_c_mujoco(model, env) for env in range(ENVS)])
    engine = physics.create(backend, plan_of(model), None)
    step = jax.jit(jax.vmap(lambda state: engine.step(state, {}, jnp.array(True), SUBSTEPS)))
    with batch_of(ENVS):  # as an `Env` does
        state, data, fault, _ = jax.device_get(step(starts(model)))
    assert not fault.any()
    return np.hstack([state["qpos"], state["qvel"], state["act"], *data.values()])


def _in_c_mujoco(model, env):
    data, state = mujoco.MjData(model), starts(model)
    for name in ("qvel", "ctrl", "act"):
        setattr(data, name, state[name][env])
    mujoco.mj_step(model, data, SUBSTEPS)
    mujoco.mj_forward(model, data)
    return np.hstack([data.qpos, data.qvel, data.act, data.sensordata])
