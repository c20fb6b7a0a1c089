"""Estimates a legged robot's velocity from the motion of the legs that are in their stance phase."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.controller import memory_keys
from surefoot.controller.terms import ObservationState, TermContext
from surefoot.core.arrays import to_float32
from surefoot.robots.kinematics import compute_stance_geometry

_MIN_STANCE_WEIGHT = 1e-3


class StanceVelocityEstimator:
    """Assumes that the feet follow the gait clock and do not slip. It is linearised about the stance."""

    def __init__(self, context: TermContext) -> None:
        robot = context.robot
        assert context.gait
        self._gait = context.gait
        geometry, motor_indices = compute_stance_geometry(robot), list(robot.active_motor_indices)
        # The base's velocity over each foot, for one unit of each reading. The columns are x for all feet, and then y.
        joint_weights = -geometry.foot_jacobians[:, :2, motor_indices].T
        gyro_weights = -np.cross(np.eye(3)[:, None], geometry.foot_position_m)[..., :2].swapaxes(1, 2)
        for wheel_index, wheel in enumerate(robot.wheels):
            motor_index = motor_indices.index(robot.wheel_motor_indices[wheel_index])
            joint_weights[motor_index, 0, wheel_index] = wheel.wheel_sign * wheel.radius_m
        self._joint_weights = to_float32(joint_weights.reshape(len(motor_indices), -1))
        self._gyro_weights = to_float32(gyro_weights.reshape(3, -1))
        self._sum_over_feet = to_float32(np.repeat(np.eye(2), len(robot.feet), axis=0))

    def estimate_velocity_m_s(self, state: ObservationState) -> jax.Array:
        """Return the base's forward and sideways velocity, shape (batch, 2)."""
        memory, signals = state.memory, state.signals
        swing_profile = self._gait.compute_swing_profile(
            memory[memory_keys.GAIT_PHASE], memory[memory_keys.GAIT_AMPLITUDE], state.hyperparameters
        )
        weights = jnp.where(swing_profile > _MIN_STANCE_WEIGHT, _MIN_STANCE_WEIGHT, 1.0)
        weights = weights / jnp.sum(weights, axis=1, keepdims=True)
        velocities_m_s = (
            signals["joint_velocity"] @ self._joint_weights + signals["angular_velocity"] @ self._gyro_weights
        )
        return (velocities_m_s * jnp.concatenate([weights, weights], axis=1)) @ self._sum_over_feet
