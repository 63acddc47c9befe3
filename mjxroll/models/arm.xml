<!--
  A five-joint arm, a parallel gripper that opens to 8 cm, and a 4 cm cube.
  The gripper points down whenever arm_2 + arm_3 + arm_4 = 0; arm_5 turns it about that axis.
  The pads and the palm collide with the cube and the floor, the wrist with the floor.
-->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.005" iterations="8" ls_iterations="10"/>
  <statistic center="0.25 0 0.2" extent="1"/>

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
    <material name="floor" texture="floor" texuniform="true" texrepeat="5 5"/>
    <material name="shell" rgba="0.95 0.5 0.15 1" specular="0.3"/>
    <material name="metal" rgba="0.88 0.89 0.91 1" specular="0.4"/>
    <material name="dark" rgba="0.16 0.17 0.2 1"/>
    <material name="cube" rgba="0.1 0.65 0.45 1"/>
  </asset>

  <default>
    <geom contype="0" conaffinity="0" material="dark"/>
    <position inheritrange="1"/>
    <!-- Joint damping is the servo's derivative gain: Euler integrates it implicitly. -->
    <default class="large">
      <joint axis="0 1 0" damping="20" armature="0.1"/>
      <position kp="300" forcerange="-30 30"/>
    </default>
    <default class="small">
      <joint axis="0 1 0" damping="4" armature="0.03"/>
      <position kp="60" forcerange="-10 10"/>
    </default>
    <default class="finger">
      <joint type="slide" range="0 0.04" damping="15" armature="0.3" solreflimit="0.01 1"/>
      <geom type="box" size="0.009 0.004 0.035" mass="0.03" material="metal"/>
      <position kp="600" forcerange="-20 20"/>
    </default>
    <default class="pad">
      <geom type="box" size="0.012 0.006 0.016" mass="0.01" contype="3" solref="0.01 1"
        solimp="0.95 0.99 0.001"/>
    </default>
  </default>

  <worldbody>
    <camera name="front" pos="0.95 -0.8 0.6" xyaxes="0.75 0.66 0 -0.23 0.26 0.94"/>
    <light name="sun" type="directional" pos="0.3 -1 3" dir="-0.2 0.4 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="floor" type="plane" size="0 0 0.5" material="floor" conaffinity="1"/>
    <geom name="pedestal" type="cylinder" pos="0 0 0.03" size="0.085 0.03"/>

    <body name="turret" pos="0 0 0.06" gravcomp="1">
      <joint name="arm_1" class="large" axis="0 0 1" range="-2.6 2.6"/>
      <geom name="turret" type="cylinder" pos="0 0 0.06" size="0.052 0.06" mass="1.2" material="metal"/>
      <body name="upper_arm" pos="0 0 0.14" gravcomp="1">
        <joint name="arm_2" class="large" range="-0.9 1.6"/>
        <geom name="shoulder" type="cylinder" size="0.055 0.06" zaxis="0 1 0" mass="0.8"/>
        <geom name="upper_arm" type="capsule" fromto="0 0 0 0 0 0.3" size="0.036" mass="0.7"
          material="shell"/>
        <body name="forearm" pos="0 0 0.3" gravcomp="1">
          <joint name="arm_3" class="large" range="-1.5 1.1"/>
          <geom name="elbow" type="cylinder" size="0.044 0.046" zaxis="0 1 0" mass="0.5"/>
          <geom name="forearm" type="capsule" fromto="0 0 0 0.3 0 0" size="0.028" mass="0.5"
            material="shell"/>
          <body name="wrist" pos="0.3 0 0" gravcomp="1">
            <joint name="arm_4" class="small" range="-1.9 1.9"/>
            <geom name="wrist" size="0.038" mass="0.25" contype="1"/>
            <body name="hand" gravcomp="1">
              <joint name="arm_5" class="small" axis="0 0 1" range="-2.8 2.8"/>
              <geom name="flange" type="cylinder" pos="0 0 -0.045" size="0.024 0.02" mass="0.1"
                material="metal"/>
              <geom name="palm" type="capsule" fromto="0 -0.045 -0.075 0 0.045 -0.075" size="0.018"
                mass="0.15" contype="3"/>
              <!-- z points out of the gripper. -->
              <site name="grip" pos="0 0 -0.14" quat="0 1 0 0" size="0.005" group="4"/>
              <body name="finger_left" pos="0 0 -0.085" gravcomp="1">
                <joint name="finger_left" class="finger" axis="0 1 0"/>
                <geom name="finger_left" class="finger" pos="0 0.013 -0.025"/>
                <geom name="pad_left" class="pad" pos="0 0.006 -0.052"/>
              </body>
              <body name="finger_right" pos="0 0 -0.085" gravcomp="1">
                <joint name="finger_right" class="finger" axis="0 -1 0"/>
                <geom name="finger_right" class="finger" pos="0 -0.013 -0.025"/>
                <geom name="pad_right" class="pad" pos="0 -0.006 -0.052"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>

    <body name="cube" pos="0.4 0 0.02">
      <freejoint name="cube"/>
      <geom name="cube" type="box" size="0.02 0.02 0.02" mass="0.06" material="cube" contype="1"
        conaffinity="2" solref="0.01 1" solimp="0.95 0.99 0.001"/>
    </body>
  </worldbody>

  <equality>
    <joint name="fingers" joint1="finger_right" joint2="finger_left" solref="0.01 1"
      solimp="0.95 0.99 0.001"/>
  </equality>

  <actuator>
    <position name="arm_1" joint="arm_1" class="large"/>
    <position name="arm_2" joint="arm_2" class="large"/>
    <position name="arm_3" joint="arm_3" class="large"/>
    <position name="arm_4" joint="arm_4" class="small"/>
    <position name="arm_5" joint="arm_5" class="small"/>
    <position name="gripper" joint="finger_left" class="finger"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0.495 0.044 -0.539 0  0.04 0.04  0.4 0 0.02 1 0 0 0"
      ctrl="0 0.495 0.044 -0.539 0  0.04"/>
  </keyframe>
</mujoco>
