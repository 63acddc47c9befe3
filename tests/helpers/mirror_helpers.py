"""A biped whose two sides are written differently: flipped axes and gears, and a turned frame."""

BIPED = """
<mujoco>
  <option timestep="0.005" integrator="implicitfast" tolerance="1e-12"/>
  <default><joint damping="0.3" armature="0.01"/><geom contype="1" conaffinity="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
    <body name="base" pos="0 0 0.5">
      <freejoint name="root"/>
      <geom name="base" type="box" size="0.1 0.12 0.05" pos="0.02 0 0"/>
      <site name="imu" pos="0.05 0 0"/>
      <body name="head" pos="0.1 0 0.1">
        <joint name="neck" type="slide" axis="0 1 0" stiffness="20"/><geom size="0.04"/>
      </body>
      <body name="arm_l" pos="0 0.2 0.1">
        <joint name="shoulder_l" type="ball"/><geom size="0.03" pos="0.05 0.02 0"/>
      </body>
      <body name="arm_r" pos="0 -0.2 0.1" euler="0 0 90">
        <joint name="shoulder_r" type="ball"/><geom size="0.03" pos="-0.02 -0.05 0"/>
      </body>
      <body name="thigh_l" pos="0 0.1 -0.1">
        <joint name="hip_l" axis="1 0 0" range="-20 60"/><geom size="0.04" pos="0 0 -0.1"/>
        <body name="shin_l" pos="0 0 -0.2">
          <joint name="knee_l" axis="0 1 0"/>
          <geom name="shin_l" size="0.04" pos="0.02 0 -0.16"/>
          <site name="foot_l" size="0.05" pos="0.02 0 -0.16"/>
        </body>
      </body>
      <body name="thigh_r" pos="0 -0.1 -0.1">
        <joint name="hip_r" axis="1 0 0" range="-60 20"/><geom size="0.04" pos="0 0 -0.1"/>
        <body name="shin_r" pos="0 0 -0.2">
          <joint name="knee_r" axis="0 -1 0"/>
          <geom name="shin_r" size="0.04" pos="0.02 0 -0.16"/>
          <site name="foot_r" size="0.05" pos="0.02 0 -0.16"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="hip_l" joint="hip_l" kp="10"/>
    <motor name="knee_l" joint="knee_l" gear="2"/>
    <motor name="knee_r" joint="knee_r" gear="-2"/>
    <position name="hip_r" joint="hip_r" kp="10"/>
    <position name="neck" joint="neck" kp="10" timeconst="0.05"/>
  </actuator>
  <sensor><touch name="touch_r" site="foot_r"/><touch name="touch_l" site="foot_l"/></sensor>
</mujoco>
"""
