"""Derives PD gains and action scales from a robot's weight, inertia and torque limits.

Frequencies are relative to the natural frequency of a pendulum of the robot's characteristic length.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.importer.leg_kinematics import Leg
from surefoot.importer.stance import MotorPair
from surefoot.robots.linkage import Linkage

_DAMPING_RATIO = 0.3
_MIN_RELATIVE_TIME_CONSTANT = 0.1  # kd / kp, times the pendulum's frequency
_TRAINING_TIMESTEP_S, _DRIVER_TIMESTEP_S = 0.01, 0.002
# The ranges of the MIT Mini Cheetah CAN protocol, which many drivers of actuators up to this torque have adopted.
_MAX_CAN_KP, _MAX_CAN_KD, _MAX_CAN_TORQUE_NM = 500.0, 5.0, 120.0
_WHEEL_ACTION_SCALE = 0.28  # of weight times wheel radius, as on SK8O

_WALKING_STIFFNESS = 0.54  # kp over weight times hip height, as on ANYmal
_MAX_SAG_RAD = 0.12
_RELATIVE_SWING_FREQUENCY = 4.0
_WALKING_ACTION_SCALE_RAD = 0.5
_WALKING_SATURATION_RAD = 0.3
_MAX_STABLE_KP_FRACTION = 0.7  # a higher kp needs a shorter timestep

_WHEEL_SPEED_TIME_CONSTANT = 0.3  # of a wheeled quadruped's velocity loops, times the pendulum's frequency
_WHEEL_ACTION_FROUDE_NUMBER = 0.2

# kp over weight times hip height, as on the generic biped.
_HIP_STIFFNESS, _KNEE_STIFFNESS, _ANKLE_STIFFNESS = 0.5, 0.75, 0.2
_ANKLE_TIME_CONSTANT = 0.19  # kd / kp, times the pendulum's frequency
_PITCH_ACTION_SCALE_RAD, _LATERAL_ACTION_SCALE_RAD = 0.5, 0.3
_MIN_PITCH_AXIS_COSINE = 0.7
_BIPED_SATURATION_RAD = 0.25
_RELATIVE_HOLD_FREQUENCY, _HOLD_DAMPING_RATIO, _HOLD_SATURATION_RAD = 8.0, 0.7, 0.07

_SERVO_SATURATION_RAD = 0.2
_SERVO_ACTION_SCALE_RAD = 0.35

_RELATIVE_BOUNCE_FREQUENCY = 5.0
_MAX_RELATIVE_CORNER_FREQUENCY = 6.5  # kp / kd, for wheeled legs that can swing
_BALANCING_ACTION_SCALE_RAD = 0.1
_BALANCING_SATURATION_RAD = 0.2


@dataclass(frozen=True, kw_only=True)
class GainInputs:
    """A robot in its stance. Each array has one value for each of `motor_pairs`."""

    linkage: Linkage
    legs: Sequence[Leg]
    foot_geom_ids: Sequence[int]
    motor_pairs: Sequence[MotorPair]
    characteristic_length_m: float
    limit_nm: np.ndarray
    rotor_inertia_kg_m2: np.ndarray

    @property
    def motor_ids(self) -> list[int]:
        """The joint ids of all left motors, then those of all other motors."""
        left_ids = [pair.left for pair in self.motor_pairs]
        return left_ids + [pair.right for pair in self.motor_pairs if pair.right != pair.left]

    @property
    def mass_kg(self) -> float:
        """The robot's total mass."""
        return float(self.linkage.model.body_subtreemass[1])

    @property
    def pendulum_frequency_rad_s(self) -> float:
        """The natural frequency of a pendulum of the characteristic length."""
        return float(np.sqrt(GRAVITY_M_S2 / self.characteristic_length_m))


class Gains(NamedTuple):
    """The derived values. `kp` and `kd` have one value for each motor pair; those of wheels are unused."""

    kp: np.ndarray
    kd: np.ndarray
    leg_action_scale_rad: float | np.ndarray
    wheel_action_scale: float = 0.0
    """In rad/s if `wheel_kd` is set, and otherwise in N m."""
    wheel_kd: float = 0.0
    """The gain of the wheels' velocity loop; 0 for torque control."""
    replaces_stated_gains: bool = False
    needs_short_timestep: bool = False


def _compute_joint_inertias_kg_m2(inputs: GainInputs) -> tuple[np.ndarray, np.ndarray]:
    """Return each left motor's effective inertia with the base and other motors locked, and with all of them free."""
    linkage, motor_ids = inputs.linkage, inputs.motor_ids
    model = linkage.model
    for pair, inertia_kg_m2 in zip(inputs.motor_pairs, inputs.rotor_inertia_kg_m2, strict=True):
        model.dof_armature[model.jnt_dofadr[[pair.left, pair.right]]] = inertia_kg_m2
    mujoco.mj_fwdPosition(model, linkage.data)
    mass_matrix = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, linkage.data, mass_matrix)
    # Project onto the independent coordinates: six of the base, and one for each motor.
    jacobian = np.hstack([np.eye(model.nv, 6), linkage.compute_motor_jacobian(motor_ids)])
    mass_matrix = jacobian.T @ mass_matrix @ jacobian
    left_motors = slice(6, 6 + len(inputs.motor_pairs))
    return np.diag(mass_matrix)[left_motors], 1 / np.diag(np.linalg.inv(mass_matrix))[left_motors]


