"""Estimates a robot's generalised coordinates from one reading of its IMU and encoders.

The estimate assumes that kinematic loops are closed and that the feet in contact do not slip.
"""

import mujoco
import numpy as np
import scipy  # it imports a submodule on first use

from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_pose_qpos
from surefoot.runtime.log import Log

_LOOP_CLOSURE_ITERATIONS = 5
_CONTACT_TOLERANCE_M = 0.015  # a foot this close to the lowest one counts as being in contact
_PENETRATION_M = 0.001
_UP = np.array([0.0, 0.0, 1.0])

# Indices into the base's velocity, which is three linear and then three angular components.
_LINEAR_DOFS = (0, 1, 2)
_ROLL_AND_YAW_DOFS = (3, 5)


def extract_readings(log: Log, robot: Robot) -> np.ndarray:
    """Return one row of `readings` for `StateEstimator.estimate_state` for each tick of `log`. Wheel angles are 0."""
    joint_position_rad = np.zeros((len(log.time_s), len(robot.motors)))
    indices = [index for index in range(len(robot.motors)) if index not in robot.wheel_motor_indices]
    joint_position_rad[:, indices] = log.get_columns("joint_position", [robot.joints[index] for index in indices])
    return np.hstack(
        [
            log.get_columns("gravity", "xy"),
            log.get_columns("angular_velocity", "xyz"),
            joint_position_rad,
            log.get_columns("joint_velocity", robot.joints),
        ]
    )


