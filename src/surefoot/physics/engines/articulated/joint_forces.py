"""The torques on each joint: its motor, damper, spring, dry friction and limits."""

from typing import NamedTuple

import jax.numpy as jnp

from surefoot.core.pytree import materialise
from surefoot.physics.actuators import apply_backlash, compute_dc_motor_torque_nm
from surefoot.physics.engines.articulated.algebra import Scalar
from surefoot.physics.engines.articulated.model import JointLimit, Link, MotorConstants
from surefoot.physics.engines.articulated.state import WorldParameters


class JointForce(NamedTuple):
    """The linearisation torque = `torque_nm` − `added_inertia_kg_m2` × acceleration, which is integrated implicitly."""

    torque_nm: Scalar
    added_inertia_kg_m2: Scalar
    motor_torque_nm: Scalar


def _compute_motor_torque(
    motor: MotorConstants, kp: Scalar, kd: Scalar, target: Scalar, angle_rad: Scalar, speed_rad_s: Scalar
) -> tuple[Scalar, Scalar]:
    """Return the torque at nominal strength, and the damping coefficient in N m s/rad."""
    if motor.backlash_rad is not None:
        target = apply_backlash(target, angle_rad, motor.backlash_rad)
    feed_forward_nm = {"position": kp * (target - angle_rad), "velocity": kd * target, "torque": target}[motor.mode]
    torque_nm, derivative_nm_s = compute_dc_motor_torque_nm(
        feed_forward_nm, kd, motor.stall_torque_nm, motor.no_load_speed_rad_s, speed_rad_s
    )
    is_saturated = jnp.abs(torque_nm) >= motor.limit_nm
    return jnp.clip(torque_nm, -motor.limit_nm, motor.limit_nm), jnp.where(is_saturated, 0.0, -derivative_nm_s)


def _compute_limit_force(limit: JointLimit, angle_rad: Scalar, speed_rad_s: Scalar) -> tuple[Scalar, Scalar]:
    """Return the torque and the added inertia of a soft limit. Both are zero unless the limit is active."""
    error_rad = angle_rad - jnp.clip(angle_rad, limit.lower_rad, limit.upper_rad)
    impedance = limit.soft_constraint.compute_impedance(error_rad)
    acceleration = limit.soft_constraint.compute_reference_acceleration(error_rad, speed_rad_s, impedance)
    inertia_kg_m2 = jnp.where(
        acceleration * error_rad < 0, 1 / limit.soft_constraint.compute_compliance(impedance), 0.0
    )
    return inertia_kg_m2 * acceleration, inertia_kg_m2


def compute_joint_force(
    link: Link,
    rows: slice,
    parameters: WorldParameters,
    target: Scalar,
    angle_rad: Scalar,
    speed_rad_s: Scalar,
    timestep_s: float,
) -> JointForce:
    """Return the forces on the joints in `rows`. `target` is an angle, a speed or a torque, by the motor's mode."""
    damping_nm_s = parameters.damping_nm_s[rows]
    if soft_constraint := link.dry_friction:
        # Dry friction is a damper that is linearised at the present speed. Near rest it has MuJoCo's compliance.
        max_damping_nm_s = soft_constraint.damping_per_s / soft_constraint.compute_compliance(
            soft_constraint.min_impedance
        )
        damping_nm_s += jnp.minimum(parameters.dry_friction_nm[rows] / (jnp.abs(speed_rad_s) + 1e-9), max_damping_nm_s)
    torque_nm, motor_torque_nm = -damping_nm_s * speed_rad_s, jnp.zeros_like(speed_rad_s)
    if link.motor:
        kp = link.motor.kp if parameters.kp_scale is None else link.motor.kp * parameters.kp_scale[rows]
        kd = link.motor.kd if parameters.kd_scale is None else link.motor.kd * parameters.kd_scale[rows]
        nominal_torque_nm, motor_damping_nm_s = _compute_motor_torque(
            link.motor, kp, kd, target, angle_rad, speed_rad_s
        )
        motor_torque_nm = materialise(parameters.motor_strength[rows] * nominal_torque_nm)
        torque_nm += motor_torque_nm
        damping_nm_s += parameters.motor_strength[rows] * motor_damping_nm_s
    if link.has_spring:
        torque_nm -= parameters.stiffness_nm_rad[rows] * (angle_rad - link.spring_angle_rad)
    added_inertia_kg_m2 = link.armature_kg_m2 + timestep_s * damping_nm_s
    if link.limit:
        limit_torque_nm, limit_inertia_kg_m2 = _compute_limit_force(link.limit, angle_rad, speed_rad_s)
        torque_nm += limit_torque_nm
        added_inertia_kg_m2 += limit_inertia_kg_m2
    return JointForce(torque_nm, added_inertia_kg_m2, motor_torque_nm)
