"""The parameters that can be fitted, their priors, and their effect on the simulation."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.errors import ConfigError, format_unknown_name
from surefoot.identification.segments import MAX_LATENCY_S
from surefoot.physics.parameters import DynamicsParameters
from surefoot.robots import Robot
from surefoot.robots.identified_parameters import BODY_PARAMETERS, JOINT_PARAMETERS, MOTOR_PARAMETERS

_IMU_BIAS_AXES = {"tilt_bias_rad": "xy", "gyro_bias_rad_s": "xyz"}
_CENTRE_OF_MASS_KEYS = ("com_x_m", "com_y_m", "com_z_m")
_DYNAMICS_FIELD_BY_JOINT_KEY = {
    "spring_nm_rad": "joint_stiffness_nm_rad",
    "damping_nm_s": "joint_damping_nm_s",
    "friction_nm": "joint_friction_nm",
}


class Parameter(NamedTuple):
    """One scalar to fit, with a Gaussian prior and bounds."""

    key: str
    """A key of the config's [fitted] section, or the name of an IMU bias."""
    element: str
    """A body, a joint or an axis. Empty for a parameter of the whole robot."""
    nominal: float
    """The mean of the prior."""
    prior_std: float
    is_default: bool = True
    """Whether it is fitted without being selected by name."""
    lower_bound: float = -math.inf
    upper_bound: float = math.inf

    @property
    def name(self) -> str:
        """The dotted name, such as "mass_kg.base" or "latency_s"."""
        return f"{self.key}.{self.element}" if self.element else self.key

    @property
    def is_imu_bias(self) -> bool:
        """IMU biases are nuisance parameters. They vary from day to day, so no config stores them."""
        return self.key in _IMU_BIAS_AXES

    @property
    def is_always_fitted(self) -> bool:
        """True for the latency, the rolling drag and the IMU biases, which the robot's description does not give."""
        return not self.element or self.is_imu_bias


def _list_body_parameters(robot: Robot, model: mujoco.MjModel) -> Iterator[Parameter]:
    for body in map(model.body, range(1, model.nbody)):
        mass_kg = float(body.mass[0])
        if not (mass_kg and body.name):
            continue
        is_base, gyration_radius_m = body.id == 1, math.sqrt(body.inertia.mean() / mass_kg)
        inertia_factor = robot.identified_parameters.inertia_factor.get(body.name, 1.0)
        yield Parameter("mass_kg", body.name, mass_kg, 0.3 * mass_kg, is_base, lower_bound=0.05 * mass_kg)
        yield Parameter("inertia_factor", body.name, inertia_factor, 0.5, is_base, lower_bound=0.1)
        for key, coordinate_m in zip(_CENTRE_OF_MASS_KEYS, body.ipos.tolist(), strict=True):
            yield Parameter(key, body.name, coordinate_m, 0.4 * gyration_radius_m, is_base)


def _list_joint_parameters(robot: Robot, model: mujoco.MjModel) -> Iterator[Parameter]:
    limits_nm = {motor.joint: motor.limit_nm for motor in robot.motors}
    # In a closed-chain leg, the damping and friction of the joint with the spring represent those of all its joints.
    has_springs = model.jnt_stiffness.any()
    default_joints = [wheel.wheel_joint for wheel in robot.wheels] if has_springs else robot.joints
    for joint in map(model.joint, range(1, model.njnt)):
        name, stiffness_nm_rad = joint.name, float(joint.stiffness[0])
        damping_nm_s, friction_nm = float(joint.damping[0]), float(joint.frictionloss[0])
        limit_nm = limits_nm.get(name, max(limits_nm.values()))
        is_default = bool(stiffness_nm_rad) or name in default_joints
        if stiffness_nm_rad:
            yield Parameter("spring_nm_rad", name, stiffness_nm_rad, stiffness_nm_rad, lower_bound=0)
        damping_std, friction_std = max(damping_nm_s, 0.005 * limit_nm), max(friction_nm, 0.01 * limit_nm)
        yield Parameter("damping_nm_s", name, damping_nm_s, damping_std, is_default, lower_bound=0)
        yield Parameter("friction_nm", name, friction_nm, friction_std, is_default, lower_bound=0)


def _list_motor_parameters(robot: Robot) -> Iterator[Parameter]:
    identified = robot.identified_parameters
    for index, joint in enumerate(robot.joints):
        yield Parameter("motor_strength", joint, robot.motor_strength[index], 0.15, lower_bound=0.1)
        if index not in robot.wheel_motor_indices:
            yield Parameter("zero_rad", joint, robot.encoder_offset_rad[index], 0.03)
    latency_s = identified.latency_s
    if latency_s is None:
        latency_s = min(0.01 + robot.motor_delay_s, MAX_LATENCY_S)
    yield Parameter("latency_s", "", latency_s, 0.02, lower_bound=0, upper_bound=MAX_LATENCY_S)
    if robot.morphology.wheel_count:
        wheel_limit_nm = robot.motors[robot.wheel_motor_indices[0]].limit_nm
        yield Parameter("rolling_drag_nm", "", identified.rolling_drag_nm or 0.0, 0.3 * wheel_limit_nm, lower_bound=0)


