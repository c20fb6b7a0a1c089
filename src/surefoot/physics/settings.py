"""The config sections for the simulation, domain randomisation, sensor noise and pushes."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Strict

from surefoot.core.settings import (
    NEEDS_JOINT_POSITION,
    NEEDS_JOINT_VELOCITY,
    NEEDS_LEG_LENGTH,
    NEEDS_POSITION_MOTORS,
    NEEDS_WHEELS,
    NonNegative,
    Range,
    Requires,
    Settings,
    require_signal,
)
from surefoot.robots import Robot

Collisions = Literal["feet", "shanks", "ground", "all"]
_RelativeRange = Annotated[float, Field(ge=0, le=0.9)]
_LatencyRange = Range[Annotated[float, Field(ge=0, le=0.5)]]
_SegwayStateVector = Annotated[tuple[NonNegative, ...], Strict(False), Field(min_length=4, max_length=4)]


def _require_joint_parameter(attribute: str, description: str, fitted_key: str) -> Requires:
    return Requires(
        lambda context: context.has_joint_parameter(attribute),
        f"no joint of {{robot}} has {description}",
        f"Add some with fitted.{fitted_key}.JOINT",
    )


def _require_unfitted_centre(name: str) -> Requires:
    """Require a change to the range's width if `fitted.NAME` sets its centre."""

    def is_sampled_range_changed(context: Any) -> bool:
        previous_range = context.previous_values.get(f"randomisation.{name}")
        if previous_range is None or getattr(context.fitted, name, None) is None:
            return True
        low, high = getattr(context.randomisation, name)
        return not math.isclose(high - low, previous_range[1] - previous_range[0])

    return Requires(
        is_sampled_range_changed,
        f"fitted.{name} sets the centre of the range and its width is unchanged",
        f"Change fitted.{name}",
    )


_NEEDS_SHANK_GEOMS = Requires(
    lambda context: (
        context.physics.collisions != "shanks" or context.count_shapes("shanks") > context.count_shapes("feet")
    ),
    "no rod carries a foot or a wheel of {robot}",
    'Set physics.collisions = "all"',
)
_NEEDS_LEG_RANGE = Requires(
    lambda context: len(set(context.start.hip_rad or context.start.leg_length_m or context.commands.height)) > 1,
    "the legs start at a single length",
    "Widen start.leg_length_m",
)
_NEEDS_DAMPING = _require_joint_parameter("damping", "damping", "damping_nm_s")
_NEEDS_DRY_FRICTION = _require_joint_parameter("frictionloss", "dry friction", "friction_nm")
_NEEDS_SPRING = _require_joint_parameter("stiffness", "a spring", "spring_nm_rad")
_NEEDS_MOTOR_DAMPING = Requires(
    lambda context: any(motor.kd for motor in context.robot.motors), "every motor's kd is 0"
)
_NEEDS_LINEAR_VELOCITY = require_signal("linear_velocity", "Set controller.base_velocity = true")
_NEEDS_ACCELERATION = require_signal("acceleration", 'On a balancing robot, set controller.observation = "sensors"')
_NEEDS_PUSH_SPEED = Requires(
    lambda context: context.pushes.speed_m_s or not context.pushes.rate_hz,
    "pushes.speed_m_s is 0",
    "Raise pushes.speed_m_s",
)
# Setting both keys to 0 is one way to turn pushes off.
_NEEDS_PUSH_RATE = Requires(
    lambda context: (
        context.pushes.rate_hz or (not context.pushes.speed_m_s and "pushes.rate_hz" in context.previous_values)
    ),
    "pushes.rate_hz is 0",
    "Raise pushes.rate_hz",
)


