"""Multiple shooting: simulates every log segment from its own initial state, under the logged commands."""

from collections.abc import Sequence

import mujoco
import numpy as np

from surefoot.evaluation.conditions import NOISE
from surefoot.identification.parameters import Parameter, ParameterMapper
from surefoot.identification.segments import Segment
from surefoot.physics.engines.fixed_base_engine import FixedBaseEngine
from surefoot.physics.initial_state import InitialState, JointLayout
from surefoot.physics.settings import PhysicsSettings
from surefoot.robots import Robot
from surefoot.runtime.signals import UNITS
from surefoot.sensors.state_estimation import StateEstimator

TIMESTEP_S = 0.002

# The default tolerance would add noise to finite differences.
_SOLVER_TOLERANCE = 1e-9
# Prior standard deviations of the contact states that no sensor measures.
_PENETRATION_STD_M, _ROLL_STD_RAD, _SLIP_STD_M_S = 0.002, 0.006, 0.1
# The indices of the height and the roll among the degrees of freedom of the base's free joint.
_HEIGHT_DOF, _ROLL_DOF = 2, 3
# The columns of `Segment.readings`. The joint positions and then the joint velocities follow them.
_GRAVITY_X, _GRAVITY_Y, _GYRO_X, _GYRO_Y, _GYRO_Z = _IMU_COLUMNS = range(5)


