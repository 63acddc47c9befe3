<!-- A 1 kg cart on a rail, with a 1 m pole. The hinge is 0 when the pole is upright. -->
<mujoco model="cartpole">
  <compiler angle="radian"/>
  <!-- The rail's ends are the only constraint, which one Newton step solves. -->
  <option timestep="0.01" iterations="1" ls_iterations="4"/>
  <statistic center="0 0 1.2" extent="3"/>

  <visual>
    <headlight ambient="0.35 0.35 0.35" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
    <rgba haze="0.82 0.87 0.93 1"/>
    <map zfar="100"/>
  </visual>

  <asset>
    <texture name="sky" type="skybox" builtin="gradient" rgb1="0.45 0.62 0.85" rgb2="0.95 0.96 0.98"
      width="64" height="384"/>
    <texture name="floor" type="2d" builtin="checker" rgb1="0.56 0.6 0.66" rgb2="0.47 0.51 0.58"
      width="256" height="256"/>
    <material name="floor" texture="floor" texuniform="true" texrepeat="2 2"/>
    <material name="shell" rgba="0.95 0.5 0.15 1" specular="0.3"/>
    <material name="metal" rgba="0.88 0.89 0.91 1" specular="0.4"/>
    <material name="dark" rgba="0.16 0.17 0.2 1"/>
  </asset>

  <default>
    <geom contype="0" conaffinity="0" mass="0" material="dark"/>
  </default>

  <worldbody>
    <camera name="front" pos="0 -4.2 1.7" xyaxes="1 0 0 0 0.12 1"/>
    <light name="sun" type="directional" pos="0 -2 5" dir="0.2 0.4 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="floor" type="plane" size="0 0 0.5" material="floor"/>
    <geom name="rail" type="capsule" fromto="-2 0 1.2 2 0 1.2" size="0.02" material="metal"/>
    <geom name="post_left" type="box" pos="-2.02 0 0.63" size="0.03 0.05 0.63"/>
    <geom name="post_right" type="box" pos="2.02 0 0.63" size="0.03 0.05 0.63"/>
    <body name="cart" pos="0 0 1.2">
      <joint name="slide" type="slide" axis="1 0 0" range="-1.8 1.8" damping="0.05"
        solreflimit="0.04 1"/>
      <geom name="cart" type="box" size="0.17 0.08 0.08" mass="1"/>
      <body name="pole" pos="0 -0.12 0">
        <joint name="hinge" axis="0 1 0" damping="0.002"/>
        <geom name="axle" type="cylinder" fromto="0 -0.04 0 0 0.04 0" size="0.045" material="metal"/>
        <geom name="pole" type="capsule" fromto="0 0 0 0 0 1" size="0.03" mass="0.1" material="shell"/>
        <site name="tip" pos="0 0 1" size="0.04" material="metal"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="slide" joint="slide" gear="10" ctrlrange="-1 1"/>
  </actuator>

  <keyframe>
    <key name="hanging" qpos="0 3.141592653589793"/>
    <key name="upright" qpos="0 0"/>
  </keyframe>
</mujoco>
