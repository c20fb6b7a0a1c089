"""Steps MuJoCo's scene with PyBullet, for sim-to-sim evaluation. It has no snapshots, so it cannot train."""

import tempfile
from pathlib import Path
from typing import ClassVar, Self, override

import numpy as np
import pybullet
from scipy.spatial.transform import Rotation

from surefoot.core.arrays import Array
from surefoot.physics.actuators import apply_backlash, compute_motor_torque_nm
from surefoot.physics.engine import Capability, ControlInput, Engine, EngineSettings, RobotState
from surefoot.physics.engines.bullet_model import to_rotation, write_meshes
from surefoot.physics.engines.bullet_scene import BASE_LINK_INDEX, BulletClient, BulletRobot, add_ground, add_robot
from surefoot.physics.engines.mujoco_engine import MujocoEngine
from surefoot.physics.engines.state_reader import MujocoOutputs
from surefoot.physics.initial_state import BASE_DOF_COUNT, BASE_QPOS_SIZE, InitialStateTransform
from surefoot.physics.scene import BASE_BODY_ID
from surefoot.physics.sensor_layout import SensorData
from surefoot.robots import Robot

# Indices into the tuples that `getLinkStates` and `getContactPoints` return.
_LINK_POSITION, _LINK_FRAME_ORIENTATION, _LINK_ANGULAR_VELOCITY = 0, 5, 7
_CONTACT_LINK, _CONTACT_NORMAL_FORCE = 3, 9


