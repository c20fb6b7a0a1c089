"""Scales a built-in robot's preset to the size and the motors of an imported robot."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from surefoot.config.tables import Table
from surefoot.controller.lqr_design import CONSERVATIVE_WEIGHTS
from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, SIDEWAYS_VELOCITY, YAW_RATE
from surefoot.core.morphology import (
    BIPED,
    HEXAPOD,
    POINT_FOOT_BIPED,
    QUADRUPED,
    WHEELED_BIPED,
    WHEELED_PENDULUM,
    WHEELED_QUADRUPED,
)
from surefoot.robots import Robot
from surefoot.robots.kinematics import compute_stance_geometry

_LENGTH_KEYS = {
    "gait": ("swing_height_m", "recovery_offset_m"),
    "vision": ("ahead_m", "width_m"),
    "terrain": ("uneven_m", "step_m", "stair_m", "block_m"),
    "episode": ("corridor_m",),
}
_SPEED_KEYS = {"pushes": ("speed_m_s",), "start": ("speed",), "gait": ("trim_m_s",)}

_MIN_QUADRUPED_STEPS = 1_600_000  # robots that are taller and narrower than ANYmal learn more slowly
_MIN_JOINT_SPEED_RAD_S = 7.5  # the lowest no-load speed with which a robot of ANYmal's size tracks the commands
_SKID_STEERING_YAW_FACTOR = 0.2

_MIN_BIPED_JOINT_SPEED_RAD_S = 9.0  # the same for a robot of the generic biped's size
_JOINT_COUNT_WITH_ANKLE_ROLL = 12
_MIN_SWING_LEVER_FRACTION = 0.25  # it selects the hip pitch and the knee; the other joints move slowly
_MIN_POINT_FOOT_STEPS = 16_000_000
_POINT_FOOT_STEADY_ERROR_WEIGHT = 0.5  # an error in the centre of mass makes it drift
_MIN_LINE_FOOT_STEPS = 12_000_000
_POINT_FOOT_FREQUENCY_FACTOR = 1.35  # without ankle torque, only frequent steps can correct a fall

_MIN_TRIPOD_DUTY_FACTOR = 0.63  # the feet are in contact for less time than the clock states
_MAX_LIFT_SPEED_FRACTION = 0.8  # of the no-load speed, at the start of a swing
_TRIPOD_SETTINGS = {"name": "tripod", "swing_smoothing": 0.4, "passive_stance": True}

_MIN_SERVO_STEPS = 2_500_000
_SERVO_ODOMETRY_WEIGHT = 1.5

_ROLLING_SPEED_FACTOR = 2.0  # on the forward range of a wheeled quadruped
_STRAIGHT_PROBABILITY = 0.2
_MIN_WHEELED_QUADRUPED_STEPS = 3_500_000
_ROLLING_RAMP_TIME_FACTOR = 1.5

_MAX_BALANCING_STEPS = 3_000_000  # SK8O's preset has more steps only to outperform its tuned LQR
_USABLE_WHEEL_SPEED_FRACTION = 0.5  # of the no-load speed; above it the available torque decreases
_WHEELED_SPEED_FACTOR = math.sqrt(2)  # on the Froude-scaled speed, so that a robot of half the size is not slowed
_HEIGHT_MARGIN_FRACTION = 0.12  # of the leg length range, at each end


def _scale_value(value: Any, factor: float = 1.0) -> Any:
    """Multiply a number or each element of a list by `factor`, and round to three significant digits."""
    if isinstance(value, tuple | list):
        return [_scale_value(element, factor) for element in value]
    return float(f"{value * factor:.3g}")


def _scale_keys(table: Table, keys_by_section: Mapping[str, tuple[str, ...]], factor: float) -> None:
    for section in keys_by_section.keys() & table.keys():
        table[section] |= {key: _scale_value(table[section][key], factor) for key in keys_by_section[section]}


def _scale_commands(commands: Table, linear_factor: float, angular_factor: float) -> None:
    """Scale the velocity ranges. Each factor is reduced by 0.02 and then rounded up to a multiple of 0.1."""
    factors = {FORWARD_VELOCITY: linear_factor, SIDEWAYS_VELOCITY: linear_factor, YAW_RATE: angular_factor}
    for spec, factor in factors.items():
        if spec.name in commands:
            commands[spec.name] = _scale_value(commands[spec.name], math.ceil(10 * factor - 0.2) / 10)


def _scale_gait_and_commands(
    table: Table, robot: Robot, motor_indices: Iterable[int], required_joint_speed_rad_s: float
) -> None:
    """Apply Froude scaling, and derate the speeds if one of `motor_indices` is below the scaled required speed."""
    speed_scale = robot.scale.speed
    min_motor_speed_rad_s = min(robot.motors[index].no_load_speed_rad_s for index in motor_indices)
    derating_factor = min(1, min_motor_speed_rad_s * speed_scale / required_joint_speed_rad_s)
    _scale_commands(table["commands"], derating_factor * speed_scale, derating_factor / speed_scale)
    # Slow motors reduce the stride length and the stride frequency by equal factors.
    gait = table["gait"]
    gait["frequency_hz"] = _scale_value(gait["frequency_hz"], math.sqrt(derating_factor) / speed_scale)


def _limit_lift_speed(table: Table, robot: Robot) -> None:
    """Lower the stride frequency until the motors can lift a foot in time, and the commands by its square root."""
    gait = table["gait"]
    lift_rad = gait["swing_height_m"] * np.abs(compute_stance_geometry(robot).inverse_foot_jacobians[:, 2]).max(axis=0)
    peak_speeds_rad_s = np.pi * lift_rad * gait["frequency_hz"] / (1 - gait["duty_factor"])
    speed_fraction = (peak_speeds_rad_s / [motor.no_load_speed_rad_s for motor in robot.motors]).max()
    derating_factor = min(1, _MAX_LIFT_SPEED_FRACTION / speed_fraction)
    gait["frequency_hz"] = _scale_value(gait["frequency_hz"], derating_factor)
    _scale_commands(table["commands"], math.sqrt(derating_factor), math.sqrt(derating_factor))


def _set_gait_lead(table: Table, robot: Robot) -> None:
    """Set `gait.lead_s` to the lag of the leg joints: one control period, the motors' delay and the mean kd/kp."""
    motors = [robot.motors[index] for index in robot.leg_motor_indices]
    time_constant_s = float(np.mean([motor.kd / motor.kp for motor in motors]))
    table["gait"]["lead_s"] = _scale_value(table["controller"]["period_s"] + robot.motor_delay_s + time_constant_s)


