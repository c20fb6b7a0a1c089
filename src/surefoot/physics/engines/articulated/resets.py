"""Creates the engine's state from the engine-neutral parameters and initial states, in NumPy."""

import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.physics.engine import EngineSettings
from surefoot.physics.engines.articulated.algebra import add, build_quaternion_rotation, matvec, transpose
from surefoot.physics.engines.articulated.collision import count_contacts
from surefoot.physics.engines.articulated.integrator import join_foot_rows
from surefoot.physics.engines.articulated.kinematics import compute_link_poses
from surefoot.physics.engines.articulated.model import ArticulatedModel
from surefoot.physics.engines.articulated.reference_pose import ReferencePose
from surefoot.physics.engines.articulated.state import (
    Motion,
    ParameterConverter,
    PhysicsState,
    StepOutputs,
    WorldParameters,
)
from surefoot.physics.initial_state import (
    BASE_DOF_COUNT,
    BASE_QPOS_SIZE,
    InitialState,
    InitialStateTransform,
    JointLayout,
    apply_spawn_poses,
    transform_initial_state,
)
from surefoot.physics.randomisation import InitialStateSampler, ParameterSampler
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_pose_qpos


def _compute_foot_positions_m(position_m: Array, orientation: Array, foot_offset_m: Array) -> Array:
    """Return shape (3, feet, worlds), in the world frame. Takes NumPy or JAX arrays."""
    rotation = build_quaternion_rotation(list(orientation[:, None]))
    return position_m.__array_namespace__().stack(add(list(position_m[:, None]), matvec(rotation, list(foot_offset_m))))


def move_to_spawn_poses(state: PhysicsState, spawn_poses: Array) -> PhysicsState:
    """Return `state` moved from the origin to `spawn_poses`, rows of (x, y, z, yaw). Takes NumPy or JAX arrays."""
    motion, xp = state.motion, spawn_poses.__array_namespace__()
    pose = apply_spawn_poses(xp.concat([motion.position_m, motion.orientation]).T, spawn_poses).T
    motion = motion._replace(position_m=pose[:3], orientation=pose[3:])
    foot_position_m = _compute_foot_positions_m(motion.position_m, motion.orientation, state.outputs.foot_offset_m)
    return state._replace(motion=motion, outputs=state.outputs._replace(foot_position_m=foot_position_m))


class StateFactory:
    """Samples resets from the same distributions as the other rigid-body engines."""

    def __init__(
        self, robot: Robot, model: ArticulatedModel, pose: ReferencePose, settings: EngineSettings, has_boxes: bool
    ) -> None:
        self._model, self._layout = model, JointLayout(robot, pose.model)
        self._parameter_sampler = ParameterSampler(robot, pose.model, settings.randomisation)
        self._state_sampler = InitialStateSampler(robot, pose.model, settings.start)
        self.parameter_converter = ParameterConverter(model, pose)
        self._stance_qpos = compute_pose_qpos(pose.model, robot.stance)
        self._foot_radius_m = to_float32([[foot.radius_m] for foot in robot.feet])
        self._contact_count = sum(
            count_contacts(geom, has_boxes) * len(group.foot_indices)
            for group in model.groups
            for geom in group.limb.geoms
        )

    def _compute_foot_offsets_m(self, joint_position_rad: np.ndarray) -> np.ndarray:
        """Return shape (3, feet, worlds), in the base's frame."""
        offsets_m = []
        for group in self._model.groups:
            if foot := group.limb.foot:
                angles_rad = [joint_position_rad[rows] for rows in group.joint_rows]
                offset_m = compute_link_poses(group.limb, angles_rad)[foot.link_index].transform_point(foot.centre_m)
                offsets_m.append([np.broadcast_to(element, angles_rad[0].shape) for element in offset_m])
        return to_float32([join_foot_rows(self._model, values) for values in transpose(offsets_m)])

    def create_state(self, initial: InitialState, parameters: WorldParameters) -> PhysicsState:
        """Return worlds in exactly the state `initial`."""
        qpos, qvel = (np.ascontiguousarray(values.T, np.float32) for values in self._layout.to_coordinates(initial))
        order, world_count = self._model.joint_order, qpos.shape[1]
        motion = Motion(
            position_m=qpos[:3],
            orientation=qpos[3:BASE_QPOS_SIZE],
            world_velocity_m_s=qvel[:3],
            body_angular_velocity_rad_s=qvel[3:BASE_DOF_COUNT],
            joint_position_rad=qpos[BASE_QPOS_SIZE + order],
            joint_velocity_rad_s=qvel[BASE_DOF_COUNT + order],
        )
        foot_offset_m = self._compute_foot_offsets_m(motion.joint_position_rad)
        foot_position_m = _compute_foot_positions_m(motion.position_m, motion.orientation, foot_offset_m)
        outputs = StepOutputs(
            joint_torque_nm=np.zeros_like(motion.joint_position_rad),
            foot_position_m=foot_position_m,
            foot_offset_m=foot_offset_m,
            foot_contact=foot_position_m[2] < self._foot_radius_m,
            non_foot_contact=np.zeros(world_count, bool),
            base_contact=np.zeros(world_count, bool),
        )
        contact_impulse = np.zeros((3, self._contact_count, world_count), np.float32)
        return PhysicsState(motion, contact_impulse, outputs, np.zeros_like(motion.position_m), parameters)

    def to_coordinates(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        """Return MuJoCo's `qpos` and `qvel`, with one row for each world."""
        model = self._model
        rows = np.argsort([*model.joint_order, *model.welded_joint_order])
        angles_rad = model.append_welded_rows(motion.joint_position_rad, model.welded_angle_rad)[rows]
        speeds_rad_s = model.append_welded_rows(motion.joint_velocity_rad_s, 0.0)[rows]
        qpos = np.concatenate([motion.position_m, motion.orientation, angles_rad])
        qvel = np.concatenate([motion.world_velocity_m_s, motion.body_angular_velocity_rad_s, speeds_rad_s])
        return qpos.T, qvel.T

    def create_stance_state(self) -> PhysicsState:
        """Return one world at rest in the robot's stance."""
        qpos = self._stance_qpos[None]
        parameters = self._parameter_sampler.sample_parameters(np.random.default_rng(0), 1)
        initial = self._layout.to_initial_state(qpos, np.zeros_like(qpos[:, 1:]))
        return self.create_state(initial, self.parameter_converter.convert_parameters(parameters))

    def sample_state(
        self, rng: np.random.Generator, world_count: int, transform: InitialStateTransform | None
    ) -> PhysicsState:
        """Return randomised worlds above the origin, with the lowest foot on the ground plus any height added."""
        parameters = self._parameter_sampler.sample_parameters(rng, world_count)
        initial, clearance_m = self._state_sampler.sample_initial_state(rng, world_count), 0.0
        if transform:
            transformed = transform_initial_state(initial, transform, np.arange(world_count), world_count)
            clearance_m = np.maximum(transformed.position_m[:, 2] - initial.position_m[:, 2], 0)
            initial = self._layout.validate_transformed_state(initial, transformed)
        state = self.create_state(initial, self.parameter_converter.convert_parameters(parameters))
        excess_height_m = (state.outputs.foot_position_m[2] - self._foot_radius_m).min(axis=0) - clearance_m
        state.motion.position_m[2] -= excess_height_m
        state.outputs.foot_position_m[2] -= excess_height_m
        state.outputs.foot_contact[:] = False
        return state
