"""Reduces a group of limbs to its effect on the base.

The mass matrix is [[B, Fᵀ], [F, H]], where H has one block for each limb. With P the inverse of that block, subject to
the limb's constraints, a base acceleration a gives the joint accelerations q̈₀ − P F a.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp

from surefoot.core.pytree import materialise
from surefoot.physics.actuators import DRAG_SATURATION_SPEED_RAD_S
from surefoot.physics.engines.articulated.algebra import (
    ZERO_VECTOR,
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
    multiply,
    scale,
    subtract,
    transpose,
)
from surefoot.physics.engines.articulated.joint_forces import compute_joint_force
from surefoot.physics.engines.articulated.kinematics import (
    LinkMotion,
    LinkPose,
    compute_link_motions,
    compute_link_poses,
)
from surefoot.physics.engines.articulated.model import BASE_LINK_INDEX, Limb, LimbGroup
from surefoot.physics.engines.articulated.spatial import SpatialInertia, compute_bias_force, compute_point_motion
from surefoot.physics.engines.articulated.state import UPPER_TRIANGLE, Motion, WorldParameters


class ReducedLimbs(NamedTuple):
    """A group of limbs, with its joint accelerations eliminated."""

    poses: dict[int, LinkPose]
    motions: dict[int, LinkMotion]
    motor_torque_nm: Vector
    inverse_inertia: Matrix
    """P"""
    coupling: Matrix
    """F, shape (links, 6)."""
    base_to_joint: Matrix
    """P F"""
    fixed_base_acceleration: Vector
    """q̈₀, the joint accelerations if the base did not accelerate."""
    composite_inertia: SpatialInertia
    """Of each limb, with its joints locked."""
    bias_force: Vector
    """The spatial force on each limb that would keep the base and its joints from accelerating."""


class _ConstraintRow(NamedTuple):
    """The equation `jacobian` · q̈ + `compliance` × force = `acceleration`."""

    jacobian: Vector
    acceleration: Scalar
    compliance: Scalar


def build_link_inertia(parameters: WorldParameters, rows: slice, pose: LinkPose) -> SpatialInertia:
    """Return the inertia of the links in `rows` at `pose`."""
    elements = {index: parameters.inertia_kg_m2[position, rows] for position, index in enumerate(UPPER_TRIANGLE)}
    local_inertia = [[elements[min(i, j), max(i, j)] for j in range(3)] for i in range(3)]
    half_rotated = matmul(pose.rotation, local_inertia)
    centre_m = materialise(pose.transform_point(list(parameters.centre_of_mass_m[:, rows])))
    return SpatialInertia.from_centre_of_mass(
        parameters.mass_kg[rows], centre_m, lambda i, j: dot(half_rotated[i], pose.rotation[j])
    )


def _apply_rolling_drag(
    inertia: SpatialInertia, force: Vector, motion: LinkMotion, max_drag_nm: Scalar, timestep_s: float
) -> tuple[SpatialInertia, Vector]:
    """Add a saturating damper between a wheel and the world. Its implicit integration adds inertia about the axle."""
    axle = motion.joint_axis[:3]
    speed = materialise(dot(axle, motion.velocity[:3]) / DRAG_SATURATION_SPEED_RAD_S)
    drag_nm = max_drag_nm * jnp.clip(speed, -1.0, 1.0)
    added_inertia = jnp.where(jnp.abs(speed) < 1, timestep_s / DRAG_SATURATION_SPEED_RAD_S * max_drag_nm, 0.0)
    rotational = add(inertia.rotational_kg_m2, [scale(multiply(added_inertia, element), axle) for element in axle])
    return inertia._replace(rotational_kg_m2=rotational), add(force, [*scale(drag_nm, axle), *ZERO_VECTOR])


def _build_constraint_rows(
    limb: Limb, poses: dict[int, LinkPose], motions: dict[int, LinkMotion], angles_rad: Vector, speeds_rad_s: Vector
) -> Iterator[_ConstraintRow]:
    for coupling in limb.joint_constraints:
        error_rad = dot(coupling.coefficients, angles_rad) - coupling.offset_rad
        impedance = coupling.soft_constraint.compute_impedance(error_rad)
        speed_rad_s = dot(coupling.coefficients, speeds_rad_s)
        acceleration = coupling.soft_constraint.compute_reference_acceleration(error_rad, speed_rad_s, impedance)
        yield _ConstraintRow(
            coupling.coefficients, acceleration, coupling.soft_constraint.compute_compliance(impedance)
        )
    for loop in limb.point_constraints:
        error_m, bias_acceleration, columns = ZERO_VECTOR, ZERO_VECTOR, [ZERO_VECTOR] * len(limb.links)
        for combine, link_index, local_point_m in zip((add, subtract), loop.link_indices, loop.points_m, strict=True):
            point_m, motion = materialise(poses[link_index].transform_point(local_point_m)), motions[link_index]
            centripetal = cross(motion.velocity[:3], compute_point_motion(motion.velocity, point_m))
            point_acceleration = add(compute_point_motion(motion.bias_acceleration, point_m), centripetal)
            error_m, bias_acceleration = combine(error_m, point_m), combine(bias_acceleration, point_acceleration)
            for index in limb.list_ancestors(link_index):
                columns[index] = combine(columns[index], compute_point_motion(motions[index].joint_axis, point_m))
        impedance = materialise(loop.soft_constraint.compute_impedance(jnp.sqrt(dot(error_m, error_m))))
        for jacobian, error, bias in zip(transpose(materialise(columns)), error_m, bias_acceleration, strict=True):
            reference = loop.soft_constraint.compute_reference_acceleration(
                error, dot(jacobian, speeds_rad_s), impedance
            )
            yield _ConstraintRow(
                jacobian, subtract(reference, bias), loop.soft_constraint.compute_compliance(impedance)
            )


def _apply_constraint(inverse_inertia: Matrix, acceleration: Vector, row: _ConstraintRow) -> tuple[Matrix, Vector]:
    """Return P and q̈₀ with one more constraint, by the Sherman–Morrison formula."""
    response = materialise(matvec(inverse_inertia, row.jacobian))
    effective_inertia = materialise(1 / add(dot(row.jacobian, response), row.compliance))
    force = materialise(effective_inertia * subtract(row.acceleration, dot(row.jacobian, acceleration)))
    gain = scale(effective_inertia, response)
    constrained = build_symmetric(
        len(response), lambda i, j: subtract(inverse_inertia[i][j], multiply(gain[i], response[j]))
    )
    return constrained, materialise(add(acceleration, scale(force, response)))


def reduce_limbs(
    group: LimbGroup,
    motion: Motion,
    parameters: WorldParameters,
    targets: Scalar,
    base_motion: LinkMotion,
    timestep_s: float,
) -> ReducedLimbs:
    """Run the composite rigid-body and recursive Newton–Euler algorithms. `targets` has shape (links, worlds)."""
    limb, link_count = group.limb, len(group.limb.links)
    angles_rad = [motion.joint_position_rad[rows] for rows in group.joint_rows]
    speeds_rad_s = [motion.joint_velocity_rad_s[rows] for rows in group.joint_rows]
    poses = compute_link_poses(limb, angles_rad)
    motions = compute_link_motions(limb, poses, speeds_rad_s, base_motion)

    # Each entry accumulates its link's subtree.
    inertias = dict.fromkeys(poses, SpatialInertia(0.0, ZERO_VECTOR, [ZERO_VECTOR] * 3))
    forces = dict.fromkeys(poses, ZERO_VECTOR * 2)
    for index in reversed(range(link_count)):
        link, rows = limb.links[index], group.joint_rows[index]
        inertia = build_link_inertia(parameters, rows, poses[index])
        force = compute_bias_force(inertia, motions[index].velocity, motions[index].bias_acceleration)
        if link.has_rolling_drag:
            inertia, force = _apply_rolling_drag(
                inertia, force, motions[index], parameters.rolling_drag_nm[rows], timestep_s
            )
        inertias[index], forces[index] = inertias[index].add_inertia(inertia), materialise(add(forces[index], force))
        inertias[link.parent_index] = inertias[link.parent_index].add_inertia(inertias[index])
        forces[link.parent_index] = add(forces[link.parent_index], forces[index])

    joint_forces = [
        compute_joint_force(link, rows, parameters, targets[rows], angle_rad, speed_rad_s, timestep_s)
        for link, rows, angle_rad, speed_rad_s in zip(
            limb.links, group.joint_rows, angles_rad, speeds_rad_s, strict=True
        )
    ]
    coupling = materialise([inertias[index].compute_momentum(motions[index].joint_axis) for index in range(link_count)])

    def compute_inertia_element(i: int, j: int) -> Scalar:
        element = dot(motions[i].joint_axis, coupling[j]) if i in limb.list_ancestors(j) else 0.0
        return add(element, joint_forces[i].added_inertia_kg_m2) if i == j else element

    inverse_inertia = invert_symmetric(build_symmetric(link_count, compute_inertia_element))
    net_torque_nm = [joint_forces[i].torque_nm - dot(motions[i].joint_axis, forces[i]) for i in range(link_count)]
    acceleration = materialise(matvec(inverse_inertia, materialise(net_torque_nm)))
    for row in _build_constraint_rows(limb, poses, motions, angles_rad, speeds_rad_s):
        inverse_inertia, acceleration = _apply_constraint(inverse_inertia, acceleration, row)
    return ReducedLimbs(
        poses=poses,
        motions=motions,
        motor_torque_nm=[force.motor_torque_nm for force in joint_forces],
        inverse_inertia=inverse_inertia,
        coupling=coupling,
        base_to_joint=materialise(matmul(inverse_inertia, coupling)),
        fixed_base_acceleration=acceleration,
        composite_inertia=inertias[BASE_LINK_INDEX],
        bias_force=forces[BASE_LINK_INDEX],
    )
