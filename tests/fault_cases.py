"""The table of injected faults against which both the Python runtime and the C are tested, on each type of robot."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

QUADRUPED, WHEELED_BIPED, WHEELED_PENDULUM = ROBOT_TYPES = ("quadruped", "wheeled biped", "wheeled pendulum")
LEGGED, BALANCING = (QUADRUPED, WHEELED_BIPED), (WHEELED_BIPED, WHEELED_PENDULUM)

POSITION, VELOCITY = ENCODERS = ("joint_position", "joint_velocity")
GYRO, GRAVITY = "angular_velocity", "gravity"
OPTIONAL_SIGNALS = {"orientation": LEGGED, "acceleration": (WHEELED_BIPED,)}
OPTIONAL_SIGNALS |= dict.fromkeys(("linear_velocity", "height_scan", "ray_fraction"), (QUADRUPED,))
"""For each optional signal, the robot types whose test controllers read it."""
FIRST_JOINT, LAST_JOINT = 0, -1
"""The first joint is a hip, where there are legs. The last is a wheel, or a quadruped's knee."""
TURNING, STRAIGHT, STANDING = (0.5, 1.5), (0.3, 0.0), (0.0, 0.0)
"""Commands, as (forward velocity, yaw rate)."""
DEGREES_PER_RAD, RPM_PER_RAD_S = 180 / np.pi, 30 / np.pi

FROZEN, MISMATCH, OUT_OF_RANGE = ("sensor frozen",), ("sensor mismatch",), ("sensor out of range",)
JOINT_RANGE, LIFTED, TILT = ("joint range",), ("lifted",), ("tilt",)


class FaultCase(NamedTuple):
    """An injected fault, and the expected reaction."""

    name: str
    inject: Callable
    """Called once with the `Lockstep`, while the robot follows `command`."""
    faults: tuple[str, ...]
    """One of these is expected. There are several if the robot's motion determines which guard trips first."""
    timeout_s: float
    """The maximum time from the injection to the safe state."""
    robot_types: tuple[str, ...] = ROBOT_TYPES
    allows_fallback: bool = False
    """Whether a balancing robot is expected to reach the fallback. In every other case damping is expected."""
    has_encoder_noise: bool = True
    command: tuple[float, float] = TURNING


def replace_readings(names, compute_value, index=...):
    """Return an injection that replaces elements with `compute_value(value now, value before the fault)`."""

    def inject(lockstep):
        previous = lockstep.readings

        def corrupt_readings(readings):
            for name in [names] if isinstance(names, str) else names:
                readings[name][index] = compute_value(readings[name][index], previous[name][index])
            return readings

        lockstep.corrupt_readings = corrupt_readings

    return inject


def freeze_readings(names, index=...):
    return replace_readings(names, lambda _, previous: previous, index)


def scale_readings(names, factor, index=...):
    return replace_readings(names, lambda value, _: factor * value, index)


def overwrite_readings(names, value, index=...):
    return replace_readings(names, lambda *_: value, index)


def combine_injections(*injections):
    def inject_all(lockstep):
        for inject in injections:
            inject(lockstep)

    return inject_all


def inject_then_stop(inject):
    return combine_injections(inject, lambda lockstep: lockstep.stop())


def simulate_driver_failure(lockstep):
    """Hold the position readings, and set the velocity readings to zero."""
    stuck_values = {POSITION: lockstep.readings[POSITION], VELOCITY: 0 * lockstep.readings[VELOCITY]}
    lockstep.corrupt_readings = lambda readings: readings | stuck_values


def inject_then_drive(inject):
    return combine_injections(inject, lambda lockstep: lockstep.command.update(forward_velocity=0.3))


def inject_then_reverse(inject):
    return combine_injections(inject, lambda lockstep: lockstep.command.update(forward_velocity=-0.5, yaw_rate=-1.0))


def delay_tick(lockstep):
    lockstep.robot.sleep(0.03)


def stop_twice(lockstep):
    lockstep.stop()
    lockstep.stop()


def corrupt_memory(lockstep):
    lockstep.testbed.file.is_memory_corrupt = True


