
<mujoco>
  <option timestep="0.05" gravity="0 0 0" integrator="implicitfast"/>
  <default><joint type="slide"/><velocity kv="50" ctrlrange="-2 2"/></default>
  <worldbody>
    <body name="puck">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <geom size="0.1" mass="1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><velocity name="x" joint="x"/><velocity name="y" joint="y"/></actuator>
</mujoco>
