"""Kinematics and statics of a robot in its stance."""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.robots.linkage import Linkage
from surefoot.robots.spec import Pose, Robot

_MAX_UNCOMPENSATED_SAG_RAD = 0.13
_MAX_SAG_COMPENSATION_RAD = 0.3  # a suspended robot must stay within the runtime's `off_stance_rad`
_AXIS_DIRECTIONS = (("back", "forward"), ("to the right", "to the left"), ("down", "up"))  # negative, positive
_AXIS_VIEWPOINTS = ("from the front", "from the left", "from above")
_MIN_VISIBLE_LEVER_ARM = 0.1  # in stance heights
_SOLE_ROTATION_WEIGHT = 0.05  # in stance heights; a leg with under six joints gives priority to the foot's position
_LIFT_STEP_COUNT = 16


@dataclass(frozen=True, eq=False)
class StanceGeometry:
    """Foot positions and Jacobians in the stance, with world-aligned axes."""

    foot_position_m: np.ndarray
    """Relative to the base origin, shape (feet, 3)."""
    foot_jacobians: np.ndarray
    """Translational Jacobians in m/rad, shape (feet, 3, motors)."""
    inverse_foot_jacobians: np.ndarray
    """The motor rotations in rad/m that move one foot along one axis and no other foot, shape (feet, 3, motors).

    A sole keeps its orientation, and held joints do not move.
    """
    foot_yaw_motions: np.ndarray
    """The motor rotations that yaw one sole by one radian about its centre, shape (feet, motors); 0 without soles."""
    joint_range_rad: np.ndarray
    """Shape (motors, 2); infinite for a joint without limits."""


class LoadModel(NamedTuple):
    """The fraction of the robot's weight that its legs carry near the stance, as an affine function of torque."""

    load_per_nm: np.ndarray
    """Shape (motors,)."""
    load_at_zero_torque: float


class StanceLinkage(NamedTuple):
    """A linkage in the stance, with the ids of the robot's feet and motors."""

    linkage: Linkage
    foot_geom_ids: list[int]
    motor_joint_ids: list[int]


def build_stance_linkage(robot: Robot) -> StanceLinkage:
    """Compile the model of `robot`, and set it to the stance."""
    model = robot.build_spec().compile()
    linkage = Linkage(model)
    linkage.set_configuration(linkage.get_pose_configuration(robot.stance))
    return StanceLinkage(
        linkage,
        foot_geom_ids=[model.geom(foot.geom).id for foot in robot.feet],
        motor_joint_ids=[model.joint(name).id for name in robot.joints],
    )


def compute_pose_qpos(model: mujoco.MjModel, pose: Pose) -> np.ndarray:
    """Return MuJoCo's `qpos` for `pose`, above the world origin and facing along x."""
    qpos = np.zeros(model.nq)
    qpos[2] = pose.height_m
    qpos[3:7] = np.cos(pose.pitch_rad / 2), 0, np.sin(pose.pitch_rad / 2), 0
    for joint, angle_rad in pose.joints_rad.items():
        qpos[model.joint(joint).qposadr] = angle_rad
    return qpos


def compute_stance_torque_nm(robot: Robot) -> np.ndarray:
    """Return the motor torques that hold the stance with the weight divided equally among the feet."""
    linkage, foot_geom_ids, motor_joint_ids = build_stance_linkage(robot)
    return linkage.compute_stance_torque_nm(foot_geom_ids, motor_joint_ids)


def compute_standing_targets_rad(robot: Robot) -> np.ndarray:
    """Return the position targets that hold a robot in its stance before its controller starts.

    They are the stance angles, unless low gains would let a statically stable robot sag until it collapses. Then they
    include the offsets that produce the holding torques.
    """
    stance_rad = np.array(robot.stance_rad)
    if robot.morphology.requires_balance:
        return stance_rad
    sag_rad = compute_stance_torque_nm(robot) / [motor.kp or np.inf for motor in robot.motors]
    if np.abs(sag_rad).max() <= _MAX_UNCOMPENSATED_SAG_RAD:
        return stance_rad
    return np.asarray(stance_rad + np.clip(sag_rad, -_MAX_SAG_COMPENSATION_RAD, _MAX_SAG_COMPENSATION_RAD))