def _get_driver_limits(inputs: GainInputs) -> tuple[np.ndarray, np.ndarray]:
    """Return the maximum kp and kd that the driver of each motor is likely to accept."""
    is_can_actuator = inputs.limit_nm <= _MAX_CAN_TORQUE_NM
    return np.where(is_can_actuator, _MAX_CAN_KP, np.inf), np.where(is_can_actuator, _MAX_CAN_KD, np.inf)


def _limit_kp(
    inputs: GainInputs, kp: np.ndarray, saturation_rad: np.ndarray | float, free_inertia_kg_m2: np.ndarray
) -> np.ndarray:
    """Return `kp` limited by the driver and the timestep, and so that no error below `saturation_rad` saturates."""
    max_kp, _ = _get_driver_limits(inputs)
    stable_kp = free_inertia_kg_m2 / _TRAINING_TIMESTEP_S**2
    return np.asarray(np.min([kp, inputs.limit_nm / saturation_rad, stable_kp, max_kp], axis=0))


def _compute_kd(
    inputs: GainInputs, kp: np.ndarray, locked_inertia_kg_m2: np.ndarray, min_kd: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return the lowest kd that reaches the damping ratio, the time constant and `min_kd`, up to the driver's limit."""
    _, max_kd = _get_driver_limits(inputs)
    kd = np.maximum(
        2 * _DAMPING_RATIO * np.sqrt(kp * locked_inertia_kg_m2),
        _MIN_RELATIVE_TIME_CONSTANT * kp / inputs.pendulum_frequency_rad_s,
    )
    return np.asarray(np.minimum(np.maximum(kd, min_kd), max_kd))


def derive_walking_gains(inputs: GainInputs) -> Gains:
    """Return gains that are stiff enough to support the robot's weight and to swing its legs."""
    locked_inertia_kg_m2, free_inertia_kg_m2 = _compute_joint_inertias_kg_m2(inputs)
    weight_n = GRAVITY_M_S2 * inputs.mass_kg
    scaled_kp = _WALKING_STIFFNESS * weight_n * inputs.characteristic_length_m
    stance_torque_nm = np.abs(inputs.linkage.compute_stance_torque_nm(inputs.foot_geom_ids, inputs.motor_ids)).max()
    swing_kp = (_RELATIVE_SWING_FREQUENCY * inputs.pendulum_frequency_rad_s) ** 2 * locked_inertia_kg_m2.max()
    target_kp = max(scaled_kp, stance_torque_nm / _MAX_SAG_RAD, swing_kp)
    action_scale_rad = _WALKING_ACTION_SCALE_RAD * np.sqrt(scaled_kp / target_kp)

    saturation_rad = min(action_scale_rad, _WALKING_SATURATION_RAD)
    kp = _limit_kp(inputs, np.full(len(inputs.motor_pairs), target_kp), saturation_rad, free_inertia_kg_m2)
    kd = _compute_kd(inputs, kp, locked_inertia_kg_m2)
    is_near_instability = kp > _MAX_STABLE_KP_FRACTION * (free_inertia_kg_m2 / _TRAINING_TIMESTEP_S**2)
    # A timestep longer than a joint's damping time constant makes it lag, which biases the speed in evaluation.
    is_lagging = kd * _TRAINING_TIMESTEP_S > free_inertia_kg_m2
    is_leg = [not pair.is_wheel for pair in inputs.motor_pairs]
    return Gains(kp, kd, action_scale_rad, needs_short_timestep=bool((is_near_instability | is_lagging)[is_leg].any()))


def derive_wheeled_walking_gains(inputs: GainInputs) -> Gains:
    """Return a walking robot's gains, and velocity loops that accelerate its mass with a fixed time constant."""
    radius_m, frequency_rad_s = (
        inputs.linkage.model.geom_size[inputs.foot_geom_ids[0], 0],
        inputs.pendulum_frequency_rad_s,
    )
    inertia_kg_m2 = inputs.mass_kg / len(inputs.foot_geom_ids) * radius_m**2
    return derive_walking_gains(inputs)._replace(
        wheel_kd=inertia_kg_m2 * frequency_rad_s / _WHEEL_SPEED_TIME_CONSTANT,
        wheel_action_scale=_WHEEL_ACTION_FROUDE_NUMBER * frequency_rad_s * inputs.characteristic_length_m / radius_m,
    )


def derive_biped_gains(inputs: GainInputs) -> Gains:
    """Return stiff hips and knees, compliant ankles, and held joints whose resonance is above the step frequency."""
    locked_inertia_kg_m2, free_inertia_kg_m2 = _compute_joint_inertias_kg_m2(inputs)
    leg, frequency_rad_s = inputs.legs[0], inputs.pendulum_frequency_rad_s
    left_ids = np.array([pair.left for pair in inputs.motor_pairs])
    is_held = np.array([pair.is_held for pair in inputs.motor_pairs])
    is_ankle = np.isin(left_ids, leg.joint_ids[leg.joint_ids.index(leg.knee_joint_id) + 1 :])
    stiffness = np.select(
        [is_ankle, left_ids == leg.knee_joint_id], [_ANKLE_STIFFNESS, _KNEE_STIFFNESS], _HIP_STIFFNESS
    )
    leg_kp = stiffness * GRAVITY_M_S2 * inputs.mass_kg * inputs.characteristic_length_m
    held_kp = (_RELATIVE_HOLD_FREQUENCY * frequency_rad_s) ** 2 * locked_inertia_kg_m2
    saturation_rad = np.where(is_held, _HOLD_SATURATION_RAD, _BIPED_SATURATION_RAD)
    kp = _limit_kp(inputs, np.where(is_held, held_kp, leg_kp), saturation_rad, free_inertia_kg_m2)

    held_kd = 2 * _HOLD_DAMPING_RATIO * np.sqrt(kp * locked_inertia_kg_m2)
    min_kd = np.select([is_held, is_ankle], [held_kd, _ANKLE_TIME_CONSTANT * kp / frequency_rad_s])
    # A driver's loop of limited rate is unstable with more damping than this.
    kd = np.minimum(_compute_kd(inputs, kp, locked_inertia_kg_m2, min_kd), free_inertia_kg_m2 / _DRIVER_TIMESTEP_S)
    is_pitch = np.abs(inputs.linkage.data.xaxis[left_ids, 1]) > _MIN_PITCH_AXIS_COSINE
    action_scale_rad = np.where(is_pitch, _PITCH_ACTION_SCALE_RAD, _LATERAL_ACTION_SCALE_RAD)
    return Gains(kp, kd, action_scale_rad, replaces_stated_gains=True)


def apply_servo_gains(gains: Gains, limit_nm: np.ndarray, speed_rad_s: np.ndarray) -> Gains:
    """Return `gains` with the fixed loop of a hobby servo: a voltage that is proportional to the position error.

    Its only damping is the back EMF.
    """
    return gains._replace(
        kp=limit_nm / _SERVO_SATURATION_RAD,
        kd=limit_nm / speed_rad_s,
        leg_action_scale_rad=_SERVO_ACTION_SCALE_RAD,
        replaces_stated_gains=False,
        needs_short_timestep=False,
    )


def derive_balancing_gains(inputs: GainInputs) -> Gains:
    """Return gains that give the base a fixed relative bounce frequency on its two wheeled legs."""
    linkage, pair_count = inputs.linkage, len(inputs.motor_pairs)
    locked_inertia_kg_m2, free_inertia_kg_m2 = _compute_joint_inertias_kg_m2(inputs)
    jacobians = linkage.compute_foot_jacobians(inputs.foot_geom_ids, inputs.motor_ids)
    lever_arms_m = np.linalg.norm(jacobians, axis=1).max(axis=0)[:pair_count]
    sprung_inertia_kg_m2 = inputs.mass_kg / 2 * lever_arms_m**2
    bounce_frequency_rad_s = _RELATIVE_BOUNCE_FREQUENCY * inputs.pendulum_frequency_rad_s
    target_kp = bounce_frequency_rad_s**2 * sprung_inertia_kg_m2
    kp, min_kd = _limit_kp(inputs, target_kp, _BALANCING_SATURATION_RAD, free_inertia_kg_m2), 0.0

    # A leg with several motors can swing. The LQR assumes rigid legs, and excites that mode unless it is well damped.
    if sum(not pair.is_wheel for pair in inputs.motor_pairs) > 1:
        min_kd = np.minimum(bounce_frequency_rad_s * sprung_inertia_kg_m2, free_inertia_kg_m2 / _DRIVER_TIMESTEP_S)
        _, max_kd = _get_driver_limits(inputs)
        kp = np.minimum(kp, _MAX_RELATIVE_CORNER_FREQUENCY * inputs.pendulum_frequency_rad_s * max_kd)

    weight_n, wheel_radius_m = GRAVITY_M_S2 * inputs.mass_kg, linkage.model.geom_size[inputs.foot_geom_ids[0], 0]
    return Gains(
        kp=kp,
        kd=_compute_kd(inputs, kp, locked_inertia_kg_m2, min_kd),
        leg_action_scale_rad=_BALANCING_ACTION_SCALE_RAD,
        wheel_action_scale=_WHEEL_ACTION_SCALE * weight_n * wheel_radius_m,
    )
