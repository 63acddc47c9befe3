"""A scene with one of everything that a camera draws."""

import mujoco
import numpy as np

SHOP = """
<mujoco>
  <option gravity="0 0 0" timestep="0.02"/>
  <statistic extent="2"/>
  <visual><map znear="0.05" zfar="6"/><headlight diffuse=".3 .3 .3" specular="0 0 0"/>
    <quality offsamples="0"/></visual>
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1=".2 .4 .9" rgb2="1 .9 .6" width="32"/>
    <texture name="dice" type="cube" builtin="gradient" rgb1="1 0 0" rgb2="0 1 1" width="32"/>
    <material name="dice" texture="dice" specular="0"/>
    <material name="paint" rgba=".9 .7 .1 1" specular="0" emission="0.2"/>
    <mesh name="ring" builtin="supertorus" params="14 .4 1 1" scale=".25 .25 .25"/>
    <hfield name="hills" nrow="4" ncol="6" size=".6 .4 .25 .1"
      elevation="0 1 0 3 1 0  2 5 1 0 4 1  0 3 6 2 0 2  1 0 2 5 3 0"/>
  </asset>
  <worldbody>
    <light name="sun" type="directional" dir=".3 .5 -1" diffuse=".4 .4 .4" castshadow="false"/>
    <camera name="lens" pos=".2 -2.4 1" xyaxes="1 0 0 0 .3 1" resolution="64 48"
      sensorsize=".006 .004" focal=".005 .0045" principal=".0006 -.0004"/>
    <camera name="flat" pos="0 -2 2" xyaxes="1 0 0 0 1 1" projection="orthographic" fovy="2.2"/>
    <geom name="floor" type="plane" size="1.6 1.3 .1" rgba=".6 .6 .6 1"/>
    <geom name="hills" type="hfield" hfield="hills" pos="-.7 -.6 .1" euler="0 0 20"
      rgba=".3 .7 .3 1"/>
    <geom name="egg" type="ellipsoid" size=".15 .25 .3" pos="-.9 .5 .4" euler="20 30 0"
      material="paint"/>
    <geom name="can" type="cylinder" size=".2 .2" pos=".9 .5 .4" euler="50 20 0" rgba=".8 .2 .8 1"/>
    <geom name="dice" type="box" size=".15 .2 .25" pos=".8 -.6 .3" euler="0 20 40" material="dice"/>
    <geom name="ring" type="mesh" mesh="ring" pos=".1 -.7 .4" euler="60 0 0" rgba=".2 .3 .9 1"/>
    <geom name="unseen" size=".5" pos="0 -1 1" group="3"/>
    <geom name="clear" size=".5" pos="0 -1.2 1" rgba="1 1 1 0"/>
    <site name="mark" type="box" size=".1 .1 .1" pos="0 .9 1.1" rgba="1 .4 0 1"/>
    <body name="arm" pos="0 .3 .6">
      <joint name="pan" axis="0 0 1"/><joint name="slide" type="slide" axis="1 0 0"/>
      <geom name="link" type="capsule" size=".08" fromto="0 0 0 .4 0 .3" rgba=".9 .2 .2 1"/>
      <geom name="head" size=".2" pos="0 0 .1" rgba=".9 .9 .9 1"/>
      <camera name="wrist" pos="0 0 .1" xyaxes="-1 0 0 0 -.6 1" fovy="100"/>
      <camera name="tracking" mode="trackcom" pos="0 -2 .8" xyaxes="1 0 0 0 .5 1" fovy="65"/>
    </body>
  </worldbody>
  <actuator><motor joint="slide"/></actuator>
</mujoco>
"""


def with_ramp_texture(xml):
    """Gives the material `ramp` a texture whose red and green are its coordinates."""
    spec = mujoco.MjSpec.from_string(xml)
    u, v = np.meshgrid(np.arange(0, 256, 4), np.arange(0, 256, 4))
    texture = spec.add_texture(name="ramp", type=mujoco.mjtTexture.mjTEXTURE_2D)
    texture.width, texture.height, texture.nchannel = 64, 64, 3
    texture.data = np.stack([u, v, 0 * u + 128], axis=-1).astype(np.uint8).tobytes()
    for material in spec.materials:
        if material.name.startswith("ramp"):
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "ramp"
    return spec
