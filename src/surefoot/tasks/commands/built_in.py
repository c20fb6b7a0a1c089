"""The terms that measure the true values of the built-in commands."""

from dataclasses import asdict

import jax
import jax.numpy as jnp

from surefoot.core.arrays import Array, to_float32
from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, SIDEWAYS_VELOCITY, YAW_RATE
from surefoot.physics.engine import RobotState
from surefoot.robots import Robot
from surefoot.tasks.step import MeasurementStep
from surefoot.tasks.terms import COMMAND_TERMS, command_term


@command_term(**asdict(FORWARD_VELOCITY), tracking_reward=False)
def measure_forward_velocity(step: MeasurementStep) -> Array:
    """Return the base's forward velocity in the heading frame."""
    return step.truth.heading_velocity_m_s[:, 0]


@command_term(**asdict(SIDEWAYS_VELOCITY), tracking_reward=False)
def measure_sideways_velocity(step: MeasurementStep) -> Array:
    """Return the base's leftward velocity in the heading frame."""
    return step.truth.heading_velocity_m_s[:, 1]


@command_term(**asdict(YAW_RATE), tracking_reward=False)
def measure_yaw_rate(step: MeasurementStep) -> Array:
    """Return the base's angular velocity about the vertical."""
    return step.truth.yaw_rate_rad_s


@command_term(**asdict(HEIGHT), tracking_reward=False)
def measure_leg_length(step: MeasurementStep) -> Array:
    """Return the hip-to-axle distance in the sagittal plane, averaged over the legs."""
    assert step.robot.wheel_legs
    hip_to_axle_m = step.truth.foot_offset_m[..., ::2] - to_float32([[step.robot.wheel_legs.hip_position_m]])
    return jnp.linalg.norm(hip_to_axle_m, axis=-1).mean(axis=1)


def measure_command_values(robot: Robot, robot_state: RobotState) -> jax.Array:
    """Return the true value of each of `robot.command_specs`, shape (worlds, commands)."""
    step = MeasurementStep(robot, robot_state)
    return jnp.stack([COMMAND_TERMS[spec.name].function(step) for spec in robot.command_specs], axis=1)