class PhysicsSettings(Settings):
    """The simulation for training. Evaluation uses a smaller timestep and every collision geom."""

    engine: Literal["auto", "jax", "mujoco", "warp"] = "auto"
    """With "auto", training uses the fast "jax" engine unless "mujoco" is needed or would finish sooner.
    "warp" is for self-collision and terrain files on a GPU."""
    timestep_s: float = Field(default=0.01, ge=0.0002, le=0.02)
    """Must divide the controller's period."""
    collisions: Annotated[Collisions, _NEEDS_SHANK_GEOMS] = "feet"
    """With "feet", only feet and wheels collide with the ground; with "shanks", the lower legs do too.
    With "ground", every geom collides with the ground; with "all", also with the rest of the robot."""
    process_noise: NonNegative = 0.0
    """Standard deviation of a random force (N) and torque (N m) on the base, sampled at each controller call."""


class StartSettings(Settings):
    """The distribution of initial states in training, for the rigid-body model."""

    tilt_rad: Annotated[float, Field(ge=0, le=0.7)] = 0.05
    """Maximum roll and pitch, relative to the initial pose."""
    speed: Annotated[float, Field(ge=0, le=10)] = 0.1
    """Maximum linear and angular velocity on each axis, in m/s and rad/s."""
    leg_length_m: Annotated[Range[float] | None, NEEDS_LEG_LENGTH] = None
    """For wheeled legs: the range of the hip-to-axle distance. The default is the commanded range."""
    hip_rad: Annotated[Range[float] | None, NEEDS_LEG_LENGTH] = None
    """For wheeled legs: the range of the hip angle, instead of the length."""
    legs_normal: Annotated[bool, NEEDS_LEG_LENGTH, _NEEDS_LEG_RANGE] = False
    """Sample the leg length from a normal distribution, whose ±3 standard deviations span the range."""


class RandomisationSettings(Settings):
    """Domain randomisation: sampled uniformly for each episode, independently for each body, joint, foot and motor."""

    mass: _RelativeRange = 0.15
    """Relative range: 0.15 is ±15 %. The inertia scales with the mass."""
    inertia: _RelativeRange = 0.15
    """Relative range, in addition to that of the mass."""
    centre_of_mass: _RelativeRange = 0.1
    """Maximum shift along each axis, as a fraction of the body's radius of gyration."""
    friction: Range[Annotated[float, Field(ge=0.01, le=5)]] = (0.6, 1.1)
    """Coefficient of sliding friction between a foot and the ground."""
    damping: Annotated[_RelativeRange, _NEEDS_DAMPING] = 0.35
    """Relative range of joint damping."""
    dry_friction: Annotated[float, Field(ge=0, le=1), _NEEDS_DRY_FRICTION] = 1.0
    """Relative range of dry friction, in joints that have it."""
    spring: Annotated[_RelativeRange, _NEEDS_SPRING] = 0.25
    """Relative range of joint spring stiffness."""
    motor_strength: _RelativeRange = 0.15
    """Relative range of the torque that a motor delivers, and of its limits."""
    kp: Annotated[_RelativeRange, NEEDS_POSITION_MOTORS] = 0.0
    """Relative range of each driver's proportional gain, in addition to that of the motor strength."""
    kd: Annotated[_RelativeRange, _NEEDS_MOTOR_DAMPING] = 0.0
    """The same for the derivative gain."""
    payload_kg: Range[Annotated[float, Field(ge=0, le=5000)]] = (0.0, 0.0)
    """A mass that is added at the base's centre of mass. The base's inertia grows in proportion."""
    rolling_drag_nm: Annotated[Range[NonNegative], NEEDS_WHEELS, _require_unfitted_centre("rolling_drag_nm")] = (
        0.0,
        0.6,
    )
    """The rolling resistance torque on each wheel."""
    latency_s: Annotated[_LatencyRange, _require_unfitted_centre("latency_s")] = (0.0, 0.02)
    """The delay from a sensor reading until the resulting action reaches the motors."""
    gyro_bias_rad_s: NonNegative = 0.02
    """Maximum gyro bias on each axis."""
    tilt_bias_rad: Annotated[float, Field(ge=0, le=0.5)] = 0.01
    """Maximum bias of the measured attitude, about x and y."""
    pitch_offset_rad: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Maximum additional bias about y, as from a misaligned IMU. Most samples are much smaller."""
    joint_bias_rad: Annotated[NonNegative, NEEDS_JOINT_POSITION] = 0.002
    """Maximum encoder offset."""

    def apply_robot_ranges(self, robot: Robot) -> Self:
        """Return a copy whose latency includes the motors' delay, and whose ranges are centred on identified values.

        Those are the ranges of the latency and the rolling drag. Each keeps its width, unless it is clipped at zero.
        """
        min_latency_s, max_latency_s = self.latency_s
        ranges = {"latency_s": (min_latency_s + robot.motor_delay_s, max_latency_s + robot.motor_delay_s)}
        for key in ("latency_s", "rolling_drag_nm"):
            if (centre := getattr(robot.identified_parameters, key)) is not None:
                low, high = getattr(self, key)
                half_width = (high - low) / 2
                ranges[key] = max(centre - half_width, 0), centre + half_width
        return self.model_copy(update=ranges)


NO_RANDOMISATION = RandomisationSettings.model_validate(
    {name: (0.0, 0.0) if isinstance(value, tuple) else 0.0 for name, value in RandomisationSettings()}
    | {"friction": (1.0, 1.0)}
)
"""Nominal parameters with a friction coefficient of 1, and no latency, rolling drag or sensor bias."""


class NoiseSettings(Settings):
    """Standard deviations of sensor noise, sampled for each reading."""

    angular_velocity_rad_s: NonNegative = 0.05
    """Gyro."""
    gravity: NonNegative = 0.01
    """Attitude estimate, in rad about each axis. It affects the signals `gravity` and `orientation`."""
    linear_velocity_m_s: Annotated[NonNegative, _NEEDS_LINEAR_VELOCITY] = 0.05
    """State estimator."""
    acceleration_m_s2: Annotated[NonNegative, _NEEDS_ACCELERATION] = 0.1
    """Accelerometer."""
    joint_position_rad: Annotated[NonNegative, NEEDS_JOINT_POSITION] = 0.002
    """Encoders."""
    joint_velocity_rad_s: Annotated[NonNegative, NEEDS_JOINT_VELOCITY] = 0.1
    """Encoders."""
    quantisation: bool = True
    """Round encoder readings to the motors' resolution."""


