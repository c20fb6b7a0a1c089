"""The faults that the runtime detects, and the thresholds of the guards that detect them."""

import math
from enum import StrEnum
from typing import Annotated

from pydantic import Field, Strict

from surefoot.core.settings import Settings


def to_microseconds(time_s: float) -> int:
    """Round `time_s` to integer microseconds, the resolution of the guards' timers."""
    return round(1e6 * time_s)


class Fault(StrEnum):
    """The cause of a change to a safe state. The values are written to logs; docs/runtime.md explains each."""

    NOT_FINITE = "not finite"
    STALE = "stale"
    TILT = "tilt"
    JOINT_RANGE = "joint range"
    LIFTED = "lifted"
    DEADLINE = "deadline"
    STOP = "stop"
    ACTION = "action not finite"
    COMMAND_LOST = "command lost"
    STAND_MOVED = "stand moved"
    GRAVITY = "gravity not a unit vector"
    EXIT = "exit"
    MALFORMED = "malformed reading"
    FROZEN = "sensor frozen"
    MISMATCH = "sensor mismatch"
    OUT_OF_RANGE = "sensor out of range"
    FALLBACK_TIMEOUT = "fallback timeout"


class Guards(Settings):
    """The thresholds of the runtime's safety checks. The exported C uses the defaults."""

    max_tilt_rad: float | None = Field(default=None, gt=0, le=math.pi)
    """The maximum angle from upright. None selects the controller file's `max_tilt`."""
    beyond_limit_rad: float = Field(default=0.05, ge=0)
    """The margin by which a joint position may exceed its joint limits."""
    beyond_training_rad: float = Field(default=0.5, ge=0)
    """The margin by which a joint position may exceed the range observed in training."""
    stale_s: float = Field(default=0.025, gt=0)
    """The maximum time without a new sensor timestamp."""
    late_s: float = Field(default=0.025, gt=0)
    """The maximum delay of a tick."""
    least_load: float = Field(default=0.25, ge=0, lt=1)
    """The robot counts as lifted if its legs carry less than this fraction of its weight. 0 disables the check."""
    load_smoothing_s: float = Field(default=0.3, gt=0)
    """The time constant of the low-pass filter on the leg load."""
    runaway: float = Field(default=4.0, gt=1)
    """The robot also counts as lifted if all wheels exceed this multiple of max(trained forward speed, 1 m/s)."""
    command_timeout_s: float = Field(default=0.5, gt=0)
    """The time without a new command after which the command times out."""
    command_ramp_s: float = Field(default=1.0, gt=0)
    """The duration of the ramp to the neutral command after a timeout."""
    easing_s: float = Field(default=2.0, gt=0)
    """The duration of the legs' motion to the stance during arming."""
    off_stance_rad: float = Field(default=0.4, gt=0)
    """The maximum joint position error from the stance at the end of arming."""
    upright_rad: float = Field(default=0.25, gt=0)
    """The maximum tilt at which a balancing robot counts as upright."""
    upright_s: float = Field(default=0.5, ge=0)
    """The time for which a balancing robot must be upright before its controller starts."""
    fallback_timeout_s: float = Field(default=5.0, gt=0)
    """The maximum time for which the robot may keep moving under the fallback controller."""
    sensor_window_s: float = Field(default=0.2, gt=0, le=10)
    """A signal is frozen if it is constant for this time despite evidence of motion."""
    wheel_timeout_s: float = Field(default=1.5, gt=0)
    """The additional time for which all wheel encoders may be constant while balancing, with no evidence of motion."""
    constant_signals: Annotated[tuple[str, ...], Strict(False)] = ()
    """Signals that may be constant while the robot moves, such as a `height_scan` from a map of flat ground."""
    leg_tolerance_rad: float = Field(default=0.05, gt=0)
    """The margin by which a leg joint's travel in one window may exceed 1.5 times its integrated velocity, or the
    reverse."""
    wheel_tolerance_rad: float = Field(default=0.15, gt=0)
    """The equivalent of `leg_tolerance_rad` for a wheel."""
    attitude_tolerance_rad: float = Field(default=0.1, gt=0)
    """The equivalent of `leg_tolerance_rad` for the gyro, compared with gravity and with wheel odometry."""

    def compute_command_validity_s(self, period_s: float) -> float:
        """Return the motor drivers' watchdog timeout: twice the maximum interval between ticks of `period_s`."""
        return 2 * (period_s + self.late_s)
