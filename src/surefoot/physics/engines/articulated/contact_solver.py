"""Solves for the contact impulses, with Coulomb friction and MuJoCo's compliance.

The iteration is Gauss–Seidel over the contacts of a limb, and Jacobi across the limbs of a group.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from surefoot.core.pytree import materialise
from surefoot.physics.engines.articulated.algebra import (
    Matrix,
    Scalar,
    Vector,
    add,
    build_symmetric,
    cross,
    dot,
    invert_symmetric,
    matmul,
    matvec,
    scale,
    subtract,
    sum_limbs,
    transpose,
)
from surefoot.physics.engines.articulated.collision import Contact, build_contact_frame
from surefoot.physics.engines.articulated.kinematics import LinkPose
from surefoot.physics.engines.articulated.limb_dynamics import ReducedLimbs
from surefoot.physics.engines.articulated.model import Geom, LimbGroup

ITERATION_COUNT = 3
# Under-relaxation for the Jacobi iteration across limbs: a factor on the base's part of each Delassus matrix.
# It grows with the number of limbs. For a geom of the base, it is the number of such geoms in contact.
_MIN_BASE_MOBILITY_FACTOR = 1.5
_MIN_NORMAL_MOBILITY_FRACTION = 0.2  # avoids Painlevé's paradox, in which friction cancels the normal response


class ContactRows(NamedTuple):
    """One contact of each limb of a group. Matrices have a row for each of the two tangents and the normal."""

    is_foot: bool
    is_active: Scalar
    friction: Scalar
    compliance: Scalar
    free_error_m_s: Vector
    """The velocity after the step without contact impulses, minus the reference velocity."""
    base_jacobian: Matrix
    """With the reaction of the limb's joints to the base's velocity change."""
    joint_jacobian: Matrix
    base_response: Matrix
    """The base's velocity change for a unit impulse."""
    joint_response: Matrix
    """The joints' velocity change for a unit impulse, if the base were fixed."""
    mobility: Matrix
    """The Delassus matrix: the contact's velocity change for a unit impulse."""
    inverse_mobility: Matrix


class VelocityChange(NamedTuple):
    """The effect of the impulses."""

    base: Vector
    fixed_base_joints: list[Vector]
    """For each group, without the reaction to `base`."""


type _Solution = tuple[list[Vector], VelocityChange]
"""The impulse of each contact, and their effect."""


class FreeMotion(NamedTuple):
    """The base during a step without contacts."""

    base_pose: LinkPose
    base_inverse_inertia: Matrix
    base_velocity_change: Vector
    """The change in its spatial velocity."""
    timestep_s: float


def build_contact_rows(
    contact: Contact,
    geom: Geom,
    friction: Scalar,
    group: LimbGroup,
    reduced: ReducedLimbs,
    free_motion: FreeMotion,
    free_joint_velocity_change: Vector,
) -> ContactRows:
    """Linearise `contact`. `free_joint_velocity_change` is the change in the joints' velocities without any contact."""
    limb, (base_pose, base_inverse_inertia, free_base_velocity_change, timestep_s) = group.limb, free_motion
    midpoint_m = subtract(contact.point_m, scale(contact.distance_m / 2, contact.normal))
    point_m = materialise(matvec(transpose(base_pose.rotation), subtract(midpoint_m, base_pose.position_m)))
    directions = matmul(build_contact_frame(contact.normal), base_pose.rotation)
    unit_wrenches = materialise([[*cross(point_m, direction), *direction] for direction in directions])
    ancestors = limb.list_ancestors(geom.link_index)
    joint_jacobian = materialise(
        [
            [
                dot(reduced.motions[index].joint_axis, wrench) if index in ancestors else 0.0
                for index in range(len(limb.links))
            ]
            for wrench in unit_wrenches
        ]
    )
    base_jacobian = unit_wrenches
    if limb.links:
        base_jacobian = materialise(subtract(unit_wrenches, matmul(joint_jacobian, reduced.base_to_joint)))
    base_response = materialise(matmul(base_jacobian, base_inverse_inertia))
    joint_response = materialise(matmul(joint_jacobian, reduced.inverse_inertia))

    error_m = contact.distance_m - geom.margin_m
    impedance = materialise(geom.soft_constraint.compute_impedance(error_m))
    compliance = materialise(geom.soft_constraint.compute_compliance(impedance))
    velocity_m_s = matvec(unit_wrenches, reduced.motions[geom.link_index].velocity)
    reference_change_m_s = [
        timestep_s * geom.soft_constraint.compute_reference_acceleration(error, velocity, impedance)
        for error, velocity in zip((0.0, 0.0, error_m), velocity_m_s, strict=True)
    ]
    free_change_m_s = add(
        matvec(unit_wrenches, free_base_velocity_change), matvec(joint_jacobian, free_joint_velocity_change)
    )

    is_active = jnp.broadcast_to(error_m < 0, (len(group.foot_indices), error_m.shape[1]))
    if limb.links:
        mobility_factor = max(_MIN_BASE_MOBILITY_FACTOR, (len(group.foot_indices) - 1) / 2)
    else:
        mobility_factor = jnp.maximum(sum_limbs(1.0 * is_active), 1.0)

    def compute_mobility_element(i: int, j: int) -> Scalar:
        base_contribution = mobility_factor * dot(base_jacobian[i], base_response[j])
        return add(add(base_contribution, dot(joint_jacobian[i], joint_response[j])), compliance if i == j else 0.0)

    mobility = build_symmetric(3, compute_mobility_element)
    return ContactRows(
        is_foot=geom.is_foot,
        is_active=is_active,
        friction=friction,
        compliance=compliance,
        free_error_m_s=materialise(subtract(free_change_m_s, reference_change_m_s)),
        base_jacobian=base_jacobian,
        joint_jacobian=joint_jacobian,
        base_response=base_response,
        joint_response=joint_response,
        mobility=mobility,
        inverse_mobility=invert_symmetric(mobility),
    )


