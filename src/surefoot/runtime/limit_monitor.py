"""The guards that compare a single tick's readings with fixed limits."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.core.morphology import Morphology
from surefoot.runtime.guards import Fault, Guards
from surefoot.runtime.hardware import is_unit_vector
from surefoot.runtime.motors import MotorGroup
from surefoot.runtime.reading_buffer import ReadingBuffer
from surefoot.runtime.signals import SCAN_SIGNALS

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FINITE_RANGE = (-_FLOAT32_MAX, _FLOAT32_MAX)
_MAX_STAND_ROTATION_RAD_S = 1.0
_MIN_REFERENCE_SPEED_M_S = 1.0
_HELD_RANGE_RAD = 0.2


def _widen_range(bounds: np.ndarray, margin: float) -> np.ndarray:
    """Return `bounds`, shape (2, n), with `margin` subtracted from the lower row and added to the upper row."""
    return bounds + np.array([[-margin], [margin]])


def _collect_joint_ranges_rad(metadata: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """Return the trained range of each joint. A position motor that the policy does not read is held at its stance."""
    ranges_rad = dict(metadata["ranges"].get("joint_position", {}))
    for motor in metadata["motors"]:
        if ranges_rad and motor["mode"] == "position":
            stance_rad = metadata["stance"]["joints"][motor["joint"]]
            ranges_rad.setdefault(motor["joint"], (stance_rad - _HELD_RANGE_RAD, stance_rad + _HELD_RANGE_RAD))
    return ranges_rad


class LimitMonitor:
    """Checks the contents of `readings` against the joint limits, the tilt limit and the ranges seen in training.

    `metadata` and `morphology` are the controller file's. `on_stand` states that the base is fixed to a test stand.
    Each range attribute has shape (2, n): the lower bounds, then the upper bounds.
    """

    def __init__(
        self,
        metadata: Mapping[str, Any],
        morphology: Morphology,
        readings: ReadingBuffer,
        motors: MotorGroup,
        guards: Guards,
        on_stand: bool = False,
    ) -> None:
        self._readings = readings
        self._is_wheel = motors.is_wheel
        self._requires_balance = morphology.requires_balance
        self._on_stand = on_stand
        self._is_scan = np.array([name.partition(".")[0] in SCAN_SIGNALS for name in readings.names])
        self._scan_missing_value = metadata.get("scan_missing", np.nan)

        ranges = metadata["ranges"] | {"joint_position": _collect_joint_ranges_rad(metadata)}
        self.trained_range = np.array(
            [
                ranges.get(name, {}).get(element, _FINITE_RANGE)
                for name, elements in readings.elements.items()
                for element in elements
            ]
        ).T
        """The range of each entry of `readings.values` in training."""
        self.max_gravity_z = math.inf if on_stand else -math.cos(guards.max_tilt_rad or metadata["max_tilt"])

        self.arming_range_rad = np.clip(_widen_range(motors.range_rad, guards.beyond_limit_rad), *_FINITE_RANGE)
        """The valid joint positions during arming, when the legs may be folded."""
        trained_range_rad = readings.split_signals(self.trained_range)["joint_position"]
        leg_range_rad = np.clip(_widen_range(trained_range_rad, guards.beyond_training_rad), *self.arming_range_rad)
        self.running_range_rad = np.where(motors.is_wheel, self.arming_range_rad, leg_range_rad)
        """The valid joint positions after arming."""

        forward_range_m_s = ranges.get("command", {}).get("forward_velocity", (0,))
        self.runaway_m_s = guards.runaway * max(_MIN_REFERENCE_SPEED_M_S, *map(abs, forward_range_m_s))
        self.runaway_rad_s = np.where(np.isnan(motors.radius_m), _FLOAT32_MAX, self.runaway_m_s / motors.radius_m)
        self._lower_bounds, self._upper_bounds = self._intersect_bounds()

    def _intersect_bounds(self) -> np.ndarray:
        """Return the intersection of `trained_range` with the range of every guard, as float32."""
        bounds = self.trained_range.astype(np.float32, order="C")
        signal_bounds = self._readings.split_signals(bounds)
        signal_bounds["gravity"][1, 2] = min(signal_bounds["gravity"][1, 2], self.max_gravity_z)
        guard_ranges: dict[str, Any] = {
            "joint_position": self.running_range_rad,
            "joint_velocity": (-self.runaway_rad_s, self.runaway_rad_s),
        }
        if self._on_stand:
            guard_ranges["angular_velocity"] = (-_MAX_STAND_ROTATION_RAD_S, _MAX_STAND_ROTATION_RAD_S)
        for name, (low, high) in guard_ranges.items():
            signal_bounds[name][0] = np.maximum(signal_bounds[name][0], low)
            signal_bounds[name][1] = np.minimum(signal_bounds[name][1], high)
        return bounds

    def is_within_bounds(self) -> bool:
        """Return whether all readings are finite, within the trained range and within the range of every guard.

        This is the fast path: if it is true, `find_fault` and `find_uncovered_elements` would find nothing.
        """
        values = self._readings.values
        valid_count = np.count_nonzero((values >= self._lower_bounds) & (values <= self._upper_bounds))
        return bool(valid_count == len(values) and is_unit_vector(self._readings.signals["gravity"]))

    def find_uncovered_elements(self) -> list[str]:
        """Return the names of the readings that are outside the trained range, except for missing scan points."""
        values = self._readings.values
        is_missing = self._is_scan & (values == self._scan_missing_value)
        is_uncovered = ((values < self.trained_range[0]) | (values > self.trained_range[1])) & ~is_missing
        return [self._readings.names[index] for index in np.flatnonzero(is_uncovered)]

    def find_fault(self, is_arming: bool) -> Fault | None:
        """Return the fault of the first limit that the readings violate, or None."""
        signals = self._readings.signals
        if not np.isfinite(self._readings.values).all():
            return Fault.NOT_FINITE
        if not is_unit_vector(signals["gravity"]):
            return Fault.GRAVITY
        # A balancing robot lies on the ground until the operator holds it upright.
        is_tilt_allowed = is_arming and self._requires_balance
        if signals["gravity"][2] > self.max_gravity_z and not is_tilt_allowed:
            return Fault.TILT
        low_rad, high_rad = self.arming_range_rad if is_arming else self.running_range_rad
        if np.any((signals["joint_position"] < low_rad) | (signals["joint_position"] > high_rad)):
            return Fault.JOINT_RANGE
        if self._on_stand:
            has_moved = np.abs(signals["angular_velocity"]).max() > _MAX_STAND_ROTATION_RAD_S
            return Fault.STAND_MOVED if has_moved else None
        is_wheel_runaway = (np.abs(signals["joint_velocity"]) > self.runaway_rad_s)[self._is_wheel]
        if is_wheel_runaway.size and is_wheel_runaway.all():
            return Fault.LIFTED
        return None
