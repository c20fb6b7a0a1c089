"""Inverse kinematics and statics of a hinge mechanism with closed kinematic loops."""

import copy
from collections.abc import Callable, Sequence

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.robots.spec import Pose

# Weights of the least-squares residuals.
_LOOP_CLOSURE_WEIGHT = 30.0
_JOINT_LIMIT_WEIGHT = 10.0
_REGULARISATION_WEIGHT = 1e-5

_LOOP_CLOSURE_TOLERANCE_M = 2e-4
_MIN_LATERAL_AXIS_COSINE = 0.7
_DOF_INDEX_OFFSET = 5  # the free joint has six degrees of freedom, so hinge i has degree of freedom i + 5


class Linkage:
    """A model with a free base at the origin and hinge joints, without contacts, joint limits or friction.

    A configuration is a vector of the base pitch followed by the hinge angles, in rad, so that its element i belongs
    to the joint with id i. A method without a configuration argument uses the one that was set last.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = copy.copy(model)
        flags = mujoco.mjtDisableBit
        self.model.opt.disableflags |= int(flags.mjDSBL_CONTACT | flags.mjDSBL_LIMIT) | int(flags.mjDSBL_FRICTIONLOSS)
        self.model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self.data = mujoco.MjData(self.model)
        limits_rad = np.where(model.jnt_limited, model.jnt_range.T, [[-np.inf], [np.inf]])
        self.lower_limit_rad, self.upper_limit_rad = limits_rad
        mujoco.mj_fwdPosition(self.model, self.data)

    @property
    def is_closed(self) -> bool:
        """Whether every loop closure constraint is satisfied."""
        return bool(np.all(np.abs(self.data.efc_pos) < _LOOP_CLOSURE_TOLERANCE_M))

    def get_pose_configuration(self, pose: Pose) -> np.ndarray:
        """Return the configuration with the pitch and joint angles of `pose`."""
        names = (self.model.joint(joint_id).name for joint_id in range(1, self.model.njnt))
        return np.array([pose.pitch_rad, *(pose.joints_rad.get(name, 0.0) for name in names)])

    def set_configuration(self, configuration: np.ndarray) -> mujoco.MjData:
        """Run forward kinematics for `configuration`, and return `self.data`."""
        half_pitch_rad = configuration[0] / 2
        self.data.qpos = [0, 0, 0, np.cos(half_pitch_rad), 0, np.sin(half_pitch_rad), 0, *configuration[1:]]
        mujoco.mj_fwdPosition(self.model, self.data)
        return self.data

    def compute_pose(self, configuration: np.ndarray, foot_geom_ids: Sequence[int]) -> Pose:
        """Set `configuration`, and return the pose in which its lowest foot touches flat ground."""
        data = self.set_configuration(configuration)
        sole_heights_m = data.geom_xpos[foot_geom_ids, 2] - self.model.geom_size[foot_geom_ids, 0]
        joints_rad = {
            self.model.joint(joint_id).name: float(configuration[joint_id]) for joint_id in range(1, self.model.njnt)
        }
        return Pose(height_m=-float(sole_heights_m.min()), pitch_rad=float(configuration[0]), joints_rad=joints_rad)

    def solve_configuration(
        self,
        initial_guess: np.ndarray,
        free_indices: Sequence[int],
        compute_residuals: Callable[[np.ndarray], ArrayLike] = lambda configuration: (),
        margin_rad: float = -np.inf,
    ) -> np.ndarray:
        """Find the configuration that closes the loops and minimises the squared residuals, then set and return it.

        Args:
            initial_guess: The configuration to start from, and to regularise towards.
            free_indices: The elements of the configuration that may change.
            compute_residuals: Returns further residuals for a configuration, which is set when it is called.
            margin_rad: A joint is penalised within this distance of its limits. The default ignores the limits.
        """
        import scipy.optimize  # slow to import, and no built-in robot needs it

        configuration = initial_guess.astype(float)
        free = list(free_indices)

        # The solver's first step is proportional to the unknowns, so they are 1 plus the change in each angle.
        def compute_all_residuals(unknowns: np.ndarray) -> np.ndarray:
            angles_rad = initial_guess[free] + unknowns - 1
            configuration[free] = angles_rad
            closure_errors_m = self.set_configuration(configuration).efc_pos
            excess_rad = np.maximum(self.lower_limit_rad[free] - angles_rad, angles_rad - self.upper_limit_rad[free])
            finite_excess_rad = np.maximum(excess_rad, -1e9)  # it is −inf for a joint without limits
            return np.hstack(
                [
                    _LOOP_CLOSURE_WEIGHT * closure_errors_m,
                    compute_residuals(configuration),
                    _JOINT_LIMIT_WEIGHT * np.maximum(finite_excess_rad + margin_rad, 0),
                    _REGULARISATION_WEIGHT * (angles_rad - initial_guess[free]),
                ]
            )

        if free:
            solution = scipy.optimize.least_squares(
                compute_all_residuals, np.ones(len(free)), method="lm", x_scale=1.0, max_nfev=200
            )
            configuration[free] = initial_guess[free] + solution.x - 1
        self.set_configuration(configuration)
        return configuration

    def get_passive_joints(self, motor_joint_ids: Sequence[int]) -> list[int]:
        """Return the ids of the hinges that have no motor."""
        return [joint_id for joint_id in range(1, self.model.njnt) if joint_id not in motor_joint_ids]

    def find_movable_joints(self, motor_joint_ids: Sequence[int]) -> list[int]:
        """Return the ids of the hinges that have a motor or are in a loop. Any other hinge is held by its spring."""
        is_in_loop = np.abs(self.get_constraint_jacobian()).sum(axis=0) > 1e-9
        hinge_ids = range(1, self.model.njnt)
        return [joint_id for joint_id in hinge_ids if joint_id in motor_joint_ids or is_in_loop[joint_id]]

    def get_ancestor_joints(self, body_id: int) -> list[int]:
        """Return the ids of the hinges from the base to `body_id`, in that order."""
        if body_id <= 1:
            return []
        return [*self.get_ancestor_joints(self.model.body_parentid[body_id]), self.model.body_jntadr[body_id]]

    def compute_hip_position_m(self, motor_joint_ids: Sequence[int]) -> np.ndarray:
        """Return the mean (x, y, z) anchor of the hips: the driven joints with a lateral axis nearest to the base."""
        # A hip may have no motor, and be coupled to the knee's.
        is_coupled = (self.model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & np.isin(self.model.eq_obj2id, motor_joint_ids)
        driven_ids = {*motor_joint_ids, *self.model.eq_obj1id[is_coupled].tolist()}
        lateral_ids = {index for index in driven_ids if abs(self.data.xaxis[index, 1]) > _MIN_LATERAL_AXIS_COSINE}
        candidate_ids = lateral_ids or driven_ids
        hip_ids = []
        for joint_id in candidate_ids:
            chain = self.get_ancestor_joints(self.model.jnt_bodyid[joint_id])
            if len(candidate_ids.intersection(chain)) == 1:
                hip_ids.append(joint_id)
        return np.asarray(self.data.xanchor[hip_ids].mean(axis=0))

    def compute_mirror_sign(self, left_joint_id: int, right_joint_id: int) -> int:
        """Return the ratio, 1 or −1, of the two joints' rotations in a mirrored motion."""
        reflected_axis = self.data.xaxis[left_joint_id] * [-1, 1, -1]  # an axis of rotation is a pseudovector
        return int(np.sign(self.data.xaxis[right_joint_id] @ reflected_axis))

    def get_constraint_jacobian(self) -> np.ndarray:
        """Return the Jacobian of the loop closure errors, shape (constraints, joints). Column 0 has no meaning."""
        return np.asarray(self.data.efc_J.reshape(-1, self.model.nv)[:, _DOF_INDEX_OFFSET:])

    def compute_motor_jacobian(self, motor_joint_ids: Sequence[int]) -> np.ndarray:
        """Return the map from motor velocities to `qvel` with a fixed base and closed loops, shape (nv, motors)."""
        jacobian = np.eye(self.model.njnt)[:, motor_joint_ids]
        passive_ids = self.get_passive_joints(motor_joint_ids)
        constraint_jacobian = self.get_constraint_jacobian()
        if constraint_jacobian.size and passive_ids:
            passive_inverse = np.linalg.pinv(constraint_jacobian[:, passive_ids], rcond=1e-5)
            jacobian[passive_ids] = -passive_inverse @ constraint_jacobian[:, motor_joint_ids]
        return np.pad(jacobian, ((_DOF_INDEX_OFFSET, 0), (0, 0)))

    def compute_spatial_jacobians(self, geom_ids: Sequence[int], motor_joint_ids: Sequence[int]) -> np.ndarray:
        """Return world-aligned Jacobians of shape (geoms, 6, motors): translation in m/rad, and then rotation."""
        jacobians = np.zeros((len(geom_ids), 6, self.model.nv))
        for jacobian, geom_id in zip(jacobians, geom_ids, strict=True):
            mujoco.mj_jacGeom(self.model, self.data, jacobian[:3], jacobian[3:], geom_id)
        return np.asarray(jacobians @ self.compute_motor_jacobian(motor_joint_ids))

    def compute_foot_jacobians(self, foot_geom_ids: Sequence[int], motor_joint_ids: Sequence[int]) -> np.ndarray:
        """Return world-aligned translational Jacobians in m/rad, shape (feet, 3, motors)."""
        return self.compute_spatial_jacobians(foot_geom_ids, motor_joint_ids)[:, :3]

    def compute_unloaded_torque_nm(self, motor_joint_ids: Sequence[int]) -> np.ndarray:
        """Return the motor torques that hold the configuration against gravity and springs, with the base suspended."""
        mujoco.mj_fwdVelocity(self.model, self.data)
        return np.asarray((self.data.qfrc_bias - self.data.qfrc_passive) @ self.compute_motor_jacobian(motor_joint_ids))

    def compute_stance_torque_nm(self, foot_geom_ids: Sequence[int], motor_joint_ids: Sequence[int]) -> np.ndarray:
        """Return the motor torques that hold the configuration with the weight divided equally among the feet."""
        weight_n = GRAVITY_M_S2 * self.model.body_subtreemass[1]
        mean_vertical_jacobian = self.compute_foot_jacobians(foot_geom_ids, motor_joint_ids)[:, 2].mean(axis=0)
        return np.asarray(self.compute_unloaded_torque_nm(motor_joint_ids) - weight_n * mean_vertical_jacobian)