def _solve_contact(rows: ContactRows, error_m_s: Vector, previous_impulse: Vector) -> Vector:
    """Return the impulse that cancels `error_m_s`, or that lets the contact slide on the friction cone."""
    sticking = materialise(scale(-1.0, matvec(rows.inverse_mobility, error_m_s)))
    tangential = jnp.sqrt(sticking[0] * sticking[0] + sticking[1] * sticking[1]) + 1e-9
    # A gradient step on the friction impulse. At its fixed point, friction opposes the slip.
    slip_m_s = add(error_m_s[:2], matvec(rows.mobility[:2], previous_impulse))
    direction = materialise(
        subtract(scale((rows.mobility[0][0] + rows.mobility[1][1]) / 2, previous_impulse[:2]), slip_m_s)
    )
    cone_direction = [*scale(rows.friction * jax.lax.rsqrt(dot(direction, direction) + 1e-18), direction), 1.0]
    normal_mobility = jnp.maximum(
        dot(rows.mobility[2], cone_direction), _MIN_NORMAL_MOBILITY_FRACTION * rows.mobility[2][2]
    )
    sliding = scale(-error_m_s[2] / normal_mobility, cone_direction)
    is_sticking = rows.is_active & (tangential <= rows.friction * sticking[2])
    is_sliding = rows.is_active & (error_m_s[2] < 0)
    return materialise(
        [
            jnp.where(is_sticking, stick, jnp.where(is_sliding, slide, 0.0))
            for stick, slide in zip(sticking, sliding, strict=True)
        ]
    )


def _apply_impulse(
    velocity_change: VelocityChange, group_index: int, rows: ContactRows, impulse: Vector
) -> VelocityChange:
    base = add(velocity_change.base, [sum_limbs(value) for value in matvec(transpose(rows.base_response), impulse)])
    joints = list(velocity_change.fixed_base_joints)
    joints[group_index] = add(joints[group_index], matvec(transpose(rows.joint_response), impulse))
    return VelocityChange(base, joints)


def solve_contacts(
    contacts: list[tuple[int, ContactRows]], initial_impulses: list[Vector], link_counts: list[int]
) -> _Solution:
    """Return the impulses and their effect. Each contact comes with its group's index in `link_counts`."""

    def run_iteration(_: jax.Array, solution: _Solution) -> _Solution:
        (previous_impulses, velocity_change), impulses = solution, []
        for (group_index, rows), previous in zip(contacts, previous_impulses, strict=True):
            joint_contribution = matvec(rows.joint_jacobian, velocity_change.fixed_base_joints[group_index])
            error_m_s = add(
                add(rows.free_error_m_s, matvec(rows.base_jacobian, velocity_change.base)), joint_contribution
            )
            own_effect_m_s = subtract(matvec(rows.mobility, previous), scale(rows.compliance, previous))
            impulses.append(_solve_contact(rows, materialise(subtract(error_m_s, own_effect_m_s)), previous))
            velocity_change = materialise(
                _apply_impulse(velocity_change, group_index, rows, subtract(impulses[-1], previous))
            )
        return impulses, velocity_change

    impulses, velocity_change = [], VelocityChange([0.0] * 6, [[0.0] * link_count for link_count in link_counts])
    for (group_index, rows), impulse in zip(contacts, initial_impulses, strict=True):
        impulses.append([jnp.where(rows.is_active, element, 0.0) for element in impulse])
        velocity_change = _apply_impulse(velocity_change, group_index, rows, impulses[-1])
    return jax.lax.fori_loop(0, ITERATION_COUNT, run_iteration, (impulses, velocity_change))
