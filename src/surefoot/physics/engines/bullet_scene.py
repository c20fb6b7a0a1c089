"""Loads the ground and the robots of a MuJoCo model into PyBullet."""

import weakref
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
import pybullet

from surefoot.errors import SurefootError
from surefoot.physics.engines.bullet_model import ROTOR_GEAR_RATIO, build_urdf, to_rotation
from surefoot.physics.scene import BASE_BODY_ID, WORLD_BODY_ID

BASE_LINK_INDEX = -1

_UNLIMITED = 1e5
# All robots are in one Bullet world. These collision groups make them collide only with the ground.
_GROUND_GROUP, _ROBOT_GROUP = 1, 2


class BulletClient:
    """Calls PyBullet's functions on a private in-process physics server."""

    def __init__(self) -> None:
        self._client_id = pybullet.connect(pybullet.DIRECT)
        weakref.finalize(self, pybullet.disconnect, self._client_id)

    def __getattr__(self, name: str) -> Any:
        """Return the function `name`, and cache it as an attribute."""
        function = partial(getattr(pybullet, name), physicsClientId=self._client_id)
        setattr(self, name, function)
        return function


class BulletRobot(NamedTuple):
    """A loaded robot. A Bullet joint has the index of its child link."""

    body_id: int
    hinge_indices: list[int]
    """In the order of the MuJoCo model's joints."""
    foot_link_indices: list[int]


def add_ground(client: BulletClient, model: mujoco.MjModel) -> None:
    """Add each geom of the model's world body."""
    for geom in map(model.geom, np.flatnonzero(model.geom_bodyid == WORLD_BODY_ID)):
        position_m = geom.pos
        if geom.type == mujoco.mjtGeom.mjGEOM_HFIELD:
            height_field = model.hfield(0)
            row_count, column_count = height_field.data.shape
            half_x_m, half_y_m, height_range_m, _ = height_field.size
            shape_id = client.createCollisionShape(
                pybullet.GEOM_HEIGHTFIELD,
                meshScale=(2 * half_x_m / (column_count - 1), 2 * half_y_m / (row_count - 1), 1),
                heightfieldData=(height_range_m * height_field.data).ravel().tolist(),
                numHeightfieldRows=column_count,
                numHeightfieldColumns=row_count,
            )
            position_m = position_m + np.array([0, 0, height_range_m / 2])
        elif geom.type == mujoco.mjtGeom.mjGEOM_BOX:
            shape_id = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=geom.size)
        else:
            shape_id = client.createCollisionShape(pybullet.GEOM_PLANE)
        ground_id = client.createMultiBody(0, shape_id, basePosition=position_m, useMaximalCoordinates=True)
        client.changeDynamics(ground_id, BASE_LINK_INDEX, lateralFriction=1)  # Bullet multiplies it by the foot's
        client.setCollisionFilterGroupMask(ground_id, BASE_LINK_INDEX, _GROUND_GROUP, _ROBOT_GROUP)


