<!-- A 12 kg quadruped. x is forward, y left. Feet, knees and trunk collide, with the floor only. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" iterations="5" ls_iterations="8"/>
  <statistic center="0 0 0.25" extent="1.2"/>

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
    <geom contype="0" conaffinity="0" material="dark"/>
    <!-- Joint damping is the servo's derivative gain: Euler integrates it implicitly. -->
    <joint axis="0 1 0" damping="0.6" armature="0.01"/>
    <position kp="35" inheritrange="1" forcerange="-24 24"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.8 0.8"/>
      <geom type="cylinder" size="0.042 0.035" zaxis="1 0 0" mass="0.6"/>
    </default>
    <default class="motor">
      <geom type="cylinder" size="0.045 0.028" zaxis="0 1 0" mass="0.65"/>
    </default>
    <default class="thigh">
      <joint range="-0.7 2.6"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.021" mass="0.25" material="metal"/>
    </default>
    <default class="calf">
      <joint range="-2.7 -0.6"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.012" mass="0.1"/>
      <position forcerange="-35 35"/>
    </default>
    <default class="knee">
      <geom size="0.026" mass="0.05" material="shell" contype="1"/>
    </default>
    <default class="foot">
      <!-- With priority, a foot's friction is the contact's, whatever the floor's is. -->
      <geom pos="0 0 -0.21" size="0.023" mass="0.05" contype="1" priority="1" friction="0.8"/>
      <site pos="0 0 -0.21" size="0.023" group="4"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.5" material="floor" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.45">
      <freejoint name="root"/>
      <camera name="tracking" mode="trackcom" pos="0.65 -1.15 0.42" xyaxes="0.87 0.49 0 -0.18 0.32 0.93"/>
      <light name="sun" type="directional" mode="trackcom" pos="0 -1 3" dir="0.2 0.4 -1"
        diffuse="0.5 0.5 0.5"/>
      <site name="imu" size="0.01" group="4"/>
      <geom name="trunk" type="box" size="0.235 0.06 0.055" mass="3.4" material="shell" contype="1"/>
      <geom name="battery" type="box" size="0.125 0.09 0.048" mass="1.6" material="shell"/>
      <geom name="lid" type="box" pos="0 0 0.058" size="0.14 0.045 0.008" mass="0"/>
      <geom name="head" type="capsule" fromto="0.235 -0.022 0.012 0.235 0.022 0.012" size="0.036"
        mass="0.2"/>

      <body name="FL_hip" pos="0.19 0.05 0">
        <joint name="FL_hip_joint" class="hip"/>
        <geom name="FL_hip" class="hip"/>
        <body name="FL_thigh" pos="0 0.08 0">
          <joint name="FL_thigh_joint" class="thigh"/>
          <geom name="FL_motor" class="motor" pos="0 -0.01 0"/>
          <geom name="FL_thigh" class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.21">
            <joint name="FL_calf_joint" class="calf"/>
            <geom name="FL_knee" class="knee"/>
            <geom name="FL_calf" class="calf"/>
            <geom name="FL" class="foot"/>
            <site name="FL" class="foot"/>
          </body>
        </body>
      </body>

      <body name="FR_hip" pos="0.19 -0.05 0">
        <joint name="FR_hip_joint" class="hip"/>
        <geom name="FR_hip" class="hip"/>
        <body name="FR_thigh" pos="0 -0.08 0">
          <joint name="FR_thigh_joint" class="thigh"/>
          <geom name="FR_motor" class="motor" pos="0 0.01 0"/>
          <geom name="FR_thigh" class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.21">
            <joint name="FR_calf_joint" class="calf"/>
            <geom name="FR_knee" class="knee"/>
            <geom name="FR_calf" class="calf"/>
            <geom name="FR" class="foot"/>
            <site name="FR" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RL_hip" pos="-0.19 0.05 0">
        <joint name="RL_hip_joint" class="hip"/>
        <geom name="RL_hip" class="hip"/>
        <body name="RL_thigh" pos="0 0.08 0">
          <joint name="RL_thigh_joint" class="thigh"/>
          <geom name="RL_motor" class="motor" pos="0 -0.01 0"/>
          <geom name="RL_thigh" class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.21">
            <joint name="RL_calf_joint" class="calf"/>
            <geom name="RL_knee" class="knee"/>
            <geom name="RL_calf" class="calf"/>
            <geom name="RL" class="foot"/>
            <site name="RL" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RR_hip" pos="-0.19 -0.05 0">
        <joint name="RR_hip_joint" class="hip"/>
        <geom name="RR_hip" class="hip"/>
        <body name="RR_thigh" pos="0 -0.08 0">
          <joint name="RR_thigh_joint" class="thigh"/>
          <geom name="RR_motor" class="motor" pos="0 0.01 0"/>
          <geom name="RR_thigh" class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.21">
            <joint name="RR_calf_joint" class="calf"/>
            <geom name="RR_knee" class="knee"/>
            <geom name="RR_calf" class="calf"/>
            <geom name="RR" class="foot"/>
            <site name="RR" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="FL_hip" joint="FL_hip_joint" class="hip"/>
    <position name="FL_thigh" joint="FL_thigh_joint" class="thigh"/>
    <position name="FL_calf" joint="FL_calf_joint" class="calf"/>
    <position name="FR_hip" joint="FR_hip_joint" class="hip"/>
    <position name="FR_thigh" joint="FR_thigh_joint" class="thigh"/>
    <position name="FR_calf" joint="FR_calf_joint" class="calf"/>
    <position name="RL_hip" joint="RL_hip_joint" class="hip"/>
    <position name="RL_thigh" joint="RL_thigh_joint" class="thigh"/>
    <position name="RL_calf" joint="RL_calf_joint" class="calf"/>
    <position name="RR_hip" joint="RR_hip_joint" class="hip"/>
    <position name="RR_thigh" joint="RR_thigh_joint" class="thigh"/>
    <position name="RR_calf" joint="RR_calf_joint" class="calf"/>
  </actuator>

  <keyframe>
    <!-- ctrl differs from qpos by the deflection at which the servos carry the weight. -->
    <key name="home"
      qpos="0 0 0.3149 1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"
      ctrl="-0.042 0.809 -1.482  0.042 0.809 -1.482  -0.047 0.809 -1.473  0.047 0.809 -1.473"/>
  </keyframe>
</mujoco>