class StateEstimator:
    """Solves for the base and passive-joint coordinates that agree with the sensors of `robot`."""

    def __init__(self, robot: Robot) -> None:
        model = robot.build_spec().compile()
        # Loop closures must be the only rows of the constraint Jacobian.
        flags = mujoco.mjtDisableBit
        model.opt.disableflags |= int(flags.mjDSBL_CONTACT) | int(flags.mjDSBL_LIMIT) | int(flags.mjDSBL_FRICTIONLOSS)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self._robot, self._model, self._data = robot, model, mujoco.MjData(model)
        self._stance_qpos = compute_pose_qpos(model, robot.stance)
        joints = [model.joint(name) for name in robot.joints]
        self.motor_dof_indices = np.array([joint.dofadr[0] for joint in joints])
        """Each motor's index in `qvel`. Its index in `qpos` is one greater, because the base has a quaternion."""
        self.joint_range_rad = np.array([joint.range if joint.limited else (-np.inf, np.inf) for joint in joints]).T
        """The lower and upper limits, shape (2, motors)."""
        self._passive_dof_indices = np.setdiff1d(np.arange(6, model.nv), self.motor_dof_indices)
        self._foot_geom_ids = [model.geom(foot.geom).id for foot in robot.feet]
        self._foot_radius_m = np.array([foot.radius_m for foot in robot.feet])
        # Two wheels on the ground determine the roll, the roll rate and the yaw rate more accurately than the IMU.
        self._balances_on_wheels = robot.morphology.balances_on_wheels

    def estimate_state(
        self, readings: np.ndarray, on_ground: bool, upside_down: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `qpos` and `qvel`, with the base at x = y = 0 and zero yaw.

        Args:
            readings: The x and y of the gravity direction, the gyro (rad/s), each motor's angle (rad), and each
                motor's velocity (rad/s).
            on_ground: Whether the robot stands on flat ground. If false, it is suspended with zero linear velocity.
            upside_down: Whether the z component of the gravity direction is positive.
        """
        data, motor_dofs = self._data, self.motor_dof_indices
        gravity_xy, angular_velocity_rad_s, position_rad, velocity_rad_s = np.split(
            readings, [2, 5, 5 + len(motor_dofs)]
        )
        gravity_x, gravity_y = gravity_xy
        gravity_z = np.sqrt(max(1 - gravity_x * gravity_x - gravity_y * gravity_y, 0)) * (1 if upside_down else -1)
        pitch_rad, roll_rad = np.arcsin(np.clip(gravity_x, -1, 1)), np.arctan2(-gravity_y, -gravity_z)

        data.qpos[:], data.qvel[:] = self._stance_qpos, 0
        data.qpos[2] = 3 * self._stance_qpos[2] + 1  # clear of the ground in any orientation
        data.qpos[3:7] = scipy.spatial.transform.Rotation.from_euler("YX", [pitch_rad, roll_rad]).as_quat(
            scalar_first=True
        )
        data.qpos[motor_dofs + 1] = position_rad
        data.qvel[3:6] = angular_velocity_rad_s
        data.qvel[motor_dofs] = velocity_rad_s
        self._close_loops()
        if on_ground:
            self._apply_ground_contact()
        return data.qpos.copy(), data.qvel.copy()

    def _close_loops(self) -> None:
        """Solve for the passive joints' positions by Newton's method, and for their velocities."""
        model, data, passive_dofs = self._model, self._data, self._passive_dof_indices
        if not (model.neq and len(passive_dofs)):
            return
        for _ in range(_LOOP_CLOSURE_ITERATIONS):
            mujoco.mj_fwdPosition(model, data)
            jacobian = data.efc_J.reshape(-1, model.nv)
            inverse = np.linalg.pinv(jacobian[:, passive_dofs])
            data.qpos[passive_dofs + 1] -= inverse @ data.efc_pos
            data.qvel[passive_dofs] = -inverse @ jacobian[:, self.motor_dof_indices] @ data.qvel[self.motor_dof_indices]

    def _compute_lowest_points_m(self) -> np.ndarray:
        """Return each foot's lowest point in the world frame, shape (feet, 3). A wheel is treated as a thin disc."""
        model, data = self._model, self._data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        offsets_m = np.outer(self._foot_radius_m, -_UP)
        for foot_index, foot in enumerate(self._robot.feet):
            if foot.wheel_joint:
                axis = data.joint(foot.wheel_joint).xaxis
                offsets_m[foot_index] = foot.radius_m * ((axis[2] * axis - _UP) / np.sqrt(1 - axis[2] ** 2 + 1e-12))
            elif foot.sole:
                axes = data.geom(foot.geom).xmat.reshape(3, 3)
                offsets_m[foot_index] = -axes @ (np.sign(axes[2]) * model.geom(foot.geom).size)
        return np.asarray(data.geom_xpos[self._foot_geom_ids] + offsets_m)

    def _align_wheel_heights(self) -> None:
        """Roll the base until both wheels' lowest points are at the same height."""
        left_m, right_m = self._compute_lowest_points_m()
        difference_m = left_m - right_m
        correction = scipy.spatial.transform.Rotation.from_rotvec([-np.arctan(difference_m[2] / difference_m[1]), 0, 0])
        orientation = correction * scipy.spatial.transform.Rotation.from_quat(self._data.qpos[3:7], scalar_first=True)
        self._data.qpos[3:7] = orientation.as_quat(scalar_first=True)

    def _apply_ground_contact(self) -> None:
        """Lower the robot onto the ground, and set the base velocity that minimises the slip of the contact points."""
        model, data = self._model, self._data
        unknown_dofs = list(_LINEAR_DOFS)
        if self._balances_on_wheels:
            self._align_wheel_heights()
            unknown_dofs += _ROLL_AND_YAW_DOFS
        points_m = self._compute_lowest_points_m()
        min_height_m = points_m[:, 2].min()
        contact_indices = np.flatnonzero(points_m[:, 2] < min_height_m + _CONTACT_TOLERANCE_M)
        jacobians = np.zeros((len(contact_indices), 3, model.nv))
        for jacobian, foot_index in zip(jacobians, contact_indices, strict=True):
            body_id = model.geom_bodyid[self._foot_geom_ids[foot_index]]
            mujoco.mj_jac(model, data, jacobian, None, points_m[foot_index], body_id)
        contact_jacobian = jacobians.reshape(-1, model.nv)
        data.qvel[unknown_dofs] -= np.linalg.lstsq(contact_jacobian[:, unknown_dofs], contact_jacobian @ data.qvel)[0]
        data.qpos[2] -= min_height_m + _PENETRATION_M
