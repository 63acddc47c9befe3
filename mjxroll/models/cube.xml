<mujoco model="cube">
  <!-- A 7 cm cube to turn in a hand, and a mocap twin that shows the goal orientation. -->
  <default>
    <geom type="box" contype="0" conaffinity="0" density="0"/>
    <default class="core"><geom size="0.035 0.035 0.035" rgba="0.1 0.1 0.1 1"/></default>
    <default class="+x"><geom pos="0.035 0 0" size="0.0003 0.031 0.031" rgba="0.85 0.1 0.1 1"/></default>
    <default class="-x"><geom pos="-0.035 0 0" size="0.0003 0.031 0.031" rgba="0.1 0.8 0.85 1"/></default>
    <default class="+y"><geom pos="0 0.035 0" size="0.031 0.0003 0.031" rgba="0.1 0.7 0.2 1"/></default>
    <default class="-y"><geom pos="0 -0.035 0" size="0.031 0.0003 0.031" rgba="0.95 0.95 0.95 1"/></default>
    <default class="+z"><geom pos="0 0 0.035" size="0.031 0.031 0.0003" rgba="0.15 0.3 0.9 1"/></default>
    <default class="-z"><geom pos="0 0 -0.035" size="0.031 0.031 0.0003" rgba="0.95 0.85 0.1 1"/></default>
  </default>

  <worldbody>
    <body name="cube">
      <freejoint name="cube"/>
      <geom name="cube" class="core" contype="1" conaffinity="1" mass="0.1" friction="0.3"/>
      <geom class="+x"/><geom class="-x"/><geom class="+y"/><geom class="-y"/><geom class="+z"/><geom class="-z"/>
    </body>
    <body name="goal" mocap="true" pos="0 0.2 0">
      <geom name="goal" class="core"/>
      <geom class="+x"/><geom class="-x"/><geom class="+y"/><geom class="-y"/><geom class="+z"/><geom class="-z"/>
    </body>
  </worldbody>
</mujoco>
