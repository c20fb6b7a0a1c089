"""Detects frozen, mis-scaled and inconsistent sensors in a sliding window of readings.

export/templates/sensor_monitor.c.jinja is the same algorithm in C, and takes its constants from `SensorMonitor`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.core.morphology import Morphology
from surefoot.errors import ConfigError, format_unknown_name
from surefoot.runtime.guards import Fault, Guards
from surefoot.runtime.hardware import JOINT_SIGNALS, MotorCommand, compute_gravity
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.reading_buffer import ReadingBuffer
from surefoot.runtime.signals import SCAN_SIGNALS

_SAMPLES_PER_WINDOW = 10
# Motion in this final fraction of the window is not evidence: a sensor may not have responded to it yet.
_RESPONSE_FRACTION = 0.3
_ROUNDING_TOLERANCE = 1e-6

_MAX_GYRO_RAD_S = 12.0
_MAX_GYRO_PER_TRAINED_YAW_RATE = 3
_ACCELERATION_RANGE_M_S2 = (3.0, 60.0)
_MAX_SCAN_PER_STANCE_HEIGHT = 10.0
_MAX_RAY_FRACTION = 1.05

# The four trajectories of a channel.
_MEASURED, _INTEGRATED, _DIFFERENCE, _SUM = range(4)
# The channels that follow the joints' channels: three axes of gravity, then yaw.
_ATTITUDE_CHANNEL_NAMES = ["gravity and angular_velocity"] * 3 + ["the wheels' joint_velocity and angular_velocity"]
_YAW_CHANNEL = -1
# Maps the flattened outer product of gravity and the gyro to the rates of those channels, in one operation. In the body
# frame, d(gravity)/dt = gravity × gyro, and the yaw rate is −gravity · gyro.
_OUTER_PRODUCT_TO_RATES = np.array([[*np.cross(a, b), -np.dot(a, b)] for a in np.eye(3) for b in np.eye(3)])


def _compute_norm_limits(
    metadata: Mapping[str, Any], signal_sizes: Mapping[str, int], max_speed_m_s: float
) -> dict[str, tuple[float, float]]:
    """Return the plausible range of the Euclidean norm of each signal in `signal_sizes` that has one."""
    max_yaw_rate_rad_s = max(map(abs, metadata["ranges"]["command"].get("yaw_rate", (0,))))
    max_height_m = _MAX_SCAN_PER_STANCE_HEIGHT * metadata["stance"]["height"]
    limits = {
        "angular_velocity": (0.0, max(_MAX_GYRO_RAD_S, _MAX_GYRO_PER_TRAINED_YAW_RATE * max_yaw_rate_rad_s)),
        "acceleration": _ACCELERATION_RANGE_M_S2,
        "linear_velocity": (0.0, max_speed_m_s),
        "height_scan": (0.0, max_height_m * math.sqrt(signal_sizes.get("height_scan", 0))),
        "ray_fraction": (0.0, _MAX_RAY_FRACTION * math.sqrt(signal_sizes.get("ray_fraction", 0))),
    }
    return {name: bounds for name, bounds in limits.items() if name in signal_sizes}


class SensorMonitor:
    """Samples `readings`, and checks the latest window twice in each `guards.sensor_window_s`.

    A constant reading alone is not a fault: a noise-free encoder at rest repeats its count for minutes. A reading is
    frozen only if there is evidence that it should have changed.

    A *channel* is an angle that is measured in two ways: directly, and as the integral of a rate. The channels are
    each joint, each axis of gravity against the gyro, and the yaw from wheel odometry against the gyro. A channel's
    *travel* is its peak-to-peak change within the window.

    `metadata` and `morphology` are the controller file's, `max_speed_m_s` is the maximum plausible base speed, and
    `on_stand` states that the base is fixed to a test stand. The robot is *driving* while a controller runs and the
    base is not fixed.
    """

    MIN_NOISE_SCORE = 0.45
    """The noise score above which a reading counts as noisy. The score is the mean fraction of samples that are a
    peak between two unequal neighbours. White noise scores 2/3; smooth motion and one-count dither score about 0."""
    MIN_NOISE_FILTER_GAIN = 0.05
    """The lower bound on the weight of the latest check in the noise score."""
    MIN_NOISE_CHECKS = 10
    """The number of checks before the noise score is valid."""
    MIN_NOISY_REPEATS = 8
    """The number of repeated values in noisy readings that is too large to occur by chance."""
    TORQUE_STEP_FRACTION = 0.3
    """A sustained torque change of this fraction of a motor's limit overcomes static friction."""
    LEG_TRAVEL_RAD = 0.1
    """A leg joint with this much travel moves the base."""
    MAX_REST_RAD_S = 0.03
    """The maximum velocity that a driver may report at rest, as some encodings cannot represent zero."""
    MIN_ROLLING_TRAVEL_RAD = 0.3
    """A balancing robot's wheel cannot stop immediately after this much travel."""
    MIN_ROLLING_GRAVITY_CHANGE = 0.08
    """A balancing robot's wheel cannot stay still while the gravity vector changes by this much."""
    END_STOP_RAD = 0.05
    """A joint within this distance of its limit may be resting against an end stop."""
    MAX_TRAVEL_RATIO = 1.5
    """The maximum ratio between a channel's measured and integrated travel, before its tolerance is added."""
    MAX_MISMATCH_COUNT = 4
    """A channel is faulty once its failed checks outnumber its passed checks by this count."""
    MAX_YAW_MISMATCH_COUNT = 8
    """The same count for the yaw channel, which fails several consecutive checks when a wheel slips."""
    JITTER_ERROR_FRACTION = 0.25
    """The error that jitter in the readings' latency can cause, as a fraction of a channel's travel."""
    MAX_JUMP_PER_TOLERANCE = 6.0
    """A leg joint's mismatch of this multiple of its tolerance is an immediate fault."""
    MAX_ORIENTATION_ERROR = 0.3
    """The maximum distance between `gravity` and the gravity vector that `orientation` implies."""

    def __init__(
        self,
        metadata: Mapping[str, Any],
        morphology: Morphology,
        readings: ReadingBuffer,
        motors: MotorGroup,
        guards: Guards,
        max_speed_m_s: float,
        on_stand: bool = False,
    ) -> None:
        self._readings = readings
        self._motors = motors
        self._balances_on_wheels = morphology.balances_on_wheels
        self._on_stand = on_stand
        self._joint_count = len(motors.is_wheel)
        self._indices = readings.split_signals(np.arange(len(readings.names)))
        self._position_indices = self._indices["joint_position"]
        self._velocity_indices = self._indices["joint_velocity"]

        self._configure_window(guards, metadata["period"])
        self._configure_signals(metadata, guards, max_speed_m_s)
        self._configure_channels(metadata, guards)

        self._samples = np.zeros((self.sample_count, len(readings.names)))
        self._sample_times_us = np.zeros(self.sample_count, np.int64)
        self._trajectories_rad = np.zeros((4, self.sample_count, len(self.tolerance_rad)))
        self.reset()

    def _configure_window(self, guards: Guards, period_s: float) -> None:
        self.decimation = max(1, int(guards.sensor_window_s / _SAMPLES_PER_WINDOW / period_s + _ROUNDING_TOLERANCE))
        """The number of ticks between samples."""
        interval_count = max(2, int(guards.sensor_window_s / (self.decimation * period_s) + _ROUNDING_TOLERANCE))
        self.sample_count = interval_count + 1
        self.stride = interval_count // 2
        """The number of samples between checks."""
        response_count = math.ceil(_RESPONSE_FRACTION * interval_count - _ROUNDING_TOLERANCE)
        self.leading_sample_count = max(2, self.sample_count - response_count)
        """The number of samples, from the start of the window, whose motion counts as evidence."""
        check_period_s = self.stride * self.decimation * period_s
        self.wheel_timeout_checks = math.ceil(guards.wheel_timeout_s / check_period_s - _ROUNDING_TOLERANCE)

    def _configure_signals(self, metadata: Mapping[str, Any], guards: Guards, max_speed_m_s: float) -> None:
        readings = self._readings
        non_joint_signals = [name for name in readings.elements if name not in JOINT_SIGNALS]
        for name in guards.constant_signals:
            if name not in non_joint_signals:
                raise ConfigError(format_unknown_name("signal for constant_signals", name, non_joint_signals))
        self._varying_signals = [name for name in readings.elements if name not in guards.constant_signals]
        self.norm_limits = _compute_norm_limits(metadata, readings.sizes, max_speed_m_s)
        self._norm_masks = np.array(
            [np.isin(range(len(readings.names)), self._indices[name]) for name in self.norm_limits], float
        ).T
        self._squared_norm_limits = np.square(list(self.norm_limits.values())).T
        self._scan_missing_value = metadata.get("scan_missing")

    def _configure_channels(self, metadata: Mapping[str, Any], guards: Guards) -> None:
        joints, is_wheel = self._readings.elements["joint_position"], self._motors.is_wheel
        self._channel_names = [f"joint_position and joint_velocity of {joint}" for joint in joints]
        self._channel_names += _ATTITUDE_CHANNEL_NAMES
        self._angle_indices = np.append(self._position_indices, self._indices["gravity"])
        self.yaw_per_wheel = np.array([metadata.get("yaw_per_wheel", {}).get(joint, 0.0) for joint in joints])
        self._has_odometry = bool(self.yaw_per_wheel.any()) and not self._on_stand

        joint_tolerance_rad = np.where(is_wheel, guards.wheel_tolerance_rad, guards.leg_tolerance_rad)
        self.tolerance_rad = np.append(joint_tolerance_rad, np.full(4, guards.attitude_tolerance_rad))
        leg_jump_rad = np.where(is_wheel, np.inf, self.MAX_JUMP_PER_TOLERANCE * joint_tolerance_rad)
        self._max_jump_rad = np.append(leg_jump_rad, np.full(4, np.inf))
        self._min_wrap_rad = np.append(np.where(is_wheel, joint_tolerance_rad, np.inf), np.full(3, np.inf))
        self._max_mismatch_count = np.full(len(self.tolerance_rad), self.MAX_MISMATCH_COUNT)
        self._max_mismatch_count[_YAW_CHANNEL] = self.MAX_YAW_MISMATCH_COUNT

    def reset(self) -> None:
        """Discard all samples and statistics."""
        self._commands: list[MotorCommand] = []
        self._tick_count = 0
        self._check_count = 0
        self._noise_score = np.zeros(len(self._readings.names))
        self._mismatch_count = np.zeros(len(self.tolerance_rad), int)
        # For each encoder of a balancing robot: its travel at the last two checks, the number of consecutive checks
        # for which it has been constant, and the gravity vector before those checks.
        self._past_travel_rad = np.zeros((2, self._joint_count))
        self._constant_count = np.zeros(self._joint_count, int)
        self._reference_gravity = np.zeros((self._joint_count, 3))
        self.faulty_signal = ""
        """The names of the readings that caused the latest fault."""

    def update(self, now_us: int, command: MotorCommand, is_new_reading: bool, is_running: bool) -> Fault | None:
        """Sample the readings, which must be finite, and return any fault. Call it at every tick.

        `command` is the one that the motors were following. `is_running` is false during arming.
        """
        self._tick_count += 1
        if self._tick_count < self.decimation or not is_new_reading:
            return None
        self._tick_count = 0
        row = len(self._commands)
        self._samples[row] = self._readings.values
        self._sample_times_us[row] = now_us
        self._commands.append(command)
        if len(self._commands) < self.sample_count:
            return None
        fault = self._check_window(is_free_running=is_running and not self._on_stand)
        self._samples[: -self.stride] = self._samples[self.stride :]
        self._sample_times_us[: -self.stride] = self._sample_times_us[self.stride :]
        del self._commands[: self.stride]
        return fault

    def _check_window(self, is_free_running: bool) -> Fault | None:
        changes = self._samples[1:] - self._samples[:-1]
        travel_rad = self._integrate_channels(changes)
        is_constant = ~changes.any(axis=0)
        if is_constant.any() and (name := self._find_frozen_reading(is_constant, travel_rad, is_free_running)):
            fault = Fault.FROZEN
        elif name := self._find_out_of_range_signal():
            fault = Fault.OUT_OF_RANGE
        elif name := self._find_mismatched_signals(travel_rad, is_free_running):
            fault = Fault.MISMATCH
        else:
            fault = None
        self.faulty_signal = name
        self._update_noise_score(changes)
        if self._balances_on_wheels:
            self._update_encoder_history(is_constant, travel_rad, is_free_running)
        return fault

    def _integrate_channels(self, changes: np.ndarray) -> np.ndarray:
        """Update the four trajectories of each channel, and return their travel, shape (4, channels)."""
        samples, trajectories_rad = self._samples, self._trajectories_rad
        gravity = samples.take(self._indices["gravity"], axis=1)
        gyro_rad_s = samples.take(self._indices["angular_velocity"], axis=1)
        outer_products = (gravity[:, :, None] * gyro_rad_s[:, None, :]).reshape(-1, 9)
        joint_rates_rad_s = samples.take(self._velocity_indices, axis=1)
        rates_rad_s = np.concatenate([joint_rates_rad_s, outer_products @ _OUTER_PRODUCT_TO_RATES], axis=1)
        half_intervals_s = 0.5e-6 * (self._sample_times_us[1:] - self._sample_times_us[:-1])
        integrated_rad = (rates_rad_s[1:] + rates_rad_s[:-1]) * half_intervals_s[:, None]
        measured_rad = changes.take(self._angle_indices, axis=1)
        error_rad = measured_rad - integrated_rad[:, :_YAW_CHANNEL]
        # A wheel's angle may wrap, at a period that depends on its gear. Unlike a fault, that error does not persist.
        if (is_wrap := np.abs(error_rad) > self._min_wrap_rad).any():
            is_wrap[1:] &= error_rad[:-1] * np.sign(error_rad[1:]) < self._min_wrap_rad / 2
            measured_rad = np.where(is_wrap, integrated_rad[:, :_YAW_CHANNEL], measured_rad)

        measured, integrated = trajectories_rad[_MEASURED], trajectories_rad[_INTEGRATED]
        measured[1:, :_YAW_CHANNEL] = measured_rad.cumsum(axis=0)
        integrated[1:] = integrated_rad.cumsum(axis=0)
        measured[:, _YAW_CHANNEL] = integrated[:, : self._joint_count] @ self.yaw_per_wheel
        trajectories_rad[_DIFFERENCE] = measured - integrated
        trajectories_rad[_SUM] = measured + integrated
        return np.asarray(trajectories_rad.max(axis=1) - trajectories_rad.min(axis=1))

    def _detect_torque_steps(self) -> np.ndarray:
        """Return whether each motor's commanded torque changed between the halves of the leading samples.

        The halves' means are compared, because a policy's jitter from tick to tick may not move a loaded joint.
        """
        positions_rad = self._samples[: self.leading_sample_count, self._position_indices]
        torques_nm = np.array(
            [
                command.kp * (command.position_rad - position_rad)
                + command.kd * command.velocity_rad_s
                + command.torque_nm
                for command, position_rad in zip(self._commands, positions_rad, strict=False)
            ]
        )
        half_count = self.leading_sample_count // 2
        step_nm = np.abs(torques_nm[-half_count:].mean(axis=0) - torques_nm[:half_count].mean(axis=0))
        return np.asarray(step_nm > self.TORQUE_STEP_FRACTION * self._motors.full_limit_nm)

    def _find_frozen_reading(self, is_constant: np.ndarray, travel_rad: np.ndarray, is_free_running: bool) -> str:
        """Return the name of a signal, element or encoder that is constant despite evidence of motion, or ""."""
        is_wheel, latest = self._motors.is_wheel, self._samples[-1]
        leading_travel_rad = np.ptp(self._trajectories_rad[:, : self.leading_sample_count], axis=1)
        has_torque_step = self._detect_torque_steps()
        has_leg_travel = (leading_travel_rad[_MEASURED, : self._joint_count] > self.LEG_TRAVEL_RAD)[~is_wheel]
        is_stepping = is_free_running and bool(has_leg_travel.any())
        is_balancing = is_free_running and self._balances_on_wheels
        is_moving = is_stepping or (is_balancing and bool(has_torque_step[is_wheel].any()))
        is_noisy = (self._noise_score > self.MIN_NOISE_SCORE) & (self._check_count >= self.MIN_NOISE_CHECKS)
        noisy_repeats = is_noisy * (self.sample_count - 1)
        if name := self._find_frozen_signal(is_constant, noisy_repeats, is_moving, is_balancing):
            return name

        positions, velocities = self._position_indices, self._velocity_indices
        min_travel_rad = np.minimum(travel_rad[_MEASURED], travel_rad[_INTEGRATED])
        max_error_rad = self.tolerance_rad + self.JITTER_ERROR_FRACTION * min_travel_rad
        has_integration_error = leading_travel_rad[_DIFFERENCE] > max_error_rad
        has_improbable_repeats = noisy_repeats[positions] + noisy_repeats[velocities] >= self.MIN_NOISY_REPEATS
        has_nonzero_velocity = np.abs(latest[velocities]) > self.MAX_REST_RAD_S
        is_clear_of_stops = np.abs(latest[positions] - self._motors.range_rad).min(axis=0) > self.END_STOP_RAD
        expects_change = (has_improbable_repeats & (latest[velocities] != 0)) | (is_stepping & has_nonzero_velocity)
        expects_change |= is_clear_of_stops & has_torque_step
        if is_balancing:
            expects_rolling = self._detect_rolling_evidence(has_yaw_error=has_integration_error[_YAW_CHANNEL])
            expects_change |= is_wheel & (has_improbable_repeats | has_nonzero_velocity | expects_rolling)
        is_frozen = is_constant[positions] & is_constant[velocities] & expects_change
        is_frozen |= (is_constant[positions] | is_constant[velocities]) & has_integration_error[: self._joint_count]
        return self._channel_names[is_frozen.argmax()] if is_frozen.any() else ""

    def _find_frozen_signal(
        self, is_constant: np.ndarray, noisy_repeats: np.ndarray, is_moving: bool, is_balancing: bool
    ) -> str:
        """Return the name of a frozen signal or element, or "". The arrays have an entry for each reading."""
        for name in self._varying_signals:
            indices = self._indices[name]
            if is_constant[indices].all():
                # Some IMUs report exact zeros at rest. The caller has further evidence of motion for the joints.
                is_joint = name in JOINT_SIGNALS
                is_zero_allowed = not self._samples[-1, indices].any() and (is_joint or not is_balancing)
                has_improbable_repeats = noisy_repeats[indices].sum() >= self.MIN_NOISY_REPEATS and not is_zero_allowed
                if has_improbable_repeats or (is_moving and not is_joint):
                    return name
            # A single ray repeats its value for as long as it hits nothing.
            if is_moving and name not in SCAN_SIGNALS:
                frozen_indices = indices[is_constant[indices] & (noisy_repeats[indices] >= self.MIN_NOISY_REPEATS)]
                if len(frozen_indices):
                    return self._readings.names[frozen_indices[0]]
        return ""

    def _detect_rolling_evidence(self, has_yaw_error: bool) -> np.ndarray:
        """Return whether each joint, if it is a wheel of a balancing robot, should be turning.

        With frozen wheel speeds such a robot accelerates without bound, and its torque may rise too slowly to count
        as a step.
        """
        gravity_change = np.linalg.norm(self._samples[-1, self._indices["gravity"]] - self._reference_gravity, axis=1)
        has_tilted = (self._constant_count > 0) & (gravity_change > self.MIN_ROLLING_GRAVITY_CHANGE)
        was_rolling = self._past_travel_rad[0] > self.MIN_ROLLING_TRAVEL_RAD
        has_timed_out = (self._constant_count[self._motors.is_wheel] >= self.wheel_timeout_checks).all()
        return np.asarray(has_tilted | was_rolling | (has_timed_out or (self._has_odometry and has_yaw_error)))

    def _find_out_of_range_signal(self) -> str:
        """Return the name of a signal whose norm is implausible at every sample, or ""."""
        samples = self._samples
        if self._scan_missing_value is not None:
            samples = np.where(samples == self._scan_missing_value, 0.0, samples)
        squared_norms = np.square(samples) @ self._norm_masks
        low, high = self._squared_norm_limits
        is_out_of_range = ((squared_norms < low) | (squared_norms > high)).all(axis=0)
        return list(self.norm_limits)[is_out_of_range.argmax()] if is_out_of_range.any() else ""

    def _find_mismatched_signals(self, travel_rad: np.ndarray, is_free_running: bool) -> str:
        """Return the names of two signals that disagree in magnitude or sign, or "".

        Travel is compared, and not values, because it is insensitive to the lag of a sensor's filter.
        """
        signals = self._readings.signals
        if "orientation" in signals:
            error = math.dist(compute_gravity(signals["orientation"].tolist()), signals["gravity"].tolist())
            if error > self.MAX_ORIENTATION_ERROR:
                return "orientation and gravity"
        # Measured against integrated, the reverse, and their difference against their sum, which tests the sign.
        reference_rad = travel_rad[[_INTEGRATED, _MEASURED, _SUM]]
        excess_rad = (travel_rad[:_SUM] - self.MAX_TRAVEL_RATIO * reference_rad).max(axis=0)
        if not (is_free_running and self._has_odometry):
            excess_rad[_YAW_CHANNEL] = 0
        is_mismatched = excess_rad > self.tolerance_rad
        self._mismatch_count = np.maximum(self._mismatch_count + np.where(is_mismatched, 1, -1), 0)
        is_faulty = (self._mismatch_count >= self._max_mismatch_count) | (excess_rad > self._max_jump_rad)
        return self._channel_names[is_faulty.argmax()] if is_faulty.any() else ""

    def _update_noise_score(self, changes: np.ndarray) -> None:
        """Update the noise score from the oldest samples only, so that the start of a freeze does not lower it."""
        before, after = changes[: self.stride], changes[1 : self.stride + 1]
        peak_count = ((before * after < 0) & (before != -after)).sum(axis=0)
        self._check_count += 1
        filter_gain = max(1 / self._check_count, self.MIN_NOISE_FILTER_GAIN)
        self._noise_score += filter_gain * (peak_count / self.stride - self._noise_score)

    def _update_encoder_history(self, is_constant: np.ndarray, travel_rad: np.ndarray, is_free_running: bool) -> None:
        is_encoder_constant = (
            is_constant[self._position_indices] & is_constant[self._velocity_indices] & is_free_running
        )
        self._constant_count = is_encoder_constant * (self._constant_count + 1)
        self._reference_gravity[~is_encoder_constant] = self._samples[-1, self._indices["gravity"]]
        self._past_travel_rad[0] = self._past_travel_rad[1]
        self._past_travel_rad[1] = travel_rad[_MEASURED, : self._joint_count]
