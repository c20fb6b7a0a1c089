"""One semi-implicit Euler step of the whole robot, with implicit joint damping, like MuJoCo's `implicitfast`."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, as_index
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.pytree import materialise
from surefoot.physics.engines.articulated.algebra import (
    IDENTITY,
    ZERO_VECTOR,
    Matrix,
    Scalar,
    Vector,
    add,
    build_quaternion_rotation,
    build_symmetric,
    cross,
    dot,
    invert_symmetric,
    matvec,
    scale,
    subtract,
    sum_limbs,
    transpose,
)
from surefoot.physics.engines.articulated.collision import Ground, find_contacts
from surefoot.physics.engines.articulated.contact_solver import (
    ContactRows,
    FreeMotion,
    build_contact_rows,
    solve_contacts,
)
from surefoot.physics.engines.articulated.kinematics import LinkMotion, LinkPose
from surefoot.physics.engines.articulated.limb_dynamics import ReducedLimbs, build_link_inertia, reduce_limbs
from surefoot.physics.engines.articulated.model import ArticulatedModel
from surefoot.physics.engines.articulated.spatial import compute_bias_force
from surefoot.physics.engines.articulated.state import Motion, StepOutputs, WorldParameters

_BASE_ROW = slice(-1, None)


class StepInputs(NamedTuple):
    """What acts on the robots during a substep."""

    joint_targets: Array
    """(links, worlds). The rows of joints without a motor are ignored."""
    base_force_n: Vector
    """At the base's centre of mass, world frame."""
    base_torque_nm: Vector
    grounds: list[Ground]
    """One for each group."""


def _split_rows(array: Array) -> Vector:
    return [array[index : index + 1] for index in range(len(array))]


def join_foot_rows(model: ArticulatedModel, values: Sequence[Array]) -> Array:
    """Concatenate arrays of shape (limbs, worlds), one for each group with feet, in the order of `Robot.feet`."""
    foot_indices = np.concatenate([group.foot_indices for group in model.groups if group.limb.foot])
    return values[0].__array_namespace__().concat(values)[as_index(np.argsort(foot_indices).tolist())]


def _solve_free_motion(
    limbs: list[ReducedLimbs], parameters: WorldParameters, base_motion: LinkMotion, external_force: Vector
) -> tuple[Matrix, Vector]:
    """Return the inverse of the base's articulated inertia, and the base's spatial acceleration without contacts."""
    base_inertia = build_link_inertia(parameters, _BASE_ROW, LinkPose(ZERO_VECTOR, IDENTITY))

    def compute_schur_element(i: int, j: int) -> Scalar:
        element = base_inertia.get_element(i, j)
        for limb in limbs:
            joint_contribution = dot(transpose(limb.coupling)[i], transpose(limb.base_to_joint)[j])
            element = add(element, sum_limbs(subtract(limb.composite_inertia.get_element(i, j), joint_contribution)))
        return element

    inverse_inertia = invert_symmetric(build_symmetric(6, compute_schur_element))
    force = subtract(
        external_force, compute_bias_force(base_inertia, base_motion.velocity, base_motion.bias_acceleration)
    )
    for limb in limbs:
        reaction = add(limb.bias_force, matvec(transpose(limb.coupling), limb.fixed_base_acceleration))
        force = subtract(force, list(map(sum_limbs, reaction)))
    return inverse_inertia, materialise(matvec(inverse_inertia, materialise(force)))


def _integrate_motion(
    motion: Motion, rotation: Matrix, base_velocity_change: Vector, joint_velocity_change: Vector, timestep_s: float
) -> Motion:
    """Apply the velocity changes, of which the base's is in its own frame, and then advance the positions."""
    world_velocity_m_s = motion.world_velocity_m_s + jnp.concatenate(matvec(rotation, base_velocity_change[3:]))
    angular_velocity_rad_s = motion.body_angular_velocity_rad_s + jnp.concatenate(base_velocity_change[:3])
    joint_velocity_rad_s = motion.joint_velocity_rad_s + jnp.concatenate(joint_velocity_change)
    world_velocity_m_s, angular_velocity_rad_s, joint_velocity_rad_s = materialise(
        (world_velocity_m_s, angular_velocity_rad_s, joint_velocity_rad_s)
    )
    w, x, y, z = motion.orientation
    a, b, c = timestep_s / 2 * angular_velocity_rad_s
    orientation = [
        w - x * a - y * b - z * c,
        x + w * a + y * c - z * b,
        y + w * b + z * a - x * c,
        z + w * c + x * b - y * a,
    ]
    return Motion(
        position_m=motion.position_m + timestep_s * world_velocity_m_s,
        orientation=jnp.stack(scale(jax.lax.rsqrt(dot(orientation, orientation)), orientation)),
        world_velocity_m_s=world_velocity_m_s,
        body_angular_velocity_rad_s=angular_velocity_rad_s,
        joint_position_rad=motion.joint_position_rad + timestep_s * joint_velocity_rad_s,
        joint_velocity_rad_s=joint_velocity_rad_s,
    )


