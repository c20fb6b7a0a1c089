"""Sensor models, which turn the true state into a controller's input signals.

Biases are sampled once for each episode, and noise once for each reading.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import as_index, to_float32
from surefoot.core.constants import GRAVITY_M_S2
from surefoot.core.hyperparameters import Hyperparameters, collect_float_settings
from surefoot.core.quaternion import multiply_quaternions
from surefoot.core.random import RandomSampler
from surefoot.physics.engine import RobotState
from surefoot.physics.settings import NoiseSettings, RandomisationSettings, SegwaySettings
from surefoot.robots import Robot
from surefoot.robots.lean import compute_lean_rad
from surefoot.sensors.terrain_sensor import FLAT_GROUND, Ground, TerrainSensor

type Signals = dict[str, jax.Array]
"""Arrays of shape (worlds, elements), by name."""
type SignalLayout = Mapping[str, Sequence[str]]
"""The signals that a controller reads, with the names of their elements."""


class Sensors(Protocol):
    """A sensor model. Where `hyperparameters` is None, the values in `hyperparameter_values` are used as constants."""

    hyperparameter_values: dict[str, Any]

    def sample_biases(self, sampler: RandomSampler, hyperparameters: Hyperparameters | None = None) -> Signals:
        """Return the errors that stay constant during an episode. Their names are checkpoint keys."""

    def read_signals(
        self,
        biases: Signals,
        robot_state: RobotState,
        sampler: RandomSampler,
        ground: Ground | None = None,
        hyperparameters: Hyperparameters | None = None,
    ) -> Signals:
        """Return one noisy reading of each signal that the controller reads. `ground` is None on flat ground."""


def compute_segway_state(robot: Robot, robot_state: RobotState) -> jax.Array:
    """Return the true state of a balancing robot as a wheeled inverted pendulum, shape (worlds, 4).

    The columns are the forward velocity of the axle's midpoint (m/s), the pitch rate (rad/s), the yaw rate (rad/s)
    and the lean from the balanced pitch (rad).
    """
    gravity, angular_velocity_rad_s = robot_state.gravity, robot_state.body_angular_velocity_rad_s
    axle_position_m = robot_state.foot_offset_m.mean(axis=1)
    axle_velocity_m_s = robot_state.body_velocity_m_s + jnp.cross(angular_velocity_rad_s, axle_position_m)
    forward_axis = jnp.cross(gravity, to_float32([[0, 1, 0]]))
    forward_m_s = jnp.sum(axle_velocity_m_s * forward_axis, axis=1) / (jnp.linalg.norm(forward_axis, axis=1) + 1e-9)
    leg_angles_rad = robot_state.joint_position_rad[:, np.array(robot.leg_motor_indices, int)]
    lean_rad = compute_lean_rad(robot, gravity, leg_angles_rad)[:, 0]
    return jnp.stack([forward_m_s, angular_velocity_rad_s[:, 1], robot_state.yaw_rate_rad_s, lean_rad], axis=1)


def _quantise(values: jax.Array, resolutions: Sequence[float]) -> jax.Array:
    """Round each column of `values` to a multiple of its resolution."""
    return jnp.round(values / to_float32([resolutions])) * to_float32([resolutions])


def _perturb_orientation(orientation: jax.Array, error_rad: jax.Array) -> jax.Array:
    """Return the quaternion `orientation` rotated by the small body-frame angles `error_rad`."""
    half_angle_rad = error_rad / 2
    tangent = jnp.sin(half_angle_rad) / jnp.cos(half_angle_rad)  # XLA would recompute `jnp.tan` for each consumer
    rotation = jnp.concatenate([jnp.ones_like(tangent[:, :1]), tangent], axis=1)
    perturbed = multiply_quaternions(orientation, rotation)
    return perturbed / jnp.linalg.norm(perturbed, axis=1, keepdims=True)


class RobotSensors:
    """An IMU at the base origin, an encoder on each motor, a velocity estimator and an optional terrain sensor."""

    def __init__(
        self,
        robot: Robot,
        inputs: SignalLayout,
        randomisation: RandomisationSettings,
        noise: NoiseSettings,
        terrain_sensor: TerrainSensor | None = None,
    ) -> None:
        self._robot, self._inputs, self._terrain_sensor = robot, inputs, terrain_sensor
        self._is_quantised = noise.quantisation
        self.hyperparameter_values = {
            **collect_float_settings("noise", noise),
            "randomisation.gyro_bias_rad_s": randomisation.gyro_bias_rad_s,
            "randomisation.tilt_bias_rad": randomisation.tilt_bias_rad,
            "randomisation.pitch_offset_rad": randomisation.pitch_offset_rad,
            "randomisation.joint_bias_rad": randomisation.joint_bias_rad,
            **(terrain_sensor.hyperparameter_values if terrain_sensor else {}),
        }
        self._constants = Hyperparameters.from_values(self.hyperparameter_values)

    def sample_biases(self, sampler: RandomSampler, hyperparameters: Hyperparameters | None = None) -> Signals:
        """Return the biases of the attitude estimate, the gyro, the encoders and the terrain sensor."""
        hyperparameters = hyperparameters or self._constants
        tilt_rad = sampler.sample_symmetric(3, hyperparameters["randomisation.tilt_bias_rad"])
        gyro_rad_s = sampler.sample_symmetric(3, hyperparameters["randomisation.gyro_bias_rad_s"])
        # The cube makes large pitch offsets rare.
        pitch_rad = hyperparameters["randomisation.pitch_offset_rad"] * sampler.sample_symmetric(1, 1.0) ** 3
        joint_rad = sampler.sample_symmetric(len(self._robot.motors), hyperparameters["randomisation.joint_bias_rad"])
        biases = {
            "gyro_rad_s": gyro_rad_s,
            "tilt_rad": tilt_rad * to_float32([[1, 1, 0]]) + pitch_rad * to_float32([[0, 1, 0]]),
            "joint_rad": joint_rad + to_float32([self._robot.encoder_offset_rad]),
        }
        if self._terrain_sensor:
            biases["rays_m"] = sampler.sample_symmetric(1, hyperparameters["vision.offset_m"])
        return biases

    def read_signals(
        self,
        biases: Signals,
        robot_state: RobotState,
        sampler: RandomSampler,
        ground: Ground | None = None,
        hyperparameters: Hyperparameters | None = None,
    ) -> Signals:
        """Return one noisy reading of each signal that the controller reads.

        Noise is sampled for every proprioceptive signal, so that the random stream does not depend on the controller.
        """
        hyperparameters = hyperparameters or self._constants
        motors = self._robot.motors

        def add_noise(values: jax.Array, noise_key: str) -> jax.Array:
            return values + sampler.sample_normal(values.shape[1], hyperparameters[f"noise.{noise_key}"])

        orientation = _perturb_orientation(robot_state.orientation, add_noise(biases["tilt_rad"], "gravity"))
        angular_velocity_rad_s = robot_state.body_angular_velocity_rad_s + biases["gyro_rad_s"]
        specific_force_m_s2 = robot_state.world_acceleration_m_s2 + to_float32([[0, 0, GRAVITY_M_S2]])
        signals = {
            "angular_velocity": add_noise(angular_velocity_rad_s, "angular_velocity_rad_s"),
            "gravity": robot_state._replace(orientation=orientation).gravity,
            "orientation": orientation,
            "acceleration": add_noise(robot_state.to_body_frame(specific_force_m_s2), "acceleration_m_s2"),
            "linear_velocity": add_noise(robot_state.body_velocity_m_s, "linear_velocity_m_s"),
            "joint_position": self._read_encoders(
                "joint_position",
                add_noise(robot_state.joint_position_rad + biases["joint_rad"], "joint_position_rad"),
                [motor.position_step_rad for motor in motors],
            ),
            "joint_velocity": self._read_encoders(
                "joint_velocity",
                add_noise(robot_state.joint_velocity_rad_s, "joint_velocity_rad_s"),
                [motor.velocity_step_rad_s for motor in motors],
            ),
        }
        if self._terrain_sensor:
            signals |= self._terrain_sensor.read_signals(
                robot_state, ground or FLAT_GROUND, biases["rays_m"], sampler, hyperparameters
            )
        return {name: signals[name] for name in self._inputs if name != "command"}

    def _read_encoders(self, signal_name: str, values: jax.Array, resolutions: Sequence[float]) -> jax.Array:
        """Quantise `values`, shape (worlds, motors), and select the joints that the controller reads."""
        if self._is_quantised:
            values = _quantise(values, resolutions)
        motor_indices = [self._robot.joints.index(joint) for joint in self._inputs.get(signal_name, ())]
        return values[:, as_index(motor_indices)]


class SegwaySensors:
    """Direct measurement of the Segway model's state, as `compute_segway_state` defines it."""

    def __init__(self, robot: Robot, settings: SegwaySettings) -> None:
        assert robot.segway
        self._robot, self._is_quantised = robot, settings.quantisation
        # The change in forward velocity and in yaw rate for one encoder count of one wheel.
        rim_resolution_m_s = robot.motors[0].velocity_step_rad_s * robot.segway.wheel_radius_m
        self._velocity_resolutions = [rim_resolution_m_s / 2, rim_resolution_m_s / robot.segway.track_m]
        self.hyperparameter_values: dict[str, Any] = {
            "segway.pitch_offset_rad": settings.pitch_offset_rad,
            "segway.measurement_noise": [settings.measurement_noise],
        }
        self._constants = Hyperparameters.from_values(self.hyperparameter_values)

    def sample_biases(self, sampler: RandomSampler, hyperparameters: Hyperparameters | None = None) -> Signals:
        """Return the bias of the measured state, which is zero except for the lean."""
        hyperparameters = hyperparameters or self._constants
        lean_bias_rad = sampler.sample_normal(1, hyperparameters["segway.pitch_offset_rad"])
        return {"state": lean_bias_rad * to_float32([[0, 0, 0, 1]])}

    def read_signals(
        self,
        biases: Signals,
        robot_state: RobotState,
        sampler: RandomSampler,
        ground: Ground | None = None,
        hyperparameters: Hyperparameters | None = None,
    ) -> Signals:
        """Return one noisy reading of `segway_state`."""
        hyperparameters = hyperparameters or self._constants
        true_state = compute_segway_state(self._robot, robot_state)
        noise = sampler.sample_normal(true_state.shape[1], 1.0) * hyperparameters["segway.measurement_noise"]
        state = true_state + biases["state"] + noise
        if self._is_quantised:
            state = state.at[:, ::2].set(_quantise(state[:, ::2], self._velocity_resolutions))
        return {"segway_state": state}