def add_robot(
    client: BulletClient,
    model: mujoco.MjModel,
    foot_geom_ids: np.ndarray,
    qpos: np.ndarray,
    qvel: np.ndarray,
    urdf_path: Path,
) -> BulletRobot:
    """Load the robot of `model` at `qpos`, with the base velocity in `qvel`. Its URDF is written to `urdf_path`."""
    urdf_path.write_bytes(build_urdf(model, foot_geom_ids))
    flags = pybullet.URDF_USE_INERTIA_FROM_FILE | pybullet.URDF_USE_IMPLICIT_CYLINDER
    body_id = int(client.loadURDF(str(urdf_path), flags=flags))
    link_indices = {
        client.getJointInfo(body_id, index)[1].decode(): index for index in range(client.getNumJoints(body_id))
    }
    link_indices[f"body{BASE_BODY_ID}"] = BASE_LINK_INDEX
    robot = BulletRobot(
        body_id,
        hinge_indices=[link_indices[f"body{child_id}"] for child_id in model.jnt_bodyid[1:]],
        foot_link_indices=[link_indices[f"foot{geom_id}"] for geom_id in foot_geom_ids],
    )
    for link_index in link_indices.values():
        client.setCollisionFilterGroupMask(body_id, link_index, _ROBOT_GROUP, _GROUND_GROUP)
        if link_index != BASE_LINK_INDEX:  # disable the default velocity motor
            client.setJointMotorControl2(body_id, link_index, pybullet.VELOCITY_CONTROL, force=0)
    client.changeDynamics(body_id, BASE_LINK_INDEX, linearDamping=0, angularDamping=0, maxJointVelocity=_UNLIMITED)
    for link_index, geom_id in zip(robot.foot_link_indices, foot_geom_ids, strict=True):
        client.changeDynamics(body_id, link_index, lateralFriction=model.geom_friction[geom_id, 0])

    _set_base_state(client, model, body_id, qpos, qvel)
    for hinge_index, joint in zip(robot.hinge_indices, map(model.joint, range(1, model.njnt)), strict=True):
        client.resetJointState(body_id, hinge_index, (qpos[joint.qposadr] - joint.qpos0)[0])
        # Dry friction is a velocity motor with a target of zero and a torque limit.
        client.setJointMotorControl2(body_id, hinge_index, pybullet.VELOCITY_CONTROL, force=joint.frictionloss[0])
        if rotor_index := link_indices.get(f"rotor{model.jnt_bodyid[joint.id]}"):
            gear_id = client.createConstraint(
                body_id, hinge_index, body_id, rotor_index, pybullet.JOINT_GEAR, joint.axis, (0, 0, 0), (0, 0, 0)
            )
            client.changeConstraint(gear_id, gearRatio=-1 / ROTOR_GEAR_RATIO, maxForce=_UNLIMITED)
    for equality_id in range(model.neq):
        _add_equality(client, model, equality_id, robot, link_indices)
    return robot


def _set_base_state(
    client: BulletClient, model: mujoco.MjModel, body_id: int, qpos: np.ndarray, qvel: np.ndarray
) -> None:
    """Set the base's pose and velocity, which Bullet takes for the principal frame at the centre of mass."""
    rotation = to_rotation(qpos[3:7])
    centre_offset_m, angular_velocity_rad_s = rotation.apply(model.body_ipos[BASE_BODY_ID]), rotation.apply(qvel[3:6])
    principal_rotation = rotation * to_rotation(model.body_iquat[BASE_BODY_ID])
    client.resetBasePositionAndOrientation(body_id, qpos[:3] + centre_offset_m, principal_rotation.as_quat())
    centre_velocity_m_s = qvel[:3] + np.cross(angular_velocity_rad_s, centre_offset_m)
    client.resetBaseVelocity(body_id, centre_velocity_m_s, angular_velocity_rad_s)


def _add_equality(
    client: BulletClient, model: mujoco.MjModel, equality_id: int, robot: BulletRobot, link_indices: dict[str, int]
) -> None:
    equality_type, data = model.eq_type[equality_id], model.eq_data[equality_id]
    object_ids = [model.eq_obj1id[equality_id], model.eq_obj2id[equality_id]]
    if equality_type == mujoco.mjtEq.mjEQ_JOINT and object_ids[1] < 0:
        hinge_index = robot.hinge_indices[object_ids[0] - 1]
        client.setJointMotorControl2(robot.body_id, hinge_index, pybullet.POSITION_CONTROL, data[0], force=_UNLIMITED)
        return
    if equality_type != mujoco.mjtEq.mjEQ_CONNECT:
        raise SurefootError(f"For PyBullet, equality {equality_id} must be a connect constraint or lock one joint.")
    if model.eq_objtype[equality_id] == mujoco.mjtObj.mjOBJ_SITE:
        body_ids, anchors_m = model.site_bodyid[object_ids], model.site_pos[object_ids]
    else:
        body_ids, anchors_m = object_ids, data[:6].reshape(2, 3)
    # Bullet takes each anchor in its link's principal frame.
    anchors_m = to_rotation(model.body_iquat[body_ids]).inv().apply(anchors_m - model.body_ipos[body_ids])
    first_link, second_link = (link_indices[f"body{body_id}"] for body_id in body_ids)
    constraint_id = client.createConstraint(
        robot.body_id, first_link, robot.body_id, second_link, pybullet.JOINT_POINT2POINT, (0, 0, 0), *anchors_m
    )
    client.changeConstraint(constraint_id, maxForce=_UNLIMITED)
