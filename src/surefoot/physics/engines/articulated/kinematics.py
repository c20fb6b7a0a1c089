"""Forward kinematics of a group of limbs, in the base's frame. Poses may be computed in NumPy or in JAX."""

import math
from typing import NamedTuple

from surefoot.core.pytree import materialise
from surefoot.physics.engines.articulated.algebra import (
    IDENTITY,
    ZERO_VECTOR,
    Matrix,
    Vector,
    add,
    build_axis_rotation,
    cross,
    matmul,
    matvec,
    scale,
    subtract,
)
from surefoot.physics.engines.articulated.model import BASE_LINK_INDEX, Limb
from surefoot.physics.engines.articulated.spatial import cross_motions


class LinkPose(NamedTuple):
    """A link's frame."""

    position_m: Vector
    rotation: Matrix

    def transform_point(self, point_m: Vector) -> Vector:
        """Convert a point from the link's frame to the base's."""
        return add(self.position_m, matvec(self.rotation, point_m))


class LinkMotion(NamedTuple):
    """A link's spatial vectors."""

    joint_axis: Vector
    """The motion for a unit joint velocity."""
    velocity: Vector
    bias_acceleration: Vector
    """The acceleration at zero generalised acceleration, including the opposite of gravity."""


def compute_link_poses(limb: Limb, angles_rad: Vector) -> dict[int, LinkPose]:
    """Return the pose of each link, and of the base, by link index."""
    poses = {BASE_LINK_INDEX: LinkPose(ZERO_VECTOR, IDENTITY)}
    for index, link in enumerate(limb.links):
        parent = poses[link.parent_index]
        angle_rad = subtract(angles_rad[index], link.reference_angle_rad)
        wrapped_angle_rad = angle_rad - math.tau * (angle_rad / math.tau).round()
        rotation = matmul(parent.rotation, build_axis_rotation(link.axis, wrapped_angle_rad))
        poses[index] = materialise(LinkPose(parent.transform_point(link.offset_m), rotation))
    return poses


def compute_link_motions(
    limb: Limb, poses: dict[int, LinkPose], speeds_rad_s: Vector, base_motion: LinkMotion
) -> dict[int, LinkMotion]:
    """Return the motion of each link, and of the base, by link index."""
    motions = {BASE_LINK_INDEX: base_motion}
    for index, link in enumerate(limb.links):
        parent = motions[link.parent_index]
        direction = matvec(poses[link.parent_index].rotation, link.axis)
        joint_axis = materialise([*direction, *cross(poses[index].position_m, direction)])
        joint_velocity = scale(speeds_rad_s[index], joint_axis)
        acceleration = add(parent.bias_acceleration, cross_motions(parent.velocity, joint_velocity))
        motions[index] = LinkMotion(joint_axis, *materialise((add(parent.velocity, joint_velocity), acceleration)))
    return motions
