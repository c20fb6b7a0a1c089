<mujoco model="cart">
  <compiler angle="radian" inertiafromgeom="false"/>

  <size nkey="1"/>

  <worldbody>
    <body name="footprint">
      <inertial pos="0.03 0 0.2" quat="0 0.707107 0 -0.707107" mass="2" diaginertia="0.008 0.015 0.02"/>
      <joint type="free"/>
      <geom size="0.04 0.08 0.15" pos="0 0 0.17" type="box" rgba="0.2 0.55 0.5 1"/>
      <body name="left_tyre" pos="0 0.12 0">
        <inertial pos="0 0 0" quat="0 0 0.707107 -0.707107" mass="0.2" diaginertia="0.0002 0.0002 0.00036"/>
        <joint name="left" axis="0 1 0"/>
        <geom name="left_tyre" size="0.06 0.0135 0.06" quat="0.707107 0 0.707107 0" type="ellipsoid" rgba="0.13 0.14 0.16 1"/>
      </body>
      <body name="right_tyre" pos="0 -0.12 0">
        <inertial pos="0 0 0" quat="0 0 0.707107 -0.707107" mass="0.2" diaginertia="0.0002 0.0002 0.00036"/>
        <joint name="right" axis="0 -1 0"/>
        <geom name="right_tyre" size="0.06 0.0135 0.06" quat="0 0.707107 0 0.707107" type="ellipsoid" rgba="0.13 0.14 0.16 1"/>
      </body>
    </body>
  </worldbody>

  <keyframe>
    <key name="stance"/>
  </keyframe>
</mujoco>