def _invert_foot_jacobians(robot: Robot, jacobians: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse of spatial `jacobians`, in their shape (feet, 6, motors). Only soles have rotations."""
    row_count = 6 if robot.soles else 3
    weights = np.repeat([1.0, _SOLE_ROTATION_WEIGHT * robot.stance.height_m], 3)[:row_count, None]
    weighted = weights * jacobians[:, :row_count] * [not motor.is_held for motor in robot.motors]
    inverse = np.zeros_like(jacobians)
    inverse[:, :row_count] = weights * np.linalg.pinv(weighted.reshape(-1, len(robot.motors))).T.reshape(weighted.shape)
    return inverse


def compute_foot_lift_motions_rad(robot: Robot, height_m: float) -> np.ndarray:
    """Return the motor rotations from the stance that lift one foot by `height_m`, shape (feet, motors).

    Near a straight knee they are far smaller than `inverse_foot_jacobians` predicts.
    """
    linkage, foot_geom_ids, motor_joint_ids = build_stance_linkage(robot)
    configuration = linkage.get_pose_configuration(robot.stance)
    loop_joint_ids = [index for index in linkage.find_movable_joints([]) if index not in motor_joint_ids]
    motions_rad = np.zeros((len(foot_geom_ids), len(motor_joint_ids)))
    for _ in range(_LIFT_STEP_COUNT):
        jacobians = linkage.compute_spatial_jacobians(foot_geom_ids, motor_joint_ids)
        increments_rad = height_m / _LIFT_STEP_COUNT * _invert_foot_jacobians(robot, jacobians)[:, 2]
        motions_rad += increments_rad
        configuration[motor_joint_ids] += increments_rad.sum(axis=0)
        linkage.set_configuration(configuration)
        if loop_joint_ids:
            configuration = linkage.solve_configuration(configuration, loop_joint_ids)
    return motions_rad


def compute_stance_geometry(robot: Robot) -> StanceGeometry:
    """Return the foot positions, foot Jacobians and joint ranges of `robot` in its stance."""
    linkage, foot_geom_ids, motor_joint_ids = build_stance_linkage(robot)
    jacobians = linkage.compute_spatial_jacobians(foot_geom_ids, motor_joint_ids)
    inverse_jacobians = _invert_foot_jacobians(robot, jacobians)
    return StanceGeometry(
        foot_position_m=linkage.data.geom_xpos[foot_geom_ids],
        foot_jacobians=jacobians[:, :3],
        inverse_foot_jacobians=inverse_jacobians[:, :3],
        foot_yaw_motions=inverse_jacobians[:, 5],
        joint_range_rad=np.column_stack([linkage.lower_limit_rad, linkage.upper_limit_rad])[motor_joint_ids],
    )


def _compute_wheel_leg_load_model(robot: Robot, weight_n: float) -> LoadModel:
    """Apply virtual work to the legs' polynomials. The holding torques correspond to a load of 1."""
    legs = robot.wheel_legs
    assert legs
    leg_angles_rad = np.array([robot.stance_rad])[:, robot.leg_motor_indices]
    extension_rad = legs.compute_extension_rad(leg_angles_rad)[0, 0]
    angle_per_extension = np.zeros(len(robot.motors))
    holding_torque_nm = np.zeros(len(robot.motors))
    for index, motor in zip(robot.leg_motor_indices, legs.motors, strict=True):
        angle_per_extension[index] = np.polyval(np.polyder(motor.angle_rad), extension_rad)
        holding_torque_nm[index] = np.polyval(motor.holding_torque_nm, extension_rad)
    length_per_extension_m = np.polyval(np.polyder(legs.length_m), extension_rad)
    load_per_nm = angle_per_extension / (weight_n * length_per_extension_m)
    return LoadModel(load_per_nm, float(1 - load_per_nm @ holding_torque_nm))


def compute_load_model(robot: Robot) -> LoadModel | None:
    """Return the map from motor torques to leg load, or None if no motor of `robot` carries its weight."""
    if robot.has_servos:  # their torque is unknown, as their gains are estimates
        return None
    linkage, _, motor_joint_ids = build_stance_linkage(robot)
    weight_n = GRAVITY_M_S2 * linkage.model.body_subtreemass[1]
    if robot.morphology.has_height_control:
        return _compute_wheel_leg_load_model(robot, weight_n)
    if not robot.morphology.has_gait:
        return None
    load_per_nm = -compute_stance_geometry(robot).inverse_foot_jacobians[:, 2].sum(axis=0) / weight_n
    return LoadModel(load_per_nm, float(-load_per_nm @ linkage.compute_unloaded_torque_nm(motor_joint_ids)))


def _describe_rotation(axis: np.ndarray) -> str:
    index = int(np.abs(axis).argmax())
    direction = "anticlockwise" if axis[index] > 0 else "clockwise"
    return f"so that the link beyond it turns {direction}, as seen {_AXIS_VIEWPOINTS[index]} in the stance"


def describe_positive_directions(robot: Robot) -> dict[str, str]:
    """Return a description of each actuated joint's positive direction, for an operator who moves it by hand."""
    linkage, foot_geom_ids, motor_joint_ids = build_stance_linkage(robot)
    jacobians = linkage.compute_foot_jacobians(foot_geom_ids, motor_joint_ids)
    descriptions = {}
    for motor_index, joint in enumerate(robot.joints):
        foot_motion = jacobians[..., motor_index]
        if (
            robot.motors[motor_index].is_held
            or np.abs(foot_motion).max() < _MIN_VISIBLE_LEVER_ARM * robot.stance.height_m
        ):
            descriptions[joint] = _describe_rotation(linkage.data.joint(joint).xaxis)
            continue
        foot_index, axis = np.unravel_index(np.abs(foot_motion).argmax(), foot_motion.shape)
        negative, positive = _AXIS_DIRECTIONS[axis]
        descriptions[joint] = f"so that its foot goes {positive if foot_motion[foot_index, axis] > 0 else negative}"

    legs = robot.wheel_legs
    if legs and len(legs.motors) == robot.morphology.wheel_count:  # one motor for each leg
        for joint, motor in zip(robot.leg_joints, legs.motors, strict=True):
            descriptions[joint] = f"so that its leg gets {'longer' if motor.extension_per_rad > 0 else 'shorter'}"
    for wheel in robot.wheels:
        descriptions[str(wheel.wheel_joint)] = f"as if it rolled {'forward' if wheel.wheel_sign > 0 else 'backward'}"
    return descriptions
