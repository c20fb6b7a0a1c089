"""Leg kinematics and wheel odometry for a robot that balances on two wheels."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, evaluate_polynomial, to_float32
from surefoot.robots import Robot, WheelLegs


def _build_selection_matrix(joints: Sequence[str], selected_joints: Sequence[str]) -> np.ndarray:
    """Return the matrix that selects columns by a product, which every export target supports."""
    return to_float32([[joint == selected for selected in selected_joints] for joint in joints])


class WheelLegModel:
    """Converts between leg lengths and leg motor angles.

    The signal `joint_position` has an element for each of `position_joints`, and `joint_velocity` for each motor.
    """

    def __init__(self, robot: Robot, legs: WheelLegs, position_joints: Sequence[str]) -> None:
        self.legs = legs
        self._positions_to_leg_motors = _build_selection_matrix(position_joints, robot.leg_joints)
        self.motors_to_leg_motors = _build_selection_matrix(robot.joints, robot.leg_joints)
        """Shape (motors, leg motors)."""
        self._leg_motors_to_legs = to_float32([[motor.leg_index == leg for leg in (0, 1)] for motor in legs.motors])

    def select_angles_rad(self, signals: Mapping[str, Array]) -> jax.Array:
        """Return the angles of the leg motors, shape (batch, leg motors)."""
        return signals["joint_position"] @ self._positions_to_leg_motors

    def select_velocities_rad_s(self, signals: Mapping[str, Array]) -> jax.Array:
        """Return the velocities of the leg motors, shape (batch, leg motors)."""
        return signals["joint_velocity"] @ self.motors_to_leg_motors

    def compute_height_m(self, signals: Mapping[str, Array]) -> jax.Array:
        """Return the mean hip-to-axle distance, shape (batch, 1)."""
        extension_rad = self.legs.compute_extension_rad(self.select_angles_rad(signals))
        return jnp.mean(evaluate_polynomial(self.legs.length_m, extension_rad), axis=1, keepdims=True)

    def compute_shank_rates_rad_s(self, signals: Mapping[str, Array]) -> jax.Array:
        """Return each shank's pitch rate relative to the body, shape (batch, 2)."""
        extension_rad = self.legs.compute_extension_rad(self.select_angles_rad(signals)) @ self._leg_motors_to_legs.T
        rate_ratios = evaluate_polynomial([motor.shank_rate for motor in self.legs.motors], extension_rad)
        return (rate_ratios * self.select_velocities_rad_s(signals)) @ self._leg_motors_to_legs

    def compute_extension_for_length_rad(self, length_m: jax.Array) -> jax.Array:
        """Return the extension of a leg whose hip-to-axle distance is `length_m`. On SK8O it is the hip angle."""
        return evaluate_polynomial(self.legs.extension_rad_from_length, length_m)

    def compute_posture(self, length_m: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the angles in rad and the holding torques in N m at which legs of `length_m` balance.

        Both have shape (batch, motors), with zeros for the wheels.
        """
        extension_rad, motors = self.compute_extension_for_length_rad(length_m), self.legs.motors
        angles_rad = evaluate_polynomial([motor.angle_rad for motor in motors], extension_rad)
        torques_nm = evaluate_polynomial([motor.holding_torque_nm for motor in motors], extension_rad)
        return angles_rad @ self.motors_to_leg_motors.T, torques_nm @ self.motors_to_leg_motors.T


def estimate_forward_velocity_m_s(
    robot: Robot, leg_model: WheelLegModel | None, signals: Mapping[str, Array]
) -> jax.Array:
    """Return the base's forward velocity from wheel odometry, without its pitching about the axle; shape (batch, 1).

    `signals` must include the derived `yaw_rate`, and `height` if there is a `leg_model`.
    """
    radius_m = to_float32([[wheel.radius_m for wheel in robot.wheels]])
    # The encoders measure relative to the shanks, which rotate with the leg motors and the body.
    wheel_rates_rad_s = signals["joint_velocity"] @ robot.wheel_selection_matrix
    if leg_model:
        wheel_rates_rad_s = wheel_rates_rad_s + leg_model.compute_shank_rates_rad_s(signals)
    wheel_rates_rad_s = wheel_rates_rad_s + signals["angular_velocity"][:, 1:2]
    # When the robot leans into a turn, its base moves on a smaller circle than its wheels.
    height_m = signals["height"] if leg_model else robot.stance.height_m - float(np.mean(radius_m))
    lateral_offset_m = height_m * signals["gravity"][:, 1:2]
    return jnp.mean(radius_m * wheel_rates_rad_s, axis=1, keepdims=True) - signals["yaw_rate"] * lateral_offset_m