def _build_outputs(
    model: ArticulatedModel, limbs: list[ReducedLimbs], contacts: list[tuple[int, ContactRows]], base_pose: LinkPose
) -> StepOutputs:
    """Return the torques, the feet's positions and the contact flags. Each contact comes with its group's index."""
    non_foot_contact = base_contact = jnp.zeros(base_pose.position_m[0].shape[1], bool)
    for group_index, rows in contacts:
        if not rows.is_foot:
            non_foot_contact |= rows.is_active.any(axis=0)
        if not model.groups[group_index].limb.links:
            base_contact |= rows.is_active.any(axis=0)

    offsets_m, foot_contacts = [], []
    for group_index, (group, limb) in enumerate(zip(model.groups, limbs, strict=True)):
        if foot := group.limb.foot:
            masks = [rows.is_active for index, rows in contacts if index == group_index and rows.is_foot]
            foot_contacts.append(reduce(jnp.logical_or, masks))
            offset_m = materialise(limb.poses[foot.link_index].transform_point(foot.centre_m))
            offsets_m.append([jnp.broadcast_to(element, masks[0].shape) for element in offset_m])
    foot_offset_m = [join_foot_rows(model, values) for values in transpose(offsets_m)]
    return StepOutputs(
        joint_torque_nm=jnp.concatenate([torque_nm for limb in limbs for torque_nm in limb.motor_torque_nm]),
        foot_position_m=jnp.stack(base_pose.transform_point(foot_offset_m)),
        foot_offset_m=jnp.stack(foot_offset_m),
        foot_contact=join_foot_rows(model, foot_contacts),
        non_foot_contact=non_foot_contact,
        base_contact=base_contact,
    )


def step_dynamics(
    model: ArticulatedModel, motion: Motion, contact_impulse: Array, parameters: WorldParameters, inputs: StepInputs
) -> tuple[Motion, Array, StepOutputs]:
    """Return the motion and the contact impulses after one timestep, and the outputs from before it."""
    timestep_s = model.timestep_s
    rotation = materialise(build_quaternion_rotation(_split_rows(motion.orientation)))
    base_pose, to_base = LinkPose(_split_rows(motion.position_m), rotation), transpose(rotation)
    angular_velocity_rad_s = _split_rows(motion.body_angular_velocity_rad_s)
    linear_velocity_m_s = materialise(matvec(to_base, _split_rows(motion.world_velocity_m_s)))
    # With this bias, the unknown linear acceleration is that of the base's origin in an inertial frame.
    bias_acceleration = subtract(scale(GRAVITY_M_S2, rotation[2]), cross(angular_velocity_rad_s, linear_velocity_m_s))
    base_motion = LinkMotion(
        [], angular_velocity_rad_s + linear_velocity_m_s, ZERO_VECTOR + materialise(bias_acceleration)
    )

    limbs = [
        reduce_limbs(group, motion, parameters, inputs.joint_targets, base_motion, timestep_s) for group in model.groups
    ]
    force_n = matvec(to_base, inputs.base_force_n)
    torque_nm = add(
        matvec(to_base, inputs.base_torque_nm), cross(list(parameters.centre_of_mass_m[:, _BASE_ROW]), force_n)
    )
    base_inverse_inertia, base_acceleration = _solve_free_motion(
        [limb for limb in limbs if limb.coupling], parameters, base_motion, torque_nm + force_n
    )
    free_base_velocity_change = scale(timestep_s, base_acceleration)

    free_motion = FreeMotion(base_pose, base_inverse_inertia, free_base_velocity_change, timestep_s)
    contacts: list[tuple[int, ContactRows]] = []
    free_joint_velocity_changes = []
    for group_index, (group, limb, ground) in enumerate(zip(model.groups, limbs, inputs.grounds, strict=True)):
        joint_acceleration = subtract(limb.fixed_base_acceleration, matvec(limb.base_to_joint, base_acceleration))
        free_joint_velocity_change = materialise(scale(timestep_s, joint_acceleration))
        free_joint_velocity_changes.append(free_joint_velocity_change)
        for geom in group.limb.geoms:
            friction = parameters.ground_friction[group.joint_rows[geom.link_index]] if geom.is_foot else geom.friction
            for contact in find_contacts(geom, limb.poses[geom.link_index], base_pose, ground):
                rows = build_contact_rows(contact, geom, friction, group, limb, free_motion, free_joint_velocity_change)
                contacts.append((group_index, rows))

    split_indices = np.cumsum([len(rows.is_active) for _, rows in contacts])[:-1]
    initial_impulses = [list(part) for part in jnp.split(contact_impulse, split_indices, axis=1)]
    impulses, velocity_change = solve_contacts(
        contacts, initial_impulses, [len(group.limb.links) for group in model.groups]
    )
    joint_velocity_change = []
    for limb, free_velocity_change, fixed_base_velocity_change in zip(
        limbs, free_joint_velocity_changes, velocity_change.fixed_base_joints, strict=True
    ):
        joint_velocity_change += add(
            free_velocity_change, subtract(fixed_base_velocity_change, matvec(limb.base_to_joint, velocity_change.base))
        )

    outputs = _build_outputs(model, limbs, contacts, base_pose)
    motion = _integrate_motion(
        motion, rotation, add(free_base_velocity_change, velocity_change.base), joint_velocity_change, timestep_s
    )
    return motion, jnp.stack([jnp.concatenate(values) for values in transpose(impulses)]), outputs
