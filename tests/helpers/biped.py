"""A small biped that shares no name with the G1. Each foot is two capsules."""

LEG = """
<body name="{0}_thigh" pos="0 {1} -0.05">
  <joint name="{0}_hip_pitch" axis="0 1 0"/><joint name="{0}_hip_roll" axis="1 0 0"/>
  <geom fromto="0 0 0 0 0 -0.3" size="0.04" contype="0" conaffinity="0"/>
  <body name="{0}_shin" pos="0 0 -0.3">
    <joint name="{0}_knee_pitch" axis="0 1 0"/>
    <geom name="{0}_shin" fromto="0 0 0 0 0 -0.25" size="0.04"/>
    <body name="{0}_sole" pos="0 0 -0.3">
      <joint name="{0}_ankle_pitch" axis="0 1 0"/>
      <geom name="{0}_heel" fromto="-0.08 0 -0.02 0 0 -0.02" size="0.03"/>
      <geom name="{0}_toe" fromto="0.04 0 -0.02 0.12 0 -0.02" size="0.03"/>
    </body>
  </body>
</body>"""
JOINTS = [
    f"{side}_{name}"
    for side in "lr"
    for name in ("hip_pitch", "hip_roll", "knee_pitch", "ankle_pitch")
]
BIPED = f"""
<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <default><geom type="capsule"/><joint armature="0.02"/><position kp="150" kv="4"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="hips" pos="0 0 0.7">
      <freejoint/><geom fromto="0 0 0 0 0 0.2" size="0.08" contype="0" conaffinity="0"/>
      {LEG.format("l", 0.08)}{LEG.format("r", -0.08)}
    </body>
  </worldbody>
  <actuator>{"".join(f'<position name="{name}" joint="{name}"/>' for name in JOINTS)}</actuator>
</mujoco>"""
