"""Low-pass filtered detectors of a robot that has been lifted, and of one that has come to a standstill."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.runtime.guards import Guards
from surefoot.runtime.hardware import MotorCommand
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.reading_buffer import ReadingBuffer

_MAX_STANDSTILL_WHEEL_SPEED_M_S = 0.1  # angular speed × radius
_MAX_STANDSTILL_JOINT_RAD_S = 1.0  # for leg joints, and for wheels of unknown radius
_SPEED_TIME_CONSTANT_S = 0.3


class LiftDetector:
    """Estimates the load, the fraction of the robot's weight that its legs carry, from the commanded torques.

    The linear load model is the `load` entry of the controller file's `metadata`. The detector is disabled if there
    is none, if `guards.least_load` is 0, or if the robot is `on_stand`.
    """

    def __init__(
        self, metadata: Mapping[str, Any], readings: ReadingBuffer, guards: Guards, on_stand: bool = False
    ) -> None:
        self._readings = readings
        self._min_load = guards.least_load
        self._is_enabled = bool(metadata.get("load") and guards.least_load and not on_stand)
        load_model = metadata["load"] if self._is_enabled else {"per_torque": {}, "offset": 1.0}
        joints = readings.elements["joint_position"]
        self.load_per_nm = np.array([load_model["per_torque"].get(joint, 0.0) for joint in joints])
        self.load_offset: float = load_model["offset"]
        self.filter_gain: float = min(metadata["period"] / guards.load_smoothing_s, 1.0)
        self._cache_coefficients(np.zeros(len(joints)), np.zeros(len(joints)))
        self.reset()

    def reset(self) -> None:
        """Set the filtered load to the robot's full weight."""
        self._load = 1.0

    def _cache_coefficients(self, kp: np.ndarray, kd: np.ndarray) -> None:
        """Fold the PD gains, which rarely change, into the coefficients of the load model."""
        self._kp, self._kd = kp, kd
        self._load_per_target = self.load_per_nm * kp
        self._load_per_reading = np.zeros(len(self._readings.values))
        coefficients = self._readings.split_signals(self._load_per_reading)
        coefficients["joint_position"][:] = -self.load_per_nm * kp
        coefficients["joint_velocity"][:] = -self.load_per_nm * kd

    def update(self, command: MotorCommand) -> bool:
        """Advance the filter by one tick under the active `command`, and return whether the robot is lifted."""
        if not self._is_enabled:
            return False
        if command.kp is not self._kp or command.kd is not self._kd:
            self._cache_coefficients(command.kp, command.kd)
        load = (
            self._load_per_target.dot(command.position_rad)
            + self.load_per_nm.dot(command.torque_nm)
            + self._load_per_reading.dot(self._readings.values)
        )
        self._load += self.filter_gain * (self.load_offset + float(load) - self._load)
        return self._load < self._min_load


class StandstillDetector:
    """Compares each joint's filtered speed with a threshold. `update` is called once every `period_s`."""

    def __init__(self, readings: ReadingBuffer, motors: MotorGroup, period_s: float) -> None:
        self._velocity_rad_s = readings.signals["joint_velocity"]
        self._is_wheel = motors.is_wheel
        self.max_speed_rad_s = np.where(
            np.isnan(motors.radius_m), _MAX_STANDSTILL_JOINT_RAD_S, _MAX_STANDSTILL_WHEEL_SPEED_M_S / motors.radius_m
        )
        self.filter_gain = min(period_s / _SPEED_TIME_CONSTANT_S, 1.0)
        self.reset()

    def _get_speed_rad_s(self) -> np.ndarray:
        """Return signed wheel speeds, so that balancing oscillations average out, and unsigned leg joint speeds."""
        velocity_rad_s = self._velocity_rad_s.astype(float)
        return np.where(self._is_wheel, velocity_rad_s, np.abs(velocity_rad_s))

    def reset(self) -> None:
        """Initialise the filter with the current readings."""
        self._mean_speed_rad_s = self._get_speed_rad_s()

    def update(self) -> bool:
        """Advance the filter by one tick, and return whether every joint is below its threshold."""
        self._mean_speed_rad_s += self.filter_gain * (self._get_speed_rad_s() - self._mean_speed_rad_s)
        return bool((np.abs(self._mean_speed_rad_s) < self.max_speed_rad_s).all())
