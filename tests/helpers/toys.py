"""Small models and helpers that the env's tests share."""

import collections

import chex
import jax
import jax.extend
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from jax.interpreters import partial_eval

import mjxroll as mr
from mjxroll import physics
from mjxroll.env.building.probe import probe

KEY = jax.random.key(0)
BACKENDS = ["native", pytest.param("mjx", marks=pytest.mark.mjx)]

SLIDER = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <worldbody>
    <body name="cart">
      <joint name="slide" type="slide" axis="1 0 0"/>
      <geom name="cart" size="0.1" mass="1" contype="0" conaffinity="0"/>
      <site name="top" pos="0 0 0.1"/>
    </body>
  </worldbody>
  <actuator><motor name="push" joint="slide" ctrlrange="-5 5"/></actuator>
</mujoco>
"""

# The actuators are in another order than the joints.
ARM = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.005"/>
  <default><geom contype="0" conaffinity="0"/><joint damping="0.3" armature="0.02"/></default>
  <worldbody>
    <body name="upper" pos="0 0 1">
      <joint name="a" axis="0 0 1"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02" mass="0.5"/>
      <body name="lower" pos="0.3 0 0">
        <joint name="b" axis="0 1 0" range="-1.5 1.5"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02" mass="0.4"/>
        <body name="hand" pos="0.3 0 0">
          <joint name="c" axis="0 1 0" range="-2 2"/>
          <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02" mass="0.2"/>
          <site name="tip" pos="0.2 0 0" euler="0.3 0.2 0.1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="c" joint="c" gear="3"/><motor name="a" joint="a" gear="2"/>
    <motor name="b" joint="b"/>
  </actuator>
  <sensor><jointpos name="elbow" joint="b"/><accelerometer name="shake" site="tip"/></sensor>
  <keyframe><key qpos="0.1 -0.5 0.9"/></keyframe>
</mujoco>
"""
SERVO_ARM = ARM.replace("<motor", '<position kp="20"')


def box(height=0.1, friction=1.0, options="", geom=""):
    """A free 2 kg box of half-size 0.1 over a floor, and a mocap marker."""
    return f"""
    <mujoco>
      <option timestep="0.002" {options}/>
      <worldbody>
        <geom name="floor" type="plane" size="0 0 1" friction="{friction}"/>
        <body name="marker" mocap="true"><geom size="0.01" contype="0" conaffinity="0"/></body>
        <body name="box" pos="0 0 {height}">
          <freejoint name="root"/>
          <geom name="box" type="box" size="0.1 0.1 0.1" mass="2" {geom}/>
          <site name="corner" pos="0.1 0.1 0.1"/>
        </body>
      </worldbody>
    </mujoco>
    """


@mr.term
def counters(s):
    return jnp.array([s.env_index, s.episode, s.steps], float)


@mr.term
def step_number(s):
    return s.steps


@mr.term
def at_step(s, step: float):
    return s.steps >= step


@mr.term
def one(s):
    return 1.0


def counter_task(limit=4, **fields):
    """Observes (env index, episode, step), and pays 1 a step."""
    defaults = {
        "observations": {"policy": {"counters": counters()}},
        "rewards": {"one": one()},
        "scale_rewards_by_dt": False,
    }
    return mr.Task(SLIDER, 0.02, None if limit is None else limit * 0.02, **{**defaults, **fields})


def watching(model, terms, backend="native", **fields):
    """An env whose `obs["seen"]` is a dict of `terms`."""
    task = mr.Task(model, observations={"seen": terms}, keep_as_dict=["seen"], **fields)
    return mr.Env(task, backend)


def idle(env, state):
    return np.zeros((*state.reward.shape, env.action_size), np.float32)


def run(env, state, steps, action=None):
    """The last state and a NumPy trajectory, from a Python loop that needs one compilation."""
    taken = []
    for _ in range(steps):
        state, step = env.transition(state, idle(env, state) if action is None else action)
        taken.append(jax.device_get(step))
    return state, jax.tree.map(lambda *xs: np.stack(xs, axis=state.reward.ndim), *taken)


def forwarded(model, qpos, qvel=0.0):
    """C MuJoCo's data at a state."""
    data = mujoco.MjData(model)
    data.qpos[:], data.qvel[:] = qpos, qvel
    mujoco.mj_forward(model, data)
    return data


def assert_same(a, b, atol=0.0):
    chex.assert_trees_all_close(a, b, rtol=0, atol=atol)


def envs(tree, which):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[which], tree)


def operations(function, *arguments):
    """Primitive -> each of its equations in the traced function, with the loops around it."""
    found = collections.defaultdict(list)

    def visit(jaxpr, loops):
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            found[name].append((equation, loops))
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                visit(inner, (*loops, name) if name in ("scan", "while", "cond") else loops)

    traced = jax.make_jaxpr(function)(*arguments).jaxpr
    visit(partial_eval.dce_jaxpr(traced, [True] * len(traced.outvars))[0], ())
    return found


def backend_problems(task, backend):
    return physics.problems(backend, probe(task, backend)[1])
