"""Converts MuJoCo's arrays to `RobotState`. Takes NumPy or JAX arrays."""

from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.physics.engine import RobotState
from surefoot.physics.initial_state import JointLayout
from surefoot.physics.sensor_layout import SensorData
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_pose_qpos

# A higher speed, in m/s or rad/s, counts as divergence. MuJoCo's own threshold is 1e10.
MAX_SPEED = 1e3


class MujocoOutputs(NamedTuple):
    """The results of a step, with a leading world axis. The first four are fields of `MjData`."""

    qpos: Array
    qvel: Array
    actuator_force: Array
    sensordata: Array
    acceleration_m_s2: Array
    """Of the base, world frame: the mean over the control period."""


class StateReader:
    """Packs the outputs of a robot's scene into one array, and unpacks that array as `RobotState`."""

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self._motor_count, self._layout = len(robot.motors), JointLayout(robot, model)
        self._nominal_limit_nm = to_float32([model.actuator_forcerange[: self._motor_count, 1]])
        data = mujoco.MjData(model)
        data.qpos = compute_pose_qpos(model, robot.stance)
        mujoco.mj_forward(model, data)
        stance = MujocoOutputs(data.qpos, data.qvel, np.zeros(model.nu), data.sensordata, np.zeros(3))
        self._stance_outputs = [to_float32([values]) for values in stance]
        self._split_indices = np.cumsum([*map(len, stance), model.nu])

    def pack_state(self, outputs: MujocoOutputs, fields: Mapping[str, Array], has_failed: Array) -> Array:
        """Return the outputs, the actuators' force limits and the failure flags as one float32 row for each world."""
        xp = outputs.qpos.__array_namespace__()
        columns = [*outputs, fields["actuator_forcerange"][..., 1], has_failed[:, None]]
        return xp.concatenate(columns, axis=1, dtype=np.float32)

    def unpack_state(self, packed_state: Array) -> RobotState:
        """Convert the result of `pack_state`. A diverged world's outputs are replaced by those of the stance."""
        xp, motor_count = packed_state.__array_namespace__(), self._motor_count
        *outputs, limit_nm, has_failed = xp.split(packed_state, self._split_indices, axis=1)
        has_valid_speed = (xp.abs(MujocoOutputs(*outputs).qvel) < MAX_SPEED).all(axis=1)
        diverged = (has_failed[:, 0] > 0) | ~has_valid_speed
        if xp is not np or diverged.any():
            outputs = [xp.where(diverged[:, None], *pair) for pair in zip(self._stance_outputs, outputs, strict=True)]
        qpos, qvel, torque_nm, sensordata, acceleration_m_s2 = outputs
        sensors = SensorData.from_array(sensordata)
        return RobotState(
            position_m=qpos[:, :3],
            orientation=qpos[:, 3:7],
            world_velocity_m_s=qvel[:, :3],
            world_acceleration_m_s2=acceleration_m_s2,
            body_angular_velocity_rad_s=qvel[:, 3:6],
            joint_position_rad=qpos[:, self._layout.motor_qpos_index],
            joint_velocity_rad_s=qvel[:, self._layout.motor_dof_index],
            joint_torque_nm=torque_nm[:, :motor_count],
            foot_position_m=sensors.foot_position_m,
            foot_offset_m=sensors.foot_offset_m,
            foot_contact=sensors.foot_contact_count > 0,
            non_foot_contact=sensors.total_contact_count > sensors.foot_contact_count.sum(axis=1),
            base_contact=sensors.base_contact_count > 0,
            motor_strength=limit_nm[:, :motor_count] / self._nominal_limit_nm,
            rolling_drag_nm=limit_nm[:, motor_count:],
            diverged=diverged,
        )