def replay_steady_motion(lockstep):
    """Repeat 50 ticks of steady driving with advancing time and wheel angles, regardless of the motor commands."""
    lockstep.run(1)
    recorded = lockstep.reading_history[-51:]
    wheel_indices = list(lockstep.testbed.robot_spec.wheel_motor_indices)
    cycle_travel_rad = np.zeros(len(lockstep.robot.joints))
    cycle_travel_rad[wheel_indices] = (recorded[-1][POSITION] - recorded[0][POSITION])[wheel_indices]
    ticks = itertools.count(1)

    def corrupt_readings(readings):
        cycle, index = divmod(next(ticks), 50)
        return recorded[index] | {
            "time": readings["time"],
            POSITION: recorded[index][POSITION] + (cycle + 1) * cycle_travel_rad,
        }

    lockstep.corrupt_readings = corrupt_readings


_FROZEN_CASES = [
    FaultCase("all joints frozen", freeze_readings(ENCODERS), FROZEN + MISMATCH, 0.3),
    FaultCase("all joints frozen, then a stop", inject_then_stop(freeze_readings(ENCODERS)), FROZEN, 0.3, BALANCING),
    FaultCase("last encoder frozen", freeze_readings(ENCODERS, LAST_JOINT), FROZEN + MISMATCH, 0.3),
    FaultCase("positions frozen", freeze_readings(POSITION), FROZEN + MISMATCH, 0.3),
    FaultCase("last position frozen", freeze_readings(POSITION, LAST_JOINT), FROZEN + MISMATCH, 0.3),
    FaultCase(
        "last encoder reads zero",
        overwrite_readings(ENCODERS, 0, LAST_JOINT),
        FROZEN + MISMATCH + JOINT_RANGE + LIFTED,
        0.3,
    ),
    FaultCase("velocities read zero", overwrite_readings(VELOCITY, 0), FROZEN + MISMATCH, 0.3),
]