def select_parameters(robot: Robot, names: Sequence[str] = ()) -> list[Parameter]:
    """Return the parameters that `names` select, and those that are always fitted.

    A name is a key, such as "mass_kg", which selects its default parameters, or a dotted name, such as
    "mass_kg.base". Without names, all default parameters are selected. An unknown name raises ConfigError.
    """
    model = robot.build_spec().compile()
    candidates = [
        *_list_body_parameters(robot, model),
        *_list_joint_parameters(robot, model),
        *_list_motor_parameters(robot),
    ]
    candidate_names = [parameter.name for parameter in candidates]
    valid_names = list(dict.fromkeys([*BODY_PARAMETERS, *JOINT_PARAMETERS, *MOTOR_PARAMETERS, *candidate_names]))
    for name in names:
        if name not in valid_names:
            raise ConfigError(format_unknown_name("parameter", name, valid_names))

    def is_selected(parameter: Parameter) -> bool:
        is_key_selected = not names or parameter.key in names
        return parameter.is_always_fitted or parameter.name in names or (parameter.is_default and is_key_selected)

    imu_biases = [Parameter(key, axis, 0.0, 0.03) for key, axes in _IMU_BIAS_AXES.items() for axis in axes]
    return [*filter(is_selected, candidates), *imu_biases]


class PlantParameters(NamedTuple):
    """The parameters of the dynamics, the sensors and the delay, for one vector of parameter values."""

    dynamics: DynamicsParameters
    tilt_bias_rad: np.ndarray
    """(2,): added to the x and y of the projected gravity."""
    gyro_bias_rad_s: np.ndarray
    """(3,)"""
    encoder_offset_rad: np.ndarray
    """(motors,)"""
    latency_s: float


class ParameterMapper:
    """Maps values of `parameters` to `PlantParameters`, starting from the `nominal` dynamics of each segment."""

    def __init__(
        self, robot: Robot, parameters: Sequence[Parameter], nominal: DynamicsParameters, is_on_stand: np.ndarray
    ) -> None:
        self._robot, self._parameters, self._is_on_stand = robot, parameters, is_on_stand
        self._nominal = nominal._replace(gravity_m_s2=None)
        model = robot.build_spec().compile()
        # `DynamicsParameters` omits the model's world body and free joint.
        self._body_indices = {model.body(body_id).name: body_id - 1 for body_id in range(1, model.nbody)}
        self._joint_indices = {model.joint(joint_id).name: joint_id - 1 for joint_id in range(1, model.njnt)}

    def map_values(self, values: np.ndarray) -> PlantParameters:
        """Return the plant in which each parameter has its element of `values`."""
        dynamics, joints = copy.deepcopy(self._nominal), self._robot.joints
        imu_biases = {key: np.zeros(len(axes)) for key, axes in _IMU_BIAS_AXES.items()}
        encoder_offset_rad, latency_s = np.array(self._robot.encoder_offset_rad), 0.0
        for parameter, value in zip(self._parameters, values, strict=True):
            if parameter.is_imu_bias:
                imu_biases[parameter.key]["xyz".index(parameter.element)] = value
            elif parameter.key == "zero_rad":
                encoder_offset_rad[joints.index(parameter.element)] = value
            elif parameter.key == "latency_s":
                latency_s = float(value)
            else:
                self._write_dynamics_value(dynamics, parameter, value)
        return PlantParameters(dynamics, **imu_biases, encoder_offset_rad=encoder_offset_rad, latency_s=latency_s)

    def _write_dynamics_value(self, dynamics: DynamicsParameters, parameter: Parameter, value: float) -> None:
        key, element = parameter.key, parameter.element
        if key == "mass_kg":
            dynamics.get_required("body_mass_kg")[:, self._body_indices[element]] = value
        elif key == "inertia_factor":
            dynamics.get_required("body_inertia_kg_m2")[:, self._body_indices[element]] *= value / parameter.nominal
        elif key in _CENTRE_OF_MASS_KEYS:
            axis = _CENTRE_OF_MASS_KEYS.index(key)
            dynamics.get_required("body_centre_of_mass_m")[:, self._body_indices[element], axis] = value
        elif key == "motor_strength":
            dynamics.get_required("motor_strength")[:, self._robot.joints.index(element)] = value
        elif key == "rolling_drag_nm":  # a wheel on a stand does not touch the ground
            dynamics.get_required("rolling_drag_nm")[:] = np.where(self._is_on_stand, 0.0, value)[:, None]
        else:
            dynamics.get_required(_DYNAMICS_FIELD_BY_JOINT_KEY[key])[:, self._joint_indices[element]] = value
