"""Domain randomisation: samples the physical parameters and the initial state of each episode.

The order and the shapes of the samples determine the result of a seed, so a change to either changes every run.
"""

import mujoco
import numpy as np

from surefoot.physics.initial_state import BASE_DOF_COUNT, BASE_QPOS_SIZE, InitialState, JointLayout
from surefoot.physics.parameters import DynamicsParameters
from surefoot.physics.settings import RandomisationSettings, StartSettings
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_pose_qpos

_MAX_JOINT_OFFSET_RAD = 0.05


class ParameterSampler:
    """Samples `DynamicsParameters` around the nominal values in `model`."""

    def __init__(self, robot: Robot, model: mujoco.MjModel, settings: RandomisationSettings) -> None:
        self._model, self._settings = model, settings
        self._foot_count, self._wheel_count = len(robot.feet), len(robot.wheels)
        self._motor_strength = np.array(robot.motor_strength)
        self._has_kp, self._has_kd = any(motor.kp for motor in robot.motors), any(motor.kd for motor in robot.motors)
        self._gyration_radius_m = np.sqrt(model.body_inertia.mean(axis=1) / np.maximum(model.body_mass, 1e-9))

    def sample_parameters(self, rng: np.random.Generator, world_count: int) -> DynamicsParameters:
        """Return the parameters of `world_count` worlds. Gravity is None, and so is a gain that is not randomised."""
        model, settings = self._model, self._settings

        def sample_scale(relative_range: float, column_count: int) -> np.ndarray:
            return rng.uniform(1 - relative_range, 1 + relative_range, (world_count, column_count))

        mass_scale = sample_scale(settings.mass, model.nbody)
        relative_shift = settings.centre_of_mass * rng.uniform(-1, 1, (world_count, model.nbody, 3))
        foot_friction = rng.uniform(*settings.friction, (world_count, self._foot_count))
        motor_strength = sample_scale(settings.motor_strength, len(self._motor_strength)) * self._motor_strength
        rolling_drag_nm = rng.uniform(*settings.rolling_drag_nm, (world_count, self._wheel_count))
        inertia_scale = mass_scale * sample_scale(settings.inertia, model.nbody)
        damping_nm_s = model.dof_damping * sample_scale(settings.damping, model.nv)
        friction_nm = model.dof_frictionloss * sample_scale(settings.dry_friction, model.nv)
        stiffness_nm_rad = model.jnt_stiffness * sample_scale(settings.spring, model.njnt)
        # These are sampled only if enabled, which keeps the random stream of every other config.
        kp_scale = sample_scale(settings.kp, len(self._motor_strength)) if settings.kp and self._has_kp else None
        kd_scale = sample_scale(settings.kd, len(self._motor_strength)) if settings.kd and self._has_kd else None
        if any(settings.payload_kg):
            base_mass_kg = model.body_mass[1] * mass_scale[:, 1]
            payload_factor = 1 + rng.uniform(*settings.payload_kg, world_count) / base_mass_kg
            mass_scale[:, 1] *= payload_factor
            inertia_scale[:, 1] *= payload_factor
        # The samples for the model's world body and for the base's free joint are discarded.
        return DynamicsParameters(
            body_mass_kg=(model.body_mass * mass_scale)[:, 1:],
            body_inertia_kg_m2=(model.body_inertia * inertia_scale[..., None])[:, 1:],
            body_centre_of_mass_m=(model.body_ipos + relative_shift * self._gyration_radius_m[:, None])[:, 1:],
            foot_friction=foot_friction,
            joint_damping_nm_s=damping_nm_s[:, BASE_DOF_COUNT:],
            joint_friction_nm=friction_nm[:, BASE_DOF_COUNT:],
            joint_stiffness_nm_rad=stiffness_nm_rad[:, 1:],
            motor_strength=motor_strength,
            kp_scale=kp_scale,
            kd_scale=kd_scale,
            rolling_drag_nm=rolling_drag_nm,
        )


class InitialStateSampler:
    """Samples `InitialState` near the robot's initial poses."""

    def __init__(self, robot: Robot, model: mujoco.MjModel, settings: StartSettings) -> None:
        self._settings, self._layout, self._dof_count = settings, JointLayout(robot, model), model.nv
        self._pose_qpos = np.array([compute_pose_qpos(model, pose) for pose in robot.initial_poses])
        self._legs = robot.wheel_legs if robot.morphology.has_height_control else None
        if self._legs:
            angles_rad = self._pose_qpos[:, [model.joint(name).qposadr[0] for name in robot.leg_joints]]
            self._pose_extension_rad = self._legs.compute_extension_rad(angles_rad)[:, 0]

    def _sample_poses(self, rng: np.random.Generator, world_count: int) -> np.ndarray:
        """Return rows of `qpos`. With height control, they are interpolated to a sampled leg length."""
        legs, settings, poses = self._legs, self._settings, self._pose_qpos
        if not legs:
            return poses[rng.integers(len(poses), size=world_count)]
        if settings.legs_normal:
            fraction = np.clip(rng.normal(1 / 2, 1 / 6, world_count), 0, 1)
        else:
            fraction = rng.random(world_count)
        low, high = settings.hip_rad or settings.leg_length_m or legs.length_range_m
        samples = low + (high - low) * fraction
        extension_rad = samples if settings.hip_rad else np.polyval(legs.extension_rad_from_length, samples)
        fractional_index = np.interp(extension_rad, self._pose_extension_rad, np.arange(len(poses)))
        lower_index = np.minimum(fractional_index.astype(int), len(poses) - 2)
        weight = (fractional_index - lower_index)[:, None]
        return poses[lower_index] + weight * (poses[lower_index + 1] - poses[lower_index])

    def sample_initial_state(self, rng: np.random.Generator, world_count: int) -> InitialState:
        """Return states above the origin. The engine then adjusts their height so that a foot touches the ground."""
        qpos = self._sample_poses(rng, world_count)
        orientation, joint_position_rad = qpos[:, 3:BASE_QPOS_SIZE], qpos[:, BASE_QPOS_SIZE:]
        orientation[:, 1:3] += rng.uniform(-1, 1, (world_count, 2)) * self._settings.tilt_rad / 2
        orientation /= np.linalg.norm(orientation, axis=1, keepdims=True)
        if not self._layout.has_equality_constraints:  # independent offsets would violate them
            joint_position_rad += rng.uniform(-1, 1, joint_position_rad.shape) * _MAX_JOINT_OFFSET_RAD
        qvel = np.zeros((world_count, self._dof_count))
        qvel[:, :BASE_DOF_COUNT] = rng.uniform(-1, 1, (world_count, BASE_DOF_COUNT)) * self._settings.speed
        return self._layout.to_initial_state(qpos, qvel)
