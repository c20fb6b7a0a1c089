"""A robot's own URDF file in PyBullet, as the runtime's hardware. Nothing of the imported model is used."""

import math
from xml.etree import ElementTree

import numpy as np
import pybullet
from scipy.spatial.transform import Rotation

from surefoot.physics.engines.bullet_scene import BulletClient

TIMESTEP_S = 0.001
ROTOR_INERTIA_KG_M2 = 0.004
"""It is added to each driven link. A URDF states none, and the PD loop of a light link is unstable without it."""


class OriginalUrdfRobot:
    """Starts in the stance of the controller `file`, and is held there until `release` is called."""

    def __init__(self, urdf_path, file, friction=0.8):
        client = self._client = BulletClient()
        client.setGravity(0, 0, -9.81)
        client.setTimeStep(TIMESTEP_S)
        self._ground = client.createMultiBody(0, client.createCollisionShape(pybullet.GEOM_PLANE))
        client.changeDynamics(self._ground, -1, lateralFriction=1)
        flags = pybullet.URDF_USE_INERTIA_FROM_FILE | pybullet.URDF_IGNORE_VISUAL_SHAPES
        stance = file.metadata["stance"]
        body = self._body = client.loadURDF(str(urdf_path), (0, 0, stance["height"] + 0.002), flags=flags)
        indices = {client.getJointInfo(body, index)[1].decode(): index for index in range(client.getNumJoints(body))}
        self.joints, self._indices = file.joints, [indices[joint] for joint in file.joints]
        for joint, index in zip(self.joints, self._indices, strict=True):
            client.resetJointState(body, index, stance["joints"][joint])
            client.setJointMotorControl2(body, index, pybullet.VELOCITY_CONTROL, force=0)
            inertia_kg_m2 = np.add(client.getDynamicsInfo(body, index)[2], ROTOR_INERTIA_KG_M2)
            client.changeDynamics(body, index, lateralFriction=friction, localInertiaDiagonal=inertia_kg_m2.tolist())
        links = ElementTree.parse(urdf_path).findall("link")
        massless_names = {link.get("name") for link in links if link.find("inertial") is None}
        for index in indices.values():
            if client.getJointInfo(body, index)[12].decode() in massless_names:  # PyBullet gives these 1 kg
                client.changeDynamics(body, index, mass=0, localInertiaDiagonal=(0, 0, 0))
        client.changeDynamics(body, -1, linearDamping=0, angularDamping=0)
        self._inertial_rotation = Rotation.from_quat(client.getDynamicsInfo(body, -1)[4])
        position_m, orientation = client.getBasePositionAndOrientation(body)
        self._fixture = client.createConstraint(
            body, -1, -1, -1, pybullet.JOINT_FIXED, (0, 0, 0), (0, 0, 0), position_m, (0, 0, 0, 1), orientation
        )
        self._step_count, self._command = 0, None

    def release(self):
        self._client.removeConstraint(self._fixture)

    def get_time_s(self):
        return self._step_count * TIMESTEP_S

    def get_planar_pose(self):
        """Return the base's x and y in m, and its yaw in rad."""
        position_m, _ = self._client.getBasePositionAndOrientation(self._body)
        return np.array([*position_m[:2], self._get_base_rotation().as_euler("ZYX")[0]])

    def compute_displacement(self, start):
        """Return the motion since the planar pose `start`: forward and sideways at the mean heading, and the yaw."""
        x_m, y_m, yaw_rad = self.get_planar_pose() - start
        yaw_rad = math.remainder(yaw_rad, math.tau)
        forward_m, sideways_m, _ = Rotation.from_rotvec([0, 0, -start[2] - yaw_rad / 2]).apply([x_m, y_m, 0])
        return np.array([forward_m, sideways_m, yaw_rad])

    def _get_base_rotation(self):
        _, orientation = self._client.getBasePositionAndOrientation(self._body)
        return Rotation.from_quat(orientation) * self._inertial_rotation.inv()

    def _read_joints(self):
        return np.array([state[:2] for state in self._client.getJointStates(self._body, self._indices)]).T

    def read(self):
        to_body, (position_rad, velocity_rad_s) = self._get_base_rotation().inv(), self._read_joints()
        return {
            "time": self.get_time_s(),
            "gravity": to_body.apply([0, 0, -1]),
            "angular_velocity": to_body.apply(self._client.getBaseVelocity(self._body)[1]),
            "joint_position": position_rad,
            "joint_velocity": velocity_rad_s,
        }

    def write(self, command):
        self._command = command

    def sleep(self, duration_s):
        for _ in range(round(duration_s / TIMESTEP_S)):
            command, (position_rad, velocity_rad_s) = self._command, self._read_joints()
            torque_nm = command.kp * (command.position_rad - position_rad) - command.kd * velocity_rad_s
            torque_nm = torque_nm.clip(-command.limit_nm, command.limit_nm)
            self._client.setJointMotorControlArray(self._body, self._indices, pybullet.TORQUE_CONTROL, forces=torque_nm)
            self._client.stepSimulation()
            self._step_count += 1