class SegmentSimulator:
    """Predicts the readings of all segments in parallel, with one world for each.

    A segment's initial state is estimated from its first readings, which are noisy. The state therefore has offsets
    that are fitted too. Each offset corrects one reading or one contact state, in units of its standard deviation.

    Attributes:
        channels: The name and the unit of each compared reading. The wheel angles are not compared.
        noise_std: The nominal noise of each channel.
        measured: The readings after the first, shape (segments, samples, channels).
        time_s: The log time of those readings, shape (segments, samples).
        offset_count: The number of offsets of each initial state.
        offset_channels: The index in `channels` of the reading that each of the leading offsets corrects.
    """

    def __init__(
        self, robot: Robot, segments: Sequence[Segment], parameters: Sequence[Parameter], timestep_s: float = TIMESTEP_S
    ) -> None:
        self._robot, self._segments, self._timestep_s = robot, segments, timestep_s
        self._model = robot.build_spec().compile()
        self._layout, self._estimator = JointLayout(robot, self._model), StateEstimator(robot)
        self._engine = FixedBaseEngine(robot, len(segments), PhysicsSettings(timestep_s=timestep_s), _SOLVER_TOLERANCE)
        kp, kd, limit_nm = map(np.array, zip(*(segment.gains for segment in segments), strict=True))
        if robot.has_servos:  # they ignore the commanded values
            gains = np.transpose([(motor.kp, motor.kd, motor.limit_nm) for motor in robot.motors])
            kp, kd, limit_nm = np.repeat(gains[:, None], len(segments), axis=1)
        self._engine.set_motor_gains(kp, kd, limit_nm)
        self._is_position_controlled = kp > 0
        self._is_on_stand = np.array([segment.is_on_stand for segment in segments])
        self._mapper = ParameterMapper(robot, parameters, self._engine.get_parameters(), self._is_on_stand)
        self._sample_steps = np.array([segment.time_s for segment in segments]) / timestep_s
        self._step_count = int(self._sample_steps.max()) + 2
        self._targets_by_latency: dict[float, np.ndarray] = {}

        signals = [
            ("gravity", "xy", NOISE.gravity),
            ("angular_velocity", "xyz", NOISE.angular_velocity_rad_s),
            ("joint_position", robot.joints, NOISE.joint_position_rad),
            ("joint_velocity", robot.joints, NOISE.joint_velocity_rad_s),
        ]
        labels = [(f"{name}.{element}", UNITS.get(name, "")) for name, elements, _ in signals for element in elements]
        self._reading_std = np.array([std for _, elements, std in signals for _ in elements])
        excluded_columns = [len(_IMU_COLUMNS) + index for index in robot.wheel_motor_indices]
        if robot.has_servos:  # their logged velocity is a difference of positions, and lags
            excluded_columns += range(len(labels) - len(robot.joints), len(labels))
        self._channel_columns = np.delete(np.arange(len(labels)), excluded_columns)
        self.channels = [labels[column] for column in self._channel_columns]
        self.noise_std = self._reading_std[self._channel_columns]
        self.measured = np.array([segment.readings[1:, self._channel_columns] for segment in segments])
        self.time_s = np.array([segment.start_s + segment.time_s for segment in segments])

        # With both wheels on the ground, the other readings determine the roll, the roll rate and the yaw rate.
        dependent_columns = [] if robot.morphology.has_gait else [_GRAVITY_Y, _GYRO_X, _GYRO_Z]
        self._offset_columns = np.setdiff1d(self._channel_columns, dependent_columns)
        self.offset_channels = np.searchsorted(self._channel_columns, self._offset_columns)
        self._initial_qpos, self._initial_qvel, self._offset_jacobians = map(
            np.array, zip(*map(self._linearise_initial_state, segments), strict=True)
        )
        self.offset_count = self._offset_jacobians.shape[-1]

    def _linearise_initial_state(self, segment: Segment) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the estimated `qpos` and `qvel`, and their Jacobian with respect to the offsets, (2 nv, offsets)."""
        dof_count, readings, is_on_ground = self._model.nv, segment.readings[0].copy(), not segment.is_on_stand
        if segment.is_on_stand:
            readings[_IMU_COLUMNS] = *segment.readings[:, [_GRAVITY_X, _GRAVITY_Y]].mean(axis=0), 0, 0, 0
        qpos, qvel = self._estimator.estimate_state(readings, is_on_ground, segment.is_upside_down)

        if self._robot.morphology.has_gait:
            contact_state_stds = dict.fromkeys(range(dof_count, dof_count + 3), _SLIP_STD_M_S)
        else:
            contact_state_stds = {_ROLL_DOF: _ROLL_STD_RAD}
        contact_state_stds[_HEIGHT_DOF] = _PENETRATION_STD_M
        derivatives = np.zeros((len(self._offset_columns) + len(contact_state_stds), 2 * dof_count))
        for offset_index, column in enumerate(self._offset_columns):
            if segment.is_on_stand and column in (_GYRO_X, _GYRO_Y, _GYRO_Z):
                continue
            perturbed = readings.copy()
            perturbed[column] += self._reading_std[column]
            next_qpos, next_qvel = self._estimator.estimate_state(perturbed, is_on_ground, segment.is_upside_down)
            mujoco.mj_differentiatePos(self._model, derivatives[offset_index, :dof_count], 1.0, qpos, next_qpos)
            derivatives[offset_index, dof_count:] = next_qvel - qvel
        if is_on_ground:
            for offset_index, (state_index, std) in enumerate(contact_state_stds.items(), len(self._offset_columns)):
                derivatives[offset_index, state_index] = std
        return qpos, qvel, derivatives.T

    def _compute_initial_state(self, offsets: np.ndarray, reading_bias: np.ndarray) -> InitialState:
        """Return the initial states with `offsets` applied, and with the sensor bias removed from their readings."""
        bias_offsets = np.zeros(self.offset_count)
        bias_offsets[: len(self._offset_columns)] = (reading_bias / self._reading_std)[self._offset_columns]
        changes = np.einsum("sio,so->si", self._offset_jacobians, offsets - bias_offsets)
        qpos, dof_count = self._initial_qpos.copy(), self._model.nv
        for segment_qpos, change in zip(qpos, changes, strict=True):
            mujoco.mj_integratePos(self._model, segment_qpos, change[:dof_count], 1.0)
        return self._layout.to_initial_state(qpos, self._initial_qvel + changes[:, dof_count:])

    def _get_delayed_targets(self, latency_s: float) -> np.ndarray:
        """Return the position targets, shape (segments, steps, motors). The last two latencies are cached."""
        if latency_s not in self._targets_by_latency:
            step_edges_s = self._timestep_s * np.arange(self._step_count + 1) - latency_s
            targets = np.array([segment.compute_mean_targets(step_edges_s) for segment in self._segments])
            self._targets_by_latency = dict([*list(self._targets_by_latency.items())[-1:], (latency_s, targets)])
        return self._targets_by_latency[latency_s]

    def _interpolate_at_samples(self, trajectories: np.ndarray) -> np.ndarray:
        """Resample (segments, steps, n) at the times of the readings. Row 0 is the state after the first step."""
        lower_index = np.maximum(self._sample_steps - 1, 0).astype(int)[..., None]
        weight = self._sample_steps[..., None] - 1 - lower_index
        lower, upper = (np.take_along_axis(trajectories, index, 1) for index in (lower_index, lower_index + 1))
        return np.asarray((1 - weight) * lower + weight * upper)

    def simulate_readings(self, parameter_values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the predicted readings in the shape of `measured`. `offsets` has shape (segments, offset_count)."""
        plant = self._mapper.map_values(parameter_values)
        self._engine.set_parameters(plant.dynamics)
        velocity_bias = np.zeros_like(plant.encoder_offset_rad)
        reading_bias = np.hstack([plant.tilt_bias_rad, plant.gyro_bias_rad_s, plant.encoder_offset_rad, velocity_bias])
        # A position loop acts on the encoder's reading, which includes its offset.
        target_offset_rad = self._is_position_controlled[:, None] * plant.encoder_offset_rad
        states = self._engine.simulate_trajectories(
            self._compute_initial_state(offsets, reading_bias),
            self._is_on_stand,
            self._get_delayed_targets(plant.latency_s) - target_offset_rad,
        )
        w, x, y, z = np.moveaxis(self._interpolate_at_samples(states.orientation), -1, 0)
        gravity_xy = [2 * (w * y - x * z), -2 * (w * x + y * z)]
        other_signals = states.body_angular_velocity_rad_s, states.joint_position_rad, states.joint_velocity_rad_s
        readings = np.dstack([*gravity_xy, *map(self._interpolate_at_samples, other_signals)])
        return np.asarray((readings + reading_bias)[..., self._channel_columns])
