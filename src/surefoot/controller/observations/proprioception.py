"""Observations of the IMU and the encoders, and the sets of them that `controller.observation` selects."""

import jax

from surefoot.controller import memory_keys
from surefoot.controller.first_order_filter import apply_filter, compute_filter_gain
from surefoot.controller.observations.registry import observation_term
from surefoot.controller.settings import ControllerSettings
from surefoot.controller.signals import Signals
from surefoot.controller.terms import ObservationState, ObservationTerm, TermContext
from surefoot.core.arrays import to_float32
from surefoot.robots import Robot

# The modes other than "measured" are those of table 5.2 of the SK8O thesis, and are not scaled.
_RAW_SENSOR_TERMS = ("joint_position", "joint_velocity", "angular_velocity", "acceleration", "orientation")
_TERMS_BY_MODE = {
    "measured": ("angular_velocity", "tilt", "joint_offset", "scaled_joint_velocity"),
    "segway": ("segway_state",),
    "segway+": ("segway_state", "hip_position", "hip_velocity"),
    "sensors": _RAW_SENSOR_TERMS,
    "all": ("segway_state", *_RAW_SENSOR_TERMS, "roll"),
}
_LEG_TERMS = ("joint_offset", "hip_position", "hip_velocity")

# Typical magnitudes, by which the signals are divided.
_TILT_SCALE = 0.2
_JOINT_OFFSET_SCALE_RAD = 0.3
_JOINT_VELOCITY_SCALE_RAD_S = 5.0
_WHEEL_RIM_SPEED_SCALE_M_S = 1.0

_UNSCALED_SIGNALS = {
    "angular_velocity": "The gyro reading in the body frame, in rad/s.",
    "linear_velocity": "The estimated velocity of the base origin in the body frame, in m/s.",
    "acceleration": "The accelerometer reading in the body frame, in m/s².",
    "orientation": "The body-to-world quaternion (w, x, y, z).",
    "joint_position": "The encoder angles, in rad.",
    "joint_velocity": "The encoder velocities, in rad/s.",
    "segway_state": "A balancing robot's forward velocity, pitch rate, yaw rate and pitch.",
    "roll": "A balancing robot's roll angle, in rad.",
    "hip_position": "The angles of the motors of wheel legs, in rad.",
    "hip_velocity": "The velocities of the motors of wheel legs, in rad/s.",
}


def select_proprioceptive_terms(robot: Robot, settings: ControllerSettings) -> list[str]:
    """Return the names of the terms that `controller.observation` and `controller.base_velocity` enable, in order."""
    names = [name for name in _TERMS_BY_MODE[settings.observation] if robot.leg_joints or name not in _LEG_TERMS]
    if settings.gyro_filter_s:
        names = ["filtered_gyro" if name == "angular_velocity" else name for name in names]
    if settings.base_velocity:
        names.append("linear_velocity")
    return names


def _register_unscaled_signal(name: str, description: str) -> None:
    def get_signal(signals: Signals) -> jax.Array:
        return signals[name]

    get_signal.__doc__ = description
    observation_term(name=name, signals=[name], mirror_like=name)(get_signal)


for _name, _description in _UNSCALED_SIGNALS.items():
    _register_unscaled_signal(_name, _description)


@observation_term(name="tilt", signals=["gravity"], mirror_like="gravity")
def compute_tilt(signals: Signals) -> jax.Array:
    """Return the scaled deviation of the gravity vector from its upright value, in the body frame."""
    return (signals["gravity"] + to_float32([[0, 0, 1]])) / _TILT_SCALE


@observation_term(name="filtered_gyro", enabled_by="controller.gyro_filter_s")
class FilteredGyro(ObservationTerm):
    """The gyro reading in rad/s after a first-order low-pass filter. It replaces `angular_velocity`."""

    def __init__(self, context: TermContext) -> None:
        settings = context.settings
        self.mirror = context.signals.mirrors["angular_velocity"]
        self.memory_sizes = {memory_keys.FILTERED_GYRO: 3}
        gain = compute_filter_gain(settings.period_s, settings.gyro_filter_s)
        self.hyperparameters = {"controller.gyro_filter_gain": gain}

    def update(self, state: ObservationState) -> None:
        """Filter the new reading."""
        gain = state.hyperparameters["controller.gyro_filter_gain"]
        apply_filter(state.memory, memory_keys.FILTERED_GYRO, state.signals["angular_velocity"], gain)

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each axis."""
        return state.memory[memory_keys.FILTERED_GYRO]


@observation_term(name="joint_offset", signals=["joint_position"])
class JointOffset(ObservationTerm):
    """The scaled joint angles, relative to the stance."""

    def __init__(self, context: TermContext) -> None:
        self.mirror = context.signals.mirrors["joint_position"]
        joints, stance = context.signals.inputs["joint_position"], context.robot.stance
        self._stance_rad = to_float32([[stance.joints_rad.get(joint, 0.0) for joint in joints]])

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each joint whose angle is read."""
        return (state.signals["joint_position"] - self._stance_rad) / _JOINT_OFFSET_SCALE_RAD


@observation_term(name="scaled_joint_velocity", signals=["joint_velocity"])
class ScaledJointVelocity(ObservationTerm):
    """The joint velocities, scaled for the robot's size. A wheel's is scaled by its rim speed."""

    def __init__(self, context: TermContext) -> None:
        robot = context.robot
        self.mirror = context.signals.mirrors["joint_velocity"]
        scales_rad_s = dict.fromkeys(robot.active_joints, _JOINT_VELOCITY_SCALE_RAD_S / robot.scale.speed)
        for wheel in robot.wheels:
            scales_rad_s[str(wheel.wheel_joint)] = _WHEEL_RIM_SPEED_SCALE_M_S * robot.scale.speed / wheel.radius_m
        self._scales_rad_s = to_float32([list(scales_rad_s.values())])

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each motor that is not held."""
        return state.signals["joint_velocity"] / self._scales_rad_s


@observation_term(name="last_action", enabled_by="controller.history_actions")
class LastAction(ObservationTerm):
    """The network's previous output, after clipping."""

    def __init__(self, context: TermContext) -> None:
        self.mirror = context.action_space.mirror

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each output of the network."""
        return state.memory[memory_keys.LAST_ACTION]


@observation_term(name="action_offset", enabled_by="controller.actions")
class ActionOffset(ObservationTerm):
    """The sum of the incremental actions so far."""

    def __init__(self, context: TermContext) -> None:
        self.mirror = context.action_space.learned_motor_mirror

    def compute_observation(self, state: ObservationState) -> jax.Array:
        """Return one column for each learned motor."""
        return state.memory[memory_keys.ACTION_OFFSET]
