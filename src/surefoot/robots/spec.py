"""The specification of a robot: its MuJoCo model, and the properties that such a model does not hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import mujoco
import numpy as np

from surefoot.core.arrays import Array, to_float32
from surefoot.core.command_spec import FORWARD_VELOCITY, HEIGHT, SIDEWAYS_VELOCITY, YAW_RATE, CommandSpec
from surefoot.core.morphology import Morphology
from surefoot.robots.identified_parameters import IdentifiedParameters
from surefoot.robots.segway_dynamics import SegwayParameters


@dataclass(frozen=True, kw_only=True)
class Motor:
    """One actuated joint. Torques, speeds, gains and inertia are at the joint, after any gearbox."""

    joint: str
    mode: Literal["position", "velocity", "torque"]
    kp: float = 0.0
    kd: float = 0.0
    limit_nm: float
    stall_torque_nm: float
    """The available torque decreases linearly from this value at rest to zero at the no-load speed."""
    no_load_speed_rad_s: float
    rotor_inertia_kg_m2: float
    action_scale: float
    """The target for one unit of network output: in rad, rad/s or N m, according to `mode`."""
    position_step_rad: float
    """The encoder's position resolution."""
    velocity_step_rad_s: float
    """The encoder's velocity resolution."""
    mirror_joint: str
    """The corresponding joint on the other side of the robot. A joint on the plane of symmetry names itself."""
    mirror_sign: int = 1
    """In a mirrored motion, the rotation of `mirror_joint` is this factor times the rotation of `joint`."""
    is_held: bool = False
    """The policy neither reads nor moves the joint. Its PD loop holds the stance angle."""
    backlash_rad: float = 0.0
    """The width of the dead zone around a position target, in which the proportional term gives no torque."""


@dataclass(frozen=True, kw_only=True)
class Sole:
    """The rectangular underside of a foot, which is horizontal in the stance."""

    half_length_m: float
    half_width_m: float
    rotation_per_rad: Mapping[str, tuple[float, float, float]]
    """By motor: the foot's rotation vector for one radian of that joint, in the stance and in the base's frame."""


@dataclass(frozen=True, kw_only=True)
class Foot:
    """A geom that is meant to contact the ground: a sphere, a wheel, or a box whose x axis is normal to its sole."""

    geom: str
    radius_m: float
    """The height of the geom's centre in the stance. For a box, that is half its thickness."""
    mirror_geom: str
    """The corresponding geom on the other side of the robot."""
    wheel_joint: str | None = None
    wheel_sign: int = 1
    """The sign of the velocity of `wheel_joint` when the wheel rolls forward."""
    sole: Sole | None = None


@dataclass(frozen=True, kw_only=True)
class Pose:
    """A standing pose on flat ground, with every kinematic loop closed."""

    height_m: float
    """The height of the base origin above the ground."""
    pitch_rad: float = 0.0
    joints_rad: Mapping[str, float]
    """Angles by joint name. An omitted joint is at zero."""


Polynomial = tuple[float, ...]
"""Coefficients, highest power first. The variable is a leg's extension in rad, unless the field names another."""


@dataclass(frozen=True, kw_only=True)
class LegMotor:
    """The kinematics and statics of one motor of a wheeled leg, over the robot's balanced poses."""

    leg_index: int
    """The index of the leg's wheel in `Robot.wheels`."""
    extension_per_rad: float
    """The weight of this motor's angle in the leg's extension."""
    angle_rad: Polynomial
    holding_torque_nm: Polynomial
    shank_rate: Polynomial
    """The shank's pitch rate for each rad/s of this motor. Wheel encoders measure rotation relative to the shank."""


@dataclass(frozen=True, kw_only=True)
class WheelLegs:
    """The kinematics of two legs that end in wheels.

    A leg's extension is a weighted sum of its motor angles that determines its length, which is the distance from
    hip to axle. On SK8O the extension is the hip angle.
    """

    motors: tuple[LegMotor, ...]
    """In the order of `Robot.leg_joints`."""
    extension_at_zero_rad: tuple[float, float] = (0.0, 0.0)
    """Each leg's extension when its motor angles are zero."""
    hip_position_m: tuple[float, float]
    """The (x, z) position of the hip axis in the body frame."""
    length_m: Polynomial
    extension_rad_from_length: Polynomial
    balance_pitch_rad: Polynomial
    """The base pitch at which the centre of mass is above the axle."""
    length_range_m: tuple[float, float]
    stance_length_m: float

    def compute_extension_rad(self, angles_rad: Array) -> Array:
        """Return each leg's extension, shape (batch, 2), from motor angles of shape (batch, leg motors)."""
        weights = np.zeros((len(self.motors), 2), np.float32)
        for motor_index, motor in enumerate(self.motors):
            weights[motor_index, motor.leg_index] = motor.extension_per_rad
        return angles_rad @ weights + to_float32([self.extension_at_zero_rad])


@dataclass(frozen=True, kw_only=True)
class Scale:
    """Ratios of a robot to its built-in reference robot, for which rewards, targets and presets are tuned."""

    length: float = 1.0
    torque: float = 1.0
    """The ratio of the wheel torques that are available for balancing or driving."""

    @property
    def speed(self) -> float:
        """The ratio of speeds, and of times, at equal Froude numbers."""
        return float(self.length**0.5)


