<mujoco model="five-bar">
  <compiler angle="radian" inertiafromgeom="false"/>

  <size nkey="1"/>

  <worldbody>
    <body name="body">
      <inertial pos="0 0 0.02" mass="5" diaginertia="0.0243333 0.0323333 0.0483333"/>
      <joint type="free"/>
      <geom size="0.13 0.11 0.05" pos="0 0 0.02" type="box" rgba="0.2 0.55 0.5 1"/>
      <body name="l_front" pos="0.05 0.13 0">
        <inertial pos="0.055 0 -0.03" quat="0.968993 0 0.247087 0" mass="0.15" diaginertia="7.35573e-06 0.000244745 0.000244745"/>
        <joint name="l_front" range="-0.872665 0.872665" damping="0.01" axis="0 1 0"/>
        <geom size="0.01 0.0626498" pos="0.055 0 -0.03" quat="0.859899 0 -0.510464 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="l_front_shin" pos="0.11 0 -0.06">
          <inertial pos="-0.08 0 -0.08" quat="-0.270598 -0.270598 -0.653281 0.653281" mass="0.15" diaginertia="7.41653e-06 0.000722185 0.000722185"/>
          <joint name="l_front_knee" stiffness="0.3" damping="0.01" axis="0 1 0"/>
          <geom size="0.01 0.113137" pos="-0.08 0 -0.08" quat="0.92388 0 0.382683 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <site name="pin 0a" pos="-0.16 0 -0.16"/>
          <body name="l_wheel" pos="-0.16 0.04 -0.16">
            <inertial pos="0 0 0" quat="0 0 0.707107 0.707107" mass="0.4" diaginertia="0.00052 0.00052 0.00098"/>
            <joint name="l_wheel" damping="0.01" axis="0 1 0"/>
            <geom name="l_wheel" size="0.07 0.01575 0.07" quat="0.707107 0 0.707107 0" type="ellipsoid" rgba="0.13 0.14 0.16 1"/>
          </body>
        </body>
      </body>
      <body name="l_rear" pos="-0.05 0.13 0">
        <inertial pos="-0.055 0 -0.03" quat="0 0.968993 0 0.247087" mass="0.15" diaginertia="7.35573e-06 0.000244745 0.000244745"/>
        <joint name="l_rear" range="-0.872665 0.872665" damping="0.01" axis="0 1 0"/>
        <geom size="0.01 0.0626498" pos="-0.055 0 -0.03" quat="0.859899 0 0.510464 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="l_rear_shin" pos="-0.11 0 -0.06">
          <inertial pos="0.08 0 -0.08" quat="-0.270598 0.270598 0.653281 0.653281" mass="0.15" diaginertia="7.41653e-06 0.000722185 0.000722185"/>
          <joint name="l_rear_knee" stiffness="0.3" damping="0.01" axis="0 1 0"/>
          <geom size="0.01 0.113137" pos="0.08 0 -0.08" quat="0.92388 0 -0.382683 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <site name="pin 0b" pos="0.16 0 -0.16"/>
        </body>
      </body>
      <body name="r_front" pos="0.05 -0.13 0">
        <inertial pos="0.055 0 -0.03" quat="0.968993 0 0.247087 0" mass="0.15" diaginertia="7.35573e-06 0.000244745 0.000244745"/>
        <joint name="r_front" range="-0.872665 0.872665" damping="0.01" axis="0 -1 0"/>
        <geom size="0.01 0.0626498" pos="0.055 0 -0.03" quat="0.859899 0 -0.510464 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="r_front_shin" pos="0.11 0 -0.06">
          <inertial pos="-0.08 0 -0.08" quat="-0.270598 -0.270598 -0.653281 0.653281" mass="0.15" diaginertia="7.41653e-06 0.000722185 0.000722185"/>
          <joint name="r_front_knee" stiffness="0.3" damping="0.01" axis="0 1 0"/>
          <geom size="0.01 0.113137" pos="-0.08 0 -0.08" quat="0.92388 0 0.382683 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <site name="pin 1a" pos="-0.16 0 -0.16"/>
          <body name="r_wheel" pos="-0.16 -0.04 -0.16">
            <inertial pos="0 0 0" quat="0 0 0.707107 0.707107" mass="0.4" diaginertia="0.00052 0.00052 0.00098"/>
            <joint name="r_wheel" damping="0.01" axis="0 -1 0"/>
            <geom name="r_wheel" size="0.07 0.01575 0.07" quat="0 0.707107 0 0.707107" type="ellipsoid" rgba="0.13 0.14 0.16 1"/>
          </body>
        </body>
      </body>
      <body name="r_rear" pos="-0.05 -0.13 0">
        <inertial pos="-0.055 0 -0.03" quat="0 0.968993 0 0.247087" mass="0.15" diaginertia="7.35573e-06 0.000244745 0.000244745"/>
        <joint name="r_rear" range="-0.872665 0.872665" damping="0.01" axis="0 -1 0"/>
        <geom size="0.01 0.0626498" pos="-0.055 0 -0.03" quat="0.859899 0 0.510464 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="r_rear_shin" pos="-0.11 0 -0.06">
          <inertial pos="0.08 0 -0.08" quat="-0.270598 0.270598 0.653281 0.653281" mass="0.15" diaginertia="7.41653e-06 0.000722185 0.000722185"/>
          <joint name="r_rear_knee" stiffness="0.3" damping="0.01" axis="0 1 0"/>
          <geom size="0.01 0.113137" pos="0.08 0 -0.08" quat="0.92388 0 -0.382683 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <site name="pin 1b" pos="0.16 0 -0.16"/>
        </body>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="l_front_shin" body2="l_rear_shin"/>
    <exclude body1="r_front_shin" body2="r_rear_shin"/>
  </contact>

  <equality>
    <connect site1="pin 0a" site2="pin 0b" solref="0.004" solimp="0.9995 0.9995"/>
    <connect site1="pin 1a" site2="pin 1b" solref="0.004" solimp="0.9995 0.9995"/>
  </equality>

  <keyframe>
    <key name="stance" qpos="0 0 0 1 0 0 0 0 0 0 0 0 0 0 0 0 0"/>
  </keyframe>
</mujoco>