def _scale_for_servos(table: Table, robot: Robot) -> None:
    """Adapt a statically stable robot's gait to its servos. Odometry measures the speed that backlash costs."""
    _set_gait_lead(table, robot)
    _limit_lift_speed(table, robot)
    if "track_velocity" in table["rewards"]:
        table["gait"]["odometry"], table["rewards"]["odometry_error"] = True, _SERVO_ODOMETRY_WEIGHT
        table["training"]["steps"] = max(table["training"]["steps"], _MIN_SERVO_STEPS)


def _scale_for_biped(table: Table, robot: Robot) -> None:
    lever_arms_m = np.abs(compute_stance_geometry(robot).foot_jacobians[:, 0]).max(axis=0)
    swing_motor_indices = np.flatnonzero(lever_arms_m > _MIN_SWING_LEVER_FRACTION * lever_arms_m.max()).tolist()
    _scale_gait_and_commands(table, robot, swing_motor_indices, _MIN_BIPED_JOINT_SPEED_RAD_S)
    time_keys = {"controller": ("action_filter_s", "gyro_filter_s"), "gait": ("fade_s",)}
    _scale_keys(table, time_keys, robot.scale.speed)
    if len(robot.leg_joints) < _JOINT_COUNT_WITH_ANKLE_ROLL:  # only foot placement controls its sideways motion
        table["training"]["steps"] = max(table["training"]["steps"], _MIN_LINE_FOOT_STEPS)
    _set_gait_lead(table, robot)


def _scale_for_point_foot_biped(table: Table, robot: Robot) -> None:
    _scale_for_biped(table, robot)
    gait = table["gait"]
    gait |= {"frequency_hz": _scale_value(gait["frequency_hz"], _POINT_FOOT_FREQUENCY_FACTOR), "step_in_place": True}
    table["training"]["steps"] = max(table["training"]["steps"], _MIN_POINT_FOOT_STEPS)
    table["rewards"]["steady_error"] = _POINT_FOOT_STEADY_ERROR_WEIGHT
    for name in ("sole_tilt", "sole_yaw", "stand_still", "standing_offset"):
        table["rewards"].pop(name, None)


def _scale_for_hexapod(table: Table, robot: Robot) -> None:
    _scale_for_quadruped(table, robot)
    gait = table["gait"]
    if gait["name"] == "trot":
        gait |= _TRIPOD_SETTINGS | {"duty_factor": max(gait["duty_factor"], _MIN_TRIPOD_DUTY_FACTOR)}
    _limit_lift_speed(table, robot)  # a sprawling leg lifts its foot with a short lever arm


def _scale_for_wheeled_quadruped(table: Table, robot: Robot) -> None:
    commands, wheel_motor = table["commands"], robot.motors[robot.wheel_motor_indices[0]]
    forward_range_m_s = commands[FORWARD_VELOCITY.name]
    _scale_for_quadruped(table, robot)
    if max_forward_m_s := max(map(abs, forward_range_m_s)):
        usable_speed_m_s = _USABLE_WHEEL_SPEED_FRACTION * wheel_motor.no_load_speed_rad_s * robot.wheels[0].radius_m
        size_factor = min(1, _WHEELED_SPEED_FACTOR * robot.scale.speed)
        factor = min(_ROLLING_SPEED_FACTOR * size_factor, usable_speed_m_s / max_forward_m_s)
        commands[FORWARD_VELOCITY.name] = _scale_value(forward_range_m_s, factor)
        table["gait"] |= {"odometry": True, "ease_s": _scale_value(table["gait"]["ease_s"], _ROLLING_RAMP_TIME_FACTOR)}
    table["training"]["steps"] = max(table["training"]["steps"], _MIN_WHEELED_QUADRUPED_STEPS)
    if any(commands[YAW_RATE.name]):
        commands["straight_share"] = _STRAIGHT_PROBABILITY
    _scale_keys(table, {"randomisation": ("rolling_drag_nm",)}, robot.scale.torque)


