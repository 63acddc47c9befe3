"""A puck that follows its velocity command, with names that would be markup if they were parsed."""

import functools

import jax.numpy as jnp

import mjxroll as mr
from mjxroll import terms as T

MARKUP = "</script><b>x</b> **y** a/b"
MODEL = """
<mujoco>
  <option timestep="0.02" gravity="0 0 0" integrator="implicitfast"/>
  <default><joint type="slide"/><velocity kv="500" ctrlrange="-3 3"/></default>
  <worldbody>
    <body name="&lt;/script>&lt;b>x&lt;/b> **y** a/b">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <geom size="0.1" mass="1" rgba="1 0 0 1"/>
    </body>
  </worldbody>
  <actuator><velocity joint="x"/><velocity joint="y"/></actuator>
</mujoco>
"""


@mr.term
def wanted(s):
    return s.commands["velocity"][0]


@mr.term
def marker(s):
    return mr.overlay.sphere(s.commands["velocity"], 0.01, jnp.array([0.0, 0.0, 1.0, 1.0]))


@functools.cache
def puck_env():
    """The task's own command is slow and changes at every step. An episode has 50 steps."""
    slow = (-0.5, 0.5)
    task = mr.Task(
        MODEL,
        episode_seconds=1.0,
        commands={
            "velocity": T.velocity(forward=slow, left=slow, seconds=0.02),
            MARKUP: T.uniform(low=[0.0], high=[1.0]),
        },
        observations={"policy": {"command": T.command("velocity")}},
        rewards={MARKUP: wanted(weight=1.0)},
        overlays={"command": marker()},
        scale_rewards_by_dt=False,
        name=MARKUP,
    )
    return mr.Env(task, "native", threads=1)


def obey(obs, key):
    return obs["policy"][:, :2]