class PushSettings(Settings):
    """Horizontal pushes on the base, at random times and in random directions."""

    rate_hz: Annotated[float, _NEEDS_PUSH_SPEED] = Field(default=0.2, ge=0, le=10)
    """Mean number of pushes per second."""
    speed_m_s: Annotated[float, _NEEDS_PUSH_RATE] = Field(default=0.4, ge=0, le=10)
    """Maximum impulse along each axis, divided by the robot's mass."""


class SegwaySettings(Settings):
    """The Segway model. Lists are in the order of its state: forward speed, pitch rate, yaw rate, pitch."""

    dynamics: Literal["nonlinear", "linear"] = "nonlinear"
    """The "nonlinear" equations of motion, or their "linear" approximation with a zero-order hold."""
    timestep_s: float = Field(default=0.001, ge=0.0001, le=0.02)
    """Maximum substep duration. Each control period is divided into equal substeps."""
    model_spread: float = Field(default=0.1, ge=0, le=0.2)
    """Relative standard deviation of each of the 11 physical parameters, sampled for each episode."""
    start_deviation: _SegwayStateVector = (0.5, 0.25, 0.5, 0.25)
    """Standard deviation of the initial state. Pitch and pitch rate are truncated at two standard deviations."""
    process_noise: _SegwayStateVector = (0.01, 0.05, 0.01, 0.01)
    """Standard deviation of a disturbance of the state's derivative, sampled each millisecond."""
    measurement_noise: _SegwayStateVector = (0.01, 0.05, 0.01, 0.01)
    """Standard deviation, sampled for each reading."""
    pitch_offset_rad: NonNegative = 0.0
    """Standard deviation of the bias of the measured pitch, sampled for each episode."""
    quantisation: bool = False
    """Round the measured speeds to the resolution of the wheel encoders."""
    latency_s: _LatencyRange = (0.0, 0.0)
    """The delay from a sensor reading until the resulting action reaches the motors."""