class BulletEngine(Engine):
    """`source_engine` provides the scene, and samples the parameters and initial states. It is never stepped."""

    name: ClassVar[str] = "bullet"
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    parameter_names: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, robot: Robot, source_engine: MujocoEngine) -> None:
        self._source, self._client = source_engine, BulletClient()
        self.world_count, self.timestep_s = source_engine.world_count, source_engine.timestep_s
        self._model = source_engine.model
        # Indices among the hinges, which follow the base's free joint.
        self._motor_hinges = np.array([self._model.joint(name).id - 1 for name in robot.joints])
        self._wheel_hinges = self._motor_hinges[list(robot.wheel_motor_indices)]
        self._is_torque_controlled, self._backlash_rad = robot.is_torque_controlled, robot.backlash_rad
        self._motor_modes = np.array([motor.mode for motor in robot.motors])
        self._outputs = MujocoOutputs._make(map(np.zeros_like, source_engine.outputs))
        self._robots: list[BulletRobot] = []

    @classmethod
    @override
    def from_settings(cls, robot: Robot, world_count: int, settings: EngineSettings) -> Self:
        return cls(robot, MujocoEngine.from_settings(robot, world_count, settings))

    @property
    @override
    def qpos(self) -> np.ndarray:
        qpos: np.ndarray = self._outputs.qpos
        return qpos

    @override
    def reset(
        self,
        world_indices: np.ndarray,
        rng: np.random.Generator,
        spawn_poses: np.ndarray | None = None,
        transform: InitialStateTransform | None = None,
    ) -> None:
        """Reload every robot. `world_indices` must list all worlds."""
        if transform:
            raise self._build_unsupported_error("reset terms")
        if len(world_indices) != self.world_count:
            raise self._build_unsupported_error(f"resetting {len(world_indices)} of {self.world_count} worlds")
        source, client = self._source, self._client
        source.reset(world_indices, rng, spawn_poses)
        for values, source_values in zip(self._outputs, source.outputs, strict=True):
            values[:] = source_values
        client.resetSimulation()
        client.setGravity(*self._model.opt.gravity)
        client.setTimeStep(self.timestep_s)
        add_ground(client, self._model)
        self._robots = []
        with tempfile.TemporaryDirectory() as directory:
            write_meshes(self._model, Path(directory))
            for index, (qpos, qvel) in enumerate(zip(self._outputs.qpos, self._outputs.qvel, strict=True)):
                model, urdf_path = source.batch.get_model(index), Path(directory, f"{index}.urdf")
                self._robots.append(add_robot(client, model, source.foot_geom_ids, qpos, qvel, urdf_path))

    @override
    def step(
        self, control_input: ControlInput, rng: np.random.Generator, world_indices: np.ndarray | None = None
    ) -> None:
        client, motor_targets = self._client, np.asarray(control_input.motor_targets)
        previous_velocity_m_s = self._outputs.qvel[:, :3].copy()
        push_n = np.pad(control_input.push_m_s2, ((0, 0), (0, 1))) * self._model.body_subtreemass[BASE_BODY_ID]
        substep_count = motor_targets.shape[1]
        for substep in range(substep_count):
            self._apply_joint_torques(motor_targets[:, substep])
            if len(self._wheel_hinges):
                self._apply_rolling_drag()
            for world_index in np.flatnonzero(push_n.any(axis=1)):
                body_id = self._robots[world_index].body_id
                centre_m, _ = client.getBasePositionAndOrientation(body_id)
                client.applyExternalForce(body_id, BASE_LINK_INDEX, push_n[world_index], centre_m, pybullet.WORLD_FRAME)
            client.stepSimulation()
            self._update_joint_outputs()
        self._update_sensor_outputs(self._update_base_outputs())
        velocity_change_m_s = self._outputs.qvel[:, :3] - previous_velocity_m_s
        self._outputs.acceleration_m_s2[:] = velocity_change_m_s / (substep_count * self.timestep_s)

    def _apply_joint_torques(self, motor_targets: np.ndarray) -> None:
        """Apply the torques of the motors, springs and joint damping."""
        fields, motor_hinges, motor_count = self._source.fields, self._motor_hinges, len(self._motor_hinges)
        angle_rad, speed_rad_s = self._outputs.qpos[:, BASE_QPOS_SIZE:], self._outputs.qvel[:, BASE_DOF_COUNT:]
        strength = self._source.field_converter.compute_motor_strength(fields)
        motor_targets = apply_backlash(motor_targets, angle_rad[:, motor_hinges], self._backlash_rad)
        motor_torque_nm, _ = compute_motor_torque_nm(
            fields["actuator_gainprm"][:, :motor_count],
            self._motor_modes,
            motor_targets * np.where(self._is_torque_controlled, strength, 1.0),
            angle_rad[:, motor_hinges],
            speed_rad_s[:, motor_hinges],
        )
        limit_nm = fields["actuator_forcerange"][:, :motor_count, 1]
        motor_torque_nm = np.clip(motor_torque_nm, -limit_nm, limit_nm)
        self._outputs.actuator_force[:, :motor_count] = motor_torque_nm

        torque_nm = fields["jnt_stiffness"][:, 1:] * (self._model.qpos_spring[BASE_QPOS_SIZE:] - angle_rad)
        torque_nm -= fields["dof_damping"][:, BASE_DOF_COUNT:] * speed_rad_s
        torque_nm[:, motor_hinges] += motor_torque_nm
        for robot, robot_torque_nm in zip(self._robots, torque_nm.tolist(), strict=True):
            self._client.setJointMotorControlArray(
                robot.body_id, robot.hinge_indices, pybullet.TORQUE_CONTROL, forces=robot_torque_nm
            )

    def _apply_rolling_drag(self) -> None:
        client, fields, motor_count = self._client, self._source.fields, len(self._motor_hinges)
        wheel_links = [self._robots[0].hinge_indices[hinge] for hinge in self._wheel_hinges]
        link_states = [
            link_state
            for robot in self._robots
            for link_state in client.getLinkStates(robot.body_id, wheel_links, 1, 1)
        ]
        local_axes = np.tile(self._model.jnt_axis[1 + self._wheel_hinges], (self.world_count, 1))
        axes = Rotation.from_quat([state[_LINK_FRAME_ORIENTATION] for state in link_states]).apply(local_axes)
        speed_rad_s = np.sum(axes * [state[_LINK_ANGULAR_VELOCITY] for state in link_states], axis=1)
        limit_nm = fields["actuator_forcerange"][:, motor_count:, 1].ravel()
        drag_nm = np.clip(fields["actuator_biasprm"][:, motor_count:, 2].ravel() * speed_rad_s, -limit_nm, limit_nm)
        for index, torque_nm in enumerate((drag_nm[:, None] * axes).tolist()):
            world_index, wheel_index = divmod(index, len(wheel_links))
            body_id = self._robots[world_index].body_id
            client.applyExternalTorque(body_id, wheel_links[wheel_index], torque_nm, pybullet.WORLD_FRAME)

    def _update_joint_outputs(self) -> None:
        joint_states = [
            [state[:2] for state in self._client.getJointStates(robot.body_id, robot.hinge_indices)]
            for robot in self._robots
        ]
        angle_rad, speed_rad_s = np.moveaxis(np.array(joint_states), -1, 0)
        self._outputs.qpos[:, BASE_QPOS_SIZE:] = angle_rad + self._model.qpos0[BASE_QPOS_SIZE:]
        self._outputs.qvel[:, BASE_DOF_COUNT:] = speed_rad_s

    def _update_base_outputs(self) -> Rotation:
        """Convert the state of Bullet's principal frames to that of the body frames, and return their rotations."""
        client, qpos, qvel = self._client, self._outputs.qpos, self._outputs.qvel
        body_ids = [robot.body_id for robot in self._robots]
        centre_m, principal_quaternions = zip(*map(client.getBasePositionAndOrientation, body_ids), strict=True)
        centre_velocity_m_s, angular_velocity_rad_s = np.swapaxes(list(map(client.getBaseVelocity, body_ids)), 0, 1)
        rotation = Rotation.from_quat(principal_quaternions) * to_rotation(self._model.body_iquat[BASE_BODY_ID]).inv()
        centre_offset_m = rotation.apply(self._source.fields["body_ipos"][:, BASE_BODY_ID])
        qpos[:, :3] = centre_m - centre_offset_m
        qpos[:, 3:7] = rotation.as_quat(scalar_first=True)
        qvel[:, :3] = centre_velocity_m_s - np.cross(angular_velocity_rad_s, centre_offset_m)
        qvel[:, 3:6] = rotation.inv().apply(angular_velocity_rad_s)
        return rotation

    def _update_sensor_outputs(self, base_rotation: Rotation) -> None:
        self._outputs.sensordata[:] = 0
        sensors = SensorData.from_array(self._outputs.sensordata)
        for world_index, (body_id, _, foot_links) in enumerate(self._robots):
            link_states = self._client.getLinkStates(body_id, foot_links, 0, 1)
            sensors.foot_position_m[world_index] = [state[_LINK_POSITION] for state in link_states]
            for contact in self._client.getContactPoints(body_id):
                if contact[_CONTACT_NORMAL_FORCE] <= 0:  # Bullet also lists points that are only close
                    continue
                sensors.total_contact_count[world_index] += 1
                if contact[_CONTACT_LINK] == BASE_LINK_INDEX:
                    sensors.base_contact_count[world_index] += 1
                elif contact[_CONTACT_LINK] in foot_links:
                    sensors.foot_contact_count[world_index, foot_links.index(contact[_CONTACT_LINK])] += 1
        world_offset_m = sensors.foot_position_m - self._outputs.qpos[:, None, :3]
        sensors.foot_offset_m[:] = np.einsum("wji,wfj->wfi", base_rotation.as_matrix(), world_offset_m)

    @override
    def read_packed_state(self) -> np.ndarray:
        has_failed = np.zeros(self.world_count, bool)
        return np.asarray(self._source.state_reader.pack_state(self._outputs, self._source.fields, has_failed))

    @override
    def unpack_state(self, packed_state: Array) -> RobotState:
        return self._source.unpack_state(packed_state)