@dataclass(frozen=True, kw_only=True)
class Robot:
    """The specification of a robot, independent of any task or controller."""

    name: str
    morphology: Morphology
    build_spec: Callable[[], mujoco.MjSpec]
    """Returns the bodies, joints and geoms, without actuators. The first body is the base and has a free joint."""
    motors: tuple[Motor, ...]
    feet: tuple[Foot, ...]
    stance: Pose
    """The default standing pose."""
    initial_poses: tuple[Pose, ...]
    """Episodes start near these poses. With height control they are ordered by leg length, in small increments."""
    max_tilt_rad: float
    """A larger tilt of the base counts as a fall."""
    wheel_legs: WheelLegs | None = None
    segway: SegwayParameters | None = None
    """The equivalent wheeled inverted pendulum of a balancing robot, whose `feet` are the left and right wheels."""
    scale: Scale = Scale()
    has_servos: bool = False
    """Its motors are hobby servos: they take only a position, have fixed gains, and measure no velocity."""
    motor_delay_s: float = 0.0
    """The part of the latency that the motors add to that of the sensors and the controller."""
    identified_parameters: IdentifiedParameters = field(default_factory=IdentifiedParameters)
    """The result of system identification. `build_spec` already applies the body and joint parameters."""

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the actuated joints, in the order of the action vector."""
        return tuple(motor.joint for motor in self.motors)

    @property
    def wheels(self) -> tuple[Foot, ...]:
        """The feet that have a wheel joint."""
        return tuple(foot for foot in self.feet if foot.wheel_joint)

    @property
    def soles(self) -> tuple[Sole, ...]:
        """The sole of each foot. It is empty if the feet are spheres or wheels."""
        return tuple(foot.sole for foot in self.feet if foot.sole)

    @property
    def active_motor_indices(self) -> tuple[int, ...]:
        """The indices of the motors that are not held."""
        return tuple(index for index, motor in enumerate(self.motors) if not motor.is_held)

    @property
    def active_joints(self) -> tuple[str, ...]:
        """The names of the actuated joints that are not held."""
        return tuple(self.motors[index].joint for index in self.active_motor_indices)

    @property
    def leg_motor_indices(self) -> tuple[int, ...]:
        """The indices of the motors that neither drive a wheel nor are held."""
        wheel_motor_indices = self.wheel_motor_indices
        return tuple(index for index in self.active_motor_indices if index not in wheel_motor_indices)

    @property
    def leg_joints(self) -> tuple[str, ...]:
        """The joint names of `leg_motor_indices`."""
        return tuple(self.motors[index].joint for index in self.leg_motor_indices)

    @property
    def wheel_motor_indices(self) -> tuple[int, ...]:
        """The index of each wheel's motor, in the order of `wheels`."""
        return tuple(self.joints.index(str(wheel.wheel_joint)) for wheel in self.wheels)

    @property
    def wheel_selection_matrix(self) -> np.ndarray:
        """The signed map from motor rotations to forward wheel rotations, shape (motors, wheels)."""
        matrix = np.zeros((len(self.motors), len(self.wheels)), np.float32)
        for wheel_index, motor_index in enumerate(self.wheel_motor_indices):
            matrix[motor_index, wheel_index] = self.wheels[wheel_index].wheel_sign
        return matrix

    @property
    def stance_rad(self) -> tuple[float, ...]:
        """Each motor's joint angle in the stance."""
        return tuple(self.stance.joints_rad.get(joint, 0.0) for joint in self.joints)

    @property
    def is_position_controlled(self) -> np.ndarray:
        """A mask over the motors."""
        return np.array([motor.mode == "position" for motor in self.motors])

    @property
    def is_torque_controlled(self) -> np.ndarray:
        """A mask over the motors."""
        return np.array([motor.mode == "torque" for motor in self.motors])

    @property
    def limit_nm(self) -> np.ndarray:
        """Each motor's torque limit."""
        return np.array([motor.limit_nm for motor in self.motors])

    @property
    def backlash_rad(self) -> np.ndarray:
        """Each motor's backlash."""
        return np.array([motor.backlash_rad for motor in self.motors])

    @property
    def motor_strength(self) -> tuple[float, ...]:
        """Each motor's identified ratio of delivered to commanded torque."""
        return tuple(self.identified_parameters.motor_strength.get(joint, 1.0) for joint in self.joints)

    @property
    def encoder_offset_rad(self) -> tuple[float, ...]:
        """Each encoder's identified reading at a joint angle of zero."""
        return tuple(self.identified_parameters.zero_rad.get(joint, 0.0) for joint in self.joints)

    @property
    def command_specs(self) -> tuple[CommandSpec, ...]:
        """The built-in commands that this robot can follow."""
        if self.morphology.has_gait:
            return (FORWARD_VELOCITY, SIDEWAYS_VELOCITY, YAW_RATE)
        if self.morphology.has_height_control:
            return (FORWARD_VELOCITY, YAW_RATE, HEIGHT)
        return (FORWARD_VELOCITY, YAW_RATE)

    @property
    def command_names(self) -> tuple[str, ...]:
        """The names of `command_specs`."""
        return tuple(spec.name for spec in self.command_specs)
