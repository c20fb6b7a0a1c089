"""The interface that a user implements for a robot, and the validation of its readings."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from surefoot.errors import HardwareError

Readings = Mapping[str, Any]
"""Sensor signals by name, and their timestamp under `time`."""

JOINT_SIGNALS = ("joint_position", "joint_velocity")
UNIT_NORM_TOLERANCE = 0.1
_FIRST_READING_TIMEOUT_S = 2.0
_POLL_INTERVAL_S = 0.01


class MotorCommand(NamedTuple):
    """The setpoints, gains and torque limits of all motors. Each array has shape (motors,).

    A motor's driver applies kp (position − q) + kd (velocity − q̇) + torque, clipped to ±limit, at its own rate.
    """

    position_rad: np.ndarray
    velocity_rad_s: np.ndarray
    torque_nm: np.ndarray
    kp: np.ndarray
    kd: np.ndarray
    limit_nm: np.ndarray
    valid_s: float
    """The watchdog timeout: the driver must turn the torque off if no other command arrives within this time."""


class Hardware(Protocol):
    """A robot's sensors and motor drivers."""

    @property
    def joints(self) -> Sequence[str]:
        """The motors' names, in the order of every per-motor array."""

    def read(self) -> Readings | None:
        """Return the latest signals by name and their `time` on any clock, or None if there are none. Do not block."""

    def write(self, command: MotorCommand) -> None:
        """Send `command` to the motor drivers."""


def is_unit_vector(vector: np.ndarray) -> bool:
    """Return whether the Euclidean norm of `vector` is within `UNIT_NORM_TOLERANCE` of 1."""
    return abs(math.hypot(*vector.tolist()) - 1) < UNIT_NORM_TOLERANCE


def compute_gravity(orientation: Sequence[float]) -> tuple[float, float, float]:
    """Return the direction of gravity in the body frame, for a body-to-world quaternion (w, x, y, z).

    The result is not normalised, so a zero quaternion from a failed IMU gives a zero vector.
    """
    w, x, y, z = orientation
    return 2 * (w * y - x * z), -2 * (w * x + y * z), x * x + y * y - w * w - z * z


def copy_signals(readings: Readings, signals: Mapping[str, np.ndarray]) -> float:
    """Copy each reading into its array in `signals`, without broadcasting, and return the readings' timestamp.

    Raises HardwareError if a reading is missing, is not numeric or has the wrong shape.
    """
    for name, array in signals.items():
        try:
            reading = readings[name]
            if len(reading) != len(array) or isinstance(reading, str):
                raise ValueError(name)
            array[:] = reading
        except (KeyError, TypeError, ValueError) as error:
            actual = repr(readings[name]) if name in readings else "missing"
            raise HardwareError(f"The hardware's {name} should be {len(array)} numbers, not {actual}.") from error
    try:
        timestamp: float = readings["time"]
        math.isfinite(timestamp)  # A type check. Unlike float(), it keeps the precision of integer nanoseconds.
    except (KeyError, TypeError) as error:
        raise HardwareError(f"The hardware's time should be one number, not {readings.get('time')!r}.") from error
    return timestamp


def wait_for_first_reading(hardware: Hardware, signal_sizes: Mapping[str, int]) -> Readings:
    """Poll `hardware` until it returns readings, and return them.

    Raises HardwareError on timeout, or if a signal in `signal_sizes` is missing or invalid.
    """
    deadline_s = time.monotonic() + _FIRST_READING_TIMEOUT_S
    while (readings := hardware.read()) is None:
        if time.monotonic() > deadline_s:
            raise HardwareError(f"The hardware returned no reading within {_FIRST_READING_TIMEOUT_S:g} s.")
        time.sleep(_POLL_INTERVAL_S)
    if missing_names := [name for name in ("time", *signal_sizes) if name not in readings]:
        raise HardwareError(
            f"The hardware's readings lack {', '.join(missing_names)}. They have {', '.join(readings)}."
        )
    signals = {name: np.zeros(size) for name, size in signal_sizes.items()}
    copy_signals(readings, signals)
    if "gravity" in signals and not is_unit_vector(signals["gravity"]):
        raise HardwareError(
            f"The hardware's gravity should be a unit vector that points down, not {readings['gravity']}."
        )
    return readings
