"""Fills in `[motors]`: each value is the file's if it is plausible, and an estimate otherwise.

Estimates scale with the robot's weight and size. They were calibrated on the data sheets of Go1, Solo and ANYmal.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from surefoot.core.constants import GRAVITY_M_S2
from surefoot.importer.gains import Gains
from surefoot.importer.kinematic_tree import Joint
from surefoot.importer.repair_log import RepairLog
from surefoot.importer.stance import MotorPair

# Typical torque limits.
_NORMALISED_LEG_TORQUE = 0.5  # divided by weight times characteristic length
_NORMALISED_WHEEL_TORQUE = 0.35  # divided by weight times wheel radius
_HELD_TO_LEG_TORQUE_RATIO = 0.15
_TYPICAL_LEG_FROUDE_NUMBER, _TYPICAL_WHEEL_FROUDE_NUMBER = 5.0, 4.0
# The plausible range of a stated limit, as ratios to the typical value.
_MIN_LIMIT_RATIO = 1 / 30
_MAX_LEG_TORQUE_RATIO, _MAX_WHEEL_TORQUE_RATIO, _MAX_SPEED_RATIO = 6.0, 15.0, 3.0

_HOBBY_SERVO_SPEED_RAD_S = 8.0  # 0.13 s for 60 degrees
_SERVO_SPEED_RANGE_RAD_S = (2.0, 16.0)
_SERVO_ACCELERATION_TIME_S = 0.03
_SERVO_BACKLASH_RAD = 0.035
_SERVO_POSITION_STEP_RAD = 0.0015  # 12 bits for each turn
SERVO_DELAY_S = 0.03
_MAX_HOBBY_SERVO_HIP_HEIGHT_M = 0.22
_ROTOR_ACCELERATION_TIME_S = 0.006  # from rest to the speed limit, without load
# The torque of damping or friction at the operating speed, as fractions of the torque limit.
_MAX_LOSS_FRACTION, _TYPICAL_LOSS_FRACTION = 0.6, 0.02
# A servo that saturates at a smaller error than either of these only approximates a rigid joint.
_MIN_SATURATION_RAD = 0.05
_MIN_SATURATION_SPEED_FRACTION = 0.25  # of the speed limit


def round_significant(values: Iterable[float], digit_count: int = 3) -> list[float]:
    """Return `values` rounded to `digit_count` significant digits."""
    return [float(f"{value:.{digit_count}g}") for value in values]


class MotorTable:
    """The numeric rows of `[motors]`, with one column for each motor pair.

    Attributes:
        rows: The values by config key.
        is_estimated: A mask by config key, true where the value is not the file's.
    """

    def __init__(
        self, motor_pairs: Sequence[MotorPair], joints: Mapping[int, Joint], has_servos: bool, repairs: RepairLog
    ) -> None:
        self._has_servos, self._repairs = has_servos, repairs
        self._joint_pairs = [(joints[pair.left], joints[pair.right]) for pair in motor_pairs]
        self._joint_names = np.array([[joint.name for joint in pair] for pair in self._joint_pairs])
        self._is_wheel = np.array([pair.is_wheel for pair in motor_pairs])
        self._is_held = np.array([pair.is_held for pair in motor_pairs])
        self.rows: dict[str, np.ndarray] = {}
        self.is_estimated: dict[str, np.ndarray] = {}

    def _get_stated_values(self, key: str) -> np.ndarray:
        """Return the `Joint` field `key` with shape (pairs, 2). A missing value is NaN or infinite."""
        return np.array([[getattr(joint, key) or np.nan for joint in pair] for pair in self._joint_pairs])

    def _set_row(
        self, key: str, label: str, estimates: np.ndarray, plausible_range: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """Set and return the row `key`: the lower plausible value of each pair's two joints, or else its estimate."""
        stated = self._get_stated_values(key)
        if plausible_range:
            lower, upper = plausible_range
            is_plausible = (lower[:, None] < stated) & (stated < upper[:, None])
        else:
            is_plausible = np.isfinite(stated)
        is_estimated = self.is_estimated[key] = ~is_plausible.any(axis=1)
        lowest_stated = np.where(is_plausible, stated, np.inf).min(axis=1)
        row = self.rows[key] = np.where(is_estimated, round_significant(estimates, 2), lowest_stated)
        if plausible_range:
            names = self._joint_names[is_estimated].ravel()
            self._repairs.record(f"Estimated missing or implausible {label}", *names)
        is_replaced = ~is_estimated[:, None] & (stated != row[:, None])
        self._repairs.record(
            f"Replaced higher or missing {label} by the mirror joint's", *self._joint_names[is_replaced]
        )
        return row

    def _reduce_stalling_losses(self, operating_speeds_rad_s: np.ndarray) -> None:
        """Reduce damping or friction that would stall a real motor. Files use such values to stabilise ideal servos."""
        columns = zip(self._joint_pairs, self.rows["limit_nm"], operating_speeds_rad_s, strict=True)
        for joints, limit_nm, speed_rad_s in columns:
            for joint in joints:
                if joint.damping_nm_s * speed_rad_s > _MAX_LOSS_FRACTION * limit_nm:
                    joint.damping_nm_s = _TYPICAL_LOSS_FRACTION * limit_nm / speed_rad_s
                    self._repairs.record("Lowered joint damping that would stall its motor", joint.name)
                if joint.friction_nm > _MAX_LOSS_FRACTION * limit_nm:
                    joint.friction_nm = _TYPICAL_LOSS_FRACTION * limit_nm
                    self._repairs.record("Lowered joint friction that would stall its motor", joint.name)

    def set_limits(self, weight_n: float, characteristic_length_m: float, wheel_radius_m: float) -> None:
        """Set the rows of torque limits, speed limits and rotor inertias. Only wheels use `wheel_radius_m`."""
        is_wheel, length_m = self._is_wheel, characteristic_length_m
        typical_nm = weight_n * np.where(
            is_wheel, _NORMALISED_WHEEL_TORQUE * wheel_radius_m, _NORMALISED_LEG_TORQUE * length_m
        )
        max_nm = np.where(is_wheel, _MAX_WHEEL_TORQUE_RATIO, _MAX_LEG_TORQUE_RATIO) * typical_nm
        min_nm = np.where(self._is_held, 0.0, _MIN_LIMIT_RATIO * typical_nm)  # a finger's motor is very weak
        estimated_nm = np.where(self._is_held, _HELD_TO_LEG_TORQUE_RATIO, 1.0) * typical_nm
        limit_nm = self._set_row("limit_nm", "torque limits", estimated_nm, (min_nm, max_nm))

        froude_speed_m_s = np.sqrt(GRAVITY_M_S2 * length_m)
        typical_rad_s = froude_speed_m_s * np.where(
            is_wheel, _TYPICAL_WHEEL_FROUDE_NUMBER / wheel_radius_m, _TYPICAL_LEG_FROUDE_NUMBER / length_m
        )
        # Most small robots have hobby servos, which are far slower than dynamic similarity predicts.
        is_hobby_servo = ~is_wheel & (self._has_servos or length_m < _MAX_HOBBY_SERVO_HIP_HEIGHT_M)
        estimated_rad_s = np.where(is_hobby_servo, _HOBBY_SERVO_SPEED_RAD_S, typical_rad_s)
        plausible_range_rad_s = _MIN_LIMIT_RATIO * typical_rad_s, _MAX_SPEED_RATIO * typical_rad_s
        if self._has_servos:
            min_rad_s, max_rad_s = np.outer(_SERVO_SPEED_RANGE_RAD_S, np.ones_like(typical_rad_s))
            plausible_range_rad_s = min_rad_s, max_rad_s
            # An MJCF file models a servo's back EMF as joint damping.
            damped_rad_s = limit_nm / self._get_stated_values("damping_nm_s")[:, 0]
            is_plausible = (min_rad_s < damped_rad_s) & (damped_rad_s < max_rad_s)
            estimated_rad_s = np.where(is_plausible, damped_rad_s, estimated_rad_s)
        speed_rad_s = self._set_row("speed_rad_s", "speed limits", estimated_rad_s, plausible_range_rad_s)

        acceleration_time_s = _SERVO_ACCELERATION_TIME_S if self._has_servos else _ROTOR_ACCELERATION_TIME_S
        self._set_row("rotor_inertia_kg_m2", "rotor inertias", acceleration_time_s * limit_nm / speed_rad_s)
        driving_speed_rad_s = np.minimum(speed_rad_s, froude_speed_m_s / wheel_radius_m)
        self._reduce_stalling_losses(np.where(is_wheel, driving_speed_rad_s, speed_rad_s))

    def add_servo_rows(self) -> None:
        """Add the backlash and the resolution of a typical hobby servo. No file states them."""
        for key, value in {"backlash_rad": _SERVO_BACKLASH_RAD, "position_step_rad": _SERVO_POSITION_STEP_RAD}.items():
            self.rows[key] = np.full(len(self._joint_pairs), value)
            self.is_estimated[key] = np.full(len(self._joint_pairs), True)

    def set_gains(self, derived: Gains) -> None:
        """Set the rows of gains and action scales. The file's gains are retained where they suit the limits."""
        stated_kp, stated_kd = np.transpose([left.gains or (np.inf, 0) for left, _ in self._joint_pairs])
        limit_nm, is_leg = self.rows["limit_nm"], ~self._is_wheel
        saturates = stated_kp * _MIN_SATURATION_RAD > limit_nm
        saturates |= stated_kd * _MIN_SATURATION_SPEED_FRACTION * self.rows["speed_rad_s"] > limit_nm
        is_limit_replaced = self.is_estimated["limit_nm"] & np.isfinite(self._get_stated_values("limit_nm")).any(axis=1)
        is_estimated = self.is_estimated["kp"] = is_leg & (
            saturates | is_limit_replaced | derived.replaces_stated_gains
        )
        self.is_estimated["kd"] = is_estimated | (self._is_wheel & (derived.wheel_kd > 0))
        self._repairs.record(
            "Derived gains to replace servo gains that do not suit the torque limits, or are a biped's",
            *self._joint_names[is_estimated & (stated_kd > 0)].ravel(),
        )
        asymmetric_names = [right.name for left, right in self._joint_pairs if left.gains != right.gains]
        self._repairs.record("Used the gains of the left joint", *asymmetric_names)

        kp = np.where(is_leg, np.where(is_estimated, round_significant(derived.kp, 2), stated_kp), 0)
        kd = np.where(
            is_leg,
            np.where(is_estimated, round_significant(derived.kd, 2), stated_kd),
            round_significant([derived.wheel_kd], 2),
        )
        action_scale = np.where(is_leg, derived.leg_action_scale_rad, derived.wheel_action_scale)
        if not self._has_servos:  # the position error of a moving servo exceeds that at which it saturates
            action_scale = np.minimum(action_scale, limit_nm / np.where(is_leg, kp, derived.wheel_kd or 1))
        self.rows |= {"kp": kp, "kd": kd, "action_scale": np.array(round_significant(action_scale, 2))}