FAULT_CASES = [
    *_FROZEN_CASES,
    *(case._replace(name=f"{case.name}, no encoder noise", has_encoder_noise=False) for case in _FROZEN_CASES),
    *(
        FaultCase(f"{name}{suffix}", inject, FROZEN, timeout_s, BALANCING, has_encoder_noise=has_noise, command=command)
        for name, inject, command, timeouts_s in [
            # Timeouts with encoder noise and without. Noise-free zeros at rest look like static friction at first.
            ("all joints frozen, straight", freeze_readings(ENCODERS), STRAIGHT, (0.3, 0.3)),
            ("drivers failed, straight", simulate_driver_failure, STRAIGHT, (0.3, 0.3)),
            ("all joints frozen, standing", freeze_readings(ENCODERS), STANDING, (0.3, 0.3)),
            ("drivers failed, standing", simulate_driver_failure, STANDING, (0.3, 1.8)),
            ("drivers failed, standing, then a stop", inject_then_stop(simulate_driver_failure), STANDING, (0.3, 1.8)),
            (
                "drivers failed, standing, then driving",
                inject_then_drive(simulate_driver_failure),
                STANDING,
                (0.3, 1.8),
            ),
        ]
        for has_noise, suffix, timeout_s in zip((True, False), ("", ", no encoder noise"), timeouts_s, strict=True)
    ),
    FaultCase("first encoder frozen", freeze_readings(ENCODERS, FIRST_JOINT), FROZEN, 0.3),
    FaultCase("velocities frozen", freeze_readings(VELOCITY), FROZEN + MISMATCH, 0.3),
    # A wheel's velocity that is frozen at the true value is detected only once the speed changes.
    FaultCase(
        "last velocity frozen, then reversing",
        inject_then_reverse(freeze_readings(VELOCITY, LAST_JOINT)),
        FROZEN + MISMATCH,
        0.8,
    ),
    FaultCase("IMU frozen", freeze_readings((GYRO, GRAVITY)), FROZEN + MISMATCH + LIFTED, 0.3),
    FaultCase("gyro frozen", freeze_readings(GYRO), FROZEN + LIFTED, 0.3),
    FaultCase("attitude frozen", freeze_readings(GRAVITY), FROZEN, 0.3),
    FaultCase("time frozen", freeze_readings("time"), ("stale",), 0.02),
    FaultCase("all joints read zero", overwrite_readings(ENCODERS, 0), FROZEN + MISMATCH + JOINT_RANGE + LIFTED, 0.3),
    FaultCase("gyro reads zero", overwrite_readings(GYRO, 0), FROZEN + LIFTED, 0.3),
    FaultCase("gyro's yaw axis reads zero", overwrite_readings(GYRO, 0, 2), FROZEN + MISMATCH, 1.0),
    FaultCase("attitude reads zero", overwrite_readings(GRAVITY, 0), ("gravity not a unit vector",), 0),
    FaultCase("attitude reads level", overwrite_readings(GRAVITY, [0, 0, -1]), FROZEN, 0.3),
    FaultCase("gyro is NaN", overwrite_readings(GYRO, np.nan, 0), ("not finite",), 0),
    FaultCase("position is infinite", overwrite_readings(POSITION, np.inf, LAST_JOINT), ("not finite",), 0),
    FaultCase("velocity is infinite", overwrite_readings(VELOCITY, -np.inf, FIRST_JOINT), ("not finite",), 0),
    FaultCase("gravity in m/s²", scale_readings(GRAVITY, 9.81), ("gravity not a unit vector",), 0),
    FaultCase("gravity points up", scale_readings(GRAVITY, -1), TILT, 0),
    FaultCase("gyro in degrees", scale_readings(GYRO, DEGREES_PER_RAD), OUT_OF_RANGE + MISMATCH + LIFTED, 0.6),
    FaultCase("gyro reversed", scale_readings(GYRO, -1), MISMATCH + OUT_OF_RANGE + TILT + LIFTED, 1.0, BALANCING),
    FaultCase("joints in degrees", scale_readings(ENCODERS, DEGREES_PER_RAD), JOINT_RANGE + LIFTED, 0),
    FaultCase("velocities in rpm", scale_readings(VELOCITY, RPM_PER_RAD_S), MISMATCH + LIFTED, 0.6),
    FaultCase("velocities in revolutions per second", scale_readings(VELOCITY, 1 / (2 * np.pi)), MISMATCH, 0.6),
    FaultCase("last velocity reversed", scale_readings(VELOCITY, -1, LAST_JOINT), MISMATCH + LIFTED, 0.6),
    FaultCase(
        "last encoder scaled by 2", scale_readings(ENCODERS, 2, LAST_JOINT), MISMATCH + JOINT_RANGE + LIFTED, 2.0
    ),
    FaultCase("all encoders scaled by 1/3", scale_readings(ENCODERS, 1 / 3), MISMATCH + JOINT_RANGE + LIFTED, 1.2),
    FaultCase("joint beyond its limit", overwrite_readings(POSITION, 20, FIRST_JOINT), JOINT_RANGE, 0, LEGGED),
    FaultCase("wheel overspeed", overwrite_readings(VELOCITY, 90, slice(-2, None)), LIFTED, 0, BALANCING),
    *(
        FaultCase(f"{name} {verb}", inject, FROZEN + other_faults, 0.3, robot_types)
        for name, robot_types in OPTIONAL_SIGNALS.items()
        for verb, inject, other_faults in (
            ("frozen", freeze_readings(name), ()),
            ("reads zero", overwrite_readings(name, 0), MISMATCH + OUT_OF_RANGE),
        )
    ),
    *(
        FaultCase(name, inject, faults, 0.3, OPTIONAL_SIGNALS[name.split()[0]])
        for name, inject, faults in [
            ("orientation as x, y, z, w", replace_readings("orientation", lambda wxyz, _: np.roll(wxyz, -1)), MISMATCH),
            ("acceleration in g", scale_readings("acceleration", 1 / 9.81), OUT_OF_RANGE),
            ("linear_velocity in mm/s", scale_readings("linear_velocity", 1000), OUT_OF_RANGE),
            ("height_scan in cm", scale_readings("height_scan", 100), OUT_OF_RANGE),
            ("height_scan all missing", overwrite_readings("height_scan", 1000), FROZEN),
            ("ray_fraction in per cent", scale_readings("ray_fraction", 100), OUT_OF_RANGE),
        ]
    ),
    FaultCase("stop", lambda lockstep: lockstep.stop(), ("stop",), 0, allows_fallback=True),
    FaultCase("late tick", delay_tick, ("deadline",), 0, allows_fallback=True),
    FaultCase("action not finite", corrupt_memory, ("action not finite",), 0, allows_fallback=True),
    FaultCase("second stop", stop_twice, ("stop",), 0),
    FaultCase(
        "fallback does not stop the robot",
        inject_then_stop(replay_steady_motion),
        ("fallback timeout",),
        5.02,
        BALANCING,
    ),
]
