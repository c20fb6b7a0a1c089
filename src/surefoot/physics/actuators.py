"""The DC motor model: PD control, a torque limit and a linear torque–speed limit. Takes NumPy or JAX arrays."""

from collections.abc import Sequence

import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.robots import Motor

# Columns of `actuator_gainprm` for MuJoCo's DC motor.
RESISTANCE, MOTOR_CONSTANT, KP, KD, SUPPLY_VOLTS = 0, 1, 4, 6, 7

DRAG_SATURATION_SPEED_RAD_S = 1.0
"""Rolling drag is proportional to a wheel's speed up to this, and constant above it."""


def _compute_torque_speed_limit_nm(stall_torque_nm: Array, no_load_speed_rad_s: Array, speed_rad_s: Array) -> Array:
    """Return the maximum positive torque that the supply voltage allows at `speed_rad_s`."""
    return stall_torque_nm * (1 - speed_rad_s / no_load_speed_rad_s)


def compute_available_torque_nm(
    motors: Sequence[Motor], torque_nm: Array, speed_rad_s: Array, motor_strength: Array
) -> Array:
    """Return the maximum torque magnitude in the direction of `torque_nm`. Arrays have shape (worlds, motors)."""
    xp = torque_nm.__array_namespace__()
    limit_nm = to_float32([[motor.limit_nm for motor in motors]])
    stall_torque_nm = to_float32([[motor.stall_torque_nm for motor in motors]])
    no_load_speed_rad_s = to_float32([[motor.no_load_speed_rad_s for motor in motors]])
    aligned_speed_rad_s = xp.sign(torque_nm) * speed_rad_s
    speed_limit_nm = _compute_torque_speed_limit_nm(stall_torque_nm, no_load_speed_rad_s, aligned_speed_rad_s)
    return motor_strength * xp.minimum(limit_nm, speed_limit_nm)


def apply_backlash(target_rad: Array, angle_rad: Array, backlash_rad: Array | float) -> Array:
    """Return the position target with which a motor without backlash gives the same torque at `angle_rad`."""
    return target_rad - (target_rad - angle_rad).clip(-backlash_rad / 2, backlash_rad / 2)


def compute_dc_motor_torque_nm(
    feed_forward_nm: Array, kd: Array, stall_torque_nm: Array, no_load_speed_rad_s: Array, speed_rad_s: Array
) -> tuple[Array, Array]:
    """Return `feed_forward_nm` − `kd` × speed within the torque–speed limit, and its derivative by the speed."""
    xp = feed_forward_nm.__array_namespace__()
    commanded_nm = feed_forward_nm - kd * speed_rad_s
    max_nm = _compute_torque_speed_limit_nm(stall_torque_nm, no_load_speed_rad_s, speed_rad_s)
    min_nm = -_compute_torque_speed_limit_nm(stall_torque_nm, no_load_speed_rad_s, -speed_rad_s)
    is_within_limits = (min_nm < commanded_nm) & (commanded_nm < max_nm)
    derivative_nm_s = -xp.where(is_within_limits, kd, stall_torque_nm / no_load_speed_rad_s)
    return xp.clip(commanded_nm, min_nm, max_nm), derivative_nm_s


def compute_motor_torque_nm(
    gain_parameters: Array, modes: np.ndarray, target: Array, angle_rad: Array, speed_rad_s: Array
) -> tuple[Array, Array]:
    """Evaluate MuJoCo's DC motor, for engines that do not have it.

    Args:
        gain_parameters: Rows of `actuator_gainprm` for a 1 V supply, shape (..., motors, n).
        modes: The `Motor.mode` of each motor, by which its `target` is in rad, rad/s or N m.
        target: Shape (..., motors).
        angle_rad: Shape (..., motors).
        speed_rad_s: Shape (..., motors).

    Returns:
        The torque before the constant torque limit, and its derivative with respect to speed in N m s/rad.
    """
    xp = gain_parameters.__array_namespace__()
    kp, kd, motor_constant = (gain_parameters[..., column] for column in (KP, KD, MOTOR_CONSTANT))
    stall_torque_nm, no_load_speed_rad_s = motor_constant / gain_parameters[..., RESISTANCE], 1 / motor_constant
    feed_forward_nm = xp.where(
        modes == "position", kp * (target - angle_rad), xp.where(modes == "velocity", kd, 1) * target
    )
    return compute_dc_motor_torque_nm(feed_forward_nm, kd, stall_torque_nm, no_load_speed_rad_s, speed_rad_s)