def _scale_for_quadruped(table: Table, robot: Robot) -> None:
    commands = table["commands"]
    _scale_gait_and_commands(table, robot, robot.leg_motor_indices, _MIN_JOINT_SPEED_RAD_S)
    table["training"]["steps"] = max(table["training"]["steps"], _MIN_QUADRUPED_STEPS)
    foot_jacobian = compute_stance_geometry(robot).foot_jacobians[0]
    if np.linalg.matrix_rank(foot_jacobian, tol=0.05 * robot.stance.height_m) < 3:
        # Legs that move only in the sagittal plane cannot step sideways, and turn only by skidding.
        commands[SIDEWAYS_VELOCITY.name] = [0.0, 0.0]
        commands[YAW_RATE.name] = _scale_value(commands[YAW_RATE.name], _SKID_STEERING_YAW_FACTOR)
        table["rewards"]["track_yaw_rate"] = table["rewards"].get("track_velocity", 0.0)


def _scale_for_balancing_robot(table: Table, robot: Robot) -> None:
    assert robot.segway
    commands, wheel_motor = table["commands"], robot.motors[robot.wheel_motor_indices[0]]
    usable_speed_m_s = _USABLE_WHEEL_SPEED_FRACTION * wheel_motor.no_load_speed_rad_s * robot.segway.wheel_radius_m
    linear_factor = max(robot.scale.speed, min(1, _WHEELED_SPEED_FACTOR * robot.scale.speed))
    angular_factor = min(1, 1 / robot.scale.speed)
    max_forward_m_s = linear_factor * max(map(abs, commands[FORWARD_VELOCITY.name]))
    max_yaw_rate_rad_s = angular_factor * max(map(abs, commands[YAW_RATE.name]))
    rim_speeds_m_s = np.array([max_forward_m_s, max_yaw_rate_rad_s * robot.segway.track_m / 2]) + 1e-9
    derating_factor = min(1, usable_speed_m_s / rim_speeds_m_s.sum())
    _scale_commands(commands, derating_factor * linear_factor, derating_factor * angular_factor)
    max_wide_reach = usable_speed_m_s / derating_factor / rim_speeds_m_s
    commands["wide_reach"] = _scale_value(np.minimum(commands["wide_reach"], max_wide_reach).tolist())
    _scale_keys(table, {"randomisation": ("rolling_drag_nm",)}, robot.scale.torque)
    table["training"]["steps"] = min(table["training"]["steps"], _MAX_BALANCING_STEPS)
    table["lqr"] = CONSERVATIVE_WEIGHTS.model_dump()
    for key in ("leg_length_m", "hip_rad"):
        table["start"].pop(key, None)


def _scale_for_wheeled_biped(table: Table, robot: Robot) -> None:
    assert robot.wheel_legs
    _scale_for_balancing_robot(table, robot)
    if HEIGHT.name in table["commands"]:
        min_length_m, max_length_m = robot.wheel_legs.length_range_m
        margin_m = _HEIGHT_MARGIN_FRACTION * (max_length_m - min_length_m)
        table["commands"][HEIGHT.name] = _scale_value([min_length_m + margin_m, max_length_m - margin_m])


def _scale_for_wheeled_pendulum(table: Table, robot: Robot) -> None:
    _scale_for_balancing_robot(table, robot)
    table["commands"].pop(HEIGHT.name, None)
    table["controller"]["hips"] = "position"
    table["rewards"].pop("track_height", None)


_SCALING_FUNCTIONS: dict[str, Callable[[Table, Robot], None]] = {
    QUADRUPED.name: _scale_for_quadruped,
    HEXAPOD.name: _scale_for_hexapod,
    WHEELED_QUADRUPED.name: _scale_for_wheeled_quadruped,
    BIPED.name: _scale_for_biped,
    POINT_FOOT_BIPED.name: _scale_for_point_foot_biped,
    WHEELED_BIPED.name: _scale_for_wheeled_biped,
    WHEELED_PENDULUM.name: _scale_for_wheeled_pendulum,
}
"""By morphology: the function that modifies a preset's table in place, after lengths and speeds are scaled."""


def scale_preset(preset: Table, robot: Robot) -> Table:
    """Return the table `preset`, which must include every default value, scaled to `robot`."""
    table = {key: dict(value) if isinstance(value, dict) else value for key, value in preset.items()}
    table["controller"] = {key: value for key, value in table["controller"].items() if key not in ("kp", "kd")}
    _scale_keys(table, _LENGTH_KEYS, robot.scale.length)
    _scale_keys(table, _SPEED_KEYS, robot.scale.speed)
    _SCALING_FUNCTIONS[robot.morphology.name](table, robot)
    if robot.has_servos and not robot.morphology.requires_balance and table["gait"]["name"] != "none":
        _scale_for_servos(table, robot)
    return table
