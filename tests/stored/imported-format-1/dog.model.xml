<mujoco model="dog">
  <compiler angle="radian" inertiafromgeom="false"/>

  <size nkey="1"/>

  <worldbody>
    <body name="trunk">
      <inertial pos="0 0 0" mass="6" diaginertia="0.02 0.08 0.09"/>
      <joint type="free"/>
      <geom size="0.2 0.07 0.05" type="box" rgba="0.2 0.55 0.5 1"/>
      <body name="fl_a" pos="0.18 0.05 0">
        <inertial pos="0 0 0" mass="0.4" diaginertia="0.001 0.001 0.001"/>
        <joint name="fl_1" range="-2.6 2.6" axis="1 0 0"/>
        <geom size="0.0032 0.04" pos="0 0.04 0" quat="0.707107 -0.707107 0 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="fl_b" pos="0 0.08 0">
          <inertial pos="0 0 -0.05" quat="0 0.707107 0 -0.707107" mass="0.6" diaginertia="0.0005 0.003 0.003"/>
          <joint name="fl_2" range="-2.6 2.6" axis="0 1 0"/>
          <geom size="0.012 0.088" pos="0 0 -0.1" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <body name="fl_c" pos="0 0 -0.2">
            <inertial pos="0.029552 0 -0.0955336" quat="0.400214 0.438256 -0.542725 0.594314" mass="0.2" diaginertia="3e-05 0.0008 0.0008"/>
            <joint name="fl_3" range="-2.6 -0.3" ref="-0.3" axis="0 1 0"/>
            <geom size="0.01 0.079" pos="0.0268923 0 -0.0869356" quat="0.149438 0 0.988771 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
            <geom name="fl_c" size="0.02" pos="0.059104 0 -0.191067" quat="0.988771 0 -0.149438 0" rgba="0.13 0.14 0.16 1"/>
          </body>
        </body>
      </body>
      <body name="fr_a" pos="0.18 -0.05 0">
        <inertial pos="0 0 0" mass="0.4" diaginertia="0.001 0.001 0.001"/>
        <joint name="fr_1" range="-2.6 2.6" axis="1 0 0"/>
        <geom size="0.0032 0.04" pos="0 -0.04 0" quat="0.707107 0.707107 0 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="fr_b" pos="0 -0.08 0">
          <inertial pos="0 0 -0.05" quat="0 0.707107 0 -0.707107" mass="0.6" diaginertia="0.0005 0.003 0.003"/>
          <joint name="fr_2" range="-2.6 2.6" axis="0 1 0"/>
          <geom size="0.012 0.088" pos="0 0 -0.1" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <body name="fr_c" pos="0 0 -0.2">
            <inertial pos="0.029552 0 -0.0955336" quat="0.400214 0.438256 -0.542725 0.594314" mass="0.2" diaginertia="3e-05 0.0008 0.0008"/>
            <joint name="fr_3" range="-2.6 -0.3" ref="-0.3" axis="0 1 0"/>
            <geom size="0.01 0.079" pos="0.0268923 0 -0.0869356" quat="0.149438 0 0.988771 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
            <geom name="fr_c" size="0.02" pos="0.059104 0 -0.191067" quat="0.988771 0 -0.149438 0" rgba="0.13 0.14 0.16 1"/>
          </body>
        </body>
      </body>
      <body name="hl_a" pos="-0.18 0.05 0">
        <inertial pos="0 0 0" mass="0.4" diaginertia="0.001 0.001 0.001"/>
        <joint name="hl_1" range="-2.6 2.6" axis="1 0 0"/>
        <geom size="0.0032 0.04" pos="0 0.04 0" quat="0.707107 -0.707107 0 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="hl_b" pos="0 0.08 0">
          <inertial pos="0 0 -0.05" quat="0 0.707107 0 -0.707107" mass="0.6" diaginertia="0.0005 0.003 0.003"/>
          <joint name="hl_2" range="-2.6 2.6" axis="0 1 0"/>
          <geom size="0.012 0.088" pos="0 0 -0.1" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <body name="hl_c" pos="0 0 -0.2">
            <inertial pos="0.029552 0 -0.0955336" quat="0.400214 0.438256 -0.542725 0.594314" mass="0.2" diaginertia="3e-05 0.0008 0.0008"/>
            <joint name="hl_3" range="-2.6 -0.3" ref="-0.3" axis="0 1 0"/>
            <geom size="0.01 0.079" pos="0.0268923 0 -0.0869356" quat="0.149438 0 0.988771 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
            <geom name="hl_c" size="0.02" pos="0.059104 0 -0.191067" quat="0.988771 0 -0.149438 0" rgba="0.13 0.14 0.16 1"/>
          </body>
        </body>
      </body>
      <body name="hr_a" pos="-0.18 -0.05 0">
        <inertial pos="0 0 0" mass="0.4" diaginertia="0.001 0.001 0.001"/>
        <joint name="hr_1" range="-2.6 2.6" axis="1 0 0"/>
        <geom size="0.0032 0.04" pos="0 -0.04 0" quat="0.707107 0.707107 0 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
        <body name="hr_b" pos="0 -0.08 0">
          <inertial pos="0 0 -0.05" quat="0 0.707107 0 -0.707107" mass="0.6" diaginertia="0.0005 0.003 0.003"/>
          <joint name="hr_2" range="-2.6 2.6" axis="0 1 0"/>
          <geom size="0.012 0.088" pos="0 0 -0.1" type="capsule" rgba="0.62 0.65 0.69 1"/>
          <body name="hr_c" pos="0 0 -0.2">
            <inertial pos="0.029552 0 -0.0955336" quat="0.400214 0.438256 -0.542725 0.594314" mass="0.2" diaginertia="3e-05 0.0008 0.0008"/>
            <joint name="hr_3" range="-2.6 -0.3" ref="-0.3" axis="0 1 0"/>
            <geom size="0.01 0.079" pos="0.0268923 0 -0.0869356" quat="0.149438 0 0.988771 0" type="capsule" rgba="0.62 0.65 0.69 1"/>
            <geom name="hr_c" size="0.02" pos="0.059104 0 -0.191067" quat="0.988771 0 -0.149438 0" rgba="0.13 0.14 0.16 1"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <keyframe>
    <key name="stance" qpos="0 0 0 1 0 0 0 0.0284923 0.717502 -1.35921 -0.0284923 0.717502 -1.35921 0.0284923 0.717502 -1.35921 -0.0284923 0.717502 -1.35921"/>
  </keyframe>
</mujoco>
